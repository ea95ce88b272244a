"""PyTorch's switches that would make its choice of operations depend on the device, set for a block."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

import torch
from torch._dynamo.variables import TensorVariable, TorchInGraphFunctionVariable
from torch._dynamo.variables.optimizer import OptimizerVariable
from torch.backends import opt_einsum
from torch.nn.attention import bias
from torch.optim import optimizer, swa_utils
from torch.utils._python_dispatch import _disable_current_modes

from samebits.torch.patches import adam
from samebits.torch.patches.initializers import truncated_normal

_ADAM = import_module("torch.optim.adam")  # which its package does not keep as an attribute
_COUNTING_OPTIMIZERS = "adadelta adagrad adam adamax asgd nadam radam rmsprop rprop".split()


@contextmanager
def set_alike(is_ours: Callable[[], bool]) -> Iterator[None]:
    """These serve the whole process."""
    with ExitStack() as stack:

        def switch(get: Callable[[], Any], set_: Callable[[Any], None], value: Any) -> None:
            stack.callback(set_, get())
            set_(value)

        def replace(owner: Any, name: str, value: Any) -> None:
            switch(lambda: getattr(owner, name), lambda each: setattr(owner, name, each), value)

        switch(torch._C._get_cudnn_enabled, torch._C._set_cudnn_enabled, False)
        switch(torch._C._get_mkldnn_enabled, torch._C._set_mkldnn_enabled, False)
        switch(torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled, False)
        replace(opt_einsum, "is_available", lambda: False)  # or `einsum` would have another order with it
        # PyTorch's deterministic mode takes other paths on a GPU. Without that mode `warn_only` does nothing,
        # but Dynamo guards it, and so keeps code that was compiled outside the block from running inside.
        switch(_determinism, _set_determinism, (False, True))
        for name in ("use_deterministic_algorithms", "set_deterministic_debug_mode"):
            replace(torch, name, lambda *args, **keywords: None)
        for module in (optimizer, swa_utils):  # whose default would be `foreach` on a GPU alone
            devices = [*module._get_foreach_kernels_supported_devices(), "cpu"]
            replace(module, "_get_foreach_kernels_supported_devices", devices.copy)
        replace(
            torch.autograd, "_engine_run_backward", _without_autocast(torch.autograd._engine_run_backward)
        )
        for name in ("_single_tensor_adam", "_multi_tensor_adam"):
            replace(_ADAM, name, adam.in_place_of(getattr(_ADAM, name), is_ours))
        for name in _COUNTING_OPTIMIZERS:  # traced, they would compute their coefficients in f32
            module = import_module(f"torch.optim.{name}")
            replace(module, name, torch.compiler.disable(getattr(module, name)))
        # On a GPU alone, Dynamo would move their counts there, and choose the formulas made for that.
        for name in ("_set_capturable", "move_step_if_cpu"):
            replace(OptimizerVariable, name, lambda *args: None)
        for name in ("can_use_flash_attention", "can_use_efficient_attention"):  # for `causal_lower_right`
            replace(bias, name, lambda *args: False)
        stack.callback(delattr, bias.CausalBias, "__new__")
        bias.CausalBias.__new__ = _new_outside_modes
        replace(torch.nn.init, "_no_grad_trunc_normal_", truncated_normal)
        replace(torch._TorchCompileInductorWrapper, "__call__", _instead_of_inductor)
        # Dynamo would rewrite these calls as several operations, which round differently.
        for name in ("method_add_", "method_addcdiv_", "method_addcmul_"):
            if hasattr(TensorVariable, name):
                replace(TensorVariable, name, lambda *args, **keywords: None)
        handlers = TorchInGraphFunctionVariable._get_handlers()
        for function in {torch.addcdiv, torch._foreach_lerp_, torch._foreach_pow} & handlers.keys():
            stack.callback(handlers.__setitem__, function, handlers.pop(function))
        yield


def _determinism() -> tuple[bool, bool]:
    return torch._C._get_deterministic_algorithms(), torch._C._get_deterministic_algorithms_warn_only()


def _set_determinism(state: tuple[bool, bool]) -> None:
    torch._C._set_deterministic_algorithms(state[0], warn_only=state[1])


def _new_outside_modes(kind: type[torch.Tensor], *args: Any, **keywords: Any) -> torch.Tensor:
    """Under a dispatch mode, PyTorch's constructor cannot make a subclass."""
    with _disable_current_modes():
        return torch.Tensor.__new__(kind)


def _without_autocast(run_backward: Callable[..., Any]) -> Callable[..., Any]:
    """A backward pass keeps the types of the forward one, even if it starts inside `torch.autocast`."""

    def run(*args: Any, **keywords: Any) -> Any:
        with torch._C._DisableAutocast():
            return run_backward(*args, **keywords)

    return run


def _instead_of_inductor(wrapper: Any, module: Any, inputs: Any, **options: Any) -> Any:
    """Inductor's kernels would pass the dispatch mode by."""
    return torch._dynamo.lookup_backend("samebits")(module, inputs)
