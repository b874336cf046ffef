from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.models.gwas.api import gwas
from bayesgen_cli.models.gwas.settings import Settings
from tests.gwas_support import estimates, heritable, make_trait, on_chromosomes, structured_counts

COPY = "repeats another's genotypes, trait and covariates"


@pytest.fixture
def doubled(rng):
    """The last 15 samples are the first 15 typed again, with gaps of their own."""
    counts = structured_counts(rng, 150, 800)
    y, counts = heritable(rng, counts), np.vstack([counts, counts[:15]])
    counts[rng.random(counts.shape) < 0.01] = np.nan
    return on_chromosomes(counts, 4), np.append(y, y[:15])


@pytest.mark.parametrize("solver", ["exact", "iterative"])
def test_samples_entered_twice_count_once_in_any_order(doubled, solver):
    (genotypes, y), scan = doubled, partial(gwas, settings=Settings(solver=solver))
    result = scan(genotypes, make_trait(y))
    lost = genotypes.samples["iid"].is_in(result.dropped.filter(reason=COPY)["id"].implode()).to_numpy()
    assert (lost[:15] ^ lost[150:]).all() and lost.sum() == 15
    assert result.tables["assoc"].equals(scan(genotypes, make_trait(np.where(lost, np.nan, y))).tables["assoc"])
    turned = scan(genotypes.take_samples(np.arange(165)[::-1].copy()), make_trait(y[::-1]))
    assert set(turned.dropped["id"]) == set(result.dropped["id"])


def test_twins_with_their_own_values_stay(doubled, rng):
    genotypes, y = doubled
    result = gwas(genotypes, [make_trait(y), make_trait(y + rng.normal(size=y.size), name="own")])
    assert set(result.dropped["reason"]) == {f"{COPY}, for y"}
    assert dict(result.tables["assoc"].group_by("trait").agg(pl.col("n").max()).rows()) == {"y": 150, "own": 165}


def test_the_iterative_solver_takes_four_samples(rng):
    genotypes, trait = on_chromosomes(structured_counts(rng, 4, 200), 2), make_trait(rng.normal(size=4))
    assert np.isfinite(estimates(gwas(genotypes, trait, Settings(solver="iterative", min_carriers=1)))["lambda_gc"])


@pytest.mark.parametrize(("spacing", "doubted"), [(1000, True), (100_000, False), (1, False)])
def test_a_kinship_from_one_locus_is_doubted(rng, spacing, doubted):
    """Positions that only number the markers say nothing."""
    genotypes = on_chromosomes(structured_counts(rng, 60, 600), 1)
    genotypes = replace(genotypes, variants=genotypes.variants.with_columns(pos=spacing * np.arange(1, 601)))
    assert ("one region" in " ".join(gwas(genotypes, make_trait(rng.normal(size=60))).warnings)) == doubted


def test_identical_twins_are_named_without_a_matrix(rng, caplog):
    counts = structured_counts(rng, 150, 800)
    counts[140] = counts[3]
    gwas(on_chromosomes(counts, 4), make_trait(rng.normal(size=150)), Settings(solver="iterative"))
    assert "'s140'" in caplog.text and "'s3'" in caplog.text
