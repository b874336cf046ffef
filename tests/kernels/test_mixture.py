import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from bayesgen_kernels.regression import mixture as kernels


@pytest.mark.parametrize("n_classes", [1, 3])
def test_conditionals_match_their_formula_across_chunks(rng, n_classes):
    m, noise, variances = 5000, 0.7, np.array([0, 0.01, 0.3])
    squares, scale, local, rhs = rng.uniform(0.5, 9, (4, m)).astype(np.float32)
    log_weights = np.log(rng.dirichlet(np.ones(3), n_classes).T).astype(np.float32, order="C")
    classes = rng.integers(n_classes, size=m if n_classes > 1 else 1).astype(np.int32)
    v = variances[:, None] * scale * local
    h = v / (squares * v + noise)
    odds = log_weights[:, classes] - np.log1p(squares * v / noise) / 2 + rhs**2 * h / (2 * noise)
    probabilities = softmax(odds, axis=0)

    conditionals, sums = kernels.make_conditionals(3, m), np.zeros((3, m))
    kernels.fill_log_odds(kernels.Mixture(variances, log_weights, classes, scale, local), squares, noise, conditionals)
    kernels.fill_noise(5, noise, conditionals)
    gumbels = conditionals.gumbel_odds - conditionals.log_odds
    assert np.abs(np.corrcoef(gumbels[:, :2048], gumbels[:, 2048:4096]) - np.eye(6)).max() < 0.1
    stays_out = (conditionals.gumbel_odds + rhs**2 * h / (2 * noise)).argmax(axis=0) == 0
    assert np.mean(stays_out == (rhs**2 < conditionals.cut)) > 0.999
    conditionals.rhs[:] = rhs
    assert kernels.log_evidence(conditionals, noise) == pytest.approx(logsumexp(odds, axis=0).sum(), rel=1e-5)
    kernels.add_expectations(conditionals, noise, sums)
    expected = [probabilities * rhs * h, probabilities * ((rhs * h) ** 2 + noise * h), probabilities[1:]]
    np.testing.assert_allclose(sums, [terms.sum(axis=0) for terms in expected], rtol=1e-4)
