"""Build a SPIR-V module as binary words.

Every number is held as an unsigned integer of its width, floats too. A float has its own type only around an
instruction that computes with it, so a driver has no excuse to change the bits of one that is merely moved.
Integers of 8 and 16 bits are held extended to 32, since drivers have faults in narrower arithmetic.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from samebits.backends.spirv.codes import (
    AddressingModel,
    Capability,
    Decoration,
    ExecutionMode,
    ExecutionModel,
    FunctionControl,
    MemoryModel,
    Op,
    StorageClass,
)
from samebits.ir.nodes import Const
from samebits.ir.types import BOOL, U32, Type

Id = int

_MAGIC, _VERSION = 0x07230203, 0x10500  # 1.5 is that of Vulkan 1.2
_INTEGER_NEEDS = {8: Capability.Int8, 16: Capability.Int16, 64: Capability.Int64}


def _instruction(op: Op, *operands: int) -> tuple[int, ...]:
    return (len(operands) + 1) << 16 | op, *operands


def _text(text: str) -> tuple[int, ...]:
    words = len(encoded := text.encode(errors="replace")) // 4 + 1
    return struct.unpack(f"<{words}I", encoded.ljust(4 * words, b"\0"))


class Module:
    def __init__(self, *, has_vulkan_model: bool = False) -> None:
        self.has_vulkan_model = has_vulkan_model  # of memory
        self.capabilities = {Capability.Shader, Capability.PhysicalStorageBufferAddresses}
        if has_vulkan_model:
            self.capabilities |= {Capability.VulkanMemoryModel, Capability.VulkanMemoryModelDeviceScope}
        self._last_id = 0
        self._names: list[int] = []
        self._decorations: list[int] = []
        self._declarations: list[int] = []
        self._functions: list[int] = []
        self._declared: dict[tuple[int, ...], Id] = {}
        self._variables: list[Id] = []
        self.glsl = self.new_id()

    def new_id(self) -> Id:
        self._last_id += 1
        return self._last_id

    def decorate(self, target: Id, decoration: Decoration, *operands: int) -> None:
        self._decorations += _instruction(Op.Decorate, target, decoration, *operands)

    # Types

    def type(self, op: Op, *operands: int) -> Id:
        if (key := (op, *operands)) not in self._declared:
            self._declared[key] = self.new_id()
            self._declarations += _instruction(op, self._declared[key], *operands)
        return self._declared[key]

    def bits_type(self, type_: Type) -> Id:
        """The type in which a value is held."""
        if type_ is BOOL:
            return self.type(Op.TypeBool)
        return self.stored_type(type_ if type_.bits == 64 else U32)

    def stored_type(self, type_: Type) -> Id:
        self.capabilities.add(_INTEGER_NEEDS.get(type_.bits, Capability.Shader))
        return self.type(Op.TypeInt, type_.bits, 0)

    def float_type(self, type_: Type) -> Id:
        if type_.bits == 64:
            self.capabilities.add(Capability.Float64)
        return self.type(Op.TypeFloat, type_.bits)

    def vector_type(self, type_: Type, width: int) -> Id:
        element = self.stored_type(type_)
        return self.type(Op.TypeVector, element, width) if width > 1 else element

    def pointer_type(self, storage: StorageClass, target: Id) -> Id:
        return self.type(Op.TypePointer, storage, target)

    def block_type(self, members: Sequence[Type]) -> Id:
        """A structure that the host fills in. Its members lie one after another."""
        block, offset = self.type(Op.TypeStruct, *map(self.bits_type, members)), 0
        self.decorate(block, Decoration.Block)
        for number, member in enumerate(members):
            self._decorations += _instruction(Op.MemberDecorate, block, number, Decoration.Offset, offset)
            offset += member.size
        return block

    # Constants and variables

    def declare(self, op: Op, type_: Id, *operands: int) -> Id:
        result = self.new_id()
        self._declarations += _instruction(op, type_, result, *operands)
        return result

    def declare_once(self, op: Op, type_: Id, *operands: int) -> Id:
        if (key := (op, type_, *operands)) not in self._declared:
            self._declared[key] = self.declare(op, type_, *operands)
        return self._declared[key]

    def constant(self, constant: Const) -> Id:
        type_, bits = self.bits_type(constant.type), constant.integer
        if constant.type is BOOL:
            return self.declare_once(Op.ConstantTrue if bits else Op.ConstantFalse, type_)
        words = (bits >> shift & U32.highest for shift in range(0, constant.type.bits, 32))
        return self.declare_once(Op.Constant, type_, *words)

    def integer(self, type_: Type, number: int) -> Id:
        return self.constant(Const.of(type_, number))

    def variable(self, storage: StorageClass, type_: Id) -> Id:
        """One that all functions can reach."""
        self._variables.append(self.declare(Op.Variable, self.pointer_type(storage, type_), storage))
        return self._variables[-1]

    # The whole

    def add_function(self, name: str, function: Function) -> Id:
        self._names += _instruction(Op.Name, function.id, *_text(name[:200]))
        self._functions += function.words()
        return function.id

    def binary(self, entry: Id, float_controls: Sequence[tuple[str, int]], *, reconverges: bool) -> bytes:
        controls = [(name, bits) for name, bits in float_controls if (Op.TypeFloat, bits) in self._declared]
        words = [_MAGIC, _VERSION, 0, self._last_id + 1, 0]
        for capability in sorted(self.capabilities | {Capability[name] for name, _ in controls}):
            words += _instruction(Op.Capability, capability)
        if reconverges:
            words += _instruction(Op.Extension, *_text("SPV_KHR_subgroup_uniform_control_flow"))
        words += _instruction(Op.ExtInstImport, self.glsl, *_text("GLSL.std.450"))
        words += _instruction(
            Op.MemoryModel,
            AddressingModel.PhysicalStorageBuffer64,
            MemoryModel.Vulkan if self.has_vulkan_model else MemoryModel.GLSL450,
        )
        words += _instruction(
            Op.EntryPoint, ExecutionModel.GLCompute, entry, *_text("main"), *self._variables
        )
        words += _instruction(Op.ExecutionMode, entry, ExecutionMode.LocalSize, 1, 1, 1)
        if reconverges:
            words += _instruction(Op.ExecutionMode, entry, ExecutionMode.SubgroupUniformControlFlowKHR)
        for name, bits in controls:
            words += _instruction(Op.ExecutionMode, entry, ExecutionMode[name], bits)
        words += self._names + self._decorations + self._declarations + self._functions
        return struct.pack(f"<{len(words)}I", *words)


class Function:
    """A function's instructions. Its first block is open from the start."""

    def __init__(self, module: Module, parameters: Sequence[Type] = (), result: Type | None = None) -> None:
        self.module = module
        self.id = module.new_id()
        self.parameters = [module.new_id() for _ in parameters]
        self.result_type = module.bits_type(result) if result else module.type(Op.TypeVoid)
        types = [module.bits_type(type_) for type_ in parameters]
        signature = module.type(Op.TypeFunction, self.result_type, *types)
        # With any real call in it, NVIDIA's code for a kernel tracks the active lanes at every branch.
        self._head = [
            *_instruction(Op.Function, self.result_type, self.id, FunctionControl.Inline, signature)
        ]
        for type_, parameter in zip(types, self.parameters, strict=True):
            self._head += _instruction(Op.FunctionParameter, type_, parameter)
        self._head += _instruction(Op.Label, module.new_id())
        self._entry: list[int] = []
        self._code: list[int] = []

    def emit(self, op: Op, *operands: int) -> None:
        self._code += _instruction(op, *operands)

    def define(self, op: Op, type_: Id, *operands: int) -> Id:
        result = self.module.new_id()
        self._code += _instruction(op, type_, result, *operands)
        return result

    def start(self, block: Id) -> None:
        self.emit(Op.Label, block)

    def variable(self, type_: Id) -> Id:
        result, storage = self.module.new_id(), StorageClass.Function
        self._head += _instruction(Op.Variable, self.module.pointer_type(storage, type_), result, storage)
        return result

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emit where the results are visible to the whole function."""
        code, self._code = self._code, self._entry
        yield
        self._code = code

    def words(self) -> list[int]:
        return [*self._head, *self._entry, *self._code, *_instruction(Op.FunctionEnd)]
