"""Programs that put every op of one type to a device, with the results that the op table asks for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from samebits.ir.builder import Builder
from samebits.ir.evaluate import bits_of, evaluate, vector_of
from samebits.ir.nodes import Buffer, Const, Program, Value
from samebits.ir.ops import OPS, Form
from samebits.ir.rounding import Vector
from samebits.ir.samples import cast_edge_values, edge_values, operand_samples, random_bits, random_values
from samebits.ir.types import BOOL, REAL_TYPES, Type

GROUP_SIZE = 32

# A compiler has separate code for each of these ways in which operands can reach an op.
MODES = ("varying", "divergent", "uniform", "uniform_right", "constant_right")


class OpCase(NamedTuple):
    """One op at one signature. `right` stands in for the second operand."""

    op: str
    operand: Type
    result: Type
    right: Const | None = None

    def __str__(self) -> str:
        return f"{self.op} of {self.operand} giving {self.result}"


def cases(type_: Type) -> Iterator[OpCase]:
    """Everything in the op table that takes `type_`."""
    for op in OPS.values():
        operands = [BOOL, type_, type_] if op.form is Form.SELECT else [type_] * op.arity
        yield from (OpCase(op.name, type_, result) for result in REAL_TYPES if op.accepts(operands, result))


class Trial:
    """Launch `program` on `inputs + new_outputs()`, with `threads` threads in groups of `GROUP_SIZE`."""

    def __init__(self, type_: Type, mode: str) -> None:
        self._mode = mode
        self.cases = list(_constant_cases(type_) if mode == "constant_right" else cases(type_))
        columns = _columns(type_, mode)
        self.threads = len(columns[0])
        # The last input is the condition of `select` and of the divergent branch.
        self.inputs = [*columns, random_bits(self.threads, 1) % 3 > 0]
        if mode == "divergent":
            self.inputs = [np.tile(column, 2) for column in columns] + [
                np.append(self.inputs[3], ~self.inputs[3])
            ]
            self.threads *= 2
        self._rows = Counter(case.result for case in self.cases)
        self.program = self._build(type_)

    def new_outputs(self) -> list[Vector]:
        """One array per result type, with a row per case."""
        return [np.zeros((count, self.threads), type_.dtype) for type_, count in self._rows.items()]

    def expected(self) -> list[Vector]:
        outputs = self.new_outputs()
        for case, row in self._by_case(outputs):
            values = evaluate(case.op, self._operands(case), case.result)
            np.copyto(row, values, where=self.inputs[3] if self._mode == "divergent" else True)
        return outputs

    def mismatches(self, outputs: Sequence[Vector]) -> list[str]:
        """The first wrong result of each case that has one."""
        messages = []
        for (case, got), (_, wanted) in zip(
            self._by_case(outputs), self._by_case(self.expected()), strict=True
        ):
            wrong = np.flatnonzero(bits_of(got) != bits_of(wanted))
            if len(wrong):
                operands = ", ".join(_show(column, wrong[0]) for column in self._operands(case))
                messages.append(
                    f"{case}, {self._mode}: ({operands}) gave {_show(got, wrong[0])}, "
                    f"not {_show(wanted, wrong[0])}; {len(wrong)} of {self.threads} are wrong"
                )
        return messages

    def _by_case(self, outputs: Sequence[Vector]) -> list[tuple[OpCase, Vector]]:
        rows = dict(zip(self._rows, map(iter, outputs), strict=True))
        return [(case, next(rows[case.result])) for case in self.cases]

    def _operands(self, case: OpCase) -> list[Vector]:
        a, b, c, condition = self.inputs
        if case.right:
            b = vector_of(case.right).repeat(self.threads)
        return [condition, a, b] if case.op == "select" else [a, b, c][: OPS[case.op].arity]

    def _build(self, type_: Type) -> Program:
        inputs = [Buffer(name, type_, (None,)) for name in "abc"] + [Buffer("condition", BOOL, (None,))]
        outputs = {result: Buffer(f"out_{result}", result, (None, None)) for result in self._rows}
        build = Builder()
        thread = build.query("global_id")
        places = [thread] * 4
        uniform = {"uniform": (0, 1, 2), "uniform_right": (1,)}.get(self._mode, ())
        for position in uniform:
            places[position] = build.op("mul", build.query("group_id"), GROUP_SIZE)
        a, b, c, condition = (
            build.load(buffer, [place]) for buffer, place in zip(inputs, places, strict=True)
        )

        def compute(case: OpCase) -> Value:
            operands = (a, case.right or b, c)[: OPS[case.op].arity]
            return build.apply(case.op, (condition, a, b) if case.op == "select" else operands, case.result)

        rows: Counter[Type] = Counter()

        def store(case: OpCase, value: Value) -> None:
            build.store(outputs[case.result], [rows[case.result], thread], value)
            rows[case.result] += 1

        if self._mode == "divergent":
            results = [build.variable(Const(case.result, 0)) for case in self.cases]
            with build.when(condition):
                for case, result in zip(self.cases, results, strict=True):
                    build.write(result, compute(case))
            for case, result in zip(self.cases, results, strict=True):
                store(case, build.read(result))
        else:
            for case in self.cases:
                store(case, compute(case))
        parameters = (*inputs, *outputs.values())
        return Program(
            f"{self._mode}_{type_}", parameters, build.finish(), 1, (GROUP_SIZE,) if uniform else None
        )


def _columns(type_: Type, mode: str) -> list[Vector]:
    """The operands of each thread. Those that the mode loads once per group are the same within a group."""
    if mode in ("varying", "divergent"):
        return operand_samples(type_)
    if mode == "uniform":
        return [column.repeat(GROUP_SIZE) for column in operand_samples(type_, random=64)]
    left = np.concatenate([edge_values(type_), cast_edge_values(type_), random_values(type_, 512, 0)])
    left = left[: len(left) // GROUP_SIZE * GROUP_SIZE]
    if mode == "constant_right":
        return [left, left, np.roll(left, 1)]
    right = np.concatenate([edge_values(type_), random_values(type_, 16, 1)])
    return [np.tile(left, len(right)), right.repeat(len(left)), np.tile(np.roll(left, 1), len(right))]


def _constant_cases(type_: Type) -> Iterator[OpCase]:
    """The constants for which compilers have rewrites: identities, powers of two, divisors and counts."""
    for case in cases(type_):
        if OPS[case.op].arity == 1 or case.op == "select":
            continue
        if type_.is_float:
            numbers = [0.0, -0.0, 1.0, -1.0, np.inf] + [2.0, 3.0] * (OPS[case.op].cost > 1)
            rights = [*(Const.of(type_, number) for number in numbers), Const(type_, (1 << type_.bits) - 1)]
        else:
            whole = [0, 1, -1]
            if case.op in ("floordiv", "mod", "fmod", "mul", "mulhi"):
                whole += [7, 8, -3, -4, type_.sign_bit]
            elif case.op in ("shl", "shr", "rotl", "rotr"):
                whole += [type_.bits - 1, type_.bits]
            rights = [Const.of(type_, number) for number in whole]
        yield from (case._replace(right=right) for right in dict.fromkeys(rights))


def _show(values: Vector, position: int) -> str:
    return f"{values[position]} [{int(bits_of(values)[position]):#x}]"
