"""`as_strided` on the tape. Every view in a graph comes to this, so none needs a lowering."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from samebits.tape.ir.nodes import Axis
from samebits.torch.layouts import Layout
from samebits.tracing.core.state import builder
from samebits.tracing.core.storage import Reshaped, Strided, Windowed, packed_strides
from samebits.tracing.core.tracer import Tracer


def strided(whole: Tracer, layout: Layout, offset: int) -> Tracer:
    """A view of a buffer whose elements are those of `whole` in C order.

    It is a window wherever some shape of the buffer allows one, since the compiler sees through those.
    """
    if 0 in layout.shape:
        return Tracer(builder().filled(0, whole.type, layout.shape))
    for shape in (whole.shape, _shape_along(layout, whole.size)):
        if (window := _window(shape, layout, offset)) is not None:
            source = whole if shape == whole.shape else whole.through(Reshaped(shape), shape)
            view = source.through(Windowed(window, layout.shape), layout.shape)
            break
    else:
        flat = whole.through(Reshaped((whole.size,)), (whole.size,))
        view = flat.through(Strided((layout.strides,), layout.shape, offset), layout.shape)
    view.layout = None  # as for an operand in eager code
    return view


def _shape_along(layout: Layout, size: int) -> tuple[int, ...]:
    """A shape with this size whose strides are those of the layout, as far as they divide each other."""
    shape: list[int] = []
    strides = {stride for extent, stride in zip(layout.shape, layout.strides, strict=True) if extent > 1}
    for stride in sorted(strides - {0, 1}, reverse=True):
        if (size // prod(shape)) % stride == 0:
            shape.append(size // prod(shape) // stride)
    return *shape, size // prod(shape)


def _window(shape: Sequence[int], layout: Layout, offset: int) -> tuple[Axis, ...] | None:
    units = packed_strides(tuple(shape))
    window = [Axis(offset // unit % extent) for extent, unit in zip(shape, units, strict=True)]
    for along, (extent, stride) in enumerate(zip(layout.shape, layout.strides, strict=True)):
        if extent == 1 or not stride:
            continue
        at = next(at for at, unit in enumerate(units) if unit <= stride and shape[at] > 1)
        step, rest = divmod(stride, units[at])
        if rest or window[at].step or window[at].start + (extent - 1) * step >= shape[at]:
            return None
        window[at] = Axis(window[at].start, step, along)
    return tuple(window)
