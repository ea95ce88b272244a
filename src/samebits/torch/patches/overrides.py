"""Put kernels in PyTorch's dispatcher where it would choose by device before a dispatch mode sees the call.

That is how it takes `dropout` or `batch_norm` apart, and how it casts under autocast. A kernel under the
autograd or autocast keys comes first, in eager code and while `torch.compile` traces alike.
"""

from __future__ import annotations

import functools
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload

from samebits.dynamo import hide_from_dynamo
from samebits.torch.lowerings.table import COMPOSITES
from samebits.torch.patches import autocast

_KEY_SUFFIXES = ("CPU", "CUDA") if torch.backends.cuda.is_built() else ("CPU",)

# PyTorch frees a kernel when it is removed, even if another thread has found it and is waiting for the GIL.
_retired: deque[list[Any]] = deque(maxlen=32)


@contextmanager
def installed(is_ours: Callable[[], bool]) -> Iterator[None]:
    """The dispatcher serves all threads, so PyTorch's own kernel runs in one for which `is_ours` is false."""
    library = torch.library.Library("aten", "IMPL")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel is overridden
            for op, key, ours, theirs in _overrides():
                library.m.impl(op.name().partition("::")[2], key, _choosing(is_ours, ours, theirs()), True)
        _retired.append([torch.library.get_kernel(op, key) for op, key, *_ in _overrides()])
        _forget_resolutions()
        yield
    finally:
        library._destroy()
        _forget_resolutions()


@functools.cache
def _overrides() -> list[tuple[OpOverload, str, Any, Callable[[], Any]]]:
    """Each has an operation, a key, our kernel, and what finds PyTorch's. Kernels take the keys first."""
    found: list[Any] = []
    for suffix in _KEY_SUFFIXES:
        key = f"Autograd{suffix}"
        for op, function in COMPOSITES.items():
            found.append((op, key, _without_keys(function), functools.partial(_below_autograd, op, key)))
        key = f"Autocast{suffix}"
        listed = set(map(autocast.named, torch._C._dispatch_get_registrations_for_dispatch_key(key)))
        for op in (listed | autocast.policies().keys()) - {None}:
            onwards = _passing_on(op, key)
            ours = autocast.kernel_for(op, suffix.lower()) if op in autocast.policies() else onwards
            theirs = functools.partial(_registered, op, key) if op in listed else lambda same=onwards: same
            found.append((op, key, ours, theirs))
    return found


def _choosing(is_ours: Callable[[], bool], ours: Any, theirs: Any) -> Callable[..., Any]:
    def kernel(keys: Any, /, *args: Any, **keywords: Any) -> Any:
        return (ours if is_ours() else theirs)(keys, *args, **keywords)

    return hide_from_dynamo(kernel)


def _without_keys(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda keys, /, *args, **keywords: function(*args, **keywords)


def _passing_on(op: OpOverload, key: str) -> Callable[..., Any]:
    """While Dynamo traces, the keys include earlier ones too, which would lead back here for ever."""
    later = torch._C._dispatch_keyset_full_after(getattr(DispatchKey, key))
    return lambda keys, /, *args, **keywords: op.redispatch(keys & later, *args, **keywords)


@functools.cache  # PyTorch keeps a token for each look-up
def _registered(op: OpOverload, key: str) -> Callable[..., Any]:
    return torch.library.get_kernel(op, key).call_boxed


def _below_autograd(op: OpOverload, key: str) -> Callable[..., Any]:
    if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "Autograd"):
        return _registered(op, key)
    return _without_keys(functools.partial(op._op_dk, DispatchKey.CompositeImplicitAutograd))


def _forget_resolutions() -> None:
    """The dispatcher that tracing uses remembers which kernel it chose."""
    for op, *_ in _overrides():
        op._dispatch_cache.clear()
