"""The reductions and scans of `sb.ops` on distributed arrays.

A result that keeps axis 0 is distributed like its operand. Any other is whole on every rank.
"""

from __future__ import annotations

import functools
import inspect
import math
import reprlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from samebits.dist import deposits, tree
from samebits.dist.array import DistributedArray, align, describe
from samebits.dist.launching import distributed_in
from samebits.dist.layout import layout_of
from samebits.dist.replicas import mention
from samebits.dist.team import Team
from samebits.ops.calls import Call
from samebits.ops.fold import exact, folding, reductions
from samebits.ops.fold.kernels import readers
from samebits.ops.fold.kernels.folds import OPS, element
from samebits.ops.fold.lines import Shape
from samebits.runtime.array import Array, is_array, view_of
from samebits.runtime.views import View, as_parts

_FOLDS = {"sum": "sum", "prod": "prod", "min": "min", "max": "max", "any": "or", "all": "and"}
_SEARCHES = ("argmin", "argmax")
_SCANS = ("cumsum", "scan")
_NAMES = (*_FOLDS, *_SEARCHES, *_SCANS, "count_nonzero", "dot", "fsum")

_signature = functools.cache(inspect.signature)


def call_primitive(primitive: Callable[..., Any], args: Sequence[Any], keywords: dict[str, Any]) -> Any:
    if primitive.__name__ not in _NAMES:
        return primitive(*args, **keywords)  # which says that it takes no distributed array
    bound = _signature(primitive).bind(*args, **keywords)
    bound.apply_defaults()
    options = dict(bound.arguments)
    if primitive.__name__ == "dot":
        _replicate_misfits(options)
    operands = distributed_in([value for name, value in options.items() if name != "out"])
    team = align(operands or distributed_in([options["out"]]))
    with team.together(f"sb.ops.{primitive.__name__}") as intent:
        intent.text += f"({', '.join(_mention(*pair) for pair in options.items() if pair[0] != 'device')})"
        job = _Job(team, primitive.__name__, options)
        intent.text += job.mention_replicas()
    return job.run(primitive)


def _mention(name: str, value: Any) -> str:
    if isinstance(value, DistributedArray):
        return f"{name}={value._label}"
    return f"{name}={describe(view_of(value, f'`{name}`')) if is_array(value) else _shown(value)}"


def _shown(option: Any) -> str:
    """Axes in full. Of a long list of numbers, `mention_replicas` has the rest."""
    return repr(option) if isinstance(option, tuple | list) and len(option) <= 32 else reprlib.repr(option)


def _ndim(value: Any) -> int:
    return value.ndim if isinstance(value, DistributedArray) else view_of(value, "an operand").ndim


def _split_axes(a: Any, b: Any, axis: Any) -> tuple[int, int]:
    """Where axis 0 of each operand lies among the axes of `dot`'s products."""
    first, second = _ndim(a), _ndim(b)
    if axis is None and first and second:
        count = first + second - 1
        return 0 if first > 1 else count - 1, first - 1 if second > 2 else count - 1
    count = max(first, second)
    return count - first, count - second


def _replicate_misfits(options: dict[str, Any]) -> None:
    """Make an operand of `dot` whole if every rank needs all of it, as a matrix needs its vector."""
    a, b, axis = options["a"], options["b"], options["axis"]
    if b is None:
        return
    splits = _split_axes(a, b, axis)
    pairs = [
        (name, at)
        for name, at in zip("ab", splits, strict=True)
        if isinstance(options[name], DistributedArray)
    ]
    if not pairs:
        return
    lead, split = min(pairs, key=lambda pair: (pair[1], -len(options[pair[0]])))
    for name, at in pairs:
        if at != split or (len(options[name]) == 1 and name != lead):
            options[name] = options[name].numpy()


class _Job:
    """A call, checked and seen as operands of one shape that are split along their first axis."""

    def __init__(self, team: Team, name: str, options: dict[str, Any]) -> None:
        self._team, self._name, self._options = team, name, options
        given = {key: options[key] for key in ("x", "a", "b") if key in options}
        out = options["out"]
        arrays = [value for value in given.values() if isinstance(value, DistributedArray)]
        local = {key: _owned(value) for key, value in given.items()}
        places = {array._window._place: "the array" for array in arrays}
        device = team.placement.choose(options["device"], places)
        call = self._call = Call(name, device, None if isinstance(out, DistributedArray) else out, **local)
        if not arrays:
            raise call.error(
                "no operand is itself a distributed array", "pass one, or else only ordinary arrays"
            )
        self._lead = arrays[0]
        self._operands: Sequence[View] = call.inputs
        self._shape, self._split = self._lead.shape, 0
        if name == "dot":
            self._axes = self._pair_up(*given.values())
        elif name in _SCANS and options["axis"] is not None:
            self._axes = (call.axis(options["axis"], self._lead.ndim),)
        else:
            self._axes = call.axes(options["axis"], self._lead.ndim)
        if name in ("min", "max", *_SEARCHES):
            call.require_order(self._lead)
            reductions.refuse_empty(call, self._shape, self._axes)
        self._choose_fold()
        self._spread: DistributedArray | None = None
        self._make_result(out)

    def mention_replicas(self) -> str:
        """The values of the operands and options that are not distributed."""
        return "".join(
            mention(name, view_of(value, f"`{name}`"), self._call.device)
            for name, value in self._options.items()
            if name != "out" and (is_array(value) or (name in ("a", "b") and value is not None))
            if not isinstance(value, DistributedArray)
        )

    def _pair_up(self, a: Any, b: Any) -> Shape:
        call, axis = self._call, self._options["axis"]
        if b is None:
            raise call.error("`b` is None", "pass an array")
        operands = list(zip((a, b), call.inputs, _split_axes(a, b, axis), strict=True))
        wholes = [
            np.broadcast_to(False, x.shape if isinstance(x, DistributedArray) else view.shape)
            for x, view, _ in operands
        ]
        (paired, _), axes = reductions.paired(call, wholes[0], wholes[1], axis)
        self._shape = paired.shape
        self._split = split = next(at for x, _, at in operands if isinstance(x, DistributedArray))
        if (split and axes != (split,)) or len(self._lead) != paired.shape[split]:
            why = "the distributed array's axis 0 must be the result's first axis, or the one that is summed"
            raise call.error(why, "pass the whole of that array, from `.numpy()`")
        rows = self._lead.rows
        shape = (*paired.shape[:split], len(rows), *paired.shape[split + 1 :])
        turned = reductions.turned_for_dot(*call.inputs) if axis is None else call.inputs
        self._operands = [
            np.moveaxis(np.broadcast_to(view, shape, subok=True), split, 0)
            if isinstance(x, DistributedArray)
            else np.moveaxis(np.broadcast_to(view, paired.shape, subok=True), split, 0)[
                rows.start : rows.stop
            ]
            for (x, _, _), view in zip(operands, turned, strict=True)
        ]
        return axes

    def _choose_fold(self) -> None:
        call, name, options, given = self._call, self._name, self._options, self._operands[0].dtype
        order = options.get("order", "tree")
        read: object = element
        if name == "dot":
            op, dtype = "sum", reductions.product_dtype(call, given, self._operands[1].dtype)
            read = readers.product_in(folding.fold_into("sum", dtype).dtype)
        elif name == "count_nonzero":
            op, dtype, read = "sum", np.dtype(np.int64), readers.is_nonzero
        elif name == "fsum":
            op, dtype = "sum", np.dtype(np.float64) if given.kind in "biu" else given
        elif name in _SEARCHES:
            op, dtype = "min", np.dtype(np.int64)
        else:
            op = call.choice("op", options.get("op", _FOLDS.get(name, "sum")), OPS)
            dtype = folding.result_dtype(
                op, given, np.bool_ if name in ("any", "all") else options.get("dtype")
            )
            read = readers.is_nonzero if dtype.kind == "b" else element
        self._dtype, self._fold = dtype, folding.checked_fold(call, op, dtype, order, read)

    def _make_result(self, out: Any) -> None:
        call, lead, axes = self._call, self._lead, self._axes
        layout = lead._layout
        if self._name not in _SCANS:
            keepdims = self._options["keepdims"]
            kept = [(axis, 1 if axis in axes else extent) for axis, extent in enumerate(self._shape)]
            shape = tuple(extent for axis, extent in kept if keepdims or axis not in axes)
            if self._split in axes:
                if isinstance(out, DistributedArray):
                    raise call.error(
                        "the result is whole on every rank, but `out` is distributed",
                        "pass an ordinary array",
                    )
                self._result = call.result(shape, self._dtype)
                return
        elif self._options["axis"] is None:
            shape, width = (lead.size,), math.prod(lead.shape[1:])
            layout = layout_of(lead.size, tuple(cut * width for cut in layout.cuts), lead.halo, lead.periodic)
        else:
            shape = lead.shape
        if out is None:
            out = DistributedArray(self._team, layout, shape[1:], self._dtype, call.device)
        elif not isinstance(out, DistributedArray) or (out.shape, out.dtype) != (shape, self._dtype):
            why = f"the result is a distributed array of {self._dtype} and shape {shape}, but `out` is not"
            raise call.error(why, "pass such an array, or leave out= away")
        elif out._team is not self._team or out.device.name != call.device.name:
            raise call.error("`out` has another device or communicator", "make it with sb.zeros_like")
        self._spread, self._cuts = out, layout.cuts

    def run(self, primitive: Callable[..., Any]) -> Any:
        team, spread = self._team, self._spread
        if spread is not None and spread._layout.cuts != self._cuts:
            spread._recut(self._cuts)
        result = self._result if spread is None else spread._owned
        axes = (0,) if self._split else self._axes
        if team.size == 1 or 0 not in axes:
            self._run_alone(primitive, axes, result)
        elif self._size:
            self._run_across(axes, result)
        elif spread is None:
            self._call.fill(result, self._fold.empty)
        if spread is None:
            return self._call.finish(result)
        spread._is_stale = True
        return spread if spread is self._options["out"] else spread._enrol(is_stale=True)

    @property
    def _size(self) -> int:
        return math.prod(self._shape)

    def _run_alone(self, primitive: Callable[..., Any], axes: Shape, result: View) -> None:
        device = self._call.device
        operands = zip("ab" if self._name == "dot" else "x", self._operands, strict=True)
        options = self._options | {key: Array(view, device.name) for key, view in operands}
        if self._name not in _SCANS:
            shape = self._operands[0].shape
            result = result.reshape([1 if axis in axes else extent for axis, extent in enumerate(shape)])
            options |= {"axis": axes, "keepdims": True}
        primitive(**options | {"out": Array(result, device.name), "device": device})

    def _run_across(self, axes: Shape, result: View) -> None:
        """Along lines that run through all ranks."""
        team, call, fold, shape = self._team, self._call, self._fold, self._operands[0].shape
        kept = tuple(axis for axis in range(len(shape)) if axis not in axes)
        width, rows = math.prod(shape[axis] for axis in axes[1:]), self._lead.rows
        own, length = range(rows.start * width, rows.stop * width), len(self._lead) * width
        kept_shape = tuple(shape[axis] for axis in kept)
        lines = [
            call.reshaped(view.transpose(axes + kept), (len(own), *kept_shape)) for view in self._operands
        ]
        if self._name in _SCANS:
            x, target = (view.reshape(len(own), math.prod(kept_shape)) for view in (lines[0], result))
            manner = (bool(self._options.get(option)) for option in ("exclusive", "reverse"))
            tree.scan_lines(team, call, fold, x, target, own, length, *manner)
        elif self._name == "fsum":
            add_to = functools.partial(deposits.add_lines, team, call, as_parts(lines[0]))
            exact.accumulate(call, as_parts(result.reshape(1, *kept_shape)), add_to)
        elif self._name in _SEARCHES:
            found = tree.find_in_lines(team, call, lines[0], own, largest=self._name == "argmax")
            call.copy(result.reshape(kept_shape), found)
        else:
            call.copy(result.reshape(kept_shape), tree.reduce_lines(team, call, fold, lines, own, length))


def _owned(value: Any) -> Any:
    return Array(value._owned, value._window._place) if isinstance(value, DistributedArray) else value
