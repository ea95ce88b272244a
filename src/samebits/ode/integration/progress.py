"""Cut a long solve into runs of a fraction of a second, and show how far it has come."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

Report = Callable[[float, float], object]  # takes the fraction that is done, and the time

SECONDS_BEFORE_BAR = 2.0

_SECONDS_A_RUN = 0.2  # the wait for Ctrl-C
_MOST_GROWTH = 64
_CAUTION = 8  # since the next solve's steps may take longer


class Pace:
    """How many steps a compiled loop's first run tries. A short solve is then one run."""

    attempts = 4


class Pacer:
    """`attempts` is how many steps the next run should try. Where the runs end changes no result."""

    def __init__(self, progress: bool | Report, pace: Pace) -> None:
        self.attempts = pace.attempts
        self._progress, self._pace = progress, pace
        self._start = self._last = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> Pacer:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar and not self._bar.disable:
            self._bar.stop()

    def report(self, attempts: int, fraction: float, t: float) -> None:
        if fraction == 1 and not callable(self._progress):
            return
        now = time.monotonic()
        growth = _SECONDS_A_RUN / max(now - self._last, _SECONDS_A_RUN / _MOST_GROWTH)
        self.attempts, self._last = max(1, int(attempts * growth)), now
        if fraction < 1:  # so all the attempts were made
            self._pace.attempts = max(1, self.attempts // _CAUTION)
        if callable(self._progress):
            self._progress(fraction, t)
        elif self._progress and now - self._start >= SECONDS_BEFORE_BAR and fraction < 1:
            self._bar = self._bar or self._opened()
            self._bar.update(self._bar.task_ids[0], completed=fraction, description=f"t = {t:.10g}")

    def _opened(self) -> Any:
        from rich.console import Console
        from rich.progress import Progress

        console = Console(stderr=True)
        is_seen = console.is_terminal or console.is_jupyter
        bar = Progress(console=console, transient=True, disable=not is_seen, redirect_stdout=False)
        bar.add_task("", total=1)
        if is_seen:
            bar.start()
        return bar
