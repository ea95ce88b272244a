"""What the emitter needs from a target."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from samebits.backends.llvm.arithmetic import Arithmetic
from samebits.backends.llvm.code import Code, Pointer, Reg, StackSlot, integers
from samebits.ir.nodes import Buffer, MultiplyTile, Scope, Value
from samebits.passes.core.stages import Stage


class Progression(NamedTuple):
    """The low 32 bits of lane 0's integer, and of a step to the next that only a run knows."""

    first: Reg
    step: Reg


class Lanes(NamedTuple):
    """A value in all lanes: a vector if `stride` is None, else lane 0's scalar and the step to the next."""

    reg: Reg
    stride: int | None = 0
    progression: Progression | None = None  # which a vector may be known to be

    def vector(self, code: Code, width: int) -> Reg:
        first = code.splat(self.reg, width)
        if not self.stride:
            return first
        return code.binary("add", first, integers(first.type, [self.stride * lane for lane in range(width)]))

    def lane(self, code: Code, lane: Reg) -> Reg:
        if self.stride is None:
            return code.extract(self.reg, lane)
        if self.stride == 0:
            return self.reg
        return code.binary("add", self.reg, code.binary("mul", code.resize(lane, self.reg.type), self.stride))


class PlacedBuffer(NamedTuple):
    """A buffer in memory. A stride is in bytes, and an int where it is a constant."""

    pointer: Pointer
    strides: tuple[int | Reg, ...]
    alignment: int  # of each element
    small: bool  # every byte offset fits an i32
    streams: Reg | None = None  # whether whole vectors are stored past the caches


class Machine(ABC):
    arithmetic: Arithmetic
    has_vector_registers = False  # whether it can permute and gather lanes, and not just load them
    runs_whole_groups = False  # whether one hardware thread runs a group, and so owns its shared memory
    has_coherent_caches = False  # whether an atomic update takes its cache line away from the other cores
    sync_scopes = ("", "")  # how LLVM spells the scope of an atomic on global memory, and on shared
    masked_sizes: tuple[int, ...] = ()  # the element sizes that have masked vector loads and stores
    outlines = False  # whether a long body is cut into several functions
    has_huge_arrays = False  # see `Facts`
    cold_convention = ""  # the calling convention of rare calls
    cold_attributes = ""  # which their functions need

    def __init__(self, code: Code, lanes: int) -> None:
        self.code = code
        self.lanes = lanes
        self.fields: dict[Buffer, int] = {}  # of the arrays whose records are best moved whole

    @abstractmethod
    def parameter(self, value: Value) -> Reg: ...

    @abstractmethod
    def extent(self, buffer: Buffer, axis: int) -> Reg: ...

    @abstractmethod
    def query(self, name: str, axis: int) -> Reg: ...

    @abstractmethod
    def array(self, buffer: Buffer) -> PlacedBuffer:
        """A local buffer has a row for each element and a column for each lane."""

    @abstractmethod
    def fault_record(self) -> tuple[Pointer, Reg]:
        """The record, and this launch's serial number."""

    def run(self, stage: Stage, count: Reg, argument: Reg) -> None:
        raise AssertionError("this machine's passes inline stages")

    def share(self, buffer: Buffer) -> None:
        """Put a buffer where all regions of the body can reach it."""
        raise AssertionError("this machine does not outline")

    def shared_variable(self, shape: Reg | None = None) -> StackSlot:
        raise AssertionError("this machine does not outline")

    def region(self) -> AbstractContextManager[None]:
        """Emit into a function of its own, which is called here."""
        raise AssertionError("this machine does not outline")

    def look_for_signals(self, inner_turns: int) -> None:  # noqa: B027 (a GPU cannot)
        """Now and then, end the work here if the user has pressed Ctrl-C.

        `inner_turns` is how many turns other loops may make, without a look, before this is reached again.
        """

    def multiply_tile(self, product: MultiplyTile, a_row: list[Reg], b_row: list[Reg]) -> None:
        raise AssertionError("this machine has no tensor cores")

    @abstractmethod
    def barrier(self, scope: Scope) -> None: ...

    @abstractmethod
    def ballot(self, condition: Reg, mask: Reg | None) -> Reg: ...

    @abstractmethod
    def shuffle(self, value: Reg, lane: Reg, mask: Reg | None) -> Reg: ...

    @abstractmethod
    def lane_id(self) -> Reg:
        """Each thread's place in its subgroup, as an i32."""

    @abstractmethod
    def siblings(self, value: Reg, identity: Reg, mask: Reg | None) -> tuple[Reg, Callable[[Reg, int], Reg]]:
        """The value that a subgroup's tree starts from, and a way up the tree.

        Given each thread's total of its aligned block of n lanes, and n, the function gives each thread the
        total of the block that pairs with its own.
        """
