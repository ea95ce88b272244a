"""What the runtime must know while launches are captured, as for a plan, instead of being run."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn

from numpy.lib.mixins import NDArrayOperatorsMixin

from samebits.context import context_variable
from samebits.errors import LaunchError
from samebits.source import caller_span

if TYPE_CHECKING:
    from samebits.runtime.replay.capture import Capture


class Iteration(NDArrayOperatorsMixin):
    """`plan.iteration`: a kernel argument that is the number of the run."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        why = "`plan.iteration` has no value until the plan runs"
        fix = "pass it to a kernel while its plan is being recorded, and compute with it there"
        raise LaunchError(why, caller_span(), fix)

    __array_ufunc__ = __bool__ = __index__ = __float__ = __array__ = _refuse
    __hash__ = object.__hash__

    def _require_recording(self) -> None:
        recorder = RECORDER.get()
        if recorder is None or recorder.iteration is not self:
            self._refuse()


RECORDER: ContextVar[Capture | None] = context_variable("samebits recorder", default=None)


def guard_recording(is_current: Callable[[], bool], what: str) -> None:
    """If a plan is being recorded, make it refuse to run while `is_current()` is false.

    `what` completes the error "... has changed since the plan was recorded". Equal checks are asked once.
    """
    if recorder := RECORDER.get():
        recorder.guard(is_current, what)
