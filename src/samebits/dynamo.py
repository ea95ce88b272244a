"""Keep Dynamo, the tracer of `torch.compile`, out of samebits' own code. This never imports PyTorch.

Dynamo traces every frame that runs under a compiled function, and takes NumPy's arrays for its own. Told to
skip samebits' files, it breaks its graph at a jitted function or a kernel, which then runs as it always does.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

GENERATED = "<samebits>"  # the file name of the functions that samebits writes
_RULES = "torch._dynamo.trace_rules"


def keep_out() -> None:
    """Now, or whenever Dynamo is imported."""
    if _RULES in sys.modules:
        _skip_samebits(sys.modules[_RULES])
    else:
        sys.meta_path.insert(0, _ImportWatcher())


def _skip_samebits(rules: Any) -> None:
    if hasattr(rules, "SKIP_DIRS") and hasattr(rules, "_recompile_re"):
        rules.SKIP_DIRS += os.path.dirname(__file__) + os.sep, GENERATED
        rules._recompile_re()


class _ImportWatcher:
    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _RULES else None
        if spec and spec.loader:
            run = spec.loader.exec_module

            def run_and_amend(module: ModuleType) -> None:
                run(module)
                _skip_samebits(module)

            vars(spec.loader)["exec_module"] = run_and_amend
        return spec


def hide_from_dynamo(function: Function) -> Function:
    """Have Dynamo also leave alone all that the function calls, PyTorch's code included."""
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function
