import numpy as np
import pytest

from bayesgen_cli.linalg.genotype_block import GenotypeBlock
from bayesgen_cli.linalg.rounded_vectors import RoundedVectors
from tests.support import make_genotypes, random_counts


@pytest.mark.parametrize("dosages", [False, True])
@pytest.mark.parametrize("n", [5, 257, 9001])
def test_products_are_those_of_the_unpacked_genotypes(rng, n, dosages):
    counts = random_counts(rng, n, 11)
    if dosages:
        counts = np.rint(np.clip(counts + rng.normal(0, 0.2, counts.shape), 0, 2) * 127) / 127
    counts[2:, 3:][rng.random((n - 2, 8)) < 0.05] = np.nan
    kept = np.flatnonzero(np.r_[True, True, rng.random(n - 2) < 0.9])
    block = GenotypeBlock(make_genotypes(counts, dosages).take_samples(kept), np.arange(11))
    centred = np.nan_to_num(counts[kept] - np.nanmean(counts[kept], axis=0)).T
    vectors = rng.normal(size=(kept.size, 7)) * 10.0 ** np.arange(-3, 4)
    rounded, scale = RoundedVectors(vectors, dosages), np.linalg.norm(vectors, axis=0)
    np.testing.assert_allclose(rounded.centred(block) / scale, centred @ vectors / scale, atol=1e-5)
    np.testing.assert_allclose(rounded.centred_squares(block) / scale, centred**2 @ vectors / scale, atol=1e-5)
