"""`@sb.kernel`: compile a function for its arguments, and launch it."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, get_args, overload

from samebits import frontend, settings
from samebits.backends.protocol import ENTERED, Device, Geometry, Origin, Runner
from samebits.errors import CompileError, LaunchError
from samebits.ir.nodes import Bounds
from samebits.runtime import devices
from samebits.runtime.arguments import Flattened, Parameters, summarize
from samebits.runtime.devices import DeviceLike
from samebits.runtime.distributed import first_distributed
from samebits.runtime.geometry import Size, geometry_of
from samebits.runtime.launch import HANDLER, Launch, check_groups, prepare, submit
from samebits.runtime.listing import listing
from samebits.source import caller_frame, caller_span, is_built_in

_MAX_PROGRAMS = 256
_MAX_WARM_LAUNCHES = 1024

_handler, _entered = HANDLER.get, ENTERED.get
_default_device, _workers, _cpu_target = settings.DEVICE.peek, settings.WORKERS.peek, settings.CPU_TARGET.peek


class Kernel:
    """A function that many threads run at once. It is compiled for each set of argument types."""

    __iter__ = None  # or `__getitem__` would make it look like a sequence

    def __init__(self, function: Callable[..., Any], bounds: Bounds) -> None:
        self.definition = frontend.KernelSource(function)
        self.bounds = bounds
        self.parameters = Parameters(self.definition)
        self._compiled: dict[tuple[Any, ...], frontend.Compiled] = {}
        self._warm: dict[tuple[Any, ...], tuple[Callable[[], bool], Runner]] = {}
        self._warned_of_print = False
        self._is_built_in = is_built_in(self.definition.span)
        functools.update_wrapper(self, function)

    def launch(
        self,
        /,
        *args: Any,
        threads: Size | None = None,
        groups: Size | None = None,
        group_size: Size | None = None,
        device: DeviceLike = None,
        **keywords: Any,
    ) -> None:
        """Run exactly `threads` threads, or `groups` whole groups; each is an int or a tuple of up to three.

        On a GPU the launch is queued, unless it has host arrays or another library's.
        """
        frame = caller_frame() if self._is_built_in else sys._getframe(1)
        origin = frame.f_code, frame.f_lasti
        bound: Sequence[Any] = args
        if keywords or len(args) != self.parameters.plain_count:
            bound = self.parameters.bind(args, keywords)

        # The warm path: a launch that is like an earlier one in all but addresses and scalars' values.
        parts = [
            threads if type(threads) is int or threads is None else size_key(threads),
            groups if groups is None or type(groups) is int else size_key(groups),
            group_size if group_size is None or type(group_size) is int else size_key(group_size),
            device,
            _entered(),
            _default_device(),
            _workers(),
            _cpu_target(),
        ]
        values: list[Any] = []
        key = warm = None
        if summarize(bound, parts, values) and _handler() is None:
            try:
                warm = self._warm.get(key := tuple(parts))
            except TypeError:  # a size or device that cannot be hashed; the cold path will judge it
                key = None
            if warm is not None and warm[0]():
                warm[1](values, origin)
                return
        elif (distributed := first_distributed(bound)) is not None:
            distributed._launch(self, bound, (threads, groups, group_size, device), origin)
            return
        self._launch_cold(bound, geometry_of(threads, groups, group_size), device, origin, key)

    def _launch_cold(
        self, bound: Sequence[Any], geometry: Geometry, device: DeviceLike, origin: Origin, key: Any
    ) -> None:
        flat = Flattened(self.parameters.names, bound)
        chosen = devices.choose(device, flat.places)
        compiled = self.compile(flat.signature, geometry)
        launch = Launch(compiled.program, tuple(flat.leaves), geometry, chosen, origin, self)
        self.warn_of_print(launch, chosen)
        submit(launch)
        if flat.has_foreign_gpu_arrays:
            chosen.synchronize()  # DLPack does not say on which stream their library will go on
        elif key is not None and 0 not in geometry.threads and not launch.needs_staging:
            _remember(self._warm, key, (compiled.captures.unchanged, prepare(launch)), _MAX_WARM_LAUNCHES)

    def compile(self, signature: tuple[frontend.Argument, ...], geometry: Geometry) -> frontend.Compiled:
        """The program for these arguments, with the values that captured names have now."""
        rank = len(geometry.threads)
        for group_size in (None, geometry.group_size):
            compiled = self._compiled.get((signature, rank, group_size))
            if compiled is not None and compiled.captures.unchanged():
                return compiled
        compiled = frontend.compile_kernel(self.definition, signature, rank, geometry.group_size, self.bounds)
        _remember(self._compiled, (signature, rank, compiled.program.group_size), compiled, _MAX_PROGRAMS)
        return compiled

    def source(
        self,
        /,
        *args: Any,
        threads: Size | None = None,
        groups: Size | None = None,
        group_size: Size | None = None,
        device: DeviceLike = None,
        form: str = "ir",
        **keywords: Any,
    ) -> str:
        """The code of this launch as "ir", "llvm", "asm" or "ptx". Nothing runs, and no GPU is needed."""
        flat = Flattened(self.parameters.names, self.parameters.bind(args, keywords))
        geometry = geometry_of(threads, groups, group_size)
        program = self.compile(flat.signature, geometry).program
        frame = sys._getframe(1)
        check_groups(program, geometry, (frame.f_code, frame.f_lasti))
        return listing(
            program, geometry, flat.leaves, form, next(iter(flat.places), None) if device is None else device
        )

    def warn_of_print(self, launch: Launch, device: Device) -> None:
        if launch.effects.prints and device.name != "reference" and not self._warned_of_print:
            self._warned_of_print = True
            where = launch.effects.prints[0].span or self.definition.span
            message = f"`print` in kernel `{self.definition.name}` is skipped on {device}"
            warnings.warn_explicit(
                f'{message}; it works with device="reference"', UserWarning, where.file, where.line
            )

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        name = self.definition.name
        fix = f"write {name}.launch(arguments, threads=n)"
        raise LaunchError(f"`{name}` is a kernel, so it is launched, not called", caller_span(), fix)

    def __getitem__(self, sizes: object) -> NoReturn:
        fix = f"write {self.definition.name}.launch(arguments, groups=blocks, group_size=threads_per_block)"
        raise LaunchError("a launch's sizes do not go in square brackets", caller_span(), fix)

    def __get__(self, instance: object, owner: type | None = None) -> Kernel:
        """A kernel whose first parameter is `self` is a method, and gets the instance as a constant."""
        if instance is None or self.parameters.names[:1] != ("self",) or self.parameters.instance:
            return self
        method = object.__new__(Kernel)
        vars(method).update(vars(self), parameters=self.parameters.bound_to(instance))
        return method

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self.parameters.instance:
            return getattr, (*self.parameters.instance, self.definition.name)
        return self.definition.pickled(self, self.bounds)

    def __repr__(self) -> str:
        return f"<sb.kernel {self.definition.name}>"


def size_key(size: Any) -> Any:
    """With the types, since 4.0 and True are refused although they equal 4 and 1."""
    return (*size, *map(type, size)) if isinstance(size, (tuple, list)) else (type(size), size)


def _remember(table: dict[Any, Any], key: Any, value: Any, limit: int) -> None:
    if len(table) >= limit:
        table.clear()  # one step, so safe among threads; a miss is cheap
    table[key] = value


@overload
def kernel(function: Callable[..., Any], /, *, bounds: Bounds = "raise") -> Kernel: ...
@overload
def kernel(*, bounds: Bounds = "raise") -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Callable[..., Any] | None = None, /, *, bounds: Bounds = "raise") -> Any:
    """Mark a kernel. `bounds` says what an index out of range does.

    "raise": a `BoundsError`. "zero": a load gives zero and a store is dropped. "unchecked": anything.
    """
    if bounds not in get_args(Bounds):
        raise CompileError(
            f"bounds={bounds!r} is not valid", caller_span(), 'use "raise", "zero" or "unchecked"'
        )
    return functools.partial(Kernel, bounds=bounds) if function is None else Kernel(function, bounds)
