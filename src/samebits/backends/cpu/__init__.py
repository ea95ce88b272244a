"""The CPU: threads as SIMD lanes, on a pool of native workers."""

from samebits.backends.cpu.device import CpuDevice
from samebits.backends.cpu.targets import runnable_targets

__all__ = ["CpuDevice", "runnable_targets"]
