"""A load with no bounds check, for the search, which is inlined into kernels that have them."""

from samebits.frontend.builtins import library
from samebits.frontend.builtins.language.stubs import outside_a_kernel
from samebits.frontend.semantics.arrays import views
from samebits.frontend.semantics.promotion import fetch_view
from samebits.frontend.semantics.values import ScalarValue
from samebits.ir.nodes import Load, Space, Value


def element(array, *index):
    """`array[index]`, where the caller has made sure of the index."""
    raise outside_a_kernel()


def _lowering(emit, array, /, *index):
    view = views.view(emit, array, index)
    if (
        array.prefix
        or view.ndim
        or view.checked
        or view.type.is_complex
        or view.buffer.space is not Space.GLOBAL
    ):
        return fetch_view(emit, view)  # the grid's maker gives no such array
    emit.add(Load(view.buffer, view.prefix, result := Value(view.type), is_inside=True))
    return ScalarValue(result)


library.register(_lowering, element)
