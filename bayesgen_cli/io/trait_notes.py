"""What the user is told of a trait that has been read."""

from collections import Counter

import numpy as np
import polars as pl

from bayesgen_cli.base.progress import log
from bayesgen_cli.data.design import Design
from bayesgen_cli.data.trait import dominant_record
from bayesgen_kernels.arrays import Floats

_COVARIATES_SHOWN = 8


def describe(name: str, values: Floats, binary: bool, design: Design) -> str:
    n_samples, n_cases = np.count_nonzero(~np.isnan(values)), np.count_nonzero(values == 1)
    kind = f"binary, {n_cases:,} cases and {n_samples - n_cases:,} controls" if binary else "quantitative"
    # Herd numbers that were taken for amounts show here.
    covariates = [
        f"{covariate} ({'a number' if covariate in design.names else f'{count + 1:,} levels'})"
        for covariate, count in Counter(design.covariates[1:]).items()
    ]
    shown = ", ".join(covariates[:_COVARIATES_SHOWN]) + " ..." * (len(covariates) > _COVARIATES_SHOWN)
    counted = f"{len(covariates)} covariate{'s' * (len(covariates) != 1)}"
    return f"Trait {name}: {kind}; {n_samples:,} samples, {counted}{shown and ': ' + shown}."


def warn_of_an_outlier(place: str, values: Floats, iids: pl.Series) -> None:
    """Tests of association stay valid, but lose their power. `polygenic` stops."""
    if found := dominant_record(values - np.nanmean(values)):
        row, share = found
        log.warning(
            f"{place}: the value {values[row]:g}, of sample {iids[row]!r}, makes {share:.0%} of the trait's variance "
            "and can hide real effects. Correct it, drop it with --remove, or transform the trait."
        )
