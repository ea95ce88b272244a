"""A key for a few numbers and small arrays, by which a solve finds what an earlier one worked out."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

_MOST_ITEMS, _MOST_BYTES = 1024, 1 << 16


def spelling(values: Iterable[Any], *, is_inner: bool = False) -> Hashable:
    """Equal only for equal types and bits. None if a value is large, or of any other kind."""
    key: list[Any] = []
    for value in values:
        kind = type(value)
        if value is None or kind is int:
            key.append(value)
        elif kind is float:
            key.append(value.hex())
        elif (kind is tuple or kind is list) and not is_inner:
            if len(value) > _MOST_ITEMS or (items := spelling(value, is_inner=True)) is None:
                return None
            key.append(items)
        elif kind is bool:
            key.append(str(value))
        elif (kind is np.ndarray or isinstance(value, np.number)) and value.dtype.kind in "biufc":
            if value.nbytes > _MOST_BYTES:
                return None
            key.append((kind, value.dtype, value.shape, value.tobytes()))
        else:
            return None
    return tuple(key)
