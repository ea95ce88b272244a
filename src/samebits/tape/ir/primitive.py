"""An array operation that has kernels of its own, instead of being fused."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import EllipsisType
from typing import TYPE_CHECKING, Final, NamedTuple, TypeAlias, dataclass_transform

from samebits.backends.capabilities import Capabilities
from samebits.backends.protocol import Device
from samebits.ir.types import Type
from samebits.runtime.array import Array

if TYPE_CHECKING:
    from samebits.ops.calls import FusedArray
    from samebits.tape.ir.complexes import PartsBuilder
    from samebits.tape.ir.nodes import Node

Shape = tuple[int, ...]
Derivatives: TypeAlias = "Sequence[Node | None]"  # tangents or cotangents, with None for zero

# What an array's padding must hold: a number, the last real element, or with None anything.
Neutral = float | EllipsisType | None
EDGE: Final = ...

MOST_IN_AN_END = 50  # simple operations of a reader or a writer, which a kernel unrolls many times


class Form(NamedTuple):
    type: Type
    shape: Shape


class End(NamedTuple):
    """An operand that a primitive can take from a reader, or a result that it can hand to a writer."""

    type: Type  # of an element; if it is complex, the array's last axis has the parts
    most_bytes: float  # that the reader or the writer should load and store
    takes_gathers: bool  # such as shifts
    takes_pieces: bool  # of an array that is put together where it is read
    most_work: int = MOST_IN_AN_END


class Ends(NamedTuple):
    read: tuple[End | None, ...] = ()  # for the first operands
    written: End | None = None  # for the only result
    # Whether it takes those operands in any layout, and reads them again for each tile of the result. If
    # not, the writer may overwrite what the first operand has at the same index, or reads for that index.
    is_tiled: bool = False

    def __bool__(self) -> bool:
        return any((*self.read, self.written))


@dataclass_transform(frozen_default=True)
class Primitive(ABC):
    """A subclass declares the operation's parameters as a dataclass does, with all of its rules side by side.

    It is pure, so equal calls are merged, and one whose results are unused is dropped. Its methods are
    written once here, since `dataclass` would compile them for each subclass, at 0.6 ms of every start.
    """

    def __init__(self, *values: object, **named: object) -> None:
        names = inspect.get_annotations(type(self))
        given = dict(zip(names, values, strict=False), **named)
        assert len(given) == len(values) + len(named) and given.keys() <= names.keys(), names
        vars(self).update({name: given[name] if name in given else getattr(self, name) for name in names})

    @property
    def described(self) -> Primitive:
        """The one whose name and parameters `explain` shows."""
        return self

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash((type(self), *vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}{tuple(vars(self).values())}"

    @abstractmethod
    def results(self, *operands: Form) -> Sequence[Form]:
        """The shape rule."""

    @abstractmethod
    def lower(self, operands: Sequence[Array], results: Sequence[Array], device: Device) -> None:
        """Make the launches, which are captured once. So it must read no element. Results are in C order."""

    def ends(self, capabilities: Capabilities, *operands: Form) -> Ends:
        """Where it does elementwise work as fast as another kernel would."""
        return Ends()

    def lower_fused(
        self, operands: Sequence[Array | FusedArray], results: Sequence[Array | FusedArray], device: Device
    ) -> None:
        """As `lower`, with some of its `ends` fused."""
        raise NotImplementedError

    def batched(self) -> Primitive | None:
        """The same for operands and results with one more leading axis. With None, `sb.vmap` loops."""
        return None

    @property
    def line_axis(self) -> int | None:
        """Counted from the end, if it turns each line of its one operand into a line of each result."""
        return None

    @property
    def overwrites(self) -> tuple[int, ...]:
        """The operands that its first results start as."""
        return ()

    def neutrals(self, *operands: Form) -> Sequence[Neutral] | None:
        """For each operand, the padding that changes no real result. With None, lengths must be static."""
        return None

    def jvp(
        self, b: PartsBuilder, operands: Sequence[Node], results: Sequence[Node], tangents: Derivatives
    ) -> Derivatives | None:
        """Write the results' tangents, given the operands'. With None, it has no derivative."""
        return None

    def vjp(
        self,
        b: PartsBuilder,
        operands: Sequence[Node],
        results: Sequence[Node],
        cotangents: Derivatives,
        wanted: Sequence[bool],
    ) -> Derivatives | None:
        """Write the cotangents of the `wanted` operands, given the results'.

        With None, `jvp` is transposed. So only a primitive that some `jvp` applies to tangents needs this.
        """
        return None


class AlongLastAxes(Primitive):
    """One that counts its axes from the end, so that a further leading one changes nothing."""

    def batched(self) -> Primitive:
        return self


class Spectral(AlongLastAxes):
    """A decomposition of matrices. Its results are values, and perhaps a vector or two for each."""

    @property
    @abstractmethod
    def vector_axes(self) -> tuple[int, ...]:
        """For each result after the values, the axis that has a vector for each of them."""

    @abstractmethod
    def are_tied(self, b: PartsBuilder, matrix: Form, values: Node) -> Node:
        """Whether each value is so near another that `jvp` cannot tell how its vectors turn."""


class AlongOneAxis(AlongLastAxes):
    """One whose parameter `axis` is its `line_axis`."""

    @property
    def line_axis(self) -> int:
        return int(vars(self)["axis"])


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    extents = list(shape)
    extents[axis] = extent
    return tuple(extents)


def without(shape: Shape, axes: Sequence[int]) -> Shape:
    """The axes count from the end."""
    return tuple(extent for axis, extent in enumerate(shape, -len(shape)) if axis not in axes)
