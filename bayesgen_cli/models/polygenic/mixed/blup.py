"""BLUP: every effect is normal with one variance, and the variances are estimated by REML.

`ratio` is the effects' variance over the residual variance. Z are the centred genotypes, u their effects, D the
diagonal matrix of the square roots of the record weights, A = D Z, and M the projection that removes the covariates.

The equations are solved through the smaller *Gram matrix*: M A A' M (by samples) or A' M A (by markers). An array of
*moments* has posterior means in row 0 and variances in row 1.
"""

from dataclasses import replace
from typing import Literal

import numpy as np
from scipy.linalg import lapack
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.data.result import Methods
from bayesgen_cli.linalg.genotype_operator import UNPACKED_BLOCK
from bayesgen_cli.linalg.tiles import Matrix, spans, squared_norms
from bayesgen_cli.lmm.reml.one_component import (
    MAX_EM_STEPS,
    Interval,
    OneComponentReml,
    VarianceEstimates,
    heritability,
)
from bayesgen_cli.lmm.reml.tridiagonal import TridiagonalReml
from bayesgen_cli.models.polygenic.mixed.model import MixedModel, PosteriorMoments, Row, check_size
from bayesgen_cli.models.polygenic.problem import Fit, RegressionProblem
from bayesgen_kernels.arrays import Floats

_METHODS = Methods(
    "Marker effects were taken to be normal with a common variance, and effects and genetic values are best linear "
    "unbiased predictions (Henderson 1975; Meuwissen et al. 2001). Variances were estimated by restricted maximum "
    "likelihood (Patterson and Thompson 1971), with profile likelihood intervals.",
    ("henderson1975", "meuwissen2001", "patterson1971"),
)
_EM_METHODS = Methods(
    "The maximum was found by the EM algorithm (Dempster et al. 1977) with adaptive over-relaxation "
    "(Salakhutdinov and Roweis 2003).",
    ("dempster1977", "salakhutdinov2003"),
)
_CROSS_KINSHIP_SIZE = 1 << 25
"""About this many relationships between new and training samples are held at once."""
_MEAN_OF_HALF_NORMAL = np.sqrt(2 / np.pi)


def estimate_cost(n_training: int, n_samples: int, n_variants: int) -> tuple[float, float]:
    """Give the expected seconds on one thread, and the peak bytes."""
    gram_order, n, m = float(min(n_training, n_variants)), float(n_training), float(n_variants)
    if n <= m:
        flops = 2 * n * m * n_samples
        block_bytes = 12 * UNPACKED_BLOCK * n + 8 * min(_CROSS_KINSHIP_SIZE, n * (n_samples - n))
    else:
        flops = m * m * (n + n_samples)
        block_bytes = 12 * UNPACKED_BLOCK * m + m * n_samples / 4
    # The divisors are rough rates for the matrix products, the decomposition and unpacking the genotypes.
    seconds = 1.5 + flops / 1.2e11 + gram_order**3 / 1e10 + n_samples * m / 5e8
    return seconds, 3e8 + 16 * gram_order**2 + block_bytes + n_samples * m / 4


def fit_blup(problem: RegressionProblem, method: Literal["reml", "em"] = "reml", threads: int = 1) -> Fit:
    """Estimate the two variances by REML, and give the BLUPs of effects and genetic values with their SDs."""
    genotypes = problem.genotypes
    check_size(problem, "BLUP", estimate_cost(problem.training.size, genotypes.n_samples, genotypes.n_variants)[1])
    with threadpool_limits(1, "blas"):
        model = MixedModel(problem, threads)
        likelihood = TridiagonalReml(model.gram.write, model.gram.response, model.df, model.by_samples)
        ratio, steps = maximise(likelihood, method)
        estimates = likelihood.variances(ratio)
        posterior = _posterior(model, ratio, estimates.residual_variance.estimate)
        if ratio in (0, likelihood.grid[-1]) and not likelihood.is_flat:
            _widen_variances_at_bound(posterior, model, likelihood, estimates.ratio)
        return finish_blup(model, likelihood, estimates, posterior, steps)


def maximise(likelihood: OneComponentReml, method: Literal["reml", "em"]) -> tuple[float, int | None]:
    """Give the best ratio, and the number of steps if it is found by EM."""
    return likelihood.maximise_by_em() if method == "em" else (likelihood.best_ratio, None)


def finish_blup(
    model: MixedModel,
    likelihood: OneComponentReml,
    estimates: VarianceEstimates,
    posterior: PosteriorMoments,
    steps: int | None,
) -> Fit:
    """Put either solver's estimates on the trait's scale, and judge them. `steps` counts those of EM, if any."""
    ratio, pip = estimates.ratio.estimate, np.ones(model.problem.genotypes.n_variants)
    rows = _summary_rows(model, estimates, likelihood.at(ratio).log_likelihood)
    methods = _METHODS if steps is None else _METHODS + _EM_METHODS
    fit = model.finish(posterior, estimates.residual_variance.estimate, pip, rows, methods)

    failures, warnings = [], []
    if likelihood.is_flat:
        failures.append("the data cannot tell genetic from residual variance. Use more samples or fewer covariates.")
    elif steps == MAX_EM_STEPS:
        failures.append(f"EM did not reach the maximum in {steps:,} steps. Use --inference reml.")
    elif ratio == 0:
        warnings.append("The estimate of h2 is 0, so every effect and genetic value is 0. See its interval.")
    elif ratio == likelihood.grid[-1]:
        warnings.append(
            "The estimate of h2 is at its upper bound, so the records are fitted exactly. See its interval."
        )
    record = {} if steps is None else {"em_steps": steps}
    return replace(fit, failures=tuple(failures), warnings=tuple(warnings), record=record)


def _posterior(model: MixedModel, ratio: float, residual_variance: float) -> PosteriorMoments:
    """Solve the mixed-model equations at this ratio, for the moments of the marker, genetic and fixed effects."""
    posterior = _solve_by_samples(model, ratio) if model.by_samples else _solve_by_markers(model, ratio)
    # The solvers give variances as multiples of the residual variance.
    for moments in (posterior.effects, posterior.genetic, posterior.fixed_shift):
        moments[1] *= residual_variance
    return posterior


def _widen_variances_at_bound(
    posterior: PosteriorMoments, model: MixedModel, likelihood: TridiagonalReml, ratio: Interval
) -> None:
    """Replace the posterior variances, in place, for a fit whose h² is estimated at 0 or 1.

    Genetic values would have an SD of 0 there, so they get their mean squared errors at a typical h² within its
    interval. That h² is the mean of a half-normal that starts at the bound and has 95% of its mass within the interval.
    """
    # The odds are h² / (1 - h²), which is proportional to the ratio.
    odds_per_ratio = model.genetic_scale / model.mean_weight
    far_limit = ratio.upper if ratio.estimate == 0 else ratio.lower
    odds = odds_per_ratio * np.array([ratio.estimate, far_limit])
    h2_at_bound, h2_limit = odds / (1 + odds)
    h2 = h2_at_bound + (h2_limit - h2_at_bound) * _MEAN_OF_HALF_NORMAL / Z_95
    typical_ratio = h2 / (1 - h2) / odds_per_ratio
    typical_posterior = _posterior(model, typical_ratio, likelihood.at(typical_ratio).residual_variance)
    for name in ("effects", "genetic", "fixed_shift"):
        moments = getattr(posterior, name)
        means, variances = getattr(typical_posterior, name)
        moments[1] = variances + (moments[0] - means) ** 2


def _summary_rows(model: MixedModel, estimates: VarianceEstimates, log_likelihood: float) -> list[Row]:
    """Give h2, the variances on the trait's scale and the restricted log-likelihood, with their intervals."""

    def scaled(name: str, interval: Interval, factor: float) -> Row:
        return name, interval.estimate * factor, interval.sd * factor, interval.lower * factor, interval.upper * factor

    trait_variance = model.trait_scale**2
    # The model's likelihood is that of the weighted and scaled trait. These Jacobian terms turn it into the density of
    # orthonormal contrasts of y itself, which is what GEMMA reports.
    unweighted_r = np.linalg.qr(model.problem.design[model.problem.training]).R
    log_likelihood += np.log(model.root_weights).sum() - model.df * np.log(model.trait_scale)
    log_likelihood += np.log(np.abs(unweighted_r.diagonal() / model.r_factor.diagonal())).sum()
    return [
        ("h2", *heritability(estimates.ratio, model.genetic_scale / model.mean_weight)),
        scaled("genetic_variance", estimates.effect_variance, trait_variance * model.genetic_scale),
        scaled("residual_variance", estimates.residual_variance, trait_variance * model.mean_weight),
        scaled("kinship_variance", estimates.effect_variance, trait_variance * model.problem.genotypes.n_variants),
        ("log_likelihood", log_likelihood, None, None, None),
    ]


def _inverse_cholesky(model: MixedModel, ratio: float) -> tuple[Floats, Floats]:
    """Factorise C = I + ratio G as L L', where G is the Gram matrix, and give L⁻¹ and C⁻¹ r.

    The right-hand side r is M D y by samples, and A' M D y by markers.
    """
    size = model.gram.response.size
    matrix = model.gram.write(np.empty((size, size)), ratio)
    matrix.flat[:: size + 1] += 1
    cholesky_factor, failed = lapack.dpotrf(matrix.T, lower=1, overwrite_a=1)
    if failed:
        raise ArithmeticError("the likelihood is finite at this ratio, so its matrix should have been positive")
    solution = lapack.dpotrs(cholesky_factor, model.gram.response, lower=1)[0]
    return lapack.dtrtri(cholesky_factor, lower=1, overwrite_c=1)[0], solution


def _solve_by_markers(model: MixedModel, ratio: float) -> PosteriorMoments:
    """Give the posterior moments through the markers' Gram matrix, with variances in units of the residual variance.

    With C = I + ratio A' M A, the effects u have mean ratio C⁻¹ A' M D y and covariance ratio C⁻¹.
    """
    inverse_factor, solution = _inverse_cholesky(model, ratio)
    effects = ratio * np.array([solution, np.einsum("ij,ij->j", inverse_factor, inverse_factor)])

    def moments(combinations: Matrix, solution: Matrix, inverse_factor: Matrix) -> Floats:
        """Give the moments of z'u for each row z of `combinations`, such as a sample's genotypes."""
        return ratio * np.array([combinations @ solution, squared_norms(combinations, inverse_factor)])

    in_genotype_precision = [array.astype(model.markers.precision, copy=False) for array in (solution, inverse_factor)]
    genetic = model.all_samples.over_samples(
        lambda _, block: moments(block.T, *in_genotype_precision), "Predictions", model.threads
    )
    return PosteriorMoments(effects, np.hstack(list(genetic)), moments(model.fixed_loadings, solution, inverse_factor))


def _solve_by_samples(model: MixedModel, ratio: float) -> PosteriorMoments:
    """Give the posterior moments through the GRM, with variances in units of the residual variance.

    Each quantity is a combination z'u of the effects: z picks one marker, or is a sample's genotypes, or gives the
    shift in a fixed effect. With P = M (I + ratio M A A' M)⁻¹ M and k = A z, it has mean ratio k' P D y and variance
    ratio (z'z - ratio k' P k).
    """
    root_weights, training, grm = model.root_weights, model.problem.training, model.gram.raw
    inverse_factor, solution = _inverse_cholesky(model, ratio)
    # Folding D into these lets the rows below stay unweighted.
    inverse_factor *= root_weights
    solution_and_basis = root_weights[:, None] * np.column_stack([solution, model.basis])
    matrices: list[Matrix] = [solution_and_basis, model.basis.T / root_weights, inverse_factor]

    def moments(
        rows: Matrix,
        squared_lengths: Floats | float,
        solution_and_basis: Matrix,
        unweighted_basis: Matrix,
        inverse_factor: Matrix,
    ) -> Floats:
        """Give the moments of z'u for several z. `rows` has a row Z z for each, and `squared_lengths` has z'z.

        The covariates are projected out of `rows` in place.
        """
        products = rows @ solution_and_basis
        for part in spans(len(rows), 64):
            rows[part] -= np.dot(products[part, 1:], unweighted_basis)
        return ratio * np.array([products[:, 0], squared_lengths - ratio * squared_norms(rows, inverse_factor)])

    def sample_moments(grm_rows: Matrix, squared_lengths: Matrix) -> Floats:
        """Give the moments of samples' genetic values, from their relationships to the training samples and selves."""

        def chunk_moments(rows: slice) -> Floats:
            # This uses double precision, since as h² nears 1, the variance is a small difference.
            return moments(grm_rows[rows].astype(float), squared_lengths[rows].astype(float), *matrices)

        return np.hstack(list(map_in_order(chunk_moments, spans(len(grm_rows)), model.threads)))

    genetic = np.empty((2, model.problem.genotypes.n_samples))
    genetic[:, training] = sample_moments(grm, grm.diagonal())
    unphenotyped = np.delete(np.arange(genetic.shape[1]), training)
    for group in spans(unphenotyped.size, max(UNPACKED_BLOCK, _CROSS_KINSHIP_SIZE // training.size)):
        new_samples = model.all_samples.take_samples(unphenotyped[group])
        genetic[:, unphenotyped[group]] = sample_moments(*new_samples.gram_with(model.markers, model.threads))

    # The least-squares fixed effects are dual' y, so the markers shift them by dual' Z u, and z is Z' dual.
    dual = model.dual * root_weights[:, None]
    grm_times_dual = np.concatenate([grm[rows] @ dual for rows in spans(len(grm), 64)])
    fixed_shift = moments(grm_times_dual.T, (grm_times_dual * dual).sum(0), *matrices)

    in_genotype_precision = [array.astype(model.markers.precision, copy=False) for array in matrices]
    effects = model.markers.over_variants(
        lambda _, block: moments(block, 1.0, *in_genotype_precision), "Effects", model.threads
    )
    return PosteriorMoments(np.hstack(list(effects)), genetic, fixed_shift)
