"""A plan gives what its calls would give, or refuses."""

import types

import numpy as np
import pytest

import samebits as sb
from samebits.runtime.recorder import guard_recording


def test_a_plan_refuses_to_run_while_a_guard_fails():
    x, state = sb.zeros(2), {"valid": True}
    with sb.record() as inner:
        guard_recording(lambda: state["valid"], "the rate")
        x[:] = 1
    with sb.record() as outer:
        inner.run()
    state["valid"] = False
    for use in (inner.run, inner.profile, outer.run):
        with pytest.raises(sb.LaunchError, match="the rate has changed since the plan was recorded"):
            use()
    assert x.tolist() == [0, 0]
    state["valid"] = True
    outer.run()
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_number_that_a_kernel_captured_is_never_stale(is_warm):
    settings, x = types.ModuleType("settings"), np.zeros(1)

    @sb.kernel
    def grow(x):
        x[0] += settings.rate

    settings.rate = 1
    if is_warm:
        grow.launch(np.zeros(1), threads=1)
    with sb.record() as plan:
        grow.launch(x, threads=1)
        settings.rate = 10  # the block's own change belongs to the recording
        grow.launch(x, threads=1)
    plan.run(2)
    assert x[0] == 22
    settings.rate = 100
    with pytest.raises(sb.LaunchError, match="a value that kernel `grow` reads from outside has changed"):
        plan.run()
