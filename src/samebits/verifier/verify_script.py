"""Run a script on each device, and find the first launch and element at which two part."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from samebits import launcher
from samebits.errors import DeviceError, Error
from samebits.runtime.fingerprint import fingerprint
from samebits.source import printable
from samebits.verifier.report import Configuration, Divergence, differences
from samebits.verifier.scripts import CLEAN, FOUND, SCRIPT_FAILED, Script
from samebits.verifier.targets import targets_of
from samebits.verifier.tracing import Step, Trace, Tracer

FORMAT = "samebits verify script 1"

_SILENT: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
_NO_TRACE = Trace([], None)


class Parting(NamedTuple):
    """Where one device leaves the baseline."""

    configuration: Configuration
    message: str
    fix: str = ""
    step: Step | None = None
    element: Divergence | None = None

    def __str__(self) -> str:
        if not self.step:
            return f"{self.configuration}: {printable(self.message)}"
        key, kernel, origin, *_ = self.step
        launch = f"launch {key:,}" if self.step.is_own else "a library's launch"
        rows = [f"{self.configuration} parts at {launch}, of kernel `{printable(kernel)}`:"]
        rows += [f"  {origin}: {printable(self.message)}", *(f"  {row}" for row in origin.excerpt())]
        return "\n".join([*rows, f"  fix: {printable(self.fix)}"])

    def to_json(self) -> dict[str, Any]:
        step, element = self.step, self.element.to_json() if self.element else {}
        return {
            "configuration": self.configuration._asdict(),
            "message": self.message,
            "launch": step.key if step and step.is_own else None,
            "kernel": step and step.kernel,
            "launched": step and {"file": step.origin.file, "line": step.origin.line},
            **{name: element.get(name) for name in ("array", "index", "expected", "actual", "count")},
        }


@dataclass
class ScriptVerification:
    script: Script
    baseline: Configuration | None = None
    steps: list[Step] = field(default_factory=list)  # the baseline's
    failure: str | None = None  # of the script, on the baseline
    compared: dict[Configuration, list[Step]] = field(default_factory=dict)
    partings: list[Parting] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return FOUND if self.partings else SCRIPT_FAILED if self.failure else CLEAN

    @property
    def digest(self) -> str | None:
        """Of all that the script's own launches wrote."""
        outputs = [step.outputs for step in self.steps if step.is_own]
        return fingerprint(outputs) if outputs and not self.failure else None

    def __str__(self) -> str:
        count = len(self.partings)
        outcome = f"{count} divergence{'s' * (count > 1)}" if count else "the same bits"
        if not count and (self.failure or not any(self.compared.values())):
            outcome = "nothing was compared"
        rows = [f"{parting}\n" for parting in self.partings]
        rows.append(f"{printable(str(self.script.path))}: {outcome}")
        if self.baseline:
            rows.append(f"Baseline: {self.baseline}, {_launches(self.steps)}")
        rows += [f"Compared: {other}, {_launches(steps)}" for other, steps in self.compared.items()]
        rows += [f"Digest: {self.digest}"] if self.digest else []
        rows += [f"The script did not finish: {printable(self.failure)}"] if self.failure else []
        return "\n".join(rows)

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "script": str(self.script.path),
            "ok": self.exit_code == CLEAN,
            "failure": self.failure,
            "baseline": self.baseline and self.baseline._asdict(),
            **_counts(self.steps),
            "digest": self.digest,
            "compared": [
                {"configuration": c._asdict(), **_counts(steps)} for c, steps in self.compared.items()
            ],
            "divergences": [parting.to_json() for parting in self.partings],
        }


def _own(steps: list[Step]) -> int:
    return sum(step.is_own for step in steps)


def _counts(steps: list[Step]) -> dict[str, int]:
    return {"launches": _own(steps), "library_launches": len(steps) - _own(steps)}


def _launches(steps: list[Step]) -> str:
    own, others = _counts(steps).values()
    return f"{own:,} launch{'es' * (own != 1)}" + f", and {others:,} inside samebits" * bool(others)


def verify_script(
    script: Script, devices: Sequence[str], limit: int | None, **streams: Any
) -> ScriptVerification:
    """The first device is the baseline, and only its run has the `streams`."""
    if launcher.is_launched():
        why = "a script is verified by running it several times, and an MPI rank can start only once"
        raise Error(why, fix="leave out mpiexec, or call sb.verify inside the script")
    result = ScriptVerification(script)
    runs: dict[Configuration, tuple[str, int]] = {}
    for name in devices:
        for variant, (configuration, device) in enumerate(targets_of([name])):
            if isinstance(device, DeviceError):
                result.partings.append(Parting(configuration, device.why))
            else:
                runs.setdefault(configuration, (name, variant))
    if not runs:
        return result
    (result.baseline, first), *others = runs.items()
    trace, result.failure = script.run(Tracer(*first, limit), **streams)
    result.steps = (trace or _NO_TRACE).steps
    expected = {step.key: step for step in result.steps}
    replays: dict[int | str, Trace] = {}

    for configuration, run in [] if result.failure else others or [(result.baseline, first)]:
        trace, failure = script.run(Tracer(*run, limit, result.steps), **_SILENT)
        steps, arrays = trace or _NO_TRACE
        result.compared[configuration] = [step for step in steps if step.key in expected]
        if arrays is not None:
            if (key := steps[-1].key) not in replays:
                replays[key] = script.run(Tracer(*first, limit, until=key), **_SILENT).findings or _NO_TRACE
            result.partings.append(_explain(configuration, steps[-1], arrays, expected[key], replays[key]))
        elif failure:
            result.partings.append(Parting(configuration, f"the script did not finish: {failure}"))
        elif (made := _own(steps)) != (wanted := _own(result.steps)):
            result.partings.append(
                Parting(configuration, f"the count of launches is {made:,}, not {wanted:,}")
            )
    return result


def _explain(
    configuration: Configuration, step: Step, arrays: dict[str, Any], expected: Step, replay: Trace
) -> Parting:
    """`replay` is the baseline, run again as far as this step: keeping all its arrays would fill a disk."""
    host_fix = "seed the script's random numbers, and keep clocks, np.empty and the device out of its inputs"
    if not step.is_same_call(expected):
        message = f"the baseline launched `{expected.kernel}` from {expected.origin} instead"
        return Parting(configuration, message, host_fix, step)
    element = next(differences(replay.arrays, arrays, configuration, 1), None) if replay.arrays else None
    message = element.message if element else "its results differ, as they do between runs of the baseline"
    # What a launch overwrites may differ beforehand to no effect, so that is blamed last.
    if changed := [name for name, digest in step.inputs.items() if expected.inputs.get(name) != digest]:
        culprit = min(changed, key=lambda name: name in arrays)
        return Parting(
            configuration, f"{message}; `{culprit}` differed before it ran", host_fix, step, element
        )
    fix = "its inputs were the same: run `samebits check` to find the race or the order dependence"
    return Parting(configuration, message, fix, step, element)
