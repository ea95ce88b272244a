"""Lower expressions, in Python's order and as lazily."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import getitem
from typing import Any, ClassVar

import numpy as np

from samebits.errors import CompileError
from samebits.frontend.builtins import advice
from samebits.frontend.lowering.loops import LoopVariables
from samebits.frontend.python.definitions import KernelSource
from samebits.frontend.python.syntax import SYMBOLS, names_of, refusal
from samebits.frontend.semantics import overloads, values
from samebits.frontend.semantics.arrays import pull_arrays
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.joins import choose, is_f32, use
from samebits.frontend.semantics.operations import arithmetic, indexing, members
from samebits.frontend.semantics.operations.printing import Parts, format_parts
from samebits.frontend.semantics.promotion import truth
from samebits.frontend.semantics.sequences import generator_helpers, iteration
from samebits.frontend.semantics.values import (
    ArrayValue,
    Record,
    ScalarValue,
    Static,
    Structured,
    Thing,
    Tuple,
)
from samebits.introspection.guards import MISSING
from samebits.ir import nodes
from samebits.ir.nodes import Const, Value
from samebits.ir.types import BOOL, F32
from samebits.source import Span

_JOINERS = type(np.r_), type(np.c_)


class Expressions:
    """The expressions of one pass over one function. `caller` is the call that it is inlined at."""

    def __init__(
        self, emit: Emitter, source: KernelSource, variables: LoopVariables, caller: Span | None
    ) -> None:
        self.emit = emit
        self.source = source
        self.variables = variables
        self.names = names_of(source.tree)
        self._caller = caller
        self._generated = ChainMap[str, Thing]()  # the targets of the generators being expanded

    def span(self, node: ast.expr | ast.stmt | ast.arg) -> Span:
        return self.source.span_of(node, self._caller)

    def refuse(self, node: ast.AST) -> CompileError:
        return self.emit.error(*refusal(node))

    def evaluate(self, node: ast.expr, *, for_effect: bool = False, may_round: bool = False) -> Thing:
        """With `may_round`, a number that a condition chose is left for the caller to pass to `use`."""
        emit = self.emit
        outer, emit.span = emit.span, self.span(node)
        emit.spend()
        lower = self._EXPRESSIONS.get(type(node))
        if lower is None:
            raise self.refuse(node)
        result = lower(self, node)
        if result is values.NO_RESULT and not for_effect:
            raise emit.error(
                "this call returns nothing: barriers, `print` and atomics on floats only act",
                "make it a statement of its own",
            )
        if isinstance(node, ast.IfExp | ast.BoolOp) and not (may_round and isinstance(result, ScalarValue)):
            use(emit, result)
        emit.span = outer
        return result

    def condition(self, node: ast.expr) -> Value:
        """The truth of an expression; the operands of its `and` and `or` need no common type."""
        emit = self.emit
        outer, emit.span = emit.span, self.span(node)
        thing = (
            self._boolean(node, as_condition=True) if isinstance(node, ast.BoolOp) else self.evaluate(node)
        )
        result = truth(emit, thing)
        emit.span = outer
        return result

    def _constant(self, node: ast.Constant) -> Thing:
        return self.emit.lift(node.value)

    def _name(self, node: ast.Name) -> Thing:
        name = node.id
        if name in self._generated:
            return self._generated[name]
        if name in self.names.local:
            return self.variables.read(name)
        found = self.emit.captures.name(self.source.plain, name)
        if found is MISSING:
            raise self.emit.error(
                f"`{name}` is not defined", "define it before the launch, or pass it as an argument"
            )
        return self.emit.lift(found, name)

    def _attribute(self, node: ast.Attribute) -> Thing:
        return self._member(self.evaluate(node.value), node.attr)

    def _member(self, owner: Thing, name: str) -> Thing:
        if isinstance(owner, Tuple | Record) and (member := members.attribute(self.emit, owner, name)):
            return member
        if not isinstance(owner, Static) or iteration.as_lazy(owner) or pull_arrays.is_computed(owner):
            return indexing.attribute(self.emit, owner, name)
        try:
            found = self.emit.captures.attribute(self.source.plain, owner.object, name)
        except Exception as error:
            why = f"reading `{name}` raised {type(error).__name__}: {error}"
            raise self.emit.error(why, "read it before the launch, and pass it as an argument") from error
        if found is MISSING:
            fix = advice.for_attribute(owner.object, name)
            raise self.emit.error(f"{values.describe(owner)} has no attribute `{name}`", fix)
        return self.emit.lift(found, name)

    # Operators

    def symbol(self, operator: ast.AST) -> str:
        if type(operator) not in SYMBOLS:
            raise self.refuse(operator)
        return SYMBOLS[type(operator)]

    def _unary(self, node: ast.UnaryOp) -> Thing:
        match node:
            case ast.UnaryOp(op=ast.Not()):
                return ScalarValue(self.emit.op("not", self.condition(node.operand)))
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))) if number:
                return values.integer(-number, from_end=True)
        return arithmetic.unary(self.emit, self.symbol(node.op), self.evaluate(node.operand))

    def _binary(self, node: ast.BinOp) -> Thing:
        chain = [node]  # a + b + c nests to the left, as deep as it is long
        while isinstance(chain[-1].left, ast.BinOp):
            chain.append(chain[-1].left)
        result = self.evaluate(chain[-1].left, may_round=True)
        for link in reversed(chain):
            self.emit.span = self.span(link)
            result = self.combine(result, link.op, link.right)
        return result

    def combine(self, left: Thing, op: ast.operator, operand: ast.expr, *, in_place: bool = False) -> Thing:
        symbol, right = self.symbol(op), self.evaluate(operand, may_round=True)
        for side, other in ((left, right), (right, left)):
            if isinstance(side, ScalarValue) and side.join:
                use(self.emit, side, as_f32=is_f32(other))
        return arithmetic.binary(self.emit, symbol, left, right, in_place=in_place)

    def _boolean(self, node: ast.BoolOp, *, as_condition: bool = False) -> Thing:
        def operand(value: ast.expr) -> Thing:
            return (
                ScalarValue(self.condition(value)) if as_condition else self.evaluate(value, may_round=True)
            )

        emit, is_and = self.emit, isinstance(node.op, ast.And)
        result = operand(node.values[0])
        for before, value in zip(node.values, node.values[1:], strict=False):
            emit.span = self.span(before)
            so_far = truth(emit, result)
            decided = values.boolean(not is_and) if as_condition else result
            go_on, stop = partial(operand, value), partial(lambda thing: thing, decided)
            result = choose(emit, so_far, *((go_on, stop) if is_and else (stop, go_on)))
        return result

    def _compare(self, node: ast.Compare) -> Thing:
        def from_link(link: int, left: Thing) -> Thing:
            right = self.evaluate(node.comparators[link])
            result = arithmetic.compare(self.emit, self.symbol(node.ops[link]), left, right)
            if link + 1 == len(node.ops):
                return result
            failed = (
                values.boolean(False) if isinstance(result, ScalarValue) and result.type is BOOL else result
            )
            return choose(
                self.emit, truth(self.emit, result), partial(from_link, link + 1, right), lambda: failed
            )

        return from_link(0, self.evaluate(node.left))

    def _conditional(self, node: ast.IfExp) -> Thing:
        condition = self.condition(node.test)
        self.emit.span = self.span(node.test)
        sides = (partial(self.evaluate, side, may_round=True) for side in (node.body, node.orelse))
        return choose(self.emit, condition, *sides)

    # Tuples and subscripts

    def _tuple(self, node: ast.Tuple) -> Thing:
        return Tuple(tuple(self._spread(node.elts)))

    def _list(self, node: ast.List) -> Thing:
        return Tuple(tuple(self._spread(node.elts)), list)

    def _comprehension(self, node: ast.ListComp) -> Thing:
        items = iteration.items_of(self.emit, self._generator(node))
        self.emit.check_length(len(items))
        return Tuple(items, list)

    def _spread(
        self, elements: Sequence[ast.expr], *, in_call: bool = False, may_round: bool = False
    ) -> list[Thing]:
        things: list[Thing] = []
        for element in elements:
            starred = isinstance(element, ast.Starred)
            node = element.value if isinstance(element, ast.Starred) else element
            if isinstance(node, ast.GeneratorExp) and (starred or in_call):
                thing = self._generator(node)
            else:
                thing = self.evaluate(node, may_round=may_round)
            things += iteration.iterate(self.emit, thing) if starred else (thing,)
        self.emit.check_length(len(things))
        return things

    def _generator(self, node: ast.GeneratorExp | ast.ListComp) -> Thing:
        """As in Python, only the first sequence is evaluated now, and the rest whenever an item is taken."""

        def generate(scope: ChainMap[str, Thing], level: int, sequence: Thing) -> Iterator[Thing]:
            clause, inner = node.generators[level], node.generators[level + 1 :]
            for item in iteration.iterate(self.emit, sequence):
                with self._within(scope):
                    self.destructure(clause.target, item, self._bind_generated)
                    if not all(map(self._passes, clause.ifs)):
                        continue
                    result = self.evaluate(inner[0].iter if inner else node.elt)
                yield from generate(scope, level + 1, result) if inner else (result,)

        def element_for(item: Thing) -> Thing:
            with self._within(outer.new_child()):
                self.destructure(clauses[0].target, item, self._bind_generated)
                return self.evaluate(node.elt)

        def items() -> Iterator[Thing]:
            return generate(outer.new_child(), 0, first)

        clauses = node.generators
        first, outer = self.evaluate(clauses[0].iter), self._generated
        if len(clauses) == 1 and iteration.is_generator(first):
            return iteration.with_items(self._over_generator(first, clauses[0], node.elt), items)
        if len(clauses) > 1 or clauses[0].ifs:
            return iteration.lazy(self.emit, items)
        return iteration.mapped(self.emit, first, items, element_for)

    def _over_generator(self, items: Thing, clause: ast.comprehension, element: ast.expr) -> Thing:
        """Its items come in a loop at run time, so a condition may be a branch."""

        def closure(lower: Callable[[], Thing]) -> Static:
            def for_item(item: Thing) -> Thing:
                with self._within(outer.new_child()):
                    self.destructure(clause.target, item, self._bind_generated)
                    return lower()

            return Static(overloads.Closure(for_item))

        tests = clause.ifs or [ast.copy_location(ast.Constant(True), element)]
        test, outer = ast.copy_location(ast.BoolOp(ast.And(), tests), tests[0]), self._generated
        passes = closure(lambda: ScalarValue(self.condition(test)))
        result = closure(lambda: self.evaluate(element))
        return iteration.through(self.emit, generator_helpers.mapped, items, passes, result)

    @contextmanager
    def _within(self, scope: ChainMap[str, Thing]) -> Iterator[None]:
        outer, self._generated = self._generated, scope
        try:
            yield
        finally:
            self._generated = outer

    def _bind_generated(self, target: ast.expr, thing: Thing) -> None:
        if not isinstance(target, ast.Name):
            raise self.refuse(target)
        self._generated[target.id] = values.held(thing) if isinstance(thing, ScalarValue) else thing

    def _passes(self, test: ast.expr) -> bool:
        condition = self.condition(test)
        if not isinstance(condition, Const):
            raise self.emit.error("a generator's `if` must be known while compiling", "write a loop instead")
        return bool(condition.bits)

    def destructure(self, target: ast.expr, thing: Thing, bind: Callable[[ast.expr, Thing], None]) -> None:
        """Unpack a thing as the target asks, and bind each part."""
        if not isinstance(target, ast.Tuple | ast.List):
            return bind(target, thing)
        star = next((k for k, part in enumerate(target.elts) if isinstance(part, ast.Starred)), None)
        things = indexing.unpack(self.emit, thing, len(target.elts), star)
        for part, item in zip(target.elts, things, strict=True):
            self.destructure(part.value if isinstance(part, ast.Starred) else part, item, bind)

    def _subscript(self, node: ast.Subscript) -> Thing:
        emit, owner = self.emit, self.evaluate(node.value)
        if isinstance(owner, ArrayValue | Structured):
            index = self.index(node.slice)
            gathered = isinstance(owner, ArrayValue) and pull_arrays.gathered(emit, owner, index)
            return gathered or indexing.read(emit, owner, index)
        if isinstance(owner, Static) and isinstance(owner.object, _JOINERS):
            return emit.call_numpy(getitem, [owner, self.index(node.slice)], {})
        if isinstance(node.slice, ast.Slice):
            overloads.refuse_own(emit, owner, "a slice", "__getitem__")
        elif (method := overloads.own_method(emit, owner, "__getitem__")) is not MISSING:
            return overloads.call_method(emit, method, "__getitem__", [owner, self.evaluate(node.slice)], {})
        if isinstance(owner, Tuple) and isinstance(node.slice, ast.Slice):
            start, stop, step = (
                indexing.constant_integer(emit, self.evaluate(part), "a slice's bound") if part else None
                for part in (node.slice.lower, node.slice.upper, node.slice.step)
            )
            if step == 0:
                raise emit.error("a slice's step cannot be zero", "leave it out")
            return Tuple(owner.items[slice(start, stop, step)], list if owner.is_list else tuple)
        if isinstance(owner, Tuple):
            return indexing.tuple_item(emit, owner, self.evaluate(node.slice))
        if isinstance(owner, Static) and isinstance(owner.object, dict):
            return self._entry(owner.object, self.evaluate(node.slice))
        raise emit.error(
            f"{values.describe(owner)} cannot be indexed",
            "index only arrays and tuples, with no more indices than there are axes",
        )

    def index(self, node: ast.expr) -> Thing:
        """What stands in an array's brackets. A slice is one of things."""
        if isinstance(node, ast.Slice):
            parts = node.lower, node.upper, node.step
            return Static(slice(*(self.evaluate(part) if part else values.NONE for part in parts)))
        if isinstance(node, ast.Tuple) and any(isinstance(each, ast.Slice) for each in node.elts):
            items = (
                [self.index(each)] if isinstance(each, ast.Slice) else self._spread([each])
                for each in node.elts
            )
            return Tuple(tuple(item for each in items for item in each))
        return self.evaluate(node)

    def _entry(self, table: dict[Any, Any], key: Thing) -> Thing:
        name = (
            key.object
            if isinstance(key, Static)
            else indexing.constant_integer(self.emit, key, "a dict's key")
        )
        try:
            found = self.emit.captures.item(table, name)
        except Exception as error:
            why = f"reading this entry raised {type(error).__name__}: {error}"
            raise self.emit.error(why, "read it before the launch, and pass it as an argument") from error
        if found is MISSING:
            raise self.emit.error("the dict has no such key", "add it before the launch")
        return self.emit.lift(found, str(name) if isinstance(name, str) else "")

    # Calls

    def _call(self, node: ast.Call) -> Thing:
        emit = self.emit
        callee, instance = self._callee(node.func)
        if not instance and not (isinstance(callee, Static) and isinstance(callee.object, type)):
            callee, instance = members.method(emit, callee, "__call__") or (callee, instance)
        if not isinstance(callee, Static):
            raise emit.error(f"{values.describe(callee)} cannot be called", "index with square brackets")
        if callee.object is print:
            return self._print(node)
        may_round = values.type_named_by(callee.object) is F32
        args = [*instance, *self._spread(node.args, in_call=True, may_round=may_round)]
        keywords = {}
        for keyword in node.keywords:
            if keyword.arg is None:
                raise emit.error("`**` in a call is not part of the kernel language", "name each argument")
            keywords[keyword.arg] = self.evaluate(keyword.value)
        return emit.call(callee.object, args, keywords)

    def _callee(self, node: ast.expr) -> tuple[Thing, list[Thing]]:
        """What is called, and the `self` that goes with a method."""
        if not isinstance(node, ast.Attribute):
            return self.evaluate(node), []
        call, owner = self.emit.span, self.evaluate(node.value)
        self.emit.span = self.span(node)
        method = members.method(self.emit, owner, node.attr)
        is_numeric = isinstance(owner, ArrayValue | values.Number) or pull_arrays.is_computed(owner)
        if node.attr in ("conj", "conjugate") and is_numeric and not values.has_axes(owner):
            method = Static(np.conjugate), [owner]
        elif is_numeric and callable(getattr(np.ndarray, node.attr, None)):
            method = Static(getattr(np.ndarray, node.attr)), [owner]
        callee = method or (self._member(owner, node.attr), [])
        self.emit.span = call
        return callee

    def _print(self, node: ast.Call) -> Thing:
        pieces: list[Parts] = []
        for arg in node.args:
            if isinstance(arg, ast.JoinedStr):
                pieces.append(self._text(arg))
            else:
                pieces += (format_parts(self.emit, thing) for thing in self._spread([arg]))
        options: dict[str | None, Parts] = {"sep": [" "], "end": ["\n"], "flush": []}
        for keyword in node.keywords:
            if keyword.arg not in options:
                raise self.emit.error("`print` in a kernel takes only `sep` and `end`", "remove the others")
            options[keyword.arg] = self._text(keyword.value)
        parts = [part for k, piece in enumerate(pieces) for part in (options["sep"] if k else []) + piece]
        self.emit.add(nodes.Print((*parts, *options["end"])))
        return values.NO_RESULT

    def _text(self, node: ast.expr) -> Parts:
        if isinstance(node, ast.JoinedStr):
            return [part for value in node.values for part in self._text(value)]
        if not isinstance(node, ast.FormattedValue):
            return format_parts(self.emit, self.evaluate(node))
        thing = self.evaluate(node.value)
        spec = self._text(node.format_spec) if node.format_spec else []
        if not all(isinstance(part, str) for part in spec):
            raise self.emit.error("a format must be written out", 'write it as in f"{x:8.3f}"')
        return format_parts(self.emit, thing, "".join(map(str, spec)))

    _EXPRESSIONS: ClassVar[dict[type[ast.expr], Callable[[Expressions, Any], Thing]]] = {
        ast.Constant: _constant,
        ast.Name: _name,
        ast.Attribute: _attribute,
        ast.UnaryOp: _unary,
        ast.BinOp: _binary,
        ast.BoolOp: _boolean,
        ast.Compare: _compare,
        ast.IfExp: _conditional,
        ast.Tuple: _tuple,
        ast.List: _list,
        ast.ListComp: _comprehension,
        ast.Subscript: _subscript,
        ast.Call: _call,
    }
