"""A model file, with enough reactions to run from tables, and each kind of built-in function."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import samebits as sb
from samebits.testing.conform.sections import Case

_SPECIES, _REACTIONS = 12, 120


def _op(name: str, /, *args: Any, **more: Any) -> dict[str, Any]:
    return {"op": name, "args": args, **more}


def _reaction(number: int) -> dict[str, Any]:
    first, second, made = (f"s{(number * step + number // 12) % _SPECIES}" for step in (1, 5, 7))
    bindings = {"a": 1 / (number + 3), "b": number - 50}
    return {
        "substrates": [{"species": first, "stoichiometry": 1}, {"species": second, "stoichiometry": 1}],
        "products": [{"species": made, "stoichiometry": 1.75}],
        "rate": _op("apply_expression_template", name="rate", bindings=bindings) if number else "sun",
    }


def _document() -> dict[str, Any]:
    hour = _op("fn", _op("*", "t", 86_400), name="datetime.hour")
    table, axis = (_op("const", value=values) for values in ([0, 0.9, 0.1], [5, 12, 19]))
    component = {
        "species": {f"s{number}": {"default": 1 / (number + 1)} for number in range(_SPECIES)},
        "parameters": {"T": {"default": 281.5}},
        "variables": {"sun": {"type": "unknown"}},
        "equations": [{"lhs": "sun", "rhs": _op("fn", table, axis, hour, name="interp.linear")}],
        "expression_templates": {
            "rate": {"params": ["a", "b"], "body": _op("*", "a", _op("exp", _op("/", "b", "T")))}
        },
        "reactions": [_reaction(number) for number in range(_REACTIONS)],
    }
    return {"esm": "1.0.0", "reaction_systems": {"Trial": component}}


def trials() -> Iterator[Case]:
    yield Case("mechanism", _run)


def _run() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trial.esm")
        path.write_text(json.dumps(_document()), encoding="utf-8")
        model = sb.ode.read(path)
    return model.rhs(0.4, model.y0), model.observe(0.7, model.y0)["sun"]
