"""Reductions, products and scans inside a nest, each in its own fixed order and at its real length."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from math import prod

from samebits.ir.builder import SsaVariable
from samebits.ir.nodes import SUBGROUP_SIZE, Const, Value
from samebits.ir.ops import identity
from samebits.ir.types import BOOL, I64, Type
from samebits.tape.buffers.memory import Place
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import Node, Shape
from samebits.tape.ir.symbolic import Symbolic, clamped, is_static
from samebits.tape.nests import indices
from samebits.tape.nests.arrays import Arrays, Read, Survey, address, jumps_along
from samebits.tape.nests.indices import (
    Index,
    any_index,
    factors_of,
    flattened,
    folded_shape,
    most,
    unflattened,
)
from samebits.tape.nests.team import LARGEST_GROUP, pairwise
from samebits.tape.primitives.folds import Scan

Term = Callable[[int], Value]

_MOST_UNROLLED = 32  # terms
_MOST_UNROLLED_WORK = 400
_BLOCK = 8  # terms that a thread takes at a time
_LINKS = 16  # of a chain, whose loads a GPU has under way together
_LONG_ROW = 64
_ROWS = 8  # whose links a CPU takes in one pass over a row of totals
_LEVELS = 3  # A tree has a multiple of so many, so that one kernel serves many lengths.
_SCAN_OPS = {"sum": "add", "prod": "mul"}


def _identity(op: str, type_: Type) -> Value:
    return Const.of(type_, identity(op, type_))


def is_ordered(op: str, type_: Type) -> bool:
    return type_.is_float and op in ("add", "mul")


class Folds:
    def __init__(self, arrays: Arrays) -> None:
        self._arrays, self._team, self._b = arrays, arrays.team, arrays.b

    def evaluate(self, node: Node, new: Callable[[], Place]) -> Place | list[Value]:
        """A `Reduce` or a `MatMul`. `new` gives the memory for it, if it needs any."""
        arrays, team, folded = self._arrays, self._team, folded_shape(node)
        element = self._reduced if isinstance(node, nodes.Reduce) else self._chained
        is_short = (
            is_static(folded) and indices.is_small(node.shape) and node.size * prod(folded) <= _MOST_UNROLLED
        )
        if node.size == 1 or is_short:
            with team.step(), arrays.remembering():
                return [element(node, index) for index in indices.every_index(node.shape)]
        place = new()

        def survey(index: Index) -> Survey:
            reads, work = self._survey(node, index, any_index(folded))
            return Survey(
                [*reads, Read(place, index, node)], (work + 2) * min(prod(map(most, folded)), _BLOCK)
            )

        if isinstance(node, nodes.Reduce) and self._suits_the_team(node):
            with team.step():
                self.in_order(node.shape, lambda at: self._store(place, at, element(node, at)))
        elif isinstance(node, nodes.MatMul) and self._streams_rows(node):
            self._by_rows(node, place)
        else:
            arrays.each(node.shape, lambda at: arrays.store(place, at, element(node, at)), survey)
        return place

    def _survey(self, node: Node, index: Index, folded: Index) -> Survey:
        if isinstance(node, nodes.Reduce):
            return self._arrays.survey([(node.operands[0], indices.term_index(node, index, folded))])
        return self._arrays.survey(factors_of(node, index, folded[0]))

    def _store(self, place: Place, index: Index, value: Value) -> None:
        with self._team.leader():
            self._arrays.store(place, index, value)

    def in_order(self, shape: Shape, visit: Callable[[Index], None], index: Index = ()) -> None:
        if len(index) == len(shape):
            visit(index)
        elif shape[len(index)] == 1:
            self.in_order(shape, visit, (*index, 0))
        else:
            with self._arrays.count(0, shape[len(index)]) as position:
                self.in_order(shape, visit, (*index, position))

    # Reductions

    def _suits_the_team(self, node: nodes.Reduce) -> bool:
        """Whether the threads should share each line, rather than take lines of their own."""
        team, kept, folded = self._team, any_index(node.shape), any_index(folded_shape(node))
        reads, length = self._survey(node, kept, folded).reads, prod(map(most, folded_shape(node)))
        if team.is_alone or team.groups > 1 or length < 2 * min(team.size, SUBGROUP_SIZE):
            return False
        across, along = (min(jumps_along(each, reads).values(), default=0) for each in (kept, folded))
        lines = prod(map(most, node.shape))
        return 2 * lines <= min(team.size, SUBGROUP_SIZE) or (along < across and length >= team.size)

    def _reduced(self, node: Node, kept: Index) -> Value:
        assert isinstance(node, nodes.Reduce)
        b, arrays, (source,), shape = self._b, self._arrays, node.operands, folded_shape(node)

        def term(folded: Index) -> Value:
            return arrays.element(source, indices.term_index(node, kept, folded))

        def survey(folded: Index) -> Survey:
            return self._survey(node, kept, folded)

        if not node.op.startswith("arg"):
            return self.total(node.op, node.type, shape, term, survey)
        best = self.total(node.op[3:], source.type, shape, term, survey)

        def position_if_best(folded: Index) -> Value:
            wins = b.op("eq", value := term(folded), best)
            wins = b.op("or", wins, b.op("isnan", value)) if value.type.is_float else wins
            return b.op("select", wins, arrays.integer(flattened(folded, shape)), I64.highest)

        return self.total("min", I64, shape, position_if_best, survey)

    def total(
        self,
        op: str,
        type_: Type,
        shape: Shape,
        term: Callable[[Index], Value],
        survey: Callable[[Index], Survey],
    ) -> Value:
        b, arrays, team, length = self._b, self._arrays, self._team, prod(shape)
        position = indices.unknown(0, length - 1)
        reads, work = survey(unflattened(position, shape))
        if type(length) is not Symbolic and length <= min(
            _MOST_UNROLLED, _MOST_UNROLLED_WORK // (work + 1) + 1
        ):
            terms = [term(index) for index in indices.every_index(shape)]
            return pairwise(b, op, terms if length > 1 else [*terms, _identity(op, type_)])
        if not is_ordered(op, type_):
            total = b.variable(_identity(op, type_))
            arrays.each(shape, lambda at: b.write(total, b.op(op, b.read(total), term(at))), survey, [total])
            return team.combined(op, self._taken(total))
        steps = [indices.coefficient(address(read.place, read.at), position) for read in reads]
        block = max(min(_BLOCK, 1 << (_MOST_UNROLLED_WORK // (2 * work + 1)).bit_length() >> 1), 1)
        is_strided = 2 * sum(step not in (-1, 0, 1) for step in steps) > len(steps) and block == _BLOCK
        is_alone = team.is_alone or (team.is_simd and is_strided)

        def tree(first: int, count: int) -> Value:
            whole = _Tree(arrays, op, type_, lambda at: term(unflattened(first + at, shape)))
            return whole.total(count, 1 if is_alone else team.size, block)

        value = tree(0, length) if is_alone or team.groups == 1 else self._by_groups(op, type_, length, tree)
        return b.op("select", b.op("lt", 0, arrays.integer(length)), value, 0.0) if op == "add" else value

    def _by_groups(self, op: str, type_: Type, length: int, tree: Callable[[int, int], Value]) -> Value:
        """Each group works out a subtree, and then every thread joins those."""
        arrays, team = self._arrays, self._team
        span = max(1 << (-(-most(length) // team.groups) - 1).bit_length(), LARGEST_GROUP)
        group = arrays.variable(self._b.query("group_id"), 0, team.groups - 1)
        totals = arrays.new(type_, (team.groups,))
        with team.by_groups():
            total = tree(group * span, clamped(length - group * span, 0, span))
            with team.leader():
                arrays.store(totals, (group,), total)
        team.meet()
        used = max(-(-most(length) // span), 1)
        return pairwise(self._b, op, [arrays.load(totals, (each,)) for each in range(used)])

    def _taken(self, variable: SsaVariable) -> Value:
        value = self._b.read(variable)
        self._b.forget(variable)
        return value

    # Products

    def link(self, node: Node, index: Index, position: int, total: Value) -> Value:
        b, factors = self._b, [self._arrays.element(*each) for each in factors_of(node, index, position)]
        if node.type.is_float:
            return b.op("fma", *factors, total)
        times, plus = ("and", "or") if node.type is BOOL else ("mul", "add")
        return b.op(plus, total, b.op(times, *factors))

    def _chained(self, node: Node, index: Index) -> Value:
        b, total, (length,) = self._b, self._b.variable(Const(node.type, 0)), folded_shape(node)

        def links(positions: Iterable[int]) -> None:
            for position in positions:
                b.write(total, self.link(node, index, position, b.read(total)))

        if is_static([length]) and length <= _BLOCK:
            links(range(length))
            return self._taken(total)
        done, work = 0, self._survey(node, index, (0,)).work
        if not self._team.is_simd and most(length) >= 2 * _LINKS and work * _LINKS <= _MOST_UNROLLED_WORK:
            with self._arrays.count(0, length // _LINKS, total) as block:
                links(block * _LINKS + each for each in range(_LINKS))
            done = length // _LINKS * _LINKS
        with self._arrays.count(done, length, total) as position:
            links([position])
        return self._taken(total)

    def _streams_rows(self, node: Node) -> bool:
        """Whether a CPU should take each link of a whole row's chains before the next link of any."""
        index = any_index(node.shape)
        jumps = jumps_along(index, self._survey(node, index, any_index(folded_shape(node))).reads)
        return self._team.is_simd and most(node.shape[-1]) >= _LONG_ROW and not jumps[len(index) - 1]

    def _by_rows(self, node: Node, place: Place) -> None:
        arrays, length, (depth,) = self._arrays, node.shape[-1:], folded_shape(node)

        def row(outer: Index) -> None:
            def survey(at: Index) -> Survey:
                return Survey([Read(place, outer + at, node)], 0)

            def add(positions: Sequence[int], at: Index) -> None:
                total = arrays.load(place, outer + at)
                for position in positions:
                    total = self.link(node, outer + at, position, total)
                arrays.store(place, outer + at, total)

            arrays.each(length, lambda at: arrays.store(place, outer + at, Const(node.type, 0)), survey)
            with arrays.count(0, depth // _ROWS) as block:
                arrays.each(length, partial(add, [block * _ROWS + each for each in range(_ROWS)]), survey)
            with arrays.count(depth // _ROWS * _ROWS, depth) as position:
                arrays.each(length, partial(add, [position]), survey)

        with self._team.step():  # each element stays with one thread
            self.in_order(node.shape[:-1], row)

    # Scans

    def true_positions(self, mask: Node, place: Place) -> None:
        """Of a vector. Each position is stored, and kept if the mask is true there."""
        b, arrays = self._b, self._arrays
        with self._team.leader():
            found = b.variable(Const(I64, 0))
            with arrays.count(0, mask.shape[0], found) as position, arrays.remembering():
                is_true, slot = arrays.element(mask, (position,)), b.read(found)
                arrays.store(place, (arrays.variable(slot, 0, mask.shape[0] - 1),), arrays.integer(position))
                b.write(found, b.op("add", slot, b.cast(is_true, I64)))
            b.forget(found)

    def scan(self, scan: Scan, source: Node, place: Place) -> None:
        b, arrays, team, shape = self._b, self._arrays, self._team, source.shape
        op, axis = _SCAN_OPS.get(scan.op, scan.op), scan.axis % len(shape)
        neutral = _identity(op, scan.type)

        def survey(index: Index) -> Survey:
            return Survey([Read(place, index, source)], 0)

        def moved(index: Index, position: int) -> Index:
            return (*index[:axis], position, *index[axis + 1 :])

        def term(index: Index) -> Value:
            return b.cast(arrays.element(source, index), scan.type)

        def walk(index: Index) -> None:
            total = b.variable(neutral)
            with arrays.count(0, shape[axis], total) as position:
                b.write(total, b.op(op, b.read(total), term(moved(index, position))))
                arrays.store(place, moved(index, position), b.read(total))
            b.forget(total)

        def add_left_half(index: Index) -> None:
            own = arrays.integer(index[axis])
            with b.when(b.op("ne", b.op("and", own, half), 0)):
                last = arrays.variable(
                    b.op("sub", b.op("and", own, b.op("neg", half)), 1), 0, shape[axis] - 1
                )
                total = b.op(op, arrays.load(place, moved(index, last)), arrays.load(place, index))
                arrays.store(place, index, total)

        if scan.order == "serial" or ((team.is_alone or team.is_simd) and not is_ordered(op, scan.type)):
            arrays.each(moved(shape, 1), walk, survey)
            return
        # Sklansky's network, whose sums are those of the tree.
        arrays.each(shape, lambda at: arrays.store(place, at, b.op(op, term(at), neutral)), survey)
        team.settle()
        levels = b.op("sub", I64.bits, b.op("clz", b.op("max", arrays.integer(shape[axis] - 1), 0)))
        with b.count(0, levels, 1) as level, team.turn():
            half = b.op("shl", 1, level)
            arrays.each(shape, add_left_half, survey)


class _Tree:
    """The tree of adjacent pairs, over whole blocks and then what is left."""

    def __init__(self, arrays: Arrays, op: str, type_: Type, term: Term) -> None:
        self._arrays, self._b, self._op, self._term = arrays, arrays.b, op, term
        self._neutral = _identity(op, type_)

    def total(self, length: int, threads: int, each: int) -> Value:
        """So many threads share a block, and take so many of its terms each."""
        b, arrays = self._b, self._arrays
        each = min(
            each, threads if threads > 1 else each, 1 << (-(-most(length) // threads) - 1).bit_length()
        )
        size, count, total = threads * each, arrays.integer(length), b.variable(self._neutral)

        def block(first: Value, terms: int, limit: Value | None = None) -> Value:
            with arrays.remembering():
                if threads > 1:
                    return self._shared(first, terms, length, limit)
                start = arrays.variable(first, 0, length - terms)
                return pairwise(b, self._op, [self._term(start + k) for k in range(terms)])

        known = count.integer if isinstance(count, Const) else -1
        if threads > 1 and known % size:
            with b.when(b.op("ne", b.op("and", count, size - 1), 0)):
                b.write(total, block(b.op("and", count, -size), each, count))
        for part in (1 << level for level in range(each.bit_length() - 1 if threads == 1 else 0)):
            if known & part:
                with b.when(b.op("ne", b.op("and", count, part), 0)):
                    b.write(total, b.op(self._op, block(b.op("and", count, -2 * part), part), b.read(total)))
        if blocks := most(length) // size:
            with b.when(b.op("le", size, count)):
                # A binary counter: where it has bit k, level k holds the total of 2**k blocks.
                depth = -(-blocks.bit_length() // _LEVELS) * _LEVELS
                levels = [b.variable(self._neutral) for _ in range(depth)]
                arrays.poll_if(most(length))
                with b.count(0, b.op("shr", count, size.bit_length() - 1), 1, *levels) as number:
                    self._carry(levels, number, block(b.op("mul", number, size), each))
                for level in levels:
                    b.write(total, b.op(self._op, b.read(level), b.read(total)))
        value = b.read(total)
        b.forget(total)
        return value

    def _carry(self, levels: Sequence[SsaVariable], number: Value, total: Value) -> None:
        b, (level, *higher) = self._b, levels
        if not higher:
            b.write(level, total)
            return
        with b.branch(b.op("eq", b.op("and", number, 1), 0)) as branch:
            with b.arm(branch, branch.then):
                b.write(level, total)
            with b.arm(branch, branch.otherwise):
                total = b.op(self._op, b.read(level), total)
                b.write(level, self._neutral)
                self._carry(higher, b.op("shr", number, 1), total)

    def _shared(self, first: Value, rows: int, length: int, limit: Value | None) -> Value:
        """Each subgroup reads its terms in rows."""
        b, arrays, team = self._b, self._arrays, self._arrays.team
        start = b.op("add", first, team.first_of(rows))
        level = []
        for row in range(rows):
            position, term = b.op("add", start, row * team.width), b.variable(self._neutral)
            is_inside = b.op("lt", position, limit) if limit else Const.of(BOOL, True)
            # Under branches, a GPU's loads would wait for each other.
            position = position if team.is_simd else b.op("select", is_inside, position, first)
            with b.when(is_inside) if team.is_simd else nullcontext(), arrays.remembering():
                b.write(term, self._term(arrays.variable(position, 0, length - 1)))
            level.append(b.op("select", is_inside, b.read(term), self._neutral))
            b.forget(term)
        return team.tree(self._op, level)
