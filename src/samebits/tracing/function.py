"""`sb.jit`: the function that users call. `variants` finds or makes a call's trace; `running` runs it."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import MethodType
from typing import Any, cast, overload

import numpy as np

from samebits.backends.protocol import Origin
from samebits.errors import CompileError
from samebits.frontend.python.definitions import Func
from samebits.locking import cached_property
from samebits.runtime.devices import DeviceLike
from samebits.runtime.kernel import Kernel
from samebits.runtime.recorder import RECORDER
from samebits.source import caller_frame, caller_span
from samebits.tracing.core.refusals import float_errors_refused
from samebits.tracing.core.state import CURRENT, current
from samebits.tracing.python.locks import Held
from samebits.tracing.python.models.calls import caller, model
from samebits.tracing.running import DOES_NOT_HOLD, WarmCall
from samebits.tracing.traced import enter
from samebits.tracing.variants import Variants

_tracing, _recorder = CURRENT.get, RECORDER.get
_float_errors = np._core.umath._extobj_contextvar.get  # type: ignore[attr-defined]  # `np.geterr` takes 1 us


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
        self._variants = Variants(function, self._name, native)
        self._options: tuple[Any, ...] = device, fused  # of a call with no keywords
        self._quiet: Any = None  # NumPy's error settings, as last found to raise nothing

    @cached_property
    def _takes_device(self) -> bool:
        try:
            return "device" in inspect.signature(self._function).parameters
        except ValueError:
            return False

    @cached_property
    def unfused(self) -> Jit:
        """The same function, run one operation at a time. It gives the same bits."""
        unfused = Jit(self._function, self._device, native=self._is_native, fused=False)
        unfused._variants = self._variants
        return unfused

    def _device_among(self, keywords: dict[str, Any]) -> DeviceLike:
        if "device" in keywords and not self._takes_device:
            return keywords.pop("device") or self._device
        return self._device

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if self._is_native:
            frame = caller_frame()
        else:
            frame = sys._getframe(1)
            if _float_errors() is not self._quiet and _tracing() is None:
                self._require_quiet()
        return self._call(args, (frame.f_code, frame.f_lasti), keywords)

    def _call(self, args: tuple[Any, ...], origin: Origin, keywords: dict[str, Any] | None = None) -> Any:
        given, options = args, self._options
        if keywords:
            device = self._device_among(keywords)
            given, options = (*args, *keywords.values()), (device, self._fused, *keywords)
        if (trace := _tracing()) is not None:
            trace.step()
            return enter(as_traced(self, self._function), self._is_native, *args, **keywords or {})
        warm_calls = self._variants.warm_calls
        key, values, leaves, objects = warm_calls.latest(given, options) or warm_calls.summarize(
            given, options
        )
        if _recorder():
            key = None
        for warm in warm_calls.get(key, ()):
            if (result := warm.run(values, leaves, objects, origin)) is not DOES_NOT_HOLD:
                return result
        with Held() as held:
            call = self._variants.bind(args, keywords or {}, options[0], self._fused, held)
            results = call.run(origin, self._name)
            self._variants.remember(warm_calls, key, call)
            return call.placed.present(results, call.leaves, call.reached, call.gives_numpy)

    def _warm_call(self, *args: Any) -> WarmCall | None:
        """What the latest call like this one ran, if it may be repeated."""
        warm_calls = self._variants.warm_calls
        key, *_ = warm_calls.summarize(args, self._options)
        return next(iter(warm_calls.get(key, ())), None)

    def _require_quiet(self) -> None:
        if any(mode in ("raise", "call", "log") for mode in np.geterr().values()):
            raise float_errors_refused()
        self._quiet = _float_errors()

    def explain(self, /, *args: Any, **keywords: Any) -> Explanation:
        """Print the tape of this call, its kernels and how its loops run. Nothing runs.

        >>> _ = sb.jit(lambda x: 2 * x + 1).explain(np.ones(8))  # doctest: +ELLIPSIS
        tape
          %0: f64[8] = input x
        ...
        kernels
        ...
        """
        explanation = self._explanation(args, keywords)
        print(explanation)
        return explanation

    def _explanation(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Explanation:
        device = self._device_among(keywords)
        with Held() as held:
            placed, _, values, *_ = self._variants.bind(args, keywords, device, self._fused, held)
        made = placed.executable(inputs := placed.staged(placed.inputs(values)))
        operations, text = len(placed.traced.tape.nodes), made.text(inputs, placed.traced.loops)
        return Explanation(made.kernels, made.programs, made.temporary_bytes, operations, text)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else _BoundJit(self, instance)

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


class _BoundJit(functools.partial[Any]):
    @property
    def __name__(self) -> str:
        return str(getattr(self.func, "__name__", "a jitted method"))

    def explain(self, /, *args: Any, **keywords: Any) -> Explanation:
        return cast(Jit, self.func).explain(*self.args, *args, **keywords)

    @property
    def unfused(self) -> _BoundJit:
        return _BoundJit(cast(Jit, self.func).unfused, *self.args)


def as_traced(wrapper: Any, function: Any) -> Any:
    """A decorator's function, as traced code sees it."""
    heap = current().heap
    return heap.pin(function) if heap.outer(heap.fixed(wrapper)) else function


caller(Jit)(Jit.__call__)
caller(Func)(
    lambda helper, /, *args, **keywords: enter(
        as_traced(helper, helper._source.function), False, *args, **keywords
    )
)
model(Jit.__get__, Func.__get__)(
    lambda function, owner, kind=None: function if owner is None else MethodType(function, owner)
)


@overload
def jit(function: Callable[..., Any], /, *, device: DeviceLike = None) -> Jit: ...
@overload
def jit(*, device: DeviceLike = None) -> Callable[[Callable[..., Any]], Jit]: ...
def jit(function: Any = None, /, *, device: DeviceLike = None) -> Any:
    """Run a NumPy function as fused kernels, with the same bits on every device.

    Its loops and branches run on the device. Arrays, floats and NumPy scalars are run-time values, and so is
    an int once it has changed. Bools and strings are part of the trace.

    >>> @sb.jit
    ... def centred(x):
    ...     return x - x.mean()
    >>> print(centred(np.array([1.0, 2.0, 6.0])))
    [-2. -1.  3.]
    """
    if function is None:
        return functools.partial(jit, device=device)
    if not callable(function) or isinstance(function, Kernel | type):
        why = f"sb.jit takes a function, not a `{type(function).__name__}`"
        raise CompileError(why, caller_span(), "decorate a function of NumPy arrays; it may launch kernels")
    return Jit(function, device)


model(jit)(jit)
