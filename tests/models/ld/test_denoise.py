"""The denoised LD and its likelihood, against plain linear algebra and the population's true LD."""

from dataclasses import replace

import numpy as np
import pytest

from bayesgen_cli.models.ld.build import ld_from_genotypes
from bayesgen_cli.models.ld.denoise import denoise
from bayesgen_cli.models.ld.mismatch import allow_for_mismatch
from bayesgen_cli.models.ld.sums import sums_across_blocks
from bayesgen_cli.models.ld.window import Window
from bayesgen_kernels.ld.sparse_regression import fit_regressions, implied_covariance
from tests.ld_support import labelled, linked_counts, plain_r


def forward_selection(covariance, j, n):
    def residual(chosen):
        slopes = np.linalg.solve(covariance[np.ix_(chosen, chosen)], covariance[chosen, j])
        return covariance[j, j] - slopes @ covariance[chosen, j], slopes

    chosen = []
    while gains := {
        i: n * np.log(residual(chosen)[0] / residual([*chosen, i])[0]) - 2 * np.log(1 + j - i)
        for i in range(j)
        if i not in chosen
    }:
        if max(gains.values()) <= 0:
            break
        chosen.append(max(gains, key=gains.get))
    return chosen, *residual(chosen)


def test_the_regressions_are_those_of_plain_forward_selection(rng):
    n, m = 120, 40
    r, ridge = plain_r(linked_counts(rng, n, m)), rng.uniform(0.001, 0.02, m)
    fitted, coefficients = fit_regressions(r.astype(np.float32), ridge, n), np.zeros((m, m))
    assert fitted.counts.max() > 2
    for j, count in enumerate(fitted.counts):
        chosen, variance, slopes = forward_selection(r + np.diag(ridge), j, n)
        assert fitted.predictors[j, :count].tolist() == chosen
        np.testing.assert_allclose(fitted.coefficients[j, :count], slopes, atol=1e-4)
        assert fitted.residual_variances[j] == pytest.approx(variance * (n - 1) / (n - 1 - count), rel=1e-4)
        coefficients[j, chosen] = slopes
    inverse, variances = np.linalg.inv(np.eye(m) - coefficients), rng.uniform(0, 2, m)
    np.testing.assert_allclose(implied_covariance(fitted, variances), inverse * variances @ inverse.T, atol=1e-3)


def test_each_direction_whitens_its_own_ld(rng):
    for fit in denoise(plain_r(linked_counts(rng, 200, 60)), 200).fits:
        whitening, multipliers = fit.whitening.toarray(), rng.uniform(1, 3, 60)
        np.testing.assert_allclose(whitening @ fit.correlations() @ whitening.T, np.eye(60), atol=1e-4)
        np.testing.assert_allclose(
            whitening @ fit.correlations(multipliers) @ whitening.T, np.diag(multipliers), atol=1e-4
        )


def test_noise_is_removed_and_distant_ld_is_kept(rng):
    counts = linked_counts(rng, 20_300, 600, breaks=range(30, 600, 30), stickiness=0.9)
    counts[:, 590] = counts[:, 10]
    truth, panel = plain_r(counts[300:]), plain_r(counts[:300])
    ld = denoise(panel, 300)
    squared_error = np.square(ld.r - truth).sum(axis=1).mean()
    assert squared_error < np.square(panel - truth).sum(axis=1).mean() / 8
    assert 0.5 < ld.error_variance(np.ones(600)).mean() / squared_error < 2
    assert ld.r[10, 590] > 0.98 and np.linalg.eigvalsh(ld.r)[0] > 0


def test_the_optimism_accounts_for_part_of_the_excess_residual_variance_in_new_samples(rng):
    counts = linked_counts(rng, 10_100, 800, stickiness=0.7)
    fit = denoise(plain_r(counts[:100]), 100).fits[0]
    whitening = fit.whitening.toarray()
    actual = np.vecdot(whitening @ plain_r(counts[100:]), whitening).mean()
    assert 1.05 < fit.optimism(100).mean() < actual < 1.2 * fit.optimism(100).mean()


def test_a_huge_panel_is_left_as_it_is(rng):
    r = plain_r(linked_counts(rng, 100, 60))
    np.testing.assert_allclose(denoise(r, 10**8).r, r, atol=3e-3)


def test_the_likelihood_is_the_normal_one_that_it_claims(rng):
    r, n = plain_r(linked_counts(rng, 60, 50)), rng.uniform(7000, 10_000, 50)
    marginal = r @ rng.normal(size=50) / 50
    likelihood, ld = allow_for_mismatch(r, marginal, n, 60, 0.05), denoise(r, 60)
    error = likelihood.residuals.sampling / ld.fits[0].optimism(60) - 1
    assert likelihood.noise == 0.05 and error.mean() > 0.5
    covariance = ld.r + sum(fit.correlations(error) for fit in ld.fits) / 2 + np.diag(0.05 + n.max() / n - 1)
    np.testing.assert_allclose(likelihood.gram, ld.r @ np.linalg.solve(covariance, ld.r), atol=2e-4)
    np.testing.assert_allclose(likelihood.products, ld.r @ np.linalg.solve(covariance, marginal), atol=2e-5)


def test_the_error_allowed_is_that_of_the_panel_and_only_near_the_signal(rng):
    counts = linked_counts(rng, 20_000, 400, breaks=range(40, 400, 40), stickiness=0.93)
    truth, n = plain_r(counts), np.full(400, 1e6)
    z = 60 * truth[60] + np.linalg.cholesky(truth) @ rng.normal(size=400)
    allowed, actual = [], []
    for panel in np.split(counts[:3000], 10):
        allowed.append(allow_for_mismatch(plain_r(panel), z / 1000, n, 300, 0.002).residuals.sampling)
        ld = denoise(plain_r(panel), 300)
        actual.append(np.square(ld.fits[0].whitening @ (z - 60 * ld.r[60])))
    allowed, actual = np.mean(allowed, axis=0), np.mean(actual, axis=0)
    assert actual[40:80].mean() > 3 and 0.5 < allowed[40:80].mean() / actual[40:80].mean() < 2
    assert allowed[200:].max() < 1.2


def test_a_wrong_z_or_matrix_is_trusted_less_but_a_strong_signal_is_not(rng):
    r, n = plain_r(linked_counts(rng, 500, 200, stickiness=0.98)), np.full(200, 1e6)
    z = 100 * r[50] + np.linalg.cholesky(r + 1e-9 * np.eye(200)) @ rng.normal(size=200)
    assert allow_for_mismatch(r, z / 1000, n, 10**6, 0.05).noise == 0.05
    noisy = allow_for_mismatch(r, (z + rng.normal(size=200)) / 1000, n, 10**6, 0.05)
    assert noisy.noise == pytest.approx(1, rel=0.4)
    thresholded = r * (np.abs(r) > 0.5)
    assert np.linalg.eigvalsh(thresholded)[0] < -1
    assert np.linalg.eigvalsh(allow_for_mismatch(thresholded, z / 1000, n, 500, 0.05).gram)[0] > -1e-5


def test_one_wrong_z_gets_noise_of_its_own(rng):
    r, n = plain_r(linked_counts(rng, 5000, 2000, stickiness=0.99)), np.full(2000, 1e6)
    z = np.linalg.cholesky(r) @ rng.normal(size=2000)
    z[700] += 3
    likelihood = allow_for_mismatch(r, z / 1000, n, 5000, 0.002)
    assert likelihood.noise < 0.01
    assert abs(1000 * likelihood.products[700] - (z[700] - 3)) < 0.5


def test_sums_across_blocks_are_those_of_the_plain_matrix(rng):
    counts, weights, place = linked_counts(rng, 100, 700), rng.normal(size=700), np.arange(700)
    panel = ld_from_genotypes(labelled(counts), Window(variants=60))
    panel = replace(panel, block_bounds=np.array([0, 20, 300, 700]))
    block, r2 = np.searchsorted(panel.block_bounds, place, "right"), plain_r(counts) ** 2
    counted = (block != block[:, None]) & (np.abs(place - place[:, None]) <= 60)
    np.testing.assert_allclose(sums_across_blocks(panel, weights), (r2 - (1 - r2) / 98) * counted @ weights, atol=1e-4)
