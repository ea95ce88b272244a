"""An array of a thread's values is a NumPy array of objects, so that NumPy does the indexing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from samebits.frontend.semantics.emitter import Emitter
from samebits.ir.nodes import Const, Value
from samebits.ir.ops import identity
from samebits.tape.ir.primitive import Shape

Elements = np.ndarray[Any, Any]


def shaped(values: Sequence[Any], shape: Shape) -> Elements:
    return np.array(values, object).reshape(shape)


def each(function: Callable[..., Any], *operands: Any) -> Elements:
    """The operands broadcast."""
    return np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), object)


def tree(emit: Emitter, op: str, terms: Sequence[Value]) -> Value:
    """By adjacent pairs. As in `sb.ops`, a lone term meets the identity, which makes a NaN canonical."""
    if len(terms) == 1:
        terms = [*terms, Const.of(terms[0].type, identity(op, terms[0].type))]
    while len(terms) > 1:
        terms = [reduce(partial(emit.op, op), terms[k : k + 2]) for k in range(0, len(terms), 2)]
    return terms[0]
