"""Run a loop whose kernels have few threads each as one thread of one kernel, which saves their launches.

That is the loop that walks a large array element by element, as a recurrence or a search does.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from samebits.ir.builder import Builder
from samebits.ir.nodes import Buffer, Const, Program, Value
from samebits.ir.types import I64, Type
from samebits.ir.validate import validate
from samebits.tape.buffers.memory import Allocation, Place
from samebits.tape.buffers.schedule import Choice, FusedKernel, Item, Repetition, leaves_of
from samebits.tape.buffers.templates import Binding, Template
from samebits.tape.codegen import emission
from samebits.tape.fusion.terms import TermKind
from samebits.tape.ir.nodes import Check, Shape

_MOST_THREADS = 8
_MOST_STEPS = 1500
_MOST_ARRAYS = 64  # so that its arguments fit in a GPU's launch

# How a kernel's blanks are filled, and its scalar arguments.
Filled = Callable[[FusedKernel], tuple[tuple[Binding, ...], Sequence[Any]]]


class _Flag(NamedTuple):
    allocation: int
    offset: int


class _Body(NamedTuple):
    template: Template
    bindings: tuple[Binding, ...]
    allocations: tuple[int, ...]
    extents: Shape


class _Control(NamedTuple):
    """A branch if it has two bodies. Else a loop, which takes a scalar for its count if it has no flag."""

    flag: _Flag | None
    bodies: tuple[tuple[Any, ...], ...]


def is_serial(loop: Repetition) -> bool:
    steps, arrays = 0, set()
    for item in leaves_of(loop.body):
        if not isinstance(item, FusedKernel) or prod(item.instance.extents) > _MOST_THREADS:
            return False
        own = item.instance.template.steps
        if any(step.kind is TermKind.STORE and step.data[1] not in ("put", "set") for step in own):
            return False
        steps += len(own)
        arrays.update(item.instance.allocations)
    return 0 < steps <= _MOST_STEPS and len(arrays) <= _MOST_ARRAYS


class Serial:
    """`program` takes the `allocations`, and then the `scalars`."""

    def __init__(self, loop: Repetition, filled: Filled, checks: Sequence[Check]) -> None:
        self.allocations: dict[Allocation, int] = {}
        self.scalars: list[Any] = []
        self._types: list[Type] = []
        self._filled = filled
        shape = (
            self._shape(loop),
            tuple(allocation.type for allocation in self.allocations),
            tuple(self._types),
        )
        faults = any(
            emission.may_fault(item.instance.template)
            for item in leaves_of([loop])
            if isinstance(item, FusedKernel)
        )
        self.program = _program(*shape, checks) if faults else _faultless_program(*shape)

    def _number(self, allocation: Allocation) -> int:
        return self.allocations.setdefault(allocation, len(self.allocations))

    def _shape(self, item: Item) -> _Body | _Control:
        if isinstance(item, FusedKernel):
            instance, (bindings, scalars) = item.instance, self._filled(item)
            self.scalars += scalars
            self._types += emission.argument_types(instance.template, bindings)
            return _Body(
                instance.template, bindings, tuple(map(self._number, instance.allocations)), instance.extents
            )
        assert isinstance(item, Choice | Repetition)
        head, *bodies = item
        flag = _Flag(self._number(head.allocation), head.offset) if isinstance(head, Place) else None
        if flag is None:
            self.scalars.append(head)
            self._types.append(I64)
        return _Control(flag, tuple(tuple(map(self._shape, body)) for body in bodies))


def _program(
    loop: _Body | _Control, arrays: Sequence[Type], types: Sequence[Type], checks: Sequence[Check] = ()
) -> Program:
    b, (buffers, scalars) = Builder(), emission.parameters_of(arrays, types)

    def write(part: _Body | _Control, given: Iterator[Value]) -> None:
        if isinstance(part, _Body):
            own = [next(given) for _ in emission.argument_types(part.template, part.bindings)]
            emitter = emission.TemplateEmitter(
                b, part.template, part.bindings, [buffers[k] for k in part.allocations], own, checks
            )
            emitter.nest([Const.of(I64, extent) for extent in part.extents])
        elif part.flag is None:
            with b.count(0, next(given), 1):
                write_all(part.bodies[0], given)
        elif len(part.bodies) == 1:
            with b.loop() as done:
                with b.unless(_read(b, buffers, part.flag)):
                    b.jump(done)
                write_all(part.bodies[0], given)
        else:
            with b.branch(_read(b, buffers, part.flag)) as branch:
                for arm, body in zip(branch.bodies(), part.bodies, strict=True):
                    with b.arm(branch, arm):
                        write_all(body, given)

    def write_all(parts: Sequence[Any], given: Iterator[Value]) -> None:
        for part in parts:
            write(part, given)

    write(loop, iter(scalars))
    program = Program("fused", (*buffers, *scalars), b.finish(), 1, (1,), "raise" if checks else "unchecked")
    validate(program)
    return program


_faultless_program = functools.lru_cache(maxsize=256)(_program)


def _read(b: Builder, buffers: Sequence[Buffer], flag: _Flag) -> Value:
    return b.load(buffers[flag.allocation], [flag.offset])
