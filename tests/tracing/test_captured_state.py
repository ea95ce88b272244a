"""A jitted function follows the Python state that it reads, also when it changes that state itself."""

import collections
import collections.abc
import copy
import dataclasses
import enum
import functools
import math
import random
import types
import typing

import numpy as np
import pytest
import scipy.sparse
from tracing.agreement import agrees

import samebits as sb

X = np.arange(1.0, 4.0)
STEP = 0
GRAVITY = 1.0


@pytest.fixture(autouse=True)
def _on_the_reference():
    with sb.device("reference"):
        yield


@dataclasses.dataclass
class Options:
    gain: float
    table: np.ndarray


def options():
    return Options(1.0, np.ones(3))


def sparse():
    return scipy.sparse.csr_array(np.triu(np.ones((3, 3))))


def frame():
    return pytest.importorskip("pandas").DataFrame({"a": [1.0, 2, 3]})


def pull():
    return GRAVITY


class Body(typing.NamedTuple):
    mass: float

    def weight(self, x):
        return x * self.mass * pull()


class Scheme(enum.Enum):
    PLAIN = 1

    @property
    def factor(self):
        return GRAVITY


class Queue:
    length = 0

    def __len__(self):
        return self.length


HELD = {
    "chain": (collections.ChainMap, lambda held, x: x * held.get("a", 1), lambda held: held.update(a=2)),
    "default": (Queue, lambda held, x: x * getattr(held, "a", 1), lambda held: setattr(held, "a", 2)),
    "truth": (Queue, lambda held, x: x if held else -x, lambda held: setattr(held, "length", 2)),
    "objects": (
        lambda: np.array([options()]),
        lambda held, x: x * held[0].gain,
        lambda held: setattr(held[0], "gain", 2.0),
    ),
    "set": (set, lambda held, x: x * (1 + ("a" in held)), lambda held: held.add("a")),
    "deque": (lambda: collections.deque([X], 1), lambda held, x: x * held[0], lambda held: held.append(-X)),
    "vars": (options, lambda held, x: x * vars(held)["gain"], lambda held: setattr(held, "gain", 2.0)),
    "copy": (options, lambda held, x: x * copy.copy(held).gain, lambda held: setattr(held, "gain", 2.0)),
    "asdict": (
        options,
        lambda held, x: x * dataclasses.asdict(held)["table"],
        lambda held: held.table.fill(2),
    ),
    "diagonal": (sparse, lambda held, x: x / held.diagonal(), lambda held: held.data.fill(4)),
    "scaled": (sparse, lambda held, x: (2 * held) @ x, lambda held: held.data.fill(4)),
    "transposed": (sparse, lambda held, x: held.T.tocsr() @ x, lambda held: held.data.fill(4)),
    "frame": (frame, lambda held, x: x * held["a"].to_numpy(), lambda held: held.__setitem__("a", -X)),
}


@pytest.mark.parametrize("name", HELD)
def test_a_change_inside_a_captured_value_is_seen(name):
    make, use, change = HELD[name]
    held = make()
    jitted = sb.jit(lambda x: use(held, x))
    before = [jitted(X).tolist() for _ in range(3)]
    assert before == [use(held, X).tolist()] * 3
    assert jitted._variants.traces == 1
    change(held)
    assert jitted(X).tolist() == use(held, X).tolist() != before[0]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, body: body.weight(x),
        lambda x, _: Body(2.0).weight(x),
        lambda x, _: 2 * x * Scheme.PLAIN.factor,
    ],
)
def test_the_globals_of_methods_are_watched(function, monkeypatch):
    jitted = sb.jit(function)
    for gravity in (1.0, 1.0, 3.0):
        monkeypatch.setitem(globals(), "GRAVITY", gravity)
        assert jitted(X, Body(2.0)).tolist() == (2 * gravity * X).tolist()


def test_a_step_number_that_is_used_moves_on(monkeypatch):
    monkeypatch.setitem(globals(), "STEP", 0)
    own, step = types.SimpleNamespace(step=0), 0

    def in_attribute(u):
        own.step += 1
        u += own.step

    def in_closure(u):
        nonlocal step
        u += step + 1
        step += 1

    def in_global(u):
        global STEP
        STEP += 1
        u += STEP

    for function in map(sb.jit, (in_attribute, in_closure, in_global)):
        u = np.zeros(1)
        for _ in range(4):
            function(u)
        assert u[0] == 1 + 2 + 3 + 4


def test_flags_and_signs_that_come_back_are_not_stuck():
    own, flags = types.SimpleNamespace(sign=1.0, calls=0), {"first": True}

    @sb.jit
    def step(u):
        if flags["first"]:
            u[:] = 10
            flags["first"] = False
        own.sign = -own.sign
        u += own.sign

    u = np.zeros(1)
    assert [step(u) or u[0] for _ in range(6)] == [9, 10] * 3


def test_a_table_that_is_made_on_first_use_is_kept():
    own, tables, closed = types.SimpleNamespace(a=None), {}, None

    @sb.jit
    def weigh(x):
        nonlocal closed
        if own.a is None:
            own.a = np.arange(3.0)
        if not hasattr(own, "b"):
            own.b = np.ones(3), np.sqrt(4.0)
        if len(x) not in tables:
            tables[len(x)] = np.full(3, 10.0)
        if closed is None:
            closed = np.full(3, 100.0)
        tables["always"] = np.zeros(3)
        return x * own.a + own.b[0] * own.b[1] + tables[len(x)] + closed + tables["always"]

    for x in (X, X, X, X.astype(np.float32)):
        assert weigh(x).tolist() == [112, 114, 118]
    assert (own.a.tolist(), tables[3].tolist(), weigh._variants.traces) == ([0, 1, 2], [10] * 3, 3)


def test_an_array_that_is_made_on_first_use_keeps_its_updates():
    state = {}

    @sb.jit
    def tick(x):
        state.setdefault("ticks", np.zeros(3))[:] += 1
        return x * state["ticks"]

    assert [tick(X)[0] for _ in range(4)] == [1, 2, 3, 4]


def test_scratch_names_cost_no_trace():
    own, scratch = types.SimpleNamespace(last=None), None

    @sb.jit
    def f(x):
        nonlocal scratch
        own.last = scratch = 2 * x
        own.total = 0.0
        own.total += x[0]
        return own.last + scratch + own.total

    assert [f(k * X)[0] for k in (1, 2, 3)] == [5, 10, 15]
    assert f._variants.traces == 1 and own.last is scratch


def test_a_right_hand_side_may_not_keep_state_in_python():
    own = types.SimpleNamespace(clock=0.0)

    def rhs(t, y, params, forcing):
        own.clock += 1
        return y * own.clock

    with pytest.raises(sb.LaunchError, match="keeps changing a Python value"):
        sb.ode.Model(rhs, X)


def test_a_right_hand_side_may_set_itself_up():
    own = types.SimpleNamespace(rate=None)

    def rhs(t, y, params, forcing):
        if own.rate is None:
            own.rate = 2.0
        return y * own.rate

    assert sb.ode.Model(rhs, X).rhs(0, X).tolist() == [2, 4, 6]


def test_what_would_be_silently_different_is_refused():
    matrix, stream = X.view(np.matrix), random.Random(0)
    for function, argument, words in [
        (lambda x: x + random.random(), X, "draw only once"),
        (lambda x: x + stream.gauss(0, 1), X, "draw only once"),
        (lambda x: x * x, matrix, "`x` is an `np.matrix`"),
        (lambda x: x * matrix, X, "captured array is an `np.matrix`"),
    ]:
        with pytest.raises(sb.Error, match=words) as caught:
            sb.jit(function)(argument)
        assert caught.value.where.file == __file__


def test_a_traced_number_has_no_length():
    def f(x, k):
        return x * [hasattr(k, "__len__"), hasattr(k, "shape"), isinstance(k, collections.abc.Iterable)]

    for k in (0.5, np.float32(0.5), X):
        agrees(f, X, k)


def test_a_helper_of_kernels_is_traced_too():
    @sb.func
    def clipped(v):
        return math.sqrt(max(v, 2.0) + 7)

    assert sb.vmap(clipped)(np.array([0.0, 9.0])).tolist() == [3, 4]


def test_membership_in_a_long_array_is_a_search():
    rng = np.random.default_rng(0)
    x, wanted = rng.integers(-9, 300, (2, 200))
    floats = np.concatenate([wanted, [np.nan, np.inf, -0.0]])
    agrees(lambda a, b: (np.isin(a, b), np.isin(b, a, invert=True)), x.reshape(2, -1), floats[50:])
    agrees(lambda a, b: np.isin(a, b), floats, floats[100:].astype(np.float32))
    assert "sort" in sb.jit(np.isin).explain(x, wanted).text


def test_a_dicts_bound_method_sees_its_changes():
    options = {"scale": 2.0}
    option = options.get
    scaled = sb.jit(lambda x: x * option("scale"))
    assert scaled(np.ones(1)) == 2
    options["scale"] = 3.0
    assert scaled(np.ones(1)) == 3


def test_singledispatch_goes_by_the_type_of_what_is_traced():
    class Cell:
        pass

    @functools.singledispatch
    def code(value):
        return 1

    for number, kind in enumerate((np.ndarray, float, np.float32, Cell), 2):
        code.register(kind, lambda value, number=number: number)

    def codes(x, dt):
        return x * 0 + [code("text"), code(x), code(dt), code(x[0]), code(Cell())]

    assert sb.jit(codes)(np.ones(5, np.float32), 0.5).tolist() == [1, 2, 3, 4, 5]


@pytest.mark.filterwarnings("ignore:.*was traced")
def test_any_change_to_a_large_table_is_noticed():
    table = {f"r{k}": {"rate": 0.5 * k, "ends": [k, (k, [1])]} for k in range(12)}
    names = {"table": table}

    def total(x):
        rows = names["table"].items()
        return [(name, x * row["rate"], row["ends"][0], row["ends"][1][1][-1]) for name, row in rows]

    changes = [
        lambda: table["r3"].update(rate=7.0),
        lambda: table["r3"].update(rate=8.0),  # it is a run-time number by now
        lambda: table["r0"].update(rate=-0.0),
        lambda: table["r1"]["ends"].__setitem__(0, True),
        lambda: table["r2"]["ends"][1][1].append(5),
        lambda: table.update(last=table.pop("r11")),
        lambda: table.update(r4=table.pop("r4")),
        lambda: table.pop("r5"),
        lambda: names.update(table=dict(list(table.items())[1:])),
    ]
    names["function"] = function = sb.jit(total, device="reference")
    for change in changes:
        for _ in range(5):
            function(1.0)
        change()
        assert repr(function(1.0)) == repr(total(1.0))
