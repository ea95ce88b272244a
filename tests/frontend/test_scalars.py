"""Promotion and the operators, against NumPy and Python."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from frontend.snippets import kernel_of, run

import samebits as sb

INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
I64_MAX = 2**63 - 1


def edges(dtype):
    limits = np.iinfo(dtype)
    numbers = {limits.min, limits.min + 1, -3, -1, 0, 1, 2, 7, 8, 31, 64, 257, limits.max - 1, limits.max}
    return np.array(sorted(n for n in numbers if limits.min <= n <= limits.max), dtype)


def over_pairs(expressions, left, right, dtype):
    """Each expression of `a` and `b`, for every pair of edge values."""
    a, b = (grid.ravel() for grid in np.meshgrid(edges(left), edges(right)))
    stores = "\n".join(f"out[{k}, i] = {text}" for k, text in enumerate(expressions))
    out = np.zeros((len(expressions), len(a)), dtype)
    kernel = kernel_of("x, y, out", f"i = sb.global_id()\na, b = x[i], y[i]\n{stores}")
    kernel.launch(a, b, out, threads=len(a), device="reference")
    return a, b, out


@pytest.mark.parametrize(("left", "right"), list(itertools.product(INTEGERS, INTEGERS)))
def test_integer_operators_follow_numpy(left, right):
    comparisons = [f"a {symbol} b" for symbol in ("<", "<=", ">", ">=", "==", "!=")]
    a, b, out = over_pairs(comparisons, left, right, bool)
    for text, row in zip(comparisons, out, strict=True):
        assert row.tolist() == eval(text, {"a": a.astype(object), "b": b.astype(object)}).tolist(), text

    if np.result_type(left, right).kind == "f":
        with pytest.raises(sb.CompileError, match="no integer type holds both u64 and i"):
            over_pairs(["a + b"], left, right, np.int64)
        return
    texts = [f"a {symbol} b" for symbol in ("+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>")]
    texts += ["np.minimum(a, b)", "np.fmod(a, b)", "-a", "~a", "abs(a)", "a ** 3"]
    a, b, out = over_pairs(texts, left, right, np.int64)
    with np.errstate(all="ignore"):
        for text, row in zip(texts, out, strict=True):
            assert row.tolist() == eval(text, {"np": np, "a": a, "b": b}).astype(np.int64).tolist(), text


@pytest.mark.parametrize(
    ("shifted", "count"), [(np.uint64, np.int8), (np.uint64, np.int64), (np.int8, np.uint64)]
)
def test_shifts_mix_u64_and_signed(shifted, count):
    a, b, out = over_pairs(["a << b", "a >> b"], shifted, count, shifted)
    width = 8 * a.itemsize
    counts = [n if 0 <= n < width else width for n in b.tolist()]
    assert out[1].tolist() == [x >> n for x, n in zip(a.tolist(), counts, strict=True)]
    assert [x % 2**width for x in out[0].tolist()] == [
        (x << n) % 2**width for x, n in zip(a.tolist(), counts, strict=True)
    ]


def test_a_weak_shift_count_is_not_narrowed():
    body = "for k in range(255, 259):\n    out[k - 255] = v << k\nout[4] = v << 256\nout[5] = v >> -256"
    assert run(body, size=6, v=np.uint8(3)) == [0] * 6


VALUES = {
    "b": True,
    "n": 3,
    "w": 0.5,
    "i8": np.int8(3),
    "u8": np.uint8(3),
    "u64": np.uint64(3),
    "f16": np.float16(3),
    "f32": np.float32(3),
    "f64": np.float64(3),
}


@pytest.mark.parametrize(
    ("expression", "label"),
    [
        ("i8 + 1", "i8"),
        ("i8 + n", "i64"),
        ("i8 + u8", "i16"),
        ("b + 1", "i64"),
        ("b + b", "i64"),
        ("b & b", "bool"),
        ("b * u8", "u8"),
        ("f32 * w", "f32"),
        ("f32 * n", "f32"),
        ("f32 * u64", "f32"),
        ("f32 * f64", "f64"),
        ("n * w * f32", "f32"),
        ("u64 / n * f32", "f32"),
        ("n ** -2 * f32", "f32"),
        ("float(f64) * f32", "f32"),
        ("int(f32) + u8", "i64"),
        ("f16 + f16", "f32"),
        ("f16 * w", "f32"),
        ("-f16", "f16"),
        ("f16 if b else f16", "f16"),
        ("f32 if b else 0", "f32"),
        ("u8 or 1", "u8"),
        ("math.floor(f32)", "i64"),
        ("np.floor(f32)", "f32"),
        ("round(f32)", "i64"),
        ("math.sqrt(f32)", "f32"),
        ("np.sqrt(n) * f32", "f32"),
        ("max(u8, 1, i8)", "i16"),
        ("sb.rotl(u8, n)", "u8"),
        ("sb.group_reduce(b)", "i64"),
        ("sb.group_reduce(b, 'or')", "bool"),
    ],
)
def test_result_type(expression, label):
    expected = bool if label == "bool" else getattr(sb, label)
    assert run(f"out[0] = ({expression}).dtype == T", T=expected, **VALUES) == [1]


@pytest.mark.parametrize(
    "expression",
    [
        "-7 // 2",
        "-7 % 2",
        "7 % -2",
        "-7.5 // 2",
        "-7.5 % 2",
        "2**10 - 3 * 5",
        "10**20 / 10**18",
        "1 / 2**64",
        "2**-3",
        "2.0**0.5",
        "(2**64 - 1) >> 60",
        "round(2.5) + round(3.5) + round(-0.5)",
        "math.ceil(-2.5) + math.trunc(-2.5) + math.floor(-2.5)",
        "math.fmod(-7.5, 2)",
        "math.copysign(3, -0.0)",
        "0 or 2.5",
        "3 and 0",
        "1 < 2 < 2",
        "3 in (1, 3) and 2 not in (1, 3)",
        "(1, 2) == (1, 2.0)",
        "min((4, 2, 3)) + max(4, 2.5)",
        "sum(k * k for k in range(5) if k != 2)",
        "divmod(-7, 2)[0]",
        "float('-inf')",
        "math.pi + np.e",
        "True + True",
        "sb.cdiv(7, 2) + sb.cdiv(-7, 2) * 10 + sb.cdiv((8, 9), 4)[1] * 100",
    ],
)
def test_constants_fold_as_in_python(expression):
    assert run(f"out[0] = {expression}", np.float64) == [eval(expression, {"math": math, "np": np, "sb": sb})]


@pytest.mark.parametrize(
    ("a", "symbol", "b", "expected"),
    [(7, "//", 0, 0), (7, "%", 0, 0), (-(2**63), "//", -1, -(2**63)), (1, "<<", 64, 0), (-8, ">>", -1, -1)],
)
def test_folding_agrees_with_run_time(a, symbol, b, expected):
    assert run(f"out[0] = A {symbol} B\nout[1] = a {symbol} b", size=2, A=a, B=b, a=a, b=b) == [expected] * 2


def test_unrolling_changes_no_value():
    body = "h = 1\nfor k in {}:\n    h = h * 6364136223846793005 + k\nout[0] = h >> 33"
    assert run(body.format("sb.unroll(range(90))")) == run(body.format("range(90)")) != [0]


def test_u64_literals():
    body = """
    h = 0xCBF29CE484222325
    for k in range(len(data)):
        h *= 0x100000001B3
        h ^= data[k]
    out[0] = h & (2**64 - 1) | 1 << 63
    """
    expected = 0xCBF29CE484222325
    for byte in b"samebits":
        expected = expected * 0x100000001B3 % 2**64 ^ byte
    assert run(body, np.uint64, data=np.array(list(b"samebits"), np.uint64)) == [expected | 1 << 63]


def test_integers_compare_exactly_with_literals_of_any_size():
    body = "out[0], out[1], out[2], out[3] = v < 300, v > -1, v == 256 + 200, 2**70 <= v"
    assert run(body, size=4, v=np.uint8(200)) == [1, 1, 0, 0]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_weak_value_is_rounded_once(sign):
    just_past_a_tie = sign * (2**80 + 2**56 + 1)  # through f64, it would land on the tie
    assert run("out[0] = N", np.float32, N=just_past_a_tie) == [sign * (2**80 + 2**57)]
    assert run("out[0] = v * (0.1 + 0.2)", np.float32, v=np.float32(3)) == [np.float32(3) * (0.1 + 0.2)]


def test_a_parameter_can_be_replaced_by_a_cast():
    assert run("n = sb.u8(n)\nn *= 2\nout[0] = n", n=200) == [144]


@pytest.mark.parametrize("exponent", [0, 1, 2, 5, 13, -1, -6])
def test_constant_powers_square_and_multiply_from_the_top_bit(exponent):
    base = np.float32(1.1)
    expected = base if exponent else np.float32(1)
    for bit in bin(abs(exponent))[3:]:
        expected = expected * expected * base if bit == "1" else expected * expected
    assert run("out[0] = v ** N", np.float64, v=base, N=exponent) == [
        1 / expected if exponent < 0 else expected
    ]


def test_run_time_integer_powers():
    assert run("for k in range(50):\n    out[k] = v ** k", np.uint32, 50, v=np.uint32(3)) == [
        pow(3, k, 2**32) for k in range(50)
    ]
    with pytest.raises(sb.LaunchError, match="negative power"):
        run("out[0] = 2 ** n", n=-1)


@pytest.mark.parametrize("expression", ["sb.f32(v)", "v ** 1", "v + 0", "v", "-(-v)", "v if v else v"])
def test_only_moves_keep_a_nan_payload(expression):
    payload = 0x7FC01234
    moves = expression in ("v", "-(-v)", "v if v else v")
    body = f"v = sb.bitcast(bits, sb.f32)\nout[0] = sb.bitcast({expression}, sb.u32)"
    assert run(body, bits=np.uint32(payload)) == [payload if moves else 0x7FC00000]


def test_half_floats_move_as_bits_and_compute_in_f32():
    x = np.array([0x7D01, 0x7BFF], np.uint16).view(np.float16)
    moved, wide = np.zeros_like(x), np.zeros(1, np.float32)
    kernel = kernel_of("x, moved, wide", "v = x[0]\nmoved[0] = v\nwide[0] = x[1] + x[1]")
    kernel.launch(x, moved, wide, threads=1, device="reference")
    assert (moved.view(np.uint16)[0], wide[0]) == (0x7D01, 131008)


def test_casts_bits_and_type_questions():
    body = """
    out[0] = sb.u8(v) + 0 * sb.u8(n)
    out[1] = sb.i8(n)
    out[2] = sb.bitcast(1.0, sb.u32)
    out[3] = sb.bitcast(0x40000000, sb.f32) == 2
    out[4] = out.dtype(v) + out.dtype.itemsize
    out[5] = np.iinfo(out.dtype).max
    out[6] = np.finfo(sb.f32).eps == 2**-23
    out[7] = sb.rotr(sb.u8(1), -1) + sb.popcount(sb.u8(7))
    """
    assert run(body, size=8, v=300.7, n=200) == [255, -56, 0x3F800000, 1, 308, I64_MAX, 1, 5]


def test_fma_rounds_once():
    a = np.float32(1 + 2**-12)
    exact = operator.mul(Fraction(float(a)), Fraction(float(a))) - 1
    assert run("out[0] = sb.fma(a, a, -1)\nout[1] = a * a - 1", np.float64, 2, a=a) == [exact, 2**-11]


def test_annotations_convert_python_numbers():
    kernel = kernel_of(
        "out: sb.Array[sb.f64], a: sb.f32, n: sb.u8, w: float, m: int | None = None",
        "out[0], out[1], out[2] = a, n + 200, w / 2\nt: sb.f32 = 0.1\nout[3] = t",
    )
    out = np.zeros(4)
    kernel.launch(out, 0.1, 100, 3, threads=1, device="reference")
    assert out.tolist() == [float(np.float32(0.1)), 44, 1.5, float(np.float32(0.1))]
    with pytest.raises(sb.LaunchError, match="`n` does not fit u8"):
        kernel.launch(out, 0.1, 256, 3, threads=1, device="reference")
