"""The launches that make and apply Householder reflections. Arrays have one batch axis, and are not empty."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS, SIMT_GROUPS
from samebits.frontend.builtins.language import cdiv
from samebits.ir.nodes import SUBGROUP_SIZE
from samebits.ops.calls import Call
from samebits.ops.orthogonal.kernels import householder
from samebits.runtime.views import View

# These decide the bits of a tall matrix's QR.
_LEAST_BLOCK_HEIGHT, _ROWS_PER_COLUMN, _KEPT_BLOCKS = 512, 8, 2

_FEWEST_LANES = 4
_COLUMNS_TOGETHER = 8  # on a CPU, so that a reflection is read from the nearest cache
_LEAST_SHARE = {SIMD_WORKERS: 4096, SIMT_GROUPS: 64}  # fewer elements do not repay a wait for the team
_CHUNKS_ON_GPU = 8
_SHARED_BYTES = 4096, 16384, 32768  # for a GPU's column; each size is compiled apart
_GROUPS_PER_WORKER, _SUBGROUPS_PER_MULTIPROCESSOR = 4, 16


class Reflections(NamedTuple):
    columns: View
    taus: View
    shift: int = 0  # of each from the diagonal
    blocks: int = 1  # of each matrix


class Factored(NamedTuple):
    """The `top` stage's columns hold R. A tall matrix has its `lower` blocks too, and their stacked Rs."""

    top: Reflections
    lower: tuple[Reflections, Factored] | None = None


def working_dtype(*operands: View) -> np.dtype[Any]:
    return np.dtype(np.complex128 if any(each.dtype.kind == "c" for each in operands) else np.float64)


def lanes_for(length: int) -> int:
    """Fewer lanes for a short vector only leave out zeros."""
    return min(max(1 << (length - 1).bit_length(), _FEWEST_LANES), SUBGROUP_SIZE)


def busy_groups(call: Call) -> int:
    """How many groups of one subgroup keep the device busy."""
    each = _GROUPS_PER_WORKER if call.execution is SIMD_WORKERS else _SUBGROUPS_PER_MULTIPROCESSOR
    return each * call.capabilities.compute_units


def _depth(call: Call, length: int) -> int:
    """How many chunks of a vector to load at once."""
    return 1 if call.execution is SIMD_WORKERS or length <= 2 * SUBGROUP_SIZE else _CHUNKS_ON_GPU


def launch_teams(call: Call, kernel: Any, columns: View, *args: Any, most_members: int) -> None:
    """Give each matrix a team of groups; or one group, if it is small or the batch fills the device."""
    batch, width, length = columns.shape
    available = call.capabilities.compute_units if call.execution is SIMD_WORKERS else busy_groups(call)
    members = max(min(available // batch, width * length // _LEAST_SHARE[call.execution], most_members), 1)
    arguments = columns, *args, members if members > 1 else None, _depth(call, length)
    call.launch(kernel, *arguments, groups=batch * members, group_size=lanes_for(length))


def _padded(length: int) -> int:
    return int(cdiv(length, lanes_for(length)) * lanes_for(length))


def _places(parts: Sequence[View]) -> Iterator[tuple[View, slice]]:
    """Each of some matrices that stand side by side, with its columns."""
    left = 0
    for part in parts:
        yield part, slice(left, left := left + part.shape[2])


def load(call: Call, parts: Sequence[View], form: str = "full", height: int | None = None) -> View:
    """The working copy of matrices that stand side by side, in blocks of `height` rows."""
    batch, rows, _ = parts[0].shape
    height = _padded(height or rows)
    blocks, width = cdiv(rows, height), sum(part.shape[2] for part in parts)
    columns = call.scratch((batch * blocks, width, height), working_dtype(*parts))
    for part, place in _places(parts):
        target = columns[:, place]
        call.launch(householder.load_columns, part, target, blocks, form, threads=target.shape)
    return columns


def _triangularize(call: Call, columns: View, count: int, blocks: int = 1) -> Reflections:
    taus = call.scratch((len(columns), count), columns.dtype)
    panel = _COLUMNS_TOGETHER if call.execution is SIMD_WORKERS else 1
    panels = cdiv(columns.shape[1], panel)
    launch_teams(call, householder.triangularize, columns, taus, panel, most_members=panels)
    return Reflections(columns, taus, 0, blocks)


def _block_height(count: int) -> int:
    return max(_LEAST_BLOCK_HEIGHT, _padded(_ROWS_PER_COLUMN * count))


def factor(call: Call, parts: Sequence[View], count: int, *, in_blocks: bool) -> Factored:
    """Make `count` reflections from the first columns. Rows that this lacks are zeros.

    A tall matrix keeps its top rows, and the others are first reduced to one triangle, block by block. The
    top rows alone decide the signs, so those are LAPACK's. Rows of zeros at the bottom change no number.
    """
    batch, rows, _ = parts[0].shape
    height = _block_height(count)
    kept = _KEPT_BLOCKS * height
    if rows <= kept or not in_blocks:
        return Factored(_triangularize(call, load(call, parts, height=max(rows, count)), count))
    columns = load(call, [part[:, kept:] for part in parts], height=min(height, max(rows - kept, count)))
    blocks, width = _triangularize(call, columns, count, len(columns) // batch), columns.shape[1]
    stack = call.scratch((batch, blocks.blocks * count, width), columns.dtype)
    store_triangles(call, blocks, stack)
    below = factor(call, [stack], count, in_blocks=True)
    top = call.scratch((batch, kept + count, width), columns.dtype)
    for part, place in _places(parts):
        call.copy(top[:, :kept, place], part[:, :kept])
    store_triangles(call, below.top, top[:, kept:])
    return Factored(_triangularize(call, load(call, [top]), count), (blocks, below))


def store_triangles(call: Call, stage: Reflections, out: View) -> None:
    threads = len(stage.columns), out.shape[1] // stage.blocks, out.shape[2]
    call.launch(householder.store_triangles, stage.columns, out, stage.blocks, threads=threads)


def apply(call: Call, stage: Reflections, source: View | None, target: View) -> None:
    """`target` = Q times `source`, which is continued by zeros below and by the identity on the right."""
    columns, taus, shift, blocks = stage
    items, _, length = columns.shape
    together = min(_COLUMNS_TOGETHER if call.execution is SIMD_WORKERS else 1, target.shape[2])
    groups = min(items * cdiv(target.shape[2], together), busy_groups(call))
    most = call.capabilities.fast_shared_bytes if call.execution is SIMT_GROUPS else 0
    rooms = (size // columns.itemsize for size in _SHARED_BYTES if size < most)
    room = next((each for each in rooms if each >= length), None)
    tiles = None if room else call.scratch((groups, together, length), columns.dtype)
    height = 0 if source is None else source.shape[1] // blocks
    arguments = columns, taus, shift, source, target, tiles, blocks, height, room, _depth(call, length)
    call.launch(householder.apply_reflections, *arguments, groups=groups, group_size=lanes_for(length))


def apply_factored(call: Call, factored: Factored, source: View | None, target: View) -> None:
    """The same for the Q of `factor`."""
    if factored.lower is None:
        apply(call, factored.top, source, target)
        return
    (blocks, below), (batch, _, width) = factored.lower, target.shape
    count = blocks.taus.shape[1]
    kept = _KEPT_BLOCKS * _block_height(count)
    top = call.scratch((batch, kept + count, width), target.dtype)
    stack = call.scratch((batch, blocks.blocks * count, width), target.dtype)
    apply(call, factored.top, source, top)
    call.copy(target[:, :kept], top[:, :kept])
    apply_factored(call, below, top[:, kept:], stack)
    apply(call, blocks, stack, target[:, kept:])
