"""LD score regression against the truth in simulations, and against ldsc's results on public data."""

import math

import numpy as np
import pytest

from bayesgen_cli.models.ldsc.correlation import CorrelatedStudy, correlations
from bayesgen_cli.models.ldsc.heritability import LdscSettings, heritability
from bayesgen_cli.models.verify.cases.ldsc.genome import TiledGenome
from bayesgen_cli.models.verify.cases.ldsc.regression import H2, INTERCEPT, Annotated, confounded_z, one_study
from benchmarks.ldsc_accuracy import plain
from tests.support import read_tsv


def test_the_default_is_free_of_the_bias_of_two_steps():
    genome = TiledGenome(3000, 10, n=60_000)
    two, one = (plain(genome, 60, 0.05, cut)[1, :, 0] - INTERCEPT for cut in (True, None))
    assert two.mean() > 4 * two.std() / math.sqrt(60) and abs(one.mean()) < 4 * one.std() / math.sqrt(60)


def test_a_partitioned_h2_keeps_the_large_chi_squares_that_ldsc_drops(rng):
    genome = TiledGenome(3000, 10, n=60_000)
    like = Annotated(genome).scored
    studies = [genome.scored(one_study(genome, 0.02, rng), like) for _ in range(40)]
    default, as_ldsc = (
        np.array(
            [heritability(study, LdscSettings(two_step=two_step)).tables["summary"][0, 1] - H2 for study in studies]
        )
        for two_step in (None, True)
    )
    error = default.std() / math.sqrt(40)
    assert abs(default.mean()) < 3.5 * error and as_ldsc.mean() < -H2 / 4


@pytest.mark.parametrize("partitioned", [False, True])
def test_a_major_locus_counts_for_h2_and_does_not_move_the_intercept(rng, partitioned):
    """Two thirds of an h2 of 0.15 is at one variant."""
    genome, found = TiledGenome(3000, 10, n=50_000), {None: [], math.inf: []}
    like = Annotated(genome).scored if partitioned else None
    for _ in range(60):
        effects = rng.normal(0, math.sqrt(0.05 / math.prod(genome.shape)), genome.shape)
        effects.flat[rng.integers(effects.size)] += math.sqrt(0.1)
        scored = genome.scored(confounded_z(genome, effects, genome.noise(genome.shape, rng)), like)
        for two_step, rows in found.items():
            rows.append(heritability(scored, LdscSettings(two_step=two_step)).tables["summary"]["estimate"][:2])
    default, plain_one_step = (np.array(rows) - [0.15, INTERCEPT] for rows in found.values())
    assert (np.abs(default.mean(axis=0)) < 3.5 * default.std(axis=0) / math.sqrt(60)).all()
    assert (default.std(axis=0) < plain_one_step.std(axis=0) / 2).all()


def test_wrong_signs_in_one_study_fail_its_correlation(rng):
    genome = TiledGenome(3000, 10, n=5000)
    first, second = (one_study(genome, 1, rng) for _ in range(2))

    def fit(wrong):
        z = second * np.where(rng.random(second.shape) < wrong, -1, 1)
        return correlations(
            [CorrelatedStudy(genome.scored(first, name="a")), CorrelatedStudy(genome.scored(z, name="b"))]
        )

    assert not fit(0).failures and not fit(0.01).failures
    assert "a with b: the studies disagree on the signs" in (result := fit(0.25)).failures[0]
    assert "signs" in result.tables["pairs"]["note"][0] and not result.warnings


def estimates(outcome):
    return np.array(read_tsv(outcome.stdout).select("estimate", "sd").rows(), float)


@pytest.mark.parametrize("trait", ["breast_cancer", "height_chr22"])
def test_h2_agrees_with_ldsc_on_real_data(bayesgen, shared, trait):
    folder = shared / "ldsc-real"
    scores = ["--ref-ld-chr", folder / "eur_w_ld_chr", "--w-ld-chr", folder / "eur_w_ld_chr"]
    for row in read_tsv(folder / "expected-h2.tsv").filter(trait=trait).iter_rows(named=True):
        options = ["--two-step", *row["options"].removeprefix("default").split()]
        outcome = bayesgen("ldsc", "h2", "--h2", folder / f"{trait}.sumstats.gz", *scores, *options)
        found = estimates(outcome)
        expected = [row[name] for name in ("h2", "h2_se", "intercept", "intercept_se", "mean_chi2", "lambda_gc")]
        np.testing.assert_allclose([*found[:2].ravel(), *found[3:5, 0]], np.array(expected, float), rtol=2e-6)
        assert ("covers only chromosome 22" in outcome.stderr) == trait.endswith("22")


def test_rg_agrees_with_ldsc_on_real_data(bayesgen, shared):
    folder = shared / "ldsc-real"
    traits = ["height", "bmd", "t2d", "bmd_predicted", "t2d_predicted"]
    files = ",".join(f"{folder}/{trait}_chr22.sumstats.gz" for trait in traits)
    scores = ["--ref-ld-chr", folder / "eur_w_ld_chr", "--w-ld-chr", folder / "eur_w_ld_chr"]
    pairs = read_tsv(bayesgen("ldsc", "rg", "--rg", files, *scores, "--two-step").stdout).rename({"se": "rg_se"})
    expected = read_tsv(folder / "expected-rg.tsv")
    found = expected[:, :2].join(pairs, ["trait1", "trait2"], maintain_order="left").select(expected.columns)
    np.testing.assert_allclose(found[:, 2:], expected[:, 2:], rtol=1e-5)


def test_h2_agrees_with_ldsc_on_its_own_simulations(bayesgen, shared):
    folder = shared / "ldsc-fixtures"
    for study, scores, *expected in read_tsv(folder / "expected-h2.tsv")[:, :6].iter_rows():
        option = "--ref-ld-chr" if study % 2 else "--ref-ld"
        files = ["--h2", folder / f"simulated/{study}.sumstats", option, folder / "simulated" / scores]
        outcome = bayesgen("ldsc", "h2", *files, "--w-ld", folder / "simulated/w", "--two-step", "--chisq-max", 99999)
        np.testing.assert_allclose(estimates(outcome)[:2].ravel(), expected, rtol=1e-5)
