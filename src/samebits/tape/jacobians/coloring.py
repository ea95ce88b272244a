"""Colouring, after Curtis, Powell and Reid: columns that share no row share one pass of forward mode."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from samebits.ir.types import I64
from samebits.tape.circuits.tables import TableMaker, for_each, index_table, picked
from samebits.tape.derivatives.forward import jvp
from samebits.tape.ir import rewriting, windows
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Node, Tape


def colors_of(pattern: NDArray[np.bool_]) -> NDArray[np.int32]:
    """Each column takes the first colour that it may, which is best for a band."""
    rows_of_color: list[int] = []
    colors = np.empty(pattern.shape[1], np.int32)
    for column, packed in enumerate(np.packbits(pattern, axis=0).T):
        rows = int.from_bytes(packed.tobytes())
        color = next((k for k, taken in enumerate(rows_of_color) if not taken & rows), len(rows_of_color))
        if color == len(rows_of_color):
            rows_of_color.append(0)
        rows_of_color[color] |= rows
        colors[column] = color
    return colors


def directional_derivative(tape: Tape, position: int) -> Tape:
    """Takes a tangent for the input at this position after the others, and gives that of the one output."""
    b, (output,) = PartsBuilder(), tape.outputs
    *arguments, seed = rewriting.inputs_like(b, [*tape.inputs, tape.inputs[position]])
    (tangent,) = jvp(b, tape, arguments, [seed if at == position else None for at in range(len(arguments))])[
        1
    ]
    return b.finish([tangent or b.filled(0, *output.form)])


def write_entries(
    b: PartsBuilder,
    table: TableMaker,
    tape: Tape,
    arguments: Sequence[Node],
    position: int,
    pattern: NDArray[np.bool_],
    colors: NDArray[np.int32],
) -> Node:
    """The pattern's entries in C order. Work that is the same for all colours is done once."""
    shared, each_pass = rewriting.split(directional_derivative(tape, position), range(len(arguments)))
    handed, type_ = rewriting.inline(b, shared, arguments), arguments[position].type
    count, color_of = int(colors.max()) + 1, index_table(table, colors)

    def one_pass(color: Node, passes: Node) -> list[Node]:
        seed = b.cast(b.op("eq", color_of, b.cast(color, color_of.type)), type_)
        (found,) = rewriting.inline(b, each_pass, [*arguments, seed, *handed])
        window = windows.of_key(passes.shape, [slice(None), 0])
        return [b.update(passes, *window, found, {1: b.bounded(color, 0, count - 1)})]

    passes = b.filled(0, tape.outputs[0].type, (len(pattern), count))
    (passes,) = for_each(b, b.constant(0, I64), b.constant(count, I64), one_pass, passes)
    places = np.arange(len(pattern), dtype=np.int32)[:, None] * np.int32(count) + colors
    return picked(b, table, passes, places[pattern])
