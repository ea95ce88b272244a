"""An exception that a run makes, since only that can tell its values, or which of several it is."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from samebits.tracing.core.refusals import Raised
from samebits.tracing.core.state import builder, current
from samebits.tracing.core.tracer import WEAK, Tracer, lift
from samebits.tracing.core.unions import any_of
from samebits.tracing.python.state.values import Deferred, number_of_choice


@dataclass(frozen=True)
class OneOf:
    """The function of its `Deferred`. It takes what makes the exception, and its class as a choice."""

    kinds: frozenset[type]

    def __call__(self, make: Callable[[], BaseException], number: int) -> BaseException:
        return make()


class Pending(BaseException):
    """Holds that `Deferred` where Python needs a real exception, as in another's `__cause__`."""


def pending(kinds: Iterable[type], maker: Deferred, number: Any) -> Deferred:
    every = frozenset(kinds)
    base = next(base for base in next(iter(every)).__mro__ if all(issubclass(each, base) for each in every))
    return Deferred(base, OneOf(every), maker, number)


def kinds_of(value: Any) -> frozenset[type]:
    """The classes that it may be of. There are none unless it is such an exception."""
    return value.function.kinds if type(value) is Deferred and type(value.function) is OneOf else frozenset()


def is_instance(error: Deferred, kind: type) -> Any:
    """A bool, which is traced if only some of its classes are of that kind."""
    b, fitting = builder(), [each for each in kinds_of(error) if issubclass(each, kind)]
    if len(fitting) in (0, len(kinds_of(error))):
        return bool(fitting)
    numbers = sorted(map(number_of_choice, fitting))
    return Tracer(any_of(b.op("eq", lift(error.args[1]).node, each) for each in numbers), WEAK)


def real(error: Any) -> Any:
    return Pending(error) if kinds_of(error) else error


def seen(error: BaseException) -> Any:
    """As traced code has it."""
    return error.args[0] if type(error) is Pending else error


def raised(error: Any) -> Raised:
    """For raising it, perhaps once more."""
    return current().caught.get(id(error)) or Raised(real(error))


def class_of(error: Any) -> Any:
    kinds = kinds_of(error) or {type(error)}
    return next(iter(kinds)) if len(kinds) == 1 else Deferred(type, type, error)
