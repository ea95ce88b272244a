"""Atomic adds to replicated arrays, merged exactly.

Each rank adds into zeros of its own: integers for an integer array, and integer limbs for floats. Integers
sum over the ranks in any order, and then every rank rounds each cell once.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import inf, nan

import numpy as np

from samebits.backends.protocol import Device, Geometry
from samebits.dist.team import Team
from samebits.errors import LaunchError
from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Const, Program, Statement, Value
from samebits.ir.types import I64, Type
from samebits.ops.calls import Call
from samebits.ops.fold import exact
from samebits.passes.core.ledger_layout import limbs_of
from samebits.passes.core.lowered import extents, flatten, unflatten
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.grid import limbs
from samebits.passes.grid.exact_sums import summed_buffers
from samebits.runtime import copying, creation, views
from samebits.runtime.geometry import DEFAULT_GROUP_SIZES
from samebits.runtime.launch import Launch, handled_by, intercept, launch_program, submit
from samebits.runtime.views import View
from samebits.source import caller_span

# A cell's marks have a bit for each pair of limbs at which an addend started, and these. A NaN sets both.
_PLUS_INFINITY, _MINUS_INFINITY = 1 << 60, 1 << 61


def _special_marks(b: Builder, value: Value) -> Value:
    infinity = b.op("select", b.op("lt", value, 0.0), Const.of(I64, _MINUS_INFINITY), _PLUS_INFINITY)
    special = b.op("select", b.op("isnan", value), _PLUS_INFINITY | _MINUS_INFINITY, infinity)
    return b.op("select", b.op("isfinite", value), 0, special)


def _deposit(b: Builder, planes: Buffer, cell: Value, value: Value) -> None:
    """`planes` has a row for the marks, and then one for each limb."""

    def add_to_limbs(limb: Value, amounts: Sequence[Value]) -> list[Value]:
        row = b.op("sub", limb, limbs_of(value.type).start - 1)
        olds = [b.fetch("add", planes, [b.op("add", row, n), cell], x) for n, x in enumerate(amounts)]
        # Whoever first changes a limb finds it zero.
        starts = b.op("or", b.op("eq", olds[0], 0), b.op("eq", olds[-1], 0))
        with b.when(b.op("or", starts, b.op("not", b.op("isfinite", value)))):
            mark = b.op("shl", Const.of(I64, 1), b.op("shr", limb, 1))
            b.atomic("or", planes, [0, cell], b.op("or", mark, _special_marks(b, value)))
        return olds

    limbs.add_float(b, value, add_to_limbs)


@functools.cache
def _rounding(type_: Type, ndim: int) -> Program:
    """Round all ranks' deposits, given their marks and, from limb `first` on, the sums of their halves."""
    cells, first = Buffer("cells", type_, (None,) * ndim), Value(I64, "first")
    all_marks, halves = Buffer("marks", I64, (None,)), Buffer("halves", I64, (None,) * 3)
    b = Builder()
    cell = b.query("global_id")
    marks = b.load(all_marks, [cell])
    with b.when(b.op("eq", marks, 0)):
        b.leave()
    index = unflatten(b, cell, list(extents(b, cells)))
    own = b.load(cells, index)
    own_limb, own_parts = limbs.split(b, own)

    def amount_of(limb: Value) -> Value:
        row = b.op("sub", limb, first)
        amount = b.op("add", b.load(halves, [row, 0, cell]), b.load(halves, [b.op("sub", row, 1), 1, cell]))
        for offset, part in enumerate(own_parts):
            amount = b.op(
                "add", amount, b.op("select", b.op("eq", b.op("sub", limb, offset), own_limb), part, 0)
            )
        return amount

    last = b.op("max", b.op("add", first, b.extent(halves, 0)), b.op("add", own_limb, 1))
    total = limbs.rounded_sum(b, b.op("min", first, own_limb), last, amount_of, type_)
    special = b.op("and", b.op("or", marks, _special_marks(b, own)), -_PLUS_INFINITY)
    for mark, result in (
        (_PLUS_INFINITY, inf),
        (_MINUS_INFINITY, -inf),
        (_PLUS_INFINITY | _MINUS_INFINITY, nan),
    ):
        total = b.op("select", b.op("eq", special, mark), result, total)
    b.store(cells, index, total)
    return Program("round_sums", (cells, all_marks, halves, first), b.finish(), bounds="zero")


@functools.lru_cache(maxsize=256)
def _depositing(program: Program, summed: tuple[Buffer, ...]) -> Program:
    """The program with one more argument for each of `summed`, to take its adds. They must be in range."""
    takers = {
        buffer: Buffer(f"the sums of {buffer.name}", I64, (None, None))
        if buffer.type.is_float
        else replace(buffer, shape=(None,))
        for buffer in summed
    }

    class Redirector(Rewriter):
        def statement(self, statement: Statement) -> None:
            if not isinstance(statement, nodes.Atomic) or statement.buffer not in takers:
                self.copy(statement)
                return
            buffer, value = statement.buffer, self.value(statement.args[0])
            cell = flatten(self.b, self.values(statement.index), extents(self.b, buffer))
            if buffer.type.is_float:
                _deposit(self.b, takers[buffer], cell, value)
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
        shape = (len(limbs_of(type_)) + 1, target.size) if type_.is_float else (target.size,)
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
            exact.add_lines(call, x, (0,), cells, adds_are_slow=True)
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
    if not (seen := int(np.bitwise_or.reduce(marks)) & _PLUS_INFINITY - 1):
        return
    lowest = limbs_of(type_).start
    first = max(2 * ((seen & -seen).bit_length() - 1), lowest)
    words = copying.to_host(planes[first - lowest + 1 : 2 * seen.bit_length() - lowest + 2])
    halves = np.empty((len(words), 2, target.size), np.int64)  # whole words could wrap when they are summed
    np.bitwise_and(words, 0xFFFFFFFF, out=halves[:, 0])
    np.right_shift(words, 32, out=halves[:, 1])
    team.reduce_in_place(halves, "SUM")
    geometry = Geometry((target.size,), DEFAULT_GROUP_SIZES[1])
    launch_program(_rounding(type_, target.ndim), (target, marks, halves, first), geometry, device)
