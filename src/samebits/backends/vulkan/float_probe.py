"""What a driver's floats can be trusted with: all that it promises, less what it is seen to get wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from samebits.errors import DeviceError
from samebits.ir.builder import Builder
from samebits.ir.evaluate import bits_of, evaluate, vector_of
from samebits.ir.float_mode import default_float_mode
from samebits.ir.nodes import Buffer, Const, Program, Value
from samebits.ir.rounding import Vector
from samebits.ir.samples import cast_edge_values, operand_samples
from samebits.ir.types import BOOL, F32, F64, I32, I64, U32, U64, Type
from samebits.passes.core.features import NOTHING_NATIVE, GpuFeatures, Native
from samebits.source import caller_span

# Runs a program that is compiled for these features, with so many threads, on arrays that it changes.
Run = Callable[[Program, GpuFeatures, int, list[Vector]], None]

_LARGE = 2.0**-40  # no formula below gets from such operands to a subnormal


class _Formula(NamedTuple):
    """An op on formulas, constants and columns. A column is a type and a position among that type's."""

    op: str
    args: tuple[_Formula | Const | tuple[Type, int], ...]
    type: Type

    def __str__(self) -> str:
        def show(arg: _Formula | Const | tuple[Type, int]) -> str:
            if isinstance(arg, _Formula):
                return str(arg)
            return repr(arg.number) if isinstance(arg, Const) else "abc"[arg[1]]

        return f"{self.type if self.op == 'cast' else self.op}({', '.join(map(show, self.args))})"


class _Question(NamedTuple):
    about: Native
    formula: _Formula


def probe(features: GpuFeatures, run: Run) -> GpuFeatures:
    """The features, with `f32` and `f64` filled in. Raises `DeviceError` if even software goes wrong."""
    features = features._replace(f32=NOTHING_NATIVE, f64=NOTHING_NATIVE)
    features = features._replace(f32=_verdict(F32, features, run))
    return features._replace(f64=_verdict(F64, features, run))


def promised(type_: Type, features: GpuFeatures) -> Native:
    """What Vulkan's specification says of a driver with these float controls.

    It leaves open whether `fma` is fused, but has every uncontracted one alike, so a probe can settle that.
    """
    modes = {mode for mode, bits in features.float_controls if bits == type_.bits}
    if not {"RoundingModeRTE", "SignedZeroInfNanPreserve"} <= modes or (
        type_ is F64 and not features.has_f64
    ):
        return NOTHING_NATIVE
    trusted = ~NOTHING_NATIVE if "DenormPreserve" in modes else ~Native.SUBNORMALS
    return trusted if type_ is F64 and promised(F32, features) else trusted & ~Native.RESIZE


def _verdict(type_: Type, features: GpuFeatures, run: Run) -> Native:
    def trusting(native: Native) -> GpuFeatures:
        return features._replace(f32=native) if type_ is F32 else features._replace(f64=native)

    if trusted := promised(type_, features):
        questions = [each for each in (*_ops(type_), *_identities(type_)) if each.about in trusted]
        exam = _Exam(type_, questions)
        # Without guards, each question gets the bare instruction.
        bare = trusting(trusted | Native.SUBNORMALS)
        wrong = exam.take(bare._replace(f32=bare.f32 | Native.SUBNORMALS), run)
        for question, rows in wrong.items():
            trusted &= ~question.about if (rows & exam.is_large).any() else trusted
        if any(question.about in trusted for question in wrong):
            trusted &= ~Native.SUBNORMALS
    exam = _Exam(type_, list(_ops(type_)))
    for native in dict.fromkeys((trusted, NOTHING_NATIVE)):
        if not (wrong := exam.take(trusting(native), run)):
            return native
    question, rows = next(iter(wrong.items()))
    raise DeviceError(
        f"the driver cannot give exact results: even in integer arithmetic, {question.formula} of {type_} "
        f"is wrong for {np.count_nonzero(rows):,} of {len(rows):,} operands",
        caller_span(),
        "update the GPU's driver, or use another device",
    )


def _ops(type_: Type) -> Iterator[_Question]:
    a, b, c = ((type_, position) for position in range(3))
    product = _Formula("mul", (a, b), type_)
    yield _Question(Native.PRODUCT_SIGN, product)
    yield _Question(Native.MULTIPLY, _Formula("abs", (product,), type_))
    for about, ops, args in [
        (Native.ADD, ("add", "sub"), (a, b)),
        (Native.FMA, ("fma",), (a, b, c)),
        (Native.DIVIDE, ("div",), (a, b)),
        (Native.SQRT, ("sqrt",), (a,)),
        (Native.SIGN, ("neg", "abs"), (a,)),
        (Native.COMPARE, ("eq", "ne", "lt", "le"), (a, b)),
        (Native.TRUNCATE, ("floor", "ceil", "trunc"), (a,)),
        (Native.ROUND, ("round",), (a,)),
    ]:
        for op in ops:
            formula = _Formula(op, args, BOOL if about is Native.COMPARE else type_)
            # The cast hides a NaN's bits, which would otherwise be moved by integer ops.
            yield _Question(about, _Formula("cast", (formula,), type_) if about is Native.SIGN else formula)
    for whole in (I32, U32, I64, U64):
        about = Native.CONVERT if whole.bits == 32 else Native.CONVERT_64
        yield _Question(about, _Formula("cast", (a,), whole))
        yield _Question(about, _Formula("cast", ((whole, 0),), type_))
    if type_ is F64:
        yield _Question(Native.RESIZE, _Formula("cast", (a,), F32))
        yield _Question(Native.RESIZE, _Formula("cast", ((F32, 0),), F64))


def _identities(type_: Type) -> Iterator[_Question]:
    """What compilers simplify, although floats do not allow it."""
    a, b, c = ((type_, position) for position in range(3))

    def of(op: str, *args: _Formula | tuple[Type, int] | float, result: Type = type_) -> _Formula:
        return _Formula(op, tuple(Const.of(type_, x) if isinstance(x, float) else x for x in args), result)

    sums = [of("add", a, 0.0), of("sub", a, -0.0), of("sub", 0.0, a), of("sub", a, a)]
    sums += [of("sub", of("add", a, b), a), of("add", of("add", a, 0.1), 3.0), of("add", of("mul", a, b), c)]
    products = [of("mul", a, 0.0), of("mul", of("mul", a, 0.1), 3.0)]
    tests = [
        of("ne", a, a, result=BOOL),
        of("le", a, inf, result=BOOL),
        of("le", 0.0, of("mul", a, a), result=BOOL),
    ]
    tests.append(of("not", of("lt", a, b, result=BOOL), result=BOOL))
    for about, formulas in [
        (Native.ADD, sums[:-1]),
        (Native.MULTIPLY, [of("abs", formula) for formula in (*products, sums[-1])]),
        (Native.PRODUCT_SIGN, products[:1]),
        (Native.FMA, [of("fma", a, 0.0, c), of("fma", a, b, 0.0), of("fma", a, 3.0, c)]),
        (Native.COMPARE, tests),
        (
            Native.CONVERT,
            [of("cast", of("cast", a, result=I32)), of("cast", of("cast", (I32, 0)), result=I32)],
        ),
        (Native.RESIZE, [of("cast", of("cast", a, result=F32))] if type_ is F64 else []),
    ]:
        yield from (_Question(about, formula) for formula in formulas)


class _Exam:
    """A program that works out some formulas, for operands on which arithmetic tends to go wrong."""

    def __init__(self, type_: Type, questions: Sequence[_Question]) -> None:
        self._questions = questions
        columns = operand_samples(type_, random=4096)
        self._rows = len(columns[0])
        self._inputs = {type_: np.stack(columns)}
        for other in (I32, U32, I64, U64, F32):
            samples = np.concatenate([cast_edge_values(other), operand_samples(other)[0]])
            self._inputs.setdefault(other, np.resize(samples, (1, self._rows)))
        with default_float_mode():
            floats = [row for each in (F32, type_) for row in self._inputs[each]]
            self.is_large = np.all([(row == 0) | ~(np.abs(row) < _LARGE) for row in floats], axis=0)
        self._counts = Counter(question.formula.type for question in questions)

    def take(self, features: GpuFeatures, run: Run) -> dict[_Question, Vector]:
        """The questions that had wrong answers, each with a mask of those."""
        outputs = {type_: np.zeros((count, self._rows), type_.dtype) for type_, count in self._counts.items()}
        run(self._program(), features, self._rows, [*self._inputs.values(), *outputs.values()])
        answers = {type_: iter(rows) for type_, rows in outputs.items()}
        marks = {
            each: bits_of(next(answers[each.formula.type])) != bits_of(self._right_answer(each.formula))
            for each in self._questions
        }
        return {question: wrong for question, wrong in marks.items() if wrong.any()}

    def _right_answer(self, formula: _Formula | Const | tuple[Type, int]) -> Vector:
        if isinstance(formula, _Formula):
            return evaluate(formula.op, list(map(self._right_answer, formula.args)), formula.type)
        return vector_of(formula) if isinstance(formula, Const) else self._inputs[formula[0]][formula[1]]

    def _program(self) -> Program:
        inputs = {type_: Buffer(f"in_{type_}", type_, (None, None)) for type_ in self._inputs}
        outputs = {type_: Buffer(f"out_{type_}", type_, (None, None)) for type_ in self._counts}
        b, rows = Builder(), Counter[Type]()
        thread = b.query("global_id")

        def value_of(formula: _Formula | Const | tuple[Type, int]) -> Value:
            if isinstance(formula, _Formula):
                return b.apply(formula.op, tuple(map(value_of, formula.args)), formula.type)
            return formula if isinstance(formula, Const) else columns[formula]

        columns = {
            (type_, n): b.load(inputs[type_], [n, thread])
            for type_, array in self._inputs.items()
            for n in range(len(array))
        }
        for _, formula in self._questions:
            b.store(outputs[formula.type], [rows[formula.type], thread], value_of(formula))
            rows[formula.type] += 1
        return Program("float_probe", (*inputs.values(), *outputs.values()), b.finish(), bounds="unchecked")
