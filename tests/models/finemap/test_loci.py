from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.data.ld import PANEL_SCHEMA, panel_of_blocks
from bayesgen_cli.data.ld_matrix import LDMatrix
from bayesgen_cli.data.result import Methods
from bayesgen_cli.inference.checkpoint import Checkpoint
from bayesgen_cli.models.finemap.api import finemap
from bayesgen_cli.models.finemap.method import LocusFit, Method
from bayesgen_cli.models.finemap.regions import genome_coordinates, lead_variants, significant_regions
from bayesgen_cli.models.finemap.sets import smallest_set
from bayesgen_cli.models.finemap.settings import FinemapSettings
from bayesgen_cli.models.finemap.study import study_of_sumstats
from bayesgen_cli.models.finemap.susie import Susie
from bayesgen_cli.models.ld.completion import completed_matrix
from bayesgen_cli.models.verify.cases.finemap.loci import labels, regress, sumstats
from tests.finemap_support import example

FLANK = FinemapSettings(flank_kb=1)


def genome(hits):
    table = pl.concat(labels(100).with_columns(chrom=pl.lit(name)) for name in ("chr10", "chr2"))
    z = np.zeros(200)
    z[list(hits)] = list(hits.values())
    return table.with_columns(z=z, variant=pl.format("{}_{}", "chrom", "variant"))


def test_loci_are_merged_where_they_overlap_whatever_the_order_of_rows():
    table = genome({2: 6, 20: -9, 60: 5.4, 99: 7, 100: 8}).sample(fraction=1, shuffle=True, seed=1)
    found = significant_regions(table, genome_coordinates(table), FLANK, np.inf, False)
    assert [region.name for region in found] == ["chr2:1-1100", "chr10:1-3100", "chr10:9000-11000"]
    assert table["pos"][found[1].rows].to_list() == list(range(100, 3101, 100))


def test_a_locus_that_is_too_large_is_cut_in_its_widest_gap():
    table = genome({20: 6, 25: 6, 43: 6})
    found = significant_regions(table, genome_coordinates(table), FLANK, 30, False)
    assert [(region.name, region.cut) for region in found] == [("chr10:1100-3500", True), ("chr10:3501-5400", True)]


def test_lead_variants_are_the_strongest_within_the_flank():
    leads = lead_variants(genome({20: 6, 25: -8, 40: 7, 99: 6, 100: 9}), FLANK)
    assert sorted(leads["z"]) == [-8, 6, 7, 9]


def test_a_set_is_the_smallest_and_keeps_ties_together():
    assert smallest_set(np.array([0.03, 0.9, 0.06, 0.01]), 0.95).tolist() == [1, 2]
    assert smallest_set(np.array([0.03, 0.93, 0.03, 0.01]), 0.95).tolist() == [1, 0, 2]


@pytest.mark.parametrize("step", [1, 3])
def test_pairs_beyond_the_window_follow_from_those_between(step):
    r = (-0.97) ** np.abs(np.subtract.outer(np.arange(200), np.arange(200)))
    whole = panel_of_blocks(labels(200).with_columns(cm=0.0, freq=0.3).cast(PANEL_SCHEMA), 100, [200], lambda _: r)
    panel = replace(whole, window_ends=np.minimum(np.arange(200) + 41, 200), block_bounds=np.arange(201))
    index = np.arange(0, 200, step)
    found, known = completed_matrix(panel, index)
    assert np.abs(panel.matrix(index) - r[::step, ::step]).max() > 0.25
    assert found == pytest.approx(r[::step, ::step], abs=0.01)
    assert known == pytest.approx(np.mean((panel.matrix(index) != 0)[np.triu_indices(index.size, 1)]))
    assert completed_matrix(whole, index)[1] == 1


def test_a_store_with_weak_pairs_set_to_0_is_completed_sanely_and_never_taken_as_exact(rng):
    data = example(rng, {60: 0.5}, m=300, stickiness=0.95)
    r = data.r * (np.abs(data.r) > 0.12)
    variants = labels(300).with_columns(cm=0.0, freq=data.stats["freq"]).cast(PANEL_SCHEMA)
    whole = panel_of_blocks(variants, 1500, [300], lambda _: r)
    panel = replace(whole, window_ends=np.minimum(np.arange(300) + 121, 300), block_bounds=np.arange(301))
    assert np.abs(completed_matrix(panel, np.arange(300))[0] - data.r).max() < 0.25
    study = study_of_sumstats(regress(data.counts, data.y), whole, in_sample=True)
    result = finemap(study, Susie())
    assert result.tables["loci"]["ld"].to_list() == ["outside"] and result.tables["sets"]["lead"].to_list() == ["v60"]


@dataclass(frozen=True)
class Counting(Method):
    name, samples, fitted = "counting", True, []

    def fit(self, locus, job):
        self.fitted.append(locus.name)
        draws = {"x": np.tile(np.arange(float(locus.z.size)), (2, 1))}
        return LocusFit({"beta": locus.beta}, draws=draws, warnings=("a note.",))

    def describe(self, job):
        return Methods()


def test_a_samplers_finished_loci_are_resumed_and_its_draws_have_one_length(rng, tmp_path):
    study, regions = study_of_sumstats(sumstats(rng.normal(size=30), np.ones(30), 100)), ["1:1-1000", "1:1001-3000"]
    first, again = (
        finemap(study, Counting(), regions, checkpoint=Checkpoint(tmp_path / "saved.h5", resume, 0))
        for resume in (False, True)
    )
    assert Counting.fitted == regions
    assert all(again.tables[name].equals(table) for name, table in first.tables.items())
    assert again.warnings == first.warnings == tuple(f"{region}: a note." for region in regions)
    assert again.draws["1:1001-3000 x"].tolist() == [list(range(0, 20, 2))] * 2


def test_the_number_of_effects_grows_while_all_are_used_unless_it_is_given(rng):
    z = np.concatenate([np.linspace(8, 32, 25), rng.normal(size=75)])
    ld = LDMatrix(labels(100), np.eye(100), 10**5)
    study = study_of_sumstats(sumstats(z, np.full(100, 0.01), 10**5), ld, in_sample=True)
    grown, fixed = (finemap(study, Susie(max_effects)) for max_effects in (None, 10))
    assert grown.tables["sets"].height == 25 and not grown.warnings
    assert fixed.tables["sets"].height == 10 and "all 10 effects are used" in fixed.warnings[0]
