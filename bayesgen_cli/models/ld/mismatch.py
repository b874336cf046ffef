"""The likelihood of one LD block's effects, when the LD is from an external panel.

The marginal correlations are taken to be N(R b, v (R + D) / N). The panel's sampling error makes R b wrong by an amount
that grows with the block's own signal: that is v. D is the noise of each variant alone, from missing samples, rare
haplotypes and wrong alleles. It keeps the likelihood flat along R's small eigenvalues, where samplers otherwise
diverge. This model is the package's own, and docs/finemap.md gives its coverage in simulations.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from bayesgen_kernels.arrays import Floats

_MAX_NOISE = 10.0
"""The estimate of D stops here, where a z is nearly all noise."""
_TOLERATED_MISFIT = 1.5
"""D is raised if z's residual along the small eigenvalues is this many times its expectation."""
_MISFIT_PSEUDO_COUNT = 10.0
"""This is added to both sides of that ratio, so that chance in a small block does not count."""


@dataclass(frozen=True)
class BlockLikelihood:
    """The likelihood exp(n (b'products - b'gram b / 2)) of standardised effects b. `noise` is the D that was used."""

    gram: Floats
    products: Floats
    n: float
    noise: float


def _inverse(r: Floats, extra: Floats) -> Floats | None:
    """Invert R + D, where `extra` is the diagonal of D. Return None if that is not positive definite."""
    summed = r.copy()
    summed.flat[:: len(r) + 1] += extra
    factor, failed = lapack.dpotrf(summed.T, lower=True, overwrite_a=True)
    if failed:
        return None
    lower = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    whole = lower + lower.T
    whole.flat[:: len(r) + 1] /= 2
    return whole


def allow_for_mismatch(r: Floats, marginal: Floats, n: Floats, panel_size: int, noise: float) -> BlockLikelihood:
    """Return the likelihood of a block's effects, allowing for the error in `r`, a panel's LD matrix.

    `marginal` holds each variant's correlation with the trait, and `n` its sample size. `noise` is the least value of
    D. It is raised once if z departs from R by more than it allows, and tripled until it covers any negative
    eigenvalues of R.
    """
    largest, scores = float(n.max()), np.einsum("jk,jk->j", r, r)
    signal = float(np.sum((n * marginal**2 - 1) / np.maximum(scores - len(r) / panel_size, 1)))
    # A panel that is as large as the study may be the study, and if not its error is negligible.
    inflation = 1 + max(signal, 0) * max(1 / panel_size - 1 / largest, 0)
    z, unsampled, judged = marginal * np.sqrt(largest / inflation), (largest / n - 1) / inflation, False
    while True:
        extra = noise + unsampled
        # The product is at most 1 if R has no negative eigenvalue.
        if (inverse := _inverse(r, extra)) is None or (inverse.diagonal() * extra).max() > 2:
            noise *= 3
            continue
        # Two passes of this filter leave z's part along the small eigenvalues, which no effect can explain.
        left = extra * (inverse @ z)
        expected = extra @ np.square(inverse) @ extra
        misfit = (left @ inverse @ left + _MISFIT_PSEUDO_COUNT) / (expected + _MISFIT_PSEUDO_COUNT)
        if judged or misfit < _TOLERATED_MISFIT:
            break
        noise, judged = max(noise, min(float(misfit * extra.mean()), _MAX_NOISE)), True
    # R (R + D)^-1 R, without a product of matrices.
    inverse *= extra
    inverse *= extra[:, None]
    inverse += r
    inverse.flat[:: len(r) + 1] -= extra
    return BlockLikelihood(inverse, (z - left) / np.sqrt(largest / inflation), largest / inflation, noise)
