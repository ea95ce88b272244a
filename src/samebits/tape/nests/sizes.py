"""Leave blanks in a nest's code for its larger constants, so that other shapes find the kernel compiled."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from samebits.ir import nodes
from samebits.ir.builder import Builder
from samebits.ir.nodes import Body, Const, Value
from samebits.ir.types import I64
from samebits.tape.buffers.bindings import SMALL, Arguments, Blank, bind, is_as_fast_unknown, is_plain

_REACH = 4  # `n - 1` and `n + 1` share an argument
_SIZE = Blank(I64, is_argument=True, family="sizes")


class _Use(NamedTuple):
    value: Value
    blank: Blank
    number: int  # a size without its sign, or else as for an `Instance`
    is_negated: bool


class Sizes:
    """Integers up to `fixed` are compiled in."""

    def __init__(self, fixed: int = 0) -> None:
        self._fixed = fixed
        self._uses: list[_Use] = []

    def of(self, number: int) -> Value:
        """An extent, a stride or an offset."""
        return self.operand(Const.of(I64, number), "add", 1)

    def operand(self, constant: Const, op: str, position: int) -> Value:
        if is_plain(constant) or (constant.type is I64 and abs(constant.integer) <= self._fixed):
            return constant
        value, is_free = Value(constant.type), is_as_fast_unknown(op, position, constant)
        if constant.type is I64 and is_free:
            self._uses.append(_Use(value, _SIZE, abs(constant.integer), constant.integer < 0))
        else:
            number = constant.integer if constant.type is I64 else constant.bits
            self._uses.append(_Use(value, Blank(constant.type, is_free, family=is_free), number, False))
        return value

    def filled(self, site: Hashable) -> tuple[list[Value], Body, Arguments]:
        """The kernel's further parameters, the statements that fill the blanks, and the arguments."""
        uses = self._uses
        bindings, arguments = bind(site, [use.blank for use in uses], [[use.number] for use in uses], _REACH)
        b, parameters = Builder(), [Value(type_) for type_, _ in arguments]
        for use, (base, scale, argument) in zip(uses, bindings, strict=True):
            source = parameters[argument] if scale else Const(use.value.type, base % (1 << 64))
            if scale and use.blank is _SIZE:  # the compiler drops tests if it knows this bound
                source = b.op("max", source, SMALL + 1)
            if scale and base:
                source = b.op("add", source, base)
            b.add(nodes.Apply(use.value, "neg" if use.is_negated else "bitcast", (source,)))
        return parameters, b.body, arguments
