"""Arrays of lines, arranged as the kernels take them."""

from __future__ import annotations

from typing import NamedTuple

from samebits.ops.fft.kernels.lines import ACROSS, ALONG, FLAT, Layout
from samebits.runtime.views import View, view_in


class Axis(NamedTuple):
    """An axis of the batch, which a source and a target share."""

    extent: int
    strides: tuple[int, int]
    is_elements: bool = False  # whether it runs along the transforms of an earlier launch


def lines_of(x: View, axis: int, *, in_pairs: bool = False) -> View:
    """Real numbers with the axes (batch..., position, part). A real `x` has one part, unless `in_pairs`."""
    shape, strides = list(x.shape), list(x.strides)
    length, stride, real = shape.pop(axis), strides.pop(axis), x.real.dtype
    if in_pairs:
        return view_in(x, 0, (*shape, length // 2, 2), (*strides, 2 * stride, stride), real)
    parts = x.itemsize // real.itemsize
    return view_in(x, 0, (*shape, length, parts), (*strides, stride, real.itemsize), real)


def batch_axes(source: View, target: View, least_lines: int, *, ends_in_elements: bool = False) -> list[Axis]:
    """As few as the strides allow, but at least two. The last is the best one for a tile to lie along."""
    count = source.ndim - 2
    axes = [
        Axis(source.shape[k], (source.strides[k], target.strides[k]), ends_in_elements and k == count - 1)
        for k in range(count)
        if source.shape[k] > 1
    ]
    merged: list[Axis] = []
    for axis in sorted(axes, key=lambda axis: -abs(axis.strides[0])):
        if merged and _continues(merged[-1], axis):
            axis = Axis(merged.pop().extent * axis.extent, axis.strides)
        merged.append(axis)
    if merged:
        best = max(merged, key=lambda axis: (min(axis.extent, least_lines), -abs(axis.strides[0])))
        merged.append(merged.pop(merged.index(best)))
    return [Axis(1, (0, 0))] * (2 - len(merged)) + merged


def _continues(outer: Axis, inner: Axis) -> bool:
    spans = tuple(stride * inner.extent for stride in inner.strides)
    return outer.strides == spans and not (outer.is_elements or inner.is_elements)


def arranged(lines: View, axes: list[Axis], side: int, lanes: int | None = None) -> tuple[View, Layout]:
    """The source, for side 0, or the target. With `lanes`, lines that lie along memory come flat."""
    shape, strides = [axis.extent for axis in axes], [axis.strides[side] for axis in axes]
    (length, parts), (stride, apart), size = lines.shape[-2:], lines.strides[-2:], lines.itemsize
    if lanes and (stride, apart) == (parts * size, size) and length * parts >= lanes:
        return view_in(lines, 0, (*shape, length * parts), (*strides, size), lines.dtype), Layout(FLAT, parts)
    is_across = shape[-1] > 1 and abs(strides[-1]) < abs(stride)
    shape.insert(len(axes) - is_across, length)
    strides.insert(len(axes) - is_across, stride)
    view = view_in(lines, 0, (*shape, parts), (*strides, apart), lines.dtype)
    return view, Layout(ACROSS if is_across else ALONG, parts)
