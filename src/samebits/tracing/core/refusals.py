"""The errors of tracing. Each is on the user's line."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from types import CodeType
from typing import Any, Self

from numpy.linalg import LinAlgError

from samebits.errors import BoundsError, CompileError, Error, LaunchError
from samebits.errors import LaunchValueError as LaunchValueError
from samebits.source import Span, caller_span

_AS_IN_NUMPY = "check the shapes, axes and types on this line; the function must also run without sb.jit"


class CompileValueError(CompileError, ValueError):
    pass


class CompileTypeError(CompileError, TypeError):
    pass


class CompileOverflowError(CompileError, OverflowError):
    pass


class CompileLinAlgError(CompileError, LinAlgError):
    pass


class LaunchLinAlgError(LaunchError, LinAlgError):
    pass


class LaunchOverflowError(LaunchError, OverflowError):
    pass


class LaunchZeroDivisionError(LaunchError, ZeroDivisionError):
    pass


class UnknownValueError(CompileError):
    """Python needs a value that is traced. It would not be, but for the `culprits`: see `hints.py`."""

    culprits: frozenset[Hashable] = frozenset()

    def blaming(self, culprits: frozenset[Hashable]) -> Self:
        self.culprits = self.culprits or culprits
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return CompileError, (self.why, self.where, self.fix, self.notes)


class MismatchError(UnknownValueError):
    """Two paths bring values to one place that cannot be joined."""

    variable = ""  # the label of the one that holds them

    def __init__(
        self, label: str, problem: str, fix: str = "give it one type, dtype and number of axes on all paths"
    ) -> None:
        super().__init__(f"{label} {problem}", caller_span(), fix)

    def between(self, variable: str, lines: Sequence[Span | None]) -> Self:
        """`lines` say where each path set it."""
        self.variable = self.variable or variable
        self.notes = self.notes or tuple(("it is set here", line) for line in dict.fromkeys(lines) if line)
        return self

    def on_reading(self) -> MismatchError:
        error = MismatchError(self.why, "", self.fix).blaming(self.culprits)
        error.why, error.notes = self.why, (*self.notes, ("the paths part here", self.where or caller_span()))
        error.variable = self.variable
        return error


class Raised(BaseException):
    """An exception that Python would raise here too. Traced code can catch this, and nothing else.

    `reworded` is what the caller gets instead, if a rule raised it. `frames` are those that it has left.
    """

    def __init__(self, error: BaseException, reworded: Error | None = None) -> None:
        self.error, self.reworded = error, reworded
        self.frames: list[tuple[CodeType, int]] = []
        self.is_catchable = True


_COUNTERPARTS: dict[type[Exception], type[Error]] = {
    LinAlgError: CompileLinAlgError,
    ValueError: CompileValueError,
    IndexError: BoundsError,
    TypeError: CompileTypeError,
    OverflowError: CompileOverflowError,
}


def refusal(why: str, fix: str) -> CompileError:
    return CompileError(why, caller_span(), fix)


def unsupported(what: str, fix: str = "") -> CompileError:
    fix = fix or "do it outside the jitted function, or write it with the functions listed in docs/numpy.md"
    return refusal(f"{what} is not supported in traced code", fix)


def too_many_operations(most: int, obstacle: Error | None) -> CompileError:
    """`obstacle` is what kept the last unrolled loop from being compiled."""
    why = f"the function takes more than {most:,} array operations, the limit of one trace"
    if obstacle is None:
        return refusal(why, "loop over a range or an array, which is compiled once, or call it once per step")
    notes = [(f"a loop is unrolled because {obstacle.why}", obstacle.where or caller_span())]
    return CompileError(why, caller_span(), obstacle.fix, notes)


def float_errors_refused() -> CompileError:
    why = "NumPy is set to raise for floating-point errors, and compiled code cannot detect those"
    return refusal(why, 'use `with np.errstate(all="ignore"):` around the call, and test with np.isfinite')


def reworded(error: Exception) -> Error | None:
    """Rules raise what NumPy would. Give such an error as ours, on the user's line."""
    if isinstance(error, Error):
        return None
    if isinstance(error.__cause__, Error):  # NumPy wraps what a conversion raised
        return error.__cause__
    kind = next((ours for theirs, ours in _COUNTERPARTS.items() if isinstance(error, theirs)), None)
    return None if kind is None else kind(str(error), caller_span(), _AS_IN_NUMPY)
