"""Turn a launch's first fault into an error, in the same words on every device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from samebits.backends.protocol import ArrayLayout, Layout, Origin
from samebits.errors import BoundsError, Error, LaunchError
from samebits.ir import nodes
from samebits.ir.nodes import Program
from samebits.source import Span, is_built_in


class FailedAssert(NamedTuple):
    """What the `explain` of a failed `Assert` is given."""

    operands: tuple[int, ...]  # the values of the assert's `args`
    thread: tuple[int, ...]  # the global id
    layouts: Sequence[Layout]  # of the launch's arguments
    origin: Origin


def span_of_origin(origin: Origin) -> Span:
    code, offset = origin
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return Span(code.co_filename, next(lines, None) or code.co_firstlineno)


def _with_wrapping(fix: str, index: Sequence[int]) -> str:
    if any(position < 0 for position in index):
        return f"only a negative literal, as in a[-1], counts from the end: use `% n` to wrap, or {fix}"
    return fix


def fault_error(
    program: Program,
    layouts: Sequence[Layout],
    origin: Origin,
    site: nodes.Access | nodes.Assert,
    thread: Sequence[int],
    operands: Sequence[int],
) -> Error:
    """`thread` is the global id; `operands` are an access's index, or the values of an assert's `args`."""
    who = f"thread {thread[0] if len(thread) == 1 else tuple(thread)} of kernel `{program.name}`"
    notes = [("launched here", span_of_origin(origin))]
    if isinstance(site, nodes.Assert) and site.indexed:
        (position, length), name = operands, site.indexed.name
        whole = f"{site.message} of {name if ' ' in name else f'`{name}`'}"
        why = f"{who} used the index {position} on {whole}, which has length {length}"
        return BoundsError(why, site.span, _with_wrapping("test the index first", [position]), notes)
    if isinstance(site, nodes.Assert):
        if site.explain:
            return site.explain(FailedAssert(tuple(operands), tuple(thread), layouts, origin))
        if site.span and is_built_in(site.span):  # such a message reads "why; fix: how"
            why, _, fix = site.message.rpartition("` failed: ")[2].partition("; fix: ")
            return LaunchError(why, span_of_origin(origin), fix)
        fix = "pass arguments for which this holds, or correct the kernel"
        return LaunchError(f"{who}: {site.message}", site.span, fix, notes)

    buffer = site.buffer
    layout = dict(zip(program.parameters, layouts, strict=True)).get(buffer)
    shape = layout.shape if isinstance(layout, ArrayLayout) else buffer.fixed_shape
    index, shape = operands[buffer.users_axes], shape[buffer.users_axes]
    verb = {nodes.Load: "read", nodes.Store: "wrote"}.get(type(site), "made an atomic access to")
    element = f"{buffer.name}[{', '.join(map(str, index))}]"
    fix = 'test the index first or launch fewer threads; for ghost cells, use @sb.kernel(bounds="zero")'
    if program.span and is_built_in(program.span):  # the user wrote a helper, and launched nothing
        fix = "test the index first"
    why = f"{who} {verb} {element}, but `{buffer.name}` has shape {shape}"
    error = BoundsError(why, site.span, _with_wrapping(fix, index), notes)
    if site.span and program.span and is_built_in(site.span) and is_built_in(program.span):
        # A primitive's kernel and its names mean nothing to the user, whose data held the index.
        why = f"the index {list(index)} is out of range for the shape {shape}"
        error = BoundsError(
            why, span_of_origin(origin), "pass indices that are at least 0 and below the size"
        )
    return error
