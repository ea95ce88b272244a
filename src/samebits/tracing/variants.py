"""Find the trace that holds for a call, or make one, and bind the call's values to it.

A function has a variant for each signature, and within one signature for each outcome of its guards. Every
trace of a jitted function is made in `Variants._trace`.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from samebits.backends.protocol import Device
from samebits.errors import CompileError, LaunchError
from samebits.runtime import devices, views
from samebits.runtime.array import is_array, place_of
from samebits.runtime.devices import DeviceLike
from samebits.runtime.dispatch.cache import BoundedCache, CallCache
from samebits.runtime.recorder import RECORDER
from samebits.source import caller_span, printable
from samebits.tracing import aliases, arguments
from samebits.tracing.arguments import is_dynamic, layout_of
from samebits.tracing.core.hints import Hints, NumberHistory
from samebits.tracing.python.locks import Held
from samebits.tracing.running import BoundCall, Placed, WarmCall
from samebits.tracing.traced import Found, Traced, trace_until_settled

TRACES_BEFORE_WARNING = 8
_MOST_SIGNATURES = 256
_MOST_VARIANTS = 64
_MOST_ATTEMPTS = 4
_MOST_KEPT_BYTES = 1 << 28


class _Variant(NamedTuple):
    traced: Traced
    placed: dict[tuple[Device, bool], Placed]  # by the device, and whether it is fused


class Variants:
    """The traces of one function. `warm_calls` leads to them with no checks, the newest first."""

    def __init__(self, function: Callable[..., Any], name: str, is_native: bool) -> None:
        self._function, self._name, self._is_native = function, name, is_native
        self._by_signature: BoundedCache[list[_Variant]] = BoundedCache(_MOST_SIGNATURES)
        self.warm_calls: CallCache[list[WarmCall]] = CallCache(arguments.role_of)
        self.traces = 0
        self._histories: BoundedCache[NumberHistory] = BoundedCache(_MOST_SIGNATURES)
        self._guards_ints = self._is_on_trial = False

    def remember(self, warm_calls: CallCache[list[WarmCall]], key: Any, call: BoundCall) -> None:
        """Let later calls with this key go straight to what this one ran, if they can."""
        traced = call.placed.traced
        if (
            key is None
            or warm_calls is not self.warm_calls
            or traced.clusters
            or traced.locks
            or traced.asks_identities
            or not call.can_be_warm
            or any(map(arguments.is_structured, call.objects))  # a summary takes those for values
        ):
            return
        if summarize := self.warm_calls.summarizer(call.leaves[traced.arity :]):
            newest_first = [WarmCall(call, summarize), *self.warm_calls.get(key, ())]
            self.warm_calls.put(key, newest_first[:_MOST_VARIANTS])

    def bind(
        self, args: tuple[Any, ...], keywords: dict[str, Any], device: DeviceLike, fused: bool, held: Held
    ) -> BoundCall:
        """Check a call in full. `held` takes the locks that the function takes."""
        every, structure = arguments.flatten(args, keywords)
        names = arguments.leaf_names(self._function, structure)
        forms = list(map(arguments.signature_of, every, names))
        ints = {name: leaf for name, leaf in zip(names, every, strict=True) if type(leaf) is int}
        general = (
            structure,
            RECORDER.get() is None,
            *(int if type(leaf) is int else form for leaf, form in zip(every, forms, strict=True)),
        )
        history = self._history(general, ints)
        guards_ints = self._guards_ints
        signature = general if guards_ints else (general, *ints.values())
        dynamic = [leaf for leaf in every if is_dynamic(leaf)]
        objects = [leaf for leaf in every if arguments.is_object(leaf, guards_ints)]
        objects.append(arguments.parts(args, keywords))  # for a trace that asks which objects they are
        clusters: tuple[aliases.Cluster, ...] = ()
        leaves: list[Any] = []
        written: set[int] = set()
        while True:  # what is written, and what else is read, is known only from a trace
            variant, (further, reached) = self._variant(
                (signature, clusters),
                dynamic,
                objects,
                held,
                functools.partial(self._trace, args, keywords, leaves, Hints(history, guards_ints)),
            )
            traced, leaves = variant.traced, dynamic + further
            values = list(map(arguments.value_of, leaves))
            written.update(() if clusters else traced.written)
            if clusters or not (clusters := aliases.clusters(values, traced.overlap_matters)):
                break
        if guards_ints and history and self._is_on_trial:
            self._is_on_trial = False
            self._guard_ints(bool(ints.keys() & history.changing - history.needed))
        for at in written:
            if not views.is_writable(values[at]) or views.is_broadcast(values[at]):
                why = f"`{self._name}` writes to `{traced.names[at]}`, which is read-only or a broadcast view"
                raise LaunchError(why, caller_span(), "pass a copy, such as np.array(array)")
        places: dict[str, str] = {}
        arrays = [at for at, leaf in enumerate(leaves) if is_array(leaf) and at not in traced.idle]
        for at in arrays:
            if place := place_of(leaves[at], values[at]):
                places.setdefault(place, traced.names[at])
        chosen = devices.choose(device, places)
        if (placed := variant.placed.get((chosen, fused))) is None:
            placed = variant.placed[chosen, fused] = Placed(traced, chosen, fused)
        gives_numpy = not RECORDER.get() and all(isinstance(leaves[at], np.ndarray) for at in arrays)
        return BoundCall(placed, leaves, values, objects, reached, gives_numpy)

    def _history(self, signature: Any, ints: dict[str, int]) -> NumberHistory | None:
        """Ints are part of a call's key, which is quickest, until one changes that Python may not need."""
        if self._is_native or RECORDER.get():
            return None
        history = self._histories.get(signature) or self._histories.put(signature, NumberHistory())
        changed = {name for name, value in ints.items() if history.last.setdefault(name, value) != value}
        if not self._guards_ints and changed - history.needed:
            self._is_on_trial = True
            self._guard_ints(True)
        return history

    def _guard_ints(self, guards: bool) -> None:
        if guards != self._guards_ints:
            self._guards_ints = guards
            self.warm_calls = CallCache(arguments.role_with_guarded_ints if guards else arguments.role_of)

    def _variant(
        self, key: Any, dynamic: list[Any], objects: list[Any], held: Held, trace: Callable[[Any], Traced]
    ) -> tuple[_Variant, Found]:
        """A lazy import or another thread may spoil a new trace. What locks protect is read under them."""
        for attempts_left in reversed(range(_MOST_ATTEMPTS + 1)):
            known = self._known(key, dynamic, objects)
            if known and held.take(known[0].traced.locks):
                known = self._known(key, dynamic, objects)
            if known:
                return known
            if attempts_left:
                held.take(trace(key).locks)
        why = f"something that `{self._name}` reads is different each time that it is read"
        raise CompileError(why, caller_span(), "read it outside, and pass it in")

    def _known(self, key: Any, dynamic: list[Any], objects: list[Any]) -> tuple[_Variant, Found] | None:
        for variant in self._by_signature.get(key, ()):
            traced = variant.traced
            if (found := traced.find(objects, dynamic)) is not None:
                if not traced.depends_on_layout or traced.layouts == list(map(layout_of, dynamic + found[0])):
                    return variant, found
        return None

    def _trace(
        self, args: tuple[Any, ...], keywords: dict[str, Any], earlier: list[Any], hints: Hints, key: Any
    ) -> Traced:
        options = {"is_native": self._is_native, "is_recorded": RECORDER.get() is not None}
        variant = _Variant(
            trace_until_settled(
                self._function,
                args,
                keywords,
                key[1],
                earlier,
                hints=replace(hints, unrolled={}, read={}),
                **options,
            ),
            {},
        )
        self._release_temporaries()
        self._warn_of_retracing(key in self._by_signature)
        self._by_signature.put(key, [variant, *self._by_signature.get(key, ())][:_MOST_VARIANTS])
        return variant.traced

    def _release_temporaries(self) -> None:
        """Each compiled call keeps its own, which would add up if the shapes kept changing."""
        earlier = [variant.placed for alike in list(self._by_signature.values()) for variant in alike]
        kept = sum(each.temporary_bytes for placed in earlier for each in list(placed.values()))
        if kept > _MOST_KEPT_BYTES:
            self.warm_calls.clear()
            for placed in earlier:
                placed.clear()

    def _warn_of_retracing(self, captures_changed: bool) -> None:
        self.traces += 1
        if not self._is_native and self.traces == TRACES_BEFORE_WARNING:
            cause = (
                "something that it reads keeps changing: pass that as an array, or keep it fixed"
                if captures_changed
                else "each new shape, dtype, bool or string needs a trace, as does an int that Python uses"
            )
            message = f"`{printable(self._name)}` was traced {self.traces} times: it is retraced as {cause}"
            where = caller_span()
            warnings.warn_explicit(message, UserWarning, where.file, where.line)
