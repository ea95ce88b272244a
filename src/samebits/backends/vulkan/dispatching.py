"""A compiled launch as dispatches: one for each piece of its grid, in each sweep of its stages."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import inf, prod
from typing import Any, Protocol

from samebits.backends.capabilities import Capabilities
from samebits.backends.gpu.launches import Triple
from samebits.backends.gpu.pacing import Pace, Piece, pieces_of, run_timed
from samebits.backends.gpu.queue import Blame
from samebits.backends.idle import MOST_KEPT_BYTES
from samebits.backends.protocol import Origin
from samebits.backends.vulkan import driver
from samebits.backends.vulkan.commands import MOST_PLACED_BYTES, Place
from samebits.backends.vulkan.compiler import HEADER, VulkanLaunch
from samebits.backends.vulkan.logical import Pipeline
from samebits.backends.vulkan.queue import Queue
from samebits.errors import LaunchError
from samebits.passes.gpu.resumable import FINISHED, resume_offset

_WAVES_AT_ONCE = 2  # of `saturating_threads`, which a large GPU holds
_GUESSED_SECONDS = 1e-4  # for one wave that has only ever been behind a gate, where it cannot be timed
_MOST_GROUP_MEMORY_BYTES = 1 << 24

# Where the data decides how many sweeps there are, the host looks after each series of rounds.
_SWEEPS_PER_ROUND = 4
_MOST_ROUNDS_PER_LOOK = 64


class Gate(Protocol):
    """Lets the GPU decide whether dispatches run."""

    def grid_for(self, grid: Triple) -> Place:
        """Where the GPU will find the grid if the gate is open, and else an empty one."""


class Dispatcher:
    def __init__(
        self,
        queue: Queue,
        pipeline: Pipeline,
        compiled: VulkanLaunch,
        push_bytes: int,
        capabilities: Capabilities,
    ) -> None:
        self._queue, self._commands = queue, queue.commands
        self._pipeline, self.compiled = pipeline, compiled
        self._pushed_bytes = push_bytes - HEADER.size
        if len(compiled.sizes) + 8 * len(compiled.program.parameters) > MOST_PLACED_BYTES // 2:
            why = f"the arguments take more than {MOST_PLACED_BYTES // 2} bytes to describe"
            raise LaunchError(why, compiled.program.span, "stack arrays of one shape into a single argument")
        self._pace = Pace(compiled.program)
        self._wave = max(_WAVES_AT_ONCE * capabilities.saturating_threads // prod(compiled.block), 1)
        blocks = most = prod(compiled.grid)
        if compiled.runs_alone:
            most = self._wave = 1
        elif compiled.group_bytes:
            most = min(blocks, max(_MOST_GROUP_MEMORY_BYTES // compiled.group_bytes, 1))
        self._pieces_of = partial(
            pieces_of, compiled.grid, largest=queue.logical.physical.largest_grid, most=most
        )
        self.pieces = list(self._pieces_of(0, blocks))
        self._is_one_wave = blocks <= self._wave

        # The work memory is followed by the driver's control memory, and then by the groups' own.
        memory = compiled.stage_memory
        self._control = memory.work_bytes + 255 & -256 if memory else 0
        self._groups = self._control + compiled.control_bytes + 255 & -256
        self._scratch_bytes = (
            self._groups + most * compiled.group_bytes,
            memory.ledgers.nbytes if memory else 0,
        )
        self.needs_scratch = any(self._scratch_bytes)
        self.sweeps = compiled.most_sweeps

    def launch(self, blame: Blame, values: Sequence[Any], origin: Origin) -> None:
        if driver.forked:
            driver.refuse_if_forked()
        with self._queue.reserved():
            self.run(values, self._queue.admit(self.compiled.can_fault, blame, origin))

    def needs_the_host(self, values: Sequence[Any]) -> bool:
        """Whether the host must follow it, to split it or to see when it ends."""
        return not (self.sweeps and (self._is_one_wave or self._pace.is_short(values, self._commands.stalls)))

    def run(
        self, values: Sequence[Any], serial: int, gate: Gate | None = None, overlaps: bool = False
    ) -> None:
        """Needs the queue's lock. What is gated must not need the host, nor what overlaps scratch memory."""
        compiled, queue = self.compiled, self._queue
        if not self.needs_scratch:
            self._round(compiled.pack(queue.record, serial, 0, 0, values), values, range(1), gate, overlaps)
            return
        is_large = sum(self._scratch_bytes) > MOST_KEPT_BYTES
        if is_large:
            queue.scratch.idle.begin()
        work, zeros = queue.scratch.reserve(*self._scratch_bytes)
        memory = compiled.stage_memory
        scratch = memory.words(work, zeros, values) if memory else []
        words = compiled.pack(
            queue.record, serial, work + self._control, work + self._groups, *scratch, values
        )
        try:
            if memory:
                queue.pool.zero(work, memory.zeroed_bytes)
            if self.sweeps:
                self._round(words, values, range(self.sweeps), gate)
            else:
                self._run_until_finished(words, values, work + self._control)
        except BaseException:  # the ledgers may hold half of a sum
            queue.scratch.release()
            raise
        if is_large:
            queue.scratch.idle.end()

    def _run_until_finished(self, words: bytes, values: Sequence[Any], control: int) -> None:
        rounds = 0
        while True:
            for _ in range(min(max(rounds, 1), _MOST_ROUNDS_PER_LOOK)):
                self._round(
                    words, values, range(rounds * _SWEEPS_PER_ROUND, (rounds + 1) * _SWEEPS_PER_ROUND)
                )
                rounds += 1
            word = self._queue.read(control + resume_offset(rounds * _SWEEPS_PER_ROUND), 8)
            if int.from_bytes(word, "little") == FINISHED:
                return

    def _round(
        self,
        words: bytes,
        values: Sequence[Any],
        sweeps: range,
        gate: Gate | None = None,
        overlaps: bool = False,
    ) -> None:
        words += self.compiled.sizes
        pace, commands = self._pace, self._commands
        if pace.is_short(values, commands.stalls) or gate:
            seconds = (
                (pace.seconds if pace.seconds < inf else _GUESSED_SECONDS) / len(sweeps) / len(self.pieces)
            )
            for sweep in sweeps:
                for piece in self.pieces:
                    self._dispatch(words, sweep, piece, seconds, gate, overlaps)
                    overlaps = False
            return
        commands.wait()
        grid, wave = self.compiled.grid, self._wave
        seconds = sum(run_timed(grid, wave, partial(self._run_blocks, words, sweep)) for sweep in sweeps)
        pace.note(values, commands.stalls, seconds)

    def _run_blocks(self, words: bytes, sweep: int, first: int, count: int) -> None:
        for piece in self._pieces_of(first, count):
            self._dispatch(words, sweep, piece, 0.0)
        self._commands.wait()

    def _dispatch(
        self,
        words: bytes,
        sweep: int,
        piece: Piece,
        seconds: float,
        gate: Gate | None = None,
        overlaps: bool = False,
    ) -> None:
        (grid, first), room, spill = piece, self._pushed_bytes, 0
        if len(words) > room:
            spill, _ = self._commands.place(words[room:], len(words) - room)
        # A sweep's number counts only by its parity, and by whether it is the first.
        pushed = HEADER.pack(*first, sweep and 2 + sweep % 2, spill) + words[:room]
        size = gate.grid_for(grid) if gate else grid
        self._commands.dispatch(self._pipeline.handle, pushed, size, seconds, overlaps)
