"""The genotype operator, the Krylov solvers and REML, against dense algebra."""

import numpy as np
import polars as pl
import pytest
from scipy import optimize

from bayesgen_cli.linalg.conjugate_gradients import conjugate_gradients
from bayesgen_cli.linalg.genotype_operator import GenotypeOperator
from bayesgen_cli.linalg.lanczos import lanczos_quadratures
from bayesgen_cli.linalg.pca import leading_eigenvectors
from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.lmm.reml.components import fit_variance_components
from tests.support import make_genotypes, random_counts


def gram(rng, n, m):
    z = rng.normal(size=(n, m))
    return z @ z.T / m


@pytest.mark.parametrize("dosages", [False, True])
@pytest.mark.parametrize("in_memory", [False, True])
def test_the_operator_is_the_centred_and_scaled_matrix(rng, dosages, in_memory):
    counts = random_counts(rng, 37, 50)
    counts[rng.random(counts.shape) < 0.05] = np.nan
    mean, scale, groups = np.nanmean(counts, axis=0), rng.uniform(0.5, 2, 50), np.arange(50) % 3
    z = np.nan_to_num(counts - mean) * np.sqrt(scale)
    operator = GenotypeOperator(make_genotypes(counts, dosages), mean, scale, groups=groups, in_memory=in_memory)
    by_variant, by_sample = rng.normal(size=(50, 19)), rng.normal(size=(37, 19))
    np.testing.assert_allclose(operator.times(by_variant, 2), z @ by_variant, atol=1e-9)
    np.testing.assert_allclose(operator.transposed_times(by_sample, 2), z.T @ by_sample, atol=1e-9)
    np.testing.assert_allclose(operator.gram(1), z @ z.T, atol=1e-9)
    without_first = operator.gram_times(by_sample, weights=lambda group: np.array([float(group != 0)]))
    np.testing.assert_allclose(without_first, z[:, groups != 0] @ z[:, groups != 0].T @ by_sample, atol=1e-8)


def test_conjugate_gradients_solve_each_system(rng):
    matrices, targets = np.array([np.eye(40) + k * gram(rng, 40, 30) for k in (0, 1, 20)]), rng.normal(size=(40, 3))

    def times(vectors, columns):
        return np.einsum("kij,jk->ik", matrices[columns], vectors)

    expected = np.linalg.solve(matrices, targets.T[..., None])[..., 0].T
    np.testing.assert_allclose(conjugate_gradients(times, targets, 1e-10), expected, atol=1e-8)
    with pytest.raises(np.linalg.LinAlgError):
        conjugate_gradients(times, targets, 1e-10, max_steps=3)


def test_lanczos_quadrature_gives_quadratic_forms_of_the_logarithm(rng):
    matrix, start = gram(rng, 80, 200), rng.normal(size=(80, 2))
    *_, last = lanczos_quadratures(lambda vectors: matrix @ vectors, start, lambda vectors: vectors, 5, 15)
    eigenvalues, vectors = np.linalg.eigh(matrix)
    expected = np.log1p(eigenvalues) @ (vectors.T @ start) ** 2 / (start**2).sum(axis=0)
    np.testing.assert_allclose((last.first**2 * np.log1p(last.nodes)).sum(axis=1), expected, rtol=1e-9)


def test_pca_finds_the_leading_eigenvectors(rng):
    matrix = gram(rng, 300, 900) + 0.1 * gram(rng, 300, 3)
    randomness = SampleRandomness.of(pl.DataFrame({"fid": "0", "iid": [f"s{k}" for k in range(300)]}), 1)
    eigenvalues, vectors = leading_eigenvectors(lambda block: matrix @ block, 3, randomness)
    exact, exact_vectors = np.linalg.eigh(matrix)
    np.testing.assert_allclose(eigenvalues, exact[:-4:-1], rtol=1e-6)
    np.testing.assert_allclose(np.abs(vectors.T @ exact_vectors[:, :-4:-1]), np.eye(3), atol=1e-3)


@pytest.mark.parametrize("n_components", [1, 2, 3])
def test_reml_with_any_number_of_components_maximises_the_dense_likelihood(rng, n_components):
    n, grms = 150, [3 * gram(rng, 150, 20 + 15 * k) for k in range(n_components)]
    design = np.column_stack([np.ones(n), rng.normal(size=n)])
    y = design @ [5, 1] + np.linalg.cholesky(sum(grms) / 3 + np.eye(n)) @ rng.normal(size=n)
    contrasts = np.linalg.svd(design)[0][:, 2:]

    def deviance(logs):
        covariance = contrasts.T @ np.tensordot(np.exp(logs), [*grms, np.eye(n)], 1) @ contrasts
        return np.linalg.slogdet(covariance)[1] + y @ contrasts @ np.linalg.solve(covariance, y @ contrasts)

    expected = np.exp(optimize.minimize(deviance, np.zeros(n_components + 1), method="BFGS").x)
    variances, fit = fit_variance_components(grms, design, y)
    assert fit.converged
    np.testing.assert_allclose([*variances, fit.residual_variance], expected, rtol=1e-3)
