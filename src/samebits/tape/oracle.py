"""Evaluate a tape in NumPy, an operation at a time. It shares no decision with the compiler."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import samebits.ops as ops
from samebits.backends.protocol import Geometry
from samebits.ir import builder
from samebits.ir.evaluate import evaluate as apply
from samebits.ir.nodes import Buffer, Program
from samebits.ir.ops import OPS, identity
from samebits.ir.types import BOOL
from samebits.runtime import devices
from samebits.runtime.launch import launch_program, submit
from samebits.tape.codegen.unfused import SharedScratch, lower
from samebits.tape.ir import functions, nodes, symbolic
from samebits.tape.ir.nodes import Node, Tape

Values = dict[Node, Any]


def evaluate(tape: Tape, arguments: Sequence[Any], outer: Values | None = None) -> list[Any]:
    values = dict(outer or {})
    for given, argument in zip(tape.inputs, arguments, strict=True):
        values[given] = np.asarray(argument, given.type.dtype)
    for node in tape.nodes:
        operands = [values[operand] for operand in node.operands]
        if isinstance(node, nodes.Compound):
            values[node] = _compound(node, operands, values)
        else:
            sized = replace(node, shape=_shape(node.shape, values)) if node.lengths else node
            values[node] = np.broadcast_to(np.asarray(_simple(sized, operands), node.type.dtype), sized.shape)
    return [values[output] for output in tape.outputs]


def _shape(shape: nodes.Shape, values: Values) -> nodes.Shape:
    return tuple(symbolic.substituted(extent, lambda node: int(values[node])) for extent in shape)


def _simple(node: Node, operands: list[Any]) -> Any:
    match node:
        case nodes.Constant():
            return node.type.from_bits(node.bits)
        case nodes.Capacity():
            return node.guess
        case nodes.Bounded():
            assert np.all((operands[1] <= operands[0]) & (operands[0] <= operands[2])), node
            return operands[0]
        case nodes.Iota():
            return np.arange(node.size)
        case nodes.Apply(op="real" | "imag"):
            return getattr(operands[0], node.op)
        case nodes.Apply(op="complex"):
            joined = np.empty(node.shape, node.type.dtype)
            joined.real, joined.imag = operands
            return joined
        case nodes.Apply() if node.op in OPS:
            return apply(node.op, operands, node.type)
        case nodes.Apply():
            return _call_function(node, operands)
        case nodes.View():
            return operands[0][indices_of(node, node.shape, operands[1:])]
        case nodes.Reshape():
            return operands[0].reshape(node.shape)
        case nodes.Update():
            changed = operands[0].copy()
            *index, value = np.broadcast_arrays(
                *indices_of(node, operands[1].shape, operands[2:]), operands[1]
            )
            changed[tuple(index)] = value
            return changed
        case nodes.Gather():
            return operands[0][tuple(operands[1:])]
        case nodes.Scatter():
            return _scatter(
                node, operands[0].copy(), *(each.ravel() for each in np.broadcast_arrays(*operands[1:]))
            )
        case nodes.Reduce():
            last = np.moveaxis(operands[0], node.axes, range(len(node.shape), operands[0].ndim))
            return _reduce(node, last.reshape(*node.shape, math.prod(last.shape[len(node.shape) :])))
        case nodes.MatMul() if node.type.is_complex:
            return _complex_product(node, *operands)
        case nodes.MatMul():
            a, b = operands
            if not node.type.is_float:
                return a @ b
            total = np.zeros(node.shape, node.type.dtype)
            for k in range(a.shape[-1]):
                total = apply("fma", (a[..., k, None], b[..., None, k, :], total), node.type)
            return total
        case nodes.Result():
            return operands[0][node.position]
    assert isinstance(node, nodes.Check), node
    value, ok, *details = operands
    if not ok.all():
        raise node.fault.error(
            value.flat[first := int(np.argmin(ok))].item(), first, *(each[()] for each in details)
        )
    return value


def _complex_product(node: Node, a: Any, b: Any) -> Any:
    total = np.zeros(node.shape, node.type.dtype)
    for k in range(a.shape[-1]):
        z, w = a[..., k, None], b[..., None, k, :]
        for x, u, v in ((z.real, w.real, w.imag), (z.imag, -w.imag, w.real)):
            total.real = apply("fma", (x, u, total.real), node.type.part)
            total.imag = apply("fma", (x, v, total.imag), node.type.part)
    return total


def indices_of(
    node: nodes.View | nodes.Update, shape: nodes.Shape, offsets: Sequence[Any]
) -> tuple[Any, ...]:
    own, moved = np.indices(shape, sparse=True), dict(zip(node.moved, offsets, strict=True))
    return tuple(
        start + moved.get(axis, 0) + (step * own[along] if step else 0)
        for axis, (start, step, along) in enumerate(node.window)
    )


def _call_function(node: nodes.Apply, operands: list[Any]) -> Any:
    b, result = builder.Builder(), np.zeros(node.size, node.type.dtype)
    if not node.size:
        return result.reshape(node.shape)
    target, *sources = (Buffer("x", each.type, (None,)) for each in (node, *node.operands))
    own = [b.query("global_id")]
    b.store(target, own, functions.apply(b, node.op, [b.load(source, own) for source in sources], node.type))
    arguments = [result, *(np.broadcast_to(operand, node.shape).flatten() for operand in operands)]
    program = Program("apply", (target, *sources), b.finish())
    launch_program(program, arguments, Geometry((node.size,), (256,)), devices.device("reference"))
    return result.reshape(node.shape)


def _scatter(node: nodes.Scatter, base: Any, value: Any, mask: Any, *index: Any) -> Any:
    landed: dict[Any, list[Any]] = {}
    for k in np.flatnonzero(mask):
        landed.setdefault(tuple(each[k] for each in index), []).append(value[k])
    for place, arrived in landed.items():
        if node.op in ("set", "put"):
            base[place] = arrived[-1]
        elif node.op == "add" and node.type.is_float:
            base[place] = ops.fsum(np.array([base[place], *arrived]), device="reference")
        else:
            op = {"add": "or", "max": "or", "min": "and"}[node.op] if node.type is BOOL else node.op
            for each in arrived:
                base[place] = apply(op, (base[place], each), node.type)
    return base


def _reduce(node: nodes.Reduce, lines: Any) -> Any:
    if node.op.startswith("arg"):
        return getattr(np, node.op)(lines, axis=-1)
    if node.op == "add" and not lines.shape[-1]:
        return 0
    level = np.full(
        (*node.shape, 1 << lines.shape[-1].bit_length()), identity(node.op, node.type), node.type.dtype
    )
    level[..., : lines.shape[-1]] = lines
    while level.shape[-1] > 1:
        level = apply(node.op, (level[..., ::2], level[..., 1::2]), node.type)
    return level[..., 0]


def _compound(node: nodes.Compound, operands: list[Any], values: Values) -> list[Any]:
    node = replace(
        node, results=tuple(form._replace(shape=_shape(form.shape, values)) for form in node.results)
    )
    match node:
        case nodes.Cond():
            return evaluate(node.then if operands[0] else node.otherwise, (), values)
        case nodes.Loop():
            count, *state = operands
            for turn in range(count):
                state = evaluate(node.body, (turn, *state), values)
            return state
        case nodes.While():
            go, *state = operands
            while go:
                go, *state = evaluate(node.body, state, values)
            return state
        case nodes.Custom():
            return operands[: len(node.results)]
        case nodes.Unfused():
            return _call(node, operands)
    assert isinstance(node, nodes.Sweep | nodes.Map)
    carries, turns = getattr(node, "carries", 0), range(len(operands[-1]))
    carry, ys = operands[:carries], [np.zeros(shape, type_.dtype) for type_, shape in node.results[carries:]]
    for turn in reversed(turns) if getattr(node, "reverse", False) else turns:
        outputs = evaluate(node.body, (*carry, *(x[turn] for x in operands[carries:])), values)
        carry = outputs[:carries]
        for stacked, y in zip(ys, outputs[carries:], strict=True):
            stacked[turn] = y
    return [*carry, *ys]


def _call(node: nodes.Unfused, operands: list[Any]) -> list[Any]:
    device, operands = devices.device("reference"), [operand.copy() for operand in operands]
    results = [operands[position] for position in node.overwrites]
    results += [np.zeros(shape, type_.dtype) for type_, shape in node.results[len(results) :]]
    for launch in SharedScratch(device).launches(
        lambda: lower(node, operands, results, device), [*operands, *results]
    ):
        submit(launch)
    return results
