"""`a[mask]`, whose length depends on the data. It keeps every element, and the mask beside them.

Elementwise work, stores through the same mask and most reductions need no more. For the rest it is packed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.ir.types import I64
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Node
from samebits.tape.ir.primitive import with_extent
from samebits.tape.primitives.sorting import Nonzero
from samebits.tracing.core.state import Known, builder, current
from samebits.tracing.core.storage import Picked, Reshaped
from samebits.tracing.core.tracer import WEAK, ArrayLike, DTypeLike, Operand, Tracer, lift


def array_or_selection(value: Operand) -> ArrayLike:
    return value if type(value) is Selection else lift(value)


def packed(value: Any) -> Any:
    """With a selection packed, which reads no captured mask."""
    if type(value) is not Selection:
        return value
    return value.dense() if current().when_known(value.mask) is Known.ALWAYS else value.packed()


def each_element(value: Operand, function: Callable[[Tracer], Any]) -> ArrayLike:
    """An elementwise function that cannot fault, of an array or a selection."""
    return value.map(function) if type(value) is Selection else function(lift(value))


def _true_positions(mask: Node) -> Node:
    """In C order."""
    b, size = builder(), mask.size
    positions, _ = b.primitive(Nonzero(), b.reshape(mask, (size,)))
    return b.index(positions, slice(integer_of(_count_of(mask))))


def _count_of(mask: Node) -> Node:
    b = builder()
    return b.reduce("add", b.cast(mask, I64), range(len(mask.shape)))


class Selection(ArrayLike):
    """`full` has the mask's axes, from `axis` on, where NumPy's array has one."""

    __slots__ = ("axis", "full", "mask")

    def __init__(self, full: Tracer, mask: Node, axis: int = 0) -> None:
        self.full = full
        self.mask = mask
        self.axis = axis
        self.packed().node  # noqa: B018 (here, or a loop that needs it would pack it at every turn)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.full.dtype

    @property
    def ndim(self) -> int:
        return self.full.ndim - len(self.mask.shape) + 1

    @property
    def axes_after(self) -> int:
        return self.ndim - 1 - self.axis

    @property
    def count(self) -> Tracer:
        return Tracer(_count_of(self.mask), WEAK)

    @property
    def shape(self) -> tuple[Any, ...]:
        extents = self.full.shape
        return *extents[: self.axis], self.count, *extents[self.axis + len(self.mask.shape) :]

    @property
    def size(self) -> Any:
        return math.prod(self.shape)

    @property
    def spread_mask(self) -> Tracer:
        """It broadcasts against `full`."""
        return Tracer(builder().reshape(self.mask, self.mask.shape + (1,) * self.axes_after))

    def map(self, function: Callable[[Tracer], Any]) -> Selection:
        """The selection of an elementwise function's results. It also gets the elements that are left out."""
        return self.like(function(self.full))

    def like(self, full: Tracer) -> Selection:
        """The same selection, from another array that `full` broadcasts to."""
        return Selection(full, self.mask, full.ndim - self.axes_after - len(self.mask.shape))

    def masked(self, value: Operand, fill: Operand) -> Any:
        """`value`, which broadcasts against `full`, with `fill` where the mask selects nothing."""
        return np.where(self.spread_mask, value, fill)

    def _flat(self) -> Tracer:
        """A view of `full` with one axis for the mask's."""
        extents, end = self.full.shape, self.axis + len(self.mask.shape)
        shape = (*extents[: self.axis], self.mask.size, *extents[end:])
        return self.full.through(Reshaped(shape), shape)

    def filled(self, fill: Any) -> Tracer:
        """The selected elements where they lie, on one axis, and `fill` between them."""
        b = builder()
        mask = b.reshape(self.mask, (self.mask.size,) + (1,) * self.axes_after)
        return Tracer(b.op("select", mask, self._flat().node, fill))

    def fits(self, value: Any) -> bool:
        """Whether an operand goes with the selected elements where they lie."""
        if isinstance(value, Selection):
            return value.mask is self.mask and value.axes_after == self.axes_after
        return isinstance(value, int | float) or lift(value).shape[::-1][self.axes_after :][:1] in ((), (1,))

    def spread(self, value: Any) -> Any:
        """An operand that `fits`, as one that broadcasts against `full`."""
        if isinstance(value, Selection):
            return value.full
        if isinstance(value, int | float) or (value := lift(value)).ndim <= self.axes_after:
            return value
        axis = value.ndim - 1 - self.axes_after
        return value.reshape(value.shape[:axis] + (1,) * len(self.mask.shape) + value.shape[axis + 1 :])

    def packed(self) -> Tracer:
        """A view of `full`, of run-time length."""
        return self._picked(_true_positions(self.mask))

    def dense(self) -> Tracer:
        """As `packed`, but of a fixed length if the mask is known now."""
        trace = current()
        self.full.require_alive()
        mask = trace.steady_value(self.mask)
        return self.packed() if mask is None else self._picked(trace.constant(np.flatnonzero(mask)))

    def _picked(self, positions: Node) -> Tracer:
        b, flat = builder(), self._flat()
        shape = with_extent(flat.shape, self.axis, positions.size)
        indices = [b.iota(extent, len(shape) - 1 - axis) for axis, extent in enumerate(shape)]
        indices[self.axis] = b.reshape(positions, positions.shape + (1,) * self.axes_after)
        return flat.through(Picked(tuple(indices)), shape)

    def __len__(self) -> Any:
        length = lift(self.shape[0])
        return length if current().when_known(length.node) is Known.AT_RUN_TIME else int(length)

    def __iter__(self) -> Any:
        return iter(self.dense())

    def __bool__(self) -> bool:
        return bool(self.dense())

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> Any:
        return self.dense().__array__(dtype)

    def __repr__(self) -> str:
        return f"<traced {self.dtype}, selected by a mask>"
