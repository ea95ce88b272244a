"""A jitted function does what Python would at every call, or it raises on the user's line."""

import contextlib
import functools
import gc
import itertools
import math
import os
import subprocess
import sys
import time
import traceback
import types
import weakref

import numpy as np
import pytest
import scipy.special
import scipy.stats
from tracing import stateful_programs

import samebits as sb

X = np.arange(1.0, 4.0)


@pytest.fixture(autouse=True)
def _on_the_reference():
    with sb.device("reference"):
        yield


@pytest.mark.filterwarnings("ignore:.*was traced")
@pytest.mark.parametrize("seed", [*range(60), 1455, 1833, 2349])
def test_random_programs_with_state(seed):
    stateful_programs.compare(seed)


def counting():
    yield from itertools.count()


@pytest.mark.parametrize(
    ("outer", "use", "words"),
    [
        (iter([1.0, 2.0]), lambda it: next(it), "taken only once"),
        (counting(), lambda it: next(zip(it, "a", strict=False))[0], "taken only once"),
        (itertools.count(), lambda it: it.__next__(), "taken only once"),
        (np.random.RandomState(0), lambda rng: rng.rand(), "draw only once"),
        (np.random.default_rng(0).normal, lambda draw: draw(), "draw only once"),
        (scipy.stats.norm(), lambda law: law.rvs(), "scipy|draw"),
        (scipy.stats.norm, lambda law: law.pdf(0.5), "scipy|draw"),
        (time, lambda module: module.time(), "time.time"),
        (scipy.special, lambda module: module.zeta(3.0), "zeta"),
        (X.astype(np.longdouble), lambda wide: abs(wide * wide), "host's libraries"),
        (np.longdouble(3), lambda wide: float(1 / wide), "longdouble"),
        (np.poly1d([1.0, 2.0]), lambda p: p.roots, "poly1d"),
        (__file__, lambda path: len(open(path).read()), "open"),
        (np.ones(1), lambda a: setattr(a, "shape", (1, 1)), "an array's `shape`"),
        ("1", lambda text: eval(text), "eval"),
    ],
)
def test_what_cannot_be_followed_is_refused_and_no_handler_sees_that(outer, use, words):
    def function(x):
        try:
            with contextlib.suppress(BaseException):
                x *= use(outer)
        except BaseException:
            pass

    with pytest.raises(sb.CompileError, match=words) as caught:
        sb.jit(function)(x := X.copy())
    assert caught.value.where[:2] == (__file__, use.__code__.co_firstlineno) and caught.value.fix
    assert (x == X).all()


def test_a_data_frame_is_read_at_each_call_and_computes_nothing():
    frame = pytest.importorskip("pandas").DataFrame({"a": X, "b": -X})
    read = sb.jit(lambda x: x * np.exp(frame["a"].to_numpy()) + frame.b.values + frame.loc[1, "b"])
    own = sb.jit(lambda x, a, b: x * np.exp(a) + b + b[1])
    for scale in (1.0, 0.3):
        frame *= scale
        assert read(X).tobytes() == own(X, frame.a.to_numpy(), frame.b.to_numpy()).tobytes()
    for function in (lambda x: x * frame.a.median(), lambda x: x * (frame**0.3).a.values):
        with pytest.raises(sb.CompileError, match="host's library"):
            sb.jit(function)(X)


def test_parts_of_arrays_of_other_types_are_read_at_each_call():
    z, records = X + 2j, np.zeros(3, "f8,i4")

    @sb.jit
    def function(x):
        records["f0"][:] += x
        return x * z.real + z.imag

    for step in (1, 2):
        z *= 2
        assert function(X).tolist() == (X * z.real + z.imag).tolist()
        assert records["f0"].tolist() == (step * X).tolist()


def test_torch_computes_nothing():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(3, 3)
    for function in (lambda x: layer(x), lambda x: layer.weight.exp(), lambda x: x + torch.rand(3).numpy()):
        with pytest.raises(sb.CompileError):
            sb.jit(function)(X)


def test_reloaded_code_and_patched_modules_are_noticed(monkeypatch):
    module = types.ModuleType("physics")
    function = sb.jit(lambda x: module.law(x) * math.pi)
    for source, pi in (("x + 1", 3.0), ("x - 1", 3.0), ("x - 1", 4.0)):
        exec(f"def law(x): return {source}", vars(module))
        monkeypatch.setattr(math, "pi", pi)
        assert function(X).tolist() == (module.law(X) * pi).tolist()


def test_whether_two_arguments_are_one_is_noticed():
    def function(a, b, x, y):
        a.append(1)
        return len(b), x is y

    jitted = sb.jit(function)
    for is_one in (False, True, False):
        a = []
        assert jitted(a, a if is_one else [], X, X if is_one else X.copy()) == (is_one, is_one)


# Exceptions


@pytest.mark.parametrize(
    ("function", "value", "error"),
    [
        (lambda v: 1 / v, 0.0, ZeroDivisionError),
        (lambda v: 1 % int(v), 0.5, ZeroDivisionError),
        (lambda v: divmod(2.0, v), -0.0, ZeroDivisionError),
        (lambda v: v**-1, 0.0, sb.Error),
        (lambda v: v**0.3, -1.0, sb.Error),
        (lambda v: v**2, 1e200, sb.Error),
        (lambda v: int(v), math.nan, ValueError),
        (lambda v: round(v), math.inf, sb.Error),
        (lambda v: math.floor(v), 1e19, sb.Error),
        (lambda v: int(v) * 4, 2.0**61, OverflowError),
        (lambda v: int(v) + int(v), 2.0**62, OverflowError),
        (lambda v: -int(v), -(2.0**63), OverflowError),
        (lambda v: 1 << int(v), 63.0, OverflowError),
        (lambda v: 8 >> int(v), -1.0, ValueError),
        (lambda v: int(v) ** 3, 3e6, OverflowError),
        (lambda v: math.sqrt(v), -1.0, ValueError),
        (lambda v: math.log(v), 0.0, ValueError),
        (lambda v: math.acos(v), 1.5, ValueError),
        (lambda v: math.sin(v), math.inf, ValueError),
        (lambda v: math.exp(v), 710.0, OverflowError),
        (lambda v: math.fmod(1, v), 0.0, ValueError),
    ],
)
def test_where_python_raises_or_leaves_i64_the_call_raises(function, value, error, device):
    jitted = sb.jit(function, device=device)
    assert jitted(1.0) == pytest.approx(function(1.0), rel=1e-15)
    with pytest.raises(error) as caught:
        jitted(value)
    assert isinstance(caught.value, sb.Error)
    assert caught.value.where[:2] == (__file__, function.__code__.co_firstlineno)


@pytest.mark.parametrize("name", "exp exp2 expm1 sinh cosh log log1p log2 sqrt asin acosh atanh tan".split())
def test_math_raises_for_just_the_numbers_that_python_does(name):
    function, edges = getattr(math, name), [0, 1, 709.782712893384, 710.4758600739439, 1024, math.inf]
    jitted = sb.jit(lambda v: function(v))
    near = [math.nextafter(edge, toward) for edge in edges for toward in (-math.inf, edge, math.inf)]
    for value in (*near, *(-each for each in near), math.nan):
        try:
            wanted = function(value)
        except (ValueError, OverflowError) as error:
            with pytest.raises(type(error)):
                jitted(value)
        else:
            assert jitted(value) == pytest.approx(wanted, rel=1e-15, nan_ok=True)


def test_round_is_pythons():
    rng = np.random.default_rng(0)
    ties = (rng.integers(-(10**6), 10**6, 2000) + 0.5) / 10.0 ** rng.integers(0, 6, 2000)
    values = np.concatenate(
        [ties, rng.normal(size=500) * 10.0 ** rng.integers(-20, 20, 500), [2.675, -0.001]]
    )
    for digits in (0, 2, 5, 15):
        got = sb.vmap(lambda v, digits=digits: round(float(v), digits))(values)
        assert got.tobytes() == np.array([round(v, digits) for v in values.tolist()]).tobytes()


def test_numpy_may_not_be_set_to_raise():
    def inside(x):
        with np.errstate(divide="raise"):
            return 1 / x

    plain = sb.jit(lambda x: 1 / x)
    plain(X)
    with np.errstate(all="ignore"):
        plain(X)
    with pytest.raises(sb.CompileError, match="set to raise"), np.errstate(all="raise"):
        plain(X)
    for function in (inside, np.errstate(all="raise")(lambda x: 1 / x)):
        with pytest.raises(sb.CompileError, match="set to raise"):
            sb.jit(function)(X)
    assert sb.jit(np.errstate(all="ignore")(lambda x: 1 / x))(X)[0] == 1


def test_an_exception_has_the_users_frames():
    state = {"calls": 0}

    def helper(x):
        return {}["missing"]

    def function(x):
        state["calls"] += 1
        return helper(x)

    with pytest.raises(KeyError) as caught:
        sb.jit(function)(X)
    lines = [(each.name, each.line) for each in traceback.extract_tb(caught.tb)[-2:]]
    assert lines == [("function", "return helper(x)"), ("helper", 'return {}["missing"]')]
    assert state == {"calls": 1}


def test_an_exception_from_a_side_that_may_not_run_cannot_be_caught():
    def function(x):
        try:
            return sb.cond(x[0] > 0, lambda: x, lambda: [][0])
        except IndexError:
            return -x

    with pytest.raises(sb.CompileError, match="may never run raises IndexError"):
        sb.jit(function)(X)


def test_a_body_may_not_change_what_is_older_than_it():
    def function(x, change):
        count, items, ticks = 0, [], iter(range(9))

        def add():
            nonlocal count
            count += 1

        actions = [add, lambda: items.append(1), lambda: next(ticks), lambda: print(1), lambda: [].append(1)]
        return sb.loop(3, lambda i, a: (actions[change](), a + 1)[1], x)

    for change in range(4):
        with pytest.raises(sb.CompileError, match="from inside a body"):
            sb.jit(function)(X, change)
    assert sb.jit(function)(X, 4)[0] == 4


# Bits


HOST = """
import functools, math, numpy as np, samebits as sb
steps = [k / 97 for k in range(1, 1500)]
table = functools.cache(lambda n: np.exp(-np.arange(n, dtype=np.float32) / np.float32(1000)))
print(sb.fingerprint(sb.jit(lambda: (
    table(20000), list(map(math.exp, steps)), [math.sin(v) + math.log(v, 3) + v ** 0.3 for v in steps],
    [np.float32(v) ** 0.3 for v in steps[:20]],
))()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it asks glibc for its older code")
def test_no_bit_of_a_constant_comes_from_the_host():
    older = {
        "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-FMA,-AVX2",
        "NPY_DISABLE_CPU_FEATURES": "X86_V3 X86_V4 AVX2",
    }
    new, old = (
        subprocess.check_output([sys.executable, "-W", "ignore", "-c", HOST], env=os.environ | more)
        for more in ({}, older)
    )
    assert new == old


def test_a_constant_has_the_bits_of_a_run_time_value():
    def function(v):
        return (
            math.exp(v),
            math.log10(v),
            math.atan2(v, 2),
            math.hypot(v, 1, 2),
            v**0.3,
            math.pow(2, v),
            math.erf(v),
        )

    run_time = sb.jit(function)
    for value in np.random.default_rng(0).uniform(0.1, 9, 20).tolist():
        assert sb.jit(functools.partial(function, value))() == run_time(value)


def test_a_power_of_literals_is_ours_too():
    def literals():
        return 5.3**2.3, [1, 5.3**2.3, 3], -(2 * 5.3**2.3)

    power = sb.jit(lambda base, exponent: base**exponent)(5.3, 2.3)  # glibc's differs in the last bit
    assert sb.jit(literals)() == (power, [1, power, 3], -2 * power)


def test_exact_powers_and_logarithms_stay_exact():
    def function():
        powers = [(10.0**k, 10**-k, math.log10(10**k), math.log2(2**k), math.pow(2, k)) for k in range(1, 23)]
        return powers, (-2.0) ** -3, math.hypot(3, 4), 9**0.5

    assert sb.jit(function)() == function()


def test_a_cached_helper_that_is_out_of_date_is_refused():
    options = {"scale": 1.0}
    table = functools.cache(lambda: np.ones(3) * options["scale"])
    function = sb.jit(lambda x: x * table())
    assert function(X).tolist() == X.tolist()
    options["scale"] = 2.0
    with pytest.raises(sb.CompileError, match="cache_clear"):
        function(X)
    table.cache_clear()
    assert function(X).tolist() == (2 * X).tolist()


# Memory, plans and kernels


class Sample:
    def __init__(self):
        self.w, self.parts = np.ones(3), [np.ones(3)]

    def total(self):
        return self.w + self.parts[0]


@pytest.mark.parametrize(
    "use", [lambda s: s, lambda s: {"a": [s]}, lambda s: s.total, lambda s: lambda: s.total()]
)
def test_a_trace_keeps_no_argument_alive_and_serves_another_like_it(use, device):
    def function(given, x):
        x += 1
        return given() if callable(given) else (given if isinstance(given, Sample) else given["a"][0]).total()

    jitted = sb.jit(function, device=device)
    for _ in range(3):
        sample, x = Sample(), np.ones(3)
        assert jitted(use(sample), x).tolist() == [2, 2, 2]
        alive = list(map(weakref.ref, (sample, sample.w, sample.parts[0], x)))
        del sample, x
        if any(each() is not None for each in alive):  # a collection takes a second late in the suite
            gc.collect()
        assert [each() for each in alive] == [None] * 4
    assert jitted._variants.traces == 1


def test_a_plan_refuses_what_its_runs_could_not_repeat():
    options, log, x = {"step": 1.0}, [], sb.zeros(1)
    with sb.record() as plan:
        sb.jit(lambda x: x.__iadd__(options["step"]))(x)
    plan.run(times=2)
    options["step"] = 2.0
    with pytest.raises(sb.LaunchError, match="has changed since"):
        plan.run()
    with pytest.raises(sb.CompileError, match="could not repeat"), sb.record():
        sb.jit(lambda x: log.append(1))(x)
    assert x.item() == 2


def test_a_kernel_does_not_miss_what_the_function_has_just_assigned():
    options = types.SimpleNamespace(step=1.0)

    @sb.kernel
    def advance(x):
        x[0] += options.step

    def function(x):
        options.step = 5.0
        advance.launch(x, threads=1)

    with pytest.raises(sb.CompileError, match="has just changed"):
        sb.jit(function)(np.zeros(1))


def test_a_kernel_may_be_defined_in_the_function():
    weights = [1.0, 2.0]

    def function(x):
        own = weights

        @sb.kernel(bounds="zero")
        def advance(x):
            x[0] += len(own) * own[1]

        advance.launch(x, threads=1)
        return x[0]

    jitted = sb.jit(function)
    assert jitted(np.zeros(1)) == 4
    weights.append(0.0)
    assert jitted(np.zeros(1)) == 6
