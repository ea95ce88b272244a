"""The tape's own rules, and what follows from operations being data."""

import numpy as np
import pytest

import samebits as sb
from samebits.ir.types import F32, F64, I64
from samebits.tape.ir import nodes
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.nodes import Axis, Tape
from samebits.tape.ir.primitive import Form
from samebits.tape.ir.validate import InvalidTapeError, validate
from samebits.tape.primitives.sorting import Sort

X = nodes.Input(F64, (4,), (), "x")
STRANGER = nodes.Input(F64, (4,), (), "y")


@pytest.mark.parametrize(
    "node",
    [
        nodes.Apply(F64, (4,), (X, STRANGER), "add"),
        nodes.Apply(F32, (4,), (X, X), "add"),
        nodes.Apply(F64, (5,), (X,), "exp"),
        nodes.Apply(F64, (4,), (X,), "no such function"),
        nodes.View(F64, (4,), (X,), (Axis(1, 1, 0),), ()),
        nodes.Reshape(F64, (2, 3), (X,)),
        nodes.Gather(F64, (4,), (X, X)),
        nodes.Reduce(I64, (), (X,), "add", (0,)),
        nodes.PrimitiveCall(F64, (), (X,), (Form(F64, (3,)),), Sort(-1)),
    ],
)
def test_a_broken_tape_is_found(node):
    with pytest.raises(InvalidTapeError):
        validate(Tape((X,), [node], (node,)))


def test_equal_primitives_are_one_node():
    b = Builder()
    x = b.input(F64, (4, 4))
    assert b.primitive(Sort(-1), x) == b.primitive(Sort(-1), x) != b.primitive(Sort(-2), x)


def test_equal_scans_run_once():
    x = np.arange(100.0)
    twice = sb.jit(lambda x: np.cumsum(x) + sb.ops.cumsum(x))
    assert np.array_equal(twice(x), 2 * np.cumsum(x))
    assert twice.explain(x).kernels == sb.jit(lambda x: 2 * np.cumsum(x)).explain(x).kernels


def test_a_primitive_refuses_its_operands_on_their_line():
    def count(words):
        return sb.ops.bitset_count(words)

    with pytest.raises(sb.LaunchError, match="pass u32 words") as caught:
        sb.jit(count)(np.zeros(3))
    assert caught.value.where.line == count.__code__.co_firstlineno + 1
