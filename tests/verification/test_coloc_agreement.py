"""`coloc` against simulations from its prior, and against the R package's results."""

import numpy as np
import polars as pl
import pytest

import bayesgen as bg

PP = [f"pp_h{number}" for number in range(5)]
THEIR_PP = [f"PP.H{number}.abf" for number in range(5)]
REAL_STUDIES = {"LDL": ("ldl-hmgcr", "muscle-hmgcr"), "lymphocytes": ("lymphocytes-rbms1", "tcell-rbms1")}


def test_probabilities_are_calibrated_on_loci_drawn_from_the_prior(rng):
    loci, m, se, p1, p2, p12 = 400, 25, 0.04, 0.03, 0.02, 0.025
    odds = np.array([1, m * p1, m * p2, m * (m - 1) * p1 * p2, m * p12])
    truth, causal = rng.choice(5, loci, p=odds / odds.sum()), rng.integers(m, size=loci)
    other = np.where(truth == 4, causal, (causal + rng.integers(1, m, loci)) % m)
    r = 0.8 ** np.abs(np.subtract.outer(np.arange(m), np.arange(m)))

    def study(variants, hypotheses):
        effects = rng.normal(0, 0.15, loci) * np.isin(truth, hypotheses)
        beta = effects[:, None] * r[variants] + se * rng.normal(size=(loci, m)) @ np.linalg.cholesky(r).T
        pos = (1 + 10**4 * np.arange(loci)[:, None] + np.arange(m)).ravel()
        return pl.DataFrame({"chrom": "1", "pos": pos, "effect_allele": "A", "beta": beta.ravel(), "se": se})

    studies = [study(causal, [1, 3, 4]), study(other, [2, 3, 4])]
    result = bg.coloc(sumstats=studies, sd_y=1, p1=p1, p2=p2, p12=p12, p_threshold=0.999, flank_kb=1, threads=1)
    posterior = result.tables["coloc"][PP].to_numpy()
    for hypothesis, probabilities in enumerate(posterior.T):
        for chosen in (probabilities < 0.2, probabilities >= 0.2, probabilities > 0.6):
            expected = probabilities[chosen]
            error = (truth[chosen] == hypothesis).sum() - expected.sum()
            assert abs(error) < 3.5 * np.sqrt(expected @ (1 - expected))
    assert (posterior[:, 4] > 0.8).sum() > 15


def expected_table(shared, name):
    return pl.read_csv(shared / "coloc" / f"expected-{name}.tsv", separator="\t", infer_schema_length=None)


def assert_agree(found, expected):
    assert found["n_variants"].to_list() == expected["nsnps"].to_list()
    assert found[PP].to_numpy() == pytest.approx(expected[THEIR_PP].to_numpy(), abs=1e-5)
    assert found[PP].to_numpy() == pytest.approx(expected[THEIR_PP].to_numpy(), rel=1e-3, abs=1e-290)


def test_the_packages_simulated_traits(shared):
    for expected in expected_table(shared, "abf").filter(pl.col("case").str.starts_with("D")).iter_slices(1):
        pair, _, estimated = expected["case"][0].partition(" ")
        files = [shared / "coloc" / f"{name}.tsv" for name in pair.split("-")]
        tables = bg.coloc(sumstats=files, column={"sd_y": "none"} if estimated else None).tables
        assert_agree(tables["coloc"], expected)
        if expected["case"][0] == "D1-D2":
            both = tables["variants"].join(
                expected_table(shared, "abf-D1-D2-per-snp"), left_on="variant", right_on="snp"
            )
            ours = both.select(pl.col("log10_bf1", "log10_bf2") * np.log(10), "pp_shared").to_numpy()
            assert both.height == 500 and ours == pytest.approx(both[:, -3:].to_numpy(), rel=1e-6)


@pytest.mark.parametrize("sd_y", [1, None])
@pytest.mark.parametrize("trait", REAL_STUDIES)
def test_real_loci_with_the_eqtl_catalogue(shared, trait, sd_y):
    gwas, eqtl = REAL_STUDIES[trait]
    files = [shared / "coloc" / name for name in (f"{gwas}.gwas.vcf.gz", f"{eqtl}.eqtl.tsv.gz")]
    found = bg.coloc(sumstats=files, sd_y=sd_y).tables["coloc"]
    expected = expected_table(shared, "abf").filter(pl.col("case").str.contains(f"{trait} .* {sd_y or 'estimated'}$"))
    genes = expected.select(gene=pl.col("case").str.extract(r"(ENSG\d+)"))
    assert (found.height, genes.height) == (12, 2)
    assert_agree(genes.join(found, "gene", maintain_order="left"), expected)


@pytest.mark.parametrize("pair", ["D1-D2", "D3-D4"])
def test_the_packages_pairs_of_signals(shared, pair):
    files, ld = [shared / "coloc" / f"{name}.tsv" for name in pair.split("-")], shared / "coloc" / f"LD-{pair}.tsv.gz"
    found = bg.coloc(sumstats=files, ld=ld, ld_study_alleles=True, in_sample=True).tables["coloc"]
    expected = expected_table(shared, "susie").filter(case=pair)
    assert_agree(found, expected)
    assert found.select("lead1", "lead2").rows() == expected.select("hit1", "hit2").rows()
