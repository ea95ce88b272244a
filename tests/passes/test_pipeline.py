"""The loop recogniser, and the examples with which passes open."""

import itertools

import pytest

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Const, Program, Value
from samebits.ir.types import BOOL, F32, I8, I64
from samebits.passes.analysis.counted_loops import counted_loop
from samebits.passes.analysis.divergence import DivergenceAnalysis
from samebits.passes.core.lowered import ReportFault, within
from samebits.passes.gpu.check_merging import merge_checks
from samebits.passes.gpu.coarsening import Direction, direction_for
from samebits.passes.gpu.load_hoisting import hoist_loads
from samebits.passes.legalize.bounds import lower_bounds
from samebits.passes.legalize.canonical_nans import canonicalize_nans
from samebits.passes.optimize.invariant_rows import hoist_invariant_rows
from samebits.passes.optimize.narrowing import narrow_integers
from samebits.passes.optimize.range_simplification import simplify_ranges
from samebits.passes.optimize.simplify import simplify
from samebits.passes.optimize.store_sinking import sink_common_stores
from samebits.passes.optimize.unroll import unroll

X, Y, K = Buffer("x", F32, (None,)), Buffer("y", F32, (None,)), Buffer("k", I64, (None,))


def loop_over(start, stop, step, *, rises=True, inside=lambda b, done: None):
    """`stop` may be a function that computes it anew on each turn."""
    b = Builder()
    counter = b.variable(start)
    with b.loop(counter) as done:
        now, bound = b.read(counter), stop(b) if callable(stop) else stop
        with b.unless(b.op("lt", now, bound) if rises else b.op("lt", bound, now)):
            b.jump(done)
        inside(b, done)
        b.store(Y, [b.cast(now, I64)], 1.0)
        b.write(counter, b.op("add", now, step))
    return simplify(b.finish())


def recognised(body):
    (loop,) = nodes.find(body, nodes.Loop)
    return counted_loop(loop)


def steps_of(body):
    return [s.op if isinstance(s, nodes.Apply) else type(s).__name__ for s in body[:-1]]


def test_trip_counts_are_those_of_range():
    for start, stop, step in itertools.product((-7, 0, 3), (-7, -1, 0, 10), (-4, -1, 1, 3)):
        body = loop_over(Const.of(I64, start), stop, step, rises=step > 0)
        assert recognised(body).trip_count == len(range(start, stop, step))


@pytest.mark.parametrize(("stop", "step"), [(126, 5), (10, -1)], ids=["wraps", "steps away"])
def test_a_counter_that_may_miss_its_stop_has_no_trip_count(stop, step):
    assert recognised(loop_over(Const.of(I8, 0), stop, step)).trip_count is None


def test_a_loop_is_plain_only_if_its_test_alone_ends_it():
    def leave_early(b, done):
        with b.when(b.op("lt", b.load(X, [0]), 0.0)):
            b.jump(done)

    start, stop, step = Value(I64), Value(I64), Value(I64)
    counted = recognised(loop_over(start, stop, step))
    assert (counted.start, counted.stop, counted.step) == (start, stop, step)
    assert counted.is_plain
    assert counted.trip_count is None
    assert not recognised(loop_over(start, stop, step, inside=leave_early)).is_plain
    assert not recognised(loop_over(start, stop, -1, rises=False)).is_plain
    assert recognised(loop_over(start, lambda b: b.load(K, [0]), step)) is None


def test_unrolling_shows_each_index():
    stores = nodes.find(unroll(loop_over(Const.of(I64, -1), 2, 1)), nodes.Store)
    assert [store.index[0].integer for store in stores] == [-1, 0, 1]


@pytest.mark.parametrize("stores", [False, True])
def test_a_row_is_loaded_ahead_of_a_loop_that_cannot_change_it(stores):
    b, rows = Builder(), Buffer("rows", F32, (None, 3))
    with b.count(0, Value(I64), 1):
        element = b.load(rows, [5, 0])
        b.store(Y if stores else Buffer("own", F32, (1,), nodes.Space.LOCAL), [0], element)
    (loop,) = nodes.find(hoist_invariant_rows(b.finish()), nodes.Loop)
    assert len(nodes.find(loop.body, nodes.Load)) == stores


@pytest.mark.parametrize(("columns", "checks"), [((0, 1, 2), 1), ((1, 2, 3), 2)])
def test_the_loads_of_a_row_share_a_check(columns, checks):
    b, rows, at = Builder(), Buffer("rows", F32, (None, 3)), Value(I64)
    for column in columns:
        b.load(rows, [at, column])
    body = lower_bounds(nodes.Program("k", (rows, at), b.finish(), 1, None))
    assert (len(nodes.find(body, nodes.If)), len(nodes.find(body, nodes.Load))) == (checks, 3)


def test_only_a_computed_nan_is_made_canonical():
    b = Builder()
    value = b.load(X, [0])
    b.store(Y, [0], b.op("add", b.op("mul", value, value), value))
    b.store(Y, [1], value)
    assert steps_of(canonicalize_nans(b.finish())) == ["Load", "mul", "add", "canonical", "Store", "Store"]


def test_loads_are_hoisted_over_arithmetic():
    b = Builder()
    b.store(Y, [0], b.op("add", b.op("sqrt", b.load(X, [0])), b.load(Y, [0])))
    assert steps_of(hoist_loads(b.finish())) == ["Load", "Load", "sqrt", "add", "Store"]


def test_loads_under_one_check_share_it_unless_a_store_is_between():
    rows, b = Buffer("rows", F32, (None, 3)), Builder()
    j = b.load(K, [0])
    b.store(
        rows, [j, 2], b.op("add", b.op("mul", b.load(rows, [j, 0]), b.load(X, [j])), b.load(rows, [j, 1]))
    )
    b.store(Y, [0], b.load(rows, [j, 2]))
    body = merge_checks(simplify(lower_bounds(nodes.Program("", (K, X, Y, rows), b.finish()))))
    loaded = [
        [load.buffer.name for load in nodes.find(check.then, nodes.Load)]
        for check in nodes.find(body, nodes.If)
    ]
    assert loaded == [["k"], ["rows", "rows"], ["x"], [], ["rows"], []]
    assert len(nodes.find(body, ReportFault)) == 4  # one for each array


def test_the_stores_of_both_arms_become_one():
    b = Builder()
    with b.branch(Value(BOOL)) as branch:
        for number, arm in enumerate(branch.bodies()):
            with b.arm(branch, arm):
                b.store(Y, [0], float(number))
    body = sink_common_stores(b.finish())
    assert steps_of(body) == ["If", "Store"]
    assert nodes.find(body, nodes.Store) == [body[1]]


@pytest.mark.parametrize(("most", "bits"), [(1000, 32), (1 << 16, 64)])
def test_a_product_is_narrowed_only_if_it_fits(most, bits):
    b = Builder()
    b.store(K, [0], b.op("mul", *(within(b, Value(I64), 0, most) for _ in range(2))))
    applied = nodes.find(narrow_integers(b.finish(), 1, scalars=True), nodes.Apply)
    assert [apply.result.type.bits for apply in applied if apply.op == "mul"] == [bits]


@pytest.mark.parametrize(("most", "branches"), [(63, 0), (64, 1)])
def test_a_test_that_ranges_decide_is_removed(most, branches):
    b = Builder()
    position = within(b, Value(I64), 0, most)
    with b.when(b.op("lt", position, 64)):
        b.store(Y, [position], 1.0)
    assert len(nodes.find(simplify(simplify_ranges(b.finish())), nodes.If)) == branches


@pytest.mark.parametrize(("width", "is_guessed"), [(28, True), (3, False)])
def test_an_index_that_skips_at_the_ends_of_long_rows_is_mostly_consecutive(width, is_guessed):
    b = Builder()
    position = b.op("add", Value(I64), b.query("lane"))
    index = b.op("add", position, b.op("mul", b.op("floordiv", position, width), 2))
    b.store(Y, [position], b.load(X, [index]))
    assert (index in DivergenceAnalysis(b.finish(), 8).mostly_consecutive) == is_guessed


@pytest.mark.parametrize(
    ("offsets", "direction"),
    [((0, 1, 2), Direction.ALONG_ROWS), ((0, 1, 5001), Direction.ACROSS_ROWS), ((0,), Direction.ACROSS_ROWS)],
)
def test_ragged_rows_are_coarsened_in_the_direction_that_shares_loads(offsets, direction):
    b = Builder()
    i, j = (b.query("global_id", axis) for axis in range(2))
    for offset in offsets:
        b.store(Y, [j], b.load(X, [b.op("add", b.op("add", b.op("mul", i, 5001), j), offset)]))
    assert direction_for(Program("stencil", (X, Y), b.finish(), 2), (1000, 4999)) is direction
