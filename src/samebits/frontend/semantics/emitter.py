"""The builder as the frontend uses it: it folds constants, can take work back, and holds the limits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from samebits.errors import CompileError
from samebits.frontend.python.captures import Captures
from samebits.frontend.python.signature import Shape
from samebits.frontend.semantics.values import Lazy, Registers, Thing, cell_at
from samebits.ir import nodes
from samebits.ir.builder import Bindings, Builder, Operand, as_value
from samebits.ir.evaluate import fold
from samebits.ir.nodes import Body, Bounds, Buffer, Const, Jump, Label, Value
from samebits.ir.ops import OPS
from samebits.ir.types import I64, Type
from samebits.source import Span

MAX_STEPS = 300_000  # syntax nodes lowered, with loops unrolled and helpers inlined
_MAX_STEPS_TAKEN_BACK = 4 * MAX_STEPS  # in attempts at loops whose types were not yet known
MAX_ITEMS = 16_384  # in a tuple, and so in an unrolled loop

# No launch and no array that a machine can work through is larger.
_MOST_THREADS, _LONGEST_AXIS = 1 << 52, (1 << 62) - 1


class Checkpoint(NamedTuple):
    body: Body
    length: int
    bindings: Bindings
    locals: tuple[Buffer, ...]
    iterators: frozenset[Lazy]
    uses_group: bool
    span: Span | None
    first_error: CompileError | None
    steps: int


class Emitter(Builder, ABC):
    def __init__(self, group_size: tuple[int, ...], name: str = "", bounds: Bounds = "raise") -> None:
        super().__init__()
        self.group_size, self.name, self.bounds = group_size, name, bounds
        self.shapes: dict[Buffer, Shape] = {}  # of this launch's arguments
        self.fixed: dict[tuple[Buffer, int], int] = {}  # the extents among them that the code relies on
        self.has_registers = self.has_calls = False
        self.keeps_calls = True  # as `InlinedCall`s
        self.defers_functions = False  # whether an `Apply` may name a function of a tape, for now
        self._from_arrays: set[Value] = set()  # the integers that are computed from elements
        self.captures = Captures()
        self.uses_group = False
        self.follows_objects = False  # whether a comparison has asked if two floats are one object
        self.lost_objects = False  # whether code was lowered, before that, in a way that cannot tell
        self.locals: tuple[Buffer, ...] = ()  # the local buffers in view
        self.iterators: frozenset[Lazy] = frozenset()  # those in view that nothing has drawn on
        # Lowering goes on after an error, since the end of a loop may widen a variable and so remove it.
        self.first_error: CompileError | None = None
        self.run_time_shapes = 0  # how many have been met, which unrolling a loop might fix
        self.gave_up = False  # no other attempt is worth making
        self._steps = self._steps_taken_back = 0
        self._jumps: dict[Label, list[Jump]] = {}
        self._closed_by: dict[Jump, Body] = {}
        self._limits: dict[Value, tuple[int, int]] = {}
        self._formulas: dict[Value, tuple[str, tuple[Value, ...]]] = {}  # how each integer was computed
        self._extents: dict[Value, tuple[Buffer, int]] = {}

    @abstractmethod
    def call(self, function: object, args: Sequence[Thing], keywords: Mapping[str, Thing]) -> Thing:
        """Lower a call of a helper, a type, or a function that the language knows."""

    @abstractmethod
    def call_numpy(self, function: object, args: Sequence[Thing], keywords: Mapping[str, Thing]) -> Thing:
        """Lower a call of one of NumPy's functions, or of an operator, as `sb.jit` would trace it."""

    @abstractmethod
    def lift(self, value: object, name: str = "") -> Thing:
        """A Python object as a compile-time constant. `name` serves messages."""

    def error(self, why: str, fix: str, notes: Sequence[tuple[str, Span]] = ()) -> CompileError:
        return CompileError(why, self.span, fix, notes)

    def run_time_shape(self, why: str, fix: str, notes: Sequence[tuple[str, Span]] = ()) -> CompileError:
        self.run_time_shapes += 1
        return self.error(why, fix, notes)

    def note(self, error: CompileError) -> None:
        self.first_error = self.first_error or error

    def give_up(self, why: str, fix: str, notes: Sequence[tuple[str, Span]] = ()) -> CompileError:
        self.gave_up = True
        return self.error(why, fix, notes)

    def spend(self, steps: int = 1) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS or self._steps_taken_back > _MAX_STEPS_TAKEN_BACK:
            raise self.give_up(
                f"the kernel is too large: unrolling and inlining it takes over {MAX_STEPS:,} steps",
                "unroll less: a plain `for` over a `range` compiles its body once",
            )

    def check_length(self, length: int) -> None:
        if length > MAX_ITEMS:
            raise self.give_up(
                f"a tuple or unrolled loop may have at most {MAX_ITEMS:,} items",
                "use a plain `for` over a `range`, and pass long tables as array arguments",
            )
        self.spend(length // 8)

    def checkpoint(self) -> Checkpoint:
        """Later writes to variables are taken back only if they were made inside a construct."""
        place = self.body, len(self.body), self._bindings
        in_view = self.locals, self.iterators
        return Checkpoint(*place, *in_view, self.uses_group, self.span, self.first_error, self._steps)

    def roll_back(self, checkpoint: Checkpoint) -> None:
        """Take back the code since the checkpoint, but not its errors."""
        self.body, length, self._bindings, self.locals, self.iterators, self.uses_group, self.span = (
            checkpoint[:7]
        )
        dropped = {each for each in nodes.walk(self.body[length:]) if isinstance(each, Jump)}
        for label in {jump.target for jump in dropped} & self._open.keys() & self._jumps.keys():
            arrivals = self._open[label].arrivals
            arrivals[:] = [arrival for arrival in arrivals if arrival[0] not in dropped]
            self._jumps[label] = [jump for jump, _ in arrivals]
        del self.body[length:]
        self.reachable = True

    def try_again(self, checkpoint: Checkpoint) -> None:
        """Take back the code since the checkpoint, with its errors and its cost."""
        self.roll_back(checkpoint)
        self._steps_taken_back += self._steps - checkpoint.steps
        self.first_error, self._steps = checkpoint.first_error, checkpoint.steps

    # Values

    def apply(self, op: str, args: tuple[Value, ...], type_: Type) -> Value:
        constants = [arg for arg in args if isinstance(arg, Const)]
        if len(constants) == len(args) and op in OPS:
            return fold(op, constants, type_)
        if op == "select" and isinstance(args[0], Const):
            return args[1] if args[0].bits else args[2]
        result = super().apply(op, args, type_)
        if type_.is_integer:
            self._formulas[result] = op, args
            self.derive(result, args)
        if type_ is I64 and op == "cast" and not args[0].type.is_float:
            self.note_limits(result, *self.limits(args[0]))
        elif type_ is I64 and op == "mul":
            corners = [a * b for a in self.limits(args[0]) for b in self.limits(args[1])]
            self.note_limits(result, min(corners), max(corners))
        return result

    def as_call(self, function: Hashable, args: Sequence[Value], values: Sequence[Value]) -> Sequence[Value]:
        """The values, which inlined code has computed, as the results of a function with a derivative."""
        if not self.keeps_calls or all(isinstance(value, Const) for value in values):
            return values
        outputs = tuple(Value(value.type) for value in values)
        self.add(nodes.InlinedCall(function, tuple(args), tuple(values), outputs))
        self.has_calls = True
        return outputs

    def query(self, name: str, axis: int = 0) -> Value:
        result = super().query(name, axis)
        self.note_limits(result, int(name.startswith("num_")), _MOST_THREADS)
        return result

    def extent(self, buffer: Buffer, axis: int) -> Value:
        result = super().extent(buffer, axis)
        if not isinstance(result, Const):
            self.note_limits(result, 0, _LONGEST_AXIS)
            self._extents[result] = buffer, axis
        return result

    def present_extent(self, buffer: Buffer, axis: int) -> int | None:
        """What it is in this launch. Code may rely on that only after `fix_extent`."""
        return self.shapes.get(buffer, buffer.shape)[axis]

    def fix_extent(self, buffer: Buffer, axis: int) -> None:
        """Make the code serve only launches that have the present extent."""
        if buffer.shape[axis] is None and (extent := self.present_extent(buffer, axis)) is not None:
            self.fixed[buffer, axis] = extent

    def is_count(self, value: Value) -> bool:
        """Whether an i64 would be a Python int, as ids, lengths and counters are, and not one of NumPy's."""
        return value not in self._from_arrays

    def derive(self, value: Value, sources: Iterable[Value]) -> None:
        if value.type.is_integer and not self._from_arrays.isdisjoint(sources):
            self._from_arrays.add(value)

    def formula(self, value: Value) -> tuple[str, tuple[Value, ...]]:
        """The op that gave an integer, and its operands; or no name and none."""
        return self._formulas.get(value, ("", ()))

    def measured(self, value: Value) -> tuple[Buffer, int] | None:
        """The axis whose extent the value is."""
        return self._extents.get(value)

    def load(self, buffer: Buffer, index: Sequence[Operand]) -> Value:
        if isinstance(buffer, Registers) and buffer.contents:
            if (cell := cell_at(buffer, [as_value(each, I64) for each in index])) is not None:
                return buffer.contents[cell]
        self.note_element(result := super().load(buffer, index))
        return result

    def note_element(self, value: Value) -> None:
        if value.type.is_integer:
            self._from_arrays.add(value)

    def limits(self, value: Value) -> tuple[int, int]:
        """The least and the greatest that an integer can be, as far as is evident."""
        if isinstance(value, Const):
            return value.integer, value.integer
        return self._limits.get(value, (value.type.lowest, value.type.highest))

    def share_limits(self, original: Value, copy: Value) -> None:
        self.derive(copy, [original])
        if original in self._limits:
            self._limits[copy] = self._limits[original]

    def note_limits(self, value: Value, least: int, greatest: int) -> None:
        if I64.lowest <= least and greatest <= I64.highest:
            self._limits[value] = least, greatest

    def require(self, condition: Value, message: str) -> None:
        """Fault at run time unless the condition holds."""
        if not (isinstance(condition, Const) and condition.bits):
            self.add(nodes.Assert(condition, message))

    # Control flow

    def jump(self, label: Label, values: Iterable[Value] = ()) -> None:
        if self.reachable:
            super().jump(label, values)
            jump = self._open[label].arrivals[-1][0]
            self._jumps.setdefault(label, []).append(jump)
            self._closed_by[jump] = self.body

    def jumps_to(self, label: Label) -> Sequence[Jump]:
        return self._jumps.get(label, ())

    @contextmanager
    def arm(self, construct: nodes.Construct, body: Body) -> Iterator[None]:
        in_view, iterators = self.locals, self.iterators
        if repeats := isinstance(construct, nodes.Loop):
            self.iterators = frozenset()  # a second turn would find them used up
        with super().arm(construct, body):
            yield
        self.locals, self.iterators = in_view, iterators if repeats else iterators & self.iterators

    @contextmanager
    def exit_point(self) -> Iterator[Label]:
        """Like `block`, but leaves a `Block` behind only if a jump really cuts the body short."""
        self.spend(3)
        outer = self.body
        with self.block() as label:
            inner = self.body
            yield label
            self.jump(label)
            arrivals, in_view = self._open[label].arrivals, (self.locals, self.iterators)
            straight = arrivals.pop() if len(arrivals) == 1 and inner[-1] is arrivals[0][0] else None
        if straight:
            outer[-1:] = inner[:-1]
            self._bindings, (self.locals, self.iterators), self.reachable = straight[1], in_view, True
            del self._jumps[label]
        elif not arrivals:
            outer[-1:] = inner
            if inner and isinstance(inner[-1], Jump):
                self._closed_by[inner[-1]] = outer

    @contextmanager
    def before(self, jump: Jump) -> Iterator[None]:
        """Add to the body that a jump has closed."""
        outer, self.body = self.body, self._closed_by[jump]
        self.body.pop()
        try:
            yield
        finally:
            self.body.append(jump)
            self.body = outer
