"""Graphs from arrays and from SciPy's matrices."""

from __future__ import annotations

import numbers
import reprlib
from typing import Any

import numpy as np

from samebits.errors import LaunchError, invalid_option
from samebits.graph.adjacency import MOST_ITEMS
from samebits.graph.numbering import number_labels
from samebits.graph.structure import Graph
from samebits.ir.float_mode import default_float_mode
from samebits.runtime.array import is_array
from samebits.runtime.creation import asarray
from samebits.runtime.views import View
from samebits.source import caller_span


def from_edges(src: Any, dst: Any, weights: Any = None, *, directed: bool = True, nodes: Any = None) -> Graph:
    """A graph with an edge from each `src[i]` to `dst[i]`. Labels are integers or strings.

    `nodes` names further nodes, which need have no edges.

    >>> g = sb.graph.from_edges(["a", "b"], ["b", "c"], nodes=["z"])
    >>> g.nodes.tolist()
    ['a', 'b', 'c', 'z']
    """
    directed = checked_flag("directed", directed) is not False
    columns = [_labels("src", src), _labels("dst", dst), _labels("nodes", () if nodes is None else nodes)]
    weights = None if weights is None else _weights(weights)
    for name, column in (("dst", columns[1]), ("weights", weights)):
        if column is not None and column.shape != columns[0].shape:
            why = f"`src` has shape {columns[0].shape}, but `{name}` has shape {column.shape}"
            raise LaunchError(why, caller_span(), "pass one element for each edge")
    if len({column.dtype == object for column in columns if len(column)}) > 1:
        raise LaunchError("the labels mix integers and strings", caller_span(), "convert them to one kind")
    labels, (sources, targets, _) = number_labels(columns)
    return Graph(labels, sources, targets, weights, directed)


def from_scipy(matrix: Any, *, directed: bool = True) -> Graph:
    """A graph with an edge for each stored entry of a square sparse matrix, zeros included.

    Labels are row numbers. Entries that a matrix stores twice are parallel edges.

    >>> from scipy.sparse import csr_array
    >>> g = sb.graph.from_scipy(csr_array([[0, 2.5], [0, 0]]))
    >>> print(sb.graph.shortest_paths(g, 0))
    [0.  2.5]
    """
    if not hasattr(matrix, "tocoo"):
        why = f"`matrix` is a `{type(matrix).__name__}`, not a sparse matrix"
        raise LaunchError(why, caller_span(), "convert it with scipy.sparse.coo_array")
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1] or matrix.shape[0] > MOST_ITEMS:
        fix = f"pass a square matrix of at most {MOST_ITEMS:,} rows"
        raise LaunchError(f"`matrix` has shape {matrix.shape}", caller_span(), fix)
    count, entries = matrix.shape[0], matrix.tocoo()
    if entries.nnz and not all(0 <= ends.min() <= ends.max() < count for ends in (entries.row, entries.col)):
        raise LaunchError("`matrix` has an index out of range", caller_span(), "build the matrix again")
    directed = checked_flag("directed", directed) is not False
    return Graph(np.arange(count), entries.row, entries.col, _weights(entries.data), directed)


def checked_flag(name: str, value: Any) -> bool | None:
    if value is not None and not isinstance(value, bool | np.bool_):
        raise invalid_option(name, value, "pass True or False")
    return None if value is None else bool(value)


def _on_host(name: str, values: Any) -> View:
    if is_array(values) and not isinstance(values, np.ndarray):
        return asarray(values).numpy()
    if isinstance(values, np.ndarray) and np.any(getattr(values, "_mask", False)):
        why = f"`{name}` is a masked array, and its mask would be ignored"
        raise LaunchError(why, caller_span(), "leave out the masked edges")
    try:
        return np.asarray(values)
    except ValueError:
        raise LaunchError(f"`{name}` is ragged", caller_span(), "pass a flat sequence") from None


def _labels(name: str, values: Any) -> View:
    """As i64, or as an object array of strings."""
    # NumPy would turn the numbers of a mixed list into text, and large ones into floats.
    array = np.array(values, object) if isinstance(values, list | tuple) else _on_host(name, values)
    if array.ndim != 1:
        raise LaunchError(f"`{name}` has shape {array.shape}", caller_span(), "pass a 1-D sequence of labels")
    if not len(array):
        return np.empty(0, np.int64)
    kind, limits = array.dtype.kind, np.iinfo(np.int64)
    types = set(map(type, array)) if kind == "O" else set()
    if kind in "UT" or (types and all(issubclass(each, str) for each in types)):
        return array.astype(object)
    if types and all(issubclass(each, numbers.Real) for each in types):
        is_whole = all(issubclass(each, numbers.Integral) for each in types)
        array, kind = (array, "u") if is_whole else (array.astype(np.float64), "f")
    if (
        kind == "i"
        or (kind == "u" and limits.min <= array.min() and array.max() <= limits.max)
        or (kind == "f" and ((array == np.rint(array)) & (np.abs(array) < np.float64(2**53))).all())
    ):
        return array.astype(np.int64, copy=False)
    why = f"`{name}` is neither all strings nor all integers that fit i64: {reprlib.repr(array[:7].tolist())}"
    raise LaunchError(why, caller_span(), "drop the edges with a missing label, or convert labels with str")


def _weights(values: Any) -> View:
    array = _on_host("weights", values)
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise LaunchError(f"the weights are {array.dtype}", caller_span(), "pass real numbers")
    with default_float_mode():
        return array.astype(np.float64, copy=False)
