"""Bias and coverage of HDL-L over seeded simulations, beside the published interval."""

from pathlib import Path

import numpy as np

from bayesgen_cli.models.ldsc.hdl_settings import HdlSettings
from bayesgen_cli.models.ldsc.local import plan_regions
from bayesgen_cli.models.verify.cases.ldsc.cohort import GwasCohort
from bayesgen_kernels.arrays import Floats
from benchmarks.accuracy import ACCURACY, accuracy
from benchmarks.harness import markdown_table
from benchmarks.hdl_accuracy import Batch, scenarios
from benchmarks.hdl_published import fit_pair, local_rg, project

RG = 0.5


def ours(batch: Batch, block: int) -> Floats:
    """Per pair: the first trait's h2, and rg, each with its interval and its root deviance at 0."""
    rows = plan_regions(batch.panel, batch.traits, batch.group, {block}, HdlSettings(common_only=False), 1).run()[0]
    assert not rows["failed"].any()
    rows = rows.filter(rows["first"] % 2 == 0).sort("first", "second")
    return rows.select("estimate", "lower", "upper", "z").to_numpy().reshape(-1, 2, 4)


def published(batch: Batch, block: int) -> Floats:
    values, projections = project(batch.panel, block, batch.scores)
    fits = [fit_pair(values, *projections[:, list(pair)].T) for pair in batch.group.pairs]
    scale = np.diff(batch.panel.block_bounds)[block] / batch.n
    return np.array([[(max(theta[0], 0) * scale, np.nan, np.nan), local_rg(cells, theta)] for cells, theta in fits])


def run(_folder: Path) -> str:
    rng, cohort = np.random.default_rng(1), GwasCohort(12_000, 5_000)
    block = int(np.argsort(np.diff(cohort.in_sample_panel.block_bounds))[cohort.in_sample_panel.n_blocks // 2])
    size = np.diff(cohort.in_sample_panel.block_bounds)[block]
    rows = []
    for label, h2, rg in (("Strong", 0.25, RG), ("Weak", 0.05, RG), ("rg = 0", 0.25, 0.0)):
        for name, batches in scenarios(cohort, cohort.pairs(500, h2, rg, 1.0, rng), rng):
            if label != "Strong" and name not in ("In-sample", "External, uneven N"):
                continue
            found, theirs = (
                np.concatenate([method(batch, block) for batch in batches]) for method in (ours, published)
            )
            for k, parameter, truth in ((0, "h2", h2 * size / cohort.m), (1, "rg", rg))[label == "rg = 0" :]:
                mine, other = found[:, k, :3], theirs[:, k]
                cells = [*accuracy(truth, *mine.T), np.isnan(mine[:, 0]).sum(), *accuracy(truth, *other.T)[1::2]]
                rows.append([label, name, parameter, *cells])
    header = ["Signal", "Panel", "Parameter", *ACCURACY, "NA", "Published: bias", "Published: cover"]
    return markdown_table(header, rows) + f"\n\n{cohort.n:,} people, and a block of {size} variants."
