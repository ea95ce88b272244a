"""Trace the terms of a schedule."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits.ode.esm.operations import LOOKUPS, OPERATIONS
from samebits.ode.esm.scheduling import Schedule, Stage
from samebits.ode.esm.terms import Table, Term, Terms
from samebits.tracing import take, vmap
from samebits.tracing.core.tracer import lift

_MOST_STACKED = 32  # elements of a result that are put together without a table
_LONGEST_STACK = 512  # since following the stores into one takes quadratic time


class Place(NamedTuple):
    """An element of a traced vector, or without a position, a traced number."""

    source: Any
    position: int | None = None


class Evaluation:
    """It traces all the steps at once. Then `vector` gives the values of any of their terms."""

    def __init__(self, terms: Terms, schedule: Schedule, t: Any, variables: Mapping[str, Place]) -> None:
        self._terms, self._stages = terms, schedule.stages
        self._places: dict[int, Place] = {}
        for number in schedule.stages:
            if terms[number].op == "variable":
                self._places[number] = variables[terms[number].data]
            elif terms[number].op == "time":
                self._places[number] = Place(t)
        for step in schedule.steps:
            if len(step) == 1:
                self._places[step[0]] = Place(self._one(terms[step[0]]))
            else:
                made = self._many([terms[number] for number in step])
                self._places.update({number: Place(made, position) for position, number in enumerate(step)})

    def _scalar(self, number: int) -> Any:
        if (value := self._terms.value_of(number)) is not None:
            return lift(np.float64(value))
        source, position = self._places[number]
        return lift(source).astype(np.float64) if position is None else source[position]

    def vector(self, numbers: Sequence[int]) -> Any:
        if len(numbers) <= _MOST_STACKED:
            return np.stack([self._scalar(number) for number in numbers])
        return self._gathered(numbers)

    def _one(self, term: Term) -> Any:
        args = [self._scalar(number) for number in term.args]
        if term.op != "sum":
            return _computed(term, args)
        addends = [weight * arg for weight, arg in zip(term.data, args, strict=True)]
        while len(addends) > 1:
            addends = [
                functools.reduce(operator.add, addends[at : at + 2]) for at in range(0, len(addends), 2)
            ]
        return addends[0]

    def _many(self, group: list[Term]) -> Any:
        """Short sums are filled with -0.0, and short products with 1.0, which change no bit."""
        width = max(len(term.args) for term in group)
        if group[0].op == "sum":
            weights = np.array([_filled(term.data, width, 1.0) for term in group])
            args = [arg for term in group for arg in _filled(term.args, width, None)]
            return (lift(weights) * self._gathered(args, -0.0, weights.shape)).sum(axis=1)
        columns = zip(*(_filled(term.args, width, None) for term in group), strict=True)
        args = [
            self._scalar(each[0]) if len(set(each)) == 1 else self._gathered(each, 1.0) for each in columns
        ]
        if group[0].op not in LOOKUPS:
            return _computed(group[0], args)
        tables = [_stacked(each) for each in zip(*(term.data for term in group), strict=True)]
        axes = [0 if arg.ndim else None for arg in args]
        axes += [
            0 if each.ndim > len(one.shape) else None for each, one in zip(tables, group[0].data, strict=True)
        ]
        return vmap(OPERATIONS[group[0].op].compute, tuple(axes))(*args, *tables)

    def _gathered(self, numbers: Sequence[Any], filler: float = 0.0, shape: tuple[int, ...] = (-1,)) -> Any:
        """The values of these terms, with `filler` for None. Those of earlier stages are gathered apart."""
        stage = max(self._stages.get(number, Stage.NEVER) for number in numbers)
        if stage is Stage.NEVER:
            values = [filler if number is None else self._terms.value_of(number) for number in numbers]
            return lift(np.array(values, np.float64).reshape(shape))
        distinct = dict.fromkeys(numbers)
        earlier = [number for number in distinct if self._stages.get(number, Stage.NEVER) < stage]
        pieces = [self._gathered(earlier, filler)] if earlier else []
        positions = {number: position for position, number in enumerate(earlier)}
        places = {number: self._places[number] for number in distinct if number not in positions}
        scalars = [number for number, place in places.items() if place.position is None]
        positions |= {number: position for position, number in enumerate(scalars, len(earlier))}
        for start in range(0, len(scalars), _LONGEST_STACK):
            pieces.append(np.stack([self._scalar(each) for each in scalars[start : start + _LONGEST_STACK]]))
        starts: dict[int, int] = {}  # of each vector in the pool, by its identity
        for number, (source, position) in places.items():
            if position is not None:
                if id(source) not in starts:
                    starts[id(source)] = sum(map(len, pieces))
                    pieces.append(source)
                positions[number] = starts[id(source)] + position
        pool = np.concatenate(pieces) if len(pieces) > 1 else pieces[0]
        index = np.array([positions[number] for number in numbers], np.int64)
        if (np.diff(index) == 1).all():
            return pool[int(index[0]) : int(index[-1]) + 1].reshape(shape)
        return take(pool, index.reshape(shape), "clamp")


def _computed(term: Term, args: list[Any]) -> Any:
    if term.op == "product":
        return functools.reduce(operator.mul, args)
    if term.op in LOOKUPS:
        return LOOKUPS[term.op].compute(*args, *(lift(table.array()) for table in term.data))
    return OPERATIONS[term.op].compute(*args, *([] if term.data is None else [term.data]))


def _stacked(tables: Sequence[Table]) -> Any:
    """Or just one, if they are all the same."""
    return lift(tables[0].array() if len(set(tables)) == 1 else np.stack([each.array() for each in tables]))


def _filled(items: tuple[Any, ...], width: int, filler: Any) -> tuple[Any, ...]:
    return items + (filler,) * (width - len(items))
