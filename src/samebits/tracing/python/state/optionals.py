"""A value that is None on some paths, as `best` is after `best = None; if ...: best = v`.

It is a `Deferred` choice between None and the value, so it can be stored, shown and returned. Under a branch
that has tested it, it is one or the other again. Any other use takes the value, after a check.
"""

from __future__ import annotations

from typing import Any

from samebits.errors import LaunchError
from samebits.tape.ir.faults import Complaint
from samebits.tape.ir.nodes import Node
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import WEAK, Tracer
from samebits.tracing.python.state.values import Deferred, is_optional, may_be_none, none_or

_ABSENT = Complaint(LaunchError, "a value here is None in this run", "test it with `is None` first")


def optional(is_none: Node, value: Any) -> Any:
    """`value` may be anything in a run where it `is_none`."""
    return narrowed(Deferred(object, none_or, Tracer(is_none, WEAK), value))


def parts_of(value: Any) -> tuple[Node, Any]:
    """The arguments of `optional`."""
    is_none, inner = value.args
    return is_none.node, inner


def narrowed(value: Any) -> Any:
    """An ordinary value, if the present path has settled which it is."""
    if not is_optional(value):
        return value
    is_none, inner = parts_of(value)
    holds = current().scope.truth_of(is_none)
    return value if holds is None else None if holds else inner


def present(value: Any, *, takes_none: bool = True) -> Any:
    """An ordinary value. A run in which it is None faults.

    If the use perhaps `takes_none`, it is better to unroll a loop, if that would tell which it is.
    """
    if not is_optional(value := narrowed(value)):
        return value
    trace, (is_none, inner) = current(), parts_of(value)
    if takes_none and trace.is_stand_in(is_none):
        raise may_be_none(value)
    trace.step()
    trace.b.check(is_none, trace.b.op("not", is_none), _ABSENT)
    trace.scope.note(is_none, False)
    return inner
