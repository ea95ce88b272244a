"""Tell when an eager operation is an earlier one at another batch size or length.

One operation meets many shapes in a model whose sizes are fixed, and each should have the kernels that suit
it best. So a call is taken to be resized only if the same line of the same layer had other extents before,
or, as in a backward pass, if its extents have changed just as those of such a call did.
"""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import islice
from math import prod
from types import FrameType
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload

from samebits.runtime.dispatch.cache import BoundedCache
from samebits.source import caller_frame
from samebits.torch.families import Family, Member, Values
from samebits.torch.layouts import Layout, leaves
from samebits.torch.lowerings import table
from samebits.torch.programs import Program

_MOST_KINDS, _MOST_CALLS, _MOST_CHANGES = 1024, 256, 256
_NEARBY = 2  # Extents so near each other that change by as much, such as T and T - 1, are one size.
_PRODUCTS = frozenset({"mm", "addmm", "linear"})

Arguments = tuple[Sequence[Any], dict[str, Any]]

_changes: BoundedCache[bool] = BoundedCache(_MOST_CHANGES)  # each old extent with its new one


class Layer:
    """Like a `torch.nn.Module`, it makes the calls of its methods differ from those of another."""


class _Extents(NamedTuple):
    extents: tuple[int, ...]
    offsets: tuple[int, ...]
    rows: int  # of the first operand that is no vector
    site: Hashable = None


class _Resized:
    """A family, with the positions of the extents that vary in it, and its latest call."""

    def __init__(self, family: Family, varying: set[int], latest: _Extents) -> None:
        self.family, self.varying, self.latest = family, varying, latest

    def has(self, call: _Extents) -> bool:
        return self.varying.issuperset(_differences(self.latest, call))


class Resizing:
    """For one operation. `trace` makes its program for some arguments."""

    def __init__(self, op: OpOverload) -> None:
        is_range = table.stem_of(op) == "arange"
        self._names = [each.name for each in op._schema.arguments]
        self._sizes = {each.name for each in op._schema.arguments if is_range or _holds_sizes(each.real_type)}
        self._is_run_time = table.varying_parameters(op)
        self._is_product = table.stem_of(op) in _PRODUCTS
        self._growing = lowering.growing if (lowering := table.lowering_of(op)) else {}
        self._kinds: BoundedCache[tuple[deque[_Extents], list[_Resized]]] = BoundedCache(_MOST_KINDS)

    def family_of(self, given: Arguments, trace: Callable[..., Program], room: int = 0) -> Family | None:
        """None for a call that is not taken to be resized. `room` is an extent that is sure to change."""
        kind, call, growing = self._described(given)
        earlier, families = self._kinds.get(kind) or self._kinds.put(kind, (deque(maxlen=_MOST_CALLS), []))
        if not (resized := next((each for each in reversed(families) if each.has(call)), None)):
            call = call._replace(site=_site())
            growing |= {at for at, extent in enumerate(call.extents) if room and extent == room}
            shorter = call._replace(extents=tuple(n - (at in growing) for at, n in enumerate(call.extents)))
            before = shorter if growing else self._before(call, earlier)
            earlier.append(call)
            if not before:
                return None
            varying = {*_differences(before, call)}
            for other in families:  # What varied before still does.
                if other.varying.union(varying).issuperset(_differences(other.latest, call)):
                    varying |= other.varying
            families.append(
                resized := _Resized(self._family(given, trace, before, call, varying), varying, before)
            )
        if any(isinstance(each, Tensor) and each.requires_grad for each in leaves(given)):
            for at in _differences(resized.latest, call):
                _changes.put((resized.latest.extents[at], call.extents[at]), True)
        resized.latest = call
        return resized.family

    def _before(self, call: _Extents, earlier: Sequence[_Extents]) -> _Extents | None:
        def is_resized(old: _Extents) -> bool:
            changed = _differences(old, call)
            if changed and all((old.extents[at], call.extents[at]) in _changes for at in changed):
                return True
            # Otherwise a loop over layers that are plain tensors would pass for one layer.
            has_other_weights = self._is_product and changed and call.rows == old.rows
            return call.site is not None and old.site == call.site and not has_other_weights

        found = filter(is_resized, reversed(earlier))
        return min(found, key=lambda old: len(_differences(old, call)), default=None)

    def _named(self, given: Arguments) -> Iterator[tuple[str, Any]]:
        return iter((*zip(self._names, given[0], strict=False), *given[1].items()))

    def _described(self, given: Arguments) -> tuple[Hashable, _Extents, set[int]]:
        """What resizing leaves alone, what it may change, and the positions of the extents that grow."""
        kind: list[Any] = [torch.get_default_dtype()]
        extents, offsets, growing = list[int](), list[int](), set[int]()
        for name, argument in self._named(given):
            kind.append(name)
            for value in leaves(argument):
                if isinstance(value, Tensor):
                    layout = Layout.of(value)
                    kind += value.dtype, value.device, *layout.order, *map(bool, layout.strides)
                    kind.append(layout.shape if _is_weight(value) else tuple(min(n, 2) for n in layout.shape))
                    if name in self._growing and layout.shape and layout.shape[self._growing[name]] > 1:
                        growing.add(len(extents) + value.dim() + self._growing[name])
                    kind += [times > 1 or rest > 0 for _, times, rest in layout.pitches]
                    extents += *layout.shape, *(times for _, times, _ in layout.pitches)
                    offsets.append(value.storage_offset())
                elif type(value) is int and name in self._sizes:
                    kind.append(min(value, 2))
                    extents.append(value)
                else:
                    is_free = self._is_run_time[name] and table.is_run_time(value)
                    kind.append(type(value) if is_free or isinstance(value, torch.Generator) else repr(value))
        matrices = (each for each in leaves(given) if isinstance(each, Tensor) and each.dim() > 1)
        rows = next((prod(each.shape[:-1]) for each in matrices), 0)
        return tuple(kind), _Extents(tuple(extents), tuple(offsets), rows), growing

    def _family(
        self,
        given: Arguments,
        trace: Callable[..., Program],
        before: _Extents,
        call: _Extents,
        varying: set[int],
    ) -> Family:
        sizes: dict[int, int] = {}  # for each varying extent, the position of the one that it follows
        for at in sorted(varying):
            near = (k for k in sizes.values() if abs(call.extents[k] - call.extents[at]) <= _NEARBY)
            change = call.extents[at] - before.extents[at]
            sizes[at] = next((k for k in near if call.extents[k] - before.extents[k] == change), at)
        drifts = iter([old != new for old, new in zip(before.offsets, call.offsets, strict=True)])
        alignments = [
            each.itemsize * next(drifts) if isinstance(each, Tensor) else 0
            for name, argument in self._named(given)
            for each in leaves(argument)
            if isinstance(each, Tensor) or (self._is_run_time[name] and table.is_run_time(each))
        ]
        outline = self._rewritten(given, Layout.of, lambda number: number)  # which keeps no tensor alive

        def member(values: Values) -> Member:
            extents = (
                extent - call.extents[sizes[at]] + values[sizes[at]] if at in sizes else extent
                for at, extent in enumerate(call.extents)
            )
            layouts: list[Layout] = []

            def resized(layout: Layout) -> Layout:
                shape = tuple(islice(extents, len(layout.shape)))
                layouts.append(layout.resized(shape, islice(extents, len(layout.pitches))))
                return layouts[-1]

            arguments = self._rewritten(outline, resized, lambda _: next(extents))
            whole = Layout.packed(torch.bool, tuple(values.values()))  # for an operation that takes no tensor
            return Member([*layouts, whole], partial(self._traced, trace, arguments), alignments)

        return Family(member, {at: call.extents[at] for at in sizes.values()})

    def _traced(self, trace: Callable[..., Program], arguments: Arguments) -> Program:
        return trace(*self._rewritten(arguments, lambda layout: layout.empty("meta"), lambda number: number))

    def _rewritten(
        self, given: Arguments, of_tensor: Callable[[Any], Any], of_size: Callable[[int], int]
    ) -> Arguments:
        def rewritten(name: str, value: Any) -> Any:
            if isinstance(value, Tensor | Layout):
                return of_tensor(value)
            if isinstance(value, list | tuple):
                return [rewritten(name, each) for each in value]
            return of_size(value) if type(value) is int and name in self._sizes else value

        args = list(map(rewritten, self._names, given[0]))
        return args, {name: rewritten(name, value) for name, value in given[1].items()}


def _differences(old: _Extents, new: _Extents) -> list[int]:
    return [at for at, pair in enumerate(zip(old.extents, new.extents, strict=True)) if pair[0] != pair[1]]


def _holds_sizes(type_: Any) -> bool:
    return isinstance(type_, torch.SymIntType) or any(map(_holds_sizes, type_.containedTypes()))


def _is_weight(tensor: Tensor) -> bool:
    return isinstance(tensor if tensor._base is None else tensor._base, torch.nn.Parameter)


def _site() -> Hashable:
    """The lines and layers by which a call came, from the outermost layer on. A backward pass has none."""
    if torch._C._current_autograd_node() is not None:
        return None
    frame: FrameType | None = sys._getframe()
    path, users, length = list[Hashable](), caller_frame(), 0
    while frame:
        code = frame.f_code
        owner = frame.f_locals.get("self") if code.co_varnames[:1] == ("self",) else None
        is_layer = isinstance(owner, torch.nn.Module | Layer)
        path.append((id(code), frame.f_lineno, is_layer and id(owner)))
        length = len(path) if is_layer or frame is users else length
        frame = frame.f_back
    return hash(tuple(path[:length]))
