"""Small arrays in kernels, against the same lines in NumPy."""

import copy
import textwrap

import numpy as np
import pytest
from frontend.snippets import define

import samebits as sb

random = np.random.default_rng(0)
ARGUMENTS = {
    "x": random.integers(-9, 9, (5, 3)).astype(float),
    "y": random.integers(1, 9, (5, 3)).astype(float),
    "m": random.integers(-9, 9, (5, 3, 3)).astype(float),
    "a": np.arange(20.0) ** 2,
    "ends": np.array([[0, 1], [4, 2], [3, 3], [1, 0], [2, 4]], np.int32),
    "out": np.zeros((5, 4, 3)),
}
HELPERS = """
from itertools import product
INNER = slice(1, None)
TABLE = np.array([[1, 0, -1], [0, 2, 5]])
@sb.func
def reflected(v, n):
    if np.dot(v, n) > 0:
        return v
    return v - 2 * np.dot(v, n) * n
@sb.func
def accumulate(total, rows):
    for row in rows:
        total += row
@sb.func
def step(p: tuple[sb.f64, int], limit):
    return (p[0] + 1, p[1]) if limit > 2 else p
@sb.func
def both(v):
    return v * 2, np.outer(v, v)
"""


def agrees(body, device="reference"):
    """Each `i` runs by itself, in a kernel and in Python. The numbers are whole, so no rounding differs."""
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    names = define(f"{HELPERS}\ndef plain(i, {', '.join(ARGUMENTS)}):\n{lines}\n")
    kernel = sb.kernel(names["plain"])
    for i in range(5):
        expected, got = copy.deepcopy(ARGUMENTS), copy.deepcopy(ARGUMENTS)
        names["plain"](i, **expected)
        kernel.launch(i, **got, threads=1, device=device)
        for name in ARGUMENTS:
            np.testing.assert_array_equal(got[name], expected[name], f"`{name}` for i = {i}")


WHOLE_ROWS = [
    "out[i, 0] = x[i]",
    "t = np.zeros(()); u = t.copy()\nfor v in x[i]:\n    t += v\nw = t + 1; w += 1; y[i] = t, u, w",
    "t = x[i, :1].reshape(()); x[i] = 4; u = x[i].sum().astype(float); v = u; v += 1; y[i] = t, u, v",
    "a[0] = np.nan; v = a[0]; y[0] = v in (1, v), v in (a[0],), (v * 2, 1) == (v * 2, 1)",
    "a[:] = np.nan; p = q = a[0], 1\nif i > 1:\n    q = p if i > 3 else (a[0], 1)\ny[0] = p == q, p != q, 0",
    "a[0] = np.nan; p = a[0], i; q = step(p, i); r = step(p, i); y[0] = p == q, q == r, r == step(r, 5 - i)",
    "a[:] = np.nan; u = v = a[0]; w = a[1]\nfor k in range(i):\n"
    "    x[k] = u in (v,), a[k] in (u,), v in (w,)\n"
    "    u, v = (v, w) if k % 2 else (a[k], u)\ny[0] = u in (v,), u in (w,), +v in (v,)",
    "a[:] = np.nan; u = np.nan\nfor k in range(i):\n    v = a[k]; x[k] = u in (v,), u in (np.nan,), 0; u = v",
    "a[:] = np.nan; t = a[0], a[1], a[2]; v = t[i % 3]; y[0] = v in t, v in t[1:], (v,) == (t[i // 2],)",
    "v = np.nan if i % 2 else float('nan'); y[0] = v in (np.nan,), v in (v,), v == v",
    "x[i] += 2 * y[i]",
    "x[i] = x[i, ::-1]",
    "m[i] = m[i].T",
    "m[i] += m[i].T",
    "m[i] @= m[0]",
    "t = x[i][..., 0]; x[i] = 4; v = y[i] * 2; u = v[..., 1]; v += t; out[i, 0] = t, u, t * u; u[...] = 1",
    "out[i] = x[i]",
    "out[i] = 7; a[i:] = 1; a[:i] = 2; out[i, :, 1] = 3",
    "out[i, :3] = m[i] @ m[0] - np.eye(3) * np.trace(m[i])",
    "out[i, :3, 0] = np.cross(x[i], y[i]); out[i, 3] = x[i] @ m[i]",
    "out[i, 0] = [1, i, 3]; out[i, 1:3] = x[i], y[i]; out[i, 3] = x[i] * (1, 2, 3)",
    "out[i, :2] = x[ends[i]]; x[ends[0]] += 1; y[i, [0, 2]] = 0",
    "p, q = x[ends[i]]; out[i, 0] = p - q",
    "u, v, w = x[i] * 2; out[i, 0] = w, v, u",
    "first, *rest = x[i]; out[i, 0] = *rest, first",
    "out[i, 0] = np.array([x[i, k] * k for k in range(3)])",
    "out[i, 0] = np.where(x[i] > 0, x[i], -y[i]); out[i, 1] = np.clip(x[i], -2, 3)",
    "out[i, 0] = sum(x[i]), max(x[i]), min(y[i]); out[i, 1] = abs(x[i])",
    "out[i, 0] = any(x[i] > 3), all(x[i] > -5), (x[i] > 0).any(); out[i, 1, 0] = 3 in y[i]",
    "out[i, 0] = m[i].sum(axis=0); out[i, 1] = m[i].max(1); out[i, 2] = np.diag(m[i])",
    "out[i, 0] = np.clip(a[i], 2, 5), np.sign(x[i, 0]), np.argmax(x[i])",
    "v = np.zeros(x.shape[1]); v[i % 3] = 1; v[-1] += len(v); out[i, 0] = v",
    "out[i, :3] = np.eye(len(x[i])) * x[i][:, None]",
    "v = np.zeros((4, 3)); v[i % 4] = x[i]; v[:, i % 3] += 1; out[i] = v",
    "v = np.arange(64.0); v[i * 9] = -1; out[i] = v[:12].reshape(4, 3)",
    "v = x[i].copy(); v[v < 0] = 0; out[i, 0] = v; y[i][y[i] > 3] = 9",
    "v = x[i].copy(); v[v < 0] *= -2; out[i, 0] = v",
    "out[i, 0] = TABLE[i % 2] * x[i] + TABLE[1, i % 3]",
    "out[i, 0] = (x[i], y[i], x[i] + 1)[i % 3]",
    "out[i, 0] = a[3 * i : 3 * (i + 1)] * a[-3:] + a[:3] + a[i : i + 5 : 2]",
    "out[i, 0, :2] = x[i, 1:] + x[i, :-1]; out[i, 1] = m[i, :, 2] + m[i, ..., 0]",
    "a[:5] = np.r_[0.0, x[i], i]; out[i, :3, :2] = np.c_[x[i], y[i]]",
    "a[0] = math.dist(x[i], x[i] + (3, 0, 4))",
    "v = np.zeros(5, int); np.add.at(v, ends[i], 2); a[:5] = np.maximum.accumulate(v)",
    "out[i, :3] = np.subtract.outer(x[i], y[i]); a[0] = np.bitwise_xor.reduce(ends[i])",
    "v = a[i:][:15].reshape(-1, 3); v[i] += v[0]; out[i, 0] = v.T[:, -1]",
    "v = np.reshape(a[: 4 * i + 4][::-1], (2, i + 1, 2)); x[i, :2] = v[1, i]; v[:, 0] = len(v[0])",
    "v, w = both(x[i]); out[i, 0] = v; out[i, 1:] = w",
    "out[i, 0] = (x[i] / 2).astype(np.int32); out[i, 1] = sb.i64(x[i]) // 2",
    "np.add(x[i], y[i], out=out[i, 0]); out[i, 1].fill(4); np.fill_diagonal(m[i], 0)",
    "out[i, 0] = np.einsum('jk,k->j', m[i], x[i]); out[i, 1:] = np.stack([x[i], y[i], x[0]], axis=1)",
    "z = x[i] + 1j * y[i]; z[0] *= 1j; out[i, 0] = (z * z.conj()).real; out[i, 1] = z.imag",
]
ALIASES = [
    "v = x[i]; x[i, 0] = 50; v[1] = 60; out[i, 0] = v",
    "v = x[i] + 1; w = v; w *= 2; u = v[::-1]; u[0] = 0; out[i, 0] = v",
    "v = x[i] + 1; w = v; w = w * 2; w += 1; out[i, 0] = v",
    "v = m[i] + 1; w = v.T; w[0] = 5; w = v[1]; w -= 3; out[i, :3] = v",
    "v = np.zeros(3); w = v; accumulate(v, m[i]); accumulate(x[i], y); out[i, 0] = w",
    "v = a[:9].reshape(3, 3); v[1, 1] = -1; a[0] = 8; out[i, :3] = v",
    "v = np.arange(6.0).reshape(2, 3); v[1, 1] = i; out[i, :2] = v",
    "v = np.zeros(6); w = v.reshape(2, 3); w[1, i % 3] = 5; v[0] = 1; out[i, :2] = w + v[3:]",
    "v = np.swapaxes(m[i], 0, 1); v[0] = 7; np.flip(m[i])[i % 3, 0] += 1; np.squeeze(x[i : i + 1])[1] = 9",
    "v = np.einsum('ii->i', m[i]); v += 1; x[i].conj()[0] = 7; np.rot90(m[i, 1:])[0] *= 2",
    "_, v = np.split(a[i : i + 5], [2]); a[i + 2] = -1; v[1] = -2; out[i, 0] = v",
    "out[i, 0] = x[i][[-1, 0, i % 3]]; m[i][[0, -1], [-1, 0]] = 4",
    "v = reflected(x[i], y[i]); v[0] = 100; x[i, 1] = 200; out[i, 0] = v",
    "v = x[i] if i % 2 else y[i]; v += 1; y[i] *= 2; out[i, 0] = v",
    """
    v = x[i]
    if i > 1:
        v = -v
    if i > 3:
        v = m[i, :, 1]
    x[i] = v * 3
    v[i % 3] += 1
    out[i, 0] = v
    """,
    """
    p, q = x[i], y[i]
    for k in range(i):
        p, q = q, p + q
        x[i, 0] += 1
        out[i, k] = p
    a[:3] = p + q
    """,
    """
    best = np.zeros(3)
    for j in range(i):
        out[i, j] = best
        y[j - (j > 0)] += 1
        if x[j, 0] > best[0]:
            best = y[j]
    best[2] = 77
    a[:3] = best
    """,
    """
    total = 0
    for j in range(i + 1):
        for k in range(3):
            if k != j:
                total += m[j, k]
    out[i, 0] = total
    """,
    """
    v = np.zeros(3, np.int32)
    k = 0
    while True:
        v = v + x[k] / 2
        k += 1
        if k > i:
            break
        v[0] = 1
    out[i, 0] = v
    """,
    """
    v = np.zeros(3)
    for k in range(i):
        w = np.ones(3)
        w[k % 3] += v[0]
        if k != 1:
            v = w
    out[i, 0] = v
    """,
]
WALKS = [
    "for k, v in enumerate(x[i]):\n    out[i, 0, k] = v * k",
    "for k, (u, v) in enumerate(zip(a[i::3], reversed(a[: 4 + i])), start=i):\n    x[0, 0] += u * v * k",
    "for k, row in zip(range(i, -1, -2), x):\n    row += k",
    "for u, v in zip(x[i] + 1, y[i], strict=True):\n    a[0] += u * v",
    "for row in m[i].T:\n    a[0] = a[0] * 2 + row.sum() * row[0]",
    "part = a[i:]\nwhile len(part) > 1:\n    x[0, 0] += part[0] * part[-1]\n    part = part[1:-1]",
    "part = a[:i] if i % 2 else a[i:]\nx[0, 0] = len(part) + part[0]",
    "part = a\nwhile len(part) > i:\n    x[0, 0] += part[0]\n    part = part[2:]",
    "x[0] = sum(a[i : 2 * i]), max(a[i:]), min(a[: i + 1])",
    "x[0, 0] = sum(u * v for u, v in zip(a[i:], a[: 2 * i]))",
    "x[0] = any(v > 9 for v in a[:i]), all(a[i:]), sum(a[k] for k in range(i)); y[0] = sum(m[i])",
    "v = a[i : 3 * i + 1]; x[0] = v.sum(), np.max(v), v.argmin(); y[0, 0] = v @ v[::-1]",
    "v = a[i : 3 * i]; v += 2; v *= len(v); np.negative(v, out=v); x[0] = v.sum(), v.any(), np.dot(v, v)",
    "v = a[i:]; y[0, 0] = np.sum(a[ends[:i, 0]] * abs(v[:i] - 9)) + ((v - v[0]) ** 2 > 50).sum()",
    "for k in range(3):\n    v = m[i, k, k:] * 2\n    x[i, k] = v[0] + sum(v)",
    "a[:4] = [k * j for k, (_, j) in enumerate(np.ndindex(2, 2))]; a[9] = sum(j for j, in np.ndindex(i))",
    "p = m[i]\nfor _ in range(2):\n    p = p[:-1] - 2 * p[1:]\nx[i] = p[0]",
    "for k in range(3):\n    out[i, 0, k] = m[i, k, k + 1 :] @ x[i, k + 1 :] + x[i, :k].sum()",
    "for k, row in enumerate(m[i]):\n    for j in range(k):\n        out[i, k, : j + 1] += row[j:k].max()",
    "for k in range(len(x[i])):\n    if k > i:\n        break\n    y[i, k:] *= np.ones(3 - k) + k",
    "for j, k in np.ndindex(i, 3):\n    if j + k > 4:\n        break\n    a[0] = a[0] * 2 + x[j, k]",
    "for j, v in product(range(i), x[0]):\n    a[0] = a[0] * 2 + j * v",
    "a[:9] = [m[i][at] for at in np.ndindex(m[i].shape)]",
    "s = slice(i)\nfor k in range(i):\n    a[s] = k\n    s = slice(s.stop - 1)\nx[i, INNER] += 1",
    "v = x[i] if i % 2 else x[i, ::-1]\nfor k in range(i):\n    v = v[::-1]\nout[i, 0] = v",
]


@pytest.mark.parametrize("body", [*WHOLE_ROWS, *ALIASES, *WALKS])
def test_the_same_lines_in_numpy(body):
    agrees(body)


def test_a_long_array_with_run_time_stores_on_each_device(device):
    agrees("v = np.arange(64.0); v[i * 9] = -1; a[:] = v[:60:3]", device)


def test_a_nan_matches_itself_after_nested_loops():
    agrees("""
        a[:] = np.nan
        c = np.array([1, 3, 1, 2, 2, 0])
        u, v = a[0], a[1]
        w = v
        if i < 4:
            for k in range(2 + i // 9):
                for k in range(3):
                    w = (u, v, w)[2 + i // 9]
                    u = (u, v, w)[1 + i // 9]
                    if c[k] == 1:
                        continue
                    u, v = v, u
                if c[k] == 2:
                    break
        if i > 0:
            for k in range(3):
                p, q = w, u
                for _ in range(i):
                    p, q = q, p
                v = p
        y[0] = u in (v,), v in (w,), u in (w,)
    """)
