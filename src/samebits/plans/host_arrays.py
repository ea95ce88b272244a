"""Refuse a recording in which the host uses the plan's arrays, which it would do once, not at each run."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.backends.faults import span_of_origin
from samebits.errors import LaunchError
from samebits.plans.numpy_uses.values import Use
from samebits.runtime import views
from samebits.runtime.launch import Launch
from samebits.runtime.replay.hazards import accesses_of
from samebits.runtime.replay.scratch import is_scratch
from samebits.runtime.views import View
from samebits.source import caller_span

_FIX = (
    "wrap the array with sb.asarray before the block, so that its operations are recorded too; "
    "or move NumPy's work out of the block"
)
_MOST_BYTES_TO_RECHECK = 1 << 10  # at every use, since a later store could undo an earlier one
_ELEMENTS_AT_A_TIME = 1 << 16


class _Watch(NamedTuple):
    view: View
    contents: bytes | int
    name: str
    launch: Launch


class HostArrays:
    """Notices any change to a host array, from its first use by a recorded launch to the end of the block."""

    def __init__(self) -> None:
        self._by_layout: dict[Any, _Watch] = {}
        self._by_identity: dict[int, _Watch | None] = {}  # the recorded launches keep the views alive

    def watch(self, launch: Launch) -> None:
        for parameter, view in zip(launch.program.parameters, launch.arguments, strict=True):
            if type(view) is np.ndarray:
                if id(view) not in self._by_identity:
                    self._by_identity[id(view)] = self._watch_of(view, parameter.name, launch)
                if (watch := self._by_identity[id(view)]) and view.nbytes <= _MOST_BYTES_TO_RECHECK:
                    _refuse_if_changed(watch)

    def _watch_of(self, view: View, name: str, launch: Launch) -> _Watch | None:
        if not view.size or is_scratch(view):
            return None
        key = views.address_of(view), view.shape, view.strides, view.itemsize
        if key not in self._by_layout:
            self._by_layout[key] = _Watch(view, _contents(view), name, launch)
        return self._by_layout[key]

    def refuse_changes(self) -> None:
        for watch in self._by_layout.values():
            _refuse_if_changed(watch)


def _contents(view: View) -> bytes | int:
    """A small array's bytes, or a checksum."""
    if view.nbytes <= _MOST_BYTES_TO_RECHECK:
        return view.tobytes()
    distinct = views.as_bits(views.without_repeats(view))
    checksum = 0
    for chunk in np.nditer(distinct, ["external_loop", "buffered"], buffersize=_ELEMENTS_AT_A_TIME):
        checksum = zlib.crc32(np.ascontiguousarray(chunk).data, checksum)
    return checksum


def _refuse_if_changed(watch: _Watch) -> None:
    if _contents(watch.view) != watch.contents:
        why = "an array that a recorded call uses was changed on the host, which a plan cannot repeat"
        note = f"the call that uses it, as `{watch.name}`", span_of_origin(watch.launch.origin)
        raise LaunchError(why, caller_span(), _FIX, [note])


def refuse_uses(uses: Sequence[Use], launches: Iterable[Launch]) -> None:
    """Raise an error if NumPy reads or stores into an array that one of the launches writes."""
    written: dict[int, tuple[View, Launch]] = {}
    parameters: dict[tuple[object, str], Launch] = {}
    for launch in launches if uses else ():
        for access in accesses_of([launch]):
            if access.writes:
                written.setdefault(id(access.view), (access.view, launch))
                parameters.setdefault((launch.kernel, access.name), launch)
    for array, span, has_source in uses:
        if isinstance(array, frozenset):
            writers = [launch for parameter, launch in parameters.items() if parameter in array]
        else:
            writers = [launch for view, launch in written.values() if views.overlap(array, view)]
        if writers:
            why = (
                "NumPy does this at once, not at each run, and a recorded call writes the array"
                if has_source
                else "this code has no source to show that NumPy leaves alone an array that the plan writes"
            )
            raise LaunchError(why, span, _FIX, [("written here", span_of_origin(writers[0].origin))])
