"""A function of tracers, traced once, and run on memory that PyTorch owns.

A program knows its tensors only by their layouts and addresses. Its results and its temporaries come from
PyTorch's allocator, so a program that is not running holds no memory.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, Protocol

import numpy as np
import torch

from samebits.backends.idle import MOST_KEPT_BYTES
from samebits.backends.protocol import ENTERED, Accelerator, Device, Memory, Origin
from samebits.errors import LaunchError
from samebits.precedents import Precedent, suspended
from samebits.runtime import copying, devices, views
from samebits.runtime.launch import HANDLER, handled_by
from samebits.runtime.recorder import RECORDER
from samebits.runtime.views import View
from samebits.source import caller_origin, caller_span
from samebits.tape.executable import BorrowingExecutable, borrowing_request
from samebits.tape.growing import GrowingExecutable
from samebits.tape.transforms.capacities import has_run_time_lengths
from samebits.torch import generators
from samebits.torch.layouts import CPU, TORCH_DTYPES, Layout, torch_device
from samebits.torch.lowerings.table import Draws
from samebits.tracing.arguments import DynamicInt
from samebits.tracing.core.hints import Hints
from samebits.tracing.core.state import builder
from samebits.tracing.core.tracer import Tracer
from samebits.tracing.traced import Traced

_ALIGNMENT = 16  # to which a GPU's plan is fitted
_UNMAPPED = 1 << 58  # where the samples for planning lie, which are never read
_DEFAULT_STREAM = 0

_handler, _entered = HANDLER.get, ENTERED.get
_devices: dict[Any, Device] = {}


def device_for(ordinal: int) -> Device:
    """Tensors on the CPU follow `with sb.device(...)` and the settings, as far as those name the host."""
    key = ordinal, _entered()
    if (known := _devices.get(key)) is None:
        if ordinal != CPU:
            known = devices.gpu("cuda", ordinal)
        elif not (known := devices.device()).on_host:
            known = devices.device("cpu")
        _devices[key] = known
    return known


def forget_devices() -> None:
    """Have the settings read again."""
    _devices.clear()


def raise_faults() -> None:
    """A GPU reports a bad index late. Call this before its results reach the host."""
    for device in list(_devices.values()):
        if isinstance(device, Accelerator):
            device.raise_faults()


def in_memory_order(value: Tracer, layout: Layout) -> Tracer:
    """What a program's function returns for a new tensor of this layout."""
    return Tracer(builder().transpose(value.node, layout.order))


class Precedents(Protocol):
    def precedent_for(self, program: Program, device: Device, values: Sequence[Any]) -> Precedent: ...


class Program:
    """`function` takes a source of draws and a tracer for each input, and gives a list of new arrays.

    An input is a tensor's layout, or the type of a number. The function may store into its tensors, and
    `written` lists those, which must then overlap no other. One of a `family` runs that family's kernels.
    """

    def __init__(
        self,
        function: Callable[..., Sequence[Tracer]],
        inputs: Sequence[Layout | type],
        ordinal: int,
        family: Precedents | None = None,
    ) -> None:
        self.draws, self._family = 0, family
        self.ordinal, self.device = ordinal, torch_device(ordinal)

        def with_draws(*given: Any) -> Sequence[Tracer]:
            return function(self._counted(*given[-2:]), *given[:-2])

        samples = (*map(sample_of, inputs), np.uint64(0), np.uint64(0))
        with Precedent().followed() if family else nullcontext():  # by which a lowering knows that sizes vary
            traced = Traced(with_draws, samples, {}, hints=Hints(), is_native=True, is_inlined=True)
        self.tape, self._updates, self._constants = traced.tape, traced.updates, traced.extras(([], ()))
        self._layouts = [each if isinstance(each, Layout) else None for each in inputs]
        self._arrays = [at for at, layout in enumerate(self._layouts) if layout]
        self.written = sorted(self._updates.values())
        self.has_run_time_lengths = has_run_time_lengths(self.tape)
        outputs = () if self.has_run_time_lengths else self.tape.outputs
        new = (node for at, node in enumerate(outputs) if at not in self._updates)
        self._results = [Layout.packed(TORCH_DTYPES[node.type.dtype], node.shape) for node in new]
        self._runners: dict[Any, Any] = {}
        self._placed: dict[Device, list[View]] = {}

    def _counted(self, seed: Tracer, count: Any) -> Draws:
        while True:
            self.draws += 1
            yield seed, count + np.uint64(self.draws - 1)

    def run(self, values: list[Any], results: list[int], generator: torch.Generator | None = None) -> None:
        """`values` has an address or a number for each input, and `results` an address for each new array."""
        key: Any = device_for(self.ordinal)
        if self.ordinal != CPU:
            bits = 0
            for at in self._arrays:
                bits |= values[at]
            if bits % _ALIGNMENT:
                key = key, *(values[at] % _ALIGNMENT for at in self._arrays)
        runner = self._runners.get(key) or self._runners.setdefault(key, self._runner(values))
        runner([*values, *(generators.take(generator, self.draws) if self.draws else (0, 0))], results)

    def run_to_size(self, values: list[Any], generator: torch.Generator | None = None) -> list[torch.Tensor]:
        """`run` for results whose size depends on the data. They are given in C order."""
        device = device_for(self.ordinal)
        state = generators.take(generator, self.draws) if self.draws else (0, 0)
        given = self._views(device, [*values, *state])
        key = GrowingExecutable, device, *(values[at] % _ALIGNMENT for at in self._arrays)
        if key not in self._runners:
            self._runners[key] = GrowingExecutable(self.tape, device, given, self._updates, {}, fused=True)
        stream = _follow_stream(device, self.ordinal)
        tensors = []
        for view in self._runners[key].run(given, caller_origin()):
            layout = Layout.packed(TORCH_DTYPES[view.dtype], view.shape)
            tensors.append(tensor := layout.empty(self.device))
            if view.size:
                copying.assign(view_at(device, tensor.data_ptr(), layout), view, device)
        _lead_stream(device, stream)
        return tensors

    def _constants_on(self, device: Device) -> list[View]:
        if device.on_host:
            return self._constants
        if device not in self._placed:
            with handled_by(None), suspended():
                self._placed[device] = [copying.copy_of(each, each.dtype, device) for each in self._constants]
        return self._placed[device]

    def _views(self, device: Device, values: Sequence[Any]) -> list[Any]:
        """The tape's inputs."""
        if RECORDER.get():
            why = "a plan cannot hold PyTorch's operations, whose tensors are gone by the time that it runs"
            raise LaunchError(
                why, caller_span(), 'use torch.compile(backend="samebits") instead of sb.record'
            )
        *given, seed, count = values
        pairs = zip(given, self._layouts, strict=True)
        own = [view_at(device, value, layout) if layout else value for value, layout in pairs]
        return [*own, np.uint64(seed), np.uint64(count), *self._constants_on(device)]

    def _with_results(self, device: Device, values: Sequence[Any], results: Iterable[int]) -> list[Any]:
        pairs = zip(results, self._results, strict=True)
        return [*self._views(device, values), *(view_at(device, *pair) for pair in pairs)]

    def _samples(self, device: Device, values: Sequence[Any]) -> list[Any]:
        """What a plan is made for: views that are aligned like these addresses."""
        places = _unmapped([*(self._layouts[at] for at in self._arrays), *self._results])
        samples = [*values, 0, 0]
        for at in self._arrays:
            samples[at] = next(places) + (0 if device.on_host else values[at] % _ALIGNMENT)
        return self._with_results(device, samples, list(places))

    def note_numbers(self, values: Sequence[Any]) -> None:
        """The first half of a rehearsal, which compiles nothing."""
        from samebits.tape.planning import note_numbers

        device = device_for(self.ordinal)
        note_numbers(borrowing_request(self.tape, device, self._samples(device, values), self._updates))

    def compiled(self, values: Sequence[Any]) -> BorrowingExecutable:
        device = device_for(self.ordinal)
        made = BorrowingExecutable(self.tape, device, self._samples(device, values), self._updates)
        made.prepare()
        return made

    def _executable(self, device: Device, values: Sequence[Any]) -> BorrowingExecutable:
        with handled_by(None):
            if not self._family or device.capabilities.interprets:
                return BorrowingExecutable(self.tape, device, self._samples(device, values), self._updates)
            with self._family.precedent_for(self, device, values).followed():
                return self.compiled(values)

    def _runner(self, values: Sequence[Any]) -> Callable[[list[Any], list[int]], None]:
        device, ordinal = device_for(self.ordinal), self.ordinal
        made = self._executable(device, values)
        size, offsets, repeat, origin = made.scratch_bytes, made.offsets, made.repeat, caller_origin()
        constants = list(map(views.as_value, self._constants_on(device)))
        first = len(values) + 2 + len(constants)
        addressed = [*self._arrays, *range(first, first + len(self._results) + len(offsets))]
        is_interpreted, torch_place = device.capabilities.interprets, self.device

        def run_with_views(values: list[Any], results: list[int], origin: Origin) -> None:
            stream = _follow_stream(device, ordinal)
            made.run(self._with_results(device, values, results), origin)
            _lead_stream(device, stream)

        def run_on_host(values: list[Any], results: list[int]) -> None:
            if is_interpreted or _handler():
                return run_with_views(values, results, caller_origin())
            values += constants
            values += results
            if offsets:
                scratch = _host_scratch.at_least(size)
                values += map(scratch.data_ptr().__add__, offsets)
            for at in addressed:  # an empty tensor has the address 0
                values[at] = views.starting_at(values[at] or _UNMAPPED)
            return repeat(values, 1, 0, origin)

        def run_on_gpu(values: list[Any], results: list[int]) -> None:
            if _handler():
                return run_with_views(values, results, caller_origin())
            values += constants
            values += results
            if offsets:
                scratch = torch.empty(size, dtype=torch.uint8, device=torch_place)
                values += map(scratch.data_ptr().__add__, offsets)
            stream = _follow_stream(device, ordinal)
            repeat(values, 1, 0, origin)
            return _lead_stream(device, stream) if stream else None

        return run_on_host if device.on_host else run_on_gpu


def _follow_stream(device: Any, ordinal: int) -> int:
    """Order samebits' stream after PyTorch's. CUDA does that itself for the default one."""
    if ordinal == CPU:
        return _DEFAULT_STREAM
    if stream := torch._C._cuda_getCurrentRawStream(ordinal):
        device.order(stream, device.stream)
    return stream


def _lead_stream(device: Any, stream: int) -> None:
    if stream != _DEFAULT_STREAM:
        device.order(device.stream, stream)


class _HostScratch(threading.local):
    """One block for all of a thread's programs. A new one for each run would cost its page faults."""

    block: Any = None
    size = 0

    def at_least(self, size: int) -> torch.Tensor:
        if size <= self.size:
            return self.block
        if size <= MOST_KEPT_BYTES:
            self.release()  # before its successor is made
        block = torch.empty(size, dtype=torch.uint8, device="cpu")
        if size <= MOST_KEPT_BYTES:
            self.block, self.size = block, size
        return block

    def release(self) -> None:
        vars(self).clear()


_host_scratch = _HostScratch()
release_scratch = _host_scratch.release


def view_at(device: Device, address: int, layout: Layout) -> View:
    """It keeps no tensor alive."""
    dtype = layout.numpy
    strides = tuple(stride * dtype.itemsize for stride in layout.strides)
    owner = Memory(device, address) if isinstance(device, Accelerator) else None
    return views.view_at(address or _UNMAPPED, layout.shape, strides, dtype, owner)


def sample_of(given: Layout | type) -> Any:
    if not isinstance(given, Layout):
        return DynamicInt(0) if given is int else given(0)
    return views.view_at(_UNMAPPED, given.shape, None, given.numpy, None)


def _unmapped(layouts: Sequence[Any]) -> Iterator[int]:
    address = _UNMAPPED
    for layout in layouts:
        yield address
        address += layout.span * layout.dtype.itemsize + 8191 & -4096
