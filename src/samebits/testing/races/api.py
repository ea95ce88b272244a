"""`sb.check`, `sb.checking`, and the handler that checks a whole program's launches."""

from __future__ import annotations

import operator
import threading
from collections import Counter
from contextlib import AbstractContextManager
from functools import lru_cache, partial
from itertools import filterfalse
from typing import Any

from samebits.context import ContextScope
from samebits.errors import CheckError, LaunchError, invalid_option
from samebits.ir import nodes
from samebits.runtime import devices, launch
from samebits.runtime.arguments import Flattened
from samebits.runtime.geometry import Size, geometry_of
from samebits.runtime.kernel import Kernel
from samebits.runtime.launch import Launch
from samebits.source import caller_origin, caller_span, is_built_in
from samebits.testing.races.children import Post, WatchWithChildren
from samebits.testing.races.launches import check_launch
from samebits.testing.races.report import CheckReport


def check(
    kernel: Kernel,
    /,
    *args: Any,
    threads: Size | None = None,
    groups: Size | None = None,
    group_size: Size | None = None,
    device: devices.DeviceLike = None,
    max_steps: int | None = None,
    **keywords: Any,
) -> CheckReport:
    """Look for races, bad indices, order dependence and hangs in a launch, without changing its arguments.

    It takes what `kernel.launch` takes, but runs on the reference whatever `device` is. `max_steps` is the
    most turns that a thread may spend in one loop, those of inner loops included.

    >>> @sb.kernel
    ... def last_wins(out):
    ...     out[0] = sb.global_id()
    >>> report = sb.check(last_wins, np.zeros(1), threads=2)
    >>> report.ok, report.findings[0].kind
    (False, 'race')
    """
    if not isinstance(kernel, Kernel):
        fix = "pass a function marked @sb.kernel, or call any other function inside `with sb.checking():`"
        raise LaunchError(f"sb.check takes a kernel, not a `{type(kernel).__name__}`", caller_span(), fix)
    flat = Flattened(kernel._parameters.names, kernel._parameters.bind(args, keywords))
    geometry = geometry_of(threads, groups, group_size)
    program, origin = kernel._compile(flat, geometry).program, caller_origin()
    record = Launch(program, tuple(flat.leaves), geometry, devices.device("reference"), origin, kernel)
    launch.check(record)
    return check_launch(record, _count("max_steps", max_steps))


def checking(*, max_steps: int | None = None) -> AbstractContextManager[None]:
    """Check every launch inside before it runs, and raise `CheckError` instead of running one that fails.

    That goes for other threads and child processes too. If nothing catches such an error, the block raises it
    when it ends.

    >>> @sb.kernel
    ... def last_wins(out):
    ...     out[0] = sb.global_id()
    >>> try:
    ...     with sb.checking():
    ...         last_wins.launch(np.zeros(1), threads=2)
    ... except sb.CheckError:
    ...     print("refused")
    refused
    """
    return Checking(max_steps).block()


class Checking:
    """One `sb.checking()`."""

    def __init__(self, max_steps: int | None = None) -> None:
        self._audit = Audit(max_steps=max_steps)
        self._watch = WatchWithChildren(self._check, partial(_check_in_a_child, Audit(max_steps=max_steps)))
        self._errors: list[CheckError] = []  # of other threads

    def block(self) -> ContextScope[None]:
        return ContextScope(None, self._watch.open, self._finish, self._watch.close)

    def raise_uncaught(self) -> None:
        """Raise the first error from another thread or process that has not reached the user's code."""
        errors, self._errors = self._errors, []
        for error in (*filterfalse(_was_caught, errors), *self._watch.messages()):
            raise error

    def _finish(self, has_raised: bool) -> None:
        if not has_raised:
            self.raise_uncaught()

    def _check(self, record: Launch) -> None:
        try:
            self._audit(record)
        except CheckError as error:
            if threading.current_thread() is not self._watch.thread:
                self._errors.append(error)
            raise


def _was_caught(error: Exception) -> bool:
    """Whether it has got further than a thread's top, or a future whose result nobody asked for."""
    if error.__traceback__ is None:  # whoever caught it has cleared that
        return True
    catcher = str(error.__traceback__.tb_frame.f_globals.get("__name__"))
    return catcher.partition(".")[0] not in ("threading", "concurrent", "multiprocessing", "samebits")


def _check_in_a_child(audit: Audit, post: Post, record: Launch) -> None:
    try:
        audit(record)
    except CheckError as error:
        post(error)
        raise


class Audit:
    """A handler that checks launches, then passes them on.

    With `first`, only that many launches of each kernel and shape are checked. Unless it `raises`, a launch
    with findings still runs; but one that would hang never does.

    A launch that holds no line of the user's is checked only if it runs on the reference. Those for other
    devices have serial loops so long that a check would take minutes, or end as a false hang.
    """

    def __init__(
        self, *, first: int | None = None, max_steps: int | None = None, raises: bool = True
    ) -> None:
        self.first = _count("first", first)
        self.launches = 0
        self.checked = 0
        self.passed_on = 0
        # One for each kernel and shape, in order of appearance: the first with findings, or else the first.
        self.reports: dict[object, CheckReport] = {}
        self._max_steps = _count("max_steps", max_steps)
        self._raises = raises
        self._seen: Counter[object] = Counter()

    def __call__(self, record: Launch) -> None:
        if not record.device.capabilities.interprets and _is_built_in(record.program):
            self.passed_on += 1
            launch.submit(record)
            return
        # Every rank checks the whole of a distributed launch, and so finds what a single process would.
        outline = record.whole.outline if record.whole else record
        key = outline.program, outline.geometry, tuple(view.shape for _, view in outline.arrays())
        self.launches += 1
        self._seen[key] += 1
        if self.first is None or self._seen[key] <= self.first:
            report = check_launch(record.whole.gather() if record.whole else record, self._max_steps)
            self.checked += 1
            if self.reports.setdefault(key, report).ok and not report.ok:
                self.reports[key] = report
            if any(self._raises or finding.kind == "hang" for finding in report.findings):
                raise report._error()
        launch.submit(record)


@lru_cache(maxsize=1024)
def _is_built_in(program: nodes.Program) -> bool:
    return all(is_built_in(statement.span) for statement in nodes.walk(program.body) if statement.span)


def _count(name: str, value: Any) -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < 1:
        fix = "pass an int of at least 1, or None for the default"
        raise invalid_option(name, value, fix)
    return operator.index(value)
