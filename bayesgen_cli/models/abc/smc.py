"""Sequential Monte Carlo with an adaptive tolerance (Beaumont and others 2009).

*Latent* values are the parameters, transformed to be independent standard normals under the prior.

A *particle* is a draw of latent values whose simulated summary statistics were within the tolerance of the observed
ones. Each round lowers the tolerance, proposes from around the last round's particles, and weights those accepted by
the prior's density over the proposal's. The `Engine` runs the simulations, counts those `spent` and `left`, and holds
the `criterion` that measures distances. Its `size` is the number of latent values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bayesgen_cli.models.abc.engine import Engine
from bayesgen_cli.models.abc.sample import Sample, covariance_cholesky, ess_of_mean, quantiles, resample
from bayesgen_cli.models.abc.settings import AbcSettings
from bayesgen_kernels.arrays import Floats

_CENTRES = 500
"""The number of particles that the proposal is centred on. Computing a weight takes one term for each."""
_PER_PARAMETER = 50
"""A proposal is built on at least this many particles for each parameter."""
_FROM_PRIOR = 0.02
"""This fraction of proposals comes from the prior, which bounds the importance weights."""
_WIDE = 2.5
"""Some steps are this many times longer, or the posterior's tails would rest on a few heavy particles."""
_WIDE_FRACTION = 0.25
"""The fraction of steps that are wide."""
_MAX_ROUNDS = 100
"""SMC stops after this many rounds, whatever its tolerance."""
_ROWS_AT_ONCE = 256
_MAX_ADDED = 3
"""To reach the effective sample size, the last round may add this many times the draws asked for."""
_RESCALED_ROUNDS = 6
"""Summaries are rescaled only in early rounds, so that later tolerances can be compared."""
_FOR_SCALES = 300
"""The number of simulations from which new scales are estimated."""


@dataclass(frozen=True)
class Round:
    """One round's tolerance, its simulations, the number accepted, and their effective sample size."""

    tolerance: float
    simulations: int
    accepted: int
    ess: float


class _Proposal:
    """The proposal: a mixture of normals around the last round's particles, with a little of the prior."""

    def __init__(self, sample: Sample, rng: np.random.Generator) -> None:
        self.centres = sample.latent[resample(sample.weights, _CENTRES, rng)]
        size = self.centres.shape[1]
        # Twice the covariance, as in the paper, would waste most proposals when there are many parameters.
        self.cholesky = covariance_cholesky(sample.latent, sample.weights) * min(2, 4 / size) ** 0.5

    def propose(self, rng: np.random.Generator, _first: int, count: int) -> Floats:
        """Draw latent parameters from a mixture of narrow and wide normals around the centres, and the prior."""
        noise = rng.standard_normal((count, len(self.cholesky)))
        widths = np.where(rng.random((count, 1)) < _WIDE_FRACTION, _WIDE, 1)
        moved = self.centres[rng.integers(_CENTRES, size=count)] + noise @ self.cholesky.T * widths
        return np.where(rng.random((count, 1)) < _FROM_PRIOR, noise, moved)

    def fill(self, engine: Engine, initial: Sample, wanted: int, tolerance: float, rate: float) -> tuple[Sample, int]:
        """Simulate until `wanted` draws are accepted. Give them with their weights, and the number found in all."""
        simulate_more = partial(engine.stream, propose=self.propose, tolerance=tolerance)
        accepted = engine.collect(wanted, simulate_more, tolerance, initial, rate)
        return replace(accepted[:wanted], weights=self.weights(accepted.latent[:wanted])), len(accepted)

    def weights(self, latent: Floats) -> Floats:
        """Give the importance weights, the prior's density over the proposal's, scaled to a maximum of 1."""
        whiten, mean = np.linalg.inv(self.cholesky).T, self.centres.mean(axis=0)
        points, centres = (latent - mean) @ whiten, (self.centres - mean) @ whiten
        offsets = (centres**2).sum(axis=1) / 2
        log_ratio = np.empty(len(points))
        for first in range(0, len(points), _ROWS_AT_ONCE):
            rows = points[first : first + _ROWS_AT_ONCE]
            exponents = (rows @ centres.T - offsets - (rows**2).sum(axis=1)[:, None] / 2).astype(np.float32)
            narrow, wide = (np.exp(np.maximum(exponents / k**2, -80)).mean(axis=1, dtype=float) for k in (1, _WIDE))
            density = (1 - _WIDE_FRACTION) * narrow + _WIDE_FRACTION * wide / _WIDE ** len(self.cholesky)
            log_ratio[first : first + _ROWS_AT_ONCE] = np.log(density)
        # This makes it the log of the normal mixture's density over the prior's. Their factors of 2 pi cancel.
        log_ratio += (latent**2).sum(axis=1) / 2 - np.log(np.diag(self.cholesky)).sum()
        log_weights = -np.logaddexp(log_ratio + np.log1p(-_FROM_PRIOR), np.log(_FROM_PRIOR))
        return np.exp(log_weights - log_weights.max(initial=-np.inf))


def _next_tolerance(sample: Sample, tolerance: float) -> float:
    """Give the median distance, or the next smaller distance where integer summaries make the median stall."""
    smaller = sample.distances[sample.distances < tolerance * (1 - 1e-9)]
    median = float(quantiles(sample.distances, np.ones(len(sample)), [0.5])[0])
    return min(median, float(smaller.max())) if smaller.size else tolerance * 0.7


def _rescaled(engine: Engine, sample: Sample, scaling: str) -> Sample:
    """Rescale the summaries by their spread at the particles (after Prangle 2017), and recompute the distances.

    Scales from a wide prior would leave some summaries hardly matched.
    """
    latent = sample.latent[resample(sample.weights, _FOR_SCALES, engine.rng)]
    near = engine.gather(_FOR_SCALES, lambda _, at, count: latent[at : at + count], "Scales")
    if len(near) > _FOR_SCALES / 2:
        engine.criterion = engine.criterion.scaled(near.outputs, scaling)
    return replace(sample, distances=engine.criterion.distances(sample.outputs))


def smc(
    engine: Engine,
    pilot: Sample,
    draws: int,
    settings: AbcSettings,
    min_acceptance: float,
    ess: int = 0,
    earlier: Sequence[Round] = (),
) -> tuple[Sample, list[Round]]:
    """Run ABC-SMC from the pilot, and give the last round's weighted draws and a record of every round.

    Rounds go on until the budget ends or the tolerance is reached. With no tolerance set, they stop when the acceptance
    rate would fall below `min_acceptance`. The last round is then extended if a parameter has under `ess` effective
    draws. To continue a finished run, give its particles as `pilot` and its rounds as `earlier`.
    """
    last_proposal: _Proposal | None = None
    sample = pilot
    target = settings.tolerance
    min_particles = _PER_PARAMETER * engine.size
    rescaling = target is None and settings.scaling != "none"
    rounds = list(earlier) or [Round(float(pilot.distances.max()), engine.spent, len(pilot), pilot.ess)]
    if target is not None and rounds[0].tolerance <= target and len(pilot) >= draws:
        return pilot[:draws], [replace(rounds[0], tolerance=target)]
    while engine.left and len(rounds) < _MAX_ROUNDS:
        last = rounds[-1]
        spent = engine.spent
        previous_state = (engine.criterion, sample)
        reached = last.tolerance
        if rescaling and 1 < len(rounds) <= _RESCALED_ROUNDS and engine.left > draws + _FOR_SCALES:
            sample = _rescaled(engine, sample, settings.scaling)
            reached = float(sample.distances.max())
        tolerance = max(_next_tolerance(sample, reached), target or 0)
        if not tolerance > engine.criterion.within(0).limit:
            tolerance = target or 0.0
        if target is not None and (sample.distances <= target).sum() >= min_particles:
            tolerance = target
        survivors = sample[sample.distances <= engine.criterion.within(tolerance).limit]
        # Predict the acceptance rate, from the fraction of particles that meet the new tolerance.
        rate = last.accepted / last.simulations * len(survivors) / len(sample)
        if target is None and len(rounds) > 1 and (rate < min_acceptance or rate * engine.left < draws / 2):
            engine.criterion, sample = previous_state
            break
        proposal = _Proposal(survivors if survivors.ess >= min_particles else sample, engine.rng)
        # A round on the way to a given tolerance only builds the next proposal, and needs fewer particles.
        wanted = draws if target in (None, tolerance) else min(draws, 6 * min_particles)
        new_sample, accepted = proposal.fill(engine, sample[:0], wanted, tolerance, rate)
        # A round that the budget cut short is still a true sample, only a smaller one.
        if len(new_sample) < (1 if tolerance == target else wanted // 2):
            engine.criterion, sample = previous_state
            break
        sample, last_proposal = new_sample, proposal
        rounds.append(Round(tolerance, engine.spent - spent, accepted, sample.ess))
        if tolerance == (target or 0):
            break
    min_ess = min(ess_of_mean(column, sample.weights) for column in sample.latent.T)
    if last_proposal and min_ess < ess and len(sample) == draws:
        last = rounds[-1]
        spent = engine.spent
        wanted = int(draws * min(1 + _MAX_ADDED, 1.3 * ess / min_ess))
        sample, n_accepted = last_proposal.fill(
            engine, sample, wanted, last.tolerance, last.accepted / last.simulations
        )
        simulations, accepted = last.simulations + engine.spent - spent, last.accepted + n_accepted - draws
        rounds[-1] = Round(last.tolerance, simulations, accepted, sample.ess)
    return sample, rounds
