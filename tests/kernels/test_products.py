import os
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bayesgen_cli.linalg.tiled_genotypes import TiledGenotypes
from bayesgen_kernels.jit import cpu_features
from tests.support import make_genotypes, random_counts

LD_TESTS = Path(__file__).parents[1] / "models" / "ld" / "test_build.py"


def tiled(counts, dosages):
    """The tiles, and the centred matrix that they stand for."""
    mean = np.nanmean(counts, axis=0)
    centred = np.rint(np.where(np.isnan(counts), mean.astype(np.float32), counts) * 127) / 127 - mean
    return TiledGenotypes(make_genotypes(counts, dosages), mean, 1), centred


@pytest.mark.parametrize("dosages", [False, True])
@pytest.mark.parametrize("n", [3, 5, 63, 65, 255, 256, 257, 4500])
def test_the_products_match_numpy(rng, n, dosages):
    counts = random_counts(rng, n, 91, missing=0.1)
    genotypes, centred = tiled(np.clip(counts + rng.normal(0, 0.2 * dosages, counts.shape), 0, 2), dosages)
    # Few rows of digits are decoded in registers, and many through memory.
    for count, digits in ((1, 1), (1, 2), (1, 3), (7, 1), (3, 2)):
        values = rng.normal(size=(count, n))
        products = genotypes.transposed_times(genotypes.in_slots(values), digits)
        np.testing.assert_allclose(products, values @ centred, atol=(0.1, 1e-3, 2e-5)[digits - 1] * np.sqrt(n))
        scale = rng.uniform(size=91)
        expected = (values @ centred * scale) @ centred.T
        products = genotypes.gram_times(genotypes.in_slots(values), scale, digits)[:, genotypes.slots]
        np.testing.assert_allclose(products, expected, atol=(0.15 if digits == 1 else 2e-3) * expected.std())

    effects = rng.normal(size=(7, 91)) * (rng.random((7, 91)) < np.array([[0, 0.1, 1, 1, 1, 1, 1]]).T)
    for passes, tolerance in ((1, 1e-2), (2, 2e-5)):
        for rows in (slice(0, 1), slice(1, 3), slice(None)):
            products = genotypes.times(effects[rows], passes)[:, genotypes.slots]
            np.testing.assert_allclose(products, effects[rows] @ centred.T, atol=tolerance)


def test_the_largest_sums_do_not_overflow():
    n = 100_000
    genotypes = TiledGenotypes(make_genotypes(np.full((n, 4), 2.0)), np.ones(4), 1)
    np.testing.assert_allclose(genotypes.transposed_times(genotypes.in_slots(np.ones((1, n)))), n, rtol=1e-5)


@pytest.mark.skipif(platform.machine() != "x86_64" or "avx2" not in cpu_features(), reason="needs an AVX2 CPU")
@pytest.mark.parametrize(
    ("name", "features"),
    [("haswell", "+avx2,+avx,+fma,+ssse3"), pytest.param("x86-64", "+sse2", marks=pytest.mark.slow)],
)
def test_narrower_cpus_get_the_same_products(name, features):
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        __file__,
        f"{LD_TESTS}::test_r_is_that_of_mean_imputed_counts",
    ]
    command += ["-k", "not narrower"]
    outcome = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout
