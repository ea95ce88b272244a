"""`sb.fingerprint`. The bytes that it hashes are frozen for ever; docs/arrays.md sets them out."""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from samebits.errors import LaunchError
from samebits.interchange import has_state_dict, is_tensor, state_dict_of
from samebits.introspection import trees
from samebits.ir.types import I64
from samebits.runtime import copying, views
from samebits.runtime.array import is_array, view_of
from samebits.runtime.distributed import Distributed
from samebits.runtime.views import View
from samebits.source import caller_span

_HEADER = b"samebits fingerprint 1\n"
_CHUNK_BYTES = 1 << 24


def fingerprint(*values: Any) -> str:
    """The hex SHA-256 of dtypes, shapes and C-order bytes, whatever the device and the strides.

    It takes arrays, scalars, strings and None, and tuples, lists, dicts and dataclasses of those. One of
    PyTorch's modules or optimisers counts as its `state_dict()`.

    >>> x = np.arange(6.0).reshape(2, 3)
    >>> sb.fingerprint(x) == sb.fingerprint(np.asfortranarray(x))
    True
    >>> sb.fingerprint(0.0) == sb.fingerprint(-0.0)
    False
    """
    digest = hashlib.sha256(_HEADER)
    try:
        for piece in _encode(values):
            digest.update(piece)
    except RecursionError:
        why = "the value holds itself, or is nested too deeply for a fingerprint"
        raise LaunchError(why, caller_span(), "pass its arrays one by one") from None
    return digest.hexdigest()


def _encode(value: Any) -> Iterator[bytes | memoryview]:
    for _, part, is_leaf in trees.walk(value, _children):
        if not is_leaf:
            yield (b"T" if isinstance(part, tuple | list) else b"D") + _counts(len(_as_container(part)))
        elif part is None:
            yield b"N"
        elif isinstance(part, str):
            yield b"S" + _text(part)
        elif isinstance(part, Distributed):
            yield from _encode_array(part, part._stream(_CHUNK_BYTES), "=")
        elif getattr(getattr(part, "dtype", None), "names", None):
            yield from _encode_fields(part)
        else:
            view, byte_order = _view_of(part)
            yield from _encode_array(view, _chunks(view), byte_order)


def _as_container(value: Any) -> Any:
    if has_state_dict(value):
        return state_dict_of(value)
    is_record = trees.is_dataclass(value) and not isinstance(value, tuple | list | Mapping)
    return trees.attributes_of(value) if is_record and not is_array(value) else value


def _children(value: Any) -> dict[int, Any] | None:
    """A dict's keys and values come in turn, in the order of the keys' bytes."""
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value := _as_container(value), Mapping):
        keys = sorted((b"".join(_encode(key)), key) for key in value)
        return dict(enumerate(part for _, key in keys for part in (key, value[key])))
    return None


def _encode_fields(array: Any) -> Iterator[bytes | memoryview]:
    yield b"R" + _counts(len(array.shape), *array.shape, len(array.dtype.names))
    for name in array.dtype.names:
        yield _text(name)
        yield from _encode(array[name])


def _encode_array(
    array: View | Distributed, chunks: Iterator[View], byte_order: Any
) -> Iterator[bytes | memoryview]:
    yield b"A" + _text(array.dtype.name) + _counts(len(array.shape), *array.shape)
    for chunk in chunks:
        bits = views.as_bits(copying.to_host(chunk))
        packed = np.ascontiguousarray(bits.view(bits.dtype.newbyteorder(byte_order)), f"<u{bits.itemsize}")
        yield packed.reshape(-1).data


def _view_of(value: Any) -> tuple[View, Any]:
    """A view with a native dtype, and the order that its bytes really have."""
    if isinstance(value, np.ndarray) and not value.dtype.isnative:
        return view_of(value.view(value.dtype.newbyteorder("=")), "the value"), value.dtype.byteorder
    if isinstance(value, int) and not I64.lowest <= value <= I64.highest:
        fix = "pass it as np.uint64 or as a string"
        raise LaunchError("a Python int in a fingerprint must fit an i64", caller_span(), fix)
    if not is_array(value) and not isinstance(value, int | float | complex | np.generic):
        fix = "pass arrays, scalars and strings, or tuples, lists and dicts of them"
        raise LaunchError(f"a `{type(value).__name__}` has no fingerprint", caller_span(), fix)
    if is_tensor(value):
        value = value.detach().resolve_conj().resolve_neg()
    return view_of(value, "the value"), "="


def _chunks(view: View) -> Iterator[View]:
    """Views of bounded size that cover the elements in C order."""
    if view.nbytes <= _CHUNK_BYTES:
        yield view
    elif rows := _CHUNK_BYTES * len(view) // view.nbytes:
        yield from (view[start : start + rows] for start in range(0, len(view), rows))
    else:
        for row in range(len(view)):
            yield from _chunks(view[row, ...])


def _counts(*counts: int) -> bytes:
    return struct.pack(f"<{len(counts)}Q", *counts)


def _text(text: str) -> bytes:
    encoded = text.encode(errors="surrogatepass")
    return _counts(len(encoded)) + encoded
