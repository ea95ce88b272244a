"""Test a driver before it is trusted. The verdict is kept on disk, for that build of the driver."""

from __future__ import annotations

import pickle

import numpy as np

from samebits.backends.cache import cached
from samebits.backends.vulkan import driver, float_probe
from samebits.backends.vulkan.float_probe import Run
from samebits.backends.vulkan.physical import PhysicalDevice
from samebits.errors import DeviceError
from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Program
from samebits.ir.types import I64, U32
from samebits.passes.core.features import GpuFeatures
from samebits.source import caller_span

_TURNS = 1 << 18  # lavapipe 22 ends a loop after 65,535


def probed(physical: PhysicalDevice, promised: GpuFeatures, run: Run) -> GpuFeatures:
    """The features that have proved true. Raises `DeviceError` if nothing can make the driver exact."""

    def probe() -> bytes:
        _check_loops(physical, promised, run)
        return pickle.dumps(float_probe.probe(promised, run))

    features: GpuFeatures = pickle.loads(cached("probe", [physical.identity(), repr(promised)], probe))
    return features


def _check_loops(physical: PhysicalDevice, features: GpuFeatures, run: Run) -> None:
    turns, state = Buffer("turns", I64, (None,)), Buffer("state", U32, (None,))
    b = Builder()
    done, mixed = b.variable(b.query("global_id")), b.variable(b.load(state, [0]))
    with b.count(0, b.load(turns, [0]), 1, done, mixed) as turn:
        b.write(done, b.op("add", turn, 1))
        b.write(mixed, b.op("add", b.op("mul", b.read(mixed), b.read(mixed)), 1))  # no compiler can skip this
    b.store(turns, [0], b.read(done))
    b.store(state, [0], b.read(mixed))
    count = np.array([_TURNS], np.int64)
    program = Program("long_loop", (turns, state), b.finish(), 1, None, "unchecked")
    run(program, features, 1, [count, np.ones(1, np.uint32)])
    if count[0] != _TURNS:
        why = f"the Vulkan driver ends a loop of {_TURNS:,} turns after {count[0]:,}: {physical.describe()}"
        raise DeviceError(why, caller_span(), f"update the driver, or {driver.OTHER_DEVICE}")
