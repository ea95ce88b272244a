"""An NVIDIA GPU as the emitter sees it. A subgroup is a warp, and a group is a block."""

from __future__ import annotations

from collections.abc import Callable
from math import gcd

from samebits.backends.cuda.slabs import SHARED_SPACE, Rows
from samebits.backends.cuda.tensor_cores import emit_tile_product, staging_bytes
from samebits.backends.llvm.arguments import Arguments, scratch_array
from samebits.backends.llvm.arithmetic import Arithmetic
from samebits.backends.llvm.code import Code, Pointer, Reg, integer
from samebits.backends.llvm.machine import Machine, PlacedBuffer
from samebits.backends.scratch import scratch_word_count
from samebits.ir.nodes import Buffer, MultiplyTile, Program, Scope, Space, Value
from samebits.ir.types import BOOL, I32, I64, U32, U64, Type
from samebits.passes.core.facts import Facts
from samebits.passes.core.stages import WORK, Scratch

_GLOBAL = 1
_WHOLE_WARP = integer(U32, -1)
# In a fused kernel a launch has only some of the blocks, and is told its place among them.
_TEAM_REGISTERS = {"ctaid.x": "%block", "nctaid.x": "%blocks"}
TEAM_PARAMETERS = [f"i32 {name}" for name in _TEAM_REGISTERS.values()]


class _GpuArithmetic(Arithmetic):
    def opaque(self, a: Reg) -> Reg:
        return self._moved(a, "b")

    def comparand(self, a: Reg) -> Reg:
        return self._moved(a, "f") if a.name.startswith("%") else a

    def _moved(self, a: Reg, kind: str) -> Reg:
        """Through a `mov` that costs nothing. LLVM cannot tell that those of two kinds give the same."""
        code = self.code
        if a.width > 1:
            return code.assemble([self._moved(item, kind) for item in code.items(a)])
        register = "r" if a.type.bits == 32 else "l"
        move = f'asm "mov.{kind}{a.type.bits} $0, $1;", "={register},{register}"'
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
    """The parameters: the fault record, the serial number, scratch words, words, sizes, the grid's offset."""

    sync_scopes = ('syncscope("device") ', 'syncscope("block") ')

    def __init__(
        self,
        code: Code,
        lanes: int,
        program: Program,
        facts: Facts,
        *,
        full_warps: bool,
        in_team: bool = False,
    ) -> None:
        super().__init__(code, lanes)
        self.arithmetic = _GpuArithmetic(code)
        self.shared_bytes = 0
        self.can_fault = False
        self._program = program
        self._full_warps = full_warps
        self._in_team = in_team
        self._arrays: dict[Buffer, PlacedBuffer] = {}
        self._arguments = Arguments(
            code, program, facts, lambda n: Reg(I64, 1, f"%word{n}"), lambda n: Reg(I64, 1, f"%size{n}")
        )

    def signature(self) -> str:
        return f"({', '.join(self.parameters())})"

    def parameters(self) -> list[str]:
        words = [
            f"ptr addrspace({_GLOBAL}) align {self._arguments.facts(parameter).alignment} %word{number}"
            if isinstance(parameter, Buffer) and not self._arguments.is_indirect(parameter)
            else f"i64 %word{number}"
            for number, parameter in enumerate(self._program.parameters)
        ]
        sizes = [f"i64 %size{number}" for number in range(self._arguments.size_count)]
        scratch = [f"i64 %scratch{number}" for number in range(scratch_word_count(self._program))]
        offsets = [f"i64 %offset{axis}" for axis in range(3)]
        team = TEAM_PARAMETERS if self._in_team else []
        return ["ptr %record", "i64 %serial", *scratch, *words, *sizes, *offsets, *team]

    def parameter(self, value: Value) -> Reg:
        return self._arguments.scalar(value)

    def extent(self, buffer: Buffer, axis: int) -> Reg:
        return self._arguments.extent(buffer, axis)

    def _register(self, name: str) -> Reg:
        if self._in_team and name in _TEAM_REGISTERS:
            return Reg(U32, 1, _TEAM_REGISTERS[name])
        return Reg(U32, 1, self.code.call("i32", f"llvm.nvvm.read.ptx.sreg.{name}"))

    def query(self, name: str, axis: int) -> Reg:
        if name == "num_threads":
            return self._arguments.threads(axis)
        if name == "lies_apart":
            with self.code.at_entry():
                return self.code.resize(self._arguments.lies_apart(axis, self._address), I64)
        if name in ("turn", "scratch_word"):
            return Reg(I64, 1, "0" if name == "turn" else f"%scratch{axis}")
        registers = {"thread_index": "tid", "block_size": "ntid", "block_count": "nctaid"}
        register = (registers | dict.fromkeys(("block_index", "worker", "task_begin"), "ctaid"))[name]
        value = self.code.resize(self._register(f"{register}.{'xyz'[axis]}"), I64)
        return (
            self.code.binary("add", value, Reg(I64, 1, f"%offset{axis}")) if name == "block_index" else value
        )

    def array(self, buffer: Buffer) -> PlacedBuffer:
        if buffer not in self._arrays:
            with self.code.at_entry():
                self._arrays[buffer] = self._place(buffer)
        return self._arrays[buffer]

    def _place(self, buffer: Buffer) -> PlacedBuffer:
        code = self.code
        if buffer.space is Space.GLOBAL:
            if isinstance(buffer, Scratch):
                return scratch_array(buffer, self._scratch(buffer.word))
            return self._arguments.array(buffer, self._address(buffer))
        if buffer.space is Space.LOCAL:
            pointer = code.alloca(f"[{buffer.nbytes} x i8]", 16)
        else:
            pointer = self._shared_memory(buffer.nbytes)
        return PlacedBuffer(pointer, (buffer.type.size,), buffer.type.size, small=True)

    def _shared_memory(self, nbytes: int) -> Pointer:
        code = self.code
        code.declarations["shared"] = (
            f"@shared = external addrspace({SHARED_SPACE}) global [0 x i8], align 16"
        )
        pointer = code.offset(Pointer("@shared", SHARED_SPACE), integer(I32, self.shared_bytes))
        self.shared_bytes += -(-nbytes // 16) * 16
        return pointer

    def multiply_tile(self, product: MultiplyTile, a_row: list[Reg], b_row: list[Reg]) -> None:
        a, b = self._rows(product.a.buffer, a_row), self._rows(product.b.buffer, b_row)
        totals, staging = self.array(product.totals).pointer, self._shared_memory(staging_bytes(product.tile))
        emit_tile_product(self.code, product, a, b, totals, staging, self._register("tid.x"))

    def _rows(self, buffer: Buffer, first: list[Reg]) -> Rows:
        code, (pointer, strides, *_), facts = self.code, self.array(buffer), self._arguments.facts(buffer)
        for position, stride in zip(first, strides, strict=False):
            pointer = code.offset(pointer, code.binary("mul", position, stride))
        known = [stride for stride in facts.strides if stride]
        if buffer.type.size in facts.strides[-2:]:
            known.remove(buffer.type.size)
        count = code.binary("sub", self.extent(buffer, len(first) - 1), first[-1])
        length, alignment = self.extent(buffer, len(first)), gcd(facts.alignment, *known)
        return Rows(buffer.type, pointer, strides[-2], strides[-1], count, length, alignment)

    def _address(self, buffer: Buffer) -> Pointer:
        if not self._arguments.is_indirect(buffer):
            return Pointer(f"%word{self._arguments.positions[buffer]}", _GLOBAL)
        pointer = self.code.define(f"inttoptr {self._arguments.word(buffer)} to ptr addrspace({_GLOBAL})")
        mask = integer(I64, -self._arguments.facts(buffer).alignment)  # shows LLVM the alignment
        args = Pointer(pointer, _GLOBAL), mask
        return Pointer(self.code.call(args[0].llvm, f"llvm.ptrmask.p{_GLOBAL}.i64", *args), _GLOBAL)

    def _scratch(self, word: int) -> Pointer:
        return Pointer(self.code.define(f"inttoptr i64 %scratch{word} to ptr addrspace({_GLOBAL})"), _GLOBAL)

    def fault_record(self) -> tuple[Pointer, Reg]:
        self.can_fault = True
        return Pointer("%record"), Reg(I64, 1, "%serial")

    def barrier(self, scope: Scope) -> None:
        if scope is Scope.SUBGROUP:
            self.code.call("void", "llvm.nvvm.bar.warp.sync", _WHOLE_WARP)
            return
        self._block_barrier()
        if scope is Scope.GRID:
            self._meet_other_blocks()
            self._block_barrier()

    def _block_barrier(self) -> None:
        self.code.call("void", "llvm.nvvm.barrier.cta.sync.aligned.all", integer(I32, 0))

    def _meet_other_blocks(self) -> None:
        """One thread per block adds to a counter, whose top bit flips when all have."""
        code, spin, done = self.code, self.code.new_block(), self.code.new_block()
        code.go_on_if(code.compare("eq", self._register("tid.x"), 0), done)
        counter, others = self._scratch(WORK), code.binary("sub", self._register("nctaid.x"), 1)
        code.go_on_if(code.compare("ne", others, 0), done)
        balance = code.binary("sub", integer(U32, 1 << 31), others)
        share = code.select(code.compare("eq", self._register("ctaid.x"), 0), balance, integer(U32, 1))
        code.emit('fence syncscope("device") release')
        before = Reg(U32, 1, code.define(f'atomicrmw add {counter}, {share} syncscope("device") monotonic'))
        code.jump(spin)
        code.start(spin)
        now = Reg(U32, 1, code.define(f'load atomic i32, {counter} syncscope("device") acquire, align 4'))
        code.branch(code.compare("slt", code.binary("xor", now, before), 0), done, spin)
        code.start(done)

    def lane_id(self) -> Reg:
        return self._register("laneid")

    def ballot(self, condition: Reg, mask: Reg | None) -> Reg:
        """Like every warp instruction here, it names the whole warp: hardware waits for none that exited."""
        return Reg(U32, 1, self.code.call("i32", "llvm.nvvm.vote.ballot.sync", _WHOLE_WARP, condition))

    def _present(self) -> Reg:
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
        present = self._present()
        source = code.binary("and", code.resize(lane, U32), 31)
        is_present = code.resize(code.binary("lshr", present, source), BOOL)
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
