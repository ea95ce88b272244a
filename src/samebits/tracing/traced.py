"""Run a function on tracers, and keep its tape with all that a call needs around it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from samebits.errors import LaunchError
from samebits.frontend.signature import ConstArg
from samebits.ir.types import F64, I64
from samebits.runtime import views
from samebits.runtime.array import is_array, view_of
from samebits.runtime.launch import Launch, handled_by
from samebits.runtime.recorder import Iteration
from samebits.source import caller_span
from samebits.tape.nodes import Node, Tape, users_of
from samebits.tracing import storage, trees
from samebits.tracing.aliases import Cluster
from samebits.tracing.captures import Adopter
from samebits.tracing.refusals import refusal, reworded
from samebits.tracing.stand_ins import Watched, real
from samebits.tracing.state import CURRENT, Trace
from samebits.tracing.storage import Step
from samebits.tracing.tracer import ARRAY, SCALAR, WEAK, ArrayLike, Kind, Tracer, is_traced, lift


class Whole(int):
    """A Python int that is a run-time value, like a float."""


class Output(NamedTuple):
    position: int
    kind: Kind


class Given(NamedTuple):
    """An argument or a captured array, or a view of one."""

    position: int
    path: tuple[Step, ...]


def is_dynamic(leaf: Any) -> bool:
    """Whether it is a value of each call, rather than part of the trace."""
    is_number = isinstance(leaf, np.generic) and not isinstance(leaf, np.str_ | np.bytes_)
    return is_number or isinstance(leaf, float | Whole | Iteration) or is_array(leaf)


def form_of(leaf: Any, name: str = "an argument") -> tuple[Any, ...]:
    """The type, shape and kind of a dynamic leaf."""
    if is_array(leaf):
        if isinstance(leaf, np.matrix):
            why = f"{name} is an `np.matrix`, whose `*` and indexing are not an array's"
            raise LaunchError(why, caller_span(), "convert it with np.asarray, and multiply with `@`")
        view = view_of(leaf, name)
        return views.element_type(view.dtype), view.shape, ARRAY
    if isinstance(leaf, np.generic):
        return views.element_type(leaf.dtype, name), (), SCALAR
    return F64 if isinstance(leaf, float) else I64, (), WEAK


def layout_of(value: Any) -> storage.Strides:
    if not is_array(value) or (view := view_of(value, "an array")).flags.c_contiguous:
        return None
    return tuple(stride // view.itemsize for stride in view.strides)


def leaf_names(function: Any, structure: Any) -> list[str]:
    """For the structure of `(args, keywords)`."""
    args, keywords = structure.children
    code = getattr(inspect.unwrap(function), "__code__", None)
    known = code.co_varnames[: code.co_argcount] if code else ()
    names = [
        *(known[at] if at < len(known) else f"args[{at}]" for at in range(len(args.children))),
        *keywords.keys,
    ]
    branches = zip((*args.children, *keywords.children), names, strict=True)
    return [name for branch in branches for name in trees.names(*branch)]


def _refuse_launch(launch: Launch) -> NoReturn:
    why = f"`{launch.program.name}` is launched by code that is not traced, so it would run only once"
    fix = (
        "launch kernels from the jitted function or a plain helper function, and run plans, sb.fixpoint, "
        "sb.graph and sb.ode outside it"
    )
    raise refusal(why, fix)


class Traced:
    """A call's values are numbered: its dynamic leaves, the captured arrays, the constants, then the covers.

    `feeds` has the number of each input of the tape.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        keywords: dict[str, Any],
        clusters: Sequence[Cluster] = (),
        earlier: Sequence[Any] = (),
        *,
        is_inlined: bool = False,
    ) -> None:
        """`earlier` has the values that the clusters were found among. See `trace` for `is_inlined`."""
        self.clusters = tuple(clusters)
        self._is_inlined = is_inlined
        self._trace = trace = Trace()
        self.watches = trace.watches
        self._given: list[Tracer] = []
        self._inputs: list[Node] = []
        self.names: list[str] = []
        self.layouts: list[storage.Strides] = []
        trace.adopter = Adopter(trace, self._capture)
        token = CURRENT.set(trace)
        try:
            with handled_by(_refuse_launch):
                self._run(function, args, keywords, earlier)
        except Exception as error:
            ours = reworded(error)
            if ours is None:
                raise
            raise ours.with_traceback(error.__traceback__) from None
        finally:
            trace.root.is_open = False
            CURRENT.reset(token)
        self.depends_on_layout = trace.depends_on_layout
        del self._trace, self._given, self._inputs

    def _run(
        self, function: Any, args: Sequence[Any], keywords: dict[str, Any], earlier: Sequence[Any]
    ) -> None:
        trace, adopter = self._trace, self._trace.adopter
        self._covers, self._aliased = [], {}
        for cluster in self.clusters:
            model = cluster.cover([view_of(each, "") if is_array(each) else each for each in earlier])
            cover = Tracer(trace.b.capture(form_of(model)[0], model.shape, "shared"), ARRAY, layout_of(model))
            self._covers.append((cover, cover.node))
            self._aliased.update({member.position: cluster.view(cover, member) for member in cluster.members})
        leaves, structure = trees.flatten((tuple(args), keywords))
        names = leaf_names(function, structure)
        seen = [
            self._input(*pair) if is_dynamic(pair[0]) else pair[0] for pair in zip(leaves, names, strict=True)
        ]
        self.arity = len(self._given)
        made: list[tuple[Any, list[int]]] = []

        def wrap(container: Any) -> Any:
            made.append((container, _identities(container)))
            if trees.is_dataclass(container):
                return Watched(container, is_outside=False)
            trace.watches.methods(type(container))
            return container

        try:
            seen = [adopter.adopt(leaf.value if type(leaf) is ConstArg else leaf) for leaf in seen]
            args, keywords = trees.rebuild(structure, iter(seen), wrap)
            returned = adopter.adopt(function)(*args, **keywords)
        finally:
            adopter.close()
        changed = {at: each for at, (each, before) in enumerate(made) if _identities(each) != before}
        self.changed = tuple(changed)  # the containers among the arguments that the function assigned to
        self._finish((returned, *changed.values()) if changed else returned)

    def _input(self, value: Any, name: str) -> Tracer:
        type_, shape, kind = form_of(value, f"argument `{name}`")
        node = self._trace.b.capture(type_, shape, name)
        tracer = self._aliased.get(len(self._given))
        if tracer is None:
            tracer = Tracer(node, kind, layout_of(value))
            tracer.scope = tracer.storage.scope = self._trace.root
        self._given.append(tracer)
        self._inputs.append(node)
        self.names.append(name)
        self.layouts.append(layout_of(value))
        return tracer

    def _capture(self, value: Any) -> Tracer:
        form_of(value, "a captured array")
        tracer = self._input(value, "captured")
        self.watches.arrays.append(value)
        self._trace.captured[self._inputs[-1]] = view_of(value, "a captured array")
        return tracer

    def _finish(self, returned: Any) -> None:
        trace = self._trace
        leaves, self.structure = trees.flatten(returned, real)
        outputs: list[Node] = []
        places = {
            id(tracer.storage): at
            for at, tracer in enumerate(self._given)
            if tracer.kind is ARRAY and not tracer.path
        }
        slots: dict[int, Any] = {}
        for leaf in leaves:
            is_number = self._is_inlined and isinstance(leaf, int | float | np.generic)
            if not (is_number or isinstance(leaf, ArrayLike) or is_array(leaf)):
                if isinstance(leaf, Iterator) or is_traced(getattr(leaf, "__dict__", None)):
                    why = f"the function returns a `{type(leaf).__name__}`, whose arrays cannot be filled in"
                    raise refusal(why, "return arrays in a tuple, a list, a dict or a dataclass")
                slots[id(leaf)] = trace.adopter.originals.get(id(leaf), leaf)
                continue
            tracer = lift(leaf)
            tracer.require_alive()
            is_view = id(tracer.storage) in places and tracer.kind is ARRAY and storage.is_static(tracer.path)
            if is_view and not self._is_inlined:
                slots[id(leaf)] = Given(places[id(tracer.storage)], tracer.path)
            elif self._is_inlined or id(leaf) not in slots:
                slots[id(leaf)] = Output(len(outputs), tracer.kind)
                outputs.append(tracer.node)
        self.slots = [slots[id(leaf)] for leaf in leaves]

        self.constants = list(trace.constants.values())
        inputs = [*self._inputs, *trace.constants, *(node for _, node in self._covers)]
        self.written = [at for at, tracer in enumerate(self._given) if tracer.storage.was_written]
        roots = [(self._given[at], inputs[at]) for at in self.written if at not in self._aliased]
        updated = {}
        for tracer, node in (*roots, *self._covers):
            if tracer.storage.node is not node:
                updated[len(outputs)] = node
                outputs.append(tracer.storage.node)
        tape = trace.b.finish(outputs)
        used = {*updated.values(), *users_of(tape)}
        self.feeds = [
            at for at, node in enumerate(inputs) if node in used or (self._is_inlined and at < self.arity)
        ]
        self.tape = Tape(tuple(inputs[at] for at in self.feeds), tape.nodes, tape.outputs)
        self.updates = {position: self.tape.inputs.index(node) for position, node in updated.items()}
        for array, node in zip(self.watches.arrays, self._inputs[self.arity :], strict=True):
            if trace.was_read(node):
                self.watches.pin(array)
        self.watches.close()
        self._captured_forms = list(map(form_of, self.watches.arrays))

    def captured(self) -> list[Any] | None:
        """The captured arrays as they are now; None if the trace no longer holds."""
        now = self.watches.read()
        if now is None or not all(map(is_array, now)) or list(map(form_of, now)) != self._captured_forms:
            return None
        return now

    # For a trace whose tape is put to other uses

    def extras(self) -> list[Any] | None:
        """The values of the tape's inputs after the first `arity`; None if the trace no longer holds."""
        captured = self.captured()
        if captured is None:
            return None
        return [[*captured, *self.constants][at - self.arity] for at in self.feeds[self.arity :]]


def _identities(container: Any) -> list[int]:
    keys, children = trees.parts_of(container) or (None, ())
    return [*map(hash, keys or ()), *map(id, children)]


def trace(function: Callable[..., Any], args: Sequence[Any]) -> Traced:
    """A tape from every array and float among `args` to every array and number of the result."""
    if not callable(function):
        raise LaunchError(f"a `{type(function).__name__}` cannot be traced", caller_span(), "pass a function")
    return Traced(function, args, {}, is_inlined=True)
