"""pandas' `Series` and xarray's `DataArray` in a trace: traced values, and labels that stay on the host.

The libraries themselves work out a result's labels, once, from *samples*. A sample has the dimensions and
the attributes of what it stands for, but two elements along each axis. In place of each label (the name,
the index, a coordinate) it has the number of the first outer object with such a label. So the labels may
change from call to call, as long as those that were equal stay equal.

In traced code a labelled array is a `Deferred` call of its `Labels`, on the values and on those objects.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from samebits.interchange import is_labelled
from samebits.introspection.keys import constant_key
from samebits.tracing.core.state import current
from samebits.tracing.core.tracer import Tracer
from samebits.tracing.python.state.values import Deferred

NAME = None  # the key of that label. The others are keyed by their own names
SAMPLE_EXTENT = 2


class Labels:
    """`numbers` has the number in each of the sample's labels."""

    def __init__(self, sample: Any) -> None:
        self.sample, self.outline = sample, self.outline_of(sample)
        self.numbers = {
            key: int(np.ravel(label)[0]) for key, label in self.of(sample).items() if label is not None
        }

    @staticmethod
    def values_of(array: Any) -> Any:
        raise NotImplementedError

    @staticmethod
    def of(array: Any) -> dict[Hashable, Any]:
        raise NotImplementedError

    @staticmethod
    def dimensions_of(array: Any) -> tuple[Hashable, ...]:
        raise NotImplementedError

    @staticmethod
    def outline_of(array: Any) -> Hashable:
        """All that a sample takes over as it is."""
        raise NotImplementedError

    @staticmethod
    def are_alike(one: Any, other: Any) -> bool:
        """For two labels other than names."""
        raise NotImplementedError

    @staticmethod
    def sample_of(array: Any, values: Any, numbers: Mapping[Hashable, int]) -> Any:
        raise NotImplementedError

    def attach(self, values: Any, name: Hashable, holders: Mapping[Hashable, Any]) -> Any:
        """`holders` has an object with each label."""
        raise NotImplementedError

    def __call__(self, values: Any, *holders: Any) -> Any:
        by_key = dict(zip(self.numbers, holders, strict=True))
        return self.attach(np.asarray(values), by_key.pop(NAME).name if NAME in by_key else None, by_key)

    @classmethod
    def have_same(cls, key: Hashable, one: Any, other: Any) -> bool:
        if key is NAME:
            return constant_key(one.name) == constant_key(other.name)
        return cls.are_alike(cls.of(one)[key], cls.of(other)[key])


class SeriesLabels(Labels):
    @staticmethod
    def values_of(array: Any) -> Any:
        return array.values if isinstance(array.dtype, np.dtype) else None

    @staticmethod
    def of(array: Any) -> dict[Hashable, Any]:
        return {NAME: array.name, "index": array.index}

    @staticmethod
    def dimensions_of(array: Any) -> tuple[Hashable, ...]:
        return ("index",)

    @staticmethod
    def outline_of(array: Any) -> Hashable:
        return array.name is None, _key(array.attrs)

    @staticmethod
    def are_alike(one: Any, other: Any) -> bool:
        return one is other or bool(one.identical(other))

    @staticmethod
    def sample_of(array: Any, values: Any, numbers: Mapping[Hashable, int]) -> Any:
        sample = type(array)(values, [numbers["index"]] * SAMPLE_EXTENT, name=numbers.get(NAME))
        sample.attrs = copy.deepcopy(array.attrs)
        return sample

    def attach(self, values: Any, name: Hashable, holders: Mapping[Hashable, Any]) -> Any:
        series = type(self.sample)(values, holders["index"].index.view(), name=name, copy=False)
        series.attrs = copy.deepcopy(self.sample.attrs)
        return series


class DataArrayLabels(Labels):
    @staticmethod
    def values_of(array: Any) -> Any:
        return array.data

    @staticmethod
    def of(array: Any) -> dict[Hashable, Any]:
        return {NAME: array.name, **array.coords.variables}

    @staticmethod
    def dimensions_of(array: Any) -> tuple[Hashable, ...]:
        return tuple(array.dims)

    @staticmethod
    def outline_of(array: Any) -> Hashable:
        coordinates = {key: (each.dims, each.attrs) for key, each in array.coords.variables.items()}
        options = sys.modules["xarray"].get_options()
        rules = [options[name] for name in options if name.startswith(("arithmetic", "keep_attrs"))]
        return _key((array.name is None, array.dims, array.attrs, coordinates, rules))

    @staticmethod
    def are_alike(one: Any, other: Any) -> bool:
        return one.dtype == other.dtype and bool(one.equals(other))

    @staticmethod
    def sample_of(array: Any, values: Any, numbers: Mapping[Hashable, int]) -> Any:
        coordinates = {
            key: (each.dims, np.full((SAMPLE_EXTENT,) * each.ndim, numbers[key]), copy.deepcopy(each.attrs))
            for key, each in array.coords.variables.items()
        }
        return type(array)(values, coordinates, array.dims, numbers.get(NAME), copy.deepcopy(array.attrs))

    def attach(self, values: Any, name: Hashable, holders: Mapping[Hashable, Any]) -> Any:
        sample, variables, indexes = self.sample, {}, {}
        for key, holder in holders.items():
            variables[key] = holder.coords.variables[key].copy(deep=False)
            variables[key].attrs = copy.deepcopy(sample.coords.variables[key].attrs)
            if key in (own := holder.xindexes):
                indexes[key] = own[key]
        coordinates = sys.modules["xarray"].Coordinates(variables, indexes)
        return type(sample)(values, coordinates, sample.dims, name, copy.deepcopy(sample.attrs))


_KINDS: dict[str, type[Labels]] = {"Series": SeriesLabels, "DataArray": DataArrayLabels}


def _key(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict | list | tuple):
        return type(value), *map(_key, value.items() if isinstance(value, dict) else value)
    return constant_key(value)


def with_labels(sample: Any, values: Tracer) -> Deferred:
    """Equal labels are one object, so that paths which bring them can be joined."""
    trace, kind = current(), type(sample)
    made = _KINDS[kind.__name__](sample)
    labels = trace.labels.setdefault((kind, sample.dtype, made.outline, tuple(made.numbers.items())), made)
    return Deferred(kind, labels, values, *(trace.labelled[at][0] for at in labels.numbers.values()))


def traced(value: Any) -> Deferred | None:
    """None unless it is a labelled array of numbers that samebits has."""
    if type(value) is Deferred:
        return value if isinstance(value.function, Labels) else None
    if not is_labelled(type(value)) or not (outer := current().heap.outer(value)):
        return None
    heap, known = current().heap, current().labelled
    found: Deferred | None = next((made for original, made in known if original is value), None)
    if found:
        return found
    kind, guards = _KINDS[type(value).__name__], heap.guards
    memory = guards.read(kind.values_of, outer.source)
    if not isinstance(memory.value, np.ndarray):
        return None
    if type(values := heap.adopt(memory, outer.label, outer.is_argument)) is not Tracer:
        return None
    guards.require_equal(guards.read(kind.outline_of, outer.source), lambda outline: outline)
    current().selected.append(values)
    earlier = [made if type(original) is type(value) else None for original, made in known]
    numbers = {
        key: _number(key, value, earlier) for key, label in kind.of(value).items() if label is not None
    }
    sample = kind.sample_of(value, np.ones((SAMPLE_EXTENT,) * values.ndim, values.dtype), numbers)
    known.append((value, None))
    known[-1] = value, (made := with_labels(sample, values))
    return made


def _number(key: Hashable, array: Any, earlier: Sequence[Any]) -> int:
    heap = current().heap
    for at, made in enumerate(earlier):
        if made and made.function.numbers.get(key) == at:
            sources = (heap.outer(each).source for each in (current().labelled[at][0], array))  # type: ignore[union-attr]
            if heap.guards.answer(made.function.have_same, heap.guards.constant(key), *sources):
                return at
    return len(earlier)
