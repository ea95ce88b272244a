"""A GPU with every fault that Vulkan allows, acted out by the reference device.

`run` lowers a program's floats as a back end would, and then rewrites each native op to behave as `Hardware`
says. An op that the pass should not have left native gives rubbish.
"""

from typing import NamedTuple

import numpy as np

import samebits as sb
from samebits.backends.protocol import Geometry
from samebits.ir import nodes
from samebits.ir.nodes import Const, Program
from samebits.ir.structure import check_structure
from samebits.ir.types import F32, F64, I64
from samebits.passes.core.features import NOTHING_NATIVE, GpuFeatures, Native
from samebits.passes.core.lowered import ConstantArray
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.core.routines import Call
from samebits.passes.floats.lowering import lower_floats
from samebits.passes.floats.methods import needs_of
from samebits.passes.legalize.canonical_nans import canonicalize_nans
from samebits.passes.legalize.f16_lowering import lower_f16
from samebits.passes.legalize.float_remainder import lower_float_remainders
from samebits.runtime.launch import launch_program

EVERYTHING = ~NOTHING_NATIVE
CONTROLS = tuple(
    (mode, bits)
    for mode in ("RoundingModeRTE", "SignedZeroInfNanPreserve", "DenormPreserve")
    for bits in (32, 64)
)


class Hardware(NamedTuple):
    works: Native = EVERYTHING
    error: int = 2  # of an estimate, in last places
    folds_zeros: bool = False
    shifts_badly: bool = False

    def features(self):
        return GpuFeatures(f32=self.works & ~Native.RESIZE, f64=self.works)


def lowered(body, features):
    body = canonicalize_nans(lower_float_remainders(lower_f16(body, widens_f16=False)))
    return lower_floats(body, features)


def run(program, features, threads, arrays, hardware):
    """Gives the number of calls that threads made to software."""
    calls = nodes.Buffer("calls", I64, (None,))
    body = _Acting(hardware, calls).rewrite(lowered(program.body, features))
    acted = Program(program.name, (*program.parameters, calls), body)
    check_structure(acted)
    counts = np.zeros(1, np.int64)
    launch_program(acted, [*arrays, counts], Geometry((threads,), (32,)), sb.device("reference"))
    return int(counts[0])


class _Acting(Rewriter):
    def __init__(self, hardware, calls):
        super().__init__()
        self._hardware, self._calls = hardware, calls

    def statement(self, statement):
        if isinstance(statement, Call):
            self.b.atomic("add", self._calls, [0], 1)
            self.bound.update(zip(statement.routine.parameters, self.values(statement.args), strict=True))
            self.body(statement.routine.body)
            self.bound[statement.result] = self.value(statement.routine.result)
        elif isinstance(statement, nodes.Apply):
            self.bound[statement.result] = self._apply(
                statement.op, self.values(statement.args), statement.result.type
            )
        else:
            self.copy(statement)
            if isinstance(statement, nodes.Declare) and isinstance(statement.buffer, ConstantArray):
                for position, bits in enumerate(statement.buffer.contents):
                    self.b.store(statement.buffer, [position], bits)

    def _apply(self, op, args, type_):
        b, works = self.b, self._hardware.works
        if op == "canonical":
            return b.apply("cast", args, type_)
        if op == "shr" and self._hardware.shifts_badly:
            return b.op(op, args[0], b.op("and", args[1], 31))
        if op.startswith("native_"):
            return self._flushed(b.op(op.removeprefix("native_"), *args))
        if op == "inverse_sqrt":
            return self._estimate(b.op("div", 1.0, b.op("sqrt", self._flushed(args[0]))))
        if not (needs := needs_of(op, args[0].type, type_)):
            return b.apply(op, args, type_)
        if self._hardware.folds_zeros and op in ("add", "mul") and args[1] == Const(type_, 0):
            return args[op == "mul"]
        args = tuple(map(self._flushed, args))
        if op == "div":
            return self._estimate(b.op(op, *args))
        if op == "fma" and Native.FMA not in works:
            return self._flushed(b.op("add", b.op("mul", *args[:2]), args[2]))
        if op == "mul" and Native.PRODUCT_SIGN not in works:
            return self._flushed(b.op("fma", *args, 0.0))
        return self._flushed(b.apply(op, args, type_)) if needs[1] in works else Const(type_, 1)

    def _flushed(self, value):
        if value.type not in (F32, F64) or Native.SUBNORMALS in self._hardware.works:
            return value
        b = self.b
        is_tiny = b.op("lt", b.op("abs", value), Const(value.type, 1 << value.type.fraction_bits))
        return b.op("select", b.op("and", is_tiny, b.op("ne", value, 0.0)), 0.0, value)

    def _estimate(self, value):
        b, error = self.b, self._hardware.error
        bits = b.bitcast(value, value.type.unsigned)
        moved = b.op("add", b.op("sub", bits, error), b.op("mod", bits, 2 * error + 1))
        is_plain = b.op("and", b.op("isfinite", value), b.op("ne", value, 0.0))
        return self._flushed(b.op("select", is_plain, b.bitcast(moved, value.type), value))
