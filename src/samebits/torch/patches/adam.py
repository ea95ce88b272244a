"""One step for every form of Adam and AdamW: the fused one.

PyTorch's loop has the same bits, but takes eight passes over memory and a temporary of the model's size.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes


def in_place_of(theirs: Callable[..., None], is_ours: Callable[[], bool]) -> Callable[..., None]:
    """A replacement for `_single_tensor_adam` or `_multi_tensor_adam`."""

    def step(*lists: Sequence[Tensor], **options: Any) -> None:
        is_fused = is_ours() and not options["differentiable"]
        (_step if is_fused and lists[0] else theirs)(*lists, **options)

    return step


def _step(*lists: Any, decoupled_weight_decay: bool, has_complex: bool, lr: Any, **options: Any) -> None:
    *tensors, steps = lists
    if has_complex:
        tensors = [[torch.view_as_real(x) if x.is_complex() else x for x in each] for each in tensors]
    update = torch._fused_adamw_ if decoupled_weight_decay else torch._fused_adam_
    settings = {name: float(options[name]) for name in ("beta1", "beta2", "weight_decay", "eps")}
    torch._foreach_add_(steps, 1)
    for members, counts in _groups(tensors[0], steps):
        update(
            *([each[at] for at in members] if each else [] for each in tensors),
            counts,
            lr=lr.reshape(()) if isinstance(lr, Tensor) else lr,
            amsgrad=options["amsgrad"],
            maximize=options["maximize"],
            **settings,
        )
    torch.autograd.graph.increment_version(lists[0])


def _groups(params: Sequence[Tensor], steps: Sequence[Tensor]) -> list[tuple[list[int], list[Tensor]]]:
    """The positions of the parameters that are updated together, and their counts of steps.

    Counts on the host cost nothing to read. Parameters that agree on theirs then share one, on their device.
    """
    is_read = all(step.is_cpu for step in steps)
    counts: list[Any] = [None] * len(steps)
    if is_read:
        with _disable_current_modes():
            counts = torch.stack(steps).tolist()
    groups: dict[tuple[torch.device, Any], list[int]] = {}
    for at, param in enumerate(params):
        groups.setdefault((param.device, counts[at]), []).append(at)
    if is_read:
        return [
            (members, [torch.full((), count, dtype=torch.float64, device=place)])
            for (place, count), members in groups.items()
        ]
    return [(members, [steps[at] for at in members]) for members in groups.values()]
