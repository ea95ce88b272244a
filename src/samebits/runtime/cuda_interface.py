"""Views of GPU arrays that have `__cuda_array_interface__` and no DLPack, such as Numba's and PyCUDA's."""

from __future__ import annotations

from typing import Any

import numpy as np

from samebits.errors import LaunchError
from samebits.interchange import CUDA_INTERFACE
from samebits.runtime import devices, views
from samebits.runtime.views import View
from samebits.source import caller_span


def view_of(foreign: Any, what: str) -> View:
    """It is ordered after the work on the stream that the interface names."""
    from samebits.backends.cuda import driver

    try:
        interface = getattr(foreign, CUDA_INTERFACE)
        shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
        address, is_read_only = interface["data"]
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        why = f"{what} cannot be shared through `{CUDA_INTERFACE}`: {error!r}"
        raise LaunchError(why, caller_span(), "pass a plain, dense array on a GPU") from error
    if interface.get("mask") is not None:
        fix = "pass its data and its mask as two arrays"
        raise LaunchError(f"{what} is a masked array, and its mask would be ignored", caller_span(), fix)
    views.element_type(dtype, what)
    ordinal = driver.ordinal_at(address) if address else 0  # an empty array's address is null
    device = devices.gpu("cuda", ordinal)
    if 0 in shape:
        return views.allocate(device, shape, dtype)
    strides = None if interface.get("strides") is None else tuple(interface["strides"])
    memory = device.borrow(address, foreign, interface.get("stream"))
    return views.view_at(address, shape, strides, dtype, memory, not is_read_only)
