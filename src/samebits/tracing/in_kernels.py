"""A kernel's call of NumPy on small arrays. The rule traces it, and the tape becomes the thread's code.

So there is one definition of each function's types, shapes, errors and bits, for kernels and for `sb.jit`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from samebits.context import setting
from samebits.errors import CompileError, Error
from samebits.frontend.semantics import accesses
from samebits.frontend.semantics.arrays import pull_arrays, small_arrays, views
from samebits.frontend.semantics.arrays.copies import VIEW_OR_COPY, Copy
from samebits.frontend.semantics.arrays.small_arrays import Form
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.overloads import stored_items
from samebits.frontend.semantics.promotion import as_number
from samebits.frontend.semantics.sequences.iteration import as_lazy, items_of
from samebits.frontend.semantics.values import (
    NONE,
    ArrayValue,
    Number,
    PullArray,
    Range,
    ScalarValue,
    Static,
    Thing,
    Tuple,
    arrays_behind,
    has_axes,
    is_0d,
    is_small,
    scalars_in,
    standing_for,
)
from samebits.introspection.origins import package_of
from samebits.ir.nodes import Const, Value
from samebits.ir.types import BOOL, I64
from samebits.tape.ir.nodes import Node, Tape, users_of
from samebits.tape.ir.symbolic import UndecidedError, is_static, variable
from samebits.tape.scalarizing.lines import Line
from samebits.tape.scalarizing.tapes import run_time_length, scalarize
from samebits.tracing.core import registry, storage
from samebits.tracing.core.hints import Hints
from samebits.tracing.core.refusals import UnknownValueError
from samebits.tracing.core.state import CURRENT, Trace, untraced
from samebits.tracing.core.tracer import ARRAY, SCALAR, WEAK, ArrayLike, Tracer, lift
from samebits.tracing.rules.arrays import creation
from samebits.tracing.rules.formulas import FORMULAS
from samebits.tracing.rules.ufuncs import call_ufunc

_LONGEST = (1 << 62) - 1
_VIEWS_IF_CONTIGUOUS = ("ravel", "ascontiguousarray", "asfortranarray")
_VIEWS = (
    *_VIEWS_IF_CONTIGUOUS,
    *"asarray asanyarray atleast_1d atleast_2d atleast_3d expand_dims reshape squeeze transpose view".split(),
)
_AS_IN_NUMPY = "check the shapes, axes and types on this line: small arrays follow NumPy's rules"


class _RunTimeShapeError(Exception):
    """An integer that only a run knows would decide a shape."""


def _is_method(function: object) -> bool:
    return getattr(function, "__objclass__", None) is np.ndarray


def has_rule(function: Any) -> bool:
    if _is_method(function):
        return function.__name__ in vars(ArrayLike)
    ufunc = getattr(function, "__self__", function)
    return (isinstance(ufunc, np.ufunc) and ufunc.__name__ in FORMULAS) or bool(registry.find(function))


def call(emit: Emitter, function: Any, args: Sequence[Thing], keywords: Mapping[str, Thing]) -> Thing:
    for fixes_integers in (False, True):
        with suppress(_RunTimeShapeError):
            return _Call(emit, function, fixes_integers).lower(args, keywords)
    raise run_time_length(emit, _name_of(function))


def _name_of(function: Any) -> str:
    if _is_method(function) or isinstance(getattr(function, "__self__", None), np.ufunc):
        return f"`.{function.__name__}`"
    return registry.name_of(function) if package_of(function) == "numpy" else "this operation"


def _apply(function: Any, /, *args: Any, **keywords: Any) -> Any:
    if _is_method(function):
        return getattr(lift(args[0]), function.__name__)(*args[1:], **keywords)
    if function is operator.getitem and (args[0] is np.r_ or args[0] is np.c_):
        return creation.joined(int(args[0] is np.c_), args[1])
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return call_ufunc(ufunc, function.__name__, *args, **keywords)
    if isinstance(function, np.ufunc):
        return call_ufunc(function, "__call__", *args, **keywords)
    return registry.call(function, *args, **keywords) if package_of(function) == "numpy" else function(*args)


class _Call:
    """With `fixes_integers`, those that follow from short extents are constants, as a shape needs them."""

    def __init__(self, emit: Emitter, function: Any, fixes_integers: bool) -> None:
        self._emit, self._function, self._fixes_integers = emit, function, fixes_integers
        self._trace = Trace(Hints(is_cautious=True))
        self._trace.is_one_thread, self._trace.b.span = True, emit.span
        self._given: dict[Node, tuple[Tracer, Thing]] = {}
        self._lines: dict[Node, PullArray] = {}
        self._outputs: list[Node] = []
        self._lengths: dict[Value, int] = {}
        self._results: list[Any] = []
        self._viewed: Thing = NONE  # the 0-d array of which the result may be a view
        self._stays_array = False
        self._may_copy = getattr(function, "__name__", "") in _VIEWS_IF_CONTIGUOUS

    def lower(self, args: Sequence[Thing], keywords: Mapping[str, Thing]) -> Thing:
        emit, name = self._emit, _name_of(self._function)
        self._may_copy |= "order" in keywords
        if getattr(self._function, "__name__", "") in ("ravel", "flatten", "reshape"):
            if any(
                isinstance(each, Static) and each.object in ("A", "K") for each in (*args, *keywords.values())
            ):
                raise emit.error("a small array has no order in memory to follow", 'pass order="C" or "F"')
        if args and (is_0d(args[0]) or (isinstance(args[0], Number) and arrays_behind(args[0]))):
            self._note_0d(args[0], keywords)
        with untraced(), setting({CURRENT: self._trace}):
            given = (
                list(map(self._traced, args)),
                {key: self._traced(each) for key, each in keywords.items()},
            )
            finish = self._planned(self._run(*given))
            written = self._written()
            tape = self._trace.b.finish(self._outputs)
        used = users_of(tape)
        tape = Tape(tuple(node for node in tape.inputs if node in used), tape.nodes, tape.outputs)
        inputs = {node: self._values_of(node) for node in tape.inputs}
        self._results = scalarize(emit, tape, list(inputs.values()), name)
        for node, array, position in written:
            self._store(array, inputs.get(node), self._results[position])
        return finish()

    def _note_0d(self, first: Thing, keywords: Mapping[str, Thing]) -> None:
        """The rules take a 0-d array for its number, so they do not see what shares or changes it."""
        name = getattr(self._function, "__name__", "")
        if name == "fill":
            why = "a kernel cannot fill a 0-d array"
            raise self._emit.error(why, "assign a new number, or make an array of one element")
        if name in _VIEWS or "copy" in keywords:
            self._viewed = first
        self._stays_array = name in (*_VIEWS, "copy", "astype")

    def _run(self, args: list[Any], keywords: dict[str, Any]) -> Any:
        try:
            return _apply(self._function, *args, **keywords)
        except (UnknownValueError, UndecidedError):
            raise _RunTimeShapeError from None
        except Error as error:
            why = error.why.replace("in traced code", "in a kernel")
            raise self._emit.error(why, error.fix if why == error.why else "write it as a loop") from None
        except (ValueError, TypeError, IndexError, OverflowError, AttributeError, ZeroDivisionError) as error:
            raise self._emit.error(str(error), _AS_IN_NUMPY) from None

    # Arguments

    def _traced(self, thing: Thing) -> Any:
        emit = self._emit
        if isinstance(thing, Tuple):
            return (list if thing.is_list else tuple)(
                map(self._traced, stored_items(emit, thing, "an array"))
            )
        if isinstance(thing, Range) or as_lazy(thing):
            return list(map(self._traced, items_of(emit, thing)))
        if line := pull_arrays.of(emit, thing):
            return self._line(thing, line)
        if isinstance(thing, Static):
            key = thing.object
            return slice(*map(self._traced, (key.start, key.stop, key.step))) if type(key) is slice else key
        if has_axes(thing):
            return self._input(thing, small_arrays.fixed_shape(emit, thing), ARRAY)
        number = as_number(emit, thing, "an argument")
        parts = scalars_in(number)
        if isinstance(number, ScalarValue):
            if number.literal:
                return number.literal.number
            if self._fixes_integers and number.type is I64:
                if (known := small_arrays.fixed_integer(emit, number.value)) is not None:
                    return known
        is_pythons = (
            parts[0].weak or number.type is BOOL or (number.type is I64 and emit.is_count(parts[0].value))
        )
        constants = [part.value for part in parts if isinstance(part.value, Const)]
        if len(constants) < len(parts):
            return self._input(number, (), WEAK if is_pythons and number.type is not BOOL else SCALAR)
        value = number.type.from_bits(
            sum(part.bits << at * part.type.bits for at, part in enumerate(constants))
        )
        return value.item() if is_pythons else value[()]

    def _line(self, thing: Thing, line: PullArray) -> Tracer:
        if line.length not in self._lengths:
            node = self._input(ScalarValue(line.length), (), WEAK).node
            self._lengths[line.length] = variable(node, 0, _LONGEST)
        for tracer, earlier in self._given.values():
            if earlier is thing:
                return tracer
        node = self._trace.b.capture(line.type, (self._lengths[line.length],))
        self._given[node], self._lines[node] = ((tracer := Tracer(node, ARRAY)), thing), line
        return tracer

    def _input(self, thing: ArrayValue | Number, shape: tuple[int, ...], kind: Any) -> Tracer:
        node = self._trace.b.capture(thing.type, shape)
        self._given[node] = (tracer := Tracer(node, kind)), thing
        return tracer

    def _values_of(self, node: Node) -> list[Value] | Line:
        if node not in self._given:
            return [*small_arrays.constants_in(self._trace.constants[node], node.type)]
        _, thing = self._given[node]
        if node in self._lines:
            return self._lines[node].element_at
        if isinstance(thing, ArrayValue):
            return small_arrays.read(self._emit, thing)
        return [part.value for part in scalars_in(thing)]

    def _written(self) -> list[tuple[Node, ArrayValue, int]]:
        """Each argument that the call stored into, with its new elements' position among the outputs."""
        written = []
        for node, (tracer, thing) in self._given.items():
            if tracer.storage.was_written:
                # A line is changed element by element, so no other may overlap it.
                if node in self._lines and (len(self._lines) > 1 or not isinstance(thing, ArrayValue)):
                    raise self._emit.run_time_shape(
                        "a slice of run-time length can be changed as a whole only with numbers",
                        "write a loop over it, or give it a fixed length, as in `a[k : k + 3]`",
                    )
                if isinstance(thing, ArrayValue):
                    written.append((node, thing, self._output(tracer.node)))
        return written

    def _store(self, array: ArrayValue, before: Any, after: Sequence[Value] | Line) -> None:
        """Only the elements that changed."""
        if callable(after):
            with self._emit.count(0, views.shape_of(self._emit, array)[0], 1) as at:
                accesses.store(self._emit, [pull_arrays.element_of(self._emit, array, at)], [after(at)])
            return
        width, elements = 1 + array.type.is_complex, small_arrays.elements_of(self._emit, array)
        parts = [slice(at * width, (at + 1) * width) for at in range(len(elements))]
        changed = [at for at, part in enumerate(parts) if not before or before[part] != after[part]]
        accesses.store(
            self._emit, [elements[at] for at in changed], [v for at in changed for v in after[parts[at]]]
        )

    # Results

    def _output(self, node: Node) -> int:
        if is_static(node.shape):
            small_arrays.require_small(self._emit, node.shape)
        elif len(node.shape) > 1 or node.shape[0] not in self._lengths.values() or node.type.is_complex:
            raise _RunTimeShapeError
        self._outputs.append(node)
        return len(self._outputs) - 1

    def _planned(self, result: Any) -> Callable[[], Thing]:
        """Add what it needs to the outputs. The function gives its thing, once those have their values."""
        emit = self._emit
        if isinstance(result, tuple | list):
            items = list(map(self._planned, result))
            return lambda: Tuple(tuple(item() for item in items), type(result))
        if not isinstance(result, ArrayLike | np.ndarray):
            return lambda: emit.lift(result)
        tracer = lift(result)
        form = Form(tracer.type, tracer.shape)
        for whole, thing in self._given.values():
            if whole.storage is tracer.storage and has_axes(thing):
                if tracer.shape:
                    return self._view(tracer, whole, thing)
                if tracer.kind is ARRAY and whole.shape == (1,) * whole.ndim and tracer.type is whole.type:
                    return lambda: small_arrays.elements_of(emit, thing)[0]
        if self._viewed is not NONE and (form.shape or isinstance(self._viewed, ArrayValue)):
            raise emit.error(
                "a kernel cannot take a view of a 0-d array",
                "use it as it is, or copy it, as with np.array(v) or np.array([v])",
            )
        position = self._output(tracer.node)
        if not is_static(form.shape):
            length = next(length for length, extent in self._lengths.items() if form.shape == (extent,))
            return lambda: Static(pull_arrays.make(emit, form.type, length, self._results[position]))

        def finish() -> Thing:
            made = small_arrays.make(emit, form, self._results[position])
            for part in scalars_in(made):
                part.weak = tracer.kind is WEAK and part.type is not BOOL
            if (tracer.kind is ARRAY or self._stays_array) and not form.shape:
                return standing_for(made, arrays_behind(self._viewed) | {emit.span})
            return made

        return finish

    def _view(self, view: Tracer, whole: Tracer, array: ArrayValue) -> Callable[[], Thing]:
        """For a result such as that of `reshape`, which shares the elements of an argument."""
        emit, b, order = self._emit, self._trace.b, None
        if view is whole and not self._may_copy:
            return lambda: array
        if not is_static(view.shape + whole.shape):
            raise _RunTimeShapeError
        registers = small_arrays.new_registers(emit, Form(view.type, view.shape))
        if view.type is whole.type:
            order = self._trace.value_of(
                storage.read(b, b.reshape(b.iota(whole.size), whole.shape), view.path)
            )
        if order is None:
            raise CompileError(
                "a kernel cannot take this view", emit.span, "use sb.bitcast, or index with brackets"
            )
        if not view.is_writable:
            registers.read_only = "is a read-only view"
        elif not is_small(array) and (self._may_copy or storage.Reshaped in map(type, view.path)):
            registers.read_only = VIEW_OR_COPY

        def finish() -> Thing:
            if view.is_writable and not self._may_copy:
                if same := small_arrays.rearranged(emit, array, order.reshape(view.shape)):
                    return same
            emit.add(Copy(registers, array, order.ravel().tolist()))
            return ArrayValue(registers)

        return finish
