"""A tape that is ready to run on a device, for one layout of its arguments."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from samebits.backends.protocol import Device, Origin
from samebits.backends.script import Branch, Repeat, RepeatWhile
from samebits.garbage import without_collection
from samebits.runtime import views
from samebits.runtime.array import Array, maker_of_results
from samebits.runtime.replay.routine import Routine
from samebits.runtime.replay.scratch import note_scratch
from samebits.runtime.views import View, view_in
from samebits.source import Span, caller_origin
from samebits.tape.buffers.memory import ALIGNMENT, CACHE_WAY
from samebits.tape.caching.entries import cached_plan
from samebits.tape.caching.requests import Request, TapePlan
from samebits.tape.ir.nodes import Node, Tape

_BYTES = np.dtype(np.uint8)
_STAGGER = 7 * 64  # bytes
_WORTH_ALIGNING = 1 << 17  # bytes


class Executable:
    """`samples` has a view on the device, or else a scalar, for each input.

    `updates` says which outputs replace which inputs; such an input overlaps no other. Unless `fused`, each
    operation has a kernel of its own. `kernels` counts the launches, with a loop's body once, and
    `programs` the distinct kernels among them.
    """

    @without_collection()
    def __init__(
        self,
        tape: Tape,
        device: Device,
        samples: Sequence[Any],
        updates: Mapping[int, int] | None = None,
        *,
        fused: bool = True,
    ) -> None:
        self._tape, self._device, self._updates, self._fused = tape, device, updates or {}, fused
        self._allocators = [
            _allocator(device, output, position)
            for position, output in enumerate(tape.outputs)
            if position not in self._updates
        ]
        request = self._request(samples)
        body, scratch, self.kernels, self.programs, self._text = cached_plan(request, _plan_for)
        self._routine = Routine(device, body, request.given, scratch=scratch)
        self.temporary_bytes = sum(block.nbytes for block in scratch)

    def _request(self, samples: Sequence[Any]) -> Request:
        arrays = iter(_apart(self._device, [each for each in samples if isinstance(each, np.ndarray)]))
        inputs = [
            next(arrays) if isinstance(sample, np.ndarray) else node.type
            for node, sample in zip(self._tape.inputs, samples, strict=True)
        ]
        given = [*inputs, *(allocate() for allocate in self._allocators)]
        return Request(self._tape, self._device, given, self._updates, self._fused, caller_origin())

    def text(self, samples: Sequence[Any], unrolled: Mapping[Span, str]) -> str:
        """The tape with its kernels. If the plan came from the disk, that takes planning after all."""
        describe = self._text or _plan_for(self._request(samples)).text
        assert describe
        return describe(unrolled)

    def run(self, arguments: Sequence[Any], origin: Origin) -> list[View]:
        """The outputs that replace no input. Arguments must be laid out like the samples."""
        results = []
        for allocate in self._allocators:  # quicker than a comprehension
            results.append(allocate())
        self._routine.run([*arguments, *results], origin)
        return results

    def on_arrays(self) -> Callable[[list[Any], Origin], list[Array]]:
        """`run` for warm calls that no handler sees. It takes what a runner takes, and gives `sb.Array`s."""
        makers, run = (
            [maker_of_results(self._device, each) for each in self._allocators],
            self._routine.repeat,
        )

        def run_on_arrays(values: list[Any], origin: Origin) -> list[Array]:
            results, given = [], list(values)
            for make in makers:
                results.append(result := make())
                given.append(result._value)
            run(given, 1, 0, origin)
            return results

        return run_on_arrays


class BorrowingExecutable:
    """For a caller with an allocator of its own, which brings the results' and the temporaries' memory.

    `given` is as in a `Request`, but has a sample of each scalar. No sample is read, or kept. `repeat` is
    that of a `Routine`. After values like `given`, it takes the place of each of `offsets` in a block of
    `scratch_bytes`.
    """

    @without_collection()
    def __init__(self, tape: Tape, device: Device, given: Sequence[Any], updates: Mapping[int, int]) -> None:
        request = borrowing_request(tape, device, given, updates)
        body, scratch, *_ = cached_plan(request, _plan_for)
        own = scratch if _has_flags(body) else []  # a flag must have a fixed address
        borrowed = [block for block in scratch if block.size and not own]
        self._device, self._sizes = device, [block.nbytes for block in borrowed]
        *self.offsets, self.scratch_bytes = accumulate(
            (size + ALIGNMENT - 1 & -ALIGNMENT for size in self._sizes), initial=0
        )
        self._routine = Routine(device, body, [*request.given, *borrowed], scratch=own)
        self.repeat, self.prepare = self._routine.repeat, self._routine.prepare

    def run(self, given: Sequence[Any], origin: Origin) -> None:
        """On views, and with temporaries of its own, as the reference and handlers need."""
        scratch = [views.allocate(self._device, (size,), _BYTES) for size in self._sizes]
        for block in scratch if self._device.on_host else ():
            note_scratch(block)
        self._routine.run([*given, *scratch], origin)


def borrowing_request(
    tape: Tape, device: Device, given: Sequence[Any], updates: Mapping[int, int]
) -> Request:
    forms = [each if isinstance(each, np.ndarray) else tape.inputs[at].type for at, each in enumerate(given)]
    return Request(tape, device, forms, updates, True, caller_origin())


def _has_flags(body: Sequence[Any]) -> bool:
    return any(
        isinstance(item, Branch | RepeatWhile) or (isinstance(item, Repeat) and _has_flags(item.body))
        for item in body
    )


def _plan_for(request: Request) -> TapePlan:
    from samebits.tape.planning import plan_for  # which a plan from the disk never needs

    return plan_for(request)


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
