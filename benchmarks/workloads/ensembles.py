"""Boxes of stiff chemistry, each with its own air and rate constants, beside diffrax under `jax.vmap`.

The tolerances are chosen so that diffrax's error is no smaller than ours. A run checks that. At this
error, its Kvaerno3 is two or three times as fast as its Kvaerno4 and Kvaerno5.
"""

from functools import partial

import numpy as np

import samebits as sb
from benchmarks import pollu
from benchmarks.harness import OURS, Contender, workload

OUR_TOLERANCES = {"rtol": 1e-4, "atol": 1e-10}
THEIR_TOLERANCES = {"rtol": 1.5e-5, "atol": 1e-10}
JUDGED = 20  # boxes, whose errors are measured


def boxes(count):
    rng = np.random.default_rng(0)
    return tuple(each * rng.uniform(0.5, 1.5, (count, len(each))) for each in (pollu.START, pollu.RATES))


def errors_of(results, start, rates):
    """For each, the root mean square of the relative errors, against SciPy's Radau."""
    from scipy.integrate import solve_ivp

    def exact(y0, own):
        tight = {"rtol": 1e-8, "atol": 1e-16}
        return solve_ivp(lambda t, y: pollu.changes(y, own), (0, pollu.END), y0, "Radau", **tight).y[:, -1]

    expected = np.array(list(map(exact, start[:JUDGED], rates[:JUDGED])))
    ratios = [(np.asarray(found[:JUDGED]) - expected) / (abs(expected) + 1e-10) for found in results]
    return [np.sqrt(np.mean(each**2)) for each in ratios]


def ours(start, rates, device):
    def box(t, y, params, forcing):
        return np.array(pollu.changes(y, forcing["rates"]))

    model, y0 = (
        sb.ode.Model(box, start, forcing={"rates": rates}, batch=True, device=device),
        sb.asarray(start, device=device),
    )
    return lambda: sb.ode.solve(
        model, (0, pollu.END), "rodas4", y0=y0, t_eval=[pollu.END], **OUR_TOLERANCES
    ).y[0]


def by_diffrax(start, rates):
    import diffrax
    import jax

    jax.config.update("jax_enable_x64", True)
    term = diffrax.ODETerm(lambda t, y, own: jax.numpy.stack(pollu.changes(y, own)))
    solver, control = diffrax.Kvaerno3(), diffrax.PIDController(**THEIR_TOLERANCES)

    def box(y0, own):
        options = {"stepsize_controller": control, "adjoint": diffrax.ForwardMode(), "throw": False}
        return diffrax.diffeqsolve(term, solver, 0, pollu.END, None, y0, own, **options).ys[0]

    solve, given = jax.jit(jax.vmap(box)), jax.device_put((start, rates))
    return lambda: solve(*given).block_until_ready()


def contenders(count, device):
    start, rates = boxes(count)
    run = ours(start, rates, device)
    yield Contender(OURS, run)

    def peer():
        theirs, found = by_diffrax(start, rates), {}

        def checked():
            errors = errors_of([run(), found["last"]], start, rates)
            assert errors[0] <= errors[1] < 3 * errors[0], errors
            return found["last"]

        return Contender("diffrax", lambda: found.update(last=theirs()), checked)

    yield peer


for _name, _device, _count in (
    ("ode-boxes", "cpu", 10**4),
    ("ode-boxes", "cuda", 10**5),
    ("ode-boxes-million", "cuda", 10**6),
):
    _title = f"{_count:,} boxes of POLLU by rodas4, at equal error"
    workload(_name, _device, _title, 5)(partial(contenders, _count, _device))
