"""False positives of the variational solver, far into the tail, with relatives, admixture, skew and few cases."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.data.trait import Trait
from bayesgen_cli.models.gwas.api import plan_scans, prepare
from bayesgen_cli.models.gwas.settings import Settings
from benchmarks.biobank_cohort import Biobank, TraitDesign, simulate_biobank
from benchmarks.harness import markdown_table

_SAMPLES, _FITTED, _CHROMOSOMES, _NULL_CHROMOSOMES = 8000, 16_384, 8, 2
_TRAITS, _TRAITS_AT_ONCE = 32, 8
_LEVELS = (1e-2, 1e-4, 1e-5, 1e-6)
_RARE = 0.005
_ENVIRONMENTS = {"family_variance": 0.2, "ancestry_variance": 0.2}
# Fst, the number of null variants beyond those that are fitted, and the traits.
_CASES = (
    (
        0.05,
        400_000,
        {
            "Normal, 300 causal": TraitDesign(300, **_ENVIRONMENTS),
            "Normal, 5,000 causal": TraitDesign(5000, **_ENVIRONMENTS),
            "Log-normal": TraitDesign(300, **_ENVIRONMENTS, log_normal=True),
            "20% cases": TraitDesign(300, **_ENVIRONMENTS, prevalence=0.2),
            "1% cases": TraitDesign(300, **_ENVIRONMENTS, prevalence=0.01),
        },
    ),
    (0.001, 100_000, {"Normal, with Fst 0.001 and an environment of 0.02": TraitDesign(300, ancestry_variance=0.02)}),
)


def _counts(biobank: Biobank, design: TraitDesign) -> pl.DataFrame:
    """Count the null tests and those below each level, for the rare and the other variants."""
    per_chromosome, every = _FITTED // _CHROMOSOMES, np.arange(biobank.genotypes.n_variants)
    chrom = pl.Series("chrom", np.minimum(every // per_chromosome + 1, _CHROMOSOMES)).cast(pl.String)
    genotypes = replace(biobank.genotypes, variants=biobank.genotypes.variants.with_columns(chrom))
    eligible, null = np.split(every, [_FITTED - _NULL_CHROMOSOMES * per_chromosome])
    fitted, tested, counts = genotypes.take_variants(every[:_FITTED]), genotypes.take_variants(null), []
    for seeds in np.arange(_TRAITS).reshape(-1, _TRAITS_AT_ONCE).tolist():
        values = {f"y{seed}": design.simulate(biobank, eligible, 500 + seed)[0] for seed in seeds}
        traits = [Trait(name, y, bool(design.prevalence), np.ones((y.size, 1)), ("1",)) for name, y in values.items()]
        assoc = plan_scans(prepare(fitted, traits, Settings(), tested=tested)).run().tables["assoc"]
        by_frequency = assoc.group_by(rare=pl.min_horizontal("freq", 1 - pl.col("freq")) < _RARE)
        counts.append(by_frequency.agg(pl.len(), *((pl.col("p") < level).sum().alias(f"{level}") for level in _LEVELS)))
    return pl.concat(counts)


def run(_folder: Path) -> str:
    rows = []
    for fst, extra, designs in _CASES:
        biobank = simulate_biobank(_SAMPLES, _FITTED + extra, 1, related=0.5, fst=fst, seed=202)
        for name, design in designs.items():
            counts = _counts(biobank, design)
            every, rare = (table.sum().row(0, named=True) for table in (counts, counts.filter("rare")))
            ratios = [f"{every[f'{level}'] / every['len'] / level:.2f}" for level in _LEVELS]
            rows.append([name, f"{every['len'] / 1e6:.0f}", *ratios, f"{rare['0.0001'] / rare['len'] / 1e-4:.2f}"])
            print(rows[-1], flush=True)
    levels = (f"p < 1e{np.log10(level):.0f}" for level in _LEVELS)
    return markdown_table(["Trait", "Million tests", *levels, "MAF under 0.5%, p < 1e-4"], rows)
