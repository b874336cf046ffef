"""BSLMM by variational inference: a fit at each of several shares of large effects, averaged by their evidence."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.progress import progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.result import Methods
from bayesgen_cli.linalg.genotype_operator import UNPACKED_BLOCK
from bayesgen_cli.linalg.tiles import Matrix, spans
from bayesgen_cli.models.polygenic.mixed.genetic_variance import GeneticVariance
from bayesgen_cli.models.polygenic.mixed.linked_inclusion import inclusion_probabilities
from bayesgen_cli.models.polygenic.mixed.lower_bound import MAX_ODDS, Approximation, log_prior, maximise_bound
from bayesgen_cli.models.polygenic.mixed.model import MixedModel, PosteriorMoments, Row, check_size
from bayesgen_cli.models.polygenic.mixed.rotated import Rotated, rotate
from bayesgen_cli.models.polygenic.problem import Fit, RegressionProblem
from bayesgen_kernels.arrays import Floats

_METHODS = Methods(
    "The trait was fitted with the Bayesian sparse linear mixed model (Zhou et al. 2013). Small effects were "
    "integrated out, large effects were given a mean-field variational approximation, and fits on a grid of their "
    "prior inclusion probability were weighted by the evidence lower bound (Carbonetto and Stephens 2012).",
    ("zhou2013", "carbonetto2012"),
)
_GRID_STEP = np.sqrt(10)
_EXPECTED_COUNTS = _GRID_STEP ** np.arange(6)
_NEGLIGIBLE_WEIGHT = 1e-3
_DRAWS, _DRAW_BATCH = 2000, 100


def estimate_cost(n_training: int, n_samples: int, n_variants: int) -> tuple[float, float]:
    """Give the expected seconds on one thread, and the peak bytes."""
    side, m = float(min(n_training, n_variants)), float(n_variants)
    products = side * m * (n_training + 5 * side + 4 * n_samples)
    seconds = 2 + products / 1.2e11 + side**3 / 8e9 + 120 * side * m / 2e9 + n_samples * m / 2e8
    blocks = 12 * UNPACKED_BLOCK * (side + (m if m <= 32 * UNPACKED_BLOCK else m / 8))
    return seconds, 3.5e8 + max(28 * side**2, 4 * side * m + 16 * side**2) + blocks + n_samples * m / 2


def fit_variational(problem: RegressionProblem, threads: int = 1) -> Fit:
    """Fit BSLMM at each share of large effects on a grid, and average the fits by their lower bounds."""
    n_samples, m = problem.genotypes.n_samples, problem.genotypes.n_variants
    check_size(problem, "variational BSLMM", estimate_cost(problem.training.size, n_samples, m)[1])
    with threadpool_limits(1, "blas"):
        model = MixedModel(problem, threads)
        data = rotate(model)
        fits = _fit_grid(data, threads)
        bounds = np.array([fit.bounds[-1] for fit in fits])
        weights = np.exp(bounds - bounds.max())
        weights /= weights.sum()
        noise = float(weights @ [fit.noise for fit in fits])
        pips = [
            inclusion_probabilities(data, fit) if weight > _NEGLIGIBLE_WEIGHT else fit.factors[0]
            for fit, weight in zip(fits, weights, strict=True)
        ]
        pip = np.minimum(weights @ np.array(pips), 1)
        posterior, rows = _posterior(model, data, fits, weights), _summary_rows(model, data, fits, weights)
        fitted = model.finish(posterior, noise, pip, rows, _METHODS)

    stuck = any(weight > _NEGLIGIBLE_WEIGHT and not fit.converged for fit, weight in zip(fits, weights, strict=True))
    grid = [
        {"pi": fit.inclusion, "elbo": fit.bounds[-1], "weight": weight, "sweeps": len(fit.bounds)}
        for fit, weight in zip(fits, weights.tolist(), strict=True)
    ]
    failures = ("the variational bound was still rising at the last sweep. Use --inference gibbs.",) if stuck else ()
    return replace(fitted, failures=failures, record={"variational_grid": grid})


def _fit_grid(data: Rotated, threads: int) -> list[Approximation]:
    """Maximise the lower bound for 1, 3, 10 ... 316 expected large effects."""
    m = len(data.x)
    inclusions = (_EXPECTED_COUNTS[m / 2 >= _EXPECTED_COUNTS] / m).tolist() or [0.5]
    # The first marker of a linked group to be visited tends to keep the signal, so the strongest go first.
    weights = data.weights(1 / data.genetic_scale)
    strength = data.marker_products(weights * data.y) ** 2 / (data.weighted_squares(weights) + 1e-30)
    order = np.argsort(-strength.astype(np.float32), kind="stable")
    fits = []
    with progress("Variational fits") as update:
        for fit in map_in_order(lambda inclusion: maximise_bound(data, inclusion, order), inclusions, threads):
            fits.append(fit)
            update(len(fits), len(inclusions))
    return fits


def _posterior(model: MixedModel, data: Rotated, fits: list[Approximation], weights: Floats) -> PosteriorMoments:
    """Give the means and variances of the effects, genetic values and fixed effects, averaged over the grid.

    The whole effect is b = beta + u, and given beta, u has mean ratio x W (y - x'beta). So z'b moves with beta as
    s'beta does, where s = z - ratio x W x'z, and has variance noise ratio z's + s'Vs. That is taken at the grid's
    average ratio, noise and V = Var(beta), and the variance between the grid's means is added.
    """
    means = np.array(
        [
            fit.factors[0] * fit.factors[1] + fit.ratio * data.marker_products(data.weights(fit.ratio) * fit.residual)
            for fit in fits
        ]
    )
    mean = weights @ means
    departures = np.sqrt(weights[:, None]) * (means - mean)
    ratio, noise = weights @ np.array([(fit.ratio, fit.noise) for fit in fits])
    variances = weights @ np.array([fit.large_variances for fit in fits])
    shrink = (ratio * data.weights(ratio)).astype(np.float32)

    def moments(z: Matrix) -> Floats:
        """Give the posterior mean and variance of the genetic value for each column of genotypes in `z`."""
        s = z - data.x @ (shrink[:, None] * (data.x.T @ z.astype(np.float32, copy=False)))
        within = noise * ratio * np.einsum("ji,ji->i", z, s, dtype=float) + np.einsum("j,ji,ji->i", variances, s, s)
        values = np.vstack([mean, departures]).astype(z.dtype) @ z
        return np.array([values[0], within + (values[1:] ** 2).sum(0)])

    genetic = np.hstack(list(model.everyone.over_samples(lambda _, z: moments(z), "Predictions", model.threads)))
    covariance = data.covariance_of(variances, model.threads)

    def effect_variances(markers: slice) -> Floats:
        """Give each marker effect's posterior variance, as `moments` would for one marker.

        The term s'Vs is expanded, so that no matrix is markers by markers.
        """
        shrunk = data.x[markers] * shrink
        taken = np.vecdot(shrunk, data.x[markers]).astype(float)
        through_others = np.vecdot(shrunk @ covariance, shrunk)
        return noise * ratio * (1 - taken) + variances[markers] * (1 - 2 * taken) + through_others

    within = np.concatenate(list(map_in_order(effect_variances, spans(mean.size, UNPACKED_BLOCK), model.threads)))
    fixed_shift = moments(np.linalg.solve(model.triangle, data.loadings).T)
    return PosteriorMoments(np.array([mean, within + (departures**2).sum(0)]), genetic, fixed_shift)


def _draw_variances(
    data: Rotated, genetic_variance: GeneticVariance, fit: Approximation, count: int, rng: np.random.Generator
) -> Floats:
    """Draw the variance of all genetic values, the variance of their sparse part, and the residual variance.

    The large effects come from the approximation; given those, the rest comes from its exact conditional.
    """
    alpha, mean, variance = fit.factors
    sparse, penalty, included = np.empty((count, data.y.size)), np.empty(count), np.empty(count)
    projected = np.empty((count, len(data.loadings)))
    for draw in range(count):
        chosen = np.flatnonzero(rng.random(alpha.size) < alpha)
        beta = rng.normal(mean[chosen], np.sqrt(variance[chosen]))
        sparse[draw], projected[draw] = beta.astype(np.float32) @ data.x[chosen], data.loadings[:, chosen] @ beta
        penalty[draw], included[draw] = beta @ beta / fit.slab, chosen.size
    residuals, total = data.y - sparse, data.df + included

    small = np.geomspace(1 / MAX_ODDS, MAX_ODDS, 800)
    weights = 1 / (1 + np.outer(small / data.genetic_scale, data.eigenvalues))
    squares = weights @ (residuals**2).T + data.leftover + penalty
    prior = log_prior(small, fit.slab * fit.inclusion * data.genetic_scale)
    log_density = (prior + np.log(weights).sum(1) / 2)[:, None] - total * np.log(squares) / 2
    picked = (log_density + rng.gumbel(size=log_density.shape)).argmax(0)
    noise = squares[picked, np.arange(count)] / rng.chisquare(total)
    shares = 1 - weights[picked]
    # An eigenvector's sign is arbitrary; y's sign follows it, and so keeps the draws from depending on it.
    errors = rng.normal(size=shares.shape) * np.copysign(1, data.y)
    rotated = shares * residuals + np.sqrt(shares * noise[:, None]) * errors
    dense = genetic_variance.complete(rotated, small[picked] / data.genetic_scale * noise, rng)
    large = np.hstack([sparse, projected])
    return np.array([genetic_variance.of(large + dense), genetic_variance.of(large), noise])


def _summary_rows(model: MixedModel, data: Rotated, fits: list[Approximation], weights: Floats) -> list[Row]:
    """Summarise h2, the variances, PGE and pi from draws of the approximate posterior."""
    variance = GeneticVariance(model, data)
    batches = [
        (fit, batch.stop - batch.start)
        for fit, weight in zip(fits, weights, strict=True)
        for batch in spans(round(_DRAWS * weight), _DRAW_BATCH)
    ]

    def draw_batch(index: int) -> Floats:
        # These draws only integrate over a fixed distribution, so their seeds are fixed too.
        (fit, count), rng = batches[index], np.random.default_rng(index)
        # A grid point stands for the interval of the log-uniform prior around it.
        inclusion = fit.inclusion * _GRID_STEP ** rng.uniform(-0.5, 0.5, count)
        return np.vstack([_draw_variances(data, variance, fit, count, rng), inclusion])

    genetic, sparse, noise, pi = np.hstack(list(map_in_order(draw_batch, range(len(batches)), model.threads)))
    genetic_variance = genetic * model.unit**2
    residual_variance = noise * model.mean_weight * model.unit**2
    pve = genetic_variance / (genetic_variance + residual_variance)
    draws = {
        "h2": pve,
        "genetic_variance": genetic_variance,
        "residual_variance": residual_variance,
        "pve": pve,
        # Small effects that oppose the large ones can make the part exceed the whole.
        "pge": np.minimum(sparse / genetic, 1),
        "pi": pi,
    }
    return [
        (name, values.mean(), values.std(), np.quantile(values, 0.025), np.quantile(values, 0.975))
        for name, values in draws.items()
    ]
