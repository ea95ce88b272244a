"""The cache of warm calls, which kernels, primitives, jitted functions and distributed launches all use."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from typing import Any, TypeVar

from samebits.runtime.dispatch import summaries
from samebits.runtime.dispatch.summaries import Convention, Options, Summarizer, Summary

T = TypeVar("T")

_MOST_CALLS = 1024
_MOST_RECENT = 4  # To try more summarizers would take longer than to look one up.


class BoundedCache(dict[Hashable, T]):
    """It starts afresh when it is full. That is one step, and so is safe among threads."""

    __slots__ = ("_limit",)

    def __init__(self, limit: int) -> None:
        self._limit = limit

    def put(self, key: Hashable, value: T) -> T:
        if len(self) >= self._limit and key not in self:
            self.clear()
        self[key] = value
        return value


class CallCache(BoundedCache[T]):
    """What was worked out for earlier calls, by their keys. An entry must keep none of their arrays.

        key, values, leaves, objects = cache.summarize(arguments, options)
        if entry := cache.get(key):
            ...  # run it on `values`
        else:
            ...  # check and run the call, and then, unless `key` is None, `put` an entry

    The arguments at the positions `constants` are constants, whatever the convention says of their types.
    """

    __slots__ = ("_constants", "_convention", "_recent", "_summarizers", "latest")

    def __init__(self, convention: Convention, constants: Collection[int] = ()) -> None:
        super().__init__(_MOST_CALLS)
        self._convention, self._constants = convention, constants
        self._summarizers: BoundedCache[Summarizer | None] = BoundedCache(_MOST_CALLS)
        self._recent: tuple[Summarizer, ...] = ()
        # The last that fitted. A caller may try it before `summarize`, which saves 0.1 us.
        self.latest: Summarizer = lambda arguments, options: None

    def summarize(self, arguments: Sequence[Any], options: Options = None) -> Summary:
        for summarizer in self._recent:
            if summary := summarizer(arguments, options):
                self.latest = summarizer
                return summary
        summarize = self.summarizer(arguments, options)
        if summarize is None:
            return summaries.UNUSUAL
        self.latest, self._recent = summarize, (summarize, *self._recent[: _MOST_RECENT - 1])
        return summarize(arguments, options) or summaries.UNUSUAL

    def summarizer(self, arguments: Sequence[Any], options: Options = None) -> Summarizer | None:
        """The one for calls with these types, or None if they are unusual."""
        types = summaries.types_of(arguments, options, self._constants)
        if types is None or types in self._summarizers:
            return self._summarizers.get(types)
        made = summaries.summarizer_for(self._convention, arguments, options, self._constants)
        return self._summarizers.put(types, made)
