"""Run one of Dynamo's graphs as the Python code that it came from would run."""

from __future__ import annotations

import re
from typing import Any

import torch
from torch.utils.checkpoint import checkpoint

from samebits.errors import Error
from samebits.source import Span, is_pytorchs_file

_PLACE = re.compile(r'File "(.+)", line (\d+)')


class GraphInterpreter(torch.fx.Interpreter):
    def __init__(self, module: torch.fx.GraphModule) -> None:
        super().__init__(module)
        self.extra_traceback = False

    def run_node(self, node: torch.fx.Node) -> Any:
        try:
            return super().run_node(node)
        except Error as error:
            places = [
                each for each in _PLACE.findall(node.stack_trace or "") if not is_pytorchs_file(each[0])
            ]
            error.where = Span(places[-1][0], int(places[-1][1])) if places else error.where
            raise

    def call_function(self, target: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if getattr(target, "__name__", "") != "tag_activation_checkpoint":
            return target(*args, **keywords)
        # This one would not keep the random state, which it leaves to AOTAutograd.
        body, *operands = args
        if keywords.get("use_reentrant") is not False:
            return checkpoint(lambda *given: GraphInterpreter(body).run(*given), *operands, **keywords)
        # Dynamo has made operands of a layer's buffers. Saved as such, they could not be stored into.
        stored = _stored_into(body)
        saved = {at: each for at, each in enumerate(operands) if at not in stored}
        captured = {at: operands[at] for at in stored}

        def run(*given: Any) -> Any:
            both = captured | dict(zip(positions, given, strict=True))
            return GraphInterpreter(body).run(*(both[at] for at in sorted(both)))

        positions = list(saved)
        return checkpoint(run, *saved.values(), **keywords)


def _stored_into(module: torch.fx.GraphModule) -> list[int]:
    """The positions of the arguments whose examples were changed in place while Dynamo traced."""
    examples = (node.meta.get("example_value") for node in module.graph.find_nodes(op="placeholder"))
    return [at for at, each in enumerate(examples) if isinstance(each, torch.Tensor) and each._version]
