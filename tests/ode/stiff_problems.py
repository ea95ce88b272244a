"""Stiff test problems from the literature, each as `(rhs, y0, end)`."""

import numpy as np

from benchmarks.pollu import RATES, changes
from benchmarks.pollu import START as POLLU_START


def robertson(t, y, params=None, forcing=None):
    slow, fast, back = 0.04 * y[0], 3e7 * y[1] ** 2, 1e4 * y[1] * y[2]
    return np.array([back - slow, slow - back - fast, fast])


def hires(t, y, params=None, forcing=None):
    binding = 280 * y[5] * y[7]
    return np.array(
        [
            -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
            1.71 * y[0] - 8.75 * y[1],
            -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
            8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
            -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
            -binding + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
            binding - 1.81 * y[6],
            -binding + 1.81 * y[6],
        ]
    )


def oregonator(t, state, params=None, forcing=None):
    x, y, z = state
    return np.array([77.27 * (y + x * (1 - 8.375e-6 * x - y)), (z - (1 + x) * y) / 77.27, 0.161 * (x - z)])


def van_der_pol(t, y, params=None, forcing=None):
    return np.array([y[1], 1e6 * ((1 - y[0] ** 2) * y[1] - y[0])])


def pollu(t, y, params=None, forcing=None):
    return np.array(changes(y, RATES))


PROBLEMS = {
    "robertson": (robertson, [1.0, 0.0, 0.0], 1e5),
    "hires": (hires, [1.0, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122),
    "oregonator": (oregonator, [1.0, 2.0, 3.0], 30.0),
    "van der pol": (van_der_pol, [2.0, 0.0], 1.0),
    "pollu": (pollu, POLLU_START, 60.0),
}
