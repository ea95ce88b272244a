"""Guards: the reads that a trace made of the world outside, repeated at each call to see whether it holds.

For `x * model.rate`, with `model` an argument, they come to this:

    v1 = objects[0]
    if type(v1) is not Model: return None
    v2 = v1.__dict__["rate"]
    if v2 is not 0.5 and plain_key(v2) != plain_key(0.5): return None

An object is known by the path that led to it, so guards keep none alive, and another like it serves as well.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from types import FunctionType, MappingProxyType, MethodType
from typing import Any, NamedTuple

from samebits.runtime import copying
from samebits.runtime.array import view_of
from samebits.tracing.python.state.script import Script, listed
from samebits.tracing.python.state.values import MISSING, is_built_in, plain_key

# Takes a call's objects and its run-time leaves. Gives the further leaves, and the objects that effects need.
Recall = Callable[[Sequence[Any], Sequence[Any]], tuple[list[Any], tuple[Any, ...]] | None]

_READ_ONLY = {(MethodType, "__func__"), (MethodType, "__self__"), (FunctionType, "__closure__")}
_USUAL_FIELDS = frozenset(
    "__code__ __closure__ __defaults__ __dict__ __func__ __self__ cell_contents".split()
)


class Source(NamedTuple):
    """A value as it was found, and the expression that finds it at a later call."""

    value: Any
    expression: str


class Guards:
    def __init__(self) -> None:
        self._script = Script()
        self._conditions: set[str] = set()

    def constant(self, value: Any) -> Source:
        return Source(value, self._script.constant(value))

    def is_constant(self, source: Source) -> bool:
        return source.expression.startswith("c")

    def argument(self, value: Any, position: int) -> Source:
        return Source(value, self._script.assign(f"objects[{position}]"))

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
            expected = map(self._script.constant, (type(error), function))
            self._fail_if(f"not {self._script.call(_raises, *expected, *given, **named)}")
            raise
        call = self._script.call(function, *given, **named)
        return Source(value, self._script.assign(call))

    def answer(self, question: Callable[..., Any], *args: Source) -> bool:
        """Ask now, and require the same answer at every later call."""
        is_so = bool(question(*(arg.value for arg in args)))
        asking = self._script.call(question, *(arg.expression for arg in args))
        self._fail_if(f"not {asking}" if is_so else asking)
        return is_so

    def entry(self, mapping: Source, key: Any) -> Source:
        """A dict's entry or a class's own member; or MISSING."""
        named = self.constant(key)
        if type(mapping.value) not in (dict, MappingProxyType):
            return self.read(dict.get, mapping, named, self.constant(MISSING))
        if key in mapping.value:
            return Source(
                mapping.value[key], self._script.assign(f"{mapping.expression}[{named.expression}]")
            )
        self._fail_if(f"{named.expression} in {mapping.expression}")
        return self.constant(MISSING)

    def item(self, sequence: Source, position: int) -> Source:
        return Source(sequence.value[position], self._script.assign(f"{sequence.expression}[{position}]"))

    def field(self, holder: Source, descriptor: Any) -> Source:
        """A field that C manages, and that is not empty."""
        kind, name = type(holder.value), descriptor.__name__
        if self.is_constant(holder) and (kind, name) in _READ_ONLY:
            return self.constant(descriptor.__get__(holder.value))
        is_usual = is_built_in(kind) or all(
            "__getattribute__" not in vars(each) for each in kind.__mro__[:-1]
        )
        if name in _USUAL_FIELDS and is_usual:
            return Source(getattr(holder.value, name), self._script.assign(f"{holder.expression}.{name}"))
        return self.read(descriptor.__get__, holder)

    def _fail_if(self, condition: str) -> None:
        if condition not in self._conditions:
            self._conditions.add(condition)
            self._script.lines.append(f"if {condition}: return None")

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

    def require_equal(self, source: Source, key: Callable[[Any], Any] = plain_key) -> None:
        script = self._script
        seen, differs = script.constant(source.value), script.constant(key(source.value))
        self._fail_if(
            f"{source.expression} is not {seen} and {script.call(key, source.expression)} != {differs}"
        )

    def require_type(self, source: Source) -> None:
        self._fail_if(f"type({source.expression}) is not {self._script.constant(type(source.value))}")

    def require_bases(self, kind: type) -> None:
        self._fail_if(f"{self._script.constant(kind)}.__mro__ != {self._script.constant(kind.__mro__)}")

    def require_length(self, sequence: Source) -> None:
        self._fail_if(f"len({sequence.expression}) != {len(sequence.value)}")

    def require_plain_items(self, source: Source) -> None:
        """For a long table of numbers, one test instead of one for each."""
        self.require(_equals_items, source, self.constant(source.value[:]))

    def require_contents(self, array: Source) -> None:
        self.require(operator.eq, self.read(_contents, array), self.constant(_contents(array.value)))

    def require_distinct(self, sources: Sequence[Source]) -> None:
        if len(sources) == 2:
            self.require_same(*sources)
            return
        ids = listed(f"id({source.expression})" for source in sources)
        self._fail_if(f"len({{{ids}}}) < {len(sources)}")

    def require(self, holds: Callable[..., Any], *args: Source) -> None:
        self._fail_if(f"not {self._script.call(holds, *(arg.expression for arg in args))}")

    def finish(self, leaves: Sequence[Source], objects: Sequence[Source]) -> Recall | None:
        """None if the trace read nothing but its run-time arguments."""
        if not self._script.lines and not leaves and not objects:
            return None
        found = [listed(source.expression for source in sources) for sources in (leaves, objects)]
        body = [*self._script.lines, f"return [{found[0]}], ({found[1]})"]
        guarded = ["try:", *(f"    {line}" for line in body), "except Exception:", "    return None"]
        return self._script.function("objects, leaves", guarded)


def _equals_items(now: list[Any], seen: list[Any]) -> bool:
    return len(now) == len(seen) and (
        all(map(operator.is_, now, seen)) or plain_key(tuple(now)) == plain_key(tuple(seen))
    )


def _raises(kind: type[Exception], function: Callable[..., Any], /, *args: Any, **keywords: Any) -> bool:
    try:
        function(*args, **keywords)
    except kind:
        return True
    return False


def _contents(array: Any) -> bytes:
    return copying.to_host(view_of(array, "a captured array")).tobytes()
