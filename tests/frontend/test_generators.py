"""Helpers that yield, against the same lines in Python."""

import numpy as np
import pytest
from frontend.snippets import in_python, run

import samebits as sb


@sb.func
def pairs(n: int, *skipped):
    for i in range(n):
        if i in skipped:
            continue
        for k in range(i):
            yield i, k


@sb.func
def mixed(n):
    yield 1
    yield from (2.5, n)
    while True:
        n -= 1
        if n < 0:
            return
        yield n


@sb.func
def differences(n):
    for i, k in pairs(n):
        for n in mixed(k):
            yield i - n


@sb.func
def first_above(n, least):
    for i, k in pairs(n):
        if i * k > least:
            return i + k
    return -1


@sb.func
def endless(n):
    yield from endless(n)


HELPERS = {
    "Pairs": pairs,
    "Mixed": mixed,
    "Differences": differences,
    "First": first_above,
    "Endless": endless,
}


@pytest.mark.parametrize(
    "body",
    [
        "t = 0\nfor i, k in Pairs(n, 3):\n    t = t * 3 + i - k\nout[0] = t",
        "t, i = 0, 7\nfor k, n in Pairs(n):\n    t += i * n\n    i += k\nout[0] = t + i + n",
        "t = 0\nfor v in Mixed(n):\n    if v == 3:\n        continue\n    t = t / 2 + v\nout[0] = t",
        "t = 0\nfor v in Differences(n):\n    t += v\n    if t > 9:\n        break\nout[0] = t",
        "t = 0\nfor i, k in Pairs(n):\n    for a, b in Pairs(i):\n        t += a * k + b\nout[0] = t",
        "t = 0\nfor v in Mixed(n):\n    for _ in range(2):\n        v *= v\n    t += v\nout[0] = t",
        "items = Pairs(n)\nn = 0\nfor i, k in items:\n    n += i\nout[0] = n",
        "out[0] = First(n, 5) + 10 * First(n + 1, 5)",
        "t = 0\nfor c, (i, k) in enumerate(Pairs(n), n):\n    t += c * i\n    c = k\nout[0] = t",
        "out[0] = sum(Mixed(n)) + sum((i * k / n for i, k in Pairs(n) if k if i != 3), 0.5)",
        "t = 1\nwhile t < n:\n    t += sum(t * sum(Mixed(i)) for i, k in Pairs(n))\nout[0] = t",
        "t = 1\nfor c, v in enumerate(t + i for i, k in Pairs(n) if t % 4):\n    t += c + v\nout[0] = t",
        "out[0] = any(k > 1 for i, k in Pairs(n)) + 2 * all(Mixed(n)) + 4 * all(i < 3 for i, k in Pairs(n))",
    ],
)
def test_a_loop_over_a_helper_is_pythons(body):
    for n in (0, 3, 6):
        assert run(body, np.float64, n=n, **HELPERS) == in_python(body, np.float64, n=n, **HELPERS)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("out[0] = max(Mixed(n))", "only `for`"),
        ("items = Mixed(n)\nfor v in items:\n    pass\nfor v in items:\n    pass", "used up"),
        ("for i, k in Pairs(n):\n    pass\nout[0] = k", "`k` may be read before"),
        ("t = n\nfor i, k in Pairs(n):\n    t += sb.f32(i)\nout[0] = t", "`t` is an i64 on one path"),
        ("for i, k in Pairs(0.5):\n    pass", "`n` is annotated int"),
        ("for k in Endless(n):\n    pass", "nested more than"),
    ],
)
def test_what_cannot_work_is_refused(body, message):
    with pytest.raises(sb.CompileError, match=message):
        run(body, np.float64, n=3, **HELPERS)
