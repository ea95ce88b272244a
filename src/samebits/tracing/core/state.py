"""A trace in progress: its builder, its open bodies, and the values that are known before any run."""

from __future__ import annotations

import hashlib
from collections.abc import Container, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import IntEnum
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from samebits.context import ContextScope, context_variable, setting
from samebits.errors import LaunchError
from samebits.ir.types import Type
from samebits.runtime import copying, views
from samebits.runtime.launch import handling
from samebits.runtime.views import View
from samebits.source import INTERPRETED, Span, caller_frame, caller_span
from samebits.tape import oracle
from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.nodes import Node, Tape
from samebits.tracing.core.complexes import ComplexBuilder
from samebits.tracing.core.hints import Hints
from samebits.tracing.core.refusals import Raised, UnknownValueError, refusal, too_many_operations

if TYPE_CHECKING:
    from samebits.tracing.core.storage import Storage
    from samebits.tracing.core.unions import Union
    from samebits.tracing.python.state.heap import Heap
    from samebits.tracing.python.state.values import Deferred

MAX_OPERATIONS = 300_000
MOST_TURNS = 1 << 56  # of a loop: years of work
_NODES_PER_OPERATION = 2  # past which one counts as several

_UNKNOWN = nodes.Input, nodes.Capacity, nodes.Stale

CURRENT: ContextVar[Trace | None] = context_variable("samebits trace", default=None)


class Known(IntEnum):
    """When a value is known."""

    ALWAYS = 0
    FROM_CAPTURES = 1  # for as long as the captured arrays keep their contents
    AT_RUN_TIME = 2


class Origin(NamedTuple):
    """A value `is_fixed` if it stands in for one that a trace could know, but for its `culprits`.

    Those are the kept loops whose counters or state it comes from, and the numbers read at each call.
    """

    culprits: frozenset[Hashable] = frozenset()
    is_fixed: bool = True


class Location(Protocol):
    """Something that traced code can change: an array's elements, an attribute, a cell."""

    label: str
    is_variable: bool

    def read(self) -> Any: ...

    def replace(self, value: Any) -> None:
        """Change it, and note that in the journal of the present scope."""

    def restore(self, value: Any) -> None: ...


class TraceScope:
    """The whole function, or a body within it.

    `before` is the journal of the older locations that it changed, and `objects` has the Python objects
    that it made. Only a scope that `follows_python` may change older objects, so `sb.loop`'s body may not.
    """

    __slots__ = ("_facts", "before", "follows_python", "is_open", "objects", "outer", "trace", "turns")

    def __init__(self, trace: Trace, *, follows_python: bool = False) -> None:
        self.trace, self.follows_python = trace, follows_python
        self.outer: TraceScope | None = getattr(trace, "scope", None)
        self.is_open = True
        self.turns: int = self.outer.turns if self.outer else 1  # the most, of all kept loops around it
        self.before: dict[Any, Any] = {}
        self.objects: dict[int, Any] = {}
        self._facts: dict[Node, bool] = {}

    def note(self, condition: Node, holds: bool) -> None:
        """A branch or a check has settled this for the rest of the scope."""
        if isinstance(condition, nodes.Apply) and condition.op == "not":
            self.note(condition.operands[0], not holds)
        else:
            self._facts[condition] = holds

    def truth_of(self, condition: Node) -> bool | None:
        """None if only a run can tell."""
        if isinstance(condition, nodes.Constant):
            return bool(condition.bits)
        if isinstance(condition, nodes.Apply) and condition.op == "not":
            holds = self.truth_of(condition.operands[0])
            return None if holds is None else not holds
        scope = self
        while condition not in scope._facts and scope.outer:
            scope = scope.outer
        return scope._facts.get(condition)


class Trace:
    heap: Heap
    is_one_thread = False  # whether it is a call on a kernel's small arrays

    def __init__(self, hints: Hints) -> None:
        self.b, self.hints = ComplexBuilder(), hints
        self.root = self.scope = TraceScope(self)
        self.constants: dict[Node, View] = {}
        self.captured: dict[Node, View] = {}
        self._order = 0
        self.order_matters = False  # whether the tape might have been another, had it more derivatives
        self.keeps_rules = False  # whether the finished tape is still to be differentiated
        self.open_rules: list[Any] = []  # the functions of sb.custom_vjp whose rules are being traced
        self.depends_on_layout = False
        self.nominal_lengths: dict[Hashable, int] = {}  # see `storage.nominal`
        self.retyped: dict[Storage, Span] = {}  # those whose bytes are seen as another type, and where
        self.foreign_names: set[str] = set()  # the attributes of its inputs that are not NumPy's arrays
        self.origins: dict[Node, Origin] = {}  # of the nodes that stand for culprits
        self.stand_ins_used = 0  # how often a rule has treated one as it would a constant
        # The interpreter's own
        self.calls: list[Deferred] = []  # those that are made after each run
        self.entry: CodeType | None = None  # of the function whose result goes straight to the caller
        self.handled: Raised | None = None  # the exception whose `except` block is running
        self.caught: dict[int, Raised] = {}  # by the id of the exception
        self.escaping: Any = None  # what the frame that has just ended may have raised
        self.faults: list[Any] = []  # what each exception that became a fault would lose
        self.generators: list[Any] = []
        self.locks: set[Any] = set()
        self.cached: dict[Any, Any] = {}  # what helpers under `functools.cache` gave
        self.selected: list[Any] = []  # the arrays that came out of other libraries' objects
        self.shared_reads: dict[tuple[Any, ...], Any] = {}  # of sparse matrices, which are slow to repeat
        self.labelled: list[tuple[Any, Any]] = []  # outer labelled arrays, and what stands for each
        self.labels: dict[Any, Any] = {}
        self.roundings = 0  # how many steps so far the host might have rounded in another way
        self.loops: dict[Span, str] = {}  # why each of Python's is unrolled, if it is
        self.written_in: dict[Hashable, list[Storage]] = {}  # by each kept loop, when it was last traced
        self.turns: dict[Hashable, int] = {}  # the most that each kept loop takes
        self.listed: set[Node] = set()  # the constants that Python had as lists
        self.copied_items: set[Storage] = set()  # of the arrays that came out of tables
        self.stand_ins: dict[Hashable, tuple[Node, Any]] = {}  # see `models/empty_lists.py`
        self.made_once: dict[Hashable, Any] = {}  # for all passes over a loop's body, so that it settles
        self.choices: dict[int, Any] = {}  # the strings and members of enums among which a run chooses
        self.unions: dict[Storage, Union] = {}  # the numbers whose type depends on the path
        self.operations = self.branches = 0
        self._derived: dict[Node, Origin] = {}
        self._spans: dict[tuple[int, int], Span] = {}
        self._positions: dict[int, tuple[CodeType, list[Any]]] = {}  # it keeps the code, and so its id
        self._by_contents: dict[tuple[Any, ...], Node] = {}
        self._known: dict[Node, Known] = {}
        self._values: dict[Node, View] = {}

    def close(self) -> None:
        """Let go of the call's arguments at once, whatever cycles the trace is part of."""
        self.root.is_open = False
        vars(self).clear()

    def step(self) -> None:
        """Count an operation, and blame the user's present expression for the nodes that follow."""
        if not self.is_one_thread:  # a kernel's line has no frame
            frame = caller_frame()
            site = id(frame.f_code), frame.f_lasti
            if site not in self._spans:
                self._spans[site] = self._span_of(frame)
            self.b.span = self._spans[site]
        self.operations += 1
        self.roundings += 1
        if self.operations > MAX_OPERATIONS or self.b.size > _NODES_PER_OPERATION * MAX_OPERATIONS:
            raise too_many_operations(MAX_OPERATIONS, next(reversed(self.hints.unrolled.values()), None))

    def _span_of(self, frame: FrameType) -> Span:
        """With columns, which tell two expressions on one line from two turns of a loop."""
        code = frame.f_code
        if id(code) not in self._positions:
            self._positions[id(code)] = code, list(code.co_positions())
        first, last, start, end = self._positions[id(code)][1][frame.f_lasti // 2]
        span = Span(code.co_filename, first or frame.f_lineno)
        if first != last or start is None:
            return span
        if not (line := span.full_line()).isascii():  # the columns count bytes
            start, end = (len(line.encode()[:column].decode(errors="ignore")) for column in (start, end))
        return span._replace(start=start, end=end)

    @contextmanager
    def body(self) -> Iterator[TraceScope]:
        """Trace a nested tape. Outer arrays get their values back afterwards."""
        outer, span = self.scope, self.b.span
        self.scope = scope = TraceScope(self)
        try:
            with self.b.nested():
                yield scope
        except Raised as raised:
            raised.is_catchable = False  # the body may never run
            raise
        finally:
            scope.is_open, self.scope, self.b.span = False, outer, span
            for storage, node in scope.before.items():
                storage.restore(node)

    @property
    def order(self) -> int:
        """How many derivatives will be taken of what is being traced."""
        self.order_matters = True
        return self._order

    @contextmanager
    def differentiating(self, times: int = 1) -> Iterator[None]:
        self._order += times
        try:
            yield
        finally:
            self._order -= times

    @property
    def may_be_differentiated(self) -> bool:
        """A kernel is compiled before that is known."""
        return self.order > 0 or self.is_one_thread

    def constant(self, array: View) -> Node:
        """The array's present contents."""
        type_ = element_type(array.dtype)
        parts = map(views.as_bits, (array.real, array.imag) if type_.is_complex else (array,))
        if not array.size or all((bits == bits.flat[0]).all() for bits in parts):
            return self.b.filled(type_.bits_of(array.flat[:1]), type_, array.shape)
        array = np.array(array, order="C")
        key = type_, array.shape, hashlib.sha256(array.reshape(-1).view(np.uint8).data).digest()
        if key not in self._by_contents:
            node = self._by_contents[key] = self.b.capture(type_, array.shape, "constant")
            self.constants[node] = self._values[node] = array
        return self._by_contents[key]

    def when_known(self, node: Node) -> Known:
        known = self._known
        for each in _in_order(node, known, self.origins):
            if each in self.captured:
                known[each] = Known.FROM_CAPTURES
            elif each in self.origins or (isinstance(each, _UNKNOWN) and each not in self.constants):
                known[each] = Known.AT_RUN_TIME
            else:
                known[each] = max((known[used] for used in each.uses()), default=Known.ALWAYS)
        return known[node]

    def origin_of(self, node: Node) -> Origin:
        derived = self._derived
        for each in _in_order(node, derived, self.origins):
            if each in self.origins:
                derived[each] = self.origins[each]
            elif isinstance(each, nodes.Input):
                derived[each] = Origin(is_fixed=each in self.constants or each in self.captured)
            else:
                derived[each] = _combined([derived[used] for used in each.uses()])
        return derived[node]

    def derive(self, node: Node, sources: list[Node]) -> None:
        """Say what one result of a branch comes from, which is less than all that the branch uses."""
        self._derived[node] = _combined(list(map(self.origin_of, sources)))

    def is_stand_in(self, node: Node) -> bool:
        return self.origin_of(node).is_fixed

    def is_stand_in_number(self, number: int) -> bool:
        return all(map(self.is_stand_in, symbolic.nodes_in([number])))

    def culprits_of(self, node: Node) -> frozenset[Hashable]:
        origin = self.origin_of(node)
        return origin.culprits if origin.is_fixed else frozenset()

    def prefer_known(self, node: Node) -> None:
        """A rule gives other bits for a constant than for a run-time value, so a stand-in will not do."""
        if (culprits := self.culprits_of(node)) and not self.hints.is_cautious:
            why = "the bits of this step depend on knowing a value when it is traced"
            raise UnknownValueError(why, caller_span(), "convert it to one dtype first").blaming(culprits)

    def was_read(self, captured: Node) -> bool:
        """Whether Python looked at the contents of a captured array."""
        return captured in self._values

    def steady_value(self, node: Node) -> View | None:
        """As `value_of`, for a rule that can do without. So None, once captured arrays have changed it."""
        label, numbers = f"the shapes at {self.b.span}, step {self.operations}", self.hints.numbers
        if numbers is None or self.when_known(node) is not Known.FROM_CAPTURES:
            return self.value_of(node)
        if label in numbers.changing and self.hints.is_run_time(label, None):
            return None
        value: Any = self.value_of(node)
        return None if self.hints.is_run_time(label, hash(value.tobytes())) else value

    def value_of(self, node: Node) -> View | None:
        """What every run would compute. The trace then holds only while the captured arrays in it do."""
        if isinstance(node, nodes.Constant) and not node.lengths:
            return np.broadcast_to(node.type.from_bits(node.bits), node.shape)
        if self.when_known(node) is Known.AT_RUN_TIME:
            return None
        values, work = self._values, []
        for each in _in_order(node, values):
            if each in self.captured:
                values[each] = np.asarray(copying.to_host(self.captured[each]), each.type.dtype)
            else:
                work.append(each)
        if work:
            given = tuple({used: None for each in work for used in each.uses() if used in values})
            with untraced():
                (result,) = oracle.evaluate(Tape(given, work, (node,)), [values[each] for each in given])
            values[node] = np.asarray(result)
        return values[node]


def _combined(origins: list[Origin]) -> Origin:
    if not all(origin.is_fixed for origin in origins):
        return Origin(is_fixed=False)
    return Origin(frozenset().union(*(origin.culprits for origin in origins)))


def _in_order(last: Node, done: dict[Node, Any], leaves: Container[Node] = ()) -> list[Node]:
    """A node and all that it needs, each after its operands, stopping at those that are `done`."""
    listed: dict[Node, None] = {}
    stack = [(last, False)]
    while stack:
        node, is_ready = stack.pop()
        if is_ready:
            listed[node] = None
        elif node not in done and node not in listed:
            stack.append((node, True))
            stack.extend((used, False) for used in node.uses() if node not in leaves)
    return list(listed)


def untraced() -> ContextScope[None]:
    """Run for real, in the middle of a trace."""
    return setting({CURRENT: None, INTERPRETED: [], **handling(None, is_final=True)})


def current() -> Trace:
    trace = CURRENT.get()
    if trace is None:
        raise escaped()
    return trace


def builder() -> ComplexBuilder:
    return current().b


def escaped() -> Exception:
    why = "this traced value escaped from the jitted function, or the body, in which it was made"
    return refusal(why, "return it from there, instead of keeping it in a list, an attribute or a global")


def element_type(dtype: Any) -> Type:
    try:
        return views.element_type(np.dtype(dtype), "this value")
    except LaunchError as error:
        raise refusal(error.why, error.fix) from None
