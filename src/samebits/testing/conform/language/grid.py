"""Float sums, grid syncs and grid collectives. Their results are frozen."""

import numpy as np

import samebits as sb
from samebits.ir.samples import operand_samples, random_bits, random_values
from samebits.ir.types import F32, F64
from samebits.testing.conform.sections import Case


def trials():
    for run in (float_sums, collectives, relaxation):
        yield Case(run.__name__, run)


def addends(type_):
    """Cells and values. A cell takes three edge values, or many that cancel but for their last few."""
    edges = np.concatenate([column[:2500] for column in operand_samples(type_)])
    many = random_values(type_, 40_000, 1)
    many = many[np.isfinite(many)][:30_000]
    crowded = (random_bits(len(many), 2) % 7).astype(np.int64)
    cells = np.concatenate([np.tile(np.arange(2500), 3) + 10, crowded, crowded[::-1][:-20]])
    values = np.concatenate([edges, many, -many[::-1][:-20]])
    return cells, values


@sb.kernel
def _scatter(cells, singles, doubles, single_sums, double_sums):
    i = sb.global_id()
    sb.atomic_add(single_sums, cells[i], singles[i])
    sb.atomic_add(double_sums, cells[i], doubles[i])


def float_sums():
    (cells, singles), (_, doubles) = addends(F32), addends(F64)
    sums = np.full(3000, -0.0, np.float32), np.full(3000, -0.0)
    _scatter.launch(cells, singles, doubles, *sums, threads=len(cells))
    return sums


@sb.kernel
def _collect(x, floats, slots):
    i = sb.global_id()
    v = x[i]
    if not abs(v) < 1e6:
        return
    floats[i] = sb.grid_reduce(v), sb.grid_scan(v), sb.grid_reduce(v, "min")
    slots[i] = sb.grid_scan(v > 0, exclusive=True)


def collectives():
    x = random_values(F32, 70_001, 3)
    results = np.zeros((len(x), 3), np.float32), np.zeros(len(x), np.int64)
    _collect.launch(x, *results, threads=len(x))
    return results


@sb.kernel
def _relax(mass, moved, passes):
    i = sb.global_id()
    changed, turns = True, 0
    while sb.grid_reduce(changed, "or"):
        share = 0.375 * mass[i]
        sb.grid_sync()
        changed = share > 1
        if changed:
            sb.atomic_add(mass, i, -share)
            sb.atomic_add(mass, (i * i + 7) % len(mass), 0.5 * share)
            moved[i] += share
        turns += 1
    passes[i] = turns


def relaxation():
    """Sums that each turn of a loop reads."""
    mass = (random_bits(5003, 4) >> 40).astype(np.float32) * np.float32(2**-18)
    results = mass, np.zeros(len(mass)), np.zeros(len(mass), np.int32)
    _relax.launch(*results, threads=len(mass))
    return results
