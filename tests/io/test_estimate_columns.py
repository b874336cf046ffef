"""Columns of effects and p-values that are not what their names say."""

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.weights import GENOTYPE_WEIGHTS
from bayesgen_cli.io.sumstats import SumStatsSettings, read_sumstats
from bayesgen_cli.io.weights import read_weights


def save(folder, **columns):
    size = len(next(iter(columns.values())))
    labels = {"variant": [f"rs{j}" for j in range(size)], "effect_allele": "A", "other_allele": "G", "n": 1000}
    pl.DataFrame(labels | columns).write_csv(folder / "t.csv")
    return folder / "t.csv"


@pytest.mark.parametrize(("code", "copies"), [(-9, 20), (-999, 1), (99, 3)])
@pytest.mark.parametrize("read", [read_sumstats, read_weights])
def test_a_missing_code_is_not_an_effect(tmp_path, rng, read, code, copies):
    beta = np.append(rng.normal(0, 0.1, 300), [code] * copies)
    with pytest.raises(InputError, match=f"{code} in column 'beta' looks like a code"):
        read(save(tmp_path, beta=beta, se=0.1))


def test_a_z_of_minus_nine_among_its_like_is_a_result(tmp_path, rng):
    z = rng.normal(0, 6, 10_000).round(1)
    assert (z == -9).sum() >= 5
    np.testing.assert_array_equal(read_sumstats(save(tmp_path, z=z)).table["z"], z)


def test_plain_p_values_are_not_taken_for_their_logarithms(tmp_path, rng):
    path = save(tmp_path, beta=rng.normal(size=300), LOG10P=np.full(300, 0.05))
    with pytest.raises(InputError, match="--column p=LOG10P"):
        read_sumstats(path)
    z = read_sumstats(path, SumStatsSettings(columns={"p": "LOG10P"})).table["z"]
    np.testing.assert_allclose(z.abs(), 1.96, atol=1e-3)


@pytest.mark.parametrize("ratios", [[1.2, 1.1, 0.9, 1.35, 1.08], [3.2, 1.4, 2.5, 1.3, 1.2, 2.2, 1.15, 1.6, 1.7, 4.1]])
def test_ratios_are_logged_or_queried_and_positive_effects_are_not(tmp_path, ratios):
    with pytest.raises(InputError, match="odds_ratio=beta"):
        read_weights(save(tmp_path, beta=ratios))
    np.testing.assert_allclose(read_weights(save(tmp_path, HR=ratios)).table[GENOTYPE_WEIGHTS[1]], np.log(ratios))
    effects = np.abs(np.log(ratios))
    np.testing.assert_allclose(read_weights(save(tmp_path, beta=effects)).table[GENOTYPE_WEIGHTS[1]], effects)
