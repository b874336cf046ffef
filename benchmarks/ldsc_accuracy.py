"""Bias and coverage of LD score regression, over seeded simulations with known LD."""

from pathlib import Path

import numpy as np

from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.models.ldsc.heritability import LdscSettings, heritability
from bayesgen_cli.models.verify.cases.ldsc.genome import TiledGenome
from bayesgen_cli.models.verify.cases.ldsc.regression import H2, INTERCEPT, RG, Annotated, one_study, three_traits
from bayesgen_kernels.arrays import Floats
from benchmarks.accuracy import ACCURACY_HEADER, accuracy_cells
from benchmarks.harness import markdown_table

_RUNS = 500


def plain(genome: TiledGenome, runs: int, causal: float, two_step: bool | None) -> Floats:
    """h2 and the intercept, by runs, by the estimate and its bounds."""
    studies = (genome.scored(one_study(genome, causal, rng)) for rng in np.random.default_rng(1).spawn(runs))
    summaries = (heritability(study, LdscSettings(two_step=two_step)).tables["summary"] for study in studies)
    return np.stack([summary.select("estimate", "lower", "upper").rows()[:2] for summary in summaries], axis=1)


def _with_bounds(runs: list[tuple[float, float]]) -> Floats:
    estimate, se = np.transpose(runs)
    return np.column_stack([estimate, estimate - Z_95 * se, estimate + Z_95 * se])


def run(_folder: Path) -> str:
    weak, strong, rows = TiledGenome(5000, 16, n=8000), TiledGenome(5000, 16, n=40_000), []
    for setting, genome, causal, cut in (
        ("Default", weak, 1, None),
        ("Default, 10% causal", strong, 0.1, None),
        ("`--two-step`, 10% causal", strong, 0.1, True),
    ):
        chi2 = INTERCEPT + genome.n * H2 * genome.with_scores().design.total.mean() / genome.variants.height
        found = zip(("h²", "intercept"), (H2, INTERCEPT), plain(genome, _RUNS, causal, cut), strict=True)
        rows += [(f"{setting}, mean χ² {chi2:.1f}", *row) for row in found]
    design, rngs = Annotated(weak), np.random.default_rng(2).spawn(_RUNS)
    tables = [heritability(design.study(rng)).tables["enrichment"] for rng in rngs]
    enrichments = _with_bounds([table.select("enrichment", "enrichment_se").row(1) for table in tables])
    rows.append(("Four annotations", "enrichment", design.enrichments[1], enrichments))
    pairs = _with_bounds([three_traits(weak, rng).tables["pairs"].select("rg", "se").row(0) for rng in rngs])
    rows.append(("Shared samples", "rg", RG, pairs))
    cells = [[setting, name, *accuracy_cells(np.array(truth), found, 4)] for setting, name, truth, found in rows]
    return markdown_table(["Setting", "Estimate", *ACCURACY_HEADER], cells)
