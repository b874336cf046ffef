"""The field's normalising constant Z, as a second-order expansion about an *anchor* value of theta.

The derivatives of log Z are the mean and covariance of a site's terms. They are summed exactly over all 2^m states, or
estimated from simulated sites. A *term* is a set of marks with a coefficient in theta, and it *holds* at a site where
all of its marks are present.

The field gives a site's m binary marks the probability exp(theta't) / Z(theta), where t has a 1 for each term that
holds. So n sites have the log-likelihood theta'counts - n log Z. A site's *state* is an integer with a bit for each
mark. `terms.masks` gives each term's marks as such bits, and `members` gives them as three mark numbers, with repeats.
*Particles* are simulated sites.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from bayesgen_cli.models.histone.terms import Terms, count, masks_of
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.histone.field import state_weights, sum_supersets, summed_moments
from bayesgen_kernels.histone.importance import ImportanceSample, tilted_moments
from bayesgen_kernels.histone.sites import bit_planes, count_terms, gibbs_sweep
from bayesgen_kernels.variates import new_key

_PARTICLES = (30_000, 2_000_000)
"""The fewest and most simulated sites. Between these, there are twice as many as in the data."""
_BURN_IN_SWEEPS = 10
"""The Gibbs sweeps that are discarded as burn-in after theta changes."""
_MAX_DISTINCT = 8192
"""The most distinct states in the importance sample, whose cost in every iteration is in proportion."""
_MIN_TERM_COUNT = 10
"""The importance sample is used only for terms that hold at so many of its sites."""
_MAX_REPLICATE_SITES = 50_000
"""A replicate data set is simulated with at most this many sites, and its counts are then scaled up."""


@dataclass(frozen=True)
class Expansion:
    """The approximation n log Z ≈ slope'theta + theta'curvature theta / 2 + a constant, about `anchor`."""

    anchor: Floats
    slope: Floats
    curvature: Floats
    precision: Floats
    """The curvature plus the prior precision."""
    sample: ImportanceSample
    sample_slope: Floats
    sample_curvature: Floats
    """With `sample_slope`, the expansion of the importance `sample`, which may be empty.

    The sample supplies only what is beyond second order.
    """


class NormalisingConstant(ABC):
    """A way to compute the moments of the field, and from them the expansion of log Z."""

    n_states = 0
    """The number of joint states that a chain sums over to correct the expansion, or 0 if it does not."""

    def __init__(self, terms: Terms, n_sites: int) -> None:
        self.terms, self.n_sites = terms, n_sites

    @abstractmethod
    def moments(self, theta: Floats, rng: np.random.Generator, final: bool) -> tuple[Floats, Floats]:
        """Give the mean and covariance of one site's terms. If `final`, Monte Carlo estimates get more draws."""

    def rough_mean(self, theta: Floats, rng: np.random.Generator) -> Floats:
        """Give a rough mean of one site's terms, at a theta that may be far from the anchor."""
        return self.moments(theta, rng, False)[0]

    @abstractmethod
    def replicate(self, theta: Floats, members: Ints, rng: np.random.Generator) -> Floats:
        """Simulate a new data set, and count the sites at which each term of `members` holds."""

    def expand(self, theta: Floats, rng: np.random.Generator, final: bool = False) -> Expansion:
        """Expand n log Z about `theta`.

        The curvature is n Cov(t), and the slope is n E[t] - curvature theta, so that the gradient at `theta` is n E[t].
        """
        mean, covariance = self.moments(theta, rng, final)
        curvature = self.n_sites * covariance
        slope = self.n_sites * mean - curvature @ theta
        empty_sample = np.zeros(0, np.int64), np.zeros(0, np.float32), theta.copy(), np.zeros(theta.size)
        return Expansion(
            theta.copy(), slope, curvature, curvature + self.terms.prior_precision, empty_sample, slope, curvature
        )


class ExactConstant(NormalisingConstant):
    """The exact constant, summed over all 2^m joint states."""

    def __init__(self, terms: Terms, n_sites: int) -> None:
        super().__init__(terms, n_sites)
        self.n_states = 1 << terms.n_marks

    def moments(self, theta: Floats, rng: np.random.Generator, final: bool) -> tuple[Floats, Floats]:
        return summed_moments(self.terms.masks, theta, np.empty(self.n_states))[1:]

    def replicate(self, theta: Floats, members: Ints, rng: np.random.Generator) -> Floats:
        """Draw the number of sites in each joint state from a multinomial, and count each term's sites."""
        weights = np.empty(self.n_states)
        state_weights(self.terms.masks, theta, weights)
        sites = rng.multinomial(self.n_sites, weights / weights.sum()).astype(float)
        # A term holds in every state that contains its mask, so sum the sites over those states.
        sum_supersets(sites)
        return sites[masks_of(members)]


def sweep(states: Ints, terms: Terms, theta: Floats, rng: np.random.Generator, times: int = 1) -> None:
    """Redraw every mark at every site of `states` from the field, so many `times`."""
    used = theta != 0
    for _ in range(times):
        gibbs_sweep(new_key(rng), states, terms.n_marks, terms.masks[used], theta[used])


class MonteCarloConstant(NormalisingConstant):
    """A Monte Carlo constant, from sites that start as copies of the data's and follow theta by Gibbs sampling.

    `states` are the data's sites, and `latent` says whether some of their states were imputed.
    """

    def __init__(self, terms: Terms, n_sites: int, states: Ints, latent: bool, rng: np.random.Generator) -> None:
        super().__init__(terms, n_sites)
        self.latent = latent
        self.particles = rng.choice(states, np.clip(2 * n_sites, *_PARTICLES))

    def mean(self, theta: Floats, rng: np.random.Generator, sweeps: int) -> Floats:
        """Estimate the mean of one site's terms, from so many sweeps after a burn-in."""
        sweep(self.particles, self.terms, theta, rng, _BURN_IN_SWEEPS)
        total = np.zeros(self.terms.size)
        for _ in range(sweeps):
            sweep(self.particles, self.terms, theta, rng)
            total += self.terms.count(self.particles)
        return total / (sweeps * self.particles.size)

    def rough_mean(self, theta: Floats, rng: np.random.Generator) -> Floats:
        """Estimate the mean from a copy of the particles, so that a wild theta cannot spoil them."""
        states = self.particles.copy()
        sweep(states, self.terms, theta, rng, 3 * _BURN_IN_SWEEPS)
        return self.terms.count(states) / states.size

    def expand(self, theta: Floats, rng: np.random.Generator, final: bool = False) -> Expansion:
        """Expand n log Z, and with latent states keep an importance sample for the higher orders.

        Those matter then, because the uncertainty of the states cancels most of the curvature.
        """
        expansion, size = super().expand(theta, rng, final), _MAX_DISTINCT
        if not self.latent:
            return expansion
        # Take as many particles as possible, growing by halves, while their distinct states stay within the limit.
        while size < self.particles.size and np.unique(self.particles[: size * 3 // 2]).size <= _MAX_DISTINCT:
            size = size * 3 // 2
        drawn = self.particles[:size]
        states, sizes = np.unique(drawn, return_counts=True)
        term_counts = self.terms.count(drawn)
        usable = (term_counts >= _MIN_TERM_COUNT).astype(float)
        curvature = self.n_sites * self._covariance(drawn) * np.outer(usable, usable)
        slope = self.n_sites * usable * term_counts / drawn.size - curvature @ theta
        sample = states, (sizes / drawn.size).astype(np.float32), theta.copy(), usable
        return replace(expansion, sample=sample, sample_slope=slope, sample_curvature=curvature)

    def _covariance(self, states: Ints) -> Floats:
        """Estimate the covariance of the terms' indicators over sampled `states`, which is the Hessian of log Z."""
        planes = bit_planes(states, self.terms.n_marks)
        members = self.terms.members
        first, second = np.triu_indices(self.terms.size)
        products = np.empty((self.terms.size, self.terms.size))
        # A plane has a bit for each site. The AND of its marks' planes says where a term holds.
        term_planes = planes[members[:, 0]] & planes[members[:, 1]] & planes[members[:, 2]]
        joint_frequencies = count_terms(term_planes, np.column_stack([first, second, second])) / states.size
        products[first, second] = products[second, first] = joint_frequencies
        return products - np.outer(products.diagonal(), products.diagonal())

    def moments(self, theta: Floats, rng: np.random.Generator, final: bool) -> tuple[Floats, Floats]:
        """Average the mean and covariance over batches of sweeps, with more and longer ones if `final`."""
        batches = [
            (self.mean(theta, rng, 25 if final else 10), self._covariance(self.particles))
            for _ in range(4 if final else 1)
        ]
        means, covariances = zip(*batches, strict=True)
        return np.mean(means, axis=0), np.mean(covariances, axis=0)

    def replicate(self, theta: Floats, members: Ints, rng: np.random.Generator) -> Floats:
        """Resample the particles, sweep them under `theta`, and count each term's sites."""
        states = rng.choice(self.particles, min(self.n_sites, _MAX_REPLICATE_SITES))
        sweep(states, self.terms, theta, rng, _BURN_IN_SWEEPS)
        return count(states, self.terms.n_marks, members) * (self.n_sites / states.size)

    def error(self, expansion: Expansion, theta: Floats, rng: np.random.Generator) -> float:
        """Measure how far new draws at `theta` are from the expansion's prediction, as an RMS over marks in SDs.

        Each mark contributes the largest error among its terms, so that an error in a few terms is not averaged away.

        The error of a term is its simulated expected count in n sites less the expansion's, over sqrt(1 + the count's
        variance).
        """
        predicted = expansion.slope + expansion.curvature @ theta
        if self.latent:
            # Add the importance sample's higher orders. Terms go 16 at a time, as each call also computes their
            # covariance.
            rows = np.array_split(np.eye(theta.size), -(-theta.size // 16))
            tilted = np.concatenate([tilted_moments(expansion.sample, self.terms.masks, theta, r)[1] for r in rows])
            predicted += self.n_sites * tilted - expansion.sample_slope - expansion.sample_curvature @ theta
        squared_errors = (self.n_sites * self.mean(theta, rng, 50) - predicted) ** 2 / (
            1 + expansion.curvature.diagonal()
        )
        return float(np.sqrt(np.mean([squared_errors[mark_terms].max() for mark_terms in self.terms.containing])))
