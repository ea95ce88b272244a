"""Grid collective lowering: reductions and scans over a whole launch. `phases.py` calls it at each one.

A reduction whose order cannot matter is a tally: threads merge codes, for which zero is the identity, into
one word. Anything else climbs a tree of totals in memory, five levels per stage.
"""

from __future__ import annotations

from collections.abc import Callable

from samebits.ir import nodes
from samebits.ir.builder import Builder, Operand
from samebits.ir.nodes import Buffer, Const, Value
from samebits.ir.ops import OPS, identity
from samebits.ir.types import BOOL, I64, Type
from samebits.passes.core.lowered import from_word, to_word
from samebits.passes.core.stages import RunStage, Stage

TALLY_OPS = ("add", "or", "xor", "max")

_LEVELS = 5
_TILE = 1 << _LEVELS
# Beyond two elements per thread: each level of the tree has room to spare for its last tile.
TREE_SPARE_ELEMENTS = 2 * _TILE * 72


def tree_levels(threads: int) -> int:
    """How many times `Tree.run` climbs."""
    return -(-(threads - 1 | 1).bit_length() // _LEVELS)


def tally_op(collective: nodes.Collective) -> str | None:
    combiner = collective.combiner
    if (
        collective.kind != "reduce"
        or combiner == "mul"
        or collective.result.type.kind not in OPS[combiner].associates
    ):
        return None
    return {"and": "or", "min": "max"}.get(combiner, combiner)


def _flipped_bits(combiner: str, type_: Type) -> int:
    """What turns "and" into "or", and any order into that of unsigned "max"."""
    ones = (1 << type_.bits) - 1
    sign = type_.sign_bit if combiner in ("min", "max") and type_.kind in "if" else 0
    return sign ^ (ones if combiner in ("min", "and") else 0)


def _by_sign(b: Builder, word: Value, type_: Type) -> Value:
    """Swap between a float's bits and those of a signed integer that sorts like it."""
    if not type_.is_float:
        return word
    is_positive = b.op("eq", b.op("and", word, type_.sign_bit), 0)
    return b.op("select", is_positive, word, b.op("xor", word, type_.sign_bit - 1))


def encode(b: Builder, combiner: str, value: Value) -> Value:
    type_ = value.type
    code = b.op("xor", _by_sign(b, to_word(b, value), type_), _flipped_bits(combiner, type_))
    return b.op("select", b.op("isnan", value), (1 << type_.bits) - 1, code) if type_.is_float else code


def decode(b: Builder, combiner: str, code: Value, type_: Type) -> Value:
    value = from_word(b, _by_sign(b, b.op("xor", code, _flipped_bits(combiner, type_)), type_), type_)
    return b.apply("cast", (value,), type_)  # the highest code is some NaN


class Tree:
    """A collective over values that threads have stored as leaves. A scan leaves its results in their place.

    `memory` gives the tree's buffer and the index of its start; `count` the number of threads; and `absent`
    whether a thread has returned, if any can have.
    """

    def __init__(
        self,
        collective: nodes.Collective,
        memory: Callable[[Builder], tuple[Buffer, Value]],
        count: Callable[[Builder], Value],
        absent: Callable[[Builder, Value], Value] | None,
    ) -> None:
        self._kind, self._combiner, self._type = collective.kind, collective.combiner, collective.result.type
        self._neutral = Const.of(self._type, identity(self._combiner, self._type))
        self._memory, self._count, self._absent = memory, count, absent
        self.stages = [self._climbing()] + ([] if self._kind == "reduce" else [self._descending()])

    def leaf(self, b: Builder, thread: Value) -> tuple[Buffer, list[Value]]:
        return self._node(b, 0, thread)

    def result(self, b: Builder, thread: Value) -> Value:
        buffer, index = self._node(b, self._height(b), 0) if self._kind == "reduce" else self.leaf(b, thread)
        return b.load(buffer, index)

    def run(self, b: Builder) -> None:
        with b.count(0, self._height(b), _LEVELS) as level:
            b.add(RunStage(self.stages[0], (self._width(b, b.op("add", level, _LEVELS)), level)))
        for stage in self.stages[1:]:
            b.add(RunStage(stage, (self._width(b, _LEVELS), Const.of(I64, 0))))

    def _height(self, b: Builder) -> Value:
        bits = b.op("sub", 64, b.op("clz", b.op("or", b.op("sub", self._count(b), 1), 1)))
        return b.op("mul", b.op("floordiv", b.op("add", bits, _LEVELS - 1), _LEVELS), _LEVELS)

    def _width(self, b: Builder, level: Operand) -> Value:
        return b.op("add", b.op("shr", b.op("sub", self._count(b), 1), level), 1)

    def _node(self, b: Builder, level: Operand, position: Operand) -> tuple[Buffer, list[Value]]:
        buffer, start = self._memory(b)
        count = self._count(b)
        below = b.op(
            "add", b.op("sub", count, b.op("shr", count, level)), b.op("mul", Const.of(I64, _TILE), level)
        )
        return buffer, [b.op("add", b.op("add", start, b.op("mul", below, 2)), position)]

    def _tile(self, b: Builder, level: Value, tile: Value) -> list[Value]:
        buffer, (start,) = self._node(b, level, 0)
        values = []
        for offset in range(_TILE):
            position = b.op("add", b.op("mul", tile, _TILE), offset)
            exists = b.op("lt", position, self._width(b, level))
            if self._absent:
                exists = b.op(
                    "and", exists, b.op("or", b.op("ne", level, 0), b.op("not", self._absent(b, position)))
                )
            values.append(
                b.op("select", exists, b.load(buffer, [b.op("add", start, position)]), self._neutral)
            )
        return values

    def _climbing(self) -> Stage:
        b, level = Builder(), Value(I64)
        tile = b.query("global_id")
        totals = self._tile(b, level, tile)
        for step in range(1, _LEVELS + 1):
            totals = [b.op(self._combiner, *pair) for pair in zip(totals[::2], totals[1::2], strict=True)]
            # A reduction reads only the top level, and a scan every level above its own tile.
            if self._kind == "reduce" and step < _LEVELS:
                continue
            with b.when(Const.of(BOOL, True) if step == _LEVELS else b.op("ne", level, 0)):
                for offset, total in enumerate(totals):
                    position = b.op("add", b.op("mul", tile, len(totals)), offset)
                    b.store(*self._node(b, b.op("add", level, step), position), total)
        return Stage(b.finish(), is_helper=True, argument=level)

    def _descending(self) -> Stage:
        """Each prefix takes in the blocks to its left, the smallest first."""
        b, combiner = Builder(), self._combiner
        tile = b.query("global_id")
        inside = self._tile(b, Const.of(I64, 0), tile)
        for size in (1 << step for step in range(_LEVELS)):
            inside = [
                b.op(combiner, inside[(n & -size) - 1], v) if n & size else v for n, v in enumerate(inside)
            ]
        is_exclusive = self._kind == "exclusive_scan"
        inside = (
            [self._neutral, *inside[:-1]]
            if is_exclusive
            else [b.op(combiner, inside[0], self._neutral), *inside[1:]]
        )
        associates = self._type.kind in OPS[combiner].associates
        prefixes = [b.variable(value) for value in ([self._neutral] if associates else inside)]
        bits_left = b.variable(tile)
        with b.loop(bits_left, *prefixes) as done:
            with b.when(b.op("eq", b.read(bits_left), 0)):
                b.jump(done)
            step = b.op("ctz", b.read(bits_left))
            block = b.load(
                *self._node(b, b.op("add", step, _LEVELS), b.op("sub", b.op("shr", tile, step), 1))
            )
            for prefix in prefixes:
                b.write(prefix, b.op(combiner, block, b.read(prefix)))
            b.write(bits_left, b.op("and", b.read(bits_left), b.op("sub", b.read(bits_left), 1)))
        results = (
            [b.op(combiner, b.read(prefixes[0]), v) for v in inside]
            if associates
            else list(map(b.read, prefixes))
        )
        if is_exclusive and combiner == "add":
            results[0] = b.op("select", b.op("eq", tile, 0), 0, results[0])
        for offset, result in enumerate(results):
            b.store(*self.leaf(b, b.op("add", b.op("mul", tile, _TILE), offset)), result)
        return Stage(b.finish(), is_helper=True)
