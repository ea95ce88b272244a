"""What a check found, as text and as JSON."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from textwrap import indent
from typing import Any, Literal

from samebits.backends.protocol import Geometry
from samebits.errors import CheckError, Error
from samebits.runtime.geometry import show
from samebits.source import Span, counted, printable

FORMAT = "samebits check 1"

Kind = Literal["race", "bounds", "assert", "order", "hang"]
ThreadId = int | tuple[int, ...]  # as `sb.global_id()` gives it

_COUNTED = {"race": "accesses", "bounds": "accesses", "assert": "failures", "order": "elements"}


def thread_id(global_id: tuple[int, ...]) -> ThreadId:
    return global_id[0] if len(global_id) == 1 else global_id


def element(array: str, index: tuple[int, ...]) -> str:
    return f"{array}[{', '.join(map(str, index)) or '()'}]"


@dataclass(frozen=True)
class Finding:
    """One witness of a fault, which stands for `count` like it on the same lines."""

    kind: Kind
    message: str
    _places: tuple[tuple[str, Span], ...]  # each with a caption
    fix: str
    threads: tuple[ThreadId, ...]
    array: str | None = None
    index: tuple[int, ...] | None = None
    count: int = 1

    @property
    def lines(self) -> tuple[int, ...]:
        """The line numbers involved, ascending and without repeats."""
        return tuple(sorted({span.line for _, span in self._places}))

    @property
    def _headline(self) -> str:
        tally = f" ({self.count:,} {_COUNTED[self.kind]} in all)" if self.count > 1 else ""
        return f"{self.kind}: {self.message}{tally}"

    def _notes(self) -> list[tuple[str, Span]]:
        """The places, each followed by the calls that led to it."""
        notes = []
        for caption, span in self._places:
            notes.append((caption, span))
            while span.caller:
                span = span.caller
                notes.append(("called from here", span))
        return notes

    def __str__(self) -> str:
        headline, _, details = str(Error(self._headline, None, self.fix, self._notes())).partition("\n")
        return f"{headline}\n{indent(details, '  ')}"

    def __repr__(self) -> str:
        return f"<{printable(self._headline)}>"

    def to_json(self) -> dict[str, Any]:
        """Plain data for `json.dump`.

        >>> @sb.kernel
        ... def last_wins(x):
        ...     x[0] = sb.global_id() + 1
        >>> sb.check(last_wins, np.zeros(1), threads=2).findings[0].to_json()["array"]
        'x'
        """
        return {
            "kind": self.kind,
            "message": self.message,
            "lines": list(self.lines),
            "places": [_place(span) | {"caption": caption} for caption, span in self._notes()],
            "array": self.array,
            "index": None if self.index is None else list(self.index),
            "threads": [[thread] if isinstance(thread, int) else list(thread) for thread in self.threads],
            "count": self.count,
            "fix": self.fix,
        }


@dataclass(frozen=True)
class CheckReport:
    """The outcome of checking one launch."""

    kernel: str
    _origin: Span
    _geometry: Geometry
    schedules: tuple[str, ...]  # those that were run
    findings: list[Finding]
    _unchanged: tuple[str, ...] = ()  # the arrays in which only the data kept a store from racing

    @property
    def ok(self) -> bool:
        return not self.findings

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        count, threads = len(self.findings), prod(self._geometry.threads)
        launch = f"{counted(threads, 'thread', spec=',')} in groups of {show(self._geometry.group_size)}"
        outcome = counted(count, "finding") if count else "no findings"
        rows = [f"{self._origin}: kernel `{printable(self.kernel)}`, {launch}, on the reference: {outcome}"]
        rows += [f"\n{finding}" for finding in self.findings]
        if self.ok:
            rows += [
                "Checked for races, bounds, assertions, order dependence and hangs.",
                f"Schedules: {', '.join(self.schedules) or 'none'}.",
                "This holds for these inputs and sizes, and is no proof for others.",
                *(
                    f"Threads store into `{printable(name)}` while others read it, but change nothing "
                    "that those find. Check with other data too."
                    for name in self._unchanged
                ),
            ]
        return "\n".join(rows)

    __repr__ = __str__

    def _error(self) -> CheckError:
        """The first finding as an error that carries the whole report."""
        first, *others = self.findings
        why = f"kernel `{self.kernel}` failed its check: {first._headline}"
        if others:
            why += f"; the error's `report` has {len(others)} more"
        error = CheckError(why, self._origin, first.fix, first._notes())
        error.report = self
        return error

    def to_json(self) -> dict[str, Any]:
        """Plain data for `json.dump`.

        >>> @sb.kernel
        ... def clear(x):
        ...     x[sb.global_id()] = 0
        >>> data = sb.check(clear, np.ones(2), threads=2).to_json()
        >>> data["format"], data["ok"]
        ('samebits check 1', True)
        """
        return {
            "format": FORMAT,
            "kernel": self.kernel,
            "launched": _place(self._origin),
            "device": "reference",
            "threads": list(self._geometry.threads),
            "group_size": list(self._geometry.group_size),
            "schedules": list(self.schedules),
            "ok": self.ok,
            "findings": [finding.to_json() for finding in self.findings],
        }


def _place(span: Span) -> dict[str, Any]:
    return {"file": span.file, "line": span.line}
