"""What counts as an array, whichever library made it."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

CUDA_INTERFACE = "__cuda_array_interface__"

# From NumPy 2.6 on, its scalars have `__dlpack__` too.
_NEVER_ARRAYS = (float, int, np.generic, tuple, type)
_LABELLED = {"Series": "pandas", "DataArray": "xarray"}


def is_array_type(kind: type) -> bool:
    return hasattr(kind, "__dlpack__") or hasattr(kind, CUDA_INTERFACE)


def is_labelled(kind: type) -> bool:
    """Whether it is pandas' `Series` or xarray's `DataArray`. A subclass may compute in another way."""
    return kind.__name__ in _LABELLED and kind.__module__.partition(".")[0] == _LABELLED[kind.__name__]


def is_array(value: object) -> bool:
    """Whether the value has memory that can be shared: a NumPy array, an `sb.Array` or another library's."""
    if isinstance(value, np.ndarray):
        return True
    if isinstance(value, _NEVER_ARRAYS):
        return False
    kind = type(value)
    if is_array_type(kind):
        return True
    # Asking the value itself would run its `__getattr__`, which may answer anything.
    return kind.__dictoffset__ != 0 and CUDA_INTERFACE in getattr(value, "__dict__", ())


def is_tensor(value: object) -> bool:
    """Whether it is PyTorch's."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def has_state_dict(value: object) -> bool:
    """Whether it is one of PyTorch's modules or optimisers."""
    torch: Any = sys.modules.get("torch")
    return hasattr(torch, "optim") and isinstance(value, torch.nn.Module | torch.optim.Optimizer)


def state_dict_of(value: Any) -> Any:
    return getattr(value, "_orig_mod", value).state_dict()  # `torch.compile` would prefix each name


def detached(value: Any) -> Any:
    """What shares a tensor's memory, even if it requires a gradient. Anything else is given as it is."""
    return value.detach() if is_tensor(value) and value.requires_grad else value
