"""False positives on a chromosome with no causal variant, when traits differ between populations and families."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.data.trait import Trait
from bayesgen_cli.models.gwas.api import gwas
from bayesgen_cli.models.gwas.settings import Settings
from bayesgen_cli.models.gwas.simulate import Structure, structured_genotypes, structured_traits
from bayesgen_cli.models.simulate import simulate_genotypes
from benchmarks.harness import markdown_table

_LEVELS = (0.05, 1e-3, 1e-4)
_CHROMOSOME, _QUANTITATIVE_TRAITS, _BINARY_TRAITS = 5000, 200, 30
_DEFAULT, _LINEAR = {"default": Settings()}, {"linear mixed": Settings(binary_model="linear", pcs=0)}
_OTHERS = {"`--pcs 0`": Settings(pcs=0), "`--no-loco`": Settings(loco=False), "linear": Settings("linear")}
_UNCORRECTED = {"`--saddlepoint never`": Settings(saddlepoint="never")}
# Chromosomes, whether the lines are inbred, the share of cases or the trait's distribution, and the tests.
_CASES = (
    (10, False, "normal", _DEFAULT),
    (2, False, "normal", _DEFAULT | _OTHERS),
    (2, False, "log-normal", _DEFAULT | {"iterative": Settings(solver="iterative")} | _UNCORRECTED),
    (2, False, 0.3, _DEFAULT),
    (2, False, 0.03, _DEFAULT | {"iterative": Settings(solver="iterative")} | _LINEAR),
    (2, True, 0.2, _DEFAULT | _LINEAR),
    (2, True, 0.08, _DEFAULT),
)


def run(_folder: Path) -> str:
    rows = []
    for chromosomes, inbred, kind, methods in _CASES:
        prevalence = kind if isinstance(kind, float) else None
        (n, name), m = (200, "200 inbred lines") if inbred else (1000, "1,000 in sib pairs"), chromosomes * _CHROMOSOME
        count = _BINARY_TRAITS if prevalence else _QUANTITATIVE_TRAITS
        structure = Structure(inbred=inbred, traits=count, causal=100, prevalence=prevalence)
        genotypes = structured_genotypes(simulate_genotypes(n, m, chromosomes), structure)
        genotypes = replace(genotypes, read_rows=genotypes.read_rows(np.arange(m)).__getitem__)
        traits = [
            Trait(column.name, column.cast(pl.Float64).to_numpy(), bool(prevalence), np.ones((n, 1)), ("intercept",))
            for column in structured_traits(genotypes, structure).tables["pheno"].drop("FID", "IID")
        ]
        if kind == "log-normal":
            traits = [replace(trait, values=np.exp(trait.values / trait.values.std())) for trait in traits]
        for method, settings in methods.items():
            p = gwas(genotypes, traits, settings, regions=[str(chromosomes)]).tables["assoc"]["p"].to_numpy()
            shown = f"{prevalence:.0%} cases" if prevalence else kind
            rows.append([name, chromosomes, shown, method, *(f"{np.mean(p < level) / level:.2f}" for level in _LEVELS)])
    return markdown_table(["Samples", "Chromosomes", "Trait", "Test", *(f"p < {level:g}" for level in _LEVELS)], rows)
