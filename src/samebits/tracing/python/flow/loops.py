"""Decide, turn by turn, whether a Python loop is kept as a loop of the tape or is unrolled.

Neither changes a bit. A loop is kept unless it is very short, or Python itself must run it. If only its first
turns are unlike the others, as when a variable starts as None, those are peeled off.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

from samebits.errors import Error
from samebits.source import INTERPRETED, caller_span
from samebits.tape.ir.symbolic import Symbolic, at_most
from samebits.tracing.core.refusals import MismatchError, Raised, UnknownValueError, too_many_operations
from samebits.tracing.core.state import MAX_OPERATIONS, TraceScope, builder, current
from samebits.tracing.python.flow.counting import Counted
from samebits.tracing.python.flow.graph import PythonLoop
from samebits.tracing.python.flow.keeping import KeptLoop, NotYetError
from samebits.tracing.python.flow.paths import Followed, Path, Paths

_MOST_SHORT_TURNS = 8  # of a nest of loops that is unrolled without a try
_MOST_PEELED = 2
_CAUTIOUS = "Python must see its values"
_MOST_GUARDED_TURNS = 64  # of an unrolled `while`, each under a run-time condition


@dataclass
class Activation:
    """One execution of a loop."""

    scope: TraceScope
    turns: int = 0
    next_try: float = 1  # the turn at which to try to keep the rest
    peeled: int = 0
    mismatch: Error | None = None  # the first that made it peel a turn
    copies: int = 1  # how many of its body a short loop makes
    left: int | None = None  # the most turns that a kept loop has left over
    obstacle: Error | None = None  # what keeps it from being kept
    operations: int = 0  # the trace's, when the last turn began
    has_item: bool = False  # a branch has just shown that


def begin_turn(frame: Followed, loop: PythonLoop, run: Activation, path: Path, iterator: Any) -> Paths | None:
    """The paths after the loop, if the rest of it is kept. `iterator` is None for a `while`."""
    trace, site = current(), frame.site_of(loop)
    run.turns += 1
    if run.obstacle:
        _watch(frame, loop, run, iterator)
    if run.turns < run.next_try:
        return None
    if reason := _reason_to_unroll(frame, loop, run, iterator):
        _unroll(frame, loop, run, reason)
        return None
    kept = KeptLoop(frame, loop, path, iterator, run.turns if trace.scope is run.scope else 0)
    try:
        paths, run.left = kept.write(may_peel=run.peeled < _MOST_PEELED)
    except NotYetError as later:
        run.next_try = run.turns + later.turns
        trace.loops.setdefault(frame.span_of(loop), later.why)
        return None
    except (Raised, Error) as failure:
        error = failure.reworded if isinstance(failure, Raised) else failure
        if type(error) is UnknownValueError and site not in error.culprits:
            raise
        if (error is None or isinstance(error, MismatchError)) and run.peeled < _MOST_PEELED:
            run.peeled, run.next_try, run.mismatch = run.peeled + 1, run.turns + 1, run.mismatch or error
            return None
        if error := (run.mismatch or error) if isinstance(error, MismatchError) else error:
            trace.hints.unrolled[site] = error
        _unroll(frame, loop, run, error or "its first turns raise")
        return None
    trace.loops[frame.span_of(loop)] = ""
    run.next_try = float("inf")
    return paths


def _reason_to_unroll(frame: Followed, loop: PythonLoop, run: Activation, iterator: Any) -> Error | str:
    hints = current().hints
    if frame.graph.has_in(loop, "yield") and not frame.consume:
        return "a generator takes one turn at a time"
    if iterator is not None and type(iterator) is not Counted:
        return "Python must give its items"
    if frame.site_of(loop) in hints.unrolled:
        return hints.unrolled[frame.site_of(loop)]
    if iterator is None:
        return _CAUTIOUS if hints.is_cautious and current().scope is run.scope else ""
    if type(turns := iterator.remaining) is Symbolic:
        return ""
    if hints.is_cautious:
        return _CAUTIOUS
    copies = prod(each.copies for outer in INTERPRETED.get() for each in outer.running())
    if turns <= 1 or turns * copies <= _MOST_SHORT_TURNS:
        run.copies = max(turns, 1)
        return "it is short"
    return ""


def _unroll(frame: Followed, loop: PythonLoop, run: Activation, reason: Error | str) -> None:
    run.next_try = run.turns + 1 if reason is _CAUTIOUS else float("inf")
    if isinstance(reason, Error):
        run.obstacle, reason = reason, reason.why + (f" (line {reason.where.line})" if reason.where else "")
    current().loops.setdefault(frame.span_of(loop), reason)


def _watch(frame: Followed, loop: PythonLoop, run: Activation, iterator: Any) -> None:
    """Give up on an unrolled loop as soon as it is sure to outgrow the trace."""
    assert run.obstacle
    trace = current()
    latest, run.operations = trace.operations - run.operations, trace.operations
    if iterator is None and trace.scope is not run.scope and run.turns > _MOST_GUARDED_TURNS:
        trace.hints.unbounded.add(frame.site_of(loop))
        raise run.obstacle
    if type(iterator) is Counted and run.turns > _MOST_PEELED + 3 and not frame.graph.has_early_exit(loop):
        if at_most(MAX_OPERATIONS, latest * iterator.remaining):
            trace.hints.is_bold = False  # a cautious trace would unroll it too
            raise too_many_operations(MAX_OPERATIONS, run.obstacle)


def has_item(run: Activation, iterator: Counted) -> Any:
    """A bool, or the node that tells."""
    if run.has_item:
        run.has_item = False
        return True
    if run.left is not None:
        if not run.left:
            return False
        run.left -= 1
    if (answer := at_most(1, iterator.remaining)) is not None:
        return answer
    node = builder().op("lt", 0, builder().integer(iterator.remaining))
    if run.left is None and run.next_try == float("inf"):
        why = "Python must run this loop turn by turn, but the number of turns depends on traced data"
        cause = run.obstacle or Error(why, None, "loop over a range or an array, or pass the count as an int")
        raise UnknownValueError(cause.why, cause.where or caller_span(), cause.fix).blaming(
            current().culprits_of(node)
        )
    run.has_item = True
    return node
