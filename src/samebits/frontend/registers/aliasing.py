"""Expand each `Copy`, so that the copy behaves as the array that it stands for.

    v = vel[i]                  A copy of a row of memory remembers where it came from, if that can matter.
    if hits_wall:               A store into it also goes there, and it is read again once memory may have
        v = -v                  changed. Both happen only on the paths that brought the row.
    v[1] = 0

If a copy and another small or local array may be one array, it is an error to change one and then read the
other. A data-flow analysis finds all this, so a kernel that does neither pays nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from samebits.errors import CompileError
from samebits.frontend.registers.lifetimes import Lifetimes
from samebits.frontend.semantics import accesses
from samebits.frontend.semantics.arrays import small_arrays
from samebits.frontend.semantics.arrays.copies import VIEW_OR_COPY, Copy
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.values import UNNAMED_ARRAY, ArrayValue, Registers
from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Const, Label, Scope, Space, Statement, Value
from samebits.ir.types import I32, I64

_NOWHERE = Const(I32, 0)


def expand_copies(emit: Emitter, body: Body) -> None:
    copies = nodes.find(body, Copy)
    if copies:
        accessed = {access.buffer for access in nodes.find(body, nodes.Access)}
        needed = _with_sources(accessed, copies)
        live = [copy for copy in copies if copy.target in needed]
        _Expansion(emit, _Analysis(body, live), live).rewrite(body)


def _with_sources(buffers: set[Buffer], copies: Sequence[Copy]) -> set[Buffer]:
    """And all that is copied into them, at any remove."""
    sources: dict[Buffer, list[Buffer]] = {}
    for copy in copies:
        if isinstance(copy.source, ArrayValue):
            sources.setdefault(copy.target, []).append(copy.source.buffer)
    found, pending = set(buffers), list(buffers)
    while pending:
        new = set(sources.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found


class _State(NamedTuple):
    """What may hold at some point, by any path."""

    same: frozenset[tuple[Buffer, Buffer]] = frozenset()  # a local array, and another or a buffer that it is
    spoiled: frozenset[tuple[Buffer, nodes.Access]] = frozenset()  # by this store under another name
    stale: frozenset[Buffer] = frozenset()  # the memory that it came from has changed

    def merged(self, other: _State | None) -> _State:
        return _State(*map(frozenset.union, self, other)) if other else self  # type: ignore[arg-type]

    def partners(self, buffer: Buffer) -> set[Buffer]:
        return {other for one, other in self.same if one is buffer}


def _is_memory(buffer: Buffer) -> bool:
    return buffer.space is not Space.LOCAL


class _Analysis:
    """`homes` has the loads that must first read memory again, and the stores that must also write it."""

    def __init__(self, body: Body, copies: Sequence[Copy]) -> None:
        self.homes: dict[nodes.Access, set[Buffer]] = {}
        self._copies, self._lives = set(copies), Lifetimes(body)
        self._arrived: dict[Label, _State] = {}
        self._body(body, _State())

    def _body(self, body: Body, start: _State) -> None:
        state: _State | None = start
        for statement in body:
            state = state and self._step(statement, state)

    def _step(self, statement: Statement, state: _State) -> _State | None:
        match statement:
            case nodes.Jump(target=label):
                self._arrived[label] = state.merged(self._arrived.get(label))
            case nodes.Loop(head=head):
                entry, self._arrived[head] = None, state.merged(self._arrived.get(head))
                while entry != self._arrived[head]:
                    self._body(statement.body, entry := self._arrived[head])
                return self._arrived.get(statement.label)
            case nodes.Construct():
                for inner in statement.bodies():
                    self._body(inner, state)
                return self._arrived.get(statement.label)
            case Copy() if statement in self._copies:
                return self._copied(statement, state)
            case _ if not any(state):
                pass
            case nodes.Declare(buffer=buffer):
                return self._without(state, buffer, statement)
            case nodes.Load():
                return self._loaded(statement, state)
            case nodes.Store(buffer=buffer) if not _is_memory(buffer):
                return self._stored(statement, state)
            case nodes.Access(buffer=buffer) if not _is_deferred(statement):
                return _after_write(_with_doubts(state, statement), {buffer})
            case nodes.Barrier() | nodes.Collective(scope=Scope.GRID):
                return _after_write(state, {other for _, other in state.same})
        return state

    def _without(self, state: _State, new: Buffer, statement: Statement) -> _State:
        """Forget the array that a buffer held, and all that are used no more."""
        now, last = self._lives.start[statement], self._lives.last

        def stays(buffer: Buffer) -> bool:
            return buffer is not new and (last.get(buffer, now) >= now or _why_read_only(buffer) != "")

        return _State(
            frozenset(pair for pair in state.same if stays(pair[0]) and stays(pair[1])),
            frozenset(pair for pair in state.spoiled if stays(pair[0])),
            frozenset(filter(stays, state.stale)),
        )

    def _copied(self, copy: Copy, before: _State) -> _State:
        target, state = copy.target, self._without(before, copy.target, copy)
        if not isinstance(copy.source, ArrayValue):
            return state
        source = copy.source.buffer
        partners = {source, *state.partners(source)} - {target}
        pairs = {(target, each) for each in partners} | {
            (each, target) for each in partners if not _is_memory(each)
        }
        return _State(
            state.same | pairs,
            state.spoiled | {(target, store) for buffer, store in before.spoiled if buffer is source},
            state.stale | {target} if source in before.stale else state.stale,
        )

    def _loaded(self, load: nodes.Load, state: _State) -> _State:
        stores = [store for buffer, store in state.spoiled if buffer is load.buffer]
        if stores:
            store = min(stores, key=self._lives.start.__getitem__)
            one, other = (ArrayValue(each.buffer).label for each in (load, store))
            raise CompileError(
                f"{one} may or may not share its elements with "
                f"{'another' if other == UNNAMED_ARRAY else other}, which has been changed",
                load.span,
                "give one of them a `.copy()` where it is assigned",
                [("it is changed here", store.span)] if store.span else [],
            )
        if load.buffer not in state.stale:
            return state
        self.homes[load] = set(filter(_is_memory, state.partners(load.buffer)))
        return state._replace(stale=state.stale - {load.buffer})

    def _stored(self, store: nodes.Store, state: _State) -> _State:
        buffer, partners = store.buffer, state.partners(store.buffer)
        if why := max(map(_why_read_only, partners), default=""):
            why = f"{ArrayValue(buffer).label} cannot be changed, since on some path it {why}"
            raise CompileError(why, store.span, "change a `.copy()` of it")
        if homes := set(filter(_is_memory, partners)):
            self.homes[store] = homes
            is_exact = buffer not in state.stale and all(home.type is buffer.type for home in homes)
            state = _after_write(state, homes)
            state = state._replace(stale=state.stale - {buffer}) if is_exact else state
        return state._replace(spoiled=state.spoiled | {(each, store) for each in partners - homes})


def _why_read_only(buffer: Buffer) -> str:
    return buffer.read_only if isinstance(buffer, Registers) else ""


def _is_deferred(access: nodes.Access) -> bool:
    """A float sum reaches memory only at a sync, or when the launch ends."""
    return isinstance(access, nodes.Atomic) and (
        access.op == "load" or (access.op == "add" and access.buffer.type.is_float)
    )


def _with_doubts(state: _State, write: nodes.Access) -> _State:
    """What may be a view of the written array, or else a copy of it, has no known value afterwards."""
    doubtful = {
        (copy, write)
        for copy, home in state.same
        if home is write.buffer and VIEW_OR_COPY in map(_why_read_only, {copy, *state.partners(copy)})
    }
    return state._replace(spoiled=state.spoiled | doubtful)


def _after_write(state: _State, written: set[Buffer]) -> _State:
    """Any two arguments may overlap."""
    is_global = any(buffer.space is Space.GLOBAL for buffer in written)
    stale = {
        copy
        for copy, home in state.same
        if (is_global if home.space is Space.GLOBAL else home.space is Space.SHARED and home in written)
    }
    return state._replace(stale=state.stale | stale)


class _Origin(NamedTuple):
    """Where a copy came from: the number of a buffer, or 0; and for each axis, each element's index."""

    home: Registers
    indices: list[Registers]


class _Expansion:
    def __init__(self, emit: Emitter, analysis: _Analysis, copies: Sequence[Copy]) -> None:
        self._emit, self._homes, self._copies = emit, analysis.homes, set(copies)
        sources = (copy.source.buffer for copy in copies if isinstance(copy.source, ArrayValue))
        self._numbers = {buffer: k for k, buffer in enumerate(dict.fromkeys(filter(_is_memory, sources)), 1)}
        ndim = max((len(buffer.shape) for buffer in self._numbers), default=0)
        tracked = _with_sources({access.buffer for access in self._homes}, copies)
        self._origins: dict[Buffer, _Origin] = {
            target: _Origin(Registers(I32, ()), [Registers(I64, target.fixed_shape) for _ in range(ndim)])
            for target in {copy.target for copy in copies} & tracked
        }

    def rewrite(self, body: Body) -> None:
        emit, statements = self._emit, body[:]
        body.clear()
        for statement in statements:
            for inner in statement.bodies():
                self.rewrite(inner)
            emit.body, emit.span, emit.reachable = body, statement.span, True
            if isinstance(statement, Copy):
                if statement in self._copies:
                    self._copy(statement)
                continue
            if isinstance(statement, nodes.Access) and statement in self._homes:
                self._visit_homes(statement)
            body.append(statement)

    def _copy(self, copy: Copy) -> None:
        emit, target, source = self._emit, copy.target, copy.source
        elements: list[ArrayValue] = []
        if isinstance(source, ArrayValue):
            elements = small_arrays.elements_of(emit, source)
            elements = elements if copy.order is None else [elements[at] for at in copy.order]
            values = [emit.cast(value, target.type) for value in accesses.load(emit, elements)]
        else:
            why = "a number that is an array on another path must be 0; start with np.zeros or np.full"
            emit.require(emit.op("eq", source.value, 0), why)
            values = [Const(target.type, 0)] * (target.nbytes // target.type.size)
        small_arrays.fill(emit, target, values)
        if target in self._origins:
            self._note_origin(self._origins[target], elements)

    def _note_origin(self, origin: _Origin, elements: Sequence[ArrayValue]) -> None:
        emit, indices = self._emit, [index for element in elements for index in element.indices]
        buffer = elements[0].buffer if elements else None
        home: Value = _NOWHERE
        columns: Sequence[Sequence[Value]] = []
        if buffer and buffer in self._numbers:
            home, columns = Const(I32, self._numbers[buffer]), list(zip(*indices, strict=True))
        elif buffer and (earlier := self._origins.get(buffer)):
            home = emit.load(earlier.home, ())
            columns = [[emit.load(axis, index) for index in indices] for axis in earlier.indices]
        if columns:
            tests = [element.checked for element in elements for _ in element.indices]
            if len(set(tests)) == 1:
                home = emit.op("select", accesses.is_inside(emit, tests[0]), home, _NOWHERE)
            else:  # with bounds="zero", where an index of -1 drops the access
                pairs = zip(tests, columns[0], strict=True)
                leading = [emit.op("select", accesses.is_inside(emit, test), at, -1) for test, at in pairs]
                columns = [leading, *columns[1:]]
        small_arrays.fill(emit, origin.home, [home])
        for axis, registers in enumerate(origin.indices):
            small_arrays.fill(emit, registers, columns[axis] if axis < len(columns) else ())

    def _visit_homes(self, access: nodes.Access) -> None:
        emit, copy, origin = self._emit, access.buffer, self._origins[access.buffer]

        def place(home: Buffer, index: Sequence[Value | int]) -> list[Value]:
            return [emit.load(axis, index) for axis in origin.indices[: len(home.shape)]]

        for home in sorted(self._homes[access], key=self._numbers.__getitem__):
            with emit.when(emit.op("eq", emit.load(origin.home, ()), self._numbers[home])):
                if isinstance(access, nodes.Store):
                    emit.store(home, place(home, access.index), emit.cast(access.value, home.type))
                    continue
                for index in np.ndindex(copy.fixed_shape):
                    emit.store(copy, index, emit.cast(emit.load(home, place(home, index)), copy.type))
