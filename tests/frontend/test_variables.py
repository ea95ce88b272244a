"""Each assignment has the type of its value, and types are joined only where a live variable's paths meet."""

import textwrap

import numpy as np
import pytest
from frontend.snippets import define, in_python, kernel_of, run

import samebits as sb
from samebits.frontend.lowering.statements import Statements

HELPERS = define("""
    @sb.func
    def find(a, least):
        for k in range(len(a)):
            if a[k] >= least:
                return a[k]
        return -1
    @sb.func
    def either(c, a, b):
        if c:
            return a
        return b
""")

DATA = {
    "big": np.int64(2**40 + 1) + np.arange(3),
    "i32": np.int32([2**24 + 1, -5, 9]),
    "u32": np.uint32([4_000_000_000, 77, 3_000_000_000]),
    "u64": np.uint64([2**63 + 2048, 5, 6]),
    "u8": np.uint8([200, 250, 3]),
    "f32": np.float32([0.1, 0.7, 3]),
    "f64": np.float64([0.3, 1e-9, 2]),
    "yes": True,
    "no": False,
    "FIND": HELPERS["find"],
    "EITHER": HELPERS["either"],
}
COUNT = "n = 0\nfor k in range(1000):\n    n += 1\n"

AS_IN_PYTHON = {
    "a later float": "v = big[1]\nv = v - big[0]\nout[0] = v\nv = f32[0]\nout[1] = v",
    "a later double": "v = f32[0]\nout[0] = v * 3\nv = f64[0]\nout[1] = v * 3",
    "a later single": "v = 0.1\nout[0] = v * 3\nv = f32[0]\nout[1] = v",
    "a later wide integer": "v = u8[0]\nv += u8[1]\nout[0] = v\nv = big[0]\nout[1] = v",
    "a later fraction": "k = 2\nout[0] = u8[k]\nk = k / 4\nout[1] = k",
    "a cast that narrows": "v = big[0]\nv = sb.u8(v)\nout[0] = v * 255 + v",
    "a cast that is widened": "h = sb.u32(1)\nh += big[0]\nout[0] = h",
    "an annotation": "v: sb.f64 = 0\nout[0] = v\nv = f32[0]\nout[1] = v * 3",
    "a parameter": "if yes:\n    out[0] = no + 1\nno = f32[0]\nout[1] = no",
    "dead after a branch": "v = big[0]\nif no:\n    v = f32[0]\n    out[1] = v\nv = 3\nout[0] = v",
    "dead round a loop": """
        v = u8[0]
        for k in range(len(big)):
            v = big[k] % 7
            out[0] += v
            v = f32[k]
    """,
    "read only by dead code": "v = big[0]\nif no:\n    v = f32[0]\nif out.ndim == 2:\n    out[0] = v",
    "on a path that leaves": "v = big[0]\nif no:\n    v = f32[0]\n    out[1] = v\n    return\nout[0] = v",
    "on a path that goes round": """
        for k in range(len(big)):
            v = big[k]
            if k == 1:
                v = f32[k]
                out[1] = v
                continue
            out[0] += v
    """,
    "a loop that surely runs": "v = big[0]\nfor k in range(3):\n    v = f32[k]\nout[0] = v",
    "and so narrows": "v = f64[0]\nfor k in range(2):\n    v = f32[k]\nout[0] = v * 3",
    "and so kills": """
        v = u64[0]
        for j in range(len(u8)):
            for k in range(2):
                v = u64[k]
            out[0] += v
            v = big[j]
    """,
    "left only by break": "v = big[0]\nwhile True:\n    v = f32[0]\n    if yes:\n        break\nout[0] = v",
    "a total of singles": "acc = 0.0\nfor k in range(len(f32)):\n    acc += f32[k]\nout[0] = acc",
    "from an integer": "s = 0\nfor k in range(3):\n    s += f32[k]\nout[0] = s * 3 if yes else f32[0]",
    "a total that others follow": """
        acc = best = 0
        for k in range(len(f32)):
            if k == 1:
                best = acc + sb.i64(k) - k
            acc += f32[2]
        out[0], out[1] = best, acc
    """,
    "a hash": "h = 17\nfor k in range(3):\n    h = h * 31 + u32[k]\nout[0] = h",
    "a hash from a count": COUNT + "for k in range(3):\n    n = n * 31 + u32[k]\nout[0] = n",
    "a count or a byte": COUNT + "if no:\n    n = u8[0]\nout[0] = n",
    "chosen": COUNT + "out[0], out[1] = n if yes else u8[0], n or u8[0]",
    "compared": COUNT + "out[0], out[1] = max(n, u8[0]), min(u8[1], n)",
    "picked": COUNT + "out[0], out[1] = (n, u8[0])[int(no)], EITHER(yes, n, u8[0])",
    "in a tuple": COUNT + "t = (n, 0.5)\nif no:\n    t = (u8[0], f32[0])\nout[0], out[1] = t",
    "a sentinel": "out[0], out[1] = FIND(u8, 251), FIND(u32, 4_100_000_000)",
    "a sentinel past a break": """
        v = -1
        for k in range(len(u32)):
            if u32[k] == 5:
                v = u32[k]
                break
        out[0] = v
    """,
    "converted once": """
        if no:
            v = f64[0]
        elif no:
            v = f32[0]
        else:
            v = 0.1
        out[0], out[1] = v, f64[0] if no else f32[0] if no else 0.1
    """,
    "an integer that meets a double": "v = i32[0]\nif no:\n    v = f64[0]\nout[0] = v",
    "by way of a single": "v = i32[0]\nif no:\n    v = f32[0]\nif no:\n    v = f64[0]\nout[0] = v",
    "chosen for an f32": """
        f32[2] = big[0] if yes else f32[1]
        out[0], out[1] = f32[2], sb.f32(i32[0] or f32[1])
        f32[2] = 3
    """,
    "chosen beside an f32": "v = f32[2]\nv *= i32[1] if yes else f32[1]\nout[0] = v + (i32[2] or f32[0])",
    "unrolled turns": "for a in (big, f32, u8):\n    v = a[0]\n    out[0] += v - a[1]",
    "a negative counter and u64": "for k in range(-2, 2):\n    out[0] += u64[1] > k",
    "a huge constant in a variable": "m = 2**64\nout[0], out[1] = m // 2**60, (m - 1) >> 62",
}


@pytest.mark.parametrize("body", AS_IN_PYTHON.values(), ids=AS_IN_PYTHON)
def test_the_numbers_are_pythons(body):
    assert run(body, np.float64, 2, **DATA) == in_python(body, np.float64, 2, **DATA)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.uint16, np.int16])
@pytest.mark.parametrize(
    "loop",
    [
        "for k in range(len(a)):\n    total += a[k]",
        "for k in range(4):\n    if a[k]:\n        total += a[k]",
        "for k in sb.unroll(range(4)):\n    total += a[k]",
        "for j in (0, 2):\n    for k in range(2):\n        total += a[j + k]",
        "k = 4\nwhile k:\n    k -= 1\n    total, k = a[k] + total, k",
    ],
)
def test_a_total_of_small_integers_is_an_i64(loop, dtype):
    most = int(np.iinfo(dtype).max)
    assert run(f"total = 0\n{loop}\nout[0] = total", a=np.full(4, most, dtype)) == [4 * most]


def test_a_typed_start_wraps_as_in_numpy():
    assert run("total = sb.u8(0)\nfor k in range(2):\n    total += u8[k]\nout[0] = total", **DATA) == [194]


def test_a_type_that_comes_round_late_holds_from_the_first_turn():
    body = "a = b = 0.1\nfor k in range(2):\n    out[k] = a * 3\n    a = b\n    b = f32[k]"
    assert run(body, np.float64, 2, **DATA) == [float(np.float32(0.1) * 3)] * 2


@pytest.mark.parametrize(
    "body",
    [
        "v = big[0]\nif no:\n    v = f32[0]\nout[0] = v",
        "v = u32[0]\nfor k in range(len(f32)):\n    out[0] = v\n    v = f32[k]",
        "v = f32[0]\nwhile no:\n    out[0] = v\n    v = i32[0]",
        "v = i32[0]\nfor k in range(len(f32)):\n    v = f32[k]\nout[0] = v",
        "v = 0\nfor k in range(3):\n    v += big[k]\n    if no:\n        v = v * f32[0]\nout[0] = v",
        "v = big[0]\nif no:\n    v = 0.5\nw = v\nif no:\n    w = f32[0]\nout[0] = w",
        "t = (1, big[0])\nif no:\n    t = (1, f32[0])\nout[0] = t[1]",
        "out[0] = big[0] or f32[0]",
        "v = big[0] if yes else f32[0]\nf32[0] = v",
        "out[0] = (big[0] if yes else f32[0]) - big[1]",
        "out[0] = (big[0] or f32[0]) - (big[1] or f32[0])",
        "out[0] = sb.f64(f32[0] if no else (big[0] or f32[0]))",
        "out[0] = EITHER(yes, big[0] or f32[0], 0)",
        "out[0] = (big[0] or f32[0]) == big[1]",
        "out[0] = (big[0], f32[0])[int(no)]",
        "out[0] = EITHER(yes, big[0], f32[0])",
        "out[0] = EITHER(yes, EITHER(yes, big[0], 0.5), f32[0])",
    ],
)
def test_a_join_never_rounds_an_integer(body):
    with pytest.raises(sb.CompileError, match=r"(?s)on one path and an f32 on another.*sb\.f32\(.*sb\.f64\("):
        run(body, np.float64, **DATA)


@pytest.mark.parametrize(
    "ending",
    ["if no:\n    n = u32[0]\nout[0] = n", "out[0] = max(n, u32[0])", "out[0] = n // u8[2]", "v: sb.u8 = n"],
)
def test_a_python_integer_that_cannot_be_kept_faults(ending):
    with pytest.raises(sb.LaunchError, match="does not fit u"):
        run(f"{COUNT}n = -n\n{ending}", **DATA)


def test_a_dead_variable_does_not_fault():
    assert run(f"{COUNT}n = -n\nif no:\n    n = u32[0]\nn = 5\nout[0] = n", **DATA) == [5]


def test_types_change_across_grid_syncs(device):
    body = """
        i = sb.global_id()
        v = stamps[i] - stamps[0]
        total = 0
        for step in range(3):
            total += pixels[i]
            out[i] = v + total
            sb.grid_sync()
        v = out[len(out) - 1 - i]
        sb.grid_sync()
        out[i] = v / 2
    """
    stamps, pixels, out = 2**40 + np.arange(50), np.full(50, 200, np.uint8), np.zeros(50, np.float32)
    kernel_of("stamps, pixels, out", body).launch(stamps, pixels, out, threads=50, device=device)
    assert out.tolist() == ((600 + np.arange(50)[::-1]) / 2).tolist()


def test_an_error_that_only_the_first_attempt_at_a_loop_has():
    helper = define("""
        @sb.func
        def widths(x):
            total, width = 0, 0
            for k in range(2):
                width = np.finfo(total.dtype).bits
                total += x[k]
            return width
    """)["widths"]
    assert run("out[0] = F(f32)", F=helper, **DATA) == [32]


def test_a_long_chain_of_joins():
    chain = "".join(f"if n == {k}:\n    v = {k}.1\n" for k in range(1500))
    assert run(f"v = 0.1\n{chain}if no:\n    v = f32[0]\nout[0] = v", np.float32, n=7, **DATA) == [
        np.float32(7.1)
    ]


@pytest.mark.parametrize("header", ["range(len(x))", "range(2)", "(0,)"])
def test_nested_loops_are_lowered_a_few_times_each(header, monkeypatch):
    def lowered(depth):
        body = " + ".join(f"f{level} + n{level}" for level in range(depth)).join(("x[0] = ", ""))
        for level in range(depth):
            body += f"\nf{level} += x[0]\nn{level} += b[0]"
            body = f"f{level} = n{level} = 0\nfor k in {header}:\n{textwrap.indent(body, '    ')}"
        count.clear()
        kernel_of("x, b", body).source(np.zeros(2, np.float32), np.zeros(2, np.uint8), threads=1)
        return len(count)

    count, lower = [], Statements._turn
    monkeypatch.setattr(Statements, "_turn", lambda *args: count.append(1) or lower(*args))
    assert lowered(12) <= 8 * lowered(6)
