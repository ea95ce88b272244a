"""The public calls: how they nest, what they leave alone, the users' own rules, and what they refuse."""

import collections
import dataclasses
import functools
import inspect

import numpy as np
import pytest

import samebits as sb

X = np.array([-1.0, 0.5, 4.0])


@pytest.fixture(autouse=True)
def _on_the_reference():
    with sb.device("reference"):
        yield


@dataclasses.dataclass
class Layer:
    weights: np.ndarray
    gain: float


def test_gradients_are_nested_as_the_arguments_are():
    def loss(model, shift, power=1):
        layer = model["layers"][0]
        return (layer.weights * layer.gain + shift).sum() * power, {"name": "loss", "gain": layer.gain}

    model = {"layers": [Layer(X, 2.0)], "unused": (X, None)}
    (value, aux), (of_model, of_shift) = sb.value_and_grad(loss, (0, 1), has_aux=True)(model, 1.0, power=3)
    assert (value, aux, of_shift) == (30, {"name": "loss", "gain": 2.0}, 9)
    layer, (unused, nothing) = of_model["layers"][0], of_model["unused"]
    assert (type(layer), layer.weights.tolist(), layer.gain) == (Layer, [6, 6, 6], 10.5)
    assert (unused.tolist(), nothing, type(of_shift)) == ([0, 0, 0], None, float)


def test_arguments_are_untouched_and_other_effects_happen_once(capsys):
    history, calls = [], np.zeros(1)

    def loss(x, others):
        x *= 2
        others["y"][0] = 7
        others["new"] = 1
        history.append(float(x[0]))
        calls[0] += 1
        print("sum", x.sum())
        return x @ others["y"]

    x, others, gradient = X.copy(), {"y": X.copy()}, sb.grad(loss)
    assert [gradient(x, others).tolist() for _ in range(2)] == [[14, 1, 8]] * 2
    assert (x.tolist(), others["y"].tolist(), list(others)) == (X.tolist(), X.tolist(), ["y"])
    assert (history, calls[0], capsys.readouterr().out) == ([-2, -2], 2, "sum 7.0\n" * 2)


def test_the_copies_of_other_arguments_share_what_the_originals_share():
    def total(edge, grid):
        grid["border"][0] = edge
        return grid["all"].sum()

    step, y = sb.value_and_grad(total), np.ones(3)
    for border, wanted in (np.ones(2), (3, 0)), (y[1:], (7, 1)), (np.ones(2), (3, 0)), (y, (7, 1)):
        assert step(5.0, {"border": border, "all": y}) == wanted
    assert y.tolist() == [1, 1, 1]

    def queued(x, back, front, rates):
        back.append(x * rates["missing"])
        return sum(front)

    queue, rates = collections.deque([1.0]), collections.defaultdict(lambda: 2.0)
    assert sb.value_and_grad(queued)(5.0, queue, queue, rates) == (11, 2)
    assert (list(queue), rates) == ([1], {})


class Probe:
    __slots__ = ("count", "unset")


class Tank:
    def __init__(self):
        self.level, self.levels, self.seen, self.log = np.ones(3), [], set(), []
        self.inner, self.probes = self.level[1:], [Probe(), Probe()]
        self.spare = self.probes[0]
        self.probes[0].count = self.probes[1].count = 1


def drained(rate, tank):
    for _ in range(10):
        tank.inner *= rate
        tank.levels.append(tank.level.sum())
    while len(tank.levels) < 10 + rate:  # only a run can tell how many it gets
        tank.levels.append(tank.levels[-1])
    for probe in tank.probes:
        probe.count += probe is not tank.spare
    tank.seen.add("drained")
    tank.rate = rate
    return tank.levels[-1] * tank.probes[0].count * tank.probes[1].count


@pytest.mark.filterwarnings("error")  # a list that `f` never reads must cause no new traces
def test_changes_to_objects_among_the_arguments_are_undone():
    tank, gradient = Tank(), sb.grad(drained)
    for _ in range(10):
        tank.log.append(gradient(1.0, tank))
    assert tank.log == [40] * 10
    gradient(2.0, tank)
    assert (tank.level.tolist(), tank.levels, tank.seen, tank.probes[1].count) == ([1, 1, 1], [], set(), 1)
    assert not hasattr(tank, "rate")

    def twice(rate):
        own = Tank()
        return gradient(rate, own), gradient(rate, own), own.level.sum()

    assert sb.jit(twice)(2.0) == (20480, 20480, 3)


def test_an_equal_value_from_outside_is_a_constant():
    assert sb.grad(lambda x: x * sb.grad(lambda y: x + y)(x))(3.0) == 1
    assert sb.grad(lambda x: sb.grad(lambda y: x * y * y)(x))(3.0) == 12
    assert sb.jit(lambda: sb.grad(lambda x: float(x) ** 2)(3.0))() == 6


def test_jacobians_by_either_mode():
    def f(a, gain):
        return {"wide": np.outer(a, a[:2]) * gain, "narrow": a.sum()}

    blocks = sb.jacobian(f, (0, 1))(X, 2.0)
    eye = np.eye(3)
    assert np.array_equal(blocks["wide"][0], 2 * (eye[:, None] * X[:2, None] + X[:, None, None] * eye[:2]))
    assert np.array_equal(blocks["wide"][1], np.outer(X, X[:2]))
    assert (blocks["narrow"][0].tolist(), blocks["narrow"][1]) == ([1, 1, 1], 0)
    assert sb.jacobian(lambda x: x[:2] * x[2])(X).tolist() == [[4, 0, -1], [0, 4, 0.5]]
    assert sb.jacobian(lambda x: x * 2)(X[:0]).shape == (0, 0)


def test_derivatives_of_a_loop_nest_and_map():
    def power(x):
        y, turns = 1.0, 0
        while turns < 5 + (x > 3):
            y, turns = y * x, turns + 1
        return y

    first = sb.grad(power)
    all_three = sb.vmap(lambda x: (first(x), sb.grad(first)(x), sb.jvp(first, (x,), (1.0,))[1]))
    slopes, *curvatures = (each.tolist() for each in all_three(np.array([2.0, 4.0])))
    assert (slopes, curvatures) == ([80, 6144], [[160, 7680]] * 2)


def test_a_complex_gradient_points_uphill():
    z, w = np.array([1 + 2j]), np.array([3 - 1j])
    assert sb.grad(lambda z: np.sum(abs(z) ** 2))(z) == pytest.approx(2 * z)
    assert sb.vjp(lambda z: z * w, z)[1](z)[0] == np.conj(w) * z
    assert sb.jvp(lambda z: z * w, (z,), (z,))[1] == w * z


def test_a_pullback_keeps_what_it_needs():
    table, x = np.array([1.0, 2, 3]), X.copy()
    (squares, label), pullback = sb.vjp(lambda x, gain: ((x * table)[x > 0] ** 2 * gain, "label"), x, 2.0)
    x[:] = table[:] = 0
    assert (squares.tolist(), label) == ([2, 288], "label")
    for scale in (1, 2):
        of_x, of_gain = pullback((np.full(2, scale), None))
        assert (of_x.tolist(), of_gain) == ([0, 8 * scale, 144 * scale], 145 * scale)
    with pytest.raises(sb.LaunchError, match="length 3 is paired with one of length 2"):
        pullback((np.ones(3), None))


@sb.custom_vjp
def softplus(x):
    return np.log1p(np.exp(x))


softplus.defvjp(lambda x: (softplus(x), x), lambda x, g: (g / (1 + np.exp(-x)),))


def test_a_custom_rule_serves_every_mode():
    slopes = 1 / (1 + np.exp(-X))
    assert np.array_equal(softplus(X), np.log1p(np.exp(X)))
    assert (sb.grad(softplus)(1000.0), sb.grad(sb.grad(softplus))(0.0)) == (1, 0.25)
    assert sb.jvp(softplus, (X,), (X,))[1] == pytest.approx(X * slopes)
    assert sb.grad(lambda x: sb.vmap(softplus)(x).sum())(X) == pytest.approx(slopes)


def test_custom_rules_and_constants_in_a_loop():
    @functools.partial(sb.custom_vjp, nondiff_argnums=(0,))
    def clipped(limit, x):
        return x

    clipped.defvjp(lambda limit, x: (x, None), lambda limit, _, g: (np.clip(g, -limit, limit),))

    def loss(x):
        doubled = sb.loop(20, lambda _, y: 2 * clipped(3.0, y), x)
        return doubled.sum() + x @ sb.stop_gradient({"x": x})["x"]

    assert sb.grad(loss)(X).tolist() == (3 + X).tolist()


def test_a_constant_is_a_copy_whether_or_not_it_is_differentiated():
    def loss(x):
        y = x * 2
        before = sb.stop_gradient(y)
        y += 1
        return y @ before

    value, gradient = sb.value_and_grad(loss)(X)
    assert value == loss(X) == sb.jit(loss)(X) == (2 * X + 1) @ (2 * X)
    assert gradient.tolist() == (4 * X).tolist()


def with_rule(fwd, bwd):
    function = sb.custom_vjp(lambda x: x)
    function.defvjp(fwd, bwd)
    return function


def closing_over(scale):
    return with_rule(lambda x: (x * scale, None), lambda _, g: (g,))(1.0)


def storing(x):
    x[0] = 1
    return x, None


REFUSED = {
    "returns an array of shape": lambda: sb.grad(lambda x: x)(X),
    "returns a `tuple`": lambda: sb.grad(lambda x: (x[0], x))(X),
    "returns complex128": lambda: sb.grad(lambda x: x[0] * 1j)(X),
    "returns int64": lambda: sb.grad(lambda x: x.argmax())(X),
    "must return a pair": lambda: sb.grad(lambda x: x[0], has_aux=True)(X),
    "`x` is a Python `int`": lambda: sb.grad(lambda x: x * 1.0)(3),
    r"`p\['n'\]` is int64": lambda: sb.grad(lambda p: p["x"][0])({"x": X, "n": np.arange(3)}),
    "is a `object`": lambda: sb.grad(lambda x: 1.0)(object()),
    "does not suit a call with 1 positional": lambda: sb.grad(lambda x: x[0], 1)(X),
    "argnums='x' is not valid": lambda: sb.grad(np.sum, "x"),
    "takes a function": lambda: sb.grad(X),
    "bits of a float has no derivative": lambda: sb.grad(lambda x: (x.view(int) + 1).view(float)[0])(X),
    "as tuples": lambda: sb.jvp(np.sin, X, X),
    "not nested as their values": lambda: sb.jvp(np.sin, (X,), (X, X)),
    r"tangent is float64 of shape \(2,\)": lambda: sb.jvp(np.sin, (X,), (X[:2],)),
    "cotangent is complex128": lambda: sb.vjp(np.sin, X)[1](X * 1j),
    "not one matrix": lambda: sb.jacobian(np.sin)(X * 1j),
    "has no rule yet": lambda: sb.grad(sb.custom_vjp(lambda x: x))(1.0),
    "tuple of 1 cotangent": lambda: sb.grad(with_rule(lambda x: (x, 0), lambda _, g: g))(1.0),
    "stores into an argument": lambda: sb.jacobian(with_rule(storing, lambda _, g: (g,)))(X),
    "result holds a `deque`": lambda: sb.jvp(lambda x: collections.deque([x * x]), (X,), (X,)),
    "holds a `function`": lambda: sb.vjp(lambda x: (x, lambda: x), X),
    "stop_gradient holds a `deque`": lambda: sb.grad(lambda x: sb.stop_gradient(collections.deque([x]))[0])(
        1.0
    ),
    "`<lambda>` holds a `set`": lambda: sb.grad(with_rule(lambda x: ({1}, 0), lambda _, g: (g,)))(1.0),
    "gives no cotangent": lambda: sb.grad(lambda x: closing_over(x))(1.0),
}


@pytest.mark.parametrize("words", REFUSED)
def test_bad_input_is_refused_on_the_users_line(words):
    with pytest.raises(sb.CompileError, match=words) as raised:
        REFUSED[words]()
    line = inspect.getsourcelines(closing_over)[1] + 1 if "gives no" in words else None
    assert raised.value.fix
    assert raised.value.where[:2] == (__file__, line or REFUSED[words].__code__.co_firstlineno)


def test_the_functions_own_errors_are_raised():
    def loss(x, at):
        if x[0] > 0:
            raise ValueError("positive")
        return x[at]

    gradient = sb.grad(loss)
    with pytest.raises(ValueError, match="positive"):
        gradient(-X, np.int64(0))
    with pytest.raises(sb.BoundsError, match="index 3"):
        gradient(X, np.int64(3))
