"""The tests of packed genotypes against their twin, which unpacks every sample."""

import numpy as np
import pytest

from bayesgen_cli.linalg.genotype_block import GenotypeBlock
from bayesgen_cli.linalg.logistic import expit
from bayesgen_cli.lmm.glm import fit_null, residualise
from bayesgen_cli.lmm.packed_scores import PackedScoreTests
from bayesgen_cli.lmm.score_test import LowRankWhitener, ScoreModel
from tests.support import make_genotypes


def study(rng, dosages, n=4000, m=400):
    """Alleles from common to very rare, half of which belong to a small population with a risk of its own."""
    population = rng.random(n) < 0.05
    frequency = np.geomspace(0.002, 0.5, m) * np.where(np.arange(m) % 2, 1, np.where(population[:, None], 1.9, 0.01))
    counts = rng.binomial(2, frequency, (n, m)).astype(float)
    if dosages:
        counts += (rng.random((n, m)) < 0.2) * rng.random((n, m)) ** 3 * (counts.mean(axis=0) - counts)
    counts[rng.random((n, m)) < 0.01] = np.nan
    design = np.column_stack([np.ones(n), population, rng.normal(size=n)])
    return GenotypeBlock(make_genotypes(counts, dosages), np.arange(m)), design


@pytest.mark.parametrize("dosages", [False, True])
@pytest.mark.parametrize("binary", [False, True])
def test_packed_tests_are_the_unpacked_ones(rng, dosages, binary):
    block, design = study(rng, dosages)
    n, models = len(design), []
    for intercept in (-4.5, -1):
        liability = design @ [intercept, 1, 1] + np.nan_to_num(block.centred()[::7]).sum(axis=0) / 3
        y = (rng.random(n) < expit(liability)).astype(float) if binary else liability + rng.normal(size=n)
        fit = fit_null(y, design, binary, None if binary or intercept < -1 else rng.uniform(0.2, 3, n), "y")
        axes = np.linalg.qr(residualise(fit.basis, rng.normal(size=(n, 2))))[0]
        models.append(ScoreModel(fit, fit.residuals, LowRankWhitener(axes, np.array([0.1, 0.4]), 0.9)))
    packed = PackedScoreTests(models, dosages)(block)
    for model, (beta, se, z) in zip(models, packed, strict=True):
        expected = model.test(block.centred())
        assert np.nanmax(np.abs(expected[2])) > 3
        # The saddlepoint pools samples of like risk, and all else is only rounded.
        tolerance = 0.01 if binary else 1e-4
        np.testing.assert_allclose(z, expected[2], atol=tolerance)
        np.testing.assert_allclose(se, expected[1], rtol=3 * tolerance)
        np.testing.assert_allclose(beta / se, z)
