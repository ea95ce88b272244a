"""A launch that takes several sweeps, with every sweep finished before the next begins.

Grid syncs and exact float sums need that. A driver, which is uniform code, decides which stage runs next.
Its memory comes from the runtime, through scratch words that precede the kernel's arguments.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Buffer, Value
from samebits.ir.types import I64
from samebits.passes.core.lowered import product

# The scratch word that points to the launch's working memory, of which only the head starts as zeros.
WORK = 0


@dataclass(eq=False, slots=True)
class Scratch(Buffer):
    """A buffer of the compiler's own. A global one is the memory at which a scratch word points."""

    word: int = WORK
    small: bool = False  # every byte offset fits an i32
    exclusive: bool = False  # only one hardware thread touches an element, so atomics need no lock
    # Atomics may work on an element's halves, one after the other. An old value then only shows which carries
    # the add itself has made, and "load", "exchange" and "cas" are for values below 2^32.
    may_tear: bool = False


@dataclass(eq=False, slots=True)
class Stage:
    """One sweep. A helper stage has one axis and no groups, and its thread count is set by each `RunStage`.

    A worker is a block on a GPU and a task on a CPU. Each runs `before`, its share of the threads, and then
    `publish`, which is given the worker's merged `tallies`: local buffers of one u64, with their ops.
    Each of its lanes or hardware threads keeps those and the `lasting` buffers from one thread to the next,
    and runs `after` at the end.
    """

    thread: Body
    is_helper: bool = False
    argument: Value = field(default_factory=lambda: Value(I64))  # which each `RunStage` supplies
    before: Body = field(default_factory=list)
    tallies: dict[str, Buffer] = field(default_factory=dict)
    publish: Callable[[Builder, dict[str, Value]], None] | None = None
    # The index in the working memory of the counts for the ledger that has a given number.
    ledger_counts: Callable[[Builder, Value], Value] | None = None
    lasting: list[Buffer] = field(default_factory=list)
    after: Body = field(default_factory=lambda: [nodes.Return()])
    lanes: int = 1  # in each of a helper's threads; only a CPU can have more


@dataclass(eq=False, slots=True)
class RunStage(nodes.Statement):
    """Run a stage to its end. `args` are its thread count, which only helpers heed, and its argument."""

    stage: Stage
    args: tuple[Value, ...]

    def operands(self) -> tuple[Value, ...]:
        return self.args


class WorkSize(NamedTuple):
    """The size of a launch's working memory."""

    zeroed_bytes: int = 0  # at its head
    fixed_bytes: int = 0  # that head included
    bytes_per_thread: int = 0

    def for_threads(self, threads: int) -> int:
        return self.fixed_bytes + self.bytes_per_thread * (-(-threads // 64) * 64)


class SweepBound(NamedTuple):
    """The most stages that a launch runs: some in any case, and some for each level of its trees."""

    fixed: int
    per_level: int


class StageSchedule(NamedTuple):
    """A launch of one sweep has a single stage, and nothing else."""

    stages: list[Stage]
    driver: Body | None = None
    mailbox: Buffer | None = None  # shared: what a worker's threads leave for `publish`; word 0 starts as 0
    work: WorkSize = WorkSize()
    bound: SweepBound | None = None  # unless the data decides


def thread_count(b: Builder, rank: int) -> Value:
    return product(b, (b.query("num_threads", axis) for axis in range(rank)))
