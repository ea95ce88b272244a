"""`evaluate` and `fold` against exact arithmetic, for every row of the op table."""

import numpy as np
import pytest
from float_register import FLUSH, UPWARD, foreign_mode
from ir.exact_ops import exact_result

from samebits.ir.evaluate import bits_of, evaluate, fold
from samebits.ir.nodes import Const
from samebits.ir.op_trials import cases
from samebits.ir.ops import OPS
from samebits.ir.samples import cast_edge_values, edge_values, operand_samples, random_values
from samebits.ir.types import BF16, BOOL, F16, F32, F64, REAL_TYPES, Type

pytestmark = pytest.mark.filterwarnings("error")


def assert_exact(op, type_, result, args):
    got = evaluate(op, args, result)
    assert got.dtype == result.dtype
    rows = zip(*(bits_of(arg).tolist() for arg in args), strict=True)
    for row, bits in zip(rows, bits_of(got).tolist(), strict=True):
        assert bits == exact_result(op, type_, result, row), f"{op} {type_}->{result} {list(map(hex, row))}"


def operands(case):
    if OPS[case.op].arity == 1:
        type_ = case.operand
        return [np.concatenate([edge_values(type_), cast_edge_values(type_), random_values(type_, 200, 5)])]
    a, b, c = operand_samples(case.operand, random=200)
    return [np.arange(len(a)) % 3 == 0, a, b] if case.op == "select" else [a, b, c][: OPS[case.op].arity]


@pytest.mark.parametrize("type_", REAL_TYPES, ids=str)
def test_every_op_is_exact(type_):
    for case in cases(type_):
        assert_exact(case.op, type_, case.result, operands(case))


@pytest.mark.parametrize("type_", REAL_TYPES, ids=str)
def test_folding_agrees(type_):
    for case in cases(type_):
        args = operands(case)
        types = [BOOL, type_, type_] if case.op == "select" else [type_] * len(args)
        results = bits_of(evaluate(case.op, args, case.result))
        for row in range(0, len(results), 13):
            constants = [Const(t, int(bits_of(arg)[row])) for t, arg in zip(types, args, strict=True)]
            assert fold(case.op, constants, case.result) == Const(case.result, int(results[row])), case


@pytest.mark.parametrize("type_", [F32, F64], ids=str)
@pytest.mark.parametrize("region", ["subnormal", "one", "overflow"])
def test_fma_rounds_once_at_ties(type_, region):
    """Operands with a few scattered bits put the exact result on, or right beside, a tie."""
    random, info, count = np.random.default_rng(1), np.finfo(type_.dtype), 3000
    digits = type_.fraction_bits

    def sparse(power):
        terms = random.choice([-1, 0, 1], (2, count)) * 2.0 ** -random.integers(1, digits + 1, (2, count))
        with np.errstate(all="ignore"):
            return np.ldexp((1 + terms.sum(0)) * random.choice([-1, 1], count), power).astype(type_.dtype)

    centre = {"subnormal": info.minexp - digits // 2, "one": 0, "overflow": info.maxexp - digits // 2}[region]
    power = centre + random.integers(-digits, digits // 2 + 2, count)
    gap = random.choice([0, 0, 1, -1, digits, digits + 1, -digits, -2 * digits, -300, 300], count)
    share = power // 2 + random.integers(-info.maxexp // 3, info.maxexp // 3, count)
    assert_exact("fma", type_, type_, [sparse(share), sparse(power - share), sparse(power + gap)])


@pytest.mark.parametrize("type_", [F16, BF16], ids=str)
def test_every_16_bit_float_survives_a_round_trip(type_):
    bits = np.arange(1 << 16, dtype=np.uint16)
    back = evaluate("cast", [evaluate("cast", [bits.view(type_.dtype)], F64)], type_)
    is_nan = bits & 0x7FFF > type_.infinity_bits
    assert np.array_equal(bits_of(back), np.where(is_nan, type_.nan_bits, bits))


@pytest.mark.parametrize("type_", [t for t in REAL_TYPES if t.kind != "h"], ids=str)
def test_declared_laws_hold(type_):
    a, b, c = operand_samples(type_)
    for op, _, result, _ in cases(type_):
        if OPS[op].commutes:
            assert evaluate(op, [a, b], result).tobytes() == evaluate(op, [b, a], result).tobytes(), op
        if type_.kind in OPS[op].associates:
            left = evaluate(op, [evaluate(op, [a, b], result), c], result)
            assert left.tobytes() == evaluate(op, [a, evaluate(op, [b, c], result)], result).tobytes(), op


def test_operands_broadcast():
    assert evaluate("add", [np.array(255, np.uint8), np.array(1, np.uint8)], Type.U8).shape == ()
    table = evaluate("fma", [np.array([[0.0], [1e-200]]), np.array([1e-120, 2.0]), np.array(0.0)], F64)
    assert table.tolist() == [[0.0, 0.0], [1e-320, 2e-200]]


def test_a_foreign_float_mode_is_ignored_and_kept():
    tiny, one = np.array([1], np.uint32).view(np.float32), np.ones(1, np.float32)
    with foreign_mode(FLUSH | UPWARD):
        doubled = fold("add", [Const(F32, 1), Const(F32, 1)], F32)
        nearest = evaluate("add", [one, tiny], F32)
        flushed = tiny + tiny
    assert (doubled.bits, nearest[0], bits_of(flushed)[0]) == (2, 1.0, 0)
