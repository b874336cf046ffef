"""Fourier mixture regression (O'Connor 2021): how heritability is spread over effects of each size.

A share w_K of it lies in normal effects of variance s_K, in units of chi-square. With noise of variance v and h2 per
variant of h, z's characteristic function gives each variant an equation for every time t, which holds on average:

    z sin tz - t v cos tz = t h cos tz sum_K w_K F(s_K t^2),    F(a) = sum r^2 exp(-a r^2 / 2)

Its second and fourth moments give two more:

    z^2 - v = h l2
    (z^4 - 6 v z^2 + 3 v^2) / 3 - (z^2 - v) h l2 = h l4 sum_K w_K s_K

Here l2 and l4 are a variant's sums of r^2 and r^4 with its neighbours.

A marginal effect adds to these the background that linked variants give. The published form has exp(-v t^2 / 2) for
the last cos tz, and fits marginal effects directly, as if a variant's background were in proportion to r.

A *strip* is a run of consecutive rows of the LD matrix, from the diagonal on.

The *scores* have a row for each variant. Their columns are F at each of `_ARGUMENTS`, then l2, l4 and 1. A `Jackknifed`
has the estimate in row 0 of its `values`, and in each other row a replicate without one block of variants.
`leave_one_out` turns sums by block into such rows, and `solve_blocks` solves linear equations for each.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.optimize import nnls

from bayesgen_cli.data.ld import LDPanel, unbiased_r2
from bayesgen_cli.execution.stages import Stages, run_whole
from bayesgen_cli.inference.jackknife import Jackknifed, block_bounds, block_products, leave_one_out, solve_blocks
from bayesgen_cli.models.ld.sums import plan_strip_sums
from bayesgen_cli.models.ldsc.mixture_bounds import MixtureProfile
from bayesgen_kernels.arrays import Floats, Singles, aligned_zeros
from bayesgen_kernels.ld.tabulated import N_FUNCTIONS, add_tabulated

_GRID = 2.0 ** np.arange(-7, 6)
"""These are the components' variances over their mean, and the squared times over its inverse."""
_ARGUMENTS = 2.0 ** np.arange(-14, 11)
"""F is needed at the products of two entries of `_GRID`, which take only these values."""
_L2, _L4, _ONE = range(_ARGUMENTS.size, _ARGUMENTS.size + 3)
"""These are the columns of the scores that follow those of F."""
_STEPS = 512
"""The functions of r are tabulated at this many steps of |r|."""
_MOMENT_WEIGHT = 1e4
"""The two moments' equations have this much more weight than the others, which makes them constraints."""
_MIN_INSTRUMENT = 1e-4
"""The scores are nearly collinear, so directions with a smaller relative eigenvalue are not used as instruments."""
_ROWS_AT_ONCE = 1 << 13


def plan_fourier_scores(panel: LDPanel, threads: int = 1) -> Stages[Singles]:
    """Compute each variant's Fourier LD scores, corrected so that a pair in LD only by chance adds 0 on average.

    The result has a row per variant. Its columns are F at each of `_ARGUMENTS`, the sums of r² and of r⁴, and 1.

    Each strip (a run of rows of the LD matrix) is a unit of work that can run alone.
    """
    r2, df = np.linspace(0, 1, _STEPS + 1)[:, None] ** 2, panel.n_samples - 2
    arguments = np.append(_ARGUMENTS, 0)
    # Tabulate what a pair adds to each score, at each step of |r|. The appended argument of 0 gives l2.
    table = aligned_zeros((_STEPS + 1, N_FUNCTIONS))
    table[:, :_L4] = np.exp(-arguments * r2 / 2) * unbiased_r2(r2, df + arguments)
    # This is the sampling variance of r, whose contribution is taken out of r⁴.
    noise = (1 - r2) ** 2 / (df + 1)
    table[:, _L4:_ONE] = r2**2 - 6 * r2 * noise + 3 * noise**2

    def of_strip(start: int, strip: Singles) -> Singles:
        """Add the table's row for each pair of variants in the strip to the sums of both."""
        sums = aligned_zeros((strip.shape[1], N_FUNCTIONS))
        add_tabulated(strip, panel.window_ends[start : start + len(strip)] - start, table, sums)
        return sums[:, : _ONE + 1]

    def with_constant(scores: Singles) -> Singles:
        scores[:, _ONE] = 1
        return scores

    def zeros() -> Singles:
        return np.zeros((panel.n_variants, _ONE + 1), np.float32)

    return plan_strip_sums(panel, of_strip, zeros, "Fourier scores", threads).then(with_constant)


@dataclass(frozen=True)
class ZMoments:
    """The jackknifed moments of z.

    `noise` is the intercept v, `slope` is h, and `mean_signal` is the mean z² less v.
    """

    noise: Jackknifed
    slope: Jackknifed
    mean_signal: Jackknifed
    fourth: Jackknifed
    """This is the slope of the fourth moment's equation on l4."""


class FourierRegression:
    """One study's regression. Every estimate is made again without each block, the noise and slope included.

    Each variant is weighted by the inverse of its `weight_scores`, which is its LD score among the regression's
    variants.
    """

    def __init__(self, z: Floats, scores: Singles, weight_scores: Floats, n_blocks: int) -> None:
        self.z, self.scores, self.weights = z, scores, 1 / np.maximum(weight_scores, 1)
        self.bounds = block_bounds(z.size, n_blocks)
        self.l2, self.l4 = scores[:, _L2].astype(float), scores[:, _L4].astype(float)

    def moments(self, intercept: float | None) -> ZMoments:
        """Fit the equations of the second and fourth moments. `intercept` is None if it is to be estimated."""
        z2, l2, l4, ones = self.z**2, self.l2, self.l4, np.ones(self.z.size)
        instruments = np.column_stack([l2, ones, l4]) * self.weights[:, None]
        # Each block gets the weighted products of (l2, 1, l4) with (l2, 1, z², z⁴, z² l2, l4). The first two rows are
        # the normal equations of z² = v + h l2. The last row is the fourth moment's equation, summed with weights l4.
        sums = block_products(instruments, np.column_stack([l2, ones, z2, z2 * z2, z2 * l2, l4]), self.bounds)
        if intercept is None:
            h, v = solve_blocks(sums[:, :2, :2], sums[:, :2, 2]).values.T
        else:
            h = solve_blocks(sums[:, :1, :1], sums[:, :1, 2] - intercept * sums[:, :1, 1]).values[:, 0]
            v = np.full(h.size, intercept)
        sum_l2, sum_one, sum_z2, sum_z4, sum_z2_l2, sum_l4 = leave_one_out(sums[:, 2]).T
        fourth = (_fourth_cumulant(sum_z4, sum_z2, sum_one, v) - h * (sum_z2_l2 - v * sum_l2)) / sum_l4
        totals = leave_one_out(np.add.reduceat(np.column_stack([z2, ones]), self.bounds[:-1]))
        return ZMoments(*map(Jackknifed, (v, h, totals[:, 0] / totals[:, 1] - v, fourth)))

    def _block_sums(self, times: Floats, v: float) -> tuple[Floats, Floats, Floats]:
        """Return the weighted sums that the equations need, in all and without each block.

        The first are the scores' products with themselves. The second are, for each time, the products of its own F
        with F cos tz, cos tz and z sin tz. Last comes the mean square of each time's left side.
        """
        size, width, n_blocks = _GRID.size, self.scores.shape[1], self.bounds.size - 1
        gram = np.zeros((n_blocks, width, width))
        trig_products = np.zeros((n_blocks, times.size, size, size + 2))
        squares = np.zeros(times.size)
        for block, (first, end) in enumerate(pairwise(self.bounds.tolist())):
            for start in range(first, end, _ROWS_AT_ONCE):
                rows = slice(start, min(end, start + _ROWS_AT_ONCE))
                scores, z = np.array(self.scores[rows].T, float, order="C"), np.abs(self.z[rows])
                weighted = scores * self.weights[rows]
                angles = np.outer(times, z).astype(np.float32)
                sines, cosines = z * np.sin(angles), np.cos(angles)
                right = np.empty((size + 2, z.size))
                gram[block] += weighted @ scores.T
                squares += np.square(sines - v * times[:, None] * cosines).sum(axis=1)
                # Both grids double at each step, so F(s_K t²) for time k and component K is the score in column k + K.
                for k in range(times.size):
                    np.multiply(scores[k : k + size], cosines[k], out=right[:size])
                    right[size:] = cosines[k], sines[k]
                    trig_products[block, k] += weighted[k : k + size] @ right.T
        return leave_one_out(gram), leave_one_out(trig_products), squares / self.z.size

    def shares(self, moments: ZMoments, published: bool = False) -> tuple[Floats, Jackknifed, MixtureProfile]:
        """Fit the mixture by non-negative least squares.

        It returns the components' variances, their shares of h2, and the profile of the other mixtures that fit.
        """
        # Every array of estimates has the full-data value first, and then one for each block left out.
        v, h = moments.noise.values, moments.slope.values
        signal, z2 = moments.mean_signal.values, self.z**2
        # This is the variance that linked variants add to an average variant's z.
        background = h[0] * max(self.l2.mean() - 1, 0)
        # No distribution is narrower than that of equal effects at every variant.
        scale = max(moments.fourth.estimate / h[0], 0) + h[0] + background
        variances, times = _GRID * scale, np.sqrt(_GRID / scale)
        gram, trig_products, squares = self._block_sums(times, v[0])
        xtx, xty = np.zeros((v.size, _GRID.size, _GRID.size)), np.zeros((v.size, _GRID.size))
        for k, t in enumerate(times):
            time_gram = gram[:, k : k + _GRID.size, k : k + _GRID.size]
            left = trig_products[:, k, :, -1] - t * v[:, None] * trig_products[:, k, :, -2]
            right = t * (
                time_gram * np.exp(-v[:, None, None] * t * t / 2) if published else trig_products[:, k, :, :-2]
            )
            # This time's equations are left = right w. cos tz is as noisy as the left side, so the scores serve as its
            # instruments, as in two-stage least squares. Each time is weighted by its left side's inverse mean square.
            projected = right.mT @ np.linalg.pinv(time_gram[0], rtol=_MIN_INSTRUMENT, hermitian=True) / squares[k]
            xtx += projected @ right
            xty += np.einsum("rab,rb->ra", projected, left)

        # Add the equations of the second and fourth moments, with weights that make them constraints.
        fourth_left = _fourth_cumulant(z2 * z2, z2, 1, v[0]) - h[0] * (z2 - v[0]) * self.l2
        for score, factors, slope, response in (
            (_L2, np.ones((v.size, _GRID.size)), h, z2 - v[0]),
            (_L4, variances - published * signal[:, None], moments.fourth.values, fourth_left),
        ):
            weighted = _MOMENT_WEIGHT / np.mean(response**2) * gram[:, score, score, None] * factors
            xtx += weighted[:, :, None] * factors[:, None, :]
            xty += weighted * slope[:, None]
        coefficients = np.array(list(map(_non_negative, xtx, xty)))
        shares = Jackknifed(coefficients / np.maximum(coefficients.sum(axis=1, keepdims=True), 1e-300))
        return variances + (0 if published else background), shares, MixtureProfile(xtx, xty, coefficients[0])


def _fourth_cumulant(z4: Floats, z2: Floats, one: Floats | float, v: Floats | float) -> Floats:
    """Return (z⁴ - 6 v z² + 3 v²) / 3 from z⁴, z² and 1, or from their sums. That removes the noise from z⁴."""
    return (z4 - 6 * v * z2 + 3 * v * v * one) / 3


def _non_negative(xtx: Floats, xty: Floats) -> Floats:
    """Solve the normal equations under the constraint that no coefficient is negative."""
    scale = np.sqrt(xtx.diagonal())
    eigenvalues, eigenvectors = np.linalg.eigh(xtx / scale / scale[:, None])
    nonzero = eigenvalues > 1e-14 * eigenvalues[-1]
    roots, eigenvectors = np.sqrt(eigenvalues[nonzero]), eigenvectors[:, nonzero]
    # `nnls` needs a design and a response, so make a pair whose normal equations are these.
    return nnls((eigenvectors * roots).T, xty / scale @ eigenvectors / roots, maxiter=1000)[0] / scale


fourier_scores = run_whole(plan_fourier_scores)
