"""Lowering: write an element of a node as a term, given the nodes that are stored.

    y = view u at [1+i0] - view u at [0+i0]    ->    y[i] = sub(load u[i + 1], load u[i])

Each rule is a generator that yields the elements it needs, so a chain of any length takes no recursion.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Generator, Sequence
from math import prod
from typing import Any, TypeVar

from samebits.ir.nodes import Const
from samebits.ir.ops import identity
from samebits.ir.types import BOOL, I64
from samebits.tape.fusion.terms import Index, Term, TermKind, Terms
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node, Parameter, Shape

Rule = Generator[tuple[Node, Index], Term, Term]
_Found = TypeVar("_Found")

MOST_UNROLLED = 16  # terms of a reduction or a product
_BLOCK = 8  # terms of a longer reduction that each turn of its loop takes
_SHORT_PERIODS = range(8, 257)


def folded_length(node: Node) -> int:
    """How many terms each element of a `Reduce` or a `MatMul` has."""
    shape = node.operands[0].shape
    return prod(shape[axis] for axis in node.axes) if isinstance(node, nodes.Reduce) else shape[-1]


def unrolled_terms(node: Node) -> int:
    """How many of those terms its code has if it is unrolled, wholly or block by block; 0 if it cannot be."""
    length = folded_length(node)
    if isinstance(node, nodes.Reduce) and not node.op.startswith("arg"):
        return length if length <= 2 * MOST_UNROLLED else _BLOCK + length % _BLOCK
    return length if length <= MOST_UNROLLED else 0


class Lowering:
    """Nodes that are `stored` are loaded. `limits` bounds the values of some."""

    def __init__(self, terms: Terms, stored: Container[Node], unrolls: Callable[[Node], bool]) -> None:
        self.terms = terms
        self.stored = stored
        self.limits: dict[Node, tuple[int, int]] = {}
        self.splits_wraps = False
        self._unrolls = unrolls
        self.elements: dict[tuple[Node, Index], Term] = {}

    def value(self, node: Node, index: Index) -> Term:
        return self.run(self._ask(node, index))

    def computed(self, node: Node, index: Index) -> Term:
        """The element by the node's own rule, even if it is stored."""
        return self.run(self.rule(node, index))

    def run(self, first: Generator[tuple[Node, Index], Term, _Found]) -> _Found:
        elements = self.elements
        stack: list[tuple[Any, Any]] = [(first, None)]
        answer: Any = None
        while stack:
            try:
                wanted = stack[-1][0].send(answer)
            except StopIteration as stop:
                answer, asked = stop.value, stack.pop()[1]
                if asked:
                    elements[asked] = answer
                continue
            if (answer := elements.get(wanted) or self._at_hand(*wanted)) is None:
                stack.append((self.rule(*wanted), wanted))
        return answer  # type: ignore[no-any-return]

    def _at_hand(self, node: Node, index: Index) -> Term | None:
        if isinstance(node, nodes.Constant):
            return self.terms.constant(node.type, node.bits)
        if node not in self.stored:
            return None
        if self.splits_wraps and index and (term := self._across_wrap(node, index)):
            return term
        term = self.terms.load(node, index)
        return term.within(*self.limits[node]) if node in self.limits else term

    def _across_wrap(self, node: Node, index: Index) -> Term | None:
        """A load from either side of the place where a short row wraps, since a CPU gathers slowly."""
        terms, last = self.terms, index[-1]
        if last.kind is not TermKind.APPLY or last.data != "mod" or last.args[1].low != last.args[1].high:
            return None
        position, period = last.args[0], last.args[1].low
        if period not in _SHORT_PERIODS or position.high // period != position.low // period + 1:
            return None
        wrap = position.high // period * period
        sides = (terms.linear(-start, [(position, 1)]) for start in (wrap - period, wrap))
        before, after = (terms.load(node, (*index[:-1], side)) for side in sides)
        return terms.choose(terms.test("lt", position, terms.integer(wrap)), before, after)

    def _ask(self, node: Node, index: Index) -> Rule:
        return (yield node, index)

    def rule(self, node: Node, index: Index) -> Rule:
        terms = self.terms
        match node:
            case nodes.Apply():
                return terms.apply(node.op, (yield from self.each(node.operands, index)), node.type)
            case nodes.View():
                return (yield node.operands[0], (yield from self.placed(node, index)))
            case nodes.Gather():
                return (yield node.operands[0], (yield from self.each(node.operands[1:], index)))
            case nodes.Reshape():
                source = node.operands[0]
                return (yield source, terms.unflatten(terms.flatten(index, node.shape), source.shape))
            case nodes.Update():
                return (yield from self._either(node, index))
            case nodes.Bounded():
                value, low, high = yield from self.each(node.operands, index)
                return terms.apply("max", (terms.apply("min", (value, high), I64), low), I64)
            case nodes.Check():
                return (yield node.operands[0], index)
            case nodes.Reduce():
                return (yield from self._reduced(node, index))
            case nodes.MatMul():
                return (yield from self._chained(node, index))
            case nodes.Iota():
                return index[0]
        assert isinstance(node, Parameter), node
        return terms.make(TermKind.PARAMETER, node.type, (), node.number)

    def each(self, operands: Sequence[Node], index: Index) -> Generator[tuple[Node, Index], Term, Index]:
        """The elements of operands that broadcast."""
        found = []
        for operand in operands:
            found.append((yield operand, self.fitted(index, operand.shape)))
        return tuple(found)

    def fitted(self, index: Index, shape: Shape) -> Index:
        index = index[len(index) - len(shape) :]
        if 1 in shape:
            return tuple([self.terms.zero if n == 1 else term for term, n in zip(index, shape, strict=True)])
        return index

    def _offsets(
        self, node: nodes.View | nodes.Update
    ) -> Generator[tuple[Node, Index], Term, dict[int, Term]]:
        given = node.operands[len(node.operands) - len(node.moved) :]
        return dict(zip(node.moved, (yield from self.each(given, ())), strict=True))

    def placed(
        self, node: nodes.View | nodes.Update, index: Index
    ) -> Generator[tuple[Node, Index], Term, Index]:
        """Where a window puts an element."""
        offsets = (yield from self._offsets(node)) if node.moved else {}
        placed = []
        for axis, (start, step, along) in enumerate(node.window):
            scaled = [(index[along], step)] if step else []
            if axis in offsets:
                scaled.append((offsets[axis], 1))
            placed.append(self.terms.linear(start, scaled))
        return tuple(placed)

    def _either(self, node: nodes.Update, index: Index) -> Rule:
        terms, (base, value, *_) = self.terms, node.operands
        offsets = yield from self._offsets(node)
        inside, own = terms.true, dict[int, Term]()
        for axis, (start, step, along) in enumerate(node.window):
            sign = -1 if step < 0 else 1
            distance = terms.linear(
                -start * sign, [(index[axis], sign), (offsets.get(axis, terms.zero), -sign)]
            )
            if step:
                position, rest = terms.divide(distance, abs(step))
                tests = [
                    terms.test("le", terms.zero, position),
                    terms.test("lt", position, terms.integer(value.shape[along])),
                    terms.test("eq", rest, terms.zero),
                    terms.test("eq", position, own.setdefault(along, position)),
                ]
            else:
                tests = [terms.test("eq", distance, terms.zero)]
            for test in tests:
                inside = terms.test("and", inside, test)
        if inside is terms.false:
            return (yield base, index)
        new = yield value, tuple(own.get(axis, terms.zero) for axis in range(len(value.shape)))
        if inside is terms.true:
            return new
        old = yield base, index
        return terms.choose(inside, new, old) if own else terms.apply("select", (inside, new, old), node.type)

    def _reduced(self, node: nodes.Reduce, index: Index) -> Rule:
        terms, (source,), length = self.terms, node.operands, folded_length(node)

        def term_at(position: Term) -> tuple[Node, Index]:
            folded = iter(terms.unflatten(position, tuple(source.shape[axis] for axis in node.axes)))
            kept = iter(index)
            return source, tuple(
                next(folded if axis in node.axes else kept) for axis in range(len(source.shape))
            )

        if node.op.startswith("arg"):
            return (yield from self._best(node.op, length, term_at))

        def total_of(start: Term, count: int) -> Rule:
            level = []
            for offset in range(count):
                level.append((yield term_at(terms.linear(offset, [(start, 1)]))))
            while len(level) > 1:
                pairs = [
                    terms.apply(node.op, level[k : k + 2], node.type) for k in range(0, len(level) - 1, 2)
                ]
                level = pairs + level[2 * len(pairs) :]
            return level[0] if level else self._identity(node)

        unrolls = self._unrolls(node)
        if unrolls and 1 < length <= 2 * MOST_UNROLLED:
            return (yield from total_of(terms.zero, length))
        if unrolls and length == 1:  # as `sb.ops` does, which makes a NaN canonical
            return terms.apply(node.op, ((yield term_at(terms.zero)), self._identity(node)), node.type)
        block = _BLOCK if unrolls else 1
        blocks, rest = divmod(length, block)
        counter = terms.variable(I64).within(0, blocks - 1)
        term = yield from total_of(terms.linear(0, [(counter, block)]), block)
        last = yield from total_of(terms.integer(length - rest), rest)
        if node.type.is_float and node.op in ("add", "mul"):
            return terms.make(TermKind.TREE, node.type, (terms.integer(blocks), last, counter, term), node.op)
        total = terms.variable(node.type)
        return self._counted(
            blocks, counter, [total], [last], [terms.apply(node.op, (total, term), node.type)]
        )

    def _identity(self, node: nodes.Reduce) -> Term:
        return self.terms.constant(node.type, Const.of(node.type, identity(node.op, node.type)).bits)

    def _best(self, op: str, length: int, term_at: Callable[[Term], tuple[Node, Index]]) -> Rule:
        terms = self.terms
        first = yield term_at(terms.zero)
        counter = terms.variable(I64).within(0, length - 1)
        term = yield term_at(counter)
        place, best = terms.variable(I64), terms.variable(first.type)
        wins = terms.test("lt", *((term, best) if op == "argmin" else (best, term)))
        if first.type.is_float:
            is_first_nan = terms.test("and", terms.test("isnan", term), terms.test("eq", best, best))
            wins = terms.test("or", wins, is_first_nan)
        following = [
            terms.apply("select", (wins, new, old), old.type) for new, old in ((counter, place), (term, best))
        ]
        return self._counted(length, counter, [place, best], [terms.zero, first], following)

    def _chained(self, node: nodes.MatMul, index: Index) -> Rule:
        terms, (a, b), length = self.terms, node.operands, folded_length(node)

        def link(total: Term, position: Term) -> Rule:
            left = yield a, self.fitted((*index[:-1], position), a.shape)
            right = yield b, self.fitted((*index[:-2], position, index[-1]), b.shape)
            if node.type.is_float:
                return terms.apply("fma", (left, right, total), node.type)
            times, plus = ("and", "or") if node.type is BOOL else ("mul", "add")
            return terms.apply(plus, (total, terms.apply(times, (left, right), node.type)), node.type)

        total = terms.constant(node.type, 0)
        if self._unrolls(node):
            for position in range(length):
                total = yield from link(total, terms.integer(position))
            return total
        counter, running = terms.variable(I64).within(0, length - 1), terms.variable(node.type)
        return self._counted(length, counter, [running], [total], [(yield from link(running, counter))])

    def _counted(
        self, length: int, counter: Term, state: list[Term], initial: list[Term], following: list[Term]
    ) -> Term:
        """The first part of a loop's last state."""
        args = (self.terms.integer(length), counter, *state, *initial, self.terms.true, *following)
        return self.terms.make(
            TermKind.PICK, state[0].type, (self.terms.make(TermKind.LOOP, BOOL, args, len(state)),), 0
        )
