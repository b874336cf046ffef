"""Panels for `finemap`: association, LD and inclusion probabilities along each locus, and the check of z against LD."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from bayesgen_cli.data.p_values import neg_log10_p_of
from bayesgen_cli.data.result import Result
from bayesgen_cli.report.genome import genome_axis
from bayesgen_cli.report.panels import (
    COLOURS,
    GREY,
    Panel,
    figure_panel,
    floats,
    new_figure,
    plot_points,
    short_label,
    table_panel,
    visible,
)
from bayesgen_kernels.arrays import Floats

_SHOWN = 15


def _by_sign_probability(table: pl.DataFrame, *names: str) -> pl.DataFrame:
    """Sort by the probability of the effect's sign, and keep the columns that are shown."""
    effects = [name if table["beta"].count() else f"std_{name}" for name in ("beta", "lower", "upper")]
    table = table.sort("p_sign", descending=True, maintain_order=True)
    return table.select("locus", *names, *effects, "p_sign", "selected")


def selection_panels(result: Result) -> Iterator[Panel]:
    """Show the clusters and variants that a normal-gamma method selects, and any groups of scores."""
    for table, caption in (
        (
            _by_sign_probability(result.tables["clusters"], "cluster", "lead", "size"),
            "The summed effect of each cluster of variants in LD, per copy of its lead's effect allele. p_sign is the "
            "probability of the more probable sign, and what is selected has an interval that excludes zero.",
        ),
        (_by_sign_probability(result.tables["variants"], "variant", "cluster"), "The variants, by the same measure."),
    ):
        yield table_panel(table, caption, max(_SHOWN, min(int(table["selected"].sum()), 10 * _SHOWN)))
    if "groups" in result.tables:
        yield table_panel(result.tables["groups"], "The groups of scores. A larger shape means less shrinkage.")


_MAX_LOCI = 10
_MAX_SETS = 7
_FAINT = "#bbbbbb"
_RED = COLOURS[5]


def _plot_association(axes: Axes, x: Floats, variants: pl.DataFrame, lead: str) -> None:
    """Plot the marginal -log10 p, coloured by r² with the lead variant."""
    neg_log10_p = floats(neg_log10_p_of(variants["z"]))
    if variants.get_column("r2_lead", default=pl.Series([])).count():
        r2 = floats(variants["r2_lead"])
        shown = visible(x, neg_log10_p)
        shown = shown[np.argsort(r2[shown])]
        points = axes.scatter(x[shown], neg_log10_p[shown], 12, r2[shown], cmap="viridis", vmin=0, vmax=1, linewidths=0)
        bar = axes.inset_axes((1.01, 0, 0.015, 1))
        axes.figure.colorbar(points, cax=bar, ticks=[0, 0.5, 1], label=f"r² with {short_label(lead, 18)}")
    else:
        plot_points(axes, x, neg_log10_p, COLOURS[0], 5)
    axes.set(ylabel="-log10 p", ylim=(0, 1.08 * max(neg_log10_p.max(), 1)))


def _plot_posterior(axes: Axes, x: Floats, variants: pl.DataFrame, sets: pl.DataFrame) -> None:
    """Plot the inclusion probabilities, coloured by credible set, or the joint effects if the method has none."""
    if not variants["pip"].count():
        effects = variants["beta"] if variants["beta"].count() else variants["std_beta"]
        axes.axhline(0, color=GREY, linewidth=0.5)
        plot_points(axes, x, floats(effects), COLOURS[0], 5)
        axes.set_ylabel("Joint effect")
        return
    pip, numbers = floats(variants["pip"]), floats(variants["credible_set"])
    plot_points(axes, x, pip, _FAINT, 5)
    for (number, lead, size), colour in zip(
        sets.select("credible_set", "lead", "size").head(_MAX_SETS).iter_rows(), COLOURS, strict=False
    ):
        label = short_label(lead, 18) + (f" + {size - 1:,}" if size > 1 else "")
        plot_points(axes, x[numbers == number], pip[numbers == number], colour, 9, f"{number}: {label}")
    if sets.height:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small", handletextpad=0, borderaxespad=0)
    top = max(float(pip.max()), 0.05)
    axes.set(ylabel="Inclusion probability", ylim=(-0.04 * top, 1.08 * top))


def _plot_z_check(axes: Axes, variants: pl.DataFrame, outliers: pl.DataFrame | None) -> None:
    """Plot each z-score against what the LD predicts from the others, and mark the outliers that were dropped."""
    axes.axline((0, 0), slope=1, color=GREY, linewidth=0.5)
    plot_points(axes, floats(variants["z_expected"]), floats(variants["z"]), COLOURS[0], 4)
    if outliers is not None and outliers.height:
        axes.plot(floats(outliers["z_expected"]), floats(outliers["z"]), "x", color=_RED, markersize=5)
    axes.set(xlabel="z predicted by LD", ylabel="z")
    axes.set_box_aspect(1)


def _locus_panel(result: Result, locus: dict, explain: bool) -> Panel:
    """Draw one locus: the marginal associations, the posterior below them, and the check of z-scores against LD."""
    parts = {
        name: result.tables[name].filter(pl.col("locus") == locus["locus"])
        for name in ("variants", "sets", "outliers")
        if name in result.tables
    }
    variants, figure = parts["variants"], new_figure(3.9)
    checked = "z_expected" in variants.columns and variants["z_expected"].count() > 0
    grid = figure.add_gridspec(2, 1 + checked, width_ratios=(3, 1)[: 1 + checked])
    axis = genome_axis(variants)
    top = figure.add_subplot(grid[0, 0])
    bottom = figure.add_subplot(grid[1, 0], sharex=top)
    _plot_association(top, axis.x, variants, locus["lead"])
    _plot_posterior(bottom, axis.x, variants, parts["sets"])
    top.set_title(short_label(locus["locus"], 60))
    top.tick_params(labelbottom=False)
    bottom.set_xlabel(axis.label)
    bottom.ticklabel_format(axis="x", useOffset=False)
    figure.align_ylabels([top, bottom])
    fit = "the fit, with a colour to each credible set" if variants["pip"].count() else "its effect given the others"
    caption = f"Each variant's association by itself, and below it {fit}."
    if checked:
        _plot_z_check(figure.add_subplot(grid[:, 1]), variants, parts.get("outliers"))
        caption += " On the right, z lies near the line if the LD fits the study; crosses were dropped."
    note = "" if locus["note"] in (None, "NA") else locus["note"]
    return figure_panel(figure, f"{caption if explain else ''} {locus['locus']}{': ' + note if note else '.'}".strip())


def locus_panels(result: Result) -> Iterator[Panel]:
    """Show the loci and credible sets, and plot the most significant loci."""
    loci = result.tables["loci"].sort("neg_log10_p", descending=True, nulls_last=True, maintain_order=True)
    count_column = "n_selected_clusters" if "n_selected_clusters" in loci.columns else "n_sets"
    shown = ("locus", "n_variants", "lead", "neg_log10_p", count_column, "ld", "outliers", "status")
    caption = "The loci, the most significant first."
    if loci.height > _MAX_LOCI:
        caption += f" The first {_MAX_LOCI} are plotted."
    yield table_panel(loci.select(name for name in shown if name in loci.columns), caption)
    if (sets := result.tables["sets"]).height:
        yield table_panel(
            loci.select("locus").join(sets.drop("variants"), "locus", maintain_order="left_right"),
            "Credible sets. Each holds a causal variant with the probability in coverage, if the model is right.",
        )
    for number, locus in enumerate(loci.drop_nulls("neg_log10_p").head(_MAX_LOCI).iter_rows(named=True)):
        yield _locus_panel(result, locus, number == 0)
