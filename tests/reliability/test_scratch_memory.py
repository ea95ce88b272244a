"""Large scratch memory follows the job, and goes back to the system."""

import pytest
from systems import linux_only

pytestmark = linux_only

MEASURES = """
    def megabytes(field):
        return int(open("/proc/self/status").read().split(field + ":")[1].split()[0]) >> 10

    def wait_until_idle():
        for thread in threading.enumerate():
            if thread.name == "samebits-idle":
                thread.join()

    rng, n = np.random.default_rng(0), 1_000_000
    index, weights = rng.integers(0, n, n), 10.0 ** rng.uniform(-40, 40, n)
"""


@pytest.mark.slow
def test_launches_plans_and_jitted_functions_give_it_back(python):
    script = """
    @sb.jit
    def smooth(x):
        return np.cumsum(np.cumsum(x[:, None] * np.arange(12.0), 0), 1).max()

    cells = sb.zeros(n)
    with sb.record() as plan:
        sb.ops.scatter_add(index, weights, n, out=cells)
    for run in (lambda: sb.ops.bincount(index, weights), plan.run, lambda: smooth(weights)):
        first = sb.fingerprint(run(), cells)
        wait_until_idle()
        before = megabytes("VmRSS")
        open("/proc/self/clear_refs", "w").write("5")  # forgets the peak
        assert all(sb.fingerprint(run(), cells) == first for _ in range(2))
        wait_until_idle()
        print(15 < megabytes("VmHWM") - before < 250, megabytes("VmRSS") - before < 30)
    """
    assert python(MEASURES + script).split() == ["True"] * 6


def test_the_reference_needs_little_for_each_cell(python):
    script = """
    before = megabytes("VmRSS")
    open("/proc/self/clear_refs", "w").write("5")
    sb.ops.bincount(index[: n // 2], weights[: n // 2], device="reference")
    print(megabytes("VmHWM") - before)
    """
    assert int(python(MEASURES + script)) < 100
