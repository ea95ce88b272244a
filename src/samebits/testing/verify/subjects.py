"""The two things that `sb.verify` runs: a kernel's launch, and a call of any function."""

from __future__ import annotations

import inspect
import math
import operator
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from samebits.backends.protocol import Device, Geometry
from samebits.errors import CompileError, LaunchError
from samebits.ir.nodes import MAX_GROUP_SIZE, SUBGROUP_SIZE
from samebits.runtime import launch, views
from samebits.runtime.arguments import Flattened
from samebits.runtime.geometry import Size, geometry_of
from samebits.runtime.kernel import Kernel
from samebits.source import caller_origin, caller_span
from samebits.testing.races import copy_arguments
from samebits.testing.verify.contents import contents
from samebits.testing.verify.launches import Difference, WatchedRun, Witness
from samebits.testing.verify.report import Skipped, are_equal
from samebits.testing.verify.state import State
from samebits.testing.verify.targets import run_on
from samebits.testing.verify.values import CallArguments, flatten, snapshot

GROUP_SIZES = (1, 8, 32, 64, 128, 256, 1024)

_NOTHING_COMPARED = (
    "it returned nothing and changed nothing that can be seen, so nothing was compared: return its results"
)

GroupSize = tuple[int, ...] | None


class Failure(Exception):
    """Carries what a run raised, as its cause. Any other error is a misuse of `sb.verify` itself."""


class RunResults(NamedTuple):
    """What one run left. Each part is compared only if those before it agree, so a fault is named once."""

    results: dict[str, Any]  # snapshots, by name, of the result and the array arguments: what the digest has
    others: dict[str, Any]  # all else that the subject can change, by path
    added: dict[str, Any]  # compared only where both runs have a path
    difference: Difference | None  # of a launch, from the reference's run of it


class Subject(Protocol):
    name: str
    sizes: Sequence[GroupSize]
    skipped: list[Skipped]
    doubt: str | None  # why the runs so far show nothing, even if they agree
    excuse: str | None  # why they may differ though the program is sound

    def run(self, device: Device, size: GroupSize) -> RunResults:
        """One run, on copies."""


class KernelLaunch:
    def __init__(
        self, kernel: Kernel, args: tuple[Any, ...], keywords: dict[str, Any], sizes: Sequence[Size] | None
    ) -> None:
        self.name = f"kernel `{kernel._definition.name}`"
        threads, groups, own = (keywords.pop(name, None) for name in ("threads", "groups", "group_size"))
        self.doubt: str | None = None
        self.excuse: str | None = None
        self._kernel = kernel
        self._flat = Flattened(kernel._parameters.names, kernel._parameters.bind(args, keywords))
        self._origin = caller_origin()
        geometry = geometry_of(threads, groups, own)
        if sizes is None:
            looks = kernel._compile(self._flat, geometry).program.group_size
            sizes, own = [*(() if looks else GROUP_SIZES), geometry.group_size], geometry.group_size
        shapes = dict.fromkeys(_shaped(size, len(geometry.threads)) for size in sizes)
        self._threads = geometry.threads
        self.skipped = [Skipped(size, reason) for size in shapes if (reason := self._past_limit(size))]
        self.sizes: Sequence[GroupSize] = [size for size in shapes if size not in dict(self.skipped)]
        if not self.sizes:
            fix = "add a smaller size to group_sizes="
            raise LaunchError(f"no group size is left to run: {self.skipped[0]}", caller_span(), fix)
        self._threads = geometry_of(threads, groups, self.sizes[0] if own is None else own).threads

    def _past_limit(self, size: tuple[int, ...]) -> str | None:
        if math.prod(size) > MAX_GROUP_SIZE:
            return f"a group may have at most {MAX_GROUP_SIZE} threads on any device"
        try:
            self._kernel._compile(self._flat, Geometry(self._threads, size))
        except CompileError as error:  # any other is met again when the size is run
            return error.why if "the limit on every device" in error.why else None
        return None

    def run(self, device: Device, size: GroupSize) -> RunResults:
        assert size
        geometry, copies = Geometry(self._threads, size), copy_arguments(self._flat.leaves)
        try:
            program = self._kernel._compile(self._flat, geometry).program
            record = launch.Launch(
                program, tuple(self._flat.leaves), geometry, device, self._origin, self._kernel
            )
            launch.check(record)  # the originals may be read-only, which copies are not
            record = record._replace(arguments=copies)
            if 0 not in self._threads:
                run_on(device, record)
        except Exception as error:
            raise Failure from error
        arrays = {buffer.name: views.as_given(buffer, view) for buffer, view in record.arrays()}
        if 0 in self._threads:
            self.doubt = "the launch has no threads, so samebits ran nothing"
        elif not any(view.size for view in arrays.values()):
            self.doubt = "the kernel has no array with elements, so nothing was compared"
        return RunResults(arrays, {}, {}, None)


def _shaped(size: Any, rank: int) -> tuple[int, ...]:
    """A count of threads becomes rows of one subgroup each, where it can."""
    parts = size if isinstance(size, tuple | list) else (size,)
    counts = [operator.index(p) for p in parts if hasattr(p, "__index__") and not isinstance(p, bool)]
    if len(counts) != len(parts) or len(counts) not in (1, rank) or min(counts) < 1:
        fix = f"list ints of at least 1, or tuples of {rank} of them"
        raise LaunchError(f"{reprlib.repr(size)} in group_sizes= is not valid", caller_span(), fix)
    if len(counts) < rank and counts[0] % SUBGROUP_SIZE == 0:
        counts = [counts[0] // SUBGROUP_SIZE, SUBGROUP_SIZE]
    return (1, 1, *counts)[-rank:]


class FunctionSubject:
    sizes: Sequence[GroupSize] = (None,)

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.name = f"`{getattr(function, '__name__', type(function).__name__)}`"
        self.skipped: list[Skipped] = []
        self._function, self._keywords = function, list(keywords)
        known = [name for name in _positional_names(function) if name not in keywords]
        self._names = [known[at] if at < len(known) else f"args[{at}]" for at in range(len(args))]
        self._given = dict(zip(self._names, args, strict=True)) | keywords
        self._arguments, self._state = CallArguments(self._given), State(function, self._given)
        self.excuse = self._state.excuse
        self._witness = Witness()
        self._has_shown_anything = False
        self.doubt: str | None = None

    def run(self, device: Device, size: GroupSize) -> RunResults:
        copies = self._arguments.copy(device)
        runner = WatchedRun(device, self._witness, [*self._arguments.latest, *self._state.arrays])
        with self._state.borrowed():
            try:
                with device, runner.watching():
                    result = self._function(
                        *(copies[name] for name in self._names),
                        **{name: copies[name] for name in self._keywords},
                    )
                device.synchronize()
                runner.make_up_for_missing_launches()
            except Exception as error:
                raise Failure from error
            outcome = self._outcome(result, copies, runner.difference)
        if not self._has_shown_anything:
            self._has_shown_anything = result is not None or runner.has_compared or self._has_changed(outcome)
        self.doubt = self.doubt or runner.doubt or (None if self._has_shown_anything else _NOTHING_COMPARED)
        return outcome

    def _outcome(self, result: Any, copies: dict[str, Any], difference: Difference | None) -> RunResults:
        returned = {} if result is None else {"return": result}
        arrays = self._arguments.arrays_in(copies)
        try:
            results = {path: snapshot(value) for path, value in (returned | arrays).items()}
        except RecursionError:
            why = "the result holds itself, or is nested too deeply"
            raise LaunchError(why, caller_span(), "return a tuple of its arrays") from None
        changes = self._state.changes()
        taken = self._arguments.arrays_in(returned | copies).values()
        rest = contents(returned | copies, skipped=set(map(id, taken)))
        return RunResults(results, changes.values | rest, changes.added, difference)

    def _has_changed(self, outcome: RunResults) -> bool:
        """Whether a run that returned nothing left anything other than it found."""
        start = self._outcome(None, self._given, None)
        return not (
            are_equal(flatten(start.results), flatten(outcome.results))
            and are_equal(start.others, outcome.others)
            and not outcome.added
        )


def _positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some built-in functions have no signature
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
