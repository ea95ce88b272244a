"""Run a tape with run-time lengths: again with more room if it needs that, and cut its results to size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from samebits.backends.protocol import Device, Origin
from samebits.errors import DeviceError
from samebits.runtime import copying
from samebits.runtime.launch import handled_by
from samebits.runtime.recorder import RECORDER
from samebits.runtime.views import View
from samebits.tape.executable import Executable
from samebits.tape.ir.faults import OutOfRoomError
from samebits.tape.ir.nodes import Tape
from samebits.tape.ir.symbolic import Symbolic, is_static
from samebits.tape.transforms.capacities import Reserved, reserve

_CHEAP_BYTES = 1 << 25  # of an array, up to which spare room costs less than compiling again
_MOST_BYTES = 1 << 46


class _Attempt(NamedTuple):
    executable: Executable
    rooms: dict[int, int]


class GrowingExecutable:
    """As `Executable`. `grown` remembers the rooms that runs of this tape have needed, on any device."""

    def __init__(
        self,
        tape: Tape,
        device: Device,
        samples: Sequence[Any],
        updates: Mapping[int, int],
        grown: dict[int, int],
        *,
        fused: bool,
    ) -> None:
        self._tape, self._device, self._updates, self._fused = tape, device, updates, fused
        self._grown, self._may_rerun = grown, not RECORDER.get()
        self._shapes = [output.shape for at, output in enumerate(tape.outputs) if at not in updates]
        self._attempt = self._compiled(self._reserved({}), samples)

    def __getattr__(self, name: str) -> Any:
        """The figures of the latest executable."""
        return getattr(self._attempt.executable, name)

    def _reserved(self, more: Mapping[int, int]) -> Reserved:
        return reserve(self._tape, {**self._grown, **more}, may_rerun=self._may_rerun)

    def _compiled(self, reserved: Reserved, samples: Sequence[Any]) -> _Attempt:
        made = Executable(reserved.tape, self._device, samples, self._updates, fused=self._fused)
        return _Attempt(made, reserved.rooms)

    def run(self, arguments: Sequence[Any], origin: Origin) -> list[View]:
        executable, rooms = self._attempt
        results = self._run_until_it_fits(arguments, origin) if rooms else executable.run(arguments, origin)
        lengths = (int(copying.to_host(each)) for each in results[len(self._shapes) :])
        return [
            view
            if is_static(shape)
            else self._cut(view, [next(lengths) if type(n) is Symbolic else n for n in shape])
            for view, shape in zip(results, self._shapes, strict=False)
        ]

    def _cut(self, view: View, shape: Sequence[int]) -> View:
        part = view[tuple(map(slice, shape))]
        if part.flags.c_contiguous and 2 * part.size > view.size:
            return part
        with handled_by(None):
            return copying.copy_of(part, part.dtype, self._device)

    def _run_until_it_fits(self, arguments: Sequence[Any], origin: Origin) -> list[View]:
        device, written = self._device, [arguments[at] for at in self._updates.values()]
        with handled_by(None):
            originals = [copying.copy_of(each, each.dtype, device) for each in written]
        while True:
            executable, rooms = self._attempt
            try:
                with device.reserved():  # or another thread might be told of this run's fault
                    results = executable.run(arguments, origin)
                    device.synchronize()
                return results
            except OutOfRoomError as error:
                shortage = error.with_traceback(None)
            with handled_by(None):
                for each, original in zip(written, originals, strict=True):
                    copying.assign(each, original, device)
            self._grow(shortage, rooms[shortage.number], arguments)

    def _grow(self, shortage: OutOfRoomError, room: int, samples: Sequence[Any]) -> None:
        """A room that is only just too small is being filled bit by bit, and will need much more."""
        number, needed = shortage.number, shortage.needed
        is_filling = needed < 2 * room and (number >= 0 or number in self._grown)  # see `_guesses`
        for wanted in (16 * needed, 4 * needed, 2 * needed) if is_filling else (2 * needed,):
            if (reserved := self._reserved({number: wanted})).largest_bytes <= _CHEAP_BYTES:
                break
        else:
            wanted = max(2 * room, needed + needed // 8)
            reserved = self._reserved({number: wanted})
        try:
            if reserved.largest_bytes > _MOST_BYTES:
                raise MemoryError
            self._attempt = self._compiled(reserved, samples)
        except (DeviceError, MemoryError) as error:
            if isinstance(error, DeviceError) and "out of memory" not in error.why:
                raise
            why = f"{self._device} is out of memory: an array or a list here needs the length {needed:,}"
            raise DeviceError(why, shortage.where, "check its length, or work in smaller pieces") from None
        self._grown[number] = wanted
