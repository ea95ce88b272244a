"""Outlining: cut a long body into regions, each of which the emitter makes a function.

Needs: threads placed.

LLVM's time is quadratic in the size of a function, in a dozen of its passes. With regions of a bounded size,
it is linear in the size of the kernel. Values that cross from one function to another pass through memory.
"""

from __future__ import annotations

from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Label, Space, Statement, Value
from samebits.passes.core.lowered import introduced

Shareable = Value | Label | Buffer

# In operations of arithmetic. Memory and control flow count for more, since they are what LLVM relates.
LONGEST_WHOLE = 6000
LONGEST_REGION = 2000
_HEAVY = 5


class Regions:
    """The body's own function keeps what is in no region. Regions do not nest."""

    def __init__(self, body: Body) -> None:
        self.lengths: dict[Statement, int] = {}  # of the region that starts at a statement
        self.shared: set[Shareable] = set()  # whatever must outlive a call, or pass between functions
        self._sizes: dict[Statement, int] = {}
        self._homes: dict[Shareable, Statement | None] = {}
        if self._measure(body) > LONGEST_WHOLE:
            self._cut(body)

    def _measure(self, body: Body) -> int:
        for statement in body:
            own = 1 if isinstance(statement, nodes.Definition | nodes.Jump) else _HEAVY
            self._sizes[statement] = own + sum(map(self._measure, statement.bodies()))
        return sum(map(self._sizes.__getitem__, body))

    def _cut(self, body: Body) -> None:
        gathered: Body = []
        size = 0
        for statement in body:
            stays = self._sizes[statement] > LONGEST_REGION or statement is body[-1]
            if stays or size + self._sizes[statement] > LONGEST_REGION:
                self._close(gathered, size)
                gathered, size = [], 0
            if stays:
                self._note(statement, None)
                for inner in statement.bodies():
                    self._cut(inner)
            else:
                gathered.append(statement)
                size += self._sizes[statement]

    def _close(self, statements: Body, size: int) -> None:
        is_worth_a_call = size > LONGEST_REGION // 10
        if is_worth_a_call:
            self.lengths[statements[0]] = len(statements)
        for statement in nodes.walk(statements):
            self._note(statement, statements[0] if is_worth_a_call else None)

    def _note(self, statement: Statement, region: Statement | None) -> None:
        touched: list[Shareable] = [*statement.operands()]
        match statement:
            case nodes.Construct(label=label) | nodes.Jump(target=label):
                self._homes.setdefault(label, region)
                touched.append(label)
            case nodes.Access(buffer=buffer) | nodes.Declare(buffer=buffer):
                if buffer.space is not Space.GLOBAL:
                    # Unless a region declares it, its contents may have to last until the region's next call.
                    self._homes.setdefault(buffer, region if isinstance(statement, nodes.Declare) else None)
                    touched.append(buffer)
        self._homes.update(dict.fromkeys(introduced(statement), region))
        self.shared.update(each for each in touched if self._homes.get(each, region) is not region)
