"""A tape as text, and the kernels that it became."""

from __future__ import annotations

import os
from collections.abc import Container, Iterator, Mapping, Sequence

from samebits.ir.nodes import Const
from samebits.source import Span, printable
from samebits.tape.buffers.schedule import Choice, FusedKernel, Item, Repetition, Schedule, UnfusedKernels
from samebits.tape.buffers.templates import Instance
from samebits.tape.ir import nodes
from samebits.tape.ir.nodes import LEAVES, Node, Parameter, Tape
from samebits.tape.ir.symbolic import text_of


def describe(schedule: Schedule, counts: Mapping[int, int], unrolled: Mapping[Span, str]) -> str:
    """`unrolled` has each of Python's loops, with the reason if it was not kept."""
    printer = _Printer(schedule.stored, counts)
    loops = {span: f"unrolled, since {why}" if why else "kept" for span, why in unrolled.items()}
    loops |= {span: how for span, how in schedule.loops.items() if span}
    rows = sorted({(span.file, span.line): f"  {_line(span)}: {how}" for span, how in loops.items()}.items())
    return "\n".join(
        [
            *("tape", *printer.tape(schedule.tape, "  ")),
            *("kernels", *printer.items(schedule.items, "  ")),
            *(("loops", *(printable(row) for _, row in rows)) if rows else ()),
        ]
    )


def _line(span: Span) -> str:
    return f"{os.path.basename(span.file)}:{span.line}"


def _sharing(node: Node) -> str:
    if not isinstance(node, nodes.Nest):
        return ""
    team, parallel, _, is_private = node.sharing
    if is_private:
        return " by 1 thread a turn, with private arrays"
    return f" by {team} thread{'s' * (team > 1)}{' a turn' * bool(parallel)}"


def _threads(instance: Instance) -> str:
    if not (layout := instance.template.row_layout):
        return str(list(instance.extents))
    rows = f"{instance.rows} row{'s' * (instance.rows > 1)}"
    return f"{rows} of {instance.extents[-layout.axes]} by {layout.threads} threads a row"


class _Printer:
    def __init__(self, stored: Container[Node], counts: Mapping[int, int]) -> None:
        self._stored, self._counts = stored, counts
        self._numbers: dict[Node, int] = {}
        self._launched = 0

    def _name(self, node: Node) -> str:
        if isinstance(node, nodes.Constant):
            return f"{Const(node.type, node.bits).number}{list(node.shape) or ''}"
        return f"%{self._numbers.setdefault(node, len(self._numbers))}"

    def _names(self, listed: Sequence[Node]) -> str:
        return ", ".join(map(self._name, listed))

    def tape(self, tape: Tape, indent: str) -> Iterator[str]:
        for node in (*tape.inputs, *tape.nodes):
            if not isinstance(node, nodes.Constant):
                extents = ", ".join(text_of(extent, self._name) for extent in node.shape)
                form = "" if isinstance(node, nodes.Compound) else f": {node.type}[{extents}]"
                row = f"{indent}{self._name(node)}{form} = {self._operation(node)}"
                yield printable(f"{row}  # {_line(node.span)}" if node.span and node.operands else row)
                for inner in [node.work] if isinstance(node, nodes.Nest) else node.tapes():
                    yield from self.tape(inner, indent + "  ")
        yield f"{indent}give {self._names(tape.outputs)}"

    def _operation(self, node: Node) -> str:
        kind, operands = type(node).__name__.lower(), self._names(node.operands)
        match node:
            case nodes.Input():
                return f"input {node.name}".strip()
            case Parameter():
                return f"scalar {node.number}"
            case nodes.Apply():
                return f"{node.op} {operands}"
            case nodes.View() | nodes.Update():
                axes = (
                    f"{start}{step:+}*i{along}" if step else str(start) for start, step, along in node.window
                )
                return f"{kind} {operands} at [{', '.join(axes)}]"
            case nodes.Reduce():
                return f"reduce {node.op} {operands} over {list(node.axes)}"
            case nodes.Scatter():
                return f"scatter {node.op} {operands}"
            case nodes.PrimitiveCall():
                options = (f" {name}={value}" for name, value in vars(node.primitive.described).items())
                return f"call {node.name} {operands}{''.join(options)}"
            case nodes.KernelCall():
                return f"call {node.name} {operands}"
            case nodes.Result():
                return f"result {node.position} of {operands}"
        return f"{kind} {operands}".strip()

    def items(self, items: Sequence[Item], indent: str) -> Iterator[str]:
        for item in items:
            if isinstance(item, Choice):
                for word, side in (("if", item.then), ("else", item.otherwise)):
                    yield indent + word
                    yield from self.items(side, indent + "  ")
            elif isinstance(item, Repetition):
                yield indent + (f"{item.turns} times" if isinstance(item.turns, int) else "while")
                yield from self.items(item.body, indent + "  ")
            elif count := self._counts[id(item)]:
                numbers = f"{self._launched + 1}" + (f"-{self._launched + count}" if count > 1 else "")
                self._launched += count
                if isinstance(item, UnfusedKernels):
                    work = f"{printable(item.node.name)}{_sharing(item.node)} for {self._name(item.node)}"
                    written = item.writer.made if item.writer else ()
                    work += f", making {self._names(written)}" if written else ""
                    work += self._fused_into([item.node, *written]) if item.ends else ""
                elif isinstance(item, FusedKernel) and item.is_copy:
                    work = f"copy for {self._names(item.made)} over {list(item.instance.extents)}"
                else:
                    made = item.made if isinstance(item, FusedKernel) else [item.node]
                    work = f"{self._names(made)} over {_threads(item.instance)}{self._fused_into(made)}"
                yield f"{indent}{numbers}: {work}"

    def _fused_into(self, made: Sequence[Node]) -> str:
        found: set[Node] = set()
        waiting = [operand for node in made for operand in node.operands]
        while waiting:
            node = waiting.pop()
            if (
                node not in found
                and node not in self._stored
                and not isinstance(node, (*LEAVES, nodes.Compound))
            ):
                found.add(node)
                waiting += node.operands
        return f", with {self._names(sorted(found, key=self._numbers.__getitem__))}" if found else ""
