"""Each annotation's coefficient, share of heritability and enrichment (Finucane et al. 2015).

A variant's h2 is its row of A tau, where A is variants by annotations and tau are the coefficients of stratified LD
score regression. An annotation's enrichment is its share of h2 over its share of the variants.

`fit.tau` and `fit.total`, the whole h2, have the estimate in row 0 of their `values` and a jackknife replicate in each
other row. `categories.counts` are the annotations' sizes. `categories.overlap` has A'A as `products`, A's column
`sums`, and the number of its rows, `n_variants`.
"""

import math

import numpy as np
import polars as pl

from bayesgen_cli.data.ld_scores import Categories
from bayesgen_cli.data.p_values import SMALLEST_P
from bayesgen_cli.inference.jackknife import Jackknifed
from bayesgen_cli.models.ld.score_regression import LDScoreFit
from bayesgen_kernels.arrays import Floats

_SHARE_COLUMNS = ("share_variants", "h2", "h2_se", "share_h2", "share_h2_se", "enrichment", "enrichment_se")


def _with_se(name: str, values: Floats) -> dict[str, Floats]:
    """Turn a jackknife's rows into the columns `name` and `name_se`."""
    jackknifed = Jackknifed(values)
    return {name: jackknifed.estimate, f"{name}_se": jackknifed.se}


def _shares(fit: LDScoreFit, categories: Categories) -> dict[str, Floats]:
    """Return each annotation's h2, share and enrichment, with the test of that. They are NaN if the overlap is unknown.

    An annotation's h2 counts every annotation that its variants are in, so it is its entry of tau'A'A.
    """
    from scipy.special import stdtr

    counts, overlap = categories.counts, categories.overlap
    if overlap is None:
        return dict.fromkeys((*_SHARE_COLUMNS, "p", "neg_log10_p"), np.full(counts.size, math.nan))
    total_h2, annotation_h2 = fit.total.values[:, None], fit.tau.values @ overlap.products
    covers_all = overlap.binary & (overlap.sums == overlap.n_variants)
    # An annotation of every variant gets exactly the total, or else rounding would give its share a standard error.
    annotation_h2 = np.where(covers_all & (counts == overlap.n_variants), total_h2, annotation_h2)
    share = annotation_h2 / total_h2 if fit.total.estimate > 0 else np.full_like(annotation_h2, math.nan)
    n_outside = overlap.n_variants - counts
    # The test is of the difference in h2 per variant, which is nearer normal than their ratio.
    difference = Jackknifed(annotation_h2 / counts - (total_h2 - annotation_h2) / n_outside)
    p = np.where(covers_all, math.nan, 2 * stdtr(len(difference.deleted), -np.abs(difference.estimate / difference.se)))
    return {
        "share_variants": counts / overlap.n_variants,
        **_with_se("h2", annotation_h2),
        **_with_se("share_h2", share),
        **_with_se("enrichment", share * overlap.n_variants / counts),
        "p": p.clip(SMALLEST_P),
        "neg_log10_p": np.abs(np.log10(p.clip(SMALLEST_P))),
    }


def enrichment_table(fit: LDScoreFit, categories: Categories) -> pl.DataFrame:
    """Make the table `enrichment`, with a row for each annotation."""
    with np.errstate(all="ignore"):
        columns = _shares(fit, categories) | _with_se("coefficient", fit.tau.values)
        columns["coefficient_z"] = fit.tau.estimate / fit.tau.se
    binary = [None] * len(categories.names) if categories.overlap is None else categories.overlap.binary.tolist()
    return pl.DataFrame(
        {"annotation": categories.names, "binary": pl.Series(binary, dtype=pl.Boolean), "m": categories.counts}
        | {name: np.where(np.isfinite(values), values, math.nan) for name, values in columns.items()}
    ).fill_nan(None)
