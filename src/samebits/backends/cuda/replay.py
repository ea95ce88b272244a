"""Replay a script as a CUDA graph, whose edges are the script's.

A short script is also laid out several times over in a second graph, which spares launches of the graph.
"""

from __future__ import annotations

import struct
import time
import weakref
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from samebits.backends.abi import indirect_layouts
from samebits.backends.cuda import driver, graph_kernels
from samebits.backends.cuda.compiler import CudaLaunch, control_ptx
from samebits.backends.cuda.fused_table import COUNTER_BYTES, Ready, table_for, teams_for
from samebits.backends.cuda.fusion import fuse, runs_of_one_block_size
from samebits.backends.cuda.graphs import CudaGraph, ExecutableGraph, Nodes
from samebits.backends.fault_record import RECORD_BYTES, RecordedFault
from samebits.backends.gpu.host_control import HostControl
from samebits.backends.gpu.replay_table import (
    COLLECTOR_THREADS,
    FAULT_CELL,
    RECORD_WORDS,
    ReplayTable,
    collecting,
)
from samebits.backends.idle import MOST_KEPT_BYTES, IdleRelease
from samebits.backends.protocol import ArrayLayout, Geometry, Layout, Memory, Origin, ScalarLayout
from samebits.backends.script import (
    CLOCK,
    Branch,
    Node,
    Repeat,
    RepeatWhile,
    Replay,
    ReplayVariable,
    Script,
    Step,
    Straight,
    steps_of,
)
from samebits.errors import Error
from samebits.ir.nodes import Program
from samebits.passes.kernel_traits import traits_of

if TYPE_CHECKING:
    from samebits.backends.cuda.device import CudaDevice

_STEPS_PER_GRAPH, _STEPS_PER_TURN = 128, 64
_MOST_RUNS_PER_GRAPH = 32
# A long replay keeps about this much work queued, so that Ctrl-C ends it soon.
_BATCH_SECONDS = 0.05


def replay_of(device: CudaDevice, script: Script) -> Replay:
    """One graph if the driver's graphs can hold the script, and else one for each part that they can."""

    def fits_a_graph(node: Node) -> bool:
        if device.has_cooperative_bodies:
            return True
        if not device.has_conditional_nodes or script.fused:  # a fused kernel is cooperative
            return False
        return not any(traits_of(step.program).has_stages for step in steps_of([node]))

    def graph_of(nodes: list[Node]) -> Replay:
        return CudaReplay(device, script._replace(nodes=nodes))

    return HostControl(device, fits_a_graph, graph_of, device.queue.wait_for_last_mark).replay_of(
        script.nodes
    )


class CudaReplay:
    def __init__(self, device: CudaDevice, script: Script) -> None:
        self._device, self._queue, self._script = device, device.queue, script
        steps = list(steps_of(script.nodes))
        self._compiled: dict[Any, CudaLaunch] = {}
        self._kept: list[object] = []  # for the graphs
        staged = [each for each in (self._of(step).stage_memory for step in steps) if each]
        # Cooperative launches never overlap, so they share one block: the ledgers, and then the work memory.
        self._ledger_bytes = max((each.ledgers.nbytes for each in staged), default=0) + 255 & -256
        self._scratch_bytes = self._ledger_bytes + max((each.work_bytes for each in staged), default=0)
        self._scratch: Memory | None = None
        self._scratch_address = 0  # that the graphs hold
        is_large = self._scratch_bytes > MOST_KEPT_BYTES
        self._idle = IdleRelease(self._queue.reserved(), self._release_scratch) if is_large else None

        self._runs_per_graph = max(1, min(_STEPS_PER_GRAPH // max(len(steps), 1), _MOST_RUNS_PER_GRAPH))
        table = self._table = ReplayTable(script, self._runs_per_graph)
        self._table_memory = self._new_zeros(table.image.nbytes)
        self._table_address = self._table_memory.address
        self._upload = (self._table_address, table.image.ctypes.data, table.image.nbytes, self._queue.stream)
        self._can_fault = any(self._of(step).can_fault for step in steps)
        self._has_clock = self._can_fault or any(each.number == CLOCK for each in table.variables)
        self._needs_table = self._has_clock or bool(table.variables)

        self._faulting: list[tuple[Step, int]] = []  # the owner of each record, and which of its graph's runs
        self._graphs: dict[int, ExecutableGraph] = {}
        self._blame = _StepBlame(script, self._faulting)
        weakref.finalize(self, _destroy, self._graphs).atexit = False
        if staged and not is_large:
            self._reserve_scratch()

    def __call__(self, values: Sequence[Any], times: int, start: int, origin: Origin) -> None:
        driver.forks.refuse_child()
        if not self._idle:
            self._run(values, times, start, origin)
            return
        with self._queue.reserved():
            self._idle.begin()
            try:
                self._reserve_scratch()
                self._run(values, times, start, origin)
            finally:
                self._idle.end()

    def _reserve_scratch(self) -> None:
        """The pool mostly gives the same address as before, and then the graphs are still good."""
        scratch = self._scratch or self._new_zeros(self._scratch_bytes)
        if scratch.address != self._scratch_address:
            _destroy(self._graphs)
            self._kept, self._faulting = [], []
            self._blame = _StepBlame(self._script, self._faulting)
        self._scratch, self._scratch_address = scratch, scratch.address

    def _release_scratch(self) -> None:
        self._scratch = None

    @property
    def _work(self) -> int:
        return self._scratch_address + self._ledger_bytes

    def _run(self, values: Sequence[Any], times: int, start: int, origin: Origin) -> None:
        many, few = divmod(times, self._runs_per_graph)
        launches = [
            (self._graph(runs), count) for runs, count in ((self._runs_per_graph, many), (1, few)) if count
        ]
        with self._queue.admitted(self._can_fault, self._blame, origin) as serial:
            if self._needs_table:
                self._table.fill(serial, start, values)
                self._queue.context.call(self._queue.api.cuMemcpyHtoDAsync, *self._upload)
            for graph, count in launches:
                self._launch(graph, count)

    def _launch(self, graph: ExecutableGraph, count: int) -> None:
        batch, began = 4, time.perf_counter()
        while True:
            for _ in range(min(batch, count)):
                graph.launch()
            if (count := count - batch) <= 0:
                return
            self._queue.wait_for_last_mark()
            now = time.perf_counter()
            batch, began = 2 * batch if now - began < _BATCH_SECONDS / 2 else batch, now

    def _new_zeros(self, nbytes: int) -> Memory:
        memory = self._device.allocate(max(nbytes, 8))
        self._device.zero(memory.address, nbytes)
        return memory

    def _zeros(self, nbytes: int) -> int:
        self._kept.append(memory := self._new_zeros(nbytes))
        return memory.address

    def _load(self, key: str, ptx: str, symbol: str, shared_bytes: int = 0) -> Any:
        self._kept.append(function := self._device.function(key, ptx, symbol, shared_bytes))
        return function.handle

    def _compile(self, program: Program, geometry: Geometry, layouts: tuple[Layout, ...]) -> CudaLaunch:
        if (key := (program, geometry, layouts)) not in self._compiled:
            self._compiled[key] = self._device.compile(*key)
        return self._compiled[key]

    def _of(self, step: Step) -> CudaLaunch:
        return self._compile(step.program, step.geometry, indirect_layouts(step, arrays=True))

    def _graph(self, runs: int) -> ExecutableGraph:
        if runs not in self._graphs:
            graph = CudaGraph(self._queue)
            self._sequence(graph, [(node, run) for run in range(runs) for node in self._script.nodes], runs)
            self._graphs[runs] = ExecutableGraph(self._queue, graph)
        return self._graphs[runs]

    def _sequence(self, graph: CudaGraph, nodes: list[tuple[Node, int]], runs: int = 0) -> Nodes:
        """Each node comes with its run. At the end, the clocks advance by `runs`."""
        ends: Nodes = []
        straights: list[tuple[Straight, int]] = []
        for node, run in [(part, at) for whole, at in nodes for part in self._unrolled(whole)]:
            if isinstance(node, Straight):
                straights.append((node, run))
            else:
                ends = self._control(graph, self._straights(graph, ends, straights, 0), node, run)
                straights = []
        return self._straights(graph, ends, straights, runs if self._has_clock else 0)

    def _unrolled(self, node: Node) -> list[Node]:
        """A turn of a graph's loop costs as much as a few small launches. It also looks for a fault."""
        if not isinstance(node, Repeat) or not all(isinstance(each, Straight) for each in node.body):
            return [node]
        steps = list(steps_of(node.body))
        if self._can_fault if node.turns == 1 else any(self._of(step).can_fault for step in steps):
            return [node]
        times = max(_STEPS_PER_TURN // max(len(steps), 1), 1)
        turns, rest = divmod(node.turns, times)
        if turns < 2:
            return [*node.body] * node.turns
        return [Repeat(turns, [*node.body] * times), *[*node.body] * rest]

    def _control(self, graph: CudaGraph, after: Nodes, node: Any, run: int) -> Nodes:
        condition = graph.new_condition()
        if isinstance(node, Branch):
            opposite = graph.new_condition()
            ends = self._decide(graph, after, "decide", node.flag, condition, 1, opposite)
            for handle, arm in ((condition, node.then), (opposite, node.otherwise)):
                ends, body = graph.conditional(ends, handle, repeats=False)
                self._sequence(body, [(inner, run) for inner in arm]) or body.join([])
            return ends
        if isinstance(node, RepeatWhile):
            first = again = ("decide", node.flag, condition, 0, 0)
        else:
            cell = self._zeros(8)
            first, again = (("count", cell, condition, turns) for turns in (node.turns, -1))  # type: ignore[assignment]
        ends, body = graph.conditional(self._decide(graph, after, *first), condition, repeats=True)
        self._decide(body, self._sequence(body, [(inner, run) for inner in node.body]), *again)
        return ends

    def _decide(self, graph: CudaGraph, after: Nodes, name: str, *words: Any) -> Nodes:
        function = self._load(name, control_ptx(self._device.arch), f"samebits_{name}")
        words = self._table_address + 8 * FAULT_CELL, *words
        return graph.kernel(
            after, function, b"".join(struct.pack("<Q", int(word) % (1 << 64)) for word in words)
        )

    def _straights(
        self, graph: CudaGraph, ends: Nodes, straights: list[tuple[Straight, int]], runs: int
    ) -> Nodes:
        first = len(self._faulting)
        count = sum(self._of(step).can_fault for straight, _ in straights for step in straight.steps)
        records = self._zeros(count * RECORD_BYTES) if count else 0
        phases: list[list[Ready]] = []
        is_one_straight = all(straight is straights[0][0] for straight, _ in straights)
        for straight, run in straights:
            ready = []
            for step in straight.steps:
                ready.append(self._ready(step, run, records + (len(self._faulting) - first) * RECORD_BYTES))
                self._faulting += [(step, run)] * self._of(step).can_fault
            if self._script.fused:
                if is_one_straight:  # no edges are known between two
                    strands = straight.strands(
                        [at for at, each in enumerate(ready) if each.compiled.stage_memory]
                    )
                    ready = [
                        each._replace(strand=strand) for each, strand in zip(ready, strands, strict=True)
                    ]
                phases += self._one_at_a_time([[ready[at] for at in phase] for phase in straight.phases()])
            else:
                ends = self._edges(graph, ends, straight, ready)
        for stands_alone, stretch in groupby(phases, lambda phase: _multiplies_tiles(phase[0])):
            if stands_alone:
                for (alone,) in stretch:
                    ends = self._node(graph, ends, alone)
            else:
                for block_threads, group in runs_of_one_block_size(list(stretch)):
                    ends = self._fused(graph, ends, block_threads, group)
        if not count and not runs:
            return ends
        words, small = ArrayLayout((RECORD_WORDS,), (8,), 8), ScalarLayout(small=True)
        layouts = ArrayLayout((count, RECORD_WORDS), (RECORD_BYTES, 8), 8), words, words, small, small
        size = (COLLECTOR_THREADS,)
        values = records, self._queue.record, self._table_address, first, runs
        return self._node(graph, ends, self._own(collecting(), Geometry(size, size), layouts, values))

    def _ready(self, step: Step, run: int, record: int) -> Ready:
        compiled, memory = self._of(step), self._of(step).stage_memory
        scratch = memory.words(self._work, self._scratch_address, step.values) if memory else []
        values = [
            self._table_address + self._table.offset_of(value, run)
            if isinstance(value, ReplayVariable)
            else value
            for value in step.values
        ]
        return Ready(compiled, compiled.pack(record, 1, *scratch, values))

    def _own(self, program: Program, geometry: Geometry, layouts: tuple[Layout, ...], values: Any) -> Ready:
        compiled = self._compile(program, geometry, layouts)
        return Ready(compiled, compiled.pack(0, 1, values))

    def _clearing(self, ready: Ready) -> Ready:
        """What must run before a launch in stages."""
        assert ready.compiled.stage_memory
        words = (ready.compiled.stage_memory.zeroed_bytes // 8,)
        layouts = (ArrayLayout(words, (8,), 8),)
        clearing = self._own(graph_kernels.clearing(), Geometry(words, words), layouts, [self._work])
        return clearing._replace(strand=ready.strand)

    def _edges(self, graph: CudaGraph, before: Nodes, straight: Straight, ready: list[Ready]) -> Nodes:
        added: dict[int, Nodes] = {}
        followed: set[int] = set()
        cooperative: Nodes = []
        last_phase = before
        for phase in straight.phases():
            if (
                len(last_phase) * len(phase) > len(last_phase) + len(phase)
                and straight.steps[0].after is None
            ):
                last_phase = graph.join(last_phase)
            for position in phase:
                earlier = straight.steps[position].after
                after = last_phase if earlier is None else [n for at in earlier for n in added[at]] or before
                followed.update(earlier or ())
                if ready[position].compiled.stage_memory:
                    after = after + [node for node in cooperative if all(node is not each for each in after)]
                    after = self._node(graph, after, self._clearing(ready[position]))
                added[position] = self._node(graph, after, ready[position])
                cooperative = added[position] if ready[position].compiled.stage_memory else cooperative
            last_phase = [node for position in phase for node in added[position]]
        if straight.steps and straight.steps[0].after is not None:
            last_phase = [
                node for position, nodes in added.items() if position not in followed for node in nodes
            ]
        return graph.join(last_phase) if len(last_phase) > 1 else last_phase

    def _node(self, graph: CudaGraph, after: Nodes, ready: Ready) -> Nodes:
        compiled = ready.compiled
        function = self._device.function_of(compiled).handle
        for grid, suffix in compiled.grids:
            if compiled.stage_memory:
                resident = self._device.resident_blocks(function, compiled.block[0], compiled.shared_bytes)
                grid = (min(grid[0], resident), 1, 1)
            shape = grid, compiled.block, compiled.shared_bytes
            after = graph.kernel(
                after, function, ready.head + suffix, *shape, cooperative=bool(compiled.stage_memory)
            )
        return after

    def _one_at_a_time(self, phases: list[list[Ready]]) -> list[list[Ready]]:
        """The phases, with each launch in stages by itself, after its clearing, and each of tiles too."""
        result = []
        for phase in phases:
            plain = [ready for ready in phase if not ready.compiled.stage_memory]
            result.append([ready for ready in plain if not _multiplies_tiles(ready)])
            result += [[ready] for ready in plain if _multiplies_tiles(ready)]
            for ready in phase:
                if ready.compiled.stage_memory:
                    result += [self._clearing(ready)], [ready]
        return [phase for phase in result if phase]

    def _fused(self, graph: CudaGraph, after: Nodes, block_threads: int, phases: list[list[Ready]]) -> Nodes:
        kernel = fuse(phases, block_threads, self._device.arch)
        function = self._load(kernel.key, kernel.ptx, kernel.symbol, kernel.shared_bytes)
        resident = self._device.resident_blocks(function, block_threads, kernel.shared_bytes)
        teams = teams_for(phases, block_threads, resident)
        counters = self._zeros(len(teams) * COUNTER_BYTES)
        table = np.frombuffer(table_for(teams, kernel.numbers, block_threads, counters), np.uint8)
        self._device.upload(address := self._zeros(len(table)), table.ctypes.data, len(table))
        shape = (teams[-1].blocks.stop, 1, 1), (block_threads, 1, 1), kernel.shared_bytes
        return graph.kernel(after, function, struct.pack("<Q", address), *shape, cooperative=True)


def _multiplies_tiles(ready: Ready) -> bool:
    """Such a launch is never fused, since its registers and shared memory would slow all others."""
    return traits_of(ready.compiled.program).multiplies_tiles


class _StepBlame:
    """The queue holds this while a fault may be pending, so it must not hold the replay's memory."""

    def __init__(self, script: Script, faulting: list[tuple[Step, int]]) -> None:
        self._blame, self._faulting = script.blame, faulting

    def __call__(self, fault: RecordedFault, origin: Origin) -> Error:
        step, run = self._faulting[fault.step]
        error = fault.error(step.program, step.geometry, step.layouts, step.origin)
        return self._blame(error, step.call, fault.run + run)


def _destroy(graphs: dict[int, ExecutableGraph]) -> None:
    while graphs and not driver.forks.is_child:
        graphs.popitem()[1].destroy()
