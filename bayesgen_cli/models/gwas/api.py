"""`gwas`: labelled genotypes and traits in, a `Result` out.

A *cohort* is a set of traits that have the same samples and covariates, and so share one *scan*, or pass over the
variants. A LOCO group is a set of variants, usually a chromosome, that is left out of the GRM when they are tested.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.filters import Filters, filter_genotypes
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.kinship import Kinship
from bayesgen_cli.data.result import Result, StreamedTable, Tables
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.execution.stages import Cost, Preparation, Stages, joined, run_whole
from bayesgen_cli.lmm.duplicates.records import without_duplicates
from bayesgen_cli.lmm.duplicates.search import find_duplicates
from bayesgen_cli.lmm.pcgc import check_binary
from bayesgen_cli.models.gwas.analysis import CohortPlanner, CohortResult, TraitFailures
from bayesgen_cli.models.gwas.assoc import SpooledAssoc, assoc_table
from bayesgen_cli.models.gwas.cohort import Cohort, GwasData, add_to_cohorts, restrict_to_kinship
from bayesgen_cli.models.gwas.describe import describe_methods, scan_failures, scan_notes, scan_warnings
from bayesgen_cli.models.gwas.haplotypes import build_haplotypes
from bayesgen_cli.models.gwas.settings import Settings
from bayesgen_cli.models.gwas.tables import TraitTables

TABLES = ("assoc", "summary", "qq", "fragments", "components")

# Measured costs of making and writing the tables, for `check --estimate`.
_SECONDS_TO_TABULATE_A_TEST = 8e-7
_MEGABYTES_PER_VARIANT = 2.2e-4
_UNSAVED = Preparation()


@dataclass(frozen=True)
class CheckedGwas:
    """The inputs of a run once they are checked, with the usable traits grouped into cohorts. Nothing is fitted yet."""

    data: GwasData
    traits: list[Trait]
    cohorts: list[Cohort]
    failures: TraitFailures

    def dropped(self, assoc: Mapping[str, SpooledAssoc]) -> pl.DataFrame:
        """List all that was dropped, with the variants that have no test in each trait's `assoc`.

        The reason names the trait if a record was not dropped from all of them.
        """
        rows = pl.DataFrame()  # Each distinct record, with the first trait that lost it and the number that did.
        for trait in self.traits:
            untested = [assoc[trait.name].dropped(self.data.tested.variants["variant"])] if assoc else []
            of_trait = pl.concat([trait.dropped, *untested]).unique(maintain_order=True)
            rows = pl.concat([rows, of_trait.with_columns(trait=pl.lit(trait.name), count=1)], how="diagonal")
            groups = rows.group_by("kind", "id", "reason", maintain_order=True)
            rows = groups.agg(pl.col("trait").first(), pl.col("count").sum())
        whose = pl.when(pl.col("count") == 1).then("trait").otherwise(pl.lit("several of the traits"))
        only_some = pl.col("count") < len(self.traits)
        reason = pl.when(only_some).then(pl.format("{}, for {}", "reason", whose)).otherwise("reason")
        of_grm = [] if self.data.kinship is None else [self.data.kinship.dropped]
        return pl.concat([self.data.tested.dropped, *of_grm, rows.select("kind", "id", reason=reason)])


def prepare(
    genotypes: Genotypes,
    traits: Trait | Sequence[Trait],
    settings: Settings,
    *,
    kinship: Kinship | None = None,
    regions: Sequence[str] = (),
    fragments: pl.Series | None = None,
    unread: Sequence[str] = (),
    threads: int = 1,
) -> CheckedGwas:
    """Check the arguments of `gwas`, drop duplicate samples, and group the traits that can share a scan.

    `unread` says why other traits that were asked for could not be read.
    """
    given = [traits] if isinstance(traits, Trait) else list(traits)
    if len({trait.name for trait in given}) != len(given) or not (given or unread):
        raise SettingError("give one or more traits, each with a name of its own.")
    if kinship is not None and not settings.needs_kinship:
        raise SettingError("--kinship is only for --method lmm and --pcs. Leave it out.")
    failures = TraitFailures(several=len(given) + len(unread) > 1, messages=list(unread))
    kept: list[Trait] = []
    cohorts: list[Cohort] = []
    duplicates = find_duplicates(genotypes, kinship)
    for trait in given:
        with failures.tolerated([trait.name]):
            usable = trait if kinship is None else restrict_to_kinship(trait, genotypes, kinship)
            usable = without_duplicates(usable, duplicates, genotypes.samples["iid"], settings.duplicates)
            add_to_cohorts(cohorts, usable, settings, genotypes)
            kept.append(usable)
    failures.require_any(kept)
    if settings.pop_prev is not None:
        check_binary(kept)
    if settings.rank_normal and all(trait.binary for trait in kept):
        raise SettingError("--rank-normal is only for quantitative traits. Leave it out.")
    if settings.binary_model != "auto" and not any(trait.binary for trait in kept):
        raise SettingError("--binary-model is only for binary traits. Leave it out.")
    if settings.saddlepoint != "auto" and all(cohort.binary for cohort in cohorts):
        raise SettingError("--saddlepoint is only for linear models, and these are logistic. Leave it out.")
    tested = filter_genotypes(genotypes, Filters(regions=regions))
    if fragments is not None:
        inside = genotypes.variants["variant"].is_in(tested.variants["variant"].implode())
        haplotypes = build_haplotypes(tested, fragments.filter(inside))
        tested, fragments = haplotypes.markers, haplotypes.fragments
    data = GwasData(genotypes, tested, settings, duplicates, kinship, fragments, threads)
    return CheckedGwas(data, kept, cohorts, failures)


def plan_scans(checked: CheckedGwas, preparation: Preparation = _UNSAVED) -> Stages[Result]:
    """Fit every cohort's null models, and plan its scans. The units are LOCO groups or blocks of variants.

    The GRMs, PCs and null fits come through `preparation`, which can save them for other shards.
    """
    checked = replace(checked, failures=replace(checked.failures, messages=list(checked.failures.messages)))
    planner = CohortPlanner(checked.data, checked.failures, preparation)
    with threadpool_limits(1):
        plans = [plan for k, cohort in enumerate(checked.cohorts) for plan in planner.plan(cohort, f"cohort{k + 1}")]
    checked.failures.require_any(plans)
    n_variants = checked.data.tested.n_variants
    cost = Cost(n_variants * len(checked.traits) * _SECONDS_TO_TABULATE_A_TEST, n_variants * _MEGABYTES_PER_VARIANT)
    return replace(joined(plans).then(partial(_tabulate, checked)), combining_cost=cost)


def _tabulate(checked: CheckedGwas, results: Sequence[CohortResult]) -> Result:
    """Make each trait's tables and join them, with the warnings, the methods and the run record."""
    data, failures = checked.data, checked.failures
    assoc: dict[str, SpooledAssoc] = {}
    tables: dict[str, dict[str, pl.DataFrame]] = {}
    warnings: list[str] = []
    for result in results:
        for trait in result.scans:
            name = result.cohort.names[trait]
            with failures.tolerated([name]):
                builder = TraitTables(result, trait, data.settings)
                assoc[name], tables[name] = builder.build()
                inflation = tables[name]["summary"]["estimate"][0]
                log.info(f"Tested {assoc[name].n_tests:,} variants against {name}: lambda_gc {inflation:.3f}.")
                for note in scan_notes(result, trait):
                    log.info(note)
                warnings += scan_warnings(data, result, trait, inflation, assoc[name].n_tests)
                failures.messages += scan_failures(data, result, trait, builder.loses_every_hit)
    failures.require_any(tables)
    tested = [trait for trait in checked.traits if trait.name in tables]
    names = [trait.name for trait in tested]

    def labelled(name: str, kind: str) -> pl.DataFrame:
        return tables[name][kind].with_columns(trait=pl.lit(name)) if failures.several else tables[name][kind]

    of_all_traits: dict[str, pl.DataFrame | StreamedTable] = {
        "assoc": assoc_table(data.tested.variants, {name: assoc[name] for name in names}, failures.several)
    }
    for kind in TABLES:
        if pieces := [labelled(name, kind) for name in names if kind in tables[name]]:
            of_all_traits[kind] = pl.concat(pieces, how="diagonal_relaxed")
    record = {
        "model": data.settings.method,
        "traits": names,
        "saddlepoint": [
            result.cohort.names[k] for result in results for k, scan in result.scans.items() if scan.saddlepoint
        ],
        "n_samples": max(result.cohort.samples.size for result in results),
        "n_variants": max(of_trait.n_tests for of_trait in assoc.values()),
        "cohorts": [
            {"traits": result.cohort.names, "n": result.cohort.samples.size, "pcs": result.n_pcs, **result.record}
            for result in results
        ],
    }
    return Result(
        Tables(of_all_traits),
        dropped=replace(checked, traits=tested).dropped(assoc),
        methods=describe_methods(data, results),
        failures=tuple(failures.messages),
        warnings=tuple(dict.fromkeys(warnings)),
        record=record,
    )


def plan_gwas(
    genotypes: Genotypes,
    traits: Trait | Sequence[Trait],
    settings: Settings | None = None,
    *,
    kinship: Kinship | None = None,
    regions: Sequence[str] = (),
    fragments: pl.Series | None = None,
    threads: int = 1,
    preparation: Preparation = _UNSAVED,
) -> Stages[Result]:
    """Test each variant for association with each trait, by default in a mixed model with LOCO.

    `kinship` is a GRM to use in place of one computed from the genotypes. `regions` limit which variants are tested,
    but not which make the GRM. `fragments` names each variant's fragment, to test haplotypes of inbred lines instead.

    The tables are `assoc`, `summary` and `qq`, with `components` if PCs were fitted and `fragments` for haplotypes.
    With several traits every table has a `trait` column, and a trait that cannot be tested is among the failures.

    `plan_scans` describes `preparation`.
    """
    checked = prepare(
        genotypes,
        traits,
        settings or Settings(),
        kinship=kinship,
        regions=regions,
        fragments=fragments,
        threads=threads,
    )
    return plan_scans(checked, preparation)


gwas = run_whole(plan_gwas)
