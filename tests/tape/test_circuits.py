"""Long stretches of scalar work run from tables, and keep their bits."""

import numpy as np
import pytest

from samebits.ir.types import BOOL, F32, F64
from samebits.tape import oracle
from samebits.tape.circuits import rolling, writing
from samebits.tape.circuits.circuit import Circuit
from samebits.tape.circuits.tables import TableInputs
from samebits.tape.ir import nodes
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.validate import validate

SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, 5e-324, 1e300]


def scalar_tape(rng, length):
    """Scalars of three types, with stores into a vector, and sums of that vector in between."""
    b = Builder()
    x = vector = b.input(F64, (12,))
    made = [b.index(x, k) for k in range(12)]
    for _ in range(length):
        one, other, third = (made[k] for k in rng.integers(len(made), size=3))
        match rng.integers(12):
            case 0:
                made.append(b.op("select", b.op("lt", one, other), third, 0.5))
            case 1:
                made.append(b.cast(b.op("mul", b.cast(one, F32), b.cast(other, F32)), F64))
            case 2:
                vector = b.store(vector, [int(rng.integers(12))], one)
                made.append(b.index(vector, int(rng.integers(12))))
            case 3 if rng.random() < 0.2:
                made.append(b.reduce("max", vector, [0]))
            case _:
                made.append(b.op(str(rng.choice(["add", "sub", "mul", "div", "min"])), one, other))
    return b.finish([vector, *made[12:], b.cast(made[-1], BOOL)])


@pytest.mark.parametrize("seed", range(4))
def test_rolling_changes_no_bit(seed, monkeypatch):
    monkeypatch.setattr(rolling, "MOST_UNROLLED", 10)
    rng = np.random.default_rng(seed)
    tape = scalar_tape(rng, 80)
    rolled, tables = rolling.roll(tape)
    validate(rolled)
    assert any(isinstance(node, nodes.Loop) for node in rolled.nodes)
    x = np.where(rng.random(12) < 0.4, rng.choice(SPECIAL, 12), rng.normal(size=12))
    pairs = zip(oracle.evaluate(rolled, [x, *tables]), oracle.evaluate(tape, [x]), strict=True)
    assert all(found.tobytes() == wanted.tobytes() for found, wanted in pairs)


def test_a_long_circuit_has_short_code():
    b, circuit = Builder(), Circuit()
    x, tables = b.input(F64, (2,)), TableInputs(b)
    total, wanted = circuit.element(x, 0), 3.0
    for k in range(writing.MOST_UNROLLED // 2 + 1):
        total = circuit.gate("sub", circuit.gate("mul", total, circuit.element(x, 1)), circuit.constant(k))
        wanted = wanted * 0.7 - k
    tape, given = tables.finish([writing.write(circuit, b, [total], tables)])
    assert len(list(nodes.walk(tape))) < 60
    assert oracle.evaluate(tape, [np.array([3.0, 0.7]), *given])[0].tolist() == [wanted]
