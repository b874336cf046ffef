"""The moves that make the sampler exact for a logistic likelihood.

That likelihood is a normal one (`gram`, `products`), from its expansion about fixed log odds, times exp(remainder). The
covariates enter as `nuisance` coordinates, which are standard normal and independent of the effects under the normal
part. `columns` has a row of samples for each effect and then for each of those.

The rows of `expansion` are the log odds, the probabilities and the weights at the point of expansion, and the shift
from that point when all coordinates are zero. The *members* are the variants with a positive variance. `prior.py`
describes `hyper`, `categories`, `group_priors` and `floor`.

Each effect b_j is N(0, variances[j]), and each variance has a gamma prior. The normal part's log-likelihood is
b'products - b'gram b / 2. Under it, `factorise` gives the Cholesky factor L of the members' posterior precision, and
`centre`, which is L' times their posterior mean. `solve` turns L'b back into b. `log_odds` is the log prior density of
a variance's logarithm, up to a constant, and `hyper[-1]` is the gamma prior's scale.
"""

import math

import numpy as np
from numpy import float32
from numpy.random import Generator

from bayesgen_kernels import elementary
from bayesgen_kernels.arrays import Floats, Ints, Singles
from bayesgen_kernels.jit import jit, jit_borrowing
from bayesgen_kernels.normal_gamma.effects import factorise, linear_and_quadratic, solve
from bayesgen_kernels.normal_gamma.prior import SCALE_RATE, SCALE_SHAPE, above_floor, log_odds, tabulate

_MAX_SHRINKS = 100
"""A slice sampler stays where it is after shrinking its interval this many times."""
_MIN_SHIFT_TO_SLICE = 0.3
"""If one posterior SD moves no sample's log odds this far, the normal part is close, and no slice step is needed."""


@jit_borrowing
def _remainder(expansion: Singles, shift: Singles, direction: Singles, step: float) -> float:
    """Return the exact log-likelihood less its normal part, up to a constant, at `shift + step * direction`.

    For a sample whose log odds eta lie d from the point of expansion, where its probability is p and its weight w, that
    is p d + w d² / 2 - log(1 + exp(eta)). The outcome cancels, since it enters both likelihoods as y d.
    """
    base_log_odds, fitted, weights, total = expansion[0], expansion[1], expansion[2], 0.0
    for i in range(shift.size):
        delta = shift[i] + float32(step) * direction[i]
        eta = base_log_odds[i] + delta
        softplus = max(eta, float32(0)) + elementary.log(float32(1) + elementary.exp(-abs(eta)))
        total += delta * (fitted[i] + float32(0.5) * weights[i] * delta) - softplus
    return total


@jit_borrowing
def _add(shift: Singles, direction: Singles, step: float) -> None:
    """Add `step` times `direction` to `shift`."""
    for i in range(shift.size):
        shift[i] += float32(step) * direction[i]


@jit
def _shift(effects: Floats, members: Ints, nuisance: Floats, columns: Singles, expansion: Singles) -> Singles:
    """Return how far each sample's log odds lie from the point of expansion."""
    shift = expansion[3].copy()
    for j in members:
        _add(shift, columns[j], effects[j])
    for c in range(nuisance.size):
        _add(shift, columns[effects.size + c], nuisance[c])
    return shift


@jit
def _whiten(factor: Floats, centre: Floats, members: Ints, effects: Floats) -> Floats:
    """Return L'(b - mean) for the members' effects b, which is standard normal under the normal part."""
    noise = np.empty(members.size)
    for a in range(members.size):
        noise[a] = -centre[a]
        for c in range(a, members.size):
            noise[a] += factor[c, a] * effects[members[c]]
    return noise


@jit
def correct(
    rng: Generator, effects: Floats, variances: Floats, old_variances: Floats, nuisance: Floats, gram: Floats,
    products: Floats, columns: Singles, expansion: Singles,
) -> bool:  # fmt: skip
    """Accept or reject a reversible move of the variances that was made under the normal part, by Metropolis-Hastings.

    If it is accepted the effects move too, and otherwise the variances go back to `old_variances`. The effects keep
    their whitened values L'(b - mean), so one that the normal part fits badly does not block the others' moves.
    """
    old_members, new_members = above_floor(old_variances), above_floor(variances)
    factor, centre = factorise(old_members, old_variances, gram, products, 1.0)
    whitened = _whiten(factor, centre, old_members, effects)
    factor, target = factorise(new_members, variances, gram, products, 1.0)
    # A variant that was already a member keeps its whitened value, and a new one draws it.
    slot = 0
    for a in range(new_members.size):
        while slot < old_members.size and old_members[slot] < new_members[a]:
            slot += 1
        target[a] += whitened[slot] if old_variances[new_members[a]] > 0 else rng.standard_normal()
    proposed = np.empty(effects.size)
    solve(factor, target, new_members, proposed)
    current_shift = _shift(effects, old_members, nuisance, columns, expansion)
    proposed_shift = _shift(proposed, new_members, nuisance, columns, expansion)
    log_ratio = _remainder(expansion, proposed_shift, proposed_shift, 0.0)
    log_ratio -= _remainder(expansion, current_shift, current_shift, 0.0)
    accepted = log_ratio > -rng.standard_exponential()
    for j in range(effects.size):
        if accepted:
            effects[j] = proposed[j]
        else:
            variances[j] = old_variances[j]
    return accepted


@jit
def elliptical_slice(
    rng: Generator, effects: Floats, variances: Floats, nuisance: Floats, gram: Floats, products: Floats,
    columns: Singles, expansion: Singles,
) -> None:  # fmt: skip
    """Update the effects and `nuisance` together by elliptical slice sampling.

    Where the remainder is flat, this is an independent draw.
    """
    members = above_floor(variances)
    k, size = members.size, members.size + nuisance.size
    factor, centre = factorise(members, variances, gram, products, 1.0)
    whitened = _whiten(factor, centre, members, effects)
    current, auxiliary, target = np.empty(size), np.empty(size), np.empty(k)
    for a in range(size):
        current[a] = whitened[a] if a < k else nuisance[a - k]
        auxiliary[a] = rng.standard_normal()
    shift = _shift(effects, members, nuisance, columns, expansion)
    slice_level = _remainder(expansion, shift, shift, 0.0) - rng.standard_exponential()
    lower = -2 * math.pi * rng.random()
    upper = lower + 2 * math.pi
    # Each rejected angle narrows the range towards 0. The last attempt is 0 itself, which restores the start.
    for attempt in range(_MAX_SHRINKS + 1):
        angle = lower + (upper - lower) * rng.random() if attempt < _MAX_SHRINKS else 0.0
        for a in range(size):
            rotated = current[a] * math.cos(angle) + auxiliary[a] * math.sin(angle)
            if a < k:
                target[a] = centre[a] + rotated
            else:
                nuisance[a - k] = rotated
        solve(factor, target, members, effects)
        shift = _shift(effects, members, nuisance, columns, expansion)
        if _remainder(expansion, shift, shift, 0.0) > slice_level:
            return
        lower, upper = (angle, upper) if angle < 0 else (lower, angle)


@jit
def _slice_step(
    rng: Generator, expansion: Singles, shift: Singles, direction: Singles, curvature: float, slope: float
) -> float:
    """Take a slice-sampling step along one coordinate, whose normal part has this curvature and slope.

    It updates `shift`, and returns the step's length.
    """
    level = _remainder(expansion, shift, direction, 0.0) - rng.standard_exponential()
    width = 12 / math.sqrt(curvature)  # The interval spans 12 SDs of the normal part.
    lower = -width * rng.random()
    upper = lower + width
    for _ in range(_MAX_SHRINKS):
        step = lower + (upper - lower) * rng.random()
        if _remainder(expansion, shift, direction, step) + step * (slope - 0.5 * curvature * step) > level:
            _add(shift, direction, step)
            return step
        lower, upper = (step, upper) if step < 0 else (lower, step)
    return 0.0


@jit
def move_singly(
    rng: Generator, effects: Floats, variances: Floats, nuisance: Floats, gram: Floats, products: Floats,
    columns: Singles, expansion: Singles, max_abs: Floats, hyper: Floats, categories: Ints, group_priors: Floats,
    floor: float,
) -> None:  # fmt: skip
    """Update each effect and covariate by slice sampling, and each variance by Metropolis, one at a time.

    These moves do not rely on the normal part, so they reach the long tails that separation gives. `max_abs` is the
    largest absolute entry in each row of `columns`.
    """
    members, coefficients = above_floor(variances), tabulate(hyper, group_priors, floor)[1]
    shift = _shift(effects, members, nuisance, columns, expansion)
    for c in range(nuisance.size):
        if max_abs[effects.size + c] >= _MIN_SHIFT_TO_SLICE:
            nuisance[c] += _slice_step(rng, expansion, shift, columns[effects.size + c], 1.0, -nuisance[c])
    for j in members:
        curvature = gram[j, j] + 1 / variances[j]
        if max_abs[j] >= _MIN_SHIFT_TO_SLICE * math.sqrt(curvature):
            slope = products[j] - effects[j] / variances[j]
            for i in members:
                slope -= gram[j, i] * effects[i]
            effects[j] += _slice_step(rng, expansion, shift, columns[j], curvature, slope)
        # Take a random-walk Metropolis step on the log of the variance.
        change = 1.5 * rng.standard_normal()
        old, new = variances[j], variances[j] * math.exp(change)
        log_prior_ratio = log_odds(new, categories[j], hyper, coefficients)
        log_prior_ratio -= log_odds(old, categories[j], hyper, coefficients)
        log_ratio = log_prior_ratio - 0.5 * (change + effects[j] ** 2 * (1 / new - 1 / old))
        if new >= floor and log_ratio > -rng.standard_exponential():
            variances[j] = new


@jit
def rescale_all(
    rng: Generator, effects: Floats, variances: Floats, nuisance: Floats, gram: Floats, products: Floats,
    columns: Singles, expansion: Singles, origin: Floats, hyper: Floats, categories: Ints, group_priors: Floats,
    floor: float,
) -> None:  # fmt: skip
    """Propose to multiply all log odds, with the effects, their SDs and the prior's, by one factor.

    Separated data say little about that factor, so the other moves change it slowly. `origin` is where the nuisance
    coordinates lie when the log odds are all zero.
    """
    members = above_floor(variances)
    change = 0.25 * rng.standard_normal()  # The log of the factor takes a random-walk step.
    factor = math.exp(change)
    linear, square = linear_and_quadratic(effects, variances, gram, products)
    proposed_hyper = hyper.copy()
    proposed_hyper[-1] *= factor**2
    # These are the change in the normal part and the Jacobian of `nuisance`, and then the change in the scale's prior.
    # The effects' own Jacobian cancels against their priors.
    log_ratio = (factor - 1) * linear - 0.5 * (factor**2 - 1) * square + nuisance.size * change
    log_ratio += SCALE_RATE * (1 / hyper[-1] - 1 / proposed_hyper[-1]) - 2 * SCALE_SHAPE * change
    # The densities of the variances over the floor are unchanged, but not the probabilities of being under it.
    before = tabulate(hyper, group_priors, floor)[0]
    after = tabulate(proposed_hyper, group_priors, floor)[0]
    for category in range(after.size):
        after[category] = math.log(after[category] / before[category])
    for j in range(variances.size):
        if variances[j] == 0:
            log_ratio += after[categories[j]]
        elif variances[j] * factor**2 < floor:
            return
    for c in range(nuisance.size):
        log_ratio += 0.5 * (nuisance[c] ** 2 - (origin[c] + factor * (nuisance[c] - origin[c])) ** 2)
    shift = _shift(effects, members, nuisance, columns, expansion)
    full_log_odds = shift.copy()
    _add(full_log_odds, expansion[0], 1.0)
    proposed_remainder = _remainder(expansion, shift, full_log_odds, factor - 1)
    log_ratio += proposed_remainder - _remainder(expansion, shift, full_log_odds, 0.0)
    if log_ratio > -rng.standard_exponential():
        hyper[-1] = proposed_hyper[-1]
        for j in members:
            effects[j] *= factor
            variances[j] *= factor**2
        for c in range(nuisance.size):
            nuisance[c] = origin[c] + factor * (nuisance[c] - origin[c])
