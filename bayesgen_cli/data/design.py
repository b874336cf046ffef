"""The matrix of fixed effects, and the checks that it can be fitted."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_kernels.arrays import Bools, Floats

MAX_COLUMNS = 2000
_MIN_RESIDUAL_DF = 3
"""The fewest residual degrees of freedom with which a model is fitted."""
# A column is collinear with others if its residual from them is below this fraction of its SD.
_COLLINEAR = 1e-6
_LEAVE_OUT = "Choose the covariates with --covar-names."


@dataclass(frozen=True)
class Design:
    """A design matrix of samples by fixed effects, with the intercept first, and the name of each column."""

    matrix: Floats
    names: tuple[str, ...]
    covariates: tuple[str, ...]
    """For each column, the covariate that it came from. A categorical covariate has several columns."""


def sorted_levels(labels: pl.Series) -> list[str]:
    """List the distinct labels: numbers in numerical order, and then text in alphabetical order."""
    levels = labels.drop_nulls().unique().to_frame("label")
    return levels.sort(pl.col("label").cast(pl.Float64, strict=False), "label", nulls_last=True)["label"].to_list()


def level_codes(labels: pl.Series, levels: Sequence[str]) -> Floats:
    """Give each label's index in `levels`, or NaN if it is not there."""
    return labels.replace_strict(levels, range(len(levels)), default=None, return_dtype=pl.Float64).to_numpy()


def indicators(labels: pl.Series, levels: Sequence[str]) -> Floats:
    """Code labels as an indicator column for each level but the first. A label not in `levels` gives NaN."""
    codes = level_codes(labels, levels)[:, None]
    return np.where(np.isnan(codes), np.nan, codes == np.arange(1, len(levels)))


def build_design(covariates: Sequence[pl.Series], analysed: Bools, source: str) -> Design:
    """Build the design matrix: the intercept, then numeric covariates as they are and text as indicators.

    Levels are those of the `analysed` samples. A covariate that is 1 in all of them is taken for the intercept.
    """
    blocks, names, origins = [np.ones((analysed.size, 1))], ["intercept"], ["intercept"]
    for covariate in covariates:
        name, observed = covariate.name, covariate.filter(analysed)
        if observed.n_unique() == 1:
            if observed[0] == 1:
                continue
            raise InputError(
                f"{source}: the covariate {name!r} is {observed[0]!r} in every analysed sample, "
                f"so it is collinear with the intercept. {_LEAVE_OUT}"
            )
        levels = sorted_levels(observed) if covariate.dtype == pl.String else []
        added = [f"{name}={level}" for level in levels[1:]] or [name]
        if len(names) + len(added) > MAX_COLUMNS:
            raise InputError(
                f"{source}: {name!r} takes the fixed effects to {len(names) + len(added):,} columns, "
                f"and the limit is {MAX_COLUMNS:,}. {_LEAVE_OUT}"
            )
        if clashes := sorted(set(added) & set(names)):
            raise InputError(f"{source}: two fixed effects would be called {clashes[0]!r}. Rename the column {name!r}.")
        blocks.append(indicators(covariate, levels) if levels else covariate.to_numpy()[:, None])
        names += added
        origins += [name] * len(added)
    return Design(np.hstack(blocks), tuple(names), tuple(origins))


def independent_columns(design: Design) -> Design:
    """Drop each column that the earlier ones determine, as happens when a factor's level loses all its samples."""
    basis, kept = np.empty(design.matrix.shape[::-1]), list[int]()
    for k, column in enumerate(design.matrix.T):
        centred = column - column.mean() if k else column
        residual = centred - basis[: len(kept)] @ centred @ basis[: len(kept)]
        if (k == 0 or np.ptp(column)) and np.linalg.norm(residual) > _COLLINEAR * np.linalg.norm(centred):
            basis[len(kept)] = residual / np.linalg.norm(residual)
            kept.append(k)
    return Design(
        design.matrix[:, kept], *(tuple(labels[k] for k in kept) for labels in (design.names, design.covariates))
    )


def check_enough_samples(n_samples: int, n_columns: int, source: str, measured: str = "genotypes") -> None:
    """Stop unless the samples outnumber the fixed effects by enough to estimate a residual variance.

    `source` names the file in the message, and `measured` the kind of data that the samples have.
    """
    if n_samples < n_columns + _MIN_RESIDUAL_DF:
        raise InputError(
            f"{source}: too few samples: {n_samples} with {measured}, the trait and every covariate, where "
            f"{n_columns + _MIN_RESIDUAL_DF} are needed for {n_columns} fixed effect{'s' * (n_columns > 1)}. "
            "Check the IDs and the missing values, or choose fewer covariates with --covar-names."
        )


def check_design(design: Design, trait: str, values: Floats, source: str, measured: str = "genotypes") -> None:
    """Stop if, among the samples with a value, the covariates are collinear or explain the trait exactly."""
    analysed = ~np.isnan(values)
    check_enough_samples(int(analysed.sum()), len(design.names), source, measured)
    # Centring stands for the intercept, and scaling makes the test the same in any units.
    columns = np.column_stack([design.matrix[analysed, 1:], values[analysed]])
    columns /= np.abs(columns).max(axis=0)
    columns -= columns.mean(axis=0)
    columns /= np.linalg.norm(columns, axis=0)
    # In a QR factorisation, |R[j, j]| is the norm of column j's residual from the columns before it.
    r_factor = np.asarray(np.linalg.qr(columns, mode="r"))
    collinear = np.flatnonzero(np.abs(np.diag(r_factor)) < _COLLINEAR)
    if not collinear.size:
        return
    first = collinear[0]
    # Regress the first collinear column on the earlier ones, to name those that determine it.
    slopes = np.linalg.solve(r_factor[:first, :first], r_factor[:first, first])
    involved = np.flatnonzero(np.abs(slopes) > 100 * _COLLINEAR)
    others = examples(dict.fromkeys(design.covariates[1 + j] for j in involved), 10)
    if first == columns.shape[1] - 1:
        raise InputError(
            f"{source}: the trait {trait!r} is explained exactly by the covariates {others}, "
            f"which leaves nothing for the {measured}. {_LEAVE_OUT}"
        )
    raise InputError(
        f"{source}: the covariates are collinear: {design.names[1 + first]!r} is determined by {others} "
        f"in the analysed samples. Leave one out. {_LEAVE_OUT}"
    )
