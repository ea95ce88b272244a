"""What the runtime asks of a device."""

from __future__ import annotations

import functools
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from types import CodeType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from samebits.backends.capabilities import Capabilities
from samebits.context import context_variable
from samebits.ir.nodes import Program

if TYPE_CHECKING:
    from samebits.backends.script import Replay, Script

# Sizes and integers strictly inside ±SMALL let compiled code use 32-bit arithmetic.
SMALL = 1 << 30


class Geometry(NamedTuple):
    """A launch's size, with one entry per axis."""

    threads: tuple[int, ...]
    group_size: tuple[int, ...]

    @property
    def groups(self) -> tuple[int, ...]:
        return tuple(-(-count // size) for count, size in zip(self.threads, self.group_size, strict=True))

    @property
    def has_whole_groups(self) -> bool:
        return all(count % size == 0 for count, size in zip(self.threads, self.group_size, strict=True))


class ArrayLayout(NamedTuple):
    """All about an array argument but its type and address."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    alignment: int  # a power of two, at most 16, that is known to divide the first element's address
    indirect: bool = False  # compiled code is given the address of a word that holds the argument


def byte_range(address: int, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """The lowest address of an array that is not empty, and the one past its highest."""
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    low = address + sum(reach for reach in reaches if reach < 0)
    return low, address + sum(reach for reach in reaches if reach > 0) + itemsize


class ScalarLayout(NamedTuple):
    small: bool  # an integer known to lie strictly inside ±SMALL
    indirect: bool = False


Layout = ArrayLayout | ScalarLayout

# Where a launch was called: the caller's code and `f_lasti`, which are cheaper to take than its line.
Origin = tuple[CodeType, int]

# Runs a prepared launch on one value per parameter. An array comes as a NumPy array on a host device and
# as its address on any other. A scalar comes as a Python or NumPy number that its type holds exactly.
Runner = Callable[[Sequence[Any], Origin], None]

# The devices of the open `with` blocks, innermost first.
ENTERED: ContextVar[tuple[Device, ...]] = context_variable("samebits devices", default=())


class _Exit:
    """A device's `__exit__`, which Ctrl-C cannot skip: as in `ContextScope`, dropping it leaves the block.

    A device may be entered many times at once, so each `with` keeps its own state.
    """

    def __get__(self, device: Device | None, owner: object = None) -> Callable[..., None]:
        watches: list[object] = []
        if device is None:
            return functools.partial(self._leave, watches)
        leave, inside = functools.partial(self._leave, watches), (device, *ENTERED.get())
        watches.append(weakref.ref(leave, lambda _: ENTERED.get() == inside and ENTERED.set(inside[1:])))
        return leave

    @staticmethod
    def _leave(watches: list[object], *_: object) -> None:
        ENTERED.set(ENTERED.get()[1:])
        watches.clear()


class Device(ABC):
    """A place where kernels run. Devices with the same `name` share their memory."""

    name: str  # "reference", "cpu", "cuda:0"
    on_host: bool  # whether its arrays are NumPy arrays
    capabilities: Capabilities

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"sb.device({self.name!r})"

    def __dir__(self) -> list[str]:
        """The rest is between the runtime and the back ends."""
        return [
            name for name in ("describe", "name", "synchronize", "target", "workers") if hasattr(self, name)
        ]

    def __enter__(self) -> Self:
        ENTERED.set((self, *ENTERED.get()))
        return self

    if TYPE_CHECKING:

        def __exit__(self, *_: object) -> None: ...

    else:
        __exit__ = _Exit()

    @abstractmethod
    def describe(self) -> str:
        """The hardware, in a few words.

        >>> sb.device("reference").describe()
        'NumPy interpreter'
        """

    def operations(self) -> dict[str, str]:
        """How it does each kind of operation. It may test the driver, and raise `DeviceError`."""
        return {}

    @abstractmethod
    def prepare(self, program: Program, geometry: Geometry, layouts: Sequence[Layout]) -> Runner:
        """Compile a validated program for at least one thread, with one layout per parameter.

        A host device's runner finishes the work and raises its first fault. Any other may queue the
        work, and raises the fault when it is next waited for.
        """

    def prepare_script(self, script: Script) -> Replay:
        """Compile a script. Faults are raised as a runner's are. The reference is given launches instead."""
        raise NotImplementedError

    def synchronize(self) -> None:  # noqa: B027 (host devices have nothing to wait for)
        """Wait for queued work, and raise its first fault.

        >>> x = sb.arange(3) + 1  # on a GPU, this returns before the work is done
        >>> x.device.synchronize()
        >>> x.tolist()
        [1, 2, 3]
        """

    def reserved(self) -> AbstractContextManager[object]:
        """Within it, no other thread queues work that can fault, or is told of a fault."""
        return nullcontext()


class Memory:
    """Bytes on an accelerator, which stay allocated while this object lives."""

    __slots__ = ("address", "device")

    def __init__(self, device: Accelerator, address: int) -> None:
        self.device = device
        self.address = address


class Accelerator(Device):
    """A device with memory of its own and one queue, in which launches and copies run in order.

    Only `synchronize` and `raise_faults` raise a launch's fault. The class is called with an ordinal to open
    one. That sets `name`, `ordinal` and `capabilities`, or raises `DeviceError` if the GPU cannot be used.
    """

    on_host = False
    ordinal: int

    @staticmethod
    @abstractmethod
    def count() -> int:
        """How many the driver shows. Without a driver, it raises a `DeviceError` that says why."""

    @staticmethod
    @abstractmethod
    def source(program: Program, geometry: Geometry, layouts: Sequence[Layout], form: str) -> str:
        """A launch's code as text. It needs neither a driver nor a GPU."""

    @property
    def is_emulated(self) -> bool:
        """Whether its driver only runs on the CPU."""
        return False

    @property
    def is_second_choice(self) -> bool:
        """Whether another kind of device is the better way to the same hardware."""
        return False

    @abstractmethod
    def allocate(self, nbytes: int) -> Memory:
        """Uninitialised memory, aligned to 256 bytes."""

    @abstractmethod
    def raise_faults(self) -> None:
        """As `synchronize`, but it waits only if some queued launch may fault."""

    @abstractmethod
    def upload(self, address: int, host_address: int, nbytes: int) -> None:
        """Copy from the host, whose bytes are free again when this returns."""

    @abstractmethod
    def download(self, host_address: int, address: int, nbytes: int) -> None:
        """Copy to the host, and wait until that is done."""

    @abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Queue a copy between ranges that do not overlap."""

    @abstractmethod
    def zero(self, address: int, nbytes: int) -> None:
        """Queue the clearing of a range."""

    # Only a device whose memory other libraries can reach has the rest.

    @property
    def stream(self) -> int:
        """The queue's handle, as DLPack passes it."""
        raise self._not_shared()

    def borrow(self, address: int, owner: object, stream: int | None = None) -> Memory:
        """Another library's memory. `owner` is kept alive until the work queued on it is done.

        Later work waits for what that library has queued on `stream`.
        """
        raise self._not_shared()

    def lend(self, memory: Memory, stream: int | None) -> None:
        """Note that another library uses the memory, and make its `stream` wait for the queued work."""
        raise self._not_shared()

    def order(self, first: int, second: int) -> None:
        """Make the second stream wait for the work that is queued on the first so far."""
        raise self._not_shared()

    def _not_shared(self) -> BufferError:
        return BufferError(f"{self.name} shares no memory with other libraries: copy through NumPy")
