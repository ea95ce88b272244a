"""Draw the time that each solver takes on POLLU against its error, in docs/images/work_precision.png."""

import timeit
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks import stiff_solvers


def main() -> None:
    figure = Figure(figsize=(8, 4.5), dpi=90, layout="constrained")
    axes = figure.subplots()
    ours = {"samebits' rodas4": stiff_solvers.ours, "the same inside sb.jit": stiff_solvers.ours_jitted}
    for name, make in (ours | stiff_solvers.PEERS).items():
        solve = make()
        runs = [partial(solve, float(rtol)) for rtol in stiff_solvers.TOLERANCES[4:-4:4]]
        errors = [stiff_solvers.error_of(run()) for run in runs]
        times = [1e3 * min(timeit.repeat(run, number=1, repeat=7)) for run in runs]
        axes.loglog(errors, times, "o-", label=name)
    axes.set(xlabel="largest relative error at t = 60", ylabel="milliseconds", title="POLLU, one system")
    axes.invert_xaxis()
    figure.legend(loc="outside right center", fontsize=9)
    figure.savefig(Path(__file__).parent.parent / "docs" / "images" / "work_precision.png")


if __name__ == "__main__":
    main()
