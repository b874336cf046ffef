"""Panels for `abc`: the posterior, the profile likelihood and the model checks."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from bayesgen_cli.data.result import Result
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
    short_label,
    table_panel,
)

_MAX_PLOTS = 12
_PLOTS_PER_ROW = 3
_LOG_LIKELIHOOD_DROP_95 = 1.92
"""This is half the 95% point of a chi-square on one degree of freedom."""


def _grid(names: Sequence[str]) -> tuple[Figure, list[tuple[Any, str]]]:
    """Make a figure with a titled plot for each name, up to a limit."""
    names = names[:_MAX_PLOTS]
    rows = -(-len(names) // _PLOTS_PER_ROW)
    figure, plots = new_figure(2.4 * rows), []
    for k, name in enumerate(names, 1):
        plots.append((figure.add_subplot(rows, min(len(names), _PLOTS_PER_ROW), k), name))
        plots[-1][0].set_title(short_label(name, 36), fontsize="medium")
    return figure, plots


def _posterior_panels(result: Result) -> Iterator[Panel]:
    """Draw a histogram of each parameter's weighted posterior draws, with one colour for each model."""
    draws = result.tables["draws"]
    figure, plots = _grid([name for name in draws.columns if name not in ("chain", "model", "weight", "distance")])
    groups = draws.partition_by("model", maintain_order=True) if "model" in draws else [draws]
    for plot, name in plots:
        values = floats(draws[name].drop_nulls())
        edges = np.histogram_bin_edges(values[values <= np.quantile(values, 0.998)], 40)
        for group, colour in zip(groups, COLOURS, strict=False):
            rows = group.drop_nulls(name)
            if rows.height:
                weights = floats(rows["weight"] / rows["weight"].sum())
                shares = np.histogram(floats(rows[name]), edges, weights=weights)[0]
                label = short_label(rows["model"][0]) if "model" in rows else None
                plot.stairs(shares, edges, fill=True, alpha=0.6, color=colour, label=label)
        plot.set_yticks([])
    if "model" in draws and plots:
        plots[0][0].legend()
    if plots:
        yield figure_panel(figure, "The weighted draws, after any adjustment.")


def _likelihood_panels(result: Result) -> Iterator[Panel]:
    """Plot each parameter's profile log-likelihood."""
    table = result.tables["likelihood"]
    figure, plots = _grid(table["parameter"].unique(maintain_order=True).to_list())
    for plot, name in plots:
        profile = table.filter(pl.col("parameter") == name)
        plot.plot(floats(profile["value"]), floats(profile["log_likelihood"]), color=BLUE)
        plot.axhline(-_LOG_LIKELIHOOD_DROP_95, color=GREY, linestyle=":")
    yield figure_panel(figure, "Profile log-likelihoods, less their maximum. The 95% interval is above the line.")


def _round_panels(result: Result) -> Iterator[Panel]:
    """Tabulate the rounds of sequential Monte Carlo."""
    yield table_panel(result.tables["rounds"], "Round 0 is the pilot. Where the scales adapt, a tolerance can rise.")


def _chain_panels(result: Result) -> Iterator[Panel]:
    """Tabulate how well each MCMC chain moved."""
    yield table_panel(result.tables["chains"], "A stuck chain has few distinct states and a long stay, in iterations.")


def _predictive_panels(result: Result) -> Iterator[Panel]:
    """Show the posterior predictive check, which sets each observed summary against its simulated range."""
    table = result.tables["predictive"]
    figure, plots = _grid(table["summary"].to_list())
    figure.set_figheight(figure.get_figheight() * 0.42)
    for (plot, _), row in zip(plots, table.iter_rows(named=True), strict=False):
        plot.plot([row["lower"], row["median"], row["upper"]], [0, 0, 0], "|-", color=BLUE, markersize=12)
        plot.plot(row["observed"], 0, "o", color=ORANGE)
        plot.yaxis.set_visible(False)
        plot.spines["left"].set_visible(False)
    yield figure_panel(figure, "Each observed summary (dot), and the median and 95% range under the fitted model.")
    yield table_panel(
        table, "Summaries that were not matched are the stronger test. The tail probability is two-sided."
    )


def _coverage_panels(result: Result) -> Iterator[Panel]:
    """Show the ranks of the true values among the draws, and the intervals' coverage, on held-out simulations."""
    ranks = result.tables["ranks"]
    figure, plots = _grid(ranks["parameter"].unique(maintain_order=True).to_list())
    for plot, name in plots:
        values = floats(ranks.filter(pl.col("parameter") == name)["rank"])
        plot.hist(values, 10, range=(0, 1), color=BLUE)
        plot.axhline(values.size / 10, color=GREY, linestyle=":")
    yield figure_panel(figure, "Ranks of the truth among the draws. They are flat when the posterior is calibrated.")
    yield table_panel(result.tables["coverage"], "The prior covers too, so compare the intervals' width with its own.")


def _confusion_panels(result: Result) -> Iterator[Panel]:
    """Tabulate the confusion matrix of model choice."""
    yield table_panel(
        result.tables["confusion"], "The most probable model for pseudo-observed data from each true one."
    )


SECTIONS: list[Section] = [
    Section("draws", "Posterior", _posterior_panels, "distance"),
    Section("likelihood", "Likelihood", _likelihood_panels, "log_likelihood"),
    Section("rounds", "Tolerances", _round_panels, "tolerance"),
    Section("chains", "Chains", _chain_panels, "longest_stay"),
    Section("predictive", "Predictive check", _predictive_panels, "tail_probability"),
    Section("coverage", "Coverage", _coverage_panels, "prior_width"),
    Section("confusion", "Model choice", _confusion_panels, "true_model"),
]
