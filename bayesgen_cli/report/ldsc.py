"""Panels for `ldsc`: LD scores, heritability by annotation and region, genetic correlations, effect sizes and
mediation.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.data.result import Result
from bayesgen_cli.report.genome import genome_axis
from bayesgen_cli.report.panels import (
    BLUE,
    GREY,
    MAX_ROWS,
    ORANGE,
    Panel,
    figure_panel,
    floats,
    new_figure,
    short_label,
    table_panel,
)


def mixture_panels(result: Result) -> Iterator[Panel]:
    """Plot the distribution of h² over effect sizes, and the loci that larger studies would find."""
    mixture = result.tables["mixture"].drop_nulls()
    projections = result.tables["discoveries"].drop_nulls().sort("n")
    if mixture.is_empty():
        return
    figure = new_figure(3.2)
    left, right = figure.subplots(1, 2)
    x, share, se = (floats(mixture[name]) for name in ("h2_per_locus", "cumulative", "cumulative_se"))
    # A stored run may have only the standard errors.
    limits = (share - 2 * se).clip(0), (share + 2 * se).clip(None, 1)
    if "cumulative_lower" in mixture.columns:
        limits = floats(mixture["cumulative_lower"]), floats(mixture["cumulative_upper"])
    left.fill_between(x, *limits, color=BLUE, alpha=0.2, linewidth=0)
    left.plot(x, share, ".-", color=BLUE)
    left.set(xscale="log", xlabel="A component's h² per locus", ylabel="Share of h² up to there", ylim=(-0.03, 1.03))
    right.errorbar(
        floats(projections["n"]), floats(projections["loci"]), 2 * floats(projections["loci_se"]), fmt=".-", color=BLUE
    )
    right.set(xscale="log", xlabel="Sample size", ylabel="Significant loci", ylim=(0, None))
    for axes in (left, right):
        axes.xaxis.set_major_formatter("{x:g}" if axes is left else "{x:,.0f}")
        axes.xaxis.set_minor_formatter("")
    yield figure_panel(figure, "How h² is spread over effect sizes, and what studies would find, with 95% limits.")
    yield table_panel(projections, "The loci that would be significant at each multiple of N, and their share of h².")


def gene_bin_panels(result: Result) -> Iterator[Panel]:
    """Show the mediated heritability of each bin of genes."""
    yield table_panel(result.tables["gene_bins"], "Genes by the heritability of their expression, lowest first.")


_MAX_TRACKS = 4
_TOP_REGIONS = 15
_MAX_REGIONS_WITH_INTERVALS = 150
_SIGNIFICANCE_LEVEL = 0.05


def _track_panel(rows: pl.DataFrame, column: str, title: str, threshold: float) -> Panel:
    """Plot one trait's or pair's local estimates and p-values along the genome."""
    axis = genome_axis(rows.select("chrom", pos=(pl.col("start") + pl.col("end")) // 2))
    estimate, lower, upper, p, neg_log10_p = (
        floats(rows[name]) for name in (column, "lower", "upper", "p", "neg_log10_p")
    )
    figure, significant = new_figure(4.2), p < threshold
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(3, 2))
    top.axhline(0, color=GREY, linewidth=0.5)
    all_intervals = rows.height <= _MAX_REGIONS_WITH_INTERVALS
    if all_intervals:
        top.vlines(axis.x, lower, upper, "#cccccc", linewidth=0.8)
    top.vlines(axis.x[significant], lower[significant], upper[significant], ORANGE, linewidth=1)
    bottom.axhline(-np.log10(threshold), color=GREY, linewidth=0.7, linestyle="--")
    for axes, values in ((top, estimate), (bottom, neg_log10_p)):
        axis.plot(axes, values)
        axes.plot(axis.x[significant], values[significant], ".", color=ORANGE, markersize=7, markeredgewidth=0)
    top.set(ylabel=f"Local {column}", title=title, ylim=(-1.08, 1.08) if column == "rg" else None)
    bottom.set(ylabel="-log10 p", xlabel=axis.label)
    figure.align_ylabels()
    missing = rows[column].null_count()
    return figure_panel(
        figure,
        f"Each LD block's {column}. Orange blocks pass the Bonferroni threshold for all of the run's tests (dashed). "
        f"Bars are {'' if all_intervals else 'their '}95% intervals."
        + (f" {missing:,} of {rows.height:,} blocks have no estimate." if missing else ""),
    )


def local_panels(result: Result) -> Iterator[Panel]:
    """Show local heritability or genetic correlation, for the traits or pairs with the strongest signals."""
    regions = result.tables["regions"]
    keys, column = (["trait1", "trait2"], "rg") if "rg" in regions.columns else (["trait"], "h2")
    threshold = _SIGNIFICANCE_LEVEL / max(regions["p"].count(), 1)
    ranked = regions.drop_nulls("p")
    ranked = ranked.sort("neg_log10_p", descending=True, maintain_order=True)
    tracks = regions.partition_by(keys, as_dict=True)
    for key in ranked.select(keys).unique(maintain_order=True).head(_MAX_TRACKS).iter_rows():
        yield _track_panel(tracks[key], column, " with ".join(short_label(name, 40) for name in key), threshold)
    caption = "The blocks with the smallest p."
    if len(tracks) > _MAX_TRACKS:
        caption += f" The figures show the {_MAX_TRACKS} pairs, of {len(tracks):,}, that come first here."
    yield table_panel(ranked.select("region", *keys, column, "lower", "upper", "p").head(_TOP_REGIONS), caption)


_MAX_TRAITS = 60
_MAX_TRAITS_WITH_NUMBERS = 14


def ld_score_panels(result: Result) -> Iterator[Panel]:
    """Plot the LD scores along the genome, and show each annotation's size."""
    scores, figure = result.tables["scores"], new_figure(3)
    axes = figure.subplots()
    axis = genome_axis(scores)
    axis.plot(axes, floats(scores["l2"]))
    axes.set(xlabel=axis.label, ylabel="LD score")
    yield figure_panel(figure, "Each variant's sum of r² with those in its window.")
    yield table_panel(result.tables["counts"], "Each annotation's sum over all variants, and over the common ones.")


def bin_panels(result: Result) -> Iterator[Panel]:
    """Plot the mean χ² against the LD score, with the fitted line."""
    bins, figure = result.tables["bins"], new_figure(3.6)
    axes = figure.subplots()
    axes.axhline(1, color=GREY, linewidth=0.6, linestyle=":")
    axes.plot(floats(bins["l2"]), floats(bins["fitted"]), color=ORANGE, label="Fitted")
    axes.scatter(floats(bins["l2"]), floats(bins["chi2"]), 16, BLUE, zorder=3, label="Observed")
    axes.set(xlabel="LD score", ylabel="Mean χ²", xlim=(min(0, floats(bins["l2"]).min()), None))
    axes.legend(loc="upper left")
    yield figure_panel(
        figure,
        "Each point is a bin of equally many variants. Heritability makes χ² rise with the LD score; confounding "
        "lifts it above 1 where the score is 0.",
    )


def _forest_plot(axes: Axes, table: pl.DataFrame, name: str, value: str, null: float, n_tests: int) -> None:
    """Draw a forest plot of `value`, with the rows that pass a Bonferroni threshold for `n_tests` in orange."""
    rows, x = -np.arange(table.height), floats(table[value])
    passes = floats(table["p"]) < 0.05 / n_tests if "p" in table else np.zeros(table.height, bool)
    colours = np.where(passes, ORANGE, BLUE).tolist()
    margins = Z_95 * floats(table[f"{value}_se"])
    axes.axvline(null, color=GREY, linewidth=0.6)
    axes.hlines(rows, x - margins, x + margins, colours, linewidth=1.2)
    axes.scatter(x, rows, 18, colours, zorder=3)
    axes.set_yticks(rows, [short_label(label, 40) for label in table[name]])
    axes.set_ylim(0.3 - table.height, 0.7)


def enrichment_panels(result: Result) -> Iterator[Panel]:
    """Show each annotation's enrichment of heritability."""
    table = result.tables["enrichment"]
    sets = table.filter("binary") if "binary" in table else table
    sets = sets.drop_nulls(["enrichment", "p"] if "p" in table else "enrichment")
    if sets.height:
        best = sets.sort("p").head(MAX_ROWS) if "p" in table else sets.head(MAX_ROWS)
        figure = new_figure(0.9 + 0.2 * best.height)
        axes = figure.subplots()
        _forest_plot(axes, best.sort("enrichment", descending=True), "annotation", "enrichment", 1, sets.height)
        axes.set_xlabel("Enrichment: share of h² over share of variants")
        shown = f" These are the {MAX_ROWS} most significant of {sets.height}." if sets.height > MAX_ROWS else ""
        yield figure_panel(figure, f"With 95% intervals. Orange is p < 0.05 after Bonferroni's correction.{shown}")
    brief = table.drop("m", "h2", "h2_se", "share_h2_se", "neg_log10_p", "coefficient_se", strict=False)
    yield table_panel(brief, "Shares and enrichment mean little for an annotation that is not binary.")


def model_panels(result: Result) -> Iterator[Panel]:
    """Show the heritability models that were compared."""
    yield table_panel(result.tables["models"], "The chosen model comes first. The best has a delta_aic of 0.")


def cell_type_panels(result: Result) -> Iterator[Panel]:
    """Show the most significant cell types' coefficients."""
    table = result.tables["cell_types"]
    best = table.drop_nulls("z").head(MAX_ROWS // 2)
    figure = new_figure(0.9 + 0.2 * best.height)
    axes = figure.subplots()
    _forest_plot(axes, best, "cell_type", "coefficient", 0, table.height)
    axes.set_xlabel("h² per variant, beyond the baseline")
    yield figure_panel(
        figure,
        f"The best {best.height} of {table.height}, with 95% intervals. Orange is a one-sided p < 0.05 after "
        "Bonferroni's correction.",
    )
    yield table_panel(table, "Best first.")


def _matrix_panel(pairs: pl.DataFrame, traits: list[str]) -> Panel:
    """Draw the genetic correlations between traits as a heat map."""
    count = len(traits)
    row_of = {trait: number for number, trait in enumerate(traits)}
    values = np.where(np.eye(count), 1, np.nan)
    figure = new_figure(min(8.5, 2.2 + 0.45 * count))
    axes = figure.subplots()
    shown = pairs.filter(pl.col("trait1").is_in(traits), pl.col("trait2").is_in(traits), pl.col("rg").is_not_null())
    for first, second, rg, p in shown.select("trait1", "trait2", "rg", "p").iter_rows():
        text = f"{rg:z.2f}" if count <= _MAX_TRAITS_WITH_NUMBERS else ""
        if p is not None and p < _SIGNIFICANCE_LEVEL / pairs.height:
            text += "*"
        for row, column in ((row_of[first], row_of[second]), (row_of[second], row_of[first])):
            values[row, column] = rg
            if text:
                colour = "white" if abs(rg) > 0.6 else "black"
                axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=8)
    figure.set_layout_engine("compressed")
    axes.set_facecolor("#bbbbbb")
    figure.colorbar(axes.imshow(values, "RdBu_r", vmin=-1, vmax=1), label="rg", shrink=0.8)
    labels = [short_label(trait, 24) for trait in traits]
    size = 9 if count <= 30 else 6
    axes.set_xticks(range(count), labels, rotation=45, ha="right", rotation_mode="anchor", fontsize=size)
    axes.set_yticks(range(count), labels, fontsize=size)
    return figure_panel(figure, "* marks p < 0.05 after Bonferroni's correction. Grey is undefined or not estimated.")


def pair_panels(result: Result) -> Iterator[Panel]:
    """Show the genetic correlations, as a heat map and a table."""
    pairs = result.tables["pairs"]
    traits = pl.concat([pairs["trait1"], pairs["trait2"]]).unique(maintain_order=True)
    yield _matrix_panel(pairs, traits.head(_MAX_TRAITS).to_list())
    columns = ("trait1", "trait2", "rg", "se", "p", "gencov_intercept", "n_variants", "note")
    brief = pairs.sort("p", nulls_last=True).select(name for name in columns if name in pairs and pairs[name].count())
    note = f" The figure has the first {_MAX_TRAITS} traits." if traits.len() > _MAX_TRAITS else ""
    yield table_panel(brief, f"Most significant first.{note}")
