"""The table of what traced code may call, and the one way into it."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from samebits.locking import COMPILER_LOCK
from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.state import current

Rule = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=Rule)
_P = ParamSpec("_P")
_T = TypeVar("_T")

# By the function that each stands in for. SciPy's are known by `name_of`, so that it need not be imported.
RULES: dict[Any, Rule] = {}
_loaders: list[Callable[[], object]] = []
_is_loading = False


def rule(*functions: Any) -> Callable[[_Rule], _Rule]:
    def register(implementation: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def defer(loader: Callable[[], object]) -> None:
    """`loader` imports more rules. It runs when traced code calls a function that has none so far."""
    _loaders.append(loader)


def find(function: object) -> Rule | None:
    """A rule is not given out while its module has only half run, in another thread or before a Ctrl-C."""
    global _is_loading
    if (_loaders and function not in RULES) or _is_loading:
        with COMPILER_LOCK:
            while _loaders and (_is_loading or function not in RULES):
                _is_loading = True
                _loaders[0]()
                _is_loading = False
                del _loaders[0]
    return RULES.get(function)


def name_of(function: Any) -> str:
    if isinstance(function, str):
        return f"`{function.strip('`')}`"
    module = str(getattr(function, "__module__", None) or "").split("._")[0]
    if module.startswith("samebits."):  # by its public name, if it has one
        packages = "samebits", ".".join(module.split(".")[:2])
        name = getattr(function, "__name__", None)
        module = next((each for each in packages if name in dir(sys.modules[each])), module)
    module = module.replace("numpy", "np", 1).replace("samebits", "sb", 1)
    return f"`{module + '.' if module else ''}{getattr(function, '__name__', function)}`"


def call(function: object, /, *args: Any, **keywords: Any) -> Any:
    """What traced code gets for calling one of NumPy's functions, or of samebits'."""
    if (implementation := find(function)) is None:
        raise unsupported(name_of(function))
    return invoke(function, implementation, *args, **keywords)


def invoke(called: object, implementation: Callable[_P, _T], /, *args: _P.args, **keywords: _P.kwargs) -> _T:
    """Run a rule as one operation of the trace. `called` is what the user called, or its name."""
    trace = current()
    trace.step()
    b = trace.b
    outer, b.called = b.called, b.called or called
    try:
        return implementation(*args, **keywords)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        problem = str(error).partition("() ")[2] or str(error)
        raise unsupported(f"this call of {name_of(called)} (it {problem})") from None
    finally:
        b.called = outer
