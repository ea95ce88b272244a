"""Copy a launch's arguments to the host, so that arrays which share bytes still do, and compare copies."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from samebits.runtime import staging, structured, views
from samebits.runtime.views import View


def overlapping(arguments: Sequence[Any]) -> list[list[int]]:
    """The positions of the arrays that are not empty, gathered wherever their address ranges overlap."""
    by_device: dict[object, dict[int, View]] = {}
    for position, item in enumerate(arguments):
        if isinstance(item, np.ndarray) and item.size:
            by_device.setdefault(views.accelerator_of(item), {})[position] = item
    return [cluster for arrays in by_device.values() for cluster in staging.clusters(arrays)]


def copy_arguments(arguments: Sequence[Any], written: Collection[int] | None = None) -> tuple[Any, ...]:
    """Host copies of views on any device, with the same strides and overlaps. Anything else is passed on.

    Given the positions that will be `written`, host arrays that those cannot reach are not copied.
    """
    copies = [
        np.empty(item.shape, item.dtype) if isinstance(item, np.ndarray) and not item.size else item
        for item in arguments
    ]
    for cluster in overlapping(arguments):
        members = [arguments[position] for position in cluster]
        if written is None or any(at in written for at in cluster) or views.accelerator_of(members[0]):
            for position, copy in zip(cluster, _copy_together(members), strict=True):
                copies[position] = copy
    return tuple(copies)


def _copy_together(members: list[View]) -> list[View]:
    lows, highs = zip(*map(views.byte_range, members), strict=True)
    low, high = min(lows), max(highs)
    padding = low % 16  # keeps each element as aligned as it was
    image = np.zeros(padding + high - low, np.uint8)
    copies: list[View] = [
        np.ndarray(view.shape, view.dtype, image, views.address_of(view) - low + padding, view.strides)
        for view in members
    ]
    if device := views.accelerator_of(members[0]):
        device.download(views.address_of(image) + padding, low, high - low)
    else:
        for copy, view in zip(copies, members, strict=True):
            for target, source in zip(*map(structured.leaves_of, (copy, view)), strict=True):
                views.as_bits(target)[...] = views.as_bits(source)
    return copies


def differing(one: View, other: View) -> View:
    """Where the elements' bits differ."""
    differs = views.as_bits(one) != views.as_bits(other)
    return np.asarray(differs.any(axis=-1) if one.dtype.kind == "c" else differs)


def first_difference(one: View, other: View) -> tuple[tuple[int, ...], int]:
    """The index of the first element whose bits differ, if any do, and how many do."""
    differs = differing(one, other)
    count = int(np.count_nonzero(differs))
    return tuple(map(int, np.unravel_index(differs.argmax(), differs.shape))) if count else (), count
