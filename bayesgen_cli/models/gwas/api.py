"""`gwas`: labelled genotypes and traits in, a `Result` out."""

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
from bayesgen_cli.data.result import Result
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.execution.stages import Cost, Preparation, Stages, joined, run_whole
from bayesgen_cli.lmm.duplicates.records import without_duplicates
from bayesgen_cli.lmm.duplicates.search import find_duplicates
from bayesgen_cli.lmm.pcgc import check_binary
from bayesgen_cli.models.gwas.analysis import CohortPlanner, CohortResult, TraitFailures
from bayesgen_cli.models.gwas.cohort import Cohort, GwasData, add_to_cohorts, restrict_to_kinship
from bayesgen_cli.models.gwas.describe import describe_methods, scan_failures, scan_notes, scan_warnings
from bayesgen_cli.models.gwas.haplotypes import build_haplotypes
from bayesgen_cli.models.gwas.settings import Settings
from bayesgen_cli.models.gwas.tables import TraitTables

TABLES = ("assoc", "summary", "qq", "fragments", "components")

_COST_OF_TABULATING_A_TEST = Cost(seconds=8e-7, megabytes=2.2e-4)
_UNSAVED = Preparation()


@dataclass(frozen=True)
class CheckedGwas:
    """The inputs of a run once they are checked, with the usable traits grouped into cohorts. Nothing is fitted yet."""

    data: GwasData
    traits: list[Trait]
    cohorts: list[Cohort]
    failures: TraitFailures

    def dropped(self, untested: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
        """List all that was dropped, given each trait's `untested` variants. What only some traits lose says so."""
        by_trait = [
            pl.concat([trait.dropped, untested.get(trait.name, trait.dropped.clear())]).with_columns(
                trait=pl.lit(trait.name)
            )
            for trait in self.traits
        ]
        groups = pl.concat(by_trait).group_by("kind", "id", "reason", maintain_order=True)
        rows = groups.agg(pl.col("trait").first(), count=pl.col("trait").n_unique())
        whose = pl.when(pl.col("count") == 1).then("trait").otherwise(pl.lit("several of the traits"))
        only_some = pl.col("count") < len(by_trait)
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
    failures, kept, cohorts = TraitFailures(len(given) + len(unread) > 1, list(unread)), [], list[Cohort]()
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
    n_tests, each = checked.data.tested.n_variants * len(checked.traits), _COST_OF_TABULATING_A_TEST
    stages = joined(plans).then(partial(_tabulate, checked))
    return replace(stages, combining_cost=Cost(n_tests * each.seconds, n_tests * each.megabytes))


def _tabulate(checked: CheckedGwas, results: Sequence[CohortResult]) -> Result:
    """Make each trait's tables and join them, with the warnings, the methods and the run record."""
    data, failures = checked.data, checked.failures
    tables, untested, warnings = {}, {}, list[str]()
    for result in results:
        for trait in result.scans:
            with failures.tolerated([name := result.cohort.names[trait]]):
                builder = TraitTables(result, trait, data.settings)
                tables[name], untested[name] = builder.build()
                inflation, assoc = tables[name]["summary"]["estimate"][0], tables[name]["assoc"]
                log.info(f"Tested {assoc.height:,} variants against {name}: lambda_gc {inflation:.3f}.")
                for note in scan_notes(result, trait):
                    log.info(note)
                warnings += scan_warnings(data, result, trait, inflation, assoc.height)
                failures.messages += scan_failures(data, result, trait, builder.loses_every_hit)
    failures.require_any(tables)
    tested = [trait for trait in checked.traits if trait.name in tables]
    names = [trait.name for trait in tested]

    def labelled(name: str, kind: str) -> pl.DataFrame:
        return tables[name][kind].with_columns(trait=pl.lit(name)) if failures.several else tables[name][kind]

    of_all_traits = {
        kind: pl.concat([labelled(name, kind) for name in names if kind in tables[name]], how="diagonal_relaxed")
        for kind in TABLES
        if any(kind in of_trait for of_trait in tables.values())
    }
    record = {
        "model": data.settings.method,
        "traits": names,
        "saddlepoint": [one.cohort.names[k] for one in results for k, scan in one.scans.items() if scan.saddlepoint],
        "n_samples": max(result.cohort.samples.size for result in results),
        "n_variants": max(of_trait["assoc"].height for of_trait in tables.values()),
        "cohorts": [
            {"traits": one.cohort.names, "n": one.cohort.samples.size, "pcs": one.n_pcs, **one.record}
            for one in results
        ],
    }
    dropped, methods = replace(checked, traits=tested).dropped(untested), describe_methods(data, results)
    return Result(of_all_traits, {}, dropped, methods, tuple(failures.messages), tuple(dict.fromkeys(warnings)), record)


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
