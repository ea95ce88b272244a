"""Record what eager code would do for one of Dynamo's graphs, forward and backward, with symbolic sizes.

The graph runs on fake tensors, under the same autograd and the same definitions as eager code, so the steps
are those that `sb.torch.reproducible` would see. AOTAutograd's are not: it has decompositions of its own,
gives zeros where eager code has no gradient, and sums an input's gradients before others join them.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from samebits.torch.graphs.interpreter import GraphInterpreter
from samebits.torch.graphs.recorder import (
    Recorder,
)
from samebits.torch.graphs.steps import Part, Step, Unrecordable, needed_for
from samebits.torch.layouts import (
    Layout,
)


class Output(NamedTuple):
    part: Part
    tangent: Part | None  # for one that is differentiable
    is_view: bool


class Recording(NamedTuple):
    """`inputs` has a `Part`, a `Symbolic` or None for each argument.

    `returned` has a number, an `Output`, or the `Part` of an argument that is returned as it is. `terms` are
    the addends of the arguments' gradients, each with its argument's position, in the order of their sum.
    `zeros` are the buffers of float arguments that must be +0.0, which Dynamo's guards cannot tell from -0.0.
    """

    inputs: list[Any]
    constants: dict[int, Tensor]
    layouts: list[Layout]  # of the buffers
    forward: list[Step]
    returned: list[Any]
    backward: list[Step]
    terms: list[tuple[int, Part]]
    zeros: set[int]


def record(module: torch.fx.GraphModule, arguments: Sequence[Any]) -> Recording:
    """Call this while Dynamo compiles, which then guards all that the recording assumes about sizes."""
    examples = [node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder")]
    fake_mode = torch._guards.TracingContext.get().fake_mode
    with _disable_current_modes(), _state_kept(), fake_mode:
        recorder = Recorder()
        given = [recorder.argument(*pair) for pair in zip(examples, arguments, strict=True)]
        inputs = list(map(recorder.described, given))
        with recorder:
            made = GraphInterpreter(module).run(*given)
        forward = recorder.take_steps()
        for example, each in zip(examples, given, strict=True):
            if isinstance(each, Tensor) and each.grad_fn is not None:
                raise Unrecordable("an argument is changed in place, and that is part of a gradient")
            if isinstance(each, Tensor) and each.dim() != example.dim():
                raise Unrecordable("an argument's shape is changed in place")
        tensors = {id(each): each for each in made if isinstance(each, Tensor)}
        for each in given:
            tensors.pop(id(each), None)
        roots = [each for each in tensors.values() if each.grad_fn is not None]
        tangents = {id(each): recorder.tangent(each) for each in roots}
        if any(each.requires_grad and each.is_leaf and not each._is_view() for each in tensors.values()):
            raise Unrecordable("the graph makes a leaf that requires a gradient")
        outputs = {
            key: Output(recorder.described(each), recorder.described(tangents.get(key)), each._is_view())
            for key, each in tensors.items()
        }
        if any(each.tangent and each.part.buffer in recorder.given for each in outputs.values()):
            raise Unrecordable("autograd would refuse a later store into a view of an argument")
        returned = [outputs.get(id(each)) or recorder.described(each) for each in made]
        lasting = recorder.given | {each.part.buffer for each in outputs.values()}
        with recorder:
            found = _gradient_terms(roots, list(tangents.values()), given)
        terms = [(position, recorder.described(term)) for position, term in found]
        forward, backward = recorder.with_repeated_draws(forward, recorder.take_steps())
    if any(part.buffer in lasting for step in backward for part in step.written):
        raise Unrecordable("the backward pass stores into an argument or a result")
    backward = needed_for(backward, [part for _, part in terms])
    constants, layouts = recorder.constants, recorder.layouts
    return Recording(inputs, constants, layouts, forward, returned, backward, terms, recorder.zeros)


@contextmanager
def _state_kept() -> Iterator[None]:
    """A graph may set PyTorch's modes, which its steps would not repeat."""

    def modes() -> list[Any]:
        kinds = "cpu", "cuda"
        return [torch.is_grad_enabled(), *map(torch.is_autocast_enabled, kinds)]

    before, random_state = modes(), torch.default_generator.get_state()
    try:
        yield
        if modes() != before:
            raise Unrecordable("the graph leaves PyTorch in another mode")
    finally:
        torch.default_generator.set_state(random_state)
        torch.set_grad_enabled(before[0])
        torch.set_autocast_enabled("cpu", before[1])
        torch.set_autocast_enabled("cuda", before[2])


def _gradient_terms(
    roots: list[Tensor], tangents: list[Tensor], given: list[Any]
) -> list[tuple[int, Tensor]]:
    """Run the backward pass, and note each gradient that a node sends to an argument."""
    positions = {id(each): at for at, each in enumerate(given) if getattr(each, "requires_grad", False)}
    terms: list[tuple[int, Tensor]] = []

    def note(edges: list[tuple[int, int]], gradients: Sequence[Any], _: Any) -> None:
        terms.extend((at, gradients[edge]) for edge, at in edges if gradients[edge] is not None)

    seen = {each.grad_fn for each in roots}
    waiting = list(seen)
    while waiting:
        node = waiting.pop()
        following = [each for each, _ in node.next_functions]
        edges = [
            (edge, positions.get(id(each.variable), -1))
            for edge, each in enumerate(following)
            if type(each).__name__ == "AccumulateGrad"
        ]
        if edges:
            node.register_hook(functools.partial(note, edges))
        waiting += (new := {each for each in following if each is not None} - seen)
        seen |= new
    if roots:
        with torch._C._DisableAutocast():
            torch.autograd.grad(roots, [given[at] for at in positions.values()], tangents, allow_unused=True)
    if any(at < 0 for at, _ in terms):
        raise Unrecordable("a gradient goes to a tensor that is no argument")
    return terms
