"""How a launch reaches compiled code: the facts that select the code, and the words that it reads.

There is one 8-byte word per parameter, which changes with every call. The sizes, which do not, are
the thread counts and then each array's extents and strides.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import gcd, prod
from typing import Any

from samebits.backends.llvm.code import Code, Pointer, Reg, integer
from samebits.backends.llvm.machine import Array
from samebits.backends.protocol import SMALL, ArrayLayout, Geometry, Layout
from samebits.backends.script import Step, Variable
from samebits.ir.nodes import Buffer, Program, Value
from samebits.ir.types import BOOL, F32, F64, I32, I64, U64, Type
from samebits.passes.analysis.records import LONGEST_RECORD
from samebits.passes.core.facts import ArrayFacts, Facts
from samebits.passes.kernel_traits import survey_of


def facts_of(program: Program, geometry: Geometry, layouts: Sequence[Layout], *, alignment: bool) -> Facts:
    """`alignment` says whether more than an element's alignment is worth separate code."""
    arguments = tuple(
        _array_facts(layout, parameter.type.size, 16 if alignment else parameter.type.size)
        if isinstance(layout, ArrayLayout)
        else layout.small
        for parameter, layout in zip(program.parameters, layouts, strict=True)
    )
    most_threads = SMALL if max(geometry.threads) <= SMALL else 1 << 62
    facts = Facts(arguments, most_threads, program.group_size is None or geometry.has_whole_groups, SMALL)
    return facts._replace(
        axis_order=survey_of(program).axis_order(program, facts, geometry.threads),
        indirect=tuple(position for position, layout in enumerate(layouts) if layout.indirect),
    )


def indirect_layouts(step: Step, *, arrays: bool) -> tuple[Layout, ...]:
    """A step's layouts, if its variable scalars are read through pointers, and perhaps its arrays too."""
    return tuple(
        layout._replace(indirect=True)
        if isinstance(value, Variable) and (arrays or not isinstance(layout, ArrayLayout))
        else layout
        for value, layout in zip(step.values, step.layouts, strict=True)
    )


def private_rooms(
    program: Program, layouts: Sequence[Layout], rooms: Sequence[int], largest: int
) -> tuple[tuple[int, int], ...]:
    """For `Facts.private`: each array that only takes tallies, with the first of the rooms that holds it."""
    chosen = []
    for position in map(program.parameters.index, survey_of(program).tallied):
        layout = layouts[position]
        assert isinstance(layout, ArrayLayout)
        chosen += [(position, room) for room in rooms if prod(layout.shape) <= room <= largest][:1]
    return tuple(chosen)


def ordered_threads(geometry: Geometry, facts: Facts) -> tuple[int, ...]:
    return tuple(geometry.threads[axis] for axis in facts.axis_order)


def _array_facts(layout: ArrayLayout, size: int, most_alignment: int) -> ArrayFacts:
    shape = layout.shape
    extents: list[int | None] = [None] * len(shape)
    # NumPy gives an empty array a stride of 0, which is not worth another compile.
    strides = [size if stride == size or shape == (0,) else None for stride in layout.strides]
    if (
        len(shape) > 1 and 1 < shape[-1] <= LONGEST_RECORD and layout.strides[-2:] == (shape[-1] * size, size)
    ):  # as in an array of 3-D points
        extents[-1], strides[-2] = shape[-1], layout.strides[-2]
    unknown = (stride for stride, known in zip(layout.strides, strides, strict=True) if known is None)
    reach = sum(abs(stride) * max(extent, 1) for extent, stride in zip(shape, layout.strides, strict=True))
    small = reach <= I32.highest and max(shape, default=0) <= SMALL
    return ArrayFacts(tuple(extents), tuple(strides), gcd(layout.alignment, most_alignment, *unknown), small)


def pack_sizes(threads: Sequence[int], layouts: Sequence[Layout]) -> bytes:
    sizes = list(threads)
    for layout in layouts:
        if isinstance(layout, ArrayLayout):
            sizes += layout.shape + layout.strides
    return struct.pack(f"<{len(sizes)}q", *sizes)


def packer(program: Program, facts: Facts, header: str, array: str) -> Callable[..., bytes]:
    """A function of the header's fields and then the values. `array` spells an array's word."""
    types = tuple(
        None if isinstance(parameter, Buffer) else U64 if position in facts.indirect else parameter.type
        for position, parameter in enumerate(program.parameters)
    )
    return packer_of_types(types, header, array)


@lru_cache(maxsize=1024)
def packer_of_types(types: tuple[Type | None, ...], header: str, array: str) -> Callable[..., bytes]:
    # Generated, because a loop over the values would double the cost of a small launch.
    scope: dict[str, Any] = {}
    fields = [f"h{number}" for number in range(header.count("Q"))]
    layout, words = f"<{header}", []
    for position, type_ in enumerate(types):
        word = f"values[{position}]"
        if type_ is None:
            word, letter = array.format(word), "Q"
        elif type_.is_float and type_ is not F64:  # as bytes, since converting would quieten a NaN
            scope[type_.label] = type_.dtype.type
            typed = f"({word} if type({word}) is {type_.label} else {type_.label}({word}))"
            # Joining reads the scalar's buffer, at a fifth of the cost of `tobytes`.
            word, letter = f"b''.join(({typed},))" if type_ is F32 else f"{typed}.tobytes()", "8s"
        else:
            letter = {F64: "d", U64: "Q", BOOL: "?7x"}.get(type_, "q")
        layout += letter
        words.append(word)
    scope["pack"] = struct.Struct(layout).pack
    function: Callable[..., bytes] = eval(
        f"lambda {', '.join([*fields, 'values'])}: pack({', '.join(fields + words)})", scope
    )
    return function


class Arguments:
    """The compiled code's side. `word` and `size` read the n-th of each as an i64."""

    def __init__(
        self,
        code: Code,
        program: Program,
        facts: Facts,
        word: Callable[[int], Reg],
        size: Callable[[int], Reg],
    ) -> None:
        self._code = code
        self._word = word
        self._size = size
        self.positions = {parameter: position for position, parameter in enumerate(program.parameters)}
        self._facts = facts
        self._first_size: dict[Buffer, int] = {}
        self.size_count = program.rank
        for parameter in program.parameters:
            if isinstance(parameter, Buffer):
                self._first_size[parameter] = self.size_count
                self.size_count += 2 * len(parameter.shape)

    def word(self, parameter: Buffer | Value) -> Reg:
        position = self.positions[parameter]
        word = self._word(position)
        if position not in self._facts.indirect:
            return word
        return self._code.load(Pointer(self._code.define(f"inttoptr {word} to ptr")), I64, 1, 8)

    def is_indirect(self, parameter: Buffer | Value) -> bool:
        return self.positions[parameter] in self._facts.indirect

    def scalar(self, value: Value) -> Reg:
        with self._code.at_entry():
            word = self.word(value)
        bits = self._code.resize(word, BOOL if value.type is BOOL else value.type.unsigned)
        return self._code.convert("bitcast", bits, value.type)

    def threads(self, axis: int) -> Reg:
        return self._size(axis)

    def extent(self, buffer: Buffer, axis: int) -> Reg:
        return self._size(self._first_size[buffer] + axis)

    def facts(self, buffer: Buffer) -> ArrayFacts:
        facts = self._facts.arguments[self.positions[buffer]]
        assert isinstance(facts, ArrayFacts)
        return facts

    def array(self, buffer: Buffer, pointer: Pointer) -> Array:
        code, facts = self._code, self.facts(buffer)
        strides: list[int | Reg] = []
        for axis, known in enumerate(facts.strides):
            stride = self._size(self._first_size[buffer] + len(buffer.shape) + axis)
            # Neither step changes the stride; they show LLVM its alignment and size.
            stride = code.binary("and", stride, -facts.alignment)
            strides.append(known or (code.resize(code.resize(stride, I32), I64) if facts.small else stride))
        return Array(pointer, tuple(strides), min(facts.alignment, buffer.type.size), facts.small)

    def lies_apart(self, position: int, pointer_of: Callable[[Buffer], Pointer]) -> Reg:
        """Whether an array's bytes, from its lowest to its highest, are clear of every other array's."""
        code, apart = self._code, integer(BOOL, True)
        arrays = ((at, each) for each, at in self.positions.items() if isinstance(each, Buffer))
        ranges = {at: self._byte_range(buffer, pointer_of(buffer)) for at, buffer in arrays}
        low, high = ranges.pop(position)
        for other_low, other_high in ranges.values():
            is_clear = code.binary(
                "or", code.compare("sle", high, other_low), code.compare("sle", other_high, low)
            )
            apart = code.binary("and", apart, is_clear)
        return apart

    def _byte_range(self, buffer: Buffer, pointer: Pointer) -> tuple[Reg, Reg]:
        code, rank = self._code, len(buffer.shape)
        low = code.address(pointer)
        high = code.binary("add", low, buffer.type.size)
        for axis in range(rank):
            steps = code.binary("sub", self.extent(buffer, axis), 1)
            reach = code.binary("mul", steps, self._size(self._first_size[buffer] + rank + axis))
            low = code.binary("add", low, code.intrinsic("smin", reach, reach.like(0)))
            high = code.binary("add", high, code.intrinsic("smax", reach, reach.like(0)))
        return low, high
