"""Facts about Python syntax: what a piece of code assigns, and what to say of all that kernels lack."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

SYMBOLS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.MatMult: "@",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.UAdd: "+",
    ast.USub: "-",
    ast.Invert: "~",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Is: "is",
    ast.IsNot: "is not",
    ast.In: "in",
    ast.NotIn: "not in",
}

_USE_TUPLE = "use a tuple, or sb.local(shape, dtype) for an array that one thread fills"
_USE_HELPER = "define a helper with @sb.func outside the kernel"
_USE_ARRAY = "write results to an array argument"

# By the name of the syntax node: what to call it, and what to do instead.
_UNSUPPORTED = {
    "Set": ("a set", _USE_TUPLE),
    "Dict": ("a dict", "use a tuple or a named tuple"),
    "SetComp": ("a set comprehension", _USE_TUPLE),
    "DictComp": ("a dict comprehension", _USE_TUPLE),
    "GeneratorExp": ("a generator that is not passed straight to a call", "wrap it in `tuple(...)`"),
    "Lambda": ("`lambda`", _USE_HELPER),
    "FunctionDef": ("a nested function", _USE_HELPER),
    "AsyncFunctionDef": ("a nested function", _USE_HELPER),
    "ClassDef": ("`class`", "define a named tuple outside the kernel"),
    "NamedExpr": ("`:=`", "assign in a statement of its own"),
    "JoinedStr": ("an f-string outside `print`", "pass it straight to `print`"),
    "Yield": ("`yield` in this place", f"make it a statement of a helper, or {_USE_ARRAY}"),
    "YieldFrom": ("`yield from` in this place", f"make it a statement of a helper, or {_USE_ARRAY}"),
    "Global": ("`global`", f"captured values are constants; {_USE_ARRAY}"),
    "Nonlocal": ("`nonlocal`", f"captured values are constants; {_USE_ARRAY}"),
    "Try": ("`try`", "no operation raises in a kernel; test the condition with `if`"),
    "TryStar": ("`try`", "no operation raises in a kernel; test the condition with `if`"),
    "Raise": ("`raise`", 'write `assert condition, "message"`'),
    "With": ("`with`", "put it around the launch"),
    "Import": ("`import`", "import at the top of the file"),
    "ImportFrom": ("`import`", "import at the top of the file"),
    "Delete": ("`del`", "remove it"),
    "Match": ("`match`", "write `if` and `elif`"),
    "Slice": ("a slice in this place", "slice an array or a tuple"),
    "Starred": ("`*` in this place", "unpack inside a tuple or a call"),
}


def refusal(node: ast.AST) -> tuple[str, str]:
    """The cause and the fix for syntax that kernels lack."""
    what, fix = _UNSUPPORTED.get(type(node).__name__, ("this syntax", "do it outside the kernel"))
    return f"{what} is not part of the kernel language", fix


def _stored(roots: Iterable[ast.AST]) -> dict[str, None]:
    """The names that code assigns, in a fixed order."""
    names: dict[str, None] = {}
    stack = list(roots)
    while stack:
        node = stack.pop()
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names[node.id] = None
        elif not isinstance(node, ast.expr) or isinstance(getattr(node, "ctx", None), ast.Store):
            stack += ast.iter_child_nodes(node)
    return names


@lru_cache(maxsize=1024)
def assigned_in(statement: ast.stmt) -> tuple[str, ...]:
    return tuple(_stored([statement]))


class Names(NamedTuple):
    local: frozenset[str]
    dying: dict[ast.stmt, list[str]]  # the names that nothing after a statement mentions


@lru_cache(maxsize=1024)
def names_of(function: ast.FunctionDef) -> Names:
    parameters = {node.arg for node in ast.iter_child_nodes(function.args) if isinstance(node, ast.arg)}
    assigned = _stored(function.body).keys()
    last_mentions = dict(_mentions(function.body))
    dying: dict[ast.stmt, list[str]] = {}
    generators = (node for node in ast.walk(function) if isinstance(node, ast.GeneratorExp))
    read_later = {node.id for each in generators for node in ast.walk(each) if isinstance(node, ast.Name)}
    for name in sorted((last_mentions.keys() & assigned) - read_later):
        dying.setdefault(last_mentions[name], []).append(name)
    return Names(frozenset(parameters | assigned), dying)


def _mentions(body: list[ast.stmt]) -> Iterator[tuple[str, ast.stmt]]:
    """Each name with its statement, in order. A loop counts as one statement, since it goes round."""
    stack = body[::-1]
    while stack:
        statement = stack.pop()
        if isinstance(statement, ast.If):
            stack += reversed(statement.body + statement.orelse)
        for node in ast.walk(statement.test if isinstance(statement, ast.If) else statement):
            if isinstance(node, ast.Name):
                yield node.id, statement
