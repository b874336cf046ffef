"""The latent presence states: behind read counts, with two negative binomials for each mark, or behind missing calls.

Given its states, a mark's emission parameters are far more tightly determined than by the counts alone, so plain Gibbs
sampling mixes slowly. Here they move with the states summed out, together with the field's terms that contain the mark.

A *term* is a set of marks, and *holds* at a site where all of them are present. For a term that contains a given mark,
`others` is the bit mask of its other marks. A *cell* groups the sites with the same count and states of those marks.

The *field* gives a site's marks a probability in proportion to exp(sum of theta over the terms that hold), and a site's
states are the bits of one integer. `block` indexes the graph's terms that contain a mark, and `counts` has the number
of sites at which each term holds. `Observed.codes` is marks by sites, and a mark's *code* indexes its `values` (the
count or call) and `exposures` (the factor on the mean count). `Observed.fixed` holds the states of fully called sites.
A row of `cells` is the other marks' states, the code, the number of sites and a hash slot.
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Self

import numpy as np
from scipy.special import expit

from bayesgen_cli.data.marks import MISSING, Marks
from bayesgen_cli.inference.newton import NewtonProposal
from bayesgen_cli.inference.state import Stateful
from bayesgen_cli.models.histone.field import Field, LocalDensity
from bayesgen_cli.models.histone.observed import Observed, observe, pack
from bayesgen_cli.models.histone.terms import INTERCEPT_SD, count
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.histone.cells import count_table, group_sites, redraw, score_cells
from bayesgen_kernels.histone.emission import add_prior, separations
from bayesgen_kernels.variates import new_key


class LatentStates(Stateful, ABC):
    """The presence states that the data leave unknown, with the moves that a chain makes on them."""

    rng: np.random.Generator

    @abstractmethod
    def sites(self) -> Ints:
        """Give the present states of each site that has an unknown one, as bits."""

    @abstractmethod
    def count(self, members: Ints) -> Floats:
        """Count those sites at which each term of `members` holds."""

    @abstractmethod
    def draw(self, mark: int, others: Ints, theta: Floats) -> None:
        """Redraw one mark's states, given the coefficients of the terms that contain it, and their `others`."""

    @abstractmethod
    def update(self, field: Field, counts: Floats, climbing: bool = False) -> None:
        """Redraw all states, and any parameters of theirs. `counts` is overwritten.

        `climbing` is set while the pilot searches for the mode, when moves need not be reversible.
        """

    def copy_for_chain(self, rng: np.random.Generator) -> Self:
        """Give a copy for one chain, with its own generator."""
        duplicate = copy.copy(self)
        vars(duplicate).update(
            {name: value.copy() for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        )
        duplicate.rng = rng
        return duplicate


EMISSION = ("background", "enriched", "background_size", "enriched_size")
"""A mark's emission parameters: the means and sizes of its negative binomials, when absent and when present."""
EMISSION_MEAN = np.array([0.0, 2.0, 1.5, 1.5])
"""The prior means of their logarithms, which are normal."""
EMISSION_SD = np.array([3.0, 3.0, 1.5, 1.5])
"""The prior SDs, which allow means from far below one read to thousands."""
BARRIER = 4
"""The prior is multiplied by (s / (s + 1)) to this power for both `separations` s, which keeps the two states apart."""
_STEP_SIZES = (1.0, 1.0, 0.8, 0.5)
"""The step sizes, one of which is chosen at random for each proposal. At 1 it is an independent draw."""
_MAX_LOG_PARAMETER = 25.0
"""Log parameters beyond this would overflow, and are rejected."""
_MAX_PILOT_STEP = 0.5
"""The longest step in any log parameter, while the pilot looks for the mode."""
_STARTS = ((0.05, 0.5), (0.3, 0.5), (0.7, 0.1), (0.95, 0.01))
"""Starts for a mark's multimodal mixture: the fraction of sites with the mark, and background over mean count."""


def is_identifiable(emission: Floats) -> bool:
    """Say whether more reads always favour presence. Otherwise "present" could come to mean "overdispersed"."""
    return max(map(abs, emission.tolist())) < _MAX_LOG_PARAMETER and min(separations(emission)) > 0


def log_prior(emission: Floats, gradient: Floats, information: Floats) -> float:
    """Give the log prior density of one mark's emission, and add its derivatives to `gradient` and `information`."""
    return add_prior(emission, EMISSION_MEAN, EMISSION_SD, BARRIER, gradient, information)


class _EmissionProposal(NewtonProposal):
    """A mark's log posterior at some parameters, and a normal approximation to it from there.

    The parameters are the four of `emission` and then `theta`, the coefficients of the terms that contain the mark.
    `field` supplies the rest of the log posterior (the normalising constant, the prior and the other terms), with its
    gradient and negative Hessian. `probabilities` is each cell's posterior probability that the mark is present.
    """

    def __init__(
        self,
        observed: Observed,
        mark: int,
        cells: Ints,
        others: Ints,
        emission: Floats,
        theta: Floats,
        field: LocalDensity,
    ) -> None:
        table = count_table(observed.values[mark], observed.exposures[mark], emission)
        log_density, self.probabilities, gradient, information = score_cells(cells, table, others, theta)
        log_density += log_prior(emission, gradient, information) + field[0]
        gradient[4:] += field[1]
        information[4:, 4:] += field[2]
        super().__init__(log_density, gradient, information)


def fit_single_mark(observed: Observed, mark: int) -> tuple[Floats, float]:
    """Fit one mark's two-component mixture by itself. Give the modal emission and log odds of presence."""
    sizes, values = np.bincount(observed.codes[mark]), observed.values[mark]
    known = np.flatnonzero(values != MISSING)
    if observed.binary:
        present = np.bitwise_count(observed.fixed >> mark & 1).sum() + sizes[values == 1].sum()
        return np.zeros(4), math.log(present / (observed.fixed.size + sizes[known].sum() - present))
    # With no other marks, there is one cell for each code.
    cells = np.column_stack([0 * known, known, sizes[known], 0 * known])
    n = sizes[known].sum()
    mean = (sizes * values)[known].sum() / (sizes * observed.exposures[mark])[known].sum()

    def log_posterior(x: Floats) -> tuple[float, Floats]:
        """Give the log posterior and the Newton step at x, which is the emission parameters and then the log odds."""
        frequency, prior = 1 / (1 + np.exp(-x[4:])), INTERCEPT_SD**-2
        # A field of one mark has Z = 1 + exp(log odds).
        value = -n * np.logaddexp(0, x[4]) - prior * x[4] ** 2 / 2
        field = value, -n * frequency - prior * x[4:], n * frequency * (1 - frequency) + prior
        point = _EmissionProposal(observed, mark, cells, np.zeros(1, np.int64), x[:4], x[4:], field)
        return point.log_density, point.newton

    def find_mode(frequency: float, background_ratio: float) -> tuple[float, list[float]]:
        """Climb from one start by Newton steps, which shrink until they gain. Give the log posterior and the mode."""
        # The enriched mean is set so that the mixture has the observed mean. Both sizes start at 4.
        x = np.log(
            [
                mean * background_ratio,
                mean * (1 - background_ratio * (1 - frequency)) / frequency,
                4,
                4,
                frequency / (1 - frequency),
            ]
        )
        log_density, step = log_posterior(x)
        for _ in range(200):
            step = step / max(1, np.abs(step).max())
            if np.abs(step).max() < 1e-4:
                break
            candidate = log_posterior(x + step) if is_identifiable((x + step)[:4]) else None
            if candidate and candidate[0] > log_density:
                x = x + step
                log_density, step = candidate
            else:
                step = step / 3
        return log_density, x.tolist()

    best = max(find_mode(*start) for start in _STARTS)[1]
    return np.array(best[:4]), best[4]


def single_mark_presence(marks: Marks) -> Iterator[Floats]:
    """Yield each mark's probability of presence at each site by its own mixture, or `MISSING` with no count."""
    for mark, row in enumerate(marks.values):
        observed = observe(marks.keep([mark]), sort=False)
        emission, log_odds = fit_single_mark(observed, 0)
        off, on = count_table(observed.values[0], observed.exposures[0], emission)[:, :, 0].T
        yield np.where(row == MISSING, MISSING, expit(on + log_odds - off)[observed.codes[0]])


def binarised(marks: Marks) -> Marks:
    """Call each mark present where its own mixture makes that the more probable state."""
    calls = [
        np.where(probability == MISSING, MISSING, probability > 0.5).astype(np.int8)
        for probability in single_mark_presence(marks)
    ]
    return Marks(marks.source, marks.names, np.array(calls), binary=True, dropped=marks.dropped)


class CountStates(LatentStates):
    """The presence states behind read counts, and each mark's emission parameters."""

    STATE = ("states", "emission")

    def __init__(self, observed: Observed, states: Ints, emission: Floats, rng: np.random.Generator) -> None:
        self.observed = observed
        self.states = states.copy()
        self.emission = emission.copy()
        self.rng = rng
        self._slots = np.full(2 << states.size.bit_length(), -1, np.int32)
        self._cell_of = np.empty(states.size, np.int32)
        """This and `_slots`, a hash table, are work arrays for `group_sites`. It holds each site's cell."""

    def sites(self) -> Ints:
        return self.states

    def count(self, members: Ints) -> Floats:
        return count(self.states, len(self.emission), members)

    def _cells(self, mark: int, others: Ints) -> Ints:
        """Group the sites by the mark's observation and its neighbours' states."""
        neighbours = int(np.bitwise_or.reduce(others))
        return group_sites(self.states, neighbours, self.observed.codes[mark], self._slots, self._cell_of)

    def draw(self, mark: int, others: Ints, theta: Floats) -> None:
        """Redraw one mark's states from each cell's posterior probability of presence."""
        cells = self._cells(mark, others)
        table = count_table(self.observed.values[mark], self.observed.exposures[mark], self.emission[mark])
        probabilities = score_cells(cells, table, others, theta)[1]
        redraw(new_key(self.rng), self.states, mark, self._cell_of, cells, probabilities, others)

    def update(self, field: Field, counts: Floats, climbing: bool = False) -> None:
        """For each mark, move its parameters with its states summed out, and then draw the states given them."""
        for mark in range(len(self.emission)):
            block, others = field.containing(mark)
            cells = self._cells(mark, others)
            # The cells' likelihood accounts for the terms that contain this mark, so the field must not count them too.
            counts[block] = 0
            probabilities = self._move(mark, cells, block, others, field, counts, climbing)
            counts[block] = redraw(new_key(self.rng), self.states, mark, self._cell_of, cells, probabilities, others)

    def _move(
        self, mark: int, cells: Ints, block: Ints, others: Ints, field: Field, counts: Floats, climbing: bool
    ) -> Floats:
        """Make a Metropolis-Hastings move from a Newton step. Give each cell's probability of presence.

        The emission parameters move together with theta, along the `directions` in which the terms outside `block`
        compensate for those inside. While `climbing`, the step is shortened, and the ratio omits the proposal
        densities.
        """
        directions, log_posterior = field.along(block, counts)

        def point(emission: Floats, theta: Floats) -> _EmissionProposal:
            return _EmissionProposal(self.observed, mark, cells, others, emission, theta[block], log_posterior(theta))

        current = point(self.emission[mark], field.theta)
        step_size = _STEP_SIZES[self.rng.integers(len(_STEP_SIZES))]
        change = current.propose(step_size, self.rng)
        if climbing:
            change /= max(1, np.abs(change).max() / _MAX_PILOT_STEP) * 2 ** self.rng.integers(3)
        emission = self.emission[mark] + change[:4]
        theta = field.moved(change[4:] @ directions)
        if not (is_identifiable(emission) and np.abs(change).max() < _MAX_LOG_PARAMETER):
            return current.probabilities
        proposed = point(emission, theta)
        log_ratio = (
            proposed.log_density - current.log_density if climbing else current.log_ratio(proposed, change, step_size)
        )
        if not log_ratio > -self.rng.standard_exponential():
            return current.probabilities
        self.emission[mark], field.theta = emission, theta
        return proposed.probabilities


def _merged(rows: Ints) -> Ints:
    """Merge the columns of `rows` that have the same states and the same missing marks, adding up their sites."""
    rows = rows[:, np.lexsort(rows[:2])]
    firsts = np.flatnonzero(np.diff(rows[:2], prepend=~rows[:2, :1]).any(axis=0))
    return np.vstack([rows[:2, firsts], np.add.reduceat(rows[2], firsts)])


class MissingCalls(LatentStates):
    """The imputed states of missing presence calls.

    Sites that agree are counted together, so the cost is by pattern.
    """

    STATE = ("rows",)

    def __init__(self, observed: Observed, rng: np.random.Generator) -> None:
        calls = np.array([values[codes] for values, codes in zip(observed.values, observed.codes, strict=True)])
        self.n_marks, self.rng = len(calls), rng
        self.rows = _merged(np.array([pack(calls == 1), pack(calls == MISSING), np.ones(calls.shape[1], np.int64)]))
        """Three rows, with a column for each pattern: its states, the bits of its missing calls, and its sites."""

    def sites(self) -> Ints:
        return np.repeat(self.rows[0], self.rows[2])

    def count(self, members: Ints) -> Floats:
        """Count the sites at which each term holds, in one pass for each binary digit of the patterns' sizes."""
        states, _, sizes = self.rows
        digits = 1 << np.arange(int(sizes.max(initial=0)).bit_length())
        parts = (digit * count(states[sizes & digit > 0], self.n_marks, members) for digit in digits)
        return sum(parts, np.zeros(len(members)))

    def draw(self, mark: int, others: Ints, theta: Floats) -> None:
        """Redraw one mark's missing calls from their full conditional distribution.

        `theta` holds the coefficients of the terms that contain the mark, and `others` holds, as bit masks, the other
        marks of each term. The log odds of presence is the sum over terms whose other marks are all present.
        """
        bit = np.int64(1) << mark
        missing = self.rows[1] & bit != 0
        if not missing.any():
            return
        # Clear the mark's bit and pool the patterns. Then split each one's sites binomially into absent and present.
        states, missing_bits, sizes = _merged(self.rows[:, missing] & np.array([[~bit], [-1], [-1]]))
        present = self.rng.binomial(sizes, expit((states[:, None] & others == others) @ theta))
        rows = np.hstack(
            [self.rows[:, ~missing], [states, missing_bits, sizes - present], [states | bit, missing_bits, present]]
        )
        self.rows = rows[:, rows[2] > 0]

    def update(self, field: Field, counts: Floats, climbing: bool = False) -> None:
        """Redraw each mark's missing calls in turn. Presence calls have no parameters of their own."""
        for mark in range(self.n_marks if self.rows.size else 0):
            block, others = field.containing(mark)
            self.draw(mark, others, field.theta[block])
