"""Grid syncs, grid collectives and float atomics, on IR from the builder."""

from fractions import Fraction

import numpy as np
import pytest
from backends.test_interpreter import SCHEDULES, tree
from ir.exact_ops import encode

from samebits.backends.protocol import Geometry
from samebits.backends.reference import ReferenceDevice
from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.evaluate import bits_of
from samebits.ir.nodes import Buffer, Program, Scope, Space
from samebits.ir.samples import random_values
from samebits.ir.types import F32, F64
from samebits.runtime.launch import launch_program


@pytest.mark.parametrize("schedule", SCHEDULES, ids=str)
def test_a_grid_sync_orders_groups_finishes_sums_and_clears_shared_memory(schedule):
    x, total, out = (
        Buffer("x", F32, (None, None)),
        Buffer("total", F32, (None,)),
        Buffer("out", F32, (None,) * 3),
    )
    tile = Buffer("tile", F32, (1,), Space.SHARED)
    build = Builder()
    i, j = build.query("global_id", 0), build.query("global_id", 1)
    value = build.load(x, [i, j])
    build.store(tile, [0], 7.0)
    build.atomic("add", total, [0], 1.0)
    build.add(nodes.Barrier(Scope.GRID))
    build.store(out, [0, i, j], build.op("add", build.load(total, [0]), build.load(tile, [0])))
    build.store(out, [1, i, j], build.collective(Scope.GRID, "scan", value, combiner="add"))
    program = Program("phases", (x, total, out), build.finish(), 2, (2, 3))

    data, result = np.random.default_rng(0).random((6, 9), np.float32), np.zeros((2, 6, 9), np.float32)
    arguments = data, np.zeros(1, np.float32), result
    launch_program(program, arguments, Geometry((6, 9), (2, 3)), ReferenceDevice(schedule))
    assert (result[0] == 54).all()
    assert result[1].ravel().tolist() == [tree(data.ravel()[: n + 1]) for n in range(54)]


def scatter(type_, op, rows):
    """Each row's first value, after one atomic for each of the others."""
    values, cells = Buffer("values", type_, (None, None)), Buffer("cells", type_, (None,))
    build = Builder()
    i, j = build.query("global_id", 0), build.query("global_id", 1)
    build.atomic(op, cells, [i], build.load(values, [i, j]))
    program = Program("scatter", (values, cells), build.finish(), 2)
    result, rest = rows[:, 0].copy(), rows[:, 1:]
    launch_program(program, (rest, result), Geometry(rest.shape, (8, 32)), ReferenceDevice())
    return bits_of(result).tolist()


@pytest.mark.parametrize("type_", [F32, F64], ids=str)
def test_float_sums_are_exact(type_):
    info = np.finfo(type_.dtype)
    top, tiny, half = info.max, info.smallest_subnormal, info.eps / 2
    edges = [
        [top, top, -top],
        [-top, -top, 0],
        [1, half, 0],
        [1, half, tiny],
        [-1, -half, -2 * half],
        [tiny] * 3,
    ]
    rows = np.concatenate([np.array(edges, type_.dtype), random_values(type_, 900, 0).reshape(-1, 3)])
    rows = rows[np.isfinite(rows).all(1)]
    assert scatter(type_, "add", rows) == [encode(type_, sum(map(Fraction, row))) for row in rows.tolist()]


def test_float_atomics_on_zeros_infinities_and_nan():
    rows = np.array(
        [[-0.0, -0.0, -0.0], [0.0, -0.0, 0.0], [np.inf, 1, -np.inf], [1, -np.nan, 2], [1, np.inf, 2]]
    )
    for op, results in {
        "add": [0.0, 0.0, np.nan, np.nan, np.inf],
        "min": [-0.0, -0.0, -np.inf, np.nan, 1.0],
        "max": [-0.0, 0.0, np.inf, np.nan, np.inf],
    }.items():
        assert scatter(F64, op, rows) == [encode(F64, result) for result in results]
