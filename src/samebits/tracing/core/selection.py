"""`a[mask]`, whose length depends on the data. It keeps every element, and the mask beside them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.errors import BoundsError, LaunchError
from samebits.ir.types import BOOL, I32, I64
from samebits.tape.ir.nodes import Complaint, Node, Reduce
from samebits.tracing.core.refusals import shape_depends_on_data
from samebits.tracing.core.registry import call
from samebits.tracing.core.state import Known, builder, current
from samebits.tracing.core.storage import Picked
from samebits.tracing.core.tracer import WEAK, ArrayLike, DTypeLike, Operand, Tracer, lift


def array_or_selection(value: Operand) -> ArrayLike:
    return value if type(value) is Selection else lift(value)


def each_element(value: Operand, function: Callable[[Tracer], Any]) -> ArrayLike:
    """An elementwise function that cannot fault, of an array or a selection."""
    return value.map(function) if type(value) is Selection else function(lift(value))


def mask_counted_by(extent: Operand) -> Node | None:
    """The mask, if the extent is a selection's `count`."""
    node = extent.node if type(extent) is Tracer and not extent.ndim else None
    if not isinstance(node, Reduce) or node.op != "add" or getattr(node.operands[0], "op", None) != "cast":
        return None
    (mask,) = node.operands[0].operands
    return mask if mask.type is BOOL and current().when_known(mask) is Known.AT_RUN_TIME else None


class Selection(ArrayLike):
    """`full` has the mask's axes, from `axis` on, where NumPy's array has one."""

    __slots__ = ("axis", "full", "mask", "span")

    def __init__(self, full: Tracer, mask: Node, axis: int = 0) -> None:
        self.full = full
        self.mask = mask
        self.axis = axis
        self.span = builder().span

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
        b = builder()
        return Tracer(b.reduce("add", b.cast(self.mask, I64), range(len(self.mask.shape))), WEAK)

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

    def rows(self) -> Any:
        """`full` with one axis for the mask's, and that axis first."""
        extents, end = self.full.shape, self.axis + len(self.mask.shape)
        flat = np.reshape(self.full, (*extents[: self.axis], self.mask.size, *extents[end:]))
        return np.moveaxis(flat, self.axis, 0)

    def ranks(self) -> Any:
        """For each element of the mask, how many selected ones come before it."""
        mask: Any = Tracer(self.mask)
        return (
            np.cumsum(mask, dtype=np.int32 if mask.size <= I32.highest else np.int64).reshape(mask.shape)
            - mask
        )

    def filled(self, fill: Any) -> Any:
        """The selected elements where they lie, on one axis, and `fill` between them."""
        rows = self.rows()
        mask: Any = Tracer(self.mask)
        kept = builder().op("select", mask.reshape((-1,) + (1,) * (rows.ndim - 1)).node, rows.node, fill)
        return call(np.moveaxis, Tracer(kept), 0, self.axis)

    def packed(self, fill: Operand) -> Any:
        """The selected elements at the front of their axis, and `fill` behind them."""
        b, rows = builder(), self.rows()
        column = (-1,) + (1,) * (rows.ndim - 1)
        indices = [b.iota(extent, rows.ndim - 1 - axis) for axis, extent in enumerate(rows.shape)]
        indices[0] = b.cast(self.ranks().reshape(column).node, I64)
        base, mask = b.constant(fill, rows.type, rows.shape), Tracer(self.mask).reshape(column).node
        return call(np.moveaxis, Tracer(b.scatter(base, indices, rows.node, "put", mask)), 0, self.axis)

    def at(self, index: int) -> Any:
        """One of the selected elements, or rows."""
        count: Any = self.count
        why = f"index {index} is out of bounds for the {{value}} elements that the mask selects"
        complaint = Complaint(BoundsError, why, "count them first, with np.count_nonzero and sb.cond")
        builder().check(count.node, (count > (index if index >= 0 else ~index)).node, complaint)
        mask: Any = Tracer(self.mask)
        is_wanted = mask & (self.ranks() == (index if index >= 0 else count + index)) if index else mask
        return self.rows()[np.argmax(is_wanted)]

    def spread(self, value: Any) -> Any:
        """An operand that broadcasts against this selection, as one that broadcasts against `full`."""
        after = self.axes_after
        if isinstance(value, Selection):
            if value.mask is self.mask and value.axes_after == after:
                return value.full
            if value.axes_after != after:
                return self.spread(value.dense())
            return self._dealt(value.packed(0), value.count)
        if isinstance(value, int | float) or (value := lift(value)).ndim <= after:
            return value
        axis = value.ndim - 1 - after
        if value.shape[axis] == 1:
            return value.reshape(value.shape[:axis] + (1,) * len(self.mask.shape) + value.shape[axis + 1 :])
        return self._dealt(value, value.shape[axis])

    def _dealt(self, values: Tracer, count: Any) -> Any:
        """Hand out `count` values to the selected places, in order."""
        why = "the mask selects {value} elements, which is not the number of values that it is paired with"
        complaint = Complaint(LaunchError, why, "use the same mask on both sides, or one value")
        builder().check(self.count.node, (self.count == count).node, complaint)
        axis = values.ndim - 1 - self.axes_after
        if not values.shape[axis]:
            return np.sum(values, axis, values.dtype, keepdims=True)
        return np.take(values, self.ranks(), axis, mode="clip")

    def dense(self) -> Tracer:
        """An ordinary array, which it can be only if the mask is known now. It is a view of `full`."""
        self.full.require_alive()
        trace, after = current(), self.axes_after
        mask = trace.value_of(self.mask)
        if mask is None:
            raise shape_depends_on_data("a selection by a mask", self.span)
        chosen = [trace.constant(each.reshape(each.shape + (1,) * after)) for each in np.nonzero(mask)]
        extents = self.full.shape
        shape = (*extents[: self.axis], chosen[0].size, *extents[len(extents) - after :])
        walks = [trace.b.iota(extent, len(shape) - 1 - axis) for axis, extent in enumerate(shape)]
        return self.full.through(Picked((*walks[: self.axis], *chosen, *walks[self.axis + 1 :])), shape)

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
