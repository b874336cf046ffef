"""Smaller runs of the simulations in the manual, and real data with a small panel."""

from dataclasses import replace

import numpy as np
import pytest

from bayesgen_cli.io.genotypes import read_genotypes
from bayesgen_cli.io.sumstats import read_sumstats
from bayesgen_cli.models.ld.build import ld_from_genotypes
from bayesgen_cli.models.ldsc.hdl import hdl_h2, hdl_rg
from bayesgen_cli.models.ldsc.heritability import heritability
from bayesgen_cli.models.ldsc.scored import match_study, with_panel
from bayesgen_cli.models.verify.cases.ldsc.cohort import GwasCohort, as_sumstats
from benchmarks import hdl_accuracy, hdl_local_accuracy, ldak_accuracy
from tests.hdl_support import estimate
from tests.support import assert_calibrated


@pytest.fixture(scope="module")
def cohort():
    return GwasCohort(5000, 5000)


@pytest.fixture(scope="module")
def simulated(cohort):
    rng = np.random.default_rng(1)
    scans = cohort.pairs(150, 0.3, 0.5, 1.0, rng)
    return scans, dict(hdl_accuracy.scenarios(cohort, scans, rng))


def check(truth, rows):
    assert_calibrated(truth, *rows.T[:3])


@pytest.mark.parametrize("scenario", ["In-sample", "External, uneven N"])
def test_hdl_is_calibrated(simulated, scenario):
    found = np.concatenate(list(map(hdl_accuracy.ours, simulated[1][scenario])))
    h2, rg = hdl_accuracy.truths(simulated[0])
    check(h2, found[:, 0])
    check(rg, found[:, 1])


def test_hdl_has_a_smaller_variance_than_ldsc(simulated):
    [batch], rg = simulated[1]["In-sample"], hdl_accuracy.truths(simulated[0])[1]
    assert np.var(hdl_accuracy.ours(batch)[:, 1, 0] - rg) < 0.6 * np.var(hdl_accuracy.ldsc_rg(batch) - rg)


def test_local_intervals_cover(cohort, simulated):
    found = hdl_local_accuracy.ours(simulated[1]["In-sample"][0], 3)
    check(0.3 * np.diff(cohort.in_sample_panel.block_bounds)[3] / cohort.m, found[:, 0])
    check(0.5, found[np.isfinite(found[:, 1, 0]), 1])


def test_ldak_is_calibrated(cohort, rng):
    found = ldak_accuracy.estimates(
        cohort.in_sample_panel, cohort.by_frequency(100, ldak_accuracy.H2, ldak_accuracy.ALPHA, rng).z, cohort.n
    )
    check(ldak_accuracy.H2, found[:, 0])


def test_ldsc_covers_by_default_on_a_small_panel(cohort, rng):
    panel, scans = cohort.in_sample_panel, cohort.pairs(100, 0.1, 0, 0.2, rng)
    [scored] = with_panel([match_study(as_sumstats(panel, scans.z[:, 0], cohort.n), panel.variants, "")], panel)

    def interval(z):
        study = replace(scored.study, stats=as_sumstats(panel, z, cohort.n))
        return heritability(replace(scored, study=study)).tables["summary"].select("estimate", "lower", "upper").row(0)

    check(0.1, np.array(list(map(interval, scans.z.T))))


def test_hdl_does_not_credit_rare_variants_with_common_ones_effects(rng):
    cohort = GwasCohort(3000, 6000, maf=0.005)
    freq = cohort.in_sample_panel.variants["freq"].to_numpy()
    effects = rng.standard_normal((cohort.m, 4)) * np.sqrt(freq * (1 - freq))[:, None]
    effects *= np.sqrt(0.5 / np.square(effects).sum(axis=0))
    z = cohort.scan(effects, rng.standard_normal((cohort.n, 4)) * 0.5**0.5).z
    found = [
        estimate(hdl_h2(as_sumstats(cohort.in_sample_panel, one, cohort.n), cohort.in_sample_panel), "h2")
        for one in z.T
    ]
    assert np.mean(found) == pytest.approx(np.square(effects[np.abs(freq - 0.5) < 0.45]).sum() / 4, abs=0.1)


def test_a_panel_of_378_serves_a_biobank(shared):
    panel = ld_from_genotypes(read_genotypes([shared / "height-chr22/1000G_eur_chr22"]), blocks="auto")
    height = hdl_h2(read_sumstats(shared / "height-chr22/ukb_height_chr22.fastGWA.gz"), panel)
    assert (list(height.record["ld_sample"].values()), height.failures) == (["other"], ())
    assert abs(estimate(height, "nugget")) < 0.08
    # ldsc's 0.344 (0.048) is for 1,173,569 variants.
    h2, sd = height.tables["summary"].filter(parameter="h2").select("estimate", "sd").row(0)
    assert h2 == pytest.approx(0.344 * panel.n_variants / 1_173_569, abs=sd) and sd < h2 / 5
    names = ("t2d", "t2d_predicted")
    pairs = hdl_rg([read_sumstats(shared / f"ldsc-real/{name}_chr22.sumstats.gz") for name in names], panel)
    assert pairs.tables["pairs"]["rg"][0] == pytest.approx(0.708, abs=0.163)
