"""What a fit to summary statistics would cost in time and memory."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from bayesgen_cli.data.annotations import Annotations
from bayesgen_cli.data.harmonise import Harmonised
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.polygenic.catalogue import find_model
from bayesgen_cli.models.polygenic.cost import FitCost, chains_cost, variational_cost
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.polygenic.summary.assembly import block_sizes, choose_tag_r2, stores_as_int16
from bayesgen_cli.models.polygenic.summary.chain import chain_maker
from bayesgen_cli.models.polygenic.summary.settings import LdSettings
from bayesgen_cli.models.polygenic.summary.study import blocks_to_fit, make_problem
from bayesgen_cli.models.polygenic.summary.variational import fit_means

_TRIAL_BLOCKS = 7
_WORKING_MATRICES = 5
"""While a block is prepared, its matrices take as much memory as this many in double precision."""
_BYTES_PER_VARIANT = 600
_ANNOTATION_COPIES = 1.7
"""Until sampling starts, annotations are held as they were read, and again with 16 bits for each continuous value."""


def estimate(
    study: Harmonised,
    panel: LDPanel,
    models: Sequence[str],
    settings: Settings,
    ld: LdSettings,
    sampling: Sampling,
    annotations: Annotations | None,
    threads: int,
) -> tuple[float, list[FitCost]]:
    """Estimate the seconds that preparing the LD takes, and each model's time and memory.

    A few LD blocks of various sizes are prepared and sampled, and their times are scaled up to all m variants.
    """
    ld = replace(ld, tag_r2=choose_tag_r2(block_sizes(panel, study.index), ld))
    start_time = time.perf_counter()
    reblocked = blocks_to_fit(panel, study.index, ld, threads)
    preparation_seconds = time.perf_counter() - start_time
    blocks = sorted((block for _, block in reblocked.by_block(study.index)), key=lambda block: block.stop - block.start)
    sizes = np.array([block.stop - block.start for block in blocks], float)
    m = study.index.size
    # A variant's share of the work is what counts, so larger blocks are likelier to be tried.
    trial_blocks = np.unique(np.searchsorted(np.cumsum(sizes), (np.arange(_TRIAL_BLOCKS) + 0.5) * m / _TRIAL_BLOCKS))
    rows = np.sort(np.concatenate([np.arange(blocks[k].start, blocks[k].stop) for k in trial_blocks]))
    trial_study = replace(study, index=study.index[rows], stats=replace(study.stats, table=study.stats.table[rows]))
    start_time = time.perf_counter()
    trial = make_problem(trial_study, panel, settings, ld, annotations, trial_blocks=reblocked)
    preparation_seconds += (time.perf_counter() - start_time) * m / rows.size / min(threads, sizes.size)

    annotation_columns = () if annotations is None or annotations.values is None else annotations.values.columns
    bytes_per_entry = 2 if stores_as_int16(sizes, ld) else 4
    share_of_tags = trial.record.get("n_tags", rows.size) / rows.size
    n_bytes = bytes_per_entry * np.sum((share_of_tags * sizes) ** 2)
    n_bytes += _WORKING_MATRICES * 8 * np.sum(sizes[-threads:] ** 2)
    n_bytes += panel.n_variants * _BYTES_PER_VARIANT + _ANNOTATION_COPIES * sum(
        column.nbytes for column in annotation_columns
    )
    costs = []
    for model in map(find_model, models):
        if settings.inference == "variational":
            cost = variational_cost(
                partial(fit_means, trial.equations, trial.markers, model, settings, 1, model.title),
                rows.size,
                m,
                threads,
            )
        else:
            make_chain = chain_maker(model, trial.equations, trial.markers, settings)
            cost = chains_cost(make_chain, rows.size, m, sampling, threads)
        costs.append(replace(cost, peak_bytes=cost.peak_bytes + n_bytes))
    return preparation_seconds, costs
