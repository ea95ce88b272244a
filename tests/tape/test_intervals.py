"""The bounds of an index must hold whatever it was computed from."""

import random

import numpy as np

from samebits.ir.types import BOOL, F32, F64, I8, I16, I32, I64, U8, U32, U64
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.integers import range_of

TYPES = F32, F64, I8, I16, I32, I64, U8, U32, U64
FLOATS = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 0, -0.0, *np.linspace(-300, 300, 401)])
IN_NUMPY = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def converted(values, type_):
    if values.dtype.kind != "f" or type_.is_float:
        return values.astype(type_.dtype)
    whole = (
        int(min(max(value, type_.lowest), type_.highest)) if value == value else 0
        for value in values.tolist()
    )
    return np.array(list(whole), type_.dtype)


def grown(choose, b, node, values):
    """One more operation, on the tape and in NumPy."""
    type_, op = node.type, choose([*IN_NUMPY, "min", "max", "cast", "cast", "select", "own"])
    number = converted(np.array([choose([-200, -3.5, -1, 0, 0.3, 1, 2.5, 7, 100, 120, np.inf])]), type_)[0]
    if op == "cast":
        return b.cast(node, type_ := choose(TYPES)), converted(values, type_)
    if op == "select":
        flags = np.arange(len(values)) % 2 == 0
        return b.op(op, b.input(BOOL, node.shape), node, number.item()), np.where(flags, values, number)
    if op != "own":
        return b.op(op, node, number.item()), IN_NUMPY[op](values, number)
    if type_.is_float:
        op = choose(["floor", "ceil", "trunc", "round"])
        return b.op(op, node), getattr(np, op)(values)
    op, function = choose([("mod", np.mod), ("and", np.bitwise_and)])
    return b.op(op, node, number.item()), function(values, number)


def test_random_indices_lie_within_their_bounds():
    narrow = 0
    for seed in range(400):
        choose, b = random.Random(seed).choice, Builder()
        node, values = b.input(F64, FLOATS.shape), FLOATS
        with np.errstate(all="ignore"):
            if seed % 2:
                node, values = b.op("min", b.op("max", node, -9.5), 130), np.clip(values, -9.5, 130)
            for _ in range(5):
                node, values = grown(choose, b, node, values)
            indices = converted(values, I64)
        low, high = range_of(b.cast(node, I64))
        assert low <= indices.min() and indices.max() <= high, seed
        narrow += high - low < 200
    assert narrow > 100
