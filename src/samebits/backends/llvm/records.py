"""Move short records, such as the rows of an (n, 3) array, as whole vectors, and shuffle their fields."""

from __future__ import annotations

from collections.abc import Sequence

from samebits.backends.llvm.code import Pointer, Reg
from samebits.backends.llvm.machine import Lanes, Machine
from samebits.backends.llvm.memory import Memory
from samebits.ir import nodes
from samebits.ir.nodes import Body
from samebits.passes.records import field_of, whole_record_stores


class Records:
    """For accesses in which all lanes take part. LLVM merges those of neighbouring fields."""

    def __init__(self, machine: Machine, memory: Memory, body: Body) -> None:
        self._machine, self._code, self._memory = machine, machine.code, memory
        self._firsts = whole_record_stores(body, machine.fields)
        self._written: Reg | None = None  # the records as the last store left them

    def load(self, load: nodes.Load, index: Sequence[Lanes]) -> Lanes | None:
        field = field_of(load, self._machine.fields)
        if field is None or not (start := self._memory.start_of_records(load.buffer, index)):
            return None
        records = self._read(load, start)
        return Lanes(
            self._code.shuffle(records, range(field, records.width, self._machine.fields[load.buffer])), None
        )

    def store(self, store: nodes.Store, index: Sequence[Lanes], value: Lanes) -> bool:
        """Whether it could be done."""
        if store not in self._firsts or not (start := self._memory.start_of_records(store.buffer, index)):
            return False
        code, fields = self._code, self._machine.fields[store.buffer]
        old = self._read(store, start) if self._firsts[store] is store else self._written
        assert old
        field, places = field_of(store, self._machine.fields), range(old.width)
        spread = code.shuffle(value.vector(code, self._machine.lanes), [n // fields for n in places])
        self._written = code.shuffle(old, [n + old.width * (n % fields == field) for n in places], spread)
        code.store(start, self._written)
        return True

    def _read(self, access: nodes.Access, start: Pointer) -> Reg:
        return self._code.load(
            start, access.buffer.type, self._machine.fields[access.buffer] * self._machine.lanes
        )
