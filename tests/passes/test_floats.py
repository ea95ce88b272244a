"""Floats stay exact on hardware that promises little. As a script, this sweeps for so many rounds."""

import sys
from functools import partial

import numpy as np
import pytest
from passes.hard_floats import ROUNDED_OPS, check_op, check_random_program, hard_operands
from passes.sloppy_floats import CONTROLS, EVERYTHING, Hardware, lowered, run

import samebits as sb
from samebits.backends.vulkan.float_probe import probe
from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Program
from samebits.ir.op_trials import Trial, cases
from samebits.ir.ops import OPS
from samebits.ir.samples import operand_samples
from samebits.ir.types import F16, F32, F64, I32, I64, U64
from samebits.passes.core.features import NOTHING_NATIVE, GpuFeatures, Native
from samebits.passes.floats.methods import needs_of

SOFTWARE = Hardware(NOTHING_NATIVE)
FLUSHING = Hardware(~Native.SUBNORMALS)
KINDS = {
    "software": SOFTWARE,
    "flushing": FLUSHING,
    "keeping": Hardware(),
    "poor estimates": Hardware(~Native.SUBNORMALS, error=20_000),
    "unfused": Hardware(~(Native.SUBNORMALS | Native.FMA | Native.PRODUCT_SIGN | Native.ROUND)),
}


def on(hardware):
    return lambda program, threads, arrays: run(program, hardware.features(), threads, arrays, hardware)


@pytest.mark.parametrize("kind", ["software", "flushing"])
@pytest.mark.parametrize("type_", [F32, F64, I32, I64, U64], ids=str)
def test_the_op_table(type_, kind):
    columns = operand_samples(type_)
    for op, _, result, _ in cases(type_):
        if needs_of(op, type_, result):
            check_op(on(KINDS[kind]), op, columns[: OPS[op].arity], result)


def test_software_leaves_no_float_arithmetic():
    for type_ in (F16, F32, F64, I64):
        body = lowered(Trial(type_, "varying").program.body, GpuFeatures(has_f64=False))
        applies = nodes.find(body, nodes.Apply)
        assert not [each.op for each in applies if needs_of(each.op, each.args[0].type, each.result.type)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("type_", [F32, F64], ids=str)
def test_hard_operands(type_, kind, seed=0, count=8000):
    for op in ROUNDED_OPS:
        check_op(on(KINDS[kind]), op, hard_operands(op, type_, count, seed))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_usual_numbers_need_no_software(dtype):
    a, b, c = np.random.default_rng(0).normal(0, 1000, (3, 5000)).astype(dtype)
    a[::7] = 0
    for op in ("add", "mul", "fma", "div", "sqrt", "floor"):
        assert check_op(on(FLUSHING), op, [a, b, c][: OPS[op].arity]) == 0, op


@pytest.mark.parametrize("type_", [F32, F64], ids=str)
def test_random_programs(type_, hardware=FLUSHING, seeds=range(10)):
    for seed in seeds:
        check_random_program(on(hardware), type_, seed)


def test_small_numbers_need_no_software_until_they_underflow():
    b, x = Builder(), Buffer("x", F32, (None,))
    value = b.load(x, [thread := b.query("global_id")])
    b.store(x, [thread], b.op("fma", b.op("mul", value, value), value, b.op("sub", value, value)))
    program = Program("cube", (x,), b.finish())
    for exponent, needs_software in [(-41, False), (-43, True)]:
        array = np.float32([0, 1.5 * 2.0**exponent])
        assert bool(on(FLUSHING)(program, 2, [array])) == needs_software
        assert array.tolist() == [0, 3.375 * 2.0 ** (3 * exponent)]


def test_one_tiny_number_does_not_put_a_loop_into_software():
    b, x = Builder(), Buffer("x", F32, (None,))
    value = b.variable(b.load(x, [0]))
    with b.count(0, 100, 1, value):
        b.write(value, b.op("mul", b.read(value), 3.0))
    b.store(x, [0], b.read(value))
    array = np.float32([2.0**-127])
    assert run(Program("growth", (x,), b.finish()), FLUSHING.features(), 1, [array], FLUSHING) == 1
    assert array[0] == np.multiply.accumulate(np.float32([2.0**-127] + [3] * 100))[-1]


def probed(hardware, controls=CONTROLS, **features):
    return probe(GpuFeatures(float_controls=controls, **features), partial(run, hardware=hardware))


@pytest.mark.parametrize("kind", ["keeping", "unfused"])
def test_the_probe_finds_what_works_among_false_promises(kind):
    works = KINDS[kind].works
    found = probed(KINDS[kind])
    lost = NOTHING_NATIVE if Native.FMA in works else Native.DIVIDE | Native.SQRT  # which need `fma`
    assert (found.f32 | Native.RESIZE | lost, found.f64 | lost) == (works, works)


def test_the_probe_trusts_no_more_than_is_promised():
    found = probed(Hardware(), CONTROLS[:4], has_f64=False)
    assert (found.f32, found.f64) == (EVERYTHING & ~(Native.SUBNORMALS | Native.RESIZE), NOTHING_NATIVE)


def test_the_probe_catches_a_driver_that_folds_zeros():
    found = probed(Hardware(folds_zeros=True), has_f64=False)
    assert Native.FMA in found.f32
    assert not found.f32 & (Native.ADD | Native.MULTIPLY)


def test_a_driver_that_cannot_be_made_exact_is_refused():
    with pytest.raises(sb.DeviceError, match=r"cannot give exact results: even in integer arithmetic, \w+\("):
        probed(Hardware(shifts_badly=True), ())


if __name__ == "__main__":
    for round_ in range(1, int(sys.argv[1]) + 1):
        for float_type in (F32, F64):
            for name in KINDS:
                test_hard_operands(float_type, name, round_, 200_000)
            for kind in (FLUSHING, SOFTWARE):
                test_random_programs(float_type, kind, range(50 * round_, 50 * round_ + 50))
        print(f"round {round_} agrees")
