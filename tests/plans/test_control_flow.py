"""A plan repeats the loops and branches of a jitted function, by the data of each run."""

import numpy as np
import pytest

import samebits as sb


def settle(u):
    while u.max() > 4:
        u[:] = np.sort(u) // 2  # a sort keeps the loop from being one kernel
        if u[-1] % 2:
            u[:] = np.sort(u + 1)[::-1]


def refill(u):
    u *= 7
    u += np.arange(len(u))


@pytest.mark.parametrize("fuse", [False, True])
@pytest.mark.parametrize("is_resident", [False, True])
def test_each_run_decides_anew(device, fuse, is_resident):
    wanted = np.arange(20.0) ** 2
    u = sb.asarray(wanted.copy(), device=device) if is_resident else wanted.copy()
    with sb.record(device, fuse=fuse) as inner:
        sb.jit(refill)(u), sb.jit(settle)(u), sb.jit(refill)(u)
    with sb.record(device) as outer:
        inner.run(2)
    assert len(inner) == len(inner.profile()) == 3
    inner.run(3), outer.run()
    for _ in range(5):
        refill(wanted), settle(wanted), refill(wanted)
    assert u.tolist() == wanted.tolist()


def test_a_fault_in_a_turn_names_the_call(device):
    @sb.jit
    def chase(u):
        while u[0] >= 0:
            u[:] = np.sort(u)
            u[0] = u[int(u[-1])]

    u = sb.asarray(np.arange(5.0) * 9, device=device)
    with sb.record() as plan:
        sb.jit(refill)(u), chase(u)
    with pytest.raises(sb.BoundsError, match="in run 0 of the plan, at call 1"):
        plan.run()
        sb.synchronize()
