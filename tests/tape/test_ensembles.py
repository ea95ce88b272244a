"""Parallel loops whose turns iterate on their own: as lanes with private arrays, or in lockstep."""

import numpy as np
import pytest
from tape.random_ensembles import check_ensemble

import samebits as sb
from samebits.device_kinds import GPU_KINDS

SEEDS = {"reference": (1, 2), "cpu": ()} | dict.fromkeys(GPU_KINDS, range(1, 40))


@pytest.mark.slow
def test_random_ensembles_agree_with_the_oracle(device):
    assert all(check_ensemble(seed, device) for seed in SEEDS[device][:2])
    for seed in SEEDS[device][2:]:
        check_ensemble(seed, device)


def settle(start, order, out, mix):
    for i in range(len(start)):
        y, turns = start[i].copy(), 0
        while y.max() > 1:
            y = mix(y * 0.75)[order[turns]]
            if turns % 2:
                out[turns // 2, i] = y
            turns += 1


def halved(y):
    return (y + y[::-1]) / 2


@pytest.mark.parametrize(("mix", "is_one_kernel"), [(halved, True), (np.sort, False)])
def test_turns_that_end_apart_agree_with_python(mix, is_one_kernel, capsys):
    rng = np.random.default_rng(0)
    start, order = rng.uniform(0, 1, (40, 24)) * rng.uniform(1, 9, (40, 1)), rng.integers(0, 24, (8, 24))
    ours, theirs, jitted = np.zeros((4, 40, 24)), np.zeros((4, 40, 24)), sb.jit(settle, device="reference")
    jitted(start, order, ours, mix)
    settle(start, order, theirs, mix)
    assert np.array_equal(ours, theirs) and 0 < theirs[2].any(axis=1).sum() < 40
    explanation = jitted.explain(start, order, ours, mix)
    assert explanation.kernels == 1 if is_one_kernel else "f64[40, 24] = result" in explanation.text
    start[7] = 99
    with pytest.raises(sb.BoundsError, match="index 8 is out of bounds"):
        jitted(start, order, ours, mix)
