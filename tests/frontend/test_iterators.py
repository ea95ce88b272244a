"""Generators, `zip`, `enumerate` and `reversed` are as lazy as Python's, and are used once."""

import pytest
from frontend.snippets import define, in_python, run

import samebits as sb

HELPERS = define("""
    @sb.func
    def shift(out, values):
        for k, v in enumerate(values):
            out[k + 1] = v + 1
    @sb.func
    def tick(out):
        out[3] += 1
        return out[3]
    @sb.func
    def pairs(t):
        return zip(t, reversed(t))
    @sb.func
    def scaled(t, by):
        by = by + 1
        return enumerate(v * by for v in t)
""")
NAMES = {name.upper(): HELPERS[name] for name in ("shift", "tick", "pairs", "scaled")}


@pytest.mark.parametrize(
    "body",
    [
        "for k, v in enumerate(out[j] for j in range(3)):\n    out[k + 1] = v + 1",
        "for v in sb.unroll((out[0] + j for j in range(3))):\n    out[0] += v + 1",
        "SHIFT(out, (out[j] for j in range(3)))",
        "s = 1\nfor k, v in zip(range(3), (s * 2 for _ in range(9))):\n    s = out[k] = v",
        "for a, b in zip((TICK(out) for _ in range(2)), (TICK(out) for _ in range(2))):\n    out[0] += a * b",
        "for k, v in enumerate(TICK(out) for _ in range(9)):\n    if v == 2:\n        break",
        "k = 7\nout[0] = sum(k * j for k in range(k - 4) for j in range(k))\nout[1] = k",
        "t = (1, 2)\nout[0] = sum(sum(t * k for k in range(3)) for t in t)",
        "z = PAIRS((1, 2, 3))\nout[0] = sum(a * b for a, b in z) + sum(a for a, _ in PAIRS((1, 2, 3)))",
        "s = 2\nz = iter(s * k for k in range(3))\ns += 1\nout[0] = sum(z)",
        "out[0] = sum(k * v for k, v in SCALED((1, 2, 3), out[1]))",
        "order = reversed(range(len(out)))\nfor k in order:\n    out[0] = out[0] * 10 + k",
    ],
)
def test_the_result_is_pythons(body):
    assert run(body, size=4, **NAMES) == in_python(body, size=4, **NAMES)


@pytest.mark.parametrize(
    "iterator", ["zip((1, 2), (3, 4))", "enumerate((1, 2))", "reversed(range(2))", "iter((1,))"]
)
@pytest.mark.parametrize(
    "uses",
    [
        "for v in z: pass\nfor v in z: pass",
        "for k in range(len(out)):\n    for v in z: pass",
        "if out[0]:\n    t = tuple(z)\nt = tuple(z)",
    ],
)
def test_a_second_use_is_refused(iterator, uses):
    with pytest.raises(sb.CompileError, match="may be used up"):
        run(f"z = {iterator}\n{uses}")
