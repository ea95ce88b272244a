"""Link an object into this process."""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

from samebits.backends.llvm.toolchain import binding
from samebits.locking import COMPILER_LOCK

# A linker keeps 9 KB of each library, even an unloaded one, so it is replaced, and goes with its last.
_LIBRARIES_PER_LINKER = 16

_numbers = count()


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    # The older linker places code and constants apart, and aborts if over 2 GiB lie between them.
    return binding().create_lljit_compiler(use_jit_link=True)


def _unload(tracker: Any, linker: Any) -> None:
    """The linker must outlive this call."""
    with COMPILER_LOCK:
        tracker.close()


class Library:
    """Loaded code, which is unloaded when this object goes."""

    def __init__(self, object_code: bytes, exports: Sequence[str], imports: Mapping[str, int | None]) -> None:
        with COMPILER_LOCK:
            builder = binding().JITLibraryBuilder().add_object_img(object_code).add_current_process()
            for name in exports:
                builder.export_symbol(name)
            for name, address in imports.items():
                builder.import_symbol(name, address)
            linker = _linker((number := next(_numbers)) // _LIBRARIES_PER_LINKER)
            self._tracker = builder.link(linker, f"samebits{number}")
        # Not at exit, when a daemon thread may be running it.
        weakref.finalize(self, _unload, self._tracker, linker).atexit = False

    def __getitem__(self, symbol: str) -> int:
        return int(self._tracker[symbol])
