"""The posterior probabilities of the five hypotheses of Giambartolomei et al. (2014).

Under H0 neither trait has a causal variant, under H1 or H2 only the first or the second has, under H3 they have
different ones, and under H4 they share one.
"""

import numpy as np

from bayesgen_cli.data.p_values import SMALLEST_P
from bayesgen_cli.models.coloc.groups import Groups
from bayesgen_cli.models.coloc.settings import ColocSettings
from bayesgen_cli.models.finemap.sets import softmax
from bayesgen_kernels.arrays import Floats, Ints

HYPOTHESES = ("pp_h0", "pp_h1", "pp_h2", "pp_h3", "pp_h4")


def _log_prior(probability: float, n_variants: Ints) -> Floats:
    """Return the log of a variant's prior probability, lowered where a locus would expect a causal variant or more."""
    return np.log(np.where(probability * n_variants >= 1, 1 / (n_variants + 1), probability))


def posterior_of_hypotheses(log_bf1: Floats, log_bf2: Floats, comparisons: Groups, priors: ColocSettings) -> Floats:
    """Return the probabilities of H0 to H4, as a row for each comparison of two signals.

    With a and b the variants' Bayes factors for the two signals, the posterior odds against H0 are p1 Σa for H1,
    p2 Σb for H2, p1 p2 (Σa Σb - Σab) for H3, and p12 Σab for H4.
    """
    first, second, shared = map(comparisons.log_sum_exp, (log_bf1, log_bf2, log_bf1 + log_bf2))
    # Where one variant carries both signals, Σab is all of Σa Σb to within rounding, and H3 gets 0.
    with np.errstate(divide="ignore"):
        distinct = first + second + np.log(-np.expm1(np.minimum(shared - first - second, 0)))
    log_p1, log_p2, log_p12 = (_log_prior(prior, comparisons.sizes) for prior in (priors.p1, priors.p2, priors.p12))
    log_odds = [np.zeros(first.size), log_p1 + first, log_p2 + second, log_p1 + log_p2 + distinct, log_p12 + shared]
    posterior = softmax(np.column_stack(log_odds))[0]
    # Some programs, such as awk, do not read numbers at the very bottom of the floating-point range.
    return np.where(posterior < SMALLEST_P, 0, posterior)
