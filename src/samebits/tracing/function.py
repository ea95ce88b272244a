"""`sb.jit`: find or make the trace for a call, and run it."""

from __future__ import annotations

import functools
import inspect
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast, overload

import numpy as np

from samebits import settings
from samebits.backends.protocol import ENTERED, Device, Origin
from samebits.errors import CompileError, LaunchError
from samebits.frontend.signature import ConstArg
from samebits.locking import cached_property
from samebits.runtime import devices, views
from samebits.runtime.array import Array, is_array, place_of, view_of
from samebits.runtime.devices import DeviceLike
from samebits.runtime.kernel import Kernel
from samebits.runtime.recorder import RECORDER, Iteration
from samebits.source import caller_frame, caller_span, printable
from samebits.tracing import aliases, trees
from samebits.tracing.running import Placed, Presenter
from samebits.tracing.state import CURRENT
from samebits.tracing.traced import Traced, Whole, form_of, is_dynamic, layout_of, leaf_names
from samebits.tracing.tracer import ArrayLike, lift

TRACES_BEFORE_WARNING = 8
_MOST_SIGNATURES = 256
_MOST_VARIANTS = 8
_MOST_ROUTES = 1024
_MOST_KEPT_BYTES = 1 << 28

_NUMBERS = frozenset({float, Whole, *(np.dtype(code).type for code in "?bBhHiIlLqQefd")})
_STATIC = frozenset({int, bool, str, type(None), type(Ellipsis), type, np.ufunc, ConstArg})
_ndarray, _may_share = np.ndarray, np.may_share_memory
_tracing, _entered, _recorder = CURRENT.get, ENTERED.get, RECORDER.get
_default_device, _workers, _cpu_target = settings.DEVICE.peek, settings.WORKERS.peek, settings.CPU_TARGET.peek


def _summarize(
    items: Iterable[Any], key: list[Any], leaves: list[Any], values: list[Any], depth: int = 0
) -> bool:
    """The warm path's stand-in for flattening: it checks nothing, and gives up on anything unusual."""
    for item in items:
        kind = type(item)
        if kind is _ndarray:
            key += item.dtype, item.shape, item.strides, item.flags.num
            leaves.append(item)
            values.append(item)
        elif kind is Array:
            key.append(item._key)
            leaves.append(item)
            values.append(item._view)
        elif kind in _NUMBERS:
            key.append(kind)
            leaves.append(item)
            values.append(item)
        elif kind in _STATIC:
            key += kind, item
        elif (parts := trees.parts_of(item)) is not None:
            key += kind, parts[0] or len(tuple(parts[1]))
            if depth > trees.MAX_NESTING or not _summarize(parts[1], key, leaves, values, depth + 1):
                return False
        elif is_dynamic(item) or isinstance(item, ArrayLike):
            return False
        else:
            key.append(ConstArg(item))
    return True


@dataclass(slots=True)
class _Route:
    """All that a call needs if it is like an earlier one in all but addresses and scalars' values."""

    placed: Placed
    run: Callable[[list[Any], Origin], Sequence[views.View]]
    present: Presenter
    captured_key: list[Any]
    rivals: list[tuple[int, int]]  # arrays that must not overlap
    takes_values: bool  # whether the values are just the tape's inputs
    always_fits: bool


class _Call(NamedTuple):
    placed: Placed
    leaves: list[Any]  # the dynamic ones, then the captured arrays
    values: list[Any]  # a view or a scalar for each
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
        warns: bool = True,
        fused: bool = True,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._device, self._warns, self._fused = function, device, warns, fused
        self._name = getattr(function, "__name__", type(function).__name__)
        self._variants: dict[Any, list[_Variant]] = {}
        self._routes: dict[tuple[Any, ...], _Route] = {}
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
        twin = Jit(self._function, self._device, warns=False, fused=False)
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
            return trace.adopter.adopt(self._function)(*args, **keywords)
        frame = sys._getframe(1) if self._warns else caller_frame()
        origin = frame.f_code, frame.f_lasti
        parts = [device, _entered(), _default_device(), _workers(), _cpu_target(), len(args)]
        leaves: list[Any] = []
        values: list[Any] = []
        key = None
        if _summarize((*args, keywords) if keywords else args, parts, leaves, values) and not _recorder():
            try:
                route = self._routes.get(key := tuple(parts))
            except TypeError:  # a device that cannot be hashed; the cold path will judge it
                route = key = None
            if route is not None and (route.always_fits or _still_fits(route, leaves, values)):
                inputs = values if route.takes_values else route.placed.inputs(values)
                return route.present(route.run(inputs, origin), leaves)
        return self._call_cold(args, keywords, device, origin, key)

    def _call_cold(
        self, args: tuple[Any, ...], keywords: dict[str, Any], device: DeviceLike, origin: Origin, key: Any
    ) -> Any:
        placed, leaves, values, gives_numpy = call = self._prepare(args, keywords, device)
        traced, inputs = placed.traced, placed.inputs(values)
        result = placed.present(placed.run(inputs, origin), leaves, gives_numpy)
        if any(is_array(leaf) and not isinstance(leaf, np.ndarray | Array) for leaf in leaves):
            placed.device.synchronize()  # DLPack does not say on which stream their library will go on
        elif key is not None and not traced.clusters and not traced.changed:
            self._remember(key, call, inputs)
        if not traced.changed:
            return result
        containers = trees.containers((args, keywords))
        for position, changed in zip(traced.changed, result[1:], strict=True):
            keys, children = trees.parts_of(changed) or (None, ())
            trees.refill(containers[position], keys, list(children))
        return result[0]

    def _remember(self, key: Any, call: _Call, inputs: list[Any]) -> None:
        placed, leaves, values, gives_numpy = call
        traced, captured_key = placed.traced, list[Any]()
        arrays = [at for at, value in enumerate(values) if isinstance(value, np.ndarray)]
        rivals = [(a, b) for a in traced.written for b in arrays if b > a or b not in traced.written]
        if _summarize(leaves[traced.arity :], captured_key, [], []):
            if len(self._routes) >= _MOST_ROUTES:
                self._routes.clear()
            run = placed.executable(inputs).run if all(map(placed.is_ready, inputs)) else placed.run
            takes_values = traced.feeds == list(range(len(values)))
            self._routes[key] = _Route(
                placed,
                run,
                placed.presenter(gives_numpy),
                captured_key,
                rivals,
                takes_values,
                traced.watches.is_empty and not rivals,
            )

    def _prepare(self, args: tuple[Any, ...], keywords: dict[str, Any], device: DeviceLike) -> _Call:
        every, structure = trees.flatten((args, keywords))
        names = leaf_names(self._function, structure)
        signature = structure, *map(_signature_of, every, names)
        dynamic = [leaf for leaf in every if is_dynamic(leaf)]
        clusters: tuple[aliases.Cluster, ...] = ()
        leaves: list[Any] = []
        written: set[int] = set()
        while True:  # what is written, and what is captured, is known only from a trace
            variant, leaves = self._variant((signature, clusters), dynamic, args, keywords, leaves)
            traced = variant.traced
            values = [view_of(leaf, "an argument") if is_array(leaf) else leaf for leaf in leaves]
            written.update(() if clusters else traced.written)
            if clusters or not (clusters := aliases.clusters(values, written)):
                break
        for at in written:
            if not views.is_writable(values[at]) or views.is_broadcast(values[at]):
                what = f"`{traced.names[at]}`" if at < traced.arity else "a captured array"
                why = f"`{self._name}` writes to {what}, which is read-only or a broadcast view"
                raise LaunchError(why, caller_span(), "pass a copy, such as np.array(array)")
        places: dict[str, str] = {}
        for leaf, value, name in zip(leaves, values, traced.names, strict=True):
            if is_array(leaf) and (place := place_of(leaf, value)):
                places.setdefault(place, name)
        chosen = devices.choose(device, places)
        if (placed := variant.placed.get((chosen, self._fused))) is None:
            placed = variant.placed[chosen, self._fused] = Placed(traced, chosen, self._fused)
        gives_numpy = not _recorder() and all(
            isinstance(each, np.ndarray) for each in leaves if is_array(each)
        )
        return _Call(placed, leaves, values, gives_numpy)

    def _variant(
        self, key: Any, dynamic: list[Any], args: Any, keywords: dict[str, Any], earlier: list[Any]
    ) -> tuple[_Variant, list[Any]]:
        for variant in self._variants.get(key, ()):
            traced, captured = variant.traced, variant.traced.captured()
            if captured is not None:
                leaves = dynamic + captured
                if not traced.depends_on_layout or traced.layouts == list(map(layout_of, leaves)):
                    return variant, leaves
        variant = _Variant(Traced(self._function, args, keywords, key[1], earlier))
        if len(self._variants) >= _MOST_SIGNATURES:
            self._variants.clear()
        self._release_temporaries()
        self._warn_of_retracing(key in self._variants)
        self._variants[key] = [variant, *self._variants.get(key, ())][:_MOST_VARIANTS]
        return variant, dynamic + variant.traced.watches.arrays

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
        if self._warns and self._traces == TRACES_BEFORE_WARNING:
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
        placed, _, values, _ = self._prepare(args, keywords, self._device_among(keywords))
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


def _still_fits(route: _Route, leaves: list[Any], values: list[Any]) -> bool:
    """Adds the captured arrays to `leaves` and `values`."""
    captured = route.placed.traced.watches.read()
    if captured is None:
        return False
    if captured:
        key: list[Any] = []
        if not _summarize(captured, key, leaves, values) or key != route.captured_key:
            return False
    for a, b in route.rivals:
        if _may_share(values[a], values[b]) and views.overlap(values[a], values[b]):
            return False
    return True


def _signature_of(leaf: Any, name: str) -> Any:
    if isinstance(leaf, ArrayLike):
        lift(leaf).require_alive()
    if isinstance(leaf, Iteration):
        leaf._require_recording()
    if is_dynamic(leaf):
        return form_of(leaf, f"argument `{name}`")
    if isinstance(leaf, complex) or (hasattr(type(leaf), "__array__") and not isinstance(leaf, np.generic)):
        fix = "pass `.real` and `.imag`" if isinstance(leaf, complex) else "convert it with np.asarray"
        raise LaunchError(f"argument `{name}` is a `{type(leaf).__name__}`", caller_span(), fix)
    return leaf if type(leaf) is ConstArg else ConstArg(leaf)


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
