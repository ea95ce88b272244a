"""Python source to typed IR."""

from samebits.frontend.compiler import Compiled, compile_kernel
from samebits.frontend.python.captures import Captures
from samebits.frontend.python.definitions import ArrayAnnotation, Const, Func, KernelSource, default_of, func
from samebits.frontend.python.signature import (
    Argument,
    ArrayArg,
    ConstArg,
    RecordArg,
    ScalarArg,
    Shape,
    TupleArg,
)

__all__ = [
    "Argument",
    "ArrayAnnotation",
    "ArrayArg",
    "Captures",
    "Compiled",
    "Const",
    "ConstArg",
    "Func",
    "KernelSource",
    "RecordArg",
    "ScalarArg",
    "Shape",
    "TupleArg",
    "compile_kernel",
    "default_of",
    "func",
]
