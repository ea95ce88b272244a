"""Leave blanks in a nest's code for its larger constants, so that other shapes find the kernel compiled."""

from __future__ import annotations

from collections.abc import Hashable

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Const, Value
from samebits.ir.types import I64
from samebits.tape.buffers.bindings import Arguments, Blank, bind, is_as_fast_unknown, is_plain

_REACH = 4  # `n - 1` and `n + 1` share an argument


class Sizes:
    def __init__(self) -> None:
        self._uses: list[tuple[Value, Blank, int]] = []

    def of(self, number: int) -> Value:
        """An extent, a stride or an offset."""
        return self.operand(Const.of(I64, number), "add", 1)

    def operand(self, constant: Const, op: str, position: int) -> Value:
        if is_plain(constant):
            return constant
        type_, is_free = constant.type, is_as_fast_unknown(op, position, constant)
        number = constant.integer if type_ is I64 else constant.bits
        self._uses.append((value := Value(type_), Blank(type_, is_free, family=is_free), number))
        return value

    def filled(self, site: Hashable) -> tuple[list[Value], Body, Arguments]:
        """The kernel's further parameters, the statements that fill the blanks, and the arguments."""
        blanks, numbers = [use[1] for use in self._uses], [use[2:] for use in self._uses]
        bindings, arguments = bind(site, blanks, numbers, _REACH)
        b, parameters = Builder(), [Value(type_) for type_, _ in arguments]
        for (value, _, _), (base, scale, argument) in zip(self._uses, bindings, strict=True):
            source = parameters[argument] if scale else Const(value.type, base % (1 << 64))
            if scale and base:
                source = b.op("add", source, base)
            b.add(nodes.Apply(value, "bitcast", (source,)))
        return parameters, b.body, arguments
