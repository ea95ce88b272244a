"""Check that a tape keeps the rules of `nodes.py`. A breach is a fault of samebits, never of its user."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from samebits.ir.ops import COMBINERS, OPS
from samebits.ir.types import BOOL, I64
from samebits.tape.ir import functions, nodes, windows
from samebits.tape.ir.broadcasting import broadcast_shape
from samebits.tape.ir.nodes import Node, Tape
from samebits.tape.ir.primitive import Form, without


class InvalidTapeError(AssertionError):
    pass


def validate(tape: Tape, outer: Collection[Node] = ()) -> None:
    defined = {*tape.inputs, *tape.captured}
    _require(all(node in outer for node in tape.captured), tape.outputs, "it captures what is not in view")
    for node in tape.nodes:
        _require(node not in defined, node, "it is defined twice")
        _require(
            defined.issuperset(node.operands + node.lengths), node, "an operand is not defined before it"
        )
        _require(_is_well_formed(node), node, f"it does not suit its operands {node.operands}")
        for inner in node.tapes():
            validate(inner, defined)
        defined.add(node)
    _require(defined.issuperset(tape.outputs), tape.outputs, "an output is not defined")


def _require(holds: bool, subject: object, why: str) -> None:
    if not holds:
        raise InvalidTapeError(f"{subject}: {why}")


def _forms(listed: Iterable[Node]) -> list[Form]:
    return [node.form for node in listed]


def _are_indices(indices: Iterable[Node], *, scalar: bool = False) -> bool:
    return all(index.type is I64 and not (scalar and index.shape) for index in indices)


def _fits(node: nodes.View | nodes.Update, shape: nodes.Shape, offsets: tuple[Node, ...]) -> bool:
    whole = node.operands[0]
    if len(node.window) != len(whole.shape) or len(offsets) != len(node.moved):
        return False
    touched = [] if node.lengths else [windows.positions(axis, shape) for axis in node.window]
    is_inside = bool(node.lengths) or all(
        axis in node.moved or 0 <= each[0] <= each[-1] < extent
        for axis, (each, extent) in enumerate(zip(touched, whole.shape, strict=True))
    )
    return is_inside and whole.type is node.type and _are_indices(offsets, scalar=True)


def _is_well_formed(node: Node) -> bool:
    operands = node.operands
    match node:
        case nodes.Apply(op=op):
            types = [operand.type for operand in operands]
            is_function = op in functions.MATH | functions.DRAWS | functions.OF_DERIVATIVES
            is_known = OPS[op].accepts(types, node.type) if op in OPS else is_function
            return is_known and node.shape == broadcast_shape(operands)
        case nodes.View():
            return _fits(node, node.shape, operands[1:])
        case nodes.Update():
            base, value, *_ = operands
            return (
                node.form == base.form and value.type is node.type and _fits(node, value.shape, operands[2:])
            )
        case nodes.Bounded():
            return node.form == operands[0].form and _are_indices(operands[1:], scalar=True)
        case nodes.Reshape():
            return node.type is operands[0].type and (node.size == operands[0].size or bool(node.lengths))
        case nodes.Gather():
            source, *indices = operands
            is_indexed = len(indices) == len(source.shape) and _are_indices(indices)
            return is_indexed and node.form == (source.type, broadcast_shape(indices))
        case nodes.Scatter():
            base, value, mask, *indices = operands
            is_indexed = len(indices) == len(base.shape) and _are_indices(indices)
            return is_indexed and node.form == base.form and (value.type, mask.type) == (node.type, BOOL)
        case nodes.Reduce(op=op):
            (x,), is_search = operands, op in ("argmin", "argmax")
            form = I64 if is_search else x.type, without(x.shape, [axis - len(x.shape) for axis in node.axes])
            return (is_search or op in COMBINERS) and node.form == form
        case nodes.MatMul():
            a, b = operands
            return a.type is b.type is node.type and (a.shape[-1], node.shape[-2:]) == (
                b.shape[-2],
                (a.shape[-2], b.shape[-1]),
            )
        case nodes.Check():
            return _forms(operands[:2]) == [node.form, (BOOL, node.shape)]
        case nodes.Result():
            return isinstance(operands[0], nodes.Compound) and operands[0].results[node.position] == node.form
        case nodes.Compound():
            return _gives_its_results(node, list(node.results))
    return not operands


def _gives_its_results(node: nodes.Compound, results: list[Form]) -> bool:
    given, flag, count = _forms(node.operands), Form(BOOL, ()), Form(I64, ())
    match node:
        case nodes.PrimitiveCall():
            return results == list(node.primitive.results(*given))
        case nodes.KernelCall():
            return results == [given[position] for position in node.overwrites]
        case nodes.Nest():
            return all(results[position] == given[position] for position in node.overwrites)
        case nodes.Cond():
            return given == [flag] and results == _forms(node.then.outputs) == _forms(node.otherwise.outputs)
    assert isinstance(node, nodes.Iterated), node
    inputs, outputs = _forms(node.body.inputs), _forms(node.body.outputs)
    match node:
        case nodes.Loop():
            return given == inputs == [count, *results] and outputs == results
        case nodes.While():
            return given == outputs == [flag, *results] and inputs == results
        case nodes.Turns():
            return given == inputs == outputs == results
    carries, turns = getattr(node, "carries", 0), given[-1].shape[:1]

    def stacked(forms: list[Form]) -> list[Form]:
        return [*forms[:carries], *(Form(type_, turns + shape) for type_, shape in forms[carries:])]

    return given == stacked(inputs) and results == stacked(outputs) and inputs[:carries] == outputs[:carries]
