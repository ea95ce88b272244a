"""Assemble a script into instructions, which native code replays.

Each launch has its block ready. An argument that changes between replays is read through a cell, which a
`BIND` fills. The first instruction holds the pool and its `launch`, and is never run.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cache, partial
from pathlib import Path
from string import Template
from typing import Any, NoReturn

from samebits.backends.abi import indirect_layouts, packer_of_types
from samebits.backends.cpu import pressure
from samebits.backends.cpu.jobs import LEAST_SHARE, CpuLaunch
from samebits.backends.cpu.loader import Library
from samebits.backends.cpu.machine import DATA_OFFSET
from samebits.backends.cpu.memory import Workspace
from samebits.backends.cpu.pool import Job, WorkerPool
from samebits.backends.cpu.prelude import prelude
from samebits.backends.cpu.targets import Cpu, cpu_for
from samebits.backends.fault_record import read_fault
from samebits.backends.llvm.toolchain import Target, cached_object
from samebits.backends.protocol import Origin
from samebits.backends.script import (
    CLOCK,
    Branch,
    Node,
    RepeatWhile,
    ReplayVariable,
    Script,
    Step,
    Straight,
    steps_of,
)
from samebits.ir.nodes import Buffer

_SLICE_NANOSECONDS = 50_000_000  # between Python's chances to notice Ctrl-C
_CHUNKS_PER_WORKER = 8
_HEADER_WORDS = 2  # how often to run, and the first run's number

_as_word = ctypes.c_void_p.from_param


class _Op(IntEnum):
    END = 0
    LAUNCH = 1  # block, job, arena; then as NOTE
    NOTE = 2  # block: remember whether it has a fault
    CHECK = 3  # stop if any had
    CLEAR = 4  # address, bytes
    BIND = 5  # cell, word, offset, and where an array object keeps its address, or 0 for a scalar
    SET = 6  # cell, value
    TICK = 7  # cell: add one
    COUNT = 8  # cell, target: take one off, or jump if none is left
    UNLESS = 9  # flag, target
    JUMP = 10  # nothing, target
    LOOP = 11  # likewise, backwards


def interpreter_object(target: Target) -> bytes:
    module = Template(Path(__file__).with_suffix(".ll").read_text()).substitute(
        {op.name: op.value for op in _Op}, prelude=prelude(target), slice=_SLICE_NANOSECONDS
    )
    return cached_object(module, target)


@cache
def _interpreter() -> Library:
    return Library(interpreter_object(cpu_for(None).target), ["replay", "run_chunks"])


def _words(values: Iterable[int]) -> ctypes.Array[ctypes.c_int64]:
    listed = list(values)
    return (ctypes.c_int64 * len(listed))(*listed)


class CpuReplay:
    def __init__(self, script: Script, cpu: Cpu, workers: int, pool: WorkerPool) -> None:
        self._script, self._workers, self._pool = script, workers, pool
        self._library = _interpreter()  # threads that ask at once may each get their own
        distinct: dict[Any, CpuLaunch] = {}
        self._launches: dict[int, CpuLaunch] = {}  # by the identity of each step
        for step in steps_of(script.nodes):
            key = step.program, step.geometry, indirect_layouts(step, arrays=False)
            launch = distinct.get(key) or distinct.setdefault(key, CpuLaunch(*key, cpu, workers))
            self._launches[id(step)] = launch
        self._packers = {launch: launch.packer("{}") for launch in distinct.values()}
        self._reserve(list(distinct.values()))
        self._participants = 1
        self._kept: list[object] = []
        self._cells: dict[tuple[int, int], int] = {}
        self._blocks: list[tuple[Step, ctypes.Array[ctypes.c_char]]] = []
        self._clock = ctypes.c_int64()

        launcher = ctypes.cast(pool.launch, ctypes.c_void_p).value or 0
        self._code = [[_Op.END, launcher, pool.address, 0, 0]]
        runs_left = self._new_cell()
        top = self._add(_Op.COUNT, runs_left)
        self._nodes(script.nodes)
        self._add(_Op.TICK, ctypes.addressof(self._clock))
        last = self._add(_Op.UNLESS, runs_left)  # a single run need not look at the time
        self._add(_Op.LOOP, 0, top)
        self._code[last][2] = self._add(_Op.JUMP, 0, top)
        self._code[top][2] = self._add(_Op.END)

        self._entry = self._add(_Op.BIND, runs_left, 0)
        self._add(_Op.BIND, ctypes.addressof(self._clock), 1)
        for (number, offset), cell in self._cells.items():
            is_array = script.variables[number] is None
            self._add(_Op.BIND, cell, _HEADER_WORDS + number, offset, DATA_OFFSET * is_array)
        self._add(_Op.JUMP, 0, top)
        self._instructions = _words(word for instruction in self._code for word in instruction)
        del self._code
        self._address = _as_word(ctypes.addressof(self._instructions))
        self._pack = packer_of_types(script.variables, "QQ", "id({})")
        # With no types declared for its arguments, since converting would cost more than a short replay.
        self._run = ctypes.CFUNCTYPE(ctypes.c_int64)(self._library["replay"])
        self._run.argtypes = None  # type: ignore[assignment]
        self._start = partial(self._run, self._address, _as_word(self._entry))

    def __call__(self, values: Sequence[Any], times: int, start: int, origin: Origin) -> None:
        if self._pool.size < self._participants:
            self._pool.grow(self._participants)
        words = self._pack(times, start % (1 << 64), values)
        if self._most_touched_bytes > pressure.RESERVE_BYTES:
            with pressure.watched(self._pool, self._most_touched_bytes):
                self._go_on(self._entry, words)
        elif position := self._start(words):  # a short replay ends here
            self._go_on(position, words)

    def _go_on(self, position: int, words: bytes) -> None:
        while position > 0:
            position = self._run(self._address, _as_word(position), words)
        if position:
            self._fail()

    def _fail(self) -> NoReturn:
        self._pool.raise_interruption()
        step, fault = next((step, fault) for step, block in self._blocks if (fault := read_fault(block.raw)))
        error = fault.error(step.program, step.geometry, step.layouts, step.origin)
        raise self._script.blame(error, step.call, self._clock.value)

    def _reserve(self, launches: list[CpuLaunch]) -> None:
        """Only one job runs at a time, so all share this memory."""
        space = self._space = Workspace()
        self._arena_bytes = max((launch.task.arena_bytes for launch in launches), default=0)
        space.arenas.grow(self._arena_bytes * self._workers)
        for launch in launches:
            space.reserve(launch.needs)
        self._arena, self._work = space.arenas.address, space.work.address
        self._most_touched_bytes = max((launch.most_touched_bytes for launch in launches), default=0)
        self.scratch = [space.arenas.bytes, space.work.bytes, space.ledgers.bytes]

    def _add(self, op: _Op, *operands: int) -> int:
        self._code.append([op, *operands, *[0] * (4 - len(operands))])
        return len(self._code) - 1

    def _keep(self, memory: Any) -> int:
        self._kept.append(memory)
        return ctypes.addressof(memory)

    def _new_cell(self) -> int:
        return self._keep(ctypes.c_int64())

    def _nodes(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if isinstance(node, Straight):
                self._straight(node)
            elif isinstance(node, Branch):
                test = self._add(_Op.UNLESS, node.flag.ctypes.data)
                self._nodes(node.then)
                skip = self._add(_Op.JUMP)
                self._code[test][2] = len(self._code)
                self._nodes(node.otherwise)
                self._code[skip][2] = len(self._code)
            else:
                if isinstance(node, RepeatWhile):
                    test = self._add(_Op.UNLESS, node.flag.ctypes.data)
                else:
                    self._add(_Op.SET, cell := self._new_cell(), node.turns)
                    test = self._add(_Op.COUNT, cell)
                self._nodes(node.body)
                self._code[test][2] = self._add(_Op.LOOP, 0, test) + 1

    def _straight(self, straight: Straight) -> None:
        ready = [(launch := self._launches[id(step)], self._block(step, launch)) for step in straight.steps]
        for positions in straight.phases():
            phase = [ready[position] for position in positions]
            small = [
                each for each in phase if each[0].participants < self._workers and not each[0].has_stages
            ]
            participants = min(self._workers, sum(launch.cost for launch, _ in small) // LEAST_SHARE)
            if len(small) > 1 and participants > 1:
                self._together(small, participants)
                shared = {block for _, block in small}
                phase = [each for each in phase if each[1] not in shared]
            for launch, block in phase:
                if launch.has_stages:
                    self._add(_Op.CLEAR, self._work, launch.task.work.zeroed_bytes)
                self._add(_Op.LAUNCH, block, ctypes.addressof(launch.job), self._arena)
                self._participants = max(self._participants, launch.participants)
        self._add(_Op.CHECK)

    def _together(self, members: list[tuple[CpuLaunch, int]], participants: int) -> None:
        chunks: list[tuple[int, ...]] = []
        for launch, block in members:
            job = launch.job
            sizes = self._keep(ctypes.create_string_buffer(launch.sizes))
            length = job.grain * -(-job.units // (job.grain * launch.participants))
            for begin in range(0, job.units, length):
                chunks.append((job.task, block, sizes, begin, min(begin + length, job.units)))
        table = ctypes.c_char_p(self._keep(_words(word for chunk in chunks for word in chunk)))
        grain = max(1, len(chunks) // (participants * _CHUNKS_PER_WORKER))
        whole = Job(self._library["run_chunks"], table, len(chunks), grain, participants, self._arena_bytes)
        self._add(_Op.LAUNCH, self._new_cell(), self._keep(whole), self._arena)
        for _, block in members:
            self._add(_Op.NOTE, block)
        self._participants = max(self._participants, participants)

    def _block(self, step: Step, launch: CpuLaunch) -> int:
        words = []
        for parameter, value in zip(step.program.parameters, step.values, strict=True):
            is_array = isinstance(parameter, Buffer)
            if isinstance(value, ReplayVariable):  # a cell passes for the field of an array object
                words.append(self._cell_of(value) - DATA_OFFSET * is_array)
            else:
                words.append(id(value) if is_array else value)
        header = launch.header(self._pool, self._space, step.values) if launch.has_stages else []
        block = ctypes.create_string_buffer(self._packers[launch](*header, words))
        self._blocks.append((step, block))
        return ctypes.addressof(block)

    def _cell_of(self, variable: ReplayVariable) -> int:
        if variable.number == CLOCK:
            return ctypes.addressof(self._clock)
        key = variable.number, variable.offset
        if key not in self._cells:
            self._cells[key] = self._new_cell()
        return self._cells[key]
