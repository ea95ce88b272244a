"""How compiled code reads its arguments, which `backends.abi` and `backends.scratch` lay out."""

from __future__ import annotations

from collections.abc import Callable

from samebits.backends.llvm.code import Code, Pointer, Reg, integer
from samebits.backends.llvm.machine import PlacedBuffer
from samebits.ir.nodes import Buffer, Program, Value
from samebits.ir.types import BOOL, I32, I64
from samebits.passes.core.facts import ArrayFacts, Facts
from samebits.passes.core.stages import Scratch


def scratch_array(buffer: Scratch, pointer: Pointer) -> PlacedBuffer:
    return PlacedBuffer(pointer, (buffer.type.size,), buffer.type.size, buffer.small)


class Arguments:
    """`word` and `size` read the n-th of each as an i64."""

    def __init__(
        self,
        code: Code,
        program: Program,
        facts: Facts,
        word: Callable[[int], Reg],
        size: Callable[[int], Reg],
    ) -> None:
        self._code = code
        self._word = word
        self._size = size
        self.positions = {parameter: position for position, parameter in enumerate(program.parameters)}
        self._facts = facts
        self._first_size: dict[Buffer, int] = {}
        self.size_count = program.rank
        for parameter in program.parameters:
            if isinstance(parameter, Buffer):
                self._first_size[parameter] = self.size_count
                self.size_count += 2 * len(parameter.shape)

    def word(self, parameter: Buffer | Value) -> Reg:
        position = self.positions[parameter]
        word = self._word(position)
        if position not in self._facts.indirect:
            return word
        return self._code.load(Pointer(self._code.define(f"inttoptr {word} to ptr")), I64, 1, 8)

    def is_indirect(self, parameter: Buffer | Value) -> bool:
        return self.positions[parameter] in self._facts.indirect

    def scalar(self, value: Value) -> Reg:
        with self._code.at_entry():
            word = self.word(value)
        bits = self._code.resize(word, BOOL if value.type is BOOL else value.type.unsigned)
        return self._code.convert("bitcast", bits, value.type)

    def threads(self, axis: int) -> Reg:
        return self._size(axis)

    def extent(self, buffer: Buffer, axis: int) -> Reg:
        return self._size(self._first_size[buffer] + axis)

    def facts(self, buffer: Buffer) -> ArrayFacts:
        facts = self._facts.arguments[self.positions[buffer]]
        assert isinstance(facts, ArrayFacts)
        return facts

    def array(self, buffer: Buffer, pointer: Pointer) -> PlacedBuffer:
        code, facts = self._code, self.facts(buffer)
        strides: list[int | Reg] = []
        for axis, known in enumerate(facts.strides):
            stride = self._size(self._first_size[buffer] + len(buffer.shape) + axis)
            # Neither step changes the stride; they show LLVM its alignment and size.
            stride = code.binary("and", stride, -facts.alignment)
            strides.append(known or (code.resize(code.resize(stride, I32), I64) if facts.small else stride))
        return PlacedBuffer(pointer, tuple(strides), min(facts.alignment, buffer.type.size), facts.small)

    def lies_apart(self, position: int, pointer_of: Callable[[Buffer], Pointer]) -> Reg:
        """Whether an array's bytes, from its lowest to its highest, are clear of every other array's."""
        code, apart = self._code, integer(BOOL, True)
        arrays = ((at, each) for each, at in self.positions.items() if isinstance(each, Buffer))
        ranges = {at: self._byte_range(buffer, pointer_of(buffer)) for at, buffer in arrays}
        low, high = ranges.pop(position)
        for other_low, other_high in ranges.values():
            is_clear = code.binary(
                "or", code.compare("sle", high, other_low), code.compare("sle", other_high, low)
            )
            apart = code.binary("and", apart, is_clear)
        return apart

    def _byte_range(self, buffer: Buffer, pointer: Pointer) -> tuple[Reg, Reg]:
        code, rank = self._code, len(buffer.shape)
        low = code.address(pointer)
        high = code.binary("add", low, buffer.type.size)
        for axis in range(rank):
            steps = code.binary("sub", self.extent(buffer, axis), 1)
            reach = code.binary("mul", steps, self._size(self._first_size[buffer] + rank + axis))
            low = code.binary("add", low, code.intrinsic("smin", reach, reach.like(0)))
            high = code.binary("add", high, code.intrinsic("smax", reach, reach.like(0)))
        return low, high
