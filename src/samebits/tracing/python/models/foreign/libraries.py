"""Other libraries' objects, such as a DataFrame or a sparse matrix, which traced code may only select from.

Each selection becomes a guard, and so is made again at every call. Only what gives the same bits on every
machine is listed here.
"""

from __future__ import annotations

import array
import collections
import contextvars
import functools
import gc
import operator
import re
import weakref
from collections.abc import Callable, Iterator, MappingView
from types import MappingProxyType
from typing import Any

import numpy as np

from samebits.introspection.guards import MISSING, Source
from samebits.introspection.origins import is_built_in, is_ours, module_of, package_of
from samebits.runtime.array import Array
from samebits.tracing.arguments import is_structured
from samebits.tracing.core.refusals import Raised, refusal, unsupported
from samebits.tracing.core.state import current, untraced
from samebits.tracing.core.tracer import ArrayLike, Tracer, lift
from samebits.tracing.python.models.calls import call, model, model_named
from samebits.tracing.python.state.values import holds_traced, is_plain, items_of

OUTSIDE = "compute it outside the jitted function, and pass the result in"

_SELECTING = (
    "__getitem__ __len__ __contains__ __iter__ __bool__ __repr__ __str__ __format__ get keys values items"
)
_EXACT = """__eq__ __ne__ __lt__ __le__ __gt__ __ge__ __add__ __radd__ __sub__ __rsub__ __neg__ __invert__
    __and__ __or__ astype copy transpose"""
_SCALING = "__mul__ __rmul__ __truediv__ __rtruediv__"
_OF_ARRAYS = f"{_SELECTING} {_EXACT} tolist item view reshape ravel conj conjugate"
_OF_TABLES = f"""{_SELECTING} {_EXACT} {_SCALING} __array__ to_numpy tolist to_list to_dict item min max
    get_loc iterrows itertuples"""
_OF_MATRICES = f"{_SELECTING} {_EXACT} {_SCALING} tocsr tocsc tocoo toarray diagonal conj conjugate"
_SPARSE_PRODUCTS = "__matmul__ __rmatmul__ __mul__ __rmul__ __truediv__ dot".split()
_SPARSE_SUMS = "__add__ __radd__ __sub__ __rsub__".split()
_OF_TENSORS = f"""{_SELECTING} __float__ __int__ __hash__ detach cpu numpy double float size dim numel item
    tolist"""
_OF_OTHERS = {
    re.Pattern: "match search fullmatch findall split",
    contextvars.ContextVar: "get",
    weakref.ref: "__call__",
}


def _methods_of(kind: type) -> str | None:
    module = module_of(kind)
    if module.startswith("pandas"):
        return _OF_TABLES
    if module.startswith("xarray"):
        return f"{_SELECTING} __array__ __float__ __int__ to_numpy item sel isel squeeze transpose"
    if is_sparse(kind):
        return _OF_MATRICES
    if kind in (np.ndarray, np.recarray, np.void, np.record):
        return _OF_ARRAYS
    if kind is Array:  # a structured one, since any other is a tracer
        return "__getitem__ __len__"
    if module.startswith("torch") and hasattr(kind, "detach"):
        return _OF_TENSORS
    if (module, kind.__name__) == ("decimal", "Decimal"):
        return f"{_SELECTING} __float__ __int__"
    is_view = is_built_in(kind) and issubclass(kind, MappingView)
    if is_view or kind in (frozenset, bytearray, array.array, MappingProxyType, np.finfo, np.iinfo):
        return _SELECTING
    return _OF_OTHERS.get(kind)


def has_method(kind: type, name: str) -> bool:
    return name in (_methods_of(kind) or "").split()


def is_sparse(kind: type) -> bool:
    return module_of(kind).startswith("scipy.sparse") and hasattr(kind, "tocsr")


def is_selectable(value: Any) -> bool:
    return _methods_of(type(value)) is not None and current().heap.outer(value) is not None


def _original_type(owner: Any) -> type:
    """A captured tensor is a tracer."""
    return type(_source(owner).value)


def attribute(owner: Any, name: str) -> Any:
    """Or MISSING."""
    member = getattr(_original_type(owner), name, None)
    if callable(member) and not isinstance(member, type):  # pandas' `.dt` and `.str` are classes
        return functools.partial(_invoke, owner, name)
    return (_replay_once if name == "T" and is_sparse(type(owner)) else replay)(getattr, owner, name, MISSING)


def _invoke(owner: Any, name: str, /, *args: Any, **keywords: Any) -> Any:
    kind = _original_type(owner)
    if is_sparse(kind) and _is_computed_here(name, *args):
        return call(getattr(_traced_matrix(owner), name), *args, **keywords)
    if not has_method(kind, name):
        raise unsupported(f"`{kind.__name__}.{name}`, which would run in the host's library,", OUTSIDE)
    if has_fields(owner) and name == "__getitem__" and list(map(type, args)) == [str]:
        return field(owner, *args)
    if not (has_fields(owner) and name == "__len__"):
        _require_no_stores(kind, name)
    if is_built_in(kind):
        require_unchanged(owner)
    if name == "itertuples":
        return _rows(owner, *args, **keywords)
    if name in ("__iter__", "iterrows") or (name == "items" and package_of(kind) == "pandas"):
        return current().heap.born(iter(replay(_all_of, kind, name, owner)))
    return replay(getattr(kind, name), owner, *args, **keywords)


model(_invoke)(_invoke)


def has_fields(value: Any) -> bool:
    """Whether it is a structured array from outside the trace."""
    return is_structured(value) and current().heap.outer(value) is not None


def field(array: Any, name: str) -> Any:
    """It is a view, which shows the trace's stores: it is selected once, or else is found to be an alias."""
    known, key, outer = current().shared_reads, (field, id(array), name), current().heap.outer(array)
    assert outer
    if isinstance(array, np.void):  # an element's fields are read as numbers
        _require_no_stores(type(array), "__getitem__")
    if key not in known:
        label = f"{outer.label}[{name!r}]"
        known[key] = _selected(label, outer.is_argument, operator.getitem, (array, name), {})
    return known[key]


def _is_computed_here(name: str, operand: Any = None, *_: Any) -> bool:
    """Of a sparse matrix's method. A host may fuse the steps of a complex product."""
    if name in _SPARSE_SUMS:
        return is_ours(type(operand)) and not isinstance(operand, ArrayLike)  # a matrix that was scaled here
    if name == "__truediv__" and is_sparse(type(operand)):
        return False
    if name in _SCALING.split() and is_plain(operand):
        return isinstance(operand, tuple | complex | np.complex64)
    return name == "sum" or name in _SPARSE_PRODUCTS


def _traced_matrix(matrix: Any) -> Any:
    from samebits.tracing.python.models.foreign import sparse  # which few programs need

    def rows(is_transposed: bool) -> Any:
        if attribute(matrix, "format") != ("csc" if is_transposed else "csr"):
            _require_no_stores(type(matrix), "dot")
            return _replay_once(sparse.rows_of, matrix, is_transposed)
        return [attribute(matrix, name) for name in ("data", "indices", "indptr")]

    is_array = any(base.__name__ == "sparray" for base in type(matrix).__mro__)
    return current().heap.born(sparse.SparseMatrix(attribute(matrix, "shape"), is_array, rows))


def _replay_once(function: Callable[..., Any], matrix: Any, *args: Any) -> Any:
    known, key = current().shared_reads, (function, id(matrix), *args)
    if key not in known:
        known[key] = replay(function, matrix, *args)
    return known[key]


def _require_no_stores(kind: type, name: str) -> None:
    if any(tracer.storage.was_written for tracer in current().selected):
        why = f"`{kind.__name__}.{name}` would not see what the function has stored into a library's array"
        raise refusal(why, "select before the first store, or outside the jitted function")


def _all_of(kind: type, name: str, *args: Any) -> tuple[Any, ...]:
    return tuple(getattr(kind, name)(*args))


def _rows(table: Any, index: bool = True, name: str | None = "Pandas") -> Iterator[Any]:
    """pandas makes a new class for them at each call, which no guard would know again."""
    rows = replay(_all_of, type(table), "itertuples", table, index, None)
    if name is not None:
        fields = ("Index",) * index + call(tuple, replay(getattr, table, "columns"))
        kind = call(collections.namedtuple, name, fields, rename=True)
        rows = [tuple.__new__(kind, row) for row in rows]
    return current().heap.born(iter(rows))  # type: ignore[no-any-return]


def require_unchanged(owner: Any) -> None:
    """The host is about to read an object, or the dict behind it, and would miss what was stored there."""
    heap, original = current().heap, _source(owner).value
    if heap.changes and any(map(heap.has_changed, (original, *gc.get_referents(original)))):
        why = f"this `{type(original).__name__}` would not show what the function has just stored"
        raise refusal(why, "read the value where it was stored, or make the change outside the function")


def answer(question: Callable[..., Any], *args: Any) -> bool:
    """Ask on the host, now and at every later call."""
    heap, given = current().heap, [*map(_source, args)]
    with untraced():
        return heap.guards.answer(question, *given)


def replay(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Call the function on the host, now and at every later call, and adopt what it gives."""
    return _selected("captured", False, function, args, keywords)


def _selected(
    label: str,
    is_argument: bool,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    keywords: dict[str, Any],
) -> Any:
    trace, heap = current(), current().heap
    given, named = [*map(_source, args)], {name: _source(value) for name, value in keywords.items()}
    try:
        with untraced():
            found = heap.guards.read(function, *given, **named)
    except Exception as error:
        raise Raised(error) from None
    made = heap.adopt(found, label, is_argument)
    if type(made) is Tracer:
        trace.selected.append(made)
    return made


@model_named(*(f"scipy.special._basic.{name}" for name in ("comb", "perm", "factorial", "factorial2")))
def _count(function: Any, /, *args: Any, exact: bool = False, **options: Any) -> Any:
    if exact is not True:
        raise unsupported(f"`scipy.special.{function.__name__}` in floats", "pass `exact=True`")
    return replay(function, *args, exact=True, **options)


model_named("scipy.fftpack._helper.next_fast_len")(replay)


@model_named("scipy._lib._sparse.issparse", "scipy.sparse._base.issparse")
def _issparse(function: Any, /, x: Any) -> bool:
    from samebits.tracing.python.models.foreign import sparse

    return isinstance(x, sparse.SparseMatrix) or is_sparse(type(x))


@model_named(
    *(f"scipy.sparse._construct.{name}" for name in ("eye", "eye_array", "identity", "diags", "diags_array"))
)
def _from_diagonals(function: Any, /, *args: Any, **keywords: Any) -> Any:
    return replay(function, *map(_constant, args), **{name: _constant(v) for name, v in keywords.items()})


def _constant(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_constant, items_of(current().heap.fill(value))))
    if isinstance(value, ArrayLike) and lift(value).known() is None:
        raise unsupported("making a sparse matrix of run-time values", "make it outside, and pass it in")
    return value


def _source(value: Any) -> Source:
    heap = current().heap
    if type(value) in (list, tuple) and not is_plain(value):
        return heap.guards.read(
            _packed, heap.guards.constant(type(value)), *map(_source, items_of(heap.fill(value)))
        )
    outer = heap.outer(value)
    # The host's array shows no store until the call is over.
    if outer and not (type(value) is Tracer and (outer.is_argument or value.storage.was_written)):
        return outer.source
    return heap.guards.constant(value if value is MISSING or isinstance(value, type) else _known(value))


def _packed(kind: type, *items: Any) -> Any:
    return kind(items)


def _known(value: Any) -> Any:
    if is_plain(value):
        return value
    if type(value) is Tracer and value.known() is not None:
        return value.concrete()
    what = "traced data" if holds_traced(value) else f"a `{type(value).__name__}` that the function made"
    fix = "take its arrays first, as with `.to_numpy()` or `.toarray()`"
    raise refusal(f"another library's object cannot work with {what}", fix)
