"""A plan as text, and as a Graphviz graph."""

from __future__ import annotations

import json
from collections.abc import Sequence

from samebits.plans.recording import RecordedCall
from samebits.runtime.replay.hazards import hazards_between
from samebits.source import counted, printable


def as_text(
    setting: str, calls: Sequence[RecordedCall], predecessors: Sequence[Sequence[int]], phases: Sequence[int]
) -> str:
    count = max(phases, default=-1) + 1
    rows = [f"{counted(len(calls), 'call')} in {counted(count, 'phase')} {setting}"]
    phase = -1
    for number in sorted(range(len(calls)), key=phases.__getitem__):
        if phases[number] != phase:
            rows.append(f"phase {(phase := phases[number])}")
        rows.append(f"  {number}: {calls[number].name}, line {calls[number].span.line}")
        for earlier in predecessors[number]:
            rows.append(f"       after {earlier}: {', '.join(_reasons(calls[earlier], calls[number]))}")
    return "\n".join(map(printable, rows))


def as_dot(calls: Sequence[RecordedCall], predecessors: Sequence[Sequence[int]]) -> str:
    rows = ["digraph plan {", "  node [shape=box];"]
    for number, call in enumerate(calls):
        rows.append(f"  {number} [label={_quoted([f'{number}: {call.name}'])}];")
        for earlier in predecessors[number]:
            rows.append(f"  {earlier} -> {number} [label={_quoted(_reasons(calls[earlier], call))}];")
    return "\n".join([*rows, "}"])


def _reasons(earlier: RecordedCall, later: RecordedCall) -> list[str]:
    return [f"{kind} on {name}" for kind, name in hazards_between(earlier.launches, later.launches)]


def _quoted(lines: list[str]) -> str:
    return json.dumps("\n".join(map(printable, lines)), ensure_ascii=False)
