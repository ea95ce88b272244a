"""Hand the arguments of a routine from SIMD lanes to the loop that calls it for each.

Neighbouring f32 values are transposed while they are still vectors, so that a lane gets four with one load.
LLVM then drops the shuffles that take them apart here and put them together in the routine.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import groupby

from samebits.backends.llvm.code import Code, Reg, integer, type_name
from samebits.backends.llvm.machine import Lanes
from samebits.backends.llvm.memory import MemoryEmitter
from samebits.ir.types import F32, I64

Reader = Callable[[Reg], list[Reg]]  # takes a lane's number

_TILE = 4


def argument_reader(code: Code, memory: MemoryEmitter, arguments: Sequence[Lanes]) -> Reader:
    readers: list[Reader] = []
    for type_, run in groupby(arguments, lambda each: each.reg.type if _suits_tiles(each) else None):
        values = list(run)
        while type_ and len(values) >= _TILE - 1:
            readers.append(_transposed(code, [each.reg for each in values[:_TILE]]))
            del values[:_TILE]
        readers.append(_one_by_one(list(map(memory.lane_reader, values))))
    return lambda lane: [value for read in readers for value in read(lane)]


def _suits_tiles(lanes: Lanes) -> bool:
    """Doubles would have to cross the halves of a register, which costs more than it saves."""
    return lanes.stride is None and lanes.reg.type is F32 and lanes.reg.width % _TILE == 0


def _one_by_one(readers: Sequence[Callable[[Reg], Reg]]) -> Reader:
    return lambda lane: [read(lane) for read in readers]


def _transposed(code: Code, vectors: Sequence[Reg]) -> Reader:
    """Each tile of four lanes is transposed where it is, since shuffles across a register are slow."""
    type_, width = vectors[0].type, vectors[0].width

    def within_tiles(first: Reg, second: Reg, picks: tuple[int, ...]) -> Reg:
        lanes = [start + at % _TILE + at // _TILE * width for start in range(0, width, _TILE) for at in picks]
        return code.shuffle(first, lanes, second)

    a, b, c, d = (*vectors, vectors[-1])[:_TILE]
    spilled = code.alloca(type_name(type_, _TILE * width))
    rows = (
        within_tiles(within_tiles(a, b, pairs), within_tiles(c, d, pairs), halves)
        for pairs in ((0, 4, 1, 5), (2, 6, 3, 7))
        for halves in ((0, 1, 4, 5), (2, 3, 6, 7))
    )
    for number, row in enumerate(rows):
        code.store(code.offset(spilled, integer(I64, number * width * type_.size)), row)

    def read(lane: Reg) -> list[Reg]:
        row = code.binary("mul", code.binary("and", lane, _TILE - 1), width)
        place = code.binary("mul", code.binary("add", row, code.binary("and", lane, -_TILE)), type_.size)
        return code.items(code.load(code.offset(spilled, place), type_, _TILE))[: len(vectors)]

    return read
