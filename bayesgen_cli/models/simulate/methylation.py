"""Simulated methylation of a mixed tissue, whose cell proportions differ between cases and controls."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import SettingError, check_ranges
from bayesgen_cli.data.methylation import Methylation, ReferencePanel, methylation_of
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.data.trait import Trait
from bayesgen_kernels.arrays import Floats

TABLES = ("betas", "pheno", "reference", "annotation", "true_effects", "true_proportions")
_MAX_VALUES = 100_000_000
_MARKERS = 400
"""The reference panel has the probes that differ most between cell types."""
_CELL_SD = 1.5
"""The SD of a cell-specific probe's logit between cell types."""
_PROPORTION_SD = 0.35
"""The SD of a cell type's log proportion between samples."""
_NOISE_SD = 0.2
"""The typical SD of measurement error, in logits."""


@dataclass(frozen=True)
class Mixtures:
    """The sizes and true effects of a simulated case-control study of methylation in a mixed tissue."""

    samples: int = 200
    probes: int = 5000
    cell_types: int = 4
    cell_probes: float = 0.2
    """The share of probes that differ between cell types."""
    causal: float = 0.02
    """The share of probes on which the trait acts directly."""
    effect: float = 0.12
    """A case's shift at those probes, in logits."""
    confounding: float = 1.0
    """How far a case's log proportions are shifted, in SDs."""
    missing_rate: float = 0.0

    def __post_init__(self) -> None:
        if self.samples < 10 or self.probes < 100 or self.samples * self.probes > _MAX_VALUES:
            raise SettingError(f"give at least 10 --samples and 100 --probes, for at most {_MAX_VALUES:,} values.")
        check_ranges(self, cell_types=(2, 20), cell_probes=(0, 1), causal=(0, 1), missing_rate=(0, 1))
        check_ranges(self, effect=(-10, 10), confounding=(-10, 10))


def _logistic(logits: Floats) -> Floats:
    return 1 / (1 + np.exp(-logits))


def simulate_methylation(mixtures: Mixtures, seed: int = 1) -> Result:
    """Simulate the beta values of n samples at m probes, each sample a mixture of k cell types, and return `TABLES`.

    Cases differ from controls in their cell proportions, and directly at the causal probes. Cell types mix on the beta
    scale, and measurement error is added on the logit scale.
    """
    rng = np.random.default_rng(seed)
    n, m, k = mixtures.samples, mixtures.probes, mixtures.cell_types
    case = rng.permutation(n) % 2
    # Alternate cell types rise and fall in cases, and the jth is about 1/j as common as the first.
    proportion_shift = mixtures.confounding * np.outer(case - 0.5, (-1.0) ** np.arange(k))
    proportions = np.exp(_PROPORTION_SD * (rng.normal(size=(n, k)) + proportion_shift)) / np.arange(1, k + 1)
    proportions /= proportions.sum(axis=1, keepdims=True)

    cell_specific = rng.permutation(m) < round(mixtures.cell_probes * m)
    causal = rng.permutation(m) < round(mixtures.causal * m)
    # A probe's logit is near one of three levels: unmethylated, intermediate or methylated.
    mean_logit = rng.choice([-2.5, 0, 2], m, p=[0.35, 0.25, 0.4]) + rng.normal(0, 0.6, m)
    logits = mean_logit[:, None] + _CELL_SD * cell_specific[:, None] * rng.normal(size=(m, k))
    cell_betas = _logistic(logits)
    logit_effects = mixtures.effect * causal * rng.choice([-1, 1], m)
    case_shift = _logistic(logits + logit_effects[:, None]) - cell_betas
    means = cell_betas @ proportions.T + case_shift @ (proportions.T * case)
    noise = _NOISE_SD * rng.lognormal(0, 0.3, (m, 1)) * rng.normal(size=(m, n))
    betas = _logistic(np.log(means / (1 - means)) + noise).round(6)
    betas[rng.random((m, n)) < mixtures.missing_rate] = np.nan

    probe_number = pl.int_range(m, eager=True)
    probes = ("cg" + probe_number.cast(pl.String).str.zfill(8)).to_frame("probe")
    iids, types = [f"s{i + 1:04}" for i in range(n)], [f"cell{j + 1}" for j in range(k)]
    markers = np.sort(np.argsort(-cell_betas.std(axis=1), kind="stable")[:_MARKERS])
    tables = {
        "betas": probes.hstack(pl.DataFrame(betas, iids, orient="row")),
        "pheno": pl.DataFrame({"IID": iids, "case": case, "age": rng.integers(20, 80, n)}),
        "reference": probes.hstack(pl.DataFrame(cell_betas.round(6), types, orient="row"))[markers],
        "annotation": probes.with_columns(
            chrom=probe_number * 22 // m + 1,
            pos=(probe_number + 1) * 5000,
            gene="gene" + (probe_number // 10).cast(pl.String),
        ),
        "true_effects": probes.with_columns(
            beta=case_shift @ proportions[case == 1].mean(axis=0), causal=causal, cell_probe=cell_specific
        ),
        "true_proportions": pl.DataFrame({"IID": iids}).hstack(pl.DataFrame(proportions, types, orient="row")),
    }
    text = f"Beta values of mixtures of {k} cell types were simulated at {m:,} probes in {n:,} samples."
    return Result(tables, methods=Methods(text), record={"n_samples": n, "n_probes": m})


def as_inputs(tables: Mapping[str, pl.DataFrame]) -> tuple[Methylation, Trait, ReferencePanel]:
    """Turn a simulation's tables into the beta values, binary trait and cell-type reference that an EWAS takes."""
    betas, reference = tables["betas"], tables["reference"]
    data = methylation_of(betas[:, 1:].to_numpy(order="c"), betas["probe"].to_list(), betas.columns[1:])
    is_case, intercept = tables["pheno"]["case"].to_numpy().astype(float), np.ones((data.n_samples, 1))
    trait = Trait("case", is_case, True, intercept, ("intercept",))
    return (
        data,
        trait,
        ReferencePanel("panel", reference["probe"], tuple(reference.columns[1:]), reference[:, 1:].to_numpy()),
    )
