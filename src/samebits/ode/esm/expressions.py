"""Turn a file's expressions into terms, expanding its definitions and templates."""

from __future__ import annotations

import functools
from collections.abc import Generator, Mapping
from typing import Any, NamedTuple

import numpy as np

from samebits.ode.esm import unsupported
from samebits.ode.esm.components import Flattened, Scope
from samebits.ode.esm.document import Part, listed, quoted, suggestion
from samebits.ode.esm.operations import FUNCTIONS, OPS
from samebits.ode.esm.terms import Table, Terms

MOST_NESTED_TEMPLATES = 32

_FOLDED = {"+": 1, "*": 1, "min": 2, "max": 2, "and": 2, "or": 2}  # with the fewest arguments of each
_ALIASES = {"pow": "^"}
_TRUTHS = {"true": 1.0, "false": 0.0}
_OTHER_OPS = "const", "fn", "apply_expression_template"
_KEYS = "op", "args", "value", "name", "bindings"
# What each argument is: a number, or a table with so many axes.
_RANKS = {"interp.linear": (1, 1, 0), "interp.bilinear": (2, 1, 1, 0, 0), "interp.searchsorted": (0, 1)}

# A recursive function that yields its inner calls, and is sent their results, so that it needs no stack.
_Call = Generator[Any, int, int]


def _run(call: _Call) -> int:
    stack: list[_Call] = [call]
    result: Any = None
    while stack:
        try:
            stack.append(stack[-1].send(result))
            result = None
        except StopIteration as returned:
            stack.pop()
            result = returned.value
    return int(result)


class Written(NamedTuple):
    """An expression, and the component whose names it uses."""

    part: Part
    scope: Scope


class _Context(NamedTuple):
    scope: Scope
    bindings: Mapping[str, int]
    templates: tuple[str, ...]  # those that are being expanded


class Translator:
    def __init__(self, flattened: Flattened, definitions: Mapping[str, Written]) -> None:
        self.terms = Terms()
        self._flattened, self._definitions = flattened, definitions
        self._defined: dict[str, int] = {}
        self._defining: dict[str, None] = {}
        self._expanded: dict[Any, int] = {}
        self._tables: dict[int, int] = {}  # by the identity of the JSON's list
        self._axes: set[tuple[Table, bool]] = set()  # those found in order

    def number(self, written: Written) -> int:
        return _run(self._number(written.part, _Context(written.scope, {}, ())))

    def variable(self, name: str) -> int:
        """A definition may be a table."""
        return _run(self._variable(name))

    def _variable(self, name: str) -> _Call:
        if name not in self._definitions:
            return self.terms.add("variable", data=name)
        part, scope = self._definitions[name]
        if name in self._defining:
            cycle = [*self._defining][[*self._defining].index(name) :]
            why = f"{quoted(name)} is defined by itself, in a cycle of {listed(cycle)}"
            raise part.error(why, "solve for one of them: samebits does not solve implicit constraints")
        if name not in self._defined:
            self._defining[name] = None
            self._defined[name] = yield self._term(part, _Context(scope, {}, ()))
            del self._defining[name]
        return self._defined[name]

    def _number(self, part: Part, context: _Context) -> _Call:
        term = yield self._term(part, context)
        if self.terms[term].op == "table":
            raise part.unsupported("a list in place of a number", "arrays")
        return term

    def _term(self, part: Part, context: _Context) -> _Call:
        if isinstance(part.value, float):
            return self.terms.number(part.number())
        if isinstance(part.value, dict):
            return (yield self._operation(part, context))
        if not isinstance(part.value, str):
            raise part.wrong_type("a number, a name or an operation")
        name, scope = part.text(), context.scope
        if name in context.bindings:
            return context.bindings[name]
        if name == scope.component.time and self._flattened.find(scope, name) is None:
            return self.terms.add("time")
        return (yield self._variable(self._flattened.resolve(scope, part)))

    def _operation(self, part: Part, context: _Context) -> _Call:
        written = part["op"].text()
        op = _ALIASES.get(written, written)
        if op not in OPS and op not in _TRUTHS and op not in _OTHER_OPS:
            raise refusal_of_op(part)
        part.check_keys(_KEYS, unsupported.KEYS)
        if op == "fn":
            return (yield self._function(part, context))
        if op not in OPS:
            arguments(part, 0)
            if op == "const":
                return self._constant(part["value"])
            return self.terms.number(_TRUTHS[op]) if op in _TRUTHS else (yield self._call(part, context))

        fewest = 1 if op == "-" else _FOLDED.get(op, OPS[op].arity)
        args = []
        for each in arguments(part, fewest, None if op in _FOLDED else OPS[op].arity):
            args.append((yield self._number(each, context)))
        if op in _FOLDED:
            return functools.reduce(functools.partial(self.terms.add, op), args)
        if op == "^":
            return self.terms.power(*args)
        return self.terms.add("neg" if op == "-" and len(args) == 1 else op, *args)

    def _constant(self, part: Part) -> int:
        if not isinstance(part.value, list):
            return self.terms.number(part.number())
        if id(part.value) not in self._tables:
            self._tables[id(part.value)] = self.terms.add("table", data=_table(part))
        return self._tables[id(part.value)]

    def _function(self, part: Part, context: _Context) -> _Call:
        name = part["name"].text()
        if name not in FUNCTIONS:
            fix = suggestion(name, FUNCTIONS, "use one of the built-in functions")
            raise part["name"].error(f"the function {quoted(name)} is not supported", fix)
        ranks = _RANKS.get(name, (0,))
        args: list[int] = []
        tables: list[tuple[Part, Table]] = []
        for each, rank in zip(arguments(part, len(ranks), len(ranks)), ranks, strict=True):
            if not rank:
                args.append((yield self._number(each, context)))
                continue
            term = self.terms[(yield self._term(each, context))]
            if term.op != "table" or len(term.data.shape) != rank:
                wanted = "a list of numbers" if rank == 1 else "a list of rows of numbers"
                raise each.error(f"{quoted(name)} needs a table here", f"write a 'const' with {wanted}")
            tables.append((each, term.data))
        if name == "interp.searchsorted":
            self._check_axis(*tables[0], is_strict=False)
        elif tables:
            (place, values), *axes = tables
            for axis in axes:
                self._check_axis(*axis, is_strict=True)
            if values.shape != (shape := tuple(axis.shape[0] for _, axis in axes)):
                why = f"the table has the shape {values.shape}, and its axes need {shape}"
                raise place.error(why, "give one value for each point")
        return self.terms.add(name, *args, data=tuple(table for _, table in tables) or None)

    def _check_axis(self, part: Part, axis: Table, *, is_strict: bool) -> None:
        if (axis, is_strict) in self._axes:
            return
        points = axis.array()
        if is_strict and (len(points) < 2 or (points[1:] <= points[:-1]).any()):
            raise part.error("an axis needs two points or more, which strictly increase", "sort the table")
        if (points[1:] < points[:-1]).any():
            raise part.error("the points to search are out of order", "sort them")
        self._axes.add((axis, is_strict))

    def _call(self, part: Part, context: _Context) -> _Call:
        """Bindings are translated where they are written, so a body cannot capture their names."""
        name, scope = part["name"].text(), context.scope
        templates = scope.component.part.get("expression_templates")
        if templates is None or (template := templates.get(name)) is None:
            fix = suggestion(name, templates.value if templates else (), "add it to 'expression_templates'")
            raise part["name"].error(f"there is no template called {quoted(name)}", fix)
        if name in context.templates:
            cycle = context.templates[context.templates.index(name) :]
            raise part.error(f"templates call each other in a cycle of {listed(cycle)}", "remove one call")
        if len(context.templates) == MOST_NESTED_TEMPLATES:
            raise part.error(f"templates nest more than {MOST_NESTED_TEMPLATES} deep", "merge some of them")
        params, given = (
            dict.fromkeys(each.text() for each in template.list_at("params")),
            part.map_at("bindings"),
        )
        for param, bound in given.items():
            if param not in params:
                why = f"the template {quoted(name)} has no parameter called {quoted(param)}"
                raise bound.error(why, suggestion(param, params, "remove the binding"))
        if lacking := [param for param in params if param not in given]:
            raise part.error(
                f"the call of {quoted(name)} does not bind {listed(lacking)}", "bind each parameter"
            )
        bindings = {}
        for param in params:
            bindings[param] = yield self._term(given[param], context)
        key = scope, name, len(context.templates), *bindings.values()
        if key not in self._expanded:
            inner = _Context(scope, bindings, (*context.templates, name))
            self._expanded[key] = yield self._term(template["body"], inner)
        return self._expanded[key]


def arguments(part: Part, fewest: int, most: int | None = 0) -> list[Part]:
    args = part.list_at("args")
    if len(args) < fewest or (most is not None and len(args) > most):
        wanted = f"{fewest} or more" if most is None else f"{fewest} or {most}" if fewest < most else most
        name = part["name" if part["op"].text() == "fn" else "op"].text()
        raise part.error(f"{quoted(name)} has {len(args)} in 'args'", f"give it {wanted or 'none'}")
    return args


def refusal_of_op(part: Part) -> Exception:
    op = part["op"].text()
    if op in unsupported.OPS:
        return part.unsupported(f"the op {quoted(op)}", unsupported.OPS[op])
    if op in ("D", "ic"):
        why = f"the op {quoted(op)} is supported only as the whole left side of an equation"
        return part.error(why, "name the expression that it stands for, and use that name")
    fix = suggestion(op, [*OPS, *_ALIASES, *_TRUTHS, *_OTHER_OPS], "write it with the ops that are")
    return part.error(f"the op {quoted(op)} is not supported", fix)


def _table(part: Part) -> Table:
    shape, level = [], [part]
    while isinstance(level[0].value, list):
        rows = [each.items() for each in level]
        for each, row in zip(level, rows, strict=True):
            if not row or len(row) != len(rows[0]):
                raise each.error("a table's rows are empty, or differ in length", "fill the table")
        shape.append(len(rows[0]))
        level = [item for row in rows for item in row]
    return Table(tuple(shape), np.array([each.number() for each in level]).tobytes())
