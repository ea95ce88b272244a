"""The derivatives of a launch on a tape, as further launches. `operands` are the values before it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

from samebits.ir.nodes import Buffer, Program, Value
from samebits.ir.types import I64, Type
from samebits.runtime.launch import effects_of_program
from samebits.tape.derivatives.activity import is_inexact
from samebits.tape.derivatives.kernels.activity import Item
from samebits.tape.derivatives.kernels.adjoints import adjoint_of
from samebits.tape.derivatives.kernels.aliases import merged
from samebits.tape.derivatives.kernels.extremes import as_sums
from samebits.tape.derivatives.kernels.logs import Log
from samebits.tape.derivatives.kernels.preparing import Prepared, prepared
from samebits.tape.derivatives.kernels.tangents import tangent_of
from samebits.tape.derivatives.sums import plus, widened, zeros_like
from samebits.tape.ir.complexes import PartsBuilder
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Argument, BoundKernel, Node
from samebits.tape.ir.primitive import Derivatives
from samebits.tape.primitives.folds import wins

_FIRST_ROOM = 32  # entries in a thread's log, if only a run can tell how many it needs


def jvp(
    b: PartsBuilder,
    launch: BoundKernel,
    operands: Sequence[Node],
    results: Sequence[Node],
    tangents: Derivatives,
) -> Derivatives:
    call = _Launch(b, launch, operands, results)
    seeds = call.by_parameter(enumerate(tangents))
    targets = [each for each in call.written if each.type.is_float]
    kernel = prepared(call.program, frozenset(seeds), frozenset(targets))
    if not kernel.active:
        return [None] * len(results)
    tangent, seeds = tangent_of(kernel), {each: call.where_it_wins(each, t) for each, t in seeds.items()}
    call.add_originals(kernel)
    seeds |= {first: seeds[buffer] for buffer, first in kernel.before.items() if buffer in seeds}
    shadows = {item: tangent.shadows[item] for item in call.given if item in tangent.shadows}
    for item, shadow in shadows.items():
        call.given[shadow] = widened(b, seeds.get(item) or zeros_like(b, call.given[item]))
    if tangent.recorder:
        call.record(kernel, tangent.recorder, ())
    after = call.given | call.run(tangent.program)
    found = {each: after[shadows[each]] for each in targets if each in shadows}
    by_operand = call.by_operand({each: call.shared(each, found[each]) for each in found})
    return [by_operand.get(at) for at in launch.written]


def vjp(
    b: PartsBuilder,
    launch: BoundKernel,
    operands: Sequence[Node],
    results: Sequence[Node],
    cotangents: Derivatives,
    wanted: Sequence[bool],
) -> Derivatives:
    call = _Launch(b, launch, operands, results)
    given = call.by_parameter(zip(launch.written, cotangents, strict=True))
    targets = [each for each in call.written if each in given]
    sources = [each for each, at in call.positions.items() if wanted[at] and is_inexact(each.type)]
    kernel = prepared(call.program, frozenset(sources), frozenset(targets))
    if not kernel.active:
        return [None] * len(operands)
    terms = _pulled(b, call, kernel, {each: widened(b, call.shared(each, given[each])) for each in targets})
    totals = {each: reduce(partial(plus, b), terms[each]) for each in sources if terms.get(each)}
    by_operand = call.by_operand({each: call.where_it_wins(each, total) for each, total in totals.items()})
    return [by_operand.get(at) for at in range(len(operands))]


def _pulled(
    b: PartsBuilder, call: _Launch, kernel: Prepared, seeds: Mapping[Item, Node]
) -> dict[Item, list[Node]]:
    """The terms of each parameter's cotangent."""
    adjoint = adjoint_of(kernel)
    call.add_originals(kernel)
    if adjoint.recorder:
        _record_logs(b, call, kernel, adjoint.recorder, adjoint.logs)
    shadows = {buffer: shadow for buffer, shadow in adjoint.shadows.items() if buffer in call.given}
    for buffer, shadow in shadows.items():
        call.given[shadow] = seeds.get(buffer) or widened(b, zeros_like(b, call.given[buffer]))
    for item, sums in adjoint.sums.items():
        zeros = widened(b, zeros_like(b, call.given[item]))
        call.given |= dict.fromkeys(sums, b.reshape(zeros, (1,)) if isinstance(item, Value) else zeros)
    after = call.given | call.run(adjoint.program)
    terms = {item: [seed] for item, seed in seeds.items()}
    terms.update((buffer, [after[shadow]]) for buffer, shadow in shadows.items())
    for item, sums in adjoint.sums.items():
        terms.setdefault(item, []).extend(b.reshape(after[each], call.given[item].shape) for each in sums)
    return terms


def _record_logs(
    b: PartsBuilder, call: _Launch, kernel: Prepared, recorder: Program, logs: Mapping[Log, int | None]
) -> None:
    """A call in which a log proves too short is compiled with more room, and runs again."""
    rooms = {log: b.constant(most, I64) if most else b.capacity(_FIRST_ROOM) for log, most in logs.items()}
    for (entries, lengths), room in rooms.items():
        call.given[entries] = b.constant(0, entries.type, (integer_of(room), *call.threads))
        call.given[lengths] = b.constant(0, I64, call.threads)
    call.record(kernel, recorder, [buffer for log in logs for buffer in log])
    for log in (log for log, most in logs.items() if most is None):
        longest = b.reduce("max", call.given[log.lengths], range(len(call.threads)))
        checked = b.integer(b.require_room(integer_of(longest), rooms[log]))  # which only a use keeps alive
        call.given[log.lengths] = b.broadcast(b.op("max", longest, checked), call.threads)


class _Launch:
    """A launch in which each parameter has an array of its own, and every float atomic is a sum."""

    def __init__(
        self, b: PartsBuilder, launch: BoundKernel, operands: Sequence[Node], results: Sequence[Node]
    ) -> None:
        self._b, self._operands = b, operands
        self._launch, self._shapes = merged(launch, [each.form for each in operands])
        self.threads = launch.geometry.threads
        pairs = list(zip(self._launch.program.parameters, self._launch.arguments, strict=True))
        self.positions = {each: given.operand for each, given in pairs if isinstance(given, Argument)}
        self.given: dict[Item, Any] = dict(pairs)
        self.given |= self.by_parameter(enumerate(operands))
        self.written = [
            each for each, at in self.positions.items() if at in launch.written and isinstance(each, Buffer)
        ]
        self.program, extremes = as_sums(self._launch.program)
        after = self.by_parameter(zip(launch.written, results, strict=True))
        self._wins: dict[Item, Node] = {each: wins(b, self.given[each], after[each]) for each in extremes}
        for buffer, (result, ties) in extremes.items():
            self.given |= {result: after[buffer], ties: b.cast(self._wins[buffer], I64)}
        self._ties: dict[Item, Buffer] = {buffer: extreme.ties for buffer, extreme in extremes.items()}
        self._counted: dict[Buffer, Node] = {}

    def by_parameter(self, of_operands: Iterable[tuple[int, Node | None]]) -> dict[Item, Node]:
        b, given = self._b, {at: node for at, node in of_operands if node}
        for at in given.keys() & self._shapes.keys():
            if (node := given[at]).type.is_complex:
                node = b.concatenate(
                    [b.reshape(part, (*part.shape, 1)) for part in b.parts(node)], len(node.shape)
                )
            given[at] = b.reshape(node, self._shapes[at])
        return {parameter: given[at] for parameter, at in self.positions.items() if at in given}

    def by_operand(self, of_parameters: Mapping[Any, Node]) -> dict[int, Node]:
        return {
            at: self._as_operand(of_parameters[parameter], at)
            for parameter, at in self.positions.items()
            if parameter in of_parameters
        }

    def _as_operand(self, node: Node, at: int) -> Node:
        b, (type_, shape) = self._b, self._operands[at].form
        if at in self._shapes and type_.is_complex:
            pairs = b.reshape(node, (*shape, 2))
            return b.joined(*(b.index(pairs, *[slice(None)] * len(shape), part) for part in (0, 1)))
        return b.cast(b.reshape(node, shape), type_)

    def where_it_wins(self, parameter: Item, derivative: Node) -> Node:
        """An array that takes minima or maxima keeps its own element only where that is the extreme."""
        is_kept = self._wins.get(parameter)
        return self._b.op("select", is_kept, derivative, 0) if is_kept else derivative

    def shared(self, parameter: Item, derivative: Node) -> Node:
        """Among the values that tie, which a further launch counts."""
        if parameter not in self._ties:
            return derivative
        self._counted = self._counted or self.run(self.program)
        return self._b.op(
            "div", derivative, self._b.cast(self._counted[self._ties[parameter]], derivative.type)
        )

    def add_originals(self, kernel: Prepared) -> None:
        self.given |= {first: self.given[buffer] for buffer, first in kernel.before.items()}

    def record(self, kernel: Prepared, recorder: Program, logs: Sequence[Buffer]) -> None:
        for buffer, table in kernel.owners.items():
            self.given[table] = self._filled(I64, buffer)
        made = self.run(recorder)
        self.given |= {each: made[each] for each in (*kernel.owners.values(), *logs) if each in made}

    def _filled(self, type_: Type, buffer: Buffer) -> Node:
        """Zeros, one for each real element."""
        return self._b.constant(0, type_, (*self.given[buffer].shape, *[2] * buffer.is_complex))

    def run(self, program: Program) -> dict[Buffer, Node]:
        """Launch it on the same threads, and give what it writes."""
        arrays = [each for each in program.parameters if isinstance(self.given[each], Node)]
        arguments = (
            Argument(arrays.index(each)) if each in arrays else self.given[each]
            for each in program.parameters
        )
        written = [each for each in effects_of_program(program).written if each in arrays]
        if not written:
            return {}
        launch = self._launch._replace(
            program=program,
            arguments=tuple(arguments),
            written=tuple(map(arrays.index, written)),
            kernel=None,
        )
        return dict(zip(written, self._b.launch(launch, [self.given[each] for each in arrays]), strict=True))
