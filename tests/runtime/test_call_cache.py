"""The key that all warm calls share, and the cache that it leads into."""

import gc
import weakref
from typing import NamedTuple

import numpy as np
import pytest

import samebits as sb
from samebits.runtime.dispatch.cache import BoundedCache, CallCache
from samebits.runtime.dispatch.known import kernel_role
from samebits.tracing.arguments import role_of


class Pair(NamedTuple):
    first: object
    second: object


class Backwards(Pair):
    __slots__ = ()

    def __iter__(self):
        return reversed(self[:])


def test_a_key_leaves_out_addresses_and_run_time_numbers():
    cache, x, a = CallCache(kernel_role), np.ones(3), sb.zeros(3)
    key, values, leaves, objects = cache.summarize((x, Pair(a, 2.5), None, 7), (4,))
    assert list(map(id, values[:2])) == [id(x), id(a._view)] and values[2:] == [2.5, 7]
    assert leaves[1] is a and not objects
    assert cache.summarize((np.zeros(3), Pair(sb.zeros(3), -1.0), None, -9), (4,))[0] == key


def test_calls_that_differ_in_anything_else_have_other_keys():
    x, read_only = np.ones(4), np.ones(4)
    read_only.flags.writeable = False
    arguments = [
        x,
        read_only,
        np.ones(5),
        np.ones(8)[::2],
        np.ones(4, int),
        sb.asarray(x),
        None,
        (x,),
        ((x,),),
    ]
    arguments += [(x, x), Pair(x, x), 1, 1 << 40, 1 << 70, 1.0, True, np.int64(1)]
    options = [(), (1,), (2,), (True,), ((1,),), ([1],), ([2],), (None,), ("cpu",)]
    cache = CallCache(kernel_role)
    first, again = (
        [cache.summarize((each,), option)[0] for each in arguments for option in options] for _ in range(2)
    )
    assert first == again and len(set(first) - {None}) == len(first)


@pytest.mark.parametrize("variable", ["SAMEBITS_DEVICE", "SAMEBITS_WORKERS", "SAMEBITS_CPU_TARGET"])
def test_a_key_holds_the_ambient_settings(variable, monkeypatch):
    cache = CallCache(kernel_role)
    keys = {cache.summarize((1.0,), ())[0]}
    with sb.device("reference"):
        keys.add(cache.summarize((1.0,), ())[0])
    monkeypatch.setenv(variable, "something else")
    assert len({*keys, cache.summarize((1.0,), ())[0]}) == 3


def test_a_tuple_is_summarised_by_what_it_stores():
    assert CallCache(kernel_role).summarize((Backwards(1.0, 2.0),))[1] == [1.0, 2.0]


def test_unusual_calls_have_no_key():
    deep = wide = 1.0
    for _ in range(60):
        deep, wide = (deep,), (wide, wide)
    cache = CallCache(kernel_role)
    assert [cache.summarize((each,))[0] for each in ("text", [1.0], deep, wide)] == [None] * 4
    assert cache.summarize((1.0,), (4.0,))[0] is None


def test_the_class_of_an_argument_goes_with_the_cache():
    kind = type("Local", (), {})
    assert CallCache(role_of).summarize((kind(),))[0]
    watch = weakref.ref(kind)
    del kind
    gc.collect()
    assert watch() is None


def test_a_full_cache_starts_afresh():
    cache = BoundedCache(2)
    for key in "abb":
        cache.put(key, key.upper())
    assert cache == {"a": "A", "b": "B"}
    assert cache.put("c", "C") == "C" and cache == {"c": "C"}
