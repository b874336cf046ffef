"""The block jackknife: an estimate from all the data, and again without each block in turn."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bayesgen_kernels.arrays import Floats, Ints

N_BLOCKS, FEWEST_BLOCKS = 200, 20
_WINDOWS_PER_BLOCK = 2


@dataclass(frozen=True)
class Jackknifed:
    values: Floats
    """Row 0 is the estimate, and row b + 1 lacks block b. So `Jackknifed(f(a.values, b.values))` jackknifes any f."""

    @property
    def estimate(self) -> Floats:
        return self.values[0]

    @property
    def deleted(self) -> Floats:
        return self.values[1:]

    @property
    def se(self) -> Floats:
        return np.sqrt((len(self.deleted) - 1) * self.deleted.var(axis=0))

    def satterthwaite_interval(self) -> tuple[Floats, Floats]:
        """Give Student's 95% limits, with the degrees of freedom that the spread of the blocks' terms implies.

        Where a few blocks hold most of the variance, the standard error is itself uncertain.
        """
        from scipy.special import stdtrit

        terms = np.square(self.deleted - self.deleted.mean(axis=0))
        df = 2 * np.square(terms.mean(axis=0)) * len(terms) / np.maximum(terms.var(axis=0), 1e-300)
        half = stdtrit(np.clip(df, 1, len(terms) - 1), 0.975) * self.se
        return self.estimate - half, self.estimate + half

    @property
    def covariance(self) -> Floats:
        centred = self.deleted - self.deleted.mean(axis=0)
        return centred.T @ centred * (1 - 1 / len(centred))


def sound_blocks(window_ends: Ints, index: Ints) -> int:
    """How many blocks the variants `index` of a panel can bear. Those within LD's reach give too small an error."""
    rows = np.arange(0, index.size, 1 + index.size // 10_000)
    reach = np.median(np.searchsorted(index, window_ends[index[rows]]) - rows)
    return max(FEWEST_BLOCKS, int(index.size / max(reach, 1) / _WINDOWS_PER_BLOCK))


def block_bounds(count: int, n_blocks: int) -> Ints:
    """Runs of nearly equal length. They are rounded in floating point, as ldsc's are."""
    return np.linspace(0, count, n_blocks + 1).astype(np.int64)


def leave_one_out(by_block: Floats) -> Floats:
    """From a row of sums per block: their total, and then the total without each block."""
    total = by_block.sum(axis=0, keepdims=True)
    return np.concatenate([total, total - by_block])


def block_products(first: Floats, second: Floats, bounds: Ints) -> Floats:
    """`first.T @ second` within each block of rows."""
    return np.stack([first[start:stop].T @ second[start:stop] for start, stop in pairwise(bounds)])


def solve_blocks(xtx: Floats, xty: Floats) -> Jackknifed:
    """Least squares from each block's X'WX and X'Wy. Raises `LinAlgError` if any fit is singular."""
    return Jackknifed(np.linalg.solve(leave_one_out(xtx), leave_one_out(xty)[..., None])[..., 0].astype(float))
