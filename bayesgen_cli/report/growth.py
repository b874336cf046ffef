"""Panels for `growth`: effects by age, centile charts, the shift's two parts, and the adiposity peak and rebound."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayesgen_cli.data.growth import ALL
from bayesgen_cli.data.p_values import Z_95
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

_AGE = "Age (years)"
_MAX_POINTS = 4000
_COLOUR_OF_GENOTYPE = {ALL: BLUE, "0": BLUE, "1": COLOURS[2], "2": COLOURS[5]}


def _measure(result: Result) -> str:
    """Give the name of the measurement, shortened for an axis."""
    return short_label(result.record.get("measure", "value"), 24)


def _effect_label(result: Result) -> str:
    """Label the axis of a variant's effect on the measurement."""
    scale = "log " if result.record.get("logged") else ""
    return f"Effect per allele on {scale}{_measure(result)}"


def _genotype_lines(axes: Axes, curves: pl.DataFrame, column: str, *split: str) -> None:
    """Draw a curve of `column` against age for each genotype, and for each value of the `split` columns."""
    in_legend = set()
    for (genotype, *_), curve in curves.group_by("genotype", *split, maintain_order=True):
        label = (
            None if genotype == ALL or genotype in in_legend else f"{genotype} cop{'y' if genotype == '1' else 'ies'}"
        )
        axes.plot(floats(curve["age"]), floats(curve[column]), color=_COLOUR_OF_GENOTYPE[genotype], label=label, lw=1.3)
        in_legend.add(genotype)
    if in_legend - {ALL}:
        axes.legend()


def _axes_by_sex(figure: Figure, result: Result, curves: pl.DataFrame) -> list[tuple[str, Axes]]:
    """Make a plot for each sex, side by side."""
    sexes = curves["sex"].unique().sort()
    row = figure.subplots(1, sexes.len(), sharey=True, squeeze=False)[0]
    for sex, axes in zip(sexes, row, strict=True):
        axes.set(xlabel=_AGE, title="" if sex == ALL else short_label(sex))
    row[0].set_ylabel(_measure(result))
    return list(zip(sexes, row, strict=True))


def _genotype_panel(result: Result, curves: pl.DataFrame, column: str, caption: str) -> Panel:
    """Plot `column` against age for each genotype, with one plot for each sex."""
    figure = new_figure(3.6)
    for sex, axes in _axes_by_sex(figure, result, curves):
        _genotype_lines(axes, curves.filter(sex=sex), column)
    return figure_panel(figure, caption)


def _band_panels(result: Result) -> Iterator[Panel]:
    """Show the variant's effect in each age band, pooled and by cohort."""
    bands = result.tables["bands"]
    cohorts = result.tables["cohorts"]
    figure = new_figure(3.6)
    axes = figure.subplots()
    axes.axhline(0, color=GREY, linewidth=0.6)
    axes.plot(floats(cohorts["age"]), floats(cohorts["beta"]), ".", color=GREY, alpha=0.4, label="Cohorts")
    margins = Z_95 * floats(bands["se"])
    axes.errorbar(floats(bands["age"]), floats(bands["beta"]), margins, fmt="s", color=BLUE, ms=5, label="Pooled")
    axes.set(xlabel=_AGE, ylabel=_effect_label(result))
    axes.legend()
    yield figure_panel(figure, "With 95% intervals. Bands share children, so their errors are correlated.")
    yield table_panel(bands.select("age_from", "age_to", "cohorts", "n", "beta", "se", "p", "i2"), "n counts children.")


def _centile_panels(result: Result) -> Iterator[Panel]:
    """Show the centile curves over the measurements, and the mean and SD of the z-scores by decile of age."""
    curves, scores = result.tables["curves"], result.tables["zscores"]
    overall = curves.filter(genotype=ALL)
    shown = scores.gather_every(1 + scores.height // _MAX_POINTS)
    centiles = [name for name in curves.columns if name.startswith("p") and not name.endswith("_se")]
    figure = new_figure(3.6)
    for sex, axes in _axes_by_sex(figure, result, overall):
        sex_curves, points = overall.filter(sex=sex), shown.filter(sex=sex)
        axes.plot(floats(points["age"]), floats(points["value"]), ".", color=GREY, ms=2, alpha=0.25)
        for name in centiles:
            axes.plot(floats(sex_curves["age"]), floats(sex_curves[name]), color=BLUE, lw=1.6 if name == "p50" else 0.8)
            axes.annotate(
                f" {name[1:]}", (sex_curves["age"][-1], floats(sex_curves[name])[-1]), va="center", fontsize=7
            )
    yield figure_panel(figure, f"Centiles, over {shown.height:,} of the visits.")
    if (by_genotype := curves.filter(pl.col("genotype") != ALL)).height:
        yield _genotype_panel(result, by_genotype, "M", "Each genotype's median.")
    z = pl.col("z")
    decile = (pl.col("age").rank("min") * 10 // (pl.len() + 1)).alias("decile")
    ends = {"age_from": pl.col("age").min(), "age_to": pl.col("age").max()}
    by_decile = scores.group_by(decile).agg(**ends, visits=z.count(), mean=z.mean(), sd=z.std()).sort("decile")
    yield table_panel(by_decile.drop("decile"), "z-scores by age. Where the curves fit, the mean is 0 and the SD is 1.")


def _shift_panels(result: Result) -> Iterator[Panel]:
    """Show the variant's effect by age, split into a shift and an interaction, and each genotype's fitted curve."""
    effects = result.tables["age_effects"]
    figure = new_figure(3.6)
    age, beta, se = (floats(effects[name]) for name in ("age", "beta", "se"))
    axes = figure.subplots()
    axes.axhline(0, color=GREY, linewidth=0.6)
    axes.fill_between(age, beta - Z_95 * se, beta + Z_95 * se, color=BLUE, alpha=0.2, linewidth=0)
    axes.plot(age, beta, color=BLUE, label="In all")
    axes.plot(age, floats(effects["from_shift"]), "--", color=ORANGE, label="From the shift")
    axes.plot(age, floats(effects["from_interaction"]), ":", color=COLOURS[2], label="From the interaction")
    axes.set(xlabel=_AGE, ylabel=_effect_label(result))
    axes.legend()
    yield figure_panel(figure, "The effect at each age, with its 95% interval, and its two parts.")
    yield _genotype_panel(result, result.tables["curves"], "fitted", "The fitted curves, in the average cohort.")


def _landmark_panels(result: Result) -> Iterator[Panel]:
    """Show the mean curves, and the distributions of the children's ages at the peak and the rebound."""
    landmarks = result.tables["landmarks"]
    figure = new_figure(3.4)
    names = [name for name in ("peak_age", "rebound_age") if name in landmarks.columns and landmarks[name].count()]
    first, *others = figure.subplots(1, 1 + len(names), squeeze=False, width_ratios=[1.6, *[1] * len(names)])[0]
    _genotype_lines(first, result.tables["curves"], "fitted", "window")
    first.set(xlabel=_AGE, ylabel=_measure(result))
    copies = pl.col("genotype").round().cast(pl.Int64).cast(pl.String) if "genotype" in landmarks.columns else None
    groups = landmarks.with_columns(genotype=pl.lit(ALL) if copies is None else copies).sort("genotype")
    for name, axes in zip(names, others, strict=True):
        edges = np.histogram_bin_edges(floats(landmarks[name].drop_nulls()), 25).tolist()
        for (genotype,), children in groups.drop_nulls(name).group_by("genotype", maintain_order=True):
            axes.hist(floats(children[name]), edges, density=True, histtype="step", color=_COLOUR_OF_GENOTYPE[genotype])
        axes.set(xlabel=f"Age at the {name.removesuffix('_age')} (years)", yticks=[])
    counts = "".join(f" {landmarks[name].count():,} have a {name.removesuffix('_age')}." for name in names)
    yield figure_panel(
        figure, f"The mean curves, and the predicted landmarks of {landmarks.height:,} children.{counts}"
    )


SECTIONS = [
    Section("bands", "Effect by age", _band_panels, "age_from"),
    Section("zscores", "Centiles", _centile_panels, "centile"),
    Section("age_effects", "Developmental shift", _shift_panels),
    Section("landmarks", "Peak and rebound", _landmark_panels),
]
