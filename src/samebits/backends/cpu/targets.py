"""The instruction sets that CPU code can be compiled for."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from samebits.backends.llvm.toolchain import Target, binding
from samebits.errors import DeviceError

# The features that each x86-64 level adds, as far as compiled code can come to use them.
_V3 = ("sse4.2", "popcnt", "avx2", "fma", "bmi", "bmi2", "lzcnt", "movbe", "f16c")
_LEVELS = {
    "x86-64": ("sse2",),
    "x86-64-v3": _V3,
    "x86-64-v4": (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"),
}


class Cpu(NamedTuple):
    target: Target
    vector_bytes: int
    widens_f16: bool  # whether an instruction converts f16 to f32


@cache
def _host_features() -> dict[str, bool]:
    return dict(binding().get_host_cpu_features())


def _host_triple() -> str:
    triple: str = binding().get_process_triple()
    # The linker that Windows has is at home with ELF. The calling convention is still Windows' own.
    return f"{triple}-elf" if Target(triple, "").is_windows else triple


def runnable_targets() -> list[str]:
    """The named instruction sets that this machine can run."""
    return [name for name, needs in _LEVELS.items() if all(map(_host_features().get, needs))]


@cache
def cpu_for(name: str | None) -> Cpu:
    """`name` is an x86-64 level, "aarch64", or None for this machine's own processor."""
    llvm = binding()
    if name == "aarch64":
        return Cpu(Target("aarch64-unknown-linux-gnu", "generic"), 16, widens_f16=True)
    if name is None:
        features = [feature for feature, present in _host_features().items() if present]
        target = Target(_host_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    elif name in _LEVELS:
        features = list(_LEVELS[name])
        target = Target(_host_triple() if runnable_targets() else "x86_64-unknown-linux-gnu", name)
    else:
        raise DeviceError(f"there is no CPU target {name!r}", fix=f"choose from {', '.join(_LEVELS)}")
    vector_bytes = 64 if "avx512bw" in features else 32 if "avx2" in features else 16
    return Cpu(target, vector_bytes, "f16c" in features or not target.is_x86)
