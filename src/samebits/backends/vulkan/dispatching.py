"""A compiled launch as dispatches: one for each piece of its grid, in each sweep of its stages."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from math import inf, prod
from typing import Any

from samebits.backends.capabilities import Capabilities
from samebits.backends.gpu.pacing import PIECE_SECONDS, Pace, pieces_of, run_timed
from samebits.backends.gpu.queue import Blame
from samebits.backends.idle import MOST_KEPT_BYTES
from samebits.backends.protocol import Origin
from samebits.backends.vulkan import driver
from samebits.backends.vulkan.commands import MOST_PLACED_BYTES
from samebits.backends.vulkan.compiler import HEADER, VulkanLaunch
from samebits.backends.vulkan.encoder import Encoder
from samebits.backends.vulkan.gates import Gate
from samebits.backends.vulkan.logical import Pipeline
from samebits.backends.vulkan.queue import Queue
from samebits.backends.vulkan.recordings import Recording
from samebits.errors import LaunchError
from samebits.passes.gpu.resumable import FINISHED, resume_offset

_WAVES_AT_ONCE = 2  # of `saturating_threads`, which a large GPU holds
_GUESSED_SECONDS = 1e-4  # for one wave that has only ever been behind a gate, where it cannot be timed
_MOST_GROUP_MEMORY_BYTES = 1 << 24

# Where the data decides how many sweeps there are, the host looks after each series of rounds.
_SWEEPS_PER_ROUND = 4
_MOST_ROUNDS_PER_LOOK = 128
_ROUNDS_PER_RECORDING = 8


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
        self._needs_scratch = any(self._scratch_bytes)
        self._is_large = sum(self._scratch_bytes) > MOST_KEPT_BYTES
        self.must_run_alone = self._needs_scratch or compiled.runs_alone
        self._first_round = range(compiled.most_sweeps or _SWEEPS_PER_ROUND)

    @property
    def seconds(self) -> float:
        """About how long a round takes, which is all of it unless the data decides."""
        return self._pace.seconds if self._pace.seconds < inf else _GUESSED_SECONDS

    @property
    def is_untimed_wave(self) -> bool:
        return bool(self.compiled.most_sweeps) and self._is_one_wave and self._pace.seconds == inf

    @property
    def has_its_scratch(self) -> bool:
        """Whether the memory is there, and stays."""
        return not self._is_large and self._queue.scratch.holds(*self._scratch_bytes)

    def needs_the_host(self, values: Sequence[Any]) -> bool:
        """Whether the host must follow it, to split it or to see when it ends."""
        return not (self.compiled.most_sweeps and self._pace.is_short(values, self._commands.stalls))

    def launch(self, blame: Blame, values: Sequence[Any], origin: Origin) -> None:
        if driver.forks.is_child:
            driver.forks.refuse_child()
        with self._queue.reserved():
            self.run(values, self._queue.admit(self.compiled.can_fault, blame, origin))

    def run(self, values: Sequence[Any], serial: int, overlaps: bool = False) -> None:
        """Needs the queue's lock."""
        if not self.needs_the_host(values):
            self.encode(self._commands, values, serial, None, overlaps)
            return
        with self._started(self._commands, values, serial) as (words, control):
            self._run_round(words, values, self._first_round)
            if not self.compiled.most_sweeps:
                self._run_until_finished(words, values, control)

    def encode(
        self, encoder: Encoder, values: Sequence[Any], serial: int, gate: Gate | None, overlaps: bool
    ) -> None:
        """As `run`, for a launch that does not need the host."""
        if self._needs_scratch:
            with self._started(encoder, values, serial) as (words, _):
                self._encode_round(encoder, words, self._first_round, gate)
        else:
            words = self.compiled.pack(self._queue.record, serial, 0, 0, values) + self.compiled.sizes
            self._encode_round(encoder, words, self._first_round, gate, overlaps)

    @contextmanager
    def _started(self, encoder: Encoder, values: Sequence[Any], serial: int) -> Iterator[tuple[bytes, int]]:
        """Make its scratch memory ready. Gives its words, and the address of its control memory."""
        compiled, queue, memory = self.compiled, self._queue, self.compiled.stage_memory
        if self._is_large:
            queue.scratch.idle.begin()
        work, zeros = queue.scratch.reserve(*self._scratch_bytes)
        scratch = memory.words(work, zeros, values) if memory else []
        words = compiled.pack(
            queue.record, serial, work + self._control, work + self._groups, *scratch, values
        )
        try:
            if memory:
                encoder.clear(queue.pool.place_of(work), memory.zeroed_bytes)
            yield words + compiled.sizes, work + self._control
        except BaseException:  # the ledgers may hold half of a sum
            queue.scratch.release()
            raise
        if self._is_large:
            queue.scratch.idle.end()

    def _run_until_finished(self, words: bytes, values: Sequence[Any], control: int) -> None:
        """Only the first sweep and the parity of the others matter, so all later rounds are alike."""
        later, rounds, recording = range(2, 2 + _SWEEPS_PER_ROUND), 1, None
        while int.from_bytes(self._queue.read(control + resume_offset(0), 8), "little") != FINISHED:
            ahead = min(rounds, _MOST_ROUNDS_PER_LOOK)
            rounds += ahead
            is_short = self._pace.is_short(values, self._commands.stalls)
            if (
                ahead < 2 * _ROUNDS_PER_RECORDING
                or not is_short
                or _ROUNDS_PER_RECORDING * self.seconds > PIECE_SECONDS
            ):
                for _ in range(ahead):
                    self._run_round(words, values, later)
                continue
            if not recording:
                recording = Recording(self._queue)
                for _ in range(_ROUNDS_PER_RECORDING):
                    self._encode_round(recording, words, later)
                recording.finish()
            for _ in range(ahead // _ROUNDS_PER_RECORDING):
                recording.play()

    def _run_round(self, words: bytes, values: Sequence[Any], sweeps: range) -> None:
        commands = self._commands
        if self._pace.is_short(values, commands.stalls):
            self._encode_round(commands, words, sweeps)
            return
        commands.wait()
        grid, wave = self.compiled.grid, self._wave
        seconds = sum(run_timed(grid, wave, partial(self._run_blocks, words, sweep)) for sweep in sweeps)
        self._pace.note(values, commands.stalls, seconds)

    def _run_blocks(self, words: bytes, sweep: int, first: int, count: int) -> None:
        for grid, start in self._pieces_of(first, count):
            self._commands.dispatch(
                self._pipeline.handle, self._pushed(self._commands, words, start, sweep), grid, 0
            )
        self._commands.wait()

    def _encode_round(
        self, encoder: Encoder, words: bytes, sweeps: range, gate: Gate | None = None, overlaps: bool = False
    ) -> None:
        seconds = self.seconds / (len(sweeps) * len(self.pieces))
        for sweep in sweeps:
            for grid, start in self.pieces:
                pushed = self._pushed(encoder, words, start, sweep)
                encoder.dispatch(
                    self._pipeline.handle, pushed, gate.grid_for(grid) if gate else grid, seconds, overlaps
                )
                overlaps = False

    def _pushed(self, encoder: Encoder, words: bytes, start: tuple[int, ...], sweep: int) -> bytes:
        room = self._pushed_bytes
        return (
            HEADER.pack(*start, sweep, encoder.place(words[room:]) if len(words) > room else 0) + words[:room]
        )
