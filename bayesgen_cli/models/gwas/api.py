"""`gwas`: labelled genotypes and traits in, a `Result` out.

A *cohort* is a set of traits that have the same samples and covariates, and so share one *scan*, or pass over the
variants. A LOCO group is a set of variants, usually a chromosome, that is left out of the GRM when they are tested.

A run has two steps. The first fits the null models to the whole genome, and the second tests variants against them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.errors import SettingError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.dropped import dropped_rows, nothing_dropped
from bayesgen_cli.data.filters import NO_FILTERS, Filters, filter_genotypes
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.kinship import Kinship
from bayesgen_cli.data.result import Result
from bayesgen_cli.data.samples import match_samples
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.execution.stages import Cost, Preparation, Stages, run_whole, without_units
from bayesgen_cli.lmm.duplicates.records import without_duplicates
from bayesgen_cli.lmm.duplicates.search import find_duplicates
from bayesgen_cli.lmm.pcgc import check_binary
from bayesgen_cli.models.gwas.analysis import CohortFitter
from bayesgen_cli.models.gwas.cohort import (
    Cohort,
    GwasData,
    ScanData,
    TraitFailures,
    add_to_cohorts,
    restrict_to_kinship,
)
from bayesgen_cli.models.gwas.haplotypes import build_haplotypes
from bayesgen_cli.models.gwas.model_variants import with_even_density
from bayesgen_cli.models.gwas.passes import CohortResult, PassPlanner
from bayesgen_cli.models.gwas.results import ResultMaker, merge_dropped
from bayesgen_cli.models.gwas.saved import NullModels
from bayesgen_cli.models.gwas.settings import Settings
from bayesgen_kernels.arrays import Ints

# Measured costs of making and writing the tables, for `check --estimate`.
_SECONDS_TO_TABULATE_A_TEST = 8e-7
_MEGABYTES_PER_VARIANT = 6e-5
_UNSAVED = Preparation()


@dataclass(frozen=True)
class CheckedGwas:
    """The inputs of a run once they are checked, with the usable traits grouped into cohorts. Nothing is fitted yet."""

    data: GwasData
    traits: list[Trait]
    cohorts: list[Cohort]
    failures: TraitFailures
    separate: bool = False
    """Whether the genotypes of the fit were read or filtered apart from the tested ones."""

    @property
    def dropped_from_genotypes(self) -> pl.DataFrame:
        """What the readers and the filters dropped, for all the traits."""
        data = self.data
        lists = [data.tested.dropped, *([] if data.kinship is None else [data.kinship.dropped])]
        if self.separate:
            more = data.genotypes.dropped.join(lists[0], on=lists[0].columns, how="anti", maintain_order="left")
            lists.append(more.with_columns(reason=pl.format("{}, for the whole-genome fit", "reason")))
        return pl.concat(lists)

    @property
    def dropped(self) -> pl.DataFrame:
        """All that was dropped so far."""
        of_traits = merge_dropped((trait.name, trait.dropped) for trait in self.traits)
        return pl.concat([self.dropped_from_genotypes, of_traits])


def _as_haplotypes(tested: Genotypes, fragments: pl.Series | None) -> tuple[Genotypes, pl.Series | None]:
    """If each variant has a fragment, give the haplotypes to test in their place, with each one's fragment."""
    if fragments is None:
        return tested, None
    haplotypes = build_haplotypes(tested, fragments)
    return haplotypes.markers, haplotypes.fragments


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
    tested: Genotypes | None = None,
    limits: Filters = NO_FILTERS,
    thins: bool = True,
    saves: bool = False,
) -> CheckedGwas:
    """Check the arguments of `gwas`, drop duplicate samples, and group the traits that can share a scan.

    `unread` says why other traits that were asked for could not be read. If other genotypes are `tested`, then
    `genotypes` only make the whole-genome fit, and the traits follow their samples. The scan itself applies the
    `limits`. `thins` lets the fit take fewer variants of a dense chromosome, and `saves` makes it serve any variant.
    """
    given = [traits] if isinstance(traits, Trait) else list(traits)
    if len({trait.name for trait in given}) != len(given) or not (given or unread):
        raise SettingError("give one or more traits, each with a name of its own.")
    if kinship is not None and not settings.needs_kinship:
        raise SettingError("--kinship is only for --method lmm and --pcs. Leave it out.")
    failures = TraitFailures(several=len(given) + len(unread) > 1, messages=list(unread))
    kept: list[Trait] = []
    cohorts: list[Cohort] = []
    separate, candidates = tested is not None, tested or genotypes
    if thins and settings.needs_kinship and kinship is None:
        genotypes = with_even_density(genotypes, threads)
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
    tested = filter_genotypes(candidates, Filters(regions=regions))
    if fragments is not None:
        fragments = fragments.filter(candidates.variants["variant"].is_in(tested.variants["variant"].implode()))
    tested, fragments = _as_haplotypes(tested, fragments)
    data = GwasData(
        tested=tested,
        settings=settings,
        fragments=fragments,
        limits=limits,
        threads=threads,
        genotypes=genotypes,
        duplicates=duplicates,
        kinship=kinship,
        tests_its_own_variants=candidates is genotypes and fragments is None,
        saves=saves,
    )
    if separate:
        tested_rows(genotypes.samples, tested)  # Files that share no sample are refused before the fit.
    return CheckedGwas(data, kept, cohorts, failures, separate)


def tested_rows(samples: pl.DataFrame, tested: Genotypes) -> Ints | None:
    """Give the row in `tested` of each of the fit's `samples`, or -1. It is None if the two have the same samples."""
    ids = tested.samples.select("fid", "iid")
    if ids.equals(samples.select("fid", "iid")):
        return None
    return match_samples(samples, ids, tested.name, measured="samples of the null model").rows


def _unshared_samples(
    models: NullModels, tested: Genotypes, rows: Ints | None, explained: Ints | None
) -> dict[str, pl.DataFrame]:
    """List, for each trait, the samples that only one of the two steps has.

    The fit's samples at the rows `explained` are already listed, if they have no part in a trait's fit.
    """
    rows = np.arange(tested.n_samples) if rows is None else rows
    filtered = tested.dropped.filter(pl.col("kind") == "sample")["id"].implode()
    lists: dict[str, pl.DataFrame] = {}
    for fitted in models.cohorts:
        samples = fitted.cohort.samples
        lacking = models.samples["iid"].gather(samples[rows[samples] < 0])
        unfitted = ~np.isin(np.arange(tested.n_samples), rows[samples if explained is None else explained])
        both = [
            dropped_rows("sample", lacking.filter(~lacking.is_in(filtered)), "in the null model, but not in --geno"),
            dropped_rows("sample", tested.samples["iid"].filter(unfitted), "not in the null model"),
        ]
        lists |= dict.fromkeys(fitted.cohort.names, pl.concat(both))
    return lists


def _warn_of_unknown_chromosomes(models: NullModels, tested: Genotypes) -> None:
    """Name the tested chromosomes that LOCO cannot leave out, since the fit has none of that name."""
    loco = models.cohorts[0].loco
    names = loco.fitted_names(tested.variants) if loco.chromosomes else {}
    if unknown := [label for label, name in names.items() if name is None]:
        log.warning(
            f"{tested.name}: the whole-genome fit has no chromosome {examples(unknown)}, "
            f"so it is taken to be another one. Rename it if it is one of {examples(loco.chromosomes, 5)}."
        )


def _plan_tests(models: NullModels, maker: ResultMaker, one_step: bool) -> Stages[Result]:
    """Plan the second step. Only a run in `one_step` compares simpler models, and has said why it left out samples."""
    data = maker.data
    rows = tested_rows(models.samples, data.tested)
    unshared = _unshared_samples(models, data.tested, rows, np.arange(models.samples.height) if one_step else None)
    dropped = {name: pl.concat([maker.dropped_by_trait[name], unshared[name]]) for name in unshared}
    maker = replace(maker, dropped_by_trait={name: dropped[name] for name in maker.dropped_by_trait if name in dropped})
    _warn_of_unknown_chromosomes(models, data.tested)
    with threadpool_limits(1):
        scans = PassPlanner(data, maker.failures, rows, compares=one_step).plan(models.cohorts)
    n_tests = data.tested.n_variants * len(models.names)
    cost = Cost(n_tests * _SECONDS_TO_TABULATE_A_TEST, data.tested.n_variants * _MEGABYTES_PER_VARIANT)
    return replace(scans.then(maker.of_scans), combining_cost=cost)


def plan_scans(
    checked: CheckedGwas,
    preparation: Preparation = _UNSAVED,
    save: Callable[[NullModels], None] | None = None,
    tests: bool = True,
) -> Stages[Result]:
    """Fit every cohort's null models, give them to `save`, and plan the scans if there are to be `tests`.

    The units are LOCO groups or blocks of variants. The GRMs, PCs and null fits come through `preparation`, which can
    keep them for other shards.
    """
    data, failures = checked.data, replace(checked.failures, messages=list(checked.failures.messages))
    fitter = CohortFitter(data, failures, preparation)
    with threadpool_limits(1):
        fitted = fitter.fit(checked.cohorts)
        models = NullModels(data.genotypes.samples, [each for each in fitted if each.traits], data.settings)
        failures.require_any(models.cohorts)
        if save is not None:
            save(models)
    by_trait = {trait.name: trait.dropped for trait in checked.traits}
    maker = ResultMaker(data, failures, models.samples, checked.dropped_from_genotypes, by_trait)
    if tests:
        return _plan_tests(models, maker, one_step=True)
    return without_units(lambda: maker.of_fits([CohortResult(each, each.adjusted) for each in models.cohorts]))


def plan_saved(
    models: NullModels,
    tested: Genotypes,
    fragments: pl.Series | None = None,
    limits: Filters = NO_FILTERS,
    threads: int = 1,
) -> Stages[Result]:
    """Plan the tests of some genotypes against null models that were fitted by an earlier run."""
    if fragments is not None and any(fitted.record.get("solver") == "variational" for fitted in models.cohorts):
        raise SettingError("haplotypes need a mixed model, and this fit has none. Save one with --solver iterative.")
    tested, fragments = _as_haplotypes(tested, fragments)
    data = ScanData(tested=tested, settings=models.settings, fragments=fragments, limits=limits, threads=threads)
    failures = TraitFailures(several=len(models.names) > 1, messages=[])
    maker = ResultMaker(data, failures, models.samples, tested.dropped, dict.fromkeys(models.names, nothing_dropped()))
    return _plan_tests(models, maker, one_step=False)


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
