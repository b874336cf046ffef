"""`gwas`: labelled genotypes and traits in, a `Result` out."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain

import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base import shards
from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.base.memory import keep_freed_memory
from bayesgen_cli.base.progress import log
from bayesgen_cli.base.trial import expect
from bayesgen_cli.data.filters import Filters, filter_genotypes
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.kinship import Kinship
from bayesgen_cli.data.result import Result
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.models.duplicates.records import without_duplicates
from bayesgen_cli.models.duplicates.search import find_duplicates
from bayesgen_cli.models.gwas.cohort import Cohort, add_to_cohorts, restrict_to_kinship
from bayesgen_cli.models.gwas.describe import describe, doubts, faults, notes
from bayesgen_cli.models.gwas.haplotypes import build_haplotypes
from bayesgen_cli.models.gwas.settings import AXIS, Settings
from bayesgen_cli.models.gwas.study import Analysis, Study, analyse
from bayesgen_cli.models.gwas.tables import TraitTables
from bayesgen_cli.models.pcgc import check_binary

TABLES = ("assoc", "summary", "qq", "fragments", "components")

_SECONDS_TO_TABULATE, _MEGABYTES_OF_A_TEST = 8e-7, 2.2e-4


@dataclass
class Failures:
    """One trait of many may fail, and the rest go on."""

    allowed: bool
    messages: list[str]

    @contextmanager
    def of(self, names: Sequence[str]) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if not self.allowed or isinstance(error, SettingError):
                raise
            self.messages += [f"the trait {name!r} was not tested: {error}" for name in names]

    def stop_unless(self, anything: object) -> None:
        if not anything:
            raise InputError(f"no trait could be tested. For one, {self.messages[0]}")


@dataclass(frozen=True)
class Prepared:
    study: Study
    traits: list[Trait]
    cohorts: list[Cohort]
    failures: Failures

    def dropped(self, of_variants: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
        """What only one of the traits loses is listed with its name."""
        own = [
            pl.concat([trait.dropped, of_variants.get(trait.name, trait.dropped.clear())]).with_columns(
                trait=pl.lit(trait.name)
            )
            for trait in self.traits
        ]
        groups = pl.concat(own).group_by("kind", "id", "reason", maintain_order=True)
        rows = groups.agg(pl.col("trait").first(), count=pl.col("trait").n_unique())
        whose = pl.when(pl.col("count") == 1).then("trait").otherwise(pl.lit("several of the traits"))
        reason = pl.when(pl.col("count") < len(own)).then(pl.format("{}, for {}", "reason", whose)).otherwise("reason")
        given = [] if self.study.kinship is None else [self.study.kinship.dropped]
        return pl.concat([self.study.tested.dropped, *given, rows.select("kind", "id", reason=reason)])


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
) -> Prepared:
    """`regions` limit what is tested, and not the kinship. `fragments` names each variant's, to test haplotypes.

    `unread` says why other traits that were asked for could not be read.
    """
    given = [traits] if isinstance(traits, Trait) else list(traits)
    if len({trait.name for trait in given}) != len(given) or not (given or unread):
        raise SettingError("give one or more traits, each with a name of its own.")
    if kinship is not None and not settings.needs_kinship:
        raise SettingError("--kinship is only for --method lmm and --pcs. Leave it out.")
    failures, kept, cohorts = Failures(len(given) + len(unread) > 1, list(unread)), [], list[Cohort]()
    duplicates = find_duplicates(genotypes, kinship)
    for trait in given:
        with failures.of([trait.name]):
            usable = trait if kinship is None else restrict_to_kinship(trait, genotypes, kinship)
            usable = without_duplicates(usable, duplicates, genotypes.samples["iid"], settings.duplicates)
            add_to_cohorts(cohorts, usable, settings, genotypes)
            kept.append(usable)
    failures.stop_unless(kept)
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
    study = Study(genotypes, tested, settings, duplicates, kinship, fragments, threads)
    return Prepared(study, kept, cohorts, failures)


def _analyses(prepared: Prepared, cohorts: Sequence[Cohort]) -> list[Analysis]:
    def of_one(cohort: Cohort) -> list[Analysis]:
        if isinstance(outcome := analyse(prepared.study, cohort), Analysis):
            return [outcome]
        if len(cohort.names) > 1:  # Only the traits that are at fault are lost.
            return _analyses(prepared, [cohort.only([trait]) for trait in range(len(cohort.names))])
        with prepared.failures.of(cohort.names):
            raise outcome
        return []

    return list(chain.from_iterable(shards.each(AXIS, of_one, cohorts)))


def run_scans(prepared: Prepared) -> Result:
    keep_freed_memory()
    study, failures = prepared.study, prepared.failures
    n_results = study.tested.n_variants * len(prepared.traits)
    expect(n_results * _SECONDS_TO_TABULATE, n_results * _MEGABYTES_OF_A_TEST)
    with threadpool_limits(1):
        analyses = _analyses(prepared, prepared.cohorts)
    tables, lost, warnings = {}, {}, list[str]()
    for analysis in analyses:
        for trait, name in enumerate(analysis.cohort.names):
            with failures.of([name]):
                if trait in analysis.errors:
                    raise analysis.errors[trait]
                builder = TraitTables(analysis, trait, study.settings)
                tables[name], lost[name] = builder.build()
                inflation, assoc = tables[name]["summary"]["estimate"][0], tables[name]["assoc"]
                log.info(f"Tested {assoc.height:,} variants against {name}: lambda_gc {inflation:.3f}.")
                for note in notes(analysis, trait):
                    log.info(note)
                warnings += doubts(study, analysis, trait, inflation, assoc)
                failures.messages += faults(study, analysis, trait, builder.loses_every_hit)
    failures.stop_unless(tables)
    names = [trait.name for trait in prepared.traits if trait.name in tables]
    label = (lambda name: [pl.lit(name).alias("trait")]) if failures.allowed else (lambda _: [])
    joined = {
        kind: pl.concat(
            [tables[name][kind].with_columns(label(name)) for name in names if kind in tables[name]],
            how="diagonal_relaxed",
        )
        for kind in TABLES
        if any(kind in own for own in tables.values())
    }
    record = {
        "model": study.settings.method,
        "traits": names,
        "saddlepoint": [one.cohort.names[trait] for one in analyses for trait in sorted(one.scan.corrected)],
        "n_samples": max(analysis.cohort.samples.size for analysis in analyses),
        "n_variants": max(own["assoc"].height for own in tables.values()),
        "cohorts": [
            {"traits": one.cohort.names, "n": one.cohort.samples.size, "pcs": one.n_components, **one.facts}
            for one in analyses
        ],
    }
    dropped = replace(prepared, traits=[trait for trait in prepared.traits if trait.name in tables]).dropped(lost)
    methods, doubted = describe(study, analyses), tuple(dict.fromkeys(warnings))
    return Result(joined, {}, dropped, methods, tuple(failures.messages), doubted, record)


def gwas(
    genotypes: Genotypes,
    traits: Trait | Sequence[Trait],
    settings: Settings | None = None,
    *,
    kinship: Kinship | None = None,
    regions: Sequence[str] = (),
    fragments: pl.Series | None = None,
    threads: int = 1,
) -> Result:
    """Test each variant against each trait. With several traits, every table has a `trait` column.

    `regions` limit what is tested, and not the kinship. `fragments` names each variant's, to test haplotypes.
    """
    return run_scans(
        prepare(
            genotypes,
            traits,
            settings or Settings(),
            kinship=kinship,
            regions=regions,
            fragments=fragments,
            threads=threads,
        )
    )
