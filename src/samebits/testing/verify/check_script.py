"""Check the launches of a whole script."""

from __future__ import annotations

import operator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from samebits.errors import CheckError
from samebits.runtime.launch import Launch
from samebits.source import counted, printable
from samebits.testing.races import Audit, CheckReport
from samebits.testing.races.children import Post, WatchWithChildren
from samebits.testing.verify.scripts import CLEAN, FOUND, NO_VERDICT, UserScript, stop, watch_this_process

FORMAT = "samebits check script 1"

_NO_KERNELS = "The script launched no kernel of its own."


class _Tally(NamedTuple):
    launches: int = 0
    checked: int = 0
    passed_on: int = 0
    reports: tuple[CheckReport, ...] = ()


class ScriptCheck(NamedTuple):
    script: UserScript
    first: int | None  # how many launches of each kernel and shape were checked, unless all
    tally: _Tally
    failure: str | None

    @property
    def faulty(self) -> list[CheckReport]:
        """One report for each set of faulty lines, however many shapes show it."""
        distinct: dict[object, CheckReport] = {}
        for report in self.tally.reports:
            lines = frozenset(
                (finding.kind, *(span for _, span in finding._places)) for finding in report.findings
            )
            distinct.setdefault(lines, report)
        return [report for report in distinct.values() if not report.ok]

    @property
    def inconclusive(self) -> str | None:
        has_run = self.tally.launches or self.tally.passed_on
        return None if has_run or self.failure else "samebits ran nothing, so nothing was checked"

    @property
    def exit_code(self) -> int:
        return FOUND if self.faulty else NO_VERDICT if self.failure or self.inconclusive else CLEAN

    def __str__(self) -> str:
        count = sum(len(report.findings) for report in self.faulty)
        which = "every one" if self.first is None else f"the first {self.first} of each kernel and shape"
        rows = [f"{report}\n" for report in self.faulty]
        outcome = "no verdict" if self.inconclusive else counted(count, "finding") if count else "no findings"
        rows.append(f"{printable(str(self.script.path))}: {outcome}")
        if self.tally.launches:
            hint = " (--all checks every one)" * (self.tally.checked < self.tally.launches)
            rows.append(f"Checked {self.tally.checked:,} of {self.tally.launches:,} launches: {which}{hint}.")
        else:
            rows.append(f"Inconclusive: {self.inconclusive}" if self.inconclusive else _NO_KERNELS)
        if self.tally.passed_on:
            rows.append(f"Not checked: {self.tally.passed_on:,} more inside samebits.")
        if self.failure:
            rows.append(f"The script did not finish: {printable(self.failure)}")
        elif self.tally.launches and not count:
            rows.append("This holds for these inputs and sizes, and is no proof for others.")
        return "\n".join(rows)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "script": str(self.script.path),
            "ok": self.exit_code == CLEAN,
            "failure": self.failure,
            "inconclusive": self.inconclusive,
            "launches": self.tally.launches,
            "checked": self.tally.checked,
            "unchecked_library_launches": self.tally.passed_on,
            "first": self.first,
            "findings": [
                finding.to_json() | {"kernel": report.kernel}
                for report in self.faulty
                for finding in report.findings
            ],
            "reports": [report.to_json() for report in self.tally.reports],
        }


def check_script(script: UserScript, first: int | None, max_steps: int | None, **streams: Any) -> ScriptCheck:
    outcome = script.run(_Auditor(Audit(first=first, max_steps=max_steps, raises=False)), **streams)
    return ScriptCheck(script, first, outcome.findings or _Tally(), outcome.failure)


class _Auditor:
    def __init__(self, audit: Audit) -> None:
        self._audit = audit
        self._watch = WatchWithChildren(self._check, partial(_check_in_a_child, audit))

    def start(self) -> None:
        watch_this_process(self._watch)

    def _check(self, record: Launch) -> None:
        try:
            self._audit(record)
        except CheckError:  # it would hang
            stop()

    def findings(self) -> _Tally:
        tallies = [_tally_of(self._audit), *self._watch.messages()]
        launches, checked, passed_on, reports = zip(*tallies, strict=True)
        return _Tally(sum(launches), sum(checked), sum(passed_on), tuple(chain(*reports)))


def _tally_of(audit: Audit) -> _Tally:
    return _Tally(audit.launches, audit.checked, audit.passed_on, tuple(audit.reports.values()))


def _check_in_a_child(audit: Audit, post: Post, record: Launch) -> None:
    """Tells of each launch at once, since a pool's process is killed when it is no longer needed."""
    before = _tally_of(audit)
    try:
        audit(record)
    finally:
        now = _tally_of(audit)
        known = set(map(id, before.reports))
        reports = tuple(report for report in now.reports if id(report) not in known)
        launches, checked, passed_on = map(operator.sub, now[:3], before[:3])
        post(_Tally(launches, checked, passed_on, reports))
