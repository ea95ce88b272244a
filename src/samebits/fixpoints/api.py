"""Check a fixpoint's arguments, launch its loop, and report how it ended."""

from __future__ import annotations

import math
import numbers
import reprlib
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import numpy as np

from samebits.backends.protocol import Device
from samebits.errors import ConvergenceWarning, LaunchError
from samebits.fixpoints import kernels
from samebits.frontend import Func
from samebits.introspection import trees
from samebits.ir.types import I64, U64
from samebits.ops.calls import Call
from samebits.runtime import copying
from samebits.runtime.arguments import opened
from samebits.runtime.array import is_array
from samebits.runtime.devices import DeviceLike
from samebits.runtime.distributed import first_distributed
from samebits.runtime.launch import handled_by
from samebits.runtime.recorder import RECORDER
from samebits.runtime.views import View
from samebits.source import caller_span, counted


class Fixpoint:
    """How an iteration ended. That of a recorded one follows its plan's latest run."""

    def __init__(self, state: Any, outcome: View) -> None:
        self.state = state
        self._outcome = outcome

    @property
    def passes(self) -> int:
        """Those entered, the one that changed nothing included."""
        return int(copying.to_host(self._outcome)[0])

    @property
    def converged(self) -> bool:
        return bool(copying.to_host(self._outcome)[1])

    def __repr__(self) -> str:
        return f"<fixpoint {'' if self.converged else 'not '}reached after {self.passes} passes>"


class FixpointCall(Call):
    def error(self, why: str, fix: str) -> LaunchError:
        return LaunchError(f"sb.fixpoint: {why}", caller_span(), fix)

    def checked(self, step: Any, args: Any, max_iterations: Any, tol: Any) -> tuple[int, Any, Any]:
        """The limit on passes, and the test of a change with its tolerance, as the kernel takes them."""
        first = self.inputs[0]
        if not isinstance(step, Func):
            raise self.error(f"`step` is a `{type(step).__name__}`", "pass a function marked with @sb.func")
        if not isinstance(args, tuple | list):
            raise self.error(f"`args` is a `{type(args).__name__}`", "pass a tuple, as in args=(offsets,)")
        if not 1 <= first.ndim <= 3:
            raise self.error(f"`start` has {first.ndim} axes", "reshape it to one, two or three")
        limit = min(self.integer("max_iterations", max_iterations, 0), I64.highest)
        differ, tolerance = _test_of_change(self, tol, first.dtype)
        return limit, (differ, np.dtype(f"u{first.real.itemsize}").type), tolerance


def fixpoint(
    step: Any,
    start: Any,
    args: tuple[Any, ...] = (),
    max_iterations: int = 1000,
    tol: float | None = None,
    device: DeviceLike = None,
) -> Fixpoint:
    """Replace every element `i` by `step(i, current, *args)`, pass after pass, until a pass changes no bit.

    With `tol`, changes up to that size do not count. `start` is left untouched.

    >>> @sb.func
    ... def jump(i, parent):
    ...     return parent[parent[i]]
    >>> roots = sb.fixpoint(jump, np.array([0, 0, 1, 2, 4, 4]))
    >>> print(roots.state, roots.converged)
    [0 0 0 0 4 4] True
    """
    if isinstance(args, tuple | list):  # the arrays in a record have a say in the device and the split too
        args = opened(tuple(args))
    if (distributed := first_distributed((start, args))) is not None:
        return cast(Fixpoint, distributed._fixpoint(step, start, args, max_iterations, tol, device))
    leaves = trees.leaves(
        args, lambda part: dict(enumerate(part)) if isinstance(part, tuple | list) else None
    )
    arrays = {
        trees.spelled("args", path): leaf
        for path, leaf in leaves.items()
        if is_array(leaf) and not isinstance(leaf, np.ndarray)
    }
    call = FixpointCall("fixpoint", device, start=start, **arrays)
    first = call.inputs[0]
    limit, test, tolerance = call.checked(step, args, max_iterations, tol)

    state = call.result(first.shape, first.dtype)
    outcome: View = np.full(2, min(limit, 1))
    if first.size:
        pair, outcome = call.scratch((2, *first.shape), first.dtype), call.scratch(2, np.int64)
        read_only = pair.view()
        read_only.flags.writeable = False
        given = (step, test, first, read_only, pair, args, limit, tolerance, state, outcome)
        call.launch(kernels.fixpoint, *given, threads=first.shape)
    suggests_tol = tol is None and first.dtype.kind in "fVc"
    if recorder := RECORDER.get():
        if first.size:
            has_failed = call.scratch(1, np.bool_)  # while a plan is recorded, new memory is zero
            call.launch(kernels.note_failure, outcome, has_failed, threads=1)
            recorder.surround(partial(_warning_after_runs, has_failed, call.device, limit, suggests_tol))
        return Fixpoint(call.finish(state), outcome)
    result = Fixpoint(call.finish(state), call.read(outcome))
    if not result.converged:
        warn_of_limit(result.passes, suggests_tol=suggests_tol)
    return result


@contextmanager
def _warning_after_runs(has_failed: View, device: Device, limit: int, suggests_tol: bool) -> Iterator[None]:
    yield
    if copying.to_host(has_failed)[0]:
        with handled_by(None):
            copying.assign(has_failed, np.zeros(1, np.bool_), device)
        warn_of_limit(limit, suggests_tol=suggests_tol)


def warn_of_limit(passes: int, *, suggests_tol: bool) -> None:
    where, advice = caller_span(), "raise max_iterations" + ", or give a tol" * suggests_tol
    message = f"sb.fixpoint has not converged after {counted(passes, 'pass', 'passes')}: {advice}"
    warnings.warn_explicit(message, ConvergenceWarning, where.file, where.line)


def _test_of_change(call: Call, tol: Any, dtype: np.dtype[Any]) -> tuple[Func, float | np.uint64]:
    """The helper that compares an element's old and new values, and the tolerance that it takes."""
    if tol is not None and not (isinstance(tol, numbers.Real) and float(tol) >= 0):
        raise call.error(f"tol={reprlib.repr(tol)} is not valid", "pass a number of at least 0, or None")
    if dtype.kind in "fVc":
        return (kernels.bits_differ, 0.0) if tol is None else (kernels.floats_differ, float(tol))
    return kernels.integers_differ, np.uint64(math.floor(min(tol or 0, U64.highest)))
