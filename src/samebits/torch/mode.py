"""`sb.torch.reproducible`: the dispatch mode, and all that the block changes in PyTorch while it lasts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch._C import DispatchKey
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from samebits.torch import composites, programs, routing
from samebits.torch.eager import Handler
from samebits.torch.lowerings.table import COMPOSITES

_handlers: dict[int, Handler | None] = {}  # by each operation's identity, since its hash is slow


class Mode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(
        self, op: OpOverload, types: Sequence[type], args: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        if types:  # a subclass of Tensor takes itself apart first
            return NotImplemented
        try:
            handler = _handlers[id(op)]
        except KeyError:
            handler = _handlers[id(op)] = routing.handler_for(op)
        if handler is not None:
            return handler(args, keywords or {})
        with (
            self
        ):  # only without autograd, as under `inference_mode`, does a composite operation arrive whole
            if op in COMPOSITES:
                return COMPOSITES[op](*args, **keywords or {})
            return op._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **keywords or {})


def is_active() -> bool:
    return any(type(mode) is Mode for mode in _get_current_dispatch_mode_stack())


@contextmanager
def reproducible(seed: int | None = 0) -> Iterator[None]:
    """Give every tensor operation in the block the same bits on every CPU and GPU."""
    with ExitStack() as stack:
        if seed is not None:
            stack.callback(torch.default_generator.set_state, torch.default_generator.get_state())
            torch.default_generator.manual_seed(seed)
        if not is_active():
            programs.forget_devices()
            stack.enter_context(composites.installed(is_active))
            stack.enter_context(Mode())
        yield
        programs.raise_faults()
