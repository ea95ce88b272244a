"""Write straight-line Python for work that every call of compiled code repeats."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from samebits.dynamo import GENERATED


class FunctionWriter:
    """Values enter the text only as numbered names, so nothing of the user's is ever parsed."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._constants: dict[str, Any] = {"__name__": __name__}
        self._names: dict[int, str] = {}
        self._variables = 0

    def constant(self, value: Any) -> str:
        if id(value) not in self._names:
            self._names[id(value)] = name = f"c{len(self._names)}"
            self._constants[name] = value
        return self._names[id(value)]

    def assign(self, expression: str) -> str:
        self._variables += 1
        self.lines.append(f"v{self._variables} = {expression}")
        return f"v{self._variables}"

    def call(self, function: Callable[..., Any], /, *args: str, **keywords: str) -> str:
        """The expression of a call."""
        named = ", ".join(f"{self.constant(name)}: {value}" for name, value in keywords.items())
        return f"{self.constant(function)}({listed(args)}{f'**{{{named}}}' if named else ''})"

    def function(self, parameters: str, body: Iterable[str]) -> Callable[..., Any]:
        text = f"def run({parameters}):\n" + "".join(f"    {line}\n" for line in body)
        made: dict[str, Callable[..., Any]] = {}
        exec(compile(text, GENERATED, "exec"), self._constants, made)
        return made["run"]


def listed(expressions: Iterable[str]) -> str:
    """With a comma after each, so that one alone still makes a tuple."""
    return "".join(f"{expression}, " for expression in expressions)
