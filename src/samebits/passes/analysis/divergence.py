"""Divergence analysis: how values differ between SIMD lanes, and where the lanes part ways.

Needs: threads placed, so that the query "lane" is the only id that tells lanes apart.

A value's stride is 0 if all lanes share it, n if each lane has n more than the one before (wrapping), and
None otherwise. The emitter chooses scalar code, vector loads or gathers by it, and real branches or masks.

    k = first + lane    # stride 1
    m = 3 * k + n       # stride 3
    v = x[k]            # None, so `if v < 0` needs masks
"""

from __future__ import annotations

from collections.abc import Sequence

from samebits.ir import nodes
from samebits.ir.nodes import Body, Buffer, Const, Label, Scope, Value
from samebits.ir.ops import OPS
from samebits.ir.types import Type
from samebits.ir.uniformity import Uniformity
from samebits.passes.core.lowered import QUERIES

_KEEPS_STEPS = {"add", "sub", "min", "max", "mod", "and", "cast"}
_LARGE_DIVISOR = 16


def stride_of(op: str, args: Sequence[Value], strides: Sequence[int | None], type_: Type) -> int | None:
    """The stride of an op's result, where applying the op to the first lane gives the first lane."""
    known = [stride for stride in strides if stride is not None]
    if len(known) < len(strides) or not type_.is_integer or not args[-1].type.is_integer:
        return None
    last = args[-1].integer if isinstance(args[-1], Const) else None
    match op:
        case "add":
            stride = known[0] + known[1]
        case "sub":
            stride = known[0] - known[1]
        case "neg" | "not":
            stride = -known[0]
        case "mul" if last is not None:
            stride = known[0] * last
        case "shl" if last is not None and 0 <= last < type_.bits:
            stride = known[0] << last
        case "within" | "cast" if type_.bits <= args[0].type.bits:
            stride = known[0]
        case "select" if known[0] == 0 and known[1] == known[2]:
            stride = known[1]
        case _:
            return None
    return type_.signed.wrap(stride) or None


def _is_coarse_quotient(apply: nodes.Apply) -> bool:
    """A divisor that is not known is taken to be large. `mulhi` divides by such a one's reciprocal."""
    divisor = apply.args[1]
    is_small = isinstance(divisor, Const) and divisor.type.is_integer and divisor.integer < _LARGE_DIVISOR
    return apply.op in ("floordiv", "mulhi") and not is_small


class DivergenceAnalysis:
    def __init__(self, body: Body, lanes: int) -> None:
        self._strides: dict[Value, int | None] = {}
        self.splitting: set[nodes.Construct] = set()  # whose lanes may be in different places inside
        self.leaking: set[nodes.Construct] = set()  # which some of their lanes may leave for an outer label
        self.thinning: set[nodes.Construct] = set()  # loops that may have fewer lanes on a later turn
        self.one_source: set[nodes.Construct] = set()
        self.divergent: set[Label] = set()
        self.mostly_consecutive: set[Value] = set()  # with no stride, as after a clamp or a wrap-around
        self.needs_no_mask: set[nodes.Store] = set()
        if lanes > 1:
            self._uniformity = Uniformity(body, QUERIES)
            self._find_partings(body, [])
            self._find_strides(body)
            self._find_mostly_consecutive(body)
            self._find_unmasked_stores(body, set())

    def stride(self, value: Value) -> int | None:
        return self._strides.get(value, 0)

    def _varies(self, value: Value) -> bool:
        return self._uniformity.scope(value) is Scope.THREAD

    def _find_partings(self, body: Body, enclosing: list[nodes.Construct]) -> None:
        for statement in body:
            if isinstance(statement, nodes.Construct):
                if self._uniformity.arrival(statement.label) is Scope.THREAD:
                    self.divergent.add(statement.label)
                    self.splitting.add(statement)
                if isinstance(statement, nodes.If) and self._varies(statement.condition):
                    self.splitting.add(statement)
                if self._uniformity.has_one_source(statement):
                    self.one_source.add(statement)
                for inner in statement.bodies():
                    self._find_partings(inner, [*enclosing, statement])
            elif isinstance(statement, nodes.Jump) and statement.target in self.divergent:
                parted = False
                for construct in reversed(enclosing):
                    if parted:
                        self.thinning.add(construct)
                    if construct.label is statement.target:
                        break
                    parted |= construct in self.splitting
                    if parted:
                        self.leaking.add(construct)

    def _find_strides(self, body: Body) -> None:
        blended = self.divergent - {construct.label for construct in self.one_source}
        changed = True
        while changed:
            changed = False
            for statement in nodes.walk(body):
                if isinstance(statement, nodes.Jump | nodes.Loop):
                    label = statement.target if isinstance(statement, nodes.Jump) else statement.head
                    for value, source in nodes.bindings(statement):
                        if self._varies(value):
                            stride = None if label in blended else self.stride(source) or None
                            if self._strides.setdefault(value, stride) not in (stride, None):
                                self._strides[value] = None
                                changed = True
                elif not isinstance(statement, nodes.Construct):
                    for result in filter(self._varies, statement.results()):
                        self._strides[result] = self._defined_stride(statement)

    def _find_mostly_consecutive(self, body: Body) -> None:
        """Only a guess, so a label may go by any one of its jumps."""

        def steps(value: Value) -> bool:
            return self.stride(value) == 1 or value in self.mostly_consecutive

        def is_level(value: Value) -> bool:
            return self.stride(value) == 0 or value in mostly_shared

        mostly_shared: set[Value] = set()  # as the row is, of consecutive places in a matrix
        for statement in nodes.walk(body):
            found: list[Value] = []
            match statement:
                case nodes.Jump() | nodes.Loop():
                    found = [value for value, source in nodes.bindings(statement) if steps(source)]
                case nodes.Apply(args=args) if all(map(is_level, args)):
                    mostly_shared.add(statement.result)
                case nodes.Apply(args=(first, _)) if _is_coarse_quotient(statement) and steps(first):
                    mostly_shared.add(statement.result)
                case nodes.Apply(op="select", args=(_, yes, no)) if steps(yes) or steps(no):
                    found = [statement.result]
                case nodes.Apply(op=op, args=args) if op in _KEEPS_STEPS:
                    moving = [arg for arg in args if not is_level(arg)]
                    if len(moving) == 1 and steps(moving[0]) and (moving[0] is args[0] or OPS[op].commutes):
                        found = [statement.result]
            self.mostly_consecutive.update(v for v in found if v.type.is_integer and self.stride(v) is None)

    def _find_unmasked_stores(self, body: Body, declared: set[Buffer]) -> None:
        """While no lanes have parted since a local buffer was declared, the inactive ones never read it."""
        for statement in body:
            if isinstance(statement, nodes.Declare):
                declared = declared | {statement.buffer}
            elif isinstance(statement, nodes.Store) and statement.buffer in declared:
                if all(self.stride(position) == 0 for position in statement.index):
                    self.needs_no_mask.add(statement)
            for inner in statement.bodies():
                self._find_unmasked_stores(inner, set() if statement in self.splitting else declared)

    def _defined_stride(self, statement: nodes.Statement) -> int | None:
        if isinstance(statement, nodes.Apply):
            strides = [self.stride(arg) for arg in statement.args]
            return stride_of(statement.op, statement.args, strides, statement.result.type)
        return 1 if isinstance(statement, nodes.Query) else None
