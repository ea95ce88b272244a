"""Run the instructions of a Python function on traced values."""

from __future__ import annotations

import builtins
import inspect
import operator
import weakref
from types import CellType, CodeType, FunctionType
from typing import Any, NoReturn

from samebits.introspection.guards import MISSING
from samebits.source import INTERPRETED
from samebits.tracing.core.refusals import Raised, unsupported
from samebits.tracing.core.state import current, untraced
from samebits.tracing.python import bytecode, followed, literals, matching
from samebits.tracing.python.bytecode import NULL, Instruction
from samebits.tracing.python.flow.graph import Graph
from samebits.tracing.python.frames import Controlled
from samebits.tracing.python.generators import Generator
from samebits.tracing.python.models import assertions
from samebits.tracing.python.models.calls import call, model, model_each
from samebits.tracing.python.models.stdlib import attributes, iteration, lists, text
from samebits.tracing.python.state import exceptions, optionals
from samebits.tracing.python.state.values import Unjoinable

_CONTENTS = CellType.cell_contents
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

_graphs: weakref.WeakKeyDictionary[CodeType, tuple[weakref.ref[CodeType], Graph]] = (
    weakref.WeakKeyDictionary()
)


def _graph_of(code: CodeType) -> Graph:
    known = _graphs.get(code)
    if known is None or known[0]() is not code:  # equal code objects may come from different files
        _graphs[code] = known = weakref.ref(code), Graph(bytecode.decode(code))
    return known[1]


def run_function(function: FunctionType, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    code = attributes.field(function, "__code__")
    if code.co_flags & _ASYNC:
        raise unsupported("an `async` function")
    return Frame(function, code, _bind(function, code, args, keywords)).run()


def _bind(
    function: FunctionType, code: CodeType, args: tuple[Any, ...], keywords: dict[str, Any]
) -> list[Any]:
    """The values of the parameters, in the order of the code's variables."""
    heap, count = current().heap, code.co_argcount
    names = code.co_varnames[: count + code.co_kwonlyargcount]
    values = [*args[:count], *[NULL] * (len(names) - min(count, len(args)))]
    others = {}

    def fail(problem: str) -> NoReturn:
        raise Raised(TypeError(f"{code.co_qualname}() {problem}"))

    for name, value in keywords.items():
        if name not in names[code.co_posonlyargcount :]:
            others[name] = value
        elif values[names.index(name)] is NULL:
            values[names.index(name)] = value
        else:
            fail(f"got multiple values for argument {name!r}")
    for position, name in enumerate(names):
        if values[position] is NULL:
            values[position] = _default(function, name, count - position)
            if values[position] is MISSING:
                fail(f"is missing the argument {name!r}")
    if code.co_flags & inspect.CO_VARARGS:
        values.append(args[count:])
    elif len(args) > count:
        fail(f"takes {count} positional arguments but {len(args)} were given")
    if code.co_flags & inspect.CO_VARKEYWORDS:
        values.append(heap.born(others))
    elif others:
        fail(f"got an unexpected keyword argument {next(iter(others))!r}")
    return values


def _default(function: FunctionType, name: str, from_end: int) -> Any:
    """`from_end` counts back from the last positional parameter, which has 1."""
    if from_end < 1:
        named = attributes.field(function, "__kwdefaults__")
        return MISSING if named is None else current().heap.entry(named, name)
    defaults = attributes.field(function, "__defaults__") or ()
    return defaults[-from_end] if from_end <= len(defaults) else MISSING


class Frame(Controlled):
    """A call in progress. Each method is an instruction; those of control flow are inherited."""

    def __init__(self, function: FunctionType, code: CodeType, parameters: list[Any]) -> None:
        heap = current().heap
        self._function, self.f_globals = function, function.__globals__
        self.namespace: dict[str, Any] | None = None  # that of a class's body
        outer = heap.outer(function)
        if outer and not heap.guards.is_constant(outer.source):
            heap.guards.require_identical(heap.guards.read(operator.attrgetter("__globals__"), outer.source))
        self._globals = heap.pin(function.__globals__, "globals()")
        self._builtins = heap.pin(function.__builtins__, "builtins")  # type: ignore[attr-defined, unused-ignore]
        names = bytecode.variables_of(code)
        closure = attributes.field(function, "__closure__") if code.co_freevars else ()
        for cell, name in zip(closure, code.co_freevars, strict=True):
            if known := heap.outer(cell):
                known.label = name
        unset = [NULL] * (len(names) - len(parameters) - len(closure))
        super().__init__(code, _graph_of(code), names, [*parameters, *unset, *closure])

    def _popped(self, count: int) -> list[Any]:
        start = len(self.stack) - count
        items = self.stack[start:]
        del self.stack[start:]
        return items

    def _refuse(self, instruction: Instruction) -> NoReturn:
        newest = ".".join(map(str, bytecode.NEWEST_VERSION))
        fix = f"write it with ordinary statements and expressions, in a Python no newer than {newest}"
        raise unsupported(f"this use of Python (the opcode {instruction.argument})", fix)

    # The stack

    def _constant(self, instruction: Instruction) -> None:
        self.stack.append(instruction.argument)

    def _literal(self, instruction: Instruction) -> None:
        constant, place = instruction.argument
        self.stack.append(value := literals.own_value(constant, self._function, place))
        self.graph.instructions[self.position - 1] = instruction._replace(name="constant", argument=value)

    def _pop(self, instruction: Instruction) -> None:
        self.stack.pop()

    def _copy(self, instruction: Instruction) -> None:
        self.stack.append(self.stack[-instruction.argument])

    def _swap(self, instruction: Instruction) -> None:
        stack, depth = self.stack, instruction.argument
        stack[-1], stack[-depth] = stack[-depth], stack[-1]

    def _apply(self, instruction: Instruction) -> None:
        function, count = instruction.argument
        self.stack.append(call(function, *self._popped(count)))

    # Variables

    def _unset(self, position: int) -> Raised:
        return Raised(UnboundLocalError(f"the variable {self.names[position]!r} has no value here"))

    def _push(self, value: Any, position: int) -> None:
        if value is NULL or value is MISSING:
            raise self._unset(position)
        if type(value) is Unjoinable:
            if assertions.is_temporary(self.names[position]):
                value = None
            elif self.may_catch() and value.partial and self._trace.is_stand_in(value.partial[0]):
                raise value.error.on_reading()  # once a turn is peeled, a handler can take the `NameError`
            else:
                value = value.read()
        self.stack.append(value)

    def _load(self, instruction: Instruction) -> None:
        self._push(self.variables[instruction.argument], instruction.argument)

    def _take(self, instruction: Instruction) -> None:
        self.stack.append(self.variables[instruction.argument])
        self.variables[instruction.argument] = NULL

    def _store(self, instruction: Instruction) -> None:
        self.variables[instruction.argument] = self.stack.pop()
        self.stored[instruction.argument] = instruction.offset

    def _delete(self, instruction: Instruction) -> None:
        self._load(instruction)
        self.stack.pop()
        self.variables[instruction.argument] = NULL

    def _make_cell(self, instruction: Instruction) -> None:
        value = self.variables[instruction.argument]
        self.variables[instruction.argument] = self._heap.born(
            CellType() if value is NULL else CellType(value)
        )

    def _load_cell(self, instruction: Instruction) -> None:
        self._push(self._heap.field(self.variables[instruction.argument], _CONTENTS), instruction.argument)

    def _store_cell(self, instruction: Instruction) -> None:
        self._heap.set_field(
            self.variables[instruction.argument],
            _CONTENTS,
            self.stack.pop(),
            self.names[instruction.argument],
        )

    def _delete_cell(self, instruction: Instruction) -> None:
        self._heap.set_field(self.variables[instruction.argument], _CONTENTS, MISSING)

    def _load_global(self, instruction: Instruction) -> None:
        name = instruction.argument
        if (value := self._heap.entry(self._globals, name, name)) is MISSING:
            if (value := self._heap.entry(self._builtins, name, name)) is MISSING:
                raise Raised(NameError(f"name {name!r} is not defined", name=name))
        self.stack.append(value)

    def _store_global(self, instruction: Instruction) -> None:
        self._heap.set_entry(self._globals, instruction.argument, self.stack.pop())

    def _delete_global(self, instruction: Instruction) -> None:
        call(dict.__delitem__, self._globals, instruction.argument)

    def _load_namespace(self, instruction: Instruction) -> None:
        self.stack.append(self.namespace)

    def _load_name(self, instruction: Instruction) -> None:
        if self.namespace and instruction.argument in self.namespace:
            self.stack.append(self.namespace[instruction.argument])
        elif instruction.argument == "__annotations__" and self.namespace is not None:
            self.stack.append(self.namespace.setdefault("__annotations__", self._heap.born({})))
        else:
            self._load_global(instruction)

    def _store_name(self, instruction: Instruction) -> None:
        assert self.namespace is not None
        self.namespace[instruction.argument] = self.stack.pop()

    def _import(self, instruction: Instruction) -> None:
        level, names = self._popped(2)
        guards = self._heap.guards
        operands = map(guards.constant, (instruction.argument, self.f_globals, None, names, level))
        try:
            with untraced():
                found = guards.read(__import__, *operands)
        except ImportError as error:
            raise Raised(error) from None
        self.stack.append(self._heap.adopt(found, instruction.argument))

    def _import_from(self, instruction: Instruction) -> None:
        if (value := call(getattr, self.stack[-1], instruction.argument, MISSING)) is MISSING:
            raise Raised(ImportError(f"cannot import name {instruction.argument!r}"))
        self.stack.append(value)

    # Objects

    def _store_attribute(self, instruction: Instruction) -> None:
        value, owner = self._popped(2)
        call(setattr, owner, instruction.argument, value)

    def _store_item(self, instruction: Instruction) -> None:
        value, container, key = self._popped(3)
        call(operator.setitem, container, key, value)

    def _load_special(self, instruction: Instruction) -> None:
        self.stack.append(attributes.required_method(self.stack.pop(), instruction.argument))

    def _build_tuple(self, instruction: Instruction) -> None:
        self.stack.append(tuple(self._popped(instruction.argument)))

    def _build_dict(self, instruction: Instruction) -> None:
        items = self._popped(2 * instruction.argument)
        self.stack.append(call(dict, tuple(zip(items[::2], items[1::2], strict=True))))

    def _split_keys(self, instruction: Instruction) -> None:
        *values, keys = self.stack.pop()
        self.stack += keys, tuple(values)

    def _build_string(self, instruction: Instruction) -> None:
        self.stack.append(text.joined("", self._popped(instruction.argument)))

    def _add_to(self, instruction: Instruction) -> None:
        method, count, depth = instruction.argument
        operands = self._popped(count)
        call(method, self.stack[-depth], *operands)

    def _merge_keywords(self, instruction: Instruction) -> None:
        added = call(dict, self.stack.pop())
        keywords = self.stack[-instruction.argument]
        if repeated := added.keys() & keywords.keys():
            raise Raised(TypeError(f"got multiple values for keyword argument {repeated.pop()!r}"))
        keywords.update(added)

    def _unpack(self, instruction: Instruction) -> None:
        iterable = optionals.present(self.stack.pop(), takes_none=False)
        self.stack += reversed(iteration.unpack(iterable, *instruction.argument))

    def _match_kind(self, instruction: Instruction) -> None:
        self.stack.append(matching.has_flag(self.stack[-1], instruction.argument))

    def _match_keys(self, instruction: Instruction) -> None:
        self.stack.append(matching.values_at(*self.stack[-2:]))

    def _match_class(self, instruction: Instruction) -> None:
        subject, kind, names = self._popped(3)
        self.stack.append(matching.parts(subject, kind, names, instruction.argument))

    # Calls

    def _call(self, instruction: Instruction) -> None:
        names, args = self.stack.pop(), self._popped(instruction.argument)
        start = len(args) - len(names)
        keywords = dict(zip(names, args[start:], strict=True))
        self.stack.append(call(*self._callee(), *args[:start], **keywords))

    def _call_with_packs(self, instruction: Instruction) -> None:
        packed, named = self._popped(2)
        callee, keywords = self._callee(), {} if named is NULL else call(dict, named)
        if callee[0] is zip and not keywords and lists.has_unknown_length(packed):
            self.stack.append(call(followed.transposed, packed))
        else:
            args = packed if type(packed) is tuple else iteration.listed(packed)
            self.stack.append(call(*callee, *args, **keywords))

    def _callee(self) -> list[Any]:
        """The function, and perhaps its first argument."""
        return [each for each in self._popped(2) if each is not NULL]

    def _make_function(self, instruction: Instruction) -> None:
        code = self.stack.pop()
        cells = tuple(CellType() for _ in code.co_freevars)
        self.stack.append(self._heap.born(FunctionType(code, self.f_globals, closure=cells)))

    def _set_function_part(self, instruction: Instruction) -> None:
        value, function = self._popped(2)
        if instruction.argument == "__closure__":  # it comes first, and cannot be assigned
            function = self._heap.born(FunctionType(function.__code__, self.f_globals, closure=value))
        elif instruction.argument == "__annotations__":
            function.__annotations__ = dict(zip(value[::2], value[1::2], strict=True))
        else:
            setattr(function, instruction.argument, value)
        self.stack.append(function)

    # Generators

    def _start_generator(self, instruction: Instruction) -> bool:
        self.stack.append(self._heap.born(Generator(self)))
        return True

    def _send(self, instruction: Instruction) -> None:
        """A turn of `yield from`. What is thrown into this frame goes to the inner generator first."""
        (depth, drops_iterator), sent = instruction.argument, self.stack.pop()
        inner = self.stack[-depth]
        try:
            if isinstance(inner, Generator):
                self.stack.append(inner.resume(sent))
            elif isinstance(sent, Raised):
                raise sent
            else:
                self.stack.append(call(next, inner))
        except Raised as raised:
            if not isinstance(raised.error, StopIteration):
                raise
            self._popped(drops_iterator)
            self.stack.append(raised.error.value)
            self._jump(instruction)

    # Exceptions

    def _raise(self, instruction: Instruction) -> NoReturn:
        given = [
            call(each) if isinstance(each, type) else each for each in self._popped(instruction.argument)
        ]
        if not given:
            raise self._trace.handled or Raised(RuntimeError("No active exception to reraise"))
        if not isinstance(exceptions.real(given[0]), BaseException):
            raise Raised(TypeError("exceptions must derive from BaseException"))
        if given[1:]:
            given[0].__cause__ = exceptions.real(given[1])
        raise exceptions.raised(given[0])

    def _reraise(self, instruction: Instruction) -> NoReturn:
        raise exceptions.raised(self.stack.pop())

    def _enter_handler(self, instruction: Instruction) -> None:
        self.stack.insert(-1, self._trace.handled)
        self._trace.handled = exceptions.raised(self.stack[-1])

    def _leave_handler(self, instruction: Instruction) -> None:
        self._trace.handled = self.stack.pop()

    def _exit_with(self, instruction: Instruction) -> None:
        error = self.stack[-1]
        self.stack.append(call(self.stack[-instruction.argument], exceptions.class_of(error), error, None))


@model(builtins.__build_class__)
def _build_class(body: FunctionType, name: str, /, *bases: Any, **keywords: Any) -> type:
    frame = Frame(body, body.__code__, [])
    frame.namespace = namespace = dict[str, Any]()
    frame.run()
    return attributes.new_class(name, bases, namespace, keywords)


def as_users_code(*functions: Any) -> None:
    """Follow these of samebits' own functions, which would otherwise run natively."""
    model_each(lambda function, *args, **keywords: run_function(function, args, keywords), *functions)


as_users_code(*followed.ALL)


@model(super)
def _super(*args: Any) -> Any:
    frame: Any = INTERPRETED.get()[-1]
    if not args:
        cell, owner = frame.variables[frame.names.index("__class__")], frame.variables[0]
        heap = current().heap
        args = heap.field(cell, _CONTENTS), heap.field(owner, _CONTENTS) if type(owner) is CellType else owner
    return attributes.Super(*args)


@model(globals)
def _globals() -> Any:
    return current().heap.pin(INTERPRETED.get()[-1].f_globals)


@model(locals)
def _locals() -> Any:
    frame: Any = INTERPRETED.get()[-1]
    heap = current().heap
    values = (heap.field(each, _CONTENTS) if type(each) is CellType else each for each in frame.variables)
    named = zip(frame.names, values, strict=True)
    is_set = (pair for pair in named if not any(pair[1] is each for each in (NULL, MISSING)))
    return heap.born({name: value for name, value in is_set if type(value) is not Unjoinable})
