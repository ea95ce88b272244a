"""An array that is split along axis 0 over the ranks of a team."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from samebits.backends.protocol import Device
from samebits.dist.layout import Cuts, RowLayout, Traffic, traffic_of, with_cuts
from samebits.dist.replicas import mention
from samebits.dist.team import Team
from samebits.dist.transfers import Parcels, Transfer
from samebits.errors import LaunchError
from samebits.runtime import copying, creation, views
from samebits.runtime.array import Array, checked_dtype
from samebits.runtime.distributed import Distributed
from samebits.runtime.views import View
from samebits.source import caller_span


class DistributedArray(Distributed, NDArrayOperatorsMixin):
    """Make one with `sb.dist.distribute`, `sb.dist.zeros` or `sb.dist.load`.

    Every rank must call each of its methods, in the same order.
    """

    def __init__(
        self, team: Team, layout: RowLayout, row_shape: tuple[int, ...], dtype: Any, device: Device
    ) -> None:
        """Zeros. This sends no message; `_enrol` must follow once the ranks have agreed."""
        self.shape = (layout.rows, *row_shape)
        self.dtype = dtype
        self._team = team
        self._serial = 0
        self._is_stale = False  # whether some rank's halo may differ from the rows that it copies
        self._settle(layout, self._new_window(layout, device))

    def _new_window(self, layout: RowLayout, device: Device) -> Array:
        return creation.zeros(
            (len(layout.window(self._team.rank)), *self.shape[1:]), self.dtype, device=device
        )

    def _settle(self, layout: RowLayout, window: Array) -> None:
        self._layout, self._memory = layout, window._view
        self._window = window  # as kernels are given it
        self._first_row = layout.window(self._team.rank).start
        self._owned = self._rows(self.rows)
        self._refresh: Transfer | None = None

    def _enrol(self, *, is_stale: bool) -> DistributedArray:
        self._serial, self._is_stale = self._team.enrol(self), is_stale
        return self

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def halo(self) -> int:
        return self._layout.halo

    @property
    def periodic(self) -> bool:
        return self._layout.periodic

    @property
    def rows(self) -> range:
        """The rows that this rank owns."""
        return self._layout.owned(self._team.rank)

    @property
    def device(self) -> Device:
        """That of this rank."""
        return self._team.placement.choose(self._window.device, {})

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        options = f"halo={self.halo}, periodic={self.periodic}, device={self._window.device.name!r}"
        return f"<distributed array: shape={self.shape}, dtype={self.dtype}, {options}>"

    def gather(self) -> View | None:
        """The whole array on rank 0, and None on the others.

        >>> whole = sb.dist.zeros(3).gather()
        >>> (whole is None) == (sb.dist.rank() > 0)
        True
        """
        team, whole = self._team, None
        with team.together(f"gather of {self._label}"):
            self._window.device.synchronize()
            whole = np.empty(self.shape, self.dtype) if team.rank == 0 else None
            receives = [] if whole is None else shares_of(whole, self._layout)
            transfer = Transfer(team, [(0, self._owned)], receives)
        transfer.run()
        return whole

    def numpy(self) -> View:
        """The whole array, on every rank.

        >>> print(sb.dist.distribute(np.arange(3)).numpy())
        [0 1 2]
        """
        with self._team.together(f"numpy of {self._label}"):
            whole = np.empty(self.shape, self.dtype)
            whole[self.rows.start : self.rows.stop] = copying.to_host(self._owned)
        for rank, share in shares_of(whole, self._layout):
            self._team.broadcast_into(share, rank)
        return whole

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> View:
        if copy is False:
            raise ValueError("a distributed array cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def copy(self) -> DistributedArray:
        """A copy that is split in the same way.

        >>> u = sb.dist.zeros(3)
        >>> u.copy().fill(1)
        >>> print(u.numpy())
        [0. 0. 0.]
        """
        return self.astype(self.dtype)

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> DistributedArray:
        return self.copy()

    def astype(self, dtype: Any) -> DistributedArray:
        """A copy, cast as in a kernel.

        >>> print(sb.dist.distribute(np.array([0.5, 1.5, 2.5])).astype(sb.i32).numpy())
        [0 1 2]
        """
        with self._team.together(f"a copy of {self._label}") as intent:
            result = self._like(checked_dtype(dtype))
            intent.text += f" as {result.dtype}"
            copying.assign(result._memory, self._memory, self.device)
        return result._enrol(is_stale=self._is_stale)

    def fill(self, value: Any) -> None:
        """Set every element to a number, or every row to an array of a row's shape.

        >>> u = sb.dist.zeros((2, 3))
        >>> u.fill(np.arange(3))
        >>> u.numpy().tolist()
        [[0.0, 1.0, 2.0], [0.0, 1.0, 2.0]]
        """
        with self._team.together(f"fill of {self._label}") as intent:
            row = creation.full(self.shape[1:] if np.ndim(value) else (), value, self.dtype, device="cpu")
            intent.text += mention("value", row._view if row.ndim else row._view[()], self.device)
        self._window.fill(row)
        self._is_stale = True

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        why = "a distributed array has no indexing, operators or ufuncs, and cannot be pickled"
        fix = "use a kernel, sb.ops or sb.dist.save, or work on its `.gather()`"
        raise LaunchError(why, caller_span(), fix)

    __array_ufunc__ = __getitem__ = __setitem__ = __reduce__ = _refuse
    __hash__ = object.__hash__

    # For the rest of the package

    @property
    def _label(self) -> str:
        return f"distributed array {self._serial} ({describe(self)})"

    def _rows(self, rows: range) -> View:
        return self._memory[rows.start - self._first_row : rows.stop - self._first_row]

    def _like(
        self, dtype: Any, row_shape: tuple[int, ...] | None = None, device: Any = None
    ) -> DistributedArray:
        row_shape = self.shape[1:] if row_shape is None else row_shape
        return DistributedArray(self._team, self._layout, row_shape, dtype, device or self.device)

    def _parcels(self, traffic: Traffic) -> tuple[Parcels, Parcels]:
        sends, receives = ([(peer, self._rows(rows)) for peer, rows in parcels] for parcels in traffic)
        return sends, receives

    def _start_refresh(self) -> Transfer:
        """Start filling the halos, which no longer count as stale."""
        if self._refresh is None:
            self._refresh = Transfer(
                self._team, *self._parcels(traffic_of(self._layout, None, self._team.rank))
            )
        self._refresh.start()
        self._is_stale = False
        return self._refresh

    def _recut(self, cuts: Cuts) -> None:
        old, new = self._layout, with_cuts(self._layout, cuts)
        with self._team.together(f"a new split of {self._label}"):
            window = self._new_window(new, self.device)
        traffic = traffic_of(old, new, self._team.rank)
        sends, _ = self._parcels(traffic)
        self._settle(new, window)
        Transfer(self._team, sends, self._parcels(traffic)[1]).run()
        self._is_stale = True

    # For the calls outside the package

    def _zeros_like(self, dtype: Any, device: Any) -> DistributedArray:
        with self._team.together(f"zeros like {self._label}") as intent:
            chosen = None if device is None else self._team.placement.choose(device, {})
            result = self._like(self.dtype if dtype is None else checked_dtype(dtype), device=chosen)
            intent.text += f" as {result.dtype}"
        return result._enrol(is_stale=False)

    def _stream(self, chunk_bytes: int) -> Iterator[View]:
        team, row_size = self._team, math.prod(self.shape[1:])
        team.agree(f"the fingerprint of {self._label}")
        own, step = self._owned.reshape(-1), chunk_bytes // self.dtype.itemsize
        for rank in range(team.size):
            count = len(self._layout.owned(rank)) * row_size
            for start in range(0, count, step):
                if rank == team.rank:
                    chunk = copying.to_host(own[start : start + step])
                else:
                    chunk = np.empty(min(step, count - start), self.dtype)
                team.broadcast_into(chunk, rank)
                yield chunk


def describe(array: View | DistributedArray) -> str:
    return f"{views.element_type(array.dtype)}{list(array.shape)}"


def shares_of(whole: View, layout: RowLayout) -> Parcels:
    """Each rank's rows of a whole array."""
    owned = map(layout.owned, range(len(layout.cuts) - 1))
    return [(rank, whole[rows.start : rows.stop]) for rank, rows in enumerate(owned)]


def align(arrays: Sequence[DistributedArray]) -> Team:
    """Give each row number one owner in all the arrays, which keep the new split. The longest one's wins."""
    team, cuts = arrays[0]._team, arrays[0]._layout.cuts
    if all(array._layout.cuts == cuts and array._team is team for array in arrays):
        return team
    if any(array._team is not team for array in arrays):
        why = "the distributed arrays of one call belong to different communicators"
        raise LaunchError(why, caller_span(), "make them all with the same comm=")
    cuts = max((array._layout.cuts for array in arrays), key=lambda cuts: (cuts[-1], cuts))
    for array in arrays:
        if array._layout.cuts != cuts:
            array._recut(cuts)
    return team
