"""LLVM itself: optimise a module for a target, and produce assembly or an object."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from samebits.backends.cache import cached
from samebits.locking import COMPILER_LOCK

# MCJIT puts the addresses of imported functions among the writable data, but reserves no room for them.
_WRITABLE_PAGE = "\n@room_for_imports = global i64 0"


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str = ""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_windows(self) -> bool:
        return "-windows-" in self.triple

    @property
    def is_macos(self) -> bool:
        return "-apple-" in self.triple


@cache
def binding() -> Any:
    import llvmlite.binding as llvm  # takes a tenth of a second

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


def target_machine(target: Target) -> Any:
    return (
        binding()
        .Target.from_triple(target.triple)
        .create_target_machine(target.cpu, target.features, opt=2, reloc="pic", codemodel="small")
    )


_shared_machine = cache(target_machine)  # which keeps the tables that it builds for its first module


def translate(source: str, target: Target, form: str) -> bytes:
    """`form` is "llvm" (after optimisation), "asm" or "object"."""
    with COMPILER_LOCK:
        return _translate(source, target, form)  # whose objects are freed before the lock is


def cached_object(module: str, target: Target) -> bytes:
    return cached("object", [module, repr(target)], lambda: translate(module, target, "object"))


def _translate(source: str, target: Target, form: str) -> bytes:
    llvm = binding()
    machine = _shared_machine(target)
    module = llvm.parse_assembly(source + _WRITABLE_PAGE * (target.is_windows and form == "object"))
    module.triple, module.data_layout = target.triple, str(machine.target_data)
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    builder = llvm.create_pass_builder(machine, options)
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    llvm.NewPassManager._dispose(passes)  # llvmlite's own `close` misses this, and leaks 60 KB
    passes.detach()
    if form == "object":
        return bytes(machine.emit_object(module))
    return str(module if form == "llvm" else machine.emit_assembly(module)).encode()
