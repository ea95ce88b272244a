"""A tape that is ready to run on a device, for one layout of its arguments."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from samebits.backends.protocol import Device, Origin
from samebits.runtime import views
from samebits.runtime.replay.routine import Routine
from samebits.runtime.views import View, view_in
from samebits.source import Span, caller_frame
from samebits.tape.buffers.memory import CACHE_WAY, Allocation, Place, lay_out
from samebits.tape.codegen.launching import Launcher
from samebits.tape.compiler import schedule_for
from samebits.tape.fusion.options import Options
from samebits.tape.ir.nodes import Node, Tape
from samebits.tape.printer import describe

_BYTES = np.dtype(np.uint8)
_STAGGER = 7 * 64  # bytes
_WORTH_ALIGNING = 1 << 17  # bytes

_pauses: list[None] = []  # not empty while the collector is off on account of planning


@contextmanager
def _without_collection() -> Iterator[None]:
    """Planning makes millions of objects that all stay alive, and looking through them doubles its time."""
    if not gc.isenabled():
        yield
        return
    try:
        _pauses.append(None)
        gc.disable()
        yield
    finally:
        _resume_collection()


def _resume_collection() -> None:
    if _pauses:
        gc.enable()
        _pauses.clear()


os.register_at_fork(after_in_child=_resume_collection)  # the thread that was planning is gone


class Executable:
    """`samples` has a view on the device, or else a scalar, for each input.

    `updates` says which outputs replace which inputs; such an input overlaps no other. Unless `fused`, each
    operation has a kernel of its own. `kernels` counts the launches, with a loop's body once, and
    `programs` the distinct kernels among them.
    """

    @_without_collection()
    def __init__(
        self,
        tape: Tape,
        device: Device,
        samples: Sequence[Any],
        updates: Mapping[int, int] | None = None,
        *,
        fused: bool = True,
    ) -> None:
        updates = updates or {}
        arrays = [position for position, sample in enumerate(samples) if isinstance(sample, np.ndarray)]
        scalars = [position for position, sample in enumerate(samples) if not isinstance(sample, np.ndarray)]
        options = Options(device.capabilities, fused)

        given: list[Any] = [node.type for node in tape.inputs]
        rows: dict[Allocation, View] = {}
        places = {}
        for position, view in zip(arrays, _apart(device, [samples[at] for at in arrays]), strict=True):
            given[position], places[position] = view, _place_of(tape.inputs[position], view, rows)
        homes, self._allocators = [], []
        for position, output in enumerate(tape.outputs):
            if position not in updates:
                self._allocators.append(_allocator(device, output, position))
                given.append(self._allocators[-1]())
            homes.append(
                places[updates[position]] if position in updates else _place_of(output, given[-1], rows)
            )
        schedule = schedule_for(tape, scalars, list(places.values()), homes, options)
        items = schedule.items

        offsets, size = lay_out(allocation for allocation in schedule.allocations if allocation not in rows)
        slab = views.allocate(device, (size,), _BYTES)
        for allocation, offset in offsets.items():
            rows[allocation] = slab[offset : offset + allocation.nbytes].view(allocation.type.dtype)
        frame = caller_frame()
        launcher = Launcher(device, items, rows, schedule.checks, (frame.f_code, frame.f_lasti))
        body = launcher.body(items)
        scratch = [slab, *launcher.scratch.blocks]
        self._routine = Routine(device, body, given, scratch=scratch)

        self.kernels = len(launcher.launches)
        self.programs = len({id(launch.program) for launch in launcher.launches})
        self.temporary_bytes = sum(block.nbytes for block in scratch)
        self.text: Callable[[Mapping[Span, str]], str] = partial(describe, schedule, launcher.counts)

    def run(self, arguments: Sequence[Any], origin: Origin) -> list[View]:
        """The outputs that replace no input. Arguments must be laid out like the samples."""
        results = []
        for allocate in self._allocators:  # quicker than a comprehension
            results.append(allocate())
        self._routine.run([*arguments, *results], origin)
        return results


def _allocator(device: Device, node: Node, position: int) -> Callable[[], View]:
    shape, dtype, nbytes = node.shape, node.type.dtype, node.size * node.type.size
    if not device.on_host or nbytes >= 1 << 32:
        return partial(views.allocate, device, shape, dtype)
    if nbytes < _WORTH_ALIGNING:
        return partial(np.empty, shape, dtype)

    start = -(1 + position) * _STAGGER  # apart in the cache from each other, and from NumPy's own arrays

    def aligned() -> View:
        padded = np.empty(nbytes + CACHE_WAY, _BYTES)
        return np.ndarray(shape, dtype, padded, (start - views.address_of(padded)) % CACHE_WAY)

    return aligned


def _apart(device: Device, samples: Sequence[View]) -> list[View]:
    """Views like these that share no memory, since a routine tells its arrays apart by their addresses."""
    taken: list[tuple[int, int]] = []
    apart = []
    for sample in samples:
        if sample.size:
            low, high = views.byte_range(sample)
            if any(low < stop and start < high for start, stop in taken):
                room = views.allocate(device, (high - low + 32,), _BYTES)
                offset = views.address_of(sample) - low + (low - views.address_of(room)) % 16
                sample = view_in(room, offset, sample.shape, sample.strides, sample.dtype)
            taken.append(views.byte_range(sample))
        apart.append(sample)
    return apart


def _place_of(node: Node, view: View, rows: dict[Allocation, View]) -> Place:
    """Also notes the row of elements that the view spans."""
    size, address = view.itemsize, views.address_of(view)
    low, high = views.byte_range(view) if view.size else (address, address)
    allocation = Allocation(node.type, (high - low) // size)
    rows[allocation] = view_in(view, low - address, (allocation.size,), None, node.type.dtype)
    strides = tuple(
        stride // size * (extent > 1) for stride, extent in zip(view.strides, view.shape, strict=True)
    )
    return Place(allocation, (address - low) // size, strides, view.shape)
