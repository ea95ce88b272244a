"""Put our definitions of composite operations in PyTorch's dispatcher, above autograd.

PyTorch takes `dropout` or `batch_norm` apart by device before a dispatch mode sees it. A kernel under the
autograd keys comes first, in eager code and while `torch.compile` traces alike.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload

from samebits.torch.lowerings.table import COMPOSITES


@contextmanager
def installed(is_ours: Callable[[], bool]) -> Iterator[None]:
    """The dispatcher serves all threads, so PyTorch's own kernel runs in one for which `is_ours` is false."""
    library = torch.library.Library("aten", "IMPL")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that a kernel is overridden
            for op, ours in COMPOSITES.items():
                for key in ("AutogradCPU", "AutogradCUDA"):
                    library.impl(op, _kernel(op, key, ours, is_ours), key, with_keyset=True)
        _forget_resolutions()
        yield
    finally:
        library._destroy()
        _forget_resolutions()


def _kernel(op: OpOverload, key: str, ours: Callable[..., Any], is_ours: Callable[[], bool]) -> Any:
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "CompositeImplicitAutograd")
    theirs: Any = None if is_composite else torch.library.get_kernel(op, key)

    def kernel(keys: Any, /, *args: Any, **keywords: Any) -> Any:
        if is_ours():
            return ours(*args, **keywords)
        if is_composite:
            return op._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **keywords)
        return theirs.call_boxed(keys, *args, **keywords)

    return kernel


def _forget_resolutions() -> None:
    """The dispatcher that tracing uses remembers which kernel it chose."""
    for op in COMPOSITES:
        op._dispatch_cache.clear()
