"""Compile statements to bytecode and a loop that interprets it, which has each kind of op only once.

Needs: no loop, and nothing that threads must reach together.

Drivers inline every call, and an op in software is a hundred instructions or more. So a long run of them
would take a driver minutes to compile, while beside each op, the interpreter's own work is small.

    t = x * y                   registers = [x, y, z]
    u = t + z       =>          for op, d, a, b in [(MUL, 3, 0, 1), (ADD, 3, 3, 2), (MUL, 3, 3, 0)]:
    v = u * x                       registers[d] = (mul if op == MUL else add)(registers[a], registers[b])
                                v = registers[3]
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from samebits.ir import nodes
from samebits.ir.builder import Builder, SsaVariable
from samebits.ir.nodes import Apply, Body, Buffer, Const, Label, Space, Statement, Value
from samebits.ir.types import BOOL, I64, U32, U64
from samebits.passes.core.lowered import (
    ConstantArray,
    ReportFault,
    falls_through,
    from_word,
    outputs_of,
    to_word,
    use_counts,
)
from samebits.passes.core.rewriter import Rewriter, copy_leaf

_OPERANDS = 3  # that an instruction can name
_MOVE, _BRANCH, _END = "move", "branch", "end"


@dataclass(eq=False)
class _Instruction:
    """Those of one `kind` share their code. A branch goes to its target if its operand is false."""

    kind: Hashable
    operands: Sequence[Value] = ()
    result: Value | None = None
    statement: Statement | None = None
    target: Hashable = None


def interpret_runs(body: Body, is_long: Callable[[Body], bool]) -> Body:
    """Interpret each run of statements that can be, and that `is_long`."""
    uses = use_counts(body)

    def can_be_interpreted(statement: Statement) -> bool:
        plain = nodes.Definition | nodes.Load | nodes.Store | ReportFault | nodes.If | nodes.Block
        inner = (each for arm in statement.bodies() for each in nodes.walk(arm))
        return isinstance(statement, plain) and all(
            isinstance(each, plain | nodes.Jump | nodes.Return) for each in inner
        )

    class Interpreting(Rewriter):
        def body(self, body: Body) -> None:
            for is_plain, group in groupby(body, can_be_interpreted):
                run = list(group)
                if is_plain and is_long(run):
                    run, results = interpreted(run, outputs := outputs_of(run, uses))
                    super().body(run)
                    self.bound.update(zip(outputs, self.values(results), strict=True))
                else:
                    super().body(run)

    return Interpreting().rewrite(body) if is_long(body) else body


def interpreted(statements: Body, outputs: Sequence[Value]) -> tuple[Body, list[Value]]:
    """Statements that do the same, and the values in which they leave the outputs."""
    program = _Bytecode()
    program.add(statements)
    if falls_through(statements):
        program.instructions.append(_Instruction(_END, outputs))
    return _Interpreter(program).write(outputs)


class _Bytecode:
    def __init__(self) -> None:
        self.instructions: list[_Instruction] = []
        self.positions: dict[Hashable, int] = {None: 0}  # of each target

    def add(self, body: Body) -> None:
        for statement in body:
            match statement:
                case nodes.If(label=label, condition=condition):
                    self.positions[label] = -1
                    self.instructions.append(_Instruction(_BRANCH, [condition], target=statement))
                    self.add(statement.then)
                    self.positions[statement] = len(self.instructions)
                    self.add(statement.otherwise)
                    self._close(label)
                case nodes.Block(label=label):
                    self.positions[label] = -1
                    self.add(statement.body)
                    self._close(label)
                case nodes.Jump(target=label) if label in self.positions:
                    for value, source in nodes.bindings(statement):
                        self.instructions.append(_Instruction(_MOVE, [source], value))
                    self.instructions.append(_Instruction(_BRANCH, [Const.of(BOOL, False)], target=label))
                case Apply(op="bitcast" | "within"):
                    self.instructions.append(_Instruction(_MOVE, statement.args[:1], statement.result))
                case _:
                    result = next(iter(statement.results()), None)
                    operands = statement.operands()
                    self.instructions.append(_Instruction(_kind_of(statement), operands, result, statement))

    def _close(self, label: Label) -> None:
        self.positions[label] = len(self.instructions)

    def registers(self) -> tuple[dict[Value, int], list[Value]]:
        """Each value's register, and the values that come from outside. Branches only go forwards."""
        last: dict[Value, int] = {}
        for position, instruction in enumerate(self.instructions):
            last |= dict.fromkeys(filter(None, (*instruction.operands, instruction.result)), position)
        results = {instruction.result for instruction in self.instructions}
        inputs = [value for value in last if value not in results]
        # Register 0 takes the results of instructions that have none.
        registers = {value: number for number, value in enumerate(inputs, 1)}
        count, free = len(inputs), list[int]()
        for position, instruction in enumerate(self.instructions):
            if instruction.result and instruction.result not in registers:
                count += not free
                registers[instruction.result] = free.pop() if free else count
            touched = dict.fromkeys(filter(None, (*instruction.operands, instruction.result)))
            free += [registers[value] for value in touched if last[value] == position]
        return registers, inputs


def _kind_of(statement: Statement) -> Hashable:
    if isinstance(statement, Apply):
        return statement.op, *(value.type for value in (*statement.args, statement.result))
    if type(statement) in (nodes.Load, nodes.Store) and len(statement.operands()) <= _OPERANDS:
        assert isinstance(statement, nodes.Access)
        return isinstance(statement, nodes.Load), statement.buffer
    return statement


class _Interpreter:
    def __init__(self, program: _Bytecode) -> None:
        self._b, self._program = Builder(), program
        self._numbers, self._inputs = program.registers()
        word = U64 if any(value.type.bits == 64 for value in self._numbers) else U32
        self._registers = Buffer(
            "registers", word, (max(self._numbers.values(), default=0) + 1,), Space.LOCAL
        )
        kinds = {each.kind: each for each in program.instructions if each.statement}
        self._cases = list(kinds.values())
        self._opcodes = {kind: code for code, kind in enumerate((*kinds, _MOVE, _BRANCH, _END))}

    def write(self, outputs: Sequence[Value]) -> tuple[Body, list[Value]]:
        b = self._b
        b.add(nodes.Declare(self._registers, is_blank=True))
        for value in self._inputs:
            b.store(self._registers, [self._numbers[value]], self._word_of(value))
        table = _Table(b, list(map(self._fields, self._program.instructions)))
        position = b.variable(Const(U32, 0))
        with b.loop(position) as ended:
            opcode, result, target, *operands = table.row(b.read(position))
            if self._program.instructions[-1].kind == _END:
                with b.when(b.op("eq", opcode, self._opcodes[_END])):
                    b.forget(position)
                    b.jump(ended)
            words = [b.load(self._registers, [b.cast(operand, I64)]) for operand in operands]
            word = b.variable(words[0])
            with b.when(b.op("lt", opcode, len(self._cases))):
                self._dispatch(opcode, range(len(self._cases)), words, word)
            b.store(self._registers, [b.cast(result, I64)], b.read(word))
            branches = b.op("and", b.op("eq", opcode, self._opcodes[_BRANCH]), b.op("eq", words[0], 0))
            b.write(position, b.op("select", branches, target, b.op("add", b.read(position), 1)))
        values = list(map(self._read, outputs))
        return b.body, values

    def _fields(self, instruction: _Instruction) -> list[int]:
        operands = [self._numbers[value] for value in instruction.operands[:_OPERANDS]]
        return [
            self._opcodes[instruction.kind],
            self._numbers[instruction.result] if instruction.result else 0,
            self._program.positions[instruction.target],
            *(operands + [0] * _OPERANDS)[:_OPERANDS],
        ]

    def _word_of(self, value: Value) -> Value:
        return self._b.cast(to_word(self._b, value), self._registers.type)

    def _read(self, value: Value) -> Value:
        if isinstance(value, Const) or value not in self._numbers:
            return value
        return from_word(self._b, self._b.load(self._registers, [self._numbers[value]]), value.type)

    def _dispatch(self, opcode: Value, codes: range, words: Sequence[Value], word: SsaVariable) -> None:
        b, half = self._b, len(codes) // 2
        if not half:
            self._execute(self._cases[codes[0]], words, word)
            return
        with b.branch(b.op("lt", opcode, codes[half])) as branch:
            for body, part in zip(branch.bodies(), (codes[:half], codes[half:]), strict=True):
                with b.arm(branch, body):
                    self._dispatch(opcode, part, words, word)

    def _execute(self, instruction: _Instruction, words: Sequence[Value], word: SsaVariable) -> None:
        b, statement = self._b, instruction.statement
        assert statement
        if instruction.kind is statement:
            values = list(map(self._read, instruction.operands))
        else:
            values = [from_word(b, x, old.type) for x, old in zip(words, instruction.operands, strict=False)]
        if isinstance(statement, nodes.Jump | nodes.Return):
            b.add(nodes.Jump(statement.target, values) if isinstance(statement, nodes.Jump) else statement)
            b.reachable = False
            return
        copy = _with_operands(statement, values)
        b.add(copy)
        for result in copy.results():
            b.write(word, self._word_of(result))


def _with_operands(statement: Statement, values: Sequence[Value]) -> Statement:
    """A copy. Operands go by position, since one that is there twice may differ in another of its kind."""
    match statement:
        case Apply():
            return Apply(Value(statement.result.type), statement.op, tuple(values))
        case nodes.Store():
            return replace(statement, index=tuple(values[:-1]), value=values[-1])
        case nodes.Load():
            return replace(statement, index=tuple(values), result=Value(statement.result.type))
    return copy_leaf(statement, dict(zip(statement.operands(), values, strict=True)).__getitem__, {})


class _Table:
    """Rows of small numbers, packed into as few words as will do."""

    def __init__(self, b: Builder, rows: Sequence[Sequence[int]]) -> None:
        self._b, self._places, end = b, list[tuple[int, int]](), 0
        for column in zip(*rows, strict=True):
            width = max(column).bit_length()
            start = end if end % 32 + width <= 32 else end + -end % 32
            self._places.append((start, width))
            end = start + width
        self._words = -(-end // 32)
        packed = [sum(x << start for x, (start, _) in zip(row, self._places, strict=True)) for row in rows]
        contents = tuple(row >> 32 * n & U32.highest for row in packed for n in range(self._words))
        self._array = ConstantArray("bytecode", U32, (len(contents),), Space.LOCAL, contents=contents)
        b.add(nodes.Declare(self._array))

    def row(self, number: Value) -> list[Value]:
        b = self._b
        first = b.cast(b.op("mul", number, self._words), I64)
        words = [b.load(self._array, [b.op("add", first, n)]) for n in range(self._words)]
        return [
            b.op("and", b.op("shr", words[start // 32], start % 32), (1 << width) - 1)
            if width
            else Const(U32, 0)
            for start, width in self._places
        ]
