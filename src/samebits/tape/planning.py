"""Make a tape's plan: schedule it, lay out its temporaries, and write its launches."""

from __future__ import annotations

from functools import partial

import numpy as np

from samebits.backends.protocol import Accelerator, Device, Memory
from samebits.precedents import is_rehearsal
from samebits.runtime import views
from samebits.runtime.views import View, view_in
from samebits.tape.buffers.memory import Allocation, Place, lay_out
from samebits.tape.buffers.schedule import Schedule
from samebits.tape.caching.requests import Request, TapePlan
from samebits.tape.codegen.launching import Launcher, bound_templates
from samebits.tape.compiler import schedule_for
from samebits.tape.fusion.options import Options
from samebits.tape.ir.nodes import Node
from samebits.tape.printer import describe
from samebits.tape.transforms.complex_lowering import lower_complex

_BYTES = np.dtype(np.uint8)
_UNMAPPED = 1 << 57  # where a rehearsal's slab lies, since it never runs


def plan_for(request: Request) -> TapePlan:
    (schedule, rows), device = _scheduled(request), request.device
    offsets, size = lay_out(allocation for allocation in schedule.allocations if allocation not in rows)
    slab = _slab(device, size)
    for allocation, offset in offsets.items():
        rows[allocation] = slab[offset : offset + allocation.nbytes].view(allocation.type.dtype)
    launcher = Launcher(device, schedule.items, rows, schedule.checks, request.origin)
    body = launcher.body(schedule.items)
    return TapePlan(
        body,
        [slab, *launcher.scratch.blocks],
        len(launcher.launches),
        len({id(launch.program) for launch in launcher.launches}),
        partial(describe, schedule, launcher.counts),
    )


def note_numbers(request: Request) -> None:
    """Plan only so far that a later plan sees which of its templates' numbers have changed."""
    bound_templates(_scheduled(request)[0].items, request.device)


def _slab(device: Device, size: int) -> View:
    if not is_rehearsal():
        return views.allocate(device, (size,), _BYTES)
    owner = Memory(device, _UNMAPPED) if isinstance(device, Accelerator) else None
    return views.view_at(_UNMAPPED, (size,), None, _BYTES, owner)


def _scheduled(request: Request) -> tuple[Schedule, dict[Allocation, View]]:
    """With the rows of the given arrays."""
    tape, device, given, updates, fused, _ = request
    tape = lower_complex(tape)
    given = [views.as_parts(each) if isinstance(each, np.ndarray) else each for each in given]
    rows: dict[Allocation, View] = {}
    new = [output for position, output in enumerate(tape.outputs) if position not in updates]
    places = {
        position: _place_of(node, view, rows)
        for position, (node, view) in enumerate(zip((*tape.inputs, *new), given, strict=True))
        if isinstance(view, np.ndarray)
    }
    results = iter([places.pop(position) for position in range(len(tape.inputs), len(given))])
    homes = [places[updates[at]] if at in updates else next(results) for at in range(len(tape.outputs))]
    scalars = [position for position in range(len(tape.inputs)) if position not in places]
    options = Options(device.capabilities, fused)
    return schedule_for(tape, scalars, list(places.values()), homes, options), rows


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
