"""Check that IR is well formed. A failure here is a bug in samebits, never in the user's kernel."""

from __future__ import annotations

from math import prod

from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Const, Label, Program, Scope, Space, Statement, Value
from samebits.ir.ops import COMBINERS, OPS
from samebits.ir.tiles import TOTAL_OF
from samebits.ir.types import BOOL, F64, I64, U32, U64


def check_structure(program: Program) -> None:
    _Checker(program).body(program.body)


def _require(holds: object, statement: Statement, what: str) -> None:
    if not holds:
        place = f"{type(statement).__name__} at {statement.span}"
        raise AssertionError(f"samebits built malformed IR, which is a bug in samebits: {what} in {place}")


class _Checker:
    def __init__(self, program: Program) -> None:
        self._visible: set[Value | Buffer] = set(program.parameters)
        self._defined: set[Value] = set()
        self._reached: dict[Label, bool] = {}

    def body(self, body: Body, head: Label | None = None) -> None:
        introduced: list[Value | Buffer] = list(head.values) if head else []
        self._visible.update(introduced)
        goes_on = True
        for statement in body:
            _require(goes_on, statement, "unreachable code")
            for operand in statement.operands():
                _require(isinstance(operand, Const) or operand in self._visible, statement, "an unseen value")
            goes_on = self._control(statement, head)
            _require(self._is_well_typed(statement), statement, "wrong types")
            results = statement.results()
            _require(self._defined.isdisjoint(results), statement, "a second definition")
            self._defined.update(results)
            new = [statement.buffer] if isinstance(statement, nodes.Declare) else results
            introduced += (each for each in new if each not in self._visible)  # a buffer may be declared anew
            self._visible.update(new)
        _require(not goes_on, body[-1] if body else Statement(), "a body that falls off its end")
        self._visible.difference_update(introduced)

    def _control(self, statement: Statement, head: Label | None) -> bool:
        """Check nested bodies and jumps, and say whether the next statement can be reached."""
        if isinstance(statement, nodes.Construct):
            self._reached[statement.label] = False
            for inner in statement.bodies():
                self.body(inner, statement.head if isinstance(statement, nodes.Loop) else None)
            return self._reached.pop(statement.label)
        if isinstance(statement, nodes.Jump) and statement.target is not head:
            _require(statement.target in self._reached, statement, "a label that does not enclose it")
            self._reached[statement.target] = True
        return not isinstance(statement, nodes.Jump | nodes.Return)

    def _is_well_typed(self, statement: Statement) -> bool:
        types = [operand.type for operand in statement.operands()]
        match statement:
            case nodes.Apply(op=op, result=result) if op in OPS:
                return OPS[op].accepts(types, result.type)
            case nodes.Access():
                return self._is_valid_access(statement)
            case nodes.Collective():
                return _is_valid_collective(statement)
            case nodes.MultiplyTile(totals=totals, a=a, b=b, subtracts=subtracts):
                return (
                    all(map(self._is_valid_access, statement.reads()))
                    and a.buffer.space is b.buffer.space is Space.GLOBAL
                    and a.buffer.type is b.buffer.type
                    and (totals.space, totals.type) == (Space.LOCAL, TOTAL_OF.get(a.buffer.type))
                    and prod(totals.fixed_shape) == prod(statement.tile.totals)
                    and (totals.type is F64 or not subtracts)
                )
            case nodes.If():
                return types == [BOOL]
            case nodes.Assert(args=args):
                return types == [BOOL] + [I64] * len(args) and len(args) <= nodes.MAX_FAULT_OPERANDS
            case nodes.Loop(head=label) | nodes.Jump(target=label):
                return types == [value.type for value in label.values]
        return True

    def _is_valid_access(self, access: nodes.Access) -> bool:
        buffer = access.buffer
        elements = access.operands()[len(access.index) :] + access.results()
        if isinstance(access, nodes.Atomic) and (
            len(access.args) != nodes.ATOMICS[access.op]
            or buffer.type.bits < 32
            or buffer.space is Space.LOCAL
        ):
            return False
        return (
            (buffer.space is Space.SHARED or buffer in self._visible)
            and [position.type for position in access.index] == [I64] * len(buffer.shape)
            and all(element.type is access.moved_type for element in elements)
        )


def _is_valid_collective(collective: nodes.Collective) -> bool:
    types, result = [arg.type for arg in collective.args], collective.result.type
    if collective.kind == "ballot":
        return collective.scope is Scope.SUBGROUP and types == [BOOL] and result in (U32, U64)
    if collective.kind in ("shuffle", "shuffle_xor"):  # that, and a wide ballot, come from a pass
        return collective.scope is Scope.SUBGROUP and types == [result, I64]
    if collective.kind in ("reduce", "scan", "exclusive_scan"):
        return collective.combiner in COMBINERS and OPS[collective.combiner].accepts(types * 2, result)
    return types == [result]  # a kind that a pass added
