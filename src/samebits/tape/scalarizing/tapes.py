"""Write a tape of tiny arrays as the code of one thread, with a value for each element.

y = x * x; s = reduce add y         =>      s = (x0 * x0 + x1 * x1) + x2 * x2
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from samebits.backends.faults import FailedAssert, span_of_origin
from samebits.errors import CompileError, Error
from samebits.frontend.semantics.emitter import Emitter
from samebits.ir.nodes import Const, Label, Value
from samebits.ir.ops import identity
from samebits.ir.types import BOOL, F64, I64, Type
from samebits.tape.codegen.faults import explain
from samebits.tape.ir import functions, nodes
from samebits.tape.ir.faults import Fault
from samebits.tape.ir.nodes import Node, Tape
from samebits.tape.ir.symbolic import addend_of, is_static, terms_of
from samebits.tape.oracle import indices_of
from samebits.tape.scalarizing.elements import Elements, each, shaped, tree
from samebits.tape.scalarizing.lines import Line, chain, folded
from samebits.tape.scalarizing.primitives import results_of
from samebits.tape.transforms.complex_lowering import lower_complex

WITH_RULES = functions.MATH | functions.OF_DERIVATIVES
_MOST_ELEMENTS = 1 << 12  # of a step on the way, such as the products of a contraction


def scalarize(
    emit: Emitter, tape: Tape, arguments: Sequence[Sequence[Value] | Line], called: str
) -> list[Any]:
    """Each argument and result is a line, or has its elements in C order, with two for a complex one."""
    tape = lower_complex(tape)
    pairs = zip(tape.inputs, arguments, strict=True)
    given = [values if callable(values) else shaped(values, node.shape) for node, values in pairs]
    results = _Scalarizer(emit, called).run(tape, given)
    return [result if callable(result) else list(result.flat) for result in results]


def applied(emit: Emitter, op: str, args: Sequence[Value], type_: Type) -> Value:
    """Write an op, or a function such that its derivative can be found."""
    if op not in WITH_RULES:
        return functions.apply(emit, op, args, type_)
    if emit.defers_functions:
        return emit.apply(op, tuple(args), type_)
    return emit.as_call(op, args, [functions.apply(emit, op, args, type_)])[0]


class _Scalarizer:
    def __init__(self, emit: Emitter, called: str) -> None:
        self._emit, self._called = emit, called
        self._values: dict[Node, Any] = {}

    def run(self, tape: Tape, arguments: Sequence[Any]) -> list[Any]:
        self._values.update(zip(tape.inputs, arguments, strict=True))
        for node in tape.nodes:
            if node.lengths:
                self._values[node] = self._of_lines(node, [self._values[each] for each in node.operands])
                continue
            if node.size > _MOST_ELEMENTS:
                why = f"{self._called} would need an array of shape {node.shape}, which registers cannot hold"
                raise self._emit.error(why, "use sb.local(shape, dtype) and a loop, or work on smaller parts")
            operands = [self._values[operand] for operand in node.operands]
            if isinstance(node, nodes.Compound):
                self._values[node] = self._compound(node, operands)
            else:
                self._values[node] = np.broadcast_to(
                    np.asarray(self._simple(node, operands), object), node.shape
                )
        return [self._values[output] for output in tape.outputs]

    def _simple(self, node: Node, operands: list[Any]) -> Any:
        emit = self._emit
        match node:
            case nodes.Constant():
                return Const(node.type, node.bits)
            case nodes.Iota():
                return [Const(I64, number) for number in range(node.size)]
            case nodes.Apply():
                return each(partial(self._applied, node), *operands)
            case nodes.Bounded():
                return each(
                    lambda value, low, high: emit.op("max", emit.op("min", value, high), low), *operands
                )
            case nodes.Reshape():
                return operands[0].reshape(node.shape)
            case nodes.View() if not node.moved:
                return operands[0][indices_of(node, node.shape, ())]
            case nodes.View():
                return self._gathered(operands[0], self._window(node, node.shape, operands[1:]))
            case nodes.Gather():
                return self._gathered(operands[0], operands[1:])
            case nodes.Update():
                indices = self._window(node, operands[1].shape, operands[2:])
                return self._scattered("set", *operands[:2], Const(BOOL, 1), *indices)
            case nodes.Scatter() if node.op != "add" or not node.type.is_float:
                return self._scattered(node.op, *operands)
            case nodes.Reduce():
                lines = np.moveaxis(operands[0], node.axes, range(-len(node.axes), 0)).reshape(node.size, -1)
                fold = self._best if node.op.startswith("arg") else partial(tree, emit)
                return shaped([fold(node.op, list(line)) for line in lines], node.shape)
            case nodes.MatMul():
                a, b = operands
                total: Any = Const(node.type, 0)
                for k in range(a.shape[-1]):
                    total = each(self._multiply_add, a[..., k, None], b[..., None, k, :], total)
                return total
            case nodes.Check():
                self._check(node, *operands)
                return operands[0]
            case nodes.Result():
                return operands[0][node.position]
        raise self._unsupported()

    def _applied(self, node: nodes.Apply, *args: Value) -> Value:
        return applied(self._emit, node.op, args, node.type)

    def _unsupported(self) -> CompileError:
        return self._emit.error(
            f"{self._called} of these arguments takes launches of its own, so a kernel cannot call it",
            "use sb.jit or a loop; np.linalg takes one matrix, which for qr, eigh and svd is up to 4 x 4",
        )

    def _compound(self, node: nodes.Compound, operands: list[Elements]) -> list[Elements]:
        emit = self._emit
        if isinstance(node, nodes.Cond):
            label = Label([Value(type_) for type_, shape in node.results for _ in np.ndindex(shape)])
            with emit.branch(operands[0].item(), label) as branch:
                for body, side in zip(branch.bodies(), node.tapes(), strict=True):
                    with emit.arm(branch, body):
                        emit.jump(label, [value for output in self.run(side, ()) for value in output.flat])
            values = iter(label.values)
            return [shaped([next(values) for _ in np.ndindex(shape)], shape) for _, shape in node.results]
        if isinstance(node, nodes.Custom):
            return self._with_derivatives_of(node, operands)
        results = results_of(emit, node, operands) if isinstance(node, nodes.PrimitiveCall) else None
        if results is None:
            raise self._unsupported()
        return results

    def _with_derivatives_of(self, node: nodes.Custom, operands: list[Elements]) -> list[Elements]:
        """The rules that a kernel can call make only those of `with_derivative_of`."""
        assert not node.pullback.nodes, node

        def element(value: Value, *source: Value) -> Value:
            return self._emit.as_call("bitcast", source, [value])[0]

        count = len(node.results)
        return [each(element, *operands[at::count]) for at in range(count)]

    # Indices

    def _window(
        self, node: nodes.View | nodes.Update, shape: nodes.Shape, offsets: list[Elements]
    ) -> list[Elements]:
        indices = [
            each(partial(Const.of, I64), index) for index in indices_of(node, shape, [0] * len(offsets))
        ]
        for axis, offset in zip(node.moved, offsets, strict=True):
            indices[axis] = each(partial(self._emit.op, "add"), indices[axis], offset)
        return indices

    def _places(self, shape: nodes.Shape, index: Sequence[Value]) -> list[tuple[tuple[int, ...], Value]]:
        """Each element that an index in range may name, and whether it does."""
        emit = self._emit
        places: list[tuple[tuple[int, ...], Value]] = [((), Const(BOOL, 1))]
        for extent, position in zip(shape, index, strict=True):
            if isinstance(position, Const):
                places = [((*place, position.integer), is_here) for place, is_here in places]
                continue
            tests = [emit.op("eq", position, at) for at in range(extent)]
            places = [
                ((*place, at), emit.op("and", is_here, test))
                for place, is_here in places
                for at, test in enumerate(tests)
            ]
        return places

    def _gathered(self, source: Elements, indices: Sequence[Elements]) -> Elements:
        def element(*index: Value) -> Value:
            (first, _), *others = self._places(source.shape, index)
            found: Value = source[first]
            for place, is_here in others:
                found = self._emit.op("select", is_here, source[place], found)
            return found

        return each(element, *indices)

    def _scattered(self, op: str, base: Elements, *operands: Any) -> Elements:
        emit, result = self._emit, base.copy()
        for value, mask, *index in np.broadcast(*operands):
            for place, is_here in self._places(base.shape, index):
                new = value if op in ("set", "put") else emit.op(op, result[place], value)
                result[place] = emit.op("select", emit.op("and", mask, is_here), new, result[place])
        return result

    # Run-time lengths

    def _of_lines(self, node: Node, operands: list[Any]) -> Line | Elements:
        """For a node with such a length, or an operand that has one. Each other extent must be 1."""
        emit, shapes = self._emit, [each.shape for each in (node, *node.operands)]
        lengths = {extent for shape in shapes for extent in shape if extent != 1}
        if is_static(lengths) or any(len(shape) - shape.count(1) > 1 for shape in shapes):
            raise run_time_length(emit, self._called)
        terms = [each if callable(each) else partial(_first, each) for each in operands]
        match node:
            case nodes.View() if not node.moved and _keeps_order(node):
                return terms[0]
            case _ if len(lengths) > 1:
                pass
            case nodes.Apply():
                return cache(lambda at: self._applied(node, *(term(at) for term in terms)))
            case nodes.Reshape():
                return terms[0]
            case nodes.Reduce() | nodes.MatMul() if node.size == 1:
                return shaped([self._reduced(node, self._integer(*lengths), *terms)], node.shape)
        raise run_time_length(emit, self._called)

    def _reduced(self, node: nodes.Reduce | nodes.MatMul, length: Value, a: Line, *others: Line) -> Value:
        emit = self._emit
        if isinstance(node, nodes.MatMul):
            start: list[Value] = [Const(node.type, 0)]
            return chain(
                emit, length, start, lambda at, sum_: [self._multiply_add(a(at), others[0](at), sum_)]
            )[0]
        if node.op.startswith("arg"):
            op, type_ = node.op, node.operands[0].type
            worst = op == "argmin" if type_ is BOOL else identity(op.removeprefix("arg"), type_)
            start = [Const(I64, 0), Const.of(type_, worst)]
            return chain(emit, length, start, lambda at, *state: self._better(op, at, a(at), *state))[0]
        return folded(emit, node.op, node.type, length, a)

    def _integer(self, number: int) -> Value:
        emit = self._emit
        total: Value = Const.of(I64, addend_of(number))
        for atom, factor in terms_of(number):
            value = (
                self._values[atom.node].item()
                if atom.node
                else emit.op(atom.op, *map(self._integer, atom.args))
            )
            total = emit.op("add", total, emit.op("mul", value, factor))
        return total

    # Many elements to one

    def _best(self, op: str, terms: list[Value]) -> Value:
        state = [Const(I64, 0), terms[0]]
        for number, term in enumerate(terms[1:], 1):
            state = self._better(op, Const(I64, number), term, *state)
        return state[0]

    def _better(self, op: str, position: Value, term: Value, place: Value, best: Value) -> list[Value]:
        emit = self._emit
        wins = emit.op("lt", *((term, best) if op == "argmin" else (best, term)))
        if term.type.is_float:
            wins = emit.op("or", wins, emit.op("and", emit.op("isnan", term), emit.op("eq", best, best)))
        return [emit.op("select", wins, position, place), emit.op("select", wins, term, best)]

    def _multiply_add(self, a: Value, b: Value, total: Value) -> Value:
        emit = self._emit
        return emit.op("fma", a, b, total) if a.type.is_float else emit.op("add", total, emit.op("mul", a, b))

    def _check(self, node: nodes.Check, values: Elements, oks: Elements, *details: Elements) -> None:
        emit = self._emit
        error = partial(_error, emit.name, node.fault._replace(span=emit.span))
        for element, (value, ok) in enumerate(zip(values.flat, oks.flat, strict=True)):
            if ok != Const(BOOL, 1):
                words = [
                    emit.bitcast(emit.cast(x, F64), I64) if x.type.is_float else emit.cast(x, I64)
                    for x in (value, *(detail.item() for detail in details))
                ]
                emit.check(ok, f"a check of {self._called}", (0, element, *words), error)


def _first(elements: Elements, position: Value) -> Any:
    return elements.flat[0]


def _keeps_order(view: nodes.View) -> bool:
    """Whether it is a line's first elements, or one element repeated."""
    if is_static(view.shape):
        return False
    pairs = zip(view.window, view.operands[0].shape, strict=True)
    return all(n == 1 or (axis[:2] == (0, 1) and view.shape[axis.along] != 1) for axis, n in pairs)


def run_time_length(emit: Emitter, called: str) -> CompileError:
    return emit.run_time_shape(
        f"{called} would have to store an array whose length is known only at run time, and has no room",
        "take shapes from constants or from `len` of a row, choose elements with np.where, "
        "and walk slices as in `sum(u * v for u, v in zip(a, b))`",
    )


def _error(kernel: str, fault: Fault, failure: FailedAssert) -> Any:
    error = explain([fault], failure)
    if isinstance(error, Error):
        thread = failure.thread[0] if len(failure.thread) == 1 else failure.thread
        error.why = f"thread {thread} of kernel `{kernel}`: {error.why}"
        error.notes += (("launched here", span_of_origin(failure.origin)),)
    return error
