"""Go through the statements of the block, and of the functions that it calls."""

from __future__ import annotations

import ast
import builtins
import functools
import operator
import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

from samebits.introspection.origins import is_built_in, package_of
from samebits.plans.numpy_uses import sources
from samebits.plans.numpy_uses.objects import MOST_ITEMS, Objects
from samebits.plans.numpy_uses.values import (
    ORIGINAL,
    PLAIN,
    UNKNOWN,
    Closure,
    Computed,
    Instance,
    Method,
    Use,
    for_each,
    leaves,
    one_of,
    options,
    truth,
)
from samebits.runtime.kernel import Kernel
from samebits.source import Span

_MOST_CALLS = 4096  # past these limits, a function counts as having no source
_MOST_DEPTH = 24
_LIBRARIES = {"samebits", "numpy", "scipy", *sys.stdlib_module_names}
_FOLDED: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mod: operator.mod,
    ast.FloorDiv: operator.floordiv,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
}


def numpy_uses(frame: FrameType) -> list[Use]:
    """Those in the `with` statement that the frame is entering."""
    search = _Search()
    for each in sources.frames_of_the_block(frame):
        names = ChainMap(sources.locals_of(each), each.f_globals, vars(builtins))
        if (block := sources.block_of(each)) is None:
            search.objects.uses += sources.possible_uses(each.f_code, names, each.f_lasti)
        else:
            _Reader(search, each.f_code.co_filename, names).statements(block)
    return search.objects.uses


class _Search:
    def __init__(self) -> None:
        self.objects = Objects()
        self._calls = 0
        self._open: list[ast.AST] = []

    def call(self, callee: Any, args: list[Any], named: dict[str, Any]) -> Any:
        if isinstance(callee, MethodType):
            callee = Method(callee.__func__, callee.__self__)
        if isinstance(callee, functools.partial):
            return self.call(callee.func, [*callee.args, *args], callee.keywords | named)
        if type(callee) is Method and type(callee.function) is not str:
            return self.call(callee.function, [callee.owner, *args], named)
        if type(callee) is Closure:
            return self._follow(callee, args, named)
        if callee is Kernel.launch and args and isinstance(kernel := args[0], Kernel):
            names = [name for name in kernel._parameters.names if name != "self"]
            for name, value in [*zip(names, args[1:], strict=False), *named.items()]:
                for made in (leaf for leaf in leaves(value) if type(leaf) is Computed):
                    made.parameters.add((kernel, name))
        if type(callee) is FunctionType and package_of(callee) not in _LIBRARIES:
            return self._call_function(callee, args, named)
        if isinstance(callee, type) and not is_built_in(callee) and package_of(callee) not in _LIBRARIES:
            return self._construct(callee, args, named)
        method = self.objects.attribute(callee, "__call__")
        if type(method) is Method and package_of(method.function) not in (*_LIBRARIES, "None"):
            return self.call(method, args, named)
        return self.objects.call(callee, args, named)

    def _construct(self, kind: type, args: list[Any], named: dict[str, Any]) -> Instance:
        made = Instance(kind)
        if fields := getattr(kind, "_fields", None) or getattr(kind, "__dataclass_fields__", None):
            for name, value in [*zip(fields, args, strict=False), *named.items()]:
                self.objects.store(made, name, value)
        method = self.objects.attribute(made, "__post_init__" if fields else "__init__")
        self.call(method, *(([], {}) if fields else (args, named)))
        return made

    def _call_function(self, function: FunctionType, args: list[Any], named: dict[str, Any]) -> Any:
        code = function.__code__
        names = ChainMap(sources.closure_of(function), function.__globals__, vars(builtins))
        node = sources.definition_of(function)
        if node is None or self._calls > _MOST_CALLS or len(self._open) > _MOST_DEPTH:
            self._give_up(code, names, [*args, *named.values()])
            return UNKNOWN
        closure = Closure(node, code.co_filename, names)
        last_first = zip(
            code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False
        )
        closure.defaults = dict(last_first) | (function.__kwdefaults__ or {})
        return self._follow(closure, args, named)

    def _give_up(self, code: CodeType, names: ChainMap[str, Any], args: list[Any]) -> None:
        self.objects.uses += sources.possible_uses(code, names, given=leaves(args))

    def _follow(self, closure: Closure, args: list[Any], named: dict[str, Any]) -> Any:
        node, parameters = closure.node, closure.node.args
        if self._open.count(node) > 1:  # a recursion has been gone through twice
            return UNKNOWN
        positional = [each.arg for each in (*parameters.posonlyargs, *parameters.args)]
        names = dict.fromkeys([*positional, *(each.arg for each in parameters.kwonlyargs)], UNKNOWN)
        rest = {name: value for name, value in named.items() if name not in names}
        names |= closure.defaults | dict(zip(positional, args, strict=False)) | named
        for starred, value in ((parameters.vararg, tuple(args[len(positional) :])), (parameters.kwarg, rest)):
            names |= {starred.arg: value} if starred else {}
        reader, where = _Reader(self, closure.file, closure.names.new_child(names)), self.objects.where
        self._calls += 1
        self._open.append(node)
        if isinstance(node, ast.Lambda):
            reader.returned.append(reader.value(node.body))
        else:
            reader.statements(node.body)
        self._open.pop()
        self.objects.where = where
        return reader.yielded or one_of(reader.returned)


class _Reader:
    """Reads the block, or one call of a function."""

    def __init__(self, search: _Search, file: str, names: ChainMap[str, Any]) -> None:
        self._search, self._objects, self._file, self._names = search, search.objects, file, names
        self.returned: list[Any] = []
        self.yielded: list[Any] = []

    def statements(self, body: Iterable[ast.stmt]) -> bool:
        """Whether the code after them may be reached."""
        return all(map(self._statement, body))

    def _statement(self, node: ast.stmt) -> bool:
        match node:
            case ast.Assign(targets=targets, value=value):
                assigned = self.value(value)
                for target in targets:
                    self._assign(target, assigned)
            case ast.AnnAssign(target=target, value=value) if value:
                self._assign(target, self.value(value))
            case ast.AugAssign(target=target, op=op, value=value):
                old = self.value(target)
                new = self._operate(node, op, [old, self.value(value)])
                if not isinstance(target, ast.Subscript):
                    self._assign(target, for_each(lambda each: new if type(each) in PLAIN else each, old))
            case ast.With(items=items, body=body):
                for item in items:
                    entered = self._any_item(self.value(item.context_expr))  # what a context manager yields
                    self._assign(item.optional_vars, entered)
                return self.statements(body)
            case ast.If(test=test, body=body, orelse=orelse):
                holds = truth(self.value(test))
                return self._either(
                    *(side for side, on in ((body, True), (orelse, False)) if holds in (on, None))
                )
            case ast.For(target=target, iter=source, body=body, orelse=orelse):
                self._loop(target, self.value(source), lambda: self._either(body, []))
                self._either(orelse, [])
            case ast.While(test=test, body=body, orelse=orelse):
                for _ in range(2):  # the second turn sees what the first assigned
                    self._either([] if truth(self.value(test)) is False else body, [])
                self._either(orelse, [])
            case ast.Try(body=body, handlers=handlers, orelse=orelse, finalbody=last):
                self._either([*body, *orelse], *(handler.body for handler in handlers), [])
                return self.statements(last)
            case ast.Match(subject=subject, cases=cases):
                self.value(subject)
                self._either(*(case.body for case in cases), [])
            case ast.FunctionDef(name=name):
                self._names[name] = self._closure(node)
            case ast.Return(value=value):
                self.returned.append(self.value(value))
                return False
            case ast.Raise():
                return False
            case _:
                self._children(node)
        return True

    def _either(self, *sides: Sequence[ast.stmt]) -> bool:
        """Read each from the present state, and join the states of those that go on."""
        if len(sides) == 1:
            return self.statements(sides[0])
        names, stored = self._names.maps[0], self._objects.stored
        before, afters = (dict(names), dict(stored)), []
        for side in sides:
            if self.statements(side):
                afters.append((dict(names), dict(stored)))
            names.clear()
            stored.clear()
            names.update(before[0])
            stored.update(before[1])
        for name in {name for each, _ in afters for name in each}:
            names[name] = one_of(each.get(name, self._names.get(name, UNKNOWN)) for each, _ in afters)
        for place in {place for _, each in afters for place in each}:
            stored[place] = one_of(each.get(place, ORIGINAL) for _, each in afters)
        return bool(afters)

    def _loop(self, target: ast.expr, source: Any, turn: Callable[[], object]) -> None:
        items = [item for each in options(source) for item in self._objects.items(each)]
        if type(source) is range and len(items) > 2:
            items = [one_of(items)] * 2
        for item in items if 1 < len(items) <= MOST_ITEMS else [one_of(items)] * 2 * bool(items):
            self._assign(target, item)
            turn()

    def _any_item(self, source: Any) -> Any:
        return one_of(item for each in options(source) for item in self._objects.items(each))

    def _assign(self, target: ast.expr | None, value: Any) -> None:
        match target:
            case ast.Name(id=name):
                self._names[name] = value
            case ast.Attribute(value=owner, attr=name):
                holder = self.value(owner)
                if name in ("flat", "real", "imag"):
                    self._at(target).compute([holder])
                self._objects.store(holder, name, value)
            case ast.Subscript(value=owner, slice=index):
                holder, key = self.value(owner), self.value(index)
                for each in options(holder):
                    self._at(target).set_item(each, key, value)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                is_aligned = isinstance(value, tuple | list) and len(value) == len(parts)
                for part, item in zip(
                    parts, value if is_aligned else [self._any_item(value)] * len(parts), strict=True
                ):
                    self._assign(part, item)
            case ast.Starred(value=part):
                self._assign(part, [value])

    def _at(self, node: ast.expr | ast.stmt) -> Objects:
        self._objects.where = Span(self._file, node.lineno)
        return self._objects

    def value(self, node: ast.expr | None) -> Any:
        match node:
            case None:
                return None
            case ast.Constant(value=value):
                return value
            case ast.Name(id=name):
                return self._names.get(name, UNKNOWN)
            case ast.NamedExpr(target=target, value=value):
                self._assign(target, assigned := self.value(value))
                return assigned
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return (tuple if isinstance(node, ast.Tuple) else list)(self._spread(items))
            case ast.Dict(keys=keys, values=values):
                made: dict[Any, Any] = {}
                for key, value in zip(keys, values, strict=True):
                    self._objects.store(made, self.value(key) if key else UNKNOWN, self.value(value))
                return made
            case ast.Slice(lower=lower, upper=upper, step=step):
                return slice(*map(self.value, (lower, upper, step)))
            case ast.Attribute(value=owner, attr=name):
                found = for_each(lambda each: self._objects.attribute(each, name), self.value(owner))
                return for_each(self._through_property, found)
            case ast.Subscript(value=owner, slice=index):
                holder, key = self.value(owner), self.value(index)
                return for_each(lambda each: self._at(node).item(each, key), holder)
            case ast.Call():
                return self._call(node)
            case ast.Lambda():
                return self._closure(node)
            case ast.Yield(value=value):
                self.yielded.append(self.value(value))
                return UNKNOWN
            case ast.FormattedValue(value=value):
                return self._at(node).compute([self.value(value)])
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp() | ast.DictComp():
                return self._comprehension(node)
        return self._operation(node)

    def _operation(self, node: ast.expr) -> Any:
        match node:
            case ast.IfExp(test=test, body=body, orelse=orelse):
                holds = truth(self.value(test))
                return one_of(
                    self.value(side) for side, on in ((body, True), (orelse, False)) if holds in (on, None)
                )
            case ast.BoolOp(op=op, values=parts):
                ends_on, possible = isinstance(op, ast.Or), []
                for part in parts:
                    holds = truth(found := self.value(part))
                    possible += [found] if holds in (ends_on, None) or part is parts[-1] else []
                    if holds is ends_on:
                        break
                return one_of(possible)
            case ast.Compare(left=left, ops=[ast.Is() | ast.IsNot() as op], comparators=[ast.Constant(None)]):
                is_none = for_each(
                    lambda each: UNKNOWN if each is UNKNOWN else each is None, self.value(left)
                )
                return is_none if isinstance(op, ast.Is) or truth(is_none) is None else not is_none
            case ast.BinOp(op=op) | ast.UnaryOp(op=op) | ast.Compare(ops=[op, *_]):
                operands = self._children(node)
                return UNKNOWN if isinstance(op, ast.Is | ast.IsNot) else self._operate(node, op, operands)
        self._children(node)
        return UNKNOWN

    def _operate(self, node: ast.expr | ast.stmt, op: ast.AST, operands: list[Any]) -> Any:
        if type(op) in _FOLDED and all(type(each) in PLAIN for each in operands):
            with suppress(TypeError, ValueError, ArithmeticError):
                return _FOLDED[type(op)](*operands)
        if all(type(each) in (tuple, list) for each in operands) and isinstance(op, ast.Add):
            return [item for each in operands for item in each]
        return self._at(node).compute(operands)

    def _children(self, node: ast.AST) -> list[Any]:
        return [self.value(each) for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]

    def _spread(self, nodes: Iterable[ast.expr]) -> list[Any]:
        spread = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                spread += [
                    item for each in options(self.value(node.value)) for item in self._objects.items(each)
                ]
            else:
                spread.append(self.value(node))
        return spread

    def _through_property(self, found: Any) -> Any:
        is_property = type(found) is Method and isinstance(found.function, property)
        return self._search.call(found.function.fget, [found.owner], {}) if is_property else found

    def _closure(self, node: ast.FunctionDef | ast.Lambda) -> Closure:
        closure, parameters = Closure(node, self._file, self._names), node.args
        positional = [*parameters.posonlyargs, *parameters.args]
        pairs = [*zip(positional[::-1], parameters.defaults[::-1], strict=False)]
        pairs += zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True)  # type: ignore[arg-type]
        closure.defaults = {parameter.arg: self.value(default) for parameter, default in pairs}
        return closure

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp) -> Any:
        inner = _Reader(self._search, self._file, self._names.new_child())
        for clause in node.generators:
            inner._assign(clause.target, inner._any_item(inner.value(clause.iter)))
            for test in clause.ifs:
                inner.value(test)
        if not isinstance(node, ast.DictComp):
            return [inner.value(node.elt)]
        made: dict[Any, Any] = {}
        self._objects.store(made, UNKNOWN, inner.value(node.value))
        return made

    def _call(self, node: ast.Call) -> Any:
        callee, args = self.value(node.func), self._spread(node.args)
        named: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.value(keyword.value)
            named |= {keyword.arg: value} if keyword.arg else value if type(value) is dict else {}
        self._at(node)
        return for_each(lambda each: self._search.call(each, args, named), callee)
