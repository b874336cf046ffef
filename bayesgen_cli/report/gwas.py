"""Panels of a genome-wide association study."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from bayesgen_cli.data.p_values import inflation, p_of
from bayesgen_cli.data.result import Result
from bayesgen_cli.report.genome import genome_axis
from bayesgen_cli.report.panels import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    Panel,
    Section,
    figure_panel,
    floats,
    new_figure,
    plot_points,
    short_label,
    table_panel,
    visible,
)
from bayesgen_kernels.arrays import Floats

_CORRECTIONS = {
    "unadjusted": ("No correction", ORANGE),
    "pcs": ("Principal components", COLOURS[2]),
    "mixed": ("Mixed model", BLUE),
    "genomic_control": ("Genomic control", COLOURS[3]),
}
_THRESHOLDS = (("p_bonferroni", "Bonferroni", GREY), ("p_permutation", "Permutation", ORANGE))
_MAX_TRAITS = 6
_TOP_VARIANTS = 12

QqCurves = dict[str, tuple[Floats, Floats, str]]
"""QQ curves by label: the expected and observed -log10 p, and a colour."""


def _by_trait(result: Result, name: str) -> dict[str, pl.DataFrame]:
    """Split one of the result's tables by trait."""
    table = result.tables[name]
    if "trait" not in table.columns:
        return {result.record["traits"][0]: table}
    return {str(key[0]): part for key, part in table.partition_by("trait", as_dict=True, include_key=False).items()}


def manhattan(axes: Axes, tests: pl.DataFrame, summary: dict[str, float]) -> None:
    """Draw a Manhattan plot of `chrom pos neg_log10_p`, with any `p_bonferroni` and `p_permutation` in `summary`."""
    axis = genome_axis(tests)
    axis.plot(axes, floats(tests["neg_log10_p"]))
    for parameter, label, colour in _THRESHOLDS:
        if parameter in summary:
            axes.axhline(-np.log10(summary[parameter]), color=colour, linewidth=0.8, label=label)
    axes.set(xlabel=axis.label, ylabel="-log10 p", ylim=(0, None))


def _qq_curves(qq: pl.DataFrame, summary: dict[str, float]) -> QqCurves:
    """Give the label, points and colour of the QQ curve under each correction for population structure."""
    curves = {}
    for (correction,), curve in qq.group_by("correction", maintain_order=True):
        label, colour = _CORRECTIONS[str(correction)]
        label = f"{label}, λ = {summary[f'lambda_gc_{correction}']:.2f}"
        curves[label] = floats(curve["expected"]), floats(curve["observed"]), colour
    return curves


def _qq_plot(axes: Axes, curves: QqCurves) -> None:
    """Draw a QQ plot."""
    for label, (expected, observed, colour) in curves.items():
        axes.plot(expected, observed, ".", color=colour, markersize=3, label=label)
    axes.axline((0, 0), slope=1, color=GREY, linewidth=0.7)
    axes.set(xlabel="Expected -log10 p", ylabel="Observed -log10 p")
    axes.set_ylim(top=axes.get_ylim()[1] * (1 + 0.09 * len(curves)))  # Room for the legend.
    axes.legend(markerscale=3, loc="upper left", fontsize=8, handletextpad=0.1, borderaxespad=0)


def scan_panel(tests: pl.DataFrame, caption: str) -> Panel:
    """Make Manhattan and QQ plots of any table with `chrom`, `pos` and `neg_log10_p`."""
    tests = tests.drop_nulls("neg_log10_p")
    figure = new_figure(3.2)
    genome, quantiles = figure.subplots(1, 2, width_ratios=(2.1, 1))
    manhattan(genome, tests, {"p_bonferroni": 0.05 / tests.height})
    observed = floats(tests["neg_log10_p"].sort(descending=True))
    expected = -np.log10((np.arange(observed.size) + 0.5) / observed.size)
    shown = visible(expected, observed)
    _qq_plot(quantiles, {f"λ = {inflation(p_of(tests['neg_log10_p'])):.2f}": (expected[shown], observed[shown], BLUE)})
    return figure_panel(figure, caption)


def _top_hits(tests: pl.DataFrame) -> pl.DataFrame:
    """Pick the variants with the smallest p-values, for the report's table."""
    best = tests.drop_nulls("p").sort("neg_log10_p", descending=True, maintain_order=True).head(_TOP_VARIANTS)
    return best.drop("neg_log10_p", "case_share", "z", strict=False)


def association_panels(result: Result) -> Iterator[Panel]:
    """Show the genomic inflation, and each trait's Manhattan plot, QQ plot and top variants."""
    assoc, qq, summaries = (_by_trait(result, name) for name in ("assoc", "qq", "summary"))
    lambdas = [
        part.filter(pl.col("parameter").str.starts_with("lambda_gc_")).select(
            "estimate", trait=pl.lit(trait), correction=pl.col("parameter").str.strip_prefix("lambda_gc_")
        )
        for trait, part in summaries.items()
    ]
    inflations = pl.concat(lambdas).pivot("correction", index="trait", values="estimate")
    yield table_panel(
        inflations.rename({key: label for key, (label, _) in _CORRECTIONS.items()}, strict=False),
        "Inflation (λ), as each correction is added to those on its left. It is 1 if most variants are null, and "
        "structure and polygenicity both raise it.",
    )
    strongest = sorted(assoc, key=lambda trait: -floats(assoc[trait]["neg_log10_p"]).max())[:_MAX_TRAITS]
    for trait in (trait for trait in assoc if trait in strongest):
        summary = dict(summaries[trait].select("parameter", "estimate").rows())
        figure = new_figure(3.2)
        genome, quantiles = figure.subplots(1, 2, width_ratios=(2.1, 1))
        manhattan(genome, assoc[trait], summary)
        genome.set_title(short_label(trait, 40), loc="left")
        genome.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, fontsize=8, borderaxespad=0)
        _qq_plot(quantiles, _qq_curves(qq[trait], summary))
        shown = f" These are the {_MAX_TRAITS} traits with the strongest hits." if len(assoc) > _MAX_TRAITS else ""
        yield figure_panel(
            figure,
            f"{trait}. Left: p-values along the genome, and thresholds for a 5% chance of any false positive. "
            f"Right: p-values against those of no association, with and without each correction.{shown}",
        )
        yield table_panel(_top_hits(assoc[trait]), f"The variants with the smallest p-values for {trait}.")


def fragment_panels(result: Result) -> Iterator[Panel]:
    """Show the haplotype tests of each fragment."""
    for trait, tests in list(_by_trait(result, "fragments").items())[:_MAX_TRAITS]:
        if tests["p"].count():
            yield scan_panel(tests, f"{trait}: all haplotypes of each fragment tested together, and Bonferroni's line.")
        yield table_panel(_top_hits(tests), f"The fragments with the smallest p-values for {trait}.")


def component_panels(result: Result) -> Iterator[Panel]:
    """Plot the first trait's samples on the leading ancestry PCs."""
    trait, table = next(iter(_by_trait(result, "components").items()))
    names = [name for name in table.columns if name.startswith("pc") and table[name].count()][:6]
    if len(names) < 2:
        return
    figure = new_figure(3)
    for axes, x_name, y_name in zip(figure.subplots(1, len(names) // 2, squeeze=False)[0], names[::2], names[1::2]):  # noqa: B905
        plot_points(axes, floats(table[x_name]), floats(table[y_name]), BLUE, 4)
        axes.set(xlabel=x_name.upper(), ylabel=y_name.upper())
    yield figure_panel(figure, f"The samples analysed for {trait}, on the GRM's principal components.")


SECTIONS = [
    Section("assoc", "Associations", association_panels, "variant"),
    Section("fragments", "Haplotypes", fragment_panels),
    Section("components", "Population structure", component_panels, "pc1"),
]
