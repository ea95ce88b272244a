"""Find a file's components, and flatten one with its subsystems and the files that they refer to."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from samebits.errors import FormatError, LaunchError
from samebits.ode.esm import unsupported
from samebits.ode.esm.document import PROSE, Library, Part, listed, quoted, suggestion
from samebits.source import caller_span

MOST_NESTED_SUBSYSTEMS = 64
DECLARATIONS = "variables", "species", "parameters"

_DOCUMENT_KEYS = "esm", "models", "reaction_systems"
_COMPONENT_KEYS = (
    *DECLARATIONS,
    *"equations reactions subsystems expression_templates tests tolerance".split(),
)
_VARIABLE_KEYS = "type", "default", "expression", "constant"
_VARIABLE_TYPES = "parameter", "unknown", "state", "observed"
_URL = re.compile(r"\s*([a-zA-Z][a-zA-Z0-9+.-]+:|[/\\]{2})")


class Component(NamedTuple):
    """`titles` are the names by which a path may start at it, the fullest first."""

    titles: tuple[str, ...]
    part: Part
    version: tuple[int, int]
    time: str

    @property
    def name(self) -> str:
        return self.titles[0]


class Variable(NamedTuple):
    """A parameter or a constant species `is_constant`, unless an equation defines it."""

    part: Part
    is_constant: bool
    is_species: bool
    default: float | None


@dataclass(eq=False)
class Scope:
    """A component in its place. `prefix` starts the flattened names of its variables."""

    component: Component
    prefix: str
    outer: Scope | None

    def outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.outer

    def meanings(self, name: str) -> Iterator[str]:
        """The flattened names that a name which is written here may stand for, the nearest first."""
        yield self.prefix + name
        for scope in self.outwards() if "." in name else ():
            yield scope.prefix + name
            for title in scope.component.titles:
                if name.startswith(title + "."):
                    yield scope.prefix + name[len(title) + 1 :]


def components_in(path: str | os.PathLike[str]) -> dict[str, Component]:
    if not isinstance(path, str | os.PathLike):
        raise LaunchError(f"the path is a `{type(path).__name__}`", caller_span(), "pass an .esm file's path")
    try:
        return _components_of(Library().open(os.fsdecode(path)))
    except (OSError, ValueError) as error:
        raise LaunchError(f"cannot read {path}: {_reason(error)}", caller_span(), "check the path") from None


def _reason(error: Exception) -> str:
    return str(error.strerror if isinstance(error, OSError) else error)


def chosen(components: dict[str, Component], name: str | None) -> Component:
    if name is None and len(components) == 1:
        return next(iter(components.values()))
    if name is None:
        why = f"the file has several components: {listed(components)}"
        raise LaunchError(why, caller_span(), "choose one with component=")
    if not isinstance(name, str) or name not in components:
        why = f"the file has no component called {quoted(str(name))}; it has {listed(components)}"
        raise LaunchError(why, caller_span(), suggestion(str(name), components, "choose one of those"))
    return components[name]


def _components_of(root: Part) -> dict[str, Component]:
    version = _version(root["esm"])
    root.check_keys(_DOCUMENT_KEYS, unsupported.KEYS)
    renamed = domain.get("independent_variable") if (domain := root.get("domain")) else None
    found: dict[str, Component] = {}
    for group in ("models", "reaction_systems"):
        for name, part in root.map_at(group).items():
            if name in found:
                raise part.error(f"two components are called {quoted(name)}", "rename one")
            found[name] = Component((name,), part, version, renamed.text() if renamed else "t")
    if not found:
        raise root.error("the file has no component", "add one to 'models' or 'reaction_systems'")
    return found


def _version(part: Part) -> tuple[int, int]:
    if not (match := re.match(r"([0-9]{1,9})\.([0-9]{1,9})(?![0-9])", part.text())):
        raise part.error(f"{quoted(part.text())} is not a version", "write one such as '1.0.0'")
    if int(match[1]) > 1:
        why = f"version {quoted(part.text())} of the format is not supported"
        raise part.error(why, "use a file of version 0.x or 1.x")
    return int(match[1]), int(match[2])


def with_inline_subsystems(component: Component) -> list[Component]:
    """It and those that are written inside it, each as a component of its own."""
    found = [component]
    for outer in found:
        for name, part in outer.part.map_at("subsystems").items():
            if not part.get("ref"):
                if len(outer.titles) >= MOST_NESTED_SUBSYSTEMS:
                    raise _too_deep(part)
                titles = (*(f"{title}.{name}" for title in outer.titles), name)
                part.spend(sum(map(len, titles)) // 100)
                found.append(outer._replace(titles=titles, part=part))
    return found


def _too_deep(part: Part) -> FormatError:
    return part.error(f"subsystems nest more than {MOST_NESTED_SUBSYSTEMS} deep", "merge some of them")


class Flattened:
    """A component's scopes, and the variables of them all, by their flattened names."""

    def __init__(self, component: Component) -> None:
        self.scopes: list[Scope] = []
        self.variables: dict[str, Variable] = {}
        self._enter(Scope(component, "", None), 1)

    def find(self, scope: Scope, name: str) -> str | None:
        return next((each for each in scope.meanings(name) if each in self.variables), None)

    def resolve(self, scope: Scope, part: Part) -> str:
        name = part.text()
        if (found := self.find(scope, name)) is None:
            near = (
                each.removeprefix(scope.prefix) for each in self.variables if each.startswith(scope.prefix)
            )
            why = f"{quoted(name)} is not a variable of {quoted(scope.component.name)}"
            raise part.error(why, suggestion(name, near, "declare it"))
        return found

    def _enter(self, scope: Scope, depth: int) -> None:
        component = scope.component
        if (link := component.part.get("ref")) is not None:
            target = _referred_to(link, scope)
            component = scope.component = target._replace(titles=(*component.titles, *target.titles))
        part = component.part
        if depth > MOST_NESTED_SUBSYSTEMS:
            raise _too_deep(part)
        part.check_keys(_COMPONENT_KEYS, unsupported.KEYS)
        self.scopes.append(scope)
        for group in DECLARATIONS:
            for name, declared in part.map_at(group).items():
                self._declare(scope.prefix + name, _variable(group, declared))
        for name, inner in part.map_at("subsystems").items():
            inner.spend(10 + len(scope.prefix + name) // 100)
            subsystem = component._replace(titles=(name,), part=inner)
            self._enter(Scope(subsystem, f"{scope.prefix}{name}.", scope), depth + 1)

    def _declare(self, name: str, variable: Variable) -> None:
        variable.part.spend(len(name) // 100)
        if self.variables.setdefault(name, variable) is not variable:
            raise variable.part.error(f"{quoted(name)} is declared twice", "remove or rename one")


def _variable(group: str, part: Part) -> Variable:
    part.check_keys(_VARIABLE_KEYS, unsupported.KEYS)
    if group == "variables":
        if (kind := part["type"].text()) not in _VARIABLE_TYPES:
            fix = suggestion(kind, _VARIABLE_TYPES, "write 'parameter' or 'unknown'")
            raise part["type"].error(f"a variable of the type {quoted(kind)} is not supported", fix)
        is_constant = kind == "parameter"
    else:
        is_constant = group == "parameters" or ((flag := part.get("constant")) is not None and flag.flag())
    default = part.get("default")
    return Variable(part, is_constant, group == "species", default.number() if default else None)


def _referred_to(link: Part, scope: Scope) -> Component:
    """The one component of a local file. The scope is that of the reference itself."""
    holder, written = scope.component.part, link.text()
    for key, part in holder.members().items():
        if key != "ref" and key not in PROSE:
            raise part.unsupported(f"{quoted(key)} beside 'ref'", "references that change what they refer to")
    if _URL.match(written):
        fix = "download the file, and give its path relative to this one"
        raise link.error(f"the reference {quoted(written)} is a URL, which is not supported", fix)
    try:
        path = os.path.join(os.path.dirname(link.document.real_path), written)
        if os.path.exists(path) and not os.path.isfile(path):  # to read a pipe or a device may never end
            raise ValueError("it is not a regular file")
        root = link.document.library.open(path)
    except (OSError, ValueError) as error:
        why = f"cannot read the reference {quoted(written)}: {_reason(error)}"
        raise link.error(why, "give a path relative to this file") from None
    if any(each.component.part.document is root.document for each in scope.outwards()):
        why = f"the reference {quoted(written)} makes a cycle, since that file leads to this one"
        raise link.error(why, "remove one of the references")
    target, *others = _components_of(root).values()
    if others:
        why = f"the reference {quoted(written)} has {len(others) + 1} components"
        raise link.error(why, "refer to a file that has exactly one")
    if (onward := target.part.get("ref")) is not None:
        raise onward.error(
            "a file that is referred to is only a reference", "refer to the last file directly"
        )
    return target
