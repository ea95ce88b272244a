"""sb.cond, loop, while_loop, sweep, vmap, shift and take, against the Python that each stands for."""

import numpy as np
import pytest
from tracing.agreement import assert_same

import samebits as sb

X = np.random.default_rng(0).standard_normal((5, 7))


def looped(n, body, state):
    for i in range(n):
        state = body(i, state)
    return state


def branched(p, if_true, if_false, *args):
    return (if_true if p else if_false)(*args)


def repeated(test, body, state):
    while test(state):
        state = body(state)
    return state


PLAIN = {sb.loop: looped, sb.cond: branched, sb.while_loop: repeated}


def like_python(control, function, device="reference"):
    ours, theirs = X.copy(), X.copy()
    got = sb.jit(function)(control, ours, device=device)
    assert_same((got, ours), (function(PLAIN[control], theirs), theirs))


def test_cond_runs_one_side(device):
    f = sb.jit(lambda x, i: sb.cond(i < len(x), lambda: x[i] * 2, lambda: -x[0]))
    assert_same(f(X, np.int64(1), device=device), X[1] * 2)
    assert_same(f(X, np.int64(99), device=device), -X[0])


@pytest.mark.parametrize("sign", [1, -1])
def test_cond_with_stores_and_nested_results(sign):
    def function(cond, x):
        y = np.zeros(7)

        def yes(a):
            a[0] += 1
            return {"p": a.max(), "q": None}

        def no(a):
            y[2:] = a[1, 2:]
            return {"q": None, "p": np.float64(3)}

        return cond(x[0, 0] * sign > 0, yes, no, x)["p"], y

    like_python(sb.cond, function)


def test_loop_reads_earlier_cells(device):
    def function(loop, x):
        def body(i, a):
            a[i + 1] += a[i] * a[i // 2] * i
            a[0, i : i + 2] -= 1
            return a

        return loop(4, body, x) + 1

    like_python(sb.loop, function, device)


def test_loop_widens_a_python_number_and_writes_outer_arrays():
    def function(loop, x):
        seen = np.zeros(5)

        def body(i, state):
            seen[i] = state["total"]
            return {"total": state["total"] + x.astype(np.float32)[i, 0], "count": state["count"] + 1}

        return loop(5, body, {"total": 0, "count": 0}), seen

    like_python(sb.loop, function)


def test_loop_whose_state_is_also_read_from_outside():
    def function(loop, x):
        def body(i, a):
            a[i + 1] = x[i] * 2
            return a

        loop(4, body, x)

    like_python(sb.loop, function)


def test_loop_is_traced_once_and_takes_a_run_time_count():
    f = sb.jit(lambda n, x: sb.loop(n, lambda i, a: a * 0.5 + i, x))
    for n in (0, 3, -1):
        assert_same(f(np.int32(n), X, device="reference"), looped(n, lambda i, a: a * 0.5 + i, X))
    assert f._variants.traces == 1


def test_while_loop(device):
    def function(while_loop, x):
        return while_loop(lambda s: abs(s[0]).max() > 0.01, lambda s: (s[0] / 2, s[1] + 1), (x, 0))

    like_python(sb.while_loop, function, device)


@pytest.mark.parametrize("axis", [0, 1])
def test_sweeps_solve_a_tridiagonal_system(axis, device):
    @sb.jit
    def solve(diagonal, right):
        def down(carry, row):
            pivot = row[0] + carry[0]
            return ((-1 / pivot, (row[1] + carry[1]) / pivot),) * 2

        _, factors = sb.sweep(down, (0.0, 0.0), (diagonal, right), axis)
        return sb.sweep(lambda x, row: (row[1] - row[0] * x,) * 2, 0.0, factors, axis, reverse=True)[1]

    x = solve(np.full(X.shape, 4.0), X, device=device)
    np.testing.assert_allclose(4 * x - sb.shift(x, 1, axis) - sb.shift(x, -1, axis), X, atol=1e-14)


def test_a_sweep_stores_into_its_slices():
    def step(total, column):
        column += total
        return column, None

    last, ys = sb.sweep(step, np.zeros(5), x := X.copy(), axis=1, device="reference")
    assert_same((x, last, ys), (X.cumsum(1), X.cumsum(1)[:, -1], None))


def test_vmap_of_scalar_code(device):
    def box(y, rate, shared):
        a, b = y[0], y[1]
        b = sb.while_loop(lambda v: abs(v) > 0.3, lambda v: v / 2, b)
        return np.array([sb.cond(a > 0, lambda: a * rate, lambda: b - shared[0]), b]), a + b

    got = sb.vmap(box, (1, 0, None))(X, X[2], X[3], device=device)
    halved = [repeated(lambda v: abs(v) > 0.3, lambda v: v / 2, b) for b in X[1]]
    first = np.where(X[0] > 0, X[0] * X[2], halved - X[3, 0])
    assert_same(got, (np.stack([first, halved], 1), X[0] + halved))


def test_vmap_nests_and_stores_into_its_lanes():
    def clear_first(row):
        row[0] = 0

    with sb.device("reference"):
        assert_same(sb.vmap(sb.vmap(lambda a, s: a * s))(X, 2.0), X * 2)
        assert_same(sb.vmap(np.max)(X), X.max(1))
        sb.vmap(clear_first)(x := X.copy())
    assert not x[:, 0].any() and (x[:, 1:] == X[:, 1:]).all()


@pytest.mark.parametrize(("edge", "mode"), [("zero", "constant"), ("wrap", "wrap"), ("clamp", "edge")])
def test_shift_and_take_are_like_padding(edge, mode):
    padded, rows, columns = np.pad(X, 9, mode), np.array([-9, -1, 0, 4, 5]), np.array([[7], [2]])
    with sb.device("reference"):
        for offset in (2, np.int64(-8)):
            assert_same(sb.shift(X, offset, -1, edge), padded[9:-9, 9 - offset : 16 - offset])
        assert_same(sb.take(X, rows, edge), padded[rows + 9, 9:-9])
        assert_same(sb.take(X, (rows, columns), (edge, edge)), padded[rows + 9, columns + 9])


def test_take_faults_only_where_wanted(device):
    index = np.array([1, -1, 9])
    assert_same(sb.take(X[0], index, where=index == 1, device=device), np.array([X[0, 1], 0, 0]))
    with pytest.raises(sb.BoundsError, match="index -1"):
        sb.take(X[0], index, device=device)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: sb.cond(x > 0, abs, abs, x), "one value"),
        (lambda x: sb.cond(x[0, 0] > 0, lambda: x, lambda: x[0]), "same dtype and shape"),
        (lambda x: sb.cond(x[0, 0] > 0, lambda: x, lambda: (x, x)), "nested differently"),
        (lambda x: sb.cond(x[0, 0] > 0, x, x), "pass a function"),
        (lambda x: sb.loop(3, lambda i, a: a[1:], x), "changes from one step"),
        (lambda x: sb.loop(3, lambda i, a: a.astype(np.float32), x), "changes from one step"),
        (lambda x: sb.loop(3, lambda i, a: None, x), "returns None"),
        (lambda x: sb.loop(3, lambda i, a: a[:i], x), "changes from one step"),
        (lambda x: sb.vmap(lambda row: row[row > 0])(x), "length depends on its data"),
        (lambda x: sb.cond(x[0, 0] > 0, lambda: x[x > 0], lambda: x[0]), "length depends on its data"),
        (lambda x: sb.loop(2.5, lambda i, a: a, x), "one integer"),
        (lambda x: sb.sweep(lambda c, row: c, 0.0, x), "pair"),
        (lambda x: sb.vmap(np.add)(x, x.T), "lengths"),
        (lambda x: sb.vmap(np.add, (0,))(x, x), "in_axes"),
        (lambda x: sb.vmap(lambda row: x.fill(0))(x), "all lanes share"),
        (lambda x: sb.shift(x, 1, 0, "raise"), "choose from"),
        (lambda x: sb.shift(x, 1, 2), "axis 2"),
        (lambda x: sb.take(x, x), "pass integers"),
    ],
)
def test_misuse(function, words):
    with pytest.raises(sb.CompileError, match=words) as caught:
        sb.jit(function)(X.copy(), device="reference")
    assert caught.value.where[:2] == (__file__, function.__code__.co_firstlineno)


def test_a_sweeps_results_may_have_fewer_axes_than_its_input():
    x = np.arange(24).reshape(2, 3, 4)
    for axis in (2, -1):
        assert (sb.sweep(lambda c, plane: (c, plane[0]), 0, x, axis, device="reference")[1] == x[0]).all()
