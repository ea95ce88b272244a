"""The examples that loop on the device, against other algorithms for the same answers."""

import heapq
import runpy
from pathlib import Path

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import samebits as sb

EXAMPLES = Path(__file__).parents[2] / "examples"


def priority_flood(ground):
    level = np.full_like(ground, np.inf)
    level[[0, -1]], level[:, [0, -1]] = ground[[0, -1]], ground[:, [0, -1]]
    shore = sorted((level[i, j], i, j) for i, j in np.argwhere(np.isfinite(level)).tolist())
    while shore:
        height, i, j = heapq.heappop(shore)
        for cell in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)):
            if 0 <= cell[0] < len(level) and 0 <= cell[1] < level.shape[1] and level[cell] == np.inf:
                level[cell] = max(height, ground[cell])
                heapq.heappush(shore, (level[cell], *cell))
    return level


def test_filled_depressions_are_those_of_a_priority_flood(device, tmp_path):
    example = runpy.run_path(EXAMPLES / "fill_depressions.py")
    ground = example["terrain"]()[100:170, 200:290]
    with sb.device(device):
        filled = example["fill"](ground).state
    assert np.array_equal(filled, priority_flood(ground))
    assert (filled > ground).any()
    if device == "cpu":
        example["draw"](ground, filled - ground, tmp_path / "map.png")
        assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


def test_conjugate_gradients_solve_the_system_with_the_bits_of_the_reference(device):
    poisson = runpy.run_path(EXAMPLES / "conjugate_gradients.py")["poisson"]
    source = np.random.default_rng(0).random((13, 37))
    with sb.device("reference"):
        expected = sb.fingerprint(poisson(source))
    with sb.device(device):
        solution, steps = poisson(source)
    assert sb.fingerprint((solution, steps)) == expected
    lines = [scipy.sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (n, n)) for n in source.shape[::-1]]
    direct = scipy.sparse.linalg.spsolve(scipy.sparse.kronsum(*lines).tocsc(), source.ravel())
    assert np.allclose(solution.numpy().ravel(), direct, rtol=1e-8)


def test_conjugate_gradients_have_no_race():
    with sb.checking():
        _, steps = runpy.run_path(EXAMPLES / "conjugate_gradients.py")["poisson"](np.ones((9, 33)), limit=3)
    assert steps == 3
