"""Link an object into this process."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache
from itertools import count
from typing import Any

from samebits.backends.llvm.toolchain import binding, lock

_numbers = count()


@cache
def _linker() -> Any:
    return binding().create_lljit_compiler()


class Library:
    """Loaded code, which is unloaded when this object goes."""

    def __init__(
        self, object_code: bytes, exports: Sequence[str], python_imports: Sequence[str] = ()
    ) -> None:
        with lock:
            builder = binding().JITLibraryBuilder().add_object_img(object_code).add_current_process()
            for name in exports:
                builder.export_symbol(name)
            for name in python_imports:
                builder.import_symbol(
                    name, ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value
                )
            self._tracker = builder.link(_linker(), f"samebits{next(_numbers)}")

    def __getitem__(self, symbol: str) -> int:
        return int(self._tracker[symbol])
