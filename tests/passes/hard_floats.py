"""Operands and programs on which a device's floats go wrong, if they can.

A `launch` here takes a program, its number of threads and its arrays, which it changes.
"""

import random

import numpy as np

import samebits as sb
from samebits.backends.protocol import Geometry
from samebits.ir.builder import Builder
from samebits.ir.evaluate import bits_of, evaluate
from samebits.ir.nodes import Buffer, Const, Program
from samebits.ir.ops import OPS
from samebits.ir.samples import random_bits
from samebits.ir.types import F32, F64, I32, I64, type_of_dtype
from samebits.runtime.launch import launch_program

ROUNDED_OPS = ("add", "mul", "fma", "div", "sqrt", "round")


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


def of_like_sizes(type_, count, seed):
    """Four rows. A column's numbers are mostly near one size, anywhere below one, and often nearly cancel."""
    bits = bits_of(hard_floats(type_, 4 * count, seed)).reshape(4, -1)
    choice, places = random_bits(4 * count, seed).reshape(4, -1), type_.fraction_bits
    exponent = choice[0] % (type_.infinity_bits >> places + 1) + (choice >> 20) % 2
    if type_ is F64:  # whose thresholds lie far apart
        exponent = np.uint64([0, 300, 470])[choice[0] % 3] + exponent % 120
    fraction = np.where((choice >> 24) % 2, bits, bits[0] ^ (choice >> 28) % 4) & (1 << places) - 1
    alike = bits & type_.sign_bit | exponent << places | fraction
    return np.where((choice >> 32) % 8, alike, bits).astype(bits.dtype).view(type_.dtype)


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
                turns = b.variable(Const(I64, 0))
                with b.loop(turns, *variables) as end:
                    with b.when(b.op("eq", b.read(turns), 3)):
                        b.jump(end)
                    b.write(turns, b.op("add", b.read(turns), 1))
                    statements(depth - 1, [*exits, end, end])
                if choice == 9:
                    b.write(rng.choice(variables), b.load(source, [b.read(turns), thread]))
                b.forget(turns)

    statements(2, [])
    statements(2, [])
    for n, variable in enumerate(variables[:3]):
        b.store(out, [n, thread], b.read(variable))
    return Program(f"random_{seed}", (source, out), b.finish(), bounds="zero" if seed % 2 else "unchecked")


def check_op(launch, op, operands, result=None):
    """Gives what `launch` gave."""
    b, type_ = Builder(), type_of_dtype(operands[0].dtype)
    inputs = [Buffer(f"array{n}", type_, (None,)) for n in range(len(operands))]
    out, thread = Buffer("out", result or type_, (None,)), b.query("global_id")
    b.store(out, [thread], b.apply(op, tuple(b.load(each, [thread]) for each in inputs), out.type))
    got = np.zeros(len(operands[0]), out.type.dtype)
    answer = launch(Program(op, (*inputs, out), b.finish(), bounds="unchecked"), len(got), [*operands, got])
    wrong = np.flatnonzero(bits_of(got) != bits_of(evaluate(op, operands, out.type)))
    assert not len(wrong), (op, out.type, [hex(bits_of(each)[wrong[0]]) for each in operands])
    return answer


def check_random_program(launch, type_, seed, threads=2048):
    program, source = random_program(type_, seed), of_like_sizes(type_, threads, seed)
    wanted, got = np.zeros_like(source), np.zeros_like(source)
    launch_program(program, [source, wanted], Geometry((threads,), (32,)), sb.device("reference"))
    launch(program, threads, [source, got])
    assert np.array_equal(bits_of(got), bits_of(wanted)), (type_, seed)
