"""Loads, stores and atomics. Global memory is reached by plain addresses, and the rest as typed arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from samebits.backends.spirv.arguments import PlacedArray
from samebits.backends.spirv.arithmetic import Arithmetic
from samebits.backends.spirv.codes import Capability, MemoryAccess, MemoryScope, Op, Semantics, StorageClass
from samebits.backends.spirv.module import Function, Id
from samebits.ir.nodes import Buffer, Scope, Space
from samebits.ir.types import BOOL, I64, U8, U32, Type
from samebits.passes.core.lowered import ConstantArray

_STORAGE = {Space.SHARED: StorageClass.Workgroup, Space.LOCAL: StorageClass.Function}
_NARROW_ACCESS = {1: Capability.StorageBuffer8BitAccess, 2: Capability.StorageBuffer16BitAccess}
_ATOMICS = {
    "load": Op.AtomicLoad,
    "add": Op.AtomicIAdd,
    "sub": Op.AtomicISub,
    "and": Op.AtomicAnd,
    "or": Op.AtomicOr,
    "xor": Op.AtomicXor,
    "exchange": Op.AtomicExchange,
    "min": Op.AtomicUMin,
    "max": Op.AtomicUMax,
}
_SIGNED_ATOMICS = _ATOMICS | {"min": Op.AtomicSMin, "max": Op.AtomicSMax}
_SCOPES = {Scope.SUBGROUP: MemoryScope.Subgroup, Scope.GROUP: MemoryScope.Workgroup}
_ORDERS_GLOBAL_MEMORY = Semantics.AcquireRelease | Semantics.UniformMemory


def _stored(type_: Type) -> Type:
    return U8 if type_ is BOOL else type_


class Memory:
    """`place` says where a global buffer is."""

    def __init__(self, function: Function, place: Callable[[Buffer], PlacedArray]) -> None:
        self._function, self._module, self._place = function, function.module, place
        self._arithmetic = Arithmetic(function)
        self._variables: dict[Buffer, Id] = {}

    def load(self, buffer: Buffer, index: Sequence[Id]) -> Id:
        type_ = _stored(buffer.type)
        operands = self._pointer(buffer, index), *self._access(buffer)
        value = self._function.define(Op.Load, self._module.stored_type(type_), *operands)
        return self._held(value, buffer.type)

    def store(self, buffer: Buffer, index: Sequence[Id], value: Id) -> None:
        value = self._narrowed(value, buffer.type)
        self._function.emit(Op.Store, self._pointer(buffer, index), value, *self._access(buffer))

    def load_vector(self, buffer: Buffer, index: Sequence[Id], width: int) -> list[Id]:
        function, module = self._function, self._module
        place = self._pointer(buffer, index, width), *self._access(buffer, width)
        vector = function.define(Op.Load, module.vector_type(buffer.type, width), *place)
        element = module.stored_type(buffer.type)
        return [
            self._held(function.define(Op.CompositeExtract, element, vector, n), buffer.type)
            for n in range(width)
        ]

    def store_vector(self, buffer: Buffer, index: Sequence[Id], values: Sequence[Id]) -> None:
        function, width = self._function, len(values)
        values = [self._narrowed(value, buffer.type) for value in values]
        vector = function.define(Op.CompositeConstruct, self._module.vector_type(buffer.type, width), *values)
        pointer = self._pointer(buffer, index, width)
        function.emit(Op.Store, pointer, vector, *self._access(buffer, width))

    def clear(self, buffer: Buffer) -> None:
        module, type_ = self._module, self._array_type(buffer)
        if isinstance(buffer, ConstantArray):
            elements = (module.integer(buffer.type, bits) for bits in buffer.contents)
            contents = module.declare_once(Op.ConstantComposite, type_, *elements)
        else:
            contents = module.declare_once(Op.ConstantNull, type_)
        self._function.emit(Op.Store, self._variable(buffer), contents)

    def atomic(
        self, op: str, buffer: Buffer, index: Sequence[Id], args: Sequence[Id], half: int | None = None
    ) -> Id:
        """Gives the old value. On a float it acts on the bits, and with `half`, on 32 of them."""
        module, type_ = self._module, buffer.type if half is None else U32
        if type_.bits == 64:
            module.capabilities.add(Capability.Int64Atomics)
        scope = MemoryScope.Workgroup if buffer.space is Space.SHARED else MemoryScope.Device
        relaxed = module.integer(U32, Semantics.Relaxed)
        head = (
            module.bits_type(type_),
            self._pointer(buffer, index, half=half),
            module.integer(U32, scope),
            relaxed,
        )
        if op == "cas":
            return self._function.define(Op.AtomicCompareExchange, *head, relaxed, args[1], args[0])
        return self._function.define((_SIGNED_ATOMICS if type_.is_signed else _ATOMICS)[op], *head, *args)

    def barrier(self, scope: Scope) -> None:
        semantics = _ORDERS_GLOBAL_MEMORY | Semantics.WorkgroupMemory
        if self._module.has_vulkan_model:
            semantics |= Semantics.MakeAvailable | Semantics.MakeVisible
        operands = _SCOPES[scope], _SCOPES[scope], semantics
        self._function.emit(Op.ControlBarrier, *(self._module.integer(U32, each) for each in operands))

    def fence(self) -> None:
        operands = MemoryScope.Device, _ORDERS_GLOBAL_MEMORY
        self._function.emit(Op.MemoryBarrier, *(self._module.integer(U32, each) for each in operands))

    def _access(self, buffer: Buffer, width: int = 1) -> tuple[int, ...]:
        """The last operands of a load or a store."""
        is_public = self._module.has_vulkan_model and buffer.space is not Space.LOCAL
        if buffer.space is not Space.GLOBAL:
            return (MemoryAccess.NonPrivatePointer,) if is_public else ()
        alignment = width * buffer.type.size if width > 1 else self._place(buffer).alignment
        return MemoryAccess.Aligned | MemoryAccess.NonPrivatePointer * is_public, alignment

    def _held(self, stored: Id, type_: Type) -> Id:
        if type_.size >= U32.size:
            return stored
        word = self._function.define(
            Op.SConvert if type_.is_signed else Op.UConvert, self._module.bits_type(U32), stored
        )
        return self._arithmetic.cast(word, U32, BOOL) if type_ is BOOL else word

    def _narrowed(self, value: Id, type_: Type) -> Id:
        if type_.size >= U32.size:
            return value
        word = self._arithmetic.cast(value, BOOL, U32) if type_ is BOOL else value
        return self._function.define(Op.UConvert, self._module.stored_type(_stored(type_)), word)

    def _array_type(self, buffer: Buffer) -> Id:
        length = self._module.integer(U32, max(buffer.fixed_shape[0], 1))
        return self._module.type(Op.TypeArray, self._module.stored_type(_stored(buffer.type)), length)

    def _variable(self, buffer: Buffer) -> Id:
        if buffer not in self._variables:
            type_ = self._array_type(buffer)
            self._variables[buffer] = (
                self._function.variable(type_)
                if buffer.space is Space.LOCAL
                else self._module.variable(StorageClass.Workgroup, type_)
            )
        return self._variables[buffer]

    def _pointer(self, buffer: Buffer, index: Sequence[Id], width: int = 1, half: int | None = None) -> Id:
        function, module, arithmetic = self._function, self._module, self._arithmetic
        element = module.vector_type(_stored(buffer.type) if half is None else U32, width)
        if buffer.space is not Space.GLOBAL:
            type_, position = (
                module.pointer_type(_STORAGE[buffer.space], element),
                arithmetic.cast(index[0], I64, U32),
            )
            return function.define(Op.AccessChain, type_, self._variable(buffer), position)
        if buffer.type.size in _NARROW_ACCESS:
            module.capabilities.add(_NARROW_ACCESS[buffer.type.size])
        address, strides, _ = self._place(buffer)
        if half:
            address = arithmetic.op("add", I64, address, module.integer(I64, U32.size))
        for position, stride in zip(index, strides, strict=True):
            address = arithmetic.op("add", I64, address, arithmetic.op("mul", I64, position, stride))
        return function.define(
            Op.ConvertUToPtr, module.pointer_type(StorageClass.PhysicalStorageBuffer, element), address
        )
