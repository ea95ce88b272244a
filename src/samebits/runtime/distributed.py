"""What the runtime must know of an array that is split over MPI ranks. Calls that meet one defer to it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from samebits.backends.protocol import Origin
from samebits.introspection.trees import MAX_NESTING


class Distributed(ABC):
    """Every rank calls each of these methods together."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    _memory: np.ndarray[Any, Any]  # a view of this rank's rows and their halos

    # `sb.dist` supplies these. A launch's options are its threads, groups, group size and device.
    _launch: Callable[[Any, Sequence[Any], tuple[Any, ...], Origin], None]  # kernel, arguments and options
    _primitive: Callable[[Callable[..., Any], Sequence[Any], dict[str, Any]], Any]  # a call of `sb.ops`
    _fixpoint: Callable[..., Any]  # a call of `sb.fixpoint`, with all of its arguments

    @abstractmethod
    def _zeros_like(self, dtype: Any, device: Any) -> Any: ...

    @abstractmethod
    def _stream(self, chunk_bytes: int) -> Iterator[np.ndarray[Any, Any]]:
        """The elements in C order, as host arrays of bounded size."""


def first_distributed(values: Iterable[Any], depth: int = 0) -> Distributed | None:
    """A plain loop, and no `trees.walk`, since every call on distributed arrays comes this way."""
    for value in values:
        if isinstance(value, Distributed):
            return value
        if isinstance(value, tuple) and depth < MAX_NESTING:
            if (found := first_distributed(value, depth + 1)) is not None:
                return found
    return None
