"""Run a script on each device, and find the first launch and element at which two part."""

from __future__ import annotations

import functools
import subprocess
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from samebits import launcher
from samebits.errors import DeviceError, Error
from samebits.runtime.fingerprint import fingerprint
from samebits.source import counted, printable
from samebits.testing.verify.launch_log import LaunchLog, LaunchLogger, LogEntry, Stopped, TargetChoice
from samebits.testing.verify.launches import IN_A_CHILD, RAN_NOTHING
from samebits.testing.verify.report import Configuration, Divergence, differences
from samebits.testing.verify.scripts import CLEAN, FOUND, NO_VERDICT, UserScript
from samebits.testing.verify.targets import targets_of

FORMAT = "samebits verify script 1"

_SILENT: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
_NO_TRACE = LaunchLog([])


class Parting(NamedTuple):
    """Where one device leaves the baseline."""

    configuration: Configuration
    message: str
    fix: str = ""
    step: LogEntry | None = None
    element: Divergence | None = None

    def __str__(self) -> str:
        if not self.step:
            return f"{self.configuration}: {printable(self.message)}"
        key, kind, kernel, origin, *_ = self.step
        launch = f"launch {key:,}" if kind == "own" else f"a {kind}'s launch"
        place = "a call of samebits" if kind == "call" else f"{launch}, of kernel `{printable(kernel)}`"
        rows = [f"{self.configuration} parts at {place}:"]
        rows += [f"  {origin}: {printable(self.message)}", *(f"  {row}" for row in origin.excerpt())]
        return "\n".join([*rows, f"  fix: {printable(self.fix)}"])

    def to_json(self) -> dict[str, Any]:
        step, element = self.step, self.element.to_json() if self.element else {}
        return {
            "configuration": self.configuration._asdict(),
            "message": self.message,
            "launch": step.key if step and step.kind == "own" else None,
            "kernel": (step and step.kernel) or None,
            "launched": step and {"file": step.origin.file, "line": step.origin.line},
            **{name: element.get(name) for name in ("array", "index", "expected", "actual", "count")},
        }


@dataclass
class ScriptVerification:
    script: UserScript
    baseline: Configuration | None = None
    steps: list[LogEntry] = field(default_factory=list)  # the baseline's
    failure: str | None = None  # of the script, on the baseline
    compared: dict[Configuration, list[LogEntry]] = field(default_factory=dict)
    partings: list[Parting] = field(default_factory=list)
    has_children: bool = False

    @property
    def inconclusive(self) -> str | None:
        """Why runs that all finished and agree show nothing."""
        if self.partings or self.failure:
            return None
        if self.has_children or not self.steps:
            return IN_A_CHILD if self.has_children else RAN_NOTHING
        idle = next((configuration for configuration, steps in self.compared.items() if not steps), None)
        return idle and f"nothing was compared on {idle}: give the script the same inputs in every run"

    @property
    def exit_code(self) -> int:
        return FOUND if self.partings else NO_VERDICT if self.failure or self.inconclusive else CLEAN

    @property
    def digest(self) -> str | None:
        """Of all that the script's main thread's own launches wrote."""
        outputs = [step.outputs[""][0] for step in self.steps if step.kind == "own"]
        return fingerprint(outputs) if outputs and not self.failure else None

    def __str__(self) -> str:
        count = len(self.partings)
        outcome = counted(count, "divergence") if count else "the same bits"
        if not count and (self.failure or self.inconclusive):
            outcome = "no verdict"
        rows = [f"{parting}\n" for parting in self.partings]
        rows.append(f"{printable(str(self.script.path))}: {outcome}")
        if self.baseline:
            rows.append(f"Baseline: {self.baseline}, {_launches(self.steps)}")
        rows += [f"Compared: {other}, {_launches(steps)}" for other, steps in self.compared.items()]
        rows += [f"Digest: {self.digest}"] if self.digest else []
        rows += [f"Inconclusive: {self.inconclusive}"] if self.inconclusive else []
        rows += [f"The script did not finish: {printable(self.failure)}"] if self.failure else []
        return "\n".join(rows)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "script": str(self.script.path),
            "ok": self.exit_code == CLEAN,
            "failure": self.failure,
            "inconclusive": self.inconclusive,
            "baseline": self.baseline and self.baseline._asdict(),
            **_counts(self.steps),
            "digest": self.digest,
            "compared": [
                {"configuration": c._asdict(), **_counts(steps)} for c, steps in self.compared.items()
            ],
            "divergences": [parting.to_json() for parting in self.partings],
        }


def _counts(steps: list[LogEntry]) -> dict[str, int]:
    kinds = Counter(step.kind for step in steps)
    return {"launches": kinds["own"] + kinds["thread"], "library_launches": kinds["library"]}


def _launches(steps: list[LogEntry]) -> str:
    own, others = _counts(steps).values()
    calls = sum(step.kind == "call" for step in steps)
    text = counted(own, "launch", "launches", ",") + f", and {others:,} inside samebits" * bool(others)
    return text + f"; the results of {counted(calls, 'call', spec=',')} of samebits" * bool(calls)


def verify_script(
    script: UserScript, devices: Sequence[str], limit: int | None, **streams: Any
) -> ScriptVerification:
    """The first device is the baseline, and only its run has the `streams`."""
    if launcher.is_launched():
        why = "a script is verified by running it several times, and an MPI rank can start only once"
        raise Error(why, fix="leave out mpiexec, or call sb.verify inside the script")
    result = ScriptVerification(script)
    runs: dict[Configuration, TargetChoice] = {}
    for name in devices:
        for variant, (configuration, device) in enumerate(targets_of([name])):
            if isinstance(device, DeviceError):
                result.partings.append(Parting(configuration, device.why))
            else:
                runs.setdefault(configuration, (name, variant))
    if not runs:
        return result
    (result.baseline, first), *others = runs.items()
    trace, result.failure = script.run(LaunchLogger(first, limit), **streams)
    result.steps, _, result.has_children = trace or _NO_TRACE
    expected = {step.key: step for step in result.steps}

    @functools.cache
    def replay(key: int | str) -> Stopped | None:
        """The baseline, run again as far as one step: keeping all its arrays would fill a disk."""
        return (script.run(LaunchLogger(first, limit, until=key), **_SILENT).findings or _NO_TRACE).stopped

    for configuration, run in [] if result.failure else others or [(result.baseline, first)]:
        trace, failure = script.run(LaunchLogger(run, limit, (first, result.steps)), **_SILENT)
        steps, stopped, _ = trace or _NO_TRACE
        result.compared[configuration] = [s for s in steps if s.key in expected or s.kind == "thread"]
        made, wanted = (_counts(each)["launches"] for each in (steps, result.steps))
        if stopped and stopped.expected is not None:
            result.partings.append(_explain(configuration, stopped, stopped.step, stopped.expected))
        elif stopped:
            again = replay(stopped.step.key)
            arrays = again.arrays if again else None
            result.partings.append(_explain(configuration, stopped, expected[stopped.step.key], arrays))
        elif failure:
            result.partings.append(Parting(configuration, f"the script did not finish: {failure}"))
        elif made != wanted and (limit is None or min(made, wanted) < limit):
            result.partings.append(
                Parting(configuration, f"the count of launches is {made:,}, not {wanted:,}")
            )
    return result


def _explain(
    configuration: Configuration, stopped: Stopped, expected: LogEntry, wanted: dict[str, Any] | None
) -> Parting:
    """`wanted` has the arrays that the expected step wrote."""
    step, arrays, _ = stopped
    host_fix = "seed the script's random numbers, and keep clocks, np.empty and the device out of its inputs"
    if not step.is_same_call(expected):
        message = f"the baseline launched `{expected.kernel}` from {expected.origin} instead"
        return Parting(configuration, message, host_fix, step)
    element = next(differences(wanted, arrays, configuration, 1), None) if wanted else None
    message = element.message if element else "its results differ, as they do between runs of the baseline"
    # What a launch overwrites may differ beforehand to no effect, so that is blamed last.
    if changed := [name for name, digest in step.inputs.items() if expected.inputs.get(name) != digest]:
        culprit = min(changed, key=lambda name: name in arrays)
        return Parting(
            configuration, f"{message}; `{culprit}` differed before it ran", host_fix, step, element
        )
    fix = "its inputs were the same: run `samebits check` to find the race or the order dependence"
    return Parting(configuration, message, host_fix if step.kind == "call" else fix, step, element)
