"""The likelihood of a few large effects with an external panel, whose terms must all be local."""

import numpy as np
import pytest

from bayesgen_cli.models.ld.local_mismatch import LocalModel, allow_for_local_mismatch
from tests.ld_support import linked_counts, plain_r

PANEL, VARIANTS, CAUSAL = 400, 600, 450


@pytest.fixture(scope="module")
def locus():
    rng = np.random.default_rng(5)
    counts = linked_counts(rng, 4000 + PANEL, VARIANTS, stickiness=0.93)
    r = plain_r(counts[PANEL:])
    noise = np.linalg.cholesky(r + 1e-9 * np.eye(VARIANTS)) @ rng.normal(size=VARIANTS)
    return plain_r(counts[:PANEL]), 20 * r[CAUSAL] + noise


def test_the_error_is_that_of_the_signal_and_stays_near_it(locus):
    r, z = locus
    model = LocalModel.of(r, z, np.full(VARIANTS, 1e6), PANEL, 0.01, None)
    for sampling in model.sampling:
        assert np.median(sampling[CAUSAL - 5 : CAUSAL + 5]) == pytest.approx(1 + z[CAUSAL] ** 2 / PANEL, rel=0.3)
        assert sampling[:200].max() < 1.01


def test_noise_is_found_where_it_is(locus, rng):
    r, z = locus
    noisy = z + rng.normal(size=VARIANTS) * (np.arange(VARIANTS) < 200)
    noise = LocalModel.of(r, noisy, np.full(VARIANTS, 1e6), PANEL, 0.01, None).noise
    assert 0.6 < noise[100] < 1.5 and noise[CAUSAL] < 0.05


def test_distant_signal_noise_and_samples_leave_the_likelihood_alone(locus, rng):
    r, z = locus
    far = np.arange(VARIANTS) < 150
    n = np.where(far, 4e6, 1e6)
    marginal = (z + far * (30 * r[50] + rng.normal(size=VARIANTS))) / np.sqrt(n)
    whole = allow_for_local_mismatch(r, marginal, n, PANEL, 0.01)
    part = allow_for_local_mismatch(r[200:, 200:], marginal[200:], n[200:], PANEL, 0.01)
    near = slice(CAUSAL - 30 - VARIANTS, CAUSAL + 30 - VARIANTS)
    in_whole, in_part = ((each.n * each.products**2 / each.gram.diagonal())[near] for each in (whole, part))
    assert in_whole == pytest.approx(in_part, rel=0.01, abs=0.05)
