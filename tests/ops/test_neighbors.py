"""The neighbour grid, against SciPy's k-d tree and brute force."""

import itertools

import numpy as np
import pytest
from scipy.spatial import cKDTree

import samebits as sb
from samebits.ops.neighbors.kernels import cells


@sb.kernel
def visit(grid, queries, found):
    """Counts each visit of each point."""
    i = sb.global_id()
    for j in sb.neighbors(grid, queries[i]):
        found[i, j] += 1


def visits(points, queries, radius, period=None):
    found = np.zeros((len(queries), len(points)), np.int32)
    visit.launch(sb.ops.neighbor_grid(points, radius, period), queries, found, threads=len(queries))
    return found


def by_tree(points, queries, radius, period=None):
    box = np.broadcast_to(np.nan_to_num(np.array(period, float)), points.shape[1])
    inside = [np.where(box > 0, each % np.where(box > 0, box, 1), each) for each in (points, queries)]
    found = np.zeros((len(queries), len(points)), np.int32)
    for row, near in zip(
        found, cKDTree(inside[0], boxsize=box).query_ball_point(inside[1], radius), strict=True
    ):
        row[near] = 1
    return found


def cloud(count, axes, dtype=np.float64, seed=0):
    """On a lattice so fine that ties are rare, and so coarse that f32 holds every squared distance."""
    return (np.random.default_rng(seed).integers(-1024, 1024, (count, axes)) / 256).astype(dtype)


def test_both_kinds_of_kernel_build_it(anywhere):
    points, queries = cloud(700, 3, np.float32), cloud(9, 3, np.float32, seed=1)
    assert np.array_equal(visits(points, queries, 1.25), by_tree(points, queries, 1.25))


@pytest.mark.parametrize(("axes", "dtype"), [(2, np.float64), (3, np.float32)])
def test_each_point_within_the_radius_comes_once(compiled, axes, dtype):
    for count, radius in itertools.product((0, 1, 40, 900), (0.25, 0.875, 3, 100)):
        points = cloud(count, axes, dtype)
        queries = np.vstack([points[:50], 1.5 * cloud(50, axes, dtype, seed=1) // 0.25 * 0.25])
        assert np.array_equal(visits(points, queries, radius), by_tree(points, queries, radius))


@pytest.mark.parametrize(
    ("axes", "dtype", "open_axis"), [(2, np.float32, None), (3, np.float64, None), (3, np.float32, 1)]
)
@pytest.mark.slow
def test_a_period_may_have_any_number_of_cells(compiled, axes, dtype, open_axis):
    points, random = cloud(300, axes, dtype), np.random.default_rng(0)
    for _ in range(30):
        period = random.choice([0.25, 1, 1.5, 2, 2.25, 3, 3.125, 4.25, 7, 40], axes).tolist()
        period = [None if axis == open_axis else length for axis, length in enumerate(period)]
        assert np.array_equal(visits(points, points, 1, period), by_tree(points, points, 1, period)), period


@pytest.mark.parametrize(("axes", "dtype"), [(2, np.float32), (3, np.float64)])
def test_a_period_costs_a_position_no_digits(axes, dtype):
    lattice = np.indices((7,) * axes).reshape(axes, -1).T.copy() - 3
    for period, centre in (1e15, 0), (1000.1, 0), (1000.1, 500), (1000.1, -500), (1000.1, -3000.3):
        points = (lattice * 0.1 + centre).astype(dtype)
        expected = ((points[:, None] - points) ** 2).sum(-1) <= dtype(0.1**2)
        assert np.array_equal(visits(points, points, 0.1, period), expected), (period, centre)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_huge_coordinates_and_outliers(dtype):
    top, axes = np.finfo(dtype).max, 3 if dtype is np.float32 else 2
    for offset, radius in itertools.product((1e5, -3e7, 2.0**44, 1e14, -(2.0**53), 1e30), (1e-9, 1.0, 4.0)):
        points = (cloud(200, axes) + offset).astype(dtype)
        points[:6, 0], points[2:6, 1:] = (0, 1e20, top, top, -top, np.nextafter(top, 0)), 5
        queries = np.vstack([points, np.full((3, axes), [[np.nan], [np.inf], [-np.inf]], dtype)])
        with np.errstate(all="ignore"):
            expected = ((queries[:, None] - points) ** 2).sum(-1) <= dtype(radius**2)
        assert np.array_equal(visits(points, queries, radius), expected)


@pytest.mark.parametrize("size", [(0, 0, 0), (1, 1, 3), (0, 4, 1), (4, 0, 1), (2, 2, 2), (99, 99, 99)])
def test_no_two_runs_of_a_search_share_a_bucket(size):
    spreads = sb.ops.neighbor_grid(np.random.default_rng(0).random((200, 3)) * size, 1).spreads.tolist()
    assert (spreads == list(cells.SPREADS)) == (size[0] == 99)
    run = 2 * (cells.REACH + cells.ROUNDING + 1) // 2**cells.CELL_BITS + 2
    for steps in set(itertools.product(range(-2, 3), repeat=2)) - {(0, 0)}:
        apart = sum(step * spread for step, spread in zip(steps, spreads, strict=True)) / 2**32 % 1
        assert min(apart, 1 - apart) * cells.LEAST_BUCKETS > run + 1


def test_a_compact_cloud_is_sorted_by_place():
    points = np.indices((16, 16, 16), float).reshape(3, -1).T.copy()
    steps = np.linalg.norm(np.diff(sb.ops.neighbor_grid(points, 2).positions[:, :2], axis=0), axis=1)
    assert (steps > 4).sum() <= 16  # only from one plane of lines to the next


@pytest.mark.parametrize("spacing", [1, 2**10, 2**20, 1e9])
def test_memory_and_work_follow_the_points(spacing):
    line = np.arange(4096.0) * spacing
    for direction in (1, 0), (0, 1), (1, 1):
        grid = sb.ops.neighbor_grid(np.outer(line, direction), 1)
        assert sum(part.nbytes for part in grid[:3]) <= 28 * len(line)
        assert np.diff(grid.starts).max() <= 16


@sb.kernel
def chain(grid, x, out):
    """A number that depends on the order of the neighbours."""
    i = sb.global_id()
    total = 0
    for j in sb.neighbors(grid, (x[i, 0], 0.5)):
        if j == i:
            continue
        total = total * 31 + j
        if total > 10**12:
            break
    out[i] = total


def chains(x, radius, period):
    out = np.zeros(len(x), int)
    chain.launch(sb.ops.neighbor_grid(x, radius, period), x, out, threads=len(x))
    return out


def test_the_order_is_the_same_everywhere():
    assert sb.verify(chains, cloud(150, 2), 1.5, 6.0).ok


def test_a_jitted_function_builds_it_and_takes_it(compiled):
    x, jitted = cloud(150, 2), sb.jit(chains)
    for radius, period in (1.5, 6.0), (0.75, 5.0):
        assert np.array_equal(jitted(x, radius, period), chains(x, radius, period))
    with pytest.raises(sb.LaunchError, match="radius"):
        np.asarray(jitted(x, -1.0, 6.0))

    @sb.jit
    def with_grid(grid):
        out = np.zeros(len(x), int)
        chain.launch(grid, x, out, threads=len(x))
        return out

    grid = sb.jit(lambda x: sb.ops.neighbor_grid(x, 1.5, 6))(x)
    assert np.array_equal(with_grid(grid), chains(x, 1.5, 6.0))


def test_a_plan_builds_it_at_each_run(compiled):
    x, out = sb.zeros((150, 2)), sb.zeros(150, np.int64)
    with sb.record() as plan:
        chain.launch(sb.ops.neighbor_grid(x, 1.5, 6.0), x, out, threads=len(x))
    for seed in (1, 2):
        x[...] = cloud(150, 2, seed=seed)
        plan.run()
        assert np.array_equal(out, chains(cloud(150, 2, seed=seed), 1.5, 6.0))


@pytest.mark.parametrize(
    ("points", "options", "message"),
    [
        *((np.zeros((1, 2)), (radius,), "radius=") for radius in (0, -1.0, np.nan, np.inf, "1", None, True)),
        (np.zeros((1, 2), np.float32), (1e-30,), "from 1e-15"),
        (np.zeros((1, 2)), (1, (1, 0)), "period=0"),
        (np.zeros((1, 2)), (1, (1, 2, 3)), "has 3 lengths"),
        (np.zeros((1, 4)), (1,), r"shape \(1, 4\)"),
        (np.zeros((1, 2), int), (1,), "holds int64"),
        (np.array([[0, np.nan]]), (1,), "NaN"),
        (np.array([[np.inf, 0]]), (1, 5), "infinite"),
    ],
)
def test_bad_input_is_an_error_on_the_callers_line(points, options, message):
    with pytest.raises(sb.LaunchError, match=message) as caught:
        sb.ops.neighbor_grid(points, *options, device="reference")
    assert caught.value.where.file == __file__


def test_a_damaged_grid_leads_to_no_access_outside_its_arrays():
    """The reference tests even the loads that compiled code does not."""
    points, out = cloud(20, 2), np.zeros(20, int)
    grid = sb.ops.neighbor_grid(points, 9, device="reference")
    order, positions, starts = map(np.asarray, grid[:3])
    wild = np.where(np.arange(len(starts)) % 3, 2**31 - 1, -5).astype(np.int32)
    for part in (
        {"order": order[:5]},
        {"positions": positions[:5]},
        {"positions": positions[:, :1]},
        {"starts": wild},
    ):
        chain.launch(grid._replace(**part), points, out, threads=20, device="reference")


def test_a_search_needs_a_grid_and_a_position_that_fits():
    points, out = cloud(4, 3), np.zeros(4, int)
    with pytest.raises(sb.CompileError, match="searches a grid"):
        chain.launch(points, points, out, threads=4)
    with pytest.raises(sb.CompileError, match="3 coordinates"):
        chain.launch(sb.ops.neighbor_grid(points, 1), points, out, threads=4)
    with pytest.raises(sb.Error, match="only inside a kernel"):
        sb.neighbors(None, (0, 0))
