"""Atomic adds to replicated arrays, merged exactly.

Each rank adds into zeros of its own: integers for an integer array, and a ledger's limbs for floats. Integers
sum over the ranks in any order, and then every rank rounds each cell once.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from samebits.backends.protocol import Device, Geometry
from samebits.dist.team import Team
from samebits.errors import LaunchError
from samebits.ir import nodes
from samebits.ir.builder import Builder, Operand, as_value
from samebits.ir.nodes import Buffer, Const, Program, Statement, Value
from samebits.ir.types import I64, Type
from samebits.ops.calls import Call
from samebits.ops.fold import exact
from samebits.passes.core.ledger_layout import limb_count
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.grid.exact_sums import LIMB_MARKS, Ledger, Taken, cell_number, summed_buffers
from samebits.runtime import copying, creation, views
from samebits.runtime.geometry import DEFAULT_GROUP_SIZES
from samebits.runtime.launch import Launch, handled_by, intercept, launch_program, submit
from samebits.runtime.views import View
from samebits.source import caller_span


class _OpenLedger(Ledger):
    """A ledger that is an ordinary argument, with a row for the marks and then one for each limb."""

    def __init__(self, buffer: Buffer) -> None:
        super().__init__(buffer, 0, small=False, exclusive=False)
        self._planes = self.planes = Buffer(f"the sums of {buffer.name}", I64, (None, None))

    def deposit(self, b: Builder, cell: Value, value: Value) -> None:
        def place(limb: Operand) -> list[Value]:
            return [b.op("add", b.cast(as_value(limb, I64), I64), 1), cell]

        def mark_home() -> None:
            b.atomic("or", self.planes, place(-1), self._mark(b, Const.of(I64, self._home[-1])))

        self._add_to_limbs(b, place, value, mark_home)

    def marked_limbs(self, marks: int) -> range:
        lowest, past = (marks & -marks).bit_length() - 1, marks.bit_length()
        coarse = self._coarseness
        return range(max((lowest << coarse) - coarse, 0), min(past << coarse, limb_count(self._type)))


class _MergedLedger(Ledger):
    """All ranks' ledgers, summed: the marks, and from limb `first` on, the low and the high halves."""

    def __init__(self, buffer: Buffer) -> None:
        super().__init__(buffer, 0, small=False, exclusive=False)
        self._marks, self._halves = Buffer("marks", I64, (None,)), Buffer("halves", I64, (None,) * 3)
        self._first = Value(I64, "first")

    def _take(self, b: Builder, cell: Value, limb: Operand) -> Taken:
        zero = Const.of(I64, 0)
        if limb == -1:
            return Taken(zero, zero, b.load(self._marks, [cell]))
        places = [(b.op("sub", limb, self._first), half, cell) for half in (0, 1)]
        low, high = (b.load(self._halves, place) for place in places)
        for place in places:
            b.store(self._halves, place, 0)
        return Taken(low, high, zero)

    def rounding(self) -> Program:
        b = Builder()
        self._settle(b, b.query("global_id"))
        parameters = (self._buffer, self._marks, self._halves, self._first)
        return Program("round_sums", parameters, b.finish(), bounds="zero")


@functools.cache
def _rounding(type_: Type, ndim: int) -> Program:
    return _MergedLedger(Buffer("cells", type_, (None,) * ndim)).rounding()


@functools.lru_cache(maxsize=256)
def _depositing(program: Program, summed: tuple[Buffer, ...]) -> Program:
    """The program with one more argument for each of `summed`, to take its adds. They must be in range."""
    ledgers = {buffer: _OpenLedger(buffer) for buffer in summed if buffer.type.is_float}
    takers = {
        buffer: ledgers[buffer].planes if buffer in ledgers else replace(buffer, shape=(None,))
        for buffer in summed
    }

    class Redirector(Rewriter):
        def statement(self, statement: Statement) -> None:
            if not isinstance(statement, nodes.Atomic) or statement.buffer not in takers:
                self.copy(statement)
                return
            buffer, value = statement.buffer, self.value(statement.args[0])
            cell = cell_number(self.b, buffer, self.values(statement.index))
            if buffer in ledgers:
                ledgers[buffer].deposit(self.b, cell, value)
            elif (old := self.b.atomic("add", takers[buffer], [cell], value)) and statement.result:
                self.bound[statement.result] = old

    body = Redirector().rewrite(program.body)
    return replace(program, parameters=(*program.parameters, *takers.values()), body=body)


def _identity(view: View) -> object:
    return views.address_of(view), view.dtype, view.shape, view.strides


def refuse_overlaps(targets: Mapping[Buffer, View]) -> None:
    """As a single process does, since a cell with two ledgers would be rounded twice."""
    floats = [(buffer.name, view) for buffer, view in targets.items() if buffer.type.is_float]
    for (one, first), (other, second) in itertools.combinations(floats, 2):
        if _identity(first) != _identity(second) and views.overlap(first, second):
            why = f"`{one}` and `{other}` both take float atomic adds, and overlap in part"
            raise LaunchError(
                why, caller_span(), "pass the whole array once, and add the offsets in the kernel"
            )


class Deposits:
    """One launch's adds to some arrays."""

    def __init__(self, targets: Sequence[View], device: Device) -> None:
        self._device = device
        self._pairs: dict[object, tuple[View, View]] = {}  # arguments that are one array share a taker
        self._takers: list[View] = []
        for target in targets:
            key = _identity(target)
            if key not in self._pairs:
                self._pairs[key] = target, self._new_taker(target)
            self._takers.append(self._pairs[key][1])

    @property
    def sharing(self) -> list[int]:
        """For each target, the first one that is the same array. Ranks must agree on that."""
        return [next(at for at, other in enumerate(self._takers) if other is taker) for taker in self._takers]

    def redirect(self, launch: Launch, summed: Sequence[Buffer]) -> Launch:
        """`summed` are the launch's parameters for the targets."""
        program = _depositing(launch.program, tuple(summed))
        return launch._replace(program=program, arguments=(*launch.arguments, *self._takers))

    def _new_taker(self, target: View) -> View:
        type_ = views.element_type(target.dtype)
        shape = (limb_count(type_) + 1, target.size) if type_.is_float else (target.size,)
        with handled_by(None):
            return creation.zeros(
                shape, np.int64 if type_.is_float else target.dtype, device=self._device
            )._view

    def merge(self, team: Team) -> None:
        for target, taker in self._pairs.values():
            merge: Callable[..., None] = _merge_floats if target.dtype.kind == "f" else _merge_integers
            with handled_by(None):
                merge(team, target, taker, views.accelerator_of(target) or self._device)


def add_lines(team: Team, call: Call, x: View, cells: View) -> None:
    """Add all ranks' `x` along axis 0 to `cells`, exactly."""
    sums = Deposits([cells], call.device)
    if x.size:
        with intercept(lambda launch: submit(sums.redirect(launch, summed_buffers(launch.program.body)))):
            exact.add_lines(call, x, (0,), cells)
    sums.merge(team)


def _merge_integers(team: Team, target: View, taker: View, device: Device) -> None:
    totals = copying.to_host(taker)
    team.reduce_in_place(totals, "SUM")
    totals += copying.to_host(target).reshape(-1)
    if views.accelerator_of(target):
        copying.assign(target, totals.reshape(target.shape), device)
    else:
        target[...] = totals.reshape(target.shape)


def _merge_floats(team: Team, target: View, planes: View, device: Device) -> None:
    type_, marks = views.element_type(target.dtype), copying.to_host(planes[0])
    team.reduce_in_place(marks, "BOR")
    if not (seen := int(np.bitwise_or.reduce(marks)) & LIMB_MARKS):
        return
    limbs = _OpenLedger(Buffer("", type_, ())).marked_limbs(seen)
    words = copying.to_host(planes[limbs.start + 1 : limbs.stop + 1])
    halves = np.empty((len(limbs), 2, target.size), np.int64)  # whole words could wrap when they are summed
    np.bitwise_and(words, 0xFFFFFFFF, out=halves[:, 0])
    np.right_shift(words, 32, out=halves[:, 1])
    team.reduce_in_place(halves, "SUM")
    geometry = Geometry((target.size,), DEFAULT_GROUP_SIZES[1])
    launch_program(_rounding(type_, target.ndim), (target, marks, halves, limbs.start), geometry, device)
