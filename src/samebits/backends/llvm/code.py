"""Write one LLVM function as text. A user's text never reaches it: all names are numbers."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import NamedTuple

from samebits.ir.nodes import Const
from samebits.ir.types import BOOL, F32, F64, I32, I64, Type

_LIKELY = ", !prof !0"
# The lanes are the unrolling. LLVM may still unroll a short constant loop, which frees its local arrays.
_LOOP = ", !llvm.loop !1"
METADATA = """
!0 = !{!"branch_weights", i32 2000, i32 1}
!1 = distinct !{!1, !2}
!2 = !{!"llvm.loop.unroll.runtime.disable"}
!3 = !{i32 1}
"""


@cache
def type_name(type_: Type, width: int = 1) -> str:
    element = {F32: "float", F64: "double"}.get(type_) or f"i{type_.bits}"
    return element if width == 1 else f"<{width} x {element}>"


class Reg(NamedTuple):
    """An LLVM value: a scalar if `width` is 1, else a vector. Formats as a typed operand."""

    type: Type
    width: int
    name: str

    @property
    def llvm(self) -> str:
        return type_name(self.type, self.width)

    @property
    def suffix(self) -> str:
        """The type as overloaded intrinsics spell it."""
        element = f"{'f' if self.type.kind == 'f' else 'i'}{self.type.bits}"
        return element if self.width == 1 else f"v{self.width}{element}"

    def __str__(self) -> str:
        return f"{self.llvm} {self.name}"

    def like(self, number: float) -> Reg:
        return constant(Const.of(self.type, number), self.width)


class Pointer(NamedTuple):
    name: str
    space: int = 0
    width: int = 1

    @property
    def llvm(self) -> str:
        element = f"ptr addrspace({self.space})" if self.space else "ptr"
        return element if self.width == 1 else f"<{self.width} x {element}>"

    def __str__(self) -> str:
        return f"{self.llvm} {self.name}"


def constant(value: Const, width: int = 1) -> Reg:
    text = str(value.bits)
    if value.type.kind == "f":
        text = f"bitcast (i{value.type.bits} {text} to {type_name(value.type)})"
    return Reg(value.type, width, text if width == 1 else f"splat ({type_name(value.type)} {text})")


def integer(type_: Type, number: int, width: int = 1) -> Reg:
    return constant(Const.of(type_, number), width)


def integers(type_: Type, numbers: Sequence[int]) -> Reg:
    elements = ", ".join(str(integer(type_, number)) for number in numbers)
    return Reg(type_, len(numbers), f"<{elements}>")


class Code:
    def __init__(self, symbol: str = "") -> None:
        self.symbol = symbol
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._numbers = count()
        self.declarations: dict[str, str] = {}  # by symbol
        self._started: set[str] = set()
        self._targets: dict[str, None] = {}  # of this function's jumps, in order
        self._leaving: str | None = None  # in a region, the caller's block that returns

    def body(self) -> str:
        return "\n".join(["{", *self._entry, *self._lines, "}"])

    def emit(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def define(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"  {name} = {instruction}")
        return name

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        lines, self._lines = self._lines, self._entry
        yield
        self._lines = lines

    @contextmanager
    def region(self, parameters: str, attributes: str) -> Iterator[None]:
        """Write a function of its own, and call it with the `parameters` that both have.

        It sees none of the caller's values, but may jump to the caller's blocks.
        """
        caller, leaving = (self._entry, self._lines, self._targets), self.new_block()
        self._entry, self._lines, self._targets, self._started, self._leaving = [], [], {}, set(), leaving
        yield
        self.jump(following := self.new_block())
        exits = [block for block in self._targets if block not in self._started]
        for number, block in enumerate(exits):
            self.start(block)
            self.emit(f"ret i32 {number}")
        symbol = f"{self.symbol}.{following}"
        self.declarations[symbol] = (
            f"define internal i32 @{symbol}{parameters} noinline {attributes} {self.body()}"
        )
        (self._entry, self._lines, self._targets), self._leaving = caller, None
        cases = " ".join(f"i32 {number}, label %{block}" for number, block in enumerate(exits))
        self.emit(
            f"switch i32 {self.define(f'call i32 @{symbol}{parameters}')}, label %{following} [{cases}]"
        )
        self.start(leaving)
        self.leave()
        self.start(following)

    # Values

    def binary(self, opcode: str, left: Reg, right: Reg | float) -> Reg:
        right = right if isinstance(right, Reg) else left.like(right)
        return left._replace(name=self.define(f"{opcode} {left}, {right.name}"))

    def compare(self, predicate: str, left: Reg, right: Reg | float) -> Reg:
        opcode = "fcmp" if left.type.kind == "f" else "icmp"
        return self.binary(f"{opcode} {predicate}", left, right)._replace(type=BOOL)

    def select(self, condition: Reg, yes: Reg, no: Reg, *, likely: bool = False) -> Reg:
        """A CPU makes a branch of a `likely` one of scalars, whose result then need not wait."""
        weights = ", !prof !0" * (likely and yes.width == 1)
        return yes._replace(name=self.define(f"select {condition}, {yes}, {no}{weights}"))

    def invert(self, value: Reg) -> Reg:
        return self.binary("xor", value, -1)

    def convert(self, opcode: str, value: Reg, type_: Type) -> Reg:
        return Reg(type_, value.width, self.define(f"{opcode} {value} to {type_name(type_, value.width)}"))

    def resize(self, value: Reg, type_: Type) -> Reg:
        """Wrap an integer into another integer type."""
        if value.type.bits == type_.bits:
            return value._replace(type=type_)
        if value.type.bits > type_.bits:
            return self.convert("trunc", value, type_)
        return self.convert("sext" if value.type.is_signed else "zext", value, type_)

    def call(self, result: str, symbol: str, *args: Reg | Pointer) -> str:
        self.declarations.setdefault(
            symbol, f"declare {result} @{symbol}({', '.join(arg.llvm for arg in args)})"
        )
        instruction = f"call {result} @{symbol}({', '.join(map(str, args))})"
        if result == "void":
            self.emit(instruction)
            return ""
        return self.define(instruction)

    def intrinsic(self, name: str, *args: Reg) -> Reg:
        """Call an intrinsic whose result has the type of its first argument."""
        return args[0]._replace(name=self.call(args[0].llvm, f"llvm.{name}.{args[0].suffix}", *args))

    # Vectors

    def splat(self, scalar: Reg, width: int) -> Reg:
        if scalar.width == width:
            return scalar
        first = self.define(f"insertelement {type_name(scalar.type, width)} poison, {scalar}, i32 0")
        return self.shuffle(Reg(scalar.type, width, first), [0] * width)

    def shuffle(self, vector: Reg, lanes: Sequence[int], second: Reg | None = None) -> Reg:
        other = second or vector._replace(name="poison")
        name = self.define(f"shufflevector {vector}, {other}, {integers(I32, lanes)}")
        return Reg(vector.type, len(lanes), name)

    def extract(self, vector: Reg, lane: Reg) -> Reg:
        return Reg(vector.type, 1, self.define(f"extractelement {vector}, {lane}"))

    def items(self, vector: Reg) -> list[Reg]:
        return [self.extract(vector, integer(I32, lane)) for lane in range(vector.width)]

    def assemble(self, items: Sequence[Reg]) -> Reg:
        if len(items) == 1:
            return items[0]
        vector = Reg(items[0].type, len(items), "poison")
        for lane, item in enumerate(items):
            vector = vector._replace(name=self.define(f"insertelement {vector}, {item}, i32 {lane}"))
        return vector

    def reduce(self, name: str, vector: Reg) -> Reg:
        result = self.call(type_name(vector.type), f"llvm.vector.reduce.{name}.{vector.suffix}", vector)
        return Reg(vector.type, 1, result)

    def mask_bits(self, mask: Reg, type_: Type) -> Reg:
        bits = self.define(f"bitcast {mask} to i{mask.width}")
        if mask.width < type_.bits:
            bits = self.define(f"zext i{mask.width} {bits} to i{type_.bits}")
        return Reg(type_, 1, bits)

    # Memory

    def alloca(self, llvm_type: str, alignment: int = 64) -> Pointer:
        with self.at_entry():
            return Pointer(self.define(f"alloca {llvm_type}, align {alignment}"))

    def offset(self, pointer: Pointer, bytes_: Reg) -> Pointer:
        return pointer._replace(name=self.define(f"getelementptr i8, {pointer}, {bytes_}"))

    def load(self, pointer: Pointer, type_: Type, width: int = 1, alignment: int = 1) -> Reg:
        return Reg(type_, width, self.define(f"load {type_name(type_, width)}, {pointer}, align {alignment}"))

    def store(self, pointer: Pointer, value: Reg, alignment: int = 1) -> None:
        self.emit(f"store {value}, {pointer}, align {alignment}")

    def stream(self, pointer: Pointer, value: Reg, alignment: int) -> None:
        """Other cores see this store after the next locked instruction, as at the end of a task."""
        self.emit(f"store {value}, {pointer}, align {alignment}, !nontemporal !3")

    def address(self, pointer: Pointer) -> Reg:
        return Reg(I64, 1, self.define(f"ptrtoint {pointer} to i64"))

    # Control flow

    def new_block(self) -> str:
        return f"b{next(self._numbers)}"

    def start(self, block: str) -> None:
        self._started.add(block)
        self._lines.append(f"{block}:")

    def leave(self) -> None:
        if self._leaving:
            self.jump(self._leaving)
        else:
            self.emit("ret void")

    def jump(self, block: str, *, repeats: bool = False) -> None:
        self._targets[block] = None
        self.emit(f"br label %{block}{_LOOP if repeats else ''}")

    def branch(self, condition: Reg, yes: str, no: str, *, likely: bool = False) -> None:
        self._targets |= {yes: None, no: None}
        self.emit(f"br {condition}, label %{yes}, label %{no}{_LIKELY if likely else ''}")

    def go_on_if(self, condition: Reg, otherwise: str, *, likely: bool = False) -> None:
        block = self.new_block()
        self.branch(condition, block, otherwise, likely=likely)
        self.start(block)

    def either(self, condition: Reg, usual: Callable[[], Reg | None], rare: Callable[[], Reg | None]) -> Reg:
        """Run one of two pieces of code, and give its result if it has one."""
        other, end = self.new_block(), self.new_block()
        result = StackSlot(self)
        self.go_on_if(condition, other, likely=True)
        for build, following in ((usual, other), (rare, end)):
            if value := build():
                result.set(value)
            self.jump(end)
            self.start(following)
        return result.get() if value else condition


class StackSlot:
    """A stack slot that LLVM turns into registers. It takes its type from the first value."""

    def __init__(self, code: Code, shape: Reg | None = None) -> None:
        self._code = code
        self._slot = (shape, self._allocate(shape)) if shape else None

    def _allocate(self, shape: Reg) -> Callable[[], Pointer]:
        pointer = self._code.alloca(shape.llvm)
        return lambda: pointer

    def set(self, value: Reg) -> None:
        self._slot = self._slot or (value, self._allocate(value))
        self._code.store(self._slot[1](), value)

    def get(self) -> Reg:
        assert self._slot
        shape, locate = self._slot
        return self._code.load(locate(), shape.type, shape.width)
