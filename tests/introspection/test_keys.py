"""Two constants have one key exactly when no program can tell them apart."""

import datetime
from itertools import combinations

import numpy as np

from samebits.introspection.keys import constant_key

# Each is made twice, so that the two are equal but need not be one object.
SOURCES = """None; 0; False; 0.0; -0.0; 0j; -0j; float('nan'); ''; b''; bytes(2); (); []; {}; frozenset({1});
    frozenset({1.0}); (0.0,); (-0.0,); range(0); range(1, 1); slice(1, 2); slice(1.0, 2); np.float32(0);
    np.int32(0); np.dtype('f4'); np.timedelta64(1, 's'); np.timedelta64(1, 'D'); datetime.date(2000, 1, 1);
    datetime.datetime(2000, 1, 1); datetime.timedelta(1)"""


def keys():
    names = {"np": np, "datetime": datetime}
    return {source: constant_key(eval(source, names)) for source in map(str.strip, SOURCES.split(";"))}


def test_equal_constants_share_a_key():
    assert keys() == keys()


def test_constants_that_only_compare_equal_do_not():
    assert [(a, b) for (a, one), (b, other) in combinations(keys().items(), 2) if one == other] == []
