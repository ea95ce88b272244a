"""Summarise a call in a key, which is equal for calls that differ only in addresses and run-time numbers.

A summary checks nothing: an earlier call with the same key was checked in full. A loop over the arguments
would take twice as long as straight code, so a function is generated for each set of argument types. For
`scale.launch(x, 2.0, threads=n)` it comes to this:

    def summarize(arguments, options):
        if len(arguments) != 2: return None
        [v0, v1] = arguments
        if type(v0) is not ndarray: return None
        if type(v1) is not float: return None
        ...  # and likewise for the options, of which v2 is `threads`
        key = (serial, v0.dtype, v0.shape, v0.strides, v0.flags.num, v2, <the ambient settings>)
        return key, [v0, v1], (v0, v1), ()
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from samebits import settings
from samebits.backends.protocol import ENTERED, Device
from samebits.dynamo import GENERATED
from samebits.introspection.keys import constant_key
from samebits.introspection.trees import MAX_NESTING, stored
from samebits.introspection.writer import listed
from samebits.runtime import views
from samebits.runtime.array import Array, view_of
from samebits.runtime.dispatch import guests

# The key, which is None if the call is unusual; the run-time arguments as a runner takes them; the same as
# the caller gave them; and the other objects that the callee needs.
Summary = tuple[Any, list[Any], Sequence[Any], Sequence[Any]]
UNUSUAL: Summary = None, [], (), ()
# A key holds these and the ambient settings. Without options, as for a part of a call, it holds neither.
Options = Sequence[Any] | None
# Takes arguments and options. It gives None unless they have the types that it was made for.
Summarizer = Callable[[Sequence[Any], Options], Summary | None]


class Role(NamedTuple):
    """What an argument adds to a summary. The strings are expressions of the argument, `{0}`."""

    key: str = ""
    value: str = ""  # only for a run-time argument
    is_object: bool = False


_LAYOUT = "{0}.dtype, {0}.shape, {0}.strides, {0}.flags.num"

HOST_ARRAY = Role(_LAYOUT, "{0}")
ARRAY = Role("{0}._key", "{0}._value")  # an `sb.Array`
DEVICE_VIEW = Role(_LAYOUT + ", {0}.memory.device, ({0}_at := address_of({0})) % 16", "{0}_at")
NUMBER = Role(value="{0}")
STATIC = Role("{0}")  # It counts by `==`, so it must be hashable and never change.
CONSTANT = Role("constant_key({0})")  # It counts by all that a kernel can tell of it.
OBJECT = Role(is_object=True)  # It counts by its type alone.
TUPLE = Role("items")  # Each of its items has a role.

# Gives the role of a type at some depth inside tuples, or None for a type that makes a call unusual.
# None itself has the same role everywhere, and adds nothing to a summary.
Convention = Callable[[type, int], Role | None]

# What decides where a call runs, besides its arguments: the open `with` blocks and three settings.
AMBIENT_SETTINGS = settings.DEVICE.key, settings.WORKERS.key, settings.CPU_TARGET.key
_AMBIENT = ["entered()", *(f"peek({key!r})" for key in AMBIENT_SETTINGS)]
AMBIENT_LENGTH = len(_AMBIENT)  # They are the last items of every key.

_GLOBALS = {
    "address_of": views.address_of,
    "constant_key": constant_key,
    "entered": ENTERED.get,
    "guests": guests,
    "peek": settings.peek,
    "stored": stored,
}
_MOST_ITEMS = 1 << 16
_serials = itertools.count()


def option_role(kind: type, depth: int) -> Role | None:
    """The convention of all options, such as sizes, devices and the names of keywords."""
    if issubclass(kind, int | np.integer | str | Device | np.dtype) or kind is type:
        return STATIC if kind.__hash__ is not None else None
    return TUPLE if issubclass(kind, tuple) else CONSTANT if kind is list else None


def guest_role(kind: type) -> Role | None:
    """That of another library's arrays, if it is one of those that `guests.py` knows."""
    describe = guests.describer_of(kind)
    return describe and Role(f"({{0}}_is := guests.{describe.__name__}({{0}}))[0]", "{0}_is[1]")


def views_of(leaves: Sequence[Any]) -> list[Any]:
    """A summary's run-time arguments, as a `Launch` takes them."""
    return [
        leaf._view
        if type(leaf) is Array
        else view_of(leaf, "an array")
        if guests.describer_of(type(leaf))
        else leaf
        for leaf in leaves
    ]


def types_of(arguments: Sequence[Any], options: Options, constants: Collection[int]) -> Hashable:
    """Equal for calls that one summarizer serves. None if there are too many items to be worth one."""
    items = [*arguments, *(options or ())]
    for position in constants:
        items[position] = None
    types: list[object] = [len(arguments), len(items), options is None]
    for item in items:
        types.append(kind := type(item))
        if issubclass(kind, tuple):
            types.append(tuple.__len__(item))
            items += stored(item)
            if len(items) > _MOST_ITEMS:
                return None
    return tuple(types)


def summarizer_for(
    convention: Convention, arguments: Sequence[Any], options: Options, constants: Collection[int]
) -> Summarizer | None:
    """None if the call is unusual. The arguments at the positions `constants` may have any type."""
    writer = _SummarizerWriter()
    if not writer.unpack("arguments", arguments, convention, constants=constants):
        return None
    if options is not None and not writer.unpack("options", options, option_role):
        return None
    return _maker(writer.text([] if options is None else _AMBIENT))(next(_serials), *writer.types)


class _SummarizerWriter:
    """Types are not part of the text, so one compilation serves many caches, and keeps no class alive."""

    def __init__(self) -> None:
        self.types: dict[type, str] = {}
        self._lines: list[str] = []
        self._roles: list[tuple[str, Role]] = []
        self._names = (f"v{number}" for number in itertools.count())

    def unpack(
        self,
        sequence: str,
        items: Sequence[Any],
        convention: Convention,
        depth: int = 0,
        constants: Collection[int] = (),
    ) -> bool:
        """Write the tests for a sequence of this length and these types. False if an item is unusual."""
        names = [next(self._names) for _ in items]
        self._lines += (
            f"if len({sequence}) != {len(names)}: return None",
            f"[{', '.join(names)}] = {sequence}",
        )
        for position, (name, item) in enumerate(zip(names, items, strict=True)):
            if position in constants:
                self._roles.append((name, CONSTANT))
                continue
            if item is None:
                self._lines.append(f"if {name} is not None: return None")
                continue
            kind: Any = type(item)
            expected = self.types.setdefault(kind, f"type{len(self.types)}")
            self._lines.append(f"if type({name}) is not {expected}: return None")
            role = convention(kind, depth)
            if role is None or depth > MAX_NESTING:
                return False
            if role is not TUPLE:
                self._roles.append((name, role))
                continue
            if kind.__iter__ is not tuple.__iter__ or kind.__len__ is not tuple.__len__:
                self._lines.append(f"{name} = stored({name})")
            if not self.unpack(name, stored(item), convention, depth + 1):
                return False
        return True

    def text(self, ambient: list[str]) -> str:
        key = ["serial", *(role.key.format(name) for name, role in self._roles if role.key), *ambient]
        values = [role.value.format(name) for name, role in self._roles if role.value]
        leaves = [name for name, role in self._roles if role.value]
        objects = [name for name, role in self._roles if role.is_object]
        result = "return ({}), [{}], ({}), ({})".format(*map(listed, (key, values, leaves, objects)))
        summarize = ["def summarize(arguments, options):", *(f" {line}" for line in (*self._lines, result))]
        header = f"def make(serial, {', '.join(self.types.values())}):"
        return "\n ".join([header, *summarize, "return summarize"])


@functools.lru_cache(maxsize=1024)
def _maker(text: str) -> Callable[..., Summarizer]:
    made: dict[str, Callable[..., Summarizer]] = {}
    exec(compile(text, GENERATED, "exec"), _GLOBALS, made)
    return made["make"]
