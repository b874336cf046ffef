"""The latent states, and the two negative binomials of each mark.

Given its states, a mark's parameters are pinned far more tightly than the counts pin them, so plain Gibbs sampling
crawls. Here they move with the states summed out, together with the field's terms that hold the mark.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import expit

from bayesgen_cli.data.marks import MISSING, Marks
from bayesgen_cli.inference.newton import NewtonProposal
from bayesgen_cli.models.histone.field import Field, Local
from bayesgen_cli.models.histone.hidden import Hidden
from bayesgen_cli.models.histone.observed import Observed, observe
from bayesgen_cli.models.histone.terms import INTERCEPT_SD, count
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.network.cells import count_table, group_sites, redraw, score_cells
from bayesgen_kernels.network.emission import add_prior, gaps
from bayesgen_kernels.variates import new_key

EMISSION = ("background", "enriched", "background_size", "enriched_size")
EMISSION_MEAN, EMISSION_SD = np.array([0.0, 2.0, 1.5, 1.5]), np.array([3.0, 3.0, 1.5, 1.5])
"""The normal prior of their logarithms. It is multiplied by (gap / (gap + 1))^BARRIER for each of `gaps`."""
BARRIER = 4
_RENEWALS = (1.0, 1.0, 0.8, 0.5)
_WIDEST = 25.0
_LONGEST_CLIMB = 0.5
_STARTS = ((0.05, 0.5), (0.3, 0.5), (0.7, 0.1), (0.95, 0.01))
"""Of a mark's mixture, which has several modes: the share of sites with the mark, and background over mean count."""


def allowed(emission: Floats) -> bool:
    """Without both gaps, "present" can come to mean "variable", and take in the sites with no reads."""
    return max(map(abs, emission.tolist())) < _WIDEST and min(gaps(emission)) > 0


def log_prior(emission: Floats, gradient: Floats, information: Floats) -> float:
    """Adds its derivatives to the other two."""
    return add_prior(emission, EMISSION_MEAN, EMISSION_SD, BARRIER, gradient, information)


class _Point(NewtonProposal):
    """A mark's log posterior at some parameters, and a normal approximation to it from there."""

    def __init__(
        self, observed: Observed, mark: int, cells: Ints, others: Ints, emission: Floats, theta: Floats, field: Local
    ) -> None:
        table = count_table(observed.values[mark], observed.exposures[mark], emission)
        log_density, self.chances, gradient, information = score_cells(cells, table, others, theta)
        log_density += log_prior(emission, gradient, information) + field[0]
        gradient[4:] += field[1]
        information[4:, 4:] += field[2]
        super().__init__(log_density, gradient, information)


def fit_alone(observed: Observed, mark: int) -> tuple[Floats, float]:
    """The mode of one mark's mixture: its emission, and the log odds of presence."""
    sizes, values = np.bincount(observed.codes[mark]), observed.values[mark]
    known = np.flatnonzero(values != MISSING)
    if observed.binary:
        present = np.bitwise_count(observed.fixed >> mark & 1).sum() + sizes[values == 1].sum()
        return np.zeros(4), math.log(present / (observed.fixed.size + sizes[known].sum() - present))
    cells = np.column_stack([0 * known, known, sizes[known], 0 * known])
    n, mean = sizes[known].sum(), (sizes * values)[known].sum() / (sizes * observed.exposures[mark])[known].sum()

    def look(x: Floats) -> tuple[float, Floats]:
        share, prior = 1 / (1 + np.exp(-x[4:])), INTERCEPT_SD**-2
        value = -n * np.logaddexp(0, x[4]) - prior * x[4] ** 2 / 2
        field = value, -n * share - prior * x[4:], n * share * (1 - share) + prior
        point = _Point(observed, mark, cells, np.zeros(1, np.int64), x[:4], x[4:], field)
        return point.log_density, point.newton

    def climb(share: float, low: float) -> tuple[float, list[float]]:
        x = np.log([mean * low, mean * (1 - low * (1 - share)) / share, 4, 4, share / (1 - share)])
        height, step = look(x)
        for _ in range(200):
            step = step / max(1, np.abs(step).max())
            if np.abs(step).max() < 1e-4:
                break
            if allowed((x + step)[:4]) and (seen := look(x + step))[0] > height:
                x, (height, step) = x + step, seen
            else:
                step = step / 3
        return height, x.tolist()

    best = max(climb(*start) for start in _STARTS)[1]
    return np.array(best[:4]), best[4]


def presence_alone(marks: Marks) -> Iterator[Floats]:
    """Give each mark's probability of presence at each site, by its own mixture, or else `MISSING`."""
    for mark, row in enumerate(marks.values):
        observed = observe(marks.keep([mark]), sort=False)
        emission, log_odds = fit_alone(observed, 0)
        off, on = count_table(observed.values[0], observed.exposures[0], emission)[:, :, 0].T
        yield np.where(row == MISSING, MISSING, expit(on + log_odds - off)[observed.codes[0]])


def binarised(marks: Marks) -> Marks:
    """A mark is called present where its own mixture makes that the likelier state."""
    calls = [np.where(chance == MISSING, MISSING, chance > 0.5).astype(np.int8) for chance in presence_alone(marks)]
    return Marks(marks.source, marks.names, np.array(calls), binary=True, dropped=marks.dropped)


class Latent(Hidden):
    STATE = ("states", "emission")

    def __init__(self, observed: Observed, states: Ints, emission: Floats, rng: np.random.Generator) -> None:
        self.observed, self.states, self.emission, self.rng = observed, states.copy(), emission.copy(), rng
        self._slots = np.full(2 << states.size.bit_length(), -1, np.int32)
        self._cell_of = np.empty(states.size, np.int32)

    def sites(self) -> Ints:
        return self.states

    def count(self, members: Ints) -> Floats:
        return count(self.states, len(self.emission), members)

    def _cells(self, mark: int, others: Ints) -> Ints:
        neighbours = int(np.bitwise_or.reduce(others))
        return group_sites(self.states, neighbours, self.observed.codes[mark], self._slots, self._cell_of)

    def draw(self, mark: int, others: Ints, theta: Floats) -> None:
        cells = self._cells(mark, others)
        table = count_table(self.observed.values[mark], self.observed.exposures[mark], self.emission[mark])
        chances = score_cells(cells, table, others, theta)[1]
        redraw(new_key(self.rng), self.states, mark, self._cell_of, cells, chances, others)

    def update(self, field: Field, counts: Floats, climbing: bool = False) -> None:
        for mark in range(len(self.emission)):
            block, others = field.holding(mark)
            cells, counts[block] = self._cells(mark, others), 0
            chances = self._move(mark, cells, block, others, field, counts, climbing)
            counts[block] = redraw(new_key(self.rng), self.states, mark, self._cell_of, cells, chances, others)

    def _move(
        self, mark: int, cells: Ints, block: Ints, others: Ints, field: Field, counts: Floats, climbing: bool
    ) -> Floats:
        """A Metropolis-Hastings step of Newton's method. Gives each cell's chance of presence."""
        directions, look = field.along(block, counts)

        def point(emission: Floats, theta: Floats) -> _Point:
            return _Point(self.observed, mark, cells, others, emission, theta[block], look(theta))

        here, renewal = point(self.emission[mark], field.theta), _RENEWALS[self.rng.integers(len(_RENEWALS))]
        change = here.propose(renewal, self.rng)
        if climbing:
            change /= max(1, np.abs(change).max() / _LONGEST_CLIMB) * 2 ** self.rng.integers(3)
        emission, theta = self.emission[mark] + change[:4], field.moved(change[4:] @ directions)
        if not (allowed(emission) and np.abs(change).max() < _WIDEST):
            return here.chances
        there = point(emission, theta)
        ratio = there.log_density - here.log_density if climbing else here.log_ratio(there, change, renewal)
        if not ratio > -self.rng.standard_exponential():
            return here.chances
        self.emission[mark], field.theta = emission, theta
        return there.chances
