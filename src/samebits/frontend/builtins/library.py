"""How packages above the frontend add functions to the kernel language.

    library.defer(lambda: imported("samebits.numerics"))   # cheap, at import
    library.register_float(exp, "exp", math.exp, np.exp)                  # in that module

The general `x ** y` is a call of `math.pow`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from samebits.frontend.python.definitions import Func
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.promotion import as_scalar, convert, float_kind
from samebits.frontend.semantics.values import ScalarValue, Thing
from samebits.locking import COMPILER_LOCK

# Takes the emitter, then the call's arguments, which are bound to its own signature.
Lowering = Callable[..., Thing]

# By id, since not every callable can be hashed, and by whether an argument is complex.
_entries: dict[tuple[int, bool], tuple[object, Func | Lowering]] = {}
_loaders: list[Callable[[], object]] = []
_numpy_loaders: list[Callable[[], NumpyRules]] = []


def register(implementation: Func | Lowering, *functions: object, on_complex: bool = False) -> None:
    """Make a kernel's call of any of `functions` inline a helper, or run a lowering.

    One that is `on_complex` serves only the calls that have a complex argument, and goes first for those.
    """
    for function in functions:
        _entries[id(function), on_complex] = function, implementation


def register_float(helper: Func, name: str, *functions: object) -> None:
    """Like `register`, for a helper that takes all f32 or all f64. Weak arguments give a weak result.

    `name` is the one that a tape has for the function, and by which its derivative is found.
    """

    def lowering(emit: Emitter, /, *args: Thing) -> Thing:
        scalars = [as_scalar(emit, arg, f"an argument of `{helper._source.name}`") for arg in args]
        kind = float_kind(emit, scalars)
        values = [convert(emit, scalar, kind.type) for scalar in scalars]
        result = emit.call(helper, list(map(ScalarValue, values)), {})
        assert isinstance(result, ScalarValue)
        return ScalarValue(emit.as_call(name, values, [emit.cast(result.value, kind.type)])[0], kind.weak)

    register(lowering, *functions)


def defer(loader: Callable[[], object]) -> None:
    """Run `loader`, which registers functions, when a kernel first calls one that is not registered."""
    _loaders.append(loader)


class NumpyRules(Protocol):
    """What NumPy's functions mean for small arrays. The rules are those of `sb.jit`."""

    def has_rule(self, function: object) -> bool: ...

    def call(
        self, emit: Emitter, function: object, args: Sequence[Thing], keywords: Mapping[str, Thing]
    ) -> Thing: ...


def defer_numpy(loader: Callable[[], NumpyRules]) -> None:
    """`loader` runs when a kernel first needs the rules, which are slow to import."""
    _numpy_loaders.append(loader)


def numpy() -> NumpyRules:
    return _numpy_loaders[0]()


def find(function: object, *, on_complex: bool = False) -> Func | Lowering | None:
    key = id(function), on_complex
    with COMPILER_LOCK:
        while key not in _entries and _loaders:
            _loaders[0]()
            del _loaders[0]  # only now, since Ctrl-C may have ended it
    return _entries[key][1] if key in _entries else None
