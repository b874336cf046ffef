"""The horizontal axis of Manhattan-style plots, and the panels of marker effects along the genome."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from matplotlib.axes import Axes

from bayesgen_cli.data.chromosomes import chromosome_key
from bayesgen_cli.data.result import Result
from bayesgen_cli.report.panels import (
    BLUE,
    GREY,
    Panel,
    figure_panel,
    floats,
    new_figure,
    short_label,
    table_panel,
    visible,
)
from bayesgen_kernels.arrays import Bools, Floats

_TOP_VARIANTS = 15
_GAP = 0.006
"""The space between chromosomes, as a share of the genome's length."""
_CHARACTERS_ACROSS = 100
"""About this many characters of tick labels fit along the axis."""


@dataclass(frozen=True)
class GenomeAxis:
    """Each variant's horizontal position, with the axis's label and ticks."""

    x: Floats
    shaded: Bools
    """True on every other chromosome."""
    label: str
    ticks: dict[float, str] | None = None

    def plot(self, axes: Axes, y: Floats) -> None:
        """Plot a value for each variant, with alternate chromosomes in a lighter shade."""
        shown = visible(self.x, y)
        for colour, points in ((BLUE, shown[~self.shaded[shown]]), ("#7fb8d8", shown[self.shaded[shown]])):
            axes.plot(self.x[points], y[points], ".", color=colour, markersize=4.5, markeredgewidth=0)
        axes.margins(x=0.01)
        if self.ticks is not None:
            axes.set_xticks(list(self.ticks), list(self.ticks.values()))


def genome_axis(variants: pl.DataFrame) -> GenomeAxis:
    """Lay the chromosomes side by side, numbered ones first. Variants with no map keep their order in the table."""
    table = variants.select(
        key=chromosome_key("chrom").fill_null("0"), pos=pl.col("pos").fill_null(0).cast(pl.Float64)
    ).with_columns(order=pl.int_range(pl.len()).over("key").cast(pl.Float64))
    unmapped = (pl.col("key") == "0") | (pl.col("pos").max() == pl.col("pos").min()).over("key")
    table = table.with_columns(unmapped=unmapped)
    if table["key"].n_unique() == 1:
        x = table["order"] + 1
        label = "Variant, in file order (no map)"
        if not table["unmapped"][0]:
            x = table["pos"] / 1e6
            label = f"Position on chromosome {short_label(variants['chrom'][0])} (Mb)"
        return GenomeAxis(floats(x), np.zeros(table.height, bool), label)

    from_start = pl.col("pos") - pl.col("pos").min().over("key")
    mapped = table.filter(~pl.col("unmapped"))
    # Variants with no map are spaced as the mapped ones typically are.
    spacing = mapped.select(from_start.max().over("key").truediv(pl.len().over("key")).median()).item() or 1.0
    table = table.with_columns(offset=pl.when("unmapped").then(pl.col("order") * spacing).otherwise(from_start))
    chromosomes = table.group_by("key", maintain_order=True).agg(length=pl.col("offset").max() + spacing)
    chromosomes = chromosomes.sort(pl.col("key").cast(pl.Int64, strict=False), nulls_last=True, maintain_order=True)
    share = pl.col("length") / pl.col("length").sum()
    width = share + min(_GAP, 0.2 / chromosomes.height)
    chromosomes = chromosomes.with_row_index().with_columns(start=width.cum_sum() - width, share=share)
    placed = table.join(chromosomes, "key", "left", maintain_order="left")
    x = placed.select(pl.col("start") + pl.col("share") * pl.col("offset") / pl.col("length")).to_series()

    ticks: dict[float, str] = {}
    last_label_end = -np.inf
    for key, middle in chromosomes.select("key", pl.col("start") + pl.col("share") / 2).iter_rows():
        name = short_label(key, 12)
        half_width = (len(name) + 0.6) / _CHARACTERS_ACROSS / 2
        if middle - half_width >= last_label_end:
            ticks[middle], last_label_end = name, middle + half_width
    return GenomeAxis(floats(x), (placed["index"] % 2 == 1).to_numpy(), "Chromosome", ticks)


def effect_panels(result: Result) -> Iterator[Panel]:
    """Plot each variant's effect and inclusion probability, and list those that explain the most variance."""
    effects = result.tables["effects"]
    has_pip = "pip" in effects.columns and bool((effects["pip"] < 1).any())
    axis = genome_axis(effects)
    figure = new_figure(4.6 if has_pip else 3)
    rows = figure.subplots(1 + has_pip, sharex=True, squeeze=False)[:, 0]
    rows[0].axhline(0, color=GREY, linewidth=0.5)
    axis.plot(rows[0], floats(effects["beta"]))
    rows[0].set_ylabel("Effect per allele")
    caption = "Each variant's estimated effect per copy of its effect allele"
    if has_pip:
        axis.plot(rows[1], floats(effects["pip"]))
        rows[1].set(ylabel="Inclusion probability", ylim=(-0.03, 1.05))
        caption += ", and its posterior inclusion probability (PIP), which linked variants share among them"
    rows[-1].set_xlabel(axis.label)
    figure.align_ylabels()
    yield figure_panel(figure, f"{caption}.")

    size = pl.col("beta").abs()
    if "freq" in effects.columns:
        size *= (pl.col("freq") * (1 - pl.col("freq"))).sqrt()
    top = effects.filter(size > 0).sort(size, descending=True, maintain_order=True).head(_TOP_VARIANTS)
    if top.height:
        yield table_panel(top, "The variants whose estimated effects explain the most variance.")
