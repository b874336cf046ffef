"""HDL: heritability and genetic correlation from the likelihood of all the z scores."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_cli.models.ld.blocks import find_blocks
from bayesgen_cli.models.ldsc.doubts import above_one, lacking_chromosomes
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
    each_block,
    group_pairs,
    line_up,
)
from bayesgen_cli.models.ldsc.jackknife import N_BLOCKS, Jackknifed, block_bounds, leave_one_out
from bayesgen_cli.models.ldsc.liability import Prevalence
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


def _by_jackknife_block(
    panel: LDPanel, traits: Traits, group: Group, settings: HdlSettings, n_blocks: int, threads: int
) -> Bands:
    """The totals, and then the totals without each run of LD blocks."""
    blocks, edges = blocks_of(group, panel), band_edges(settings.min_eigenvalue)
    if len(blocks) < FEWEST_BLOCKS:
        sources = " and ".join(traits.sources[trait] for trait in group.pairs[0][: len(set(group.pairs[0]))])
        raise InputError(
            f"{sources}: the usable variants lie in {len(blocks)} of the blocks of {panel.name}, and HDL's standard "
            f"errors need {FEWEST_BLOCKS}. Use `ldsc local` for a few regions, or a store with more blocks."
        )
    count = min(n_blocks, len(blocks))
    runs = np.repeat(np.arange(count), np.diff(block_bounds(len(blocks), count)))
    loadings, products = np.zeros((count, edges.size, 5)), np.zeros((count, edges.size, len(group.columns)))
    for run, bands in zip(runs, each_block(panel, traits, group, blocks, edges, threads), strict=True):
        loadings[run] += bands.loadings
        products[run] += bands.products
    return Bands(leave_one_out(loadings), leave_one_out(products))


def fit_group(
    panel: LDPanel, traits: Traits, group: Group, settings: HdlSettings, n_blocks: int, threads: int
) -> Iterator[HdlFit]:
    counted = int(counted_variants(panel, settings).sum())
    bands = _by_jackknife_block(panel, traits, group, settings, n_blocks, threads)
    for pair, exact in ld_is_exact(Bands(bands.loadings[0], bands.products[0]), panel, traits, group, settings).items():
        stack = make_cells(bands, group, pair, exact)
        thetas = refit(stack, fit(stack[0], pair)[0], pair)
        fault = mismatch(thetas[0], float(Jackknifed(thetas[:, 6]).se), traits.names[pair[0]], panel)
        thetas[:, :3] *= traits.to_heritability(pair, counted)
        yield HdlFit(pair, exact, group.index.size, Jackknifed(thetas), math.inf if exact else panel.n_samples, fault)


def with_enough_blocks(panel: LDPanel, threads: int) -> LDPanel:
    """A small panel's are cut again, where LD is least. The effects across the new edges are allowed for."""
    largest = panel.n_variants // (FEWEST_BLOCKS + 1)
    if panel.n_blocks >= FEWEST_BLOCKS or largest < _SMALLEST_CUT:
        return panel
    bounds = np.unique(find_blocks(panel, None, largest, threads))
    return replace(panel, block_bounds=bounds, window_ends=panel.reach)


def _fit_all(
    traits: Traits,
    panel: LDPanel,
    pairs: Sequence[TraitPair],
    settings: HdlSettings,
    n_blocks: int | None,
    threads: int,
) -> tuple[dict[TraitPair, HdlFit], Result]:
    """A fit for each pair and each trait, and a result that lacks only its tables."""
    fits: dict[TraitPair, HdlFit] = {}
    groups, n_blocks = group_pairs(traits, pairs), n_blocks or N_BLOCKS
    with threadpool_limits(1):
        panel = with_enough_blocks(panel, threads)
        # A trait's own fit is from the group with the most variants.
        for group in sorted(groups, key=lambda group: group.index.size):
            fits |= {each.pair: each for each in fit_group(panel, traits, group, settings, n_blocks, threads)}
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
    return fits, Result({}, {}, dropped, methods, failures, traits.warnings + _coverage_warnings(groups, panel), record)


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


def hdl_h2(
    stats: SumStats,
    panel: LDPanel,
    *,
    prevalence: Prevalence = Prevalence(),
    settings: HdlSettings = HdlSettings(),
    n_blocks: int | None = None,
    threads: int = 1,
) -> Result:
    """The heritability of the panel's common variants, or of all. The table is `summary`."""
    factor = prevalence.factor(stats)
    fits, result = _fit_all(line_up([stats], panel), panel, [(0, 0)], settings, n_blocks, threads)
    summary = summary_table(_with_liability(fits[0, 0].alone(), factor), len(fits[0, 0].theta.deleted))
    warnings = result.warnings + lacking_chromosomes(stats, panel.variants, panel.name)
    return replace(result, tables={"summary": summary}, warnings=warnings)


def _correlation(each: HdlFit, names: tuple[str, str]) -> Pair:
    if not each.found:
        return Pair(*names, n_variants=each.n_variants, note="rg is undefined: the likelihood has no clear maximum")
    more = {name: each.genetic(entry) for name, entry in (("h2_1", 0), ("h2_2", 2), ("gencov", 1))}
    more |= {"gencov_intercept": each[4], "intercept_1": each[3], "intercept_2": each[5]}
    return correlate(names, (each[0], each[2]), each[1], each.n_variants, more)


def hdl_rg(
    studies: Iterable[SumStats | Traits],
    panel: LDPanel,
    *,
    prevalences: Sequence[Prevalence] | None = None,
    settings: HdlSettings = HdlSettings(),
    n_blocks: int | None = None,
    threads: int = 1,
) -> Result:
    """The genetic correlation of every pair. The tables are `pairs` and `summary`."""
    traits = line_up(studies, panel, prevalences)
    if len(names := traits.names) < 2:
        raise SettingError("a genetic correlation needs two traits. Give --sumstats for each.")
    wanted = list(combinations(range(len(names)), 2))
    fits, result = _fit_all(traits, panel, wanted, settings, n_blocks, threads)
    pairs = [_correlation(fits[pair], (names[pair[0]], names[pair[1]])) for pair in wanted]
    estimates: dict[str, Estimate] = {"rg": pairs[0].rg} if len(pairs) == 1 else {}
    for trait, (name, factor) in enumerate(zip(names, traits.factors, strict=True)):
        own = _with_liability(fits[trait, trait].alone(), factor)
        estimates |= {f"{parameter}[{name}]": estimate for parameter, estimate in own.items()}
    summary = summary_table(estimates, min(len(each.theta.deleted) for each in fits.values()))
    tables = {"pairs": pairs_table(pairs), "summary": summary}
    return replace(result, tables=tables, warnings=result.warnings + pair_notes(pairs))
