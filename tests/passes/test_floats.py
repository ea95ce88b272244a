"""Floats stay exact on hardware that promises little. As a script, this sweeps for so many rounds."""

import random
import sys
from functools import partial

import numpy as np
import pytest
from passes.sloppy_floats import CONTROLS, EVERYTHING, Hardware, lowered, run

import samebits as sb
from samebits.backends.protocol import Geometry
from samebits.backends.vulkan.float_probe import probe
from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.evaluate import bits_of, evaluate
from samebits.ir.nodes import Buffer, Const, Program
from samebits.ir.op_trials import Trial
from samebits.ir.ops import OPS
from samebits.ir.samples import random_bits
from samebits.ir.types import BF16, F16, F32, F64, I32, I64, U32, U64
from samebits.passes.core.features import NOTHING_NATIVE, GpuFeatures, Native
from samebits.passes.floats.methods import needs_of
from samebits.runtime.launch import launch_program

SOFTWARE = Hardware(NOTHING_NATIVE)
FLUSHING = Hardware(~Native.SUBNORMALS)
KINDS = {
    "software": SOFTWARE,
    "flushing": FLUSHING,
    "keeping": Hardware(),
    "poor estimates": Hardware(~Native.SUBNORMALS, error=20_000),
    "unfused": Hardware(~(Native.SUBNORMALS | Native.FMA | Native.PRODUCT_SIGN | Native.ROUND)),
}


@pytest.mark.parametrize("kind", ["software", "flushing"])
@pytest.mark.parametrize(
    "type_",
    [F32, I32, U32, I64, U64, *(pytest.param(t, marks=pytest.mark.slow) for t in (F16, BF16, F64))],
    ids=str,
)
def test_the_op_table(type_, kind):
    trial, hardware = Trial(type_, "varying"), KINDS[kind]
    outputs = trial.new_outputs()
    run(trial.program, hardware.features(), trial.threads, [*trial.inputs, *outputs], hardware)
    assert not trial.mismatches(outputs)


def test_software_leaves_no_float_arithmetic():
    for type_ in (F16, F32, F64, I64):
        body = lowered(Trial(type_, "varying").program.body, GpuFeatures(has_f64=False))
        applies = nodes.find(body, nodes.Apply)
        assert not [each.op for each in applies if needs_of(each.op, each.args[0].type, each.result.type)]


def hard_floats(type_, count, seed):
    """Fractions with long runs of equal bits, which make ties and carries, at exponents where cases meet."""
    noise, shape, place = (random_bits(count, 3 * seed + n) for n in range(3))
    places, top = type_.fraction_bits, type_.infinity_bits >> type_.fraction_bits
    low, high = (np.uint64(1) << (shape >> shift) % (places + 1) for shift in (8, 16))
    fraction = np.choose(
        (shape % 4).astype(int), [noise, high - low, noise & ~(low - 1), (high - low) ^ noise % 4]
    )
    centres = np.array([0, places, top // 4, top // 2, top // 2, top // 4 * 3, top])
    spread = ((place >> 8) % (4 * places)).astype(int) - 2 * places
    exponent = np.clip(centres[place % 7] + (spread >> ((place >> 20) % 6).astype(int)), 0, top - 1)
    bits = noise & type_.sign_bit | exponent.astype(np.uint64) << places | fraction & (1 << places) - 1
    return bits.astype(type_.unsigned.dtype).view(type_.dtype)


def hard_operands(op, type_, count, seed):
    """In every other row, the operands nearly cancel, or their result is nearly a float or a tie."""
    a, b, c = (hard_floats(type_, count, 3 * seed + n) for n in range(3))
    with np.errstate(all="ignore"):
        half_step = np.spacing(c) * (random_bits(count, seed) % 2).astype(type_.dtype) / 2
        near = {"add": -b, "div": b * c + b * half_step, "sqrt": c * (c + 2 * half_step), "fma": -(a * b)}
    if op in near:
        nudged = bits_of(near[op]) + (random_bits(count, seed + 1) % 3 - 1).astype(type_.unsigned.dtype)
        (c if op == "fma" else a)[::2] = nudged.view(type_.dtype)[::2]
    return [a, b, c][: OPS[op].arity]


def apply_op(op, operands, hardware):
    """The results, and how many calls of software they took."""
    type_, b = {4: F32, 8: F64}[operands[0].itemsize], Builder()
    *inputs, out = (Buffer(f"array{n}", type_, (None,)) for n in range(len(operands) + 1))
    thread, results = b.query("global_id"), np.zeros_like(operands[0])
    b.store(out, [thread], b.op(op, *(b.load(each, [thread]) for each in inputs)))
    program = Program(op, (*inputs, out), b.finish())
    return results, run(program, hardware.features(), len(results), [*operands, results], hardware)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("type_", [F32, F64], ids=str)
def test_hard_operands(type_, kind, seed=0, count=20_000):
    for op in ("add", "mul", "fma", "div", "sqrt", "round"):
        operands = hard_operands(op, type_, count, seed)
        results, _ = apply_op(op, operands, KINDS[kind])
        wrong = np.flatnonzero(bits_of(results) != bits_of(evaluate(op, operands, type_)))
        assert not len(wrong), (op, [float(each[wrong[0]]).hex() for each in operands])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_usual_numbers_need_no_software(dtype):
    a, b, c = np.random.default_rng(0).normal(0, 1000, (3, 5000)).astype(dtype)
    a[::7] = 0
    for op in ("add", "mul", "fma", "div", "sqrt", "floor"):
        assert apply_op(op, [a, b, c][: OPS[op].arity], FLUSHING)[1] <= 1, op


def random_program(type_, seed):
    """Arithmetic among branches, loops, stores and loads whose index is computed."""
    rng, b = random.Random(seed), Builder()
    source, out = Buffer("source", type_, (4, None)), Buffer("out", type_, (4, None))
    thread = b.query("global_id")
    variables = [b.variable(b.load(source, [n, thread])) for n in range(4)]
    least = float(np.finfo(type_.dtype).tiny)
    constants = [0.0, -0.0, 1.0, 0.5, -3.0, 0.1, 1e20, least, least * 3e6, least / 8, least**0.5, least**0.8]
    ops = ["add", "sub", "mul", "fma"] * 4 + [
        "div",
        "sqrt",
        "neg",
        "abs",
        "min",
        "max",
        "ceil",
        "select",
        "cast",
    ]

    def condition():
        return b.op(rng.choice(["lt", "le", "eq", "ne"]), term(1), term(0))

    def term(depth):
        if not depth or rng.random() < 0.2:
            return (
                Const.of(type_, rng.choice(constants))
                if rng.random() < 0.25
                else b.read(rng.choice(variables))
            )
        op = rng.choice(ops)
        if op == "cast":
            return b.cast(b.cast(term(depth - 1), rng.choice([F32, F64, I32])), type_)
        first = condition() if op == "select" else term(depth - 1)
        return b.op(op, first, *(term(depth - 1) for _ in range(OPS[op].arity - 1)))

    def statements(depth, exits):
        for _ in range(rng.randint(1, 3)):
            choice = rng.randrange(10 if depth else 7)
            if choice < 4:
                b.write(rng.choice(variables), term(2))
            elif choice == 4:
                b.store(out, [rng.randrange(4), thread], term(1))
            elif choice == 5:
                b.write(rng.choice(variables), b.load(source, [b.cast(condition(), I64), thread]))
            elif choice == 6 and exits:
                with b.when(condition()):
                    b.jump(rng.choice(exits))
            elif choice == 7:
                with b.when(condition()):
                    statements(depth - 1, exits)
            elif choice > 7:
                with b.block() as end, b.count(0, 3, 1, *variables):
                    statements(depth - 1, [*exits, end])

    statements(2, [])
    statements(2, [])
    for n, variable in enumerate(variables[:3]):
        b.store(out, [n, thread], b.read(variable))
    return Program(f"random_{seed}", (source, out), b.finish())


@pytest.mark.parametrize("type_", [F32, F64], ids=str)
def test_random_programs(type_, hardware=FLUSHING, seeds=range(10), threads=2048):
    for seed in seeds:
        program, source = random_program(type_, seed), hard_floats(type_, 4 * threads, seed).reshape(4, -1)
        wanted, got = np.zeros_like(source), np.zeros_like(source)
        launch_program(program, [source, wanted], Geometry((threads,), (32,)), sb.device("reference"))
        run(program, hardware.features(), threads, [source, got], hardware)
        assert np.array_equal(bits_of(got), bits_of(wanted)), seed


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
