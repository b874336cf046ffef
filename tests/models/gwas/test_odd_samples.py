from dataclasses import replace

import numpy as np
import pytest

from bayesgen_cli.models.gwas.api import gwas
from bayesgen_cli.models.gwas.settings import Settings
from tests.gwas_support import estimates, make_trait, on_chromosomes, structured_counts


def test_the_iterative_solver_takes_four_samples(rng):
    genotypes, trait = on_chromosomes(structured_counts(rng, 4, 200), 2), make_trait(rng.normal(size=4))
    assert np.isfinite(estimates(gwas(genotypes, trait, Settings(solver="iterative", min_carriers=1)))["lambda_gc"])


@pytest.mark.parametrize(("spacing", "doubted"), [(1000, True), (100_000, False), (1, False)])
def test_a_kinship_from_one_locus_is_doubted(rng, spacing, doubted):
    """Positions that only number the markers say nothing."""
    genotypes = on_chromosomes(structured_counts(rng, 60, 600), 1)
    genotypes = replace(genotypes, variants=genotypes.variants.with_columns(pos=spacing * np.arange(1, 601)))
    assert ("one region" in " ".join(gwas(genotypes, make_trait(rng.normal(size=60))).warnings)) == doubted


def test_a_locus_that_its_own_grm_absorbs_fails_the_scan(rng):
    causal = rng.binomial(2, 0.4, 400)
    proxies = np.where(rng.random((400, 30)) < 0.1, rng.binomial(2, 0.4, (400, 30)), causal[:, None]).astype(float)
    genotypes = on_chromosomes(proxies, 1)
    genotypes = replace(genotypes, variants=genotypes.variants.with_columns(pos=1000 * np.arange(1, 31)))
    trait = make_trait(causal + rng.normal(size=400))
    assert "absorbed its significant association" in gwas(genotypes, trait).failures[0]
    linear = gwas(genotypes, trait, Settings("linear"))
    assert linear.tables["assoc"]["p"].max() < 5e-8 and not linear.failures
    assert not gwas(genotypes, trait, Settings(loco=False)).failures
