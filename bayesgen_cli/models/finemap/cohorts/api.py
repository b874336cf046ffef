"""Fine-mapping every locus of several cohorts' studies of one trait."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from bayesgen_cli.data.cohorts import dropped_by_cohort
from bayesgen_cli.data.dropped import dropped_rows, nothing_dropped
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.execution.stages import Stages
from bayesgen_cli.models.finemap.api import (
    StudyLoci,
    find_loci,
    ld_warnings,
    plan_locus_fits,
    require_usable,
    result_of,
    start_job,
    unmatched_lead_warnings,
)
from bayesgen_cli.models.finemap.cohorts.study import Cohort, checked_shared_locus
from bayesgen_cli.models.finemap.cohorts.susie import MultiAncestrySusie
from bayesgen_cli.models.finemap.outcome import LocusOutcome
from bayesgen_cli.models.finemap.study import FinemapStudy
from bayesgen_cli.models.ld.z_check import CONTRADICTS_LD


def _with_largest_z(pooled: FinemapStudy, cohorts: Sequence[Cohort]) -> FinemapStudy:
    """Give each variant its largest |z| in any cohort or in the meta-analysis, by which loci are chosen."""
    largest = np.abs(pooled.table["z"].to_numpy())
    for cohort in cohorts:
        matched = cohort.variant >= 0
        np.maximum.at(largest, cohort.variant[matched], np.abs(cohort.study.table["z"].to_numpy()[matched]))
    return replace(pooled, table=pooled.table.with_columns(z=largest))


def _cohort_warnings(cohort: Cohort, study_loci: StudyLoci, loci: pl.DataFrame) -> Iterator[str]:
    """Warn of the cohort's top variants that its LD lacks, and of LD that was inferred or is from a small panel."""
    regions = [replace(region, rows=cohort.rows_among(region.rows)) for region in study_loci.regions]
    within_regions = bool(study_loci.requested_regions or (cohort.study.ld and cohort.study.ld.is_matrix))
    yield from unmatched_lead_warnings(cohort.study, regions, within_regions, study_loci.job.settings)
    if f"ld:{cohort.name}" in loci.columns:
        own_loci = loci.rename({f"{fact}:{cohort.name}": fact for fact in ("ld", "ld_known")})
        yield from ld_warnings(cohort.study, study_loci.method, own_loci)


def _result(study_loci: StudyLoci, cohorts: Sequence[Cohort], outcomes: list[LocusOutcome]) -> Result:
    """Make the result as for one study, with each cohort's warnings, and with the cohort that each outlier left."""
    rows = [
        outcome.tables["loci"].with_columns(locus=pl.lit(region.name))
        for region, outcome in zip(study_loci.regions, outcomes, strict=True)
    ]
    loci = pl.concat(rows, how="diagonal_relaxed") if rows else pl.DataFrame()
    warnings = [warning for cohort in cohorts for warning in _cohort_warnings(cohort, study_loci, loci)]
    result = result_of(replace(study_loci, warnings=[*study_loci.warnings, *warnings]), outcomes)
    dropped = nothing_dropped()
    if tables := [outcome.tables["outliers"] for outcome in outcomes if "outliers" in outcome.tables]:
        outliers, names = pl.concat(tables), [cohort.name for cohort in cohorts]
        ids = [outliers.filter(cohort=name)["variant"].unique(maintain_order=True) for name in names]
        dropped = dropped_by_cohort(names, [dropped_rows("variant", each, CONTRADICTS_LD) for each in ids])
    external = [cohort.name for cohort in cohorts if "outside" in loci.get_column(f"ld:{cohort.name}", default=())]
    text = f"The likelihood allowed for the sampling error of the LD panel in {', '.join(external)}." * bool(external)
    return replace(
        result, dropped=pl.concat([study_loci.study.dropped, dropped]), methods=result.methods + Methods(text)
    )


def plan_finemap_cohorts(
    pooled: FinemapStudy,
    cohorts: Sequence[Cohort],
    method: MultiAncestrySusie,
    regions: Sequence[str] = (),
    **job_options: Any,
) -> Stages[Result]:
    """Fine-map `regions`, or else every locus that is significant in a cohort or in the meta-analysis.

    `pooled` and `cohorts` come from `pool_studies`. The studies must not share samples. The tables are those of
    `plan_finemap`, with each cohort's posterior effect as `beta:NAME`. `job_options` are those of `start_job`.
    """
    method = replace(method, per_allele=pooled.per_allele)
    job = start_job(method, **job_options)
    for cohort in cohorts:
        require_usable(cohort.study, method, job.settings)
    study_loci = find_loci(_with_largest_z(pooled, cohorts), method, regions, job)
    study_loci = replace(study_loci, study=pooled, check=partial(checked_shared_locus, cohorts))
    return plan_locus_fits([study_loci]).then(lambda outcomes: _result(study_loci, cohorts, outcomes[0]))
