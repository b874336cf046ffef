"""The correction for LD on genotypes, which needs no pass over them once the fit has begun.

`cavity.py` explains the share g of a marker's x'x that is left once the other markers are integrated out. Here g is the
product of two factors.

- The *local* factor is that of `cavity.py` for leverage that is spread out. Its sum is over the markers of the same
  block, whose Gram matrix is stored.
- The *genome-wide* factor stands for all other correlations: by chance, from relatives and populations, and from LD
  between blocks. For unrelated samples it is 1 - df / n, where df is the sum of the leverages, which is the Onsager
  term of approximate message passing. Relatives make the second order useless, so the factor is instead the one that
  gives ridge regression its true df, which follows from the GRM's eigenvalues (Opper and Winther 2001).
"""

import numpy as np
from scipy.optimize import brentq

from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.linalg.tiles import spans
from bayesgen_cli.lmm.glm import NullModel
from bayesgen_cli.lmm.iterative import estimate_eigenvalues
from bayesgen_cli.lmm.tiled_grm import TiledGrm
from bayesgen_cli.models.polygenic.gibbs.training import Training
from bayesgen_cli.models.polygenic.variational.cavity import share_kept
from bayesgen_cli.models.polygenic.variational.posterior import leverage_parts
from bayesgen_kernels.arrays import Singles
from bayesgen_kernels.regression.variational import Factors

_TINY = np.finfo(np.float32).tiny
_BLOCKS_PER_SPAN = 32
_RATIOS = np.geomspace(0.03, 30, 7)
"""The genome-wide factor is tabulated at these ratios of genetic to residual variance."""
_CALIBRATION_STEPS = 5
_SHARE_BETWEEN = 0.5
"""The local factor counts this share of the variance that comes from doubt about a marker's component.

Close proxies take turns to carry one effect, so their variances overlap. In simulations, shares from 0.4 to 0.7
predicted equally well, and 0 and 1 were worse.
"""
_MAX_RAISED_LEVERAGE = 0.9
"""That doubt raises no leverage above this. No normal effect has one of 1 or more."""
_MAX_LEVERAGE = 1 - 1e-6


def _shrinkage(ratios: Singles) -> Singles:
    """Give the leverage of a normal effect, from its prior variance over the sampling variance of its estimate."""
    return ratios / (1 + ratios)


def null_model(training: Training) -> NullModel:
    """Give the training samples' record weights and covariates, in the form that the mixed models take."""
    roots = np.sqrt(training.design.weights[training.slots], dtype=float)
    basis = np.linalg.qr((training.design.basis[:, training.slots] * roots).T).Q
    return NullModel(roots, basis, roots * training.response[training.slots])


class Correlations:
    """What the fits to one `Training` share: the Gram matrices of its blocks, and the genome-wide factor by df."""

    def __init__(self, training: Training, marker_scale: Singles, randomness: SampleRandomness) -> None:
        self.gram, self.squares = training.design.gram, training.design.squares
        covariates, own = null_model(training), self.squares * marker_scale
        mean_own, n_variants = float(own.mean(dtype=float)), own.size
        grm = TiledGrm(training.genotypes, marker_scale)
        eigenvalues, counts = estimate_eigenvalues(grm, covariates, mean_own, n_variants, randomness)
        ratios = _RATIOS * covariates.degrees_of_freedom / mean_own
        genetic = np.outer(ratios, eigenvalues)
        dfs = genetic / (1 + genetic) @ counts
        factors = [self._calibrate(own * float(ratio / n_variants), df) for ratio, df in zip(ratios, dfs, strict=True)]
        self._dfs, self._factors = np.append(0, dfs), np.append(1, factors)

    def _calibrate(self, ratios: Singles, df: float) -> float:
        """Find the genome-wide factor at which ridge regression's leverages sum to `df`.

        `ratios` has each marker's x'x times its effect's prior variance, over the residual variance.
        """
        local, factor = np.ones_like(ratios), 1.0

        def excess(factor: float) -> float:
            return float(_shrinkage(factor * local * ratios).sum()) - df

        for _ in range(_CALIBRATION_STEPS):
            local = share_kept(self.sum_within_blocks(_shrinkage(factor * local * ratios)) / local, has_spike=False)
            factor = brentq(excess, 0, 1, xtol=1e-5) if excess(1) > 0 else 1.0
        return factor

    def genome_wide_factor(self, df: float) -> float:
        """Interpolate the factor at this sum of leverages."""
        return float(np.interp(df, self._dfs, self._factors))

    def sum_within_blocks(self, values: Singles) -> Singles:
        """Give each marker's sum of r² times `values` over the other markers of its block."""
        gram, squares, block = self.gram, self.squares, self.gram.shape[1]
        weights, sums = np.zeros((2, len(gram)), np.float32)
        np.divide(values, squares, out=weights[: squares.size], where=squares > 0)
        for rows in spans(len(gram), _BLOCKS_PER_SPAN * block):
            sums[rows] = (np.square(gram[rows]).reshape(-1, block, block) @ weights[rows].reshape(-1, block, 1)).ravel()
        # Of a marker that the covariates explain, only rounding error is left, so its r² could be anything.
        sums = np.minimum(sums[: squares.size], block * squares)
        return np.maximum(sums / np.maximum(squares, _TINY) - values, 0)


class GenotypeCavity:
    """Estimates each marker's d for one trait, which has records for the share `present` of the training samples."""

    def __init__(self, correlations: Correlations, threads: int, present: float = 1.0) -> None:
        self.correlations, self.threads, self.present = correlations, threads, present
        self.squares = correlations.squares.copy()
        """This is d."""
        self._local, self._genome_wide = np.ones_like(self.squares), 1.0

    def observe(self, factors: Factors) -> None:
        """Keep nothing of the last sweep's prior, since d is fitted to the next one's."""

    def update(self, factors: Factors, average: bool) -> None:
        """Solve for both factors of g, as if each effect were normal with the variance that gives it its leverage."""
        shared = self.correlations
        within, between = leverage_parts(factors, self.threads)
        current = np.minimum(within + _SHARE_BETWEEN * between, np.clip(within, _MAX_RAISED_LEVERAGE, _MAX_LEVERAGE))
        df_per_leverage = float(within.sum() + between.sum()) / max(float(current.sum()), 1e-30)
        ratios = current / (1 - current) * shared.squares / np.maximum(self.squares, _TINY)
        for _ in range(2):
            sums = shared.sum_within_blocks(_shrinkage(self._genome_wide * self._local * ratios))
            self._local = share_kept(sums / self._local, has_spike=False)
        ratios *= self._local

        def excess(factor: float) -> float:
            return (
                shared.genome_wide_factor(df_per_leverage * _shrinkage(factor * ratios).sum() / self.present) - factor
            )

        self._genome_wide = brentq(excess, 0, 1, xtol=1e-4)
        np.multiply(self._genome_wide * self._local, shared.squares, out=self.squares)
