"""The launches of divide and conquer, from single slots up to the whole matrix."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from samebits.backends.capabilities import SIMD_WORKERS
from samebits.frontend.builtins.language import cdiv
from samebits.ir.nodes import SUBGROUP_SIZE
from samebits.ops.calls import Call
from samebits.ops.orthogonal.kernels import secular
from samebits.ops.orthogonal.kernels.condensing import Condensed
from samebits.ops.orthogonal.reflections import busy_groups
from samebits.runtime.views import View

_INDICES = frozenset({"cluster", "previous", "stop", "source", "place"})
_ROWS_ON_CPU, _ROWS_ON_GPU = 10, 4  # that share a division


def _allocate(call: Call, kind: Any, shape: tuple[int, int]) -> Any:
    return kind(*(call.scratch(shape, np.int64 if name in _INDICES else np.float64) for name in kind._fields))


def solve(
    call: Call, condensed: Condensed, values: View, vectors: Mapping[str, View], singular: bool
) -> None:
    """Fill `values`, and the real `vectors` of each side that is asked for. There are two values or more."""
    batch, size = len(values), values.shape[1] + singular
    kinds = secular.Slots, secular.Inputs, secular.Poles, secular.Outputs
    slots, inputs, poles, outputs = (_allocate(call, kind, (batch, size)) for kind in kinds)
    inputs = inputs._replace(edge=inputs.edge[..., None])
    call.launch(secular.start_leaves, condensed, slots, singular, threads=(batch, size))
    is_cpu = call.execution is SIMD_WORKERS
    together = _ROWS_ON_CPU if is_cpu else _ROWS_ON_GPU
    lanes = call.capabilities.vector_bytes // 8 if is_cpu else SUBGROUP_SIZE
    groups = min(busy_groups(call), batch * 2 * cdiv(size, 2 * together))
    tiles = call.scratch((groups, cdiv(size, 2), together), np.float64) if vectors else None
    for level in reversed(range((size - 1).bit_length())):
        threads = batch, 1 << level, cdiv(size, 1 << level)
        state = inputs, poles, outputs
        call.launch(secular.deflate, condensed, slots, *state, level, singular, threads=threads[:2])
        call.launch(secular.find_roots, condensed, poles, outputs, level, singular, threads=threads)
        call.launch(secular.find_weights, *state, level, singular, threads=threads)
        call.launch(secular.sort_outputs, condensed, slots, *state, values, level, singular, threads=threads)
        for side, target in vectors.items():
            arguments = target, tiles, *state, level, cdiv(size, together << (level + 1)), side, together
            call.launch(secular.transform_rows, *arguments, groups=groups, group_size=lanes)
