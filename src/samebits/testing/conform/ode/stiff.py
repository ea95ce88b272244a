"""A few Rosenbrock steps: with the LU in scalars and a propagated Jacobian, and with tables and colours."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import samebits as sb
from samebits.testing.conform.sections import Case
from samebits.tracing.python.interpreter import as_users_code


def reactions(t: float, y: Any, params: Any, forcing: Any) -> Any:
    slow, fast, back = 0.04 * np.exp(-t) * y[0], 3e7 * y[1] ** 2, 1e4 * y[1] * y[2]
    return np.array([back - slow, slow - back - fast, fast])


def diffusion(t: float, y: Any, params: Any, forcing: Any) -> Any:
    return np.roll(y, 1, 0) + np.roll(y, -1, 0) + np.roll(y, 1, 1) + np.roll(y, -1, 1) - (4 + y) * y


as_users_code(reactions, diffusion)


def trials() -> Iterator[Case]:
    yield Case("reactions", partial(_run, reactions, np.array([1, 3.6e-5, 0]), 0.02))
    yield Case("diffusion", partial(_run, diffusion, 1 + np.arange(24).reshape(4, 6) % 7 / 64, 0.02))


def _run(rhs: Any, y0: Any, end: float) -> Any:
    model = sb.ode.Model(rhs, y0)
    solution = sb.ode.solve(
        model, (0, end), "rodas4", rtol=1e-3, dt=end, t_eval=[end / 3, end], progress=False
    )
    return solution.y, solution.steps, solution.rejected
