"""How many threads a job may use, and the one way to spread work over them."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from bayesgen_cli.base.cgroups import cpu_limits

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def allocated_cpus() -> int:
    """Count the CPUs that this job was given, which on a cluster is fewer than the node has."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    usable = min([usable, *cpu_limits()])
    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    return max(1, min(usable, int(granted))) if granted.isdigit() else usable


def map_in_order(work: Callable[[Item], Outcome], items: Iterable[Item], threads: int) -> Iterator[Outcome]:
    """Apply `work` to each item on a pool of threads, and yield the outcomes in the order of the items.

    At most `threads` + 1 items are pending at once, so `items` may be a stream that does not fit in memory.
    """
    if threads == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[Outcome]] = deque()
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
