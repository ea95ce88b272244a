"""An array operation that has kernels of its own, instead of being fused."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from samebits.backends.protocol import Device
from samebits.ir.types import Type
from samebits.runtime.array import Array

Shape = tuple[int, ...]


class Form(NamedTuple):
    type: Type
    shape: Shape


class Primitive(ABC):
    """A subclass is a frozen dataclass of the operation's parameters, with all of its rules side by side.

    It is pure, so equal calls are merged, and one whose results are unused is dropped.
    """

    @abstractmethod
    def results(self, *operands: Form) -> Sequence[Form]:
        """The shape rule."""

    @abstractmethod
    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        """Make the launches, which are captured once. So it must read no element. Results are in C order."""

    def batched(self) -> Primitive | None:
        """The same for operands and results with one more leading axis. With None, `sb.vmap` loops."""
        return None


class AlongLastAxes(Primitive):
    """One that counts its axes from the end, so that a further leading one changes nothing."""

    def batched(self) -> Primitive:
        return self


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    extents = list(shape)
    extents[axis] = extent
    return tuple(extents)


def without(shape: Shape, axes: Sequence[int]) -> Shape:
    """The axes count from the end."""
    return tuple(extent for axis, extent in enumerate(shape, -len(shape)) if axis not in axes)
