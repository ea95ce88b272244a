"""Copy tapes: inline one, keep some of its outputs, or split it by what its work depends on."""

from __future__ import annotations

from collections.abc import Sequence

from samebits.tape.ir import nodes, symbolic
from samebits.tape.ir.builder import Builder
from samebits.tape.ir.integers import integer_of
from samebits.tape.ir.nodes import Node, Shape, Tape


class Copier:
    """Writes nodes again through a builder. A node that it has not copied stands for itself."""

    def __init__(self, builder: Builder) -> None:
        self.b = builder
        self.copies: dict[Node, Node] = {}
        self.results: dict[Node, Sequence[Node]] = {}

    def get(self, node: Node) -> Node:
        return self.copies.get(node, node)

    def shape(self, shape: Shape) -> Shape:
        if symbolic.is_static(shape):
            return shape
        return tuple(symbolic.substituted(each, lambda node: integer_of(self.get(node))) for each in shape)

    def inputs(self, given: Sequence[Node]) -> list[Node]:
        return [self.b.input(node.type, self.shape(node.shape), getattr(node, "name", "")) for node in given]

    def inline(self, tape: Tape, arguments: Sequence[Node]) -> list[Node]:
        self.copies.update(zip(tape.inputs, arguments, strict=True))
        self.run(tape.nodes)
        return [self.get(output) for output in tape.outputs]

    def run(self, listed: Sequence[Node]) -> None:
        span = self.b.span
        for node in listed:
            self.b.span = node.span
            operands = [self.get(operand) for operand in node.operands]
            if isinstance(node, nodes.Compound):
                self.results[node] = self.compound(node, operands)
            elif isinstance(node, nodes.Result):
                self.copies[node] = self.results[node.operands[0]][node.position]
            else:
                self.copies[node] = self.simple(node, operands)
        self.b.span = span

    def tape(self, tape: Tape) -> Tape:
        with self.b.nested():
            return self.b.finish(self.inline(tape, self.inputs(tape.inputs)))

    def simple(self, node: Node, operands: list[Node]) -> Node:
        b, shape = self.b, self.shape(node.shape)
        match node:
            case nodes.Apply():
                return b.apply(node.op, operands, node.type)
            case nodes.View():
                offsets = dict(zip(node.moved, operands[1:], strict=True))
                return b.view(operands[0], node.window, shape, offsets)
            case nodes.Update():
                offsets = dict(zip(node.moved, operands[2:], strict=True))
                return b.update(operands[0], node.window, operands[1].shape, operands[1], offsets)
            case nodes.Constant():
                return b.make(type(node), node.type, shape, (), node.bits)
            case nodes.Capacity():
                return b.make(nodes.Capacity, node.type, (), (), node.number, node.guess)
            case nodes.Stale():
                return b.make(nodes.Stale, node.type, shape, tuple(operands))
            case nodes.Bounded():
                return b.bounded(operands[0], *map(integer_of, operands[1:]))
            case nodes.Iota():
                return b.iota(shape[0])
            case nodes.Reshape():
                return b.reshape(operands[0], shape)
            case nodes.Gather():
                return b.gather(operands[0], operands[1:])
            case nodes.Scatter():
                return b.scatter(operands[0], operands[3:], operands[1], node.op, operands[2])
            case nodes.Reduce():
                return b.reduce(node.op, operands[0], node.axes)
            case nodes.MatMul():
                return b.matmul(*operands)
        assert isinstance(node, nodes.Check), node
        return b.check(operands[0], operands[1], node.complaint, *operands[2:])

    def compound(self, node: nodes.Compound, operands: list[Node]) -> Sequence[Node]:
        b = self.b
        match node:
            case nodes.Cond():
                return b.cond(operands[0], self.tape(node.then), self.tape(node.otherwise))
            case nodes.Loop():
                return b.loop(operands[0], self.tape(node.body), operands[1:])
            case nodes.While():
                return b.while_loop(operands[0], self.tape(node.body), operands[1:])
            case nodes.Sweep(carries=carries):
                return b.sweep(self.tape(node.body), operands[:carries], operands[carries:], node.reverse)
            case nodes.Map():
                return b.map(self.tape(node.body), operands)
            case nodes.Custom():
                count = len((pullback := self.tape(node.pullback)).inputs)
                return b.custom(operands[:count], operands[count:], pullback)
            case nodes.PrimitiveCall():
                return b.primitive(node.primitive, *operands)
            case nodes.Nest():
                forms = [form._replace(shape=self.shape(form.shape)) for form in node.results]
                return b.compound(nodes.Nest, operands, forms, node.work, node.parameters, node.sharing)
        assert isinstance(node, nodes.KernelCall), node
        return b.launch(node.launch, operands)


def inputs_like(builder: Builder, given: Sequence[Node]) -> list[Node]:
    return Copier(builder).inputs(given)


def inline(builder: Builder, tape: Tape, arguments: Sequence[Node]) -> list[Node]:
    """Write a tape's work on these arguments, and give its outputs."""
    return Copier(builder).inline(tape, arguments)


def keep_outputs(tape: Tape, positions: Sequence[int]) -> Tape:
    """Only the work, and the checks, that these outputs depend on, and the checks that no output does."""
    outputs = tuple(tape.outputs[position] for position in positions)
    of_any = nodes.needed_by(tape.outputs, tape.nodes)
    needed = nodes.needed_by([*outputs, *(node for node in tape.nodes if node not in of_any)], tape.nodes)
    return Tape(tape.inputs, [node for node in tape.nodes if node in needed], outputs, tape.captured)


def split(tape: Tape, early: Sequence[int]) -> tuple[Tape, Tape]:
    """The work that needs only the inputs at the positions `early`, and the rest.

    The first tape takes those inputs. The second takes all of `tape`'s, and then the first one's outputs.
    Views, shifts and constants cost less to repeat than to store, so the second does them itself. It also
    repeats what has a run-time length, which no input can have.
    """
    ready = {tape.inputs[position] for position in early}
    free = set(ready)  # nodes that the second tape can have for next to nothing
    of_positions: set[Node] = set()  # integers and masks that depend on no input
    for node in tape.nodes:
        if ready.issuperset(node.uses()):
            ready.add(node)
            if isinstance(node, nodes.Constant | nodes.Iota) or (
                isinstance(node, nodes.Apply | nodes.View | nodes.Bounded)
                and not node.type.is_float
                and of_positions.issuperset(node.operands)
            ):
                of_positions.add(node)
            is_shift = isinstance(node, nodes.Gather) and of_positions.issuperset(node.operands[1:])
            if node in of_positions or is_shift or isinstance(node, nodes.View | nodes.Reshape):
                free.add(node)
            elif node.lengths or isinstance(node, nodes.Capacity):
                free.update((node, *node.operands) if isinstance(node, nodes.Result) else (node,))
    wanted = set(tape.outputs)
    late: list[Node] = []
    for node in reversed(tape.nodes):
        if node not in ready or (node in free and node in wanted):
            late.append(node)
            wanted.update(node.uses())
    handed = [node for node in tape.nodes if node in wanted and node in ready and node not in free]

    first = Copier(Builder())
    given = [tape.inputs[position] for position in early]
    before = Tape(tuple(given), [node for node in tape.nodes if node in ready], tuple(handed))
    second = Copier(Builder())
    after = Tape((*tape.inputs, *handed), late[::-1], tape.outputs)
    return _alone(first, before), _alone(second, after)


def _alone(copier: Copier, tape: Tape) -> Tape:
    return copier.b.finish(copier.inline(tape, inputs_like(copier.b, tape.inputs)))
