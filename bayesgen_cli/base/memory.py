"""How much memory a job may use, and how its allocator treats what is freed."""

import ctypes
import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager

from bayesgen_cli.base.cgroups import memory_limits
from bayesgen_cli.base.threads import allocated_cpus

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_USABLE_SHARE = 0.85
_BASE_BYTES = 300_000_000
_BYTES_PER_VARIANT = 1000
"""Beside its genotypes, a fit needs about these bytes for the program, and these for each variant."""

_chosen_limits: list[int] = []


@contextmanager
def memory_limit(gigabytes: float | None) -> Iterator[None]:
    """Lower `allocated_bytes` for the whole process while a run lasts, as a job's limit would."""
    limit = 0 if gigabytes is None else max(1, round(gigabytes * 1e9))
    _chosen_limits.append(limit)
    try:
        yield
    finally:
        _chosen_limits.remove(limit)


def allocated_bytes() -> int:
    """Give the least of the machine's memory, `--max-memory`, `ulimit -v`, a container's limit and SLURM's."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    limits += [*memory_limits(), *_chosen_limits]
    for name, count in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", allocated_cpus())):
        if (granted := os.environ.get(name, "")).isdigit():
            limits.append(count * int(granted) << 20)  # SLURM counts mebibytes.
    return min(limit for limit in limits if limit > 0)


def bytes_for_genotypes(n_variants: int) -> int:
    """Give the size up to which a fit to so many variants holds its genotypes in memory, and does not stream them."""
    return max(0, int(_USABLE_SHARE * allocated_bytes()) - _BASE_BYTES - _BYTES_PER_VARIANT * n_variants)


def keep_freed_memory() -> None:
    """Have glibc keep freed arrays of some megabytes, which long loops would otherwise map afresh each time.

    The setting lasts for the whole process, so only the shell command makes it, and never a user's script.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
