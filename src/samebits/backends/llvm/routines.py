"""The routines of `passes/core/routines.py`, each as a function of one lane, and the vector add they use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NoReturn

from samebits.backends.llvm.arguments import scratch_array
from samebits.backends.llvm.code import Code, Pointer, Reg, type_name
from samebits.backends.llvm.machine import Machine, PlacedBuffer
from samebits.ir.nodes import Buffer, Space, Value
from samebits.ir.types import F32, F64
from samebits.passes.core.routines import Routine
from samebits.passes.core.stages import Scratch


class RoutineMachine(Machine):
    """The caller's machine, with nothing in reach but the routine's parameters."""

    def __init__(self, caller: Machine, routine: Routine, pointers: Sequence[Pointer]) -> None:
        super().__init__(Code(), 1)
        self.arithmetic = type(caller.arithmetic)(self.code)
        self.has_coherent_caches, self.sync_scopes = caller.has_coherent_caches, caller.sync_scopes
        self.cold_convention, self.cold_attributes = caller.cold_convention, caller.cold_attributes
        self._routine = routine
        self._pointers = [pointer._replace(name=f"%buffer{n}") for n, pointer in enumerate(pointers)]
        self._parameters = {
            value: Reg(value.type, 1, f"%arg{n}") for n, value in enumerate(routine.parameters)
        }
        self._locals: dict[Buffer, PlacedBuffer] = {}

    def definition(self, result: Reg | None) -> str:
        """Ends the function."""
        routine = self._routine
        self.code.emit(f"ret {result or 'void'}")
        parameters = ", ".join(map(str, [*self._pointers, *self._parameters.values()]))
        attributes = f"cold noinline {self.cold_attributes}" if routine.is_rare else "alwaysinline"
        return (
            f"define internal {_head(self, routine)}({parameters}) nounwind {attributes} {self.code.body()}"
        )

    def parameter(self, value: Value) -> Reg:
        return self._parameters[value]

    def array(self, buffer: Buffer) -> PlacedBuffer:
        if isinstance(buffer, Scratch):
            return scratch_array(buffer, self._pointers[buffer.word])
        assert buffer.space is Space.LOCAL
        if buffer not in self._locals:
            pointer, size = self.code.alloca(f"[{buffer.nbytes} x i8]", 16), buffer.type.size
            self._locals[buffer] = PlacedBuffer(pointer, (size,), size, small=True)
        return self._locals[buffer]

    def _refuse(self, *_: object) -> NoReturn:
        raise AssertionError("a routine knows nothing of the launch, or of other threads")

    extent = query = fault_record = barrier = ballot = shuffle = lane_id = siblings = _refuse  # type: ignore[assignment]


def call_routine(
    machine: Machine,
    routine: Routine,
    pointers: Sequence[Pointer],
    args: Sequence[Reg],
    emit: Callable[[Machine, Routine], Reg | None],
) -> Reg | None:
    """`emit` writes a routine's body, and gives its result."""
    code = machine.code
    if routine.name not in code.declarations:
        own = RoutineMachine(machine, routine, pointers)
        own.code.declarations = code.declarations
        code.declarations[routine.name] = own.definition(emit(own, routine))
    instruction = f"call {_head(machine, routine)}({', '.join(map(str, [*pointers, *args]))})"
    if routine.result:
        return Reg(routine.result.type, 1, code.define(instruction))
    code.emit(instruction)
    return None


def _head(machine: Machine, routine: Routine) -> str:
    result = type_name(routine.result.type) if routine.result else "void"
    return f"{machine.cold_convention * routine.is_rare} {result} @{routine.name}"


def add_if_exact(machine: Machine, planes: Sequence[Pointer], words: int, addends: Sequence[Reg]) -> Reg:
    """See `AddIfExact`."""
    code, count = machine.code, len(addends)
    # The sum in each lane. An odd one out is there twice, and pairs are parted within halves of a register.
    lanes = [*range(count)] if count < 3 else [0, 1, 2, count - 1] if words == 1 else [0, 2, 1, count - 1]

    def minus(left: Reg, right: Reg) -> Reg:
        return code.binary("fsub", left, right)

    row = code.assemble([addends[lane] for lane in lanes])
    row = code.convert("fpext", row, F64) if row.type is F32 else row
    high, *lows = (
        _picked(code, stored, [words * lane + word for lane in lanes])
        for stored in [code.load(plane, F64, words * count, F64.size) for plane in planes]
        for word in range(words)
    )
    # These differences are never -0, so the sum is never +0.
    new = [machine.arithmetic.op_neg(minus(minus(row.like(0), row), high))]
    left, right = high, row
    for low in lows:
        taken = minus(new[0], high)
        left, right = low, code.binary("fadd", minus(high, minus(new[0], taken)), minus(row, taken))
        new.append(code.binary("fadd", left, right))
    # Taking away the larger term is exact, so it shows whether the addition was.
    tests = (code.compare("oeq", minus(new[-1], one), other) for one, other in ((left, right), (right, left)))
    is_exact = code.binary("and", *tests)
    is_exact = code.reduce("and", is_exact) if count > 1 else is_exact
    order = [word * len(lanes) + lanes.index(sum_) for sum_ in range(count) for word in range(words)]

    def store() -> None:
        for number, plane in enumerate(planes):
            parts = new[number * words : (number + 1) * words]
            result = code.shuffle(parts[0], order, parts[-1]) if count > 1 else code.assemble(parts)
            code.store(plane, result, F64.size)

    code.either(is_exact, store, lambda: None)
    return is_exact


def _picked(code: Code, vector: Reg, lanes: Sequence[int]) -> Reg:
    if vector.width == 1:
        return vector
    return code.shuffle(vector, lanes) if len(lanes) > 1 else code.items(vector)[lanes[0]]
