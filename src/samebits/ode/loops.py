"""Compile the solver's loops around a model's work."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from samebits.ode.methods import Fields, Method, RightHandSide, Tolerance, inlined
from samebits.ode.setting import Bound, ModelSetting
from samebits.ode.staging import StagedFunction
from samebits.ode.stepping import Course, Integrator, Progress
from samebits.runtime.array import Array
from samebits.tape.ir.nodes import Tape
from samebits.tracing import sweep
from samebits.tracing.function import Jit


class SolverLoop:
    """An `Integrator`, called from the host. Its code is kept with the user's functions, for later solves."""

    def __init__(
        self,
        setting: ModelSetting,
        method: Method,
        derivative: Bound,
        after_step: Bound | None,
        *,
        is_dense: bool,
    ) -> None:
        self.layout, self.method = setting.layout, method
        self.derivative, self.after_step = derivative, after_step
        self._device = setting.device
        self._operands = derivative.operands, after_step.operands if after_step else ()
        tapes = derivative.part.tape, after_step.part.tape if after_step else None
        compiled, key = (after_step or derivative).part.compiled, (method, is_dense, tapes[0])
        if key not in compiled:
            compiled[key] = [
                _jitted(action, method, is_dense, *tapes) for action in (Integrator.begin, Integrator.run)
            ]
        self._begin, self._run = compiled[key]

    def begin(self, course: Course, tolerance: Tolerance, clock: Array, y: Fields, slope: Fields) -> None:
        self._begin(self._operands, course, tolerance, clock, y, slope, device=self._device)

    def run(self, course: Course, tolerance: Tolerance, progress: Progress, most_attempts: Any) -> None:
        self._run(self._operands, course, tolerance, progress, most_attempts, device=self._device)


def _jitted(
    action: Callable[..., None], method: Method, is_dense: bool, rhs: Tape, split: Tape | None
) -> Jit:
    def solve(operands: tuple[Fields, Fields], course: Course, tolerance: Tolerance, *arguments: Any) -> None:
        derivative = RightHandSide(rhs, operands[0])

        def after_step(t: Any, y: Fields, dt: Any) -> Fields:
            assert split
            return inlined(split, t, dt, *y, *operands[1])

        action(
            Integrator(method, derivative, after_step if split else None, course, tolerance, is_dense),
            *arguments,
        )

    return Jit(solve, native=True)


def observed_along(
    setting: ModelSetting, rhs: StagedFunction, extras: list[Any], times: Any, y: Fields
) -> dict[Any, Any]:
    """One time after another, so that temporaries stay the size of one state."""
    if not rhs.observed:
        return {}
    part, operands = setting.bound(rhs, extras, rhs.observed)
    tape = part.tape

    def observe(rows: Fields, *operands: Any) -> Any:
        return sweep(lambda carry, row: (carry, inlined(tape, *row, *operands)), (), rows)[1]

    jitted = part.compiled.setdefault("along", Jit(observe, native=True))
    found = jitted((times, *y), *operands, device=setting.device)
    return dict(zip(rhs.observed, found if isinstance(y[0], Array) else map(np.asarray, found), strict=True))
