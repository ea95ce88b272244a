"""Check the launches of a whole script."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from samebits.checker import Audit, Report
from samebits.errors import CheckError
from samebits.runtime import launch
from samebits.source import printable
from samebits.verifier.scripts import CLEAN, FOUND, SCRIPT_FAILED, Script, Stop

FORMAT = "samebits check script 1"


class _Tally(NamedTuple):
    launches: int = 0
    checked: int = 0
    passed_on: int = 0
    reports: tuple[Report, ...] = ()


class ScriptCheck(NamedTuple):
    script: Script
    first: int | None  # how many launches of each kernel and shape were checked, unless all
    tally: _Tally
    failure: str | None

    @property
    def faulty(self) -> list[Report]:
        """One report for each set of faulty lines, however many shapes show it."""
        distinct: dict[object, Report] = {}
        for report in self.tally.reports:
            lines = frozenset(
                (finding.kind, *(span for _, span in finding._places)) for finding in report.findings
            )
            distinct.setdefault(lines, report)
        return [report for report in distinct.values() if not report.ok]

    @property
    def exit_code(self) -> int:
        return FOUND if self.faulty else SCRIPT_FAILED if self.failure else CLEAN

    def __str__(self) -> str:
        count = sum(len(report.findings) for report in self.faulty)
        which = "every one" if self.first is None else f"the first {self.first} of each kernel and shape"
        rows = [f"{report}\n" for report in self.faulty]
        rows.append(f"{printable(str(self.script.path))}: {count or 'no'} finding{'s' * (count != 1)}")
        if self.tally.launches:
            hint = " (--all checks every one)" * (self.tally.checked < self.tally.launches)
            rows.append(f"Checked {self.tally.checked:,} of {self.tally.launches:,} launches: {which}{hint}.")
        else:
            rows.append("No launch of the script's was seen, so nothing was checked.")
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


def check_script(script: Script, first: int | None, max_steps: int | None, **streams: Any) -> ScriptCheck:
    outcome = script.run(_Auditor(Audit(first=first, max_steps=max_steps, raises=False)), **streams)
    return ScriptCheck(script, first, outcome.findings or _Tally(), outcome.failure)


@dataclass
class _Auditor:
    audit: Audit

    @contextmanager
    def watching(self) -> Iterator[None]:
        with launch.intercept(self._check):
            handler = launch.HANDLER.get()

            def adopt(*_: object) -> None:
                launch.HANDLER.set(handler)
                sys.setprofile(None)

            threading.setprofile(adopt)  # a new thread starts with no context, and would go unchecked
            yield

    def _check(self, record: launch.Launch) -> None:
        try:
            self.audit(record)
        except CheckError:  # it would hang
            raise Stop from None

    def findings(self) -> _Tally:
        audit = self.audit
        return _Tally(audit.launches, audit.checked, audit.passed_on, tuple(audit.reports.values()))
