"""Fit a recorded backward pass to the outputs that have a gradient.

Eager autograd skips what has none, and then a parameter has none either. Zeros would not do: an optimiser
decays a parameter whose gradient is zero, and adding one changes the sign of another.
"""

from __future__ import annotations

from collections.abc import Collection

from samebits.torch.graphs.recording import Output, Recording
from samebits.torch.graphs.steps import Part, Step, needed_for
from samebits.torch.layouts import torch_device
from samebits.torch.lowerings.table import aten


def backward_without(recording: Recording, absent: Collection[int]) -> tuple[list[Step], list[Part | None]]:
    """The steps and the terms, if the tangents in these buffers are absent."""
    tangents = {each.tangent.buffer for each in recording.returned if type(each) is Output and each.tangent}
    missing, present = set(absent), tangents - set(absent)
    devices = {part.buffer: step.ordinal for step in recording.backward for part in step.operands}
    steps = []
    for step in recording.backward:
        used = {part.buffer for part in step.operands}
        made = {part.buffer for part in (*step.new, *step.written)}
        if used & missing and not used & present:
            missing |= made
            continue
        if used & missing and step.op is aten.add.Tensor and not step.keywords:
            (other,) = (part for part in step.operands if part.buffer not in missing)
            if other.layout.dtype == step.results.layout.dtype:
                step, used = step._replace(op=aten.clone.default, args=[other]), {other.buffer}
        for buffer in sorted(used & missing):  # as a node with several results does for those without one
            steps.append(_zeros(Part(buffer, recording.layouts[buffer]), devices[buffer]))
        if used & present:
            missing -= made
            present |= made
        steps.append(step)
    terms = [None if part.buffer in missing else part for _, part in recording.terms]
    return needed_for(_made_once(steps), list(filter(None, terms))), terms


def _zeros(part: Part, ordinal: int) -> Step:
    keywords = {"dtype": part.layout.dtype, "device": torch_device(ordinal)}
    return Step(aten.zeros.default, [list(part.layout.shape)], keywords, part, (), ordinal, True)


def _made_once(steps: list[Step]) -> list[Step]:
    made: set[int] = set()
    kept = []
    for step in steps:
        if not made & (new := {part.buffer for part in step.new}):
            kept.append(step)
        made |= new
    return kept
