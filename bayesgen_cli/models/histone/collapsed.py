"""A move of all parameters at once, with the states of all marks summed out.

Where several marks are weakly enriched, each one's states pin the others' parameters, and moves of one mark at a time
are slow. A site's likelihood is a'Wb, where W holds the probabilities of the states, and a and b are the likelihoods of
the states of each half of the marks. So all sites together cost one matrix product.

The field gives a site's joint state the probability exp(sum of theta over the *terms* whose marks are all present) / Z,
where a term is a mark, pair or triple, and `terms.masks` gives its marks as bits. Given its state, a mark's read count
is negative binomial. Its four *emission* parameters are the log means and the log sizes when absent and present.

`observed.codes` is marks by sites, and a *code* numbers a distinct pair of count and exposure. A mark's *table* is
codes by 2 states by 6 values, of which the first is the log-likelihood and the next two are its derivatives in log mean
and log size.
"""

from collections.abc import Iterator

import numpy as np

from bayesgen_cli.linalg.newton import halve_step
from bayesgen_cli.models.histone.field import Field
from bayesgen_cli.models.histone.latent import CountStates, is_identifiable, log_prior
from bayesgen_cli.models.histone.observed import Observed
from bayesgen_cli.models.histone.terms import Terms
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.histone.cells import count_table
from bayesgen_kernels.histone.field import state_weights, sum_supersets

_MAX_WORK = 10**10
"""The move is used only up to this product of parameters, distinct sites and joint states."""
_WEAK_VARIANCE_RATIO = 8.0
"""A mark is weakly enriched if not knowing its states multiplies its intercept's variance by more than this."""
_CHUNK = 4096
"""The number of sites whose joint likelihoods are held at once."""
_LEAPFROG_STEPS = 3
"""The leapfrog steps in one Hamiltonian trajectory."""
_STEP_SIZES = (0.2, 0.6)
"""The range of the leapfrog step size, in posterior SDs."""
_DIFFERENCE_STEP = 1e-6
"""The step of the finite differences that give the Hessian."""
_MAX_PARAMETER = 30.0
"""Parameters beyond this would overflow, and are given a density of 0."""


def _joint(likelihoods: list[Floats]) -> Floats:
    """Multiply each mark's two rows of likelihoods (absent, present) into a row for each joint state of the marks."""
    product = likelihoods[0]
    for pair in likelihoods[1:]:
        product = (pair[:, None] * product).reshape(-1, product.shape[1])
    return product


def _draw_categorical(weights: Floats, rng: np.random.Generator) -> Ints:
    """Draw a row for each column, in proportion to the weights."""
    cumulative = weights.cumsum(axis=0)
    return (cumulative[:-1] < cumulative[-1] * rng.random(weights.shape[1])).sum(axis=0)


class CollapsedPosterior:
    """The posterior with every latent state summed out. A *point* is all marks' emission parameters, then theta."""

    def __init__(self, observed: Observed, terms: Terms) -> None:
        self.observed = observed
        self.terms = terms
        self.n_emission = 4 * terms.n_marks
        # Sites are sorted, so equal ones are adjacent.
        firsts = np.flatnonzero(np.append(True, (observed.codes[:, 1:] != observed.codes[:, :-1]).any(axis=0)))
        self.rows = observed.codes[:, firsts].astype(np.int64)
        """The codes of the distinct sites, as marks by sites. `sizes` counts the copies of each."""
        self.sizes = np.diff(firsts, append=observed.n_sites)
        self.half = terms.n_marks // 2
        self.affordable = (self.n_emission + terms.size) * firsts.size << terms.n_marks <= _MAX_WORK
        self.precision = np.empty((0, 0))

    def _tables(self, emission: Floats) -> list[Floats]:
        """Tabulate each mark's log-likelihood and its derivatives in both states, at the `emission` parameters."""
        return [
            count_table(*mark) for mark in zip(self.observed.values, self.observed.exposures, emission, strict=True)
        ]

    def _state_probabilities(self, theta: Floats) -> Floats:
        """Give the field's probability of each joint state, as the upper half of the marks by the lower half."""
        weights = np.empty(1 << self.terms.n_marks)
        state_weights(self.terms.masks, theta, weights)
        return (weights / weights.sum()).reshape(-1, 1 << self.half)

    def _halves(self, tables: list[Floats], codes: np.ndarray) -> Iterator[tuple[slice, Floats, Floats]]:
        """For each chunk of sites, yield the joint likelihoods of the lower and the upper half of the marks.

        Each mark's two likelihoods are divided by the larger, to avoid underflow.
        """
        scaled = [np.exp(table[:, :, 0].T - table[:, :, 0].max(axis=1)).copy() for table in tables]
        for start in range(0, codes.shape[1], _CHUNK):
            part = slice(start, start + _CHUNK)
            pairs = [table.take(row, axis=1) for table, row in zip(scaled, codes[:, part], strict=True)]
            yield part, _joint(pairs[: self.half]), _joint(pairs[self.half :])

    def log_posterior(self, point: Floats) -> tuple[float, Floats]:
        """Give the log posterior density at a point, and its gradient.

        The log-likelihood is the sum over sites of log(high' W low), for the joint likelihoods `high` and `low` of the
        two halves. Its gradient is the complete-data score, averaged over the states' posterior (Fisher's identity). W
        times `expected` is the expected number of sites in each joint state, and `present` is the expected number of
        each distinct site's copies that have each mark.
        """
        emission = point[: self.n_emission].reshape(-1, 4)
        theta = point[self.n_emission :]
        if not (np.abs(point).max() < _MAX_PARAMETER and all(map(is_identifiable, emission))):
            return -np.inf, np.zeros(point.size)
        tables = self._tables(emission)
        probabilities = self._state_probabilities(theta)
        prior_term = self.terms.prior_precision @ theta
        total = -theta @ prior_term / 2
        expected = np.zeros(probabilities.shape)
        present = np.empty(self.rows.shape)
        # For each half, this is marks by joint states, with 1 where the state has the mark.
        high_bits, low_bits = (
            (np.arange(size) >> np.arange(size.bit_length() - 1)[:, None] & 1).astype(float)
            for size in probabilities.shape
        )
        for part, low, high in self._halves(tables, self.rows):
            by_high = high * (probabilities @ low)
            likelihood = by_high.sum(axis=0)
            total += self.sizes[part] @ np.log(likelihood)
            weights = self.sizes[part] / likelihood
            low = low * weights
            expected += high @ low.T
            present[: self.half, part] = low_bits @ (low * (probabilities.T @ high))
            present[self.half :, part] = high_bits @ by_high * weights
        # A coefficient's gradient is its term's expected count given the data, less that under the field alone.
        count_residuals = (probabilities * (expected - self.observed.n_sites)).ravel()
        sum_supersets(count_residuals)
        emission_gradients = []
        for table, row, n_present, mark_emission in zip(tables, self.rows, present, emission, strict=True):
            sizes, present_by_code = np.bincount(row, self.sizes), np.bincount(row, n_present)
            prior_gradient = np.zeros(4)
            # The second term restores the factors that `_halves` divided out.
            total += log_prior(mark_emission, prior_gradient, np.zeros((4, 4))) + sizes @ table[:, :, 0].max(axis=1)
            emission_gradients.append(
                prior_gradient
                + np.einsum("sc,csk->ks", [sizes - present_by_code, present_by_code], table[:, :, 1:3]).ravel()
            )
        return float(total), np.concatenate([*emission_gradients, count_residuals[self.terms.masks] - prior_term])

    def _set_precision(self, point: Floats, gradient: Floats) -> None:
        """Set `precision` to minus the Hessian, by finite differences, with its eigenvalues made positive.

        They are raised to at least 0.3, a choice that bounds the moves along flat directions.
        """
        hessian = (
            np.array(
                [gradient - self.log_posterior(point + offset)[1] for offset in _DIFFERENCE_STEP * np.eye(point.size)]
            )
            / _DIFFERENCE_STEP
        )
        eigenvalues, eigenvectors = np.linalg.eigh((hessian + hessian.T) / 2)
        self.precision = eigenvectors * np.maximum(np.abs(eigenvalues), 0.3) @ eigenvectors.T

    def find_mode(self, emission: Floats, theta: Floats) -> tuple[Floats, Floats]:
        """Find the posterior mode of the full graph by Newton's method. Its curvature then scales the moves.

        The Hessian is costly, so each serves for five steps. The search ends when those gain under 1 in log density.
        """
        point = np.concatenate([emission.ravel(), theta])
        log_density, gradient = self.log_posterior(point)
        for _ in range(12):
            self._set_precision(point, gradient)
            covariance, before = np.linalg.inv(self.precision), log_density
            for _ in range(5):
                if better := halve_step(self.log_posterior, point, log_density, covariance @ gradient, max_halvings=10):
                    point, log_density, gradient = better.parameters, better.value, better.state
            if log_density - before < 1:
                break
        return point[: self.n_emission].reshape(-1, 4), point[self.n_emission :]

    def is_needed(self, known_precision: Floats) -> bool:
        """Say whether two or more marks are so weakly enriched that moves of one mark would mix slowly.

        `known_precision` is the posterior precision that theta would have if the states were known.
        """
        variance_ratios = (
            np.linalg.inv(self.precision).diagonal()[self.n_emission :] / np.linalg.inv(known_precision).diagonal()
        )
        return bool((variance_ratios[: self.terms.n_marks] > _WEAK_VARIANCE_RATIO).sum() >= 2)

    def update(self, field: Field, latent: CountStates, rng: np.random.Generator) -> None:
        """Move all parameters of the present graph by Hamiltonian Monte Carlo, and then redraw the states.

        The mass matrix is `precision` on the emission parameters and the terms in the graph (`field.active`), so the
        step size is in posterior SDs. Nothing changes if the move is rejected.
        """
        free = np.flatnonzero(np.append(np.ones(self.n_emission), field.active))
        inverse_cholesky = np.linalg.inv(np.linalg.cholesky(self.precision[free[:, None], free]))
        point = np.concatenate([latent.emission.ravel(), field.theta])
        momentum = rng.standard_normal(free.size)
        log_density, gradient = self.log_posterior(point)
        step = rng.uniform(*_STEP_SIZES)
        energy = momentum @ momentum / 2 - log_density
        for _ in range(_LEAPFROG_STEPS):
            momentum += step / 2 * (inverse_cholesky @ gradient[free])
            point[free] += step * (momentum @ inverse_cholesky)
            log_density, gradient = self.log_posterior(point)
            momentum += step / 2 * (inverse_cholesky @ gradient[free])
        if energy - (momentum @ momentum / 2 - log_density) > -rng.standard_exponential():
            latent.emission[:], field.theta = point[: self.n_emission].reshape(-1, 4), point[self.n_emission :]
            latent.states[:] = self.draw(latent.emission, field.theta, rng)

    def draw(self, emission: Floats, theta: Floats, rng: np.random.Generator) -> Ints:
        """Draw the joint state of all marks at every site, given the parameters.

        The upper half is drawn with the lower summed out, and then the lower given it. A state has a bit for each mark.
        """
        probabilities = self._state_probabilities(theta)
        states = np.empty(self.observed.n_sites, np.int64)
        for part, low, high in self._halves(self._tables(emission), self.observed.codes):
            upper = _draw_categorical(high * (probabilities @ low), rng)
            states[part] = upper << self.half | _draw_categorical(low * probabilities.T.take(upper, axis=1), rng)
        return states
