import numpy as np
import pytest
from scipy import stats

from bayesgen_kernels.association.byte_tables import sum_over_samples, sum_over_variants
from bayesgen_kernels.association.missing_calls import list_missing
from bayesgen_kernels.association.saddlepoint import correct_scores
from tests.support import pack_calls, random_counts


@pytest.mark.parametrize(("n", "columns"), [(3, 1), (130, 16), (531, 19)])
def test_products_and_gaps_match_dense_ones_whatever_the_padding_holds(rng, n, columns):
    counts = random_counts(rng, n, 37, missing=0.1)
    rows, filled = pack_calls(counts), np.nan_to_num(counts)
    rows[:, -1] |= 0x55 << 2 * (n % 4) & 0xFF
    left, right = rng.normal(size=(n, columns)), rng.normal(size=(37, columns))
    np.testing.assert_allclose(sum_over_samples(rows, left), filled.T @ left, atol=1e-11)
    np.testing.assert_allclose(sum_over_variants(rows, right, n), filled @ right, atol=1e-11)
    np.testing.assert_array_equal(
        list_missing(rows, False, np.isnan(counts).sum(axis=0))[1], np.isnan(counts.T).nonzero()[1]
    )


@pytest.mark.parametrize("cases", [2, 3, 5, 8])
def test_the_saddlepoint_gives_the_binomial_tail_of_a_rare_allele(cases):
    carriers, chance = 30, np.full(30_000, 0.01)
    adjusted = (np.arange(chance.size) < carriers) - carriers / chance.size
    variance, out = np.array([0.0099 * adjusted @ adjusted]), np.empty((1, 2))
    correct_scores(adjusted[None], chance, np.array([cases - 0.3]), variance, variance, out)
    mid_p = stats.binom.sf(cases, carriers, 0.01) + stats.binom.pmf(cases, carriers, 0.01) / 2
    assert out[0, 0] == pytest.approx(stats.norm.isf(mid_p), abs=0.17)
    assert out[0, 1] == pytest.approx(np.log((cases + 0.5) / (carriers - cases + 0.5) * 99), abs=0.05)
