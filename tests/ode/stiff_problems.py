"""Stiff test problems from the literature, each as `(rhs, y0, end)`."""

import numpy as np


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


# The air pollution model of Verwer (1994): each reaction's rate constant, reactants and products, from 1.
REACTIONS = [
    (0.35, [1], [2, 3]),
    (26.6, [2, 4], [1]),
    (1.23e4, [5, 2], [1, 6]),
    (8.6e-4, [7], [5, 5, 8]),
    (8.2e-4, [7], [8]),
    (1.5e4, [7, 6], [5, 8]),
    (1.3e-4, [9], [5, 8, 10]),
    (2.4e4, [9, 6], [11]),
    (1.65e4, [11, 2], [1, 10, 12]),
    (9e3, [11, 1], [13]),
    (0.022, [13], [1, 11]),
    (1.2e4, [10, 2], [1, 14]),
    (1.88, [14], [5, 7]),
    (1.63e4, [1, 6], [15]),
    (4.8e6, [3], [4]),
    (3.5e-4, [4], [16]),
    (0.0175, [4], [3]),
    (1e8, [16], [6, 6]),
    (4.44e11, [16], [3]),
    (1240, [17, 6], [5, 18]),
    (2.1, [19], [2]),
    (5.78, [19], [1, 3]),
    (0.0474, [1, 4], [19]),
    (1780, [19, 1], [20]),
    (3.12, [20], [1, 19]),
]


def pollu(t, y, params=None, forcing=None):
    change = [0.0] * 20
    for rate, reactants, products in REACTIONS:
        for species in reactants:
            rate = rate * y[species - 1]
        for species in reactants:
            change[species - 1] -= rate
        for species in products:
            change[species - 1] += rate
    return np.array(change)


POLLU_START = np.zeros(20)
POLLU_START[[1, 3, 6, 7, 8, 16]] = 0.2, 0.04, 0.1, 0.3, 0.01, 0.007

PROBLEMS = {
    "robertson": (robertson, [1.0, 0.0, 0.0], 1e5),
    "hires": (hires, [1.0, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122),
    "oregonator": (oregonator, [1.0, 2.0, 3.0], 30.0),
    "van der pol": (van_der_pol, [2.0, 0.0], 1.0),
    "pollu": (pollu, POLLU_START, 60.0),
}
