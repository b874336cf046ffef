"""The distance between simulated and observed summaries, and the tolerance within which a simulation is accepted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesgen_cli.base.errors import SettingError, examples
from bayesgen_kernels.arrays import Bools, Floats

_MAD_TO_SD = 1.4826
"""The ratio of a normal distribution's SD to its median absolute deviation."""
_ROUNDING = 1e-9
"""The relative error that a summary may gain by being written to a file."""


@dataclass(frozen=True)
class Criterion:
    """The observed summaries, with the scales, distance and tolerance by which simulations are compared with them.

    In the methods, `outputs` has a row for each simulation, whose first columns are the summaries in `names`.
    """

    names: tuple[str, ...]
    observed: Floats
    weights: Floats
    """One over each summary's scale, or 0 for one that is not matched."""
    max_norm: bool
    """Whether the distance is the largest scaled deviation, as opposed to the Euclidean one."""
    tolerance: float = np.inf

    @cached_property
    def used(self) -> list[int]:
        """The columns of the summaries that are matched."""
        return np.flatnonzero(self.weights).tolist()

    @cached_property
    def limit(self) -> float:
        """The tolerance, with room for the rounding of a value that was written to a file."""
        return self.tolerance * (1 + _ROUNDING) + _ROUNDING * float(np.abs(self.observed * self.weights).max())

    def deviations(self, outputs: Floats) -> Floats:
        """Give the scaled deviations from the observed values, as simulations by matched summaries."""
        return (outputs[:, self.used] - self.observed[self.used]) * self.weights[self.used]

    def distances(self, outputs: Floats) -> Floats:
        """Give each simulation's distance from the observed summaries."""
        total = np.zeros(len(outputs))
        with np.errstate(over="ignore"):
            for k in self.used:
                deviation = np.abs(outputs[:, k] - self.observed[k]) * self.weights[k]
                total = np.maximum(total, deviation) if self.max_norm else total + deviation * deviation
        return total if self.max_norm else np.sqrt(total)

    def accepts(self, outputs: Floats) -> Bools:
        """Say whether each simulation is within the tolerance."""
        return self.distances(outputs) <= self.limit

    def within(self, tolerance: float) -> "Criterion":
        """Give the same criterion with another tolerance."""
        return replace(self, tolerance=float(tolerance))

    def scaled(self, outputs: Floats, scaling: str) -> "Criterion":
        """Scale each summary by its MAD or SD in `outputs`. The SD stands in for a MAD of 0, and 1 for an SD of 0."""
        if scaling == "none":
            return self
        values, weights = outputs[:, self.used], self.weights.copy()
        mad = _MAD_TO_SD * np.median(np.abs(values - np.median(values, axis=0)), axis=0)
        with np.errstate(over="ignore", invalid="ignore"):
            spread = np.where((mad > 0) & (scaling == "mad"), mad, values.std(axis=0))
        weights[self.used] = 1 / np.where((np.ptp(values, axis=0) > 0) & np.isfinite(spread), spread, 1)
        return replace(self, weights=weights)


def unscaled_criterion(observed: Mapping[str, float], matched: Sequence[str], distance: str) -> Criterion:
    """Make a criterion on the `matched` summaries, or on all if none is named, each in its own units."""
    if unknown := [name for name in matched if name not in observed]:
        raise SettingError(f"--summaries: {examples(unknown)} is not observed. Choose from {examples(observed, 20)}.")
    weights = [float(name in matched or not matched) for name in observed]
    return Criterion(tuple(observed), np.array(list(observed.values()), float), np.array(weights), distance == "max")
