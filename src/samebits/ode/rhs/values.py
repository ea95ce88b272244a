"""A model's parameters and forcing: its own copies, on its device. Within a trace the device is None."""

from __future__ import annotations

import difflib
import reprlib
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NoReturn

import numpy as np

from samebits.backends.protocol import Device
from samebits.context import ContextScope, setting
from samebits.errors import LaunchError
from samebits.frontend.python.signature import ConstArg
from samebits.introspection import trees
from samebits.ode.state import Layout, array_of, refuse
from samebits.runtime.array import is_array, view_of
from samebits.runtime.copying import to_host
from samebits.runtime.creation import asarray
from samebits.runtime.launch import HANDLER, handling
from samebits.runtime.recorder import RECORDER
from samebits.source import caller_span
from samebits.tracing.arguments import form_of, is_dynamic, is_structured
from samebits.tracing.core.tracer import WEAK, Tracer, is_traced, lift, node_as

_NOUNS = {"params": "parameter", "forcing": "forcing"}
_FEW = 512  # elements, which gain nothing from starting at a cache line


class MissingValue(LaunchError, KeyError):
    pass


def missing(noun: str, key: Any, known: Iterable[Any], fix: str) -> MissingValue:
    names = [str(name) for name in known]
    if close := difflib.get_close_matches(str(key), names, 1):
        fix = f"did you mean {close[0]!r}? If not, {fix}"
    why = f"sb.ode: the model has no {noun} called {reprlib.repr(key)}; it has {reprlib.repr(names)}"
    return MissingValue(why, caller_span(), fix)


class Params(dict[Any, Any]):
    """As a user's function gets them."""

    group = "params"

    def __missing__(self, key: Any) -> NoReturn:
        raise missing(_NOUNS[self.group], key, self, f"give it to the model in `{self.group}=`")


class Forcing(Params):
    group = "forcing"


def unrecorded() -> ContextScope[None]:
    """A model's own values are needed whether or not a plan that is being recorded ever runs."""
    return setting({RECORDER: None, **handling(None, is_final=True)} if RECORDER.get() else {})


def resident(value: Any, device: Device, dtype: Any = None, *, copy: bool | None = None) -> Any:
    """An array as calls on the device take it most cheaply."""
    if (recorder := RECORDER.get()) and is_array(value):
        recorder.refuse_to_read(view_of(value, "the array"))
        with unrecorded():
            return resident(value, device, dtype, copy=copy)
    is_few = type(value) is np.ndarray and value.size < _FEW and dtype is not None and value.dtype == dtype
    if is_few and copy and device.on_host and not HANDLER.get():
        return value.copy()
    array = asarray(value, dtype, device=device, copy=copy)
    return np.asarray(array) if device.on_host else array


def leaves(values: Any, group: str) -> dict[str, Any]:
    """The arrays and run-time numbers by name, in the order in which a trace takes them."""
    every, structure = trees.flatten(values)
    return {
        name: leaf
        for name, leaf in zip(trees.names(structure, group), every, strict=True)
        if is_dynamic(leaf) or is_traced(leaf)
    }


def signature_of(values: Any) -> tuple[Hashable, list[Any]]:
    """All that a trace depends on, and the `leaves` that it takes."""
    every, structure = trees.flatten(values)
    forms = [form_of(leaf) if is_dynamic(leaf) else ConstArg(leaf) for leaf in every]
    return (structure, *forms), list(filter(is_dynamic, every))


def _refuse_lists_of_numbers(value: Any, name: str) -> None:
    """One could be meant as a number for each system, or as numbers that all of them share."""
    if isinstance(value, list | tuple) and any(np.isscalar(x) or getattr(x, "ndim", 1) == 0 for x in value):
        why = f"batch=True, but `{name}` is a `{type(value).__name__}` of numbers"
        raise refuse(why, "make it an array with a first axis of the systems, or share it in `params`")
    for key, inner in (trees.children_of(value) or {}).items():
        _refuse_lists_of_numbers(inner, trees.spelled(name, (key,)))


def check_systems(forcing: Any, layout: Layout) -> None:
    if not layout.systems:
        return
    _refuse_lists_of_numbers(forcing, "forcing")
    for name, leaf in leaves(forcing, "forcing").items():
        if layout.is_per_system(leaf) and leaf.shape[:1] != layout.systems:
            why = f"`{name}` has the shape {tuple(leaf.shape)}, but there are {layout.systems[0]:,} systems"
            raise refuse(why, "give it a first axis of the systems, or put what they share in `params`")


def of_one_system(forcing: Any, layout: Layout) -> Any:
    """With a sample in the place of each array that has an axis of systems."""
    every, structure = trees.flatten(forcing)
    samples = (np.zeros(x.shape[1:], x.dtype)[()] if layout.is_per_system(x) else x for x in every)
    return trees.rebuild(structure, samples)


def owned(values: Any, group: str, device: Device | None) -> Any:
    if values is not None and not isinstance(values, Mapping):
        raise refuse(f"`{group}` is a `{type(values).__name__}`", "pass a dict")
    return _copied(dict(values or {}), group, device)


def _copied(values: Any, name: str, device: Device | None) -> Any:
    every, structure = trees.flatten(values)
    for leaf, inner in zip(every, trees.names(structure, name), strict=True):
        if is_structured(leaf):
            raise refuse(f"`{inner}` is a structured array", "pass its fields, as a dict of arrays")
    if device is None:
        return trees.rebuild(structure, (lift(x).copy() if is_traced(x) and x.ndim else x for x in every))
    for inner, leaf in leaves(values, name).items():
        form_of(leaf, f"`{inner}`")  # refuses a type that samebits lacks
    return trees.rebuild(structure, (resident(x, device, copy=True) if is_array(x) else x for x in every))


def changed(
    old: Mapping[Any, Any], changes: Mapping[Any, Any], group: str, device: Device | None
) -> dict[Any, Any]:
    for key in changes.keys() - old.keys():
        raise missing(_NOUNS[group], key, old, f"make a new model with it in `{group}=`")
    return {
        **old,
        **{key: _like(old[key], new, trees.spelled(group, (key,)), device) for key, new in changes.items()},
    }


def _like(old: Any, new: Any, name: str, device: Device | None) -> Any:
    """A copy of `new`, with the shapes and types of `old`."""
    if isinstance(old, Mapping):
        if not isinstance(new, Mapping) or new.keys() != old.keys():
            raise refuse(f"`{name}` is a dict of {reprlib.repr(list(old))}", "pass a dict with those keys")
        return {key: _like(item, new[key], trees.spelled(name, (key,)), device) for key, item in old.items()}
    if not (is_dynamic(old) or is_traced(old) or (type(old) is int and is_array(new))):
        return _copied(new, name, device)
    view, shape = array_of(new, f"the new `{name}`"), getattr(old, "shape", ())
    if view.shape != shape:
        why = f"`{name}` has the shape {shape}, and the new value {view.shape}"
        raise refuse(why, "keep the shape, or make a new model")
    dtype = None if getattr(old, "kind", None) is WEAK else getattr(old, "dtype", None)
    if dtype is None and is_traced(view):
        return Tracer(node_as(view, lift(old).type if lift(old).dtype.kind in "fc" else view.type), WEAK)
    if dtype is None:
        number, kind = to_host(view).item(), getattr(old, "python_type", type(old))
        return number if kind is int else kind(number)
    if not np.can_cast(view.dtype, dtype, "same_kind"):
        why = f"`{name}` holds {dtype}, which cannot take the new value's {view.dtype}"
        raise refuse(why, f"convert the value, or make the model with {view.dtype} there")
    if device is None:
        return lift(view).astype(dtype)
    return resident(new, device, dtype, copy=True) if is_array(old) else to_host(view).astype(dtype)[()]
