"""Samples entered twice are analysed once. Replicates of lines and clones stay."""

from functools import partial

import numpy as np
import pytest

from bayesgen_cli.data.kinship import Kinship
from bayesgen_cli.io.genotypes import read_genotypes
from bayesgen_cli.io.traits import read_trait
from bayesgen_cli.lmm.duplicates.records import REASON, without_duplicates
from bayesgen_cli.lmm.duplicates.search import find_duplicates
from bayesgen_cli.models.gwas.api import gwas
from bayesgen_cli.models.gwas.settings import Settings
from bayesgen_cli.models.polygenic.api import cross_validate, polygenic
from bayesgen_cli.models.polygenic.settings import Settings as FitSettings
from tests.gwas_support import centred, estimates, kinship_of, make_trait, on_chromosomes
from tests.support import make_genotypes


def cohort(rng, n=600, m=2000, inbred=False, h2=0.11):
    counts = rng.binomial(2 - inbred, rng.uniform(0.05, 0.5, m), (n, m)) * (1.0 + inbred)
    genetic = centred(counts) @ rng.normal(size=m)
    genetic *= h2**0.5 / genetic.std()
    return counts, genetic, genetic + rng.normal(0, (1 - h2) ** 0.5, n)


def retyped(rng, counts, rows, error=0.003, missing=0.01):
    """The samples, and then those `rows` again. A wrong call is another sample's."""
    copies = np.where(rng.random(counts[rows].shape) < 2 * error, rng.permutation(counts)[rows], counts[rows])
    counts = np.vstack([counts, copies])
    return np.where(rng.random(counts.shape) < missing, np.nan, counts)


def lost_by(result):
    return result.dropped.filter(reason=REASON)["id"]


@pytest.mark.parametrize(("n", "error", "missing", "dosages"), [(300, 0.02, 0.05, True), (30_000, 0.01, 0.02, False)])
def test_every_pair_is_found_despite_errors_and_gaps_and_no_sibs_are(rng, n, error, missing, dosages):
    parents = rng.random((n // 2, 1, 2, 2, 600), np.float32) < rng.uniform(0.1, 0.5, 600)
    passed = rng.random((n // 2, 2, 2, 600), np.float32) < 0.5
    counts = np.where(passed, parents[:, :, :, 0], parents[:, :, :, 1]).sum(axis=2).reshape(n, 600)
    found = find_duplicates(make_genotypes(retyped(rng, counts, np.arange(50), error, missing), dosages))
    assert np.array_equal(found.group[:50], found.group[n:]) and np.unique(found.group).size == n
    assert found.identifies_individuals


@pytest.mark.parametrize("noise", [0, 0.4])
def test_h2_is_that_of_the_samples_entered_once(rng, noise):
    counts, _, y = cohort(rng)
    genotypes, y = make_genotypes(retyped(rng, counts, np.arange(48))), np.append(y, y[:48] + rng.normal(0, noise, 48))
    fit = partial(polygenic, model="blup")
    result = fit(genotypes, make_trait(y))
    assert lost_by(result).len() == 48 and result.tables["predictions"]["predicted"].count() == 648
    once = estimates(fit(make_genotypes(counts), make_trait(y[:600])))["h2"]
    assert estimates(result)["h2"] == pytest.approx(once, abs=0.04)
    assert estimates(fit(genotypes, make_trait(y), settings=FitSettings(duplicates="keep")))["h2"] > once + 0.3


def test_a_duplicate_does_not_leak_into_cross_validation(rng):
    counts, _, y = cohort(rng, 200, 600, h2=0.01)
    genotypes, trait = make_genotypes(retyped(rng, counts, np.arange(200))), make_trait(np.tile(y, 2))
    tables = cross_validate(genotypes, trait, ["blup"], 4, refit=False).tables
    assert tables["cv"]["n"].sum() == 200 and tables["accuracy"]["pooled_r"][0] < 0.2


@pytest.mark.parametrize("settings", [Settings(), Settings(solver="iterative"), Settings("linear")])
def test_a_scan_counts_them_once_in_any_order(rng, settings, caplog):
    counts, _, y = cohort(rng, 150, 800)
    genotypes, y = on_chromosomes(retyped(rng, counts, np.arange(15)), 4), np.append(y, y[:15])
    with caplog.at_level("INFO", "bayesgen"):
        result = gwas(genotypes, make_trait(y), settings)
    lost = genotypes.samples["iid"].is_in(lost_by(result).implode()).to_numpy()
    assert (lost[:15] ^ lost[150:]).all() and lost.sum() == 15 and "'s150' = 's0'" in caplog.text
    without = gwas(genotypes, make_trait(np.where(lost, np.nan, y)), settings)
    assert result.tables["assoc"].equals(without.tables["assoc"])
    turned = gwas(genotypes.take_samples(np.arange(165)[::-1].copy()), make_trait(y[::-1]), settings)
    assert set(lost_by(turned)) == set(lost_by(result))


def test_a_supplied_kinship_shows_them_when_the_genotypes_cannot(rng):
    counts, _, y = cohort(rng, 150, 800)
    counts, y = retyped(rng, counts, np.arange(15)), np.append(y, y[:15])
    result = gwas(make_genotypes(counts[:, :20]), make_trait(y), kinship=Kinship(kinship_of(counts), np.arange(165)))
    assert lost_by(result).len() == 15


@pytest.mark.parametrize("solver", ["exact", "iterative"])
@pytest.mark.parametrize(("choice", "n_analysed"), [("auto", 200), ("keep", 208)])
def test_they_take_no_principal_component(rng, solver, choice, n_analysed):
    """Their traits and covariates differ. A component that is theirs would have half its variance in a few pairs."""
    genotypes = on_chromosomes(retyped(rng, cohort(rng, 200, 6000)[0], np.arange(8)), 2)
    trait = make_trait(rng.normal(size=208), rng.normal(size=208))
    result = gwas(genotypes, trait, Settings("linear", solver=solver, pcs=10, duplicates=choice))
    components = result.tables["components"]
    doubled = components["iid"].is_in([f"s{k}" for k in (*range(8), *range(200, 208))])
    assert components.height == n_analysed
    assert np.mean(components.filter(doubled).drop("fid", "iid").to_numpy() ** 2) < 2


@pytest.mark.parametrize(
    ("inbred", "rows", "copied"),
    [(True, np.arange(30), 0), (True, np.arange(60), 20), (False, np.arange(200), 0), (False, np.arange(60) % 4, 0)],
    ids=["lines", "lines, some entered twice", "clones", "checks"],
)
def test_replicates_stay_unless_their_records_are_copies(rng, inbred, rows, copied):
    counts, genetic, y = cohort(rng, 200, 800, inbred, h2=0.7)
    genotypes, again = make_genotypes(retyped(rng, counts, rows)), genetic[rows] + rng.normal(0, 0.55, rows.size)
    trait = make_trait(np.concatenate([y, y[:copied], again[copied:]]))
    select = partial(without_duplicates, trait, find_duplicates(genotypes), genotypes.samples["iid"])
    assert [select(choice).analysed.size for choice in ("auto", "drop")] == [200 + rows.size - copied, 200]


@pytest.mark.parametrize(
    ("files", "name", "n_duplicates"),
    [("wheat/wheat", "yield1", 22), ("arabidopsis-96/arabidopsis", "flowering_ld", 6), ("mice/mice", "albino", 7)],
)
def test_real_panels_keep_their_samples(shared, files, name, n_duplicates):
    genotypes = read_genotypes(shared / files)
    trait, found = read_trait(genotypes, (shared / files).with_name("pheno.tsv"), name), find_duplicates(genotypes)
    assert genotypes.n_samples - np.unique(found.group).size == pytest.approx(n_duplicates, rel=0.1)
    assert without_duplicates(trait, found, genotypes.samples["iid"], "auto").analysed.size > 0.99 * trait.analysed.size
