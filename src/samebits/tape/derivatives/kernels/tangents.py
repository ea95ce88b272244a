"""Forward mode: a kernel that does the same work with a tangent beside each active value and element.

y = x[i] * x[i]; out[i] = y         =>      dy = dx[i] * x[i] + x[i] * dx[i]; dout[i] = dy
"""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import NamedTuple

from samebits.frontend.semantics.emitter import Emitter
from samebits.ir import nodes
from samebits.ir.nodes import Buffer, Label, Program, Space, Statement, Value
from samebits.passes.core.rewriter import Rewriter
from samebits.tape.derivatives.kernels import rules
from samebits.tape.derivatives.kernels.activity import varying_in
from samebits.tape.derivatives.kernels.addresses import INCREMENT, is_write
from samebits.tape.derivatives.kernels.logs import incremented, recorder
from samebits.tape.derivatives.kernels.preparing import Prepared, checked, like, new_emitter
from samebits.tape.derivatives.kernels.rules import wide


class Tangent(NamedTuple):
    program: Program
    shadows: dict[Buffer | Value, Buffer]  # the active parameters' tangents; that of a scalar has no axes
    recorder: Program | None  # which must run first


@functools.lru_cache(maxsize=256)
def tangent_of(kernel: Prepared) -> Tangent:
    forward = _Forward(kernel)
    outputs = {forward.shadows[each] for each in kernel.targets if each in kernel.active}
    program = checked(kernel.derived("tangent", forward.rewrite(kernel.body), outputs))
    owners = [table for table in kernel.owners.values() if table in program.parameters]
    return Tangent(program, forward.shadows, recorder(kernel, {}, owners) if owners else None)


class _Forward(Rewriter):
    b: Emitter

    def __init__(self, kernel: Prepared) -> None:
        super().__init__(new_emitter())
        self._kernel, self._active = kernel, kernel.active
        self._tangents: dict[Value, Value] = {}
        self.shadows: dict[Buffer | Value, Buffer] = {
            each: like(each, "d_", wide(each.type)) for each in self._active if isinstance(each, Buffer)
        }
        for each in kernel.program.parameters:
            if isinstance(each, Value) and each in self._active:
                self.shadows[each] = Buffer(f"d_{each.name}", wide(each.type), ())
                self._tangents[each] = self.b.load(self.shadows[each], ())

    def _tangent(self, value: Value) -> Value:
        return self._tangents.get(value) or nodes.Const(wide(value.type), 0)

    def new_label(self, old: Label) -> Label:
        new = super().new_label(old)
        new.values += (Value(wide(each.type)) for each in old.values if each in self._active)
        return new

    def carried(self, label: Label, values: Iterable[Value]) -> list[Value]:
        pairs = list(zip(label.values, values, strict=True))
        tangents = (self._tangent(given) for value, given in pairs if value in self._active)
        return [*(self.value(given) for _, given in pairs), *tangents]

    def arrive(self, old: Label, new: Label) -> None:
        super().arrive(old, new)
        active = (each for each in old.values if each in self._active)
        self._tangents.update(zip(active, new.values[len(old.values) :], strict=False))

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, nodes.Atomic) and statement.op == INCREMENT:
            incremented(self.b, statement.buffer, self.values(statement.index), *self.values(statement.args))
        elif is_write(statement) or not isinstance(statement, nodes.Atomic):
            self.copy(statement)
        if isinstance(statement, nodes.Apply | nodes.InlinedCall):
            if not self._active.isdisjoint(statement.results()):
                self._computed(statement)
        elif isinstance(statement, nodes.Declare) and statement.buffer in self._active:
            self.b.add(nodes.Declare(self.shadows[statement.buffer]))
        elif isinstance(statement, nodes.Access) and statement.buffer in self._active:
            self._accessed(statement)

    def _computed(self, statement: nodes.Apply | nodes.InlinedCall) -> None:
        b, args, results = self.b, self.values(statement.args), statement.results()
        if op := rules.name_of(statement):
            (result,), given = results, [self._tangents.get(arg) for arg in statement.args]
            terms = (
                b.cast(rules.times_partial(b, op, args, self.value(result), at, t), wide(result.type))
                for at in varying_in(statement)
                if (t := given[at])
            )
            self._tangents[result] = rules.total(b, terms, result)
        elif isinstance(statement, nodes.InlinedCall):
            tangents = list(map(self._tangent, statement.args))
            found = rules.decomposition_tangents(b, statement, tangents, self.values)
            self._tangents.update(zip(results, found, strict=True))

    def _accessed(self, access: nodes.Access) -> None:
        b, kernel, buffer = self.b, self._kernel, access.buffer
        shadow, index = self.shadows[buffer], self.values(access.index)
        if isinstance(access, nodes.Load):
            if buffer in kernel.owners and buffer.space is Space.GLOBAL:
                with b.unless(kernel.owns(b, buffer, index)):
                    kernel.require_unshared(b, buffer, index)
            self._tangents[access.result] = b.load(shadow, index)
        elif isinstance(access, nodes.Store):
            with b.when(kernel.owns(b, buffer, index)):
                b.store(shadow, index, self._tangent(access.value))
        elif isinstance(access, nodes.Atomic) and (term := self._tangents.get(access.args[0])):
            if access.op == INCREMENT:
                incremented(b, shadow, index, term)
            else:
                b.atomic(access.op, shadow, index, term)
