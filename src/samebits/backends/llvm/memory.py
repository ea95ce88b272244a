"""Loads, stores and atomics: a scalar access, a vector access or a lane at a time, as the index allows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from samebits.backends.llvm.code import Pointer, Reg, StackSlot, integer, type_name
from samebits.backends.llvm.machine import Lanes, Machine, PlacedBuffer
from samebits.ir import nodes
from samebits.ir.nodes import Buffer, Space
from samebits.ir.types import BOOL, I32, I64, U8, U32, Type
from samebits.passes.analysis.records import LONGEST_RECORD
from samebits.passes.core.stages import Scratch

_STREAM_ALIGNMENT = 16  # the least that the instructions need, and the most that NumPy gives
_PREFETCH_TO_WRITE = tuple(integer(I32, option) for option in (1, 3, 1))
_RMW = {"exchange": "xchg"}
_ABSORBING = ("min", "max", "and", "or")


class _LaneAddresses(NamedTuple):
    """Where each lane points: `step` bytes apart from `base`, or at `offsets` from it."""

    base: Pointer
    step: int = 0
    offsets: Reg | None = None


class MemoryEmitter:
    """A mask of None means all lanes. Any other has at least one lane on."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._code = machine.code
        self._lanes = machine.lanes

    def clear(self, buffer: Buffer) -> None:
        size = buffer.nbytes * (self._lanes if buffer.space is Space.LOCAL else 1)
        pointer = self._machine.array(buffer).pointer
        self._code.call(
            "void", "llvm.memset.p0.i64", pointer, integer(U8, 0), integer(I64, size), integer(BOOL, False)
        )

    def load(self, buffer: Buffer, index: Sequence[Lanes], mask: Reg | None) -> Lanes:
        code, lanes, array = self._code, self._lanes, self._machine.array(buffer)
        type_ = _in_memory(buffer.type)
        address = self._address(buffer, index)
        apart, misfit = divmod(address.step, type_.size)
        # The buffers that a kernel allocates have a margin, so inactive lanes may read there.
        unmasked = mask is None or buffer.space is not Space.GLOBAL

        def gather() -> Reg:
            return self._gather(self._address(buffer, index, scattered=True), type_, array, mask)

        if address.offsets is None and address.step == 0:
            loaded = code.load(address.base, type_, 1, array.alignment)
        elif pointers := self._evenly_spaced(buffer, index, mask):
            loaded = code.assemble([code.load(each, type_, 1, array.alignment) for each in pointers])
        elif (
            address.offsets
            or misfit
            or abs(apart) > LONGEST_RECORD
            or not (apart == 1 or self._machine.has_vector_registers)
        ):
            loaded = gather()
        elif unmasked:
            loaded = self._load_evenly(address, type_, array)
        elif mask and apart == 1 and type_.size in self._machine.masked_sizes:
            empty = integer(type_, 0, lanes)
            args = (address.base, integer(I32, 1), mask, empty)
            loaded = empty._replace(name=code.call(empty.llvm, f"llvm.masked.load.{empty.suffix}.p0", *args))
        else:
            assert mask
            loaded = code.either(
                code.reduce("and", mask), lambda: self._load_evenly(address, type_, array), gather
            )
        loaded = code.compare("ne", loaded, 0) if buffer.type is BOOL else loaded
        return Lanes(loaded, 0 if loaded.width == 1 else None)

    def load_if_consecutive(self, buffer: Buffer, index: Sequence[Lanes], mask: Reg | None) -> Lanes:
        """Like `load`, for a last index that steps by one except near an edge."""
        code, array, (*rows, last) = self._code, self._machine.array(buffer), index
        is_row = array.strides[-1] == buffer.type.size and all(row.stride == 0 for row in rows)
        if not self._machine.has_vector_registers or buffer.space is not Space.GLOBAL or not is_row:
            return self.load(buffer, index, mask)
        positions = code.resize(last.reg, I32 if array.small else I64)
        first = code.extract(positions, integer(U32, 0))
        agree = code.compare("eq", positions, Lanes(first, 1).vector(code, self._lanes))
        loaded = code.either(
            code.reduce("and", code.binary("or", agree, code.invert(mask)) if mask else agree),
            lambda: self.load(buffer, [*rows, Lanes(code.resize(first, I64), 1)], mask).reg,
            lambda: self.load(buffer, index, mask).reg,
        )
        return Lanes(loaded, None)

    def store(self, buffer: Buffer, index: Sequence[Lanes], value: Lanes, mask: Reg | None) -> None:
        code, array = self._code, self._machine.array(buffer)
        address = self._address(buffer, index)
        if buffer.type is BOOL:
            value = Lanes(code.resize(value.reg, U8), value.stride)
        size = value.reg.type.size
        if array.alignment < size and buffer.type.kind == "f":  # it may be stored in pieces
            value = value._replace(reg=self._machine.arithmetic.bitcast(value.reg, buffer.type.unsigned))

        def one_by_one() -> None:
            self._each_lane(
                address, [value], mask, lambda at, items: code.store(at, items[0], array.alignment)
            )

        if address.offsets is None and address.step == 0:
            lane = self.first_lane(mask) if value.stride != 0 else integer(U32, 0)
            code.store(address.base, value.lane(code, lane), array.alignment)
        elif address.offsets is None and address.step == size:
            vector = value.vector(code, self._lanes)

            def whole() -> None:
                code.store(address.base, vector, array.alignment)

            def masked() -> None:
                assert mask
                code.call(
                    "void",
                    f"llvm.masked.store.{vector.suffix}.p0",
                    vector,
                    address.base,
                    integer(I32, 1),
                    mask,
                )

            if mask is None and array.streams:
                is_aligned = code.compare(
                    "eq", code.binary("and", code.address(address.base), _STREAM_ALIGNMENT - 1), 0
                )
                code.either(
                    code.binary("and", array.streams, is_aligned),
                    lambda: code.stream(address.base, vector, _STREAM_ALIGNMENT),
                    whole,
                )
            elif mask is None:
                whole()
            elif buffer.space is not Space.GLOBAL:  # no other hardware thread can touch it
                code.store(
                    address.base, code.select(mask, vector, code.load(address.base, vector.type, self._lanes))
                )
            else:
                code.either(
                    code.reduce("and", mask),
                    whole,
                    masked if size in self._machine.masked_sizes else one_by_one,
                )
        elif mask is None:
            vector = value.vector(code, self._lanes)
            pointers = self._evenly_spaced(buffer, index, mask)
            for lane_number in range(self._lanes):
                lane = integer(U32, lane_number)
                pointer = pointers[lane_number] if pointers else self._pointer_of(address, lane)
                code.store(pointer, code.extract(vector, lane), array.alignment)
        else:
            one_by_one()

    def prefetch(self, buffer: Buffer, index: Sequence[Lanes]) -> None:
        """Inactive lanes too, for which any address is harmless."""
        address = self._address(buffer, index)
        for lane in range(self._lanes):
            pointer = self._pointer_of(address, integer(U32, lane))
            self._code.call("void", "llvm.prefetch.p0", pointer, *_PREFETCH_TO_WRITE)

    def start_of_records(
        self, buffer: Buffer, index: Sequence[Lanes], field: int, fields: int
    ) -> Pointer | None:
        """Where the lanes' records are, given the index of one field, if they lie side by side."""
        address, size = self._address(buffer, index), buffer.type.size
        if address.step != fields * size or self._machine.array(buffer).strides[-1] != size:
            return None
        return self._code.offset(address.base, integer(I64, -field * size))

    def atomic(
        self, atomic: nodes.Atomic, index: Sequence[Lanes], args: list[Lanes], mask: Reg | None
    ) -> Lanes:
        code, type_ = self._code, atomic.buffer.type
        address = self._address(atomic.buffer, index)
        if self._lanes == 1:
            return Lanes(self._update(atomic, address.base, [arg.reg for arg in args]))
        is_one_cell = address.offsets is None and address.step == 0
        if (
            is_one_cell
            and type_.is_integer
            and atomic.result is None
            and atomic.op in ("add", "sub", "xor", *_ABSORBING)
        ):
            return Lanes(self._update(atomic, address.base, [self._merged(atomic.op, args[0], mask)]))
        olds = self._each_lane(address, args, mask, lambda at, items: self._update(atomic, at, items), type_)
        return Lanes(code.load(olds, type_, self._lanes), None)

    def pointer_to(self, buffer: Buffer, index: Sequence[Lanes]) -> Pointer:
        """For an index that all lanes share."""
        return self._address(buffer, index).base

    def first_lane(self, mask: Reg | None) -> Reg:
        if mask is None:
            return integer(U32, 0)
        return self._code.intrinsic("cttz", self._code.mask_bits(mask, U32), integer(BOOL, True))

    # Addresses

    def _address(self, buffer: Buffer, index: Sequence[Lanes], *, scattered: bool = False) -> _LaneAddresses:
        code, array = self._code, self._machine.array(buffer)
        terms = list(zip(index, array.strides, strict=True))
        if buffer.space is Space.LOCAL and self._lanes > 1:
            terms.append((Lanes(integer(I64, 0), 1), buffer.type.size))
        steps = [
            position.stride * stride if position.stride is not None and isinstance(stride, int) else None
            for position, stride in terms
            if position.stride != 0
        ]
        scattered |= None in steps
        base, offsets = array.pointer, None
        for position, stride in terms:
            scale = integer(I64, stride) if isinstance(stride, int) else stride
            if position.stride == 0 or not scattered:
                base = code.offset(base, code.binary("mul", position.reg, scale))
                continue
            narrow = I32 if array.small else I64
            lanes = Lanes(code.resize(position.reg, narrow), position.stride).vector(code, self._lanes)
            term = code.binary("mul", lanes, code.splat(code.resize(scale, narrow), self._lanes))
            offsets = code.binary("add", offsets, term) if offsets else term
        return _LaneAddresses(base, 0 if scattered else sum(step or 0 for step in steps), offsets)

    def _evenly_spaced(self, buffer: Buffer, index: Sequence[Lanes], mask: Reg | None) -> list[Pointer]:
        """Each lane's, if the last index is a progression. Inside a small array, its 32 bits are exact."""
        code, array = self._code, self._machine.array(buffer)
        is_inside = mask is None and buffer.space is Space.GLOBAL and array.small
        if not (is_inside and index and index[-1].progression) or any(row.stride != 0 for row in index[:-1]):
            return []
        first, step = (code.resize(part, I64) for part in index[-1].progression)
        base, apart = (
            self._address(buffer, [*index[:-1], Lanes(first)]).base,
            code.binary("mul", step, array.strides[-1]),
        )
        return [code.offset(base, code.binary("mul", apart, lane)) for lane in range(self._lanes)]

    def _pointer_of(self, address: _LaneAddresses, lane: Reg) -> Pointer:
        spread = Lanes(address.offsets, None) if address.offsets else Lanes(integer(I64, 0), address.step)
        return self._code.offset(address.base, spread.lane(self._code, lane))

    # Ways to move a vector

    def _load_evenly(self, address: _LaneAddresses, type_: Type, array: PlacedBuffer) -> Reg:
        code, lanes = self._code, self._lanes
        if not self._machine.has_vector_registers:
            return self._gather(address, type_, array, None)
        apart = address.step // type_.size
        lowest = min(apart, 0) * (lanes - 1)
        length = abs(apart) * (lanes - 1) + 1
        wanted = [lane * apart - lowest for lane in range(lanes)]
        if abs(apart) == 1:
            stretch = code.load(code.offset(address.base, integer(I64, lowest * type_.size)), type_, lanes)
            return stretch if apart == 1 else code.shuffle(stretch, wanted)
        # Two whole vectors, which overlap so as not to reach past the last lane's element.
        half = lanes if abs(apart) == 2 else min(2 * lanes, length)
        starts = (
            code.offset(address.base, integer(I64, (lowest + n) * type_.size)) for n in (0, length - half)
        )
        first, second = (code.load(start, type_, half) for start in starts)
        return code.shuffle(first, [n if n < half else n + 2 * half - length for n in wanted], second)

    def _gather(self, address: _LaneAddresses, type_: Type, array: PlacedBuffer, mask: Reg | None) -> Reg:
        code, lanes = self._code, self._lanes
        if mask and address.offsets:  # an inactive lane reads where an active one does
            safe = code.splat(code.extract(address.offsets, self.first_lane(mask)), lanes)
            address = address._replace(offsets=code.select(mask, address.offsets, safe))
        if address.offsets and self._machine.has_vector_registers:
            pointers = Pointer(
                code.define(f"getelementptr i8, {address.base}, {address.offsets}"), width=lanes
            )
            empty = integer(type_, 0, lanes)
            args = (pointers, integer(I32, array.alignment), integer(BOOL, True, lanes), empty)
            return empty._replace(
                name=code.call(empty.llvm, f"llvm.masked.gather.{empty.suffix}.v{lanes}p0", *args)
            )
        # Scalar loads let LLVM share those of overlapping neighbours before it joins the aligned ones.
        pointers_of_lanes = (self._pointer_of(address, integer(U32, lane)) for lane in range(lanes))
        return code.assemble([code.load(pointer, type_, 1, array.alignment) for pointer in pointers_of_lanes])

    def _each_lane(
        self,
        address: _LaneAddresses,
        values: list[Lanes],
        mask: Reg | None,
        visit: Callable[[Pointer, list[Reg]], Reg | None],
        result: Type = I32,
    ) -> Pointer:
        """Like `each_lane`, and `visit` is also given where the lane points."""
        spread = Lanes(address.offsets, None) if address.offsets else Lanes(integer(I64, 0), address.step)
        return self.each_lane(
            [spread, *values],
            mask,
            lambda own: visit(self._code.offset(address.base, own[0]), own[1:]),
            result,
        )

    def each_lane(
        self, values: list[Lanes], mask: Reg | None, visit: Callable[[list[Reg]], Reg | None], result: Type
    ) -> Pointer:
        """Loop over the active lanes. Gives the memory that holds what each visit returned."""
        code = self._code
        value_of = list(map(self.lane_reader, values))
        results = code.alloca(type_name(result, self._lanes))
        code.store(results, integer(result, 0, self._lanes))
        with self.active_lanes(mask) as lane:
            if returned := visit([read(lane) for read in value_of]):
                code.store(code.offset(results, code.binary("mul", lane, result.size)), returned)
        return results

    def lane_reader(self, lanes: Lanes) -> Callable[[Reg], Reg]:
        """Gives the value of a lane whose number only a run can tell."""
        code = self._code
        if lanes.stride is not None:
            return lambda lane: lanes.lane(code, lane)
        type_, spilled = lanes.reg.type, code.alloca(lanes.reg.llvm)
        code.store(spilled, lanes.reg)
        return lambda lane: code.load(code.offset(spilled, code.binary("mul", lane, type_.size)), type_)

    @contextmanager
    def active_lanes(self, mask: Reg | None) -> Iterator[Reg]:
        """A loop over their numbers."""
        code = self._code
        pending = StackSlot(code)
        pending.set(code.mask_bits(mask, U32) if mask else integer(U32, 0))
        head, done = code.new_block(), code.new_block()
        code.jump(head)
        code.start(head)
        state = pending.get()
        yield code.resize(code.intrinsic("cttz", state, integer(BOOL, True)) if mask else state, I64)
        state = (
            code.binary("and", state, code.binary("sub", state, 1)) if mask else code.binary("add", state, 1)
        )
        pending.set(state)
        code.branch(code.compare("ne", state, 0 if mask else self._lanes), head, done)
        code.start(done)

    # Atomics

    def _merged(self, op: str, operand: Lanes, mask: Reg | None) -> Reg:
        """One operand with the effect of all active lanes' operands."""
        code, vector = self._code, operand.vector(self._code, self._lanes)
        type_ = vector.type
        if mask:
            neutral = {"min": type_.highest, "max": type_.lowest, "and": -1}.get(op, 0)
            vector = code.select(mask, vector, vector.like(neutral))
        return code.reduce("add" if op == "sub" else _signed_name(op, type_, "s"), vector)

    def _update(self, atomic: nodes.Atomic, pointer: Pointer, args: list[Reg]) -> Reg:
        """One thread's atomic. Gives the old value."""
        code, op, type_ = self._code, atomic.op, atomic.buffer.type
        is_shared = atomic.buffer.space is Space.SHARED
        is_exclusive = isinstance(atomic.buffer, Scratch) and atomic.buffer.exclusive
        if is_exclusive or (is_shared and self._machine.runs_whole_groups):  # no other thread can touch it
            old = code.load(pointer, type_)
            if op == "cas":
                code.store(pointer, code.select(code.compare("eq", old, args[0]), args[1], old))
            elif op != "load":
                code.store(
                    pointer,
                    args[0] if op == "exchange" else self._machine.arithmetic.apply(op, [old, *args], type_),
                )
            return old
        order = f"{self._machine.sync_scopes[is_shared]}monotonic"

        bits = type_.unsigned if type_.is_float else type_

        def peek() -> Reg:
            return Reg(
                bits, 1, code.define(f"load atomic {type_name(bits)}, {pointer} {order}, align {bits.size}")
            )

        def modify() -> Reg:
            opcode = "fadd" if type_.is_float else _RMW.get(op) or _signed_name(op, type_, "")
            return Reg(type_, 1, code.define(f"atomicrmw {opcode} {pointer}, {args[0]} {order}"))

        def swap(expected: Reg, new: Reg) -> Reg:
            pair = code.define(f"cmpxchg {pointer}, {expected}, {new} {order} monotonic")
            return Reg(bits, 1, code.define(f"extractvalue {{{type_name(bits)}, i1}} {pair}, 0"))

        if op == "load":
            return peek()
        if type_.is_float and op != "add":
            return self._update_float(op, args[0], peek(), swap)
        change: Callable[[], Reg] = partial(swap, *args) if op == "cas" else modify
        if not self._machine.has_coherent_caches or op not in ("cas", *_ABSORBING):
            return change()
        # An update that changes nothing is a load, which leaves the cache line shared between cores.
        seen = peek()
        if op == "cas":
            return code.either(code.compare("ne", seen, args[0]), lambda: seen, change)
        updated = self._machine.arithmetic.apply(op, [seen, *args], type_)
        return code.either(code.compare("eq", updated, seen), lambda: seen, change)

    def _update_float(self, op: str, operand: Reg, seen: Reg, swap: Callable[[Reg, Reg], Reg]) -> Reg:
        """`min` or `max` by the language's rules for NaN and zeros, which no hardware atomic has."""
        code, arithmetic, type_ = self._code, self._machine.arithmetic, operand.type
        latest, attempt, done = StackSlot(code), code.new_block(), code.new_block()
        latest.set(seen)
        code.jump(attempt)
        code.start(attempt)
        old = latest.get()
        merged = arithmetic.apply(op, [arithmetic.bitcast(old, type_), operand], type_)
        new = arithmetic.bitcast(arithmetic.op_canonical(merged), old.type)
        code.go_on_if(code.compare("ne", new, old), done)
        latest.set(found := swap(old, new))
        code.branch(code.compare("eq", found, old), done, attempt)
        code.start(done)
        return operand


def _in_memory(type_: Type) -> Type:
    return U8 if type_ is BOOL else type_


def _signed_name(op: str, type_: Type, signed_prefix: str) -> str:
    return (signed_prefix if type_.is_signed else "u") + op if op in ("min", "max") else op
