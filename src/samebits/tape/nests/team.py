"""A team: the threads that run a nest, or one of its parallel turns, together.

All of them compute each scalar. They share out the elements of an array statement, and the first of them, the
leader, does what cannot be shared. On a CPU a team is the lanes of a vector, whose barriers cost nothing.
On a GPU it is a subgroup, a group, or a whole launch of several groups.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager

from samebits.ir import nodes
from samebits.ir.builder import Builder, SsaVariable
from samebits.ir.nodes import SUBGROUP_SIZE, Const, Label, Scope, Value
from samebits.ir.ops import identity
from samebits.ir.types import BOOL, I64

LARGEST_GROUP = 512

_FALSE, _TRUE = Const.of(BOOL, False), Const.of(BOOL, True)


class Team:
    """While `is_alone`, code is written for one thread that needs no other.

    With a `group_size` above its own, it is one of several in a group, and at most a subgroup.
    """

    def __init__(self, b: Builder, size: int, *, is_simd: bool, group_size: int = 0) -> None:
        self.b, self.size, self.is_simd = b, size, is_simd
        self.groups = max(size // (group_size or LARGEST_GROUP), 1)
        self.own = b.query("global_id" if self.groups > 1 else "local_id") if size > 1 else Const.of(I64, 0)
        self._has_neighbours = group_size > size
        if self._has_neighbours:
            self.own = b.op("and", self.own, size - 1)
        self.is_alone = size == 1
        self._scope = (
            Scope.GRID if self.groups > 1 else Scope.GROUP if size > SUBGROUP_SIZE else Scope.SUBGROUP
        )
        # For each piece of memory, whether it was written: since the last barrier, and in this step.
        self._unordered: dict[Hashable, bool] = {}
        self._step: dict[Hashable, bool] | None = None
        self._writes = 0
        self._escape: tuple[Label, SsaVariable] | None = None

    # Barriers

    def touch(self, memory: Hashable, *, writes: bool) -> None:
        assert self._step is not None
        self._step[memory] = writes or self._step.get(memory, False)
        self._writes += writes

    @contextmanager
    def step(self) -> Iterator[None]:
        """Work in which no thread needs another's stores. A barrier goes before it, if it needs one."""
        if self._step is not None:
            yield
            return
        body, start, touched = self.b.body, len(self.b.body), dict[Hashable, bool]()
        self._step = touched
        yield
        self._step, earlier = None, self._unordered
        if self.size > 1 and any(
            key in earlier and (earlier[key] or writes) for key, writes in touched.items()
        ):
            body.insert(start, nodes.Barrier(self._scope))
            earlier = {}
        self._unordered = _joined(earlier, touched)

    def barrier(self) -> None:
        if not self.is_alone:
            self.meet()
            self._unordered = {}

    def meet(self) -> None:
        """A barrier inside a step."""
        self.b.add(nodes.Barrier(self._scope))

    def settle(self) -> None:
        if self._unordered:
            self.barrier()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The body of a loop, before which the team has settled."""
        before = self._writes
        yield
        if self._writes > before:
            self.settle()

    def arms(self, branch: nodes.If) -> Iterator[int]:
        """Open each arm in turn."""
        before, after = self._unordered, dict[Hashable, bool]()
        for number, body in enumerate(branch.bodies()):
            self._unordered = before
            with self.b.arm(branch, body):
                yield number
            after = _joined(after, self._unordered)
        self._unordered = after

    # Who does what

    def number(self) -> Value:
        """Among the launch's teams."""
        b = self.b
        return (
            b.op("floordiv", b.query("global_id"), self.size) if self._has_neighbours else b.query("group_id")
        )

    @property
    def width(self) -> int:
        """Of a *vector*, which has an element for each of the team's threads in one subgroup."""
        return min(self.size, SUBGROUP_SIZE)

    def _lane(self) -> Value:
        return self.own if self.size == self.width else self.b.op("and", self.own, self.width - 1)

    def _exchanged(self, value: Value, distance: int) -> Value:
        lane = self.b.query("lane_id") if self._has_neighbours else self._lane()
        return self.b.collective(Scope.SUBGROUP, "shuffle", value, self.b.op("xor", lane, distance))

    def first_of(self, vectors: int) -> Value:
        """The thread's position in its first vector, if each subgroup takes so many in a row."""
        b, lane = self.b, self._lane()
        return (
            lane
            if self.size == self.width
            else b.op("add", lane, b.op("mul", b.op("sub", self.own, lane), vectors))
        )

    def combined(self, op: str, value: Value) -> Value:
        if self._has_neighbours and self.size < SUBGROUP_SIZE:
            for level in range(self.size.bit_length() - 1):
                value = self.b.op(op, value, self._exchanged(value, 1 << level))
            return value
        return value if self.is_alone else self.b.collective(self._scope, "reduce", value, combiner=op)

    def tree(self, op: str, vectors: Sequence[Value]) -> Value:
        """The total of at most `width` vectors of each subgroup."""
        if len(vectors) == 1:
            return self.combined(op, vectors[0])
        if self._has_neighbours:
            return self.subgroup_tree(op, vectors)
        return self.combined_from(op, *self._packed(op, vectors))

    def subgroup_tree(self, op: str, vectors: Sequence[Value]) -> Value:
        total, count = self._packed(op, vectors)
        for level in range(count.bit_length() - 1):
            total = self.b.op(op, total, self._exchanged(total, 1 << level))
        return total

    def combined_from(self, op: str, value: Value, lanes: int) -> Value:
        """Only so many first threads of each subgroup count."""
        b, neutral = self.b, Const.of(value.type, identity(op, value.type))
        return self.combined(op, b.op("select", b.op("lt", self._lane(), lanes), value, neutral))

    def _packed(self, op: str, vectors: Sequence[Value]) -> tuple[Value, int]:
        """Each vector's total in a lane, and after how many lanes those repeat.

        The sums of two vectors' pairs fit in one, so each level takes half as many exchanges as the last.
        """
        b, lane, neutral = self.b, self._lane(), Const.of(vectors[0].type, identity(op, vectors[0].type))
        count = 1 << (len(vectors) - 1).bit_length()
        level = [*vectors, *[neutral] * (count - len(vectors))]
        for distance in (1 << k for k in range(self.width.bit_length() - 1)):
            is_odd = b.op("ne", b.op("and", lane, distance), 0)
            pairs, level = zip(level[::2], level[1::2] or level, strict=True), []
            for even, odd in pairs:
                kept, passed = b.op("select", is_odd, odd, even), b.op("select", is_odd, even, odd)
                level.append(b.op(op, kept, self._exchanged(passed, distance)))
        return level[0], count

    @contextmanager
    def alone(self) -> Iterator[None]:
        before, self.is_alone = self.is_alone, True
        with self.step():
            yield
        self.is_alone = before

    @contextmanager
    def leader(self) -> Iterator[None]:
        is_leader = _TRUE if self.is_alone else self.b.op("eq", self.own, 0)
        with self.alone(), self.b.when(is_leader):
            yield

    @contextmanager
    def by_groups(self) -> Iterator[None]:
        """Meanwhile each group is a team of its own."""
        before = self.size, self.own, self._scope
        self.size, self.own, self._scope = LARGEST_GROUP, self.b.query("local_id"), Scope.GROUP
        yield
        self.size, self.own, self._scope = before

    def share(
        self, count: Value, visit: Callable[[Value], object], carried: Sequence[SsaVariable] = ()
    ) -> None:
        """Neighbouring threads take neighbouring positions."""
        b, width = self.b, self.size
        if not self.is_simd:
            with b.count(self.own, count, width, *carried) as position:
                visit(position)
            return
        known = count.integer if isinstance(count, Const) else None
        whole = b.op("and", b.op("max", count, 0), -width)
        if known is None or known >= width:
            with b.count(0, whole, width, *carried) as first:
                visit(b.op("add", first, self.own))
        if known is None or known % width:
            with b.when(b.op("lt", whole, count)), b.when(b.op("lt", self.own, b.op("sub", count, whole))):
                visit(b.op("add", whole, self.own))

    def cover(
        self, count: Value, visit: Callable[[Value], object], carried: Sequence[SsaVariable] = ()
    ) -> None:
        """As `share`, for no fewer positions than threads. The last turn repeats some, to need no mask."""
        b = self.b
        with b.count(0, count, self.size, *carried) as first:
            self.meet()
            visit(b.op("add", b.op("min", first, b.op("sub", count, self.size)), self.own))

    # Faults

    @contextmanager
    def stopping_together(self, may_fault: bool) -> Iterator[None]:
        """Around work that the threads do apart. Those that did not fault must learn of it."""
        if not may_fault:
            yield
            return
        b, failed = self.b, self.b.variable(_FALSE)
        with self.step(), b.block() as end:
            self._escape = end, failed
            yield
        self._escape = None
        with b.unless(b.op("not", self.combined("or", b.read(failed))), expected=True):
            b.leave()
        b.forget(failed)

    def stop(self) -> None:
        if self._escape:
            self.b.write(self._escape[1], _TRUE)
            self.b.jump(self._escape[0])
        else:
            self.b.leave()


def _joined(one: dict[Hashable, bool], other: dict[Hashable, bool]) -> dict[Hashable, bool]:
    return one | {key: writes or one.get(key, False) for key, writes in other.items()}


def pairwise(b: Builder, op: str, level: Sequence[Value]) -> Value:
    """One thread's terms, combined over the tree of adjacent pairs."""
    while len(level) > 1:
        pairs = [b.op(op, *level[k : k + 2]) for k in range(0, len(level) - 1, 2)]
        level = [*pairs, *level[2 * len(pairs) :]]
    return level[0]


def chunk_of(b: Builder, count: Value, part: Value, parts: Value | int) -> tuple[Value, Value]:
    """The start and the stop of one of some equal runs. Lower threads then meet the earlier faults."""
    length = b.op("add", b.op("floordiv", b.op("sub", b.op("max", count, 1), 1), parts), 1)
    start = b.op("mul", part, length)
    return start, b.op("min", b.op("add", start, length), count)
