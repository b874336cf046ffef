"""Problems for the kinship methods, and their textbook solution."""

import numpy as np

from bayesgen_cli.models.polygenic.problem import RegressionProblem
from tests.support import make_genotypes, random_counts


def make_problem(genotypes, y, design=None, weights=None, standardise=False):
    """`y` has NaN for the samples to predict."""
    training = np.flatnonzero(~np.isnan(y))
    stats = genotypes.take_samples(training).variant_stats()
    design = np.ones((y.size, 1)) if design is None else design
    names = tuple(f"c{k}" for k in range(design.shape[1]))
    weights = None if weights is None else weights[training]
    scale = 1 / stats.variance if standardise else np.ones(genotypes.n_variants)
    return RegressionProblem(
        genotypes, training, y[training], False, design, names, weights, stats.mean, stats.variance, scale
    )


def awkward_problem(rng, n, m, dosages=False, causal=None):
    """Missing calls, covariates, weights, marker scales and unphenotyped samples, all at once."""
    counts = random_counts(rng, n, m, missing=0.05)
    design = np.column_stack([np.ones(n), 2000 + rng.normal(size=n), np.nan_to_num(counts[:, 0])])
    weights = rng.uniform(0.5, 6, n)
    genetic = np.nan_to_num(counts - np.nanmean(counts, 0))[:, -(causal or m) :] @ rng.normal(size=causal or m)
    y = design @ [1, 0.5, -1] + genetic / genetic.std() + rng.normal(size=n) * np.sqrt(2 / weights)
    y[2::7] = np.nan
    return make_problem(make_genotypes(counts, dosages), y, design, weights, standardise=True)


def centred(problem):
    return np.nan_to_num(problem.genotypes.to_array() - problem.mean)


def solve_mixed_equations(problem, effect_variance, residual_variance):
    """Henderson's equations: the mean and covariance of the fixed effects, then the marker effects."""
    columns = np.hstack([problem.design, centred(problem)])[problem.training]
    precision = (1 if problem.weights is None else problem.weights) / residual_variance
    prior = np.append(np.zeros(problem.design.shape[1]), 1 / (effect_variance * problem.marker_scale))
    covariance = np.linalg.inv((columns.T * precision) @ columns + np.diag(prior))
    return covariance @ ((columns.T * precision) @ problem.y), covariance


def restricted_log_likelihood(problem, effect_variance, residual_variance):
    x, design = centred(problem)[problem.training], problem.design[problem.training]
    weights = np.ones(len(x)) if problem.weights is None else problem.weights
    contrasts = np.linalg.qr(design, mode="complete")[0][:, design.shape[1] :]
    covariance = (x * effect_variance * problem.marker_scale) @ x.T + np.diag(residual_variance / weights)
    covariance, z = contrasts.T @ covariance @ contrasts, contrasts.T @ problem.y
    return -(np.linalg.slogdet(2 * np.pi * covariance)[1] + z @ np.linalg.solve(covariance, z)) / 2


def summary_of(fit):
    return {row["parameter"]: row for row in fit.summary.iter_rows(named=True)}


def numbers_of(fit):
    arrays = fit.beta, fit.beta_sd, fit.pip, fit.genetic_value, fit.genetic_sd, fit.predicted
    return np.concatenate([*arrays, fit.summary.drop("parameter").fill_null(0).to_numpy().ravel()])
