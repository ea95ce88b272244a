"""Each solver of POLLU, as a function from a tolerance to the last state."""

from functools import cache, partial

import numpy as np

import samebits as sb
from benchmarks.pollu import END, RATES, REACTIONS, START, changes

FLOOR = 1e-3  # a concentration below which errors count absolutely, so that atol is rtol times this
TOLERANCES = 10 ** -np.arange(2, 11.1, 0.25)

# Python is quickest at mass action by tables. A reaction of one species has a constant 1 as its second.
FIRST, SECOND = np.array([[*reactants, 21][:2] for _, reactants, _ in REACTIONS]).T - 1
NET = np.array([[made.count(k) - used.count(k) for _, used, made in REACTIONS] for k in range(1, 21)], float)
_PADDED, _ROWS = np.ones(21), np.arange(len(REACTIONS))


def by_tables(t, y):
    _PADDED[:20] = y
    return NET @ (RATES * _PADDED[FIRST] * _PADDED[SECOND])


def jacobian(t, y):
    _PADDED[:20], partials = y, np.zeros((len(REACTIONS), 21))
    partials[_ROWS, FIRST], partials[_ROWS, SECOND] = RATES * _PADDED[SECOND], RATES * _PADDED[FIRST]
    return NET @ partials[:, :20]


def ours():
    model = sb.ode.Model(
        lambda t, y, params, _: changes(y, params["rates"]), START, {"rates": RATES}, device="cpu"
    )

    def solve(rtol):
        return sb.ode.solve(model, (0, END), "rodas4", rtol=rtol, atol=rtol * FLOOR, t_eval=[END]).y[0]

    return solve


def ours_jitted():
    return sb.jit(ours(), device="cpu")


def by_solve_ivp(method):
    from scipy.integrate import solve_ivp

    def solve(rtol):
        options = {"rtol": rtol, "atol": rtol * FLOOR, "jac": jacobian}
        return solve_ivp(by_tables, (0, END), START, method, **options).y[:, -1]

    return solve


def by_odeint():
    """LSODA again, with its loop outside Python."""
    from scipy.integrate import odeint

    def solve(rtol):
        options = {"rtol": rtol, "atol": rtol * FLOOR, "tfirst": True, "mxstep": 100_000}
        return odeint(by_tables, START, [0, END], Dfun=jacobian, **options)[-1]

    return solve


def by_diffrax(method):
    import diffrax
    import jax

    jax.config.update("jax_enable_x64", True)

    def derivative(t, y, _):
        padded = jax.numpy.append(y, 1.0)
        return NET @ (RATES * padded[FIRST] * padded[SECOND])

    @jax.jit
    def solve(rtol):
        control = diffrax.PIDController(rtol, rtol * FLOOR)
        problem = diffrax.ODETerm(derivative), getattr(diffrax, method)(), 0.0, END, None, START
        return diffrax.diffeqsolve(*problem, stepsize_controller=control, max_steps=100_000).ys[0]

    return lambda rtol: np.asarray(solve(rtol))


PEERS = {
    "SciPy's odeint": by_odeint,
    **{f"SciPy's {method}": partial(by_solve_ivp, method) for method in ("LSODA", "BDF", "Radau")},
    **{f"diffrax's {method}": partial(by_diffrax, method) for method in ("Kvaerno3", "Kvaerno5")},
}


@cache
def _reference():
    return by_solve_ivp("Radau")(1e-13)


def error_of(y):
    return float(np.max(abs(y - _reference()) / (FLOOR + abs(_reference()))))


def loosest_tolerance(solve, error):
    """At which the solver's error is no larger."""
    return next(float(rtol) for rtol in TOLERANCES if error_of(solve(float(rtol))) <= error)
