"""The limits that a container or a scheduler puts on this process through Linux's control groups."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIP = Path("/proc/self/cgroup")
_ROOT = Path("/sys/fs/cgroup")


def _folders(controller: str) -> Iterator[Path]:
    """Give this process's group and those above it, whose limits all apply. Version 2 names no controller."""
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                path = Path(group.lstrip("/"))
                yield from (_ROOT / controllers / folder for folder in (path, *path.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """Read the numbers in some files. There are none where there is no limit, which is written as `max` or -1."""
    try:
        words = [word for name in names for word in (folder / name).read_text().split()]
    except OSError:
        return []
    return [int(word) for word in words] if all(map(str.isdecimal, words)) else []


def memory_limits() -> list[int]:
    """List the limits on memory, in bytes."""
    names = "memory.max", "memory.limit_in_bytes"
    return [limit for folder in _folders("memory") for name in names for limit in _numbers(folder, name)]


def cpu_limits() -> list[int]:
    """List the quotas of CPU time, as whole CPUs."""
    quotas = (
        _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for folder in _folders("cpu")
    )
    return [math.ceil(quota / period) for quota, period in filter(None, quotas)]
