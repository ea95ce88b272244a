"""Helpers under `functools.cache` and `lru_cache`.

What such a helper keeps outlives the call, so it is called for real, and its value is captured. It is also
followed, since the floats in that value came from the host's libraries: where they differ, ours are used.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from samebits.introspection.origins import module_of
from samebits.tracing.core.refusals import refusal
from samebits.tracing.core.state import TraceScope, current
from samebits.tracing.core.tracer import ArrayLike, Tracer, lift
from samebits.tracing.python import interpreter
from samebits.tracing.python.models import natives
from samebits.tracing.python.models.calls import call, caller, containers_in, model, model_named
from samebits.tracing.python.models.foreign import libraries
from samebits.tracing.python.models.stdlib import attributes
from samebits.tracing.python.state.values import holds_traced, is_plain, items_of, type_of

_CACHED = type(functools.cache(len))


class _Entry(NamedTuple):
    value: Any
    is_exact: bool  # it took no operation that the host could round in another way
    helper: Any  # kept for its id
    scope: TraceScope


@model(functools.cache)
def _cache(function: Any) -> Any:
    return functools.lru_cache(None)(function)


@model(functools.lru_cache)
def _lru_cache(maxsize: Any = 128, typed: bool = False) -> Any:
    return _cache(maxsize) if callable(maxsize) else functools.cache


@caller(_CACHED)
def _cached(helper: Any, /, *args: Any, **keywords: Any) -> Any:
    if module_of(helper) == "scipy.fft._helper":  # `next_fast_len` and `prev_fast_len`, which search integers
        return natives.pure(helper, *args, **keywords)
    trace, heap = current(), current().heap
    function = attributes.load(helper, "__wrapped__")
    given = (*args, *keywords.values())
    if holds_traced(given):
        return call(function, *args, **keywords)
    key = id(helper), natives.hashable(args), natives.hashable(tuple(keywords.items()))
    if key not in trace.cached or not trace.cached[key].scope.is_open:
        before, roundings = (heap.changes, len(trace.calls)), trace.roundings
        value = call(function, *args, **keywords)
        is_exact = trace.roundings == roundings
        if heap.outer(helper):
            if (heap.changes, len(trace.calls)) != before:
                why = "this cached helper changes Python state, or prints"
                raise refusal(why, "call it outside the function")
            if all(is_plain(each) or isinstance(each, type) or heap.outer(each) for each in given):
                kept = libraries.replay(heap.fixed(helper), *args, **keywords)
                value = kept if is_exact and not heap.changes else _reconciled(value, kept)
        trace.cached[key] = _Entry(value, is_exact, helper, trace.scope)
    elif not trace.cached[key].is_exact:
        trace.roundings += 1  # for a cached helper that calls this one
    return trace.cached[key].value


@model_named("functools.cached_property.__get__")
def _cached_property(getter: Any, member: Any, owner: Any, kind: Any = None) -> Any:
    """A body may be the first to ask. However often it runs, it would store the same constant."""
    trace = current()
    if trace.scope is trace.root or not trace.heap.outer(owner):
        return interpreter.run_function(getter, (member, owner, kind), {})
    value = call(attributes.load(member, "func"), owner)
    known = value.known() if type(value) is Tracer else None
    if known is None and not is_plain(value):
        raise refusal(
            "a body cannot be the first to read this cached property", "read it once before the body"
        )
    body, trace.scope = trace.scope, trace.root
    try:
        value = value if known is None else Tracer(trace.constant(known), value.kind)
        trace.heap.set_entry(call(vars, owner), attributes.load(member, "attrname"), value)
    finally:
        trace.scope = body
    return value


def _reconciled(own: Any, kept: Any) -> Any:
    """The kept value wherever it is ours to the bit."""
    if isinstance(own, ArrayLike | float | np.floating) and isinstance(kept, ArrayLike | float | np.floating):
        return _reconciled_numbers(own, kept)
    if not _holds_floats(own):
        if current().heap.changes and is_plain(own) and own != kept:  # the real call missed those changes
            raise _changed()
        return kept
    is_alike = type_of(own) is type(kept) and type(own) is not Tracer
    if is_alike and isinstance(own, tuple | list | dict):
        pairs = items_of(own), items_of(current().heap.fill(kept))
        if len(pairs[0]) == len(pairs[1]):
            items = list(map(_reconciled, *pairs))
            is_kept = all(
                one is other or (is_plain(one) and one == other)
                for one, other in zip(items, pairs[1], strict=True)
            )
            return kept if is_kept else own
    elif is_alike and attributes.namespace_of(own) is not None:
        kept_parts = call(vars, kept)
        return kept if _reconciled(vars(own), kept_parts) is kept_parts else own
    raise _changed()


def _holds_floats(value: Any) -> bool:
    if isinstance(value, ArrayLike):
        return bool(value.dtype.kind == "f")
    if isinstance(value, tuple | list | dict):
        containers_in(value)
        return any(map(_holds_floats, items_of(value)))
    if not is_plain(value) and not current().heap.outer(value) and not callable(value):
        return _holds_floats(getattr(value, "__dict__", None))
    return isinstance(value, float | np.floating)


def _reconciled_numbers(own: Any, kept: Any) -> Any:
    outer = current().heap.outer(kept)
    ours, theirs = lift(own).known(), np.asarray(outer.source.value if outer else kept)
    if ours is None or ours.shape != theirs.shape:
        raise _changed()
    if ours.dtype.kind != "f" or ours.tobytes() == theirs.tobytes():
        return kept
    tolerance = float(np.finfo(ours.dtype).eps) ** 0.5
    scale = np.abs(ours[np.isfinite(ours)]).max(initial=0)
    if not np.allclose(ours, theirs, tolerance, tolerance * scale, equal_nan=True):
        raise _changed()
    if outer:
        current().heap.require_contents(outer.source)
        own.is_writable = False
    return own


def _changed() -> Exception:
    why = "what this cached helper has kept is no longer what it would compute"
    return refusal(why, "call its `cache_clear()`, or call it outside the function and pass the result in")
