"""What is fitted: models, each a prior and a simulator, and the observed summaries.

In approximate Bayesian computation, parameters are drawn from the prior, and kept if the summary statistics that are
simulated from them are near the observed ones. A `Criterion` judges that.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.dropped import nothing_dropped
from bayesgen_cli.data.result import Methods
from bayesgen_cli.models.abc.distance import Criterion
from bayesgen_cli.models.abc.priors import Prior
from bayesgen_kernels.arrays import Floats

Outcome = tuple[Floats, dict[int, str]]
"""A row of outputs for each simulation, and why some failed. NaN is a failure; infinity is a sure rejection."""


class Simulator(ABC):
    """Turns rows of parameters into rows of summary statistics."""

    batch: int
    """The most simulations in one call."""
    derived: tuple[str, ...] = ()
    """Positive quantities of a simulation that are inferred, not observed. They follow the summaries."""

    @contextmanager
    def started(self, prior: Prior, summaries: Sequence[str], threads: int) -> Iterator[None]:
        """Make the simulator ready. Inside this context, `run` may be called from that many threads."""
        self.prior, self.summaries = prior, tuple(summaries)
        yield

    @abstractmethod
    def run(self, parameters: Floats, seeds: Any, criterion: Criterion | None = None) -> Outcome:
        """Simulate once for each row of `parameters` and its seed. Rows that are sure to be rejected may stop early."""

    def run_until(self, parameters: Floats, seeds: Any, criterion: Criterion) -> Outcome:
        """Simulate the rows in turn, and stop after the first that is accepted."""
        rows = []
        reasons: dict[int, str] = {}
        for row in range(len(parameters)):
            outputs, row_reasons = self.run(parameters[row : row + 1], seeds[row : row + 1], criterion)
            rows.append(outputs)
            reasons |= {row: row_reasons[0]} if row_reasons else {}
            if criterion.accepts(outputs)[0]:
                break
        return np.concatenate(rows), reasons

    def identity(self) -> object:
        """Give whatever defines the simulator, so that a checkpoint can tell if it has changed."""
        return None


def describe(names: Sequence[str], values: Floats) -> str:
    """Write parameter values as `name=value ...`, for messages."""
    return " ".join(f"{name}={value:.6g}" for name, value in zip(names, values, strict=True))


@dataclass(frozen=True)
class Model:
    """A prior and the simulator that it feeds."""

    prior: Prior
    simulator: Simulator
    name: str = "model"


@dataclass(frozen=True)
class Problem:
    """The models to fit and the summaries to fit them to, with notes on the data for the result."""

    models: Sequence[Model]
    """If there are several, they are compared, with equal prior probabilities."""
    observed: Mapping[str, float]
    summaries: tuple[str, ...] = ()
    """The summaries to match unless the settings name others. By default, all are."""
    effort: int = 1
    """A factor on the default budget, for a simulator that is cheap."""
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)
    warnings: tuple[str, ...] = ()
    methods: Methods = field(default_factory=Methods)
    record: Mapping[str, Any] = field(default_factory=dict)


def _normalised(name: str) -> str:
    """Reduce a name to lower-case letters and digits, for matching."""
    return "".join(filter(str.isalnum, name.casefold()))


def output_columns(given: Sequence[str], wanted: Sequence[str], source: str, count: int | None = None) -> list[int]:
    """Give the column of each `wanted` summary among a simulator's `count` outputs, whose names are `given`."""
    if not given and len(wanted) > 1:
        raise InputError(
            f"{source}: the simulator does not name its outputs. List them in order under [simulator], as in "
            f"summaries = {list(wanted)[:6]}."
        )
    keys = [_normalised(name) for name in given or wanted]
    if count not in (None, len(keys)):
        raise InputError(
            f"{source}: the simulator gave {count} values for {examples(given or wanted, 6)}. Correct `summaries`."
        )
    if absent := [name for name in wanted if _normalised(name) not in keys]:
        raise InputError(
            f"{source}: the simulator gives {examples(given, 10)} and not the observed {examples(absent)}. Rename one."
        )
    return [given.index(name) if name in given else keys.index(_normalised(name)) for name in wanted]
