"""Analysis: cut a long body into pieces, each of which becomes a function.

LLVM's time is quadratic in the size of a function, in a dozen of its passes. With pieces of a bounded size,
it is linear in the size of the kernel.
"""

from __future__ import annotations

from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Label, Space, Statement, Value
from samebits.passes.core.lowered import introduced

Shareable = Value | Label | Buffer

# In operations of arithmetic. Memory and control flow count for more, since they are what LLVM relates.
LONGEST_WHOLE = 6000
LONGEST_PIECE = 2000
_HEAVY = 5


class Pieces:
    """The body's own function keeps what is in no piece. Pieces do not nest."""

    def __init__(self, body: Body) -> None:
        self.lengths: dict[Statement, int] = {}  # of the piece that starts at a statement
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
            stays = self._sizes[statement] > LONGEST_PIECE or statement is body[-1]
            if stays or size + self._sizes[statement] > LONGEST_PIECE:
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
        is_worth_a_call = size > LONGEST_PIECE // 10
        if is_worth_a_call:
            self.lengths[statements[0]] = len(statements)
        for statement in nodes.walk(statements):
            self._note(statement, statements[0] if is_worth_a_call else None)

    def _note(self, statement: Statement, piece: Statement | None) -> None:
        touched: list[Shareable] = [*statement.operands()]
        match statement:
            case nodes.Construct(label=label) | nodes.Jump(target=label):
                self._homes.setdefault(label, piece)
                touched.append(label)
            case nodes.Access(buffer=buffer) | nodes.Declare(buffer=buffer):
                if buffer.space is not Space.GLOBAL:
                    # Unless a piece declares it, its contents may have to last until the piece's next call.
                    self._homes.setdefault(buffer, piece if isinstance(statement, nodes.Declare) else None)
                    touched.append(buffer)
        self._homes.update(dict.fromkeys(introduced(statement), piece))
        self.shared.update(each for each in touched if self._homes.get(each, piece) is not piece)
