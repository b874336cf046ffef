"""Fine-mapping every locus of a study by one method."""

import random
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.base.progress import log, progress
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.genotypes import VARIANT_COLUMNS
from bayesgen_cli.data.proxy_signs import signs_error, wrong_signs
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.execution.blas import with_one_blas_thread
from bayesgen_cli.execution.stages import Cost, Stages, over_items, run_whole
from bayesgen_cli.inference.checkpoint import Checkpoint, chosen_fields, fingerprint
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.findings import Finding, findings_result
from bayesgen_cli.models.finemap.method import FinemapJob, Method, unit_name
from bayesgen_cli.models.finemap.outcome import LocusCheck, LocusOutcome, checked_locus, fit_region
from bayesgen_cli.models.finemap.regions import (
    Region,
    genome_coordinates,
    lead_variants,
    named_regions,
    significant_regions,
    whole_region,
)
from bayesgen_cli.models.finemap.settings import ASSUMED_PANEL_SIZE, MAX_LD_VARIANTS, FinemapSettings
from bayesgen_cli.models.finemap.single import OneVariant
from bayesgen_cli.models.finemap.study import FinemapStudy
from bayesgen_cli.models.finemap.tables import gather_draws, gather_tables
from bayesgen_cli.models.ld.z_check import CONTRADICTS_LD

_SMALL_PANEL = 0.01
"""An external panel under this share of the study's size draws a warning."""
_WARNINGS_SHOWN = 5
"""Of many loci's warnings, only this many are shown outside the table `loci`."""


@dataclass(frozen=True)
class StudyLoci:
    """The loci of one study, with the method and the job that will fit them."""

    study: FinemapStudy
    regions: list[Region]
    method: Method
    job: FinemapJob
    requested_regions: Sequence[str]
    """These are the regions that the user named."""
    warnings: Sequence[str]
    check: LocusCheck = checked_locus
    """It gathers and checks a region's data. A fit to several cohorts has its own."""


def _choose_regions(
    study: FinemapStudy, requested: Sequence[str], method: Method, settings: FinemapSettings
) -> tuple[list[Region], list[str]]:
    """Return the regions that `requested` names, or else the significant loci, with any warnings."""
    table, ordered = study.table, study.ld is not None
    if requested and study.ld and study.ld.other_build:
        raise SettingError(
            f"--region: {study.source} and {study.ld.name} are on different genome builds, so a region could mean "
            "either. Give it on the LD's build with --column pos=none, or leave it out."
        )
    if requested:
        return named_regions(table, requested, study.source, ordered), []
    if study.ld and study.ld.is_matrix and (single_region := whole_region(table, ordered)):
        return [single_region], []
    coordinates = genome_coordinates(table)
    if coordinates.max() < 0 and table.height > MAX_LD_VARIANTS and not settings.all_variants:
        raise InputError(
            f"{study.source}: its {table.height:,} variants have no positions, so they cannot be divided into loci. "
            "Give --column chrom=NAME and --column pos=NAME, a panel with --ld, or one locus's variants."
        )
    if coordinates.max() < 0:
        note = f"{study.source} has no positions, so all its variants are taken as one locus."
        return [region for region in [whole_region(table, ordered)] if region], [note]
    regions = significant_regions(table, coordinates, settings, MAX_LD_VARIANTS if method.needs_ld else np.inf, ordered)
    warnings = []
    if n_unplaced := int((coordinates < 0).sum()):
        hits = lead_variants(table.filter(pl.Series(coordinates < 0)), settings)["variant"]
        among = f" Some are significant: {examples(hits)}." if hits.len() else ""
        warnings.append(f"{study.source}: {n_unplaced:,} variants have no position, and so are in no locus.{among}")
    if regions:
        return regions, warnings
    unusable_leads = lead_variants(study.unfiltered, settings)["variant"]
    if unusable_leads.len():
        reason = (
            "have no position" if n_unplaced else f"could not be matched to {study.ld.name if study.ld else 'the LD'}"
        )
        raise InputError(
            f"{study.source}: all the significant variants {reason} ({examples(unusable_leads)}), so there is no locus "
            f"to map. Give positions and LD that cover them, or name a --region."
        )
    warnings.append(
        f"No variant has p under {settings.p_threshold:g}, so there is no significant locus to fine-map. "
        "To look further, give --region or raise --p-threshold."
    )
    return regions, warnings


def unmatched_lead_warnings(
    study: FinemapStudy, regions: list[Region], within_regions: bool, settings: FinemapSettings
) -> Iterator[str]:
    """Warn of top variants that the LD lacks, since one may be causal.

    With `within_regions`, only the variants that lie in one of `regions` count.
    """
    if study.ld is None or study.unfiltered.height == study.table.height:
        return
    leads = lead_variants(study.unfiltered, settings)
    unmatched = leads.filter(pl.col("variant").is_in(study.dropped["id"].implode())).sort(-pl.col("z").abs(), "variant")
    if within_regions:
        ends = [study.table.select("chrom", "pos")[region.rows[[0, -1]]] for region in regions if region.rows.size]
        coordinates = genome_coordinates(pl.concat([unmatched.select("chrom", "pos"), *ends]))
        lead_coordinates = coordinates[: unmatched.height, None]
        starts, stops = coordinates[unmatched.height :].reshape(-1, 2).T
        inside = (lead_coordinates >= starts) & (lead_coordinates <= stops)
        unmatched = unmatched.filter(np.count_nonzero(inside, axis=1) > 0)
    if unmatched.height:
        yield (
            f"{unmatched.height:,} of the study's top variants could not be matched to {study.ld.name} "
            f"({examples(unmatched['variant'])}), so their signals are missed or credited to proxies. "
            "Use LD that has them."
        )


def ld_warnings(study: FinemapStudy, method: Method, loci: pl.DataFrame) -> Iterator[str]:
    """Warn where LD had to be inferred, or is from a small external panel or one of unknown size."""
    if study.ld is None or "ld" not in loci.columns:
        return
    if (incomplete := loci.filter(pl.col("ld_known") < 1)).height:
        yield (
            f"{study.ld.name} lacks the LD of distant pairs in {incomplete.height:,} of {loci.height:,} loci "
            f"({examples(incomplete['locus'])}), so it was inferred from the variants between them, and as 0 where "
            f"none links them. For exact LD, give the panel's genotypes with --geno, or widen the store's window."
        )
    if not (method.needs_ld and (loci["ld"] == "outside").any()):
        return
    if study.ld.n_samples is None:
        yield (
            f"z does not show that {study.ld.name} is in-sample LD, so the fit allows for the mismatch of an "
            f"external panel of {ASSUMED_PANEL_SIZE}. Give its size with --ld-samples, or give --in-sample."
        )
    elif study.ld.n_samples < _SMALL_PANEL * np.nan_to_num(study.table["n"].to_numpy(), posinf=0).max():
        yield (
            f"{study.ld.name} is a small panel ({study.ld.n_samples:,} people) for this study. The fit allows for the "
            "mismatch, so sets are wider, and weak signals beside strong ones are lost. A larger panel would help."
        )


def _digests(studies: Sequence[StudyLoci]) -> dict[str, str]:
    """Return the fingerprints of the data and the settings, which tie a checkpoint to this run."""

    def data(study: FinemapStudy, regions: list[Region]) -> Iterator[object]:
        for region in regions:
            yield region.name
            yield study.table.select(pl.selectors.float())[region.rows].to_numpy()
            if study.ld and 0 < region.rows.size <= MAX_LD_VARIANTS:
                yield study.ld.correlate(region.rows)[0]
        if study.ld:
            yield study.ld.n_samples, study.ld.in_sample

    settings = [studies[0].method, chosen_fields(studies[0].job.settings), chosen_fields(studies[0].job.sampling)]
    inputs = (item for study_loci in studies for item in data(study_loci.study, study_loci.regions))
    return {"data": fingerprint(inputs), "settings": fingerprint(settings)}


def _estimate_sampling(loci: Sequence[tuple[StudyLoci, Region]], budget_seconds: float) -> Cost:
    """Estimate the cost of sampling all the loci from a few iterations at each of a few."""
    began, costs = time.perf_counter(), list[Cost]()
    for study_loci, region in random.Random(0).sample(loci, len(loci)):
        start = time.perf_counter()
        try:
            locus, _ = checked_locus(study_loci.study, region, study_loci.method, study_loci.job)
            chains = study_loci.method.plan_sampler(locus, study_loci.job)
        except InputError:
            continue
        costs.append(Cost(time.perf_counter() - start) + chains.estimate(budget_seconds / 4, study_loci.job.threads))
        if len(costs) > 1 and time.perf_counter() - began > budget_seconds:
            break
    typical = costs[1:] or costs or [Cost()]  # The first locus also loads the kernels.
    return replace(typical[0], seconds=len(loci) * sum(cost.seconds for cost in typical) / len(typical))


def plan_locus_fits(studies: Sequence[StudyLoci]) -> Stages[list[list[LocusOutcome]]]:
    """Plan the fit of every locus of every study, each as a unit of work that can run alone.

    The plan's result has a list of outcomes for each study. A locus that is fitted by MCMC is checkpointed when done.
    """
    job = studies[0].job
    loci = [(study_loci, region) for study_loci in studies for region in study_loci.regions]
    uses_mcmc = studies[0].method.samples and not job.checking
    if loci and not job.checking:
        log.info(f"Fine-mapping {len(loci):,} {'locus' if len(loci) == 1 else 'loci'} by {studies[0].method.name}.")

    def fit(locus: tuple[StudyLoci, Region]) -> LocusOutcome:
        study_loci, region = locus
        work = partial(fit_region, study_loci.study, region, study_loci.method, study_loci.job, study_loci.check)
        if not uses_mcmc:
            return work()
        return LocusOutcome.restored(
            job.checkpoint.finished(f"finished {unit_name(region.name)}", lambda: work().state())
        )

    if uses_mcmc:
        job.checkpoint.begin(lambda: _digests(studies))

    def gather(fitted: Iterator[LocusOutcome]) -> list[list[LocusOutcome]]:
        outcomes = []
        with progress("Loci") as update:
            for outcome in fitted:
                outcomes.append(outcome)
                update(len(outcomes), len(loci))
        if outcomes and all(outcome.refusal for outcome in outcomes):
            job.checkpoint.discard()  # It holds only refusals, and would stand in the way of the corrected run.
            raise InputError(outcomes[0].refusal)
        remaining = iter(outcomes)
        return [list(islice(remaining, len(study_loci.regions))) for study_loci in studies]

    # A sampler puts its chains on the threads, so its loci go one at a time.
    stages = with_one_blas_thread(over_items("loci", fit, loci, 1 if uses_mcmc else job.threads, gather))
    return replace(stages, estimator=partial(_estimate_sampling, loci)) if uses_mcmc else stages


def _locus_warnings(regions: list[Region], outcomes: list[LocusOutcome]) -> list[str]:
    """Return the loci's warnings, or the first few of many. The table `loci` has them all."""
    notes = [
        f"{region.name}: {note}" for region, outcome in zip(regions, outcomes, strict=True) for note in outcome.warnings
    ]
    if len(notes) <= 2 * _WARNINGS_SHOWN:
        return notes
    return [
        *notes[:_WARNINGS_SHOWN],
        f"{len(notes) - _WARNINGS_SHOWN:,} more warnings are in the column `note` of `loci`.",
    ]


def _describe(
    study: FinemapStudy, regions: Sequence[str], method: Method, job: FinemapJob, loci: pl.DataFrame
) -> Methods:
    """Write the methods paragraph."""
    settings, text = job.settings, []
    if not regions and not (study.ld and study.ld.is_matrix):
        text.append(
            f"Loci reached {settings.flank_kb:g} kb from each variant with p < {settings.p_threshold:g}, and were "
            "merged where they overlapped."
        )
    if study.ld and not study.individuals:
        text.append("Variants whose z contradicted their neighbours in LD were dropped.")
        if method.needs_ld and "ld" in loci.columns and (loci["ld"] == "outside").any():
            text.append("The likelihood allowed for the sampling error of the LD panel.")
    if method.name == "susie" and study.individuals and study.individuals.binary:
        text.append("Signals that a logistic likelihood-ratio test did not support were removed.")
    if "score" in study.table.columns and not method.samples:
        text.append("A variant's prior probability was in proportion to its functional score.")
    return study.methods + Methods(" ".join(text)) + method.describe(job)


def _findings(study: FinemapStudy, method: Method, unfitted: Result) -> Result:
    """Make the result of `check` from that of a run in which no locus was fitted."""
    loci = unfitted.tables["loci"]
    values = {"method": method.name, "variants": study.table.height}
    if "score" in study.table.columns:
        values["scored_variants"] = study.table["score"].count()
    findings: list[Finding] = [("finemap", item, value) for item, value in (values | {"loci": loci.height}).items()]
    for locus in loci.iter_rows(named=True):
        shown = ("n_variants", "lead", "ld", "ld_known", "outliers")
        # With several cohorts, a fact has a column for each, such as `ld:NAME`.
        items = [item for fact in shown for item in locus if item.partition(":")[0] == fact]
        findings += [(locus["locus"], item, locus[item]) for item in items if locus[item] is not None]
    return replace(findings_result(findings, unfitted.dropped, unfitted.warnings), failures=unfitted.failures)


def require_usable(study: FinemapStudy, method: Method, settings: FinemapSettings) -> None:
    """Stop if the method or the settings do not suit the study, or if many of its signs contradict the LD."""
    if method.needs_ld and study.ld is None:
        raise SettingError(f"--method {method.name} needs LD. Give --ld, or the panel's genotypes with --geno.")
    if settings.all_variants and not isinstance(method, OneVariant):
        raise SettingError(f"--all-variants does not apply to --method {method.name}. Leave it out.")
    # Errors this large are of a trait in its own units, or of a tiny study. The prior would shrink every effect.
    prior_is_guessed = not study.scale_is_known and settings.prior_sd is None and isinstance(method, OneVariant)
    if prior_is_guessed and np.quantile(study.table["se"].to_numpy(), 0.05) > study.default_prior_sd / 2:
        raise SettingError(
            f"{study.source} has no sample size, so the trait's scale is unknown, and its standard errors are too "
            "large for the default prior, which is that for log odds ratios. Give --n or --prior-sd."
        )
    ld = study.ld
    if ld and ld.known_pairs:
        problem = wrong_signs(study.table, ld.known_pairs, settings.max_outliers)
        if problem:
            raise signs_error(study.source, problem, ld.name)


def find_loci(study: FinemapStudy, method: Method, regions: Sequence[str], job: FinemapJob) -> StudyLoci:
    """Find the study's loci, and let the method estimate its prior from the whole study.

    The job that comes back with them has the study's prior SD.
    """
    require_usable(study, method, job.settings)
    job = replace(job, prior_sd=job.settings.prior_sd or study.default_prior_sd)
    loci, warnings = _choose_regions(study, regions, method, job.settings)
    with threadpool_limits(1):
        return StudyLoci(study, loci, method.prepare(study, job), job, regions, warnings)


def start_job(
    method: Method,
    settings: FinemapSettings | None = None,
    sampling: Sampling = Sampling(),
    checkpoint: Checkpoint | None = None,
    threads: int = 1,
    checking: bool = False,
) -> FinemapJob:
    """Gather the options of a run into the job that `find_loci` takes. It has no prior SD yet."""
    job = FinemapJob(settings or FinemapSettings(), np.nan, sampling, checkpoint or Checkpoint(), threads, checking)
    if method.samples:
        job.checkpoint.refuse_to_overwrite()
    return job


def plan_finemap(
    study: FinemapStudy,
    method: Method,
    regions: Sequence[str] = (),
    *,
    settings: FinemapSettings | None = None,
    sampling: Sampling = Sampling(),
    checkpoint: Checkpoint | None = None,
    threads: int = 1,
    checking: bool = False,
) -> Stages[Result]:
    """Fine-map each of `regions`, written `chr:from-to`, or else every significant locus of the study.

    The tables are `variants`, `sets`, `loci` and `summary`, and any of the method's own. With `checking`, nothing is
    fitted, and the one table is `findings`.

    Each locus is a unit of work that a shard can run alone.
    """
    study_loci = find_loci(study, method, regions, start_job(method, settings, sampling, checkpoint, threads, checking))
    return plan_locus_fits([study_loci]).then(lambda outcomes: result_of(study_loci, outcomes[0]))


finemap = run_whole(plan_finemap)


def result_of(study_loci: StudyLoci, outcomes: list[LocusOutcome]) -> Result:
    """Make one study's result from the outcomes of its loci."""
    study, method, job = study_loci.study, study_loci.method, study_loci.job
    regions, requested = study_loci.regions, study_loci.requested_regions
    settings, warnings = job.settings, list(study_loci.warnings)
    tables = gather_tables(study, regions, outcomes, method, job)
    if settings.all_variants and isinstance(method, OneVariant):
        log10_bf = method.log10_bfs(study.table["z"].to_numpy(), study.table["se"].to_numpy(), job)
        tables = {"bayes_factors": study.table.select(VARIANT_COLUMNS).with_columns(log10_bf=log10_bf)} | tables

    outliers: pl.Series | list[str] = (
        tables["outliers"]["variant"].unique(maintain_order=True) if "outliers" in tables else []
    )
    warnings += unmatched_lead_warnings(study, regions, bool(requested or (study.ld and study.ld.is_matrix)), settings)
    warnings += [*ld_warnings(study, method, tables["loci"]), *_locus_warnings(regions, outcomes)]
    failures = [
        f"{region.name}: {failure}"
        for region, outcome in zip(regions, outcomes, strict=True)
        for failure in (outcome.refusal, *outcome.failures)
        if failure
    ]
    result = Result(
        tables,
        gather_draws(regions, outcomes),
        pl.concat([study.dropped, dropped_rows("variant", outliers, CONTRADICTS_LD)]),
        _describe(study, requested, method, job, tables["loci"]),
        tuple(failures),
        (*study.warnings, *warnings),
        {"model": method.name, "n_variants": tables["variants"].height, "n_loci": len(regions)},
    )
    return _findings(study, method, result) if job.checking else result
