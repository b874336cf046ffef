"""`polygenic --sumstats`: every prior with the study's own LD, and the default with a panel of other people.

`PRIOR_SIMULATORS` draws marker effects from each model's prior, by the model's name. `cohort()` is one small fixed set
of genotypes, of which the first `SAMPLES` have phenotypes, and `observe` compares a fit with what was drawn.

Each `Case` simulates and fits one replicate, and yields `Observation`s that are judged over many replicates. An
observation holds the truth's rank in the posterior (or a null p-value), which should be uniform, or whether a 95%
interval covered the truth, or both. `trusted` sets aside a fit that reports a failure. A case's number is the
replicates that it starts with.
"""

import functools
from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.random import Generator

from bayesgen_cli.data.genotypes import VARIANT_COLUMNS
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.sumstats import SUMSTATS_SCHEMA, SumStats
from bayesgen_cli.models.ld.build import ld_from_genotypes
from bayesgen_cli.models.polygenic.summary.api import polygenic_from_sumstats
from bayesgen_cli.models.polygenic.summary.settings import LdSettings
from bayesgen_cli.models.verify.case import Case, Observation, estimate, trusted
from bayesgen_cli.models.verify.cases.polygenic.cohort import (
    SAMPLES,
    cohort,
    common_variants,
    observe,
    short_chain,
    trait_of_unit_variance,
)
from bayesgen_cli.models.verify.cases.polygenic.priors import PRIOR_SIMULATORS
from bayesgen_kernels.arrays import Floats

# The numbers of samples in the study and in its external LD panel.
_STUDY = 10_000
_PANEL = 1000
_VARIANTS = 600
_CHROMOSOMES = 6
_H2 = 0.03
_CAUSAL = 20


def _scan(panel: LDPanel, centred: Floats, frequency: Floats, y: Floats) -> SumStats:
    """Compute summary statistics by least squares, one variant at a time."""
    y, n, squares = y - y.mean(), y.size, np.einsum("ij,ij->j", centred, centred)
    beta = y @ centred / squares
    se = np.sqrt((y @ y / squares - beta**2) / (n - 2))
    table = panel.variants.select(*VARIANT_COLUMNS, freq=frequency, beta=beta, se=se, z=beta / se, n=n, info=None)
    return SumStats(table.cast(SUMSTATS_SCHEMA))


@functools.cache
def _in_sample_ld() -> LDPanel:
    """Compute the cohort's in-sample LD as one block."""
    one_block = pl.DataFrame({"chrom": ["1"], "start": [0], "stop": [1 << 40]})
    return ld_from_genotypes(cohort().genotypes.take_samples(np.arange(SAMPLES)), blocks=one_block)


def _in_sample(name: str, rng: Generator) -> Iterator[Observation]:
    """Draw a trait from the prior, fit its summary statistics with in-sample LD, and pair the fit with the truth."""
    markers = cohort().markers
    drawn, residual_variance, y = trait_of_unit_variance(name, np.ones((SAMPLES, 1)), rng)
    result = polygenic_from_sumstats(
        _scan(_in_sample_ld(), markers.centred, markers.frequency, y),
        _in_sample_ld(),
        name.removesuffix("-probit"),
        ld=LdSettings(in_sample=True),
        sampling=short_chain(rng, name),
        annotations=cohort().annotations(name),
    )
    yield from observe(trusted(result), drawn, residual_variance, {"residual_variance": residual_variance}, rng)


@functools.cache
def _study_and_panel() -> tuple[Floats, Floats, LDPanel]:
    """Simulate a study and a separate panel. Return the study's centred genotypes and frequencies, and the LD."""
    genotypes = common_variants(_STUDY + _PANEL, _VARIANTS, _CHROMOSOMES)
    counts = genotypes.take_samples(np.arange(_STUDY)).to_array()
    panel = ld_from_genotypes(genotypes.take_samples(np.arange(_STUDY, _STUDY + _PANEL)), blocks="auto")
    return counts - counts.mean(axis=0), counts.mean(axis=0) / 2, panel


def _outside_panel(rng: Generator) -> Iterator[Observation]:
    """Fit a sparse trait's summary statistics with LD from an external panel, and observe h²."""
    centred, frequency, panel = _study_and_panel()
    genetic = centred[:, rng.choice(_VARIANTS, _CAUSAL, replace=False)] @ rng.normal(size=_CAUSAL)
    y = genetic * np.sqrt(_H2) / genetic.std() + rng.normal(0, np.sqrt(1 - _H2), _STUDY)
    result = polygenic_from_sumstats(_scan(panel, centred, frequency, y), panel, sampling=short_chain(rng, "bayesrs"))
    yield estimate(trusted(result), "h2", _H2)


CASES = {name: Case(functools.partial(_in_sample, name), 100) for name in PRIOR_SIMULATORS}
CASES["outside-panel"] = Case(_outside_panel, 100)
