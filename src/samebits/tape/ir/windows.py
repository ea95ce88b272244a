"""The arithmetic of windows."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence

from samebits.tape.ir.nodes import Axis, Node, Shape, View, Window
from samebits.tape.ir.symbolic import Symbolic, bounds, clamped, is_static, larger, smaller


def whole(shape: Shape) -> Window:
    return tuple(Axis(0) if extent == 1 else Axis(0, 1, axis) for axis, extent in enumerate(shape))


def shifted(shape: Shape, axis: int, start: int) -> Window:
    return tuple(each._replace(start=start * (at == axis)) for at, each in enumerate(whole(shape)))


def normal(window: Sequence[Axis], shape: Shape) -> Window:
    """The one spelling of a window of this shape."""
    return tuple(axis if axis.step and shape[axis.along] != 1 else Axis(axis.start) for axis in window)


def compose(outer: Window, inner: Window) -> Window:
    """The window `inner` of the window `outer`."""
    composed = []
    for axis in outer:
        if axis.step:
            start, step, along = inner[axis.along]
            axis = Axis(axis.start + axis.step * start, axis.step * step, along)
        composed.append(axis)
    return tuple(composed)


def of_broadcast(source: Shape, shape: Shape) -> Window:
    added = len(shape) - len(source)
    return tuple(Axis(0) if extent == 1 else Axis(0, 1, added + axis) for axis, extent in enumerate(source))


def of_key(
    source: Shape, key: Sequence[int | slice | None], placed: Mapping[int, tuple[int, int, int]] = {}
) -> tuple[Window, Shape]:
    """NumPy's basic indexing, with integers in range and no ellipsis. Starts may come out symbolic.

    `placed` has, by axis, what `sliced` is to give for a slice.
    """
    window: list[Axis] = []
    shape: list[int] = []
    for part in [*key, *[slice(None)] * (len(source) - sum(part is not None for part in key))]:
        if part is None:
            shape.append(1)
        elif isinstance(part, slice):
            start, step, length = placed.get(len(window)) or sliced(part, source[len(window)])
            window.append(Axis(start, step, len(shape)))
            shape.append(length)
        else:
            window.append(Axis(part if type(part) is Symbolic or part >= 0 else part + source[len(window)]))
    return tuple(window), tuple(shape)


def sliced(part: slice, extent: int) -> tuple[int, int, int]:
    """The start, the step and the length. A symbolic bound never counts back, and a step's sign is known."""
    if is_static((part.start, part.stop, part.step, extent)):
        positions = range(extent)[part]
        return positions.start, positions.step, len(positions)
    step = part.step if type(part.step) is Symbolic else slice(None, None, part.step).indices(0)[2]
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def counted(bound: int | None, default: int) -> int:
        if bound is None or type(bound) is Symbolic:
            return default if bound is None else bound
        return operator.index(bound) + (extent if bound < 0 else 0)

    start, stop = (
        counted(part.start, low if step > 0 else high),
        counted(part.stop, high if step > 0 else low),
    )
    if step > 0 and type(start) is not Symbolic and 0 <= start < bounds(extent)[1]:
        # Past the end it shows nothing. So `a[1:]` has a fixed start, and the length of `a[:-1]`.
        return start, step, length_of_range(start, smaller(stop, high), step)
    start = clamped(start, low, high)
    return start, step, length_of_range(start, clamped(stop, low, high), step)


def length_of_range(start: int, stop: int, step: int) -> int:
    reach = stop - start if step > 0 else start - stop
    return (larger(reach, 0) + abs(step) - 1) // abs(step)


def inverse(window: Window, shape: Shape) -> Window:
    """For a window that shows every element of an array once: the window of it that is that array."""
    axes = [Axis(0)] * len(shape)
    for position, (start, step, along) in enumerate(window):
        if step:
            axes[along] = Axis(start, step, position)
    return tuple(axes)


def is_rearrangement(window: Window, shape: Shape, source: Shape) -> bool:
    """Whether the window shows every element of the source exactly once."""
    walked = [axis.along for axis in window if axis.step]
    return sorted(walked) == [axis for axis, extent in enumerate(shape) if extent != 1] and all(
        extent == (shape[axis.along] if axis.step else 1) for axis, extent in zip(window, source, strict=True)
    )


def shows_all(window: Window, shape: Shape, source: Shape) -> bool:
    """Whether the window is sure to show every element of the source, perhaps many times."""
    walked = [axis.along for axis in window if axis.step]
    return len(set(walked)) == len(walked) and all(
        extent == (shape[axis.along] if axis.step else 1) for axis, extent in zip(window, source, strict=True)
    )


def inside(window: Window, shape: Shape, outer: Window, outer_shape: Shape) -> Window | None:
    """The same elements as a window of what `outer` shows, if that is a plain slice which holds them all."""
    axes = [Axis(0)] * len(outer_shape)
    walked = [axis.along for axis in outer if axis.step]
    for own, axis in zip(window, outer, strict=True):
        wanted, held = positions(own, shape), positions(axis, outer_shape)
        if axis.step not in (0, 1) or wanted[0] not in held or wanted[-1] not in held:
            return None
        if axis.step:
            axes[axis.along] = own._replace(start=own.start - axis.start)
    return tuple(axes) if len(set(walked)) == len(walked) else None


def positions(axis: Axis, shape: Shape) -> range:
    """Those that a window touches on one axis, ascending."""
    if not axis.step:
        return range(axis.start, axis.start + 1)
    touched = range(axis.start, axis.start + axis.step * shape[axis.along], axis.step)
    return touched if axis.step > 0 else touched[::-1]


def prefixed(x: Node) -> Node:
    """The array whose first elements on each axis it shows; else itself."""
    is_prefix = isinstance(x, View) and not x.moved and x.window == whole(x.shape)
    return x.operands[0] if is_prefix else x
