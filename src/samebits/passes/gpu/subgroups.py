"""Subgroup lowering: build the collectives of 32 threads from the shuffles of hardware of any width.

Needs: lockstep (`lockstep.py`), so that no thread is absent. If the hardware's subgroups are narrower than
32, that must be the lockstep of whole groups.

The tree of adjacent pairs stays the same. Its lower levels are shuffles, and those that span several of the
hardware's subgroups go through shared memory. With 16 lanes:

    s = subgroup_sum(v)     =>      for size in 1, 2, 4, 8: v += shuffle_xor(v, size)
                                    totals[local_id // 16] = v
                                    barrier()
                                    s = v + totals[local_id // 16 ^ 1]

Afterwards the only collectives are the hardware's: "shuffle" from a "hardware_lane", "shuffle_xor", and a
"ballot" of 64 bits. They are also right on hardware that is wider than it is said to be.
"""

from __future__ import annotations

from collections.abc import Sequence

from samebits.ir import nodes
from samebits.ir.nodes import SUBGROUP_SIZE, Body, Buffer, Const, Scope, Space, Statement, Value
from samebits.ir.ops import identity
from samebits.ir.types import I64, U32, U64
from samebits.passes.core.lowered import from_word, to_word, within
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.core.stages import Scratch
from samebits.passes.grid.continuations import syncs_of


def lower_subgroups(body: Body, threads: int, hardware_size: int) -> Body:
    """`threads` is a multiple of 32. A size of 0 or 1 leaves the hardware's subgroups unused."""
    return _SubgroupLowering(threads, max(hardware_size, 1)).rewrite(body)


class _SubgroupLowering(Rewriter):
    def __init__(self, threads: int, hardware_size: int) -> None:
        super().__init__()
        self._threads = threads
        self._width = min(hardware_size, SUBGROUP_SIZE)
        self._has_ballot = 1 < hardware_size <= U64.bits
        self._exchanges: dict[object, Buffer] = {}
        # Exchanges use two sets of slots in turn. Nobody can be reading this one, if that is known.
        self._free_set: int | None = 0

    def body(self, body: Body) -> None:
        super().body(body)
        if syncs_of(body, Scope.SUBGROUP):
            self._free_set = None

    def statement(self, statement: Statement) -> None:
        match statement:
            case nodes.Barrier(scope=Scope.SUBGROUP) if self._width < SUBGROUP_SIZE:
                self.b.add(nodes.Barrier(Scope.GROUP))
            case nodes.Collective(kind="ballot", result=result, args=args):
                self.bound[result] = self._ballot(*self.values(args))
            case nodes.Collective(kind="shuffle", result=result, args=args):
                self.bound[result] = self._shuffle(*self.values(args))
            case nodes.Collective(kind=kind, combiner=combiner, result=result, args=(value,)):
                self.bound[result] = self._combine(kind, combiner, self.value(value))
            case nodes.Loop(body=body) if syncs_of(body, Scope.SUBGROUP):
                self._free_set = None
                self.copy(statement)
            case _:
                self.copy(statement)

    def _thread(self) -> Value:
        return within(self.b, self.b.query("local_id"), 0, self._threads - 1)

    def _lane(self) -> Value:
        return self.b.op("mod", self._thread(), SUBGROUP_SIZE)

    def _hardware_lane(self) -> Value:
        return within(self.b, self.b.query("hardware_lane"), 0, nodes.MAX_GROUP_SIZE - 1)

    def _ballot(self, condition: Value) -> Value:
        b, width = self.b, self._width
        if not self._has_ballot:
            return self._combine(
                "reduce", "or", b.op("shl", b.cast(condition, U32), b.cast(self._lane(), U32))
            )
        b.add(nodes.Collective(bits := Value(U64), Scope.SUBGROUP, "ballot", (condition,)))
        first = b.cast(b.op("and", self._hardware_lane(), U64.bits - width), U64)
        own = b.op("and", b.cast(b.op("shr", bits, first), U32), (1 << width) - 1)
        return self._tree(
            "or", self._of_all_parts(b.op("shl", own, b.cast(b.op("and", self._lane(), -width), U32)))
        )

    def _shuffle(self, value: Value, lane: Value) -> Value:
        b = self.b
        distance = b.op("xor", self._lane(), b.op("mod", lane, SUBGROUP_SIZE))
        if self._width == SUBGROUP_SIZE:
            found = b.collective(
                Scope.SUBGROUP, "shuffle", value, b.op("xor", self._hardware_lane(), distance)
            )
        else:
            (found,) = self._exchange(value, 1, [distance])
        return b.op("select", b.op("lt", b.cast(lane, U64), SUBGROUP_SIZE), found, Const(value.type, 0))

    def _combine(self, kind: str, combiner: str, value: Value) -> Value:
        """A prefix takes in the blocks to its left, the smallest first."""
        b, lane, total, size = self.b, self._lane(), value, 1
        prefix = value if kind == "scan" else Const.of(value.type, identity(combiner, value.type))
        while size < SUBGROUP_SIZE:
            if size < self._width:
                sibling = b.collective(Scope.SUBGROUP, "shuffle_xor", total, Const.of(I64, size))
            else:
                if size == self._width:
                    parts = self._of_all_parts(total)
                sibling = self._tree(combiner, parts[size // self._width : 2 * size // self._width])
            is_right = b.op("ne", b.op("and", lane, size), 0)
            prefix = b.op("select", is_right, b.op(combiner, sibling, prefix), prefix)
            total = b.op(combiner, total, sibling)
            size *= 2
        if kind == "exclusive_scan" and combiner == "add":
            return b.op("select", b.op("eq", lane, 0), Const(value.type, 0), prefix)
        return total if kind == "reduce" else prefix

    def _tree(self, combiner: str, values: Sequence[Value]) -> Value:
        while len(values) > 1:
            values = [self.b.op(combiner, *pair) for pair in zip(values[::2], values[1::2], strict=True)]
        return values[0]

    def _of_all_parts(self, value: Value) -> list[Value]:
        """What each of the hardware's subgroups among these 32 threads holds.

        Item k is of the one whose number is `own ^ k`. That order has the same pairs, and combiners commute.
        """
        others = [Const.of(I64, distance) for distance in range(1, SUBGROUP_SIZE // self._width)]
        return [value, *self._exchange(value, self._width, others)] if others else [value]

    def _exchange(self, value: Value, span: int, distances: Sequence[Value]) -> list[Value]:
        """Each `span` threads have one value and one slot. Gives the values of the slots `own ^ distance`."""
        b, type_ = self.b, U64 if value.type.bits > U32.bits else U32
        if self._free_set is None:
            b.add(nodes.Barrier(Scope.GROUP))
        chosen = self._free_set or 0
        self._free_set = 1 - chosen
        slots = self._exchanges.setdefault(
            (type_, span, chosen), Scratch("exchange", type_, (self._threads // span,), Space.SHARED)
        )
        own = b.op("floordiv", self._thread(), span)
        with b.when(b.op("eq", b.op("mod", self._thread(), span), 0)):
            b.store(slots, [own], b.cast(to_word(b, value), type_))
        b.add(nodes.Barrier(Scope.GROUP))
        words = [b.load(slots, [b.op("xor", own, distance)]) for distance in distances]
        return [from_word(b, word, value.type) for word in words]
