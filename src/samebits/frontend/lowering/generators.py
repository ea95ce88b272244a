"""A helper that yields is inlined into the `for` that walks it, with that loop's body at each `yield`.

Its loops must carry the variables that the body assigns. So the two functions share one set of variables, in
which the helper's names are kept apart by their scope.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NoReturn

from samebits.frontend.lowering.statements import Consumer, Statements
from samebits.frontend.python.definitions import KernelSource
from samebits.frontend.python.syntax import assigned_in, names_of
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.values import NONE, Thing
from samebits.source import Span


class _ScopedName(str):
    """It reads as the name, but equals only the same name in the same scope."""

    scope = 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ScopedName) and self.scope == other.scope and str(self) == str(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((str(self), self.scope))


class _Delegations(ast.NodeTransformer):
    """Writes each `yield from` as a loop."""

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        if not isinstance(node.value, ast.YieldFrom):
            return node
        target, item = (ast.Name("yield", context) for context in (ast.Store(), ast.Load()))
        loop = ast.For(target, node.value.value, [ast.Expr(ast.Yield(item))], [])
        return ast.fix_missing_locations(ast.copy_location(loop, node))


@lru_cache(maxsize=256)
def _in_scope(function: ast.FunctionDef, scope: int) -> ast.FunctionDef:
    """A copy in which the local variables have scoped names."""
    _Delegations().visit(function := copy.deepcopy(function))
    scoped: dict[str, Any] = {name: _ScopedName(name) for name in names_of.__wrapped__(function).local}
    for name in scoped.values():
        name.scope = scope
    for node in ast.walk(function):
        if isinstance(node, ast.Name):
            node.id = scoped.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = scoped.get(node.arg, node.arg)
    return function


@lru_cache(maxsize=1024)
def _yields(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Yield) for node in ast.walk(statement))


def refuse_items(emit: Emitter, name: str) -> NoReturn:
    raise emit.error(
        f"`{name}` gives its items one by one at run time, "
        "so only `for`, `enumerate`, `sum`, `any` and `all` can walk it",
        f"write `for item in {name}(...):`, and count or add up in a variable",
    )


class Generator(Statements):
    """One pass over a helper that yields. `scope` differs from that of any other which is under way."""

    def __init__(
        self, emit: Emitter, source: KernelSource, caller: Span | None, consumer: Consumer, scope: int
    ) -> None:
        super().__init__(emit, source, consumer.variables, caller)
        self._tree = _in_scope(source.tree, scope)
        self.names = names_of(self._tree)
        self._consumer, self._turns = consumer, (consumer.site,)

    def generate(self, arguments: dict[str, Thing]) -> None:
        with self.variables.exit_point() as self._exit:
            for parameter in ast.iter_child_nodes(self._tree.args):
                if isinstance(parameter, ast.arg):
                    self._receive(parameter, arguments[str(parameter.arg)], launched=False)
            self._statements(self._tree.body)
        for name in self.names.local:
            self.variables.forget(name)

    def _assigned(self, statement: ast.stmt) -> Sequence[str]:
        return (*assigned_in(statement), *(self._consumer.assigned if _yields(statement) else ()))

    def _yield(self, node: ast.Yield) -> None:
        self._consumer.take(self.evaluate(node.value) if node.value else NONE, (node, self._turns))

    def _finish(self, result: Thing) -> None:
        assert self._exit
        self.variables.jump(self._exit)
