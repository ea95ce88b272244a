"""PyTorch with the same bits on every CPU and GPU. Only calling one of these imports PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from samebits.context import Uninterrupted
from samebits.errors import Error
from samebits.locking import imported
from samebits.source import caller_span

__all__ = ["function", "reproducible"]

_OLDEST_VERSION = "2.11"


def reproducible(seed: int | None = 0) -> Uninterrupted:
    """Give every tensor operation in a `with` block the same bits on every CPU and GPU.

    Random numbers start from `seed`, and PyTorch gets its own state back afterwards. With None, they go on
    from the present state, and leave it advanced.

    >>> import torch
    >>> def draw():
    ...     with sb.torch.reproducible(seed=1):
    ...         return torch.rand(4).sum()
    >>> torch.equal(draw(), draw())
    True
    """
    return _loaded("mode").reproducible(seed)


def function(f: Callable[..., Any], /) -> Callable[..., Any]:
    """A function of tensors that runs `f` under `sb.jit`, and takes its gradient from `sb.vjp`.

    >>> import torch
    >>> energy = sb.torch.function(lambda x: np.sum(x * x))
    >>> x = torch.tensor([1.0, 3.0], requires_grad=True)
    >>> energy(x).backward()
    >>> x.grad
    tensor([2., 6.])
    """
    return _loaded("functions").operator_for(f)


def _loaded(name: str) -> Any:
    version: Any = import_module("torch").__version__ if find_spec("torch") else None
    if version is None or version < _OLDEST_VERSION:
        why = f"sb.torch needs PyTorch {_OLDEST_VERSION} or later, and finds {version or 'none'}"
        raise Error(why, caller_span(), "install samebits with its `torch` extra")
    imported(f"{__name__}.backend").register()
    return imported(f"{__name__}.{name}")
