"""An NVIDIA GPU as a device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from samebits.backends.capabilities import SIMT_GROUPS, Capabilities
from samebits.backends.cuda import driver
from samebits.backends.cuda.memory import CudaMemory
from samebits.backends.protocol import Accelerator, Geometry, Layout, Memory, Origin, Runner
from samebits.errors import DeviceError, Error
from samebits.ir.nodes import Program
from samebits.ir.types import BF16, F16, F64, I8
from samebits.ir.validate import PORTABLE_LIMITS
from samebits.locking import Lock
from samebits.source import caller_span, counted

if TYPE_CHECKING:
    from samebits.backends.cuda.compiler import CudaLaunch
    from samebits.backends.cuda.modules import Function
    from samebits.backends.cuda.queue import Queue
    from samebits.backends.fault_record import RecordedFault
    from samebits.backends.script import Replay, Script

_OLDEST_ARCH = 70
_HOPPER_TYPES = F16, BF16, I8, F64  # no other generation's tensor cores are known to give the same bits


class CudaDevice(Accelerator):
    def __init__(self, ordinal: int) -> None:
        count = self.count()
        if ordinal >= count:
            why = f"there is no cuda:{ordinal}: this machine shows {counted(count, 'GPU')}"
            raise DeviceError(why, caller_span(), "pick one of sb.devices(), or check CUDA_VISIBLE_DEVICES")
        self.name = f"cuda:{ordinal}"
        self.ordinal = ordinal
        api = self._api = driver.api()
        self._handle = driver.checked(api.cuDeviceGet(ordinal))
        major, minor = (self._attribute(f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR"))
        self.arch = 10 * major + minor
        if self.arch < _OLDEST_ARCH:
            why = f"{self.name} has compute capability {self.arch / 10}, and samebits needs 7.0 or later"
            raise DeviceError(why, caller_span(), driver.OTHER_DEVICE)
        shared_bytes = min(self._attribute("MAX_SHARED_MEMORY_PER_BLOCK"), PORTABLE_LIMITS.shared_bytes)
        version = driver.version(api)
        self.capabilities = Capabilities(
            SIMT_GROUPS,
            self._attribute("MULTIPROCESSOR_COUNT"),
            limits=PORTABLE_LIMITS._replace(shared_bytes=shared_bytes),
            fast_shared_bytes=shared_bytes,
            tile_types=_HOPPER_TYPES if self.arch == 90 else (),
        )
        # What a graph can hold. Where it cannot hold a loop or a branch, the host takes the decisions.
        self.has_conditional_nodes = version >= (12, 3)
        self.has_cooperative_bodies = version >= (12, 6) and not self._attribute("MPS_ENABLED")
        self._functions: WeakValueDictionary[str, Function] = WeakValueDictionary()
        self._queue: Queue | None = None
        self._starting = Lock()

    @staticmethod
    def count() -> int:
        return driver.device_count()

    @staticmethod
    def source(program: Program, geometry: Geometry, layouts: Sequence[Layout], form: str) -> str:
        from samebits.backends.cuda import compiler

        return compiler.source(program, geometry, layouts, form)

    def _attribute(self, name: str) -> int:
        attribute = getattr(self._api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(driver.checked(self._api.cuDeviceGetAttribute(attribute, self._handle)))

    @property
    def queue(self) -> Queue:
        """Made on first use, because a context takes time and GPU memory."""
        if self._queue is None:
            from samebits.backends.cuda.queue import Queue

            driver.forks.refuse_child()
            with self._starting:
                has_pools = bool(self._attribute("MEMORY_POOLS_SUPPORTED"))
                self._queue = self._queue or Queue(self.ordinal, has_pools=has_pools)
        return self._queue

    @property
    def stream(self) -> int:
        return int(self.queue.stream)

    def describe(self) -> str:
        model = driver.checked(self._api.cuDeviceGetName(256, self._handle)).partition(b"\0")[0].decode()
        memory = driver.checked(self._api.cuDeviceTotalMem(self._handle))
        return f"{model}, {memory / 2**30:.0f} GiB, sm_{self.arch}"

    def compile(self, program: Program, geometry: Geometry, layouts: Sequence[Layout]) -> CudaLaunch:
        from samebits.backends.cuda.compiler import compile_launch

        return compile_launch(program, geometry, layouts, self.arch, self.capabilities)

    def prepare(self, program: Program, geometry: Geometry, layouts: Sequence[Layout]) -> Runner:
        compiled = self.compile(program, geometry, layouts)
        function = self.function_of(compiled).handle

        def blame(fault: RecordedFault, origin: Origin) -> Error:
            return fault.error(program, geometry, layouts, origin)

        if compiled.stage_memory:
            resident = self.resident_blocks(function, compiled.block[0], compiled.shared_bytes)
            return self.queue.cooperative_runner(function, compiled, blame, resident)
        return self.queue.runner(function, compiled, blame)

    def prepare_script(self, script: Script) -> Replay:
        from samebits.backends.cuda.replay import replay_of

        return replay_of(self, script)

    def resident_blocks(self, function: Any, block_threads: int, shared_bytes: int) -> int:
        occupancy = self._api.cuOccupancyMaxActiveBlocksPerMultiprocessor
        each = self.queue.context.call(occupancy, function, block_threads, shared_bytes)
        if not (each and self._attribute("COOPERATIVE_LAUNCH")):
            why = f"grid syncs and float `atomic_add` need a cooperative launch, which {self.name} cannot do"
            raise DeviceError(why, caller_span(), driver.OTHER_DEVICE)
        return int(each) * self.capabilities.compute_units

    def function(self, key: str, ptx: str, symbol: str, shared_bytes: int = 0) -> Function:
        from samebits.backends.cuda.modules import Function

        return self._functions.get(key) or self._functions.setdefault(
            key, Function(self.queue, ptx, symbol, shared_bytes)
        )

    def function_of(self, compiled: CudaLaunch) -> Function:
        """It stays loaded while the program lives."""
        from samebits.passes.kernel_traits import traits_of

        variants, key = traits_of(compiled.program).variants, (self.name, compiled.key)
        loaded: Function = variants.get(key) or variants.setdefault(
            key, self.function(compiled.key, compiled.ptx, compiled.symbol, compiled.shared_bytes)
        )
        return loaded

    def synchronize(self) -> None:
        if self._queue and not driver.forks.is_child:  # a forked child has queued nothing
            self._queue.synchronize()

    def reserved(self) -> Lock:
        return self.queue.reserved()

    def allocate(self, nbytes: int) -> Memory:
        return (self._queue or self.queue).pool.block(self, nbytes)

    def borrow(self, address: int, owner: object, stream: int | None = None) -> Memory:
        if stream is not None:
            self.queue.order(stream, self.stream)
        return CudaMemory(self, address, self.queue.pool, owner)

    def lend(self, memory: Memory, stream: int | None) -> None:
        assert isinstance(memory, CudaMemory)
        memory.was_lent = True
        if stream is not None:
            self.queue.order(self.stream, stream)

    def order(self, first: int, second: int) -> None:
        self.queue.order(first, second)

    def raise_faults(self) -> None:
        if self.queue.may_have_faulted:
            self.synchronize()

    def upload(self, address: int, host_address: int, nbytes: int) -> None:
        self._enqueue(self._api.cuMemcpyHtoDAsync, address, host_address, nbytes)
        self.queue.wait()

    def download(self, host_address: int, address: int, nbytes: int) -> None:
        self._enqueue(self._api.cuMemcpyDtoHAsync, host_address, address, nbytes)
        self.queue.wait()

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._enqueue(self._api.cuMemcpyDtoDAsync, target, source, nbytes)

    def zero(self, address: int, nbytes: int) -> None:
        self._enqueue(self._api.cuMemsetD8Async, address, 0, nbytes)

    def _enqueue(self, transfer: Any, target: int, source: int, nbytes: int) -> None:
        if nbytes:
            queue = self.queue
            queue.context.call(transfer, target, source, nbytes, queue.stream)
