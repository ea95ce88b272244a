"""Attributes, items and calls of libraries, on the values of `values.py`. This is where uses are found."""

from __future__ import annotations

import copy
import inspect
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from samebits.introspection.origins import is_ours, package_named, package_of
from samebits.plans.numpy_uses.values import (
    ORIGINAL,
    OURS,
    PLAIN,
    UNKNOWN,
    Computed,
    Instance,
    Method,
    Use,
    for_each,
    leaves,
    one_of,
    options,
)
from samebits.runtime.array import Array
from samebits.source import Span

MOST_ITEMS = 64  # of a longer loop, one turn stands for all

_MAKERS = (np.zeros, np.ones, np.empty, np.eye, np.arange)
_READERS = (abs, all, any, bool, complex, float, format, int, max, min, print, repr, round, sorted, str, sum)
_COPIERS = (copy.copy, copy.deepcopy, bytes, np.array)
_INSPECTORS = (isinstance, len, range, slice, type)
# The functions and methods of NumPy that give a view if they can, or that look only at a shape or a type.
_VIEWERS = frozenset(
    """as_strided asanyarray asarray ascontiguousarray asfortranarray array_split atleast_1d atleast_2d
    atleast_3d broadcast_arrays broadcast_to diag diagonal dsplit expand_dims flip fliplr flipud from_dlpack
    frombuffer hsplit imag matrix_transpose moveaxis permute_dims ravel real require reshape rollaxis rot90
    sliding_window_view split squeeze swapaxes transpose unstack view vsplit T mT flat""".split()
)
_LAYOUT = frozenset(
    """byte_bounds can_cast iscomplexobj isfortran isrealobj isscalar iterable may_share_memory ndim
    result_type setflags shape shares_memory size""".split()
)


class Objects:
    def __init__(self) -> None:
        self.uses: list[Use] = []
        self.where = Span("", 0)
        # What the block has assigned, by the owner's identity and the name or the key.
        self.stored: dict[tuple[int, Any], Any] = {}
        self._owners: list[Any] = []  # so that no identity is used again

    def compute(self, operands: Iterable[Any]) -> Any:
        """NumPy does the work itself, unless an operand is sure to be one of samebits' arrays."""
        operands = list(operands)
        if any(all(map(_is_recorded, leaves(each) or [None])) for each in operands):
            return OURS
        for leaf in leaves(operands):
            if isinstance(leaf, np.ndarray):
                self.uses.append(Use(np.asarray(leaf), self.where))
            elif type(leaf) is Computed and leaf.parameters:
                self.uses.append(Use(frozenset(leaf.parameters), self.where))
        return Computed()

    def store(self, owner: Any, key: Any, value: Any) -> None:
        for each in options(owner):
            self._owners.append(each)
            place = id(each), key if type(key) in PLAIN else UNKNOWN
            is_sure = each is owner and place[1] is key and key is not UNKNOWN
            self.stored[place] = value if is_sure else one_of([self.stored.get(place, ORIGINAL), value])

    def _held(self, owner: Any, key: Any, original: Any) -> Any:
        found = [self.stored.get((id(owner), key), ORIGINAL), self.stored.get((id(owner), UNKNOWN), ORIGINAL)]
        if found[1] is ORIGINAL:
            del found[1]
        return for_each(lambda each: original if each is ORIGINAL else each, one_of(found))

    def attribute(self, owner: Any, name: str) -> Any:
        """A property comes as a `Method` of the property itself."""
        if owner is UNKNOWN or owner is OURS:
            return owner
        if type(owner) is Computed:
            is_method = callable(getattr(np.ndarray, name, None))
            return Method(name, owner) if is_method else owner if name in _VIEWERS else UNKNOWN
        return self._held(owner, name, _attribute(owner, name))

    def item(self, owner: Any, index: Any) -> Any:
        if isinstance(owner, np.ndarray):
            view = _part(owner, index)
            is_advanced = any(isinstance(part, np.ndarray | list) for part in leaves(index))
            if is_advanced or (view is not None and not view.ndim):
                return self.compute([owner if view is None else view, index])
            return owner if view is None else view
        if isinstance(owner, tuple | list | dict | deque) and type(index) in (*PLAIN, slice):
            original = UNKNOWN
            with suppress(LookupError, TypeError):
                original = dict.get(owner, index, UNKNOWN) if isinstance(owner, dict) else list(owner)[index]
            return original if type(index) is slice else self._held(owner, index, original)
        return one_of(self._values(owner)) if isinstance(owner, dict) else one_of(self.items(owner))

    def _values(self, owner: Any) -> list[Any]:
        given = dict.values(owner) if isinstance(owner, dict) else owner
        assigned = [value for (holder, _), value in self.stored.items() if holder == id(owner)]
        return [*given, *(each for value in assigned for each in options(value) if each is not ORIGINAL)]

    def items(self, owner: Any) -> list[Any]:
        """What a loop over it may take."""
        if type(owner) is Computed or owner is OURS:
            return [owner]
        if isinstance(owner, np.ndarray):
            return [owner if owner.ndim > 1 else self.compute([owner])]
        if type(owner) is range:
            return list(owner) if len(owner) <= MOST_ITEMS else [Computed()]
        if isinstance(owner, dict):
            return list(dict.keys(owner))
        return self._values(owner) if isinstance(owner, tuple | list | deque) else [UNKNOWN]

    def set_item(self, owner: Any, index: Any, value: Any) -> None:
        if isinstance(owner, np.ndarray):
            view = _part(owner, index)
            self.compute([owner if view is None else view])
            self.compute([index, value])
        elif type(owner) is Computed:
            self.compute([owner, index, value])
        else:
            self.store(owner, index, value)

    def call(self, callee: Any, args: Sequence[Any], named: dict[str, Any]) -> Any:
        """A call of anything but the user's own Python."""
        if type(callee) is Method:
            return self._of_numpy(callee.function, [callee.owner, *args], named)
        receiver = callee.__self__ if inspect.isbuiltin(callee) else None
        if callee is OURS or is_ours(callee) or is_ours(type(callee)):
            return OURS
        if _is_among(callee, _INSPECTORS):
            return _inspected(callee, args)
        if _is_among(callee, _MAKERS):
            return Computed()
        if _is_among(callee, (*_READERS, *_COPIERS)):
            return self.compute(args)
        if isinstance(receiver, np.ndarray | np.ufunc):
            return self._of_numpy(callee.__name__, [receiver, *args], named)
        if isinstance(callee, np.ufunc) or package_of(callee) in ("numpy", "scipy"):
            return self._of_numpy(getattr(callee, "__name__", ""), args, named)
        if isinstance(receiver, dict | list | deque):
            return self._of_container(callee.__name__, receiver, args)
        return self._of_iterables(callee, args)

    def _of_numpy(self, name: str, args: Sequence[Any], named: dict[str, Any]) -> Any:
        if name in _VIEWERS or named.get("copy") is False:
            return args[0] if args else UNKNOWN
        if name.endswith("_like"):
            return OURS if args and _is_recorded(args[0]) else Computed()
        return UNKNOWN if name in _LAYOUT else self.compute([*args, *named.values()])

    def _of_container(self, name: str, owner: Any, args: Sequence[Any]) -> Any:
        if name == "items":
            return [(key, self.item(owner, key)) for key in self.items(owner)]
        if name in ("values", "copy"):
            return self._values(owner) if name == "values" else owner
        if name in ("append", "appendleft", "insert") and args:
            self.store(owner, UNKNOWN, args[-1])
        if name in ("get", "setdefault") and args:
            return one_of([self.item(owner, args[0]), *args[1:]])
        return one_of(self._values(owner)) if name.startswith("pop") else UNKNOWN

    def _of_iterables(self, callee: Any, args: Sequence[Any]) -> Any:
        if callee is getattr and len(args) > 1 and type(args[1]) is str:
            return for_each(lambda owner: self.attribute(owner, args[1]), args[0])
        if not args or not _is_among(callee, (enumerate, zip, next, iter, list, tuple, reversed)):
            return UNKNOWN
        every = [[item for each in options(arg) for item in self.items(each)] for arg in args]
        if callee is enumerate:
            return [(Computed(), item) for item in every[0]]
        if callee is zip:
            return [tuple(map(one_of, every))]
        return one_of(every[0]) if callee is next else [one_of(every[0])]


def _is_among(callee: Any, functions: Iterable[Any]) -> bool:
    return any(callee is each for each in functions)


def _is_recorded(value: Any) -> bool:
    return value is OURS or isinstance(value, Array)


def _inspected(function: Any, args: Sequence[Any]) -> Any:
    """Python's own answer, where that runs nothing of the user's."""
    is_real = all(isinstance(each, (*PLAIN, np.ndarray, Array, type)) for each in leaves(args))
    with suppress(TypeError, ValueError):
        return function(*args) if is_real else Computed()
    return UNKNOWN


def _attribute(owner: Any, name: str) -> Any:
    is_field = isinstance(owner, tuple) and name in getattr(type(owner), "_fields", ())
    if type(owner) in (np.ndarray, dict, list, deque) or isinstance(owner, np.ufunc) or is_field:
        return owner if name == "flat" else getattr(owner, name, UNKNOWN)
    if isinstance(owner, ModuleType) and package_named(owner.__name__) == "samebits":
        return vars(owner).get(name, OURS)  # much of it is imported on first use
    if isinstance(owner, Array):
        return getattr(owner, name) if name in ("shape", "size", "ndim") else OURS
    kind = owner.kind if type(owner) is Instance else type(owner)
    found = inspect.getattr_static(kind if type(owner) is Instance else owner, name, UNKNOWN)
    if isinstance(found, staticmethod | classmethod):
        bound_to = owner if isinstance(owner, type) else kind
        return found.__func__ if isinstance(found, staticmethod) else Method(found.__func__, bound_to)
    if isinstance(owner, ModuleType | type) or found is not inspect.getattr_static(kind, name, None):
        return found
    if isinstance(found, MemberDescriptorType):
        return getattr(owner, name, UNKNOWN)
    return Method(found, owner) if isinstance(found, FunctionType | property) else found


def _part(array: np.ndarray, index: Any) -> np.ndarray | None:
    """The view that a basic index selects, or None if the index is another kind or not known."""
    parts = index if type(index) is tuple else (index,)
    if all(type(part) in (int, slice, type(None), type(...)) for part in parts):
        with suppress(IndexError, TypeError, ValueError):
            view: np.ndarray = np.asarray(array)[parts if ... in parts else (*parts, ...)]
            return view
    return None
