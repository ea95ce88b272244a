"""Run TorchScript an operation at a time, as it was written.

After its first call, TorchScript would optimise a function. That brings derivatives of its own, and fused
kernels that pass the dispatch mode by.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from samebits.dynamo import hide_from_dynamo


@contextmanager
def unoptimised(is_ours: Callable[[], bool]) -> Iterator[None]:
    """A script keeps the plan that it made, so plans are dropped on the way in and on the way out."""
    called: dict[int, Any] = {}

    def in_place_of(theirs: Callable[..., Any]) -> Callable[..., Any]:
        def call(script: Any, /, *args: Any, **keywords: Any) -> Any:
            if not is_ours():
                return theirs(script, *args, **keywords)
            if id(script) not in called:
                called[id(script)] = script
                _drop_plans(script)
            with torch.jit.optimized_execution(False):
                return theirs(script, *args, **keywords)

        return hide_from_dynamo(call)

    calls = {kind: vars(kind)["__call__"] for kind in (torch.ScriptFunction, torch.ScriptMethod)}
    was_profiling = torch._C._jit_set_profiling_mode(False)
    try:
        for kind in calls:
            kind.__call__ = in_place_of(kind.__call__)
        yield
    finally:
        for kind, theirs in calls.items():
            kind.__call__ = theirs
        torch._C._jit_set_profiling_mode(was_profiling)
        for script in called.values():
            _drop_plans(script)


def _drop_plans(script: Any) -> None:
    with suppress(RuntimeError):  # the legacy executor, which keeps a plan for each setting
        script._debug_flush_compilation_cache()
