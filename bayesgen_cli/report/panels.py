"""The pieces of a page, and how figures and numbers are drawn."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib.style
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from bayesgen_cli.data.result import Result
from bayesgen_kernels.arrays import Floats, Ints

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#666666", "#f0e442")
BLUE, ORANGE, GREY = COLOURS[0], COLOURS[1], COLOURS[6]
MAX_ROWS = 40

_STYLE = {
    "text.parse_math": False,  # Labels are users' text, in which `$` means nothing.
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.limits": (-4, 6),
    "legend.frameon": False,
}
_WIDTH_INCHES = 9.5
_DPI = 150
_CELLS = (900, 300)
"""The grid on which `visible` thins points has this many cells across and up."""


@dataclass(frozen=True)
class PanelTable:
    """The formatted rows of a table that are shown, and the number that are left out."""

    columns: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    omitted: int


@dataclass(frozen=True)
class Panel:
    """A figure or a table, with its caption."""

    caption: str
    image: str | None = None
    """A PNG image, as a data URI."""
    table: PanelTable | None = None


@dataclass(frozen=True)
class Section:
    """A part of the page, which a result gets if `table` has rows."""

    table: str
    heading: str
    panels: Callable[[Result], Iterator[Panel]]
    column: str | None = None
    """A column that the table must have, where several commands use the same name for different tables."""

    def applies_to(self, result: Result) -> bool:
        """Tell whether the result has rows in this section's table, and its column if it names one."""
        table = result.tables.get(self.table)
        return table is not None and table.height > 0 and self.column in (None, *table.columns)


@contextmanager
def plain_style() -> Iterator[None]:
    """Use the report's own style, whatever the user's matplotlibrc says."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def new_figure(height_inches: float) -> Figure:
    """Make a figure as wide as the page."""
    return Figure((_WIDTH_INCHES, height_inches), _DPI, layout="constrained")


def figure_panel(figure: Figure, caption: str) -> Panel:
    """Render a figure into a panel."""
    image = io.BytesIO()
    FigureCanvasAgg(figure).print_png(image, metadata={"Software": None})
    return Panel(caption, image=f"data:image/png;base64,{base64.b64encode(image.getbuffer()).decode()}")


def table_panel(table: pl.DataFrame, caption: str, limit: int = MAX_ROWS) -> Panel:
    """Format the first `limit` rows of a table into a panel."""
    rows = [[format_value(value) for value in row] for row in table.head(limit).iter_rows()]
    numeric = [kind.is_numeric() for kind in table.dtypes]
    return Panel(caption, table=PanelTable(table.columns, numeric, rows, table.height - len(rows)))


def format_value(value: object) -> str:
    """Format a cell for reading, with four significant digits and NA for a missing value."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "NA"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:,.1f}".removesuffix(".0") if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def short_label(text: object, length: int = 16) -> str:
    """Shorten text to one line of at most `length` characters, so that it cannot crowd a plot."""
    line = " ".join(str(text).split())
    return line if len(line) <= length else f"{line[: length - 1]}…"


def floats(column: pl.Series) -> Floats:
    """Give a column as a numpy array, with NaN for null."""
    return column.cast(pl.Float64).to_numpy()


def visible(x: Floats, y: Floats) -> Ints:
    """Pick one finite point from each occupied cell of a fine grid, which draws the same picture at bounded cost."""
    finite = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    if finite.size == 0:
        return finite
    x_cells, y_cells = (
        ((values - values.min()) / (np.ptp(values) or 1) * count).astype(np.int64)
        for values, count in zip((x[finite], y[finite]), _CELLS, strict=True)
    )
    return finite[np.unique(x_cells * (_CELLS[1] + 1) + y_cells, return_index=True)[1]]


def plot_points(
    axes: Axes, x: Floats, y: Floats, colour: str, size: float, label: str | None = None, alpha: float | None = None
) -> None:
    """Draw a scatter plot of the points that would be visible, with markers of `size` points."""
    shown = visible(x, y)
    axes.plot(x[shown], y[shown], ".", color=colour, markersize=size, markeredgewidth=0, alpha=alpha, label=label)
