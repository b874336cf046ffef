"""Panels for `profile`: each cluster's risk beside its profile, and the selection of variables."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.ticker import LogLocator

from bayesgen_cli.data.result import Result
from bayesgen_cli.report.panels import (
    BLUE,
    GREY,
    Panel,
    Section,
    figure_panel,
    floats,
    new_figure,
    short_label,
    table_panel,
)

_MAX_CLUSTERS = 30
_MAX_LEVELS = 70
_RISKS = {"binary": "Probability of", "quantitative": "Mean", "count": "Rate of"}


def _most_distinctive(profiles: pl.DataFrame) -> pl.DataFrame:
    """Keep the covariates that differ most between clusters, as many as fit in the figure."""
    ranked = profiles.group_by("covariate", maintain_order=True).agg(
        levels=pl.col("level").n_unique(), spread=(pl.col("n") * pl.col("excess") ** 2).sum()
    )
    fitting = ranked.sort("spread", descending=True, maintain_order=True).filter(
        pl.col("levels").cum_sum() <= _MAX_LEVELS
    )
    return profiles.filter(pl.col("covariate").is_in(fitting["covariate"].implode()))


def _risk_panels(result: Result) -> Iterator[Panel]:
    """Show each cluster's risk above a heat map of the covariate levels that distinguish it."""
    clusters = result.tables["clusters"].head(_MAX_CLUSTERS).sort("risk", maintain_order=True)
    profiles = clusters.select("cluster", "n").join(result.tables["profiles"], "cluster", maintain_order="left_right")
    profiles = _most_distinctive(profiles.with_columns(excess=pl.col("probability") - pl.col("overall")))
    rows = profiles.head(profiles.height // clusters.height)
    figure = new_figure(2.6 + 0.13 * rows.height)
    x = np.arange(clusters.height)
    above, below = figure.subplots(2, sharex=True, height_ratios=[1.8, 0.13 * rows.height])
    above.axhline(np.average(clusters["risk"], weights=clusters["n"]), color=GREY, linewidth=0.6, linestyle=":")
    above.vlines(x, floats(clusters["lower"]), floats(clusters["upper"]), BLUE)
    above.plot(x, floats(clusters["risk"]), "o", color=BLUE)
    kind = result.record.get("kind", "")
    above.set(ylabel=f"{_RISKS.get(kind, '')}\n{short_label(result.record.get('outcome', ''), 20)}")
    if kind == "count":
        above.set_yscale("log")
        above.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        above.yaxis.set_major_formatter("{x:g}")
        above.yaxis.set_minor_formatter("")

    excludes_overall = (pl.col("lower") > pl.col("overall")) | (pl.col("upper") < pl.col("overall"))
    excess = floats(profiles.select(pl.col("excess") * excludes_overall).to_series()).reshape(clusters.height, -1).T
    limit = max(np.abs(excess).max(), 0.1)
    image = below.imshow(excess, "RdBu_r", aspect="auto", vmin=-limit, vmax=limit)
    below.hlines(np.flatnonzero(rows["covariate"].is_first_distinct())[1:] - 0.5, -0.5, x[-1] + 0.5, GREY, lw=0.5)
    names = [f"{short_label(name, 20)}: {short_label(level)}" for name, level in rows["covariate", "level"].rows()]
    below.set_yticks(range(rows.height), names, fontsize=7)
    below.set_xticks(x, [f"{cluster}\n{n}" for cluster, n in clusters["cluster", "n"].rows()], fontsize=6.5)
    below.set(xlabel="Cluster, and its size")
    figure.colorbar(image, label="Probability, less the overall one", shrink=0.6)
    yield figure_panel(
        figure,
        f"The {clusters.height} largest clusters in order of risk, with 95% intervals, at the confounders' means. "
        "Below, red levels are clearly commoner than overall, and blue ones clearly rarer.",
    )
    yield table_panel(
        result.tables["clusters"], "cohesion is the probability that two members share a cluster in a draw."
    )


def _selection_panels(result: Result) -> Iterator[Panel]:
    """Tabulate the covariates in order of their posterior inclusion probabilities."""
    table = result.tables["selection"].sort("pip", "relevance", descending=True, maintain_order=True)
    yield table_panel(table, "pip is the probability that a covariate tells any clusters apart.")


SECTIONS = [
    Section("clusters", "Risks and profiles", _risk_panels, "risk"),
    Section("selection", "Variable selection", _selection_panels, "relevance"),
]
