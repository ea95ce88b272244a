"""An NVIDIA GPU as the emitter sees it. A subgroup is a warp, and a group is a block."""

from __future__ import annotations

from collections.abc import Callable

from samebits.backends.llvm.abi import Arguments
from samebits.backends.llvm.arithmetic import Arithmetic
from samebits.backends.llvm.code import Code, Pointer, Reg, integer
from samebits.backends.llvm.machine import Array, Machine
from samebits.ir.nodes import Buffer, Program, Scope, Space, Value
from samebits.ir.types import BOOL, I32, I64, U32, U64, Type
from samebits.passes.facts import Facts

_GLOBAL, _SHARED = 1, 3
_WHOLE_WARP = integer(U32, -1)


class _GpuArithmetic(Arithmetic):
    def opaque(self, a: Reg) -> Reg:
        code = self.code
        if a.width > 1:
            return code.assemble([self.opaque(item) for item in code.items(a)])
        register = "r" if a.type.bits == 32 else "l"
        move = f'asm "mov.b{a.type.bits} $0, $1;", "={register},{register}"'
        bits = code.convert("bitcast", a, a.type.unsigned)
        moved = code.define(f"call {bits.llvm} {move}({bits}) nounwind willreturn memory(none)")
        return code.convert("bitcast", bits._replace(name=moved), a.type)

    def bitcast(self, a: Reg, result: Type) -> Reg:
        """Keep floats and their bits in separate registers.

        LLVM would turn integer code on a sign bit into `neg` or `abs`, which lose a NaN's bits here. And when
        one byte of a register that a float instruction wrote is stored, ptxas 13.0 converts the value.
        """
        bits = super().bitcast(self.opaque(a) if a.type.kind == "f" else a, result)
        return self.opaque(bits) if result.kind == "f" else bits


class GpuMachine(Machine):
    """The parameters are the fault record, the serial number, the words, the sizes, and the grid's offset."""

    is_gpu = True

    def __init__(self, code: Code, lanes: int, program: Program, facts: Facts, *, full_warps: bool) -> None:
        super().__init__(code, lanes)
        self.arithmetic = _GpuArithmetic(code)
        self.shared_bytes = 0
        self.can_fault = False
        self._program = program
        self._full_warps = full_warps
        self._arrays: dict[Buffer, Array] = {}
        self._arguments = Arguments(
            code, program, facts, lambda n: Reg(I64, 1, f"%word{n}"), lambda n: Reg(I64, 1, f"%size{n}")
        )

    def signature(self) -> str:
        words = [
            f"ptr addrspace({_GLOBAL}) align {self._arguments.facts(parameter).alignment} %word{number}"
            if isinstance(parameter, Buffer)
            else f"i64 %word{number}"
            for number, parameter in enumerate(self._program.parameters)
        ]
        sizes = [f"i64 %size{number}" for number in range(self._arguments.size_count)]
        offsets = [f"i64 %offset{axis}" for axis in range(3)]
        return f"({', '.join(['ptr %record', 'i64 %serial', *words, *sizes, *offsets])})"

    def parameter(self, value: Value) -> Reg:
        return self._arguments.scalar(value)

    def extent(self, buffer: Buffer, axis: int) -> Reg:
        return self._arguments.extent(buffer, axis)

    def _register(self, name: str) -> Reg:
        return Reg(U32, 1, self.code.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}"))

    def query(self, name: str, axis: int) -> Reg:
        if name == "num_threads":
            return self._arguments.threads(axis)
        register = {"thread_index": "tid", "block_index": "ctaid", "block_size": "ntid"}[name]
        value = self.code.resize(self._register(f"{register}.{'xyz'[axis]}"), I64)
        return (
            self.code.binary("add", value, Reg(I64, 1, f"%offset{axis}")) if name == "block_index" else value
        )

    def array(self, buffer: Buffer) -> Array:
        if buffer not in self._arrays:
            with self.code.at_entry():
                self._arrays[buffer] = self._place(buffer)
        return self._arrays[buffer]

    def _place(self, buffer: Buffer) -> Array:
        code = self.code
        if buffer.space is Space.GLOBAL:
            return self._arguments.array(
                buffer, Pointer(f"%word{self._arguments.positions[buffer]}", _GLOBAL)
            )
        if buffer.space is Space.LOCAL:
            pointer = code.alloca(f"[{buffer.nbytes} x i8]", 16)
        else:
            code.declarations["shared"] = f"@shared = external addrspace({_SHARED}) global [0 x i8], align 16"
            pointer = code.offset(Pointer("@shared", _SHARED), integer(I32, self.shared_bytes))
            self.shared_bytes += -(-buffer.nbytes // 16) * 16
        return Array(pointer, (buffer.type.size,), buffer.type.size, small=True)

    def fault_record(self) -> tuple[Pointer, Reg]:
        self.can_fault = True
        return Pointer("%record"), Reg(I64, 1, "%serial")

    def barrier(self, scope: Scope) -> None:
        if scope is Scope.SUBGROUP:
            self.code.call("void", "llvm.nvvm.bar.warp.sync", _WHOLE_WARP)
        else:
            self.code.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", integer(I32, 0))

    def lane_id(self) -> Reg:
        return self._register("laneid")

    def ballot(self, condition: Reg, mask: Reg | None) -> Reg:
        return Reg(U32, 1, self.code.call("i32", "llvm.nvvm.vote.ballot.sync", _WHOLE_WARP, condition))

    def _present(self) -> Reg:
        """A bit for each thread of the warp that exists and has not returned."""
        return _WHOLE_WARP if self._full_warps else self.ballot(integer(BOOL, True), None)

    def _exchange(self, mode: str, value: Reg, lane: Reg) -> Reg:
        code, unsigned = self.code, BOOL if value.type is BOOL else value.type.unsigned

        def word(bits: Reg) -> Reg:
            args = (_WHOLE_WARP, code.resize(bits, U32), lane, integer(U32, 31))
            return Reg(U32, 1, code.call("i32", f"llvm.nvvm.shfl.sync.{mode}.i32", *args))

        bits = code.convert("bitcast", value, unsigned)
        moved = code.resize(word(bits), unsigned)
        if unsigned is U64:
            high = code.resize(word(code.binary("lshr", bits, 32)), U64)
            moved = code.binary("or", moved, code.binary("shl", high, 32))
        return code.convert("bitcast", moved, value.type)

    def shuffle(self, value: Reg, lane: Reg, mask: Reg | None) -> Reg:
        code = self.code
        source = code.binary("and", code.resize(lane, U32), 31)
        is_present = code.resize(code.binary("lshr", self._present(), source), BOOL)
        exists = code.binary("and", code.compare("ult", lane, 32), is_present)
        return code.select(exists, self._exchange("idx", value, source), value.like(0))

    def siblings(self, value: Reg, identity: Reg, mask: Reg | None) -> tuple[Reg, Callable[[Reg, int], Reg]]:
        code, present, lane = self.code, self._present(), self.lane_id()

        def opposite(total: Reg, size: int) -> Reg:
            return self._exchange("bfly", total, integer(U32, size))

        def any_present(total: Reg, size: int) -> Reg:
            # An absent thread cannot pass a total on, but every thread of a block holds the same one.
            start = code.binary("and", code.binary("xor", lane, size), -size)
            block = code.binary("and", present, code.binary("shl", integer(U32, (1 << size) - 1), start))
            found = self._exchange("idx", total, self.arithmetic.op_ctz(block))
            return code.select(code.compare("ne", block, 0), found, identity)

        return value, opposite if self._full_warps else any_present
