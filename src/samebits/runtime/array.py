"""`sb.Array`: a strided view of memory on one device."""

from __future__ import annotations

import functools
import operator
import reprlib
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, Protocol, cast

import numpy as np

from samebits.backends.protocol import Accelerator, Device, Memory
from samebits.errors import BoundsError, LaunchError
from samebits.frontend import ArrayAnnotation
from samebits.interchange import is_array as is_array
from samebits.ir.float_mode import default_float_mode
from samebits.runtime import copying, cuda_interface, devices, dlpack, scipy_calls, structured, views
from samebits.runtime.distributed import Distributed
from samebits.runtime.launch import HANDLER, handled_by
from samebits.runtime.methods import NumpyMethods
from samebits.runtime.recorder import RECORDER
from samebits.runtime.views import View
from samebits.source import caller_span

_SHOWN_ELEMENTS = 1000
# What a subclass of `np.ndarray` may define without changing any result.
_HARMLESS = frozenset(
    """__new__ __init__ __array_finalize__ __repr__ __str__ __copy__ __deepcopy__ __reduce__ __reduce_ex__
    __getstate__ __setstate__""".split()
)


if TYPE_CHECKING:  # so that a checker takes both `sb.Array` and `sb.Array[sb.f32]`
    from typing_extensions import TypeVar

    _Element = TypeVar("_Element", default=Any, covariant=True)

    class _Annotation(Generic[_Element], ArrayAnnotation): ...

else:  # at run time the base is plain `ArrayAnnotation`
    _Element, _Annotation = Any, {Any: ArrayAnnotation}


class Array(_Annotation[_Element], NumpyMethods):
    """An array on a device. Make one with `sb.asarray`, `sb.zeros`, `sb.full` or `sb.arange`.

    Operators and NumPy's functions run on its device. Where NumPy gives a scalar, as for an element or a
    sum, the result is a 0-d array that behaves as one: it shares no memory, and `+=` makes a new one.

    >>> x = sb.arange(4)
    >>> x[2:] = 0
    >>> isinstance(x + 1, sb.Array), (x + 1).tolist()
    (True, [1, 2, 1, 1])
    """

    __slots__ = ("__weakref__", "_is_result", "_key", "_memory", "_place", "_source", "_value")

    def __init__(self, view: View, place: str, is_result: bool = True) -> None:
        """A result is what was computed, as opposed to a view or to memory that the user asked for."""
        self._is_result = is_result
        self._source: View | None = None  # of an element that was taken while a plan was being recorded
        self._memory: Any = view  # or the `Memory` of a new result, until its view is first needed
        self._place = place  # the device's name: a worker count belongs to a call, not to memory
        is_remote = isinstance(view, views.DeviceView)
        # What a warm launch needs: the value for a runner, and all that the choice of runner rests on.
        self._value: Any = views.address_of(view) if is_remote else view
        self._key = (
            place,
            view.dtype,
            view.shape,
            view.strides,
            view.flags.num,
            is_remote and self._value % 16,
        )

    @property
    def _view(self) -> View:
        if isinstance(memory := self._memory, Memory):
            memory = self._memory = views.whole_of(memory, self.shape, self.dtype)
        return memory  # type: ignore[no-any-return]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._key[2]

    @property
    def strides(self) -> tuple[int, ...]:
        return self._view.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._key[1]

    @property
    def ndim(self) -> int:
        return self._view.ndim

    @property
    def size(self) -> int:
        return self._view.size

    @property
    def itemsize(self) -> int:
        return self._view.itemsize

    @property
    def nbytes(self) -> int:
        return self._view.nbytes

    @property
    def device(self) -> Device:
        return views.accelerator_of(self._view) or devices.device(self._place)

    # Views

    def _beside(self, view: View) -> Array:
        return Array(view, self._place, is_result=False)

    @property
    def T(self) -> Array:
        return self._beside(self._view.T)

    @property
    def real(self) -> Array:
        return self._part(self._view.real)

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Array:
        """A view of the imaginary parts. A real array has read-only zeros, as in NumPy."""
        if self.dtype.kind == "c":
            return self._part(self._view.imag)
        zero = copying.copy_of(np.zeros((), self.dtype), self.dtype, self.device)
        return self._part(np.broadcast_to(zero, self.shape, subok=True))

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    def _part(self, view: View) -> Array:
        return Array(view, self._place, is_result=self._is_result and not view.ndim)

    def transpose(self, *axes: Any) -> Array:
        """A view with the axes in this order, or else reversed.

        >>> sb.zeros((2, 3, 4)).transpose(1, 0, 2).shape
        (3, 2, 4)
        """
        try:
            return self._beside(self._view.transpose(*axes))
        except (TypeError, ValueError) as error:
            why = f"cannot transpose an array of shape {self.shape}: {error}"
            raise LaunchError(why, caller_span(), "name each axis once") from None

    def reshape(self, *shape: Any) -> Array:
        """A view where the strides allow one, else a copy.

        >>> sb.arange(4).reshape(2, -1).tolist()
        [[0, 1], [2, 3]]
        """
        with suppress(TypeError, ValueError):
            return self._beside(self._view.reshape(*shape, copy=False))
        try:
            wanted = np.broadcast_to(False, self.shape).reshape(*shape).shape
        except (TypeError, ValueError) as error:
            fix = f"give whole extents whose product is {self.size}; one of them may be -1"
            raise LaunchError(str(error), caller_span(), fix) from None
        return self.copy().reshape(wanted)

    def ravel(self) -> Array:
        """The elements along one axis: a view of a C-contiguous array, else a copy.

        >>> x = sb.zeros((2, 2), sb.i32)
        >>> x.ravel()[1] = 5
        >>> x.tolist()
        [[0, 5], [0, 0]]
        """
        return (self if self._view.flags.c_contiguous else self.copy()).reshape(-1)

    def flatten(self) -> Array:
        """A copy with one axis, in C order.

        >>> sb.asarray([[1, 2], [3, 4]]).T.flatten().tolist()
        [1, 3, 2, 4]
        """
        return self.copy().reshape(-1)

    def view(self, dtype: Any) -> Array:
        """The same bytes as another type.

        >>> hex(sb.full(1, 1.0, sb.f32).view(sb.u32).item())
        '0x3f800000'
        """
        try:
            return self._beside(self._view.view(stored_dtype(dtype)))
        except ValueError as error:
            raise LaunchError(str(error), caller_span(), "view a `.copy().reshape(-1)` instead") from None

    def __getitem__(self, key: Any) -> Any:
        """As in NumPy, a view unless the key has arrays or names one element that has no fields."""
        if _is_advanced(key):
            return _eager().getitem(self, key)
        view = self._select(key)
        has_ellipsis = key is ... or (isinstance(key, tuple) and any(part is ... for part in key))
        if view.ndim or has_ellipsis or self.dtype.names:
            return self._beside(view)
        return self._element(view)

    def _element(self, view: View) -> Array:
        """A copy. It is read-only, since a kernel that wrote to it would not change this array."""
        source = None
        if RECORDER.get():  # each run copies it again, but it has a value before the first too
            with handled_by(None):
                value = copying.copy_of(source := view, view.dtype, self.device)
            copying.assign(value, view, self.device)
        else:
            is_plain = not isinstance(view, views.DeviceView) and HANDLER.get() is None
            value = view.copy() if is_plain else copying.copy_of(view, view.dtype, self.device)
        value.setflags(write=False)
        element = Array(value, self._place)
        element._source = source
        return element

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __len__(self) -> int:
        return len(self._view)

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def _select(self, key: Any) -> View:
        if self.dtype.names and _names_fields(key):
            try:
                return cast(View, self._view[key])
            except (KeyError, ValueError):
                fix = f"name some of these, each once: {', '.join(self.dtype.names)}"
                raise LaunchError(f"{key!r} selects no fields of this array", caller_span(), fix) from None
        parts = [_basic_index(part) for part in (key if isinstance(key, tuple) else (key,))]
        if Ellipsis not in parts:
            parts.append(Ellipsis)  # so that NumPy makes a view and reads nothing
        try:
            return cast(View, self._view[tuple(parts)])
        except (IndexError, OverflowError) as error:
            raise BoundsError(str(error), caller_span(), f"index within the shape {self.shape}") from None
        except (TypeError, ValueError) as error:
            raise LaunchError(
                str(error), caller_span(), "slice with integers, and a step other than 0"
            ) from None

    # Copies

    def __setitem__(self, key: Any, value: Any) -> None:
        if _is_advanced(key):
            _eager().setitem(self, key, value)
            return
        target = self._select(key)
        if not views.is_writable(target) or views.is_broadcast(target):
            raise LaunchError("the array is read-only", caller_span(), views.advice_to_write(self._view))
        source = stored_view_of(value, "the value", target.dtype)
        while source.ndim > target.ndim and source.shape[0] == 1:
            source = source[0, ...]
        pairs = zip(reversed(source.shape), reversed(target.shape), strict=False)
        if source.ndim > target.ndim or any(extent not in (1, wanted) for extent, wanted in pairs):
            why = f"a value of shape {source.shape} does not broadcast to the shape {target.shape}"
            raise LaunchError(why, caller_span(), "assign a scalar, or an array of that shape")
        copying.assign(target, source, self.device, is_constant=not is_array(value))

    def fill(self, value: Any) -> None:
        """Set every element, as `array[...] = value` does.

        >>> x = sb.arange(3)
        >>> x[1:].fill(7)
        >>> x.tolist()
        [0, 7, 7]
        """
        self[...] = value

    def copy(self) -> Array:
        """A C-contiguous copy on the same device.

        >>> x = sb.arange(3)
        >>> x.copy().fill(7)
        >>> x.tolist()
        [0, 1, 2]
        """
        return self.astype(self.dtype)

    def astype(self, dtype: Any, *, copy: bool = True) -> Array:
        """A C-contiguous copy, cast as in a kernel: a float saturates into an integer, and NaN gives 0.

        >>> sb.asarray([1.9, 300.0, np.nan]).astype(sb.u8).tolist()
        [1, 255, 0]
        """
        dtype = stored_dtype(dtype)
        if not copy and dtype == self.dtype:
            return self
        return Array(copying.copy_of(self._view, dtype, self.device), self._place, is_result=self._is_result)

    def __copy__(self) -> Array:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.numpy(), self._place)

    # Reading: each of these waits for the device, and raises a pending fault

    def numpy(self) -> View:
        """The contents as a new NumPy array: a copy on every device, which later launches leave alone.

        >>> sb.arange(3).numpy()
        array([0, 1, 2])
        """
        host = copying.to_host(self._view)
        if host.dtype.names:
            return structured.without_padding(host)
        return host.copy() if host is self._view else host

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> View:
        if scipy_calls.is_sparse_product(converter := sys._getframe(1)):
            # SciPy would multiply on the host. It leaves a product to the operand only if that is no array.
            return np.empty((), object)
        scipy_calls.warn_of_host_work(converter)
        if views.accelerator_of(self._view):
            if copy is False:
                raise ValueError(f"an array on {self._place} cannot become a NumPy array without a copy")
            host = self.numpy()
            host.flags.writeable = bool(copy)  # what is written to it would not reach this array
            return np.asarray(host, dtype)
        return np.array(copying.to_host(self._view).view(), dtype, copy=copy)

    def item(self) -> Any:
        """The only element, as a Python number.

        >>> sb.arange(5)[3].item()
        3
        """
        if self.size != 1:
            why = f"an array of shape {self.shape} is not one value"
            raise LaunchError(why, caller_span(), "index one element first, or call `.numpy()`")
        # The plan's own copy of an element is no reason to refuse to read it.
        view = self._source if self._source is not None and RECORDER.get() else self._view
        with default_float_mode():  # widening must keep a subnormal
            return copying.to_host(view).item()

    @default_float_mode()
    def tolist(self) -> Any:
        """The elements, as nested lists of Python's numbers.

        >>> sb.full((2, 1), 0.5).tolist()
        [[0.5], [0.5]]
        """
        return copying.to_host(self._view).tolist()

    def tobytes(self) -> bytes:
        """The elements' bytes, in C order.

        >>> sb.asarray([104, 105], sb.u8).tobytes()
        b'hi'
        """
        return (self.numpy() if self.dtype.names else copying.to_host(self._view)).tobytes()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only a 0-d integer array can serve as an index")
        return int(self)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec or not self.ndim else str(self)

    def __repr__(self) -> str:
        contents = f"shape={self.shape}"
        if 0 < self.size <= _SHOWN_ELEMENTS:
            contents = np.array2string(copying.to_host(self._view), separator=", ", prefix="sb.Array(")
        return f"sb.Array({contents}, dtype={self.dtype}, device={self._place!r})"

    # Other libraries

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _eager().apply_ufunc(ufunc, method, inputs, options)

    @staticmethod
    def _operate(ufunc: np.ufunc, left: Any, right: Any) -> Any:
        return _eager().apply_operator(ufunc, left, right)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        result = _eager().apply_function(function, args, keywords)
        if (
            type(result) is Array
            and not result.shape
            and self.size == 1
            and views.overlap(result._view, self._view)
        ):
            return result if result is self else self._beside(result._view)  # as from `np.squeeze`
        return result

    def _stands_for_a_scalar(self) -> bool:
        if self._view.ndim or not self._is_result:
            return False
        # A plan that is being recorded can carry a value from run to run only in place.
        return not (RECORDER.get() and views.is_writable(self._view))

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self._view)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if self.dtype.names:
            raise BufferError("DLPack has no structured types: export each field, as in array['x']")
        runs_backwards = min(self.strides, default=0) < 0 and not copy
        if runs_backwards and sys._getframe(1).f_globals.get("__name__", "").startswith("torch."):
            # PyTorch would abort the process.
            raise BufferError("PyTorch has no negative strides: pass a `.copy()` of this reversed view")
        if copy is None and self._stands_for_a_scalar() and not views.is_writable(self._view):
            copy = True  # not every consumer takes read-only memory
        if dl_device is None or tuple(dl_device) == self.__dlpack_device__():
            return dlpack.export((self.copy() if copy else self)._view, stream, max_version, bool(copy))
        if dl_device[0] != dlpack.CPU or copy is False:
            raise BufferError(f"an array on {self._place} cannot be shared with DLPack device {dl_device}")
        return dlpack.export(self.numpy(), None, max_version, is_copy=True)


def maker_of_results(device: Device, allocate: Callable[[], View]) -> Callable[[], Array]:
    """Gives `Array(allocate(), ...)` for warm calls, which have no time to look at each new view."""
    sample = Array(allocate(), device.name)
    key, place, nbytes = sample._key, sample._place, max(sample.nbytes, 1)
    allocate_remotely = device.allocate if isinstance(device, Accelerator) else None

    def make() -> Array:
        made: Array = object.__new__(Array)
        made._is_result, made._source, made._place, made._key = True, None, place, key
        if allocate_remotely:
            memory = made._memory = allocate_remotely(nbytes)
            made._value = memory.address
        else:
            made._memory = made._value = allocate()
        return made

    return make


class EagerOperations(Protocol):
    """What an array leaves to the tracer, which lies above this layer."""

    def apply_ufunc(
        self, ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]
    ) -> Any: ...
    def apply_operator(self, ufunc: np.ufunc, left: Any, right: Any) -> Any: ...
    def apply_function(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any: ...
    def getitem(self, x: Array, key: Any) -> Any: ...
    def setitem(self, x: Array, key: Any, value: Any) -> None: ...


_eager: Callable[[], EagerOperations]


def defer_operations(loader: Callable[[], EagerOperations]) -> None:
    """The tracer is slow to import, so `loader` runs when an array first needs it."""
    global _eager
    _eager = functools.cache(loader)


def _names_fields(key: Any) -> bool:
    return isinstance(key, str) or (type(key) is list and bool(key) and all(type(k) is str for k in key))


def _is_advanced(key: Any) -> bool:
    if _names_fields(key):
        return False
    parts = key if isinstance(key, tuple) else (key,)
    return any(isinstance(part, list | tuple) or getattr(part, "ndim", 0) for part in parts)


def _restore(host: View, place: str) -> Array:
    return Array(copying.copy_of(host, host.dtype, devices.device(place)), place, is_result=False)


def _basic_index(part: Any) -> Any:
    if part is None or part is Ellipsis or isinstance(part, slice):
        return part
    try:
        if not isinstance(part, bool | np.bool_):
            return operator.index(part)
    except TypeError:
        pass
    why = f"an sb.Array is indexed by integers, slices and arrays, not by a `{type(part).__name__}`"
    raise LaunchError(why, caller_span(), "convert the index to an integer")


def checked_dtype(dtype: Any) -> np.dtype[Any]:
    views.element_type(parsed := stored_dtype(dtype))
    return parsed


def stored_dtype(dtype: Any) -> np.dtype[Any]:
    """It may be structured."""
    try:
        parsed: np.dtype[Any] = np.dtype(dtype)
    except (TypeError, ValueError):
        why = f"{reprlib.repr(dtype)} is not a dtype"
        raise LaunchError(why, caller_span(), "pass a type such as sb.f32 or np.int64") from None
    structured.check_fields(parsed)
    return parsed


def view_of(value: Any, what: str, dtype: np.dtype[Any] | None = None) -> View:
    """The view behind any library's array, or a new one for numbers. Only Python's numbers take `dtype`."""
    view = stored_view_of(value, what, dtype)
    if view.dtype.names:
        views.element_type(view.dtype, what)
    return view


def stored_view_of(value: Any, what: str, dtype: np.dtype[Any] | None = None) -> View:
    """As `view_of`, but it may be structured."""
    if isinstance(value, Array):
        return value._view
    if isinstance(value, np.ndarray | np.generic):
        if type(value) is not np.ndarray and hasattr(value, "_mask"):  # `np.ma` is slow to import
            fix = "pass `.filled(value)`, or `.data` and `np.ma.getmaskarray(array)` as two arrays"
            raise LaunchError(f"{what} is a masked array, and its mask would be ignored", caller_span(), fix)
        view = value if type(value) is views.DeviceView else np.asarray(value)
    elif is_array(value):
        has_dlpack = hasattr(type(value), "__dlpack__")
        return dlpack.view_of(value, what) if has_dlpack else cuda_interface.view_of(value, what)
    elif isinstance(value, Distributed):
        fix = "pass the whole of it: `.gather()` gives that on rank 0, and `.numpy()` on every rank"
        raise LaunchError(f"{what} is a distributed array, which this call does not take", caller_span(), fix)
    else:
        try:
            with default_float_mode():
                view = np.asarray(value, dtype)
        except (TypeError, ValueError, OverflowError) as error:
            fix = "pass an array, a number that fits the dtype, or nested lists of those with equal lengths"
            raise LaunchError(f"{what} cannot become an array: {error}", caller_span(), fix) from None
    structured.check_fields(view.dtype, what)
    return view


def operand_view_of(value: Any, what: str) -> View:
    """As `view_of`, for an array that is computed with, so that what a subclass changes would be lost."""
    view = view_of(value, what)
    if view is not value and isinstance(value, np.ndarray) and _changes_numpy(type(value)):
        if isinstance(value, np.matrix):
            why = f"{what} is an `np.matrix`, whose `*` and indexing are not an array's"
            raise LaunchError(why, caller_span(), "convert it with np.asarray, and multiply with `@`")
        why = f"{what} is a `{type(value).__name__}`, whose own operators and methods would be ignored"
        raise LaunchError(why, caller_span(), "convert it with np.asarray")
    return view


def _changes_numpy(kind: type) -> bool:
    bases = (base for base in kind.__mro__[: kind.__mro__.index(np.ndarray)] if base is not np.memmap)
    return any(
        (callable(member) or isinstance(member, property)) and hasattr(np.ndarray, name)
        for base in bases
        for name, member in vars(base).items()
        if name not in _HARMLESS
    )


def place_of(value: object, view: View) -> str | None:
    """The name of the device that an array asks for. Other libraries' host arrays go with any device."""
    if isinstance(value, Array):
        return value._place
    device = views.accelerator_of(view)
    return device.name if device else None
