"""Run a function on tracers, and keep its tape with the guards and the effects that go around it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NoReturn

import numpy as np

from samebits.context import setting
from samebits.errors import CompileError, Error, LaunchError
from samebits.frontend.python.signature import ConstArg
from samebits.introspection import trees
from samebits.introspection.guards import Guards, Source
from samebits.introspection.writer import listed
from samebits.runtime.array import Array, is_array
from samebits.runtime.launch import Launch, changed_table, handled_by
from samebits.runtime.views import overlap
from samebits.source import INTERPRETED, caller_span
from samebits.tape.derivatives.custom import without_custom_rules
from samebits.tape.ir.nodes import KernelCall, Node, Stale, Tape, users_of, walk
from samebits.tape.transforms.pruning import prune
from samebits.tracing import arguments
from samebits.tracing.aliases import Cluster
from samebits.tracing.arguments import form_of, is_dynamic, is_swapped, layout_of, value_of
from samebits.tracing.core import storage
from samebits.tracing.core.hints import Hints
from samebits.tracing.core.refusals import Raised, refusal, reworded
from samebits.tracing.core.state import CURRENT, Trace
from samebits.tracing.core.tracer import ARRAY, Tracer, lift
from samebits.tracing.python.flow import raising
from samebits.tracing.python.flow.logs import Log
from samebits.tracing.python.models.calls import call, containers_in
from samebits.tracing.python.state.effects import SideEffects
from samebits.tracing.python.state.heap import Heap
from samebits.tracing.python.state.values import Deferred
from samebits.tracing.python.tracebacks import throw
from samebits.tracing.results import Results

Found = tuple[list[Any], tuple[Any, ...]]  # the further leaves that guards read, and the objects for effects
Recall = Callable[[Sequence[Any], Sequence[Any]], Found | None]  # takes a call's objects and run-time leaves


def _refuse_launch(launch: Launch) -> NoReturn:
    why = f"`{launch.program.name}` is launched by code that is not traced, so it would run only once"
    fix = (
        "launch kernels from the jitted function or a plain helper function, and run plans, sb.fixpoint "
        "and sb.graph outside it"
    )
    raise refusal(why, fix)


def _shares_memory(value: Any, array: Any) -> bool:
    return overlap(value_of(value), array)


def enter(function: Any, is_native: bool, /, *args: Any, **keywords: Any) -> Any:
    """Call a jitted function's own function within a trace. samebits' own run natively."""
    if not is_native:
        return call(function, *args, **keywords)
    containers_in((args, keywords))
    return function(*args, **keywords)


class Traced:
    """A call's values are numbered: its dynamic leaves, those that guards read, the constants, the covers.

    `feeds` has the number of each input of the tape.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        keywords: dict[str, Any],
        clusters: Sequence[Cluster] = (),
        earlier: Sequence[Any] = (),
        *,
        is_native: bool = False,
        is_recorded: bool = False,
        is_inlined: bool = False,
        hints: Hints,
    ) -> None:
        """`earlier` has the values that the clusters were found among. See `trace` for `is_inlined`."""
        self.clusters = tuple(clusters)
        self._is_inlined, self._is_recorded = is_inlined, is_recorded
        self._trace = trace = Trace(hints)
        self._given: list[Tracer] = []
        self._inputs: list[Node] = []
        self._sources: list[Source] = []
        self.names: list[str] = []
        self.layouts: list[storage.Strides] = []
        self.rooms: dict[int, int] = {}  # see `GrowingExecutable`
        trace.heap = Heap(trace, self._input, self._number, Log)
        self._numbers: list[tuple[Tracer, Source, str]] = []
        try:
            with setting({CURRENT: trace, INTERPRETED: []}):
                self._record(function, args, keywords, earlier, is_native)
        finally:
            self.depends_on_layout, self.locks = trace.depends_on_layout, trace.locks
            self.order_matters = trace.order_matters
            trace.close()
        del self._trace, self._numbers, self._given, self._inputs, self._sources, self._covers, self._aliased

    def _record(
        self, function: Any, args: tuple[Any, ...], keywords: Any, earlier: Sequence[Any], is_native: bool
    ) -> None:
        trace = self._trace
        try:
            with handled_by(_refuse_launch):
                self._cover(earlier)
                given = arguments.parts(args, keywords)
                args, keywords = self._adopt(function, args, keywords, is_native)
                if not is_native:
                    trace.heap.identities.note_arguments(arguments.parts(args, keywords), given)
                returned = (
                    enter(function, True, *args, **keywords)
                    if is_native
                    else self._run(function, args, keywords)
                )
                if trace.escaping:
                    raise raising.overtaken()
                self._close_generators()
                self._finish(returned)
        except Raised as raised:
            throw(raised.frames, raised.reworded or raised.error)
        except RecursionError:
            why = "the function's calls are nested too deeply to be traced"
            fix = (
                "write the recursion as a loop, which it must be if a run-time value ends it; if constants "
                "end it, you can also raise sys.setrecursionlimit"
            )
            raise refusal(why, fix) from None
        except Exception as error:
            if (ours := reworded(error)) is None:
                raise
            raise ours.with_traceback(error.__traceback__) from None

    def _run(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """An exception is one more result: all that the function did before it must still happen."""
        if not self._is_recorded:
            self._trace.entry = getattr(function, "__code__", None)
        try:
            returned = call(self._trace.heap.pin(function), *args, **keywords)
        except Raised as raised:
            if self._trace.escaping:
                raise raising.overtaken() from None
            if raised.reworded or not raised.is_catchable:
                raise
            return Deferred(object, functools.partial(throw, raised.frames), raised.error)
        escaping = self._trace.escaping
        return escaping.or_else(returned) if escaping and not self._is_recorded else returned

    def _close_generators(self) -> None:
        """Python closed each when it lost its last reference, and that moment is not known here."""
        trace = self._trace
        before = trace.heap.changes, len(trace.calls)
        for generator in trace.generators:
            generator.close()
        if (trace.heap.changes, len(trace.calls)) != before:
            why = "a generator that was left unfinished changes Python state, or prints, when it is closed"
            raise refusal(why, "call its `close()`, or run it to its end")

    def _cover(self, earlier: Sequence[Any]) -> None:
        self._covers, self._aliased = [], {}
        for cluster in self.clusters:
            model = cluster.cover(list(map(value_of, earlier)))
            node = self._trace.b.capture(form_of(model)[0], model.shape, "shared")
            self._covers.append((cover := Tracer(node, ARRAY, layout_of(model)), node))
            self._aliased.update({member.position: cluster.view(cover, member) for member in cluster.members})

    def _adopt(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any], is_native: bool) -> Any:
        heap = self._trace.heap
        leaves, structure = arguments.flatten(args, keywords)
        names = arguments.leaf_names(function, structure)
        objects = []
        for at, (leaf, name) in enumerate(zip(leaves, names, strict=True)):
            if is_dynamic(leaf) or (is_native and is_array(leaf)):  # a structured one is refused
                source = heap.guards.leaf(leaf, len(self._given))
                leaves[at] = self._input(source, name, True)
                if not self._is_inlined:  # else the arguments are mere samples
                    heap.note_argument(leaves[at], source, name)
            elif not arguments.is_object(leaf, self._trace.hints.guards_ints):
                leaves[at] = heap.pin(leaf.value if type(leaf) is ConstArg else leaf, name)
            else:
                objects.append(at)
        self.arity = len(self._given)
        for position, at in enumerate(objects):
            leaves[at] = heap.adopt(heap.guards.argument(leaves[at], position), names[at], True)
        return trees.rebuild(structure, iter(leaves))

    def _input(self, source: Source, name: str, is_argument: bool) -> Tracer:
        trace, value = self._trace, source.value
        type_, shape, kind = form_of(value, f"argument `{name}`")
        node = trace.b.capture(type_, shape, name)
        tracer = self._aliased.get(len(self._given))
        if tracer is None:
            tracer = Tracer(node, kind, layout_of(value))
            tracer.scope = tracer.storage.scope = trace.root
        if kind is ARRAY:
            if type(value) is not np.ndarray:
                trace.foreign_names.update(dir(value))
            if not is_argument:
                trace.captured[node] = value_of(value)
        self._note(tracer, node, source, name)
        return tracer

    def _number(self, source: Source, name: str) -> Tracer:
        """These are numbered last, so that arrays have the same numbers whichever of them are fixed."""
        type_, shape, kind = form_of(source.value)
        tracer = Tracer(self._trace.b.capture(type_, shape, name), kind)
        tracer.scope = tracer.storage.scope = self._trace.root
        self._numbers.append((tracer, source, name))
        return tracer

    def _note(self, tracer: Tracer, node: Node, source: Source, name: str) -> None:
        self._given.append(tracer)
        self._inputs.append(node)
        self._sources.append(source)
        self.names.append(name)
        self.layouts.append(layout_of(source.value))

    def _finish(self, returned: Any) -> None:
        trace, heap = self._trace, self._trace.heap
        self.rewritten, self.loops = heap.rewritten_numbers(), trace.loops
        for tracer, source, name in self._numbers:
            self._note(tracer, tracer.node, source, name)
        may_wait = not (self._is_recorded or self._is_inlined)
        effects = SideEffects(heap, {tracer.storage for tracer in self._given if may_wait})
        effects.add(trace.calls)
        self.has_effects = effects.any
        has_stores = any(tracer.storage.was_written for tracer in self._given)
        self.faults_lose = raising.note_losses(effects.any, has_stores) and may_wait
        if self._is_recorded and effects.any:
            why = "the function prints or changes Python state, which a plan's runs could not repeat"
            raise refusal(why, "keep the state in arrays, or call the function outside the recording")
        outputs = (
            self._inlined_outputs(returned, effects) if self._is_inlined else self._outputs(returned, effects)
        )
        self._finish_tape(outputs)
        for source, node in zip(self._sources, self._inputs, strict=True):
            if trace.was_read(node):
                heap.require_contents(source)
        for source, tracer in zip(self._sources, self._given, strict=True):
            if (where := trace.retyped.get(tracer.storage)) and heap.guards.answer(is_swapped, source):
                why = "this looks at the bytes of a big-endian array, which traced code has only as numbers"
                raise CompileError(why, where, "take the view outside the jitted function, and pass it in")
        self._guard_tables()
        heap.guard_aliases(of_arrays=bool(self.overlap_matters), of_containers=bool(heap.changes))
        self.asks_identities = heap.identities.reads_arguments
        self.recall = _recall(heap.guards, self._sources[self.arity :], effects.objects)
        self.idle = {  # captured tensors of which it took only `.numpy()`, or a shape
            at
            for at in range(self.arity, len(self._sources))
            if at not in self.feeds and not isinstance(self._sources[at].value, np.ndarray | Array)
        }
        self._forms = [form_of(source.value) for source in self._sources[self.arity :]]

    def _guard_tables(self) -> None:
        """An array that a kernel captures is a constant of it, so the tape may not write that."""
        guards = self._trace.heap.guards
        for node in (each for each in walk(self.tape) if isinstance(each, KernelCall)):
            for table, at in product(node.launch.program.tables, self.written):
                if guards.answer(_shares_memory, self._sources[at], guards.constant(table.array)):
                    why, fix = changed_table(table, node.launch.program)
                    raise CompileError(why.replace("this", "the function", 1), node.span, fix)

    def _outputs(self, returned: Any, effects: SideEffects) -> list[Node]:
        self.finish = effects.finish(returned)
        covers = {
            cover.storage: cluster for (cover, _), cluster in zip(self._covers, self.clusters, strict=True)
        }
        results = Results(self._given, covers, may_wait=not self._is_recorded)
        self.slots = results.slots(effects.tracers, effects.kept)
        return results.outputs

    def _inlined_outputs(self, returned: Sequence[Any], effects: SideEffects) -> list[Node]:
        self.finish = effects.finish(None)
        known = [lift(each) for each in effects.tracers]
        self._effect_values = None
        if effects.are_repeatable and all(each.known() is not None for each in known):
            self._effect_values = [each.concrete() for each in known]
        return [lift(each).node for each in returned]

    def _finish_tape(self, outputs: list[Node]) -> None:
        trace = self._trace
        self.constants = list(trace.constants.values())
        inputs = [*self._inputs, *trace.constants, *(node for _, node in self._covers)]
        self.written = [at for at, tracer in enumerate(self._given) if tracer.storage.was_written]
        self.overlap_matters = [
            at
            for at, each in enumerate(self._given)
            if each.storage.was_written or each.storage.copy_was_written
        ]
        roots = [(self._given[at], inputs[at]) for at in self.written if at not in self._aliased]
        updated = {}
        for tracer, node in (*roots, *self._covers):
            if tracer.storage.node is not node:
                updated[len(outputs)] = node
                outputs.append(tracer.storage.node)
        tape = trace.b.finish(outputs)
        if any(node.tapes() for node in tape.nodes):
            tape = prune(tape if trace.keeps_rules else without_custom_rules(tape))
        if stale := next((node for node in walk(tape) if isinstance(node, Stale)), None):
            why = "this store may change an array that is also known by another name, depending on the data"
            raise CompileError(why, stale.span, "give the other name a `.copy()`")
        used = {*updated.values(), *users_of(tape)}
        self.feeds = [
            at for at, node in enumerate(inputs) if node in used or (self._is_inlined and at < self.arity)
        ]
        self.tape = Tape(tuple(inputs[at] for at in self.feeds), tape.nodes, tape.outputs)
        self.updates = {position: self.tape.inputs.index(node) for position, node in updated.items()}

    def find(self, objects: Sequence[Any], leaves: Sequence[Any]) -> Found | None:
        """What the guards find for a call with these arguments; None if the trace does not hold for it."""
        found = self.recall(objects, leaves) if self.recall else ([], ())
        if found is None or not all(map(is_dynamic, found[0])) or list(map(form_of, found[0])) != self._forms:
            return None
        return found

    # For a trace whose tape is put to other uses

    def extras(self, found: Found) -> list[Any]:
        """The values of the tape's inputs after the first `arity`."""
        return [[*found[0], *self.constants][at - self.arity] for at in self.feeds[self.arity :]]

    def make_effects(self, found: Found) -> bool:
        """False if they need the tape to have run, or if making them once is not as good as many times."""
        if self._effect_values is None:
            return False
        self.finish([each.copy() if is_array(each) else each for each in self._effect_values], (), found[1])
        return True


def trace_until_settled(*args: Any, hints: Hints, **options: Any) -> Traced:
    """A `Traced` of these arguments, made as often as there is something to learn: see `hints.py`."""
    bold_error: Error | None = None
    while True:
        restored = len(hints.restored)
        try:
            traced = Traced(*args, hints=hints, **options)
        except Error as error:
            is_last_resort = hints.is_cautious and bold_error is not None
            bold_error = bold_error if is_last_resort and bold_error else error
            if (is_last_resort or not hints.learn(error)) and not hints.learn_of_placeholder(bold_error):
                if is_last_resort:
                    raise bold_error from None
                raise
        else:
            if len(hints.restored) == restored and not hints.note_rewritten(traced.rewritten):
                hints.remember()
                may_improve = traced.faults_lose and not hints.raises_by_paths
                return _raising_by_paths(traced, args, hints, options) if may_improve else traced


def _raising_by_paths(traced: Traced, args: Sequence[Any], hints: Hints, options: dict[str, Any]) -> Traced:
    """The same function with no fault for its exceptions, if the paths join and its loops stay kept."""
    hints = replace(hints, raises_by_paths=True, unrolled=dict(hints.unrolled))
    while True:
        try:
            better = Traced(*args, hints=hints, **options)
            break
        except Error as error:
            if not hints.learn_of_raising(error):
                return traced
    is_kept = all(not better.loops.get(span) for span, why in traced.loops.items() if not why)
    return better if is_kept else traced


def trace(function: Callable[..., Any], args: Sequence[Any]) -> Traced:
    """A tape from every array and float among `args` to the flat results of a function of samebits' own."""
    if not callable(function):
        raise LaunchError(f"a `{type(function).__name__}` cannot be traced", caller_span(), "pass a function")
    return trace_until_settled(function, tuple(args), {}, hints=Hints(), is_native=True, is_inlined=True)


def _recall(guards: Guards, leaves: Sequence[Source], objects: Sequence[Source]) -> Recall | None:
    """None if the trace read nothing but its run-time arguments."""
    if guards.is_empty and not leaves and not objects:
        return None
    found = [listed(source.expression for source in sources) for sources in (leaves, objects)]
    return guards.function("objects, leaves", f"[{found[0]}], ({found[1]})")
