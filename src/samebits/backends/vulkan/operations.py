"""Say in words which operations a GPU does itself, and which are made up for."""

from __future__ import annotations

from samebits.ir.nodes import MAX_GROUP_SIZE, SUBGROUP_SIZE
from samebits.ir.types import F32, F64, I32, I64, Type
from samebits.ir.validate import PORTABLE_LIMITS
from samebits.passes.core.features import GpuFeatures, Native
from samebits.passes.floats.methods import Method, trusted_for, usual_method

_OPS = {
    "add": ("add",),
    "multiply": ("mul",),
    "fma": ("fma",),
    "divide": ("div",),
    "sqrt": ("sqrt",),
    "compare": ("lt",),
    "round": ("trunc", "round"),
}
_WAYS = {Method.NATIVE: "native", Method.FIXED_UP: "fixed up", Method.SOFTWARE: "in software"}


def operations(features: GpuFeatures) -> dict[str, str]:
    has_subgroups = features.subgroup_size >= SUBGROUP_SIZE
    shared_bytes = PORTABLE_LIMITS.shared_bytes
    return {
        "f32": _floats(F32, features),
        "f64": _floats(F64, features),
        "64-bit atomics": "native" if features.has_64_bit_atomics else "from 32-bit ones",
        f"subgroups of {SUBGROUP_SIZE}": "native" if has_subgroups else "through shared memory",
        f"groups of {MAX_GROUP_SIZE}": _up_to(features.most_threads, MAX_GROUP_SIZE, "threads"),
        "shared memory": _up_to(features.shared_bytes >> 10, shared_bytes >> 10, "KiB"),
    }


def _floats(type_: Type, features: GpuFeatures) -> str:
    """Each name stands under the slowest way that one of its ops takes."""
    if not (trusted := trusted_for(type_, features)):
        return _WAYS[Method.SOFTWARE]
    methods = {name: {usual_method(op, type_, type_, features) for op in ops} for name, ops in _OPS.items()}
    methods["convert"] = {usual_method("cast", type_, whole, features) for whole in (I32, I64)}
    methods["subnormals"] = {Method.NATIVE if Native.SUBNORMALS in trusted else Method.SOFTWARE}
    names: dict[str, list[str]] = {way: [] for way in _WAYS.values()}
    for name, taken in methods.items():
        names[next(way for method, way in reversed(_WAYS.items()) if method in taken)].append(name)
    return "; ".join(f"{', '.join(listed)} {way}" for way, listed in names.items() if listed)


def _up_to(offered: int, promised: int, unit: str) -> str:
    return "native" if offered >= promised else f"native up to {offered} {unit}"
