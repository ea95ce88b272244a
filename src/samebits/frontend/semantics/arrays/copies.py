"""Where paths bring different small arrays to one variable, each copies its own into the same registers.

In Python the variable would be that array, and not a copy. `registers.aliasing` makes up for the difference.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from samebits.frontend.semantics.arrays import small_arrays
from samebits.frontend.semantics.arrays.small_arrays import Form
from samebits.frontend.semantics.emitter import Emitter
from samebits.frontend.semantics.values import (
    UNNAMED_ARRAY,
    ArrayValue,
    Compound,
    Registers,
    ScalarValue,
    Thing,
    has_axes,
    is_small,
    same_form,
)
from samebits.ir.nodes import Const, Jump, Statement, Value
from samebits.ir.types import BF16, F32, Type, type_of_dtype

VIEW_OR_COPY = "is a view or a copy as the strides of an argument decide"  # why one is read-only

Path = tuple[int, ...]  # to an item of nested tuples
Forms = dict[Path, Form]
Homes = dict[Path, Registers]


@dataclass(eq=False, slots=True, repr=False)
class Copy(Statement):
    """From here on, `target` stands for the source. If nothing uses it, the source is not even read.

    A number as the source is the zero that starts a total. `order` numbers the source's elements, if
    the target has them in another arrangement.
    """

    target: Registers
    source: ArrayValue | ScalarValue
    order: Sequence[int] | None = None


def _form_of(emit: Emitter, thing: Thing) -> Form | None:
    """That of a small array, or of a short row. A whole argument stays what it is, whatever its size."""
    if not has_axes(thing):
        return None
    shape = small_arrays.present_shape(emit, thing)
    return Form(thing.type, tuple(n or 0 for n in shape)) if small_arrays.fits_registers(shape) else None


def _may_be_zero(thing: Thing) -> bool:
    """The head of a loop does not yet know what it will hold."""
    if not (isinstance(thing, ScalarValue) and thing.weak):
        return False
    return (
        not thing.value.bits if isinstance(thing.value, Const) else bool(thing.join and not thing.join.paths)
    )


def _is_one_view(first: Thing, second: Thing) -> bool:
    """Whether they differ only in where they start."""
    if not (isinstance(first, ArrayValue) and isinstance(second, ArrayValue)):
        return False
    return same_form(replace(first, checked=None), replace(second, checked=None))


def _is_whole_buffer(thing: Thing) -> bool:
    return isinstance(thing, ArrayValue) and not (is_small(thing) or thing.prefix)


def _wider(first: Type | None, second: Type | None) -> Type | None:
    if first is second or not (first and second):
        return first and second
    type_ = type_of_dtype(
        np.promote_types(*((F32 if each is BF16 else each).dtype for each in (first, second)))
    )
    is_lossy = type_ and type_.is_float and not (first.is_float or second.is_float)
    return None if is_lossy or first.is_complex != second.is_complex else type_


def common_forms(emit: Emitter, things: Sequence[Thing], path: Path = ()) -> Forms:
    """For each place where the things have different arrays, the small one that can stand for all."""
    first, *others = things
    if isinstance(first, Compound):
        rows = [each.items for each in things if isinstance(each, Compound) and first.is_like(each)]
        columns = enumerate(zip(*rows, strict=True) if len(rows) == len(things) else ())
        return {
            at: form for k, column in columns for at, form in common_forms(emit, column, (*path, k)).items()
        }
    arrays = [each for each in things if not _may_be_zero(each)]
    if not any(map(has_axes, arrays)) or all(_is_one_view(first, other) for other in others):
        return {}
    forms = [form for each in arrays if (form := _form_of(emit, each))]
    if (
        len(forms) < len(arrays)
        or len({form.shape for form in forms}) > 1
        or all(map(_is_whole_buffer, arrays))
    ):
        return {}
    type_ = reduce(_wider, [form.type for form in forms], forms[0].type)  # type: ignore[arg-type]
    return {path: Form(type_, forms[0].shape)} if type_ else {}


def _item_at(thing: Thing, path: Path) -> Thing | None:
    for position in path:
        if not (isinstance(thing, Compound) and position < len(thing.items)):
            return None
        thing = thing.items[position]
    return thing


def fitting(emit: Emitter, thing: Thing, forms: Forms) -> Forms:
    """Those of the forms that can hold what the thing has in their places."""

    def fits(item: Thing | None, form: Form) -> bool:
        own = item and _form_of(emit, item)
        if item and not own:
            return _may_be_zero(item)
        return bool(own and own.shape == form.shape and _wider(own.type, form.type) is form.type)

    return {path: form for path, form in forms.items() if fits(_item_at(thing, path), form)}


def new_homes(emit: Emitter, forms: Forms, name: str = "") -> Homes:
    homes = {path: small_arrays.new_registers(emit, form) for path, form in forms.items()}
    if () in homes:
        homes[()].name = name if name not in ("", "return") else UNNAMED_ARRAY
    return homes


def forms_of(homes: Homes) -> Forms:
    return {path: Form(home.element_type, home.fixed_shape[: home.ndim]) for path, home in homes.items()}


def moved(emit: Emitter, thing: Thing, homes: Homes, path: Path = ()) -> Thing:
    """The thing, with copies in the places that have a home."""
    if path in homes:
        assert isinstance(thing, ArrayValue | ScalarValue)
        emit.spend(homes[path].nbytes // homes[path].type.size)
        emit.add(Copy(homes[path], thing))
        return ArrayValue(homes[path])
    if not (homes and isinstance(thing, Compound)):
        return thing
    return thing.with_items(tuple(moved(emit, item, homes, (*path, k)) for k, item in enumerate(thing.items)))


def joined(emit: Emitter, things: Sequence[Thing], jumps: Sequence[Jump], name: str = "") -> list[Thing]:
    """What each jump brings, once its small arrays are those of the others."""
    homes, arrived = new_homes(emit, common_forms(emit, things), name), list(things)
    for at, jump in enumerate(jumps if homes else ()):
        with emit.before(jump):
            arrived[at] = moved(emit, things[at], homes)
    return arrived


def selected(emit: Emitter, things: Sequence[Thing], position: Value) -> list[Thing]:
    """The same for the items of a tuple, of which the one at a run-time position is wanted."""
    homes = new_homes(emit, common_forms(emit, things))
    if not homes:
        return list(things)
    for home in homes.values():
        emit.add(Copy(home, ScalarValue(Const(home.type, 0))))
    arrived = []
    for number, thing in enumerate(things):
        with emit.when(emit.op("eq", position, number)):
            arrived.append(moved(emit, thing, homes))
    return arrived
