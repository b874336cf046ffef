import numpy as np
import pytest

from bayesgen_cli.models.ld.z_check import check_z
from benchmarks.z_check import ARCHITECTURES, tally


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_with_a_small_outside_panel_right_z_stay_and_wrong_ones_go(architecture):
    counts = tally(400, architecture, loci=4)
    assert counts["right, dropped"] <= 3e-4 * counts["right"]
    assert counts["causal, dropped"] <= 0.01 * counts["causal"]
    assert counts["wrong and large, dropped"] >= 0.4 * counts["wrong and large"] > 0
    assert counts["beside, dropped"] <= 3e-3 * counts["beside"]


def alike(size, r):
    return np.where(np.eye(size), 1.0, r)


def test_the_prediction_is_the_conditional_mean(rng):
    r = np.corrcoef(rng.normal(size=(6, 12)))
    z, precision = rng.normal(size=6) / 10, np.linalg.inv(r + 0.01 * np.eye(6))
    expected = pytest.approx(z - precision @ z / np.diag(precision), abs=1e-4)
    assert check_z(z, r, 1e12).expected == expected and check_z(z, r, 12, in_sample=True).expected == expected


@pytest.mark.parametrize(
    ("z", "r", "outliers"),
    [([6, 6, -6, 6], 0.98, [2]), ([6, -6], 0.98, [0, 1]), ([40], 0, []), ([40, 0], 0, []), ([60, 48, 48], 0.8, [])],
)
def test_who_is_blamed(z, r, outliers):
    assert np.flatnonzero(check_z(np.array(z, float), alike(len(z), r), 500).outlier).tolist() == outliers


def test_a_variant_from_part_of_the_sample_has_a_smaller_z():
    z, r = np.array([12, 12, 12, 6.0]), alike(4, 0.99)
    assert check_z(z, r, 500).outlier[3]
    assert not check_z(z, r, 500, n=np.array([4e4, 4e4, 4e4, 1e4])).outlier.any()


def test_swapping_alleles_changes_only_signs(rng):
    r = np.corrcoef(rng.normal(size=(60, 300)).cumsum(axis=0))
    z, signs = rng.multivariate_normal(np.zeros(60), r) + 8 * (np.arange(60) == 40), rng.choice([-1, 1], 60)
    plain, swapped = check_z(z, r, 300), check_z(z * signs, r * np.outer(signs, signs), 300)
    assert np.flatnonzero(plain.outlier).tolist() == [40]
    assert swapped.score == pytest.approx(plain.score * signs)


def chain(size):
    return 0.97 ** np.abs(np.subtract.outer(np.arange(size), np.arange(size)))


def test_variants_that_each_lack_different_samples_stay(rng):
    r, n = chain(400), rng.uniform(0.7, 1, 400)
    z = np.sqrt(n) * (15 * r[200] + np.linalg.cholesky(r) @ rng.normal(size=400) + rng.normal(0, np.sqrt(1 / n - 1)))
    assert not check_z(z, r, 5000, n=1e5 * n).outlier.any()


def test_rows_that_changed_places_are_found_across_pieces(rng):
    r = chain(700)
    r[650], r[:, 650], r[650, 650] = 0, 0, 1
    z = 12 * r[100] + np.linalg.cholesky(r) @ rng.normal(size=700)
    assert not check_z(z, r, 500, rows_may_be_swapped=True).outlier.any()
    z[[101, 650]] = z[[650, 101]]
    assert np.flatnonzero(check_z(z, r, 500, rows_may_be_swapped=True).outlier).tolist() == [101, 650]
