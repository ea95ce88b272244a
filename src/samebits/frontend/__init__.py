"""Python source to typed IR."""

from samebits.frontend.captures import Captures
from samebits.frontend.compiler import Compiled, compile_kernel
from samebits.frontend.definitions import ArrayAnnotation, Const, Func, KernelSource, default_of, func
from samebits.frontend.signature import Argument, ArrayArg, ConstArg, ScalarArg, TupleArg, constant_key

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
    "ScalarArg",
    "TupleArg",
    "compile_kernel",
    "constant_key",
    "default_of",
    "func",
]
