"""Panels of an epigenome-wide association study."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.ticker import LogLocator

from bayesgen_cli.data.result import Result
from bayesgen_cli.report.genome import genome_axis
from bayesgen_cli.report.panels import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    Panel,
    figure_panel,
    floats,
    new_figure,
    plot_points,
    short_label,
    table_panel,
)

_FITS = (("_unadjusted", "Unadjusted", ORANGE), ("_reference", "Reference-based", COLOURS[2]), ("", "Adjusted", BLUE))
_FDR = 0.05
_TOP_PROBES = 15
_COMPONENTS_PAST_DIM = 25


def _calibration_panel(assoc: pl.DataFrame, summary: dict[str, float]) -> Panel:
    """Plot each fit's QQ curve, and the adjusted effects against the unadjusted ones."""
    figure = new_figure(3.8)
    quantiles, effects = figure.subplots(1, 2)
    for suffix, label, colour in _FITS:
        if f"lambda_gc{suffix}" in summary:
            observed = floats(assoc[f"neg_log10_p{suffix}"].drop_nulls().sort(descending=True))
            expected = -np.log10((np.arange(observed.size) + 0.5) / observed.size)
            plot_points(quantiles, expected, observed, colour, 4.5, f"{label}, λ = {summary[f'lambda_gc{suffix}']:.2f}")
    quantiles.axline((0, 0), slope=1, color=GREY, linewidth=0.7)
    quantiles.set(xlabel="Expected -log10 p", ylabel="Observed -log10 p")
    quantiles.legend(markerscale=2, loc="upper left")
    significant = (assoc["q"] < _FDR).fill_null(False)
    for part, colour, label in ((~significant, "#b0b0b0", ""), (significant, BLUE, f"q < {_FDR}")):
        unadjusted, adjusted = (floats(assoc[name].filter(part)) for name in ("beta_unadjusted", "beta"))
        plot_points(effects, unadjusted, adjusted, colour, 4.5, label)
    effects.axline((0, 0), slope=1, color=GREY, linewidth=0.7)
    effects.set(xlabel="Unadjusted effect", ylabel="Adjusted effect")
    effects.legend(markerscale=2, loc="upper left")
    return figure_panel(
        figure,
        "Left: p-values against those of no association. Right: each probe's effect before and after adjustment. "
        "Direct effects stay near the diagonal, and those of cell mixture move towards 0.",
    )


def _genome_panel(mapped: pl.DataFrame) -> Panel:
    """Draw the Manhattan plot of the probes that have a position."""
    figure, axis = new_figure(3), genome_axis(mapped)
    axes = figure.subplots()
    axis.plot(axes, floats(mapped["neg_log10_p"]))
    axes.set(xlabel=axis.label, ylabel="-log10 p")
    caption = "Adjusted p-values along the genome."
    if (significant := mapped.filter(pl.col("q") < _FDR)).height:
        axes.axhline(floats(significant["neg_log10_p"]).min(), color=ORANGE, linewidth=0.8)
        caption += f" The line marks a false discovery rate of {_FDR:.0%}."
    return figure_panel(figure, caption)


def association_panels(result: Result) -> Iterator[Panel]:
    """Show the QQ and Manhattan plots, and the most significant probes."""
    assoc = result.tables["assoc"]
    yield _calibration_panel(assoc, dict(result.tables["summary"].select("parameter", "estimate").rows()))
    if "pos" in assoc and (mapped := assoc.drop_nulls(["chrom", "pos", "p"])).height:
        yield _genome_panel(mapped)
    top = assoc.drop_nulls("p").sort("neg_log10_p", descending=True, maintain_order=True).head(_TOP_PROBES)
    shown = ("probe", "chrom", "pos", "gene", "beta", "se", "p", "q", "beta_unadjusted", "beta_reference")
    if top.height:
        yield table_panel(top.select(name for name in shown if name in top), "The probes with the smallest p-values.")


def spectrum_panels(result: Result) -> Iterator[Panel]:
    """Plot the residuals' eigenvalues against the threshold that sets the latent dimension."""
    spectrum = result.tables["spectrum"]
    spectrum = spectrum.head(int(spectrum["used"].sum()) + _COMPONENTS_PAST_DIM).filter(pl.col("eigenvalue") > 1e-6)
    if not spectrum.height:
        return
    figure = new_figure(2.8)
    axes = figure.subplots()
    for used, colour, label in ((True, BLUE, "Adjusted for"), (False, GREY, "Left as noise")):
        part = spectrum.filter(pl.col("used") == used)
        axes.plot(floats(part["component"]), floats(part["eigenvalue"]), "o", color=colour, markersize=4, label=label)
    axes.axhline(spectrum["threshold"][0], color=ORANGE, linewidth=0.8, label="The most that noise gives")
    axes.set(xlabel="Component", ylabel="Eigenvalue", yscale="log")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.yaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.legend()
    yield figure_panel(figure, "Eigenvalues of the residuals. Many near the line mean that --dim is worth varying.")


def proportion_panels(result: Result) -> Iterator[Panel]:
    """Show the estimated cell proportions, and their association with the trait."""
    proportions = result.tables["proportions"].drop("iid")
    figure = new_figure(3)
    axes = figure.subplots()
    labels = [short_label(name, max(4, 100 // proportions.width)) for name in proportions.columns]
    axes.boxplot(proportions.to_numpy(), tick_labels=labels, medianprops={"color": BLUE}, flierprops={"markersize": 3})
    axes.set_ylabel("Estimated proportion")
    yield figure_panel(figure, "Cell proportions over the samples, by projection on the reference panel.")
    yield table_panel(
        result.tables["composition"].drop("neg_log10_p"), "The change in each proportion per unit of the trait."
    )
