"""With --pop-prev, a sample of half cases gives the population's heritability of liability."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.lmm.pcgc import h2_liability
from bayesgen_cli.models.gwas.api import gwas
from bayesgen_cli.models.gwas.settings import Settings
from bayesgen_cli.models.polygenic.api import polygenic
from bayesgen_cli.models.polygenic.settings import Settings as FitSettings
from tests.gwas_support import estimates, make_trait, on_chromosomes
from tests.support import read_tsv

H2, PREVALENCE = 0.3, 0.02


def ascertained(rng, n, m, covariate_sd=0.0):
    """Half cases, from a population in which each is one in 50. The allele frequency is one half throughout."""
    size, effects = int(0.7 * n / PREVALENCE), rng.normal(size=m)
    alleles = np.unpackbits(rng.integers(256, size=(2, size, m // 8), dtype=np.uint8), axis=2)
    counts, covariate = alleles[0] + alleles[1], rng.normal(size=size)
    genetic = stats.zscore(np.einsum("ij,j->i", counts, effects.astype(np.float32))) * H2**0.5
    liability = genetic + covariate_sd * covariate + rng.normal(0, (1 - H2) ** 0.5, size)
    case = liability > stats.norm.isf(PREVALENCE) * np.hypot(1, covariate_sd)
    chosen = np.concatenate([np.flatnonzero(case)[: n // 2], np.flatnonzero(~case)[: n // 2]])
    return counts[chosen].astype(float), 1.0 * case[chosen], covariate[chosen]


@pytest.mark.parametrize("covariate_sd", [0, 0.7])
def test_the_estimate_is_unbiased_and_its_sd_is_right(rng, covariate_sd):
    rows = []
    for seed in range(50):
        counts, y, covariate = ascertained(rng, 500, 160, covariate_sd)
        z, design = counts - counts.mean(axis=0), np.column_stack([np.ones(500), covariate])
        grm = z @ z.T
        h2 = h2_liability(y, design, grm.dot, grm.diagonal(), PREVALENCE, SampleRandomness(seed, np.arange(500)))
        rows.append((h2.estimate, h2.sd))
    found, sd = np.transpose(rows)
    assert found.mean() == pytest.approx(H2, abs=3 * sd.mean() / 50**0.5)
    assert found.std() == pytest.approx(sd.mean(), rel=0.3)


def test_gwas_and_polygenic_give_it(rng):
    counts, y, _ = ascertained(rng, 2000, 400)
    held_out = np.arange(2000) % 4 == 0
    genotypes, trait = on_chromosomes(counts, 2), make_trait(np.where(held_out, np.nan, y))
    fit = polygenic(genotypes, trait, settings=FitSettings(pop_prev=PREVALENCE), sampling=Sampling(iterations=100))
    scans = [
        gwas(genotypes, trait, Settings(solver=solver, pop_prev=PREVALENCE), regions=["1:1-2000"])
        for solver in ("exact", "iterative")
    ]
    found = [estimates(result)["h2_liability"] for result in (fit, *scans)]
    assert found[0] == pytest.approx(H2, abs=0.05) and np.ptp(found) < 1e-3
    assert estimates(fit)["h2"] > 0.42
    risks = fit.tables["predictions"]["population_risk"].to_numpy()
    controls, cases = (risks[held_out & (y == status)].mean() for status in (0, 1))
    assert PREVALENCE * cases + (1 - PREVALENCE) * controls == pytest.approx(PREVALENCE, rel=0.15)


def test_it_needs_one_binary_trait(rng):
    genotypes, y = on_chromosomes(rng.binomial(2, 0.5, (60, 100)).astype(float), 2), rng.normal(size=60)
    with pytest.raises(SettingError, match="one binary trait, and 0 are"):
        polygenic(genotypes, make_trait(y), settings=FitSettings(pop_prev=0.1))
    with pytest.raises(SettingError, match="one binary trait, and 2 are"):
        gwas(genotypes, [make_trait(1.0 * (y > cut), name=str(cut)) for cut in (0, 0.5)], Settings(pop_prev=0.1))


def test_the_commands_name_the_scale(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bayesgen("simulate", "polygenic", "--samples", 300, "--variants", 300, "--prevalence", 0.5, "--out", "s")
    for command in ("gwas", "polygenic"):
        inputs = command, "--geno", "s", "--pheno", "s.pheno.tsv"
        assert "give --pop-prev" in bayesgen(*inputs).stderr
        assert "h2_liability = " in bayesgen(*inputs, "--pop-prev", 0.02, "--out", command).stderr
        assert "0.01 for 1%" in bayesgen(*inputs, "--pop-prev", 2, status=2).stderr
        bayesgen("report", command)
    bayesgen("ld", "--geno", "s", "--out", "ld.h5")
    bayesgen("simulate", "sumstats", "--ld", "ld.h5", "--n", 1000, "--out", "g")
    fit = "polygenic", "--sumstats", "g.trait1.tsv", "--ld", "ld.h5", "--pop-prev", 0.01
    assert "--n-cases" in bayesgen(*fit, status=2).stderr
    bayesgen(*fit, "--n-cases", 500, "--n-controls", 500, "--out", "f")
    observed, liability = read_tsv(tmp_path / "f.summary.tsv").filter(pl.col("parameter").str.starts_with("h2"))[
        "estimate"
    ]
    assert liability / observed == pytest.approx(0.551907, rel=1e-4)  # Lee et al.'s factor.
