"""The adjoints of a kernel's loads and stores.

    a = x[j]            =>      atomic_add(sum_x, j, adjoint(a))        # exact, so it has no order
    a = x[i]            =>      sum_x[i] += adjoint(a)                  # no other thread reads this element
    out[i] = a          =>      adjoint(a) += d_out[i]; d_out[i] = 0
    atomic_add(f, j, a) =>      adjoint(a) += d_f[j]

The *shadow* `d_out` starts as the result's cotangent. An operand's cotangent is its shadow plus its sums.
"""

from __future__ import annotations

from collections.abc import Sequence

from samebits.frontend.semantics.emitter import Emitter
from samebits.ir import nodes
from samebits.ir.effects import effects_of
from samebits.ir.nodes import Body, Buffer, Const, Value
from samebits.tape.derivatives.kernels.activity import Item
from samebits.tape.derivatives.kernels.addresses import Addresses, Ownership
from samebits.tape.derivatives.kernels.logs import incremented
from samebits.tape.derivatives.kernels.preparing import Prepared, like, plain_accesses
from samebits.tape.derivatives.kernels.rules import wide

# An array of sums for each offset of a stencil costs less than atomics, but takes memory.
_MOST_PLAIN_SUMS = 9


class Shadows:
    def __init__(self, emit: Emitter, kernel: Prepared, body: Body, active: set[Item]) -> None:
        self._b, self._kernel, self._body, self._addresses = emit, kernel, body, Addresses(body)
        written = [*effects_of(body).written, *(each.buffer for each in nodes.find(body, nodes.Declare))]
        self.of = {each: like(each, "d_", wide(each.type)) for each in written if each in active}
        # For each parameter, by what makes an element one thread's own. None is for the atomics.
        self.sums: dict[Item, dict[Ownership | None, Buffer]] = {}
        self._parameters = {first: buffer for buffer, first in kernel.before.items()}
        self._in_place = {
            first
            for buffer, first in kernel.before.items()
            if buffer in self.of and self._is_private(buffer, first)
        }

    def _is_private(self, *buffers: Buffer) -> bool:
        accesses = plain_accesses(self._body, buffers)
        has_atomics = len(accesses) < sum(
            each.buffer in buffers for each in nodes.find(self._body, nodes.Access)
        )
        return not has_atomics and self._addresses.are_private(accesses, self._kernel.program.rank)

    def add_to_scalar(self, parameter: Value, adjoint: Value) -> None:
        total = Buffer(f"sum_{parameter.name}", adjoint.type, (None,))
        self.sums[parameter] = {None: total}
        self._b.atomic("add", total, [0], adjoint)

    def pull_load(self, load: nodes.Load, index: Sequence[Value], adjoint: Value) -> None:
        b, kernel, buffer = self._b, self._kernel, load.buffer
        if buffer in self._in_place:
            incremented(b, self.of[self._parameters[buffer]], index, adjoint)
        elif buffer not in self.of:
            ownership = self._addresses.ownership(load, kernel.program.rank)
            self._add(self._parameters.get(buffer, buffer), ownership, index, adjoint)
        else:
            with b.branch(kernel.owns(b, buffer, index)) as branch:
                with b.arm(branch, branch.then):
                    incremented(b, self.of[buffer], index, adjoint)
                with b.arm(branch, branch.otherwise):
                    if buffer in kernel.owners:
                        kernel.require_unshared(b, buffer, index)
                        self._add(buffer, None, index, adjoint)

    def _add(self, buffer: Buffer, ownership: Ownership | None, index: Sequence[Value], term: Value) -> None:
        sums = self.sums.setdefault(buffer, {})
        if ownership not in sums and len(sums) >= _MOST_PLAIN_SUMS:
            ownership = None
        total = sums.setdefault(ownership, like(buffer, "sum_", term.type))
        if ownership:
            incremented(self._b, total, index, term)
        else:
            self._b.atomic("add", total, index, term)

    def pull_write(self, write: nodes.Store | nodes.Atomic, index: Sequence[Value]) -> Value:
        """The adjoint of the value that was stored or added."""
        b, shadow = self._b, self.of[write.buffer]
        if isinstance(write, nodes.Atomic):
            return b.load(shadow, index)
        adjoint = b.variable(Const(shadow.type, 0))
        with b.when(self._kernel.owns(b, write.buffer, index)):
            b.write(adjoint, b.load(shadow, index))
            b.store(shadow, index, 0)
        found = b.read(adjoint)
        b.forget(adjoint)
        return found
