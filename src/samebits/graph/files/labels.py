"""Number the text labels of a file, which stay with Arrow until they are distinct."""

from __future__ import annotations

import secrets
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from samebits.graph.adjacency import launch_on_host
from samebits.graph.files.text import words_of
from samebits.graph.kernels import parsing
from samebits.graph.numbering import number_labels
from samebits.runtime.views import View

_LEAST_HASHED = 1 << 20  # enough labels to pay for loading the kernels
_GROUPS = 64


def number_texts(columns: Sequence[Any]) -> tuple[View, list[View]]:
    """As `number_labels`, for Arrow's chunked arrays."""
    chunks = [chunk for column in columns for chunk in column.chunks]
    if sum(map(len, columns)) >= _LEAST_HASHED:
        distinct, numbers = _by_hashes(chunks)
    else:
        encoded = pa.chunked_array(chunks).dictionary_encode().combine_chunks()
        distinct, numbers = encoded.dictionary, encoded.indices.to_numpy()
    distinct, numbers = _without_respellings(distinct, numbers)
    order = pc.sort_indices(distinct).to_numpy()  # UTF-8 sorts by code point, as Python does
    places = np.empty(len(order), np.int32)
    places[order] = np.arange(len(order), dtype=np.int32)
    nodes = distinct.take(order).to_numpy(zero_copy_only=False, writable=True)
    return nodes, np.split(places[numbers], np.cumsum(list(map(len, columns[:-1]))))


def _without_respellings(distinct: Any, numbers: View) -> tuple[Any, View]:
    """Unicode writes é as one character or as two. A label that comes in both ways is kept composed."""
    others = distinct.filter(pc.invert(pc.string_is_ascii(distinct))).to_pylist()
    if all(unicodedata.is_normalized("NFC", label) for label in others):
        return distinct, numbers
    composed = pa.array(
        [unicodedata.normalize("NFC", label) for label in distinct.to_pylist()], distinct.type
    )
    groups = composed.dictionary_encode().indices.to_numpy()
    has_duplicate = np.bincount(groups)[groups] > 1
    merged = pc.if_else(has_duplicate, composed, distinct).dictionary_encode()
    return merged.dictionary, merged.indices.to_numpy()[numbers]


def _by_hashes(chunks: Sequence[Any]) -> tuple[Any, View]:
    """The distinct texts in any order, and each text's position among them."""
    padding = pa.array([" " * 8])
    texts = pa.concat_arrays([chunk.cast(pa.large_string()) for chunk in (*chunks, padding)])
    given, count = _buffers(texts), len(texts) - 1
    hashes, differ = np.empty(count, np.int64), np.empty(_GROUPS, bool)
    while True:  # until no two texts have one hash
        launch_on_host(parsing.hash_texts, *given, _new_seed(), hashes, groups=_GROUPS)
        distinct, (numbers,) = number_labels([hashes])
        examples = np.full(len(distinct) + 1, count)
        examples[numbers] = np.arange(count)
        known = texts.take(examples)
        launch_on_host(parsing.compare_texts, *given, numbers, *_buffers(known), differ, groups=_GROUPS)
        if not differ.any():
            return known[:-1], numbers


def _new_seed() -> np.uint64:
    return np.uint64(secrets.randbits(64))


def _buffers(texts: Any) -> tuple[View, View]:
    _, offsets, data = texts.buffers()
    return words_of(data), np.frombuffer(offsets, np.int64)
