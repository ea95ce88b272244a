"""Settings. Each resolves in one order: argument (of the call, else of a `with`), environment, default."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from samebits import device_kinds, system
from samebits.errors import DeviceError, Error, LaunchError
from samebits.source import caller_span

T = TypeVar("T")

MAX_WORKERS = 1024
CPU_TARGETS = ("host", "x86-64", "x86-64-v3", "x86-64-v4")
VULKAN_PROFILES = ("native", "apple", "amd", "intel", "least")

ALL: list[Setting[Any]] = []

# A variable's raw value, by its `key`. Every launch looks, and `os.environ.get` would double its cost.
peek: Callable[[object], object] = vars(os.environ)["_data"].get


class Setting(Generic[T]):
    """`parse` raises ValueError for text that is not among the `choices`."""

    def __init__(
        self, variable: str, parse: Callable[[str], T], choices: str, default: str, error: type[Error] = Error
    ) -> None:
        self.variable = variable
        self.choices = choices
        self.default = default
        self.key = os.environ.encodekey(variable)  # for `peek`
        self._parse = lru_cache(maxsize=16)(parse)
        self._error = error
        ALL.append(self)

    def get(self, argument: object = None) -> T:
        if argument is not None:
            text = str(argument)
        else:
            text = os.environ[self.variable] if peek(self.key) else self.default  # empty counts as unset
        try:
            return self._parse(text)
        except ValueError:
            name = self.variable.removeprefix("SAMEBITS_").lower()
            written = f"{self.variable}={text!r}" if argument is None else f"{name}={argument!r}"
            raise self._error(f"{written} is not valid", caller_span(), f"use {self.choices}") from None

    def explain(self) -> tuple[str, str]:
        """The value as it was written, and where it came from."""
        self.get()
        text = os.environ.get(self.variable)
        return (text, "environment") if text else (self.default, "default")


def _match(pattern: str, text: str) -> re.Match[str]:
    if match := re.fullmatch(pattern, text):
        return match
    raise ValueError(text)


def _workers(text: str) -> int | None:
    if text == "all":
        return None
    if not 1 <= int(text) <= MAX_WORKERS:
        raise ValueError(text)
    return int(text)


def _cpu_target(text: str) -> str | None:
    _match("|".join(CPU_TARGETS), text)
    return None if text == "host" else text


def _barriers(text: str) -> str:
    return _match("hazard|coarse|always", text).group()


def _vulkan_profile(text: str) -> str:
    return _match("|".join(VULKAN_PROFILES), text).group()


def _directory(text: str) -> Path:
    return Path(os.path.expanduser(text))


def _byte_count(text: str) -> int:
    digits, unit = _match("([0-9]{1,15})([KMG]?)", text).groups()
    return int(digits) << {"": 0, "K": 10, "M": 20, "G": 30}[unit]


DEVICE = Setting("SAMEBITS_DEVICE", device_kinds.full_name, device_kinds.CHOICES, "cpu", DeviceError)
WORKERS = Setting("SAMEBITS_WORKERS", _workers, f"all, or 1 to {MAX_WORKERS}", "all", DeviceError)
CPU_TARGET = Setting("SAMEBITS_CPU_TARGET", _cpu_target, ", ".join(CPU_TARGETS), "host", DeviceError)
VULKAN_PROFILE = Setting(
    "SAMEBITS_VULKAN_PROFILE", _vulkan_profile, ", ".join(VULKAN_PROFILES), "native", DeviceError
)
BARRIERS = Setting("SAMEBITS_BARRIERS", _barriers, "hazard, coarse or always", "hazard", LaunchError)
CACHE_DIR = Setting(
    "SAMEBITS_CACHE_DIR",
    _directory,
    "a directory",
    os.path.join(os.environ.get("XDG_CACHE_HOME") or system.CACHES, "samebits"),
)
CACHE_SIZE = Setting("SAMEBITS_CACHE_SIZE", _byte_count, "a size such as 500M or 2G, or 0 for no cache", "1G")
