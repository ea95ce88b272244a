"""Every op on every device and instruction set, against `evaluate`."""

import functools

import numpy as np
import pytest

import samebits as sb
from samebits.backends.cpu import CpuDevice, runnable_targets
from samebits.backends.cpu.targets import cpu_for
from samebits.backends.protocol import Geometry
from samebits.ir.op_trials import GROUP_SIZE, MODES, Trial
from samebits.ir.types import F32, REAL_TYPES, Type
from samebits.ir.validate import validate
from samebits.runtime.launch import launch_program

trial_of = functools.cache(Trial)


def run(trial, device):
    validate(trial.program)
    outputs = trial.new_outputs()
    launch_program(
        trial.program, [*trial.inputs, *outputs], Geometry((trial.threads,), (GROUP_SIZE,)), device
    )
    return outputs


def assert_conforms(trial, device):
    mismatches = trial.mismatches(run(trial, device))
    assert not mismatches, "\n".join(mismatches)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("type_", REAL_TYPES, ids=str)
@pytest.mark.slow
def test_ops_on_each_device(device, type_, mode):
    assert_conforms(trial_of(type_, mode), sb.device(device))


# Compiling is what costs, and instruction sets differ in their vector code, so most types get one mode.
@pytest.mark.parametrize(
    ("type_", "mode"),
    [*((type_, "varying") for type_ in REAL_TYPES), (F32, "divergent"), (Type.I32, "uniform_right")],
    ids=str,
)
@pytest.mark.parametrize("target", ["x86-64", "x86-64-v3", "x86-64-v4"])
@pytest.mark.slow
def test_ops_on_each_instruction_set(target, type_, mode):
    if target not in runnable_targets():
        pytest.skip(f"this processor cannot run {target}")
    if cpu_for(target).vector_bytes == cpu_for(None).vector_bytes and type_ is not F32:
        pytest.skip("the processor's own target has these vectors, and is tested above")
    assert_conforms(trial_of(type_, mode), CpuDevice(workers=None, target=target))


def test_one_wrong_nan_is_reported():
    trial = trial_of(F32, "varying")
    outputs = trial.expected()
    sums = outputs[0][0]
    sums[np.isnan(sums).argmax()] = -np.nan
    [message] = trial.mismatches(outputs)
    assert message.startswith("add of f32 giving f32, varying: (0.0 [0x0], nan [0x7f800001]) gave ")
    assert "gave nan [0xffc00000], not nan [0x7fc00000]; 1 of " in message
