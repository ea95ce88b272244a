"""The tracer's builder. It adds NumPy's customs for complex numbers, and checks that hold under a flag."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from samebits.ir.types import BOOL, Type
from samebits.source import caller_span
from samebits.tape.ir.complexes import PartsBuilder, only_real
from samebits.tape.ir.nodes import Constant, Node

# The user's own conversions. Any other that dropped the imaginary part would hide a rule's wrong result.
_DISCARDING = "setitem", np.astype, np.array, np.asarray


class ComplexBuilder(PartsBuilder):
    called: object = None  # the function that the user called, while its rule runs
    _assumed: Node | None = None

    @contextmanager
    def assuming(self, flag: Node) -> Iterator[None]:
        """For work whose result is used only if the flag holds, and which must not fault otherwise."""
        outer = self._assumed
        self._assumed = self.op("and", outer, flag) if outer else flag
        try:
            yield
        finally:
            self._assumed = outer

    def _converted(self, x: Node, type_: Type) -> Node:
        if not type_.is_complex and type_ is not BOOL:
            if not any(self.called is each for each in _DISCARDING):
                raise only_real()
            where, message = caller_span(), "casting complex values to real discards the imaginary part"
            warnings.warn_explicit(message, np.exceptions.ComplexWarning, where.file, where.line)
        return super()._converted(x, type_)

    def check(self, value: Node, ok: Node, complaint: Any, *details: Node) -> Node:
        if self._assumed and not isinstance(complaint, int) and not (isinstance(ok, Constant) and ok.bits):
            ok = self.op("or", ok, self.op("not", self._assumed))
        return super().check(value, ok, complaint, *details)

    def reduce(self, op: str, x: Node, axes: Sequence[int]) -> Node:
        if not x.type.is_complex or op != "mul":
            return super().reduce(op, x, axes)
        from samebits.tape.primitives.folds import Fold  # which most programs never need

        return self.primitive(Fold("prod", tuple(axis - len(x.shape) for axis in axes), x.type, "tree"), x)[0]
