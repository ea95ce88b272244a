"""Guard the signs of the zeros that Dynamo has made constants of a graph. Its own guards use `==`."""

from __future__ import annotations

from typing import Any

from torch._dynamo.guards import GuardBuilder, install_guard
from torch._guards import Guard, TracingContext

from samebits.torch.layouts import leaves


def guard_signs() -> None:
    """Call this while Dynamo compiles."""
    by_value = GuardBuilder.CONSTANT_MATCH, GuardBuilder.EQUALS_MATCH
    guards = TracingContext.get().guards_context.dynamo_guards
    sources = [each.originating_source for each in guards if each.inner_create_fn() in by_value]
    install_guard(*(source.make_guard(_signs_match) for source in sources))


def _signs_match(builder: Any, guard: Guard) -> None:
    value = builder.get(guard)
    if any(type(each) is float and each == 0 for each in leaves(value)):
        code = [f"repr({builder.arg_ref(guard)}) == {repr(value)!r}"]
        builder.add_python_lambda_leaf_guard_to_root(code, code)
