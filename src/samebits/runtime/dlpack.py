"""Exchange views with other libraries through DLPack, without copies."""

from __future__ import annotations

import ctypes
import sys
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from samebits.backends.protocol import Accelerator
from samebits.device_kinds import KINDS, kind_of
from samebits.errors import DeviceError, LaunchError
from samebits.ir.types import BF16, Type
from samebits.runtime import devices, views
from samebits.runtime.views import View
from samebits.source import caller_span

CPU, CUDA_PINNED = 1, 3  # the types of device whose memory the host can read

_VERSION = (1, 0)
_READ_ONLY_FLAG, _COPIED_FLAG = 1, 2
_NO_ORDERING = -1  # as a consumer's stream
_LEGACY_STREAM = 1
# Their arrays are immutable, which their capsules do not say.
_IMMUTABLE_LIBRARIES = ("jax", "jaxlib", "tensorflow")


def _code_of(type_: Type) -> int:
    return 4 if type_ is BF16 else {"i": 0, "u": 1, "f": 2, "h": 2, "c": 5, "b": 6}[type_.kind]


_TYPES = {(_code_of(type_), 8 * type_.size, 1): type_ for type_ in Type}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


@dataclass
class _LegacyTensor:
    """Before version 1, a capsule had no place for flags."""

    tensor: _Tensor
    flags: int = 0


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _open(capsule: object) -> _VersionedTensor | _LegacyTensor:
    name = _capsule_name(capsule)
    if name == b"dltensor":
        return _LegacyTensor(_Tensor.from_address(_capsule_pointer(capsule, name)))
    versioned = _VersionedTensor.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
    if versioned.major != _VERSION[0]:
        raise BufferError(f"it uses version {versioned.major} of DLPack")
    return versioned


def device_of(view: View) -> tuple[int, int]:
    device = views.accelerator_of(view)
    return (kind_of(device.name).dlpack_types[0], device.ordinal) if device else (CPU, 0)


def export(view: View, stream: int | None, max_version: tuple[int, int] | None, is_copy: bool) -> object:
    """NumPy makes the capsule and so looks after its lifetime; only the type and device are ours."""
    capsule = views.as_moved(view).__dlpack__(max_version=max_version)
    managed = _open(capsule)
    if is_copy:
        managed.flags |= _COPIED_FLAG
    tensor = managed.tensor
    tensor.code = _code_of(views.element_type(view.dtype))
    tensor.device_type, tensor.device_id = device_of(view)
    if isinstance(view, views.DeviceView):
        view.memory.device.lend(view.memory, None if stream == _NO_ORDERING else stream or _LEGACY_STREAM)
    return capsule


def view_of(foreign: Any, what: str) -> View:
    """A view of another library's array, ordered after the work that the library has queued on it."""
    if hasattr(foreign, "is_neg") and foreign.is_neg():  # PyTorch would export the memory as it is
        raise LaunchError(
            f"{what} is negated, but its memory is not", caller_span(), "pass its `.resolve_neg()`"
        )
    if hasattr(foreign, "is_conj") and foreign.is_conj():
        why = f"{what} is conjugated, but its memory is not"
        raise LaunchError(why, caller_span(), "pass its `.resolve_conj()`")
    try:
        device = _accelerator_for(*foreign.__dlpack_device__(), what=what)
        stream = {"stream": device.stream} if device else {}
        with _on_its_gpu(foreign) if device else nullcontext():
            try:
                capsule = foreign.__dlpack__(max_version=_VERSION, **stream)
            except TypeError:  # how the standard has a producer say that it is older than version 1
                capsule = foreign.__dlpack__(**stream)
        managed = _open(capsule)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        fix = "pass a plain, dense array; for a PyTorch tensor that requires grad, its `.detach()`"
        raise LaunchError(f"{what} cannot be shared through DLPack: {error}", caller_span(), fix) from error

    tensor = managed.tensor
    type_ = _TYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if type_ is None:
        why = f"{what} has dtype {getattr(foreign, 'dtype', 'unknown')}, which samebits does not have"
        raise LaunchError(
            why, caller_span(), "convert it to bool, an integer type, a float type, c64 or c128"
        )
    shape = tuple(tensor.shape[: tensor.ndim])
    if 0 in shape:  # the address may be null
        return views.allocate(device, shape, type_.dtype) if device else np.empty(shape, type_.dtype)
    strides = tuple(step * type_.size for step in tensor.strides[: tensor.ndim]) if tensor.strides else None
    library = type(foreign).__module__.partition(".")[0]
    # What is written to a copy would be lost.
    writable = not managed.flags & (_READ_ONLY_FLAG | _COPIED_FLAG) and library not in _IMMUTABLE_LIBRARIES
    address = tensor.data + tensor.byte_offset
    # The capsule is kept and not renamed, so its own destructor gives the memory back.
    owner = device.borrow(address, capsule) if device else capsule
    return views.view_at(address, shape, strides, type_.dtype, owner, writable)


def _on_its_gpu(foreign: Any) -> Any:
    """A context in which the array's GPU is its library's current one, whose stream an export orders."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(foreign, torch.Tensor):
        return torch.cuda.device(foreign.device)
    return foreign.device if cupy and isinstance(foreign, cupy.ndarray) else nullcontext()


def _accelerator_for(code: int, ordinal: int, *, what: str) -> Accelerator | None:
    if code in (CPU, CUDA_PINNED):
        return None
    for name, kind in KINDS.items():
        if code in kind.dlpack_types:
            return devices.gpu(name, ordinal)
    why = f"{what} is on a device that samebits does not support (DLPack device type {int(code)})"
    raise DeviceError(why, caller_span(), "move it to the CPU or to an NVIDIA GPU")
