"""One stiff system. Each solver gets the loosest tolerance at which its last state has the stated error."""

from functools import partial

from benchmarks import stiff_solvers
from benchmarks.harness import OURS, Contender, workload


def contenders(ours, error):
    def at_that_error(name, make):
        solve = make()
        return Contender(
            name, partial(solve, stiff_solvers.loosest_tolerance(solve, error)), tolerance=3 * error
        )

    yield at_that_error(OURS, ours)
    for name, make in stiff_solvers.PEERS.items():
        yield partial(at_that_error, name, make)


for _digits in (4, 7):
    _title = f"POLLU by rodas4, to an error of 1e-{_digits}"
    _plain, _jitted = (
        partial(contenders, ours, 10.0**-_digits) for ours in (stiff_solvers.ours, stiff_solvers.ours_jitted)
    )
    workload(f"stiff-pollu-{_digits}", "cpu", _title, 20)(_plain)
    workload(f"stiff-jitted-{_digits}", "cpu", f"{_title}, inside `sb.jit`", 20)(_jitted)
