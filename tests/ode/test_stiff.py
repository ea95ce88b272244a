"""The Rosenbrock method against its order conditions, closed forms and SciPy."""

import functools

import numpy as np
import pytest
from ode.stiff_problems import POLLU_START, PROBLEMS, pollu, robertson
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import samebits as sb
from samebits.ode import state
from samebits.ode.methods import lu, rosenbrock
from samebits.ode.methods.ordering import plan_elimination
from samebits.tape.circuits import rolling, writing


def solved(rhs, y0, end, params=None, device="cpu", **options):
    return sb.ode.solve(sb.ode.Model(rhs, y0, params, device=device), (0, end), "rodas4", **options)


def radau(rhs, y0, times):
    return solve_ivp(rhs, (0, times[-1]), y0, "Radau", times, rtol=1e-9, atol=1e-13).y.T


# The coefficients


def tableau():
    """In the form of Hairer and Wanner's table IV.7.1: alpha, and the matrix of gammas."""
    points, carried = np.zeros((2, 6, 6))
    for i, stage in enumerate(rosenbrock.STAGES):
        points[i, :i], carried[i, :i] = stage.point, stage.carried
    gammas = np.linalg.inv(np.eye(6) / rosenbrock.GAMMA - carried)
    return points @ gammas, gammas


def defects(weights, s=1.0):
    """Of the conditions for the eight trees of up to four nodes, at the fraction s of a step."""
    alpha, gammas = tableau()
    b, beta, c = np.array(weights) @ gammas, alpha + gammas, alpha.sum(1)
    d = beta.sum(1)
    found = np.ones(6), d, c**2, beta @ d, c**3, c * (alpha @ d), beta @ c**2, beta @ beta @ d
    return abs(np.array(found) @ b - s ** np.array([1, 2, 3, 3, 4, 4, 4, 4]) / [1, 2, 3, 6, 4, 8, 12, 24])


def test_the_order_conditions_hold():
    alpha, gammas = tableau()
    np.testing.assert_allclose([stage.time for stage in rosenbrock.STAGES], alpha.sum(1), atol=1e-14)
    np.testing.assert_allclose([stage.drift for stage in rosenbrock.STAGES], gammas.sum(1), atol=1e-14)
    assert defects(rosenbrock.RESULT).max() < 1e-14
    embedded = defects([*rosenbrock.RESULT[:-1], 0])
    assert embedded[:4].max() < 1e-14 < 1e-3 < embedded[4:].max()
    result, bend, twist = map(np.array, (rosenbrock.RESULT, rosenbrock.BEND, rosenbrock.TWIST))
    for s in (0.2, 0.5, 0.9):
        assert defects(s * (result + (1 - s) * (bend + s * twist)), s)[:4].max() < 1e-14


def test_it_is_l_stable():
    alpha, gammas = tableau()
    b = np.array(rosenbrock.RESULT) @ gammas

    def growth(z):
        return abs(1 + z * b @ np.linalg.solve(np.eye(6) - z * (alpha + gammas), np.ones(6)))

    assert max(map(growth, 1j * np.logspace(-2, 6, 200))) <= 1 + 1e-14
    assert growth(-1e10) < 1e-8


# Closed forms


def relaxing(t, y, params, forcing):
    """It has the solution 2 + sin(t), to which others come at the given rate."""
    slow = 2 + np.sin(t)
    return params["rate"] * (slow * slow - y * y) + np.cos(t)


@functools.cache
def relaxation():
    return sb.ode.Model(relaxing, [2.0], {"rate": 1.0}, device="cpu")


def errors_of(span, times, rate, **options):
    y0 = [2 + np.sin(span[0])]
    sol = sb.ode.solve(relaxation(), span, "rodas4", y0=y0, t_eval=times, params={"rate": rate}, **options)
    return abs(sol.y[:, 0] - 2 - np.sin(times)), sol


def test_steps_and_dense_output_converge_at_order_four():
    times, sizes = np.linspace(0, 2, 301), 2.0 ** -np.arange(4, 8)
    errors = np.array([errors_of((0, 2), times, 0.25, rtol=1, dt=h, max_step=h)[0] for h in sizes])
    for error in (errors[:, -1], errors.max(1)):
        np.testing.assert_allclose(np.log2(error[:-1] / error[1:]), 4, atol=0.2)


@pytest.mark.parametrize(("span", "rate"), [((0, 10), 1e3), ((0, 10), 1e9), ((10, 0), -1e6)])
def test_dense_output_of_a_stiff_component_meets_the_tolerance(span, rate):
    errors, sol = errors_of(span, np.linspace(*span, 500), rate)
    assert errors.max() < 1e-5
    assert sol.steps < 400


# Pivots


def linear(t, y, params, forcing):
    return params["matrix"] @ y + params["source"]


@functools.cache
def linear_model():
    return sb.ode.Model(linear, np.ones(3), {"matrix": np.eye(3), "source": np.zeros(3)}, device="cpu")


@pytest.mark.parametrize("nearness", [0, 2.0**-52, 1e-13, 1e-9])
def test_a_bad_pivot_shortens_the_step(nearness):
    """The matrix is stable and well conditioned, and the first step's first pivot all but vanishes."""
    matrix = np.array([[4 - 4 * nearness, -9, -7], [8, -9, 1], [6, 2, -11]])
    params = {"matrix": matrix, "source": -matrix @ np.ones(3) + [1e-3, 2e-3, 3e-3]}
    sol = sb.ode.solve(linear_model(), (0, 1), "rodas4", dt=1, params=params, t_eval=[1.0])
    wanted = radau(lambda t, y: linear(t, y, params, None), np.ones(3), [1.0])
    np.testing.assert_allclose(sol.y, wanted, rtol=2e-6)
    assert sol.rejected > 0


def test_a_bad_pivot_that_the_error_estimate_misses_shows_in_the_residual():
    matrix = np.array([[4 - 2.0**-42, -200, -500], [500, -800, -900], [500, -800, -900.1]])
    y0 = np.array([-0.6391587193890805, -0.7158299057438962, 0.2811826407721418])  # its slow mode
    params = {"matrix": matrix, "source": np.zeros(3)}
    sol = sb.ode.solve(linear_model(), (0, 1), "rodas4", dt=1, y0=y0, params=params, t_eval=[1.0], rtol=1e-3)
    np.testing.assert_allclose(sol.y[0], expm(matrix) @ y0, rtol=2e-3)


def test_the_ordering_leaves_a_full_row_and_column_until_last():
    arrow = np.eye(50, dtype=bool)
    arrow[0] = arrow[:, 0] = True
    plan = plan_elimination(arrow, 1000)
    assert (len(plan.columns), plan.products) == (arrow.sum(), 49)
    assert plan_elimination(np.ones((50, 50), bool), 1000) is None


# Published problems


@pytest.mark.parametrize(
    "name", [name if name == "robertson" else pytest.param(name, marks=pytest.mark.slow) for name in PROBLEMS]
)
def test_against_radau(name):
    rhs, y0, end = PROBLEMS[name]
    times = np.linspace(0, end, 8)
    sol = solved(rhs, y0, end, t_eval=times, rtol=1e-9, atol=1e-13)
    np.testing.assert_allclose(sol.y, radau(rhs, y0, times), rtol=1e-7, atol=1e-11)


@pytest.mark.slow
def test_scalars_and_tables_give_the_same_bits_and_keep_the_elements(monkeypatch):
    options = {"t_eval": np.linspace(0, 60, 9), "rtol": 1e-9, "atol": 1e-13}
    unrolled = solved(pollu, POLLU_START, 60, **options)
    for module in (lu, rolling, writing):
        monkeypatch.setattr(module, "MOST_UNROLLED", 0)
    tabled = solved(pollu, POLLU_START, 60, **options)
    assert tabled.y.tobytes() == unrolled.y.tobytes()
    nitrogen, sulphur = tabled.y[:, [0, 1, 12, 14, 18, 19, 19]].sum(1), tabled.y[:, [16, 17]].sum(1)
    np.testing.assert_allclose([nitrogen / 0.2, sulphur / 0.007], 1, rtol=1e-13)


def test_a_long_step_keeps_a_linear_invariant():
    sol = solved(robertson, [1.0, 0.0, 0.0], 1e9, t_eval=np.logspace(-5, 9, 8), rtol=1e-3)
    assert sol.steps < 150
    np.testing.assert_allclose(sol.y.sum(1), 1, rtol=1e-12)


# Other kinds of model


def heat_and_decay(t, y, params, forcing):
    u = np.pad(y["u"], 1)
    spread = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * y["u"]) * params["diffusion"]
    return {"u": spread - y["u"], "lost": y["u"].sum()}


@pytest.mark.slow
def test_a_method_of_lines_with_fields_and_a_split_step():
    mode = np.sin(np.arange(1, 21) * np.pi / 21)
    y0, rate = {"u": np.outer(mode, mode), "lost": 0.0}, 1 + 400 * 8 * np.sin(np.pi / 42) ** 2

    def limit(t, y, params, forcing, dt):
        return {"u": y["u"], "lost": np.minimum(y["lost"], 1e3)}

    sol = solved(heat_and_decay, y0, 0.2, {"diffusion": 400.0}, t_eval=[0.2], after_step=limit)
    np.testing.assert_allclose(sol.y["u"][0], y0["u"] * np.exp(-0.2 * rate), rtol=1e-5)
    np.testing.assert_allclose(sol.y["lost"][0], y0["u"].sum() * -np.expm1(-0.2 * rate) / rate, rtol=1e-5)
    assert sol.steps < 60


@pytest.mark.slow
def test_a_full_complex_system_in_single_precision(monkeypatch):
    monkeypatch.setattr(lu, "_ALWAYS_SPARSE", 0)
    rng = np.random.default_rng(3)
    basis, rates = np.linalg.qr(rng.normal(size=(6, 6)))[0], 1j * rng.normal(size=6) - np.logspace(-1, 3, 6)
    params = {"matrix": (basis * rates @ basis.T).astype(np.complex64), "source": np.float32(0)}
    sol = solved(linear, np.ones(6, np.complex64), 2, params, t_eval=[2.0], rtol=1e-4, atol=1e-6)
    assert sol.y.dtype == np.complex64
    np.testing.assert_allclose(sol.y[0], basis @ (np.exp(2 * rates) * basis.sum(0)), atol=1e-3)


def test_a_changed_table_is_planned_again_and_a_root_may_start_at_zero():
    links = np.array([[0.0, 0.0], [0.0, 0.0]])
    model = sb.ode.Model(lambda t, y, p, f: links @ y + 1 - np.sqrt(y), np.zeros(2), device="reference")

    def plan():
        return model._setting.planned(rosenbrock.RODAS4, *model._setting.snapshot("rhs", model._function))

    first = plan()
    links[1, 0] = 3
    second = plan()
    links[1, 0] = 5
    assert plan() is second
    assert [each.plan.jacobian.pattern.sum() for each in (first, second)] == [2, 3]
    sol = solved(lambda t, y, p, f: 1e4 * (1 - np.sqrt(y)), [0.0], 1)
    np.testing.assert_allclose(sol.y[-1], 1, rtol=1e-6)


def test_a_system_that_is_too_large_is_refused():
    with pytest.raises(
        sb.Error, match=r"up to 5,000 real unknowns, and this system has 5,002(?s:.*)batch=True"
    ):
        solved(lambda t, y, params, forcing: -y, np.ones(2501, complex), 1)


@pytest.mark.slow
def test_a_member_of_an_ensemble_has_the_bits_of_the_system_alone(device, monkeypatch):
    if device == "reference":
        pytest.skip("it would interpret every scalar")
    monkeypatch.setattr(lu, "MOST_UNROLLED", 0)
    y0 = np.array([[1, 0, 0], [0.5, 1e-5, 0.2], [3, 0, 0]] * 7)
    together = sb.ode.solve(sb.ode.Model(robertson, y0, batch=True, device=device), (0, 40), "rodas4")
    alone = sb.ode.Model(robertson, y0[0], device="cpu")
    for member in (0, 1, 20):
        sol = sb.ode.solve(alone, (0, 40), "rodas4", y0=y0[member], t_eval=[40.0])
        assert (together.y[-1, member].tobytes(), together.steps[member]) == (sol.y.tobytes(), sol.steps)


# Large mechanisms


def mechanism(t, y, params, forcing):
    """Each species of a dict decays into the next, and all meet the first."""
    names, change = list(y), dict.fromkeys(y, 0.0)
    for number, name in enumerate(names):
        speed = params[name] * np.exp(-number / forcing["warmth"]) * y[name] * (1 + y[names[0]])
        change[name] -= speed
        change[names[(number + 1) % len(names)]] += speed
    return change, {"first": change[names[0]]}


def mechanism_model(count, systems=(), **options):
    y0 = {f"s{k}": np.full(systems, 1 + k % 3) for k in range(count)}
    params = {name: 10.0 ** (k % 4) for k, name in enumerate(y0)}
    warmth = 100 + 50 * np.arange(np.prod(systems)).reshape(systems)
    return sb.ode.Model(mechanism, y0, params, {"warmth": warmth}, batch=bool(systems), **options), params


@pytest.mark.slow
def test_a_dict_of_many_species_is_one_vector_inside():
    model, params = mechanism_model(70, device="cpu")

    def plain(t, flat):
        return list(mechanism(t, dict(zip(params, flat, strict=True)), params, {"warmth": 100})[0].values())

    sol = sb.ode.solve(model, (0, 0.05), "rodas4", t_eval=[0.05], rtol=1e-8)
    found = np.stack(list(sol.y.values()), axis=1)
    wanted = solve_ivp(plain, (0, 0.05), model.y0, "LSODA", [0.05], rtol=1e-10, atol=1e-12).y.T
    np.testing.assert_allclose(found, wanted, rtol=1e-6)
    np.testing.assert_allclose(sol.observed["first"], plain(0, found[0])[0], rtol=1e-9)
    with pytest.raises(sb.Error, match=r"`y0` has the shape \(2,\) for `y\['s3'\]`, which is one number"):
        sb.ode.solve(model, (0, 1), y0=dict.fromkeys(params, 1.0) | {"s3": [1, 2]})


@pytest.mark.parametrize("systems", [(), (3,)])
def test_packing_changes_no_bit(systems, monkeypatch):
    def results():
        model, params = mechanism_model(3, systems, device="reference")
        y0, atol = model.y0 + np.arange(model.y0.size), {name: 1e-3 * k for k, name in enumerate(params)}
        sol = sb.ode.solve(model, (0, 0.003), y0=y0, rtol=1e-3, atol=atol)
        return model._layout.is_packed, sb.fingerprint((model.rhs(0, y0), model.unflatten(y0), sol.t, sol.y))

    apart = results()
    monkeypatch.setattr(state, "_MOST_SEPARATE_NUMBERS", 2)
    assert (apart[0], results()) == (False, (True, apart[1]))


@sb.custom_vjp
def rounded(x):
    return np.round(x * 2.0**40) / 2.0**40


rounded.defvjp(lambda x: (rounded(x), None), lambda _, cotangent: (cotangent,))


@pytest.mark.slow
def test_the_jacobian_follows_a_stated_rule_inside_a_jitted_function_too():
    """Without the rule it would be zero, and the steps would be those of an explicit method."""
    model = sb.ode.Model(
        lambda t, y, p, f: 1e6 * (1 - rounded(y) ** p["power"]), np.full(2, 0.5), {"power": 2.0}
    )

    def last():
        sol = sb.ode.solve(model, (0, 1), "rodas4", t_eval=[1e-6, 1.0], max_steps=100)
        return sol.y, sol.steps

    y, steps = last()
    np.testing.assert_allclose(y[:, 0], np.tanh(np.array([1, 1e6]) + np.arctanh(0.5)), rtol=1e-5)
    jitted = sb.jit(last)()
    assert (np.asarray(jitted[0]).tobytes(), jitted[1]) == (y.tobytes(), steps)
