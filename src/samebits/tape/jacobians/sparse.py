"""Plan a sparse Jacobian: find its pattern, and choose between colouring and sparse propagation.

The choice follows from the tape alone, so every device makes the same one.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from samebits.tape.circuits import writing
from samebits.tape.circuits.tables import TabledTape, TableInputs
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.nodes import Tape
from samebits.tape.ir.rewriting import Copier
from samebits.tape.jacobians import coloring
from samebits.tape.jacobians.patterns import Known, Patterns
from samebits.tape.jacobians.propagation import Propagation, UnsuitedError
from samebits.tape.transforms.batching import remove_maps

_FEW_COLORS = 16  # whose passes, in vectors, take no longer than a circuit's gates
_SHORT_ARRAYS = 2  # elements, on average
_MOST_GATES = 400_000  # which take some seconds to plan


class SparseJacobian(NamedTuple):
    pattern: NDArray[np.bool_]  # with the whole diagonal
    entries: TabledTape  # takes the function's inputs, and gives the pattern's entries in C order
    colors: int  # 0 with sparse propagation


def sparse_jacobian(tape: Tape, position: int, given: Sequence[Known]) -> SparseJacobian:
    """Of the tape's one output by its input at this position, which are real vectors."""
    unmapped = remove_maps(tape, keeps_lanes=False)
    unknowns, (output,) = unmapped.inputs[position], unmapped.outputs
    patterns = Patterns(unmapped, given, position)
    pattern = patterns.matrix(output, unknowns.size)
    np.fill_diagonal(pattern, True)
    colors = coloring.colors_of(pattern)
    count = int(colors.max()) + 1

    b = PartsBuilder()
    copier, tables = Copier(b), TableInputs(b)
    arguments = copier.inputs(tape.inputs)
    if most_gates := _most_gates(patterns, count, int(pattern.sum())):
        with suppress(UnsuitedError):
            found = Propagation(unmapped, patterns, most_gates)
            gates = found.entries(output, unknowns, *(each.tolist() for each in np.nonzero(pattern)))
            copier.copies.update(zip(unmapped.inputs, arguments, strict=True))
            copier.run([node for node in unmapped.nodes if node not in patterns.active])
            entries = writing.write(found.circuit, b, gates, tables, copier.get)
            return SparseJacobian(pattern, tables.finish([entries]), 0)
    entries = coloring.write_entries(b, tables, tape, arguments, position, pattern, colors)
    return SparseJacobian(pattern, tables.finish([entries]), count)


def _most_gates(patterns: Patterns, colors: int, entries: int) -> int:
    """The length up to which a circuit is better. Passes of scalar statements gain nothing by vectors."""
    if patterns.work <= max(writing.MOST_UNROLLED, _SHORT_ARRAYS * len(patterns.active)):
        return _MOST_GATES
    if colors <= _FEW_COLORS or patterns.work + 2 * entries > _MOST_GATES // 2:
        return 0
    return min(colors * patterns.work // 2, _MOST_GATES)
