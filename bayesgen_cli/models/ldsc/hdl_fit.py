"""From bands to the cells of the likelihood, and its maximum over many blocks."""

import numpy as np

from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.models.ldsc.hdl_bands import COUNT, OTHER_NOISE, OTHER_SIGNAL, SAME_NOISE, SAME_SIGNAL, Bands
from bayesgen_cli.models.ldsc.hdl_settings import HdlSettings
from bayesgen_cli.models.ldsc.hdl_study import Group, TraitPair, Traits
from bayesgen_kernels.arrays import Bools, Floats
from bayesgen_kernels.hdl import newton

CURE = "Use a panel of the study's ancestry and check the alleles, or use LD score regression."
_LEAST_LOADING = 0.2
_LEAST = {6: -0.02, 3: 0.7}
"""By their entries in theta, the lowest nugget and intercept that real data could have."""
_MOST_NUGGET = 0.25
"""Relative to the intercept, or to a tenth of a very strong signal."""
_NOT_QUITE = 1 - 1e-5
"""Gives two copies of one trait a likelihood that has a maximum."""
_LOG_PRIOR_ODDS = 3.0
"""That a panel as large as the study is the study's own sample, and that a smaller one is not."""


def free_entries(pair: TraitPair) -> Bools:
    """Of theta: the signal, the intercept and the nugget, each as the entries 11, 12 and 22 of a covariance matrix."""
    return np.tile([True, pair[0] != pair[1], pair[0] != pair[1]], 3)


def make_cells(bands: Bands, group: Group, pair: TraitPair, exact: bool) -> Floats:
    """For a trait with itself, the second trait is a stand-in that the fit leaves alone."""
    count, same = bands.loadings[..., COUNT:], bands.loadings[..., [SAME_SIGNAL, SAME_NOISE]]
    # In a nearly empty band, the correction for the panel is mostly noise.
    sums = same if exact else np.maximum(bands.loadings[..., [OTHER_SIGNAL, OTHER_NOISE]], _LEAST_LOADING * same)
    first, second = pair
    columns = group.columns
    products = bands.products[..., [columns[first, first], columns[pair], columns[second, second]]]
    products[..., 1] *= _NOT_QUITE
    if first == second:
        products[..., 1], products[..., 2] = 0, sums[..., 1]
    count = count * (count > 1e-6)
    return np.concatenate([count, np.concatenate([sums, count], axis=-1) / np.maximum(count, 1e-6), products], axis=-1)


def starting_point(cells: Floats, pair: TraitPair) -> Floats:
    """Unit noise, and a signal of at least one that would just be seen."""
    count, signal, noise, _, first, _, second = cells.T
    weight = (count > 0) / np.maximum(noise, 1e-9)
    total = max(float(weight @ (count * signal)), 1e-9)
    excess = [max(weight @ (squares - count * noise), count.sum() ** 0.5, 1) / total for squares in (first, second)]
    return np.array([excess[0], 0, excess[1] * (pair[0] != pair[1]), 1, 0, 1, 0, 0, 0])


def fit(cells: Floats, pair: TraitPair) -> tuple[Floats, float]:
    """The parameters, unconstrained, and the log likelihood, which is NaN if there is no maximum."""
    theta = starting_point(cells, pair)
    return theta, newton.maximise(cells, theta, free_entries(pair), np.nan, 0.0, 1e-8)


def refit(stack: Floats, theta: Floats, pair: TraitPair) -> Floats:
    """Each of a stack of cells, from the fit of the first. NaN where there is no maximum."""
    thetas, values = np.tile(theta, (len(stack), 1)), np.empty(len(stack))
    newton.maximise_each(stack, thetas, free_entries(pair), values)
    return np.where(np.isnan(values)[:, None], np.nan, thetas)


def mismatch(theta: Floats, nugget_se: float, name: str, panel: LDPanel) -> str | None:
    """Of one trait's fit: what is wrong, if its nugget is too large for noise."""
    if not theta[6] - 2 * nugget_se > _MOST_NUGGET * max(theta[3], 1, abs(theta[0]) / 10):
        return None
    return (
        f"{name}: the z scores do not follow the LD of {panel.name}, since noise that neighbours do not share "
        f"(the nugget) has variance {theta[6]:.2f}. {CURE}"
    )


def _sensible_likelihood(cells: Floats, pair: TraitPair, nugget: bool = True) -> float:
    """Of one trait. With a negative nugget or an absurd intercept, exact and outside LD could mimic each other."""
    free, start = free_entries(pair), starting_point(cells, pair)
    free[6] = nugget
    stand_in = newton.log_likelihood(cells * [1, 1, 1, 1, 0, 0, 1], np.array([0.0, 0, 0, 0, 0, 1, 1, 0, 0]))
    while True:
        theta = start.copy()
        value = newton.maximise(cells, theta, free, np.nan, 0.0, 1e-8)
        if (low := next((entry for entry in _LEAST if theta[entry] < _LEAST[entry]), None)) is None:
            return -np.inf if np.isnan(value) else value - stand_in
        start[low], free[low] = _LEAST[low], False


def _support(total: Bands, panel: LDPanel, traits: Traits, group: Group, trait: int) -> tuple[float, float]:
    """One trait's log-likelihood if the panel's LD is its own, and if it is of other people, with the prior odds."""
    pair = (trait, trait)
    same, other = (make_cells(total, group, pair, exact) for exact in (True, False))
    if panel.could_be_of(traits.sizes[trait]):
        return _sensible_likelihood(same, pair), _sensible_likelihood(other, pair) - _LOG_PRIOR_ODDS
    # A nugget can pass for a panel's noise. So a smaller panel is exact only if it fits without, as in simulated data.
    outside = _sensible_likelihood(other, pair) + _LOG_PRIOR_ODDS
    could_be_exact = _sensible_likelihood(same, pair, nugget=False) >= outside
    return _sensible_likelihood(same, pair) if could_be_exact else -np.inf, outside


def ld_is_exact(
    total: Bands, panel: LDPanel, traits: Traits, group: Group, settings: HdlSettings
) -> dict[TraitPair, bool]:
    """Whether the panel's LD is taken for the studies' own, for each of the group's pairs and each trait alone."""
    if settings.ld_sample != "auto":
        return dict.fromkeys(group.columns, settings.ld_sample == "same")
    support = {trait: np.array(_support(total, panel, traits, group, trait)) for trait in group.traits}
    return {pair: bool(np.greater_equal(*(support[pair[0]] + support[pair[1]]))) for pair in group.columns}
