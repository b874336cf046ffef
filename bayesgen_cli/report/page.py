"""One offline HTML page from a `Result`."""

from collections.abc import Iterator
from importlib.resources import files

import jinja2
import polars as pl

from bayesgen_cli.data.citations import CITATIONS
from bayesgen_cli.data.result import Result
from bayesgen_cli.report import abc, calibration, coloc, growth, gwas, meta, profile, substitution
from bayesgen_cli.report.chains import diagnostic_panels, trace_panels
from bayesgen_cli.report.ewas import association_panels, proportion_panels, spectrum_panels
from bayesgen_cli.report.finemap import locus_panels, selection_panels
from bayesgen_cli.report.genome import effect_panels
from bayesgen_cli.report.histone import network_panels
from bayesgen_cli.report.ldsc import (
    bin_panels,
    cell_type_panels,
    enrichment_panels,
    gene_bin_panels,
    ld_score_panels,
    local_panels,
    mixture_panels,
    model_panels,
    pair_panels,
)
from bayesgen_cli.report.panels import MAX_ROWS, Panel, Section, format_value, plain_style, table_panel
from bayesgen_cli.report.polygenic import fold_panels, prediction_panels, score_panels


def _summary_panels(result: Result) -> Iterator[Panel]:
    """Tabulate the summary of parameters, without its empty columns."""
    summary = result.tables["summary"].with_columns(pl.col("ess").round().cast(pl.Int64, strict=False))
    yield table_panel(
        summary.select(column.name for column in summary if column.count()),
        "sd is the posterior SD or the standard error; lower and upper bound the 95% interval.",
    )


SECTIONS = [
    Section("edges", "Network", network_panels),
    *coloc.SECTIONS,
    Section("summary", "Estimates", _summary_panels),
    Section("cv", "Cross-validation", fold_panels),
    Section("effects", "Marker effects", effect_panels),
    Section("predictions", "Predictions", prediction_panels, "observed"),
    Section("loci", "Loci", locus_panels),
    Section("clusters", "Selection", selection_panels, "p_sign"),
    Section("regions", "Local estimates", local_panels),
    Section("scores", "Scores", score_panels, "score"),
    Section("scores", "Scores", ld_score_panels, "l2"),
    Section("assoc", "Associations", association_panels, "probe"),
    Section("spectrum", "Latent dimension", spectrum_panels),
    Section("proportions", "Cell proportions", proportion_panels),
    Section("mixture", "Effect sizes", mixture_panels),
    Section("gene_bins", "Mediation", gene_bin_panels),
    Section("bins", "χ² against LD score", bin_panels),
    Section("enrichment", "Heritability by annotation", enrichment_panels),
    Section("models", "Heritability models", model_panels, "delta_aic"),
    Section("cell_types", "Cell types", cell_type_panels),
    Section("pairs", "Genetic correlations", pair_panels),
    *gwas.SECTIONS,
    *meta.SECTIONS,
    *growth.SECTIONS,
    *profile.SECTIONS,
    *abc.SECTIONS,
    *substitution.SECTIONS,
    *calibration.SECTIONS,
]
"""The parts of the page, in order. A result gets those whose tables it has."""

_FACTS = {
    "model": "Model",
    "n_samples": "Samples",
    "n_training": "Phenotyped",
    "n_variants": "Variants",
    "n_probes": "Probes",
    "n_sites": "Sites",
    "constant": "Normalising constant",
    "n_causal": "Causal variants",
    "realised_h2": "Realised h2",
    "chains": "Chains",
    "iterations": "Iterations",
    "burn_in": "Burn-in",
}
_MAX_MESSAGES = 20


def _dropped_panel(dropped: pl.DataFrame) -> Panel:
    """Tabulate what was dropped, by reason, with a few examples of each."""
    counts = dropped.group_by("kind", "reason", maintain_order=True).agg(
        count=pl.len(), examples=pl.col("id").head(3).str.join(", ")
    )
    return table_panel(counts, "The run's dropped table lists every one.")


def render_report(result: Result) -> str:
    """Give a result as one HTML page, which has no scripts, loads nothing, and does not grow with the data."""
    with plain_style():
        sections = {section.heading: list(section.panels(result)) for section in SECTIONS if section.applies_to(result)}
        sections["Convergence"] = [*diagnostic_panels(result), *trace_panels(result)]
    record = result.record
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["value"] = format_value
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.render(
        result=result,
        record=record,
        facts={label: record[key] for key, label in _FACTS.items() if record.get(key) is not None},
        sections={heading: panels for heading, panels in sections.items() if panels},
        dropped=_dropped_panel(result.dropped) if result.dropped.height else None,
        # A record from a later release may cite what this one does not know.
        references=sorted(CITATIONS.get(key, key) for key in result.methods.citations),
        settings={name: value for name, value in record.get("settings", {}).items() if value not in (None, [])},
        max_rows=MAX_ROWS,
        max_messages=_MAX_MESSAGES,
    )
