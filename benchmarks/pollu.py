"""The air pollution model of Verwer (1994): 20 species and 25 reactions, in ppm and minutes."""

import numpy as np

END = 60.0

# Each reaction's rate constant, reactants and products. Species count from 1.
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
RATES = np.array([rate for rate, _, _ in REACTIONS])
START = np.zeros(20)
START[[1, 3, 6, 7, 8, 16]] = 0.2, 0.04, 0.1, 0.3, 0.01, 0.007


def changes(y, rates):
    """The derivative, as a list, for NumPy or for JAX."""
    change = [0.0] * len(START)
    for number, (_, reactants, products) in enumerate(REACTIONS):
        rate = rates[number]
        for species in reactants:
            rate = rate * y[species - 1]
        for species in reactants:
            change[species - 1] -= rate
        for species in products:
            change[species - 1] += rate
    return change
