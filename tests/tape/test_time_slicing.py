"""Where a watchdog may reset the device, a long serial loop runs as several launches."""

import numpy as np
import pytest
from tape.random_nests import check_nest

import samebits as sb
from samebits.backends.reference import ReferenceDevice
from samebits.tape.nests import time_slicing


@pytest.fixture(autouse=True)
def watchdog(monkeypatch):
    capabilities = ReferenceDevice.capabilities._replace(has_watchdog=True)
    monkeypatch.setattr(ReferenceDevice, "capabilities", capabilities)
    monkeypatch.setattr(time_slicing, "SLICE_NANOSECONDS", 1000)


def counting(x, n):
    for i in range(1, n[0]):
        x[i] = x[i - 1] * 3 % 1009 + i
    return x[-1]


def searching(x, n):
    i = 0
    while x[i % len(x)] != n[0] and i < 2 * n[0]:
        x[i % len(x)] += i
        i += 1
    return i


@pytest.mark.parametrize("program", [counting, searching])
def test_the_slices_of_a_loop_do_all_its_turns(program, monkeypatch):
    compiled, launches, prepare = sb.jit(program, device="reference"), [], ReferenceDevice.prepare

    def counted(*args):
        run = prepare(*args)
        return lambda *call: launches.append(args[1].name) or run(*call)

    monkeypatch.setattr(ReferenceDevice, "prepare", counted)
    for turns in (-1, 0, 2, 100):
        launches.clear()
        x, expected, n = np.arange(200, 300), np.arange(200, 300), np.array([turns])
        assert int(compiled(x, n)) == program(expected, n) and np.array_equal(x, expected)
    assert 2 <= launches.count("nest") <= 50


@pytest.mark.slow
def test_random_nests_in_slices_agree_with_the_oracle(monkeypatch):
    monkeypatch.setattr(
        time_slicing, "SLICE_NANOSECONDS", 0.5
    )  # half of each loop's turns, since its time is made up
    for seed in range(0, 12, 2):
        check_nest(seed, "reference")
