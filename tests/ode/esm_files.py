"""Write small model files. As a script, it fuzzes the reader: `python -m ode.esm_files FIRST LAST`."""

import copy
import json
import random
import sys
import tempfile
from pathlib import Path

import samebits as sb
from samebits.ode.esm import components
from samebits.ode.esm.inline_tests import Tests
from samebits.ode.esm.system import System

EXAMPLE = Path(__file__).parents[2] / "examples" / "ozone.esm"


def op(name, /, *args, **more):
    return {"op": name, "args": list(args), **more}


def fn(name, *args):
    return op("fn", *(op("const", value=arg) if isinstance(arg, list) else arg for arg in args), name=name)


def call(name, **bindings):
    return op("apply_expression_template", name=name, bindings=bindings)


def component(params=None, states=None, equations=(), **more):
    """Each keyword of `defines` is an unknown with its definition; `equations` are pairs."""
    defines = more.pop("defines", {})
    variables = {name: {"type": "parameter", "default": value} for name, value in (params or {}).items()}
    variables |= {name: {"type": "unknown", "default": value} for name, value in (states or {}).items()}
    variables |= {name: {"type": "unknown"} for name in defines}
    pairs = [*equations, *defines.items()]
    return {"variables": variables, "equations": [{"lhs": lhs, "rhs": rhs} for lhs, rhs in pairs], **more}


def decay(**more):
    return component({"k": 0.5}, {"x": 2.0}, [(op("D", "x"), op("*", op("-", "k"), "x"))], **more)


def reaction(substrates, products, rate):
    sides = (
        [{"species": name, "stoichiometry": count} for name, count in side.items()] or None
        for side in (substrates, products)
    )
    return dict(zip(("substrates", "products"), sides, strict=True), rate=rate)


def inline_test(*assertions, end=1.0, **more):
    """An assertion is (variable, time, expected), and perhaps a tolerance."""
    keys = "variable", "time", "expected", "tolerance"
    listed = [dict(zip(keys, each, strict=False)) for each in assertions]
    return {"time_span": {"start": 0, "end": end}, "assertions": listed, **more}


def write(path, model, name="M", version="1.0.0", **more):
    path.parent.mkdir(exist_ok=True)
    document = {"esm": version, "metadata": {"name": name}, "models": {name: model}, **more}
    path.write_text(json.dumps(document, indent=1), encoding="utf-8")
    return path


def _seed_document():
    document = json.loads(EXAMPLE.read_text(encoding="utf-8"))
    defines = {
        "line": fn("interp.linear", [1, 2], [0, 1], "x"),
        "plane": fn("interp.bilinear", [[1, 2], [3, 4]], [0, 1], [0, 2], "x", "t"),
        "when": op(
            "ifelse", op("<", "x", 1), fn("datetime.day", "t"), fn("interp.searchsorted", "k", [0, 1])
        ),
    }
    inner = decay(defines=defines, subsystems={"far": {"ref": "other.esm"}})
    inner["equations"] += [{"lhs": op("ic", "x"), "rhs": op("^", "k", 2)}, {"lhs": "far.k", "rhs": "Ozone.T"}]
    ozone = document["reaction_systems"]["Ozone"]
    ozone["subsystems"]["inner"] = inner
    ozone["tests"][0] |= {"parameter_overrides": {"T": 280}, "initial_conditions": {"inner.x": 1}}
    return document | {"domain": {"independent_variable": "t"}}


def _slots(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _slots(value[key])


_ODD = None, True, 0, -1, 0.5, 1e308, float("nan"), "", "t", "\0", "\ud800", "a.b", "D", "ic", [], [[]], {}


def mutant(seed):
    """The bytes of a rich document, with a few of its values, keys or bytes changed."""
    rng, document = random.Random(seed), _seed_document()
    for _ in range(rng.randint(1, 3)):
        slots = list(_slots(document))
        (holder, key), (other, other_key) = rng.choice(slots), rng.choice(slots)
        match rng.randrange(5):
            case 0:
                del holder[key]
            case 1 if isinstance(holder, dict):
                holder[str(other_key)] = holder.pop(key)
            case 2:
                holder[key] = copy.deepcopy(rng.choice(_ODD))
            case 3:
                holder[key] = copy.deepcopy(rng.choice([h[k] for h, k in slots if k == key]))
            case _:
                holder[key] = copy.deepcopy(other[other_key])
    data = bytearray(json.dumps(document).encode())
    if rng.random() < 0.1:
        data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data)


def fuzz(folder, seeds, runs=False):
    """How many mutants were accepted. Any exception but an `sb.Error` comes out."""
    write(folder / "other.esm", decay())
    path, accepted = folder / "mutant.esm", 0
    for seed in seeds:
        path.write_bytes(mutant(seed))
        try:
            for each in components.with_inline_subsystems(
                components.chosen(components.components_in(path), None)
            ):
                if each.part.list_at("tests"):
                    Tests(System(each), {})
            if runs:
                model = sb.ode.read(path, device="reference")
                model.rhs(1.0, model.y0), model.observe(1.0, model.y0)
            accepted += 1
        except sb.Error as error:
            assert str(error).replace("\n", "").isprintable(), seed
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    return accepted


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(fuzz(Path(scratch), range(*map(int, sys.argv[1:3])), runs="--run" in sys.argv), "accepted")
