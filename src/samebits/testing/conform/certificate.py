"""Run the sections on a device, and sum the results up in one digest."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from samebits.backends.protocol import Device
from samebits.errors import Error
from samebits.runtime import devices
from samebits.runtime.fingerprint import fingerprint
from samebits.source import printable
from samebits.testing.conform.sections import GOLDEN, Case, trials_of
from samebits.testing.verify.report import Configuration, differences
from samebits.testing.verify.values import flatten, snapshot

FORMAT = "samebits conform 1"

_MOST_SHOWN = 10


class Section(NamedTuple):
    name: str
    trials: int
    digest: str  # of the device's results
    failures: list[str]

    @property
    def ok(self) -> bool:
        return not self.failures

    def __str__(self) -> str:
        rows = [
            f"{self.name:<10}{self.trials:>4} trials  {self.digest[:16]}  {'ok' if self.ok else 'FAILED'}"
        ]
        rows += [f"  {printable(failure)}" for failure in self.failures[:_MOST_SHOWN]]
        if len(self.failures) > _MOST_SHOWN:
            rows.append(f"  ... and {len(self.failures) - _MOST_SHOWN} more")
        return "\n".join(rows)


class Certificate(NamedTuple):
    device: Device
    sections: list[Section]

    @property
    def ok(self) -> bool:
        return all(section.ok for section in self.sections)

    @property
    def is_partial(self) -> bool:
        return len(self.sections) < len(GOLDEN)

    @property
    def exit_code(self) -> int:
        return int(not self.ok)

    @property
    def digest(self) -> str:
        return fingerprint({section.name: section.digest for section in self.sections})

    def __str__(self) -> str:
        rows = [f"{self.device}: {printable(self.device.describe())}", *map(str, self.sections)]
        if not self.ok:
            return "\n".join([*rows, f"{self.device} does not conform: please report this output"])
        return "\n".join([*rows, f"Certificate{' (partial)' * self.is_partial}: {self.digest}"])

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "device": self.device.name,
            "hardware": self.device.describe(),
            "ok": self.ok,
            "partial": self.is_partial,
            "certificate": self.digest if self.ok else None,
            "sections": [section._asdict() | {"golden": GOLDEN[section.name]} for section in self.sections],
        }


def certify(
    device: Device,
    names: Sequence[str] | None = None,
    track: Callable[[list[tuple[str, Case]]], Iterable[tuple[str, Case]]] = iter,
) -> Certificate:
    """`names` picks sections. `track` may show the progress through the trials."""
    if unknown := [name for name in names or () if name not in GOLDEN]:
        raise Error(f"there is no section {unknown[0]!r}", fix=f"choose from {', '.join(GOLDEN)}")
    digests: dict[str, dict[str, str]] = {name: {} for name in GOLDEN if not names or name in names}
    failures: dict[str, list[str]] = {name: [] for name in digests}
    trials = [(name, trial) for name in digests for trial in trials_of(name)]
    for name, trial in track(trials):
        digests[name][trial.name], wrong = _try(trial, device)
        failures[name] += [f"{trial.name}: {message}" for message in wrong]
    sections = [
        Section(name, len(digests[name]), fingerprint(digests[name]), failures[name]) for name in digests
    ]
    for section in sections:
        if section.digest != GOLDEN[section.name]:
            section.failures.append(f"the digest is {section.digest}, not the golden {GOLDEN[section.name]}")
    return Certificate(device, sections)


def _try(trial: Case, device: Device) -> tuple[str, list[str]]:
    """The digest of the device's result, and all that is wrong with it."""
    results = []
    for runner in dict.fromkeys((devices.device("reference"), device)):
        try:
            with runner:
                results.append(snapshot(trial.run()))
        except Exception as error:
            return "", [f"{runner} raised {type(error).__name__}: {getattr(error, 'why', error)}"]
    expected, actual = (flatten({"result": result}) for result in (results[0], results[-1]))
    found = differences(expected, actual, Configuration(device.name), 1)
    return fingerprint(results[-1]), trial.judge(results[-1]) or [divergence.message for divergence in found]
