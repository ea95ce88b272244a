"""`@sb.kernel`: compile a function for its arguments, and launch it."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NoReturn, get_args, overload

from samebits import frontend, settings
from samebits.backends.protocol import ENTERED, Device, Geometry, Origin
from samebits.errors import CompileError, Error, LaunchError
from samebits.ir.nodes import Bounds
from samebits.runtime import devices
from samebits.runtime.arguments import Flattened, Parameters
from samebits.runtime.devices import DeviceLike
from samebits.runtime.dispatch import guests
from samebits.runtime.dispatch.cache import BoundedCache, CallCache
from samebits.runtime.dispatch.known import (
    RUNS_BEFORE_A_SHORTCUT,
    KnownLaunch,
    Shortcut,
    guard_captures,
    kernel_role,
    runner_for_guests,
)
from samebits.runtime.dispatch.summaries import AMBIENT_LENGTH, AMBIENT_SETTINGS
from samebits.runtime.distributed import first_distributed
from samebits.runtime.geometry import Size, geometry_of
from samebits.runtime.launch import HANDLER, Launch, check_groups, submit
from samebits.runtime.listing import listing
from samebits.source import caller_frame, caller_span, is_built_in

_MAX_PROGRAMS = 256

_entered, _peek, _getframe = ENTERED.get, settings.peek, sys._getframe
_DEVICE, _WORKERS, _CPU_TARGET = AMBIENT_SETTINGS


class Kernel:
    """A function that many threads run at once. It is compiled for each set of argument types."""

    __iter__ = None  # or `__getitem__` would make it look like a sequence

    def __init__(self, function: Callable[..., Any], bounds: Bounds) -> None:
        definition = frontend.KernelSource(function)
        functools.update_wrapper(self, function)  # first: a wrapper of a kernel brings its attributes
        self._definition = definition
        self._bounds = bounds
        self._parameters = Parameters(self._definition)
        self._compiled: BoundedCache[frontend.Compiled] = BoundedCache(_MAX_PROGRAMS)
        self._fixed_axes: BoundedCache[set[tuple[tuple[int, int], ...]]] = BoundedCache(_MAX_PROGRAMS)
        self._known: CallCache[KnownLaunch] = CallCache(kernel_role, self._parameters.constants)
        self._known_as_method: CallCache[KnownLaunch] | None = None
        self._shortcut: Shortcut | None = None  # that of the latest launch
        self._warned_of_print = False
        self._is_built_in = is_built_in(self._definition.span)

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

        On a GPU the launch is queued, unless it has host arrays, or another library's and may fault.

        >>> @sb.kernel
        ... def add_ids(x):
        ...     row, column = sb.global_id()
        ...     x[row, column] = row + column
        >>> x = np.zeros((2, 3), int)
        >>> add_ids.launch(x, threads=x.shape)
        >>> x.tolist()
        [[0, 1, 2], [1, 2, 3]]
        """
        shortcut, outcome = self._shortcut, None
        if shortcut is not None and not keywords and shortcut.is_current():
            outcome = shortcut.repeat(
                args,
                threads,
                groups,
                group_size,
                device,
                HANDLER.get(),
                _entered(),
                _peek(_DEVICE),
                _peek(_WORKERS),
                _peek(_CPU_TARGET),
            )
            if outcome is True:
                return

        frame = caller_frame() if self._is_built_in else _getframe(1)
        origin = frame.f_code, frame.f_lasti
        if shortcut and outcome:
            shortcut.fail(outcome, origin)
            return
        given: Sequence[Any] = args
        if keywords or len(args) != self._parameters.plain_count:
            given = self._parameters.arrange(args, keywords)

        options = threads, groups, group_size, device
        cache = self._known
        key, values, leaves, _ = cache.latest(given, options) or cache.summarize(given, options)
        known = cache.get(key)
        if known is not None and known.is_current():
            if known.runner is None or HANDLER.get():
                known.pass_on(self, leaves, origin)
                return
            known.runner(values, origin)
            known.runs += 1
            if known.runs == RUNS_BEFORE_A_SHORTCUT and given is args:
                known.find_shortcut(
                    args, self._parameters.constants, (*options, None, *key[-AMBIENT_LENGTH:])
                )
            self._shortcut = known.shortcut
            return
        try:
            self._launch_anew(given, options, origin, key, leaves)
        except Error as error:
            raise error.with_traceback(None) from error.__cause__  # it names the lines that matter

    def _launch_anew(
        self, given: Sequence[Any], options: tuple[Any, ...], origin: Origin, key: Any, leaves: Sequence[Any]
    ) -> None:
        bound = self._parameters.wrap(given)
        if self._parameters.learn_records(given, bound):
            key = None  # it does not describe their fields
        if (distributed := first_distributed(bound)) is not None:
            distributed._launch(self, bound, options, origin)
            return
        geometry, flat = geometry_of(*options[:3]), Flattened(self._parameters.names, bound)
        device = devices.choose(options[3], flat.places)
        compiled = self._compile(flat, geometry)
        launch = Launch(compiled.program, tuple(flat.leaves), geometry, device, origin, self)
        self._warn_of_print(launch, device)
        guard_captures(compiled.captures.unchanged, compiled.program.name)
        submit(launch)
        if flat.has_foreign_gpu_arrays:
            device.synchronize()  # DLPack does not say on which stream their library will go on
        if key and 0 not in geometry.threads and guests.can_be_warm(leaves):
            known = KnownLaunch(launch, compiled.captures.unchanged, flat.has_complex)
            if guests.among(leaves) and not launch.needs_staging:
                known.runner = runner_for_guests(launch, leaves)
            self._known.put(key, known)

    def _compile(self, flat: Flattened, geometry: Geometry) -> frontend.Compiled:
        """The program for these arguments, with the values that captured names have now."""
        kind, shapes = (flat.signature, len(geometry.threads)), flat.shapes

        def key(group_size: tuple[int, ...] | None, fixed: Sequence[tuple[int, int]]) -> Hashable:
            return kind, group_size, *((at, axis, shapes[at][axis]) for at, axis in fixed)

        for fixed in self._fixed_axes.get(kind, ()):
            for group_size in (None, geometry.group_size):
                compiled = self._compiled.get(key(group_size, fixed))
                if compiled is not None and compiled.captures.unchanged():
                    return compiled
        compiled = frontend.compile_kernel(self._definition, *kind, geometry.group_size, self._bounds, shapes)
        self._fixed_axes.put(kind, {compiled.fixed, *self._fixed_axes.get(kind, ())})
        return self._compiled.put(key(compiled.program.group_size, compiled.fixed), compiled)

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
        """This launch's code as "ir", "llvm", "asm", "ptx" or "spirv". Nothing runs, and it needs no GPU.

        >>> @sb.kernel
        ... def root(x):
        ...     x[0] = np.sqrt(x[0])
        >>> "sqrt.rn.f64" in root.source(np.ones(1), threads=1, form="ptx")
        True
        """
        flat = Flattened(self._parameters.names, self._parameters.bind(args, keywords))
        geometry = geometry_of(threads, groups, group_size)
        program = self._compile(flat, geometry).program
        frame = sys._getframe(1)
        check_groups(program, geometry, (frame.f_code, frame.f_lasti))
        return listing(
            program, geometry, flat.leaves, form, next(iter(flat.places), None) if device is None else device
        )

    def _warn_of_print(self, launch: Launch, device: Device) -> None:
        if launch.effects.prints and not device.capabilities.prints and not self._warned_of_print:
            self._warned_of_print = True
            where = launch.effects.prints[0].span or self._definition.span
            message = f"`print` in kernel `{self._definition.name}` is skipped on {device}"
            warnings.warn_explicit(
                f'{message}; it works with device="reference"', UserWarning, where.file, where.line
            )

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        name = self._definition.name
        fix = f"write {name}.launch(arguments, threads=n)"
        raise LaunchError(f"`{name}` is a kernel, so it is launched, not called", caller_span(), fix)

    def __getitem__(self, sizes: object) -> NoReturn:
        fix = f"write {self._definition.name}.launch(arguments, groups=blocks, group_size=threads_per_block)"
        raise LaunchError("a launch's sizes do not go in square brackets", caller_span(), fix)

    def __get__(self, instance: object, owner: type | None = None) -> Kernel:
        """A kernel whose first parameter is `self` is a method, and gets the instance as a constant."""
        if instance is None or self._parameters.names[:1] != ("self",) or self._parameters.instance:
            return self
        method, parameters = object.__new__(Kernel), self._parameters.bound_to(instance)
        if self._known_as_method is None:
            self._known_as_method = CallCache(kernel_role, parameters.constants)
        vars(method).update(vars(self), _shortcut=None, _parameters=parameters, _known=self._known_as_method)
        return method

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._parameters.instance:
            return getattr, (*self._parameters.instance, self._definition.name)
        return self._definition.pickled(self, self._bounds)

    def __repr__(self) -> str:
        return f"<sb.kernel {self._definition.name}>"


@overload
def kernel(function: Callable[..., Any], /, *, bounds: Bounds = "raise") -> Kernel: ...
@overload
def kernel(*, bounds: Bounds = "raise") -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(function: Callable[..., Any] | None = None, /, *, bounds: Bounds = "raise") -> Any:
    """Mark a kernel. `bounds` says what an index out of range does.

    "raise": a `BoundsError`. "zero": a load gives zero and a store is dropped. "unchecked": anything.

    >>> @sb.kernel(bounds="zero")
    ... def add_next(x, out):
    ...     i = sb.global_id()
    ...     out[i] = x[i] + x[i + 1]
    >>> out = np.zeros(3)
    >>> add_next.launch(np.array([1.0, 2.0, 4.0]), out, threads=3)
    >>> print(out)
    [3. 6. 4.]
    """
    if bounds not in get_args(Bounds):
        raise CompileError(
            f"bounds={bounds!r} is not valid", caller_span(), 'use "raise", "zero" or "unchecked"'
        )
    return functools.partial(Kernel, bounds=bounds) if function is None else Kernel(function, bounds)
