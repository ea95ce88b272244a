"""Arguments, results, captured values, and what may be called inside."""

import collections
import dataclasses
import functools
import pickle
import threading
import types
import warnings

import numpy as np
import pytest
import scipy.sparse
from numpy import zeros
from tracing.agreement import agrees, assert_same

import samebits as sb
from samebits.tracing.core.registry import RULES

X = np.random.default_rng(0).standard_normal((4, 6))
TABLE = np.arange(6.0)
SCALE = 2.0


@pytest.fixture(autouse=True)
def _on_the_reference():
    with sb.device("reference"):
        yield


def test_what_causes_a_trace():
    f = sb.jit(lambda x, a, b: x * a + b)
    for x, a, b in (
        (X, 1.0, np.int32(1)),
        (X[::-1], 2.5, np.int32(7)),
        (np.asfortranarray(X), -0.0, np.int32(0)),
    ):
        for _ in range(2):
            assert_same(f(x, a, b), x * a + b)
    assert f._variants.traces == 1
    for args in (X, 1, 2), (X, 1, 3), (X, True, 3), (X[1:], 1, 3), (X.astype(np.float32), 1, 3):
        assert_same(f(*args), args[0] * args[1] + args[2])
    assert f._variants.traces == 6


def test_retracing_warns_once_on_the_callers_line():
    f = sb.jit(lambda x, name: x)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in range(20):
            f(X, f"run {n}")
    assert [(each.filename, "traced 8 times" in str(each.message)) for each in caught] == [(__file__, True)]


@dataclasses.dataclass
class Grid:
    u: np.ndarray
    dx: float

    def slope(self):
        out = np.zeros_like(self.u)
        out[1:] = np.diff(self.u, axis=0) / self.dx
        return out


def test_nested_arguments_and_results():
    Pair = collections.namedtuple("Pair", "a b")

    def function(state, pair, mode):
        state["u"] += pair.a
        state["v"] = state["u"] * pair.b[0]
        return {"pair": Pair(state["v"].max(), [mode, None, 3]), "weak": pair.a * 2}

    ours, theirs = {"u": X.copy()}, {"u": X.copy()}
    rest = Pair(1.5, [np.float32(2)]), "x"
    assert_same((sb.jit(function)(ours, *rest), ours), (function(theirs, *rest), theirs))
    f = sb.jit(lambda grid: Grid(grid.slope(), grid.dx))
    assert_same(vars(f(grid=Grid(X, 0.5))), vars(Grid(Grid(X, 0.5).slope(), 0.5)))


def test_results_that_are_arguments_or_views_share_their_memory():
    x = X.copy()
    same, view, fresh, again = sb.jit(lambda a: (a, a[1:, ::-2].T, (b := a + 0), b))(x)
    assert same is x and fresh is again and not np.shares_memory(fresh, x)
    x += 1
    assert_same(view, x[1:, ::-2].T)


ALIASES = {
    "same": lambda a: (a, a),
    "shifted": lambda a: (a.ravel()[1:], a.ravel()[:-1]),
    "turned": lambda a: (a[:, :4], a[:, 2:].T),
    "interleaved": lambda a: (a[:, ::2], a[:, 1::2]),
    "reversed": lambda a: (a, a[::-1]),
}


@pytest.mark.parametrize("name", ALIASES)
def test_aliased_arguments(name, device):
    def function(a, b):
        a += b
        b[0] = 7
        return a * b

    f, ours, theirs = sb.jit(function), X.copy(), X.copy()
    f(ALIASES[name](X.copy())[0], ALIASES[name](X.copy())[1])  # the same layouts, but apart
    assert_same((f(*ALIASES[name](ours), device=device), ours), (function(*ALIASES[name](theirs)), theirs))


def test_strided_and_unaligned_arguments_are_updated(device):
    f = sb.jit(lambda a: a.__imul__(2))
    records = np.ones(5, "u1,f8")
    f(records["f1"], device=device)
    assert records.tolist() == [(1, 2.0)] * 5


def test_a_reshape_is_a_view_only_where_numpys_is():
    def function(a):
        a.reshape(-1)[0] = 9
        b = a + 1
        b.ravel()[1] = 9
        return b

    f = sb.jit(function)
    for order in "CFC":
        ours, theirs = X.copy(order), X.copy(order)
        assert_same((f(ours), ours), (function(theirs), theirs))


def lookup(index):
    out = zeros(len(index))
    out[:] = (TABLE * SCALE)[index]
    return out


def test_captured_arrays_are_read_at_each_call(monkeypatch, device):
    monkeypatch.setitem(globals(), "TABLE", np.arange(6.0))
    f, index = sb.jit(lookup), np.array([5, 0, 2])
    with sb.device(device):
        for change in (lambda: None, lambda: TABLE.fill(3), lambda: globals().update(TABLE=np.ones(6))):
            change()
            assert_same(f(index), lookup(index))
    assert f._variants.traces == 1
    for name, value in ("TABLE", np.arange(9.0)), ("SCALE", 5.0):
        monkeypatch.setitem(globals(), name, value)
        assert_same(f(index), lookup(index))


def test_captures_through_closures_containers_objects_and_defaults():
    cell, default = np.ones(6), np.ones(6)
    box, options = {"w": [np.ones(6)], "k": 1.0}, types.SimpleNamespace(w=np.ones(6), n=1)
    helper = functools.partial(lambda w, x: x * np.sqrt(w), np.ones(6))

    def function(x, w=default):
        import numpy

        out = numpy.zeros(6)
        out[options.n :] = (-cell + box["w"][0] ** 2 * box["k"] + options.w / 3 + 2 * w)[options.n :]
        return helper(x) + out

    f = sb.jit(function)
    for array in (cell, default, box["w"][0], options.w, helper.args[0]):
        array *= 3
        assert_same(f(X), function(X))
    cell, box["k"], options.n = np.zeros(6), 4.0, 2
    assert_same(f(X), function(X))
    box["w"][0] = np.arange(6.0)
    assert_same(f(X), function(X))


def test_python_may_look_at_a_captured_array():
    offsets, mask = np.array([1, 2]), np.array([True, False, True, False])

    def function(x):
        return x[mask][:, offsets[0] : offsets[1] + 2] * (2 if offsets[0] > 0 else 3)

    f = sb.jit(function)
    assert_same(f(X), function(X))
    offsets[0], mask[1] = 0, True
    assert_same(f(X), function(X))
    offsets = np.array([1, 3])
    assert_same(f(X), function(X))


def test_a_captured_array_may_be_written_and_may_be_an_argument_too():
    total = np.ones(6)

    @sb.jit
    def add(x):
        total[:] += x
        return x * 1

    assert (add(np.ones(6))[0], add(total)[0], total[0]) == (1, 4, 4)


def test_methods():
    class Solver:
        def __init__(self):
            self.u, self.rate, self.time = np.zeros(6), 0.5, 0.0

        @property
        def doubled(self):
            return self.u * 2

        def step(self, x):
            self.u += self.rate * x + self.doubled + Grid(x, 2.0).slope() + self.time
            self.time += 0.25

        jitted = sb.jit(step)

    ours, theirs = Solver(), Solver()
    for rate in (0.5, 0.5, 0.1):
        ours.rate = theirs.rate = rate
        ours.jitted(X[0]), theirs.step(X[0])
    assert_same(vars(ours), vars(theirs))


def test_inherited_methods_and_cached_helpers():
    table = functools.cache(lambda n: np.arange(n) ** 2)

    class Base:
        def __init__(self):
            self.rows = np.zeros(X.shape)

    class Child(Base):
        def __init__(self, x):
            super().__init__()
            self.rows[1:] = x[:-1]

    agrees(lambda x, i: Child(x).rows + table(6) + table(9)[i], X, np.int64(7))


def test_other_threads_see_nothing_of_a_trace(monkeypatch):
    state, seen, original = types.SimpleNamespace(u=TABLE), [], np.zeros

    def watch():
        seen.extend(
            [np.zeros is original, type(np.zeros(3)), state.u is TABLE, sb.jit(lookup)(np.array([1]))[0]]
        )

    def pause(x):
        thread = threading.Thread(target=watch)
        thread.start()
        thread.join()

    def function(x):
        state.u = x + np.zeros(6) + TABLE
        np.flip(x)

    monkeypatch.setitem(RULES, np.flip, pause)
    sb.jit(function)(X)
    assert seen == [True, np.ndarray, True, 2]


@sb.kernel
def axpy(a, x, y):
    i = sb.global_id()
    y[i] += a * x[i]


def test_kernels_inside(device):
    def function(x, a):
        y = np.ones(6)
        axpy.launch(a, x[0] * 2, y, threads=6)
        axpy.launch(a * 2, x[1], x[2, ::-1], threads=len(y))
        axpy.launch(3.0, y, y, threads=6)
        return y + 1

    agrees(function, X, 0.5, device=device)


def test_primitives_inside():
    matrix = scipy.sparse.csr_array(X * (X > 0))

    def function(x, index):
        ops = sb.ops
        return (
            ops.sum(x, 0, order="serial"),
            ops.max(x * 2, axis=1, keepdims=True),
            ops.fsum(x),
            ops.dot(x, x, axis=1),
            ops.matmul(x, x.T, out=np.ones((4, 4)), accumulate=True),
            ops.scan(x, "min", 1, reverse=True),
            ops.segment_reduce(x[0], np.array([0, 2, 6])),
            ops.scatter_add(index, x, 3),
            ops.top_k(x, 2),
            ops.pack_bits(x > 0),
            ops.spmv(matrix, x[0]),
            sb.random.normal(7, (index, 3), np.float32),
            sb.random.bits(-1, index),
        )

    agrees(function, X, np.array([2, 0, 2, 1]))
    agrees(lambda x: matrix @ x, X[0], exact=False)


def test_jitted_functions_call_each_other_and_are_recorded(device):
    double = sb.jit(lambda x: x.__imul__(2))
    step = sb.jit(lambda x, dt: double(x).sum(0) * dt)
    x = sb.asarray(np.ones((2, 3)), device=device)
    with sb.record(device=device) as plan:
        total = step(x, 0.5)
    assert x.numpy()[0, 0] == 1
    plan.run(times=3)
    assert (x.numpy()[0, 0], total.tolist()) == (8, [8, 8, 8])


def test_explain_runs_nothing_and_does_not_grow_with_the_grid(capsys):
    @sb.jit
    def heat(u, dt):
        u[1:-1] += dt * (u[2:] - 2 * u[1:-1] + u[:-2])

    u = np.arange(50.0) ** 2
    small, large = heat.explain(u, 0.1), heat.explain(np.zeros(5000), 0.1)
    assert u[1] == 1 and str(small) in capsys.readouterr().out
    assert small.operations == large.operations and 1 <= small.kernels == large.kernels <= 2


def test_operators_and_functions_on_device_arrays(device):
    def function(x, i):
        x[1:] += x[:-1] * 2
        x[x > 1] = 0.5
        x *= 3
        return 1 - np.sqrt(abs(x)) ** 2, x.max(0), x[i, 1:], x[x < 0]

    host, index = X.copy(), np.array([3, 0])
    x = sb.asarray(X, device=device, copy=True)
    got = function(x, index)
    assert all(type(each) is sb.Array and each.device == x.device for each in got)
    assert_same([each.numpy() for each in (*got, x)], [*function(host, index), host])


def test_a_mask_selects_along_any_axis_of_a_device_array(device):
    def function(x):
        x[:, x[0] > 0] *= 2
        deep = x.reshape(2, 2, 6)
        return x[x[:, 0] > 0, 1], deep[..., x[1] > 0, None], deep[:, x[:2] > 0], np.linalg.norm(x[0], np.inf)

    host, x = X.copy(), sb.asarray(X, device=device, copy=True)
    assert_same([each.numpy()[()] for each in (*function(x), x)], [*function(host), host])
    with pytest.raises(IndexError, match="does not match"):
        x[:, np.ones(4, bool)]


def test_numpy_says_when_it_computes_on_the_host():
    x = sb.asarray(np.eye(2))
    assert np.array_equal(x, np.eye(2)) is True and np.shape(x) == (2, 2)
    assert np.concatenate([x, x + 1]).tolist() == [[1, 0], [0, 1], [2, 1], [1, 2]]
    assert (np.add.reduce(x).tolist(), np.unique(x).tolist()) == ([1, 1], [0, 1])
    with pytest.warns(UserWarning, match="np.linalg.tensorinv"):
        assert np.linalg.tensorinv(x, 1).tolist() == [[1, 0], [0, 1]]


def test_a_users_class_keeps_its_operators():
    class Pair:
        def __init__(self, x, y):
            self.x, self.y = x, y

        def __pow__(self, n):
            return Pair(self.x**n, self.y**n)

        def __rtruediv__(self, n):
            return Pair(n / self.x, n / self.y)

        def __sub__(self, n):
            return Pair(self.x - n, self.y - n)

        def __abs__(self):
            return np.sqrt(self.x + self.y)

    def function(x):
        pair = 1 / Pair(x, 2 * x) ** 2
        pair -= -1
        return abs(pair)

    agrees(function, np.arange(1.0, 4))


@pytest.mark.parametrize("frozen", [False, True])
def test_a_dataclass_can_be_replaced(frozen):
    @dataclasses.dataclass(frozen=frozen)
    class State:
        u: np.ndarray
        t: float

    def advance(state):
        return dataclasses.replace(state, t=state.t + 0.5)

    last = sb.jit(lambda state: sb.loop(3, lambda i, s: advance(s), advance(state)))(State(np.ones(2), 0.0))
    assert (type(last), last.u.tolist(), last.t) == (State, [1, 1], 2)


def test_a_dataclass_may_make_arrays_as_it_starts():
    @dataclasses.dataclass
    class Padded:
        inner: np.ndarray

        def __post_init__(self):
            self.whole = np.zeros(len(self.inner) + 2)
            self.whole[1:-1] = self.inner

    agrees(lambda x: Padded(x).whole, np.ones(3))


def test_a_function_that_was_jitted_under_another_name_can_be_pickled():
    assert pickle.loads(pickle.dumps(sb.jit(np.cumsum, device="reference")))(np.ones(2)).tolist() == [1, 2]


def test_a_method_can_run_unfused():
    class Scale:
        @sb.jit(device="reference")
        def apply(self, x):
            return 2 * x + 1

    assert Scale().apply.unfused(np.ones(1)) == 3
