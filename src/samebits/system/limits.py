"""The cores and memory that Linux and its control groups allow. Other systems have none of these files."""

from __future__ import annotations

import itertools
import math
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from samebits import system

# The quota and its period, in versions 2 and 1 of Linux's control groups.
_QUOTA_FILES = (
    ["/sys/fs/cgroup/cpu.max"],
    ["/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "/sys/fs/cgroup/cpu/cpu.cfs_period_us"],
)
_GROUPS_FILE = "/proc/self/cgroup"

_MEMORY_INFO = "/proc/meminfo"
# The limit, the statistics, and those that count what cannot be dropped, in both versions of control groups.
_CONTROL_GROUPS = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", ("anon", "shmem")),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat", ("total_rss",)),
)


class Quota(NamedTuple):
    """A control group's share of processor time."""

    group: tuple[int, int]  # its file's device and inode, which are the same for all processes that share it
    cores: int  # how many it can keep busy


def _own_groups(controller: str) -> set[Path]:
    """This process's control group and the groups above it, relative to the topmost."""
    groups = {Path()}  # in a container, that is its own
    with suppress(OSError):
        for line in Path(_GROUPS_FILE).read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if {"", controller} & set(controllers.split(",")):
                own = Path(group.lstrip("/"))
                groups |= {own, *own.parents}
    return groups


def _in_group(file: str, group: Path) -> Path:
    return Path(file).parent / group / Path(file).name


def quotas() -> tuple[Quota, ...]:
    """All that bind this process."""
    found = []
    for files, group in itertools.product(_QUOTA_FILES, _own_groups("cpu")):
        paths = [_in_group(file, group) for file in files]
        with suppress(OSError, ValueError):  # no such control group, or "max"
            quota, period = map(int, " ".join(path.read_text() for path in paths).split())
            status = paths[0].stat()
            found += [Quota((status.st_dev, status.st_ino), -(-quota // period))] if quota > 0 else []
    return tuple(found)


def available_cores() -> int:
    """Those that the process may run on, as far as its quotas of time can keep them busy."""
    return min([len(system.allowed_cores()), *(quota.cores for quota in quotas())])


def _figures(file: Path) -> dict[str, int]:
    rows = map(str.split, file.read_text().splitlines())
    return {name.rstrip(":"): int(figure) for name, figure, *_ in rows}


def available_bytes() -> float:
    """What Linux says that the machine and this process's groups can still give; elsewhere, infinity."""
    available = math.inf
    with suppress(OSError, KeyError):
        machine = _figures(Path(_MEMORY_INFO))
        available = 1024 * (machine["MemAvailable"] + machine["SwapFree"])
    for (limit, statistics, kept), group in itertools.product(_CONTROL_GROUPS, _own_groups("memory")):
        with suppress(OSError, KeyError, ValueError):  # no such control group, or "max"
            most, used = int(_in_group(limit, group).read_text()), _figures(_in_group(statistics, group))
            available = min(available, most - sum(used[name] for name in kept))
    return available
