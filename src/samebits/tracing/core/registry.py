"""The table of what traced code may call, and the one way into it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from samebits.tracing.core.refusals import unsupported
from samebits.tracing.core.state import current

Rule = Callable[..., Any]
_Rule = TypeVar("_Rule", bound=Rule)

# By the function that each stands in for. A name is the key of what has no function, such as "getitem".
RULES: dict[Any, Rule] = {}


def rule(*functions: Any) -> Callable[[_Rule], _Rule]:
    def register(implementation: _Rule) -> _Rule:
        RULES.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def name_of(function: Any) -> str:
    if isinstance(function, str):
        return f"`{function.strip('`')}`"
    module = str(getattr(function, "__module__", None) or "").split("._")[0]
    module = module.replace("numpy", "np", 1).replace("samebits", "sb", 1)
    return f"`{module + '.' if module else ''}{getattr(function, '__name__', function)}`"


def call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    current().step()
    implementation = RULES.get(function)
    if implementation is None:
        raise unsupported(name_of(function))
    try:
        return implementation(*args, **keywords)
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:
            raise
        problem = str(error).partition("() ")[2] or str(error)
        raise unsupported(f"this call of {name_of(function)} (it {problem})") from None
