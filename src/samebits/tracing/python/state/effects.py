"""Effects: what a call does in Python once its tape has run. It prints, it stores, and it builds its result.

For `self.history.append(u.sum()); return {"u": u}` that comes to this:

    list.extend(objects[0], [values[0]])
    return {"u": values[1]}

An object that the trace made is made anew at every call, as Python would.
"""

from __future__ import annotations

import functools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Container, Sequence
from types import (
    BuiltinFunctionType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    SimpleNamespace,
)
from typing import Any

from samebits.frontend.python.definitions import Func
from samebits.introspection.guards import MISSING, Source
from samebits.introspection.origins import is_of_compiled_library
from samebits.introspection.writer import FunctionWriter, listed
from samebits.runtime.kernel import Kernel
from samebits.tracing.core import unions
from samebits.tracing.core.refusals import refusal
from samebits.tracing.core.state import current
from samebits.tracing.core.storage import Storage, is_static
from samebits.tracing.core.tracer import WEAK, ArrayLike, Tracer
from samebits.tracing.python.state.exceptions import Pending
from samebits.tracing.python.state.heap import Effect, Heap
from samebits.tracing.python.state.values import (
    CONTAINERS,
    Deferred,
    Unjoinable,
    as_entry,
    built_in_base,
    extend,
    is_plain,
    items_of,
    refill,
)

# Takes the real values of the tracers, the call's leaves and the outer objects. Gives the call's result.
Finish = Callable[[Sequence[Any], Any, Sequence[Any]], Any]

_COPIED_BASES = (object, SimpleNamespace, list, dict, set, deque, OrderedDict, defaultdict)


class SideEffects:
    """`tracers` and `objects` are what the generated code must be given, in order.

    The first `kept` of the tracers are stored or printed; the others are only returned.
    """

    def __init__(self, heap: Heap, given: Container[Storage] = ()) -> None:
        self._given = given
        self.tracers: list[Any] = []
        self.objects: list[Source] = []
        self._heap, self._writer = heap, FunctionWriter()
        self._expressions: dict[int, tuple[str, Any]] = {}
        self.outer_objects: list[Any] = []  # as the traced code sees those

    def add(self, calls: list[Deferred]) -> None:
        """Make these calls, and the heap's stores."""
        heap = self._heap
        calls = [*calls, *heap.logged_in(calls)]
        stores: list[Effect] = list(heap.effects())
        self.any = bool(calls or stores)
        self.are_repeatable = not calls and all(
            store.function not in (list.extend, extend) for store in stores
        )
        for call in calls:
            self._expression(call)
        for function, args in stores:
            self._writer.lines.append(self._writer.call(function, *map(self._expression, args)))
        self.kept = len(self.tracers)

    def finish(self, result: Any) -> Finish:
        returned = self._expression(result)
        return self._writer.function("values, leaves, objects", [*self._writer.lines, f"return {returned}"])

    def _expression(self, value: Any) -> str:
        if id(value) not in self._expressions:
            self._remember(value, self._build(value))
        return self._expressions[id(value)][0]

    def _remember(self, value: Any, expression: str) -> str:
        self._expressions[id(value)] = expression, value
        return expression

    def _build(self, value: Any) -> str:
        writer, kind = self._writer, type(value)
        if isinstance(value, ArrayLike):
            return self._traced(value)
        if value is MISSING or is_plain(value):
            return writer.constant(value)
        if outer := self._heap.outer(value):
            if self._heap.guards.is_constant(outer.source):
                return writer.constant(outer.source.value)
            self.objects.append(outer.source)
            self.outer_objects.append(value)
            return f"objects[{len(self.objects) - 1}]"
        if kind is Unjoinable:
            raise value.error
        if kind is Deferred:
            return self._made(value.function, *value.args, **value.keywords)
        if isinstance(value, tuple):
            items = f"({listed(map(self._expression, items_of(value)))})"
            made = writer.assign(
                items if kind is tuple else writer.call(tuple.__new__, writer.constant(kind), items)
            )
            return self._with_attributes(value, made)
        if kind is Pending:
            return self._expression(value.args[0])
        if isinstance(value, BaseException):
            return self._exception(value)
        if kind is slice:
            return self._made(slice, value.start, value.stop, value.step)
        if kind is MethodType:
            return self._made(MethodType, value.__func__, value.__self__)
        if kind is functools.partial:
            return self._made(kind, value.func, *value.args, **value.keywords)
        if kind is CellType:
            return self._with_slots(
                value, self._remember(value, self._made(CellType)), CellType.cell_contents
            )
        if kind is FunctionType:
            return self._function(value)
        if isinstance(value, type | Kernel | Func) or is_of_compiled_library(kind) or _is_of_c(value):
            return writer.constant(value)
        return self._object(value)

    def _traced(self, value: ArrayLike) -> str:
        """After a branch or a loop it may be one of the call's own arrays, and then the caller gets that."""
        if type(value) is Tracer and unions.union_of(value):
            types = unions.types_of(value)
            tag = Tracer(unions.tag_of(value, types), WEAK)
            return self._made(functools.partial(unions.restored, types), unions.widest(value), tag)
        self.tracers.append(value)
        expression = f"values[{len(self.tracers) - 1}]"
        if type(value) is not Tracer:
            return expression
        if noted := current().stand_ins.get((value.storage, value.path)):
            self.tracers.append(Tracer(noted[0], WEAK))
            as_numpys = functools.partial(_unless_empty, noted[1].shape, noted[1].dtype)
            return self._writer.assign(
                self._writer.call(as_numpys, expression, f"values[{len(self.tracers) - 1}]")
            )
        for storage, path, flag in value.storage.links:
            if path is not None and storage in self._given and is_static(path := (*path, *value.path)):
                self.tracers += value.as_view_of(storage, path), Tracer(flag, WEAK)
                expression = (
                    f"(values[{len(self.tracers) - 2}] if values[{len(self.tracers) - 1}] else {expression})"
                )
        return expression

    def _made(self, function: Callable[..., Any], /, *args: Any, **keywords: Any) -> str:
        named = {name: self._expression(value) for name, value in keywords.items()}
        return self._writer.assign(self._writer.call(function, *map(self._expression, args), **named))

    def _function(self, function: FunctionType) -> str:
        writer = self._writer
        fixed = map(writer.constant, (function.__code__, function.__globals__))
        closure = self._expression(function.__closure__)
        made = self._remember(function, writer.assign(writer.call(FunctionType, *fixed, closure=closure)))
        for name in ("__defaults__", "__kwdefaults__", "__name__", "__qualname__", "__doc__", "__dict__"):
            writer.lines.append(f"{made}.{name} = {self._expression(getattr(function, name))}")
        return made

    def _exception(self, error: BaseException) -> str:
        writer, base = self._writer, built_in_base(type(error))
        args = list(map(self._expression, base.__reduce__(error)[1]))
        empty = writer.call(base.__new__, writer.constant(type(error)), *args)
        made = self._remember(error, writer.assign(empty))
        writer.lines.append(writer.call(base.__init__, made, *args))
        parts = {name: getattr(error, name) for name in ("__context__", "__cause__")}
        if isinstance(error, ImportError | NameError | AttributeError):
            parts["name"] = error.name
        for name, part in parts.items():
            if part is not None:
                writer.lines.append(f"{made}.{name} = {self._expression(part)}")
        return self._with_attributes(error, made)

    def _object(self, value: Any) -> str:
        """A container or an instance. It has its name before its parts do, since they may lead back to it."""
        writer, kind = self._writer, type(value)
        base = built_in_base(type(self._heap.require_unspent(value)))
        if not isinstance(value, CONTAINERS) and self._heap.may_be_outer(value):
            why = f"only a run can tell whether this `{kind.__name__}` is a new one or the caller's"
            raise refusal(why, "return or store its fields")
        if base not in _COPIED_BASES or value.__class__ is not kind:
            why = f"a `{value.__class__.__name__}` that was made in the function cannot outlive the call"
            raise refusal(
                why, "keep or return its contents, in a tuple, a list, a dict or an object of your own"
            )
        empty = {list: "[]", dict: "{}"}.get(kind) or writer.call(base.__new__, writer.constant(kind))
        made = self._remember(value, writer.assign(empty))
        if isinstance(value, deque):
            writer.lines.append(writer.call(deque.__init__, made, "()", writer.constant(value.maxlen)))
        if isinstance(value, CONTAINERS):
            self._fill(made, value)
        members = (member for each in kind.__mro__ for member in vars(each).values())
        slots = [member for member in members if type(member) is MemberDescriptorType]
        return self._with_attributes(value, self._with_slots(value, made, *slots))

    def _fill(self, made: str, container: Any) -> None:
        self._fill_known(made, container)
        for records in self._heap.logged_in(container):
            self._writer.lines.append(self._writer.call(extend, made, self._expression(records)))

    def _fill_known(self, made: str, container: Any) -> None:
        writer, items = self._writer, items_of(container)
        if Unjoinable in map(type, items):
            items = list(map(as_entry, items))
        elif type(container) is dict:
            for key, value in container.items():
                writer.lines.append(f"{made}[{self._expression(key)}] = {self._expression(value)}")
            return
        every = (
            writer.constant(items)
            if all(map(is_plain, items))
            else f"[{listed(map(self._expression, items))}]"
        )
        writer.lines.append(
            f"{made} += {every}" if type(container) is list else writer.call(refill, made, every)
        )

    def _with_slots(self, value: Any, made: str, *descriptors: Any) -> str:
        for descriptor in descriptors:
            if (
                descriptor.__name__ != "__dict__"
                and (held := self._heap.field(value, descriptor)) is not MISSING
            ):
                self._writer.lines.append(self._writer.call(descriptor.__set__, made, self._expression(held)))
        return made

    def _with_attributes(self, value: Any, made: str) -> str:
        attributes = object.__getattribute__(value, "__dict__") if type(value).__dictoffset__ else {}
        if attributes or self._heap.log_in(attributes):
            writer = self._writer
            own = writer.assign(writer.call(object.__getattribute__, made, writer.constant("__dict__")))
            self._fill(self._remember(attributes, own), attributes)
        return made


def _is_of_c(value: Any) -> bool:
    """Whether it is a function or a descriptor of C, which holds no state."""
    return hasattr(value, "__objclass__") or (
        isinstance(value, BuiltinFunctionType) and isinstance(value.__self__, type | None)
    )


def _unless_empty(shape: tuple[int, ...], dtype: Any, array: Any, is_empty: bool) -> Any:
    """An empty list tells NumPy neither a dtype nor the shape of a row."""
    return array.reshape(shape).astype(dtype) if is_empty else array
