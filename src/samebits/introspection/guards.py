"""Guards: the reads that compiled code made of Python's objects, repeated to see whether it still holds.

A kernel's frontend and the tracer both read through a `Guards`, which writes one function that makes the same
reads. Every call runs it, and a loop over a list of tests would take twice as long. For `x * model.rate`,
with `model` an argument, it comes to this:

    v1 = objects[0]
    if type(v1) is not Model: return None
    v2 = v1.__dict__["rate"]
    if v2 is not 0.5 and constant_key(v2) != constant_key(0.5): return None

An object that is known by the path that led to it is not kept alive, and another like it serves as well.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType, MappingProxyType, MethodType
from typing import Any, NamedTuple

from samebits.introspection.keys import constant_key
from samebits.introspection.origins import is_built_in
from samebits.introspection.trees import stored
from samebits.introspection.writer import FunctionWriter, listed

MISSING: Any = object()  # what an absent entry, attribute or variable holds

_READ_ONLY = {(MethodType, "__func__"), (MethodType, "__self__"), (FunctionType, "__closure__")}
_USUAL_FIELDS = frozenset(
    "__code__ __closure__ __defaults__ __dict__ __func__ __self__ cell_contents".split()
)


class Source(NamedTuple):
    """A value as it was found, and the expression that finds it at a later call."""

    value: Any
    expression: str


class Guards:
    """The function that it writes gives `failure` if something has changed."""

    def __init__(self, failure: bool | None = None) -> None:
        self._fail = f"return {failure}"
        self._writer = FunctionWriter()
        self._conditions: set[str] = set()

    def constant(self, value: Any) -> Source:
        return Source(value, self._writer.constant(value))

    def is_constant(self, source: Source) -> bool:
        return source.expression.startswith("c")

    def argument(self, value: Any, position: int) -> Source:
        return Source(value, self._writer.assign(f"objects[{position}]"))

    def leaf(self, value: Any, position: int) -> Source:
        return Source(value, f"leaves[{position}]")

    def read(self, function: Callable[..., Any], /, *args: Source, **keywords: Source) -> Source:
        """Call the function now, and at every later call."""
        values = {name: arg.value for name, arg in keywords.items()}
        named = {name: arg.expression for name, arg in keywords.items()}
        given = [arg.expression for arg in args]
        try:
            value = function(*(arg.value for arg in args), **values)
        except Exception as error:  # the trace may catch it, and then holds only while it is raised
            expected = map(self._writer.constant, (type(error), function))
            self._fail_if(f"not {self._writer.call(_raises, *expected, *given, **named)}")
            raise
        call = self._writer.call(function, *given, **named)
        return Source(value, self._writer.assign(call))

    def answer(self, question: Callable[..., Any], *args: Source) -> bool:
        """Ask now, and require the same answer at every later call."""
        is_so = bool(question(*(arg.value for arg in args)))
        asking = self._writer.call(question, *(arg.expression for arg in args))
        self._fail_if(f"not {asking}" if is_so else asking)
        return is_so

    def entry(self, mapping: Source, key: Any) -> Source:
        """A dict's entry or a class's own member; or MISSING."""
        named = self.constant(key)
        if type(mapping.value) not in (dict, MappingProxyType):
            return self.read(dict.get, mapping, named, self.constant(MISSING))
        if key in mapping.value:
            return Source(
                mapping.value[key], self._writer.assign(f"{mapping.expression}[{named.expression}]")
            )
        self._fail_if(f"{named.expression} in {mapping.expression}")
        return self.constant(MISSING)

    def item(self, sequence: Source, position: int) -> Source:
        return Source(sequence.value[position], self._writer.assign(f"{sequence.expression}[{position}]"))

    def field(self, holder: Source, descriptor: Any) -> Source:
        """A field that C manages, and that is not empty."""
        kind, name = type(holder.value), descriptor.__name__
        if self.is_constant(holder) and (kind, name) in _READ_ONLY:
            return self.constant(descriptor.__get__(holder.value))
        is_usual = is_built_in(kind) or all(
            "__getattribute__" not in vars(each) for each in kind.__mro__[:-1]
        )
        if name in _USUAL_FIELDS and is_usual:
            return Source(getattr(holder.value, name), self._writer.assign(f"{holder.expression}.{name}"))
        return self.read(descriptor.__get__, holder)

    def _fail_if(self, condition: str) -> None:
        if condition not in self._conditions:
            self._conditions.add(condition)
            self._writer.lines.append(f"if {condition}: {self._fail}")

    def require_same(self, one: Source, other: Source) -> None:
        """They are one object if they were, and two if they were."""
        if not (self.is_constant(one) and self.is_constant(other)) and one.expression != other.expression:
            self._fail_if(
                f"{one.expression} {'is not' if one.value is other.value else 'is'} {other.expression}"
            )

    def require_identical(self, source: Source) -> Source:
        pinned = self.constant(source.value)
        self.require_same(source, pinned)
        return pinned

    def require_equal(self, source: Source, key: Callable[[Any], Any] = constant_key) -> None:
        if self.is_constant(source):
            return
        writer = self._writer
        seen, differs = writer.constant(source.value), writer.constant(key(source.value))
        self._fail_if(
            f"{source.expression} is not {seen} and {writer.call(key, source.expression)} != {differs}"
        )

    def require_type(self, source: Source) -> None:
        self._fail_if(f"type({source.expression}) is not {self._writer.constant(type(source.value))}")

    def require_bases(self, kind: type) -> None:
        self._fail_if(f"{self._writer.constant(kind)}.__mro__ != {self._writer.constant(kind.__mro__)}")

    def require_length(self, sequence: Source) -> None:
        self._fail_if(f"len({sequence.expression}) != {len(sequence.value)}")

    def require_items(self, sequence: Source) -> None:
        """For a long table of numbers, one test instead of one for each."""
        items = stored(sequence.value)
        self.require(_has_items, sequence, self.constant(items), self.constant(constant_key(items)))

    def require_distinct(self, sources: Sequence[Source]) -> None:
        if len(sources) == 2:
            self.require_same(*sources)
            return
        ids = listed(f"id({source.expression})" for source in sources)
        self._fail_if(f"len({{{ids}}}) < {len(sources)}")

    def require(self, holds: Callable[..., Any], *args: Source) -> None:
        self._fail_if(f"not {self._writer.call(holds, *(arg.expression for arg in args))}")

    @property
    def is_empty(self) -> bool:
        return not self._writer.lines

    def function(self, parameters: str = "", result: str = "True") -> Callable[..., Any]:
        """It gives the expression `result` while all guards hold, and does so again if a change is undone."""
        body = (f"    {line}" for line in [*self._writer.lines, f"return {result}"])
        return self._writer.function(parameters, ["try:", *body, f"except Exception: {self._fail}"])


def _has_items(sequence: list[Any], seen: tuple[Any, ...], key: Hashable) -> bool:
    now = sequence if type(sequence) is list else stored(sequence)
    return len(now) == len(seen) and (all(map(operator.is_, now, seen)) or constant_key(tuple(now)) == key)


def _raises(kind: type[Exception], function: Callable[..., Any], /, *args: Any, **keywords: Any) -> bool:
    try:
        function(*args, **keywords)
    except kind:
        return True
    return False
