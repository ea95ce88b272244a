"""Python's own features mean the same under `sb.jit`. Plain Python is the oracle, over several calls.

Each program is a function that makes its state afresh, and gives `(function, state)`.
"""

import abc
import bisect
import collections
import contextlib
import copy
import dataclasses
import enum
import fractions
import functools
import heapq
import itertools
import logging
import math
import operator
import os
import re
import threading
import types
import typing
import warnings

import numpy as np
import pytest
from tracing.agreement import described

import samebits as sb

PROGRAMS = {}
TOTAL = 0


def program(make):
    PROGRAMS[make.__name__] = make
    return make


def stateless(function):
    PROGRAMS[function.__name__] = lambda: (function, None)
    return function


@pytest.mark.parametrize("name", PROGRAMS)
def test_like_python(name, capsys):
    def calls(wrap):
        function, state = PROGRAMS[name]()
        function = wrap(function)
        seen = []
        for k in (1.0, 2.0, 3.0, 1.0):
            x = k * np.array([1.0, -2.0, 4.0])
            seen.append(described((function(x), x, state, capsys.readouterr().out)))
        return seen

    assert calls(sb.jit(device="reference")) == calls(lambda function: function)


# Statements and expressions


@stateless
def parameters(x):
    def f(a, /, b, c=2, *rest, d, e=5, **others):
        return a + b * c + sum(rest) + d - e + others.get("z", 0)

    return f(x, 1, d=x), f(x, 1, 2, 3, 4, d=0, e=1, z=x), f(*[x, 2], **{"d": 1}, c=x)


@stateless
def unpacking(x):
    a, (b, *c), *d = x[0], (1, 2, x), *x
    first, *_, last = x
    return a, b, c, d, first, last, [*c, *d], {**{"a": a}, "b": b}, (*c,), sorted({*range(3), 7})


@stateless
def comprehensions(x):
    i = 7
    rows = [[v * j for v in x if j] for j in range(3)]
    return (
        i,
        rows,
        {k: x * k for k in (1, 2)},
        sum(v * i for v in x),
        [y := x + 1, y],
        [f() for f in [lambda: i]],
    )


@stateless
def loops_and_tests(x):
    n, total = 0, x * 0
    while n < 9:
        n += 1
        if n % 2 and not n > 5 or n == 4:  # noqa: RUF021
            continue
        if 6 < n <= 8:
            break
        total += x * n
    else:
        total = None
    for k in ():
        total = k
    else:
        n = -n
    return total, n, 0 or x, n and None, n in (1, -7), n not in [3], total is not None


@stateless
def generators(x):
    def inner(n):
        got = yield x * n
        try:
            yield got
        except KeyError:
            yield "caught"
        return n

    def outer():
        yield (yield from inner(2))
        yield from [1, 2]

    g = outer()
    return (
        next(g),
        g.send(5),
        g.throw(KeyError()),
        *g,
        next(g, "end"),
        list(outer()),
        isinstance(g, types.GeneratorType),
    )


@stateless
def exceptions(x):
    log = []
    for action in (
        lambda: {}["a"],
        lambda: [][0],
        lambda: 1 / 0,
        lambda: x.nothing,
        lambda: len(x[0]),
        lambda: x[9],
        int,
    ):
        try:
            try:
                action()
            except (KeyError, ZeroDivisionError) as error:
                raise RuntimeError("again") from error
            except IndexError:
                raise
            finally:
                log.append("finally")
        except Exception as error:
            log.append((type(error).__name__, type(error.__cause__).__name__))
        else:
            log.append("fine")
    return log


@stateless
def contexts(x):
    log = []

    @contextlib.contextmanager
    def scaled(k):
        log.append("in")
        try:
            yield x * k
        except ValueError:
            log.append("swallowed")
        finally:
            log.append("out")

    with scaled(2) as y, np.errstate(all="ignore"), contextlib.suppress(KeyError):
        log.append(y)
        raise KeyError
    with scaled(3), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        raise ValueError
    return log


@stateless
def matching(x):
    def kind(value):
        match value:
            case None | True:
                return "nothing"
            case [a, *rest] if rest:
                return a, rest
            case {"k": v, **rest}:
                return v, rest
            case Point(a, y=b):
                return a + b
            case int(n) | str(n):
                return n
            case np.ndarray():
                return "array"

    return [kind(each) for each in (None, (x, 1), {"k": x, "j": 1}, Point(x, 1), 3, "s", x, 1.5)]


@stateless
def text(x):
    total = x.sum()
    print("total", total, x, [total, 1], sep=" | ", end="!\n")
    print(f"{total:8.2f} {x!r} {len(x):>{3}} {float(total)!s}", "%.1f and %s" % (total, "a"))  # noqa: UP031
    x += 1
    print(x, Point(1, 2), f"{x[0]}/{1}".upper(), ", ".join(str(v) for v in x))
    return f"{total:.2f}" + "!", str(np.sqrt(4.0)), repr({"a": (x[0], 2)})


@stateless
def iterators(x):
    pairs = [(2, x), (1, -x)]
    return (
        list(map(float, x)),
        list(filter(None, [0, 1, 2])),
        list(zip(x, "abc", strict=True)),
        list(enumerate(reversed(x), 1)),
        [list(itertools.accumulate(x)), list(itertools.starmap(operator.mul, pairs))],
        list(itertools.chain.from_iterable(pairs)),
        list(itertools.product((0, 1), repeat=2)),
        list(itertools.islice(itertools.cycle(x), 4)),
        functools.reduce(np.maximum, [x, 1, -x]),
        sorted(pairs, key=operator.itemgetter(0)),
        [min(pairs, key=lambda pair: pair[0]), max(x), min(x[0], 9, x[2]), math.prod(x)],
        [any(k > 1 for k in (1, 2)), all([]), list(np.ndindex(2, 1)), tuple(v for v in x)],
    )


@stateless
def containers(x):
    items, table, queue, heap = [3, 1, 2], {"a": x}, collections.deque([1], 2), []
    items.sort(reverse=True)
    items[1:] = (x, 5, 6)
    del items[0]
    items += [items.pop(0)]
    items.remove(5)
    table.update(b=1)
    table |= {"c": table.pop("b")}
    queue.extend([2, x])
    groups = collections.defaultdict(list)
    groups[1].append(x)
    for k in (3, 1, 2):
        heapq.heappush(heap, k)
    return (
        *(items, table, queue, groups, heap, items * 2, [0] * np.int64(2), dict.fromkeys("ab", x)),
        *(
            collections.Counter("aab")["a"],
            collections.OrderedDict(table),
            {1, 2} & {2},
            bisect.bisect([1, 3], 2),
        ),
    )


@stateless
def numbers(x):
    v = float(x[1])
    return (
        *(round(v * 1.3375, 2), round(v), int(v), divmod(v, 0.75), abs(v), v**2, math.floor(v / 3)),
        *(
            10**-3,
            2.5 ** len(x),
            7 // 2,
            math.sqrt(v * v),
            math.copysign(1, v),
            math.comb(5, 2),
            math.log2(8),
        ),
        *(
            float(fractions.Fraction(1, 3) + 1),
            type(v)(1),
            x.dtype.type(v),
            np.finfo(x.dtype).eps,
            (v > 0) is False,
        ),
        *(
            v == (),
            isinstance(v, float),
            np.isscalar(v),
            np.mgrid[0 : 1 : len(x) * 1j],
            np.r_[x, 0][np.s_[1:]],
        ),
    )


@stateless
def less_usual_calls(x):
    table = np.arange(3.0)
    table.setflags(write=False)
    runs = [(key, list(run)) for key, run in itertools.groupby([1, 1, 2])]
    copies = copy.copy(collections.OrderedDict(a=x)), copy.deepcopy(collections.deque([x]))
    return table * x, runs, copies, operator.methodcaller("sum")(x), np.asarray(Child(1)), Child(1).halved(x)


@stateless
def modules(x):
    import math as m
    from os import path

    return x * m.pi, path.sep, os.environ.get("NO SUCH VARIABLE", "unset"), re.sub("a", "b", "cab")


@stateless
def definitions(x):
    @dataclasses.dataclass
    class Local:
        value: np.ndarray
        scale: typing.Optional[float] = 2.0  # noqa: UP045

        def twice(self) -> list[int]:
            return self.value * self.scale

    def decorate(f):
        @functools.wraps(f)
        def wrapper(*args):
            return -f(*args)

        return wrapper

    @decorate
    @functools.cache
    def fibonacci(n: int):
        return n

    return Local(x).twice(), collections.namedtuple("Pair", "a b")(x, 1).a, fibonacci(3), fibonacci.__name__


# Classes


class Point(typing.NamedTuple):
    x: float
    y: float

    def __add__(self, other):
        return Point(self.x + other.x, np.zeros(1) + self.y + other.y)

    @property
    def size(self):
        return abs(self.x)


class Scheme(enum.IntEnum):
    EULER = 1
    HEUN = 2

    def weight(self):
        return 1 / self


class Positive:
    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, owner, kind):
        return getattr(owner, self.name)

    def __set__(self, owner, value):
        setattr(owner, self.name, abs(value))


class Base(abc.ABC):
    made = 0
    rate = Positive()

    def __init__(self, rate):
        self.rate = rate

    @abc.abstractmethod
    def step(self, x):
        return x * self.rate

    @classmethod
    def unit(cls):
        return cls(1)

    @staticmethod
    def half(x):
        return x / 2


class Child(Base):
    def __init__(self, rate):
        super().__init__(-rate)

    def step(self, x):
        return super().step(x) + self.half(x)

    __call__ = step
    halved = functools.partialmethod(step)

    def __array__(self, dtype=None, copy=None):
        return self.table

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return len(name)

    @functools.cached_property
    def table(self):
        return np.arange(3.0) * self.rate


class Vector:
    __slots__ = ("parts",)
    __array_ufunc__ = None

    def __init__(self, *parts):
        self.parts = parts

    def __getitem__(self, at):
        return self.parts[at]

    def __len__(self):
        return len(self.parts)

    def __rmul__(self, k):
        return Vector(*(k * each for each in self))

    def __radd__(self, other):
        return self if other == 0 else NotImplemented

    def __add__(self, other):
        return Vector(*map(operator.add, self, other))

    def __lt__(self, other):
        return len(self) < len(other)


@dataclasses.dataclass(frozen=True, order=True)
class Key:
    name: str
    extra: tuple = ()


@dataclasses.dataclass
class State:
    u: np.ndarray
    t: float = 0.0
    log: list = dataclasses.field(default_factory=list)


@stateless
def tuples_and_enums(x):
    total = Point(x, 1) + Point(1, x[0])
    return (
        total,
        total.size,
        total._replace(x=0)._asdict(),
        x * Scheme(2).weight(),
        Scheme["EULER"].name,
        [*Scheme],
    )


@stateless
def inheritance(x):
    model = Child(2)
    return (
        model(x),
        Child.unit().step(x),
        model.anything,
        model.table is model.table,
        isinstance(model, Base),
        model,
    )


@stateless
def operators(x):
    v = Vector(x, 1)
    return (
        sum([x * v, v]),
        sorted([v, Vector(1)]),
        max(v, Vector()),
        np.stack([*v][:1]),
        1 in Vector(1),
        not Vector(),
    )


@stateless
def dataclasses_and_copies(x):
    state = State(x * 2)
    later = dataclasses.replace(state, t=1.0)
    deep, shallow = copy.deepcopy(state), copy.copy(state)
    state.u += 1
    keyed = {Key("b"): 1, Key("a"): 2}
    return (
        later,
        deep,
        shallow,
        dataclasses.asdict(state),
        keyed[Key("a")],
        sorted(keyed),
        repr(Key("c")),
        copy.copy(Vector(x)),
    )


@stateless
def dispatch(x):
    return [describe(each) for each in (x, 1, x[0], "a")]


@functools.singledispatch
def describe(value):
    return "other"


describe.register(np.ndarray, lambda value: value.sum())
describe.register(int, lambda value: value + 1)


@stateless
def results_that_share_memory(x):
    new = x + 1
    return new, new[1:], x[::2], x.view(np.int64), x.reshape(3, 1)[np.argmax(x)], [same := [], same]


# State


@program
def counters():
    steps, table, owner = 0, {"n": 0, "unused": []}, types.SimpleNamespace(n=0)
    globals()["TOTAL"] = 0

    def function(x):
        global TOTAL
        nonlocal steps
        before = steps
        steps, TOTAL = steps + 1, TOTAL + 2
        table["n"] += 1
        owner.n -= 1
        return x * before + TOTAL + table["n"] * owner.n

    return function, (table, owner)


@program
def arrays_that_are_replaced():
    state, buffers = State(np.zeros(3)), [np.zeros(3), np.ones(3)]

    def function(x):
        state.u = state.u + x + buffers[0]
        state.t += float(x[0])
        state.log.append(state.u.sum())
        buffers[0][:] += 1
        buffers.reverse()
        return state

    return function, (state, buffers)


@program
def a_history():
    kept, recent, seen = {}, collections.deque(maxlen=2), set()

    def function(x):
        out = x - kept.get("last", 0)
        kept.pop("older", None)
        kept["older"], kept["last"] = kept.get("last"), x
        recent.append(out)
        seen.add(len(seen))
        return sum(recent)

    return function, (kept, recent, seen)


@program
def set_up_on_first_use():
    model, lock = Child(3), threading.RLock()

    def function(x):
        with lock:
            if "buffer" not in vars(model):
                model.buffer = np.zeros(5)
                model.inner = model.buffer[1:-1]
                model.scaled = lambda: model.inner * 2
        model.inner += x
        model.rate = -x[0]
        return model.buffer.sum(), model.table, model.scaled()

    return function, None


@program
def attributes_of_classes_and_functions():
    class Counted:
        __slots__ = ("slot",)
        calls = 0

    owner = Counted()

    def function(x):
        Counted.calls += 1
        function.last = getattr(function, "last", 0) + 1
        if hasattr(owner, "slot"):
            del owner.slot
        else:
            owner.slot = x
        return x * owner.calls * function.last, getattr(owner, "slot", None)

    return function, owner


@program
def defaults_that_change():
    def function(x, seen=[], *, table=collections.defaultdict(int)):  # noqa: B006
        seen.append(x[0])
        table[len(seen) % 2] += 1
        return x * len(seen), dict(table)

    return function, None


@program
def an_iterator_of_ones_own():
    class Ticks:
        now = 0

        def __next__(self):
            self.now += 1
            return self.now

    ticks = Ticks()
    return lambda x: x * next(ticks), ticks


@program
def subclasses_of_containers():
    class Options(dict):
        __getattr__ = dict.get

        def scale(self):
            return np.ones(3) * self.k

    class Log(list):
        def append(self, item):
            super().append(item * 2)

    options, log, chain = Options(k=2), Log(), collections.ChainMap({}, {"a": 1})

    def function(x):
        log.append(x * options.scale())
        options["k"] += chain["a"]
        chain["a"] += 1

    return function, (dict(options), log)


@program
def a_cached_buffer():
    @functools.lru_cache(4)
    def workspace(n):
        return np.zeros(n), n * n

    def function(x):
        buffer, size = workspace(len(x))
        buffer += x
        return buffer * size

    return function, None


@program
def logs():
    records = []
    logger = logging.Logger("program")
    logger.addHandler(handler := logging.Handler())
    handler.emit = lambda record: records.append(record.getMessage())
    return lambda x: logger.warning("the total is %.1f of %s", x.sum(), Key("a")), records


@program
def without_source():
    names = {"np": np, "state": State(np.zeros(3))}
    exec("def function(x):\n    state.u = state.u + np.ones(3) * x\n    return state.u[0]", names)
    return names["function"], names["state"]
