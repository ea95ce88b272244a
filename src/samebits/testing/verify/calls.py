"""See what a script's calls of samebits' own routines are given, and what they leave.

A routine may use other kernels on another device, so its launches cannot all be matched. Its results can.
The call is found on the stack at its first launch, and a profile function reports its return.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from samebits.runtime import launch, views
from samebits.runtime.fingerprint import fingerprint
from samebits.runtime.views import View
from samebits.source import caller_frame, caller_span, is_built_in_file
from samebits.testing.races.copies import differing
from samebits.testing.verify.contents import contents, leaves
from samebits.testing.verify.objects import SCALARS
from samebits.testing.verify.reach import Reachable


class LibraryCall:
    """`before` and `after` have host copies of its arrays, by path; `after` has its results too."""

    def __init__(self, entry: FrameType, on_return: Callable[[LibraryCall], None]) -> None:
        self._entry, self._on_return = entry, on_return
        self.origin = caller_span()
        names, rest, keywords, values = inspect.getargvalues(entry)
        given = {name: values.get(name) for name in (*names, rest, keywords) if name}
        self.options = [repr(leaf) for _, leaf in leaves(given) if isinstance(leaf, SCALARS)]
        self._arrays = _arrays_of(given)
        self.before = contents(self._arrays, arrays_only=True)
        self.after: dict[str, Any] = {}

    def _profile(self, frame: FrameType, event: str, result: Any) -> None:
        if frame is self._entry and event == "return":
            sys.setprofile(None)
            with launch.handled_by(None):
                self.after = contents({"return": result, **self._arrays}, arrays_only=True)
            self._on_return(self)

    def digests(self) -> dict[str, tuple[str, ...]]:
        """For each array: of the whole, and of the changed elements alone.

        One match is enough, since the other elements may hold whatever `np.empty` left there.
        """
        digests: dict[str, tuple[str, ...]] = {}
        for path, after in self.after.items():
            digests[path] = (fingerprint(after),)
            if isinstance(before := self.before.get(path), np.ndarray):
                changed = differing(before, after)
                digests[path] += (fingerprint(changed, after[changed]),)
        return digests


def follow_call(on_return: Callable[[LibraryCall], None]) -> None:
    """For each launch of samebits' own. It does nothing if the call is being followed, or profiled."""
    if sys.getprofile() is not None:
        return
    frame = entry = sys._getframe()
    caller = caller_frame()
    while frame.f_back and frame is not caller:
        entry = frame if is_built_in_file(frame.f_code.co_filename) else entry
        frame = frame.f_back
    sys.setprofile(LibraryCall(entry, on_return)._profile)


def _arrays_of(given: dict[str, Any]) -> dict[str, View]:
    """Its arguments', what a jitted function captures, and those of a plan that its caller has too."""
    reach = Reachable({}, given)
    arrays = reach.arrays | {f"distributed array {at}": view for at, view in enumerate(reach.windows)}
    if reach.plan_arrays:  # the others are scratch memory
        caller = caller_frame()
        visible = Reachable({}, {**caller.f_globals, **caller.f_locals}).arrays
        for path, view in visible.items():
            if any(views.overlap(view, written) for written in reach.plan_arrays.values()):
                arrays[path] = view
    return arrays
