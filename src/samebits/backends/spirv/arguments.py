"""How a shader reads its launch: its place in the grid, and the words that `backends.abi` lays out.

The push constants are the `HEADER`, and then as much of the argument block as fits. The rest of the block
is in memory, at the address that ends the header. The block has `FIXED_WORDS`, the scratch words, a word for
each parameter, and then those sizes that the code reads, in the order of `sizes_read`.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Hashable
from typing import NamedTuple

from samebits.backends.scratch import scratch_word_count
from samebits.backends.spirv.arithmetic import Arithmetic
from samebits.backends.spirv.codes import BuiltIn, Capability, Decoration, MemoryAccess, Op, StorageClass
from samebits.backends.spirv.module import Function, Id, Module
from samebits.ir.nodes import Buffer, Program, Value
from samebits.ir.types import BOOL, I32, I64, U32, U64, Type
from samebits.passes.core.facts import ArrayFacts, Facts
from samebits.passes.core.features import FAULT_RECORD

HEADER = struct.Struct("<4IQ")  # the first block's x, y and z, the sweep, and the address of the rest
_HEADER_TYPES = (U32, U32, U32, U32, U64)
_SWEEP, _REST = 3, 4
FIXED_WORDS = -FAULT_RECORD  # the fault record, the serial number, the control memory and the groups' memory
BLOCK_COUNT = -1  # among the sizes, this follows those of `backends.abi.pack_sizes`

_SUBGROUP_QUERIES = {
    "hardware_lane": BuiltIn.SubgroupLocalInvocationId,
    "hardware_subgroup": BuiltIn.SubgroupId,
    "hardware_lanes": BuiltIn.SubgroupSize,
}


class PlacedArray(NamedTuple):
    """An array in the device's memory. Strides are in bytes."""

    address: Id
    strides: tuple[Id, ...]
    alignment: int  # of each element


class Interface:
    """The module's variables and constants through which the host speaks to it."""

    def __init__(self, module: Module, push_bytes: int) -> None:
        self.sizes_read: list[int] = []
        self.pushed_words = (push_bytes - HEADER.size) // 8
        self._module = module
        self._built_ins: dict[BuiltIn, Id] = {}
        block = module.block_type([*_HEADER_TYPES, *[U64] * self.pushed_words])
        self.push_constants = module.variable(StorageClass.PushConstant, block)
        self.block_size = [module.declare(Op.SpecConstant, module.bits_type(U32), 1) for _ in range(3)]
        for axis, size in enumerate(self.block_size):
            module.decorate(size, Decoration.SpecId, axis)
        sizes = module.declare(Op.SpecConstantComposite, module.vector_type(U32, 3), *self.block_size)
        module.decorate(sizes, Decoration.BuiltIn, BuiltIn.WorkgroupSize)

    def built_in(self, which: BuiltIn, type_: Id) -> Id:
        if which not in self._built_ins:
            self._built_ins[which] = self._module.variable(StorageClass.Input, type_)
            self._module.decorate(self._built_ins[which], Decoration.BuiltIn, which)
        return self._built_ins[which]


class Arguments:
    """One function's view of the launch. Each answer is worked out once, at the function's entry."""

    def __init__(self, function: Function, interface: Interface, program: Program, facts: Facts) -> None:
        self._function, self._module, self._interface = function, function.module, interface
        self._arithmetic = Arithmetic(function)
        self._facts = facts
        self._positions = {parameter: position for position, parameter in enumerate(program.parameters)}
        self._first_parameter = FIXED_WORDS + scratch_word_count(program)
        self._first_size: dict[Buffer, int] = {}
        count = program.rank
        for parameter in program.parameters:
            if isinstance(parameter, Buffer):
                self._first_size[parameter] = count
                count += 2 * len(parameter.shape)
        self._known: dict[Hashable, Id] = {}

    def _once(self, key: Hashable, build: Callable[[], Id]) -> Id:
        if key not in self._known:
            with self._function.at_entry():
                self._known[key] = build()
        return self._known[key]

    # Words

    def _pushed(self, member: int, type_: Type = U64) -> Id:
        function, module = self._function, self._module

        def load() -> Id:
            pointer_type = module.pointer_type(StorageClass.PushConstant, module.bits_type(type_))
            place = self._interface.push_constants, module.integer(U32, member)
            return function.define(
                Op.Load, module.bits_type(type_), function.define(Op.AccessChain, pointer_type, *place)
            )

        return self._once(("pushed", member), load)

    def _word_at(self, address: Id) -> Id:
        word = self._module.bits_type(U64)
        pointer_type = self._module.pointer_type(StorageClass.PhysicalStorageBuffer, word)
        pointer = self._function.define(Op.ConvertUToPtr, pointer_type, address)
        return self._function.define(Op.Load, word, pointer, MemoryAccess.Aligned, U64.size)

    def _word(self, number: int) -> Id:
        beyond = number - self._interface.pushed_words
        if beyond < 0:
            return self._pushed(len(_HEADER_TYPES) + number)
        offset = self._module.integer(U64, 8 * beyond)
        return self._once(
            ("word", number),
            lambda: self._word_at(self._arithmetic.op("add", U64, self._pushed(_REST), offset)),
        )

    def _size(self, number: int) -> Id:
        read = self._interface.sizes_read
        if number not in read:
            read.append(number)
        return self._word(self._first_parameter + len(self._positions) + read.index(number))

    def _parameter_word(self, parameter: Buffer | Value) -> Id:
        position = self._positions[parameter]
        word = self._word(self._first_parameter + position)
        return (
            self._once(("indirect", position), lambda: self._word_at(word))
            if position in self._facts.indirect
            else word
        )

    def scratch_word(self, word: int) -> Id:
        return self._word(FIXED_WORDS + word)

    def zero(self, type_: Type) -> Id:
        """One of which the driver knows no bit. The address of the block's rest is even."""

        def build() -> Id:
            arithmetic = self._arithmetic
            odd = arithmetic.op("and", U64, self._pushed(_REST), self._module.integer(U64, 1))
            return arithmetic.op("neg", type_.unsigned, arithmetic.cast(odd, U64, type_.unsigned))

        return self._once(("zero", type_.bits), build)

    def varying_zero(self) -> Id:
        """A u64 that the driver must take to differ from lane to lane."""
        lane, zero = self.query("hardware_lane", 0), self.zero(U64)
        return self._once("varying zero", lambda: self._arithmetic.op("and", U64, lane, zero))

    # Parameters

    def scalar(self, value: Value) -> Id:
        held = value.type.unsigned if value.type.is_float else value.type
        return self._once(value, lambda: self._arithmetic.cast(self._parameter_word(value), U64, held))

    def extent(self, buffer: Buffer, axis: int) -> Id:
        return self._size(self._first_size[buffer] + axis)

    def facts(self, buffer: Buffer) -> ArrayFacts:
        facts = self._facts.arguments[self._positions[buffer]]
        assert isinstance(facts, ArrayFacts)
        return facts

    def array(self, buffer: Buffer) -> PlacedArray:
        strides = tuple(self._stride(buffer, axis) for axis in range(len(buffer.shape)))
        return PlacedArray(
            self._parameter_word(buffer), strides, min(self.facts(buffer).alignment, buffer.type.size)
        )

    def _stride(self, buffer: Buffer, axis: int) -> Id:
        facts, cast = self.facts(buffer), self._arithmetic.cast
        if known := facts.strides[axis]:
            return self._module.integer(I64, known)
        stride = self._size(self._first_size[buffer] + len(buffer.shape) + axis)
        # This changes nothing, and shows the driver that a 32-bit multiplication will do.
        return (
            self._once((buffer, axis), lambda: cast(cast(stride, I64, I32), I32, I64))
            if facts.small
            else stride
        )

    # Queries

    def query(self, name: str, axis: int) -> Id:
        return self._once((name, axis), lambda: self._answer(name, axis))

    def _answer(self, name: str, axis: int) -> Id:
        match name:
            case "num_threads":
                return self._size(axis)
            case "block_count":
                return self._size(BLOCK_COUNT)
            case "scratch_word":
                return self.scratch_word(axis)
            case "turn" | "lane":
                return self._module.integer(I64, 0)
            case "lies_apart":
                return self._arithmetic.cast(self._lies_apart(axis), BOOL, I64)
        return self._arithmetic.cast(self._hardware_id(name, axis), U32, I64)

    def _hardware_id(self, name: str, axis: int) -> Id:
        match name:
            case "sweep":
                return self._pushed(_SWEEP, U32)
            case "block_size":
                return self._interface.block_size[axis]
            case "thread_index":
                return self._component(BuiltIn.LocalInvocationId, axis)
            case "block_slot":
                op, slot = self._arithmetic.op, self._component(BuiltIn.WorkgroupId, 2)
                for inner in (1, 0):
                    slot = op("mul", U32, slot, self._component(BuiltIn.NumWorkgroups, inner))
                    slot = op("add", U32, slot, self._component(BuiltIn.WorkgroupId, inner))
                return slot
            case "block_index" | "worker" | "task_begin":
                own = self._component(BuiltIn.WorkgroupId, axis)
                return self._arithmetic.op("add", U32, own, self._pushed(axis, U32))
        self._module.capabilities.add(Capability.GroupNonUniform)
        type_ = self._module.bits_type(U32)
        return self._function.define(Op.Load, type_, self._interface.built_in(_SUBGROUP_QUERIES[name], type_))

    def _component(self, which: BuiltIn, axis: int) -> Id:
        triple = self._module.vector_type(U32, 3)
        whole = self._function.define(Op.Load, triple, self._interface.built_in(which, triple))
        return self._function.define(Op.CompositeExtract, self._module.bits_type(U32), whole, axis)

    def _lies_apart(self, position: int) -> Id:
        """Whether an array's bytes, from its lowest to its highest, are clear of every other array's."""
        arithmetic, apart = self._arithmetic, self._module.integer(BOOL, True)
        ranges = {self._positions[buffer]: self._byte_range(buffer) for buffer in self._first_size}
        low, high = ranges.pop(position)
        for other_low, other_high in ranges.values():
            tests = (
                arithmetic.apply("le", pair, U64, BOOL) for pair in ((high, other_low), (other_high, low))
            )
            apart = arithmetic.op("and", BOOL, apart, arithmetic.op("or", BOOL, *tests))
        return apart

    def _byte_range(self, buffer: Buffer) -> tuple[Id, Id]:
        op, integer, (low, strides, _) = self._arithmetic.op, self._module.integer, self.array(buffer)
        high = op("add", I64, low, integer(I64, buffer.type.size))
        for axis, stride in enumerate(strides):
            reach = op("mul", I64, op("sub", I64, self.extent(buffer, axis), integer(I64, 1)), stride)
            low = op("add", I64, low, op("min", I64, reach, integer(I64, 0)))
            high = op("add", I64, high, op("max", I64, reach, integer(I64, 0)))
        return low, high
