"""BSLMM by variational inference: a fit at each of several shares of large effects, averaged by their evidence.

The model is y = x'(beta + u) + e, with residuals e ~ N(0, s2) and small effects u ~ N(0, ratio s2). A marker's large
effect beta is N(0, slab_ratio s2) with probability `inclusion`, and otherwise 0.

`model` has weighted the records, projected out the covariates and divided the trait by `trait_scale`. `data` holds its
genotypes x (markers by observations) and trait y, rotated onto the GRM's eigenvectors. With u integrated out, the
observations are independent. Their relative precisions are W = `data.weights(ratio)` = 1 / (1 + ratio eigenvalue).
`data.genetic_scale` is the genetic variance that an effect variance of 1 gives, and `data.loadings` are the markers'
coefficients on the covariates' orthonormal basis.

A `fit` is the result at one `inclusion`. The rows of `fit.factors` are each marker's probability alpha of a large
effect, and that effect's mean and variance if so. `fit.residual` is y - E[x'beta].
"""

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
"""The grid has these prior expected numbers of large effects, from 1 to 316."""
_NEGLIGIBLE_WEIGHT = 1e-3
"""A grid point with less posterior weight is not checked for convergence, nor are its PIPs adjusted for LD."""
_DRAWS = 2000
"""The summary's means and intervals come from this many draws of the approximate posterior."""
_DRAW_BATCH = 100


def estimate_cost(n_training: int, n_samples: int, n_variants: int) -> tuple[float, float]:
    """Give the expected seconds on one thread, and the peak bytes."""
    side, m = float(min(n_training, n_variants)), float(n_variants)
    flops = side * m * (n_training + 5 * side + 4 * n_samples)
    # The divisors are rough rates for the products, the decomposition, the sweeps and unpacking the genotypes.
    seconds = 2 + flops / 1.2e11 + side**3 / 8e9 + 120 * side * m / 2e9 + n_samples * m / 2e8
    block_bytes = 12 * UNPACKED_BLOCK * (side + (m if m <= 32 * UNPACKED_BLOCK else m / 8))
    return seconds, 3.5e8 + max(28 * side**2, 4 * side * m + 16 * side**2) + block_bytes + n_samples * m / 2


def fit_variational(problem: RegressionProblem, threads: int = 1) -> Fit:
    """Fit BSLMM at each share of large effects on a grid, and average the fits by their lower bounds."""
    n_samples, m = problem.genotypes.n_samples, problem.genotypes.n_variants
    check_size(problem, "variational BSLMM", estimate_cost(problem.training.size, n_samples, m)[1])
    with threadpool_limits(1, "blas"):
        model = MixedModel(problem, threads)
        data = rotate(model)
        fits = _fit_grid(data, threads)
        elbos = np.array([fit.elbos[-1] for fit in fits])
        grid_weights = np.exp(elbos - elbos.max())
        grid_weights /= grid_weights.sum()
        residual_variance = float(grid_weights @ [fit.residual_variance for fit in fits])
        pips = [
            inclusion_probabilities(data, fit) if weight > _NEGLIGIBLE_WEIGHT else fit.factors[0]
            for fit, weight in zip(fits, grid_weights, strict=True)
        ]
        pip = np.minimum(grid_weights @ np.array(pips), 1)
        posterior = _posterior(model, data, fits, grid_weights)
        rows = _summary_rows(model, data, fits, grid_weights)
        fitted = model.finish(posterior, residual_variance, pip, rows, _METHODS)

    unconverged = any(
        weight > _NEGLIGIBLE_WEIGHT and not fit.converged for fit, weight in zip(fits, grid_weights, strict=True)
    )
    grid = [
        {"pi": fit.inclusion, "elbo": fit.elbos[-1], "weight": weight, "sweeps": len(fit.elbos)}
        for fit, weight in zip(fits, grid_weights.tolist(), strict=True)
    ]
    failures = (
        ("the variational bound was still rising at the last sweep. Use --inference gibbs.",) if unconverged else ()
    )
    return replace(fitted, failures=failures, record={"variational_grid": grid})


def _fit_grid(data: Rotated, threads: int) -> list[Approximation]:
    """Maximise the lower bound for 1, 3, 10 ... 316 expected large effects."""
    m = len(data.x)
    # A grid point is used only if it gives at most half of the markers a large effect.
    inclusions = (_EXPECTED_COUNTS[m / 2 >= _EXPECTED_COUNTS] / m).tolist() or [0.5]
    # The first marker of a linked group to be visited tends to keep the signal, so the strongest go first.
    weights = data.weights(1 / data.genetic_scale)
    marginal_chi_square = data.marker_products(weights * data.y) ** 2 / (data.weighted_squares(weights) + 1e-30)
    order = np.argsort(-marginal_chi_square.astype(np.float32), kind="stable")
    fits = []
    with progress("Variational fits") as update:
        for fit in map_in_order(lambda inclusion: maximise_bound(data, inclusion, order), inclusions, threads):
            fits.append(fit)
            update(len(fits), len(inclusions))
    return fits


def _posterior(model: MixedModel, data: Rotated, fits: list[Approximation], grid_weights: Floats) -> PosteriorMoments:
    """Give the means and variances of the effects, genetic values and fixed effects, averaged over the grid.

    An effect b is a large effect beta plus a small one u. With W = `data.weights(ratio)`, u has mean
    ratio x W (y - x'beta) given beta. So for genotypes z, z'b moves with beta as s'beta does, where
    s = z - ratio x W x'z, and has variance residual_variance ratio z's + s'Vs. That is taken at the grid's average
    ratio, residual variance and V = Var(beta), and the variance between the grid's means is added.
    """
    # A row for each fit, of E[beta] + E[u].
    means = np.array(
        [
            fit.factors[0] * fit.factors[1] + fit.ratio * data.marker_products(data.weights(fit.ratio) * fit.residual)
            for fit in fits
        ]
    )
    mean = grid_weights @ means
    # The sum of these rows' squares is the variance between the grid's means.
    departures = np.sqrt(grid_weights[:, None]) * (means - mean)
    ratio, residual_variance = grid_weights @ np.array([(fit.ratio, fit.residual_variance) for fit in fits])
    large_variances = grid_weights @ np.array([fit.large_variances for fit in fits])
    shrink = (ratio * data.weights(ratio)).astype(np.float32)

    def moments(z: Matrix) -> Floats:
        """Give the posterior mean and variance of the genetic value for each column of genotypes in `z`."""
        s = z - data.x @ (shrink[:, None] * (data.x.T @ z.astype(np.float32, copy=False)))
        from_small_effects = residual_variance * ratio * np.einsum("ji,ji->i", z, s, dtype=float)
        within = from_small_effects + np.einsum("j,ji,ji->i", large_variances, s, s)
        values = np.vstack([mean, departures]).astype(z.dtype) @ z
        return np.array([values[0], within + (values[1:] ** 2).sum(0)])

    genetic = np.hstack(list(model.all_samples.over_samples(lambda _, z: moments(z), "Predictions", model.threads)))
    covariance = data.covariance_of(large_variances, model.threads)

    def effect_variances(markers: slice) -> Floats:
        """Give each marker effect's posterior variance, as `moments` would for one marker.

        The term s'Vs is expanded, so that no matrix is markers by markers.
        """
        shrunk = data.x[markers] * shrink
        leverage = np.vecdot(shrunk, data.x[markers]).astype(float)
        through_others = np.vecdot(shrunk @ covariance, shrunk)
        return (
            residual_variance * ratio * (1 - leverage) + large_variances[markers] * (1 - 2 * leverage) + through_others
        )

    within = np.concatenate(list(map_in_order(effect_variances, spans(mean.size, UNPACKED_BLOCK), model.threads)))
    # The markers shift each least-squares fixed effect by a linear function of b, which is treated as a genotype.
    fixed_shift = moments(np.linalg.solve(model.r_factor, data.loadings).T)
    return PosteriorMoments(np.array([mean, within + (departures**2).sum(0)]), genetic, fixed_shift)


def _draw_variances(
    data: Rotated, genetic_variance: GeneticVariance, fit: Approximation, n_draws: int, rng: np.random.Generator
) -> Floats:
    """Draw the variance of all genetic values, the variance of their sparse part, and the residual variance.

    The result has those three rows, and a column for each draw. The large effects beta come from the approximation, and
    the rest from its conditional given them. With k large effects and S = (y - x'beta)'W
    (y - x'beta) + `data.null_space_ss` + beta'beta / slab_ratio,

    - the log of `small` = ratio genetic_scale has the density prior * sqrt(det W) * S^(-(data.df + k) / 2);
    - s2 is S over a chi-square with data.df + k degrees of freedom;
    - x'u is normal, with mean (1 - W)(y - x'beta) and variance (1 - W) s2.

    `genetic_variance` takes the *coordinates* of effects b, which are x'b followed by `data.loadings` b.
    """
    alpha, mean, variance = fit.factors
    large_values = np.empty((n_draws, data.y.size))
    penalty = np.empty(n_draws)
    n_large = np.empty(n_draws)
    large_along_covariates = np.empty((n_draws, len(data.loadings)))
    for draw in range(n_draws):
        chosen = np.flatnonzero(rng.random(alpha.size) < alpha)
        beta = rng.normal(mean[chosen], np.sqrt(variance[chosen]))
        large_values[draw] = beta.astype(np.float32) @ data.x[chosen]
        large_along_covariates[draw] = data.loadings[:, chosen] @ beta
        penalty[draw], n_large[draw] = beta @ beta / fit.slab_ratio, chosen.size
    residuals, df = data.y - large_values, data.df + n_large

    # Draw the small effects' genetic variance from a grid by the Gumbel-max trick, and then the residual variance.
    small = np.geomspace(1 / MAX_ODDS, MAX_ODDS, 800)
    weights = 1 / (1 + np.outer(small / data.genetic_scale, data.eigenvalues))
    squares = weights @ (residuals**2).T + data.null_space_ss + penalty
    prior = log_prior(small, fit.slab_ratio * fit.inclusion * data.genetic_scale)
    log_density = (prior + np.log(weights).sum(1) / 2)[:, None] - df * np.log(squares) / 2
    picked = (log_density + rng.gumbel(size=log_density.shape)).argmax(0)
    residual_variance = squares[picked, np.arange(n_draws)] / rng.chisquare(df)
    shrinkage = 1 - weights[picked]
    # An eigenvector's sign is arbitrary; y's sign follows it, and so keeps the draws from depending on it.
    errors = rng.normal(size=shrinkage.shape) * np.copysign(1, data.y)
    small_values = shrinkage * residuals + np.sqrt(shrinkage * residual_variance[:, None]) * errors
    small_coordinates = genetic_variance.draw_coordinates(
        small_values, small[picked] / data.genetic_scale * residual_variance, rng
    )
    large_coordinates = np.hstack([large_values, large_along_covariates])
    return np.array(
        [
            genetic_variance.from_coordinates(large_coordinates + small_coordinates),
            genetic_variance.from_coordinates(large_coordinates),
            residual_variance,
        ]
    )


def _summary_rows(model: MixedModel, data: Rotated, fits: list[Approximation], grid_weights: Floats) -> list[Row]:
    """Summarise h2, the variances, PGE and pi from draws of the approximate posterior.

    PVE is the proportion of variance that all markers explain, and so equals h2. PGE is the proportion of the genetic
    variance that the large effects explain. Each fit gets a number of draws in proportion to its weight.
    """
    variance = GeneticVariance(model, data)
    batches = [
        (fit, batch.stop - batch.start)
        for fit, weight in zip(fits, grid_weights, strict=True)
        for batch in spans(round(_DRAWS * weight), _DRAW_BATCH)
    ]

    def draw_batch(index: int) -> Floats:
        # These draws only integrate over a fixed distribution, so their seeds are fixed too.
        fit, count = batches[index]
        rng = np.random.default_rng(index)
        # A grid point stands for the interval of the log-uniform prior around it.
        inclusion = fit.inclusion * _GRID_STEP ** rng.uniform(-0.5, 0.5, count)
        return np.vstack([_draw_variances(data, variance, fit, count, rng), inclusion])

    genetic, sparse, scaled_residual_variance, pi = np.hstack(
        list(map_in_order(draw_batch, range(len(batches)), model.threads))
    )
    genetic_variance = genetic * model.trait_scale**2
    residual_variance = scaled_residual_variance * model.mean_weight * model.trait_scale**2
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
