"""Emit a body that `passes.pipeline.lower_for_vulkan` has lowered, as a compute shader.

The passes have left nothing to decide: each statement is an instruction, or a few.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from samebits.backends.spirv.arguments import Arguments, Interface, PlacedArray
from samebits.backends.spirv.arithmetic import Arithmetic
from samebits.backends.spirv.codes import Capability, MemoryScope, Op
from samebits.backends.spirv.control import ControlFlow
from samebits.backends.spirv.memory import Memory
from samebits.backends.spirv.module import Function, Id, Module
from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Const, Program, Statement, Value
from samebits.ir.types import BOOL, I64, U32, U64
from samebits.passes.core.facts import Facts
from samebits.passes.core.features import GpuFeatures
from samebits.passes.core.lowered import Fence, HalfAtomic
from samebits.passes.core.routines import Call, Routine
from samebits.passes.core.stages import Scratch
from samebits.passes.gpu.access_merging import VectorLoad, VectorStore

_SHUFFLES = {"shuffle": Op.GroupNonUniformShuffle, "shuffle_xor": Op.GroupNonUniformShuffleXor}


class Shader(NamedTuple):
    spirv: bytes
    sizes_read: list[int]  # see `arguments.py`


def emit_shader(body: Body, program: Program, facts: Facts, features: GpuFeatures) -> Shader:
    # Only Vulkan's own memory model can promise that a barrier orders the accesses through plain addresses.
    module = Module(has_vulkan_model=features.has_memory_model and bool(nodes.find(body, nodes.Barrier)))
    unit = _Unit(module, Interface(module, features.push_bytes), program, facts, features, {})
    main = Function(module)
    _Emitter(unit, main, body).body(body)
    entry = module.add_function(program.name, main)
    reconverges = features.reconverges and Capability.GroupNonUniform in module.capabilities
    return Shader(
        module.binary(entry, features.float_controls, reconverges=reconverges), unit.interface.sizes_read
    )


class _Unit(NamedTuple):
    """What a module's functions have in common."""

    module: Module
    interface: Interface
    program: Program
    facts: Facts
    features: GpuFeatures
    routines: dict[str, Function]

    def function_for(self, call: Call) -> Function:
        """Its parameters are the addresses of the call's buffers, and then the routine's own."""
        routine = call.routine
        if routine.name not in self.routines:
            types = [*[U64] * len(call.buffers), *(value.type for value in routine.parameters)]
            function = Function(self.module, types, routine.result.type if routine.result else None)
            _Emitter(self, function, routine.body).routine(routine)
            self.module.add_function(routine.name, function)
            self.routines[routine.name] = function
        return self.routines[routine.name]


class _Emitter:
    def __init__(self, unit: _Unit, function: Function, body: Body) -> None:
        self._unit, self._function, self._module = unit, function, unit.module
        self._arguments = Arguments(function, unit.interface, unit.program, unit.facts)
        self._arithmetic = Arithmetic(function)
        self._memory = Memory(function, self._place)
        self._control = ControlFlow(function, body, self.body, self._bind)
        self._values: dict[Value, Id] = {}
        self._scratch_address = self._arguments.scratch_word

    def routine(self, routine: Routine) -> None:
        parameters = self._function.parameters
        self._scratch_address = lambda word: parameters[word]
        self._values.update(zip(reversed(routine.parameters), reversed(parameters), strict=False))
        self.body(routine.body)
        if routine.result:
            self._function.emit(Op.ReturnValue, self._get(routine.result))
        else:
            self._function.emit(Op.Return)

    def body(self, body: Body) -> None:
        for statement in body:
            result = self._statement(statement, list(map(self._get, statement.operands())))
            if result:
                self._values.update(dict.fromkeys(statement.results(), result))

    def _get(self, value: Value) -> Id:
        if isinstance(value, Const):
            return self._module.constant(value)
        return self._values.get(value) or self._arguments.scalar(value)

    def _bind(self, values: Sequence[Value], ids: list[Id]) -> None:
        self._values.update(zip(values, ids, strict=True))

    def _place(self, buffer: Buffer) -> PlacedArray:
        if isinstance(buffer, Scratch):
            size = buffer.type.size
            array = PlacedArray(self._scratch_address(buffer.word), (self._module.integer(I64, size),), size)
        else:
            array = self._arguments.array(buffer)
        if self._unit.features.speculates_loads:  # an address that seems to vary is read only by active lanes
            array = array._replace(
                address=self._arithmetic.op("add", U64, array.address, self._arguments.varying_zero())
            )
        return array

    def _statement(self, statement: Statement, operands: list[Id]) -> Id | None:
        """Gives its result, or else binds its results itself."""
        match statement:
            case nodes.Apply(op="opaque", result=result):
                word = U64 if result.type.bits == 64 else U32
                return self._arithmetic.op("xor", word, *operands, self._arguments.zero(word))
            case nodes.Apply(op=op, args=args, result=result):
                return self._arithmetic.apply(op, operands, args[0].type, result.type)
            case nodes.Query(name=name, axis=axis):
                return self._arguments.query(name, axis)
            case nodes.Extent(buffer=buffer, axis=axis):
                return self._arguments.extent(buffer, axis)
            case nodes.Load(buffer=buffer):
                return self._memory.load(buffer, operands)
            case nodes.Store(buffer=buffer):
                self._memory.store(buffer, operands[:-1], operands[-1])
            case VectorLoad(buffer=buffer, elements=elements):
                self._bind(elements, self._memory.load_vector(buffer, operands, len(elements)))
            case VectorStore(buffer=buffer, index=index):
                self._memory.store_vector(buffer, operands[: len(index)], operands[len(index) :])
            case HalfAtomic(op=op, buffer=buffer, index=index, half=half):
                return self._memory.atomic(op, buffer, operands[: len(index)], operands[len(index) :], half)
            case nodes.Atomic(op=op, buffer=buffer, index=index):
                return self._memory.atomic(op, buffer, operands[: len(index)], operands[len(index) :])
            case nodes.Declare(buffer=buffer, is_blank=is_blank):
                if not is_blank:
                    self._memory.clear(buffer)
            case nodes.Barrier(scope=scope):
                self._memory.barrier(scope)
            case Fence():
                self._memory.fence()
            case nodes.Collective(kind="ballot", result=result):
                return self._ballot(operands[0], result)
            case nodes.Collective():
                return self._shuffle(statement, *operands)
            case Call(buffers=buffers):
                callee = self._unit.function_for(statement)
                addresses = (self._place(buffer).address for buffer in buffers)
                return self._function.define(
                    Op.FunctionCall, callee.result_type, callee.id, *addresses, *operands
                )
            case nodes.Construct():
                self._control.construct(statement, operands)
            case nodes.Jump(target=target):
                self._control.jump(target, operands)
            case nodes.Return():
                self._function.emit(Op.Return)
            case _:
                raise AssertionError(f"the passes have left a {type(statement).__name__}")
        return None

    def _in_subgroup(self, op: Op, needs: Capability, type_: Id, *operands: Id) -> Id:
        self._module.capabilities.add(needs)
        return self._function.define(op, type_, self._module.integer(U32, MemoryScope.Subgroup), *operands)

    def _ballot(self, condition: Id, result: Value) -> Id:
        """The votes of the hardware's first 32 or 64 lanes."""
        function, module = self._function, self._module
        vote = Op.GroupNonUniformBallot, Capability.GroupNonUniformBallot
        votes = self._in_subgroup(*vote, module.vector_type(U32, 4), condition)
        words = [
            function.define(Op.CompositeExtract, module.bits_type(U32), votes, number)
            for number in range(result.type.size // U32.size)
        ]
        return words[0] if len(words) == 1 else self._joined(words)

    def _joined(self, halves: list[Id]) -> Id:
        pair = self._function.define(Op.CompositeConstruct, self._module.vector_type(U32, 2), *halves)
        return self._function.define(Op.Bitcast, self._module.bits_type(U64), pair)

    def _shuffle(self, shuffle: nodes.Collective, value: Id, lane: Id) -> Id:
        """Only words of 32 bits are moved, since other widths are an optional feature."""
        function, module, cast = self._function, self._module, self._arithmetic.cast
        type_, word_type = shuffle.result.type, module.bits_type(U32)
        lane = cast(lane, shuffle.args[1].type, U32)

        def move(word: Id) -> Id:
            return self._in_subgroup(
                _SHUFFLES[shuffle.kind], Capability.GroupNonUniformShuffle, word_type, word, lane
            )

        if type_.bits < 64:
            return cast(move(cast(value, BOOL, U32)), U32, BOOL) if type_ is BOOL else move(value)
        pair = function.define(Op.Bitcast, module.vector_type(U32, 2), value)
        return self._joined(
            [move(function.define(Op.CompositeExtract, word_type, pair, half)) for half in (0, 1)]
        )
