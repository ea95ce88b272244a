"""Parallel Python kernels that give the same bits on every CPU and GPU."""

import os as _os
from typing import TYPE_CHECKING
from typing import Any as _Any

import numpy as _np

from samebits import dynamo as _dynamo
from samebits import launcher as _launcher
from samebits.errors import (
    BoundsError,
    CheckError,
    CompileError,
    ConvergenceWarning,
    DeviceError,
    Error,
    FormatError,
    LaunchError,
)
from samebits.frontend import func
from samebits.frontend.builtins import advice as _advice
from samebits.frontend.builtins import library as _library
from samebits.frontend.builtins.language import (
    add_sat,
    atomic_add,
    atomic_and,
    atomic_cas,
    atomic_exchange,
    atomic_load,
    atomic_max,
    atomic_min,
    atomic_or,
    atomic_sub,
    atomic_xor,
    barrier,
    bitcast,
    cdiv,
    clz,
    ctz,
    fma,
    global_id,
    grid_reduce,
    grid_scan,
    grid_sync,
    group_id,
    group_reduce,
    group_scan,
    group_size,
    lane_id,
    local,
    local_id,
    mulhi,
    num_groups,
    num_threads,
    popcount,
    reverse_bits,
    rotl,
    rotr,
    shared,
    sub_sat,
    subgroup_ballot,
    subgroup_barrier,
    subgroup_id,
    subgroup_reduce,
    subgroup_scan,
    subgroup_shuffle,
    unroll,
)
from samebits.ir.types import BF16 as _BF16
from samebits.locking import imported as _imported
from samebits.runtime.array import Array
from samebits.runtime.array import defer_operations as _defer_operations
from samebits.runtime.creation import arange, asarray, full, zeros, zeros_like
from samebits.runtime.devices import device, devices, synchronize
from samebits.runtime.fingerprint import fingerprint
from samebits.runtime.kernel import kernel

if TYPE_CHECKING:  # for editors; `__getattr__` imports these when they are first used
    import typing as _typing

    from typing_extensions import TypeVar as _TypeVar

    from samebits import calendar as calendar
    from samebits import dist as dist
    from samebits import graph as graph
    from samebits import ode as ode
    from samebits import ops as ops
    from samebits import random as random
    from samebits import torch as torch
    from samebits.fixpoints import fixpoint as fixpoint
    from samebits.ops.neighbors.query import neighbors as neighbors
    from samebits.plans import record as record
    from samebits.science import interp as interp
    from samebits.science import interp2 as interp2
    from samebits.science import overlap_area as overlap_area
    from samebits.testing.races import check as check
    from samebits.testing.races import checking as checking
    from samebits.testing.verify import verify as verify
    from samebits.tracing import cond as cond
    from samebits.tracing import jit as jit
    from samebits.tracing import loop as loop
    from samebits.tracing import shift as shift
    from samebits.tracing import sweep as sweep
    from samebits.tracing import take as take
    from samebits.tracing import vmap as vmap
    from samebits.tracing import while_loop as while_loop
    from samebits.tracing.derivatives import custom_vjp as custom_vjp
    from samebits.tracing.derivatives import grad as grad
    from samebits.tracing.derivatives import jacobian as jacobian
    from samebits.tracing.derivatives import jvp as jvp
    from samebits.tracing.derivatives import stop_gradient as stop_gradient
    from samebits.tracing.derivatives import value_and_grad as value_and_grad
    from samebits.tracing.derivatives import vjp as vjp

    _Value = _TypeVar("_Value", default=_Any)
    Const: _typing.TypeAlias = _typing.Annotated[_Value, "known while compiling"]  # `Const[int]` is an int
    bf16: _Any
else:
    from samebits.frontend import Const

__version__ = "0.2.0"

i8 = _np.int8
i16 = _np.int16
i32 = _np.int32
i64 = _np.int64
u8 = _np.uint8
u16 = _np.uint16
u32 = _np.uint32
u64 = _np.uint64
f16 = _np.float16
f32 = _np.float32
f64 = _np.float64
c64 = _np.complex64
c128 = _np.complex128

__all__ = [
    "Array",
    "BoundsError",
    "CheckError",
    "CompileError",
    "Const",
    "ConvergenceWarning",
    "DeviceError",
    "Error",
    "FormatError",
    "LaunchError",
    "add_sat",
    "arange",
    "asarray",
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_exchange",
    "atomic_load",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_sub",
    "atomic_xor",
    "barrier",
    "bitcast",
    "c64",
    "c128",
    "cdiv",
    "clz",
    "ctz",
    "device",
    "devices",
    "f16",
    "f32",
    "f64",
    "fingerprint",
    "fma",
    "full",
    "func",
    "global_id",
    "grid_reduce",
    "grid_scan",
    "grid_sync",
    "group_id",
    "group_reduce",
    "group_scan",
    "group_size",
    "i8",
    "i16",
    "i32",
    "i64",
    "kernel",
    "lane_id",
    "local",
    "local_id",
    "mulhi",
    "num_groups",
    "num_threads",
    "popcount",
    "reverse_bits",
    "rotl",
    "rotr",
    "shared",
    "sub_sat",
    "subgroup_ballot",
    "subgroup_barrier",
    "subgroup_id",
    "subgroup_reduce",
    "subgroup_scan",
    "subgroup_shuffle",
    "synchronize",
    "u8",
    "u16",
    "u32",
    "u64",
    "unroll",
    "zeros",
    "zeros_like",
]

# Public names whose packages are imported on first use.
_LATE = {
    "check": "testing.races",
    "checking": "testing.races",
    "fixpoint": "fixpoints",
    "neighbors": "ops.neighbors.query",
    "record": "plans",
    "verify": "testing.verify",
    **dict.fromkeys(("cond", "jit", "loop", "shift", "sweep", "take", "vmap", "while_loop"), "tracing"),
    **dict.fromkeys(("custom_vjp", "stop_gradient"), "tracing.derivatives"),
    **dict.fromkeys(("grad", "jacobian", "jvp", "value_and_grad", "vjp"), "tracing.derivatives"),
    **dict.fromkeys(("interp", "interp2", "overlap_area"), "science"),
}
_LATE_PACKAGES = ("calendar", "dist", "graph", "ode", "ops", "random", "torch")

_launcher.watch()
_dynamo.keep_out()
# The lower layers import nothing above them. They are told here where to find what they leave to the upper.
_library.defer(lambda: _imported("samebits.numerics.names").register_scipy())
_library.defer_numpy(lambda: _imported("samebits.tracing.in_kernels"))
_defer_operations(lambda: _imported("samebits.tracing.eager"))


def _late(name: str) -> _Any:
    if name == "bf16":  # its library is slow to import
        return _BF16.dtype.type
    if name in _LATE_PACKAGES:
        return _imported(f"samebits.{name}")
    if name in _LATE:
        return globals().setdefault(name, getattr(_imported(f"samebits.{_LATE[name]}"), name))
    instead = _advice.for_foreign_name(name)
    raise AttributeError(f"module 'samebits' has no attribute {name!r}" + f": {instead}" * bool(instead))


if not TYPE_CHECKING:  # or a checker would pass every misspelt name
    __getattr__ = _late
    del TYPE_CHECKING


def __dir__() -> list[str]:
    return sorted({*__all__, "__version__", *_LATE, *_LATE_PACKAGES, "bf16"})


if "_SAMEBITS_PARENTS" in _os.environ:  # this process was started during a check or a verification
    _imported("samebits.testing.races.children").report_to_parents()
