"""Link an object into this process.

LLVM's default linker places code and constants apart, and aborts if over 2 GiB lie between them. JITLink
keeps them together, but llvmlite has none for Windows. There MCJIT links, into one block reserved first.
"""

from __future__ import annotations

import struct
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache, partial
from itertools import count
from typing import Any, NamedTuple

from samebits import system
from samebits.backends.cpu.targets import cpu_for
from samebits.backends.llvm.toolchain import binding, target_machine
from samebits.errors import DeviceError
from samebits.locking import COMPILER_LOCK

# A linker keeps 9 KB of each library, even an unloaded one, so it is replaced, and goes with its last.
_LIBRARIES_PER_LINKER = 16
_ELF_SYMBOL = struct.Struct("<I2xH16x")  # where its name starts, and its section

_numbers = count()


class _Linked(NamedTuple):
    addresses: dict[str, int]
    unload: Callable[[], None]


class Library:
    """Loaded code, which is unloaded when this object goes. It may also call Python and the C library."""

    def __init__(self, object_code: bytes, exports: Sequence[str], imports: Mapping[str, int] = {}) -> None:
        link = _by_mcjit if cpu_for(None).target.is_windows else _by_jitlink
        with COMPILER_LOCK:
            self._addresses, unload = link(object_code, exports, imports)
        # Not at exit, when a daemon thread may be running it.
        weakref.finalize(self, _locked, unload).atexit = False

    def __getitem__(self, symbol: str) -> int:
        return self._addresses[symbol]


def _locked(unload: Callable[[], None]) -> None:
    with COMPILER_LOCK:
        unload()


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    return binding().create_lljit_compiler(use_jit_link=True)


def _by_jitlink(object_code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> _Linked:
    builder = binding().JITLibraryBuilder().add_object_img(object_code).add_current_process()
    for name in exports:
        builder.export_symbol(name)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    linker = _linker((number := next(_numbers)) // _LIBRARIES_PER_LINKER)
    tracker = builder.link(linker, f"samebits{number}")
    return _Linked({name: int(tracker[name]) for name in exports}, partial(_close, tracker, linker))


def _close(tracker: Any, linker: Any) -> None:
    """The linker must outlive this call."""
    tracker.close()


def _by_mcjit(object_code: bytes, exports: Sequence[str], imports: Mapping[str, int]) -> _Linked:
    llvm, target = binding(), cpu_for(None).target
    file = llvm.ObjectFileRef.from_data(object_code)
    # Left to itself, MCJIT takes a name from any library that is loaded, and aborts if none has it.
    needed = {name: imports.get(name) or _address_in_process(name) for name in undefined_symbols(file)}
    module = llvm.parse_assembly("\n".join(f'declare void @"{name}"()' for name in needed))
    module.triple = target.triple
    engine = llvm.create_mcjit_compiler(module, target_machine(target), use_lmm=True)
    for name, address in needed.items():
        engine.add_global_mapping(module.get_function(name), address)
    engine.add_object_file(file)
    engine.finalize_object()
    return _Linked({name: engine.get_global_value_address(name) for name in exports}, engine.close)


def undefined_symbols(elf: Any) -> list[str]:
    tables = {each.name(): each.data() for each in elf.sections() if each.name() in (b".symtab", b".strtab")}
    names = tables[b".strtab"]
    starts = [
        start for start, section in _ELF_SYMBOL.iter_unpack(tables[b".symtab"]) if start and not section
    ]
    return [names[start : names.index(0, start)].decode() for start in starts]


@cache
def _exact_fma() -> Library:
    from samebits.backends.cpu.software_fma import fma_object

    return Library(fma_object(cpu_for(None).target), ["exact_fma", "exact_fmaf"])


def _address_in_process(name: str) -> int:
    if name in ("fma", "fmaf"):
        return _exact_fma()[f"exact_{name}"]
    if address := system.address_of_symbol(name):
        return address
    raise DeviceError(f"compiled code needs `{name}`, which this system lacks", fix="please report this")
