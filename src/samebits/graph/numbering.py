"""From labels to positions in their sorted list."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from samebits.graph.adjacency import launch_on_host, stretches_for
from samebits.graph.kernels import preparing
from samebits.runtime.views import View

# A table with a slot for each possible label may have this many slots for each label that is given.
_SLOTS_PER_LABEL = 4
_GROUPS = 256


def number_labels(columns: Sequence[View]) -> tuple[View, list[View]]:
    """The distinct labels, sorted, and each column of integers or strings as positions among them."""
    filled = [column for column in columns if len(column)]
    if not filled:
        return np.empty(0, np.int64), [np.empty(0, np.int32) for _ in columns]
    if filled[0].dtype == object:
        return _number_texts(columns)
    low, high = min(int(column.min()) for column in filled), max(int(column.max()) for column in filled)
    if high - low < _SLOTS_PER_LABEL * sum(map(len, columns)):
        return _number_by_table(columns, low, high - low + 1)
    return _number_by_hash(columns)


def _number_texts(columns: Sequence[View]) -> tuple[View, list[View]]:
    texts = sorted(set().union(*columns))
    places = {text: place for place, text in enumerate(texts)}
    positions = [np.fromiter(map(places.__getitem__, each), np.int32, len(each)) for each in columns]
    return np.array(list(map(str, texts)), object), positions


def _number_by_table(columns: Sequence[View], low: int, span: int) -> tuple[View, list[View]]:
    marks = np.zeros((stretches_for(sum(map(len, columns)), span // 4), span), bool)
    for column in columns:
        launch_on_host(preparing.mark, column, low, marks, groups=len(marks))
    is_used = marks.any(0)
    labels = np.flatnonzero(is_used) + low
    if len(labels) == span and low == 0:
        return labels, list(columns)
    table = np.cumsum(is_used, dtype=np.int32) - 1
    positions: list[View] = [np.empty(len(column), np.int32) for column in columns]
    for column, found in zip(columns, positions, strict=True):
        launch_on_host(preparing.translate, column, low, table, found, groups=_GROUPS)
    return labels, positions


def _number_by_hash(columns: Sequence[View]) -> tuple[View, list[View]]:
    """Several times faster than `np.unique`, whose inverse takes an argsort."""
    ordered = np.concatenate(columns)
    ordered.sort()
    labels = ordered[np.append(True, ordered[1:] != ordered[:-1])].astype(np.int64, copy=False)
    table = np.full(2 << len(labels).bit_length(), -1, np.int32)
    launch_on_host(preparing.hash_labels, labels, table, groups=1)
    positions: list[View] = [np.empty(len(column), np.int32) for column in columns]
    for column, found in zip(columns, positions, strict=True):
        launch_on_host(preparing.look_up, labels, table, np.ascontiguousarray(column), found, groups=_GROUPS)
    return labels, positions
