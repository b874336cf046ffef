"""Panels for `coloc`: the probabilities of the five hypotheses, and the two traits' signals drawn together."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from bayesgen_cli.data.p_values import neg_log10_p_of
from bayesgen_cli.data.result import Result
from bayesgen_cli.report.genome import genome_axis
from bayesgen_cli.report.panels import (
    BLUE,
    COLOURS,
    GREY,
    Panel,
    Section,
    figure_panel,
    floats,
    new_figure,
    short_label,
    table_panel,
    visible,
)
from bayesgen_kernels.arrays import Floats

_MAX_FIGURES = 8
_KEYS = ("locus", "gene", "trait", "signal1", "signal2")
"""Those of these columns that a result has name a comparison."""
_HYPOTHESES = {"pp_h0": "H0: neither", "pp_h1": "H1: first only", "pp_h2": "H2: second only"}
_HYPOTHESES |= {"pp_h3": "H3: distinct", "pp_h4": "H4: shared"}
_RED = COLOURS[5]


def _scatter(axes: Axes, x: Floats, y: Floats, colour: Floats, marked: int) -> PathCollection:
    """Plot variants on a colour scale from 0 to 1, with the highest on top, and ring the one that is `marked`."""
    order = np.argsort(-colour, kind="stable")
    shown = order[visible(x[order], y[order])]
    shown = shown[np.argsort(colour[shown], kind="stable")]
    points = axes.scatter(x[shown], y[shown], 12, colour[shown], cmap="viridis", vmin=0, vmax=1, linewidths=0)
    axes.plot(x[marked], y[marked], "D", markersize=8, markerfacecolor="none", markeredgecolor=_RED)
    return points


def _plot_hypotheses(axes: Axes, comparison: dict[str, Any]) -> None:
    """Draw a bar for the posterior probability of each hypothesis."""
    bars = axes.barh(list(_HYPOTHESES.values()), [comparison[name] for name in _HYPOTHESES], color=[GREY] * 4 + [BLUE])
    axes.bar_label(bars, fmt="%.3f", padding=2, fontsize="small")
    axes.set(xlim=(0, 1.3), xticks=[0, 0.5, 1], xlabel="Posterior probability")
    axes.invert_yaxis()


def _comparison_panel(comparison: dict[str, Any], variants: pl.DataFrame, studies: list[str], explain: bool) -> Panel:
    """Draw both traits along the locus, one against the other, and the probabilities of the hypotheses."""
    names = [studies[0], comparison.get("gene") or comparison.get("trait") or studies[1]]
    if has_signals := comparison.get("signal1") is not None:
        names = [f"{short_label(name, 40)}, signal {comparison[f'signal{k}']}" for k, name in enumerate(names, 1)]
        heights, height_label = [floats(variants[name]) for name in ("log10_bf1", "log10_bf2")], "log10 BF"
    else:
        heights, height_label = [floats(neg_log10_p_of(variants[name])) for name in ("z1", "z2")], "-log10 p"
    pp_shared = floats(variants["pp_shared"])
    marked = int(pp_shared.argmax())
    if "r2_shared" in variants.columns:
        colour, colour_label = floats(variants["r2_shared"]), f"r² with {short_label(comparison['shared_variant'], 24)}"
    else:
        colour, colour_label = pp_shared / pp_shared[marked], "Probability of being shared, relative to the highest"

    figure, axis = new_figure(4.6), genome_axis(variants.with_columns(pl.col("chrom").replace("NA", None)))
    grid = figure.add_gridspec(2, 2, width_ratios=(5, 2))
    top = figure.add_subplot(grid[0, 0])
    bottom = figure.add_subplot(grid[1, 0], sharex=top)
    for axes, name, height in zip((top, bottom), names, heights, strict=True):
        points = _scatter(axes, axis.x, height, colour, marked)
        axes.set_title(short_label(name, 60), loc="left", fontsize="medium")
        axes.set_ylabel(height_label)
        axes.margins(y=0.08)
    top.tick_params(labelbottom=False)
    bottom.set_xlabel(axis.label)
    bottom.ticklabel_format(axis="x", useOffset=False)
    figure.colorbar(points, ax=[top, bottom], ticks=[0, 0.5, 1], label=colour_label, aspect=40, pad=0.01)
    against = figure.add_subplot(grid[0, 1])
    _scatter(against, heights[0], heights[1], colour, marked)
    against.set(xlabel=f"First trait, {height_label}", ylabel=f"Second trait, {height_label}")
    against.margins(0.08)
    _plot_hypotheses(figure.add_subplot(grid[1, 1]), comparison)

    caption = f"{comparison['locus']}: {names[0]} and {names[1]}. The diamond is {comparison['shared_variant']}."
    if explain:
        caption += (
            " It is the likeliest shared variant, if there is one. The two traits are drawn along the locus, and one "
            "against the other, where a shared signal lies along a diagonal and distinct ones along the two axes."
        )
        if has_signals:
            caption += " A signal's Bayes factors (BF) are conditional on the trait's other signals."
    note = "" if comparison["note"] in (None, "NA") else comparison["note"]
    return figure_panel(figure, f"{caption} {note}".strip())


def coloc_panels(result: Result) -> Iterator[Panel]:
    """List the comparisons with the likeliest colocalisations first, and draw the first few."""
    table = result.tables["coloc"].sort("pp_h4", descending=True, maintain_order=True)
    if table.is_empty():
        return
    keys = [name for name in _KEYS if name in table.columns]
    yield table_panel(
        table.select(*keys, pl.col(*_HYPOTHESES).round(3), "n_variants", "shared_variant", "direction"),
        "The comparisons, with the likeliest colocalisations first. pp_h4 is the probability that the traits share a "
        "causal variant, and pp_h3 that they have distinct ones. Where both are low, a study lacks a clear signal.",
    )
    studies = [source.rpartition("/")[2] for source in result.record["studies"]]
    for number, comparison in enumerate(table.head(_MAX_FIGURES).iter_rows(named=True)):
        variants = result.tables["variants"].filter(pl.col(key).eq_missing(comparison[key]) for key in keys)
        if variants.height:
            yield _comparison_panel(comparison, variants, studies, explain=number == 0)


SECTIONS = [Section("coloc", "Colocalisation", coloc_panels)]
