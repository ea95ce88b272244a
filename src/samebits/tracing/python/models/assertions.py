"""pytest rewrites each `assert` in a test file to explain itself. Traced, it keeps only its own message."""

from __future__ import annotations

from typing import Any

from samebits.tracing.python.models.calls import call, model_named
from samebits.tracing.python.models.stdlib import text

_MODULE = "_pytest.assertion.rewrite."


def is_temporary(variable: str) -> bool:
    """Whether it holds a part of the test for the explanation, which reads it whether it is set or not."""
    return variable.startswith("@py_")


@model_named(
    *(
        _MODULE + name
        for name in ("_saferepr", "_call_reprcompare", "_format_boolop", "_should_repr_global_name")
    )
)
def _unexplained(function: Any, *args: Any) -> str:
    return ""


model_named(_MODULE + "_format_assertmsg")(lambda function, message: call(str, message))
model_named(_MODULE + "_format_explanation")(lambda function, whole: text.made_by(_message_in, whole))


def _message_in(explanation: str) -> str:
    return explanation.rpartition("\n>assert ")[0]
