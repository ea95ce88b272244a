"""A GPU of any maker as a device."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from samebits import settings
from samebits.backends.capabilities import SIMT_GROUPS, Capabilities
from samebits.backends.protocol import Accelerator, ArrayLayout, Geometry, Layout, Memory, Origin, Runner
from samebits.backends.vulkan import driver, profiles
from samebits.errors import DeviceError, Error
from samebits.ir.nodes import Program
from samebits.locking import Lock
from samebits.source import caller_span, counted

if TYPE_CHECKING:
    from samebits.backends.fault_record import RecordedFault
    from samebits.backends.script import Replay, Script
    from samebits.backends.vulkan.dispatching import Dispatcher
    from samebits.backends.vulkan.physical import PhysicalDevice
    from samebits.backends.vulkan.queue import Queue
    from samebits.passes.core.features import GpuFeatures


class VulkanDevice(Accelerator):
    def __init__(self, ordinal: int) -> None:
        found = _physical_devices()
        if ordinal >= len(found):
            why = f"there is no vulkan:{ordinal}: this machine shows {counted(len(found), 'Vulkan device')}"
            raise DeviceError(why, caller_span(), "pick one that `samebits devices` lists")
        self.name = f"vulkan:{ordinal}"
        self.ordinal = ordinal
        physical = self._physical = found[ordinal]
        if lacks := physical.lacks():
            why = f"the driver of {self.name}, {physical.model}, lacks {', '.join(lacks)}"
            raise DeviceError(why, caller_span(), f"update the driver, or {driver.OTHER_DEVICE}")
        self._promised = profiles.limited(physical.features(), settings.VULKAN_PROFILE.get())
        self.capabilities = Capabilities(SIMT_GROUPS, physical.compute_units()).with_features(self._promised)
        self._queue: Queue | None = None
        self._features: GpuFeatures | None = None
        self._starting = Lock()

    @staticmethod
    def count() -> int:
        return len(_physical_devices())

    @staticmethod
    def source(program: Program, geometry: Geometry, layouts: Sequence[Layout], form: str) -> str:
        from samebits.backends.vulkan import compiler

        return compiler.source(program, geometry, layouts)

    @property
    def is_emulated(self) -> bool:
        return self._physical.is_software

    @property
    def is_second_choice(self) -> bool:
        """Where CUDA is installed it alone says which of NVIDIA's GPUs a job may use."""
        return self.is_emulated or (self._physical.is_nvidia and _has_cuda())

    def describe(self) -> str:
        return self._physical.describe()

    def operations(self) -> dict[str, str]:
        from samebits.backends.vulkan.operations import operations

        return operations(self.features)

    @property
    def queue(self) -> Queue:
        """Made on first use, because a logical device takes time and GPU memory."""
        driver.forks.refuse_child()
        if self._queue is None:
            from samebits.backends.vulkan.queue import Queue

            with self._starting:
                self._queue = self._queue or Queue(self._physical)
        return self._queue

    @property
    def features(self) -> GpuFeatures:
        """Those that kernels are compiled for. The first use tests the driver."""
        if self._features is None:
            from samebits.backends.vulkan import probing

            self._features = probing.probed(self._physical, self._promised, self._run_probe)
        return self._features

    def _run_probe(
        self, program: Program, features: GpuFeatures, threads: int, arrays: Sequence[Any]
    ) -> None:
        layouts = [ArrayLayout(array.shape, array.strides, 16) for array in arrays]
        geometry = Geometry((threads,), program.group_size or (threads,))
        memories = [self.allocate(array.nbytes) for array in arrays]
        for array, memory in zip(arrays, memories, strict=True):
            self.upload(memory.address, array.ctypes.data, array.nbytes)
        dispatcher = self.dispatcher(program, geometry, layouts, features)
        assert not dispatcher.compiled.can_fault
        with self.reserved():
            dispatcher.run([memory.address for memory in memories], 0)
        for array, memory in zip(arrays, memories, strict=True):
            self.download(array.ctypes.data, memory.address, array.nbytes)

    def dispatcher(
        self,
        program: Program,
        geometry: Geometry,
        layouts: Sequence[Layout],
        features: GpuFeatures | None = None,
    ) -> Dispatcher:
        """Its pipeline stays while the program lives."""
        from samebits.backends.vulkan.compiler import compile_launch
        from samebits.backends.vulkan.dispatching import Dispatcher
        from samebits.passes.kernel_traits import traits_of

        queue, features = self.queue, features or self.features
        compiled = compile_launch(program, geometry, layouts, features, self.capabilities)
        variants, key = traits_of(program).variants, (queue.logical, compiled.key, compiled.block)
        pipeline = variants.get(key) or variants.setdefault(
            key, queue.logical.new_pipeline(compiled.spirv, compiled.block)
        )
        return Dispatcher(queue, pipeline, compiled, features.push_bytes, self.capabilities)

    def prepare(self, program: Program, geometry: Geometry, layouts: Sequence[Layout]) -> Runner:
        def blame(fault: RecordedFault, origin: Origin) -> Error:
            return fault.error(program, geometry, layouts, origin)

        return partial(self.dispatcher(program, geometry, layouts).launch, blame)

    def prepare_script(self, script: Script) -> Replay:
        from samebits.backends.vulkan.replay import VulkanReplay

        return VulkanReplay(self, script)

    def synchronize(self) -> None:
        if self._queue and not driver.forks.is_child:  # a forked child has queued nothing
            self._queue.synchronize()

    def reserved(self) -> Lock:
        return self.queue.reserved()

    def raise_faults(self) -> None:
        if self.queue.may_have_faulted:
            self.synchronize()

    def allocate(self, nbytes: int) -> Memory:
        return self.queue.pool.block(self, nbytes)

    def upload(self, address: int, host_address: int, nbytes: int) -> None:
        if nbytes:
            self.queue.upload(address, host_address, nbytes)

    def download(self, host_address: int, address: int, nbytes: int) -> None:
        if nbytes:
            self.queue.download(host_address, address, nbytes)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        if nbytes:
            self.queue.copy(target, source, nbytes)

    def zero(self, address: int, nbytes: int) -> None:
        self.queue.pool.zero(address, nbytes)


def _has_cuda() -> bool:
    return bool(find_spec("cuda") and find_spec("cuda.bindings"))


def _physical_devices() -> list[PhysicalDevice]:
    driver.forks.refuse_child()
    driver.instance()  # a machine without a driver imports no more
    from samebits.backends.vulkan.physical import physical_devices

    return physical_devices()
