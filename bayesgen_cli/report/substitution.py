"""Panels for `subst-em`: substitution rates, the tree, and the course of EM."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator

from bayesgen_cli.data.result import Result
from bayesgen_cli.report.panels import (
    BLUE,
    GREY,
    MAX_ROWS,
    ORANGE,
    Panel,
    Section,
    figure_panel,
    floats,
    new_figure,
    short_label,
    table_panel,
)

_MAX_LABELS = 80


def _plain_ticks(*log_axes: Axis) -> None:
    """Label logarithmic axes with ordinary numbers in place of powers of ten."""
    for axis in log_axes:
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")


def _rates_panel(rates: pl.DataFrame) -> Panel:
    """Plot the highest rates, with their intervals."""
    shown = rates.sort("rate", descending=True, maintain_order=True).head(MAX_ROWS)
    figure = new_figure(3.4)
    axes = figure.subplots()
    x = np.arange(shown.height)
    no_context = (shown["context"] == "other").to_numpy()
    colours = np.where(no_context, BLUE, ORANGE).tolist()
    axes.vlines(x, floats(shown["lower"]), floats(shown["upper"]), colours)
    axes.scatter(x, floats(shown["rate"]), 18, colours)
    labels = [
        f"{old}→{new}" + ("" if context == "other" else f" {short_label(context)}")
        for old, new, context in shown.select("from", "to", "context").iter_rows()
    ]
    axes.set_xticks(x, labels, rotation=60, ha="right", rotation_mode="anchor")
    axes.set(yscale="log", ylabel="Relative rate")
    _plain_ticks(axes.yaxis)
    axes.grid(axis="y", alpha=0.3)
    note = f" These are the {MAX_ROWS} highest." if rates.height > MAX_ROWS else ""
    return figure_panel(
        figure, f"Each change's rate over the mean site's, with its 95% interval. Orange ones are in a context.{note}"
    )


def _tree_panel(branches: pl.DataFrame) -> Panel:
    """Draw the fitted tree, from a table of branches in which children come before their parents."""
    rows = branches.select("branch", "parent", "length").rows()
    x = {rows[-1][1]: 0.0}
    child_heights = {parent: list[float]() for _, parent, _ in rows}
    for node, parent, length in rows[::-1]:
        x[node] = x[parent] + length
    tips = [node for node, _, _ in rows if node not in child_heights]
    figure = new_figure(min(0.9 + 0.25 * len(tips), 10))
    axes = figure.subplots()
    for node, parent, _ in rows:
        y = float(np.mean(child_heights[node])) if node in child_heights else tips.index(node)
        child_heights[parent].append(y)
        axes.hlines(y, x[parent], x[node], BLUE)
        if node not in child_heights and len(tips) <= _MAX_LABELS:
            size = min(9.5, 600 / len(tips))
            axes.annotate(
                short_label(node, 24), (x[node], y), (4, 0), textcoords="offset points", va="center", size=size
            )
    for node, heights in child_heights.items():
        axes.vlines(x[node], min(heights), max(heights), BLUE)
    axes.set(xlabel="Substitutions per site", yticks=[], ylim=(len(tips) - 0.5, -0.5))
    axes.spines["left"].set_visible(False)
    return figure_panel(figure, "The fitted tree. The root's place on its branch is set, not estimated.")


def _iterations_panel(table: pl.DataFrame) -> Panel:
    """Plot the first context ratio, the step and the Monte Carlo error over EM's iterations."""
    figure = new_figure(2.8)
    left, right = figure.subplots(1, 2)
    sweeps = floats(table["sweeps"].cum_sum())
    ratio_column = table.columns[4]
    left.plot(sweeps, floats(table[ratio_column]), "o-", color=BLUE)
    left.set(xscale="log", xlabel="Sweeps so far", ylabel=short_label(ratio_column, 24))
    right.plot(sweeps, floats(table["step"]), "o-", color=ORANGE, label="Longest step")
    right.plot(sweeps, floats(table["mc_error"]), "o-", color=GREY, label="Monte Carlo error")
    right.set(xscale="log", yscale="log", xlabel="Sweeps so far", ylabel="Standard errors")
    _plain_ticks(left.xaxis, right.xaxis, right.yaxis)
    right.legend()
    return figure_panel(
        figure, "The course of EM, a point to an iteration. It adds sweeps once steps near their noise."
    )


def substitution_panels(result: Result) -> Iterator[Panel]:
    """Show the rates, the tests, the tree and the iterations."""
    tables = result.tables
    yield _rates_panel(tables["rates"])
    if "tests" in tables:
        yield table_panel(
            tables["tests"],
            "no_context_effect: every ratio is 1. independent_sites: and the root's bases are independent.",
        )
    yield _tree_panel(tables["branches"])
    yield table_panel(tables["branches"], "Each branch's length and expected number of substitutions.")
    if "iterations" in tables:
        yield _iterations_panel(tables["iterations"])


SECTIONS: list[Section] = [Section("branches", "Substitutions", substitution_panels, "substitutions")]
