"""64-bit atomics on hardware that has only those of 32 bits. No thread ever spins for another.

Needs: threads placed, and dead code removed, so that an atomic has a result only if that is used.

An add or a bitwise op whose old value is not used is *split*, since the halves end up right in any order:

    atomic_add(a, i, v)     =>      old = atomic_add(low half of a[i], low(v))
                                    atomic_add(high half of a[i], high(v) + carry(old + low(v)))

Any other is *serialised*. A block's threads take turns between barriers, at which `lockstep.py` then makes
the others wait too. For global memory that is right only if one block runs at a time.

    atomic_max(a, i, v)     =>      while True:
                                        barrier()
                                        if max(a[i], v) == a[i]: break
                                        owners[hash(i)] = local_id
                                        barrier()
                                        if owners[hash(i)] == local_id: a[i] = v; break
"""

from __future__ import annotations

from typing import TypeGuard

from samebits.ir import nodes
from samebits.ir.builder import SsaVariable
from samebits.ir.nodes import Body, Const, Scope, Space, Statement, Value
from samebits.ir.types import I64, U32, U64
from samebits.passes.core.lowered import HalfAtomic
from samebits.passes.core.rewriter import Rewriter
from samebits.passes.core.stages import Scratch

_OWNER_BITS = 10
_GOLDEN_RATIO = 0x9E3779B9


def is_wide(statement: Statement) -> TypeGuard[nodes.Atomic]:
    return isinstance(statement, nodes.Atomic) and statement.buffer.type.bits == 64


def must_serialize(statement: Statement) -> TypeGuard[nodes.Atomic]:
    if not is_wide(statement) or (isinstance(statement.buffer, Scratch) and statement.buffer.may_tear):
        return False
    return statement.result is not None or statement.op not in ("add", "sub", "and", "or", "xor")


def must_run_alone(body: Body) -> bool:
    return any(must_serialize(s) and s.buffer.space is Space.GLOBAL for s in nodes.walk(body))


def serialize_wide_atomics(body: Body) -> Body:
    return _Serializing().rewrite(body)


def split_wide_atomics(body: Body) -> Body:
    """Of those that need not be serialised. They must be in global memory."""
    return _Splitting().rewrite(body)


class _Serializing(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self._owners = Scratch("owners", U32, (1 << _OWNER_BITS,), Space.SHARED)

    def statement(self, statement: Statement) -> None:
        if not must_serialize(statement):
            self.copy(statement)
            return
        b, buffer, index, found = self.b, statement.buffer, self.values(statement.index), SsaVariable()
        thread, place = b.cast(b.query("local_id"), U32), [self._hash(index)]
        with b.loop() as done:
            b.add(nodes.Barrier(Scope.GROUP))
            b.write(found, old := b.load(buffer, index))
            new = self._updated(statement.op, old, self.values(statement.args))
            with b.when(b.op("eq", b.bitcast(new, U64), b.bitcast(old, U64))):
                b.jump(done)
            b.atomic("exchange", self._owners, place, thread)
            b.add(nodes.Barrier(Scope.GROUP))
            with b.when(b.op("eq", b.load(self._owners, place), thread)):
                b.store(buffer, index, new)
                b.jump(done)
        b.add(nodes.Barrier(Scope.GROUP))
        self.bound.update(dict.fromkeys(statement.results(), b.read(found)))

    def _hash(self, index: tuple[Value, ...]) -> Value:
        b = self.b
        mixed: Value = Const.of(U32, 0)
        for position in index:
            mixed = b.op("mul", b.op("add", mixed, b.cast(position, U32)), _GOLDEN_RATIO)
        return b.cast(b.op("shr", mixed, U32.bits - _OWNER_BITS), I64)

    def _updated(self, op: str, old: Value, args: tuple[Value, ...]) -> Value:
        b = self.b
        match op:
            case "load":
                return old
            case "exchange":
                return args[0]
            case "cas":
                return b.op("select", b.op("eq", old, args[0]), args[1], old)
        new = b.op(op, old, args[0])
        return b.apply("canonical", (new,), new.type) if new.type.is_float else new


class _Splitting(Rewriter):
    def statement(self, statement: Statement) -> None:
        if not is_wide(statement):
            self.copy(statement)
            return
        b, op, args = self.b, statement.op, self.values(statement.args)

        def update(half: int, *operands: Value) -> Value:
            old = Value(U32)
            b.add(HalfAtomic(statement.buffer, self.values(statement.index), op, operands, old, half))
            return old

        if op == "sub":
            op, args = "add", (b.op("neg", args[0]),)
        lows = [b.cast(arg, U32) for arg in args]
        old = b.cast(old_low := update(0, *lows), U64)
        if op not in ("load", "exchange", "cas"):  # see `Scratch.may_tear`
            high = b.cast(b.op("shr", args[0], 32), U32)
            if op == "add":
                high = b.op("add", high, b.cast(b.op("lt", b.op("add", old_low, lows[0]), old_low), U32))
            old_high = b.variable(Const.of(U32, 0))
            changes = b.op("ne", high, -1 if op == "and" else 0)
            with b.when(Const.of(changes.type, True) if statement.result else changes):
                b.write(old_high, update(1, high))
            old = b.op("or", b.op("shl", b.cast(b.read(old_high), U64), 32), old)
        self.bound.update(dict.fromkeys(statement.results(), b.cast(old, statement.buffer.type)))
