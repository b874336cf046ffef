"""Maximising HDL's likelihood over bands of eigenvalues, and choosing between in-sample and external LD.

The parameters, theta, are the entries 11, 12 and 22 of three covariance matrices between two traits: the genetic signal
(0 to 2), the intercept (3 to 5) and the nugget (6 to 8). The nugget is noise in z that neighbours do not share.

A band's *loadings* are the coefficients of those three in its expected sum of squares. A *cell* is one band as the
kernel takes it: a count of eigenvalues, three mean loadings, and three sums of products of projected z.

So in a band, the traits' projected z have the covariance
signal * (loading of RR) + intercept * (loading of R) + nugget, where R is the LD matrix. `bands.loadings` has the first
two loadings summed over each band, both as they are for *in-sample* LD, from the study's own samples, and corrected for
an *external* panel's sampling noise. `bands.products` has the sums of products, in the column that `group.columns`
gives each `pair` of traits. A trait paired with itself stands for its own fit.
"""

import numpy as np

from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.models.ldsc.hdl_bands import (
    COUNT,
    EXTERNAL_NOISE,
    EXTERNAL_SIGNAL,
    IN_SAMPLE_NOISE,
    IN_SAMPLE_SIGNAL,
    EigenBands,
)
from bayesgen_cli.models.ldsc.hdl_settings import HdlSettings
from bayesgen_cli.models.ldsc.hdl_study import HdlTraits, TraitGroup, TraitPair
from bayesgen_kernels.arrays import Bools, Floats
from bayesgen_kernels.hdl import newton

MISMATCH_ADVICE = "Use a panel of the study's ancestry and check the alleles, or use LD score regression."
_MIN_LOADING = 0.2
"""A loading that is corrected for an external panel is kept above this share of the uncorrected one."""
_LOWER_BOUNDS = {6: -0.02, 3: 0.7}
"""By their entries in theta, these are the lowest nugget and intercept that real data could have."""
_MAX_NUGGET = 0.25
"""A nugget fails the fit if it is clearly above this share of the intercept, or of a tenth of a very strong signal."""
_CROSS_SHRINKAGE = 1 - 1e-5
"""Cross-products are multiplied by this, so that two copies of one trait have a likelihood with a maximum."""
_LOG_PRIOR_ODDS = 3.0
"""These are the log prior odds, about 20 to 1, that a panel as large as the study is in-sample, and that a smaller one
is not.
"""


def free_entries(pair: TraitPair) -> Bools:
    """Mark the entries of theta that are fitted. For one trait, those are only the entries 11."""
    return np.tile([True, pair[0] != pair[1], pair[0] != pair[1]], 3)


def make_cells(bands: EigenBands, group: TraitGroup, pair: TraitPair, in_sample: bool) -> Floats:
    """Arrange a pair's bands as the kernel's cells: a count, three mean loadings and three sums of products.

    For a trait with itself, the second trait is a stand-in that the fit leaves alone.
    """
    count = bands.loadings[..., COUNT:]
    sums = bands.loadings[..., [IN_SAMPLE_SIGNAL, IN_SAMPLE_NOISE]]
    if not in_sample:
        # In a nearly empty band, the correction for the panel is mostly noise, so it is limited.
        sums = np.maximum(bands.loadings[..., [EXTERNAL_SIGNAL, EXTERNAL_NOISE]], _MIN_LOADING * sums)
    first, second = pair
    columns = group.columns
    products = bands.products[..., [columns[first, first], columns[pair], columns[second, second]]]
    products[..., 1] *= _CROSS_SHRINKAGE
    if first == second:
        products[..., 1], products[..., 2] = 0, sums[..., 1]
    count = count * (count > 1e-6)
    return np.concatenate([count, np.concatenate([sums, count], axis=-1) / np.maximum(count, 1e-6), products], axis=-1)


def starting_point(cells: Floats, pair: TraitPair) -> Floats:
    """Return a theta with an intercept of 1, and a moment estimate of the signal that is kept above 0."""
    count, signal, noise, _, first, _, second = cells.T
    # At an intercept of 1 and no nugget, a band's expected sum of squares is count (c signal + noise). Solve that for
    # each trait's genetic signal c, over all bands, with weights 1 / noise.
    weight = (count > 0) / np.maximum(noise, 1e-9)
    total = max(float(weight @ (count * signal)), 1e-9)
    excess = [max(weight @ (squares - count * noise), count.sum() ** 0.5, 1) / total for squares in (first, second)]
    return np.array([excess[0], 0, excess[1] * (pair[0] != pair[1]), 1, 0, 1, 0, 0, 0])


def fit(cells: Floats, pair: TraitPair) -> tuple[Floats, float]:
    """Return the unconstrained maximum-likelihood theta and its log-likelihood, which is NaN if there is no maximum."""
    theta = starting_point(cells, pair)
    return theta, newton.maximise(cells, theta, free_entries(pair), np.nan, 0.0, 1e-8)


def refit(stack: Floats, theta: Floats, pair: TraitPair) -> Floats:
    """Fit each of a stack of cells, starting from `theta`. A row is NaN where there is no maximum."""
    thetas, values = np.tile(theta, (len(stack), 1)), np.empty(len(stack))
    newton.maximise_each(stack, thetas, free_entries(pair), values)
    return np.where(np.isnan(values)[:, None], np.nan, thetas)


def mismatch(theta: Floats, nugget_se: float, name: str, panel: LDPanel) -> str | None:
    """Return a failure if one trait's nugget is too large to be noise, which means that z does not follow the LD."""
    if not theta[6] - 2 * nugget_se > _MAX_NUGGET * max(theta[3], 1, abs(theta[0]) / 10):
        return None
    return (
        f"{name}: the z scores do not follow the LD of {panel.name}, since noise that neighbours do not share "
        f"(the nugget) has variance {theta[6]:.2f}. {MISMATCH_ADVICE}"
    )


def _bounded_log_likelihood(cells: Floats, pair: TraitPair, nugget: bool = True) -> float:
    """Maximise one trait's log-likelihood within `_LOWER_BOUNDS`, or with no nugget.

    With a negative nugget or an absurd intercept, in-sample and external LD could mimic each other.
    """
    free, start = free_entries(pair), starting_point(cells, pair)
    free[6] = nugget
    # The kernel always takes two traits, so the term of the stand-in for the second is subtracted.
    second_trait_term = newton.log_likelihood(cells * [1, 1, 1, 1, 0, 0, 1], np.array([0.0, 0, 0, 0, 0, 1, 1, 0, 0]))
    # Fix each parameter that passes its bound at that bound, and fit again.
    while True:
        theta = start.copy()
        value = newton.maximise(cells, theta, free, np.nan, 0.0, 1e-8)
        violated = next((entry for entry, bound in _LOWER_BOUNDS.items() if theta[entry] < bound), None)
        if violated is None:
            return -np.inf if np.isnan(value) else value - second_trait_term
        start[violated], free[violated] = _LOWER_BOUNDS[violated], False


def _support(
    total: EigenBands, panel: LDPanel, traits: HdlTraits, group: TraitGroup, trait: int
) -> tuple[float, float]:
    """Return one trait's log-likelihood with in-sample LD and with external LD, including the prior odds."""
    pair = (trait, trait)
    in_sample_cells, external_cells = (make_cells(total, group, pair, in_sample) for in_sample in (True, False))
    if panel.could_be_in_sample(traits.sizes[trait]):
        external = _bounded_log_likelihood(external_cells, pair) - _LOG_PRIOR_ODDS
        return _bounded_log_likelihood(in_sample_cells, pair), external
    # A nugget can pass for a panel's noise. So a smaller panel is in-sample only if it fits without one.
    external = _bounded_log_likelihood(external_cells, pair) + _LOG_PRIOR_ODDS
    fits_without_nugget = _bounded_log_likelihood(in_sample_cells, pair, nugget=False) >= external
    return _bounded_log_likelihood(in_sample_cells, pair) if fits_without_nugget else -np.inf, external


def ld_is_in_sample(
    total: EigenBands, panel: LDPanel, traits: HdlTraits, group: TraitGroup, settings: HdlSettings
) -> dict[TraitPair, bool]:
    """Decide whether the LD is in-sample, for each of the group's pairs and each of its traits alone."""
    if settings.ld_sample != "auto":
        return dict.fromkeys(group.columns, settings.ld_sample == "same")
    support = {trait: np.array(_support(total, panel, traits, group, trait)) for trait in group.traits}
    return {pair: bool(np.greater_equal(*(support[pair[0]] + support[pair[1]]))) for pair in group.columns}
