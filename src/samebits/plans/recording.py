"""Collect launches, gathered into the calls that the user made."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from samebits.backends.faults import span_of_origin
from samebits.backends.protocol import Device
from samebits.errors import LaunchError
from samebits.plans.host_arrays import HostArrays
from samebits.runtime.launch import Launch
from samebits.runtime.replay.capture import Capture
from samebits.runtime.replay.hazards import accesses_of
from samebits.runtime.views import View, overlap
from samebits.source import Span, caller_span, is_built_in_file


class RecordedCall(NamedTuple):
    name: str
    launches: list[Launch]
    body: list[Any]  # the same launches, within their branches and loops

    @property
    def has_control(self) -> bool:
        return not all(isinstance(item, Launch) for item in self.body)

    @property
    def span(self) -> Span:
        return span_of_origin(self.launches[0].origin)


class Recording(Capture):
    """The capture of `sb.record`. The host may read any array that no recorded call writes."""

    def __init__(self, device: Device | None) -> None:
        super().__init__()
        self.device = device
        self.calls: list[RecordedCall] = []
        self.host_arrays = HostArrays()
        self.entry: FrameType | None = None  # the frame in which the last call entered samebits
        self._open: list[list[Any]] = []  # the bodies of the branches and loops that are being recorded

    def add(self, launch: Launch) -> None:
        self.device = self.device or launch.device
        if launch.device.name != self.device.name:
            why = f"this call runs on {launch.device}, but the plan is for {self.device}"
            fix = f'keep a plan\'s arrays on one device, as with sb.asarray(array, device="{self.device}")'
            raise LaunchError(why, span_of_origin(launch.origin), fix)
        entry, name = _entry(sys._getframe())
        if entry is not self.entry:
            self.entry = entry
            self.calls.append(RecordedCall(name or launch.program.name, [], []))
        self.calls[-1].launches.append(launch)
        self._place(launch)
        self.host_arrays.watch(launch)
        super().add(launch)

    def add_control(self, make: Callable[..., Any], *bodies: Callable[[], None]) -> None:
        recorded, before = [], len(self.launches)
        for record in bodies:
            self._open.append([])
            try:
                record()
            finally:
                recorded.append(self._open.pop())
        if len(self.launches) > before:
            self._place(make(*recorded))

    def _place(self, item: Any) -> None:
        (self._open[-1] if self._open else self.calls[-1].body).append(item)

    def refuse_to_read(self, view: View) -> None:
        for call in reversed(self.calls):
            if any(access.writes and overlap(access.view, view) for access in accesses_of(call.launches)):
                why = (
                    "this needs the value of an array that a recorded call writes, and that call has not run"
                )
                fix = "do it after plan.run(); a result whose size depends on the data cannot be recorded"
                raise LaunchError(why, caller_span(), fix, [("written here", call.span)])


def _entry(frame: FrameType) -> tuple[FrameType, str]:
    """The outermost of samebits' frames below the user's, and the name of a library function if it is one."""
    name = ""
    while frame.f_back and is_built_in_file(frame.f_back.f_code.co_filename):
        frame = frame.f_back
        if frame.f_code.co_qualname.isidentifier():  # neither a method nor a wrapper
            name = "" if frame.f_globals["__name__"].startswith("samebits.runtime") else frame.f_code.co_name
    return frame, name
