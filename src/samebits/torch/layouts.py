"""What a tensor is, apart from its device, its address and its contents."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch

from samebits.ir.types import BF16

CPU = -1  # among the ordinals of GPUs, as `Tensor.get_device` numbers it

_NAMES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"

NUMPY_DTYPES: dict[torch.dtype, np.dtype[Any]] = {
    **{getattr(torch, name): np.dtype(name) for name in _NAMES.split()},
    torch.bfloat16: BF16.dtype,
}
TORCH_DTYPES = {numpy: dtype for dtype, numpy in NUMPY_DTYPES.items()}


class Layout(NamedTuple):
    """The strides count elements."""

    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @staticmethod
    def of(tensor: torch.Tensor) -> Layout:
        return Layout(tensor.dtype, tuple(tensor.shape), tensor.stride())

    @staticmethod
    def packed(dtype: torch.dtype, shape: tuple[int, ...]) -> Layout:
        strides, stride = [], 1
        for extent in reversed(shape):
            strides.append(stride)
            stride *= max(extent, 1)
        return Layout(dtype, shape, tuple(reversed(strides)))

    @property
    def numpy(self) -> np.dtype[Any]:
        return NUMPY_DTYPES[self.dtype]

    @property
    def order(self) -> list[int]:
        """The axes, from the slowest in memory. One of a single element stays where it is."""
        long = [axis for axis, extent in enumerate(self.shape) if extent != 1]
        by_stride = iter(sorted(long, key=lambda axis: -self.strides[axis]))
        return [next(by_stride) if axis in long else axis for axis in range(len(self.shape))]

    @property
    def span(self) -> int:
        """How many elements lie from its first to its last."""
        if 0 in self.shape:
            return 0
        return 1 + sum((extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True))

    @property
    def repeats(self) -> bool:
        return self.span > 0 and any(n > 1 and not s for n, s in zip(self.shape, self.strides, strict=True))

    @property
    def is_dense(self) -> bool:
        """Whether it has each element of its span once."""
        return self.span == prod(self.shape) and not self.repeats

    @property
    def pitches(self) -> list[tuple[int, int, int]]:
        """From the fastest axis on: the axis, how often its stride holds the faster ones, and the rest."""
        pitches, inner = [], 1
        for axis in reversed(self.order):
            if self.strides[axis] and self.shape[axis] > 1:
                pitches.append((axis, *divmod(self.strides[axis], inner)))
                inner = self.strides[axis] * self.shape[axis]
        return pitches

    def resized(self, shape: tuple[int, ...], times: Iterable[int]) -> Layout:
        """With these numbers of times in its `pitches`."""
        strides, inner = list(self.strides), 1
        for (axis, _, rest), number in zip(self.pitches, times, strict=True):
            strides[axis] = number * inner + rest
            inner = strides[axis] * shape[axis]
        return Layout(self.dtype, shape, tuple(strides))

    def empty(self, device: torch.device | str) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)


def is_lazy(tensor: torch.Tensor) -> bool:
    """Whether its memory does not hold its elements: it is still to be conjugated or negated, or has none."""
    return tensor.is_conj() or tensor.is_neg() or tensor._is_zerotensor()


def is_supported(device: torch.device) -> bool:
    return device.type in ("cpu", "cuda")


def is_host(device: torch.device) -> bool:
    return device.type == "cpu"


def ordinal_of(device: torch.device) -> int:
    if is_host(device):
        return CPU
    return torch.cuda.current_device() if device.index is None else device.index


def torch_device(ordinal: int) -> torch.device:
    return torch.device("cpu") if ordinal == CPU else torch.device("cuda", ordinal)


def mapped(change: Callable[[Any], Any], value: Any, kind: Any) -> Any:
    """Arguments or results, with each leaf of this kind changed."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {name: mapped(change, each, kind) for name, each in value.items()}
    if isinstance(value, list):
        return [mapped(change, each, kind) for each in value]
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        return tuple(mapped(change, each, kind) for each in value)
    return value


def leaves(value: Any) -> Iterator[Any]:
    """Those of arguments or results, in the order in which `mapped` meets them."""
    if isinstance(value, list | tuple | dict) and not hasattr(value, "_fields"):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    else:
        yield value
