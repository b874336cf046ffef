"""Panels for `histone-net`: the selected graph, and its tables."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from bayesgen_cli.data.result import Result
from bayesgen_cli.report.panels import BLUE, COLOURS, GREY, Panel, figure_panel, new_figure, short_label, table_panel
from bayesgen_kernels.arrays import Floats

_NEGATIVE_COLOUR = COLOURS[5]
_BLOCK_COLOURS = (COLOURS[2], COLOURS[1], COLOURS[3], COLOURS[4], COLOURS[7], GREY)
_SHOWN = 15


def _coefficient_matrix(marks: Sequence[str], edges: pl.DataFrame) -> Floats:
    """Give the selected edges' coefficients as a symmetric matrix."""
    matrix = np.zeros((len(marks), len(marks)))
    row_of = {mark: row for row, mark in enumerate(marks)}
    for first, second, beta in edges.filter("selected").select("mark1", "mark2", "beta").iter_rows():
        matrix[row_of[first], row_of[second]] = matrix[row_of[second], row_of[first]] = beta
    return matrix


def _order(betas: Floats) -> list[int]:
    """Order the marks by hierarchical clustering, so that those that occur together are side by side."""
    from scipy.cluster.hierarchy import leaves_list, linkage

    distances = betas.max() - betas[np.triu_indices(len(betas), 1)]
    return leaves_list(linkage(distances, "average", optimal_ordering=True)).tolist()


def _draw_ring(axes: Axes, labels: Sequence[str], betas: Floats, colours: Sequence[str], size: float) -> None:
    """Draw a network with its marks on a circle. An edge is wider if it is stronger, and dashed if it is negative."""
    angles = 2 * np.pi * np.arange(len(labels)) / len(labels)
    x = np.cos(angles)
    y = np.sin(angles)
    largest = np.abs(betas).max()
    for i, j in zip(*np.nonzero(np.triu(betas)), strict=True):
        share = abs(betas[i, j]) / largest
        colour, style = (BLUE, "-") if betas[i, j] > 0 else (_NEGATIVE_COLOUR, "--")
        axes.plot(x[[i, j]], y[[i, j]], color=colour, ls=style, lw=0.4 + 3.6 * share, alpha=0.35 + 0.6 * share)
    axes.scatter(x, y, 9 * size, colours, zorder=3, edgecolors="white")
    for label, angle, u, v in zip(labels, np.degrees(angles), 1.08 * x, 1.08 * y, strict=True):
        rotation, side = (angle + 180, "right") if u < 0 else (angle, "left")
        axes.text(u, v, label, size=size, rotation=rotation, rotation_mode="anchor", ha=side, va="center")
    axes.set(xlim=(-1.55, 1.55), ylim=(-1.55, 1.55), aspect="equal")
    axes.set_axis_off()


def _network_panel(marks: Sequence[str], edges: pl.DataFrame, blocks: pl.DataFrame | None, caption: str) -> Panel:
    """Draw a graph as a ring and as a heat map."""
    betas = _coefficient_matrix(marks, edges)
    order = _order(betas)
    numbers = [0] * len(marks) if blocks is None else blocks["block"].to_list()
    order.sort(key=numbers.__getitem__)
    betas = betas[np.ix_(order, order)]
    labels = [short_label(marks[row]) for row in order]
    colours = [_BLOCK_COLOURS[(numbers[row] - 1) % len(_BLOCK_COLOURS)] for row in order]
    figure, size = new_figure(4.8), min(9, 240 / len(marks))
    ring, grid = figure.subplots(1, 2, width_ratios=(5, 4))
    _draw_ring(ring, labels, betas, colours, size)
    limit = np.abs(betas).max() or 1
    shades = LinearSegmentedColormap.from_list("", [_NEGATIVE_COLOUR, "white", BLUE])
    image = grid.imshow(betas, shades, vmin=-limit, vmax=limit)
    grid.set_xticks(range(len(labels)), labels, rotation=90, size=size)
    grid.set_yticks(range(len(labels)), labels, size=size)
    figure.colorbar(image, label="Log odds ratio", shrink=0.5)
    return figure_panel(figure, caption if blocks is None else f"{caption} Marks are coloured by block.")


def network_panels(result: Result) -> Iterator[Panel]:
    """Show each condition's graph, and the tables of edges, differences, triples and blocks."""
    tables, marks = result.tables, result.record["marks"]
    yield _network_panel(
        marks,
        tables["edges"],
        tables.get("blocks"),
        f"The {tables['edges']['selected'].sum()} edges selected at a false discovery rate of {result.record['fdr']:g}"
        ". Solid blue joins marks that occur together, given all the others, and dashed orange those that avoid each "
        "other. Width is strength.",
    )
    if "versus_edges" in tables:
        yield _network_panel(marks, tables["versus_edges"], tables.get("versus_blocks"), "The same, for --versus.")
    for name, caption, limit in (
        ("edges", "The most probable edges. beta is the log odds ratio, given the other marks.", 3 * _SHOWN),
        ("differences", "Strengths with --versus, less those without.", _SHOWN),
        ("triples", "The most probable three-way terms.", _SHOWN),
        ("predictive", "Sites with all three marks, against the model's replicates: the worst fits.", _SHOWN),
        ("blocks", "Each mark's memberships.", len(marks)),
    ):
        if name in tables:
            yield table_panel(tables[name].drop("rhat", "ess", "sign", strict=False), caption, limit)
