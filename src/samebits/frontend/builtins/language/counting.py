"""Rounding a count of threads up, and unrolling a loop."""

from __future__ import annotations

import sys
from typing import Any

from samebits.errors import Error
from samebits.frontend.builtins.language.stubs import T, outside_a_kernel
from samebits.source import Span


def cdiv(count: Any, size: Any) -> Any:
    """`count / size` rounded up, in or out of a kernel. Tuples are divided axis by axis.

    >>> sb.cdiv(1000, 256), sb.cdiv((10, 17), 8)
    (4, (2, 3))
    """
    sequences = [part for part in (count, size) if isinstance(part, tuple | list)]
    if sequences:
        counts, sizes = (p if isinstance(p, tuple | list) else [p] * len(sequences[0]) for p in (count, size))
        if len(counts) == len(sizes):
            return tuple(map(cdiv, counts, sizes))
    elif hasattr(count, "__index__") and hasattr(size, "__index__") and size:
        return -(-int(count) // int(size))
    caller = sys._getframe(1)
    raise Error(
        f"`sb.cdiv` cannot divide {count!r} by {size!r}",
        Span(caller.f_code.co_filename, caller.f_lineno),
        "pass integers, or tuples of integers of one length, with no zero among the sizes",
    )


def unroll(sequence: T) -> T:
    """`for k in sb.unroll(range(8))` compiles its body once for each `k`, as a constant.

    >>> @sb.kernel
    ... def horner(x):
    ...     digits, total = (1, 2, 3), 0
    ...     for k in sb.unroll(range(3)):
    ...         total = total * x[0] + digits[k]
    ...     x[0] = total
    >>> x = np.array([10])
    >>> horner.launch(x, threads=1)
    >>> print(x)
    [123]
    """
    raise outside_a_kernel()
