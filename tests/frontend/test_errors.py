"""What the frontend refuses, and in which words."""

import inspect
import re

import numpy as np
import pytest
from frontend.snippets import define, kernel_of

import samebits as sb
from samebits.frontend.builtins import intrinsics

HELPERS = define("""
    @sb.func
    def forever(v):
        return forever(v - 1) if v else 0
    @sb.func
    def deeper(n: sb.Const):
        return deeper(n + 1)
    @sb.func
    def sometimes(v):
        if v > 0:
            return v
    @sb.func
    def narrow(v: sb.f32):
        return v
    def plain(v):
        return v
    @sb.func
    def bump(v: sb.f32):
        v += 1
    ONE = np.array(1.0)
    TABLE = np.zeros(300)
    LOOP = []
    LOOP.append(LOOP)
""")


def error_of(kernel):
    x, m, u = np.zeros(4, np.float32), np.zeros((4, 4), np.int32), np.zeros(4, np.uint64)
    with pytest.raises(sb.CompileError) as caught:
        kernel.source(x, m, u, 4, threads=4)
    return caught.value


# The line to blame is the body's last, or the one that ends with "#".
REFUSED = [
    ("v = [1, 2]\nv[0] = 1", "only arrays can be assigned into"),
    ("v = {1: 2}", "a dict is not part"),
    ("v = [k for k in range(n)]", "must be known while compiling"),
    ("v = (k for k in range(2))", "a generator that is not passed straight to a call"),
    ("f = lambda: 1", "`lambda` is not part"),
    ("def f(): pass", "a nested function is not part"),
    ("try:  #\n    pass\nfinally:\n    pass", "`try` is not part"),
    ("with x: pass", "`with` is not part"),
    ("import os", "`import` is not part"),
    ("global g", "`global` is not part"),
    ("del n", "`del` is not part"),
    ("yield 1", "`yield` in this place is not part"),
    ("raise ValueError", "`raise` is not part"),
    ("x[0] = (v := 1)", "`:=` is not part"),
    ("x[0] = n @ n", "`@` multiplies arrays"),
    ("x[0] = 1j", "would lose a part"),
    ("x[0] = 1j < x[0]", "have no order"),
    ("x[0] = float(x[0] * 1j)", "must be a real number, not a c"),
    ("x[0] = math.exp(1j)", "must be a real number"),
    ("x[0] = max(1j, 2)", "must be a real number"),
    ("x[0] = 1j // 2", "no meaning for complex"),
    ("x[0] = abs(sb.group_reduce(1j, 'max'))", "not combine them by 'max'"),
    ("x[1::0] = 0", "step cannot be zero"),
    ("v = np.array(1.0); w = v; w += 1; x[0] = v", "may be a 0-d array"),
    ("v = np.zeros(()); w = np.asarray(v) if n else 1.0; v += 1; x[0] = w", "may be a 0-d array"),
    ("v = np.array(1j).copy(); w = (v,); v *= 2; x[0] = w[0].real", "may be a 0-d array"),
    ("v = np.array(x[0]); bump(v); x[0] = v", "may be a 0-d array"),
    ("v = np.array(1.0); w = max(v, n); v += 1; x[0] = w", "may be a 0-d array"),
    ("v = np.asarray(x[..., 0])", "view of a 0-d array"),
    ("v = ONE; v += 1", "may be a 0-d array"),
    ("v = np.array(x[0]); v += np.float64(n)", "would keep it an f32"),
    ("v = np.array(x[0]); v.fill(2)", "cannot fill a 0-d array"),
    ("v = np.array(x[0]); v.reshape(1)[0] = 2", "view of a 0-d array"),
    ("v = x[:1].squeeze(); v += 1", "is a 0-D array"),
    ("v = x[..., 0]; v += 1", "is a 0-D array"),
    ("x[0] = x[..., 1] if n else 0.0", "between a 0-D array of f32 and a float"),
    ("v = m[..., 0, ...]", "only one `...`"),
    ("while n: pass  #\nelse: pass", "`else` after a loop"),
    ("x.shape = 1", "cannot assign to an attribute"),
    ("x[0] = x.base", "a 1-D array of f32 has no attribute `base`"),
    ("x[0] = math.nope", "`math` has no attribute `nope`"),
    ("x[0] = nope", "`nope` is not defined"),
    ("x[0] = plain(1)", "`plain` cannot be called in a kernel"),
    ("x[0] = np.loadtxt(x)", "`loadtxt` cannot be called in a kernel"),
    ("x[0] = x(0)", "a 1-D array of f32 cannot be called"),
    ("sb.barrier", "does not call it"),
    ("x[0] = TABLE[0]", "`TABLE` holds an array"),
    ("x[0] = x + 1", "must be a number, not an array of f32 with shape (4,)"),
    ("x[0] = 'a'", "an element of `x` must be a number, not a string"),
    ("if x: pass", "a condition must be a number"),
    ("if sb.global_id: pass", "neither true nor false"),
    ("for v in n: pass", "cannot iterate over an i64"),
    ("for v in range(0.5): pass", "must be an integer, not a float"),
    ("for v in sb.unroll(range(n)): pass", "must be known while compiling"),
    ("return 1", "a kernel cannot return a value"),
    ("x[n / 2] = 0", "an index must be an integer, not a float"),
    ("x[n > 0] = 0", "an index must be an integer, not a bool"),
    ("x[0, 0] = 0", "`x` has 1 axis, but got 2 indices"),
    ("x[0] = x[0][0]", "an f32 cannot be indexed"),
    ("x[0] = x.shape[1]", "outside a tuple of 1"),
    ("t = (1, 2)\nt[0] = 1", "only arrays can be assigned into"),
    ("i, j = sb.global_id()", "an i64 cannot be unpacked into 2 names"),
    ("a, b, c = m.shape", "a tuple of 2 cannot be unpacked into 3 names"),
    ("i = sb.global_id(1)", "this launch is 1-D"),
    ("m[0, 0] = x[0]", "`m` holds i32, so storing an f32 needs an explicit cast"),
    ("m[0, 0] /= 2", "storing a float needs an explicit cast"),
    ("m[0, 0] += 1 << 31", "the integer 2147483648 does not fit i32"),
    ("u[0] = -1", "the integer -1 does not fit u64"),
    ("x[0] = sb.u8(256)", "the integer 256 does not fit u8"),
    ("h = 0xFFFFFFFFFFFFFFFF if n else 0", "does not fit i64"),
    ("h = 0\nif n:\n    h = 0xFFFFFFFFFFFFFFFF\nx[0] = h", "does not fit i64"),
    ("u[0] += n", "no integer type holds both u64 and i64"),
    ("x[0] = x[0] & 1", "`&` takes integers or bools, not an f32"),
    ("v = n\nif x[0]:\n    v = x[1]\nx[0] = v", "`v` is an i64 on one path and an f32 on another"),
    ("v = n\nif x[0]:\n    v = u[1]\nx[0] = v", "no integer type holds both u64 and i64"),
    ("x[0] = 2 * (m[0, 0] if n else x[1])", "this value is an i32 on one path and an f32 on another"),
    ("x[0] = u[0] % 2**64", "the integer 18446744073709551616 does not fit u64"),
    ("for k in range(2**63): break", "does not fit i64"),
    ("x[0] = int(2**64)", "does not fit i64"),
    ("x[2**64] = 1", "does not fit i64"),
    ("x[0] = (1 << 5000) >> 4999", "more than 4096 bits"),
    ("x[0] = n is n", "`is` compares only compile-time objects"),
    ("if n:\n    v = 1\nx[0] = v", "`v` may be read before it is set"),
    ("for k in range(n):\n    pass\nx[0] = k", "`k` may be read before it is set"),
    ("for k in range(0):\n    v = 1\nx[0] = v", "`v` may be read before it is set"),
    ("for k in range(2):\n    if n:\n        continue\n    v = 1\nx[0] = v", "`v` may be read before"),
    ("for k in range(2):\n    v = v + 1", "`v` may be read before it is set"),
    ("v += 1", "`v` may be read before it is set"),
    ("a = x\nif n:\n    a = u\na[0] = 0", "what `a` is depends on the path taken"),
    ("t = ()\nwhile n:\n    t += (1,)", "what `t` is depends on the path taken"),
    ("a = x if n else u", "cannot choose between different arrays"),
    ("a = (1, 2) if n else 1", "cannot choose between a tuple of 2 and an int"),
    ("if n:\n    t = sb.local(1, sb.f32)\nelse:\n    return\nt[0] = 1", "outside the branch or loop"),
    ("x[0] = forever(n)", "`forever` calls itself"),
    ("x[0] = sometimes(n)", "returns different sorts of thing"),
    ("x[0] = narrow(n)", "`v` is annotated sb.f32, but got an i64"),
    ("x[0] = narrow(1, 2)", "wrong arguments for `narrow`: too many positional arguments"),
    ("x[0] = deeper(n)", "known only at run time"),
    ("x[0] = round(x[0], 2)", "wrong arguments for `round`"),
    ("t = sb.shared(n, sb.f32)", "the shape of a shared array must be known while compiling"),
    ("t = sb.local(0, sb.f32)", "positive"),
    ("t = sb.local(1, str)", "`str` is not a type that kernels have"),
    ("t = sb.shared(20000, sb.f32)  #\nt[0] = 1", "80,000 bytes of shared memory"),
    ("x[0] = sb.atomic_add(x, 0, 1)", "this call returns nothing"),
    ("sb.atomic_add(x[0], 0, 1)", "takes an array first"),
    ("sb.atomic_or(x, 0, 1)", "needs integers, but `x` holds f32"),
    ("sb.atomic_add(sb.shared(1, sb.f32), 0, 1)", "does not take a shared array"),
    ("sb.atomic_add(sb.shared(1, sb.u8), 0, 1)", "needs 32- or 64-bit elements"),
    ("x[0] = sb.group_reduce(1, 'mean')", "'mean' is not a way to combine values"),
    ("x[0] = sb.group_reduce(x[0], 'xor')", "'xor' combines integers or bools"),
    ("x[0] = sb.bitcast(n, sb.f32)", "not i64 and f32"),
    ("if sb.local_id() < 2:\n    sb.barrier()", "the condition `sb.local_id() < 2` can differ"),
    ("v = x[sb.global_id()] and sb.group_reduce(1)", "the condition `x[sb.global_id()]` can differ"),
    ("print(f'{n:.2s}')", "cannot be formatted"),
    ("x[0] = 10**10**10", "more than 4096 bits"),
    ("x[0] = 10**400", "does not fit f32"),
    ("t = (0,) * 10**12", "at most 16,384 items"),
    ("for k in sb.unroll(range(-2**63, 2**63 - 1)): pass", "at most 16,384 items"),
    ("t = 0\nfor k in sb.unroll(range(99)):\n    t = (t, t)", "the kernel is too large"),
    ("x[0] = LOOP[0]", "nested too deeply"),
    ("x[0] = " + "1 if x[1] else " * 130 + "0", "nested more than 120 deep"),
    ("x[0] = " + "-" * 900 + "n", "nested too deeply"),
]


@pytest.mark.parametrize(("body", "why"), REFUSED, ids=[body[:40] for body, _ in REFUSED])
def test_refused(body, why):
    error = error_of(kernel_of("x, m, u, n", body, **HELPERS))
    lines = body.split("\n")
    blamed = next((k for k, line in enumerate(lines) if line.endswith("#")), len(lines) - 1)
    place = error.where
    while place.caller:
        place = place.caller
    assert why in error.why
    assert place.line == 3 + blamed
    assert error.fix


def test_endless_compile_time_recursion():
    assert "nested more than 48 deep" in error_of(kernel_of("x, m, u, n", "deeper(0)", **HELPERS)).why


@pytest.mark.parametrize(
    ("parameters", "why"),
    [
        ("x: sb.Array[sb.f64], m, u, n", "`x` is annotated sb.Array[sb.f64], but got a 1-D array of f32"),
        ("x: float, m, u, n", "`x` is annotated float, but got a 1-D array of f32"),
        ("x, m, u, n: sb.Array", "`n` is annotated sb.Array, but got an i64"),
        ("x, m, u, n: bool", "`n` is annotated bool, but got an i64"),
        ("x, m, u, n: 'Nope'", "the annotation `Nope` of `n` cannot be evaluated"),
        ("x: sb.Const, m, u, n", "`x` holds an array, which cannot be a compile-time constant"),
        ("x, m, u, *n", "a kernel cannot collect arguments in `n`"),
    ],
)
def test_parameters(parameters, why):
    error = error_of(kernel_of(parameters, "pass"))
    assert (error.why, error.where.line) == (why, 2)


def test_a_whole_message():
    kernel = define("""
        @sb.func
        def mix(n):
            é = n
            if n: é = sb.f32(7)
            return é
        @sb.kernel
        def k(x, m, u, n):
            é = 1; mix(n)
    """)["k"]
    assert re.sub(r"<cell \d+>", "cell", str(error_of(kernel))).split("\n") == [
        "cell:5: `é` is an i64 on one path and an f32 on another, and f32 would round the integer",
        "    return é",
        "           ^",
        "cell:8: called from here",
        "    é = 1; mix(n)",
        "           ^^^^^^",
        "cell:3: it is assigned here",
        "    é = n",
        "    ^^^^^",
        "fix: cast the integer with sb.f32(...), or the float with sb.f64(...); "
        "start a total of floats at 0.0",
    ]


@pytest.mark.parametrize("function", intrinsics.LOWERINGS, ids=lambda function: function.__name__)
def test_a_lowering_takes_the_parameters_that_users_see(function):
    def spelling(callee):
        return [(p.name, p.default is p.empty) for p in inspect.signature(callee).parameters.values()]

    assert spelling(intrinsics.LOWERINGS[function])[1:] == spelling(function)


@pytest.mark.parametrize(
    ("expression", "advice"),
    [
        ("sb.tid()", "use sb.global_id()"),
        ("sb.sqrt(2)", "use math.sqrt"),
        ("sb.float32(2)", "use sb.f32"),
        ("sb.globl_id()", "did you mean `global_id`?"),
        ("math.sqr(2)", "did you mean `sqrt`?"),
        ("sb.zeros(3)", "sb.local"),
        ("np.random.rand()", "sb.random.uniform"),
        ("sb.local_id().x", "fastest axis last"),
    ],
)
def test_habits_from_other_tools_get_advice(expression, advice):
    with pytest.raises(sb.CompileError) as caught:
        kernel_of("x", f"x[0] = {expression}").launch(np.zeros(1), threads=1, device="reference")
    assert advice in caught.value.fix
