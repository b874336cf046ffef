"""Panels for `polygenic` and `score` that have a point for each sample, or for each cross-validation fold."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from bayesgen_cli.data.result import Result
from bayesgen_cli.report.panels import (
    BLUE,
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
from bayesgen_kernels.arrays import Floats

_MAX_POINTS = 5000
_MAX_MODELS = 30
_DENSITY = LinearSegmentedColormap.from_list("density", ["#bcd9ea", BLUE, "#002a42"])


def _scatter(axes: Axes, x: Floats, y: Floats, colour: str, label: str | None = None) -> None:
    """Draw a scatter plot whose points are smaller and fainter the more there are."""
    if x.size < 300:
        size, alpha = 8.0, 0.8
    else:
        size, alpha = (5.5, 0.6) if x.size < _MAX_POINTS else (4, 0.5)
    plot_points(axes, x, y, colour, size, label, alpha)


def _observed_against_predicted(axes: Axes, observed: Floats, predicted: Floats) -> None:
    """Plot observed against predicted values, as a density if they are too many for points."""
    if observed.size > _MAX_POINTS:
        axes.hexbin(predicted, observed, gridsize=60, mincnt=1, cmap=_DENSITY, linewidths=0.1)
    else:
        _scatter(axes, predicted, observed, BLUE)
    ends = [predicted.min(), predicted.max()]
    axes.plot(ends, ends, color=GREY, linewidth=0.8, linestyle="--")
    axes.set(xlabel="Predicted", ylabel="Observed")


def _risk_by_status(axes: Axes, observed: Floats, risk: Floats) -> None:
    """Draw histograms of the predicted risk of cases and of controls."""
    cases = observed == observed.max()
    for label, colour, members in (("Controls", BLUE, ~cases), ("Cases", ORANGE, cases)):
        counts, edges = np.histogram(risk[members], 30, (0, min(1, risk.max() * 1.05) or 1))
        shares = counts / max(1, members.sum())
        axes.stairs(shares, edges, fill=True, color=colour, alpha=0.55, label=f"{label} ({members.sum():,})")
    axes.set(xlabel="Predicted risk", ylabel="Share of the group")
    axes.legend()


def prediction_panels(result: Result) -> Iterator[Panel]:
    """Plot the training samples' predictions against their phenotypes, and their genetic values' SDs."""
    table = result.tables["predictions"]
    binary = result.record.get("binary")
    observed, predicted, value, sd = (floats(table[name]) for name in ("observed", "predicted", "genetic_value", "sd"))
    figure = new_figure(3.7)
    left, right = figure.subplots(1, 2)
    paired = np.isfinite(observed) & np.isfinite(predicted)
    if paired.any():
        plot = _risk_by_status if binary else _observed_against_predicted
        plot(left, observed[paired], predicted[paired])
    known = np.isfinite(observed)
    for label, colour, members in (("Phenotyped", BLUE, known), ("Not phenotyped", ORANGE, ~known)):
        if members.any():
            _scatter(right, value[members], sd[members], colour, f"{label} ({members.sum():,})")
    right.set(xlabel="Genetic value" + " (liability scale)" * bool(binary), ylabel="SD of the genetic value")
    right.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, markerscale=2, borderaxespad=0)
    what = "predicted risk in cases and controls" if binary else "observed against predicted values, and their equality"
    yield figure_panel(
        figure,
        f"Left: {what}. These samples trained the model, so the agreement overstates its accuracy in new ones; "
        "--cv measures that. Right: each sample's genetic value and its uncertainty.",
    )


def fold_panels(result: Result) -> Iterator[Panel]:
    """Plot each model's accuracy in each fold."""
    folds = result.tables["cv"]
    models = folds["model"].unique(maintain_order=True).head(_MAX_MODELS)
    measures = {"r": "Correlation with the observed trait", "rmse": "Root mean squared error"}
    measures = {name: label for name, label in measures.items() if name in folds.columns}
    # Folds of one or two samples have no correlation.
    measures = {name: label for name, label in measures.items() if folds[name].count()} or measures
    figure = new_figure(0.9 + 0.36 * models.len())
    columns = figure.subplots(1, len(measures), sharey=True, squeeze=False, gridspec_kw={"wspace": 0.06})[0]
    for axes, (measure, label) in zip(columns, measures.items(), strict=True):
        for row, model in enumerate(models):
            values = floats(folds.filter(pl.col("model") == model)[measure])
            if (values := values[np.isfinite(values)]).size:
                _scatter(axes, values, row + np.linspace(-0.15, 0.15, values.size), BLUE)
                axes.plot([values.mean()] * 2, [row - 0.32, row + 0.32], color=ORANGE, linewidth=2.5)
        axes.set(xlabel=label, ylim=(models.len() - 0.5, -0.5))
    columns[0].set_yticks(range(models.len()), [short_label(model) for model in models])
    yield figure_panel(figure, "Prediction of held-out samples. Each point is a fold, and each bar a model's mean.")
    if "accuracy" in result.tables:
        yield table_panel(
            result.tables["accuracy"],
            "r is the mean over folds and se its standard error; pooled_r takes all held-out predictions together.",
        )


def score_panels(result: Result) -> Iterator[Panel]:
    """Plot the distribution of polygenic scores."""
    scores = floats(result.tables["scores"]["score"])
    if not (scores := scores[np.isfinite(scores)]).size:
        return
    figure = new_figure(2.8)
    axes = figure.subplots()
    axes.stairs(*np.histogram(scores, int(np.clip(np.sqrt(scores.size), 5, 80))), fill=True, color=BLUE)
    axes.set(xlabel="Score", ylabel="Samples")
    yield figure_panel(figure, f"Scores of {scores.size:,} samples: mean {scores.mean():.4g}, SD {scores.std():.4g}.")
