"""Find where a `with sb.record()` block has NumPy read or store an array's elements.

NumPy does that at once, and tells nobody. So the block's source is read as it is entered, along with that of
the Python functions that it calls, and names are looked up without running anything. What cannot be decided
in that way, such as a branch on a computed value, is passed over. A loop is taken to make at least one turn.
"""

from __future__ import annotations

import ast
import builtins
import inspect
import linecache
import sys
import warnings
from collections import ChainMap
from collections.abc import Iterable, MutableMapping, Sequence
from contextlib import suppress
from functools import lru_cache
from types import FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from samebits.runtime.kernel import Kernel
from samebits.source import Span

_UNKNOWN: Any = object()  # it may be an `sb.Array`, whose operations are recorded

_MOST_CALLS = 256
_MOST_DEPTH = 8
_LIBRARIES = {"samebits", "numpy", "scipy", *sys.stdlib_module_names}
_PLAIN = (np.ndarray, np.generic, np.dtype, int, float, str, type, slice, type(None), type(...))
_MAKERS = (np.zeros, np.ones, np.empty, np.full)
_READING_BUILTINS = (abs, all, any, bool, float, int, max, min, print, round, sum)
# The functions and methods of NumPy that may leave the elements alone, besides those named `*_like`.
_LAYOUT_FUNCTIONS = frozenset(
    """as_strided asanyarray asarray ascontiguousarray asfortranarray array_split atleast_1d atleast_2d
    atleast_3d broadcast broadcast_arrays broadcast_to byte_bounds can_cast diag diagonal dsplit
    expand_dims flip fliplr flipud from_dlpack frombuffer hsplit imag iscomplexobj isfortran isrealobj
    isscalar iterable matrix_transpose may_share_memory moveaxis ndarray ndim permute_dims ravel real
    require reshape result_type rollaxis rot90 setflags shape shares_memory size sliding_window_view
    split squeeze swapaxes transpose unstack view vsplit""".split()
)


class Computed:
    """Some number or NumPy array that the block makes, and the kernels' parameters that it was given to."""

    def __init__(self, parameters: Iterable[tuple[Kernel, str]] = ()) -> None:
        self.parameters = set(parameters)


class _Method(NamedTuple):
    owner: Computed
    name: str


class Use(NamedTuple):
    array: np.ndarray | Computed
    is_whole: bool  # or else only some part of it is used
    span: Span


def numpy_uses(frame: FrameType) -> list[Use]:
    """Those in the `with` statement that the frame is entering."""
    file = frame.f_code.co_filename
    block = _statements_by_line("".join(linecache.getlines(file, frame.f_globals))).get(frame.f_lineno)
    if not isinstance(block, ast.With):
        return []
    names = dict(snapshot := frame.f_locals)
    if frame.f_code.co_flags & inspect.CO_OPTIMIZED and type(snapshot) is dict:
        snapshot.clear()  # before Python 3.13 the frame keeps this copy, and so keeps deleted arrays alive
    findings = _Findings()
    _Reader(findings, file, ChainMap(names, frame.f_globals, vars(builtins)), 0).statements(block.body)
    return findings.uses


@lru_cache(maxsize=8)
def _statements_by_line(text: str) -> dict[int, ast.With | ast.FunctionDef]:
    """Each under the lines of its heading."""
    found: dict[int, ast.With | ast.FunctionDef] = {}
    with suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.With):
                lines = [node.lineno, *(item.context_expr.lineno for item in node.items)]
                found |= dict.fromkeys(lines, node)
            elif isinstance(node, ast.FunctionDef):
                found[node.decorator_list[0].lineno if node.decorator_list else node.lineno] = node
    return found


class _Findings:
    def __init__(self) -> None:
        self.uses: list[Use] = []
        # The attributes and items that the block sets, by their owner's identity and their name.
        self.stored: dict[tuple[int, Any], Any] = {}
        self.calls = 0


class _Reader:
    """Reads the block, or one call of a function."""

    def __init__(self, findings: _Findings, file: str, names: MutableMapping[str, Any], depth: int) -> None:
        self._findings, self._file, self._names, self._depth = findings, file, names, depth

    def statements(self, body: Iterable[ast.stmt]) -> bool:
        """Whether the code after them is sure to be reached."""
        return all(map(self._statement, body))

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Expr(value=value) | ast.Assert(test=value):
                self._value(value)
            case ast.Assign(targets=targets, value=value):
                assigned = self._value(value)
                for target in targets:
                    self._assign(target, assigned)
            case ast.AugAssign(target=target, value=value):
                old = self._value(target)
                if self._compute(node, [old, self._value(value)]) is _UNKNOWN or not isinstance(
                    old, np.ndarray
                ):
                    self._forget(target)
            case ast.With(items=items, body=body):
                for item in items:
                    self._forget(item)
                return self.statements(body)
            case ast.If(test=test) if isinstance(truth := self._value(test), int | str | None):
                return self.statements(node.body if truth else node.orelse)
            case ast.For(target=target, iter=source, body=body):
                items = self._value(source)
                is_listed = type(items) in (tuple, list)
                for item in items[:_MOST_CALLS] if is_listed else [self._any_of(items)]:
                    self._assign(target, item)
                    if not self.statements(body):
                        break
                return self._pass_over(node)
            case ast.While(test=test, body=body):
                self._value(test)
                self.statements(body)
                return self._pass_over(node)
            case ast.Try(body=body, orelse=orelse, finalbody=last):
                self.statements([*body, *orelse, *last])
                return self._pass_over(node)
            case ast.Return(value=value) if value:
                self._value(value)
                return False
            case _:
                return self._pass_over(node)
        return True

    @staticmethod
    def _any_of(items: Any) -> Any:
        return Computed(items.parameters) if isinstance(items, Computed) else _UNKNOWN

    def _pass_over(self, node: ast.stmt) -> bool:
        self._forget(node)
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            self._names[node.name] = _UNKNOWN
            return True
        exits = ast.Return if isinstance(node, ast.For | ast.While) else ast.Return | ast.Break | ast.Continue
        return not any(isinstance(inner, exits) for inner in ast.walk(node))

    def _forget(self, node: ast.AST) -> None:
        for inner in ast.walk(node):
            if isinstance(inner, ast.Name | ast.Attribute) and not isinstance(inner.ctx, ast.Load):
                self._assign(inner, _UNKNOWN)

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(id=name):
                self._names[name] = value
            case ast.Attribute(value=owner, attr=name):
                self._findings.stored[id(self._value(owner)), name] = value
            case ast.Subscript(value=owner, slice=index):
                container, key = self._value(owner), self._value(index)
                if isinstance(container, np.ndarray):
                    part = _part(container, key)
                    self._use(target, container if part is None else part, is_whole=part is not None)
                    self._compute(target, [value])
                elif isinstance(container, Computed):
                    self._compute(target, [container, value])
                elif isinstance(key, int | str):
                    self._findings.stored[id(container), key] = value
            case ast.Tuple(elts=parts) if type(value) is tuple and len(value) == len(parts):
                for each, item in zip(parts, value, strict=True):
                    self._assign(each, item)
            case _:
                self._forget(target)

    def _value(self, node: ast.expr | None) -> Any:
        match node:
            case None:
                return None
            case ast.Constant(value=value):
                return value
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))):
                return -number
            case ast.Name(id=name):
                return self._names.get(name, _UNKNOWN)
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return tuple(map(self._value, items))
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(*map(self._value, (lower, upper, step)))
            case ast.Attribute(value=owner, attr=name):
                return self._attribute(self._value(owner), name)
            case ast.Subscript(value=owner, slice=index):
                return self._item(node, self._value(owner), self._value(index))
            case ast.Call(func=function, args=args, keywords=keywords):
                named = {keyword.arg: self._value(keyword.value) for keyword in keywords}
                is_plain = None not in named and not any(isinstance(arg, ast.Starred) for arg in args)
                callee, given = self._value(function), list(map(self._value, args))
                return self._call(node, callee, given, named) if is_plain else _UNKNOWN
            case ast.Compare(ops=[ast.Is() | ast.IsNot() | ast.In() | ast.NotIn(), *_]):
                return _UNKNOWN
            case ast.BinOp() | ast.UnaryOp() | ast.Compare():
                operands = [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
                return self._compute(node, list(map(self._value, operands)))
        return _UNKNOWN

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Computed) and callable(getattr(np.ndarray, name, None)):
            return _Method(owner, name)
        if owner is _UNKNOWN or isinstance(owner, Computed):
            return _UNKNOWN
        if (id(owner), name) in self._findings.stored:
            return self._findings.stored[id(owner), name]
        if type(owner) is np.ndarray or isinstance(owner, np.ufunc) or _is_field(owner, name):
            return getattr(owner, name, _UNKNOWN)
        found = inspect.getattr_static(owner, name, _UNKNOWN)
        if isinstance(owner, ModuleType | type) or found is not getattr(type(owner), name, None):
            return found
        if isinstance(found, FunctionType | MemberDescriptorType):  # a method or a slot
            return getattr(owner, name, _UNKNOWN)
        return found

    def _item(self, node: ast.expr, owner: Any, index: Any) -> Any:
        if type(owner) in (tuple, list, dict) and isinstance(index, int | str):
            with suppress(LookupError, TypeError):
                return self._findings.stored.get((id(owner), index), owner[index])
        if not isinstance(owner, np.ndarray):
            return self._any_of(owner)
        parts = index if type(index) is tuple else (index,)
        if len(parts) == owner.ndim and all(isinstance(part, int) for part in parts):  # one element
            return self._compute(node, [_part(owner, index)])
        return _UNKNOWN if (view := _part(owner, index)) is None else view

    def _call(self, node: ast.Call, callee: Any, args: list[Any], named: dict[Any, Any]) -> Any:
        if any(callee is each for each in (len, range, *_MAKERS)):
            self._compute(node, args if callee is np.full else [])
            return Computed()
        if isinstance(callee, _Method):
            is_layout = callee.name in _LAYOUT_FUNCTIONS or "copy" in named
            return _UNKNOWN if is_layout else self._compute(node, [callee.owner, *args, *named.values()])
        if isinstance(callee, MethodType):
            callee, args = callee.__func__, [callee.__self__, *args]
        if callee is Kernel.launch and args and isinstance(kernel := args[0], Kernel):
            names = [name for name in kernel._parameters.names if name != "self"]
            for name, value in [*zip(names, args[1:], strict=False), *named.items()]:
                if isinstance(value, Computed):
                    value.parameters.add((kernel, name))
        if isinstance(callee, FunctionType) and _package_of(callee) not in _LIBRARIES:
            self._follow(callee, args, named)
            return _UNKNOWN
        receiver = callee.__self__ if inspect.isbuiltin(callee) else None
        if isinstance(receiver, np.ndarray):
            args = [receiver, *args]
        if (
            isinstance(receiver, np.ndarray | np.ufunc)
            or isinstance(callee, np.ufunc)
            or (not isinstance(callee, type) and _package_of(callee) in ("numpy", "scipy"))
        ):
            name = getattr(callee, "__name__", "")
            if name not in _LAYOUT_FUNCTIONS and not name.endswith("_like") and "copy" not in named:
                return self._compute(node, [*args, *named.values()])
            if name.endswith("_like") and args and isinstance(args[0], np.ndarray | Computed):
                return Computed()
        elif any(callee is builtin for builtin in _READING_BUILTINS):
            return self._compute(node, args)
        return _UNKNOWN

    def _follow(self, function: FunctionType, args: list[Any], named: dict[str, Any]) -> None:
        code, findings = function.__code__, self._findings
        findings.calls += 1
        if (
            findings.calls > _MOST_CALLS
            or self._depth == _MOST_DEPTH
            or inspect.isgeneratorfunction(function)
        ):
            return
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
        definition = _statements_by_line(text).get(code.co_firstlineno)
        if not isinstance(definition, ast.FunctionDef) or definition.name != code.co_name:
            return
        names = dict.fromkeys((*code.co_varnames, *code.co_cellvars), _UNKNOWN)
        try:
            bound = inspect.signature(function, follow_wrapped=False).bind(*args, **named)
            cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
            names |= {name: cell.cell_contents for name, cell in cells}
        except (TypeError, ValueError):  # the call will fail, or a variable of its closure is not set yet
            return
        bound.apply_defaults()
        scope = ChainMap(names | bound.arguments, function.__globals__, vars(builtins))
        _Reader(findings, code.co_filename, scope, self._depth + 1).statements(definition.body)

    def _compute(self, node: ast.expr | ast.stmt, operands: Sequence[Any]) -> Any:
        """NumPy does the work itself only if no operand is one of samebits' arrays."""
        leaves = [leaf for each in operands for leaf in (each if type(each) is tuple else [each])]
        if not all(isinstance(leaf, (Computed, *_PLAIN)) for leaf in leaves):
            return _UNKNOWN
        for leaf in leaves:
            if isinstance(leaf, np.ndarray):
                self._use(node, leaf, is_whole=True)
            elif isinstance(leaf, Computed) and leaf.parameters:
                self._findings.uses.append(
                    Use(Computed(leaf.parameters), True, Span(self._file, node.lineno))
                )
        return Computed()

    def _use(self, node: ast.expr | ast.stmt, array: np.ndarray, *, is_whole: bool) -> None:
        self._findings.uses.append(Use(np.asarray(array), is_whole, Span(self._file, node.lineno)))


def _is_field(owner: Any, name: str) -> bool:
    return isinstance(owner, tuple) and name in getattr(type(owner), "_fields", ())


def _package_of(function: Any) -> str:
    return str(getattr(function, "__module__", "")).partition(".")[0]


def _part(array: np.ndarray, index: Any) -> np.ndarray | None:
    """The view that a basic index selects, or None if the index is another kind or not known."""
    parts = index if type(index) is tuple else (index,)
    if all(type(part) in (int, slice, type(None), type(...)) for part in parts):
        with suppress(IndexError, TypeError, ValueError):
            view: np.ndarray = np.asarray(array)[parts if ... in parts else (*parts, ...)]
            return view
    return None
