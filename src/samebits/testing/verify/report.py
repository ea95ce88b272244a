"""What a verification found, as text and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from textwrap import indent
from typing import Any, NamedTuple

import numpy as np

from samebits.runtime import views
from samebits.runtime.geometry import show
from samebits.source import counted, printable
from samebits.testing.races.copies import first_difference
from samebits.testing.races.report import element

FORMAT = "samebits verify 1"

_MOST_SHOWN = 8


class Configuration(NamedTuple):
    device: str
    variant: str = ""  # the reference's schedule, or the CPU's worker count
    group_size: int | tuple[int, ...] | None = None

    def __str__(self) -> str:
        text = printable(self.device) + (f" ({self.variant})" if self.variant else "")
        return text if self.group_size is None else f"{text} at group_size={self.group_size}"

    def _at(self, size: tuple[int, ...] | None) -> Configuration:
        return self._replace(group_size=size[0] if size and len(size) == 1 else size)


@dataclass(frozen=True)
class Divergence:
    """Either an `array` differs from the baseline's, or the run failed with `error`. Runs count from 1."""

    configuration: Configuration
    run: int
    array: str | None = None
    index: tuple[int, ...] | None = None  # None where the types or shapes differ
    expected: Any = None
    actual: Any = None
    count: int = 1  # of the elements that differ
    error: Exception | None = None

    @property
    def device(self) -> str:
        return self.configuration.device

    @property
    def group_size(self) -> int | tuple[int, ...] | None:
        return self.configuration.group_size

    @property
    def message(self) -> str:
        if self.error is not None:
            lines = f"{type(self.error).__name__}: {self.error}".split("\n")
            return "\n".join(map(printable, lines))
        place = element(self.array or "", self.index) if self.index else self.array
        tally = f" ({self.count:,} elements differ)" if self.count > 1 else ""
        return printable(f"{place} is {_shown(self.actual)}, not {_shown(self.expected)}{tally}")

    def __str__(self) -> str:
        return f"{self.configuration}, run {self.run}: {indent(self.message, '  ').lstrip()}"

    def to_json(self) -> dict[str, Any]:
        """Plain data for `json.dump`.

        >>> @sb.kernel
        ... def last_wins(x):
        ...     x[0] = sb.global_id()
        >>> report = sb.verify(last_wins, np.zeros(1), threads=2, devices="reference")
        >>> report.divergences[0].to_json()["array"]
        'x'
        """
        differs = self.error is None
        return {
            "configuration": self.configuration._asdict(),
            "run": self.run,
            "message": self.message,
            "array": self.array,
            "index": None if self.index is None else list(self.index),
            "expected": _shown(self.expected) if differs else None,
            "actual": _shown(self.actual) if differs else None,
            "count": self.count,
        }


def _shown(value: Any) -> str:
    """Floats come with their bits, since two NaNs print alike."""
    if isinstance(value, np.generic) and value.dtype.kind not in "biu":
        return f"{value!s} [{views.pattern_of(value):#x}]"
    return str(value)


def differences(
    expected: Mapping[str, Any], actual: Mapping[str, Any], configuration: Configuration, run: int
) -> Iterator[Divergence]:
    """One for each name whose value differs. A value is a host array, a string or None."""
    for name in {**expected, **actual}:
        if _is_same(expected, actual, name):
            continue
        wanted, got = _form(expected, name), _form(actual, name)
        if wanted != got:
            yield Divergence(configuration, run, name, None, wanted, got)
        else:
            index, count = first_difference(expected[name], actual[name])
            values = expected[name][index], actual[name][index]
            yield Divergence(configuration, run, name, index, *values, count)


def are_equal(expected: Mapping[str, Any], actual: Mapping[str, Any]) -> bool:
    return all(_is_same(expected, actual, name) for name in {**expected, **actual})


def _is_same(expected: Mapping[str, Any], actual: Mapping[str, Any], name: str) -> bool:
    one, other = expected.get(name), actual.get(name)
    if isinstance(one, np.ndarray) and isinstance(other, np.ndarray):
        if one is other or (one.dtype, one.shape) != (other.dtype, other.shape):
            return one is other
        if one.ndim == 0:  # as most are, and this is ten times as quick
            return one.tobytes() == other.tobytes()
        return np.array_equal(views.as_bits(one), views.as_bits(other))
    return _form(expected, name) == _form(actual, name)


def _form(values: Mapping[str, Any], name: str) -> str:
    if isinstance(value := values.get(name), np.ndarray):
        return f"{value.dtype} of shape {value.shape}"
    return repr(value) if name in values else "absent"


class Skipped(NamedTuple):
    group_size: tuple[int, ...]
    reason: str

    def __str__(self) -> str:
        return f"group_size={show(self.group_size)} was skipped: {printable(self.reason)}"


@dataclass(frozen=True)
class VerifyReport:
    """The outcome of `sb.verify`. `baseline` and `digest` are None if every run failed."""

    subject: str
    baseline: Configuration | None
    digest: str | None
    runs: dict[Configuration, int]
    divergences: list[Divergence]
    skipped: list[Skipped]
    inconclusive: str | None = None  # why the runs show nothing, even if they agree

    @property
    def ok(self) -> bool:
        return not (self.divergences or self.inconclusive)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        count, runs = len(self.divergences), sum(self.runs.values())
        outcome = counted(count, "divergence") if count else "the same bits"
        outcome = "no verdict" if self.inconclusive and not count else outcome
        devices = dict.fromkeys(str(configuration._at(None)) for configuration in self.runs)
        sizes = dict.fromkeys(str(c.group_size) for c in self.runs if c.group_size is not None)
        rows = [f"{printable(self.subject)}: {outcome} in {counted(runs, 'run')}"]
        rows.append(f"Devices: {', '.join(devices)}")
        rows += [f"Group sizes: {', '.join(sizes)}"] if sizes else []
        rows += [f"Baseline: {self.baseline}", f"Digest: {self.digest}"] if self.baseline else []
        rows += [f"Inconclusive: {self.inconclusive}"] if self.inconclusive else []
        rows += map(str, [*self.skipped, *self.divergences[:_MOST_SHOWN]])
        if count > _MOST_SHOWN:
            rows.append(f"... and {count - _MOST_SHOWN} more in `divergences`")
        if any(divergence.error is None for divergence in self.divergences):
            rows.append(f"fix: {_advice(self)}")
        return "\n".join(rows)

    __repr__ = __str__

    def to_json(self) -> dict[str, Any]:
        """Plain data for `json.dump`.

        >>> data = sb.verify(sb.ops.sum, np.ones(8), devices="reference").to_json()
        >>> data["format"], data["ok"]
        ('samebits verify 1', True)
        """
        return {
            "format": FORMAT,
            "subject": self.subject,
            "ok": self.ok,
            "inconclusive": self.inconclusive,
            "baseline": self.baseline._asdict() if self.baseline else None,
            "digest": self.digest,
            "runs": [{"configuration": c._asdict(), "runs": runs} for c, runs in self.runs.items()],
            "divergences": [divergence.to_json() for divergence in self.divergences],
            "skipped": [skipped._asdict() for skipped in self.skipped],
        }


def _advice(report: VerifyReport) -> str:
    if report.baseline and all(d.group_size != report.baseline.group_size for d in report.divergences):
        return "the result follows the group size: launch at one size, or keep group ids and sizes out of it"
    return (
        "look for a race or an order dependence with sb.check or `with sb.checking():`, and seed any inputs"
    )
