"""HDL-L: heritability and genetic correlation in each LD block, with likelihood-ratio intervals.

The likelihood needs only sums over *bands* of a block's eigenvalues, which the kernel takes as *cells*. The *nugget* is
noise in z that neighbours do not share, and a *group* is a set of traits that are analysed on the same variants.

In a block with LD matrix R, z has covariance c RR + a R + b I, for the genetic *signal* c, the intercept a and the
nugget b. For a pair of traits each is a 2 by 2 matrix. Their entries 11, 12 and 22 make up *theta*: the signal's at 0
to 2, the intercept's at 3 to 5, and the nugget's at 6 to 8. `traits.to_heritability` turns the signal into h2 and
genetic covariance. A trait paired with itself stands for its own fit. LD is *in-sample* if it is from the study's own
samples.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import combinations

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.filters import parse_region
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.p_values import p_columns
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_cli.execution.blas import with_one_blas_thread
from bayesgen_cli.execution.stages import Stages, joined, run_whole
from bayesgen_cli.models.ldsc.checks import h2_above_one
from bayesgen_cli.models.ldsc.hdl_bands import COUNT, EigenBands, band_edges
from bayesgen_cli.models.ldsc.hdl_fit import fit, free_entries, ld_is_in_sample, make_cells, mismatch, starting_point
from bayesgen_cli.models.ldsc.hdl_settings import HdlSettings
from bayesgen_cli.models.ldsc.hdl_study import (
    MAX_BLOCK_VARIANTS,
    HdlTraits,
    TraitGroup,
    TraitPair,
    all_dropped,
    counted_variants,
    group_pairs,
    line_up,
    over_blocks,
)
from bayesgen_cli.models.ldsc.tables import summary_table
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.hdl import newton, profile

MIN_REGION_VARIANTS = 20
"""A block is fitted only if the study has this many of its variants."""
_BLOCKS_TO_JUDGE_PANEL = 30
"""Whether the LD is in-sample is judged from about this many blocks, spread over the genome."""
_NUGGET_ERROR_FACTOR = 3.0
"""There is no jackknife here, so the nugget's relative error is taken as this over the root of the number of
eigenvalues. That is about twice the relative error of a variance.
"""
_H2_RELATIVE_ERROR = 0.25
"""For the same reason h2's standard error is taken as this share of it, so a trait fails only at an h2 above 2."""
_PROFILE_COLUMNS = ["estimate", "lower", "upper", "z", "h2_1", "gencov", "h2_2"]
_ROW_SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("block", "first", "second", "n_variants"), pl.Int64()),
        "note": pl.String(),
        "failed": pl.Boolean(),
        **dict.fromkeys(_PROFILE_COLUMNS, pl.Float64()),
    }
)
_POSITION_COLUMNS = ["region", "chrom", "start", "end"]
_NO_MAXIMUM = "the likelihood has no clear maximum"
_TOO_LARGE = f"the block has over {MAX_BLOCK_VARIANTS:,} variants"


def _block_table(panel: LDPanel) -> pl.DataFrame:
    """Tabulate each block's chromosome, first and last position, name and number."""
    firsts = panel.variants[panel.block_bounds[:-1]]
    lasts = panel.variants[panel.block_bounds[1:] - 1]
    table = pl.DataFrame({"chrom": firsts["chrom"], "start": firsts["pos"], "end": lasts["pos"]})
    return table.with_columns(region=pl.format("{}:{}-{}", "chrom", "start", "end"), block=pl.int_range(pl.len()))


def _pick(blocks: pl.DataFrame, regions: Sequence[str], panel: LDPanel) -> set[int]:
    """Return the blocks that hold any variant of `regions`, or all the blocks if there are no regions."""
    picked: set[int] = set() if regions else set(blocks["block"])
    for region in regions:
        labels, span = parse_region(region, blocks["chrom"].unique())
        inside = panel.variants.select(pl.col("chrom").is_in(labels.implode()) & span).to_series().to_numpy()
        if not inside.any():
            raise InputError(
                f"--region {region} holds no variant of {panel.name}, whose blocks are {examples(blocks['region'])}. "
                "Check the chromosome and the genome build."
            )
        picked.update(block for block, _ in panel.by_block(np.flatnonzero(inside)))
    return picked


def profile_region(cells: Floats, pair: TraitPair, min_eigenvalue: float) -> Floats:
    """Fit one block by profile likelihood, and return the values of `_PROFILE_COLUMNS`, on the scale of z scores.

    The estimate is h2 for a trait with itself, and otherwise rg.
    """
    barriers = np.zeros((profile.BARRIERS, newton.WIDTH))
    # The nugget may be negative, since holding it at 0 would bias the rest. The noise as a whole may not.
    # Each barrier keeps one combination of (c, a, b) positive definite: the noise at half the least eigenvalue, the
    # intercept, and the signal.
    barriers[:, newton.LOADINGS : newton.PRODUCTS] = np.array([[0, min_eigenvalue / 2, 1], [0, 1, 0], [1, 0, 0]])
    start, estimates = starting_point(cells, pair), np.empty(len(_PROFILE_COLUMNS))
    if pair[0] == pair[1]:
        # The second trait is only a stand-in, but its signal must be positive to lie within the barrier.
        start[2] = 1
    used = np.vstack([cells[cells[:, newton.COUNT] > 0], barriers])
    profile.profile(used, start, free_entries(pair), int(pair[0] != pair[1]), estimates)
    return estimates


def _judge_panel(
    sampled: list[EigenBands],
    n_counted: int,
    panel: LDPanel,
    traits: HdlTraits,
    group: TraitGroup,
    settings: HdlSettings,
) -> tuple[dict[TraitPair, bool], list[str]]:
    """Decide for each pair whether the LD is in-sample, from some blocks whose h2 refers to `n_counted` variants.

    With that come the failures of any trait that contradicts the LD, or has an h2 well above 1.
    """
    if not sampled:
        return {}, []
    total = EigenBands(
        np.sum([bands.loadings for bands in sampled], 0), np.sum([bands.products for bands in sampled], 0)
    )
    in_sample = ld_is_in_sample(total, panel, traits, group, settings)
    failures = list[str]()
    for trait in group.traits:
        pair, name = (trait, trait), traits.names[trait]
        theta = fit(make_cells(total, group, pair, in_sample[pair]), pair)[0]
        h2 = theta[0] * traits.to_heritability(pair, n_counted)[0]
        nugget_se = abs(theta[6]) * _NUGGET_ERROR_FACTOR / np.sqrt(1 + total.loadings[:, COUNT].sum())
        failure = mismatch(theta, nugget_se, name, panel)
        failures += [failure] if failure else h2_above_one(name, (h2, h2 * _H2_RELATIVE_ERROR))
    return in_sample, failures


def plan_regions(
    panel: LDPanel, traits: HdlTraits, group: TraitGroup, picked: set[int], settings: HdlSettings, threads: int
) -> Stages[tuple[pl.DataFrame, list[str]]]:
    """Plan the fits of a group's traits and pairs, in each picked block that has enough variants.

    The value is a row for each block and fit, and the failures of any trait as a whole.
    """
    sizes, counted = np.diff(panel.block_bounds), counted_variants(panel, settings)
    blocks: dict[int, Ints] = {block: group.index[part] for block, part in panel.by_block(group.index)}
    blocks = {block: index for block, index in blocks.items() if index.size >= MIN_REGION_VARIANTS and counted[block]}
    feasible = [block for block in blocks if sizes[block] <= MAX_BLOCK_VARIANTS]
    # The panel is judged on the same blocks whatever is picked, so that a region's result does not depend on --region.
    sample = feasible[:: max(1, -(-len(feasible) // _BLOCKS_TO_JUDGE_PANEL))]
    needed = {block: blocks[block] for block in feasible if block in picked or block in sample}

    def rows_of(bands: dict[int, EigenBands], in_sample: dict[TraitPair, bool], block: int) -> list[tuple]:
        """Fit one block for each trait and pair. A block that is not in `bands` was too large to decompose."""
        estimates: dict[TraitPair, Floats] = {}
        rows = []
        for pair in group.columns:
            first, second = pair
            estimates[pair], note = np.full(len(_PROFILE_COLUMNS), np.nan), _TOO_LARGE
            if block in bands:
                cells = make_cells(bands[block], group, pair, in_sample[pair])
                estimates[pair] = profile_region(cells, pair, settings.min_eigenvalue)
                scale = traits.to_heritability(pair, counted[block])
                # Put h2_1, gencov and h2_2 on the scale of h2, and the estimate and its limits too if that is an h2.
                estimates[pair][4:] *= scale
                estimates[pair][:3] *= scale[0] if first == second else 1
                note = _NO_MAXIMUM if np.isnan(estimates[pair]).any() else ""
            failed = bool(note)
            zero_h2 = [traits.names[trait] for trait in pair if estimates[trait, trait][0] == 0]
            if first != second and zero_h2 and not failed:
                estimates[pair][:3] = np.nan
                note = f"rg is undefined: the local h2 of {' and of '.join(zero_h2)} is 0"
            rows.append((block, first, second, blocks[block].size, note or None, failed, *estimates[pair]))
        return rows

    def fit_blocks(by_block: Iterator[EigenBands]) -> tuple[pl.DataFrame, list[str]]:
        bands, n_counted = dict(zip(needed, by_block, strict=True)), int(counted[sample].sum())
        in_sample, failures = _judge_panel(
            [bands[block] for block in sample], n_counted, panel, traits, group, settings
        )
        by_region = map_in_order(partial(rows_of, bands, in_sample), sorted(picked & set(blocks)), threads)
        rows = [row for part in by_region for row in part]
        return pl.DataFrame(rows, _ROW_SCHEMA, orient="row").fill_nan(None), failures

    return over_blocks(panel, traits, group, needed, band_edges(settings.min_eigenvalue), threads, fit_blocks)


def _tables(rows: pl.DataFrame, names: list[str]) -> dict[str, pl.DataFrame]:
    """Split the rows into the tables `regions` and `heritability`, and add their p-values."""

    def name(column: str) -> pl.Expr:
        return pl.col(column).replace_strict(dict(enumerate(names)), return_dtype=pl.String)

    single_traits = rows.filter(pl.col("first") == pl.col("second"))
    pairs = rows.filter(pl.col("first") != pl.col("second"))
    # h2 = 0 is on the boundary, so half of the null's deviances are 0.
    tests = p_columns(single_traits["z"].replace(0, -np.inf), sides=1)
    columns = [
        name("first").alias("trait"),
        pl.col("n_variants"),
        pl.col("estimate").alias("h2"),
        pl.col("lower", "upper"),
    ]
    heritability = single_traits.select(*_POSITION_COLUMNS, *columns, *tests, "note")
    if len(names) == 1:
        return {"regions": heritability}
    columns = [name("first").alias("trait1"), name("second").alias("trait2"), pl.col("n_variants")]
    columns.append(pl.col("estimate").alias("rg"))
    regions = pairs.select(
        *_POSITION_COLUMNS, *columns, "lower", "upper", *p_columns(pairs["z"]), "h2_1", "h2_2", "gencov", "note"
    )
    return {"regions": regions, "heritability": heritability}


def plan_local(
    studies: Iterable[SumStats | HdlTraits],
    panel: LDPanel,
    *,
    regions: Sequence[str] = (),
    settings: HdlSettings = HdlSettings(),
    threads: int = 1,
) -> Stages[Result]:
    """Estimate local h2 and rg by HDL-L (Li et al. 2025), in the LD blocks that meet `regions`, or in all blocks.

    A region is written `chr:from-to`. For one trait, the table `regions` has its h2. For several, it has each pair's
    rg, and `heritability` has each trait's h2.

    Each LD block of each group of traits is a unit of work that can run alone.
    """
    blocks = _block_table(panel)
    picked, traits = _pick(blocks, regions, panel), line_up(studies, panel)
    groups = group_pairs(traits, list(combinations(range(len(traits.names)), 2)) or [(0, 0)])
    stages = joined([plan_regions(panel, traits, group, picked, settings, threads) for group in groups])
    return with_one_blas_thread(stages).then(partial(_summarise, panel, traits, groups, blocks, picked, regions))


def _summarise(
    panel: LDPanel,
    traits: HdlTraits,
    groups: list[TraitGroup],
    blocks: pl.DataFrame,
    picked: set[int],
    regions: Sequence[str],
    fits: list[tuple[pl.DataFrame, list[str]]],
) -> Result:
    """Make the result from each group's rows and failures."""
    rows = pl.concat(rows for rows, _ in fits)
    trait_failures = dict.fromkeys(failure for _, group_failures in fits for failure in group_failures)
    # A trait's own row is from the group with the most variants.
    rows = rows.sort("block", "first", "second", -pl.col("n_variants"), maintain_order=True)
    rows = rows.unique(["block", "first", "second"], keep="first", maintain_order=True)
    if rows.is_empty():
        raise InputError(
            f"{', '.join(traits.sources)}: no {'picked ' * bool(regions)}block of {panel.name} has "
            f"{MIN_REGION_VARIANTS} variants with summary statistics. Use a store with larger blocks, or another "
            f"--region."
        )
    rows = rows.join(blocks, "block", maintain_order="left")
    tables = _tables(rows, traits.names)
    tested = tables["regions"]["p"].drop_nulls()
    counts = {"tests": tested.len(), "bonferroni_significant": int((tested * tested.len() < 0.05).sum())}
    tables["summary"] = summary_table({name: (count, None) for name, count in counts.items()})

    skipped = blocks.filter(pl.col("block").is_in(sorted(picked - set(rows["block"]))))["region"]
    sparse = dropped_rows(
        "region", skipped, f"fewer than {MIN_REGION_VARIANTS} variants with summary statistics, or none common"
    )
    failed = (
        rows.filter("failed").group_by("note", maintain_order=True).agg(pl.col("region").unique(maintain_order=True))
    )
    failures = tuple(trait_failures) + tuple(
        f"in {len(failed_regions):,} region(s), {examples(failed_regions)}, {note}. They are NA, and the rest are not "
        f"affected. Build the store with other --blocks, or leave them out with --region."
        for note, failed_regions in failed.iter_rows()
    )
    n_regions = rows["block"].n_unique()
    what = "heritability and genetic correlation were" if len(traits.names) > 1 else "heritability was"
    methods = Methods(
        f"Local {what} estimated by HDL-L in "
        f"{n_regions:,} LD blocks, with the LD of {panel.n_samples:,} people. Tests and 95% intervals are from "
        "likelihood ratios, with all other parameters profiled out.",
        ("li2025", "ning2020"),
    )
    record = {"method": "hdl-l", "n_regions": n_regions, "n_panel_samples": panel.n_samples}
    return Result(
        tables, {}, pl.concat([all_dropped(traits, groups, panel), sparse]), methods, failures, traits.warnings, record
    )


local = run_whole(plan_local)
