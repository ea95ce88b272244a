"""PyTorch's and CuPy's arrays in warm calls, which neither export them by DLPack nor wait for the GPU.

These libraries say on which stream they work, so samebits' stream can be ordered after it before a call, and
it after samebits' afterwards. Their default stream needs neither step, since CUDA orders it with ours.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from samebits.backends.protocol import Accelerator, Device
from samebits.ir.types import BF16
from samebits.runtime import devices, views
from samebits.runtime.launch import HANDLER

_DEFAULT_STREAM = 0


class Description(NamedTuple):
    """What stands for an array in a summary. A key of None, which no warm call has, leads to a full check."""

    key: Hashable
    value: Any  # as a runner takes it
    stream: int = _DEFAULT_STREAM


_UNUSUAL = Description(None, None)
_described = functools.partial(tuple.__new__, Description)  # half the cost of its constructor


def describe_tensor(tensor: Any) -> Description:
    if HANDLER.get() or tensor.requires_grad or tensor.is_neg() or tensor.is_conj():
        return _UNUSUAL
    try:
        address, shape, steps, dtype = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
    except RuntimeError:  # it is sparse or nested, or has no memory
        return _UNUSUAL
    if tensor.is_cuda:
        ordinal = tensor.get_device()
        stream = sys.modules["torch"]._C._cuda_getCurrentRawStream(ordinal)
        return _on_a_gpu((dtype, shape, steps, address % 16), address, ordinal, stream)
    if not (tensor.is_cpu and address) or (element := _numpy_dtype(dtype)) is None:
        return _UNUSUAL
    # Not `.numpy()`, after which the tensor could never be resized.
    view = views.unowned(address, shape, [step * element.itemsize for step in steps], element)
    return _described(((dtype, shape, steps, address % element.itemsize), view, _DEFAULT_STREAM))


def describe_cupy_array(array: Any) -> Description:
    if HANDLER.get():
        return _UNUSUAL
    memory = array.data
    address, ordinal = memory.ptr, memory.device_id
    stream = sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr
    return _on_a_gpu((array.dtype, array.shape, array.strides, address % 16), address, ordinal, stream)


def _on_a_gpu(layout: Hashable, address: int, ordinal: int, stream: int) -> Description:
    if stream != _DEFAULT_STREAM:
        (gpu := devices.gpu("cuda", ordinal)).order(stream, gpu.stream)
    return _described(((layout, ordinal, stream), address, stream))


@functools.cache
def _numpy_dtype(dtype: Any) -> np.dtype[Any] | None:
    name = str(dtype).removeprefix("torch.")
    return BF16.dtype if name == "bfloat16" else np.dtype(name) if name in np.sctypeDict else None


_DESCRIBERS: dict[tuple[str, str], Callable[[Any], Description]] = {
    ("torch", "Tensor"): describe_tensor,
    ("cupy", "ndarray"): describe_cupy_array,
}


def describer_of(kind: type) -> Callable[[Any], Description] | None:
    return _DESCRIBERS.get((kind.__module__, kind.__name__))


def among(leaves: Iterable[Any]) -> list[Description]:
    return [describe(leaf) for leaf in leaves if (describe := describer_of(type(leaf)))]


def can_be_warm(leaves: Iterable[Any]) -> bool:
    return all(each.key is not None for each in among(leaves))


def farewell(device: Device, leaves: Iterable[Any], *, may_fault: bool = True) -> Callable[[], None] | None:
    """What must follow each warm call on arrays like these, if anything.

    Their library would go on with the results of a launch that has faulted, so such a launch is waited for.
    """
    streams = {each.stream for each in among(leaves)}
    if not streams or not isinstance(device, Accelerator):
        return None
    streams.discard(_DEFAULT_STREAM)
    if not streams:
        return device.raise_faults if may_fault else None

    def hand_back() -> None:
        for stream in streams:
            device.order(device.stream, stream)
        if may_fault:
            device.raise_faults()

    return hand_back
