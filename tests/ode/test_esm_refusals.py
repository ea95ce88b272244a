"""A file that is malformed or unsupported is refused by name, with its place."""

import os
import re
import tracemalloc

import pytest
from ode.esm_files import call, component, decay, fn, fuzz, op, reaction, write
from systems import posix_files

import samebits as sb
from samebits.ode.esm import components, document


def refusal(path):
    with pytest.raises(sb.FormatError) as caught:
        sb.ode.read(path)
    return str(caught.value)


def formula(expression, **more):
    return component({"alpha": 1}, defines={"y": expression}, **more)


def with_equation(lhs, rhs=1, model=None):
    model = model or decay()
    return model | {"equations": [*model["equations"], {"lhs": lhs, "rhs": rhs}]}


def reacting(*reactions, **more):
    return {
        "species": {"A": {"default": 1}},
        "parameters": {"k": {"default": 1}},
        "reactions": reactions,
        **more,
    }


def templates(expression, **bodies):
    return formula(
        expression, expression_templates={k: {"params": ["v"], "body": b} for k, b in bodies.items()}
    )


UNSUPPORTED_OPS = """aggregate faq index makearray broadcast reshape transpose concat Pre grad div
    laplacian integral join distinct semiring skolem rank enum table_lookup D ic"""
COMPONENT_KEYS = """index_sets expression_template_imports metaparameters continuous_events discrete_events
    initialization_equations constraint_equations"""

REFUSED = [
    *(
        (formula(op(name, "alpha")), f"'{name}' is (not supported|supported only)")
        for name in UNSUPPORTED_OPS.split()
    ),
    *((decay(**{key: [1]}), f"'{key}' is not supported") for key in COMPONENT_KEYS.split()),
    *(
        (
            {"variables": {"p": {"type": "parameter", key: ["n"]}}},
            f"'{key}' is not supported.*variables.p.{key}",
        )
        for key in ("shape", "update", "distribution")
    ),
    (
        decay(expression_templates={"rule": {"params": [], "body": 1, "match": "x"}}),
        "'match' is not supported",
    ),
    (
        decay(subsystems={"a": decay(subsystems={"b": decay(discrete_events=[1])})}),
        "subsystems.a.subsystems.b",
    ),
    ({"variables": {"w": {"type": "brownian"}}}, "'brownian' is not supported"),
    (with_equation(op("D", "k", wrt="z")), "'D' along 'z' is not supported"),
    (with_equation(op("D", op("index", "x", 1))), "'index' is not supported"),
    (with_equation(op("D", op("D", "x"))), "implicit constraint"),
    (with_equation(op("+", "x", "k")), "implicit constraint"),
    (with_equation(0), "implicit constraint"),
    (with_equation("x"), "'x' is defined twice"),
    (with_equation("y", model=formula(1)), "'y' is defined twice"),
    (with_equation(op("ic", "k")), "'k' has an 'ic', but is not a state"),
    (with_equation(op("ic", "x"), op("+", 1, "x")), "reads the time or a state"),
    (with_equation("xx"), "did you mean 'x'"),
    (component({"t": 0}, {"x": 1}, [(op("D", "x"), "t")]), "'t' is the time"),
    (component(defines={"a": "b", "b": op("+", "c", 1), "c": "b"}), "cycle of 'b', 'c'"),
    (component({"k": None}, defines={"y": "k"}), "no value for 'k'"),
    (component({}, {"x": None}, [(op("D", "x"), 1)]), "no value for 'x'"),
    (component({"a.k": 1}, subsystems={"a": decay()}), "'a.k' is declared twice"),
    (component({"outer": 1}, subsystems={"a": formula("outer")}), "'outer' is not a variable of 'a'"),
    ({"variables": {}, "equatoins": [1]}, "did you mean 'equations'"),
    ({"variables": {"k": {"type": "parameter", "defualt": 1}}}, "did you mean 'default'"),
    (formula("alhpa"), "did you mean 'alpha'"),
    (formula(op("sqr", 1)), "did you mean 'sqrt'"),
    (formula(fn("datetime.yaer", 1)), "did you mean 'datetime.year'"),
    (formula(op("-", 1, 2, 3)), "has 3 in 'args'\nfix: give it 1 or 2"),
    (formula(op("min", 1)), "give it 2 or more"),
    (formula(op("true", 1)), "give it none"),
    (formula({"args": []}), "'op' is missing"),
    (formula(True), "expected a number, a name or an operation, but found true or false"),
    (formula(float("nan")), "the number is nan"),
    (formula(10**400), "the number is inf"),
    (component({"k": "1"}), "expected a number, but found a string"),
    ({"equations": {}}, "expected a list, but found an object"),
    (formula(op("exp", op("const", value=[1]))), "a list in place of a number is not supported"),
    (formula(fn("interp.linear", "alpha", [0, 1], 0)), "needs a table"),
    (formula(fn("interp.linear", [1, 2], [1, 1], 0)), "strictly increase"),
    (formula(fn("interp.linear", [1, 2, 3], [0, 1], 0)), r"shape \(3,\), and its axes need \(2,\)"),
    (formula(fn("interp.bilinear", [[1, 2], [3]], [0, 1], [0, 1], 0, 0)), "differ in length"),
    (formula(fn("interp.searchsorted", 0, [2, 1])), "out of order"),
    (reacting(reaction({"A": 0}, {}, 1)), "the stoichiometry is 0"),
    (reacting(reaction({"k": 1}, {}, 1)), "'k' is not a species"),
    (reacting(reaction({"A": 1}, {}, 1), equations=[{"lhs": "A", "rhs": 1}]), "'A' is defined twice"),
    (templates(call("sqaure", v=1), square="v"), "did you mean 'square'"),
    (templates(call("f"), f="v"), "does not bind 'v'"),
    (templates(call("f", v=1, w=2), f="v"), "no parameter called 'w'"),
    (templates(call("f", v=1), f=call("g", v=1), g=call("f", v=1)), "cycle of 'f', 'g'"),
    (
        templates(call("f0", v=1), **{f"f{k}": call(f"f{k + 1}", v=1) for k in range(32)}, f32=1),
        "more than 32",
    ),
    *(
        (decay(subsystems={"a": {"ref": url}}), "is a URL")
        for url in ("https://example.invalid/m.esm", "file:///m.esm", "//host.invalid/m.esm")
    ),
    (decay(subsystems={"a": {"ref": "absent.esm"}}), "cannot read the reference 'absent.esm'"),
    (decay(subsystems={"a": {"ref": "a\0"}}), "cannot read the reference"),
    (decay(subsystems={"a": {"ref": "."}}), "not a regular file"),
    (decay(subsystems={"a": {"ref": "m.esm"}}), "makes a cycle"),
    (decay(subsystems={"a": {"ref": "m.esm", "bindings": {}}}), "'bindings' beside 'ref' is not supported"),
]


@pytest.mark.parametrize(("model", "message"), REFUSED, ids=[message[:30] for _, message in REFUSED])
def test_a_component_is_refused(tmp_path, model, message):
    text = refusal(write(tmp_path / "m.esm", model))
    assert re.search(message.replace("'args'\n", "'args'.*\n"), text) and re.match(r".*m\.esm:\d+: ", text)


@pytest.mark.parametrize("key", ["coupling", "coupling_roles", "data_sources", "data_loaders", "index_sets"])
def test_a_documents_feature_is_refused(tmp_path, key):
    assert f"'{key}' is not supported" in refusal(write(tmp_path / "m.esm", decay(), **{key: {"a": 1}}))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "m.esm:1: this is not JSON"),
        (b'{"esm": "1.0",\r\n\r\n}', "m.esm:3: this is not JSON"),
        (b'{\n"esm": "\xe9"}', "m.esm:2: this is not UTF-8"),
        (b"[]", "expected an object, but found a list"),
        (b"[" * 200_000, "nests too deeply"),
        (b'{"esm": "1.0.0"}', "no component"),
        (b'{"esm": "2.0.0"}', "version '2.0.0' of the format is not supported"),
        (b'{"esm": "new"}', "not a version"),
        (
            b'{"esm": "1.0", "models": {"M": {"variables":\n{"k": {}, "k": {}}}}}',
            "m.esm:2: the key 'k' comes twice",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_document_is_refused(tmp_path, data, message):
    (tmp_path / "m.esm").write_bytes(data)
    assert message in refusal(tmp_path / "m.esm")


def test_an_error_has_its_file_line_and_path(tmp_path):
    inner = write(
        tmp_path / "inner.esm", component({"a": 1}, defines={"z": 1, "y": op("+", "a", "[b]\x1b")}), "a b"
    )
    line = next(n for n, text in enumerate(inner.read_text().splitlines(), 1) if "[b]" in text)
    assert refusal(write(tmp_path / "m.esm", decay(subsystems={"a": {"ref": "inner.esm"}}))).startswith(
        rf"{inner}:{line}: '[b]\x1b' is not a variable of 'a' (at models['a b'].equations[1].rhs.args[1])"
    )


def test_a_file_takes_memory_by_its_size_and_is_refused_past_the_limit(tmp_path, monkeypatch):
    path = write(tmp_path / "m.esm", decay())
    tracemalloc.start()
    try:
        components.components_in(path)
        assert tracemalloc.get_traced_memory()[1] < document.MOST_BYTES // 100
    finally:
        tracemalloc.stop()
    monkeypatch.setattr(document, "MOST_BYTES", path.stat().st_size - 1)
    assert "the file has more than" in refusal(path)


def test_a_missing_file():
    with pytest.raises(sb.LaunchError, match=r"cannot read absent\.esm: No such file"):
        sb.ode.read("absent.esm")


@posix_files
def test_references_that_cannot_be_followed(tmp_path):
    def refer(name, *targets):
        return write(
            tmp_path / name, decay(subsystems={f"s{k}": {"ref": each} for k, each in enumerate(targets)})
        )

    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(refer("m.esm", "pipe"))
    (tmp_path / "link.esm").symlink_to(refer("a.esm", "b.esm"))
    assert "makes a cycle" in refusal(refer("b.esm", "link.esm"))
    write(tmp_path / "two.esm", decay(), reaction_systems={"N": {}})
    assert "has 2 components" in refusal(refer("m.esm", "two.esm"))
    for level in range(64):
        refer(f"{level}.esm", f"{level + 1}.esm")
    refer("64.esm")
    assert "more than 64 deep" in refusal(tmp_path / "0.esm")
    assert len(sb.ode.read(tmp_path / "1.esm", device="reference").y0) == 64


def test_exponential_growth_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(document, "SPARE_READS", 3000)
    for level in range(40):
        onward = {side: {"ref": f"{level + 1}.esm"} for side in "ab"}
        write(tmp_path / f"{level}.esm", decay(subsystems=onward if level < 39 else {}))
    assert "larger than its files" in refusal(tmp_path / "0.esm")
    twice = {f"f{k}": call(f"f{k + 1}", v=call(f"f{k + 1}", v="v")) for k in range(30)}
    model = templates(call("f0", v="alpha"), **twice, f30=op("sin", "v"))
    assert "larger than its files" in refusal(write(tmp_path / "m.esm", model))


def test_a_mutant_is_read_or_refused(tmp_path):
    assert 10 < fuzz(tmp_path, range(300)) < 200
