"""Vulkan's loader: finding it, its errors, and its structures.

The package `vulkan` supplies the declarations. Its wrappers cost tens of microseconds a call, so the
functions are called as C has them.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from samebits import system
from samebits.backends.gpu.forks import ForkGuard
from samebits.errors import DeviceError
from samebits.source import caller_span

OTHER_DEVICE = 'use device="cpu", which gives the same bits'
OLDEST_VERSION, NEWEST_VERSION = (1 << 22 | minor << 12 for minor in (2, 3))

TIMEOUT = 2
OUT_OF_MEMORY = (-1, -2, -10)  # the host's, the device's, and the driver's count of allocations
_DEVICE_LOST, _NO_DRIVER = -4, -9

_PORTABILITY = "VK_KHR_portability_enumeration"

forks = ForkGuard("Vulkan")


@functools.cache
def api() -> Any:
    """The package `vulkan`, with the functions and constants in `lib` and the types in `ffi`."""
    try:
        import vulkan
        from vulkan import lib  # noqa: F401 (any folder named vulkan would pass for the package)
    except ImportError:
        why = "the vulkan device needs the package vulkan, which is not installed"
        raise DeviceError(why, caller_span(), f"pip install 'samebits[vulkan]', or {OTHER_DEVICE}") from None
    except OSError:
        raise _no_driver("Vulkan's loader was not found") from None
    return vulkan


def _no_driver(reason: str) -> DeviceError:
    fix = f"install the GPU's Vulkan driver (on macOS, MoltenVK and the loader), or {OTHER_DEVICE}"
    return DeviceError(f"no Vulkan GPU is usable: {reason}", caller_span(), fix)


@functools.cache
def instance() -> Any:
    vk = api()
    if not hasattr(vk.lib, "vkWaitSemaphores"):
        raise _no_driver("the loader is older than Vulkan 1.2")
    # Without this the loader hides drivers that translate to another API, such as MoltenVK.
    is_portable = _PORTABILITY in extensions(vk.lib.vkEnumerateInstanceExtensionProperties, vk.ffi.NULL)
    name = vk.ffi.new("char[]", b"samebits")
    application = new("ApplicationInfo", pEngineName=name, apiVersion=NEWEST_VERSION)
    names = Names([_PORTABILITY] * is_portable)
    info = new(
        "InstanceCreateInfo",
        flags=vk.lib.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR * is_portable,
        pApplicationInfo=application,
        **names.fields,
    )
    handle = vk.ffi.new("VkInstance *")
    status = vk.lib.vkCreateInstance(info, vk.ffi.NULL, handle)
    if status:
        raise _no_driver("no driver was found" if status == _NO_DRIVER else f"it says {_name_of(status)}")
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(vk.lib))  # or Python would unload the loader as it ends
    forks.start()
    # In a child, NVIDIA's own clean-up would destroy the parent's device.
    system.at_fork(after_in_child=system.skip_exit_handlers)
    return handle[0]


def check(status: int | None) -> None:
    if not status:
        return
    why = f"the Vulkan driver failed with {_name_of(status)}"
    fix = f"update the GPU's driver and restart Python, or {OTHER_DEVICE}"
    if status in OUT_OF_MEMORY:
        fix = "free arrays on the GPU, other programs' too, or work in smaller pieces"
    elif status == _DEVICE_LOST:
        why = "the GPU was reset, and its arrays are lost: one thread ran for seconds, or used a bad address"
        fix = 'restart Python; give each thread less to do, and run without bounds="unchecked"'
    raise DeviceError(why, caller_span(), fix)


def _name_of(status: int) -> str:
    ffi = api().ffi
    return str(ffi.string(ffi.cast("VkResult", status)))


@functools.cache
def _structure_types() -> dict[str, int]:
    """By the structure's name, in lower case."""
    values, prefix = api().ffi.typeof("VkStructureType").relements, "VK_STRUCTURE_TYPE_"
    return {name.removeprefix(prefix).replace("_", "").lower(): value for name, value in values.items()}


def new(structure: str, **fields: Any) -> Any:
    """A structure, named without its "Vk". The caller must keep alive whatever the fields point to."""
    if (kind := _structure_types().get(structure.lower())) is not None:
        fields["sType"] = kind
    return api().ffi.new(f"Vk{structure} *", fields)


def chained(*structures: Any) -> Any:
    """The first, with each pointing to the next."""
    for one, following in zip(structures, [*structures[1:], api().ffi.NULL], strict=True):
        one.pNext = following
    return structures[0]


def listed(item: str, function: Callable[..., int | None], *args: Any) -> Any:
    """The array that a function fills when it is called again with the count that it gave."""
    ffi = api().ffi
    count = ffi.new("uint32_t *")
    check(function(*args, count, ffi.NULL))
    items = ffi.new(f"Vk{item}[]", count[0])
    check(function(*args, count, items))
    return items


def extensions(function: Callable[..., int], *args: Any) -> frozenset[str]:
    found = listed("ExtensionProperties", function, *args)
    return frozenset(text(each.extensionName) for each in found)


def text(characters: Any) -> str:
    return str(api().ffi.string(characters).decode(errors="replace"))


class Names:
    """Extensions to enable. Their `fields` are valid while this object lives."""

    def __init__(self, names: list[str]) -> None:
        ffi = api().ffi
        self._strings = [ffi.new("char[]", name.encode()) for name in names]
        pointers = ffi.new("char *[]", self._strings)
        self.fields = {"enabledExtensionCount": len(names), "ppEnabledExtensionNames": pointers}
