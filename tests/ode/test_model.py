"""sb.ode.Model: its values, its three kinds of work, and what it refuses."""

import copy
import pickle
from contextlib import contextmanager

import numpy as np
import pytest

import samebits as sb
from samebits.runtime.launch import intercept, submit

rng = np.random.default_rng(0)

# Each kind of work is on arrays of its own length, which shows in its launches.
STATE, TABLE, WIND, PROBES = 40, 101, 103, 107


def three_speeds(t, y, params, forcing):
    rate = np.sqrt(params["table"] * params["k"])
    drag = forcing["wind"] / (1 + rate[0])
    probes = np.sqrt(params["probes"])
    return drag[:STATE] * t - rate[:STATE] * y, {"probes": probes * y[0], "twice": 2 * y}


def inputs():
    params = {"table": rng.random(TABLE), "k": 2.0, "probes": rng.random(PROBES)}
    return rng.random(STATE), params, {"wind": rng.random(WIND)}


@contextmanager
def launched():
    """The thread count of each launch that is not a plain copy."""
    counts = []

    def count(launch):
        if launch.program.name != "copy":
            counts.append(np.prod(launch.geometry.threads))
        submit(launch)

    with intercept(count):
        yield counts


def reaction(t, y, params, forcing):
    def laplacian(a):
        return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a

    rate = y["u"] * y["v"] * y["v"]
    return {"u": laplacian(y["u"]) - rate + params["feed"] * (1 - y["u"]), "v": laplacian(y["v"]) + rate}


def test_rhs_and_observe_have_numpys_bits_as_values_change(device):
    y, params, forcing = inputs()
    model = sb.ode.Model(three_speeds, y, params, forcing, device=device)
    for changed, change in [({}, {}), (params, {"k": 3}), (forcing, {"wind": rng.random(WIND)})]:
        (model.set_forcing if changed is forcing else model.set_params)(**change)
        changed.update(change)
        derivative, observed = three_speeds(0.5, y, params, forcing)
        assert np.array_equal(model.rhs(0.5, y), derivative)
        assert sb.fingerprint(model.observe(0.5, y)) == sb.fingerprint(observed)


def test_each_piece_of_work_runs_at_its_own_cadence():
    y, params, forcing = inputs()
    with launched() as counts:
        model = sb.ode.Model(three_speeds, y, params, forcing, device="reference")

        def work(action):
            counts.clear()
            action()
            return set(counts) & {STATE, TABLE, WIND, PROBES}

        assert TABLE in counts and PROBES not in counts
        assert work(lambda: model.rhs(0, y)) == {STATE} and len(counts) == 1
        assert work(lambda: model.set_forcing(wind=2 * forcing["wind"])) == {WIND}
        assert TABLE in work(lambda: model.set_params(k=3.0))
        solutions = []
        assert work(lambda: solutions.append(sb.ode.solve(model, (0, 1), "rk4", dt=1))) <= {STATE}
        assert work(lambda: model.observe(0, y, "twice")) == {STATE}
        assert PROBES in work(lambda: solutions[0].observed)
        assert work(lambda: solutions[0].observed) == set()


def test_a_dict_goes_straight_into_the_flat_derivative(device):
    y = {"v": rng.random((48, 64)), "u": rng.random((48, 64))}
    model = sb.ode.Model(reaction, y, {"feed": 0.04}, device=device)
    expected = reaction(0, y, {"feed": 0.04}, {})
    assert np.array_equal(model.y0, np.r_[y["v"].ravel(), y["u"].ravel()])
    assert np.array_equal(model.rhs(0, model.y0), np.r_[expected["v"].ravel(), expected["u"].ravel()])
    assert sb.fingerprint(model.unflatten(model.y0)) == sb.fingerprint(y)
    explanation = model.explain()
    assert (explanation.kernels, explanation.temporary_bytes) == (1, 0)


def test_rhs_takes_what_callers_pass_and_shares_nothing():
    def clipped(t, y, params, forcing):
        y[0] = 0
        return y

    model, y = sb.ode.Model(clipped, np.ones(3, np.float32)), np.float32([1, 2, 3])
    for given in (y, [1, 2, 3], np.float64(y), np.repeat(y, 2)[::2], y[:, None][:, 0]):
        result = model.rhs(np.int64(1), given)
        assert (result.tolist(), result.dtype, y[0]) == ([0, 2, 3], np.float32, 1)
    assert not np.shares_memory(model.rhs(0, y), model.rhs(0, y))
    assert isinstance(model.rhs(0, sb.asarray(y)), sb.Array)


def test_the_model_keeps_copies_but_reads_captured_arrays_at_each_call():
    scale, given = np.ones(2), np.ones(2)
    model = sb.ode.Model(lambda t, y, params, forcing: y * scale + params["b"], given, {"b": given})
    scale[:], given[:] = 3, 9
    assert model.rhs(0, model.y0).tolist() == [4, 4]
    scale = np.full(2, 5.0)
    assert model.rhs(0, model.y0).tolist() == [6, 6]


def test_integers_and_strings_among_the_parameters_are_static():
    def rhs(t, y, params, forcing):
        return np.roll(y, params["by"]) if params["mode"] == "roll" else y * params["by"]

    model = sb.ode.Model(rhs, [1, 2, 3], {"by": 1, "mode": "roll"})
    model.set_params(by=2)
    assert model.rhs(0, model.y0).tolist() == [2, 3, 1]
    model.set_params(by=0.5, mode="scale")
    assert model.rhs(0, model.y0).tolist() == [0.5, 1, 1.5]


def test_a_refused_change_loses_nothing(device):
    def lookup(t, y, params, forcing):
        return sb.interp(y, forcing["xs"], forcing["table"])

    model = sb.ode.Model(
        lookup, [0.5], forcing={"xs": np.arange(3.0), "table": np.arange(3.0)}, device=device
    )
    for change, message in [
        ({"xs": [0, 2, 1]}, "must strictly increase"),
        ({"xs": np.zeros(4)}, r"forcing\['xs'\]` has the shape \(3,\), and the new value \(4,\)"),
        ({"xs": 1.0}, "shape"),
        ({"xs": None}, "xs"),
        ({"xz": np.zeros(3)}, "no forcing called 'xz'"),
    ]:
        with pytest.raises(sb.Error, match=f"test_model.py.*{message}"):
            model.set_forcing(table=np.ones(3), **change)
        assert model.rhs(0, model.y0) == [0.5]


def overwrites(t, y, params, forcing):
    params["k"][0] = 0
    return y


@pytest.mark.parametrize(
    ("rhs", "message"),
    [
        (lambda t, y, params, forcing: y["u"] * forcing["wind"], "test_model.py.*no forcing called 'wind'"),
        (lambda t, y, params, forcing: y["u"] * params["kk"], "(?s)no parameter called 'kk'.*'k'"),
        (lambda t, y, params, forcing: y["u"], "is one array, but the state is a dict"),
        (
            lambda t, y, params, forcing: {"v": y["u"]},
            r"a dict of \['v'\], but the state is a dict of \['u'\]",
        ),
        (lambda t, y, params, forcing: {"u": y["u"][1:]}, r"shape \(2,\) for `y\['u'\]`"),
        (lambda t, y, params, forcing: None, "returned None"),
        (lambda t, y, params, forcing: y if t > 1 else None, "test_model.py.*(None|one array)"),
        (lambda t, y: y, r"\(t, y, params, forcing\)"),
        (overwrites, r"changes `params\['k'\]`"),
    ],
)
def test_bad_functions(rhs, message):
    with pytest.raises(sb.Error, match=message):
        sb.ode.Model(rhs, {"u": np.ones(3)}, {"k": np.ones(3)})


def test_bad_states():
    def still(t, y, params, forcing):
        return 0

    for y0, message in [({}, "no elements"), ("y", "`y0`")]:
        with pytest.raises(sb.LaunchError, match=message):
            sb.ode.Model(still, y0)
    model = sb.ode.Model(still, np.ones((2, 3)))
    with pytest.raises(sb.LaunchError, match=r"shape \(5,\)"):
        model.rhs(0, np.ones(5))
    with pytest.raises(sb.LaunchError, match="no observed value called 'flux'"):
        model.observe(0, model.y0, "flux")


def boxes(t, y, params, forcing):
    def box(amount, energy, temperature):
        rate = np.exp(-energy / temperature) * np.sqrt(params["table"]).sum()
        return sb.loop(2, lambda i, x: x * np.log(params["k"]), -rate * np.cos(energy) * amount)

    return sb.vmap(box)(y, params["energy"], forcing["temperature"])


def test_the_cadences_reach_inside_vmap():
    y, energy, temperature = 1 + rng.random((3, STATE))
    params, forcing = {"energy": energy, "table": rng.random(TABLE), "k": 2.0}, {"temperature": temperature}
    model = sb.ode.Model(boxes, y, params, forcing)
    for forcing["temperature"] in (temperature, 2 * temperature):
        model.set_forcing(**forcing)
        assert np.array_equal(model.rhs(0, y), sb.jit(boxes)(0.0, y, params, forcing))
    each_call = {
        line.split(" = ")[1].split()[0] for line in model.explain().text.splitlines() if " = " in line
    }
    assert "mul" in each_call and not each_call & {"exp", "sqrt", "cos", "log", "div"}


def test_a_dict_in_place_of_the_flat_state_is_named():
    model = sb.ode.Model(lambda t, y, params, forcing: y, {"a": 1.0}, device="reference")
    with pytest.raises(sb.LaunchError, match="the state is a dict"):
        model.rhs(0, {"a": 1.0})


def decay(t, y, params, forcing):
    return -params["k"] * y + forcing["source"]


def test_a_copy_of_a_model_has_its_values_and_goes_its_own_way(device):
    model = sb.ode.Model(decay, np.ones(2), {"k": 1.0}, {"source": np.zeros(2)}, device=device)
    model.set_forcing(source=np.array([10.0, 20]))
    for twin in (copy.copy(model), copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert (twin.device, twin.rhs(0, twin.y0).tolist()) == (model.device, [9, 19])
        twin.set_params(k=2.0)
        assert (twin.rhs(0, twin.y0).tolist(), model.rhs(0, model.y0).tolist()) == ([8, 18], [9, 19])


def test_observed_values_are_those_of_the_solve_whatever_becomes_of_its_states():
    model = sb.ode.Model(lambda t, y, params, forcing: (-y, {"sum": y + t}), [1.0], device="reference")
    solution = sb.ode.solve(model, (0, 1), "rk4", dt=1.0)
    wanted = (solution.y[:, 0] + solution.t).tolist()
    solution.y *= 9
    solution.t += 9
    assert solution.observed["sum"][:, 0].tolist() == wanted


def test_a_captured_array_may_be_scratch(device):
    padded = np.full(4, 7.0)

    def rhs(t, y, params, forcing):
        padded[1:-1] = y
        return padded[2:] - padded[:-2]

    model = sb.ode.Model(rhs, [1.0, 2.0], device=device)
    assert (model.rhs(0, model.y0).tolist(), padded.tolist()) == ([-5, 6], [7, 1, 2, 7])
    last = sb.ode.solve(model, (0, 1), "rk4", dt=0.5).y[-1]
    assert padded[1:-1].tolist() == last.tolist()


@pytest.mark.parametrize("case", range(7))
def test_state_that_the_device_could_not_keep_is_refused(case):
    peak, log = np.zeros(2), []

    def keep(t, y, params, forcing, dt=None):
        if case == 0:
            peak[...] = np.maximum(peak, y)
        elif case == 1:
            peak[1], peak[0] = peak[0], y[0]
        elif case == 2:
            log.append(1)
        elif case == 3:
            log[:] = [y]
        elif case == 4:
            print(t)
        elif case == 5:
            params["k"] = 2.0
        elif dt is not None:
            peak[...] = y
        return y

    with pytest.raises(sb.LaunchError, match=r"`(rhs|after_step)` (keeps|prints|changes)"):
        model = sb.ode.Model(keep, [1.0], {"k": 1.0}, device="reference")
        sb.ode.solve(model, (0, 1), "rk4", dt=1.0, after_step=keep)
    assert not peak.any() and not log


def test_a_plan_notices_new_parameters():
    model = sb.ode.Model(lambda t, y, params, forcing: y * params["k"], [1.0], {"k": 2.0})
    with sb.record() as plan:
        slope = model.rhs(0.0, sb.asarray([3.0]))
    plan.run()
    assert slope.item() == 6
    model.set_params(k=3.0)
    with pytest.raises(sb.LaunchError, match="has changed since"):
        plan.run()
