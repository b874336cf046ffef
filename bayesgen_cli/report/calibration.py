"""Figures for `verify`: the coverage of intervals, and the ranks of truths among their draws."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from bayesgen_cli.data.result import Result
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
)

_VERDICT_COLOURS = {"passed": BLUE, "failed": COLOURS[5], "too few replicates": GREY}
_PLOTS_PER_ROW = 4
_GRID = np.linspace(0, 1, 101)
_KOLMOGOROV_99 = 1.63
"""The 99% point of the Kolmogorov distribution."""
_FAMILY = pl.col("method").str.split(":").list.first().alias("family")


def _checks(result: Result) -> pl.DataFrame:
    """Give the table of checks, with a verdict for each."""
    rows = result.tables["calibration"]
    if "verdict" in rows.columns:
        return rows
    # A stored run without verdicts recorded only whether a check failed, which is no evidence of a pass.
    return rows.with_columns(verdict=pl.when("passed").then(pl.lit("too few replicates")).otherwise(pl.lit("failed")))


def _verdict_panels(result: Result) -> Iterator[Panel]:
    """Tabulate the verdicts by family of methods, and list the ten checks that are nearest to failing."""
    rows = _checks(result)
    families = rows.group_by(_FAMILY, maintain_order=True).agg(
        pl.col("method").n_unique().alias("methods"),
        pl.len().alias("checks"),
        *((pl.col("verdict") == verdict).sum().alias(verdict) for verdict in _VERDICT_COLOURS),
    )
    yield table_panel(families, "A check is one parameter of one method.")
    worst = rows.sort("passed", "p", "upper", nulls_last=True).head(10).drop("neg_log10_p", "passed")
    yield table_panel(worst, "The checks that failed, or are nearest to failing.")


def _coverage_panels(result: Result) -> Iterator[Panel]:
    """Plot each check's coverage with its confidence limits, in one figure for each family of methods."""
    rows = _checks(result).drop_nulls("coverage")
    for (family,), checks in rows.group_by(_FAMILY, maintain_order=True):
        figure = new_figure(0.9 + 0.17 * checks.height)
        axes = figure.subplots()
        y = np.arange(checks.height)
        colours = [_VERDICT_COLOURS[verdict] for verdict in checks["verdict"]]
        axes.axvline(95, color=GREY, linewidth=0.8)
        axes.hlines(y, 100 * floats(checks["lower"]), 100 * floats(checks["upper"]), colours, linewidth=1)
        axes.scatter(100 * floats(checks["coverage"]), y, 12, colours)
        labels = [f"{method.partition(':')[2]}, {name}" for method, name in checks["method", "parameter"].iter_rows()]
        axes.set_yticks(y, [short_label(label, 48) for label in labels], fontsize=8)
        axes.set(xlabel="Coverage, %", ylim=(checks.height - 0.5, -0.5))
        yield figure_panel(
            figure,
            f"{family}: how often each 95% interval held the truth, or a true null was kept at the 5% level. "
            "Bars are 95% limits. Blue checks passed, red ones failed, and grey ones have too few replicates to tell.",
        )


def _draw_ranks(axes: Axes, name: str, ranks: pl.DataFrame) -> None:
    """Plot each parameter's empirical distribution of ranks, less the uniform one, with a 99% band."""
    width = _KOLMOGOROV_99 / math.sqrt(ranks["replicate"].n_unique())
    axes.axhspan(-width, width, color=GREY, alpha=0.12, linewidth=0)
    for number, ((parameter,), rows) in enumerate(ranks.group_by("parameter", maintain_order=True)):
        ecdf = np.searchsorted(np.sort(floats(rows["rank"])), _GRID, side="right") / rows.height
        axes.plot(_GRID, ecdf - _GRID, color=COLOURS[number % len(COLOURS)], linewidth=1, label=short_label(parameter))
    low, high = axes.get_ylim()
    axes.set(xlim=(0, 1), xticks=(0, 0.5, 1), ylim=(low, high + 0.55 * (high - low)))
    axes.set_title(name, fontsize=9)
    axes.tick_params(labelsize=7)
    axes.legend(fontsize=5.5, ncols=2, loc="upper left", handlelength=1, columnspacing=0.7, labelspacing=0.15)


def _rank_panels(result: Result) -> Iterator[Panel]:
    """Plot how far the ranks of the true values are from uniform, in one figure for each family of methods."""
    for (family,), family_ranks in result.tables["ranks"].drop_nulls("rank").group_by(_FAMILY, maintain_order=True):
        methods = family_ranks.partition_by("method")
        n_rows = math.ceil(len(methods) / _PLOTS_PER_ROW)
        figure = new_figure(1.9 * n_rows)
        for place, ranks in enumerate(methods, 1):
            _draw_ranks(figure.add_subplot(n_rows, _PLOTS_PER_ROW, place), ranks["method"][0].partition(":")[2], ranks)
        yield figure_panel(
            figure,
            f"{family}: the share of ranks below each value, less the share expected. A calibrated curve stays in the "
            "grey band 99 times in 100. A hump means a bias, and a wave a posterior of the wrong width.",
        )


SECTIONS = [
    Section("calibration", "Calibration", _verdict_panels, "passed"),
    Section("calibration", "Coverage", _coverage_panels, "passed"),
    Section("ranks", "Ranks", _rank_panels, "covered"),
]
