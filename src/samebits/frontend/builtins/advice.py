"""What to write instead of a name that samebits, or its kernel language, does not have."""

from __future__ import annotations

import math
from types import FunctionType, MethodType

import numpy as np


def _table(rows: dict[str, str]) -> dict[str, str]:
    return {name: instead for names, instead in rows.items() for name in names.split()}


# Names from Numba CUDA, Warp, Taichi, Triton and NumPy.
_OUR_NAMES = _table(
    {
        "grid tid thread_id": "sb.global_id()",
        "gridsize": "sb.num_threads()",
        "threadIdx": "sb.local_id()",
        "blockIdx program_id": "sb.group_id()",
        "blockDim": "sb.group_size()",
        "gridDim": "sb.num_groups()",
        "laneid": "sb.lane_id()",
        "warpid warp_id": "sb.subgroup_id()",
        "syncthreads": "sb.barrier()",
        "syncwarp": "sb.subgroup_barrier()",
        "atomic": "sb.atomic_add(array, index, value) or another sb.atomic_...",
        "static": "sb.unroll(range(n)); an `if` on a constant needs no mark",
        "constexpr template": "the annotation sb.Const",
        "array to_device from_numpy": "sb.asarray(data, device=...)",
        "empty empty_like": "sb.zeros or sb.zeros_like: there is no uninitialised memory",
        "ones ones_like full_like": "sb.full(shape, value, dtype)",
        "launch": "kernel.launch(arguments, threads=n)",
        "init set_device": "`with sb.device(name):`",
        "njit": "@sb.kernel for loops, or @sb.jit for NumPy code",
        "bool": "bool",
        "vec2 vec3 vec4 mat22 mat33 mat44 quat Vector Matrix": "np.array([...], dtype) in a kernel",
    }
)

_INSTEAD_OF_CALLS = _table(
    {
        "zeros full asarray zeros_like": "NumPy's function for a small array, or sb.local(shape, dtype)",
        "rand random randn randint uniform normal": "sb.random.uniform(seed, counter, dtype) or .normal",
        "sorted": "np.sort(np.array(items))",
        "synchronize": "sb.barrier() or sb.grid_sync()",
        "type": "`v.dtype`",
        "super": "the base class's name, as in `Base.method(self)`",
    }
)


def for_foreign_name(name: str) -> str | None:
    """For `sb.name`."""
    kind = name.rstrip("0123456789")
    if name in _OUR_NAMES:
        return f"use {_OUR_NAMES[name]}"
    if kind != name and kind in ("int", "uint", "float", "bfloat", "complex"):
        return f"use sb.{'bf' if kind == 'bfloat' else kind[0]}{name.removeprefix(kind)}"
    if isinstance(vars(np).get(name), np.ufunc) or (hasattr(math, name) and not name.startswith("_")):
        return f"use {'math' if hasattr(math, name) else 'np'}.{name}, which in a kernel is samebits' own"
    return None


def for_attribute(owner: object, name: str) -> str:
    import difflib

    if getattr(owner, "__name__", "") == "samebits" and (instead := for_foreign_name(name)):
        return instead
    close = difflib.get_close_matches(name, [each for each in dir(owner) if not each.startswith("_")], 1)
    return f"did you mean `{close[0]}`?" if close else "check the spelling"


def for_call(function: object) -> str:
    owner = getattr(function, "__self__", function)
    if hasattr(type(owner), "launch"):
        return "a kernel cannot launch another; mark the code that they share @sb.func"
    module = str(getattr(function, "__module__", None) or type(owner).__module__).partition(".")[0]
    is_users = module not in (
        "numpy",
        "samebits",
        "random",
        "builtins",
        "math",
        "itertools",
        "_operator",
        "_random",
    )
    if is_users and isinstance(function, FunctionType | MethodType):
        return "if it is your own and keeps to the kernel language, mark it @sb.func"
    if not is_users and (instead := _INSTEAD_OF_CALLS.get(getattr(function, "__name__", ""))):
        return f"use {instead}"
    return "compute it before the launch and pass it in, or write it as a helper marked @sb.func"
