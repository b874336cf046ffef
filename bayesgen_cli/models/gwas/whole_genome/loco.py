"""Refitting a variational fit with each LOCO group left out, at the whole genome's prior.

Let g be one group's part of the genetic values. Taking it out of the fit adds g to the residuals, and the other
variants then absorb some of that by chance. The share that they leave is the fit's *response*. A tested variant's
effect reaches the residuals shrunk by the same share, so the response is the information about that effect over x'x.

Until a refit has converged, its residuals hold too much of g, which would inflate the tests of the variants that made
g. So convergence is judged on the response.
"""

from dataclasses import dataclass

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
_MAX_SWEEPS = 100
_USUAL_SWEEPS = 4


@dataclass(frozen=True)
class LocoFits:
    """The fit without each LOCO group, by its number, and the response that they share. `NO_GROUP` leaves none out."""

    states: dict[int, GenotypeMeans]
    response: float


def _without(factors: Factors, left_out: Bools) -> Factors:
    """Give factors whose prior holds some variants' effects at zero."""
    prior = factors.prior._replace(marker_scale=factors.prior.marker_scale * ~left_out)
    return factors._replace(prior=prior, cavity_rhs=factors.cavity_rhs.copy())


def refit_without_groups(
    whole: GenotypeMeans, factors: Factors, groups: Ints, threads: int, name: str
) -> LocoFits | None:
    """Refit `whole`, the fit of the trait called `name`, at its last `factors`. Give None unless that converges."""
    # The whole fit is swept too, so that what is left of its own convergence does not count as a response.
    numbers, design = np.union1d(groups, NO_GROUP), whole.training.design
    members = groups == numbers[:, None]
    parts = whole.training.genotypes.times(whole.means * members)
    states = [whole.with_means(whole.means * ~own, whole.genetic - g) for own, g in zip(members, parts, strict=True)]
    loco_factors = [_without(factors, own) for own in members]
    parts -= (parts * design.weights) @ design.basis.T @ design.basis
    weighted = parts * design.weights
    total, response = float(np.vecdot(weighted, parts).sum()), np.inf
    with progress(f"{name}, sweeps without each chromosome") as update:
        for sweep in range(1, _MAX_SWEEPS + 1):
            change = sum(change for _, change in sweep_states(states, loco_factors, threads))
            update(sweep, max(sweep, _USUAL_SWEEPS))
            residual = states[0].residual
            left = sum(float(g @ (state.residual - residual)) for g, state in zip(weighted, states, strict=True))
            previous, response = response, left / total if total > 0 else 1.0
            # The response can stand still as it turns, so the fit must have settled too.
            if abs(response - previous) < _TOLERANCE * response and change <= _MAX_CHANGE * total:
                return LocoFits(dict(zip(numbers.tolist(), states, strict=True)), response)
    return None
