"""How much memory a job may use, and how its allocator treats what is freed."""

import ctypes
import os
import resource

from bayesgen_cli.base.cgroups import memory_limits
from bayesgen_cli.base.threads import allocated_cpus

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def allocated_bytes() -> int:
    """Give the least of the machine's memory, `ulimit -v`, a container's limit, and SLURM's, which is in mebibytes."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    limits += memory_limits()
    for name, count in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", allocated_cpus())):
        if (granted := os.environ.get(name, "")).isdigit():
            limits.append(count * int(granted) << 20)
    return min(limit for limit in limits if limit > 0)


def keep_freed_memory() -> None:
    """Have glibc keep freed arrays of some megabytes, which long loops would otherwise map afresh each time.

    The setting lasts for the whole process, so only the shell command makes it, and never a user's script.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
