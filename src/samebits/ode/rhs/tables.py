"""What a plan may assume of a model's arrays: the integers in its tables, and where its constants have zeros.

Float parameters and the forcing are never looked at. So a new value plans nothing again, a zero has a
derivative, and a system's bits do not depend on the others in its ensemble.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from samebits.ode.methods.method import Method
from samebits.ode.rhs.staging import HoistedSlices, StagedFunction
from samebits.runtime.array import is_array, view_of
from samebits.runtime.copying import to_host
from samebits.tape.jacobians.interpreter import Value
from samebits.tape.jacobians.patterns import Known, known_of, known_results


class ModelTables(NamedTuple):
    rhs: StagedFunction
    given: Sequence[Any]  # the values of its inputs

    @property
    def slices(self) -> HoistedSlices:
        return self.rhs.hoisted(tuple(range(self.rhs.fields)))

    def _read(self, params: Sequence[int], others: Sequence[int]) -> dict[int, Value]:
        views = {at: view_of(self.given[at], "") for at in (*params, *others) if is_array(self.given[at])}
        return {
            at: known_of(to_host(view))
            for at, view in views.items()
            if view.ndim and (view.dtype.kind in "biu" or at not in params)
        }

    def planned(self, method: Method) -> Method:
        """It is the same object until a table changes, so that its compiled loops are found again."""
        part = self.slices.of_call
        plan: Method | None = part.compiled.get(key := (method, self._key()))
        return plan or part.compiled.put(key, method.planned(part.tape, self._known))

    def _key(self) -> bytes:
        digest, (params, captured, _) = hashlib.sha256(), self.rhs.table_positions()
        for known in self._read(params, captured).values():
            digest.update(known.array.tobytes())
        return digest.digest()

    def _known(self) -> Sequence[Known]:
        """For each operand of the work of a call."""
        slices, (params, captured, constants) = self.slices, self.rhs.table_positions()
        read = self._read(params, [*captured, *constants])
        known: list[Known] = list(map(read.get, range(len(self.given))))
        for part in (slices.of_params, *slices.of_forcing):
            known += known_results(part.tape, part.operands(known))
        return slices.of_call.operands(known)
