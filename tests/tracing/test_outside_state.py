"""State that Python reaches by a side door. Each program runs plainly and jitted, around a change.

A program gives its function, the change, and perhaps a function that shows its state.
"""

import collections.abc
import contextvars
import dataclasses
import datetime
import functools
import inspect
import io
import json
import logging
import math
import subprocess
import sys
import threading
import types
import typing
import warnings

import numpy as np
import pytest
from tracing.agreement import described

import samebits as sb

PROGRAMS = {}
jit = sb.jit(device="reference")


def program(make):
    PROGRAMS[make.__name__] = make
    return make


@pytest.mark.parametrize("name", PROGRAMS)
def test_like_python_around_a_change(name):
    def calls(wrap):
        function, change, *shown = PROGRAMS[name]()
        function, seen = wrap(function), []
        for k in range(4):
            x = np.array([1.0, -2.0, 4.0]) + k
            try:
                result = function(x)
            except (ValueError, KeyError, OSError) as error:
                result = type(error).__name__, str(error), vars(error), repr(error.__cause__)
            seen.append(described((result, x, [show() for show in shown])))
            if k == 1 and change:
                change()
        return seen

    assert calls(jit) == calls(lambda function: function)


@program
def attributes_that_are_items():
    class Settings(dict):
        __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    settings = Settings(k=2)
    return lambda x: setattr(settings, "y", x * settings.k), lambda: settings.update(k=3), settings.copy


@program
def a_subclass_of_thread_locals():
    class Local(threading.local):
        k = last = 1

    local = Local()
    local.k = 2
    return lambda x: setattr(local, "last", x * local.k), lambda: setattr(local, "k", 3), lambda: local.last


@program
def work_before_an_exception():
    log, limit = [], [0]

    class TooLargeError(ValueError):
        pass

    def function(x):
        x += 1
        log.append(x.sum())
        if not limit[0]:
            error = TooLargeError(f"{x[0]} is too large")
            error.values = x * 2
            raise error from KeyError(limit)

    return function, lambda: limit.insert(0, 1), log.copy


@program
def the_text_of_an_exception():
    items = [1]
    return lambda x: (str(ValueError(items)), repr(KeyError(f"{x[0]}"))), lambda: items.append(2)


@program
def an_import_that_starts_to_work():
    def function(x):
        try:
            import an_optional_module
        except ImportError:
            return x
        return x * an_optional_module.k

    sys.modules.pop("an_optional_module", None)
    return function, lambda: sys.modules.update(an_optional_module=types.SimpleNamespace(k=2))


def test_questions_about_classes_are_asked_again():
    class Switch(type):
        is_on = False

        def __instancecheck__(cls, value):
            return Switch.is_on

    class Anything(metaclass=Switch): ...

    class Base: ...

    @typing.runtime_checkable
    class Steps(typing.Protocol):
        def step(self): ...

    thing, children = Base(), []

    questions = [
        jit(lambda: isinstance(1, Anything | None)),
        jit(lambda: isinstance(thing, Steps)),
        jit(lambda: isinstance(Base(), collections.abc.Sized)),
        jit(lambda: len(Base.__subclasses__())),
    ]

    assert [each() for each in questions] == [False, False, False, 0]
    Switch.is_on, thing.step = True, len
    collections.abc.Sized.register(Base)
    children.append(type("Child", (Base,), {}))
    assert [each() for each in questions] == [True, True, True, 1]


@program
def the_order_of_sets():
    thinned = set(range(100))
    for item in set(range(100)) - {3, 8, 33, 64}:
        thinned.discard(item)
    return lambda x: (list(thinned), list({1, 9, 17, 33, 8, 16}.union({64, 32, 5}))), None


@program
def keys_that_compare_by_value():
    @dataclasses.dataclass(frozen=True)
    class Key:
        name: str

    tables = [{Key("a"): 2, Key("b"): 3}, {Key("b"): 2, Key("a"): 3}]
    return lambda x: x * tables[0][Key("a")], tables.reverse


@program
def a_partial_of_a_partial():
    steps = [functools.partial(np.add, 2), functools.partial(np.multiply, 3)]
    return lambda x: functools.partial(steps[0], x)(), steps.reverse


@program
def the_standard_library():
    start, scale = [datetime.datetime(2020, 1, 31)], contextvars.ContextVar("scale", default=2)
    options = types.SimpleNamespace(k=1)

    def function(x, y=1):
        end = start[0] + datetime.timedelta(days=30)
        text = json.dumps({"end": end.isoformat()})
        names = list(inspect.signature(lambda a, b: 0).parameters)
        return x * scale.get(), json.loads(text), names, types.SimpleNamespace(k=1) == options

    def change():
        start[0], options.k = datetime.datetime(2021, 1, 31), 2
        scale.set(3)

    return function, change


@program
def deleting_an_inherited_attribute():
    thing = type("Thing", (), {"k": 1})()

    def function(x):
        try:
            del thing.k
        except AttributeError:
            return x
        return -x

    return function, lambda: setattr(thing, "k", 2)


@program
def cached_settings_that_are_edited():
    @functools.cache
    def settings():
        return types.SimpleNamespace(rate=0.5)

    return lambda x: x * settings().rate, lambda: setattr(settings(), "rate", 0.5 + 1e-12)


@program
def subclasses_of_dicts():
    class Doubling(collections.OrderedDict):
        def __setitem__(self, key, value):
            super().__setitem__(key, 2 * value)

    class Hiding(dict):
        def __getitem__(self, key):
            return 0

    return lambda x: (dict(Doubling(a=x)), {**Hiding(a=x)}), None


@program
def printing_to_an_object_of_ones_own():
    class Lines(list):
        write = list.append

    def function(x):
        print(np.arange(3) / 7, collections.deque([x[0]], maxlen=2), file=(lines := Lines()))
        return lines

    return function, None


@program
def a_module_that_computes_its_attributes():
    module, asked = types.ModuleType("computing"), []
    module.__getattr__ = lambda name: asked.append(name) or len(name)
    return lambda x: x * module.four, None, lambda: asked.count("four")


@program
def a_table():
    table = pytest.importorskip("pandas").DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0]})

    def function(x):
        for row, (_, again) in zip(table.itertuples(), table.iterrows(), strict=True):
            x = x * row.a + again["b"]
        try:
            return x * table["c"][0]
        except KeyError:
            return x

    return function, lambda: table.insert(0, "c", 5.0)


@program
def the_weights_of_a_module():
    torch = pytest.importorskip("torch")
    layers = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)).double()
    for parameter in layers.parameters():
        parameter.data.fill_(2)

    def function(x):
        for layer in layers:
            x = x @ layer.weight.detach().numpy().T + layer.bias.data.cpu().numpy()
        return x, [each.shape[0] for each in layers.parameters()]

    return function, lambda: layers[0].weight.data.mul_(2)


def test_a_cached_helper_has_our_bits_through_another():
    inner = functools.cache(lambda k: math.exp(k / 7) + (k / 3) ** 0.3)
    outer = functools.cache(lambda k: inner(k) * 2)
    cached = jit(lambda: [(inner(k), outer(k)) for k in range(60)])
    assert cached() == jit(lambda: [(v, v * 2) for v in map(inner.__wrapped__, range(60))])()


def test_a_body_may_be_the_first_to_read_a_cached_property():
    class Grid:
        @functools.cached_property
        def points(self):
            return np.arange(3.0)

    grid = Grid()
    function = jit(lambda x: sb.loop(2, lambda i, u: u + grid.points, x))
    assert function(np.zeros(3)).tolist() == [0, 2, 4]
    grid.points[0] = 5
    assert function(np.zeros(3)).tolist() == [10, 2, 4]


def test_a_lock_keeps_other_threads_out_of_the_whole_call():
    lock, state = threading.Lock(), types.SimpleNamespace(total=np.zeros(1))

    class Witness(io.StringIO):
        def write(self, text):
            held.append(lock.locked())

    @jit
    def add(x):
        with lock:
            state.total = state.total + x
            print(end="", file=witness)

    held, witness = [], Witness()
    threads = [threading.Thread(target=lambda: [add(np.ones(1)) for _ in range(25)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert state.total == 100
    assert held and all(held) and not lock.locked()


def test_records_and_warnings_are_the_users(caplog):
    logger = logging.getLogger("tank")

    def warn():
        warnings.warn("low", stacklevel=2)

    def function(x):
        logger.warning("%r %s %s", types.SimpleNamespace(a="b"), [1, "a"], x)
        logger.error("%(level).1f", {"level": x[0]})
        warn()

    def seen(function):
        caplog.clear()
        with pytest.warns(UserWarning) as caught:
            function(np.ones(2))
        return [(each.getMessage(), each.funcName, each.lineno) for each in caplog.records], caught[0].lineno

    assert seen(jit(function)) == seen(function)


def test_a_silent_logger_may_be_called_from_a_body(caplog):
    logger = logging.getLogger("quiet")
    function = jit(lambda x: sb.loop(2, lambda i, u: logger.debug("%s", u) or u + 1, x))
    assert function(1.0) == 3
    with caplog.at_level(logging.DEBUG, "quiet"), pytest.raises(sb.CompileError, match="logs"):
        function(1.0)


def test_equal_arguments_share_a_trace():
    function = jit(lambda x, part, names, day: x[part] * len(names) * day.month)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(10):
            assert function(np.ones(3), slice(1, 2), frozenset("ab"), datetime.date(2020, 3, 1)) == 6


def test_what_cannot_be_timed_or_seen_is_refused():
    settings = {"k": 1}
    view = types.MappingProxyType(settings)

    class Noisy:
        def __del__(self): ...

    def scaled():
        try:
            yield
        finally:
            settings["k"] = 2

    refused = {
        "__del__": lambda x: Noisy() and x,
        "left unfinished": lambda x: next(scaled()),
        "just stored": lambda x: settings.update(k=3) or view["k"],
        "now": lambda x: datetime.datetime.now(),
    }
    for why, function in refused.items():
        with pytest.raises(sb.CompileError, match=why):
            jit(function)(1.0)
    assert settings == {"k": 1}


def test_tracing_does_not_import_logging():
    script = "import sys, samebits.tracing; print('logging' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
