"""Copy a function's arguments, and take its results apart as its report's digest has them."""

from __future__ import annotations

import copy
import dataclasses
import sys
from collections import deque
from collections.abc import Iterable, Mapping
from enum import Enum
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from samebits.backends.protocol import Accelerator, Device
from samebits.errors import LaunchError
from samebits.graph import Graph
from samebits.interchange import detached, has_state_dict, is_tensor, state_dict_of
from samebits.introspection import trees
from samebits.ir.types import I64, type_of_dtype
from samebits.ode import Solution
from samebits.runtime import copying, staging, structured, views
from samebits.runtime.array import Array, is_array, stored_view_of
from samebits.runtime.distributed import Distributed
from samebits.source import caller_span
from samebits.testing.races import copy_arguments
from samebits.testing.verify.objects import SCALARS, SHARED, UNSEARCHED, attributes_of, memory_of


def _parts(value: Any) -> dict[Any, Any] | None:
    """What a container holds, by key, position or attribute name. None for anything else."""
    if is_array(value) or isinstance(value, (*SHARED, *UNSEARCHED, Distributed)):
        return None
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple | list | deque):
        return dict(enumerate(value))
    if isinstance(value, partial):
        return {"args": value.args, "keywords": value.keywords}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return attributes_of(value) or None


def flatten(named: dict[str, Any], skipped: tuple[type, ...] = ()) -> dict[str, Any]:
    """The leaves by path, but for those of `skipped` types. A container that is met twice is opened once."""
    seen: set[int] = set()

    def children(value: Any) -> dict[Any, Any] | None:
        if (parts := _parts(value)) is None:
            return None
        if id(value) in seen:
            return {}
        seen.add(id(value))
        keys: Iterable[Any] = parts
        if isinstance(value, tuple):
            keys = trees.item_keys(type(value), len(parts))
        elif not isinstance(value, Mapping | list | deque):
            keys = map(trees.Attribute, parts)
        pairs = zip(keys, parts.values(), strict=False)
        return {key: part for key, part in pairs if not isinstance(part, skipped)}

    return {
        trees.spelled(name, path): leaf
        for name, value in named.items()
        for path, leaf in trees.leaves(value, children).items()
    }


def _is_array(value: Any) -> bool:
    return is_array(value) and not isinstance(value, np.generic)


def _has_numbers(value: Any) -> bool:
    if not isinstance(value, np.ndarray):
        return _is_array(value)
    return all(type_of_dtype(field.dtype) for field in structured.leaves_of(value))


def _held_by(value: Any) -> list[Any]:
    """With what `_parts` leaves out, such as a dataclass's attributes that are no fields."""
    parts = _parts(value)
    held = [] if parts is None else [*parts.values(), *attributes_of(value).values()]
    if isinstance(value, MethodType):
        held.append(value.__self__)
    return [each for each in held if not isinstance(each, SCALARS)]


class CallArguments:
    """A call's arguments, by name."""

    def __init__(self, named: dict[str, Any]) -> None:
        self._named = named
        for path, leaf in flatten(named, SCALARS).items():
            if _has_numbers(leaf):
                stored_view_of(detached(leaf), f"argument `{path}`")  # which says why, if it refuses
        held = trees.reachable(named, _held_by)
        self._shared = {id(each): each for each in held if isinstance(each, SHARED)}
        self._arrays = [each for each in held if _can_be_copied_alike(each)]
        self._views = [stored_view_of(array, "an argument") for array in self._arrays]
        self.latest: list[views.View] = []  # the arrays of the latest copy

    def copy(self, device: Device) -> dict[str, Any]:
        """Arrays keep their strides and overlaps. Those that belong to a device move to `device`."""
        hosts = copy_arguments(self._views)
        pairs = list(zip(self._arrays, self._views, strict=True))
        moves = [isinstance(array, Array) or bool(views.accelerator_of(view)) for array, view in pairs]
        placed = hosts
        if isinstance(device, Accelerator):
            movers = [host if moving else None for host, moving in zip(hosts, moves, strict=True)]
            with staging.staged(device, movers, [False] * len(movers)) as placed:
                pass
        memo: dict[int, Any] = dict(self._shared)
        self.latest = [
            moved if moving else host for moving, host, moved in zip(moves, hosts, placed, strict=True)
        ]
        for (array, view), moving, own in zip(pairs, moves, self.latest, strict=True):
            if not views.is_writable(view) and isinstance(array, np.ndarray | Array):
                own.flags.writeable = False
            memo[id(array)] = Array(own, device.name) if moving else _like(array, own)
        try:
            return copy.deepcopy(self._named, memo)
        except (TypeError, RuntimeError, copy.Error) as error:
            fix = "capture what cannot be copied in a lambda, and pass only the data"
            raise LaunchError(f"the arguments cannot be copied: {error}", caller_span(), fix) from None

    def arrays_in(self, copies: dict[str, Any]) -> dict[str, Any]:
        return {
            path: leaf
            for path, leaf in flatten(copies, SCALARS).items()
            if _is_array(leaf) or isinstance(leaf, Distributed)
        }


def _can_be_copied_alike(value: Any) -> bool:
    """Any other array is left to `deepcopy`. So a tensor stays a parameter, and stays on its GPU."""
    if is_tensor(value) and (value.requires_grad or type(value).__name__ != "Tensor" or not value.is_cpu):
        return False
    return _has_numbers(value) and memory_of(value) is not None and not hasattr(value, "_mask")


def _like(original: Any, host: views.View) -> Any:
    """`host` as an array of the original's library."""
    if isinstance(original, np.ndarray):
        return host.view(type(original))
    namespace = getattr(original, "__array_namespace__", None)
    library = namespace() if namespace else sys.modules[type(original).__module__.partition(".")[0]]
    return getattr(library, "from_dlpack", lambda array: array)(Array(host, "cpu"))


def snapshot(value: Any) -> Any:
    """The value as `sb.fingerprint` takes it, in host arrays that nothing else holds."""
    if value is None or isinstance(value, str):
        return value
    if type(value) is float or (type(value) is int and I64.lowest <= value <= I64.highest):
        return np.array(value)
    if isinstance(value, Enum | Device) or (
        isinstance(value, int) and not I64.lowest <= value <= I64.highest
    ):
        return hex(value) if isinstance(value, int) else str(value)
    if isinstance(value, Distributed):
        return np.asarray(value)
    if has_state_dict(value):
        return snapshot(state_dict_of(value))
    if isinstance(value, Solution):
        return snapshot(value.__getstate__())
    if isinstance(value, Graph):
        edges = value._outgoing
        return snapshot((value.nodes, value.directed, edges.offsets, edges.targets, value._weights))
    if isinstance(value, np.dtype):
        return str(value)
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(value, np.uint8).copy()
    if isinstance(value, int | float | complex | np.generic):
        value = np.asarray(value)
    if isinstance(value, np.ndarray | Array) and value.dtype.names and not value.dtype.hasobject:
        value = structured.without_padding(np.asarray(value))
    elif _has_numbers(value):
        return np.array(copying.to_host(stored_view_of(detached(value), "the result")))
    if isinstance(value, np.ndarray):
        contents = value.tolist() if value.dtype.hasobject else value.tobytes()
        return {
            "dtype": str(value.dtype),
            "shape": np.array(value.shape, np.int64),
            "data": snapshot(contents),
        }
    if (parts := _parts(value)) is None:
        fix = "return arrays, scalars and strings, or tuples, dicts and dataclasses of them"
        raise LaunchError(f"a `{type(value).__name__}` has no bytes to compare", caller_span(), fix)
    taken = {key: snapshot(part) for key, part in parts.items()}
    return tuple(taken.values()) if isinstance(value, tuple | list | deque) else taken
