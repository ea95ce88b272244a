"""Put what each rank holds a copy of into words, so that the ranks' agreement covers it."""

from __future__ import annotations

import functools
import hashlib
import math
from typing import Any

import numpy as np

from samebits.backends.protocol import Device
from samebits.dist import kernels
from samebits.dist.team import DETAILS
from samebits.ir.nodes import Program
from samebits.ir.printer import print_program
from samebits.runtime import copying, creation, devices, views
from samebits.runtime.array import Array
from samebits.runtime.launch import handled_by
from samebits.runtime.views import View

_MOST_HASHED_BYTES = 1 << 14  # beyond this, a kernel is quicker
_HOST_STRIP, _GPU_STRIP = 1 << 14, 16  # words for each thread


def mention(name: str, value: Any, device: Device) -> str:
    """A part of an intent that differs between ranks if a scalar's or a view's bits do."""
    if isinstance(value, np.ndarray):
        shown = f"has the checksum {_checksum(value, device)}"
    elif value != value:
        shown = f"is nan [{views.pattern_of(value):#x}]"
    else:
        shown = f"is {value.item() if isinstance(value, np.generic) else value!r}"
    return f"{DETAILS}`{name}` {shown}"


@functools.lru_cache(maxsize=256)
def mention_code(program: Program) -> str:
    digest = hashlib.sha256(print_program(program).encode(errors="surrogatepass")).hexdigest()[:12]
    return f"{DETAILS}the kernel, with its constants and all that it captures, has the checksum {digest}"


def _checksum(view: View, device: Device) -> str:
    """It depends neither on the order of the elements in memory, nor on the device that holds them."""
    if views.is_broadcast(view):
        view = views.without_repeats(view)
    if view.nbytes <= _MOST_HASHED_BYTES:
        return hashlib.sha256(copying.to_host(view).tobytes()).hexdigest()[:16]
    is_fast_host = device.on_host and not device.capabilities.interprets
    device = views.accelerator_of(view) or (device if is_fast_host else devices.device("cpu"))
    with handled_by(None):
        packed = view if view.flags.c_contiguous else copying.copy_of(view, view.dtype, device)
        words = packed.reshape(-1).view(f"u{math.gcd(view.nbytes, 8)}")
        strip, group_size = (_HOST_STRIP, 1) if device.on_host else (_GPU_STRIP, None)
        total = creation.zeros(1, np.uint64, device=device)
        given, threads = (Array(words, device.name), strip, total), -(-words.size // strip)
        kernels.checksum.launch(*given, threads=threads, group_size=group_size, device=device)
        return f"{total.item():016x}"
