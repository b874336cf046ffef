"""HDL: heritability and genetic correlation from the likelihood of all the z scores."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.liability import QUANTITATIVE, Prevalence
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_cli.execution.blas import with_one_blas_thread
from bayesgen_cli.execution.stages import Stages, joined
from bayesgen_cli.inference.jackknife import N_BLOCKS, Jackknifed, block_bounds, leave_one_out
from bayesgen_cli.models.ld.blocks import find_blocks
from bayesgen_cli.models.ldsc.checks import above_one, lacking_chromosomes
from bayesgen_cli.models.ldsc.hdl_bands import Bands, band_edges
from bayesgen_cli.models.ldsc.hdl_fit import CURE, fit, ld_is_exact, make_cells, mismatch, refit
from bayesgen_cli.models.ldsc.hdl_settings import HdlSettings
from bayesgen_cli.models.ldsc.hdl_study import (
    Group,
    TraitPair,
    Traits,
    all_dropped,
    blocks_of,
    counted_variants,
    group_pairs,
    line_up,
    over_blocks,
)
from bayesgen_cli.models.ldsc.tables import (
    Estimate,
    Pair,
    correlate,
    pair_notes,
    pairs_table,
    scaled,
    summary_table,
    with_panel_error,
)

FEWEST_BLOCKS, _SMALLEST_CUT = 5, 80


@dataclass(frozen=True)
class HdlFit:
    """Of one trait, or of a pair."""

    pair: TraitPair
    exact: bool
    """The panel's LD is the study's own."""
    n_variants: int
    theta: Jackknifed
    """With the first component on the scale of heritability."""
    n_panel: float
    mismatch: str | None

    def __getitem__(self, entry: int) -> Jackknifed:
        return Jackknifed(self.theta.values[:, entry])

    @property
    def found(self) -> bool:
        return bool(np.isfinite(self.theta.values).all())

    def genetic(self, entry: int) -> Estimate:
        return with_panel_error(self[entry], self.n_panel)

    def alone(self) -> dict[str, Estimate]:
        return {"h2": self.genetic(0), "intercept": self[3], "nugget": self[6]}


def _plan_jackknife_sums(
    panel: LDPanel, traits: Traits, group: Group, settings: HdlSettings, n_blocks: int, threads: int
) -> Stages[Bands]:
    """Plan the sums of the bands over all LD blocks, followed by the sums without each jackknife run of blocks."""
    blocks, edges = blocks_of(group, panel), band_edges(settings.min_eigenvalue)
    if len(blocks) < FEWEST_BLOCKS:
        sources = " and ".join(traits.sources[trait] for trait in group.pairs[0][: len(set(group.pairs[0]))])
        raise InputError(
            f"{sources}: the usable variants lie in {len(blocks)} of the blocks of {panel.name}, and HDL's standard "
            f"errors need {FEWEST_BLOCKS}. Use `ldsc local` for a few regions, or a store with more blocks."
        )
    count = min(n_blocks, len(blocks))
    runs = np.repeat(np.arange(count), np.diff(block_bounds(len(blocks), count)))

    def add_up(by_block: Iterator[Bands]) -> Bands:
        loadings, products = np.zeros((count, edges.size, 5)), np.zeros((count, edges.size, len(group.columns)))
        for run, bands in zip(runs, by_block, strict=True):
            loadings[run] += bands.loadings
            products[run] += bands.products
        return Bands(leave_one_out(loadings), leave_one_out(products))

    return over_blocks(panel, traits, group, blocks, edges, threads, add_up)


def _fit_group(
    panel: LDPanel, traits: Traits, group: Group, settings: HdlSettings, counted: int, bands: Bands
) -> Iterator[HdlFit]:
    """Fit each trait and pair of a group from its jackknifed `bands`. h2 is that of `counted` variants."""
    for pair, exact in ld_is_exact(Bands(bands.loadings[0], bands.products[0]), panel, traits, group, settings).items():
        stack = make_cells(bands, group, pair, exact)
        thetas = refit(stack, fit(stack[0], pair)[0], pair)
        fault = mismatch(thetas[0], float(Jackknifed(thetas[:, 6]).se), traits.names[pair[0]], panel)
        thetas[:, :3] *= traits.to_heritability(pair, counted)
        yield HdlFit(pair, exact, group.index.size, Jackknifed(thetas), math.inf if exact else panel.n_samples, fault)


def plan_group(
    panel: LDPanel, traits: Traits, group: Group, settings: HdlSettings, n_blocks: int, threads: int
) -> Stages[list[HdlFit]]:
    """Plan the fits of a group's traits and pairs, with a jackknife over at most `n_blocks` runs of LD blocks."""
    counted = int(counted_variants(panel, settings).sum())
    sums = _plan_jackknife_sums(panel, traits, group, settings, n_blocks, threads)
    return sums.then(lambda bands: list(_fit_group(panel, traits, group, settings, counted, bands)))


def with_enough_blocks(panel: LDPanel, threads: int) -> LDPanel:
    """A small panel's are cut again, where LD is least. The effects across the new edges are allowed for."""
    largest = panel.n_variants // (FEWEST_BLOCKS + 1)
    if panel.n_blocks >= FEWEST_BLOCKS or largest < _SMALLEST_CUT:
        return panel
    bounds = np.unique(find_blocks(panel, None, largest, threads))
    return replace(panel, block_bounds=bounds, window_ends=panel.reach)


def _plan_fits(
    traits: Traits,
    panel: LDPanel,
    pairs: Sequence[TraitPair],
    settings: HdlSettings,
    n_blocks: int | None,
    threads: int,
) -> Stages[tuple[dict[TraitPair, HdlFit], Result]]:
    """Plan a fit for each pair and each trait. With the fits comes a result that lacks only its tables."""
    # A trait's own fit is from the group with the most variants, which comes last.
    groups = sorted(group_pairs(traits, pairs), key=lambda group: group.index.size)
    with threadpool_limits(1):
        panel = with_enough_blocks(panel, threads)

    def gather(by_group: list[list[HdlFit]]) -> tuple[dict[TraitPair, HdlFit], Result]:
        fits = {each.pair: each for own in by_group for each in own}
        return fits, _result_without_tables(fits, traits, groups, panel, settings)

    by_group = [plan_group(panel, traits, group, settings, n_blocks or N_BLOCKS, threads) for group in groups]
    return with_one_blas_thread(joined(by_group)).then(gather)


def _result_without_tables(
    fits: dict[TraitPair, HdlFit], traits: Traits, groups: Sequence[Group], panel: LDPanel, settings: HdlSettings
) -> Result:
    alone = [fits[trait, trait] for trait in range(len(traits.names))]
    failures = traits.dominated + tuple(fault for each in fits.values() if (fault := _fault(each, traits, panel)))
    record = {
        "method": "hdl",
        "n_variants": max(each.n_variants for each in alone),
        "n_panel_variants": panel.n_variants,
        "n_panel_samples": panel.n_samples,
        "ld_sample": {traits.names[each.pair[0]]: "same" if each.exact else "other" for each in alone},
    }
    dropped, methods = all_dropped(traits, groups, panel), _describe(list(fits.values()), panel, settings)
    return Result({}, {}, dropped, methods, failures, traits.warnings + _coverage_warnings(groups, panel), record)


def _fault(each: HdlFit, traits: Traits, panel: LDPanel) -> str | None:
    first, second = each.pair
    name = " with ".join(traits.names[trait] for trait in dict.fromkeys(each.pair))
    if not each.found:
        return f"{name}: the likelihood has no clear maximum, as happens when {panel.name} has hardly any LD. {CURE}"
    too_high = above_one(name, each.genetic(0), traits.factors[first] if traits.factors else None)
    return None if first != second else each.mismatch or next(iter(too_high), None)


def _coverage_warnings(groups: Sequence[Group], panel: LDPanel) -> tuple[str, ...]:
    sizes = np.diff(panel.block_bounds)
    covered = min(sizes[list(blocks_of(group, panel))].sum() for group in groups) / panel.n_variants
    if covered > 0.9:
        return ()
    return (
        f"only {covered:.0%} of the panel's variants are in blocks with summary statistics. "
        "h2 is scaled up to the whole panel, as if the rest were alike.",
    )


def _describe(fits: Sequence[HdlFit], panel: LDPanel, settings: HdlSettings) -> Methods:
    corrected = not all(each.exact for each in fits)
    return Methods(
        f"The high-definition likelihood (HDL) of the z scores was maximised, with the LD of {panel.n_variants:,} "
        f"variants in {panel.n_samples:,} people, in {panel.n_blocks:,} blocks, and eigenvalues above "
        f"{settings.min_eigenvalue:g}. "
        + corrected * "The expected variances were corrected for the panel's sampling noise. "
        + settings.common_only * "Heritability is that of the variants with MAF above 5%. "
        + f"Standard errors are from a jackknife over {len(fits[0].theta.deleted)} blocks.",
        ("ning2020",),
    )


def _with_liability(estimates: dict[str, Estimate], factor: float | None) -> dict[str, Estimate]:
    return estimates | ({} if factor is None else {"h2_liability": scaled(estimates["h2"], factor)})


def plan_hdl_h2(
    stats: SumStats,
    panel: LDPanel,
    *,
    prevalence: Prevalence = QUANTITATIVE,
    settings: HdlSettings = HdlSettings(),
    n_blocks: int | None = None,
    threads: int = 1,
) -> Stages[Result]:
    """Plan `hdl_h2`, with a unit for each LD block."""
    factor = prevalence.factor(stats)

    def tabulate(found: tuple[dict[TraitPair, HdlFit], Result]) -> Result:
        fits, result = found
        summary = summary_table(_with_liability(fits[0, 0].alone(), factor), len(fits[0, 0].theta.deleted))
        warnings = result.warnings + lacking_chromosomes(stats, panel.variants, panel.name)
        return replace(result, tables={"summary": summary}, warnings=warnings)

    return _plan_fits(line_up([stats], panel), panel, [(0, 0)], settings, n_blocks, threads).then(tabulate)


def hdl_h2(
    stats: SumStats,
    panel: LDPanel,
    *,
    prevalence: Prevalence = QUANTITATIVE,
    settings: HdlSettings = HdlSettings(),
    n_blocks: int | None = None,
    threads: int = 1,
) -> Result:
    """Estimate heritability by the high-definition likelihood (Ning et al. 2020). The table is `summary`.

    It is that of the panel's common variants, or of all its variants if `settings.common_only` is off.
    """
    return plan_hdl_h2(stats, panel, prevalence=prevalence, settings=settings, n_blocks=n_blocks, threads=threads).run()


def _correlation(each: HdlFit, names: tuple[str, str]) -> Pair:
    if not each.found:
        return Pair(*names, n_variants=each.n_variants, note="rg is undefined: the likelihood has no clear maximum")
    more = {name: each.genetic(entry) for name, entry in (("h2_1", 0), ("h2_2", 2), ("gencov", 1))}
    more |= {"gencov_intercept": each[4], "intercept_1": each[3], "intercept_2": each[5]}
    return correlate(names, (each[0], each[2]), each[1], each.n_variants, more)


def plan_hdl_rg(
    studies: Iterable[SumStats | Traits],
    panel: LDPanel,
    *,
    prevalences: Sequence[Prevalence] | None = None,
    settings: HdlSettings = HdlSettings(),
    n_blocks: int | None = None,
    threads: int = 1,
) -> Stages[Result]:
    """Plan `hdl_rg`, with a unit for each LD block of each group of traits."""
    traits = line_up(studies, panel, prevalences)
    if len(names := traits.names) < 2:
        raise SettingError("a genetic correlation needs two traits. Give --sumstats for each.")
    wanted = list(combinations(range(len(names)), 2))
    stages = _plan_fits(traits, panel, wanted, settings, n_blocks, threads)
    return stages.then(lambda found: _with_pair_tables(traits, wanted, *found))


def _with_pair_tables(
    traits: Traits, wanted: Sequence[TraitPair], fits: dict[TraitPair, HdlFit], result: Result
) -> Result:
    names = traits.names
    pairs = [_correlation(fits[pair], (names[pair[0]], names[pair[1]])) for pair in wanted]
    estimates: dict[str, Estimate] = {"rg": pairs[0].rg} if len(pairs) == 1 else {}
    for trait, (name, factor) in enumerate(zip(names, traits.factors, strict=True)):
        own = _with_liability(fits[trait, trait].alone(), factor)
        estimates |= {f"{parameter}[{name}]": estimate for parameter, estimate in own.items()}
    summary = summary_table(estimates, min(len(each.theta.deleted) for each in fits.values()))
    tables = {"pairs": pairs_table(pairs), "summary": summary}
    return replace(result, tables=tables, warnings=result.warnings + pair_notes(pairs))


def hdl_rg(
    studies: Iterable[SumStats | Traits],
    panel: LDPanel,
    *,
    prevalences: Sequence[Prevalence] | None = None,
    settings: HdlSettings = HdlSettings(),
    n_blocks: int | None = None,
    threads: int = 1,
) -> Result:
    """Estimate the genetic correlation of every pair of studies by HDL. The tables are `pairs` and `summary`."""
    return plan_hdl_rg(
        studies, panel, prevalences=prevalences, settings=settings, n_blocks=n_blocks, threads=threads
    ).run()
