"""The moves that make the sampler exact for a logistic likelihood.

That likelihood is a normal one (`gram`, `products`), from its expansion about fixed log odds, times exp(remainder). The
covariates enter as `nuisance` coordinates, which are standard normal and independent of the effects under the normal
part. `columns` has a row of samples for each effect and then for each of those.

The rows of `expansion` are the log odds, the probabilities and the weights at the point of expansion, and the shift
from that point when all coordinates are zero.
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

_MOST_SHRINKS = 100
"""A slice sampler stays where it is after shrinking its interval this many times."""
_FAR = 0.3
"""If one posterior SD moves no sample's log odds this far, the normal part is close, and no slice step is needed."""


@jit_borrowing
def _remainder(expansion: Singles, shift: Singles, direction: Singles, step: float) -> float:
    """Return the exact log-likelihood less its normal part, up to a constant, at `shift + step * direction`."""
    odds, fitted, weights, total = expansion[0], expansion[1], expansion[2], 0.0
    for i in range(shift.size):
        d = shift[i] + float32(step) * direction[i]
        eta = odds[i] + d
        softplus = max(eta, float32(0)) + elementary.log(float32(1) + elementary.exp(-abs(eta)))
        total += d * (fitted[i] + float32(0.5) * weights[i] * d) - softplus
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
def _noise(factor: Floats, centre: Floats, members: Ints, effects: Floats) -> Floats:
    """Return L'(b - mean) for the members' effects b, which is standard normal under the normal part."""
    noise = np.empty(members.size)
    for a in range(members.size):
        noise[a] = -centre[a]
        for c in range(a, members.size):
            noise[a] += factor[c, a] * effects[members[c]]
    return noise


@jit
def correct(
    rng: Generator, effects: Floats, variances: Floats, before: Floats, nuisance: Floats, gram: Floats,
    products: Floats, columns: Singles, expansion: Singles,
) -> bool:  # fmt: skip
    """Accept or reject a reversible move of the variances that was made under the normal part, by Metropolis-Hastings.

    If it is accepted the effects follow, and otherwise the variances go back to `before`. An effect keeps its noise, so
    one that the normal part fits badly does not hold back the others' moves.
    """
    old, new = above_floor(before), above_floor(variances)
    factor, centre = factorise(old, before, gram, products, 1.0)
    noise = _noise(factor, centre, old, effects)
    factor, target = factorise(new, variances, gram, products, 1.0)
    slot = 0
    for a in range(new.size):
        while slot < old.size and old[slot] < new[a]:
            slot += 1
        target[a] += noise[slot] if before[new[a]] > 0 else rng.standard_normal()
    proposed = np.empty(effects.size)
    solve(factor, target, new, proposed)
    here, there = (
        _shift(effects, old, nuisance, columns, expansion),
        _shift(proposed, new, nuisance, columns, expansion),
    )
    gain = _remainder(expansion, there, there, 0.0) - _remainder(expansion, here, here, 0.0)
    accepted = gain > -rng.standard_exponential()
    for j in range(effects.size):
        if accepted:
            effects[j] = proposed[j]
        else:
            variances[j] = before[j]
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
    noise = _noise(factor, centre, members, effects)
    start, other, target = np.empty(size), np.empty(size), np.empty(k)
    for a in range(size):
        start[a], other[a] = noise[a] if a < k else nuisance[a - k], rng.standard_normal()
    shift = _shift(effects, members, nuisance, columns, expansion)
    level = _remainder(expansion, shift, shift, 0.0) - rng.standard_exponential()
    lower = -2 * math.pi * rng.random()
    upper = lower + 2 * math.pi
    for attempt in range(_MOST_SHRINKS + 1):
        angle = lower + (upper - lower) * rng.random() if attempt < _MOST_SHRINKS else 0.0
        for a in range(size):
            rotated = start[a] * math.cos(angle) + other[a] * math.sin(angle)
            if a < k:
                target[a] = centre[a] + rotated
            else:
                nuisance[a - k] = rotated
        solve(factor, target, members, effects)
        shift = _shift(effects, members, nuisance, columns, expansion)
        if _remainder(expansion, shift, shift, 0.0) > level:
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
    width = 12 / math.sqrt(curvature)
    lower = -width * rng.random()
    upper = lower + width
    for _ in range(_MOST_SHRINKS):
        step = lower + (upper - lower) * rng.random()
        if _remainder(expansion, shift, direction, step) + step * (slope - 0.5 * curvature * step) > level:
            _add(shift, direction, step)
            return step
        lower, upper = (step, upper) if step < 0 else (lower, step)
    return 0.0


@jit
def move_singly(
    rng: Generator, effects: Floats, variances: Floats, nuisance: Floats, gram: Floats, products: Floats,
    columns: Singles, expansion: Singles, reach: Floats, hyper: Floats, kinds: Ints, shares: Floats, floor: float,
) -> None:  # fmt: skip
    """Update each effect and covariate by slice sampling, and each variance by Metropolis, one at a time.

    These moves do not rely on the normal part, so they reach the long tails that separation gives. `reach` is the
    largest absolute entry in each row of `columns`.
    """
    members, coefficients = above_floor(variances), tabulate(hyper, shares, floor)[1]
    shift = _shift(effects, members, nuisance, columns, expansion)
    for c in range(nuisance.size):
        if reach[effects.size + c] >= _FAR:
            nuisance[c] += _slice_step(rng, expansion, shift, columns[effects.size + c], 1.0, -nuisance[c])
    for j in members:
        curvature = gram[j, j] + 1 / variances[j]
        if reach[j] >= _FAR * math.sqrt(curvature):
            slope = products[j] - effects[j] / variances[j]
            for i in members:
                slope -= gram[j, i] * effects[i]
            effects[j] += _slice_step(rng, expansion, shift, columns[j], curvature, slope)
        change = 1.5 * rng.standard_normal()
        old, new = variances[j], variances[j] * math.exp(change)
        gain = log_odds(new, kinds[j], hyper, coefficients) - log_odds(old, kinds[j], hyper, coefficients)
        if new >= floor and gain - 0.5 * (change + effects[j] ** 2 * (1 / new - 1 / old)) > -rng.standard_exponential():
            variances[j] = new


@jit
def rescale_all(
    rng: Generator, effects: Floats, variances: Floats, nuisance: Floats, gram: Floats, products: Floats,
    columns: Singles, expansion: Singles, origin: Floats, hyper: Floats, kinds: Ints, shares: Floats, floor: float,
) -> None:  # fmt: skip
    """Propose to multiply all log odds, with the effects, their SDs and the prior's, by one factor.

    Separated data say little about that factor, so the other moves change it slowly. `origin` is where the nuisance
    coordinates lie when the log odds are all zero.
    """
    members, change = above_floor(variances), 0.25 * rng.standard_normal()
    factor, (linear, square) = math.exp(change), linear_and_quadratic(effects, variances, gram, products)
    stretched = hyper.copy()
    stretched[-1] *= factor**2
    gain = (factor - 1) * linear - 0.5 * (factor**2 - 1) * square + nuisance.size * change
    gain += SCALE_RATE * (1 / hyper[-1] - 1 / stretched[-1]) - 2 * SCALE_SHAPE * change
    # The densities of the variances over the floor are unchanged, but not the probabilities of being under it.
    before, after = tabulate(hyper, shares, floor)[0], tabulate(stretched, shares, floor)[0]
    for kind in range(after.size):
        after[kind] = math.log(after[kind] / before[kind])
    for j in range(variances.size):
        if variances[j] == 0:
            gain += after[kinds[j]]
        elif variances[j] * factor**2 < floor:
            return
    for c in range(nuisance.size):
        gain += 0.5 * (nuisance[c] ** 2 - (origin[c] + factor * (nuisance[c] - origin[c])) ** 2)
    shift = _shift(effects, members, nuisance, columns, expansion)
    whole = shift.copy()
    _add(whole, expansion[0], 1.0)
    gain += _remainder(expansion, shift, whole, factor - 1) - _remainder(expansion, shift, whole, 0.0)
    if gain > -rng.standard_exponential():
        hyper[-1] = stretched[-1]
        for j in members:
            effects[j] *= factor
            variances[j] *= factor**2
        for c in range(nuisance.size):
            nuisance[c] = origin[c] + factor * (nuisance[c] - origin[c])
