"""A meta-analysis across the genome, and its studies side by side."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.data.result import Result
from bayesgen_cli.report.gwas import scan_panel
from bayesgen_cli.report.panels import (
    BLUE,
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

_MAX_STUDIES = 40


def _forest_panel(result: Result) -> Panel:
    """Draw a forest plot of the studies at each of the lead variants."""
    forest = result.tables["forest"]
    names = result.tables["studies"]["study"].head(_MAX_STUDIES)
    leads = forest["variant"].unique(maintain_order=True)
    has_beta = forest["beta"].count() > 0
    pooled = result.tables["meta"].filter(pl.col("variant").is_in(leads.implode())).sort("p", maintain_order=True)
    figure = new_figure(1.3 + 0.2 * names.len())
    row = figure.subplots(1, leads.len(), sharey=True, squeeze=False)[0]
    for axes, lead in zip(row, leads, strict=True):
        studies = names.to_frame().join(forest.filter(variant=lead), "study", "left", maintain_order="left")
        for table, first_row, colour in (
            (studies, 0, BLUE),
            (pooled.filter(variant=lead).head(1), names.len(), ORANGE),
        ):
            centres, errors = (floats(table["beta"]), floats(table["se"])) if has_beta else (floats(table["z"]), 1)
            axes.errorbar(centres, first_row + np.arange(table.height), xerr=Z_95 * errors, fmt="s", color=colour, ms=4)
        axes.axvline(0, color=GREY, linewidth=0.6)
        allele = short_label(pooled.filter(variant=lead)["effect_allele"][0], 6)
        axes.set(title=short_label(lead), xlabel=f"{'Effect' if has_beta else 'z'} of {allele}")
        axes.locator_params("x", nbins=3)
    row[0].set_yticks(range(names.len() + 1), [*(short_label(name, 22) for name in names), "Pooled"])
    row[0].set_ylim(names.len() + 0.6, -0.6)
    return figure_panel(figure, "Each study at the best loci, with 95% intervals.")


def _panels(result: Result) -> Iterator[Panel]:
    """Show the Manhattan and QQ plots of the pooled tests, the forest plot and the table of studies."""
    yield scan_panel(result.tables["meta"], "The pooled tests along the genome, and against their null quantiles.")
    yield _forest_panel(result)
    yield table_panel(result.tables["studies"], "scale is the trait's SD, as the standard errors imply it.")


SECTIONS = [Section("meta", "Meta-analysis", _panels)]
