"""Which views share bytes."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from samebits.runtime import views
from samebits.runtime.views import View


def overlapping_pairs(distinct: Sequence[View]) -> Iterator[tuple[int, int]]:
    """The positions of the pairs that overlap; no view is empty. Two cheap tests spare most a search."""
    rows = sorted((*views.byte_range(view), *_rhythm(view), number) for number, view in enumerate(distinct))
    lows, highs, periods, runs, numbers = np.array(rows, np.int64).reshape(-1, 5).T
    for position, stop in enumerate(np.searchsorted(lows, highs).tolist()):
        if stop == position + 1:
            continue
        later = slice(position + 1, stop)
        low, _, period, run, number = rows[position]
        if period and (periods[later] == period).all():
            common: Any = period
        else:
            common = np.gcd(periods[later], period)
            common[common == 0] = 1  # two solid views whose ranges meet
        lag = (lows[later] - low) % common
        for other in numbers[later][(lag < run) | (lag + runs[later] > common)].tolist():
            if views.overlap(distinct[number], distinct[other]):
                yield number, other


def _rhythm(view: View) -> tuple[int, int]:
    """A period and a length: the view is solid runs of that length, multiples of the period apart."""
    period, run = 0, view.itemsize
    for stride, extent in sorted(zip(map(abs, view.strides), view.shape, strict=True)):
        if stride <= run and not period:
            run += (extent - 1) * stride
        elif extent > 1:
            period = math.gcd(period, stride)
    return period, run
