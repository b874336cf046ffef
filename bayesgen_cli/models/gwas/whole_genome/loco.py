"""Refitting a variational fit with each LOCO group left out, at the whole genome's prior.

Let g be one group's part of the genetic values. Taking it out of the fit adds g to the residuals, and the other
variants then absorb some of that by chance. The share that they leave is the fit's *response*. A tested variant's
effect reaches the residuals shrunk by the same share, so the response is the information about that effect over x'x.

Until a refit has converged, its residuals hold too much of g, which would inflate the tests of the variants that made
g. So convergence is judged on the response of all the groups together.
"""

from typing import NamedTuple

import numpy as np

from bayesgen_cli.base.progress import progress
from bayesgen_cli.lmm.loco import NO_GROUP
from bayesgen_cli.models.polygenic.variational.genotype_means import GenotypeMeans
from bayesgen_cli.models.polygenic.variational.genotypes import sweep_states
from bayesgen_kernels.arrays import Bools, Ints
from bayesgen_kernels.regression.variational import Factors

_TOLERANCE = 1e-3
"""A refit ends when a sweep changes the response by less than this share, which moves a p of 5e-8 by 3%."""
_MAX_CHANGE = 3e-3
"""The last sweep must also change the fits by less than this share of the sum of squares that was left out."""
_POOLED_WEIGHT = 0.1
"""A group with a small g measures its response poorly, so each response is shrunk towards that of all the groups.

The pooled response has the weight of a group whose g has this share of the mean sum of squares.
"""
_MAX_SWEEPS = 100
_USUAL_SWEEPS = 4


class LocoFit(NamedTuple):
    """The fit without one LOCO group, and its response."""

    state: GenotypeMeans
    response: float


def _without(factors: Factors, left_out: Bools) -> Factors:
    """Give factors whose prior holds some variants' effects at zero."""
    prior = factors.prior._replace(marker_scale=factors.prior.marker_scale * ~left_out)
    return factors._replace(prior=prior, cavity_rhs=factors.cavity_rhs.copy())


def refit_without_groups(
    whole: GenotypeMeans, factors: Factors, groups: Ints, threads: int, name: str
) -> dict[int, LocoFit] | None:
    """Refit `whole`, the fit of the trait called `name`, at its last `factors`, or give None if that fails.

    The fits are by group, and that of `NO_GROUP` leaves none out.
    """
    # The whole fit is swept too, so that what is left of its own convergence does not count as a response.
    numbers, design = np.union1d(groups, NO_GROUP), whole.training.design
    members = groups == numbers[:, None]
    parts = whole.training.genotypes.times(whole.means * members)
    states = [whole.with_means(whole.means * ~own, whole.genetic - g) for own, g in zip(members, parts, strict=True)]
    loco_factors = [_without(factors, own) for own in members]
    parts -= (parts * design.weights) @ design.basis.T @ design.basis
    weighted, response = parts * design.weights, np.inf
    squares = np.vecdot(weighted, parts).astype(float)
    with progress(f"{name}, sweeps without each chromosome") as update:
        for sweep in range(1, _MAX_SWEEPS + 1):
            change = sum(change for _, change in sweep_states(states, loco_factors, threads))
            update(sweep, max(sweep, _USUAL_SWEEPS))
            residuals = np.array([state.residual for state in states])
            left = np.vecdot(weighted, residuals - residuals[0]).astype(float)
            previous, response = response, left.sum() / squares.sum() if squares.any() else 1.0
            # The response can stand still as it turns, so the fit must have settled too.
            if abs(response - previous) < _TOLERANCE * response and change <= _MAX_CHANGE * squares.sum():
                weight = _POOLED_WEIGHT * squares.mean() or 1.0
                responses = (left + weight * response) / (squares + weight)
                return dict(zip(numbers.tolist(), map(LocoFit, states, responses.tolist()), strict=True))
    return None
