"""Findings about the inputs of `refree-ewas`, with nothing fitted.

Each finding is a row of topic, item and value. `most_dimensions` is the largest number of latent factors allowed.
"""

import polars as pl

from bayesgen_cli.base.errors import examples
from bayesgen_cli.data.methylation import Methylation, ReferencePanel
from bayesgen_cli.data.result import Result
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.models.ewas.reference import overlap
from bayesgen_cli.models.ewas.settings import EwasSettings
from bayesgen_cli.models.ewas.study import prepare_study
from bayesgen_cli.models.findings import Finding, findings_result, trait_findings


def _methylation_findings(data: Methylation, threads: int) -> list[Finding]:
    """List the data's sizes and missing rates, and the sample characteristics that came with them."""
    missing = data.missing_by_probe(threads)
    values = {
        "samples": data.n_samples,
        "probes": data.n_probes,
        "scale": data.scale,
        "missing_rate": f"{missing.mean() / data.n_samples:.3g}",
        "complete_probes": int((missing == 0).sum()),
        "probes_with_position": data.probes["pos"].count() if "pos" in data.probes else 0,
    }
    findings: list[Finding] = [("methylation", item, value) for item, value in values.items()]
    for column in data.phenotypes:
        levels = column.drop_nulls().unique(maintain_order=True)
        shown = examples(levels.str.head(40), 4)
        findings.append(("phenotype", column.name, f"{column.count()} given, {levels.len()} distinct: {shown}"))
    return findings


def check_methylation(methylation: Methylation, threads: int = 1) -> Result:
    """Report on methylation data for which no trait is given."""
    return findings_result(_methylation_findings(methylation, threads), methylation.dropped)


def check_ewas(
    methylation: Methylation,
    trait: Trait,
    settings: EwasSettings,
    panel: ReferencePanel | None = None,
    threads: int = 1,
) -> Result:
    """Report on the data, the trait and any reference panel, and stop where a fit would."""
    study = prepare_study(methylation, trait, settings, threads)
    values = {
        "method": settings.method,
        "probes_analysed": study.data.n_probes,
        "fixed_effects": study.design.shape[1],
        "most_dimensions": study.max_dimensions(settings),
        "bootstraps": settings.replicates,
    }
    findings = _methylation_findings(methylation, threads)
    findings += [finding for finding in trait_findings(trait) if finding[1] != "samples_only_predicted"]
    findings += [("fit", item, value) for item, value in values.items()]
    dropped = study.data.dropped
    if panel is not None:
        shared = overlap(study.samples, panel)
        findings += [("reference", "cell_types", len(panel.cell_types)), ("reference", "probes", shared.probes.size)]
        dropped = pl.concat([dropped, shared.dropped])
    return findings_result(findings, dropped)
