"""`sb.verify`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from samebits.backends.protocol import Device
from samebits.errors import LaunchError, invalid_option
from samebits.runtime import devices as runtime_devices
from samebits.runtime.devices import DeviceLike
from samebits.runtime.fingerprint import fingerprint
from samebits.runtime.geometry import Size
from samebits.runtime.kernel import Kernel
from samebits.source import caller_span
from samebits.testing.verify.report import Configuration, Divergence, VerifyReport, differences
from samebits.testing.verify.subjects import (
    Failure,
    FunctionSubject,
    GroupSize,
    KernelLaunch,
    RunResults,
    Subject,
)
from samebits.testing.verify.targets import BASELINE, Candidate, target_of, targets_of
from samebits.testing.verify.values import flatten

LEAST_REPEATS = 10


def verify(
    subject: Kernel | Callable[..., Any],
    /,
    *args: Any,
    devices: Iterable[DeviceLike] | DeviceLike = None,
    group_sizes: Iterable[Size] | int | None = None,
    repeats: int = LEAST_REPEATS,
    **keywords: Any,
) -> VerifyReport:
    """Run a kernel or any function on copies of its arguments, and compare all results with the reference's.

    It covers `devices` (default: all here), a kernel's `group_sizes`, and `repeats` runs of each. Other
    arguments are those of `kernel.launch`, or of the function.

    >>> @sb.kernel
    ... def total(x, out):
    ...     sb.atomic_add(out, 0, x[sb.global_id()])
    >>> x, out = np.linspace(0, 1, 8), np.zeros(1)
    >>> sb.verify(total, x, out, threads=8, devices=["cpu"], group_sizes=[4]).ok
    True
    """
    if isinstance(repeats, bool) or not hasattr(repeats, "__index__") or repeats < LEAST_REPEATS:
        fix = f"pass an int of at least {LEAST_REPEATS}: fewer runs would rarely catch a race"
        raise invalid_option("repeats", repeats, fix)
    runnable: Subject
    if isinstance(subject, Kernel):
        launch_device = keywords.pop("device", None)
        devices = launch_device if devices is None else devices
        runnable = KernelLaunch(subject, args, keywords, _listed("group_sizes", group_sizes))
    elif not callable(subject):
        why = f"sb.verify takes a kernel or a function, not a `{type(subject).__name__}`"
        raise LaunchError(why, caller_span(), "pass the function itself, and then its arguments")
    elif group_sizes is not None:
        why = "group_sizes= applies to a kernel, and a function chooses its own"
        raise LaunchError(why, caller_span(), "leave it out, or verify the function's kernels one by one")
    else:
        runnable = FunctionSubject(subject, args, keywords)

    targets = targets_of(_listed("devices", devices) or runtime_devices.devices())
    reference = target_of(BASELINE)
    comparison = _Comparison(runnable)
    if reference not in targets:
        comparison.add(reference, runnable.sizes[0], 1)
    for target in sorted(targets, key=lambda target: target != reference):
        for size in runnable.sizes if isinstance(target.device, Device) else (None,):
            comparison.add(target, size, 1 if target.has_fixed_schedule else repeats)
    return comparison.report()


def _listed(name: str, given: Any) -> list[Any] | None:
    if given is None:
        return None
    if listed := list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
        return listed
    raise LaunchError(f"{name}= is empty, so nothing would run", caller_span(), "name some, or leave it out")


class _Comparison:
    """The first run that does not fail is the baseline."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._baseline: Configuration | None = None
        self._expected: RunResults | None = None
        self._digest: str | None = None
        self._runs: Counter[Configuration] = Counter()
        self._divergences: list[Divergence] = []

    def add(self, target: Candidate, size: GroupSize, repeats: int) -> None:
        """Run one configuration, until a run diverges."""
        configuration = target.configuration._at(size)
        if not isinstance(target.device, Device):
            self._divergences.append(Divergence(configuration, 1, error=target.device))
            return
        # These stop no run: MPI ranks may differ in them, and must stay in step.
        of_a_launch: list[Divergence] = []
        for run in range(1, repeats + 1):
            self._runs[configuration] += 1
            try:
                outcome = self._subject.run(target.device, size)
            except Failure as failure:
                assert isinstance(failure.__cause__, Exception)
                self._divergences.append(Divergence(configuration, run, error=failure.__cause__))
                return
            if self._expected is None:
                self._baseline, self._expected = configuration, outcome
                self._digest = fingerprint(*outcome.results.values())
            elif found := _differences(self._expected, outcome, configuration, run):
                self._divergences += found
                return
            if outcome.difference and not of_a_launch:
                of_a_launch = list(differences(*outcome.difference, configuration, run))
        self._divergences += of_a_launch

    def report(self) -> VerifyReport:
        subject, runs, found = self._subject, dict(self._runs), self._divergences
        doubt = subject.doubt or (subject.excuse if found else None)
        return VerifyReport(subject.name, self._baseline, self._digest, runs, found, subject.skipped, doubt)


def _differences(
    expected: RunResults, actual: RunResults, configuration: Configuration, run: int
) -> list[Divergence]:
    common = [path for path in expected.added if path in actual.added]
    for wanted, got in (
        (flatten(expected.results), flatten(actual.results)),
        (expected.others, actual.others),
        ({path: expected.added[path] for path in common}, {path: actual.added[path] for path in common}),
    ):
        if found := list(differences(wanted, got, configuration, run)):
            return found
    return []
