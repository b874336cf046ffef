"""Running a case's replicates in batches, each with random numbers of its own.

A *replicate* is one simulation and fit of a method. It gives observations, each of which is the truth's `rank` in the
posterior, or whether an interval `covered` the truth. A fit that reports a failure (exit status 3) is *refused*.
"""

import logging
import multiprocessing
import signal
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.progress import log
from bayesgen_cli.models.verify.case import RefusedFitError
from bayesgen_cli.models.verify.catalogue import find_case

BATCH_SIZE = 10
CHECK_COLUMNS = {"method": pl.String(), "parameter": pl.String(), "claim": pl.String()}
_OBSERVATIONS = pl.Schema(CHECK_COLUMNS | {"replicate": pl.Int64(), "rank": pl.Float64(), "covered": pl.Boolean()})


class ReplicateBatch(NamedTuple):
    """Some numbered replicates of one method, to be run together."""

    method: str
    replicates: range
    seed: int


class Replicates(NamedTuple):
    """The observations that some replicates of one method gave."""

    method: str
    attempted: int
    observations: pl.DataFrame
    refused: list[int]
    """The replicates whose fit ended with status 3."""


def batches(method: str, done: int, total: int, seed: int) -> list[ReplicateBatch]:
    """Divide the replicates after the first `done`, up to `total`, into batches. They are numbered from 1."""
    starts = range(done, total, BATCH_SIZE)
    return [ReplicateBatch(method, range(start + 1, min(start + BATCH_SIZE, total) + 1), seed) for start in starts]


def simulate(batch: ReplicateBatch) -> Replicates:
    """Run a batch. Each replicate's random numbers depend only on the seed, the method and its own number."""
    case, rows, refused = find_case(batch.method), [], []
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        for number in batch.replicates:
            rng = np.random.default_rng([batch.seed, zlib.crc32(batch.method.encode()), number])
            try:
                with threadpool_limits(1):
                    observations = list(case.replicate(rng))
                rows += [
                    (batch.method, one.parameter, one.claim.value, number, one.rank, one.covered)
                    for one in observations
                ]
            except RefusedFitError:
                refused.append(number)
    finally:
        log.setLevel(level)
    return Replicates(batch.method, len(batch.replicates), pl.DataFrame(rows, _OBSERVATIONS, orient="row"), refused)


def by_method(parts: Iterable[Replicates]) -> dict[str, Replicates]:
    """Join the parts of each method, in the order given."""
    grouped: dict[str, list[Replicates]] = {}
    for part in parts:
        grouped.setdefault(part.method, []).append(part)
    return {
        method: Replicates(
            method,
            sum(part.attempted for part in method_parts),
            pl.concat(part.observations for part in method_parts),
            [number for part in method_parts for number in part.refused],
        )
        for method, method_parts in grouped.items()
    }


@contextmanager
def simulator(workers: int) -> Iterator[Callable[[ReplicateBatch], Replicates]]:
    """Yield `simulate`, for several threads to call. Small fits spend their time in Python, so they need processes."""
    if workers == 1:
        yield simulate
        return
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers, context, signal.signal, (signal.SIGINT, signal.SIG_IGN)) as pool:
        yield lambda batch: pool.submit(simulate, batch).result()
