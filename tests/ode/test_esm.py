"""What model files mean, against plain Python and SciPy."""

import copy
import datetime
import math
import operator
import pickle
import random

import numpy as np
import pytest
from ode.esm_files import EXAMPLE, call, component, decay, fn, op, reaction, write
from scipy.integrate import solve_ivp
from scipy.interpolate import RegularGridInterpolator

import samebits as sb
from samebits.ir.printer import print_program
from samebits.ode.esm import scheduling
from samebits.runtime.launch import intercept


@pytest.fixture
def read(tmp_path):
    def read(model, document=None, device="reference", **options):
        return sb.ode.read(write(tmp_path / "m.esm", model, **document or {}), device=device, **options)

    return read


def observed(model, t=0.0):
    return {name: float(value) for name, value in model.observe(t, model.y0).items()}


def rates(model, t=0.0):
    return {name: float(value) for name, value in model.unflatten(model.rhs(t, model.y0)).items()}


A, B = 0.375, -1.75
UNARY = "exp log log10 sqrt sin cos tan sinh cosh tanh asin acos atan asinh atanh floor ceil".split()
TESTS = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}
OPS = [
    *((op(name, "a"), getattr(math, name)(A)) for name in UNARY),
    *(
        (op(name, "a", y), getattr(operator, TESTS[name])(A, x))
        for name in TESTS
        for x, y in [(A, A), (B, "b")]
    ),
    (op("acosh", op("neg", "b")), math.acosh(-B)),
    (op("atan2", "a", "b"), math.atan2(A, B)),
    (op("+", "a"), A),
    (op("+", 1e16, "a", -1e16), 0),
    (op("*", "a", "b", 3), A * B * 3),
    (op("-", "a"), -A),
    (op("-", "a", "b"), A - B),
    (op("/", 1, 2), 0.5),
    (op("/", 1, -0.0), -math.inf),
    (op("/", 1, 0), math.inf),
    *((op("^", "b", n), B**n) for n in (-3, 0, 1, 2, 17)),
    *((op("pow", "a", y), A**x) for x, y in [(0.5, 0.5), (B, "b")]),
    (op("^", "b", "a"), math.nan),
    (op("log", "b"), math.nan),
    (op("abs", "b"), -B),
    (op("sign", "b"), -1),
    (op("sign", 0), 0),
    (op("min", 1, "b", "a"), B),
    (op("max", "b", "a", 0), A),
    (op("+", op("<", "b", 0), op("<", "b", 1)), 2),
    (op("and", "a", "b"), 1),
    (op("and", "a", "b", op("false")), 0),
    (op("or", 0, 0, "b"), 1),
    (op("not", "a"), 0),
    (op("not", op("not", op("true"))), 1),
    (op("ifelse", "b", "a", op("sqrt", "b")), A),
    (op("ifelse", op(">", "b", 0), fn("datetime.year", op("log", "b")), 7), 7),
    (op("const", value=2.5), 2.5),
    ("t", 3),
]


def test_every_op(read):
    model = read(component({"a": A, "b": B}, defines={f"v{k}": each for k, (each, _) in enumerate(OPS)}))
    found = list(observed(model, 3.0).values())
    np.testing.assert_allclose(found, [float(expected) for _, expected in OPS], rtol=1e-15)


def test_tables(read):
    xs, ys, line, plane = [0, 1, 4], [-1, 1], [5, 1e17, 0.1], [[1, 2], [4, 3], [0, 9]]
    points = np.array([-1, 0, 0.25, 1, 2.5, 4, 9, np.nan])
    defines = {
        "line": fn("interp.linear", line, xs, "x"),
        "plane": fn("interp.bilinear", plane, xs, ys, "x", op("-", "x", 1.5)),
        "place": fn("interp.searchsorted", "x", [0, 1, 1, 4]),
    }
    model = read(component({"x": None}, defines=defines), params={"x": points})
    found = model.observe(0.0, model.y0)
    np.testing.assert_allclose(found["line"], np.interp(points, xs, line), rtol=1e-15)
    assert found["line"][5] == found["line"][6] == 0.1
    clamped = np.stack([points.clip(0, 4), (points - 1.5).clip(-1, 1)], axis=1)
    np.testing.assert_allclose(
        found["plane"], RegularGridInterpolator((xs, ys), plane, bounds_error=False)(clamped)
    )
    assert found["place"].tolist() == [1, 1, 2, 2, 4, 4, 5, 5]


def test_dates(read):
    fields = "year month day hour minute second day_of_year is_leap_year julian_day".split()
    model = read(component(defines={name: fn(f"datetime.{name}", "t") for name in fields}))
    for seconds, is_leap in [(1_709_251_199.5, 1), (-86_401.0, 0)]:
        date = datetime.datetime.fromtimestamp(seconds, datetime.UTC).timetuple()
        expected = [*date[:6], date.tm_yday, is_leap, seconds / 86_400 + 2_440_587.5]
        assert list(observed(model, seconds).values()) == expected


def test_the_left_side_gives_the_role_in_both_dialects(read):
    variables = {
        "late": {"type": "observed", "expression": op("+", "early", 1), "units": "m"},
        "early": {"type": "state", "default": 99},
        "x": {"type": "state", "default": 99},
        "held": {"type": "state", "default": 4},
        "k.é": {"type": "parameter", "default": 3},
    }
    equations = [
        {"lhs": op("D", "x", wrt="s"), "rhs": op("*", "late", "held", "s")},
        {"lhs": op("ic", "x"), "rhs": op("*", 2, "k.é")},
        {"lhs": "early", "rhs": op("*", "x", "x")},
    ]
    written = {
        "variables": variables,
        "equations": equations,
        "references": [1],
        "tests": [],
        "test": 1,
        "discrete_events": [],
    }
    document = {"version": "0.4.0", "domain": {"independent_variable": "s"}, "solver": {"stiffness": "low"}}
    model = read(written, document)
    assert (rates(model, 0.5), observed(model)) == ({"x": 74}, {"late": 37, "early": 36})
    assert read(written, document, params={"M.k.é": 5}).y0.tolist() == [10]
    assert rates(read(written, document, y0={"x": 1, "held": 2}), 1.0) == {"x": 4}


def test_mass_action(read):
    species = {"A": {"default": 2}, "B": {"default": 9}, "C": {"default": 0.5}, "idle": {"default": 1}}
    reactions = [
        reaction({"A": 2, "M": 1}, {"B": 0.25, "A": 1}, "k"),
        reaction({}, {"C": 3}, op("*", "t", "A")),
        reaction({"B": 1.5}, {}, op("/", 1, "B")),
        reaction({"C": 4}, {"M": 1}, 8),
        {"substrates": [{"species": "A", "stoichiometry": 1}] * 2, "products": None, "rate": 1},
    ]
    species["M"] = {"default": 10, "constant": True}
    model = read({"species": species, "parameters": {"k": {"default": 3}}, "reactions": reactions})
    assert rates(model, 7.0) == pytest.approx(
        {"A": -120 - 8, "B": 30 - 4.5, "C": 42 - 2, "idle": 0}, rel=1e-15
    )
    model.set_params(M=0.0)
    assert rates(model)["A"] == -8


def test_subsystems_and_references(read, tmp_path):
    write(tmp_path / "lib" / "leaf.esm", decay(defines={"twice": op("*", 2, "Leaf.x")}), "Leaf")
    write(tmp_path / "lib" / "middle.esm", component({"k": 7}, subsystems={"leaf": {"ref": "leaf.esm"}}))
    inline = component({"k": 1}, defines={"own": "k", "far": op("+", "M.k", "M.b.x", "a.leaf.twice")})
    subsystems = {"a": {"ref": "lib/middle.esm"}, "b": {"ref": "./lib/../lib/leaf.esm"}, "c": inline}
    feeds = [("a.leaf.k", op("*", "k", "a.k")), ("M.b.k", "c.own")]
    model = read(component({"k": 3}, equations=feeds, subsystems=subsystems), y0={"leaf.x": 5})
    assert rates(model) == {"a.leaf.x": -105, "b.x": -2}
    assert observed(model) == {
        "a.leaf.k": 21,
        "a.leaf.twice": 10,
        "b.k": 1,
        "b.twice": 4,
        "c.own": 1,
        "c.far": 15,
    }


def test_templates_swap_all_names_at_once_and_capture_none(read):
    templates = {
        "minus": {"params": ["a", "b"], "body": op("-", "a", "b")},
        "plus_a": {"params": ["z"], "body": op("+", "z", "a")},
        "outer": {"params": ["a"], "body": call("plus_a", z=op("*", "a", "a"))},
        "look": {"params": ["table"], "body": op("fn", "table", "axis", 0.5, name="interp.linear")},
    }
    defines = {
        "swapped": call("minus", a="b", b="a"),
        "nested": call("outer", a=10),
        "within": call("minus", a=call("minus", a=1, b=2), b=4),
        "axis": op("const", value=[0, 1]),
        "looked": call("look", table=op("const", value=[2, 6])),
    }
    model = read(component({"a": 1, "b": 8}, defines=defines, expression_templates=templates))
    assert observed(model) == {"swapped": 7, "nested": 101, "within": -5, "looked": 4}


def test_32_templates_that_each_call_the_next_twice(read):
    twice = {f"f{k}": op("+", call(f"f{k + 1}", v="v"), call(f"f{k + 1}", v="v")) for k in range(31)}
    templates = {name: {"params": ["v"], "body": body} for name, body in (twice | {"f31": "v"}).items()}
    assert observed(read(component(defines={"y": call("f0", v=3)}, expression_templates=templates))) == {
        "y": 3 << 31
    }


def test_long_chains_and_deep_expressions(read):
    deep = "t"
    for _ in range(150):
        deep = op("+", deep, 1)
    chain = {f"v{k}": op("+", f"v{k + 1}", 1) for k in range(1200)} | {"v1200": deep}
    assert observed(read(component(defines=chain), device="cpu"), 0.5)["v0"] == 1350.5


def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path):
    path = tmp_path / "windows.esm"
    path.write_bytes(b"\xef\xbb\xbf" + EXAMPLE.read_bytes().replace(b"\n", b"\r\n"))
    assert rates(sb.ode.read(path, device="reference"), 4e4) == rates(
        sb.ode.read(EXAMPLE, device="reference"), 4e4
    )


def test_a_component_is_chosen_by_name(tmp_path):
    path = write(tmp_path / "m.esm", decay(), reaction_systems={"Other": {"species": {"A": {"default": 6}}}})
    assert sb.ode.read(path, "Other", device="reference").y0.tolist() == [6]
    with pytest.raises(sb.LaunchError, match="several components: 'M', 'Other'"):
        sb.ode.read(path)
    with pytest.raises(sb.LaunchError, match="did you mean 'Other'"):
        sb.ode.read(path, "other")


def mechanism(count, seed=0):
    """A random one with a hub, and its derivative in plain Python."""
    rng, names = random.Random(seed), [f"s{k}" for k in range(count)]
    rows = []
    for _ in range(5 * count):
        used = {
            name: rng.choice([1, 1, 2, 0.5]) for name in rng.sample(names + ["s0"] * count, rng.randint(0, 3))
        }
        rows.append(
            (used, {rng.choice(names): rng.choice([1, 0.3])}, rng.random() / 9, rng.uniform(-300, 300))
        )
    written = {
        "species": {name: {"default": 0.5 + rng.random()} for name in names},
        "parameters": {"T": {"default": 280}},
        "reactions": [reaction(u, m, op("*", a, op("exp", op("/", b, "T")))) for u, m, a, b in rows],
    }
    written["reactions"][0]["rate"] = op("*", written["reactions"][0]["rate"], op("/", "s1", "s1"))

    def derivative(t, y, temperature=280):
        change, amounts = dict.fromkeys(names, 0.0), dict(zip(names, y, strict=True))
        for used, made, a, b in rows:
            speed = a * math.exp(b / temperature) * math.prod(amounts[name] ** n for name, n in used.items())
            for name in used | made:
                change[name] += speed * (made.get(name, 0) - used.get(name, 0))
        return list(change.values())

    return written, derivative


@pytest.fixture
def as_arrays(monkeypatch):
    """A small model takes the form of a large one."""
    for name in ("MOST_SCALAR_CODE", "LEAST_VECTOR_CODE", "LEAST_MEAN_CODE"):
        monkeypatch.setattr(scheduling, name, 0.1)


def test_arrays_and_scalars_give_the_same_bits(read, request):
    written, derivative = mechanism(8)
    defines = {}
    for k in range(3):
        x = f"s{k}"
        kinds = [
            fn("interp.linear", [k, 5, 1], [0, 1, 2 + k], x),
            fn("interp.linear", [k, 5], [0, 9], "t"),
            fn("interp.bilinear", [[1, k], [4, 3]], [0, 2], [k, 9], x, "t"),
            fn("interp.searchsorted", x, [0, k, 3]),
            fn("datetime.day", op("*", x, 1e7)),
            op("ifelse", op("and", op("<", x, 1), k), op("^", x, k + 0.1), op("^", "T", x)),
        ]
        defines |= {f"v{k}_{number}": each for number, each in enumerate(kinds)}
    scalars = read(written | component(defines=defines))
    request.getfixturevalue("as_arrays")
    arrays = read(written | component(defines=defines))
    assert arrays.explain().operations < scalars.explain().operations / 2
    assert (rates(arrays), observed(arrays, 4.0)) == (rates(scalars), observed(scalars, 4.0))
    np.testing.assert_allclose(arrays.rhs(0.0, arrays.y0), derivative(0, arrays.y0), rtol=1e-12)


def test_the_code_does_not_grow_with_a_mechanism(read):
    small, large = (read(mechanism(count)[0]).explain().operations for count in (60, 240))
    assert large < 1.5 * small < 200


@pytest.mark.slow
def test_a_mechanism_alone_and_in_an_ensemble(read, as_arrays, device):
    if device == "reference":
        pytest.skip("it takes too long")
    written, derivative = mechanism(5)
    options = {"rtol": 1e-9, "atol": 1e-12, "t_eval": [0.3]}
    model = read(written, device=device)
    model.set_params(T=250.0)
    alone = sb.ode.solve(model, (0, 0.3), "rodas4", **options).y
    expected = solve_ivp(derivative, (0, 0.3), model.y0, "LSODA", args=(250,), **options).y
    np.testing.assert_allclose(list(alone.values()), expected, rtol=1e-6)

    boxes = read(written, device=device, params={"T": [280, 250, 300]})
    together = sb.ode.solve(boxes, (0, 0.3), "rodas4", **options).y
    assert all(together[name][0, 1] == alone[name][0] != together[name][0, 0] for name in alone)


def test_the_state_is_a_dict_to_all_but_the_solver(read):
    equations = [(op("D", "x"), "v"), (op("D", "v"), op("-", "g"))]
    model = read(
        component({"g": 2}, {"x": 0, "v": 0}, equations, defines={"rise": op("-", "x", 1)}), device="cpu"
    )

    def lands(t, y, params, forcing):
        return y["x"]

    lands.terminal = True
    options = {"y0": {"v": 0, "x": 9}, "atol": {"x": 1e-9, "v": 1e-8}, "events": lands}
    sol = sb.ode.solve(model, (0, 5), **options, after_step=lambda t, y, params, forcing, dt: y)
    assert list(sol.y) == ["x", "v"] and sol.t[-1] == pytest.approx(3) and sol.y["v"][-1] == pytest.approx(-6)
    assert (sol.observed["rise"] == sol.y["x"] - 1).all()
    with pytest.raises(sb.Error, match="did you mean 'rise'"):
        model.observe(0.0, model.y0, "ris")


def test_the_solvers_defaults_follow_the_file(read):
    pulse = op("ifelse", op("<", op("abs", op("-", "t", 70)), 1), 1e-15, 0)
    equations = [(op("D", "x"), op("*", -0.05, "x")), (op("D", "dose"), pulse)]
    model = read(component({}, {"x": 1e-15, "dose": 0}, equations), device="cpu")

    def last(end):
        return np.stack(list(sb.ode.solve(model, (0, end), t_eval=[end]).y.values()))[:, 0]

    np.testing.assert_allclose(last(100.0), [1e-15 * math.exp(-5), 2e-15], rtol=1e-3)
    assert sb.jit(last)(100.0).tolist() == last(100.0).tolist()
    assert sb.ode.solve(model, (0, 100), atol=1e-9, max_step=np.inf).steps < 20


def test_a_model_can_be_copied_and_pickled(read):
    model = read(decay(defines={"y": op("*", "k", 3)}))
    model.set_params(k=2.0)
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert (rates(other), observed(other)) == ({"x": -4}, {"y": 6})


def test_other_values_give_the_same_kernels():
    def programs(**options):
        launches = []
        with intercept(launches.append):
            model = sb.ode.read(EXAMPLE, device="reference", **options)
            model.rhs(0.0, model.y0)
        return [print_program(launch.program) for launch in launches]

    assert [] != programs(params={"T": 1.0}) == programs(params={"T": 250, "noon": 0}, y0={"O3": 0})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"params": {"Noon": 1}}, "no parameter called 'Noon'(?s:.*)did you mean 'noon'"),
        ({"y0": {"o3": 1}}, "no state called 'o3'(?s:.*)did you mean 'O3'"),
        ({"params": {"O3": 1}}, "'O3' is not a parameter(?s:.*)y0="),
        ({"y0": {"T": 1}}, "'T' is not a state(?s:.*)params="),
        ({"params": {"sun.height": 1}}, "defined by an equation"),
        ({"params": {"wrong.T": 1}}, "no parameter called"),
        ({"params": {"T": "hot"}}, "is not valid"),
        ({"params": {"T": [[1]]}}, "is not valid"),
        ({"params": {"T": [1, 2]}, "y0": {"O3": [1, 2, 3]}}, r"lengths \[2, 3\]"),
        ({"params": [1]}, "pass a dict"),
    ],
)
def test_wrong_values(options, message):
    with pytest.raises(sb.LaunchError, match=message) as caught:
        sb.ode.read(EXAMPLE, **options)
    assert caught.value.where.file == __file__


@pytest.mark.slow
def test_the_gradient_of_a_solve(read):
    written, derivative = mechanism(12)
    written |= component(defines={"sum": op("+", "s0", "s1")})
    model = read(written, device="cpu")

    def total(temperature):
        return sb.ode.solve(model, (0, 0.1), "rk4", dt=0.005, params={"T": temperature}).observed["sum"][-1]

    def by_scipy(temperature):
        return (
            solve_ivp(derivative, (0, 0.1), model.y0, args=(temperature,), rtol=1e-12, atol=1e-14)
            .y[:2, -1]
            .sum()
        )

    assert sb.grad(total)(280.0) == pytest.approx((by_scipy(280.1) - by_scipy(279.9)) / 0.2, rel=1e-4)
