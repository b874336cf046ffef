"""From a study and a panel to the equations that the sweep takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log, progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.annotations import Annotations
from bayesgen_cli.data.genotypes import VARIANT_COLUMNS
from bayesgen_cli.data.harmonise import Harmonised, harmonise
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.proxy_signs import require_consistent_signs
from bayesgen_cli.data.sumstats import SumStats, require_genome_wide
from bayesgen_cli.data.variant_values import VariantValues
from bayesgen_cli.data.z_check import check_z_in_panel, without_outliers
from bayesgen_cli.models.ld.decay import ld_cut_short
from bayesgen_cli.models.ld.mismatch import BlockLikelihood, allow_for_mismatch
from bayesgen_cli.models.polygenic.priors.base import Markers
from bayesgen_cli.models.polygenic.settings import DEFAULT_PRIOR_H2, Settings
from bayesgen_cli.models.polygenic.summary.confounding import noise_variance
from bayesgen_cli.models.polygenic.summary.likelihood import Equations
from bayesgen_cli.models.polygenic.summary.packing import empty_equations, put_block
from bayesgen_cli.models.polygenic.summary.settings import DEFAULT_LD_NOISE, LdSettings
from bayesgen_kernels.arrays import Floats

MIN_VARIANTS = 2
_SD_RANGE = (0.5, 1.5)
"""A variant is dropped if the SD that its standard error implies is outside this range of the SD from its frequency.

The comparison and its lower limit follow LDpred2's quality control (Privé et al. 2020).
"""
_MIN_WEIGHT = 1e-8
_MAX_UNROUNDED = 1 << 26
"""Entries of LD that an in-sample fit keeps in single precision."""


@dataclass(frozen=True)
class SummaryProblem:
    """A study matched to its LD and ready to fit. Effects are per allele, in SDs of the trait."""

    variants: pl.DataFrame
    """The variant columns and `freq`."""
    equations: Equations
    markers: Markers
    marginal: Floats
    """Each variant's correlation with the trait."""
    unit: float | None
    """The trait's SD, or None if the study gives only z."""
    dropped: pl.DataFrame
    warnings: tuple[str, ...]
    record: Mapping[str, Any]


def _frequency(study: Harmonised, panel: LDPanel) -> Floats:
    """Give each variant's allele frequency: the study's own where it has one, and otherwise the panel's."""
    own = study.stats.table["freq"].to_numpy()
    return np.where((own > 0) & (own < 1), own, panel.variants["freq"].to_numpy()[study.index])


def _scales(study: Harmonised, panel: LDPanel) -> tuple[Floats, Floats, float | None]:
    """Give each variant's SD as its standard error implies it, that over the SD from frequency, and the trait's SD."""
    z, n, se = (study.stats.table[name].to_numpy() for name in ("z", "n", "se"))
    freq = _frequency(study, panel)
    by_frequency, trait_over_variant = np.sqrt(2 * freq * (1 - freq)), se * np.sqrt(z * z + n - 2)
    if not (known := trait_over_variant > 0).any():
        return by_frequency, np.ones(z.size), None
    unit = float(np.median((by_frequency * trait_over_variant)[known]))
    sd = np.where(known, unit / np.where(known, trait_over_variant, 1), by_frequency)
    return sd, sd / by_frequency, unit


def usable_study(
    stats: SumStats, panel: LDPanel, ld: LdSettings, marker_weights: VariantValues | None, threads: int
) -> Harmonised:
    """Match the study to the panel, and drop variants whose N, standard error or z does not fit."""
    require_genome_wide(stats)
    study = harmonise(stats, panel.variants, panel.name)
    study = study.without(~(study.stats.table["n"].to_numpy() > 2), "N is not above 2")
    if marker_weights is not None:
        weights = marker_weights.of(panel.variants)
        unweighted = weights[study.index] <= _MIN_WEIGHT * weights.max()
        study = study.without(unweighted, "LD weight or information score of 0")
    matched = study
    if not ld.in_sample and study.index.size:
        ratio = _scales(study, panel)[1]
        study = study.without((ratio < _SD_RANGE[0]) | (ratio > _SD_RANGE[1]), "se does not fit N and frequency")
        study = without_outliers(study, check_z_in_panel(study, panel, threads), panel.name, ld.max_outliers)
    require_consistent_signs(matched, panel, ld.max_outliers)
    if study.index.size < MIN_VARIANTS:
        raise InputError(f"{stats.source}: {study.index.size} variants are left to fit. Check N and the filters.")
    log.info(f"{stats.name}: fitting {study.index.size:,} of the {panel.n_variants:,} variants in {panel.name}.")
    return study


def takes_rounded(sizes: Sequence[float], ld: LdSettings) -> bool:
    """Tell whether LD is held as 16-bit integers. Only small in-sample LD keeps single precision."""
    return not ld.in_sample or sum(size * size for size in sizes) > _MAX_UNROUNDED


def _equations(
    study: Harmonised, panel: LDPanel, marginal: Floats, n: Floats, sd: Floats, ld: LdSettings, threads: int
) -> tuple[Equations, Floats]:
    """Build X'X and X'y block by block, and give them with the variance of mismatch that each block was allowed."""
    parts = list(panel.by_block(study.index))
    sizes = [part.stop - part.start for _, part in parts]
    exact = ld.in_sample and len(parts) == 1 and ld.ld_cut is None
    equations = empty_equations(sizes, takes_rounded(sizes, ld), exact)

    def fill(number: int) -> float:
        (block, part), index = parts[number], study.index[parts[number][1]]
        if ld.ld_cut is None:
            r, seen = panel.matrix(index), marginal[part]
        else:
            values, vectors = panel.eigen(block, index, ld.ld_cut)
            r, seen = (vectors * values) @ vectors.T, vectors @ (marginal[part] @ vectors)
        if ld.in_sample:
            found = BlockLikelihood(r, seen, float(n[part].mean()), 0.0)
        else:
            found = allow_for_mismatch(r, seen, n[part], panel.n_samples, ld.ld_noise or DEFAULT_LD_NOISE)
        put_block(equations, number, found, sd[part])
        return found.noise

    noise = []
    with progress("Preparing LD, blocks") as update:
        for value in map_in_order(fill, range(len(parts)), threads):
            noise.append(value)
            update(len(noise), len(parts))
    return equations, np.array(noise)


def all_dropped(study: Harmonised, *more: Annotations | VariantValues | None) -> pl.DataFrame:
    """List the rows dropped from the study, the annotations and the weights."""
    return pl.concat([study.stats.dropped, *(given.dropped for given in more if given)])


def make_problem(
    study: Harmonised,
    panel: LDPanel,
    settings: Settings,
    ld: LdSettings,
    annotations: Annotations | None = None,
    marker_weights: VariantValues | None = None,
    threads: int = 1,
) -> SummaryProblem:
    """Turn z and N into normal equations on the panel's LD, and describe the markers for the prior.

    `annotations` and `marker_weights` must have been read for the panel's variants.
    """
    if annotations is not None and not annotations.variants.equals(panel.variants["variant"]):
        raise InputError("the annotations were read for other variants. Read them for the LD panel.")
    weights = None if marker_weights is None else marker_weights.of(panel.variants)
    table, (sd, _, unit), freq = study.stats.table, _scales(study, panel), _frequency(study, panel)
    z, n = table["z"].to_numpy(), table["n"].to_numpy()
    marginal = z / np.sqrt(z * z + n - 2)
    inflation = 1.0 if ld.in_sample else noise_variance(study, panel, threads)
    equations, noise = _equations(study, panel, marginal, (n - 1) / inflation, sd, ld, threads)

    scale = (sd**2) ** (-1 if settings.standardise else settings.alpha or 0)
    scale *= 1 if weights is None else weights[study.index] / weights.max()
    annotated = None if annotations is None else annotations.take(study.index)
    markers = Markers(sd**2, freq, scale.astype(np.float32), settings.prior_h2 or DEFAULT_PRIOR_H2, annotated)
    raised = int((noise > (ld.ld_noise or DEFAULT_LD_NOISE)).sum())
    warnings = [*study.warnings, *ld_cut_short(panel, study.index)]
    if inflation > 1:
        warnings.append(
            f"Chi-squares are {inflation:.2f} times what LD explains, so N was divided by that. Check the study for "
            "relatives and population structure."
        )
    if raised:
        log.info(f"z departs from the panel's LD in {raised:,} of {noise.size:,} blocks, which are trusted less.")
    if raised > max(2, noise.size / 2):
        warnings.append(
            f"Most blocks of {panel.name} fit the study poorly, which costs accuracy. Use a panel of the study's "
            "ancestry, whose r are not thresholded or rounded to 8 bits."
        )
    record = {"n_variants": z.size, "n_samples": round(np.median(n)), "n_blocks": noise.size, "n_noisy_blocks": raised}
    variants, dropped = table.select(*VARIANT_COLUMNS, freq=freq), all_dropped(study, annotations, marker_weights)
    return SummaryProblem(variants, equations, markers, marginal, unit, dropped, tuple(warnings), record)
