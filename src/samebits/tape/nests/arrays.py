"""The arrays of a nest, and the code for one element of any of them.

An array lies in memory, or is held as scalars if it is small. Any other is deferred: its elements are
computed from its operands wherever they are read.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import prod
from typing import NamedTuple

from samebits.ir.builder import SsaVariable
from samebits.ir.nodes import Buffer, Const, Declare, Space, Value
from samebits.ir.types import I64, U32, U64, Type
from samebits.source import Span
from samebits.tape.buffers.memory import Allocation, Place
from samebits.tape.fusion.materialization import work_of
from samebits.tape.ir import functions, nodes, symbolic
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Node, Shape
from samebits.tape.ir.symbolic import Atom, Symbolic, bounds
from samebits.tape.nests import indices
from samebits.tape.nests.indices import Index, any_index, fitted, flattened, most
from samebits.tape.nests.sizes import Sizes
from samebits.tape.nests.team import Team

Held = Place | list[Value]

_LINE_BYTES = 64
_MOST_UNROLLED = 4  # positions on the short axes of a statement
_LIGHT_WORK = 48  # of an element whose code may be repeated
_HEAVY_WORK = 6  # for each access, which makes vectors pay even if they load a lane at a time
_MOST_UNPOLLED = 1 << 16  # elements or turns, between looks for Ctrl-C
_MOST_FIXED = 256  # sizes of private arrays, which a compiler may then keep in registers
_BUILT_IN = Span(__file__, 0)  # a CPU does not poll in the inner loops of such a span


class Read(NamedTuple):
    place: Place
    at: Index
    through: Node  # the view that looks there, or else the array


class Survey(NamedTuple):
    """What the code for an element does."""

    reads: list[Read]
    work: int


def address(place: Place, index: Index) -> int:
    return symbolic.linear([(place.offset, 1), *zip(index, place.strides, strict=True)])


class Arrays:
    """`trusted` has the `Bounded` nodes that need no clamp. `scratch` has a row for each team.

    With `local_bytes`, a team is one thread, and so many bytes of its arrays lie in its local memory. It
    has a column of the scratch instead of a row, so that neighbours touch neighbouring elements there too.
    """

    def __init__(self, team: Team, trusted: Container[Node], local_bytes: int = 0) -> None:
        self.b, self.team, self._trusted = team.b, team, trusted
        self.sizes = Sizes(_MOST_FIXED if local_bytes else 0)
        self._locals: dict[Allocation, Buffer] = {}
        self._declared: list[Declare] = []
        self.has_columns, self._local_bytes = local_bytes > 0, local_bytes
        self.held: dict[Node, Held] = {}
        self.arguments: dict[Allocation, Buffer] = {}
        self.scratch: dict[Buffer, int] = {}  # and the length of a row
        self.row = Const.of(I64, 0) if team.size == 1 or team.groups > 1 else team.b.query("group_id")
        self.is_private = False  # whether each thread needs temporaries of its own
        self._starts: dict[Allocation, tuple[Buffer, int]] = {}
        self._known: dict[tuple[Node, Index], Value] = {}
        self._delayed: list[tuple[Place, Index, Value]] | None = None  # stores

    # Integers

    def variable(self, value: Value, low: int, high: int) -> int:
        self.held[node := Node(I64, (), ())] = [value]
        return symbolic.variable(node, low, high)

    def integer(self, number: int) -> Value:
        b, total = self.b, None
        for atom, factor in symbolic.terms_of(number):
            term = self._atom(atom) if factor == 1 else b.op("mul", self._atom(atom), self.sizes.of(factor))
            total = b.op("add", total, term) if total else term
        addend = self.sizes.of(symbolic.addend_of(number))
        return b.op("add", total, addend) if total and symbolic.addend_of(number) else total or addend

    def _atom(self, atom: Atom) -> Value:
        if atom.node:
            return self.element(atom.node, ())
        b = self.b
        args = [
            self.integer(arg)
            if type(arg) is Symbolic
            else self.sizes.operand(Const.of(I64, arg), atom.op, at)
            for at, arg in enumerate(atom.args)
        ]
        if atom.op == "floordiv" and min(bounds(arg)[0] for arg in atom.args) >= 0:
            return b.cast(b.op("floordiv", *(b.cast(arg, U64) for arg in args)), I64)
        return b.op(atom.op, *args)

    # Memory

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Local memory that is taken meanwhile lasts only as long, so that its stores need no mask."""
        outer, self._declared, body, start = self._declared, [], self.b.body, len(self.b.body)
        yield
        body[start:start], self._declared = self._declared, outer

    def new(self, type_: Type, shape: Shape) -> Place:
        place = Place.new(type_, tuple(max(most(extent), 1) for extent in shape))
        if (nbytes := place.allocation.size * type_.size) <= self._local_bytes:
            self._locals[place.allocation] = Buffer("private", type_, (place.allocation.size,), Space.LOCAL)
            self._declared.append(Declare(self._locals[place.allocation], is_blank=True))
            self._local_bytes -= nbytes
            return place
        buffer = next((each for each in self.scratch if each.type is type_), None)
        buffer = buffer or Buffer("scratch", type_, (None, None))
        size, line = place.allocation.size, _LINE_BYTES // type_.size
        if self.is_private:
            place = place._replace(offset=self.variable(self.team.own, 0, self.team.size - 1) * size)
            size *= self.team.size
        self._starts[place.allocation] = buffer, self.scratch.get(buffer, 0)
        self.scratch[buffer] = self.scratch.get(buffer, 0) + -(-size // line) * line
        return place

    def _located(self, place: Place, index: Index) -> tuple[Buffer, list[Value]]:
        if whole := self.arguments.get(place.allocation) or self._locals.get(place.allocation):
            return whole, [self.integer(address(place, index))]
        buffer, start = self._starts[place.allocation]
        position = self.integer(address(place, index) + start)
        return buffer, [position, self.row] if self.has_columns else [self.row, position]

    def load(self, place: Place, index: Index) -> Value:
        self.team.touch(place.allocation, writes=False)
        return self.b.load(*self._located(place, index))

    def store(self, place: Place, index: Index, value: Value) -> None:
        if self._delayed is not None:
            self._delayed.append((place, index, value))
            return
        self.team.touch(place.allocation, writes=True)
        self.b.store(*self._located(place, index), value)

    # Elements

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """Meanwhile no element is computed twice."""
        before, self._known = self._known, dict(self._known)
        yield
        self._known = before

    def scalars(self, node: Node) -> list[Value]:
        with self.team.step(), self.remembering():
            return [self.element(node, index) for index in indices.every_index(node.shape)]

    def element(self, node: Node, index: Index) -> Value:
        held = self.held.get(node)
        if isinstance(held, list):
            return self._picked(held, flattened(index, node.shape))
        if isinstance(node, nodes.Constant):
            return self.sizes.of(I64.wrap(node.bits)) if node.type is I64 else Const(node.type, node.bits)
        if (key := (node, index)) not in self._known:
            self._known[key] = self.load(held, index) if held else self._computed(node, index)
        return self._known[key]

    def _picked(self, scalars: list[Value], position: int) -> Value:
        if type(position) is not Symbolic:
            return scalars[position]
        b, wanted, value = self.b, self.integer(position), scalars[0]
        for number, other in enumerate(scalars[1:], 1):
            value = b.op("select", b.op("eq", wanted, number), other, value)
        return value

    def _computed(self, node: Node, index: Index) -> Value:
        b = self.b
        if isinstance(node, nodes.Iota):
            return self.integer(index[0])
        args = [
            self.sizes.operand(Const(source.type, source.bits), node.op, position)
            if isinstance(node, nodes.Apply) and isinstance(source, nodes.Constant)
            else self.element(source, at)
            for position, (source, at) in enumerate(self._sources(node, index, self._evaluated))
        ]
        if isinstance(node, nodes.Apply):
            return functions.apply(b, node.op, args, node.type)
        if isinstance(node, nodes.Bounded) and node not in self._trusted:
            return b.op("max", b.op("min", args[0], args[2]), args[1])
        return args[0]

    def _evaluated(self, node: Node, index: Index) -> int:
        return self.variable(self.element(node, index), *bounds(integer_of(node)))

    def _sources(
        self, node: Node, index: Index, position_in: Callable[[Node, Index], int]
    ) -> list[tuple[Node, Index]]:
        """The elements that one of a deferred node is made from. `position_in` reads a gather's indices."""
        match node:
            case nodes.View():
                return [(node.operands[0], indices.placed(node, index))]
            case nodes.Reshape():
                source = node.operands[0]
                return [(source, indices.unflattened(flattened(index, node.shape), source.shape))]
            case nodes.Gather():
                given = [(each, fitted(index, each.shape)) for each in node.operands[1:]]
                found = [(self._linear(*each), each) for each in given]
                return [
                    (node.operands[0], tuple(position_in(*each) if at is None else at for at, each in found))
                ]
        is_passed = isinstance(node, nodes.Check) or node in self._trusted
        return [
            (each, fitted(index, each.shape)) for each in (node.operands[:1] if is_passed else node.operands)
        ]

    def _linear(self, node: Node, index: Index) -> int | None:
        """An element that follows from its position, as those of `arange(n)[::-1]` do."""
        if isinstance(node, nodes.Iota):
            return index[0]
        is_passed = isinstance(node, nodes.View) or node in self._trusted
        if is_passed and node not in self.held:
            return self._linear(*self._sources(node, index, self._evaluated)[0])
        return None

    def survey(self, wanted: Sequence[tuple[Node, Index]]) -> Survey:
        """What `element` would do, with no code written."""
        reads, work = list[Read](), 0
        waiting = [(node, index, node) for node, index in wanted]
        seen = set[tuple[Node, Index]]()

        def position_in(node: Node, index: Index) -> int:
            waiting.append((node, index, node))
            return indices.unknown(*bounds(integer_of(node)))

        while waiting:
            node, index, user = waiting.pop()
            if isinstance(held := self.held.get(node), Place):
                reads.append(Read(held, index, user if isinstance(user, nodes.View) else node))
            elif held is None and (node, index) not in seen:
                seen.add((node, index))
                work += work_of(node.op, node.operands, node.type) if isinstance(node, nodes.Apply) else 0
                waiting += [(*source, node) for source in self._sources(node, index, position_in)]
        return Survey(reads, work)

    # Loops

    def poll_if(self, turns: int, span: Span | None = None) -> None:
        """Say whether the next loop is long enough to need looks for Ctrl-C."""
        self.b.span = span if turns > _MOST_UNPOLLED else _BUILT_IN

    @contextmanager
    def count(self, start: int, stop: int, *carried: SsaVariable) -> Iterator[int]:
        self.poll_if(most(stop - start))
        with self.b.count(self.integer(start), self.integer(stop), 1, *carried) as value, self.remembering():
            yield self.variable(value, start, stop - 1)

    def fill(self, place: Place, value: Node, where: Callable[[Index], Index] = lambda index: index) -> None:
        """Store each element of the value. None may land on one that is read for another."""

        def survey(index: Index) -> Survey:
            reads, work = self.survey([(value, index)])
            return Survey([*reads, Read(place, where(index), value)], work)

        if indices.is_small(value.shape):
            scalars = self.scalars(value)
            with self.team.leader():
                for index, scalar in zip(indices.every_index(value.shape), scalars, strict=True):
                    self.store(place, where(index), scalar)
        else:
            self.each(
                value.shape,
                lambda at: self.store(place, where(at), self.element(value, at)),
                survey,
                is_pure=True,
            )

    def each(
        self,
        shape: Shape,
        visit: Callable[[Index], None],
        survey: Callable[[Index], Survey],
        carried: Sequence[SsaVariable] = (),
        *,
        is_pure: bool = False,
    ) -> None:
        """Let the team visit every index once, in the order that suits the memory that a visit touches.

        A pure visit only ends in a store, and so may be begun twice.
        """
        team, sample = self.team, any_index(shape)
        reads, work = survey(sample)
        jumps = jumps_along(sample, reads)
        order = sorted(jumps, key=lambda axis: (most(shape[axis]) > _MOST_UNROLLED, -jumps[axis], axis))
        is_shared = bool(order) and not team.is_alone
        if is_shared and team.is_simd:
            is_even = 2 * jumps[order[-1]] <= len(reads) or work >= _HEAVY_WORK * len(reads)
            is_shared = is_even and 2 * most(shape[order[-1]]) > team.size
        short: list[int] = []
        for axis in order[:-1]:
            extents = [shape[each] for each in (*short, axis)]
            if symbolic.is_static(extents) and prod(extents) <= _MOST_UNROLLED and work <= _LIGHT_WORK:
                short.append(axis)
        index = [0] * len(shape)

        def unrolled() -> None:
            for positions in indices.every_index(tuple(shape[axis] for axis in short)):
                for axis, position in zip(short, positions, strict=True):
                    index[axis] = position
                visit(tuple(index))

        def at(axes: Sequence[int], then: Callable[[], None], number: Value) -> None:
            for axis, value in zip(axes, self._unflattened(number, [shape[k] for k in axes]), strict=True):
                index[axis] = self.variable(value, 0, shape[axis] - 1)
            with self.remembering():
                then()

        def nest(axes: Sequence[int]) -> None:
            if not axes:
                unrolled()
                return
            count = prod(shape[axis] for axis in axes)
            self.poll_if(prod(most(shape[axis]) for axis in axes) if len(axes) == len(long) else 0)
            if not is_shared or (team.is_simd and len(axes) > 1):
                with self.b.count(0, self.integer(shape[axes[0]]), 1, *carried) as value:
                    at(axes[:1], partial(nest, axes[1:]), value)
                return
            rounds = min(-(-most(count) // team.size), _MOST_UNROLLED)
            if is_pure and not (team.is_simd or short) and rounds > 1 and work <= _LIGHT_WORK:
                self._in_batches(self.integer(count), partial(at, axes, unrolled), rounds)
            else:
                team.share(self.integer(count), partial(at, axes, unrolled), carried)

        long = [axis for axis in order if axis not in short]
        with team.alone() if is_shared else team.leader(), self.remembering():
            nest(long)

    def _unflattened(self, number: Value, shape: Sequence[int]) -> list[Value]:
        b, index, type_ = self.b, list[Value](), U32 if prod(map(most, shape)) <= U32.highest else U64
        for extent in map(self.integer, reversed(shape[1:])):
            rest = b.cast(b.op("floordiv", b.cast(number, type_), b.cast(extent, type_)), I64)
            index.append(b.op("sub", number, b.op("mul", rest, extent)))
            number = rest
        return [number, *reversed(index)]

    def _in_batches(self, count: Value, visit: Callable[[Value], None], rounds: int) -> None:
        """A GPU's thread loads for several positions before it stores any, and so waits for memory once."""
        b, batch, width = self.b, [], self.team.size
        with b.count(self.team.own, count, width * rounds) as first:
            for position in (b.op("add", first, width * each) for each in range(rounds)):
                is_inside, self._delayed = b.op("lt", position, count), []
                visit(b.op("select", is_inside, position, first))
                batch += [(is_inside, store) for store in self._delayed]
            self._delayed = None
            for is_inside, store in batch:
                with b.when(is_inside):
                    self.store(*store)


def jumps_along(index: Index, reads: Sequence[Read]) -> Counter[int]:
    """For each axis that is longer than 1, how many of the accesses skip elements along it."""
    addresses = [address(read.place, read.at) for read in reads]
    return Counter(
        {
            axis: sum(indices.coefficient(each, position) not in (-1, 0, 1) for each in addresses)
            for axis, position in enumerate(index)
            if type(position) is Symbolic
        }
    )
