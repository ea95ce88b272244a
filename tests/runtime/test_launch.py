import copy
import enum
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import samebits as sb
from samebits.runtime import kernel as kernel_module
from samebits.runtime.launch import intercept, submit


@sb.kernel
def scale(x, out, factor=2):
    i = sb.global_id()
    out[i] = x[i] * factor


@sb.kernel
def put(out, value):
    out[0] = value


@sb.kernel
def double_2d(x):
    i, j = sb.global_id()
    x[i, j] *= 2


@sb.kernel
def count(total):
    sb.atomic_add(total, 0, 1)


@sb.kernel
def through_shared(x):
    tile = sb.shared(sb.group_size(), sb.f64)
    tile[sb.local_id()] = 1.0
    x[sb.global_id()] = tile[sb.local_id()]


def unaligned(values):
    array = np.ndarray(values.shape, values.dtype, np.zeros(values.nbytes + 1, np.uint8), 1)
    array[...] = values
    return array


@pytest.mark.parametrize(
    "select",
    [
        lambda a: a,
        lambda a: a.T,
        lambda a: a[::-1, ::-1],
        lambda a: a[1:-1, 2::3],
        lambda a: a[::4, 5:6],
        lambda a: a[3:3],
    ],
)
@pytest.mark.parametrize("make", [np.array, unaligned])
def test_only_the_elements_of_a_numpy_view_change(device, make, select):
    expected = np.arange(9 * 11, dtype=np.float32).reshape(9, 11)
    actual = make(expected)
    select(expected)[...] *= 2
    double_2d.launch(select(actual), threads=select(actual).shape, device=device)
    assert_array_equal(actual, expected)


def test_overlapping_arguments_alias(device):
    @sb.kernel
    def relay(a, b, seen):
        a[2] = 7
        seen[0] = b[0]
        b[1] = 9

    whole, seen = np.zeros(8, np.int32), np.zeros(1, np.int32)
    relay.launch(whole[:4], whole[2::3], seen, threads=1, device=device)
    assert (seen[0], whole.tolist()) == (7, [0, 0, 7, 0, 0, 9, 0, 0])


def test_broadcast_zero_dimensional_and_mapped_arrays(device, tmp_path):
    @sb.kernel
    def add(x, offset, out):
        out[sb.global_id()] = x[sb.global_id()] + offset[()]

    out = np.memmap(tmp_path / "out", np.float64, "w+", shape=5)
    add.launch(np.broadcast_to(2.0, 5), np.array(0.5), out, threads=5, device=device)
    assert_array_equal(np.fromfile(tmp_path / "out"), [2.5] * 5)


def test_a_repeated_launch_notices_each_change(device):
    source = np.arange(24.0)
    for _ in range(2):
        for x in (source[:8], source[1:9], source[::3], source[:8].astype(np.float32), source[:5]):
            for factor in (3, 0.1, 2**40, np.float32(0.1), np.int8(-3), True):
                for wrap in (np.asarray, lambda a: sb.asarray(a, device=device)):
                    out = np.zeros(8)
                    target = wrap(out)
                    scale.launch(wrap(x), target, factor, threads=len(x), device=device)
                    assert_array_equal(np.asarray(target)[: len(x)], x * factor)


def test_a_repeated_launch_takes_the_warm_path(device, monkeypatch):
    out = sb.zeros(1, device=device)
    put.launch(out, 1.0, threads=1)
    monkeypatch.setattr(kernel_module, "Flattened", None)
    other = sb.zeros(1, device=device)
    put.launch(other, 2.0, threads=1)
    assert (out.item(), other.item()) == (1.0, 2.0)


def test_scalars_arrive_exactly(device):
    class Level(enum.IntEnum):
        HIGH = 3

    cases = [(1, sb.i64), (-(2**63), sb.i64), (Level.HIGH, sb.i64), (np.uint64(2**64 - 1), sb.u64)]
    cases += [(-0.0, sb.f64), (np.float16(0.1), sb.f16), (sb.bf16(1.5), sb.bf16), (np.True_, bool)]
    for value, dtype in cases * 2:
        out = np.zeros(1, dtype)
        put.launch(out, value, threads=1, device=device)
        assert out.tobytes() == np.array(value, dtype).tobytes()


def test_keywords_defaults_tuples_and_constants(device):
    class Pair(NamedTuple):
        values: object
        weights: tuple

    @sb.kernel
    def mix(out, pair, power: sb.Const = 2, extra=None):
        total = pair.values[0] ** power * pair.weights[0] + pair.weights[1]
        if extra is not None:
            total += extra
        out[0] = total

    out, pair = np.zeros(1), Pair(np.array([3.0]), (2, 0.5))
    for _ in range(2):
        for keywords, expected in [({}, 18.5), ({"power": 3}, 54.5), ({"extra": 1.0, "power": 1}, 7.5)]:
            mix.launch(out, pair=pair, **keywords, threads=1, device=device)
            assert out[0] == expected


def test_rebinding_a_capture_takes_effect(device):
    @sb.kernel
    def store(out):
        out[0] = captured

    out = sb.zeros(1, device=device)
    for captured in (1.0, 1.0, 2.0, 1.0):
        store.launch(out, threads=1)
        assert out.item() == captured


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ({"threads": 0}, 0),
        ({"threads": (3, 0)}, 0),
        ({"threads": np.int64(300)}, 300),
        ({"threads": [3, 5]}, 15),
        ({"groups": 2}, 512),
        ({"groups": (1, 2)}, 512),
        ({"groups": (2, 1, 1), "group_size": (1, 2, 3)}, 12),
    ],
)
def test_sizes(device, sizes, expected):
    total = sb.zeros(1, sb.i32, device=device)
    count.launch(total, **sizes)
    count.launch(total, **sizes)
    assert total.item() == 2 * expected


X = np.zeros(4)
READ_ONLY = np.frombuffer(bytes(32))


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((X,), {}, "kernel `scale` takes 3 arguments, but got 1: nothing for `out`"),
        ((X, X, 1, 2), {}, "kernel `scale` takes 3 arguments, but got 4"),
        ((X, X), {"x": X}, "kernel `scale` got `x` twice"),
        ((X, X), {"blocks": 1}, "kernel `scale` has no parameter `blocks`"),
        (([1.0], X), {}, "argument `x` is a `list`"),
        ((X, X, (1, "a")), {}, "argument `factor[1]` is a `str`"),
        ((X, X, b""), {}, "argument `factor` is a `bytes`"),
        ((X, X, 2**63), {}, "argument `factor` is a Python int that does not fit an i64"),
        ((X.astype(X.dtype.newbyteorder()), X), {}, "argument `x` is byte-swapped"),
        ((np.ma.array(X), X), {}, "argument `x` is a masked array"),
        ((X.astype(object), X), {}, "argument `x` has dtype object"),
        ((X, READ_ONLY), {}, "kernel `scale` writes to `out`, which is read-only"),
        ((X, np.broadcast_arrays(np.zeros(1), X)[0]), {}, "writes to `out`, which is a broadcast view"),
        ((X, X), {"threads": None}, "a launch needs `threads=` or `groups=`"),
        ((X, X), {"groups": 1}, "but not both"),
        ((X, X), {"threads": -1}, "threads=-1 is not valid"),
        ((X, X), {"threads": 4.0}, "threads=4.0 is not valid"),
        ((X, X), {"threads": (4.0,)}, "threads=(4.0,) is not valid"),
        ((X, X), {"threads": True}, "threads=True is not valid"),
        ((X, X), {"threads": X}, "is not valid"),
        ((X, X), {"threads": (1, 1, 1, 1)}, "threads=(1, 1, 1, 1) is not valid"),
        ((X, X), {"threads": (2**31, 2**31)}, "fewer than 2**62 threads"),
        ((X, X), {"group_size": 0}, "group_size=0 is not valid"),
        ((X, X), {"group_size": 1025}, "more than the 1024 threads"),
        ((X, X), {"group_size": (2, 2)}, "threads=4 is 1-D, but group_size=(2, 2) is 2-D"),
    ],
)
def test_bad_launches_are_refused_on_the_callers_line(args, options, message):
    for threads in (4, (4,), 1):  # a like launch that went well must not let it through
        scale.launch(X, X, threads=threads, device="reference")
    with pytest.raises(sb.LaunchError) as raised:
        scale.launch(*args, **{"threads": 4, "device": "reference"} | options)
    assert message in raised.value.why
    assert raised.value.where.text().startswith("scale.launch(*args")
    assert raised.value.fix


def test_what_no_device_could_run_is_refused(device):
    with pytest.raises(sb.LaunchError, match="atomics on `total`, whose elements are not aligned"):
        count.launch(unaligned(np.zeros(1, np.int32)), threads=1, device=device)
    with pytest.raises(sb.LaunchError, match=r"groups=sb\.cdiv\(300, 256\)"):
        through_shared.launch(np.zeros(300), threads=300, device=device)


def test_a_kernel_is_not_called():
    with pytest.raises(sb.LaunchError, match=r"scale\.launch\("):
        scale(X, X)
    with pytest.raises(sb.CompileError, match="bounds='clamp' is not valid"):
        sb.kernel(bounds="clamp")


def test_a_fault_names_its_launch_and_keeps_the_other_stores(device):
    out = np.zeros(4)
    with pytest.raises(sb.BoundsError) as raised:
        line = sys._getframe().f_lineno + 1
        scale.launch(np.ones(5), out, threads=5, device=device)
    assert raised.value.notes[0][1][:2] == (__file__, line)
    assert_array_equal(out, [2] * 4)
    sb.synchronize()


def test_print_warns_once_off_the_reference(device, capsys):
    @sb.kernel
    def chatty(value):
        print(value)

    with warnings.catch_warnings(record=True, action="always") as caught:
        for value in (1, 1, 2.5):
            chatty.launch(value, threads=1, device=device)
    expected = ("1\n1\n2.5\n", []) if device == "reference" else ("", [__file__])
    assert (capsys.readouterr().out, [warning.filename for warning in caught]) == expected


def test_handlers_nest_and_see_warm_launches(device):
    out, seen = sb.zeros(1, device=device), []

    def pass_on(launch):
        seen.append("inner")
        submit(launch)

    put.launch(out, 1.0, threads=1)
    with intercept(seen.append), intercept(pass_on):
        put.launch(out, 2.0, threads=1)
        out[...] = 3
    assert out.item() == 1.0
    assert seen[::2] == ["inner", "inner"]
    assert (seen[1].kernel, seen[1].geometry.threads, seen[1].arguments[1]) == (put, (1,), 2.0)
    for launch, expected in zip(seen[1::2], (2.0, 3.0), strict=True):
        submit(launch)
        assert out.item() == expected


def test_python_threads_launch_at_once(device):
    def work(threads):
        total = sb.zeros(1, sb.i64, device=device)
        for _ in range(20):
            count.launch(total, threads=threads)
        return total.item()

    sizes = [1, 700, 5000, 1] * 2
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, sizes)) == [20 * size for size in sizes]


def test_kernels_pickle_by_reference():
    assert pickle.loads(pickle.dumps(scale)) is copy.deepcopy(scale) is scale


@pytest.mark.parametrize(
    ("options", "marker"),
    [
        ({"form": "ir"}, "kernel 'scale'"),
        ({"form": "llvm"}, "fmul"),
        ({"form": "llvm", "device": "cuda"}, "nvptx"),
        ({"form": "asm"}, ".globl"),
        ({"form": "ptx"}, "mul.rn.f64"),
    ],
)
def test_source_needs_no_gpu_and_runs_nothing(options, marker):
    out = np.zeros(4)
    assert marker in scale.source(np.ones(4), out, 0.3, threads=4, **options)
    assert not out.any()


def test_source_refuses_an_unknown_form():
    with pytest.raises(sb.LaunchError, match="form='sass' is not valid"):
        scale.source(X, X, threads=4, form="sass")


def test_source_is_the_code_that_runs(monkeypatch):
    """A CPU chooses private copies of a histogram only when it sees the launch's sizes."""
    from samebits.backends.cpu import compiler

    @sb.kernel
    def tally(x, counts):
        sb.atomic_add(counts, x[sb.global_id()], 1)

    def spy(module, *_):
        modules.append(module)
        raise InterruptedError

    modules, arguments = [], (np.zeros(1 << 16, np.uint8), np.zeros(256, np.int32))
    monkeypatch.setenv("SAMEBITS_CACHE_SIZE", "0")
    monkeypatch.setattr(compiler, "translate", spy)
    for call in (tally.launch, lambda *args, **sizes: tally.source(*args, **sizes, form="asm")):
        for threads in (1 << 16, 8):
            with pytest.raises(InterruptedError):
                call(*arguments, threads=threads)
    assert modules[:2] == modules[2:] and modules[0] != modules[1]


def test_an_8_bit_float_is_not_taken_for_a_structured_dtype():
    with pytest.raises(sb.LaunchError, match=r"fix: convert it with `\.astype`"):
        scale.launch(X.astype(ml_dtypes.float8_e4m3fn), X, threads=1)
