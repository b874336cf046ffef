"""Holding BLAS to one thread in the later stages of a run, so that results do not depend on its threads."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from threadpoolctl import threadpool_limits

from bayesgen_cli.execution.stages import Stages, Value


def with_one_blas_thread(stages: Stages[Value]) -> Stages[Value]:
    """Give the same work, with BLAS held to one thread in its units and in `combine`."""
    combining = False

    def run_units(numbers: Sequence[int]) -> Iterator[Any]:
        # Units that `combine` draws on are already held. A second hold could outlive the first, and never be undone.
        with nullcontext() if combining else threadpool_limits(1):
            yield from stages.run_units(numbers)

    def combine(outcomes: Iterator[Any]) -> Value:
        nonlocal combining
        combining = True
        try:
            with threadpool_limits(1):
                return stages.combine(outcomes)
        finally:
            combining = False

    return replace(stages, run_units=run_units, combine=combine)
