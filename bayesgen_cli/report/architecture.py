"""Panels on effect sizes and on mediation."""

from collections.abc import Iterator

from bayesgen_cli.data.result import Result
from bayesgen_cli.report.panels import BLUE, Panel, figure_panel, floats, new_figure, table_panel


def mixture_panels(result: Result) -> Iterator[Panel]:
    mixture, ahead = result.tables["mixture"].drop_nulls(), result.tables["discoveries"].drop_nulls().sort("n")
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
    right.errorbar(floats(ahead["n"]), floats(ahead["loci"]), 2 * floats(ahead["loci_se"]), fmt=".-", color=BLUE)
    right.set(xscale="log", xlabel="Sample size", ylabel="Significant loci", ylim=(0, None))
    for axes in (left, right):
        axes.xaxis.set_major_formatter("{x:g}" if axes is left else "{x:,.0f}")
        axes.xaxis.set_minor_formatter("")
    yield figure_panel(figure, "How h² is spread over effect sizes, and what studies would find, with 95% limits.")
    yield table_panel(ahead, "The loci that would be significant at each multiple of N, and their share of h².")


def gene_bin_panels(result: Result) -> Iterator[Panel]:
    yield table_panel(result.tables["gene_bins"], "Genes by the heritability of their expression, lowest first.")
