"""Cell proportions by constrained projection on a reference panel (Houseman et al. 2012).

A panel gives the mean methylation (beta value) of purified cell types, as probes by cell types. A sample's betas are
modelled as those means times its cell proportions.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.methylation import Methylation, ReferencePanel, find_probes
from bayesgen_cli.models.ewas.regression import TRAIT, independent_columns
from bayesgen_cli.models.ewas.study import MIN_DF, EwasStudy
from bayesgen_kernels.arrays import Floats, Ints

_PROBES_PER_CELL_TYPE = 5
"""The data and the panel must share at least so many probes for each cell type."""
_POOR_FIT = 0.15
"""A panel whose mixtures miss the betas by more than this RMS error is taken to be of another tissue."""


@dataclass(frozen=True)
class SharedProbes:
    """The probes that the data and a reference panel share, with the panel's means at them."""

    probes: Ints
    """The data's probes that the panel has."""
    means: Floats
    dropped: pl.DataFrame


def overlap(data: Methylation, panel: ReferencePanel) -> SharedProbes:
    """Match the panel's probes to the data's, and stop if they are too few or the cell types are collinear."""
    rows = find_probes(data.probes["probe"], panel.probes)
    probes = rows.is_not_null().arg_true().to_numpy().astype(np.int64)
    rows = rows.drop_nulls()
    needed = _PROBES_PER_CELL_TYPE * len(panel.cell_types)
    if rows.n_unique() < needed:
        raise InputError(
            f"{panel.name}: only {rows.n_unique():,} of its {panel.probes.len():,} probes are in {data.name}, and "
            f"{len(panel.cell_types)} cell types need {needed}. Give --reference a panel for this array."
        )
    means = panel.means[rows.to_numpy()]
    distinct = independent_columns(np.ones((len(means), 1)), means)
    if not distinct.all():
        collinear = examples(name for name, kept in zip(panel.cell_types, distinct, strict=True) if not kept)
        raise InputError(
            f"{panel.name}: at the shared probes, {collinear} is a mixture of the other columns. Remove it."
        )
    unused = panel.probes.filter(~np.isin(np.arange(panel.probes.len()), rows))
    return SharedProbes(
        probes, means, pl.concat([panel.dropped, dropped_rows("reference probe", unused, "not analysed")])
    )


def project(means: Floats, values: Floats) -> Floats:
    """Find the proportions w >= 0, with a sum of at most 1, that bring `means @ w` closest to `values`.

    With a slack column, w is the point of a simplex that minimises |(means - values) w|. That is the direction of a
    non-negative least-squares solution, so the answer is exact.
    """
    from scipy.optimize import nnls

    system = np.column_stack([means, np.zeros(len(means))]) - values[:, None]
    # Stacking a row of 1s with the target 1 keeps the solution away from 0, and normalising puts it on the simplex.
    solution = nnls(np.vstack([system, np.ones(system.shape[1])]), np.append(np.zeros(len(means)), 1))[0]
    return solution[:-1] / solution.sum()


def cell_proportions(data: Methylation, panel: ReferencePanel, shared: SharedProbes) -> tuple[Floats, tuple[str, ...]]:
    """Estimate the proportions, as samples by cell types. Also give a failure if the panel fits poorly."""
    betas = data.on_scale("beta").read(shared.probes)
    proportions = []
    for iid, values in zip(data.iids, betas.T, strict=True):
        observed = ~np.isnan(values)
        if observed.sum() < 2 * len(panel.cell_types):
            raise InputError(f"{data.name}: the sample {iid!r} lacks most probes of {panel.name}. Give it to --remove.")
        proportions.append(project(shared.means[observed], values[observed]))
    error = np.sqrt(np.nanmean((betas - shared.means @ np.transpose(proportions)) ** 2))
    failure = f"mixtures of {panel.name} miss the betas by {error:.2f} (RMS). Give a panel of this tissue."
    return np.array(proportions), (failure,) * bool(error > _POOR_FIT)


def design_with(study: EwasStudy, proportions: Floats, source: str) -> Floats:
    """Add cell proportions to the design, with the commonest type as baseline and collinear ones left out.

    `study.design` has the trait in the column `TRAIT`. `study.pooling` averages samples within clusters, if it is not
    None.
    """
    columns = np.delete(proportions, proportions.mean(axis=0).argmax(), axis=1)
    columns = columns if study.pooling is None else study.pooling.T @ columns
    others = np.delete(study.design, TRAIT, axis=1)
    # The trait is tested last, so `kept[-1]` says whether it still varies given the covariates and the proportions.
    kept = independent_columns(others, np.column_stack([columns.round(12), study.design[:, TRAIT]]))
    if not kept[-1] or study.df - kept[:-1].sum() < MIN_DF:
        raise InputError(
            f"{source}: with its cell proportions as covariates, {study.data.n_samples:,} samples leave nothing to "
            "estimate the trait's effect from. Give --reference a panel with fewer cell types."
        )
    return np.hstack([study.design, columns[:, kept[:-1]]])
