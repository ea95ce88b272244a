"""Colouring, after Curtis, Powell and Reid: columns that share no row share one pass of forward mode."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from samebits.ir.types import I64
from samebits.tape.circuits.rolling import roll
from samebits.tape.circuits.tables import TableMaker, index_table, picked, repeated
from samebits.tape.derivatives.forward import jvp
from samebits.tape.ir import rewriting, windows
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import MatMul, Node, Reshape, Tape, View, walk

_FEWEST_BATCHED, _MOST_BATCHED = 96, 1 << 25  # colours, and elements of an array for all of them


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
    seeds = [seed if at == position else None for at in range(len(arguments))]
    _, (tangent,) = jvp(b, tape, arguments, seeds)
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
    """The pattern's entries in C order."""
    count, color_of, size = int(colors.max()) + 1, index_table(table, colors), len(pattern)
    each_pass, tables = roll(directional_derivative(tape, position))
    shared = list(map(table, tables))
    if not tables:  # work that is the same for all colours is done once
        first, each_pass = rewriting.split(each_pass, range(len(arguments)))
        shared = rewriting.inline(b, first, arguments)

    def derivative_along(color: Node) -> Node:
        seed = b.cast(b.op("eq", color_of, b.cast(color, color_of.type)), arguments[position].type)
        return rewriting.inline(b, each_pass, [*arguments, seed, *shared])[0]

    def one_pass(color: Node, passes: Node) -> list[Node]:
        row = {0: b.bounded(color, 0, count - 1)}
        return [b.update(passes, *windows.of_key(passes.shape, [0]), derivative_along(color), row)]

    if _gains_by_batching(each_pass, count):
        with b.nested():
            body = b.finish([derivative_along(b.input(I64, ()))])
        (passes,) = b.map(body, [b.iota(count)])
    else:
        passes = b.filled(0, tape.outputs[0].type, (count, size))
        (passes,) = repeated(b, count, one_pass, passes)
    if pattern.all():
        return b.reshape(b.transpose(passes, [1, 0]), (pattern.size,))
    return picked(
        b, table, passes, (colors * np.int32(size) + np.arange(size, dtype=np.int32)[:, None])[pattern]
    )


def _gains_by_batching(each_pass: Tape, colors: int) -> bool:
    """Many products of a matrix and a vector are one product of matrices, if their results fit the memory."""
    made = [node for node in walk(each_pass) if not isinstance(node, View | Reshape)]
    if colors < _FEWEST_BATCHED or any(node.lengths for node in made):
        return False
    return (
        any(isinstance(node, MatMul) for node in made)
        and colors * max(node.size for node in made) <= _MOST_BATCHED
    )
