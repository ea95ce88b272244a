"""Routines: control flow, and arguments that change between runs."""

import sys

import numpy as np
import pytest
from plans.plan_kernels import mix, rotate

import samebits as sb
from samebits.backends.script import Branch, Repeat, RepeatWhile
from samebits.ir.types import I64
from samebits.runtime.launch import intercept
from samebits.runtime.replay.relocation import GivenScalar
from samebits.runtime.replay.routine import Routine

ORIGIN = sys._getframe().f_code, 0


def launch_of(kernel, *args, threads=1):
    """With the last argument standing for a run's scalar, if it is -1."""
    launches = []
    with intercept(launches.append):
        kernel.launch(*args, threads=threads)
    (launch,) = launches
    return (
        launch._replace(arguments=(*launch.arguments[:-1], GivenScalar(0)))
        if isinstance(args[-1], int) and args[-1] == -1
        else launch
    )


@pytest.mark.parametrize("steps", [2, 9])
def test_each_run_has_its_own_arrays_and_scalars(device, steps):
    sample = sb.zeros((2, 6), sb.i64, device=device)
    body = [launch_of(mix, sample[0, ::-1], sample[1], -1, threads=6)] * (steps - 1)
    routine = Routine(
        sb.device(device), [*body, launch_of(rotate, sample[1], threads=6)], [sample._view, I64]
    )
    for k in (3, -(2**40)):
        expected = np.arange(12).reshape(2, 6) + k
        x = sb.asarray(expected, device=device, copy=True)
        routine.run([x._view, k], ORIGIN)
        for _ in body:
            expected[1] = expected[1] * 3 + expected[0, ::-1] + k
        assert np.array_equal(x, [expected[0], np.roll(expected[1], -1)])
    assert not sample.numpy().any()


@sb.kernel
def look(n, steps, goes_on, is_odd):
    goes_on[0], is_odd[0] = n[0] != 1, n[0] % 2 == 1
    steps[0] += 1


@sb.kernel
def halve(n):
    assert n[0] < 5000
    n[0] //= 2


def test_nested_loops_and_branches(device):
    n, steps, zero = (sb.zeros(1, sb.i64, device=device) for _ in range(3))
    goes_on, is_odd = (sb.zeros(1, bool, device=device) for _ in range(2))
    looking = launch_of(look, n, steps, goes_on, is_odd)
    turn = Branch(is_odd._view, [launch_of(mix, zero, n, 1), launch_of(rotate, n)], [launch_of(halve, n)])
    tripling = Repeat(2, [Repeat(0, [looking]), Branch(is_odd._view, [launch_of(mix, zero, steps, 0)], [])])
    routine = Routine(
        sb.device(device), [looking, RepeatWhile(goes_on._view, [turn, looking]), tripling], [n._view]
    )
    for first, length in ((1, 1), (7, 17), (27, None), (6, 9)):
        steps[:] = 0
        given = sb.full(1, first, device=device)
        if length is None:  # it passes 5000
            with pytest.raises(sb.LaunchError, match=r"n\[0\] < 5000"):
                routine.run([given._view], ORIGIN)
                sb.synchronize()
        else:
            routine.run([given._view], ORIGIN)
            assert (given.item(), steps.item()) == (1, 9 * length)
