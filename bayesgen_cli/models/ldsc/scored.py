"""Studies lined up with LD scores, from files or from a panel.

A variant's LD score with an annotation is the sum of its r² with the variants in that annotation. These scores are the
regressors of LD score regression, and `values` holds them as annotations by variants. `categories` has the annotations'
names and sizes M, and the *base* annotation holds every variant. A *weight score* sums r² over the regression's own
variants only, and its inverse weights the regression. `study.index` gives each of the study's rows in the reference.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.harmonise import Harmonised, harmonise
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.ld_scores import BASE, Categories, LDScores
from bayesgen_cli.data.sumstats import SumStats, require_genome_wide
from bayesgen_cli.execution.stages import Stages, run_whole
from bayesgen_cli.inference.jackknife import MIN_BLOCKS, N_BLOCKS, independent_blocks
from bayesgen_cli.models.ld.score_regression import LDScoreDesign
from bayesgen_cli.models.ldsc.checks import lacking_chromosomes
from bayesgen_cli.models.ldsc.scores import PanelScores, plan_panel_scores
from bayesgen_kernels.arrays import Floats

_BASES_PER_BLOCK = 2e6
"""Files of LD scores do not give their window, so a jackknife block is long enough if it spans this many bases."""
_LD_SCORES_PER_BLOCK = 40
"""It is also long enough if its variants number this many times their mean weight score."""


@dataclass(frozen=True)
class Scored:
    """A study with the LD scores of its variants."""

    study: Harmonised
    """Its `dropped` and `warnings` cover the scores too."""
    design: LDScoreDesign
    """It has a column for each of the study's rows."""

    def column(self, name: str) -> Floats:
        """Return a column of the study's table, such as `z` or `n`."""
        return self.study.stats.table[name].to_numpy()


def match_study(stats: SumStats, variants: pl.DataFrame, source: str, signed: bool = True) -> Harmonised:
    """Match a genome-wide study to a reference's `variants`, and warn of chromosomes that either lacks.

    `source` names the reference in messages. With `signed=False` the study needs no alleles, as only z² will be used.
    """
    require_genome_wide(stats)
    study = harmonise(stats, variants, source, signed=signed)
    log.info(f"{stats.name}: {study.index.size:,} of its variants are in {source}.")
    # The reference is in genome order, so each run of one label is a chromosome. Find those that the study has.
    labels = variants["chrom"].rle().struct.unnest()
    lacking = lacking_chromosomes(stats, labels.select(chrom="value"), source)
    ends = labels["len"].cum_sum().to_numpy()
    studied = labels.filter(np.diff(np.searchsorted(study.index, ends), prepend=0) > 0)
    covered = float(studied["len"].sum()) / variants.height
    study = replace(study, n_reference=variants.height, covered=covered, warnings=study.warnings + lacking)
    if covered > 0.99:
        return study
    names = studied["value"].unique(maintain_order=True)
    warning = (
        f"{stats.name} covers only chromosome{'s' * (names.len() > 1)} {', '.join(names)} of {source}. Its h2 is that "
        f"of a whole genome with the same h2 per variant; the part that was studied has about {covered:.3g} of it."
    )
    return replace(study, warnings=(*study.warnings, warning))


def _scored(
    study: Harmonised, values: np.ndarray, weight_scores: Floats, categories: Categories, source: str
) -> Scored:
    """Pair a study with its scores. Empty annotations, a second base, and variants with no weight score are dropped."""
    dropped, warnings = [study.stats.dropped], list(study.warnings)
    kept = []
    for number, (name, row) in enumerate(zip(categories.names, values, strict=True)):
        if not row.any():
            dropped.append(dropped_rows("annotation", [name], "empty: its LD scores are all 0"))
            warnings.append(f"The annotation {name!r} is empty near the study's variants, and is left out.")
        elif name.rstrip("0123456789") == f"{BASE}_" and BASE in categories.names and _is_base(categories, number):
            dropped.append(dropped_rows("annotation", [name], f"a repeat of {BASE}"))
        else:
            kept.append(number)
    if not kept:
        raise InputError(f"{source}: the LD scores are all 0. Check the annotations that they were made from.")
    if len(kept) < len(values):
        values, categories = values[kept], categories.take(np.array(kept))
    if not categories.counts.sum() > 0:
        raise InputError(f"{source}: M, the number of common variants, is 0. Count all variants with --not-M-5-50.")
    design = LDScoreDesign(values, values.sum(axis=0, dtype=float), weight_scores, categories, source)
    table, index = study.stats.table, study.index
    unweighted = np.isnan(weight_scores)
    if unweighted.all():
        raise InputError(
            f"{study.stats.source}: none of its variants is in the files of --w-ld-chr. Check that prefix."
        )
    if unweighted.any():
        dropped.append(dropped_rows("variant", table["variant"].filter(unweighted), "has no regression weight"))
        table = table.filter(~unweighted)
        index = index[~unweighted]
        design = design.take(np.flatnonzero(~unweighted))
    stats = replace(study.stats, table=table, dropped=pl.concat(dropped))
    return Scored(replace(study, index=index, stats=stats, warnings=tuple(warnings)), design)


def _is_base(categories: Categories, number: int) -> bool:
    """Tell whether an annotation counts as many variants as the base does."""
    return bool(np.isclose(categories.counts[number], categories.counts[categories.names.index(BASE)], rtol=1e-2))


def with_scores(stats: SumStats, scores: LDScores, *, overwrite: bool = False) -> Scored:
    """Match a study to LD scores that were read from files.

    Scores that have no weight scores serve as their own. `overwrite` reuses their memory, and so spoils them.
    """
    study = match_study(stats, scores.variants, scores.source)
    size = study.index.size
    values = scores.values[:, :size] if overwrite else np.empty((len(scores.values), size), scores.values.dtype)
    for row, reference_row in zip(values, scores.values, strict=True):
        row[:] = reference_row[study.index]
    weights = values.sum(axis=0, dtype=float) if scores.weight_scores is None else scores.weight_scores[study.index]
    study = replace(study, stats=replace(study.stats, dropped=pl.concat([study.stats.dropped, scores.dropped])))
    scored = _scored(study, values, weights, scores.categories, scores.source)
    # Count the bases that the study spans. The step back at the start of each chromosome counts as 0.
    span = int(study.stats.table["pos"].diff().clip(0).sum())
    weights = scored.design.weight_scores
    independent = max(MIN_BLOCKS, span / _BASES_PER_BLOCK, weights.size / max(weights.mean(), 1) / _LD_SCORES_PER_BLOCK)
    return replace(scored, design=replace(scored.design, independent_blocks=int(independent)))


def plan_with_panel(
    studies: Iterable[Harmonised],
    panel: LDPanel,
    annotations: pl.DataFrame | None = None,
    *,
    common_only: bool = True,
    threads: int = 1,
) -> Stages[list[Scored]]:
    """Give each study the LD scores of its variants, computed from `panel`. `studies` come from `match_study`.

    One pass gives the regressors, and each study's regression weight scores, which sum r² over its own variants only.
    With `common_only`, h2 is that of the variants with MAF above 5%.

    Each strip (a run of rows of the LD matrix) is a unit of work that can run alone.
    """
    studies = list(studies)
    subsets = np.zeros((len(studies), panel.n_variants), bool)
    for subset, study in zip(subsets, studies, strict=True):
        subset[study.index] = True
    wanted = np.logical_or.reduce(subsets)

    def attach(panel_scores: PanelScores) -> list[Scored]:
        categories = panel_scores.scores.categories if common_only else panel_scores.over_all
        scored = []
        for study, in_study, weights in zip(studies, subsets[:, wanted], panel_scores.subset_scores, strict=True):
            paired = _scored(
                study, panel_scores.scores.values.compress(in_study, axis=1), weights[in_study], categories, panel.name
            )
            independent = independent_blocks(panel.window_ends, study.index)
            design = replace(paired.design, n_blocks=min(independent, N_BLOCKS), independent_blocks=independent)
            scored.append(replace(paired, design=design))
        return scored

    return plan_panel_scores(panel, annotations, wanted=wanted, subsets=list(subsets), threads=threads).then(attach)


with_panel = run_whole(plan_with_panel)
