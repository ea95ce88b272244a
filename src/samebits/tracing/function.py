"""`sb.jit`: find or make the trace for a call, and run it."""

from __future__ import annotations

import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import MethodType
from typing import Any, NamedTuple, cast, overload

import numpy as np

from samebits import settings
from samebits.backends.protocol import ENTERED, Device, Origin
from samebits.errors import CompileError, LaunchError
from samebits.frontend.python.definitions import Func
from samebits.locking import cached_property
from samebits.runtime import devices, views
from samebits.runtime.array import Array, is_array, place_of, view_of
from samebits.runtime.devices import DeviceLike
from samebits.runtime.kernel import Kernel
from samebits.runtime.recorder import RECORDER, guard_recording
from samebits.source import caller_frame, caller_span, printable
from samebits.tracing import aliases, arguments
from samebits.tracing.arguments import is_dynamic, layout_of, summarize
from samebits.tracing.core.refusals import float_errors_refused
from samebits.tracing.core.state import CURRENT, current
from samebits.tracing.python.locks import Held
from samebits.tracing.python.models.calls import caller, model
from samebits.tracing.running import Placed, Presenter
from samebits.tracing.traced import Found, Recall, Traced, enter

TRACES_BEFORE_WARNING = 8
_MOST_SIGNATURES = 256
_MOST_VARIANTS = 64
_MOST_ATTEMPTS = 4
_MOST_ROUTES = 1024
_MOST_KEPT_BYTES = 1 << 28

_may_share = np.may_share_memory
_tracing, _entered, _recorder = CURRENT.get, ENTERED.get, RECORDER.get
_default_device, _workers, _cpu_target = settings.DEVICE.peek, settings.WORKERS.peek, settings.CPU_TARGET.peek
_float_errors = np._core.umath._extobj_contextvar.get  # type: ignore[attr-defined]  # `np.geterr` takes 1 us


@dataclass(slots=True)
class _Route:
    """All that a call needs if it is like an earlier one in all but addresses and scalars' values."""

    placed: Placed
    recall: Recall | None
    run: Callable[[list[Any], Origin], Sequence[views.View]]
    present: Presenter
    further_key: list[Any]  # of the leaves that the guards read
    rivals: list[tuple[int, int]]  # arrays that must not overlap
    takes_values: bool  # whether the values are just the tape's inputs


class _Call(NamedTuple):
    placed: Placed
    leaves: list[Any]  # the dynamic arguments, then those that the guards read
    values: list[Any]  # a view or a scalar for each
    objects: list[Any]  # the arguments that the guards start from
    reached: tuple[Any, ...]  # the objects that the effects need
    gives_numpy: bool


@dataclass
class _Variant:
    traced: Traced
    placed: dict[tuple[Device, bool], Placed] = field(default_factory=dict)


@dataclass(frozen=True)
class Explanation:
    """What a call does: its launches, the distinct kernels among them, and its memory besides results."""

    kernels: int
    compiled_kernels: int
    temporary_bytes: int
    operations: int
    text: str = field(repr=False)

    def __str__(self) -> str:
        return self.text


class Jit:
    """A NumPy function that runs as fused kernels. It is traced once for each set of shapes and dtypes."""

    def __init__(
        self,
        function: Callable[..., Any],
        device: DeviceLike = None,
        *,
        native: bool = False,
        fused: bool = True,
    ) -> None:
        """A `native` function is samebits' own. It runs as it is, where the user's are interpreted."""
        functools.update_wrapper(self, function, updated=())
        self._function, self._device, self._is_native, self._fused = function, device, native, fused
        self._name = getattr(function, "__name__", type(function).__name__)
        self._variants: dict[Any, list[_Variant]] = {}
        self._routes: dict[tuple[Any, ...], list[_Route]] = {}
        self._quiet: Any = None  # NumPy's error settings, as last found to raise nothing
        self._traces = 0

    @cached_property
    def _takes_device(self) -> bool:
        try:
            return "device" in inspect.signature(self._function).parameters
        except ValueError:
            return False

    @cached_property
    def unfused(self) -> Jit:
        """The same function, run one operation at a time. It gives the same bits."""
        twin = Jit(self._function, self._device, native=self._is_native, fused=False)
        twin._variants = self._variants
        return twin

    def _device_among(self, keywords: dict[str, Any]) -> DeviceLike:
        if "device" in keywords and not self._takes_device:
            return keywords.pop("device") or self._device
        return self._device

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        device = self._device_among(keywords) if keywords else self._device
        if (trace := _tracing()) is not None:
            trace.step()
            return enter(_wrapped(self, self._function), self._is_native, *args, **keywords)
        if self._is_native:
            frame = caller_frame()
        else:
            frame = sys._getframe(1)
            if _float_errors() is not self._quiet:
                self._require_quiet()
        origin = frame.f_code, frame.f_lasti
        parts = [device, _entered(), _default_device(), _workers(), _cpu_target(), len(args), *keywords]
        leaves: list[Any] = []
        values: list[Any] = []
        objects: list[Any] = []
        key = None
        if (
            summarize((*args, *keywords.values()) if keywords else args, parts, leaves, values, objects)
            and not _recorder()
        ):
            try:
                routes = self._routes.get(key := tuple(parts), ())
            except TypeError:  # a device that cannot be hashed; the cold path will judge it
                routes, key = (), None
            for route in routes:
                every, given, reached = leaves, values, ()
                if route.recall is not None:
                    if (found := route.recall(objects, leaves)) is None:
                        continue
                    reached = found[1]
                    if found[0]:
                        further: list[Any] = []
                        every, given = [*leaves], [*values]
                        if not summarize(found[0], further, every, given, []) or further != route.further_key:
                            continue
                if route.rivals and _any_overlap(route.rivals, given):
                    break
                inputs = given if route.takes_values else route.placed.inputs(given)
                return route.present(route.run(inputs, origin), every, reached)
        return self._call_cold(args, keywords, device, origin, key)

    def _require_quiet(self) -> None:
        if any(mode in ("raise", "call", "log") for mode in np.geterr().values()):
            raise float_errors_refused()
        self._quiet = _float_errors()

    def _call_cold(
        self, args: tuple[Any, ...], keywords: dict[str, Any], device: DeviceLike, origin: Origin, key: Any
    ) -> Any:
        with Held() as held:
            return self._run(self._prepare(args, keywords, device, held), origin, key)

    def _run(self, call: _Call, origin: Origin, key: Any) -> Any:
        placed, inputs = call.placed, call.placed.inputs(call.values)
        results = placed.run(inputs, origin)
        if any(is_array(leaf) and not isinstance(leaf, np.ndarray | Array) for leaf in call.leaves):
            placed.device.synchronize()  # DLPack does not say on which stream their library will go on
        elif key is not None and not placed.traced.clusters and not placed.traced.locks:
            self._remember(key, call, inputs)
        if placed.traced.recall and _recorder():
            guard_recording(_Recorded(call).holds, f"a value that `{printable(self._name)}` read")
        return placed.present(results, call.leaves, call.reached, call.gives_numpy)

    def _remember(self, key: Any, call: _Call, inputs: list[Any]) -> None:
        placed, traced, further_key = call.placed, call.placed.traced, list[Any]()
        arrays = [at for at, value in enumerate(call.values) if isinstance(value, np.ndarray)]
        rivals = [(a, b) for a in traced.written for b in arrays if b > a or b not in traced.written]
        if summarize(call.leaves[traced.arity :], further_key, [], [], []):
            if len(self._routes) >= _MOST_ROUTES:
                self._routes.clear()
            run = placed.executable(inputs).run if all(map(placed.is_ready, inputs)) else placed.run
            takes_values = traced.feeds == list(range(len(call.values)))
            present = placed.presenter(call.gives_numpy)
            route = _Route(placed, traced.recall, run, present, further_key, rivals, takes_values)
            self._routes[key] = [route, *self._routes.get(key, ())][:_MOST_VARIANTS]

    def _prepare(
        self, args: tuple[Any, ...], keywords: dict[str, Any], device: DeviceLike, held: Held
    ) -> _Call:
        every, structure = arguments.flatten(args, keywords)
        names = arguments.leaf_names(self._function, structure)
        signature = structure, _recorder() is None, *map(arguments.signature_of, every, names)
        dynamic = [leaf for leaf in every if is_dynamic(leaf)]
        objects = [leaf for leaf in every if arguments.is_object(leaf)]
        clusters: tuple[aliases.Cluster, ...] = ()
        leaves: list[Any] = []
        written: set[int] = set()
        while True:  # what is written, and what else is read, is known only from a trace
            variant, (further, reached) = self._variant(
                (signature, clusters),
                dynamic,
                objects,
                held,
                functools.partial(self._trace, args, keywords, leaves),
            )
            traced, leaves = variant.traced, dynamic + further
            values = [view_of(leaf, "an argument") if is_array(leaf) else leaf for leaf in leaves]
            written.update(() if clusters else traced.written)
            if clusters or not (clusters := aliases.clusters(values, written)):
                break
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
        if (placed := variant.placed.get((chosen, self._fused))) is None:
            placed = variant.placed[chosen, self._fused] = Placed(traced, chosen, self._fused)
        gives_numpy = not _recorder() and all(isinstance(leaves[at], np.ndarray) for at in arrays)
        return _Call(placed, leaves, values, objects, reached, gives_numpy)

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
        for variant in self._variants.get(key, ()):
            traced = variant.traced
            if (found := traced.find(objects, dynamic)) is not None:
                if not traced.depends_on_layout or traced.layouts == list(map(layout_of, dynamic + found[0])):
                    return variant, found
        return None

    def _trace(self, args: tuple[Any, ...], keywords: dict[str, Any], earlier: list[Any], key: Any) -> Traced:
        options = {"is_native": self._is_native, "is_recorded": _recorder() is not None}
        variant = _Variant(Traced(self._function, args, keywords, key[1], earlier, **options))
        if len(self._variants) >= _MOST_SIGNATURES:
            self._variants.clear()
        self._release_temporaries()
        self._warn_of_retracing(key in self._variants)
        self._variants[key] = [variant, *self._variants.get(key, ())][:_MOST_VARIANTS]
        return variant.traced

    def _release_temporaries(self) -> None:
        """Each compiled call keeps its own, which would add up if the shapes kept changing."""
        earlier = [variant.placed for alike in list(self._variants.values()) for variant in alike]
        if (
            sum(each.temporary_bytes for placed in earlier for each in list(placed.values()))
            > _MOST_KEPT_BYTES
        ):
            self._routes.clear()
            for placed in earlier:
                placed.clear()

    def _warn_of_retracing(self, captures_changed: bool) -> None:
        self._traces += 1
        if not self._is_native and self._traces == TRACES_BEFORE_WARNING:
            cause = (
                "something that it captures keeps changing: pass that as an argument"
                if captures_changed
                else "each new shape, dtype, int, bool or string needs a new trace: pass a changing number "
                "as a float or np.int64(n), and keep the shapes fixed"
            )
            message = f"`{printable(self._name)}` was traced {self._traces} times: it is retraced as {cause}"
            where = caller_span()
            warnings.warn_explicit(message, UserWarning, where.file, where.line)

    def explain(self, /, *args: Any, **keywords: Any) -> Explanation:
        """Print the tape of this call and its fusion groups. Nothing runs."""
        explanation = self._explanation(args, keywords)
        print(explanation)
        return explanation

    def _explanation(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Explanation:
        with Held() as held:
            placed, _, values, *_ = self._prepare(args, keywords, self._device_among(keywords), held)
        made = placed.executable(placed.twins(placed.inputs(values)))
        operations = len(placed.traced.tape.nodes)
        return Explanation(made.kernels, made.programs, made.temporary_bytes, operations, made.text())

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _Method(self, instance)

    def __reduce__(self) -> Any:
        name = getattr(self, "__qualname__", "")
        module: Any = sys.modules.get(self.__module__)
        is_named = (
            functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module) is self
        )
        return (
            name if is_named else (functools.partial(Jit, fused=self._fused), (self._function, self._device))
        )

    def __repr__(self) -> str:
        return f"<sb.jit {self._name}>"


class _Method(functools.partial[Any]):
    def explain(self, /, *args: Any, **keywords: Any) -> Explanation:
        return cast(Jit, self.func).explain(*self.args, *args, **keywords)

    @property
    def unfused(self) -> _Method:
        return _Method(cast(Jit, self.func).unfused, *self.args)


def _wrapped(wrapper: Any, function: Any) -> Any:
    """A decorator's function, as traced code sees it."""
    heap = current().heap
    return heap.pin(function) if heap.outer(heap.fixed(wrapper)) else function


caller(Jit)(Jit.__call__)
caller(Func)(
    lambda helper, /, *args, **keywords: enter(
        _wrapped(helper, helper._source.function), False, *args, **keywords
    )
)
model(Jit.__get__, Func.__get__)(
    lambda function, owner, kind=None: function if owner is None else MethodType(function, owner)
)


def _any_overlap(pairs: list[tuple[int, int]], values: list[Any]) -> bool:
    for a, b in pairs:
        if _may_share(values[a], values[b]) and views.overlap(values[a], values[b]):
            return True
    return False


class _Recorded:
    """A call in a plan, which goes on using the arrays and the numbers that it read."""

    def __init__(self, call: _Call) -> None:
        self._traced, self._objects = call.placed.traced, call.objects
        self._leaves, self._further = call.leaves[: self._traced.arity], call.leaves[self._traced.arity :]

    def holds(self) -> bool:
        found = self._traced.recall and self._traced.recall(self._objects, self._leaves)
        return bool(found) and all(map(_is_same, found[0] if found else (), self._further))


def _is_same(now: Any, then: Any) -> bool:
    """A run-time number was passed as an argument is, and so stays as it was recorded."""
    if now is then or not is_array(then):
        return True
    return is_array(now) and view_of(now, "").__array_interface__ == view_of(then, "").__array_interface__


@overload
def jit(function: Callable[..., Any], /, *, device: DeviceLike = None) -> Jit: ...
@overload
def jit(*, device: DeviceLike = None) -> Callable[[Callable[..., Any]], Jit]: ...
def jit(function: Any = None, /, *, device: DeviceLike = None) -> Any:
    """Run a NumPy function as fused kernels, with the same bits on every device.

    Arrays, floats and NumPy scalars are run-time values; ints, bools and strings are part of the trace.
    """
    if function is None:
        return functools.partial(jit, device=device)
    if not callable(function) or isinstance(function, Kernel | type):
        why = f"sb.jit takes a function, not a `{type(function).__name__}`"
        raise CompileError(why, caller_span(), "decorate a function of NumPy arrays; it may launch kernels")
    return Jit(function, device)


model(jit)(jit)
