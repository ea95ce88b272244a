"""The tests of a `match` statement."""

from __future__ import annotations

from typing import Any

from samebits.introspection.guards import MISSING
from samebits.tracing.core.refusals import Raised
from samebits.tracing.python.models.calls import call
from samebits.tracing.python.models.stdlib import attributes
from samebits.tracing.python.state.values import type_of

_MATCHES_ITSELF = (
    1 << 22
)  # the flag of a class, such as `int`, whose one positional pattern takes the subject


def has_flag(subject: Any, flag: int) -> bool:
    return bool(type_of(subject).__flags__ & flag)


def values_at(mapping: Any, keys: tuple[Any, ...]) -> tuple[Any, ...] | None:
    return _all_found([call(attributes.load(mapping, "get"), key, MISSING) for key in keys])


def parts(subject: Any, kind: type, names: tuple[str, ...], positional: int) -> tuple[Any, ...] | None:
    if not call(isinstance, subject, kind):
        return None
    leading = attributes.load(kind, "__match_args__", ()) if positional else ()
    itself = [subject] if positional == 1 and not leading and kind.__flags__ & _MATCHES_ITSELF else []
    if len(leading) + len(itself) < positional:
        raise Raised(TypeError(f"{kind.__name__}() accepts {len(leading)} positional sub-patterns"))
    return _all_found(
        [*itself, *(attributes.load(subject, name, MISSING) for name in (*leading[:positional], *names))]
    )


def _all_found(values: list[Any]) -> tuple[Any, ...] | None:
    return None if any(value is MISSING for value in values) else tuple(values)
