"""How a launch reaches compiled code: the facts that select the code, and the words that it reads.

There is one 8-byte word per parameter, which changes with every call. The sizes, which do not, are
the thread counts and then each array's extents and strides.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import gcd, prod
from typing import Any

from samebits.backends.protocol import SMALL, ArrayLayout, Geometry, Layout
from samebits.backends.script import ReplayVariable, Step
from samebits.ir.nodes import Buffer, Program
from samebits.ir.types import BOOL, F32, F64, I32, U64, Type
from samebits.passes.analysis.records import LONGEST_RECORD
from samebits.passes.core.facts import ArrayFacts, Facts
from samebits.passes.kernel_traits import traits_of
from samebits.precedents import chosen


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
    facts = facts._replace(
        axis_order=traits_of(program).axis_order(program, facts, geometry.threads),
        indirect=tuple(position for position, layout in enumerate(layouts) if layout.indirect),
    )
    return chosen(traits_of(program).digest, facts, partial(_follow_from, facts, layouts))


def _follow_from(known: Facts, layouts: Sequence[Layout], weaker: Facts) -> bool:
    """Whether some facts are also true of the launch with these known ones."""
    return (
        weaker.most_threads >= known.most_threads
        and weaker.whole_groups <= known.whole_groups
        and weaker.indirect == known.indirect
        and all(map(_holds, weaker.arguments, known.arguments, layouts))
    )


def _holds(weaker: ArrayFacts | bool, known: ArrayFacts | bool, layout: Layout) -> bool:
    if isinstance(weaker, bool) or isinstance(known, bool) or not isinstance(layout, ArrayLayout):
        return not weaker or bool(known)
    return (
        weaker.small <= known.small
        and layout.alignment % weaker.alignment == 0
        and all(each in (None, extent) for each, extent in zip(weaker.extents, layout.shape, strict=True))
        and all(
            extent == 1 or (stride == each if each else stride % weaker.alignment == 0)
            for each, stride, extent in zip(weaker.strides, layout.strides, layout.shape, strict=True)
        )
    )


def indirect_layouts(step: Step, *, arrays: bool) -> tuple[Layout, ...]:
    """A step's layouts, if its variable scalars are read through pointers, and perhaps its arrays too."""
    return tuple(
        layout._replace(indirect=True)
        if isinstance(value, ReplayVariable) and (arrays or not isinstance(layout, ArrayLayout))
        else layout
        for value, layout in zip(step.values, step.layouts, strict=True)
    )


def private_rooms(
    program: Program, layouts: Sequence[Layout], rooms: Sequence[int], largest: int
) -> tuple[tuple[int, int], ...]:
    """For `Facts.private`: each array that only takes tallies, with the first of the rooms that holds it."""
    private = []
    for position in map(program.parameters.index, traits_of(program).tallied):
        layout = layouts[position]
        assert isinstance(layout, ArrayLayout)
        fitting = [room for room in rooms if prod(layout.shape) <= room]
        own = next((room for room in fitting if room <= largest), 0)
        if room := chosen(("private", traits_of(program).digest), own, [0, *fitting].__contains__):
            private.append((position, room))
    return tuple(private)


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
