"""The sections of a conformance run. A library joins with one module here and one row in `GOLDEN`."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

# By section. The module of that name has a function `trials()`, which yields `Trial`s.
GOLDEN = {
    "ops": "OPS_DIGEST",
    "laws": "LAWS_DIGEST",
    "kernels": "KERNELS_DIGEST",
}


class Trial(NamedTuple):
    """`run` works on the default device. Its inputs must be the same on every machine: see `ir.samples`."""

    name: str
    run: Callable[[], Any]  # gives anything that `sb.fingerprint` takes
    judge: Callable[[Any], list[str]] = lambda _: []  # what is wrong with a result, by the trial's own lights


def trials_of(section: str) -> list[Trial]:
    return list(import_module(f"{__package__}.{section}").trials())
