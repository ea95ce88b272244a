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
        return checkpoint(lambda *given: GraphInterpreter(body).run(*given), *operands, **keywords)
