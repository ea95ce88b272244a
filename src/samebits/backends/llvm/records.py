"""Move short records, such as the rows of an (n, 3) array, as whole vectors, and shuffle their fields."""

from __future__ import annotations

from collections.abc import Sequence

from samebits.backends.llvm.code import Reg
from samebits.backends.llvm.machine import Lanes, Machine
from samebits.backends.llvm.memory import MemoryEmitter
from samebits.ir import nodes
from samebits.ir.nodes import Body
from samebits.passes.analysis.records import field_of, whole_record_stores


class Records:
    """For accesses in which all lanes take part. LLVM merges those of neighbouring fields."""

    def __init__(self, machine: Machine, memory: MemoryEmitter, body: Body) -> None:
        self._machine, self._code, self._memory = machine, machine.code, memory
        self._stores = whole_record_stores(body) if machine.has_vector_registers else {}
        self._written: Reg | None = None  # the records as the last store left them

    def load(self, load: nodes.Load, index: Sequence[Lanes]) -> Lanes | None:
        if (field := field_of(load, self._machine.fields)) is None:
            return None
        fields = self._machine.fields[load.buffer]
        if not (start := self._memory.start_of_records(load.buffer, index, field, fields)):
            return None
        records = self._code.load(start, load.buffer.type, fields * self._machine.lanes)
        return Lanes(self._code.shuffle(records, range(field, records.width, fields)), None)

    def store(self, store: nodes.Store, index: Sequence[Lanes], value: Lanes) -> bool:
        """Whether it could be done."""
        if store not in self._stores:
            return False
        code, lanes, (field, fields, is_first) = self._code, self._machine.lanes, self._stores[store]
        if not (start := self._memory.start_of_records(store.buffer, index, field, fields)):
            return False
        old = code.load(start, store.buffer.type, fields * lanes) if is_first else self._written
        assert old
        places = range(old.width)
        spread = code.shuffle(value.vector(code, lanes), [n // fields for n in places])
        self._written = code.shuffle(old, [n + old.width * (n % fields == field) for n in places], spread)
        code.store(start, self._written)
        return True
