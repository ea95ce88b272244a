"""Run a function's launches on the device under test, and compare what each of its own kernels writes.

A launch is compared with the reference's run of it on the same inputs. So it does not matter in which order
threads make their launches, nor what `np.empty` left in the elements that a launch does not write.
"""

from __future__ import annotations

import threading
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from samebits.backends.faults import span_of_origin
from samebits.backends.protocol import Device
from samebits.context import ContextScope
from samebits.runtime import copying, launch, views
from samebits.runtime.launch import Launch
from samebits.runtime.views import View
from samebits.testing.races import copy_arguments
from samebits.testing.races.children import Post, WatchWithChildren
from samebits.testing.verify.report import are_equal
from samebits.testing.verify.targets import BASELINE, run_on

RAN_NOTHING = "samebits ran nothing: only kernels, sb.jit and samebits' routines can be verified"
IN_A_CHILD = "a child process made launches, which cannot be compared: verify what it runs in this process"
_AMONG_RIVALS = "a thread made launches while two verifications were running: run one at a time"


class Difference(NamedTuple):
    """The arrays that a launch wrote, by name."""

    expected: dict[str, Any]
    actual: dict[str, Any]


def written_by(record: Launch) -> dict[str, View]:
    return {buffer.name: views.as_given(buffer, copying.to_host(view)) for buffer, view in record.written()}


def frozen(record: Launch) -> Launch:
    """The launch on host copies of its arguments."""
    return record._replace(arguments=copy_arguments(record.arguments))


def outputs_on(device: Device, record: Launch) -> dict[str, View]:
    """What a launch would write there. Its arguments stay as they are."""
    run_on(device, copy := frozen(record))
    return written_by(copy)


def _checksum(arrays: dict[str, View]) -> int:
    """Every launch of every run pays for this, so it is not a fingerprint."""
    checksum = 0
    for array in arrays.values():
        checksum = zlib.crc32(np.ascontiguousarray(views.as_bits(array)).data, checksum)
    return checksum


def note_a_launch(post: Post, record: Launch) -> None:
    """A child process's handler."""
    post(record.program.name)
    launch.run(record)


class Witness:
    """What the baseline's launches wrote, which spares the slow reference all that agree."""

    def __init__(self) -> None:
        self.digests: set[tuple[str, int, int]] = set()  # a kernel, which launch of it, and a checksum
        # The first launch of each kernel, until another run has launched it too. A cache may prevent that.
        self.unrepeated: dict[str, Launch] = {}
        self.has_run = False


class WatchedRun:
    """For one run. `compared` are arrays that are compared after it."""

    def __init__(self, device: Device, witness: Witness, compared: Sequence[View]) -> None:
        self._device, self._witness, self._compared = device, witness, compared
        self._watch = WatchWithChildren(self._run, note_a_launch, moves=True)
        self._counts: Counter[str] = Counter()
        self._has_launched = self._has_other_threads = False
        self.has_compared = False  # whether what some launch wrote is compared
        self.difference: Difference | None = None  # the first
        self.doubt: str | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ContextScope(None, self._watch.open, release=self._watch.close):
            yield
        if self._watch.messages():
            self.doubt = IN_A_CHILD
        elif self._watch.has_missed:
            self.doubt = _AMONG_RIVALS
        elif not self._has_launched:
            self.doubt = RAN_NOTHING

    def make_up_for_missing_launches(self) -> None:
        """Run the kernels that only the baseline's run launched."""
        if self._witness.has_run:
            for record in self._witness.unrepeated.values():
                self._compare(record, outputs_on(self._device, record))
        self._witness.has_run = True

    def _run(self, record: Launch) -> None:
        self._has_launched = True
        self._has_other_threads |= threading.current_thread() is not self._watch.thread
        if not record.is_users:  # another device may use other kernels, and scratch memory
            self.has_compared = self.has_compared or self._writes_what_is_compared(record)
            run_on(self._device, record)
            return
        self.has_compared |= any(record.written())
        before = record.whole.gather() if record.whole else frozen(record)
        run_on(self._device, record)
        if not self._witness.has_run:
            self._witness.unrepeated.setdefault(before.program.name, before)
        else:
            self._witness.unrepeated.pop(before.program.name, None)
        self._judge(before, outputs_on(self._device, before) if record.whole else written_by(record))

    def _judge(self, before: Launch, outputs: dict[str, View]) -> None:
        name = before.program.name
        self._counts[name] += 1
        digest = name, self._counts[name], _checksum(outputs)
        if self._device is BASELINE:
            self._witness.digests.add(digest)
        elif digest not in self._witness.digests:
            # Other threads may have written other parts of the same arrays meanwhile.
            self._compare(before, outputs_on(self._device, before) if self._has_other_threads else outputs)

    def _compare(self, before: Launch, outputs: dict[str, View]) -> None:
        if self.difference is None and not are_equal(expected := outputs_on(BASELINE, before), outputs):
            place = f"{span_of_origin(before.origin)}: in kernel `{before.program.name}`, "
            named = ({place + name: np.array(each[name]) for name in each} for each in (expected, outputs))
            self.difference = Difference(*named)

    def _writes_what_is_compared(self, record: Launch) -> bool:
        return any(views.overlap(view, other) for _, view in record.written() for other in self._compared)
