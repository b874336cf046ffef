"""Updates of `Mixture.local`, the per-effect variances of mean 1 that turn normals into heavier tails.

Effect j is N(0, variances[k] marker_scale[j] local[j]), where k is its entry of `components` and the three factors are
fields of `mixture`. A variance of 0 fixes the effect at zero. Below, s is the effect's square over its variance without
`local`. Random numbers are a function of `key` and an index.
"""

import numpy as np
from numpy import float32

from bayesgen_kernels import variates
from bayesgen_kernels.arrays import Singles
from bayesgen_kernels.jit import jit_borrowing
from bayesgen_kernels.regression.mixture import Components, Mixture

_FLOOR = 1e-12
"""A floor that keeps quotients within single precision."""


@jit_borrowing
def _standard_squares(effects: Singles, components: Components, mixture: Mixture, out: Singles) -> None:
    """Set `out` to each effect's square over its variance without `local`, or to -1 if it is fixed at zero."""
    variances, _, _, marker_scale, _ = mixture
    for k in range(variances.size):
        precision, offset = (float32(1 / variances[k]), float32(0)) if variances[k] > 0 else (float32(0), float32(-1))
        for j in range(effects.size):
            square = effects[j] * effects[j] * precision / marker_scale[j] + offset
            out[j] = square if components[j] == k else out[j]


@jit_borrowing
def update_student(
    key: int, effects: Singles, components: Components, mixture: Mixture, df: float, squares: Singles
) -> None:
    """Draw each `local` given its effect, under the prior (df - 2) / chi2(df), which gives the effect a t prior.

    The draw is (df - 2 + s) / chi2(df + 1), or comes from the prior for an effect that is fixed at zero. `squares` is
    scratch space, with an entry for each marker.
    """
    local = mixture.local
    _standard_squares(effects, components, mixture, squares)
    for j in range(local.size):
        local[j] = float32(df / 2) + (float32(0.5) if squares[j] >= 0 else float32(0))
    variates.gamma_in_place(key, local)
    for j in range(local.size):
        local[j] = (float32(df - 2) + max(squares[j], float32(0))) / (float32(2) * max(local[j], float32(_FLOOR)))


@jit_borrowing
def update_exponential(
    key: int, effects: Singles, components: Components, mixture: Mixture, rates: Singles, squares: Singles
) -> None:
    """Draw each `local` given its effect, under an exponential prior with its `rates`, which makes the effect Laplace.

    No effect may be fixed at zero. 1 / local is inverse Gaussian (Park and Casella 2008), so with centre = sqrt(s / (2
    rate)), the quantity 2 rate (local - centre)² / local is a chi-square with 1 degree of freedom. That is drawn, and
    solved for `local`. The upper root is taken with probability upper / (upper + centre), and otherwise the lower one,
    centre² / upper. This form neither subtracts nor divides by the effect. `squares` is scratch space.
    """
    local = mixture.local
    _standard_squares(effects, components, mixture, squares)
    for j in range(local.size):
        centre = np.sqrt(squares[j] / (float32(2) * rates[j]))
        half = np.square(variates.normal(key, j)) / (float32(4) * rates[j])
        upper = max(centre + half + np.sqrt(half * (half + float32(2) * centre)), float32(_FLOOR))
        takes_upper = variates.uniform(key, j + variates.STREAM) * (upper + centre) <= upper
        local[j] = max(upper if takes_upper else centre * centre / upper, float32(_FLOOR))
