"""What programs compile to: how many kernels, and how much memory. Each is also compared with NumPy."""

from functools import partial

import numpy as np
import pytest

import samebits as sb
from samebits.tape.buffers import overwriting
from samebits.tracing import variants
from samebits.tracing.core.hints import Hints


@pytest.fixture
def unrolled(monkeypatch):
    monkeypatch.setattr(variants, "Hints", partial(Hints, is_cautious=True))


def uniform(*shape):
    return np.random.default_rng(shape).uniform(0.5, 1.5, shape)


def planned(function, device, *arguments, plain=None):
    """The explanation, once the results and the arguments are found to be NumPy's."""
    ours, theirs = ([each.copy() for each in arguments] for _ in range(2))
    compiled = sb.jit(function, device=device)
    found, expected = compiled(*ours), (plain or function)(*theirs)
    assert sb.fingerprint(ours, () if found is None else found) == sb.fingerprint(
        theirs, () if expected is None else expected
    )
    return compiled.explain(*ours)


def laplacian(a):
    return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a


def gray_scott(u, v):
    reaction = u * v * v
    return 0.16 * laplacian(u) - reaction + 0.035 * (1 - u), 0.08 * laplacian(v) + reaction - 0.1 * v


def flat_gray_scott(y):
    du, dv = gray_scott(*y.reshape(2, 70, 70))
    return np.concatenate([du.ravel(), dv.ravel()])


def padded_stencil(u):
    wide = np.pad(u, 1)
    inner = np.zeros_like(u)
    inner[1:-1, 1:-1] = u[2:, 1:-1] - u[:-2, 1:-1]
    return wide[2:, 1:-1] + wide[1:-1, :-2] + inner


def on_one_line(u, v):
    return tuple(np.roll(a, 1) + u * v for a in (u, v))


def red_cells(u):
    u[1:-1:2] = 0.5 * (u[:-2:2] + u[2::2])


def scaled_rows(u):
    u[3:9] *= 2


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (gray_scott, [(70, 70), (70, 70)]),
        (flat_gray_scott, [(9800,)]),
        (padded_stencil, [(40, 40)]),
        (on_one_line, [(5000,), (5000,)]),
        (red_cells, [(101,)]),
        (scaled_rows, [(12, 40)]),
    ],
)
def test_one_kernel_and_no_temporary(device, function, shapes):
    arguments = [uniform(*shape) * (k + 1) for k, shape in enumerate(shapes)]
    explanation = planned(function, device, *arguments)
    assert (explanation.kernels, explanation.temporary_bytes) == (1, 0)


def test_a_store_that_overlaps_its_source_keeps_only_the_window(device):
    def shift(u):
        u[1:33] = u[:32] * 2

    assert planned(shift, device, uniform(5000)).temporary_bytes == 32 * 8


def test_an_old_row_is_saved_and_not_the_matrix(device):
    def exchange(a):
        row = a[2].copy()
        a[2] = a[7]
        a[:32, 0] = row

    assert planned(exchange, device, uniform(50, 32)).temporary_bytes == 32 * 8


def test_an_unrolled_loop_compiles_its_body_once(device, unrolled):
    def jacobi(a, b):
        for step in range(40):
            b[1:-1] = (a[:-2] + a[2:]) / (2 + step)
            a[1:-1] = (b[:-2] + b[2:]) / (3 + step)

    explanation = planned(jacobi, device, uniform(50), uniform(51)[1:])
    assert (explanation.kernels, explanation.compiled_kernels, explanation.temporary_bytes) == (80, 1, 0)


def test_a_triangular_loop_compiles_its_body_once(device, unrolled):
    def eliminate(a):
        for k in range(len(a) - 1):
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= a[k + 1 :, k, None] * a[k, k + 1 :]

    explanation = planned(eliminate, device, uniform(30, 30) + 30 * np.eye(30))
    assert explanation.compiled_kernels <= 6
    assert explanation.temporary_bytes == 0


def test_a_long_recurrence_is_cut_into_equal_kernels(unrolled):
    def oscillate(x, v):
        for step in range(600):
            v = v - 0.01 * x * x * x + step * 1e-6
            x = x + 0.01 * v
        return x, v

    explanation = planned(oscillate, "cpu", uniform(8), uniform(9)[1:])
    assert explanation.compiled_kernels <= 6 < explanation.kernels < 100


def test_stencils_of_stencils_are_not_recomputed_and_share_memory(unrolled):
    def diffuse(u):
        for _ in range(30):
            u = u + 0.1 * laplacian(u)
        return u

    explanation = planned(diffuse, "cpu", u := uniform(32, 32))
    assert explanation.kernels >= 15
    assert explanation.temporary_bytes <= 2 * u.nbytes


@pytest.mark.parametrize("axis", [None, 1])
def test_terms_are_computed_inside_a_reduction(device, axis):
    def terms(a, weights):
        return (a[1:] - np.roll(a, 1, 1)[:-1]) * weights

    a, weights = uniform(70, 300), uniform(300)
    explanation = planned(
        lambda *given: np.sum(terms(*given), axis),
        device,
        a,
        weights,
        plain=lambda *given: sb.ops.sum(terms(*given), axis, device="reference"),
    )
    assert explanation.temporary_bytes < a.nbytes // 50


@pytest.mark.parametrize("shape", [(5, 9), (4, 11, 100)])
def test_a_sweep_is_one_kernel(device, shape):
    def decay(x):
        return sb.sweep(
            lambda total, row: (0.5 * total + row,) * 2, np.zeros(shape[1:]), x * x, reverse=True
        )[1]

    def plain(x):
        y = x * x
        for k in reversed(range(len(x) - 1)):
            y[k] = 0.5 * y[k + 1] + y[k]
        return y

    explanation = planned(decay, device, uniform(*shape), plain=plain)
    assert (explanation.kernels, explanation.temporary_bytes) == (1, 0)


def test_lanes_take_their_own_turns_inside_one_kernel(device):
    def halve(box):
        return np.stack([box[0] / 2, box[1] + box[0]])

    def settle(box):
        return sb.while_loop(lambda box: box[0] > 1, halve, box) * 2

    def plain(boxes):
        for box in boxes:
            while box[0] > 1:
                box[:] = halve(box)
        return boxes * 2

    boxes = uniform(100, 2) ** 9
    explanation = planned(sb.vmap(settle), device, boxes, plain=lambda boxes: plain(boxes.copy()))
    assert (explanation.kernels, explanation.temporary_bytes) == (1, 0)


@pytest.mark.parametrize("turns", [5, 8])
def test_a_loop_of_stencils_needs_one_more_array(device, turns):
    def step(_, u):
        return u + 0.1 * laplacian(u)

    def plain(u):
        for turn in range(turns):
            u = step(turn, u)
        return u

    explanation = planned(lambda u: sb.loop(turns, step, u), device, u := uniform(48, 64), plain=plain)
    assert explanation.temporary_bytes < 1.1 * u.nbytes


def test_a_loop_over_rows_needs_no_check_and_no_copy(device):
    def add_row(i, u):
        u = u.copy()
        u[i + 1] += 0.5 * u[i]
        return u

    def accumulate(u):
        u[...] = sb.loop(len(u) - 1, add_row, u)

    def plain(u):
        for i in range(len(u) - 1):
            u[...] = add_row(i, u)

    explanation = planned(accumulate, device, uniform(20, 50), plain=plain)
    assert (explanation.kernels, explanation.temporary_bytes, "= check" in explanation.text) == (1, 0, False)


def test_a_branch_changes_an_array_where_it_lies(device):
    def damp(a):
        a = a.copy()
        a[3] *= 0.5
        return a

    def perhaps_damp(u):
        u[...] = sb.cond(u[0, 0] > 0, damp, lambda a: a, u)

    def plain(u):
        u[...] = damp(u)

    assert planned(perhaps_damp, device, u := uniform(60, 60), plain=plain).temporary_bytes < u.nbytes // 10


def test_the_first_fault_is_the_first_operations_first_element(device):
    def look_up(table, first, second):
        early = table[first]
        late = table[second]
        return late + early

    first, second = np.zeros((2, 40, 50), np.int64)
    first[7, 3], first[2, 45], second[0, 0] = 11, -12, 13
    with pytest.raises(sb.BoundsError, match=r"index -12 .* size 10 \(at element \[2, 45\]\)") as caught:
        sb.jit(look_up, device=device)(uniform(10), np.asfortranarray(first), second)
    assert caught.value.where.text() == "table[first]"


def test_the_explanation_names_lines_and_groups():
    text = str(sb.jit(gray_scott).explain(uniform(8, 8), uniform(8, 8)))
    assert f"# test_fusion.py:{gray_scott.__code__.co_firstlineno + 1}" in text
    assert "over [8, 8], with %" in text


def test_a_thread_takes_short_rows_whole(device):
    def unit_normals(a, b):
        normals = np.cross(a, np.cross(a, b))
        return normals / abs(normals).max(-1, keepdims=True)

    def partly_filled(a):
        rows = np.full((len(a), 4), 7.0)
        rows[:, 2], rows[:, 0], rows[1:, 3] = a[:, 0], a[:, 1], a[1:, 2]
        other = np.full((len(a), 4), 7.0)
        other[:, 1], other[:, 3], other[:, 1] = a[:, 0], a[::-1, 1], a[:, 2]
        return rows * other, other.max(0), other

    for explanation in (
        planned(unit_normals, device, uniform(3000, 3), uniform(3000, 3)[::-1]),
        planned(lambda x: (x - x.max(1)[:, None]) / x.min(1)[:, None], device, uniform(3000, 5)),
    ):
        assert (explanation.kernels, explanation.temporary_bytes) == (1, 0)
    planned(partly_filled, device, uniform(3000, 3))


@pytest.mark.parametrize(("shape", "axis"), [((200_003,), 0), ((700, 1, 53), 0), ((53, 700), -1)])
def test_terms_are_computed_inside_a_scan(device, shape, axis):
    def running(x, y):
        y[...] = np.cumsum(np.floor(8 * y) - np.floor(x[::-1] * 4), axis)

    explanation = planned(running, device, uniform(*shape), uniform(*shape))
    assert "with %" in str(explanation).partition("scan for")[2]


def test_an_index_from_a_clipped_float_needs_no_check(device):
    def look_up(table, x):
        at = (np.clip(x, 0, 1) * 8.5).astype(np.int32)
        return table[at] + table[at + 1]

    assert planned(look_up, device, uniform(10), uniform(50)).kernels == 1
    with pytest.raises(sb.BoundsError, match="index 9 is out of bounds"):
        sb.jit(look_up, device=device)(uniform(9), uniform(50))


def test_the_planes_of_a_recurrence_along_the_last_axis_share_kernels(device):
    def relax(a):
        x = np.ones_like(a)
        for k in range(1, a.shape[-1]):
            x[:, :, k] = a[:, :, k] - x[:, :, k - 1]
            x[1:, :, k] *= x[1:, ::-1, 0]
            x[:, :, k] /= 2
        return x

    def decay(a):
        for k in range(1, a.shape[-1]):
            a[:, :, k] += 0.5 * a[:, :, k - 1]

    planned(relax, device, uniform(24, 24, 3))
    assert planned(decay, device, uniform(24, 24, 17)).kernels <= 4


@pytest.mark.parametrize("length", [27, 75])
def test_sums_over_all_pairs_need_no_array_of_their_terms(length):
    a, b = uniform(70, length), uniform(64, length)
    distances = sb.jit(lambda a, b: np.sqrt(((a[:, None] - b) ** 2).sum(-1)))
    wanted = np.sqrt(sb.ops.sum((a[:, None] - b) ** 2, -1, device="reference"))
    assert distances(a, b).tobytes() == wanted.tobytes()
    assert distances.explain(a, b).temporary_bytes < 2 * b.nbytes


def test_a_few_long_columns_are_summed_by_the_tree():
    x = uniform(40_001, 3)
    assert sb.jit(lambda x: x.sum(0))(x).tobytes() == sb.ops.sum(x, 0, device="reference").tobytes()


def test_a_transposed_operand_is_read_in_tiles():
    assert planned(lambda a, b: a + b.T, "cpu", uniform(301, 259), uniform(259, 301)).kernels == 1


def diffuse(u, v):
    u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])


def diffuse_backwards(u, v):
    diffuse(u[::-1, 1:], v)


def from_far_back(u, v):
    u[40:] += u[:-40]


def around_the_ends(u, v):
    u[:, 1:] += np.roll(u, -1, 0)[:, 1:]


def coupled(u, v):
    u[2:], v[2:] = u[:-2] * v[1:-1], v[:-2] - u[1:-1]


@pytest.mark.parametrize("function", [diffuse, diffuse_backwards, from_far_back, around_the_ends, coupled])
def test_a_large_store_over_what_it_reads_goes_piece_by_piece(function, monkeypatch):
    monkeypatch.setattr(overwriting, "_UNCACHED_BYTES", 0)
    monkeypatch.setattr(overwriting, "_PIECE_BYTES", 1000)
    explanation = planned(function, sb.device("cpu", workers=2), uniform(203, 20), uniform(203, 20)[::-1])
    assert explanation.temporary_bytes < 5000 or function not in (diffuse, diffuse_backwards)


def test_a_loop_over_the_elements_of_a_large_array_is_one_kernel(device):
    def insertion_sort(a):
        def swap(j):
            a[j - 1], a[j] = a[j], a[j - 1]
            return j - 1

        sb.loop(len(a), lambda i, _: sb.while_loop(lambda j: (j > 0) & (a[j - 1] > a[j]), swap, i), 0)

    assert planned(insertion_sort, device, uniform(40), plain=np.ndarray.sort).kernels <= 3


@pytest.mark.parametrize("side", [5, 11])
@pytest.mark.slow
def test_small_matrices_along_each_axis_rearrange_nothing(side):
    def gradient(u, d):
        along = np.einsum("il,eljk->eijk", d, u) * np.einsum("jl,eilk->eijk", d, u)
        return along + np.tensordot(u, d, (2, 1))

    u, d = (np.rint(8 * each) for each in (uniform(40, side, side, side), uniform(side, side)))
    assert planned(gradient, "cpu", u, d).temporary_bytes < u.nbytes


def test_a_matrix_that_only_a_vector_multiplies_is_not_stored():
    def filtered(image, weights):
        return np.einsum("ijab,ab->ij", np.lib.stride_tricks.sliding_window_view(image, (3, 3)), weights)

    def scaled(a, x):
        return 1.5 * a @ x

    for function, a, b in (
        (filtered, uniform(40, 50), uniform(3, 3)),
        (scaled, uniform(370, 360), uniform(360)),
    ):
        jitted = sb.jit(function)
        assert jitted(a, b).tobytes() == jitted.unfused(a, b, device="reference").tobytes()
        assert jitted.explain(a, b).temporary_bytes == 0


def test_a_check_of_short_rows_reports_the_first_bad_index():
    def around(x, offsets):
        return sb.take(x, np.arange(len(x))[:, None] + offsets).sum(1)

    compiled, x = sb.jit(around, device="cpu"), uniform(3000)
    assert "[3000, 3]" not in compiled.explain(x, np.array([0, 0, 0])).text.partition("kernels")[2]
    with pytest.raises(IndexError, match="index -7 is out"):
        compiled(x, np.array([5, -7, -9]))


def test_of_slices_that_are_stored_in_one_place_the_last_wins(device):
    def store(x, places, values):
        x[places, 1:] = values[:6, 1:]
        x[::-2, places] = values[:40, :6]
        return x

    x, places, values = np.zeros((80, 40)), np.array([3, 7, 3, 0, 7, 3]), uniform(40, 40)
    assert (sb.jit(store, device=device)(x.copy(), places, values) == store(x, places, values)).all()


def test_a_gpus_thread_sums_a_whole_window():
    def filtered(image, weights):
        return (np.lib.stride_tricks.sliding_window_view(image, (5, 5)) * weights).sum((2, 3))

    explanation = sb.jit(filtered).explain(uniform(300, 300), uniform(5, 5), device="reference")
    assert explanation.kernels == 1 and "over [296, 296]," in explanation.text
