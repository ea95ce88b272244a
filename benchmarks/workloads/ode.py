"""Whole solves, beside SciPy's RK45 on the same NumPy function. Both take the same steps."""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks.harness import OURS, Contender, workload

TOLERANCES = {"rtol": 1e-6, "atol": 1e-9}


def gray_scott(t, y, params=None, forcing=None):
    def laplacian(a):
        return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a

    u, v = y
    reaction = u * v * v
    return np.stack(
        [0.16 * laplacian(u) - reaction + 0.037 * (1 - u), 0.08 * laplacian(v) + reaction - 0.097 * v]
    )


def seeds(size):
    is_seed = np.kron(np.random.default_rng(0).random((size // 8, size // 8)) < 0.05, np.ones((8, 8)))
    return np.stack([1 - is_seed / 2, is_seed / 4])


def van_der_pol(t, y, params=None, forcing=None):
    return [y[1], 5 * (1 - y[0] * y[0]) * y[1] - y[0]]


def contenders(rhs, start, end, device):
    y0 = start()
    model = sb.ode.Model(rhs, y0, device=device)
    yield Contender(OURS, lambda: sb.ode.solve(model, (0, end), t_eval=[end], **TOLERANCES).y)

    def by_scipy(name, derivative):
        from scipy.integrate import solve_ivp

        return Contender(
            name, lambda: solve_ivp(derivative, (0, end), model.y0, t_eval=[end], **TOLERANCES).y
        )

    def numpys(t, flat):
        return rhs(t, flat) if y0.ndim == 1 else rhs(t, flat.reshape(y0.shape)).ravel()

    yield partial(by_scipy, "SciPy", numpys)
    yield partial(by_scipy, "SciPy on model.rhs", model.rhs)


for _device in ("cpu", "cuda"):
    _grid = partial(contenders, gray_scott, partial(seeds, 256), 10, _device)
    workload("ode-grid", _device, "Gray-Scott to t = 10 by dopri5, 256² f64", None)(_grid)
    _small = partial(contenders, van_der_pol, partial(np.array, [2.0, 0]), 100, _device)
    workload("ode-small", _device, "Van der Pol to t = 100 by dopri5, 2 unknowns", None)(_small)
