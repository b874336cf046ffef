"""Refitting a variational fit with each LOCO group left out, at the whole genome's prior.

The other variants absorb some of a tested variant's effect by chance. The share that they leave in the residuals is
the fit's *response*, which is also the information about that effect over x'x. It is measured by a *probe*: one more
refit, with small effects of random sign added to the trait on the group that is left out.

They also absorb some of g, the left-out group's part of the whole fit. Until they have, the residuals hold too much of
g, which would inflate the tests of the variants that made it. So convergence is judged on the share of g that is left.
"""

from dataclasses import dataclass

import numpy as np

from bayesgen_cli.base.progress import progress
from bayesgen_cli.lmm.loco import NO_GROUP
from bayesgen_cli.models.polygenic.gibbs.training import Training
from bayesgen_cli.models.polygenic.variational.genotype_means import GenotypeMeans
from bayesgen_cli.models.polygenic.variational.genotypes import sweep_states
from bayesgen_kernels.arrays import Bools, Ints, Singles
from bayesgen_kernels.regression.variational import Factors

_TOLERANCE = 1e-3
"""A refit ends when a sweep changes what is left of g by less than this share, which moves a p of 5e-8 by 3%."""
_MAX_CHANGE = 3e-3
"""The last sweep must also change the fits by less than this share of the sum of squares that was left out."""
_PROBE_SHARE = 0.01
"""The probe adds this share to the residual sum of squares."""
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


def _probe(whole: GenotypeMeans, factors: Factors, left_out: Bools) -> Singles:
    """Give the genetic values of random effects of the variants that are `left_out`."""
    # With signs that follow the scores', the values do not depend on which allele is counted.
    signs = np.random.default_rng(0).choice(np.float32([-1, 1]), left_out.size) * np.sign(factors.cavity_rhs)
    values = whole.training.genotypes.times((signs * left_out)[None])[0]
    return values * np.float32(np.sqrt(_PROBE_SHARE * whole.residual_squares() / (values @ values)))


def _share_left(training: Training, added: Singles, changes: Singles) -> tuple[float, float]:
    """Regress the residuals' `changes` on what was `added` to them. Give the slope, and the latter's sum of squares."""
    basis, weights = training.design.basis, training.design.weights
    added = added - (added * weights) @ basis.T @ basis
    squares = float(np.sum(weights * added**2))
    return float(np.sum(weights * added * changes)) / squares if squares else 1.0, squares


def refit_without_groups(
    whole: GenotypeMeans, factors: Factors, groups: Ints, threads: int, name: str
) -> LocoFits | None:
    """Refit `whole`, the fit of the trait called `name`, at its last `factors`. Give None unless that converges."""
    # The whole fit comes first, so that the rest of its own convergence is not mistaken for that of the others.
    numbers, training = np.union1d(groups, NO_GROUP), whole.training
    members = groups == numbers[:, None]
    parts = training.genotypes.times(whole.means * members)
    states = [whole.with_means(whole.means * ~own, whole.genetic - g) for own, g in zip(members, parts, strict=True)]
    typical = np.argsort(members.sum(axis=1), kind="stable")[(numbers.size + 1) // 2]
    probe = _probe(whole, factors, members[typical])
    probed = whole.with_means(states[typical].means, states[typical].genetic - probe)
    all_factors, left = [_without(factors, own) for own in (*members, members[typical])], np.inf
    with progress(f"{name}, sweeps without each chromosome") as update:
        for sweep in range(1, _MAX_SWEEPS + 1):
            change = sum(change for _, change in sweep_states([*states, probed], all_factors, threads)[:-1])
            update(sweep, max(sweep, _USUAL_SWEEPS))
            residuals = np.array([state.residual for state in states])
            previous, (left, squares) = left, _share_left(training, parts, residuals - residuals[0])
            # That share can stand still as it turns, so the fits must have settled too.
            if abs(left - previous) < _TOLERANCE * left and change <= _MAX_CHANGE * squares:
                response = _share_left(training, probe, probed.residual - residuals[typical])[0]
                return LocoFits(dict(zip(numbers.tolist(), states, strict=True)), response)
    return None
