"""`sb.torch.reproducible`: the dispatch mode, and all that the block changes in PyTorch while it lasts."""

from __future__ import annotations

import operator
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
import torch._dynamo
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from samebits import system
from samebits.context import Uninterrupted
from samebits.dynamo import hide_from_dynamo
from samebits.errors import invalid_option
from samebits.locking import Lock
from samebits.torch import generators, programs
from samebits.torch.eager import routing
from samebits.torch.eager.operations import Handler
from samebits.torch.patches import host_math, overrides, scripts, switches

_handlers: dict[int, Handler | None] = {}  # by each operation's identity, since its hash is slow


def _takes_itself_apart(subclass: Any) -> bool:
    return subclass.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


class Mode(TorchDispatchMode):
    supports_higher_order_operators = True  # so that they are refused by name

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # `hide_from_dynamo` does that at no cost for each call

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    @hide_from_dynamo
    def __torch_dispatch__(
        self, op: OpOverload, types: Sequence[type], args: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        if types and any(map(_takes_itself_apart, types)):
            return NotImplemented
        try:
            handler = _handlers[id(op)]
        except KeyError:
            handler = _handlers[id(op)] = routing.handler_for(op)
        if handler is not None:
            return handler(args, keywords or {})
        torch._C._push_on_torch_dispatch_stack(self)  # as `with self` would, at a tenth of the cost
        try:
            return routing.taken_apart(op, args, keywords or {})
        finally:
            torch._C._pop_torch_dispatch_stack(None)


class _ThisThread(threading.local):
    has_definitions = False  # even while Dynamo has put the mode aside


_this_thread = _ThisThread()
_lock = Lock()
_users = 0  # the threads for which `_changes` are made
_changes = ExitStack()


def is_active() -> bool:
    return any(type(mode) is Mode for mode in _get_current_dispatch_mode_stack())


def _has_definitions() -> bool:
    """Autograd's own threads inherit the mode, but nothing else."""
    return _this_thread.has_definitions or is_active()


def definitions() -> Uninterrupted:
    """Have PyTorch break each call into the same operations on every device."""
    return Uninterrupted(_definitions)


def reproducible(seed: int | None) -> Uninterrupted:
    return Uninterrupted(lambda: _block(seed), _finish)


@contextmanager
def _definitions() -> Iterator[None]:
    global _users
    if _this_thread.has_definitions:
        yield
        return
    with _lock:
        if not _users:
            with ExitStack() as changes:
                changes.enter_context(overrides.installed(_has_definitions))
                changes.enter_context(host_math.replaced(_has_definitions))
                changes.enter_context(switches.set_alike(_has_definitions))
                changes.enter_context(scripts.unoptimised(_has_definitions))
                _changes.push(changes.pop_all())
        _users += 1
    try:
        _this_thread.has_definitions = True
        # With a thread for each device, gradients from two devices would be summed in the order of a race.
        with torch.autograd.set_multithreading_enabled(False):
            # Dynamo would put PyTorch's operations in place of NumPy's, which round differently.
            with torch._dynamo.config.patch(trace_numpy=False):
                yield
    finally:
        _this_thread.has_definitions = False
        with _lock:
            _users -= 1
            if not _users:
                _changes.close()


def _leave_for_other_threads() -> None:
    """In the child of a fork, where their blocks would never end."""
    global _users
    _users = int(_this_thread.has_definitions)
    if not _users:
        _changes.close()
    _lock.release()


system.at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_leave_for_other_threads)


@contextmanager
def _block(seed: int | None) -> Iterator[None]:
    with ExitStack() as stack:
        if seed is not None:
            stack.enter_context(generators.seeded(_checked(seed)))
        stack.enter_context(_definitions())
        if not is_active():
            programs.forget_devices()
            stack.callback(programs.release_scratch)
            stack.enter_context(Mode())
        yield


def _finish(has_raised: bool) -> None:
    if not has_raised:
        programs.raise_faults()


def _checked(seed: Any) -> int:
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or not -(1 << 63) <= seed < 1 << 64:
        raise invalid_option("seed", seed, "pass an int that fits 64 bits, or None to keep the present state")
    return operator.index(seed)
