"""Keeping a context open while the stages of a plan run, which is after the plan function has returned."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from bayesgen_cli.execution.stages import Cost, Stages, Value


def within(stages: Stages[Value], context: Callable[[], AbstractContextManager[Any]]) -> Stages[Value]:
    """Give the same work, with its units, its combining and its estimator each run inside `context()`.

    The context must allow nesting, because in one process the units run while `combine` asks for their outcomes.
    """

    def run_units(numbers: Sequence[int]) -> Iterator[Any]:
        with context():
            yield from stages.run_units(numbers)

    def combine(outcomes: Iterator[Any]) -> Value:
        with context():
            try:
                return stages.combine(outcomes)
            finally:
                if isinstance(outcomes, Generator):
                    outcomes.close()  # The units' context is the inner one, so it must end first.

    def estimator(budget_seconds: float) -> Cost:
        assert stages.estimator is not None
        with context():
            return stages.estimator(budget_seconds)

    return replace(stages, run_units=run_units, combine=combine, estimator=estimator if stages.estimator else None)
