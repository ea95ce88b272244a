"""The CUDA driver: loading it, its errors, and a device's context."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

from samebits.backends.gpu.forks import ForkGuard
from samebits.errors import DeviceError
from samebits.source import caller_span

OUT_OF_MEMORY = 2
OTHER_DEVICE = 'use device="cpu", which gives the same bits'

_ILLEGAL_ACCESSES = (700, 716, 717)  # an illegal address, a misaligned one, one in the wrong space
_OLDEST_VERSION = (12, 0)

forks = ForkGuard("CUDA")


@functools.cache
def api() -> Any:
    """`cuda.bindings.driver`, initialised."""
    try:
        from cuda.bindings import driver
    except ImportError:
        why = "the cuda device needs the package cuda-bindings, which is not installed"
        raise DeviceError(why, caller_span(), f"pip install 'samebits[cuda]', or {OTHER_DEVICE}") from None
    try:
        (status,) = driver.cuInit(0)
    except Exception as error:  # its class depends on the version of the bindings
        why = "no CUDA GPU is usable: NVIDIA's driver was not found, or is older than CUDA 12.0"
        fix = f"install a current driver on a machine with an NVIDIA GPU, or {OTHER_DEVICE}"
        raise DeviceError(why, caller_span(), fix) from error
    if status:
        fix = f'check `nvidia-smi` and CUDA_VISIBLE_DEVICES, start workers with "spawn", or {OTHER_DEVICE}'
        raise DeviceError(f"no CUDA GPU is usable: the driver says {status.name}", caller_span(), fix)
    forks.start()
    if (found := version(driver)) < _OLDEST_VERSION:
        why = f"no CUDA GPU is usable: the driver is for CUDA {found[0]}.{found[1]}, not 12.0 or later"
        raise DeviceError(why, caller_span(), f"update NVIDIA's driver, or {OTHER_DEVICE}")
    return driver


def version(driver: Any) -> tuple[int, int]:
    """The latest version of CUDA that the installed driver implements. The bindings may be of another."""
    major, rest = divmod(checked(driver.cuDriverGetVersion()), 1000)
    return major, rest // 10


def checked(outcome: tuple[Any, ...]) -> Any:
    """The value, if any, that a driver call returned after its status."""
    status = outcome[0]
    if not status:
        return outcome[-1]
    fix = "check the GPU and its driver with `nvidia-smi`, and restart Python"
    if status == OUT_OF_MEMORY:
        fix = "free arrays on the GPU, other libraries' too, or work in smaller pieces"
    elif status in _ILLEGAL_ACCESSES:
        fix = 'restart Python, and run without bounds="unchecked" to find the index at fault'
    raise DeviceError(f"the CUDA driver failed with {status.name}", caller_span(), fix)


def device_count() -> int:
    forks.refuse_child()
    return int(checked(api().cuDeviceGetCount()))


def ordinal_at(address: int) -> int:
    """The number of the GPU that an address belongs to."""
    forks.refuse_child()
    attribute, ordinal = api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, ctypes.c_int()
    if status := _pointer_query()(ctypes.byref(ordinal), int(attribute), address):
        said = api().CUresult(status).name
        why = f"the address {address:#x} is in no GPU's memory: the driver says {said}"
        raise DeviceError(why, caller_span(), "pass an array on a GPU that has not been freed")
    return ordinal.value


@functools.cache
def _pointer_query() -> Any:
    """The driver's own `cuPointerGetAttribute`, since cuda-bindings 13.2 to 13.4 always answer GPU 0."""
    major, minor = _OLDEST_VERSION
    status, function, _ = api().cuGetProcAddress(b"cuPointerGetAttribute", 1000 * major + 10 * minor, 0)
    signature = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint64)
    return signature(checked((status, function)))


class Context:
    """A device's primary context, which PyTorch, CuPy and JAX use too."""

    def __init__(self, ordinal: int) -> None:
        self.api = api()
        self.ordinal = ordinal
        self.handle = checked(self.api.cuDevicePrimaryCtxRetain(checked(self.api.cuDeviceGet(ordinal))))
        self._address = int(self.handle)

    def call(self, function: Any, *args: Any) -> Any:
        return checked(self.attempt(function, *args))

    def attempt(self, function: Any, *args: Any) -> Any:
        """Call the driver with this context current, leaving other libraries' current device as it was."""
        forks.refuse_child()
        previous = checked(self.api.cuCtxGetCurrent())
        if int(previous) == self._address:
            return function(*args)
        checked(self.api.cuCtxSetCurrent(self.handle))
        try:
            return function(*args)
        finally:
            if int(previous) or self.ordinal:  # to them, no context means device 0
                self.api.cuCtxSetCurrent(previous)
