"""Bring a kernel into the form that both modes start from, and find out how its threads share memory."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace

from samebits.frontend.lowering.calls import Compilation
from samebits.frontend.semantics.emitter import Emitter
from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.effects import effects_of
from samebits.ir.nodes import Body, Buffer, Program, Space, Statement, Value
from samebits.ir.types import BOOL, I64, Type
from samebits.ir.validate import validate
from samebits.passes.core.lowered import flatten, used_values
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.optimize.dead_code import remove_dead_code
from samebits.passes.optimize.unroll import unroll
from samebits.tape.derivatives.kernels.activity import Item, active_in, require_rules
from samebits.tape.derivatives.kernels.addresses import Addresses, is_write, writes_in
from samebits.tape.derivatives.kernels.forwarding import forwarded, hoisted, with_increments
from samebits.tape.derivatives.kernels.slicing import sliced
from samebits.tape.derivatives.kernels.ties import with_tie_checks
from samebits.tape.derivatives.refusals import no_derivative
from samebits.tape.scalarizing.tapes import WITH_RULES, applied


@dataclass(eq=False)
class Prepared:
    """`body` is simplified, has its calls again, and does only what the targets need."""

    program: Program
    body: Body
    targets: frozenset[Buffer]
    active: set[Item]
    # The loads of a written argument that can find only what was there before the launch use a second buffer.
    before: dict[Buffer, Buffer]
    # For each argument in which two threads may store one element, the highest thread that did, from 1.
    owners: dict[Buffer, Buffer]

    def derived(self, suffix: str, body: Body, outputs: Container[Item]) -> Program:
        """A kernel for the same threads. Its parameters are the arguments and the scalars that it uses.

        No index makes it fault, since the launch itself has reported those that it should.
        """
        body = _with_function_bodies(sliced(body, outputs))
        calls = tuple(nodes.take_calls(body))
        named = (getattr(statement, "buffer", None) for statement in nodes.walk(body))
        buffers = dict.fromkeys(each for each in named if each and each.space is Space.GLOBAL)
        used = used_values(body)
        scalars = (each for each in self.program.parameters if each in used)
        name, parameters = f"{self.program.name}_{suffix}", (*buffers, *scalars)
        return replace(self.program, name=name, parameters=parameters, body=body, bounds="zero", calls=calls)

    def thread_number(self, b: Builder) -> Value:
        axes = range(self.program.rank)
        sizes = [b.query("num_threads", axis) for axis in axes]
        return b.op("add", flatten(b, thread_index(b, self.program), sizes), 1)

    def owns(self, b: Builder, buffer: Buffer, index: Sequence[Value]) -> Value:
        """Whether the element's derivative is this thread's to change."""
        if buffer not in self.owners:
            return nodes.Const(BOOL, 1)
        return b.op("eq", b.load(self.owners[buffer], index), self.thread_number(b))

    def require_unshared(self, b: Builder, buffer: Buffer, index: Sequence[Value]) -> None:
        """For a load of an element that the thread does not own. Such threads store equal values."""
        why = (
            f"reading an element of `{buffer.name}` that another thread stores too has no derivative; "
            "let one thread store it, or give the launch a rule with sb.custom_vjp"
        )
        b.check(b.op("eq", b.load(self.owners[buffer], index), 0), why)


def thread_index(b: Builder, program: Program) -> list[Value]:
    return [b.query("global_id", axis) for axis in range(program.rank)]


def like(buffer: Buffer, prefix: str, type_: Type | None = None) -> Buffer:
    return replace(buffer, name=f"{prefix}{buffer.name}", type=type_ or buffer.type)


def new_emitter() -> Emitter:
    emit = Compilation((1,))
    emit.defers_functions = True
    return emit


def checked(program: Program) -> Program:
    validate(program)
    return program


def _with_function_bodies(body: Body) -> Body:
    class Expander(Rewriter):
        def statement(self, statement: Statement) -> None:
            if isinstance(statement, nodes.Apply) and statement.op in WITH_RULES:
                result = statement.result
                self.bound[result] = applied(emit, statement.op, self.values(statement.args), result.type)
            else:
                self.copy(statement)

    return Expander(emit := Compilation((1,))).rewrite(body)


def _with_functions(program: Program) -> Body:
    """The inverse of `take_calls`, but a math function becomes one `Apply`, and its code is left dead.

    A `Return` becomes a jump, and asserts and prints are left out.
    """
    calls = {output: call for call in program.calls for output in call.outputs}

    class Restorer(Rewriter):
        def statement(self, statement: Statement) -> None:
            if isinstance(statement, nodes.Return):
                self.b.jump(end)
            elif isinstance(statement, nodes.Apply) and statement.result in calls:
                call = calls[statement.result]
                if isinstance(call.function, str) and call.function in WITH_RULES:
                    self.copy(nodes.Apply(statement.result, call.function, call.args))
                elif statement.result not in self.bound:
                    self.copy(call)
            elif not isinstance(statement, nodes.Assert | nodes.Print):
                self.copy(statement)

    restorer = Restorer()
    with restorer.b.block() as end:
        restorer.body(program.body)
    return restorer.b.finish()


def rewritten(program: Program, rewriter: Rewriter, parameters: tuple[Buffer | Value, ...]) -> Program:
    body = _with_function_bodies(remove_dead_code(rewriter.rewrite(_with_functions(program))))
    return replace(program, parameters=parameters, calls=tuple(nodes.take_calls(body)), body=body)


@functools.lru_cache(maxsize=256)
def prepared(program: Program, sources: frozenset[Item], targets: frozenset[Buffer]) -> Prepared:
    body = _with_functions(program)
    if not (active := active_in(body, sources, targets)):
        return Prepared(program, [nodes.Return()], targets, set(), {}, {})
    require_rules(program.name, body, active)
    body = with_increments(unroll(sliced(body, active & targets)))
    for _ in range(2):  # the first finds the indices that are loaded twice
        body = forwarded(body, keeps_stores=program.bounds != "zero")
    before = _separate_first_loads(body)
    body = sliced(forwarded(hoisted(body), keeps_stores=False), active & targets)
    for atomic in nodes.find(body, nodes.Atomic):
        if atomic.result:
            raise no_derivative("a value that depends on the result of an atomic", atomic.span)
    varying = [*sources, *(before[each] for each in before if each in sources)]
    active = active_in(body, varying, targets)
    (emit := new_emitter()).name = program.name
    if guarded := with_tie_checks(emit, body, active, targets):
        body, active = guarded, active_in(guarded, varying, targets)
    return Prepared(program, body, targets, active, before, _owners(body, active, program.rank))


def _separate_first_loads(body: Body) -> dict[Buffer, Buffer]:
    """It changes the body in place."""
    written, later = effects_of(body).written, Addresses(body).loads_after_writes(body)
    before: dict[Buffer, Buffer] = {}
    for load in nodes.find(body, nodes.Load):
        if load.buffer in written and load.buffer.space is Space.GLOBAL and load not in later:
            load.buffer = before.setdefault(load.buffer, like(load.buffer, ""))
    return before


def plain_accesses(body: Body, buffers: Iterable[Buffer]) -> list[nodes.Access]:
    """All but the float atomics."""
    accesses = (each for each in nodes.find(body, nodes.Access) if each.buffer in buffers)
    return [each for each in accesses if isinstance(each, nodes.Load) or is_write(each)]


def _owners(body: Body, active: set[Item], rank: int) -> dict[Buffer, Buffer]:
    addresses, owners = Addresses(body), {}
    for buffer in dict.fromkeys(write.buffer for write in writes_in(body)):
        accesses = plain_accesses(body, [buffer])
        if buffer.space is Space.GLOBAL and buffer in active and not addresses.are_private(accesses, rank):
            if not all(isinstance(each, nodes.Atomic) for each in accesses):
                owners[buffer] = replace(like(buffer, "owners_of_", I64), is_complex=False)
    return owners
