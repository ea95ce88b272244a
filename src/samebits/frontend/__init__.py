"""Python source to typed IR."""

from samebits.frontend.definitions import ArrayAnnotation, Const, Func, KernelSource, func
from samebits.frontend.signature import Argument, ArrayArg, ConstArg, ScalarArg, TupleArg

__all__ = [
    "Argument",
    "ArrayAnnotation",
    "ArrayArg",
    "Const",
    "ConstArg",
    "Func",
    "KernelSource",
    "ScalarArg",
    "TupleArg",
    "func",
]
