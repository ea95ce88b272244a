"""How the kernels of a product call a reader or a writer."""

from typing import Any, NamedTuple

import samebits as sb


class FusedArgument(NamedTuple):
    """As much of an array as the kernels need."""

    shaper: Any  # an array that is never read. Unlike an int's, its extents have known ranges.
    operands: Any
    function: Any
    axes: Any
    dtype: Any

    @property
    @sb.func
    def shape(self):
        return self.shaper.shape

    @sb.func
    def __getitem__(self, index):
        return self.function(self.operands, tuple(index[axis] for axis in self.axes), ())

    @sb.func
    def consume(self, indices, values):
        elements = ()
        for index, value in zip(indices, values, strict=True):
            elements += (tuple(index[axis] for axis in self.axes), (value,))
        self.function(self.operands, *elements)
