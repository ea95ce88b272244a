"""A program as text. Two programs with equal text compile to the same code."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import fields

from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Const, Label, Program, Statement, Value


def print_program(program: Program) -> str:
    return "\n".join(_ProgramPrinter().program(program)) + "\n"


class _ProgramPrinter:
    def __init__(self) -> None:
        self._numbers: dict[Value | Buffer | Label, int] = {}

    def program(self, program: Program) -> Iterator[str]:
        parameters = ", ".join(self._declare(parameter) for parameter in program.parameters)
        yield (
            f"kernel {program.name!r}({parameters}) "
            f"rank={program.rank} group_size={program.group_size} bounds={program.bounds}"
        )
        buffers = (access.buffer for access in nodes.find(program.body, nodes.Access))
        for buffer in dict.fromkeys(buffers):
            if buffer.space is nodes.Space.SHARED:
                yield f"  shared {self._declare(buffer)}"
        yield from self._body(program.body, "  ")

    def _name(self, item: Value | Buffer | Label) -> str:
        if isinstance(item, Const):
            is_nan = item.number != item.number
            return f"{item.type}({f'bits {item.bits:#x}' if is_nan else item.number})"
        number = self._numbers.setdefault(item, len(self._numbers))
        if isinstance(item, Label):
            return f"^{number}"
        hint = f"{item.name}." if item.name.isidentifier() else ""
        return f"{'@' if isinstance(item, Buffer) else '%'}{hint}{number}"

    def _declare(self, item: Value | Buffer) -> str:
        text = f"{self._name(item)}: {item.type}"
        if isinstance(item, Buffer):
            text += f"[{', '.join('?' if extent is None else str(extent) for extent in item.shape)}]"
        return text

    def _names(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self._name, values))

    def _body(self, body: Body, indent: str) -> Iterator[str]:
        for statement in body:
            results = ", ".join(map(self._declare, statement.results()))
            yield f"{indent}{results}{' = ' if results else ''}{self._describe(statement)}".rstrip()
            for position, inner in enumerate(statement.bodies()):
                if position:
                    yield f"{indent}else"
                yield from self._body(inner, indent + "  ")

    def _describe(self, statement: Statement) -> str:
        match statement:
            case nodes.Apply(op=op, args=args):
                return f"{op} {self._names(args)}"
            case nodes.Query(name=name, axis=axis):
                return f"{name} {axis}"
            case nodes.Load():
                return f"load {self._element(statement)}{' inside' * statement.is_inside}"
            case nodes.Store(value=value):
                return f"store {self._element(statement)} {self._name(value)}"
            case nodes.Atomic(op=op, args=args):
                return f"atomic_{op} {self._element(statement)} {self._names(args)}"
            case nodes.Assert(condition=condition, message=message, args=args):
                return f"assert {self._name(condition)} {message!r} {self._names(args)}"
            case nodes.Declare(buffer=buffer):
                return f"local {self._declare(buffer)}{' blank' * statement.is_blank}"
            case nodes.If(label=label, condition=condition, expected=expected):
                return f"{self._name(label)} if {'expected ' if expected else ''}{self._name(condition)}"
            case nodes.Block(label=label):
                return f"{self._name(label)} block"
            case nodes.Loop(label=label, head=head, initial=initial):
                pairs = zip(head.values, initial, strict=True)
                carried = ", ".join(f"{self._declare(value)} = {self._name(start)}" for value, start in pairs)
                return f"{self._name(label)} loop {self._name(head)}({carried})"
            case nodes.Jump(target=target, values=values):
                return f"jump {self._name(target)}({self._names(values)})"
        parts = (getattr(statement, f.name) for f in fields(statement) if f.name not in ("span", "result"))
        return " ".join([type(statement).__name__.lower(), *map(self._field, parts)])

    def _element(self, access: nodes.Access) -> str:
        return f"{self._name(access.buffer)}[{self._names(access.index)}]"

    def _field(self, part: object) -> str:
        if isinstance(part, Value | Buffer):
            return self._name(part)
        if isinstance(part, tuple):
            return f"({', '.join(map(self._field, part))})"
        return part.name.lower() if isinstance(part, nodes.Scope) else repr(part)
