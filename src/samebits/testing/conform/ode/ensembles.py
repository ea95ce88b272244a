"""An ensemble of differential equations whose systems stop at an event, and a derivative through a solve."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import samebits as sb
from samebits.testing.conform.sections import Case
from samebits.tracing.python.interpreter import as_users_code


def falling(t: float, y: Any, params: Any, forcing: Any) -> Any:
    return [y[1], forcing["drag"] * y[1] * y[1] - 9.81]


def landing(t: float, y: Any, params: Any, forcing: Any) -> Any:
    return y[0]


def final_speed(drag: float) -> Any:
    model = sb.ode.Model(falling, [2.0, 0.0], forcing={"drag": drag})
    return sb.ode.solve(model, (0, 1), "rk4", dt=0.25).y[-1, 1]


vars(landing)["terminal"] = True
as_users_code(falling, landing, final_speed)


def trials() -> Iterator[Case]:
    yield Case("events", _landings)
    yield Case("gradient", lambda: sb.value_and_grad(final_speed)(0.25))


def _landings() -> Any:
    start = np.stack([1 + np.arange(19) / 4, np.zeros(19)], axis=1)
    model = sb.ode.Model(falling, start, forcing={"drag": np.arange(19) / 32}, batch=True)
    found = sb.ode.solve(model, (0, 1.25), t_eval=[0.5, 1.25], events=landing, progress=False)
    return found.y, found.steps, found.t_events, found.y_events
