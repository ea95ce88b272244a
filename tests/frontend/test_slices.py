"""Slices against Python's, the bounds of views, and what small arrays cannot do."""

import itertools

import numpy as np
import pytest
from frontend.snippets import kernel_of, run

import samebits as sb

LINE, ROWS = np.arange(1, 8), np.arange(12).reshape(4, 3)


@sb.kernel
def summarize(a, bounds, out):
    i = sb.global_id()
    lo, hi, step = bounds[i]
    for k, part in enumerate((a[lo:hi:step], a[lo::step], a[:hi:step], a[lo:hi], a[::-2][lo:hi:-1])):
        out[i, k] = len(part)
        for v in part:
            out[i, k] = out[i, k] * 10 + v


def test_slices_are_pythons(device):
    ends = (-(2**63), -9, -7, -2, 0, 1, 6, 7, 2**63 - 1)
    bounds = np.array(list(itertools.product(ends, ends, (-(2**63), -3, -1, 1, 2, 2**63 - 1))))
    out = np.zeros((len(bounds), 5), np.int64)
    summarize.launch(LINE, bounds, out, threads=len(bounds), device=device)
    a = LINE.tolist()
    for (lo, hi, step), row in zip(bounds.tolist(), out.tolist(), strict=True):
        parts = a[lo:hi:step], a[lo::step], a[:hi:step], a[lo:hi], a[::-2][lo:hi:-1]
        assert row == [int("".join(map(str, [len(part), *part]))) for part in parts], (lo, hi, step)


@pytest.mark.parametrize(
    "body",
    [
        "out[0] = a[1:n][2]",
        "a[1:n][n] = 0",
        "out[0] = a[n:][n - 4]",
        "out[0] = m[:, 1:][0, n - 1]",
        "out[0] = (m[0] + 1)[n]",
        "out[0] = a[n + 2 : n + 5].sum()",
        "out[0] = m[n + 1].sum()",
        "sb.atomic_add(a[:n], n, 1)",
        "sb.atomic_add(m, n + 1, m[0])",
    ],
)
def test_an_index_is_checked_against_its_view(body):
    a, m, out = LINE.copy(), ROWS.copy(), np.zeros(1, np.int64)
    with pytest.raises(sb.BoundsError, match=r"cell \d+>:3"):
        kernel_of("a, m, n, out", body).launch(a, m, 3, out, threads=1, device="reference")
    assert (a == LINE).all() and (m == ROWS).all()


@pytest.mark.parametrize("shape", ["-1, 2", "2, 2", "-2, -3", "0, -1", "n, 0", "n, 1 << 62, 4"])
def test_a_shape_must_fit_its_slice(shape):
    with pytest.raises(sb.LaunchError, match="does not fit the shape"):
        run(f"out[0] = len(a[:n].reshape({shape}))", a=LINE, n=3)


def test_a_view_whose_shape_does_not_fit_touches_nothing(device):
    kernel = kernel_of("a, n, out", "for v in a[:n].reshape(2, 99)[0]:\n    out[0] += v")
    out = sb.zeros(1, np.int64, device=device)
    with pytest.raises(sb.LaunchError, match="does not fit the shape"):
        kernel.launch(LINE, 3, out, threads=1, device=device)
        sb.synchronize()
    assert out.numpy()[0] == 0


def test_outside_a_slice_is_zero(device):
    @sb.kernel(bounds="zero")
    def shift(a, out):
        i = sb.global_id()
        out[1:-1][i] = a[2:5][i - 1] + 10

    out = np.zeros(7, np.int64)
    shift.launch(LINE, out, threads=7, device=device)
    assert out.tolist() == [0, 10, 13, 14, 15, 10, 0]


def test_only_what_the_end_cuts_from_a_slice_is_zero():
    @sb.kernel(bounds="zero")
    def windows(a, out):
        i = sb.global_id()
        out[i] = a[:-1][i : i + 3].sum()
        if i == 5:
            v = a[:-1][i : i + 3] if len(out) else np.zeros(3, a.dtype)
            v += 100

    a, out = LINE.copy(), np.zeros(7, np.int64)
    windows.launch(a, out, threads=7, device="reference")
    assert out.tolist() == [LINE[:-1][i : i + 3].sum() for i in range(7)]
    assert a.tolist() == [1, 2, 3, 4, 5, 106, 7]


def test_slices_of_two_lengths_are_an_error_on_the_kernels_line():
    with pytest.raises(sb.LaunchError, match=r"^<cell \d+>:3: .* length 2 .* length 3"):
        run("out[0] = a[:n] @ a[: n + 1]", a=LINE, n=2)


def test_atomics_take_rows(device):
    @sb.kernel
    def scatter(x, at, total, greatest):
        i = sb.global_id()
        sb.atomic_add(total, at[i], x[i])
        sb.atomic_sub(total, at[i], x[i] / 2)
        sb.atomic_max(greatest, at[i], x[i].astype(np.int32))

    rng = np.random.default_rng(0)
    x, at = rng.integers(-99, 99, (70, 2)) / 4, rng.integers(0, 5, 70)
    total, greatest = np.zeros((5, 2)), np.zeros((5, 2), np.int32)
    scatter.launch(x, at, total, greatest, threads=70, device=device)
    assert total.tolist() == [(x[at == k].sum(0) / 2).tolist() for k in range(5)]
    assert greatest.tolist() == [x[at == k].astype(int).max(0, initial=0).tolist() for k in range(5)]


def test_each_trailing_shape_gets_its_own_code():
    kernel = kernel_of("x, out", "out[sb.global_id()] = x[sb.global_id()].sum()")
    for shape in [(4, 3), (4, 2), (9, 3), (4, 64), (4, 0), (4, 3)]:
        x, out = np.ones(shape), np.zeros(shape[0])
        kernel.launch(x, out, threads=len(x), device="reference")
        assert (out == shape[1]).all()


def test_a_captured_array_is_a_constant_that_follows_changes():
    table, out = np.array([1, 2]), np.zeros(2, np.int64)
    kernel = kernel_of("out", "out[:] = TABLE * 2", TABLE=table)
    for table[0] in (1, 5):
        kernel.launch(out, threads=1, device="reference")
        assert (out == table * 2).all()
    complaint = "changes `TABLE`, which kernel `k` captures"
    with pytest.raises(sb.LaunchError, match=complaint):
        kernel.launch(table, threads=1, device="reference")
    with pytest.raises(sb.Error, match=complaint), sb.device("reference"):
        sb.jit(lambda a: kernel.launch(a, threads=1))(table)


def test_a_singular_matrix_names_its_thread():
    kernel = kernel_of("m", "m[sb.global_id()] = np.linalg.inv(m[sb.global_id()])")
    with pytest.raises(np.linalg.LinAlgError, match="thread 1 of kernel `k`: Singular"):
        kernel.launch(np.array([np.eye(2), np.ones((2, 2))]), threads=2, device="reference")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("m[0] = m[1] + m[:, 0]", ["(3,)", "(4,)"]),
        ("m[0] = np.zeros(2)", ["(2,)", "(3,)"]),
        ("v = m[:2] @ m[:, 0]", ["(2, 3)", "(4,)"]),
        ("sb.atomic_add(m, 0, m[:, 0])", ["(4,)", "(3,)"]),
        ("v = m[0] if n else m[:, 0]", ["(3,)", "(4,)"]),
        ("v = m[0]\nif n: v = v[1:] + 1\nout[0] = v[0]", ["(3,)", "(2,)"]),
        ("v = wide[n] * 2", ["(2, 65)", "(65,)", "at most 64", "loop over it"]),
        ("v = np.outer(a, np.ones(10))", ["(7, 10)", "at most 64", "sb.local"]),
        ("a[:n] = a[1 : n + 1]", ["only at run time", "fixed length"]),
        ("a[:n] += a[1 : n + 1]", ["only with numbers", "loop"]),
        ("v = a[:n] + 1; v += 1", ["only with numbers"]),
        ("v = a[:n] + 1; a[0] = 5; out[0] = v.sum()", ["ahead of any store"]),
        ("out[0] = np.cumsum(a[:n]).sum()", ["only at run time"]),
        ("v = np.zeros(n)", ["only at run time"]),
        ("v = m[0] + 1; out[0] = v[3]", ["index 3", "length 3"]),
        ("v = m[:, 0].ravel(); v[0] = 1", ["a view or a copy", ".copy()"]),
        ("v = np.ascontiguousarray(m.T); m[0, 1] = 9; out[0] = v[1, 0]", ["may or may not share", ".copy()"]),
        ("w = m + 1; v = w[:, 0].ravel(); v[0] = 9; out[0] = w[0, 0]", ["may or may not share", ".copy()"]),
        ("m[0] = m[1] / 2", ["explicit cast"]),
    ],
)
def test_errors_give_shapes_and_a_remedy(body, words):
    with pytest.raises(sb.CompileError, match=r"cell \d+>:3") as caught:
        run(body, a=LINE, m=ROWS, wide=np.zeros((2, 65)), n=1)
    assert caught.value.fix and all(word in str(caught.value) for word in words), caught.value
