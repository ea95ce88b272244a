"""Strided views of memory. On the host one is a NumPy array; on an accelerator, a `DeviceView`."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from samebits.backends import protocol
from samebits.backends.protocol import Accelerator, ArrayLayout, Device, Memory
from samebits.errors import DeviceError, LaunchError
from samebits.ir.nodes import Buffer
from samebits.ir.types import Type, type_of_dtype
from samebits.ir.types import as_parts as as_parts
from samebits.runtime.recorder import RECORDER
from samebits.source import caller_span

View = np.ndarray[tuple[int, ...], np.dtype[Any]]

_WRITEABLE = 0x400  # reading `flags.writeable` warns for the results of np.broadcast_arrays
_BYTE = np.dtype(np.uint8)
_CACHE_LINE = 64
_PAGE = 4096
# Steps of NumPy's exact search, after which two views are taken to overlap.
_MOST_OVERLAP_WORK = 10_000
_word_at, _DATA_OFFSET = ctypes.c_size_t.from_address, object.__basicsize__
_ALL_ADDRESSES = memoryview((ctypes.c_char * (1 << 62)).from_address(1))


class DeviceView(View):
    """A NumPy array whose address is an accelerator's, so that NumPy does the arithmetic of views.

    Only its layout may be used: reading an element would crash. It never reaches users.
    """

    memory: Memory

    def __array_finalize__(self, parent: Any) -> None:
        if isinstance(parent, DeviceView):
            self.memory = parent.memory

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on {self.memory.device}>"

    __str__ = __repr__


class _Window:
    def __init__(self, owner: object, interface: dict[str, Any]) -> None:
        self.owner = owner
        self.__array_interface__ = interface


def view_at(
    address: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...] | None,
    dtype: np.dtype[Any],
    owner: object,
    writable: bool = True,
) -> View:
    """A view that keeps `owner` alive; a `DeviceView` if that is a `Memory`."""
    if dtype.names:
        size = dtype.itemsize
        raw_bytes = view_at(
            address, (*shape, size), (*strides, 1) if strides else None, _BYTE, owner, writable
        )
        return raw_bytes.view(dtype)[..., 0]
    interface = {"version": 3, "data": (address, not writable), "shape": shape, "strides": strides}
    raw = "c16" if dtype.itemsize == 16 else f"u{dtype.itemsize}"  # NumPy 2.1 crashes on a void type here
    view = np.asarray(_Window(owner, interface | {"typestr": raw}))
    if not isinstance(owner, Memory):
        return view.view(dtype)
    remote = view.view(dtype, DeviceView)
    remote.memory = owner
    return remote


def view_in(whole: View, offset: int, shape: Any, strides: Any, dtype: np.dtype[Any]) -> View:
    """A view of the memory of `whole`. The offset and the strides are in bytes."""
    owner = getattr(whole, "memory", whole)
    return view_at(address_of(whole) + offset, shape, strides, dtype, owner, is_writable(whole))


def whole_of(memory: Memory, shape: tuple[int, ...], dtype: np.dtype[Any]) -> View:
    """A C-contiguous view, made more quickly than by `view_at`."""
    remote = DeviceView(shape, dtype, _ALL_ADDRESSES, memory.address - 1)
    remote.memory = memory
    return remote


def unowned(address: int, shape: Sequence[int], strides: Sequence[int], dtype: np.dtype[Any]) -> View:
    """A view that keeps no memory alive."""
    return np.ndarray(shape, dtype, _ALL_ADDRESSES, address - 1, strides)


def starting_at(address: int) -> View:
    """One byte that keeps no memory alive. A runner on the host needs no more of an array."""
    return np.ndarray((), _BYTE, _ALL_ADDRESSES, address - 1)


def allocate(device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> View:
    """A C-contiguous view of new memory, which is zero on the host and uninitialised elsewhere."""
    nbytes = math.prod(shape) * dtype.itemsize
    try:
        if math.prod(filter(None, shape)) * dtype.itemsize >= 1 << 62:
            raise MemoryError
        if isinstance(device, Accelerator):
            memory = device.allocate(max(nbytes, 1))
            if RECORDER.get():  # what fills it waits for a run, and it may be read before
                device.zero(memory.address, nbytes)
            return whole_of(memory, shape, dtype)
        if nbytes < _PAGE:
            return np.zeros(shape, dtype)
        padded = np.zeros(nbytes + _CACHE_LINE, np.uint8)
        return np.ndarray(shape, dtype, padded, -address_of(padded) % _CACHE_LINE)
    except MemoryError:
        why = f"{device} is out of memory: an array of shape {shape} needs {nbytes:,} bytes"
        raise DeviceError(why, caller_span(), "free other arrays, or work in smaller pieces") from None


def accelerator_of(view: View) -> Accelerator | None:
    return view.memory.device if isinstance(view, DeviceView) else None


def address_of(view: View) -> int:
    """The field that C extensions read. `__array_interface__` would take five times as long."""
    return _word_at(id(view) + _DATA_OFFSET).value


def as_value(argument: Any) -> Any:
    """A view or a scalar as a runner takes it."""
    return address_of(argument) if type(argument) is DeviceView else argument


def byte_range(view: View) -> tuple[int, int]:
    return protocol.byte_range(address_of(view), view.shape, view.strides, view.itemsize)


def overlap(one: View, other: View) -> bool:
    if isinstance(one, DeviceView) is not isinstance(other, DeviceView):
        return False
    try:
        return bool(np.shares_memory(one, other, _MOST_OVERLAP_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def layout_of(view: View, *, exact: bool) -> ArrayLayout:
    """Unless `exact`, the layout holds for every array with the same dtype, shape, strides and flags."""
    if exact:
        return ArrayLayout(view.shape, view.strides, math.gcd(address_of(view), 16))
    return ArrayLayout(view.shape, view.strides, view.itemsize if view.flags.aligned else 1)


def is_writable(view: View) -> bool:
    return bool(view.flags.num & _WRITEABLE)


def advice_to_write(read_only: View) -> str:
    if read_only.ndim == 0:
        return "an element is a copy: to write to the array itself, take the view `array[i, ...]`"
    return "use a copy, such as np.array(array) or sb.asarray(array, copy=True)"


def is_broadcast(view: View) -> bool:
    """Whether an axis repeats one element."""
    axes = zip(view.shape, view.strides, strict=True)
    return view.size > 0 and any(stride == 0 and extent > 1 for extent, stride in axes)


def as_arguments(values: Iterable[Any]) -> tuple[Any, ...]:
    """Views and scalars as a program's parameters take them. A complex scalar becomes two."""
    arguments: list[Any] = []
    for value in values:
        if isinstance(value, complex | np.complex64):
            arguments += value.real, value.imag
        else:
            arguments.append(as_parts(value) if isinstance(value, np.ndarray) else value)
    return tuple(arguments)


def as_bits(view: View) -> View:
    """As unsigned integers. A complex view gains the axis of its parts."""
    view = as_parts(view)
    return view.view(f"u{view.itemsize}")


def as_moved(view: View) -> View:
    """For a kernel that only moves elements: one compiled form serves all real types of a size."""
    return view if view.dtype.kind == "c" else as_bits(view)


def as_given(buffer: Buffer, view: View) -> View:
    """A launch's argument as its user sees it, which undoes `as_parts`."""
    return view.view(buffer.element_type.dtype)[..., 0] if buffer.is_complex else view


def pattern_of(scalar: Any) -> int:
    """A scalar's bits, for messages."""
    return int.from_bytes(np.asarray(scalar).tobytes(), "little")


_type_of_dtype = functools.lru_cache(maxsize=128)(type_of_dtype)  # `dtype.name` is slow


def element_type(dtype: np.dtype[Any], what: str = "the array") -> Type:
    """The type for a dtype, or else an error about `what`."""
    if type_ := _type_of_dtype(dtype):
        return type_
    if not dtype.isnative and not dtype.names:
        why = f"{what} is byte-swapped (dtype {dtype.str})"
        fix = 'convert it with `.astype(array.dtype.newbyteorder("="))`'
    else:
        why = f"{what} has dtype {dtype}, which samebits does not have"
        kind = "f" if dtype.kind == "V" and not dtype.names else dtype.kind  # as for ml_dtypes' 8-bit floats
        fix = {
            "c": "convert it with `.astype(np.complex128)`",
            "V": "NumPy's functions and primitives take no structured array: pass a field, as in array['x']",
            **dict.fromkeys("OSU", "convert it to numbers, or leave a field out as in array[['x', 'v']]"),
            "M": "pass `.view(np.int64)`",
            "m": "pass `.view(np.int64)`",
        }.get(kind, "convert it with `.astype` to bool, an integer type, a float type, c64 or c128")
    raise LaunchError(why, caller_span(), fix)


def without_repeats(view: View) -> View:
    """With one element along each axis that is broadcast."""
    return view[(*(slice(None if stride else 1) for stride in view.strides), ...)]
