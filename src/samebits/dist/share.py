"""Rewrite a kernel so that a launch of it does some rows of the whole, on one rank's windows.

The first thread's number and each window's first row are arguments, so one program serves every rank, and
both the interior and the edges. Every fault becomes an assert that carries its global numbers.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from samebits.backends.faults import FailedAssert, fault_error, span_of_origin
from samebits.backends.protocol import ArrayLayout, Origin
from samebits.errors import BoundsError, Error
from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Const, Label, Program, Statement, Value
from samebits.ir.types import BOOL, I64, U64
from samebits.passes.core.rewriter import Rewriter, copy_leaf


class HaloSpec(NamedTuple):
    halo: int
    periodic: bool


class Share(NamedTuple):
    """The program takes the kernel's arguments, and then numbers along axis 0.

    Those are each distributed array's length and its window's first row, the whole launch's threads, and the
    first of them that this launch runs.
    """

    program: Program
    halo_readers: set[Buffer]  # those of which a thread may read another's row
    can_fault: bool
    faults_follow_data: bool  # if not, one launch with no fault speaks for all of the same sizes


def share_of(program: Program, distributed: Mapping[Buffer, HaloSpec]) -> Share:
    writer = _ShareWriter(program, distributed)
    body = writer.rewrite(program.body)
    pairs = (value for pair in writer.rows_and_start.values() for value in pair)
    parameters = (*program.parameters, *pairs, writer.threads, writer.first_thread)
    shared = replace(program, parameters=parameters, body=body, bounds="raise")
    scalars = {parameter for parameter in program.parameters if isinstance(parameter, Value)}
    follow_data = writer.can_fault and _data_steers_faults(body, scalars)
    return Share(shared, writer.halo_readers, writer.can_fault, follow_data)


def _data_steers_faults(body: Body, data: set[Value]) -> bool:
    """Whether memory, or one of the values in `data`, can decide if an assert is reached."""
    statements, known = list(nodes.walk(body)), -1
    while known < len(data):
        known = len(data)
        for statement in statements:
            if isinstance(statement, nodes.Jump | nodes.Loop):
                data.update([value for value, source in nodes.bindings(statement) if source in data])
            elif isinstance(statement, nodes.Access) or not data.isdisjoint(statement.operands()):
                data.update(statement.results())
    return any(isinstance(s, nodes.If) and s.condition in data and not _is_inert(s) for s in statements)


def _is_inert(branch: nodes.If) -> bool:
    """Whether a branch holds no assert, and every thread comes out at its end."""
    inside = list(nodes.walk([branch]))
    labels = {s.label for s in inside if isinstance(s, nodes.Construct)}
    return not any(
        isinstance(statement, nodes.Return | nodes.Assert)
        or (isinstance(statement, nodes.Jump) and statement.target not in labels)
        for statement in inside
    )


class _ShareWriter(Rewriter):
    def __init__(self, program: Program, distributed: Mapping[Buffer, HaloSpec]) -> None:
        super().__init__()
        self._program, self._distributed = program, distributed
        self.rows_and_start = {buffer: (Value(I64, "rows"), Value(I64, "start")) for buffer in distributed}
        self.threads, self.first_thread = Value(I64, "threads"), Value(I64, "first")
        self.halo_readers: set[Buffer] = set()
        self.can_fault = False
        self._own_row = self.b.op("add", self.b.query("global_id", 0), self.first_thread)
        self._offsets: dict[Value, int] = {}  # the old values that are the thread's row plus a constant

    def statement(self, statement: Statement) -> None:
        match statement:
            case nodes.Query(name="global_id", axis=0, result=result):
                self.bound[result], self._offsets[result] = self._own_row, 0
            case nodes.Query(name="num_threads", axis=0, result=result):
                self.bound[result] = self.threads
            case nodes.Extent(buffer=buffer, axis=axis, result=result):
                self.bound[result] = self._extent(buffer, axis)
            case nodes.Apply():
                self._follow_offset(statement)
                self.copy(statement)
            case nodes.Access():
                self._access(statement)
            case nodes.Assert(condition=condition, args=args):
                with self.b.unless(self.value(condition), expected=True):
                    self._fault(statement, self.values(args))
            case nodes.Print(parts=parts):
                self.b.add(
                    nodes.Print(tuple(p if isinstance(p, str) else (self.value(p[0]), p[1]) for p in parts))
                )
            case _:
                self.copy(statement)

    def _follow_offset(self, apply: nodes.Apply) -> None:
        match apply.op, apply.args:
            case ("add", (Const() as step, base)) | ("add" | "sub", (base, Const() as step)):
                if base in self._offsets:
                    distance = step.integer if apply.op == "add" else -step.integer
                    self._offsets[apply.result] = self._offsets[base] + distance

    def _extent(self, buffer: Buffer, axis: int) -> Value:
        if axis == 0 and buffer in self._distributed:
            return self.rows_and_start[buffer][0]
        return self.b.extent(buffer, axis)

    def _access(self, access: nodes.Access) -> None:
        b = self.b
        index = local = self.values(access.index)
        tests = [
            self._is_below(position, self._extent(access.buffer, axis)) for axis, position in enumerate(index)
        ]
        inside: Value = reduce(partial(b.op, "and"), [Const.of(BOOL, True), *tests])
        allowed = inside
        if access.buffer in self._distributed:
            row, near = self._locate(access)
            local = (b.op("sub", row, self.rows_and_start[access.buffer][1]), *index[1:])
            allowed = inside if near is None else b.op("and", inside, near)
        results = Label(list(access.results()))
        label = self.new_label(results)
        with b.branch(allowed, label, expected=True) as branch:
            with b.arm(branch, branch.then):
                b.add(replace(copy_leaf(access, self.value, self.bound), index=local))  # type: ignore[call-arg]
                b.jump(label, self.values(results.values))
            with b.arm(branch, branch.otherwise):
                if self._program.bounds != "zero":
                    self._fault(access, index)
                elif allowed is not inside:
                    with b.when(inside):
                        self._fault(access, index)
                b.jump(label, [Const(value.type, 0) for value in results.values])
        self.arrive(results, label)

    def _is_below(self, value: Value, bound: Value) -> Value:
        """Spelt as the bounds pass spells it, so that the check which that adds falls away."""
        return self.b.op("lt", self.b.cast(value, U64), self.b.cast(bound, U64))

    def _locate(self, access: nodes.Access) -> tuple[Value, Value | None]:
        """The row as a window numbers it, and whether it is within reach, if that is in doubt."""
        b, buffer = self.b, access.buffer
        halo, periodic = self._distributed[buffer] if isinstance(access, nodes.Load) else HaloSpec(0, False)
        row, offset = self.value(access.index[0]), self._offsets.get(access.index[0])
        if halo and offset != 0:
            self.halo_readers.add(buffer)
        if offset is not None and abs(offset) <= halo:
            return row, None
        if periodic and halo:
            rows, distance = self.rows_and_start[buffer][0], b.op("sub", row, self._own_row)
            turn = b.op("select", b.op("lt", distance, -halo), rows, 0)
            row = b.op("add", row, b.op("select", b.op("lt", halo, distance), b.op("neg", rows), turn))
        distance = b.op("sub", row, self._own_row)
        near = self._is_below(b.op("add", distance, halo), Const.of(I64, 2 * halo + 1))
        if periodic and halo:  # only a thread past the last row can fail this
            near = b.op("and", near, b.op("lt", row, b.op("add", self.rows_and_start[buffer][0], halo)))
        return row, near

    def _fault(self, site: nodes.Access | nodes.Assert, operands: tuple[Value, ...]) -> None:
        self.can_fault = True
        buffer = site.buffer if isinstance(site, nodes.Access) else None
        rows = self.rows_and_start[buffer][0] if buffer and buffer in self._distributed else 0
        explain = partial(_explain, self._program, site, self._distributed.get(buffer) if buffer else None)
        self.b.check(False, "a fault of the whole launch", (self._own_row, rows, *operands), explain)


def _explain(
    program: Program, site: nodes.Access | nodes.Assert, reach: HaloSpec | None, failure: FailedAssert
) -> Error:
    """The error of a single process, or else that of a row out of reach."""
    own_row, rows, *index = failure.operands
    thread, origin = (own_row, *failure.thread[1:]), failure.origin
    layouts = list(failure.layouts[: len(program.parameters)])
    if reach and isinstance(site, nodes.Access):
        position = program.parameters.index(site.buffer)
        window = layouts[position]
        assert isinstance(window, ArrayLayout)
        layouts[position] = whole = window._replace(shape=(rows, *window.shape[1:]))
        if all(0 <= at < extent for at, extent in zip(index, whole.shape, strict=True)):
            return _out_of_reach(program.name, site, reach, origin, thread, index, rows)
    return fault_error(program, layouts, origin, site, thread, index)


def _out_of_reach(
    kernel: str,
    site: nodes.Access,
    reach: HaloSpec,
    origin: Origin,
    thread: Sequence[int],
    index: list[int],
    rows: int,
) -> BoundsError:
    who = f"thread {thread[0] if len(thread) == 1 else tuple(thread)} of kernel `{kernel}`"
    name, distance = site.buffer.name, abs(index[0] - thread[0])
    element = f"{name}[{', '.join(map(str, index[: site.buffer.ndim]))}]"
    if isinstance(site, nodes.Load):
        around = abs(rows - distance)
        if around < distance and (reach.periodic or around <= reach.halo):
            option = f"halo={max(around, reach.halo)}, periodic=True"
        else:
            option = f"halo={distance} or more"
        made = f"halo={reach.halo}, periodic={reach.periodic}"
        why = f"{who} read {element}, but `{name}` is distributed with {made}"
        fix = f"make it with {option}, or pass an ordinary array, which every rank holds whole"
    else:
        why = f"{who} wrote {element}, but `{name}` is distributed, so a thread may write only its own row"
        fix = "index axis 0 with sb.global_id(0), or use sb.atomic_add on an ordinary array"
    return BoundsError(why, site.span, fix, [("launched here", span_of_origin(origin))])
