"""Say in words which operations a GPU does itself, and which are made up for."""

from __future__ import annotations

from samebits.ir.nodes import MAX_GROUP_SIZE, SUBGROUP_SIZE
from samebits.ir.validate import PORTABLE_LIMITS
from samebits.passes.core.features import GpuFeatures, Native
from samebits.passes.floats.methods import FOR_PROOFS

_FLOAT_OPERATIONS = {
    "add": Native.ADD,
    "multiply": Native.MULTIPLY,
    "fma": Native.FMA,
    "divide": Native.DIVIDE | FOR_PROOFS,
    "sqrt": Native.SQRT | FOR_PROOFS,
    "compare": Native.COMPARE,
    "round": Native.TRUNCATE | Native.ROUND,
    "convert": Native.CONVERT | Native.CONVERT_64,
    "subnormals": Native.SUBNORMALS,
}
_FIXED_UP = Native.DIVIDE | Native.SQRT


def operations(features: GpuFeatures) -> dict[str, str]:
    has_subgroups = features.subgroup_size >= SUBGROUP_SIZE
    shared_bytes = PORTABLE_LIMITS.shared_bytes
    return {
        "f32": _floats(features.f32),
        "f64": _floats(features.f64),
        "64-bit atomics": "native" if features.has_64_bit_atomics else "from 32-bit ones",
        f"subgroups of {SUBGROUP_SIZE}": "native" if has_subgroups else "through shared memory",
        f"groups of {MAX_GROUP_SIZE}": _up_to(features.most_threads, MAX_GROUP_SIZE, "threads"),
        "shared memory": _up_to(features.shared_bytes >> 10, shared_bytes >> 10, "KiB"),
    }


def _floats(native: Native) -> str:
    if not native:
        return "in software"
    ways: dict[str, list[str]] = {"native": [], "fixed up": [], "in software": []}
    for name, needs in _FLOAT_OPERATIONS.items():
        ways["in software" if needs not in native else "fixed up" if needs & _FIXED_UP else "native"] += [
            name
        ]
    return "; ".join(f"{', '.join(names)} {way}" for way, names in ways.items() if names)


def _up_to(offered: int, promised: int, unit: str) -> str:
    return "native" if offered >= promised else f"native up to {offered} {unit}"
