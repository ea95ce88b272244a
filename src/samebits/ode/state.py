"""How a state's fields lie in the flat vector."""

from __future__ import annotations

import math
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from samebits.errors import LaunchError
from samebits.introspection.trees import Path, leaves, spelled
from samebits.runtime.array import view_of
from samebits.runtime.copying import to_host
from samebits.source import caller_span
from samebits.tracing.core.tracer import is_traced, lift

_MOST_SEPARATE_NUMBERS = 24


def refuse(why: str, fix: str) -> LaunchError:
    return LaunchError(f"sb.ode: {why}", caller_span(), fix)


def fields_of(state: Any) -> dict[Path, Any]:
    """All that is not a dict, in dict order."""
    return leaves(state, lambda part: part if isinstance(part, Mapping) else None)


def array_of(value: Any, what: str) -> Any:
    """A view of the value, or else its tracer."""
    return lift(value) if is_traced(value) else view_of(value, what)


class Layout:
    """Fields follow each other in dict order, each in C order.

    All have one type: of single precision if all are given so, and complex if any is.

    In an ensemble each field has an axis of `systems` first. `shapes` leave it out, and `size` does not.

    A state that is one vector may have `names` for its elements. Then `rhs` works on the vector, and all
    other code sees a dict of numbers. So hundreds of species cost the solver no more code than one does.
    A user's dict of many numbers `is_packed` into such a vector, and there `rhs` sees the dict too.
    Likewise `rhs` may give one observed vector, whose elements have the `observed_names`.
    """

    names: Sequence[Any] | None = None
    is_packed = False
    observed_names: Sequence[str] = ()

    def __init__(self, y0: Any, batch: bool = False) -> None:
        fields = {path: array_of(field, f"`{spelled('y0', path)}`") for path, field in fields_of(y0).items()}
        self.paths = list(fields)
        self.systems = _systems_in(fields) if batch and fields else ()
        self.shapes = [field.shape[len(self.systems) :] for field in fields.values()]
        self.size: int = sum(field.size for field in fields.values())
        if not self.size:
            raise refuse("`y0` has no elements", "pass an array, or a dict of arrays")
        is_single = all(field.dtype in (np.float32, np.complex64) for field in fields.values())
        is_complex = any(field.dtype.kind == "c" for field in fields.values())
        self.real_dtype: np.dtype[Any] = np.dtype(np.float32 if is_single else np.float64)
        self.dtype: np.dtype[Any] = np.result_type(self.real_dtype, 0j if is_complex else 0.0)
        if len(fields) > _MOST_SEPARATE_NUMBERS and not any(self.shapes) and set(map(len, fields)) == {1}:
            self.names, self.is_packed = [name for (name,) in fields], True
            self.paths, self.shapes = [()], [(len(fields),)]

    def nest(self, fields: Sequence[Any]) -> Any:
        """The fields, arranged like y."""
        if self.names is None:
            return self.nest_for_rhs(fields)
        return {name: fields[0][..., position] for position, name in enumerate(self.names)}

    def nest_for_rhs(self, fields: Sequence[Any]) -> Any:
        if self.paths == [()]:
            return self.nest(fields) if self.is_packed else fields[0]
        state: dict[Any, Any] = {}
        for (*outer, key), field in zip(self.paths, fields, strict=True):
            inner = state
            for step in outer:
                inner = inner.setdefault(step, {})
            inner[key] = field
        return state

    def nest_observed(self, keys: Iterable[Any], found: Iterable[Any]) -> dict[Any, Any]:
        """What `rhs` gave under these keys, as other code sees it."""
        if not self.observed_names:
            return dict(zip(keys, found, strict=True))
        (vector,) = found
        return {name: vector[..., position] for position, name in enumerate(self.observed_names)}

    def is_per_system(self, forcing: Any) -> bool:
        return bool(self.systems and getattr(forcing, "ndim", 0))

    def split(self, flat: Any, *, is_whole: bool = True) -> list[Any]:
        """Views of the fields along the last axis, which has all systems or else one."""
        if self.is_packed and self.systems and is_whole:
            return [flat.reshape(*flat.shape[:-1], *self.shapes[0], *self.systems).mT]
        if self.shapes == [flat.shape[-1:]] and not (self.systems and is_whole):
            return [flat[...]]
        shapes = [self.systems + shape for shape in self.shapes] if is_whole else self.shapes
        starts = [0, *accumulate(map(math.prod, shapes))]
        places = zip(starts, starts[1:], shapes, strict=False)
        return [flat[..., start:stop].reshape(flat.shape[:-1] + shape) for start, stop, shape in places]

    def join(self, fields: Sequence[Any]) -> Any:
        """The flat vector of a whole state."""
        return np.concatenate([(field.T if self.is_packed else field).reshape(-1) for field in fields])

    def matching(self, state: Any, what: str, convert: Callable[[Any], Any]) -> list[Any]:
        """The fields of something that must have y's keys, converted to arrays and in y's order."""
        given, paths = fields_of(state), self.paths
        if self.names and (self.is_packed or isinstance(state, Mapping)):
            paths = [(name,) for name in self.names]
        if given.keys() != set(paths):
            why = f"{what} is {_outline(list(given))}, but the state is {_outline(paths)}"
            raise refuse(why, "give it the keys of `y0`")
        fields = [convert(given[path]) for path in paths]
        if paths is self.paths:
            return fields
        for path, field in zip(paths, fields, strict=True):
            if field.shape not in ((), self.systems):
                why = f"{what} has the shape {field.shape} for `{spelled('y', path)}`, which is one number"
                raise refuse(why, "give each field the shape that it has in `y0`")
        fields = [to_host(field) if isinstance(field, np.ndarray) else field for field in fields]
        return [np.stack(np.broadcast_arrays(*fields), axis=-1)]

    def check_types(self, fields: Sequence[Any], what: str) -> None:
        if self.dtype.kind != "c" and any(field.dtype.kind == "c" for field in fields):
            raise refuse(f"{what} is complex, but the state is real", "make the model's `y0` complex")

    def check_shapes(self, fields: Sequence[Any], what: str, *, is_whole: bool = False) -> None:
        """A whole state has all systems. In any other, a field may be one number."""
        for path, shape, field in zip(self.paths, self.shapes, fields, strict=True):
            wanted = self.systems + shape if is_whole else shape
            if field.shape != wanted and (is_whole or field.shape):
                why = (
                    f"{what} has the shape {field.shape} for `{spelled('y', path)}`, whose shape is {wanted}"
                )
                fix = "give each field the shape that it has in `y0`"
                raise refuse(why, fix + (", but for one system" if self.systems and not is_whole else ""))

    def check_flat(self, shape: tuple[int, ...], last: tuple[int, ...]) -> None:
        if last != (self.size,):
            why = f"the state has the shape {shape}, and the model has {self.size} unknowns"
            raise refuse(why, "pass a flat vector like `model.y0`")

    def fields_in(self, state: Any, what: str) -> list[Any]:
        """Of a whole state, which is flat or arranged like y."""
        if type(state) is np.ndarray and state.dtype == self.dtype and state.shape == (self.size,):
            return self.split(state)
        if not isinstance(state, Mapping) and (flat := array_of(state, what)).shape == (self.size,):
            fields = self.split(flat)
        else:
            fields = self.matching(state, what, partial(array_of, what=what))
            self.check_shapes(fields, what, is_whole=True)
        self.check_types(fields, what)
        return fields

    def first_not_finite(self, fields: Sequence[Any]) -> tuple[str, complex] | None:
        """The name and value of the first NaN or infinity."""
        for path, field in zip(self.paths, map(np.asarray, fields), strict=True):
            if not (is_finite := np.isfinite(field)).all():
                index = np.unravel_index(np.argmin(is_finite), field.shape)
                if self.names:
                    return spelled("y", (self.names[int(index[-1])],)), field[index].item()
                where = f"[{', '.join(map(str, index))}]" if index else ""
                return spelled("y", path) + where, field[index].item()
        return None


def _systems_in(fields: Mapping[Path, Any]) -> tuple[int, ...]:
    (first, sample), fix = next(iter(fields.items())), "give every field a first axis of the systems"
    for path, field in fields.items():
        if not field.shape:
            raise refuse(f"batch=True, but `{spelled('y0', path)}` is one number", fix)
        if field.shape[0] != sample.shape[0]:
            names = spelled("y0", first), spelled("y0", path)
            why = f"`{names[0]}` has {sample.shape[0]:,} systems, and `{names[1]}` has {field.shape[0]:,}"
            raise refuse(why, fix)
    return tuple(sample.shape[:1])


def _outline(paths: list[Path]) -> str:
    if paths == [()]:
        return "one array"
    return f"a dict of {reprlib.repr([path[0] if len(path) == 1 else path for path in paths])}"
