"""An assert carries its operands out of a launch, to a function that makes the error."""

import numpy as np
import pytest

import samebits as sb
from samebits.backends.cuda import compiler
from samebits.backends.protocol import ArrayLayout, Geometry
from samebits.ir.builder import Builder
from samebits.ir.nodes import MAX_FAULT_OPERANDS, Buffer, Const, Program
from samebits.ir.printer import print_program
from samebits.ir.types import F64, I64
from samebits.ir.validate import validate
from samebits.runtime.launch import launch_program

THREADS = 1000


def refusing_negatives(count, bounds="raise", name="negative"):
    """The operands are -7, which all threads share, and then multiples of the thread's element."""

    def explain(failure):
        return sb.LaunchError(f"{name} {failure.thread} {failure.operands}", None, "none")

    b, x = Builder(), Buffer("x", I64, (None,))
    value = b.load(x, [b.query("global_id")])
    operands = [-7, *(b.op("mul", value, factor) for factor in range(1, count))][:count]
    b.check(b.op("lt", -1, value), "not negative", operands, explain)
    program = Program("refusing", (x,), b.finish(), bounds=bounds)
    validate(program)
    return program


def launch(program, x, device):
    device = sb.device(device)
    launch_program(program, [x], Geometry((THREADS,), (1,)), device)
    device.synchronize()


@pytest.mark.parametrize("bounds", ["raise", "unchecked"])
@pytest.mark.parametrize("count", [0, 1, 8, MAX_FAULT_OPERANDS])
def test_the_error_is_made_from_the_operands_of_the_lowest_failing_thread(device, count, bounds):
    x = np.arange(THREADS)
    launch(refusing_negatives(count, bounds), x, device)
    x[[333, 334, 900]] = -(2**40), -2, -3
    with pytest.raises(sb.LaunchError) as caught:
        launch(refusing_negatives(count, bounds), x, device)
    operands = (-7, *(-(2**40) * factor for factor in range(1, count)))[:count]
    assert caught.value.why == f"negative (333,) {operands}"


def test_programs_that_share_compiled_code_keep_their_own_errors(device):
    programs = {name: refusing_negatives(2, name=name) for name in ("first", "second")}
    assert len(set(map(print_program, programs.values()))) == 1
    for name, program in programs.items():
        with pytest.raises(sb.LaunchError, match=name):
            launch(program, np.full(THREADS, -1), device)


def test_a_gpu_kernel_with_only_an_assert_can_fault():
    layout = ArrayLayout((THREADS,), (8,), 8)
    program = refusing_negatives(8, "unchecked")
    assert "fault8" in compiler.source(program, Geometry((THREADS,), (1,)), [layout], "ptx")


@pytest.mark.parametrize("operands", [[Const.of(F64, 1.0)], [0] * (MAX_FAULT_OPERANDS + 1)])
def test_operands_that_a_fault_cannot_carry_are_malformed(operands):
    b = Builder()
    b.check(True, "", operands)
    with pytest.raises(AssertionError, match="wrong types"):
        validate(Program("malformed", (), b.finish()))
