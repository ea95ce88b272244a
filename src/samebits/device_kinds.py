"""The kinds of device, by name. A new kind is a folder in `backends` and a row of `KINDS`."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from samebits.locking import imported


class DeviceKind(NamedTuple):
    module: str  # imported on first use, so that a program pays only for the devices that it opens
    class_name: str
    forms: tuple[str, ...] = ()  # in which `Kernel.source` can show its code
    # A GPU is a `backends.protocol.Accelerator`, and has a number in its name, as in "cuda:0".
    is_gpu: bool = False
    dlpack_types: tuple[int, ...] = ()  # DLPack's codes for a GPU's memory; exports get the first

    def device_class(self) -> Any:
        return getattr(imported(f"samebits.backends.{self.module}"), self.class_name)


KINDS = {
    "reference": DeviceKind("reference", "ReferenceDevice"),
    "cpu": DeviceKind("cpu", "CpuDevice", ("llvm", "asm")),
    "cuda": DeviceKind("cuda.device", "CudaDevice", ("llvm", "ptx"), is_gpu=True, dlpack_types=(2, 13)),
    "vulkan": DeviceKind("vulkan.device", "VulkanDevice", ("spirv",), is_gpu=True, dlpack_types=(7,)),
}
GPU_KINDS = tuple(name for name, kind in KINDS.items() if kind.is_gpu)

_SPELLINGS = [*KINDS, *(f"{name}:N" for name in GPU_KINDS)]
CHOICES = f"{', '.join(_SPELLINGS[:-1])} or {_SPELLINGS[-1]}"


def kind_of(name: str) -> DeviceKind:
    return KINDS[name.partition(":")[0]]


def is_gpu(name: str) -> bool:
    return name.partition(":")[0] in GPU_KINDS


def full_name(text: str) -> str:
    """A device's name as a user wrote it, with a GPU's number filled in. Raises `ValueError`."""
    if text in KINDS:
        return f"{text}:0" if is_gpu(text) else text
    if is_gpu(text) and re.fullmatch("0|[1-9][0-9]{0,3}", text.partition(":")[2]):
        return text
    raise ValueError(text)
