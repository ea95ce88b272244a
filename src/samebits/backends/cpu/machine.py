"""A CPU as the emitter sees it. A subgroup is one vector, and a group runs on one hardware thread."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from samebits.backends.cpu.targets import Cpu
from samebits.backends.fault_record import RECORD_BYTES
from samebits.backends.llvm.arguments import Arguments, scratch_array
from samebits.backends.llvm.arithmetic import ArmArithmetic, X86Arithmetic
from samebits.backends.llvm.code import Code, Pointer, Reg, StackSlot, integer, integers
from samebits.backends.llvm.machine import Machine, PlacedBuffer
from samebits.backends.scratch import scratch_word_count
from samebits.ir.nodes import Buffer, Program, Scope, Space, Value
from samebits.ir.types import BOOL, I32, I64, U32
from samebits.passes.analysis.records import LONGEST_RECORD, record_fields
from samebits.passes.core.facts import Facts
from samebits.passes.core.stages import Scratch, Stage
from samebits.passes.kernel_traits import traits_of

# `arena` is this worker's own memory.
SIGNATURE = "(ptr %block, ptr %sizes, ptr noalias %arena, i64 %begin, i64 %end, i64 %seat)"
_ARENA = Pointer("%arena")
_ATTRIBUTES = 'nounwind "prefer-vector-width"="{bits}" "min-legal-vector-width"="{bits}"'
# For Windows, LLVM probes large frames unasked, and would take this for the name of a function to call.
_STACK_PROBES = ' "probe-stack"="inline-asm"'

# `block` is a fault record, a header and then the words. A launch in stages has these in its header, before
# the scratch words: the pool's function that runs a stage, the pool, the job, and the stage's argument.
STAGE_WORDS = 4
_RUNNER, _POOL, _JOB, _ARGUMENT = range(STAGE_WORDS)

# Where a NumPy array object keeps the address of its data: after the header, which is longer without the GIL.
DATA_OFFSET = object.__basicsize__

_HELPER_NANOSECONDS = 12  # for one thread of a helper stage

_TURNS_PER_LOOK = 4096
_INNER_TURNS_PER_TURN = 16
_LOOK = """
declare i1 @must_stop(i64)
define internal {convention} void @look(i64 %seat, ptr %answer)
    cold noinline nounwind memory(argmem: write, inaccessiblemem: readwrite) {attributes} {{
  %stops = call i1 @must_stop(i64 %seat)
  store i1 %stops, ptr %answer
  ret void
}}"""

# Small buffers live on the stack, where LLVM can turn them into registers.
_LARGEST_ON_STACK = 8 * 1024
_STACK_BYTES = 48 * 1024


class _ArenaVariable(StackSlot):
    def __init__(self, code: Code, shape: Reg | None, reserve: Callable[[int], int]) -> None:
        self._reserve = reserve
        super().__init__(code, shape)

    def _allocate(self, shape: Reg) -> Callable[[], Pointer]:
        start = integer(I64, self._reserve(shape.type.size * shape.width))
        return lambda: self._code.offset(_ARENA, start)


class CpuMachine(Machine):
    has_vector_registers = runs_whole_groups = has_coherent_caches = True
    outlines = True

    def __init__(self, code: Code, lanes: int, cpu: Cpu, program: Program, facts: Facts) -> None:
        super().__init__(code, lanes)
        self.arithmetic = (X86Arithmetic if cpu.target.is_x86 else ArmArithmetic)(code)
        self.masked_sizes = {64: (1, 2, 4, 8), 32: (4, 8)}.get(cpu.vector_bytes, ())
        self.arena_bytes = 0
        self._stack_bytes = 0
        self.fields = record_fields(program, facts)
        self._streamed = facts.streamed
        self.has_huge_arrays = facts.has_huge_arrays
        self.attributes = _ATTRIBUTES.format(bits=8 * cpu.vector_bytes)
        if not cpu.target.is_windows:
            self.attributes += _STACK_PROBES
        self._starts: dict[Buffer, int] = {}  # in the arena, of the buffers that regions share
        # So that a hot loop keeps its registers around a rare call. On ARM, LLVM cannot save the vectors too.
        self.cold_convention = "preserve_allcc" if cpu.target.is_x86 else "preserve_mostcc"
        # Left to itself, LLVM ends a cold function with `vzeroupper`, which wipes the restored vectors.
        on_x86 = ["-vzeroupper"] if cpu.target.is_x86 else []
        features = ",".join(filter(None, [cpu.target.features, *on_x86]))
        self.cold_attributes = f'"target-features"="{features}"'
        self._patience: StackSlot | None = None  # turns of loops until the next look for signals
        self._arrays: dict[Buffer, PlacedBuffer] = {}
        self._header = STAGE_WORDS + scratch_word_count(program) if traits_of(program).has_stages else 0
        self._arguments = Arguments(
            code,
            program,
            facts,
            lambda number: self._word(self._header + number),
            lambda number: self._read("%sizes", 8 * number),
        )

    def _read(self, base: str, offset: int) -> Reg:
        with self.code.at_entry():
            return self.code.load(self.code.offset(Pointer(base), integer(I64, offset)), I64, 1, 8)

    def _word(self, number: int) -> Reg:
        return self._read("%block", RECORD_BYTES + 8 * number)

    def _pointer(self, number: int) -> Pointer:
        return Pointer(self.code.define(f"inttoptr {self._word(number)} to ptr"))

    def parameter(self, value: Value) -> Reg:
        return self._arguments.scalar(value)

    def extent(self, buffer: Buffer, axis: int) -> Reg:
        return self._arguments.extent(buffer, axis)

    def query(self, name: str, axis: int) -> Reg:
        if name == "num_threads":
            return self._arguments.threads(axis)
        if name == "lies_apart":
            return self.code.resize(self._lies_apart(axis), I64)
        if name in ("scratch_word", "stage_argument"):
            return self._word(STAGE_WORDS + axis if name == "scratch_word" else _ARGUMENT)
        if name in ("turn", "thread_index"):
            return integer(I64, 0)
        return Reg(I64, 1, {"task_begin": "%begin", "task_end": "%end", "worker": "%seat"}[name])

    def array(self, buffer: Buffer) -> PlacedBuffer:
        if buffer not in self._arrays:
            with self.code.at_entry():
                self._arrays[buffer] = (
                    self._argument(buffer) if buffer.space is Space.GLOBAL else self._allocate(buffer)
                )
        return self._arrays[buffer]

    def _argument(self, buffer: Buffer) -> PlacedBuffer:
        if isinstance(buffer, Scratch):
            return scratch_array(buffer, self._pointer(STAGE_WORDS + buffer.word))
        array = self._arguments.array(buffer, self._data(buffer))
        position = self._arguments.positions[buffer]
        # In an update in place, the lines have just been read.
        return array._replace(streams=self._lies_apart(position)) if position in self._streamed else array

    def _data(self, buffer: Buffer) -> Pointer:
        array_object = self._pointer(self._header + self._arguments.positions[buffer])
        return Pointer(
            self.code.define(f"load ptr, {self.code.offset(array_object, integer(I64, DATA_OFFSET))}")
        )

    def _lies_apart(self, position: int) -> Reg:
        with self.code.at_entry():
            return self._arguments.lies_apart(position, self._data)

    def _allocate(self, buffer: Buffer) -> PlacedBuffer:
        size, margin = self._room(buffer)
        if buffer in self._starts:
            memory, start = _ARENA, self._starts[buffer]
        elif size <= _LARGEST_ON_STACK and self._stack_bytes + size <= _STACK_BYTES:
            self._stack_bytes += size
            memory, start = self.code.alloca(f"[{size} x i8]"), 0
        else:
            memory, start = _ARENA, self._reserve(size)
        pointer = self.code.offset(memory, integer(I64, start + margin))
        stride = buffer.type.size * self._columns(buffer)
        return PlacedBuffer(pointer, (stride,), buffer.type.size, small=size <= I32.highest)

    def _columns(self, buffer: Buffer) -> int:
        return self.lanes if buffer.space is Space.LOCAL else 1

    def _room(self, buffer: Buffer) -> tuple[int, int]:
        """The bytes of a buffer with a margin on each side, and those of one margin."""
        margin = _in_cache_lines(LONGEST_RECORD * self.lanes * buffer.type.size)
        return _in_cache_lines(buffer.nbytes * self._columns(buffer)) + 2 * margin, margin

    def _reserve(self, size: int) -> int:
        start = self.arena_bytes
        self.arena_bytes += _in_cache_lines(size)
        return start

    def share(self, buffer: Buffer) -> None:
        if buffer not in self._starts:
            self._starts[buffer] = self._reserve(self._room(buffer)[0])

    def shared_variable(self, shape: Reg | None = None) -> StackSlot:
        return _ArenaVariable(self.code, shape, self._reserve)

    @contextmanager
    def region(self) -> Iterator[None]:
        handed_on = self.shared_variable()  # or short loops in a region could starve a long one of looks
        handed_on.set(self._turns_left().get())
        outer, self._arrays, self._patience = (self._arrays, self._patience), {}, handed_on
        with self.code.region(SIGNATURE, self.attributes):
            yield
        self._arrays, self._patience = outer
        self._turns_left().set(handed_on.get())

    def fault_record(self) -> tuple[Pointer, Reg]:
        return Pointer("%block"), integer(I64, 1)

    def barrier(self, scope: Scope) -> None:
        assert scope is Scope.SUBGROUP, "wider barriers have become phases"

    def _turns_left(self) -> StackSlot:
        if self._patience is None:
            with self.code.at_entry():
                self._patience = StackSlot(self.code)
                self._patience.set(integer(I32, _TURNS_PER_LOOK))
        return self._patience

    def look_for_signals(self, inner_turns: int) -> None:
        code, patience = self.code, self._turns_left()
        code.declarations["look"] = _LOOK.format(
            convention=self.cold_convention, attributes=self.cold_attributes
        )
        patience.set(left := code.binary("sub", patience.get(), 1 + inner_turns // _INNER_TURNS_PER_TURN))
        go_on, look, stop = code.new_block(), code.new_block(), code.new_block()
        code.branch(code.compare("sgt", left, 0), go_on, look, likely=True)
        code.start(look)
        patience.set(integer(I32, _TURNS_PER_LOOK))
        answer = code.alloca("i1", 1)
        code.emit(f"call {self.cold_convention} void @look(i64 %seat, {answer})")
        code.branch(code.load(answer, BOOL), stop, go_on)
        code.start(stop)
        code.leave()
        code.start(go_on)

    def lane_id(self) -> Reg:
        return integers(I32, range(self.lanes)) if self.lanes > 1 else integer(I32, 0)

    def ballot(self, condition: Reg, mask: Reg | None) -> Reg:
        return self.code.mask_bits(self.code.binary("and", condition, mask) if mask else condition, U32)

    def shuffle(self, value: Reg, lane: Reg, mask: Reg | None) -> Reg:
        code = self.code
        present = code.select(mask, value, value.like(0)) if mask else value
        source = code.binary("and", code.resize(lane, U32), self.lanes - 1)
        if lane.width == 1:
            picked = code.extract(present, source) if self.lanes > 1 else present
        else:  # LLVM makes one shuffle of this when the lanes are constants
            if value.type.kind == "f":  # It would take a network of shuffles apart, into many more.
                present = self.arithmetic.opaque(present)
            picked = code.assemble([code.extract(present, number) for number in code.items(source)])
        return code.select(code.compare("ult", lane, self.lanes), picked, picked.like(0))

    def siblings(self, value: Reg, identity: Reg, mask: Reg | None) -> tuple[Reg, Callable[[Reg, int], Reg]]:
        start = self.code.select(mask, value, identity) if mask else value
        return start, lambda total, size: self.code.shuffle(
            total, [lane ^ size for lane in range(self.lanes)]
        )


class DriverMachine(CpuMachine):
    """The scalar code that runs a launch's stages one after another, each through the pool."""

    outlines = False  # the arena is the stages'

    def __init__(self, code: Code, cpu: Cpu, program: Program, facts: Facts, stages: list[Stage]) -> None:
        super().__init__(code, 1, cpu, program, facts)
        self._stages = stages

    def run(self, stage: Stage, count: Reg, argument: Reg) -> None:
        code = self.code
        code.store(code.offset(Pointer("%block"), integer(I64, RECORD_BYTES + 8 * _ARGUMENT)), argument)
        # How long the stage took last time says whether it is worth sharing; at first, assume that it is.
        duration = StackSlot(code)
        with code.at_entry():
            duration.set(integer(I64, I64.highest))
        expected = code.binary("mul", count, _HELPER_NANOSECONDS) if stage.is_helper else duration.get()
        task = Pointer(f"@task{self._stages.index(stage)}")
        args = (
            self._pointer(_POOL),
            self._pointer(_JOB),
            task,
            Pointer("%block"),
            _ARENA,
            count,
            expected,
        )
        taken = Reg(
            I64, 1, code.define(f"call i64 {self._pointer(_RUNNER).name}({', '.join(map(str, args))})")
        )
        duration.set(taken)
        go_on = code.new_block()
        code.go_on_if(code.compare("slt", taken, 0), go_on)
        code.leave()
        code.start(go_on)


def _in_cache_lines(size: int) -> int:
    return -(-size // 64) * 64
