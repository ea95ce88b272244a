"""Scalar types."""

from __future__ import annotations

from enum import Enum
from typing import Any

import numpy as np


class Type(Enum):
    """A scalar type. `kind` is NumPy's letter, or "h" for the 16-bit floats, which only store values.

    The IR has only the `REAL_TYPES`. A complex type is an array's, and the front ends lower it to pairs.
    """

    BOOL = ("bool", "b", 1, "bool")
    I8 = ("i8", "i", 8, "int8")
    I16 = ("i16", "i", 16, "int16")
    I32 = ("i32", "i", 32, "int32")
    I64 = ("i64", "i", 64, "int64")
    U8 = ("u8", "u", 8, "uint8")
    U16 = ("u16", "u", 16, "uint16")
    U32 = ("u32", "u", 32, "uint32")
    U64 = ("u64", "u", 64, "uint64")
    F16 = ("f16", "h", 16, "float16")
    BF16 = ("bf16", "h", 16, "bfloat16")
    F32 = ("f32", "f", 32, "float32")
    F64 = ("f64", "f", 64, "float64")
    C64 = ("c64", "c", 64, "complex64")
    C128 = ("c128", "c", 128, "complex128")

    def __init__(self, label: str, kind: str, bits: int, numpy_name: str) -> None:
        self.label = label
        self.kind = kind
        self.bits = bits
        self.numpy_name = numpy_name
        self.size = max(bits // 8, 1)
        self.is_integer = kind in "iu"
        self.is_signed = kind == "i"
        self.is_float = kind in "fh"
        self.is_complex = kind == "c"
        # The limits of an integer type or bool.
        self.lowest = -(1 << bits - 1) if self.is_signed else 0
        self.highest = self.lowest + (1 << bits) - 1
        # The layout of a float type.
        self.fraction_bits = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52}.get(label, 0)
        self.sign_bit = 1 << bits - 1
        self.infinity_bits = self.sign_bit - (1 << self.fraction_bits)
        self.nan_bits = self.infinity_bits | (1 << self.fraction_bits) >> 1

    __hash__ = object.__hash__  # Enum's own is a Python function, and types key every table

    def __repr__(self) -> str:
        return self.label

    __str__ = __repr__

    @property
    def dtype(self) -> np.dtype[Any]:
        if self is Type.BF16:
            import ml_dtypes  # noqa: F401 (teaches NumPy the name; slow, so only on demand)
        return np.dtype(self.numpy_name)

    @property
    def part(self) -> Type:
        """The type of its real and imaginary parts. For a real type, that is itself."""
        return {C64: F32, C128: F64}.get(self, self)

    @property
    def unsigned(self) -> Type:
        """The unsigned integer type of the same size."""
        return {1: U8, 2: U16, 4: U32, 8: U64}[self.size]

    @property
    def signed(self) -> Type:
        """The signed integer type of the same size."""
        return {1: I8, 2: I16, 4: I32, 8: I64}[self.size]

    def bits_of(self, value: Any) -> int:
        """The unsigned bit pattern of a number, converted as NumPy would."""
        return int.from_bytes(np.array(value, self.dtype).tobytes(), "little")

    def from_bits(self, bits: int) -> Any:
        """The inverse, as an array without axes."""
        return np.frombuffer(bits.to_bytes(self.size, "little"), self.dtype).reshape(())

    def wrap(self, number: int) -> int:
        """The value of this integer type that has the low bits of `number`."""
        return (number - self.lowest) % (1 << self.bits) + self.lowest


BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64, C64, C128 = Type
REAL_TYPES = tuple(type_ for type_ in Type if not type_.is_complex)
COMPLEX_OF = {F32: C64, F64: C128}

_BY_NUMPY_NAME = {type_.numpy_name: type_ for type_ in Type}


def type_of_dtype(dtype: np.dtype[Any]) -> Type | None:
    """The type that holds `dtype`'s values in the same bytes, if there is one."""
    return _BY_NUMPY_NAME.get(dtype.name) if dtype.isnative else None


def as_parts(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A complex array as kernels have it: a real view, with a last axis for the parts. Any other as it is."""
    return array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array
