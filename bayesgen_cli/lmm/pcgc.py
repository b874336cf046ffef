"""Heritability of liability in the population, from a sample in which cases were oversampled.

Oversampling makes genetic and residual liabilities correlated and not normal, so a likelihood fitted to the sample is
biased, and no factor converts it. PCGC regression (Golan et al. 2014) uses moments instead. Let P be a sample's risk
given its covariates, K that risk in the population, and z = (y - P) / sqrt(P(1 - P)). For two different samples,

    E[z_i z_j] = h2 G_ij q_i q_j,   where q = phi(threshold(K)) sqrt(P(1 - P)) / (K(1 - K)),

to first order in the GRM G. The estimate is the slope of that regression over all pairs.
"""

from functools import partial

import numpy as np

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.data.p_values import Z_95
from bayesgen_cli.data.result import Methods
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.linalg.logistic import expit
from bayesgen_cli.linalg.pca import Product, leading_eigenvectors
from bayesgen_cli.linalg.reproducible import PROBE_STREAM, SampleRandomness
from bayesgen_cli.lmm.ancestry import ancestry_axes
from bayesgen_cli.lmm.glm import fit_logistic, residualise, weighted_basis
from bayesgen_cli.lmm.grm import N_LEADING
from bayesgen_cli.lmm.reml.one_component import Interval
from bayesgen_kernels.arrays import Floats

_N_PROBES = 48
"""This many random vectors estimate the sum of the squared relationships."""
_MAX_LOG_ODDS = 18.0
"""Fitted log odds are clipped to this, so that no risk is exactly 0 or 1."""


def describe_pcgc(prevalence: float) -> Methods:
    """Write the methods sentence on PCGC regression."""
    return Methods(
        f"The heritability of liability was estimated by PCGC regression (Golan et al. 2014), for a population "
        f"prevalence of {prevalence:g}.",
        ("golan2014",),
    )


def sample_scale_note(case_share: float) -> str:
    """Say that an h2 of liability holds only at the sample's own share of cases."""
    return (
        f"h2 is that of liability if {100 * case_share:.3g}% of the population are cases, as in this sample. If cases "
        "were oversampled it is too high: give --pop-prev."
    )


def check_binary(traits: list[Trait]) -> None:
    """Stop unless exactly one of the traits is binary, as `--pop-prev` requires."""
    count = sum(trait.binary for trait in traits)
    if count != 1:
        raise SettingError(
            f"--pop-prev is the prevalence of one binary trait, and {count} are analysed. Choose one with --trait, "
            "or leave --pop-prev out."
        )


def population_risk(risk: Floats, case_share: float, prevalence: float) -> Floats:
    """Convert risks in the sample to the population. Sampling by status multiplies all odds by the same factor."""
    cases = risk * prevalence / case_share
    return cases / (cases + (1 - risk) * (1 - prevalence) / (1 - case_share))


def _standardised(y: Floats, design: Floats, prevalence: float) -> tuple[Floats, Floats]:
    """Return each sample's standardised trait z and its factor q, as the module defines them."""
    from scipy.special import ndtri

    log_odds = fit_logistic(y, design)[0].log_odds
    assert log_odds is not None
    risk = expit(np.clip(log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS))
    risk_in_population = population_risk(risk, float(y.mean()), prevalence)
    sd = np.sqrt(risk * (1 - risk))
    density = np.exp(-(ndtri(risk_in_population) ** 2) / 2) / np.sqrt(2 * np.pi)
    return (y - risk) / sd, density * sd / (risk_in_population * (1 - risk_in_population))


def h2_liability(
    y: Floats, design: Floats, times: Product, diagonal: Floats, prevalence: float, randomness: SampleRandomness
) -> Interval:
    """Estimate h2 of liability, given the covariates and within populations.

    `times` multiplies vectors by the GRM, and `diagonal` is its diagonal. The GRM may be on any scale.
    """
    z, q = _standardised(y, design, prevalence)
    # One axis of ancestry would outweigh every other pair's relatedness.
    covariates = weighted_basis(design, np.ones(y.size))
    ancestry = ancestry_axes(*leading_eigenvectors(times, N_LEADING, randomness), covariates)
    basis = weighted_basis(np.hstack([design, ancestry]), q)

    project = partial(residualise, basis)
    # A = M Q G Q M, where Q = diag(q) and M projects off the basis. The slope is sum(z_i z_j A_ij) / sum(A_ij²) over
    # pairs of different samples. A's diagonal says nothing of h2, since every z has variance 1.
    z, probes = project(z), randomness.signs(PROBE_STREAM, _N_PROBES)
    products = q[:, None] * times(q[:, None] * np.column_stack([z, project(probes), basis]))
    a_times, of_basis = project(products[:, : 1 + _N_PROBES]), products[:, 1 + _N_PROBES :]
    a_diagonal = q**2 * diagonal - np.vecdot(basis, of_basis + project(of_basis))
    m_diagonal = np.maximum(1 - np.vecdot(basis, basis), 1e-6)
    # For each sample i, sum z_i z_j A_ij and A_ij² over the other samples j. The second is the mean square of A,
    # without its diagonal, times random signs. The terms in `m_diagonal` allow for the projection's effect on z.
    cross_products = z * (a_times[:, 0] - a_diagonal * z / m_diagonal)
    squares = np.mean((a_times[:, 1:] - a_diagonal[:, None] * probes) ** 2, axis=1)
    squares = squares - a_diagonal**2 * (1 / m_diagonal - 1)
    information = squares.sum()
    if not information > 0:
        raise InputError("there are too few samples to estimate the heritability of liability. Leave out --pop-prev.")
    slope = cross_products.sum() / information
    # The jackknife of a sum over pairs counts the variance under the null, 2 / information, twice.
    variance = max(
        4 * np.sum((cross_products - slope * squares) ** 2) / information**2 - 2 / information, 2 / information
    )
    # This is the GRM's mean diagonal, weighted by q² and after the projection. It makes h2 free of the GRM's scale.
    to_h2 = a_diagonal.sum() / (q**2 @ m_diagonal)
    estimate, sd = float(slope * to_h2), float(np.sqrt(variance) * to_h2)
    estimate, lower, upper = np.clip([estimate, estimate - Z_95 * sd, estimate + Z_95 * sd], 0, 1)
    return Interval(estimate, sd, lower, upper)
