"""A driver's floats, with each slower way forced too. As a script, this sweeps for so many seconds."""

import sys
import time
from itertools import count

import pytest
from passes.hard_floats import ROUNDED_OPS, check_op, check_random_program, hard_operands

import samebits as sb
from samebits.ir.types import F32, F64
from samebits.passes.core.features import NOTHING_NATIVE, Native

# What each takes away.
WAYS = {
    "probed": NOTHING_NATIVE,
    "guarded": Native.SUBNORMALS | Native.FMA | Native.PRODUCT_SIGN,
    "software": ~NOTHING_NATIVE,
}


def on(name, way):
    device = sb.device(name)
    features = device.features
    features = features._replace(f32=features.f32 & ~WAYS[way], f64=features.f64 & ~WAYS[way])
    return lambda program, threads, arrays: device._run_probe(program, features, threads, arrays)


@pytest.mark.parametrize("way", ["probed", pytest.param("software", marks=pytest.mark.slow)])
@pytest.mark.parametrize("type_", [F32, F64], ids=str)
def test_hard_operands(vulkan, type_, way, seed=0, rows=20_000):
    for op in ROUNDED_OPS:
        check_op(on(vulkan, way), op, hard_operands(op, type_, rows, seed))


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_random_programs(vulkan, way, seed=0):
    for type_ in (F32, F64):
        check_random_program(on(vulkan, way), type_, seed)


if __name__ == "__main__":
    end = time.monotonic() + float(sys.argv[1])
    for round_ in count(1):
        for each in WAYS:
            test_random_programs("vulkan", each, round_)
            test_hard_operands("vulkan", (F32, F64)[round_ % 2], each, round_, 1 << 17)
        print(f"round {round_} agrees", flush=True)
        if time.monotonic() > end:
            break
