"""Keep the host's math library out of PyTorch's optimisers, schedules and initialisers.

They compute their coefficients on Python's floats, whose `**` cannot be replaced. So their source is compiled
again with each such operation as a call of `computed`, and a block swaps that code into their functions:

    1 - beta**step    ->    1 - computed("**", beta, step)
"""

from __future__ import annotations

import ast
import functools
import inspect
import math
import operator
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, ModuleType
from typing import Any

import torch

from samebits.numerics.names import OF_MATH
from samebits.runtime.launch import handled_by
from samebits.tracing.function import jit

_FUNCTIONS: dict[str, Callable[..., Any]] = {"**": operator.pow, **OF_MATH}
_ROUNDED_ONCE: dict[float, Callable[[float], float]] = {2: lambda x: x * x, 0.5: math.sqrt}  # by exponent
_MODULES = "torch.optim.", "torch.nn.init"
_IMPORT = (
    "import samebits.torch.patches.host_math as _host_math"  # in each function, so no module gains a name
)

_is_ours: Callable[[], bool] = bool


@contextmanager
def replaced(is_ours: Callable[[], bool]) -> Iterator[None]:
    """The code serves all threads, so it has the host's result in one for which `is_ours` is false."""
    global _is_ours
    _is_ours = is_ours
    swaps = [(function, function.__code__, ours) for function, ours in _rewritten()]
    try:
        for function, _, ours in swaps:
            function.__code__ = ours
        yield
    finally:
        for function, theirs, _ in swaps:
            function.__code__ = theirs


@torch.compiler.disable
def computed(name: str, *operands: Any) -> Any:
    # The host's serves for its errors and its type, and for tensors and whole numbers.
    result = getattr(math, name, operator.pow)(*operands)
    if not (isinstance(result, float) and math.isfinite(result) and _is_ours()):
        return result
    first, *others = map(float, operands)
    if name == "**" and others[0] in _ROUNDED_ONCE:
        return type(result)(_ROUNDED_ONCE[others[0]](first))
    with handled_by(None):
        return type(result)(_jitted(name)(first, *others))


@functools.cache
def _jitted(name: str) -> Callable[..., Any]:
    return jit(_FUNCTIONS[name], device="cpu")


@functools.cache
def _rewritten() -> list[tuple[FunctionType, CodeType]]:
    found = []
    for module in [module for name, module in sys.modules.items() if name.startswith(_MODULES)]:
        rewriter = _Rewriter(source := inspect.getsource(module))
        tree = ast.fix_missing_locations(rewriter.visit(ast.parse(source)))
        if rewriter.count:
            made = _nested(compile(tree, inspect.getfile(module), "exec", dont_inherit=True))
            codes = {_place(code): code for code in made if __name__ in code.co_names}
            found += [
                (each, codes[at]) for each in _functions(module) if (at := _place(each.__code__)) in codes
            ]
    return found


class _Rewriter(ast.NodeTransformer):
    def __init__(self, source: str) -> None:
        self.count = 0
        self._lines = [at for at, line in enumerate(source.split("\n"), 1) if "**" in line or "math." in line]

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.body = list(map(self._member, node.body))
        return node

    def visit_Module(self, node: ast.Module) -> ast.AST:
        return ast.Module(list(map(self._member, node.body)), [])

    def _member(self, node: ast.stmt) -> Any:
        """Most need no change, and are not worth the time to compile them."""
        may_change = any(node.lineno <= at <= (node.end_lineno or at) for at in self._lines)
        return self.visit(node) if may_change else ast.Pass()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        before = self.count
        node.body = list(map(self.visit, node.body))
        if self.count > before:
            node.body.insert(0, ast.copy_location(ast.parse(_IMPORT).body[0], node.body[0]))
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        return self._call(node, "**", node.left, node.right) if isinstance(node.op, ast.Pow) else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        match node.func:
            case ast.Attribute(ast.Name("math"), name) if name in OF_MATH:
                return self._call(node, name, *node.args)
        return node

    def _call(self, node: ast.expr, name: str, *arguments: ast.expr) -> ast.expr:
        self.count += 1
        function = ast.Attribute(ast.Name("_host_math", ast.Load()), "computed", ast.Load())
        return ast.copy_location(ast.Call(function, [ast.Constant(name), *arguments], []), node)


def _place(code: CodeType) -> tuple[str, int, str]:
    return code.co_filename, code.co_firstlineno, code.co_qualname


def _nested(code: CodeType) -> Iterator[CodeType]:
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield inner
            yield from _nested(inner)


def _functions(module: ModuleType) -> set[FunctionType]:
    """With the methods of its classes, and from under their decorators."""
    owners = module, *(each for each in vars(module).values() if isinstance(each, type))
    members = (each for owner in owners for each in vars(owner).values())
    plain = (inspect.unwrap(each) for each in members if isinstance(each, FunctionType | staticmethod))
    return {each for each in plain if isinstance(each, FunctionType)}
