"""A component as a system of equations: each variable is a state, a definition or a parameter."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from samebits.errors import LaunchError
from samebits.locking import cached_property
from samebits.ode.esm import unsupported
from samebits.ode.esm.components import DECLARATIONS, Component, Flattened, Scope
from samebits.ode.esm.document import Part, listed, quoted, suggestion
from samebits.ode.esm.expressions import Translator, Written, arguments, refusal_of_op
from samebits.ode.rhs.values import MissingValue
from samebits.source import caller_span

_MOST_REPEATED_FACTORS = 3  # of a substrate in a reaction's speed; a higher order is a power
_IMPLICIT = "samebits does not solve implicit constraints"
_REACTION_KEYS = "id", "substrates", "products", "rate"


class System:
    """`rates`, `definitions` and `starts` map flattened names to terms, in the order of their declarations.

    A variable that nothing changes or defines is a parameter, whatever its declared type.
    """

    def __init__(self, component: Component) -> None:
        self.component = component
        flattened = Flattened(component)
        self.variables = flattened.variables
        equations = _Equations(flattened)
        translator = Translator(flattened, equations.definitions)
        self.terms = terms = translator.terms

        defined = {
            name: translator.variable(name) for name in self.variables if name in equations.definitions
        }
        self.definitions = {name: term for name, term in defined.items() if terms[term].op != "table"}
        self.starts = {name: translator.number(written) for name, written in equations.starts.items()}
        rates = {name: translator.number(written) for name, written in equations.rates.items()}
        changes = _changes(flattened, equations, translator)
        self.rates: dict[str, int] = {}
        self.parameters: dict[str, None] = {}
        for name, variable in self.variables.items():
            is_reacting = variable.is_species and not variable.is_constant
            if name in rates:
                self.rates[name] = rates[name]
            elif name not in defined and (is_reacting or (name in self.starts and not variable.is_constant)):
                self.rates[name] = terms.weighted_sum(changes[name])
            elif name not in defined:
                self.parameters[name] = None
        self._check_starts(equations.starts)

    def _check_starts(self, starts: dict[str, Written]) -> None:
        varying: set[int] = set()
        for number in self.terms.behind(self.starts.values()):
            op, args, data = self.terms[number]
            if op == "time" or (op == "variable" and data in self.rates) or not varying.isdisjoint(args):
                varying.add(number)
        for name, (part, _) in starts.items():
            if name not in self.rates:
                raise part.error(f"{quoted(name)} has an 'ic', but is not a state", "remove the equation")
            if self.starts[name] in varying:
                why = f"the 'ic' of {quoted(name)} reads the time or a state"
                raise part.error(why, "write it with numbers and parameters")

    def term_of(self, name: str) -> int:
        return self.definitions[name] if name in self.definitions else self.terms.add("variable", data=name)

    def exactly(self, key: str) -> str | None:
        """The variable with this flattened name, which may start with the component's own."""
        paths = Scope(self.component, "", None).meanings(key)
        return next((name for name in paths if name in self.variables), None)

    def ending_with(self, key: str, names: Iterable[str]) -> list[str]:
        return [name for name in names if name.endswith("." + key)]

    def settable(self, key: Any, *, is_start: bool | None = None) -> str:
        """The parameter or state that a user means. `is_start` says which was asked for, if either."""
        key, (noun, names) = str(key), self._settable[is_start]
        found = [name] if (name := self.exactly(key)) is not None else self.ending_with(key, names)
        if len(found) > 1:
            why, fix = f"{quoted(key)} could be any of {listed(found)}", "write its whole path"
        elif not found:
            why = f"{quoted(self.component.name)} has no {noun} called {quoted(key)}"
            fix = suggestion(key, names, f"choose among {listed(names)}" if names else "leave it out")
            raise MissingValue(why, caller_span(), fix)
        elif found[0] in names:
            return found[0]
        elif found[0] in self.rates or found[0] in self.parameters:
            why, fix = f"{quoted(key)} is not a {noun}", f"pass it in {'params' if is_start else 'y0'}="
        else:
            why, fix = f"{quoted(key)} is defined by an equation", "set the values that the equation reads"
        raise LaunchError(why, caller_span(), fix)

    @cached_property
    def _settable(self) -> dict[bool | None, tuple[str, Collection[str]]]:
        return {
            None: ("parameter or state", self.parameters | self.rates),
            False: ("parameter", self.parameters),
            True: ("state", self.rates | dict.fromkeys(filter(self._has_start, self.parameters))),
        }

    def _has_start(self, name: str) -> bool:
        """Whether a parameter is declared as a species or an unknown, which never changes."""
        return self.variables[name].is_species or not self.variables[name].is_constant


class _Equations:
    """The right sides, by the role that their left sides give them."""

    def __init__(self, flattened: Flattened) -> None:
        self.rates: dict[str, Written] = {}
        self.definitions: dict[str, Written] = {}
        self.starts: dict[str, Written] = {}
        self._flattened = flattened
        for scope in flattened.scopes:
            component = scope.component.part
            for template in component.map_at("expression_templates").values():
                template.check_keys(("params", "body"), unsupported.KEYS)
            for group in DECLARATIONS:
                for name, declared in component.map_at(group).items():
                    if expression := declared.get("expression"):
                        self._add(self.definitions, scope.prefix + name, Written(expression, scope))
            for equation in component.list_at("equations"):
                equation.check_keys(("lhs", "rhs"), unsupported.KEYS)
                self._add(*self._role(equation["lhs"], scope), Written(equation["rhs"], scope))

    def _role(self, left: Part, scope: Scope) -> tuple[dict[str, Written], str]:
        if isinstance(left.value, str):
            return self.definitions, self._flattened.resolve(scope, left)
        op = left["op"].text() if isinstance(left.value, dict) else None
        target = arguments(left, 1, 1)[0] if op in ("D", "ic") else None
        if target is None or not isinstance(target.value, str):
            inner = target or left
            if isinstance(inner.value, dict) and inner["op"].text() in unsupported.OPS:
                raise refusal_of_op(inner)
            why = f"this left side makes an implicit constraint, and {_IMPLICIT}"
            raise left.error(why, "write a name there, or 'D' or 'ic' of a name")
        if op == "D":
            self._check_time(left, scope)
        return self.rates if op == "D" else self.starts, self._flattened.resolve(scope, target)

    def _check_time(self, derivative: Part, scope: Scope) -> None:
        time, along = scope.component.time, derivative.get("wrt")
        if along and along.text() not in ("t", time):
            raise along.unsupported(f"'D' along {quoted(along.text())}", "derivatives in space")
        if (declared := self._flattened.find(scope, time)) is not None:
            why = f"{quoted(time)} is the time, and cannot also be a variable"
            raise self._flattened.variables[declared].part.error(why, "remove or rename the variable")

    def _add(self, role: dict[str, Written], name: str, written: Written) -> None:
        rivals = (self.starts,) if role is self.starts else (self.rates, self.definitions)
        if any(name in each for each in rivals):
            raise _defined_twice(name, written.part)
        role[name] = written


def _defined_twice(name: str, part: Part) -> Exception:
    return part.error(f"{quoted(name)} is defined twice, and {_IMPLICIT}", "remove one of its equations")


def _changes(
    flattened: Flattened, equations: _Equations, translator: Translator
) -> dict[str, list[tuple[float, int]]]:
    """For each species, the speeds of its reactions, with what one turn of each makes of it."""
    terms, changes = translator.terms, defaultdict(list)
    for scope in flattened.scopes:
        for reaction in scope.component.part.list_at("reactions"):
            reaction.check_keys(_REACTION_KEYS, unsupported.KEYS)
            used, made = (_side(flattened, scope, reaction, side) for side in ("substrates", "products"))
            coefficient, factors = translator.number(Written(reaction["rate"], scope)), []
            for name, order in used.items():
                amount = translator.variable(name)
                if terms[amount].op == "table":
                    raise reaction.unsupported(f"a list in place of {quoted(name)}", "arrays")
                if flattened.variables[name].is_constant:  # this product need not be made at every step
                    coefficient = terms.add("*", coefficient, terms.power(amount, terms.number(order)))
                elif order.is_integer() and order <= _MOST_REPEATED_FACTORS:
                    factors += [amount] * int(order)
                else:
                    factors.append(terms.power(amount, terms.number(order)))
            speed = terms.add("product", coefficient, *factors) if factors else coefficient
            for name in used | made:
                net = made.get(name, 0.0) - used.get(name, 0.0)
                if net and not flattened.variables[name].is_constant:
                    if name in equations.rates or name in equations.definitions:
                        raise _defined_twice(name, reaction)
                    changes[name].append((net, speed))
    return changes


def _side(flattened: Flattened, scope: Scope, reaction: Part, side: str) -> dict[str, float]:
    counts: dict[str, float] = defaultdict(float)
    for entry in reaction.list_at(side):
        entry.check_keys(("species", "stoichiometry"), unsupported.KEYS)
        name, count = flattened.resolve(scope, entry["species"]), entry["stoichiometry"]
        if not flattened.variables[name].is_species:
            raise entry["species"].error(f"{quoted(name)} is not a species", "declare it in 'species'")
        if not count.number() > 0:
            raise count.error(f"the stoichiometry is {count.number():g}", "write a number above 0")
        counts[name] += count.number()
    return counts
