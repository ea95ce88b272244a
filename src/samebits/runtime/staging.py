"""Copy a launch's host arrays to an accelerator, and the written ones back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from samebits.backends.protocol import Accelerator
from samebits.runtime import views
from samebits.runtime.views import View


@contextmanager
def staged(
    device: Accelerator, arguments: Sequence[Any], written: Sequence[bool]
) -> Iterator[tuple[Any, ...]]:
    """The arguments with a device view for each host array. Arrays that overlap still do so."""
    hosts = {
        position: item
        for position, item in enumerate(arguments)
        if isinstance(item, np.ndarray) and not views.accelerator_of(item)
    }
    copies = {position: _packed(device, host) for position, host in hosts.items() if host.size == 0}
    for cluster in clusters({position: host for position, host in hosts.items() if host.size}):
        first, *others = members = [hosts[position] for position in cluster]
        if others or not _is_better_packed(first):
            copies.update(zip(cluster, _mirror(device, members), strict=True))
        else:
            copies[cluster[0]] = _packed(device, first)

    yield tuple(copies.get(position, item) for position, item in enumerate(arguments))

    for position, host in hosts.items():
        if written[position] and host.size:
            _copy_back(device, host, copies[position])
    device.synchronize()  # last, so that a fault leaves the arrays as it does on the host


def upload_into(device: Accelerator, target: View, host: View) -> None:
    """Fill a C-contiguous device view from a host array of the same size and type."""
    packed = np.asarray(host, order="C")
    device.upload(views.address_of(target), views.address_of(packed), packed.nbytes)


def _packed(device: Accelerator, host: View) -> View:
    copy = views.allocate(device, host.shape, host.dtype)
    upload_into(device, copy, host)
    return copy


def clusters(hosts: dict[int, View]) -> list[list[int]]:
    """The positions, gathered wherever their address ranges overlap."""
    clusters: list[list[int]] = []
    end = 0
    for (low, high), position in sorted((views.byte_range(host), key) for key, host in hosts.items()):
        if low >= end:
            clusters.append([])
        clusters[-1].append(position)
        end = max(end, high)
    return clusters


def _is_better_packed(host: View) -> bool:
    """Whether most of the view's range is gaps, and no two of its elements can share a byte."""
    reach = host.itemsize
    for stride, extent in sorted(zip(map(abs, host.strides), host.shape, strict=True)):
        if extent > 1 and stride < reach:
            return False
        reach += (extent - 1) * stride
    return reach > 2 * host.nbytes


def _mirror(device: Accelerator, hosts: Sequence[View]) -> list[View]:
    """Copy the whole range that the views cover, and lay the same views over the copy."""
    lows, highs = zip(*map(views.byte_range, hosts), strict=True)
    low, high = min(lows), max(highs)
    padding = low % 16  # keeps each element as aligned as it was
    memory = device.allocate(padding + high - low)
    device.upload(memory.address + padding, low, high - low)
    shift = memory.address + padding - low
    return [
        views.view_at(views.address_of(host) + shift, host.shape, host.strides, host.dtype, memory)
        for host in hosts
    ]


def _copy_back(device: Accelerator, host: View, copy: View) -> None:
    """Write the view's own elements only: the bytes between them may be another thread's."""
    low, high = views.byte_range(copy)
    if host.flags.forc and host.strides == copy.strides:
        device.download(views.address_of(host), low, high - low)
        return
    image = np.empty(high - low, np.uint8)
    device.download(views.address_of(image), low, high - low)
    host[...] = np.ndarray(copy.shape, copy.dtype, image, views.address_of(copy) - low, copy.strides)
