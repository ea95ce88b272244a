"""The values with which a run starts."""

from __future__ import annotations

from collections.abc import Iterable

from samebits.ode.esm.document import listed
from samebits.ode.esm.model import Values, model_of
from samebits.ode.esm.system import System
from samebits.runtime.devices import DeviceLike


def starting_values(system: System, given: Values, wanted: Iterable[str], device: DeviceLike) -> Values:
    """Those that are given, and then those of 'ic' equations, and then defaults.

    A parameter may stay without one if neither the states nor the variables that are `wanted` need it.
    """
    defaults = ((name, system.variables[name].default) for name in (*system.parameters, *system.rates))
    values = {name: default for name, default in defaults if default is not None} | given
    computed = {name: term for name, term in system.starts.items() if name not in given}
    roots = [*map(system.term_of, wanted), *system.rates.values(), *computed.values()]
    needed = dict.fromkeys([*system.rates, *system.terms.variables_behind(roots)])
    if lacking := [name for name in needed if name not in values and name not in computed]:
        fix = f"add a 'default', or pass a value with {'y0' if lacking[0] in system.rates else 'params'}="
        raise system.variables[lacking[0]].part.error(f"there is no value for {listed(lacking)}", fix)
    if computed:
        read = {name: values[name] for name in system.terms.variables_behind(computed.values())}
        model = model_of(system.terms, {}, computed, read, device)
        values |= model.observe(0.0, model.y0)
    return values
