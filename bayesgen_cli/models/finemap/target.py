"""Restricting a study to the variants that a set of genotypes has."""

from dataclasses import replace

import polars as pl

from bayesgen_cli.base.errors import examples
from bayesgen_cli.data.alleles import variant_labels
from bayesgen_cli.data.cohorts import NOT_IN_TARGET, absent_from_target
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.ld_matrix import LDMatrix
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_cli.models.finemap.regions import lead_variants
from bayesgen_cli.models.finemap.settings import FinemapSettings
from bayesgen_cli.models.finemap.study import FinemapStudy, study_of_sumstats


def study_within_target(
    stats: SumStats,
    ld: LDPanel | LDMatrix | Genotypes | None,
    target: pl.DataFrame | None,
    settings: FinemapSettings,
    in_sample: bool = False,
    threads: int = 1,
) -> FinemapStudy:
    """Prepare a study as `study_of_sumstats` does, without the variants that `target` lacks, if it is given."""
    if target is None:
        return study_of_sumstats(stats, ld, in_sample, threads)
    absent = absent_from_target(stats, target)
    labelled = stats.table.with_columns(variant=variant_labels(stats.table), absent=absent)
    dropped = dropped_rows("variant", labelled["variant"].filter(absent), NOT_IN_TARGET)
    stats = replace(stats, table=stats.table.filter(~absent), dropped=pl.concat([stats.dropped, dropped]))
    study = study_of_sumstats(stats, ld, in_sample, threads)
    lost_leads = lead_variants(labelled, settings).filter("absent")["variant"]
    if lost_leads.is_empty():
        return study
    warning = (
        f"--target lacks {lost_leads.len():,} of the top variants of {stats.source} ({examples(lost_leads)}), so their "
        "signals are missed or credited to proxies."
    )
    return replace(study, warnings=(*study.warnings, warning))
