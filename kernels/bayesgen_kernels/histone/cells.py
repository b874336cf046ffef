"""One histone mark's likelihood, with its own states summed out.

The marks at a site follow a binary Markov random field, and `states` holds them as the bits of one integer for each
site. A *term* is a set of marks with a coefficient theta. The log odds that a mark is present is the sum of theta over
its terms whose other marks are all present, and those other marks are its *neighbours*. Sets of marks, such as
`neighbours` and `others`, are bit masks too.

Sites with the same observation (a *code*) and the same states of the mark's neighbours make one *cell*.
"""

import math

import numpy as np
from numpy import uint64

from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.jit import jit, jit_reordered
from bayesgen_kernels.variates import uniform


@jit
def group_sites(states: Ints, neighbours: int, codes: np.ndarray, slots: np.ndarray, cell_of: np.ndarray) -> Ints:
    """Group the sites into cells, and write each site's cell to `cell_of`.

    A row of the result is a cell's neighbour states, code, number of sites and hash slot. `slots` is a hash table, a
    power of 2 long, which is left all -1.
    """
    cells, count, last = np.empty((states.size, 4), np.int64), 0, uint64(slots.size - 1)
    for site in range(states.size):
        pattern, code = states[site] & neighbours, codes[site]
        mixed = uint64(pattern) * uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> uint64(32))) * uint64(0xBF58476D1CE4E5B9)
        slot = ((mixed >> uint64(32)) + uint64(code)) & last
        cell = slots[slot]
        while cell >= 0 and (cells[uint64(cell), 0] != pattern or cells[uint64(cell), 1] != code):
            slot = (slot + uint64(7919)) & last
            cell = slots[slot]
        if cell < 0:
            cell = slots[slot] = count
            cells[cell, 0], cells[cell, 1], cells[cell, 2], cells[cell, 3] = pattern, code, 0, slot
            count += 1
        cells[uint64(cell), 2] += 1
        cell_of[site] = cell
    for cell in range(count):
        slots[cells[cell, 3]] = -1
    return cells[:count]


@jit
def _digamma_trigamma(x: float) -> tuple[float, float]:
    """Compute the digamma and trigamma functions, by recurrence and their asymptotic series."""
    first = second = 0.0
    while x < 8:
        first, second, x = first - 1 / x, second + 1 / (x * x), x + 1
    r = 1 / (x * x)
    first += math.log(x) - 0.5 / x - r * (1 / 12 - r * (1 / 120 - r / 252))
    return first, second + r / 2 + (1 + r * (1 / 6 - r * (1 / 30 - r / 42))) / x


@jit
def count_table(counts: Floats, exposures: Floats, emission: Floats) -> Floats:
    """Tabulate the negative binomial log-likelihood and its derivatives, as codes by 2 states by 6 values.

    The values are the log mass without its constant term -log(count!), its derivatives in log mean and log size, and
    its second derivatives (mean, both, size). `emission` is the two log means and the two log sizes, and each code's
    exposure multiplies the mean. A negative count is missing.
    """
    table = np.zeros((counts.size, 2, 6))
    for state in range(2):
        level, size = math.exp(emission[state]), math.exp(emission[2 + state])
        base, (digamma, trigamma) = math.lgamma(size), _digamma_trigamma(size)
        last = rising = first = second = -1.0
        for code in range(counts.size):
            count, mean, row = counts[code], level * exposures[code], table[code, state]
            if count < 0:
                continue
            if count != last:
                last, rising, (first, second) = count, math.lgamma(count + size) - base, _digamma_trigamma(count + size)
            share, log_rest = mean / (mean + size), -math.log1p(mean / size)
            row[0] = rising + size * log_rest - count * math.log1p(size / mean)
            row[1] = (count - mean) * (1 - share)
            row[2] = size * (first - digamma + log_rest) - row[1]
            row[3] = -(count + size) * share * (1 - share)
            row[4] = row[1] * share
            row[5] = row[2] + size * (size * (second - trigamma) + share) + row[1] * (1 - share)
    return table


@jit_reordered
def score_cells(cells: Ints, table: Floats, others: Ints, theta: Floats) -> tuple[float, Floats, Floats, Floats]:
    """Sum one mark's states out of the likelihood.

    `theta` holds the coefficients of the terms that contain the mark, and `others` their other marks. This returns the
    log-likelihood without the field's normalising constant; each cell's probability that the mark is present; and the
    gradient and negative Hessian, in the four emission parameters and then theta.
    """
    size = 4 + theta.size
    total, probabilities = 0.0, np.empty(cells.shape[0])
    gradient, information = np.zeros(size), np.zeros((size, size))
    contrast, place = np.ones(size), np.arange(size + 1)
    for cell in range(cells.shape[0]):
        pattern, code, weight = cells[cell, 0], cells[cell, 1], cells[cell, 2]
        log_odds, used = 0.0, 4
        for term in range(theta.size):
            holds = (pattern & others[term]) == others[term]
            log_odds += theta[term] * holds
            place[used] = 4 + term
            used += holds
        off, on = table[code, 0, 0], table[code, 1, 0] + log_odds
        lesser = math.exp(-abs(on - off))
        total += weight * (max(off, on) + math.log(1 + lesser))
        probabilities[cell] = probability = (1.0 if on > off else lesser) / (1 + lesser)
        for state in range(2):
            share = weight * (probability if state else 1 - probability)
            for kind in range(2):
                contrast[2 * kind + state] = (2 * state - 1) * table[code, state, 1 + kind]
                gradient[2 * kind + state] += share * table[code, state, 1 + kind]
            information[state, state] -= share * table[code, state, 3]
            information[2 + state, state] -= share * table[code, state, 4]
            information[2 + state, 2 + state] -= share * table[code, state, 5]
        for i in range(4, used):
            gradient[uint64(place[i])] += weight * probability
        # What is lost by not seeing the state (Louis's identity).
        for i in range(used):
            row, missing_information = uint64(place[i]), weight * probability * (1 - probability) * contrast[i]
            for j in range(i + 1):
                information[row, uint64(place[j])] -= missing_information * contrast[j]
    for i in range(size):
        for j in range(i):
            information[j, i] = information[i, j]
    return total, probabilities, gradient, information


@jit
def redraw(
    key: int, states: Ints, mark: int, cell_of: np.ndarray, cells: Ints, probabilities: Floats, others: Ints
) -> Floats:
    """Draw the mark's state at every site from its cell's probability, changing `states` in place.

    `key` seeds the random numbers. This returns, for each term that contains the mark, the number of sites at which all
    of the term's marks are now present.
    """
    bit, n_present = 1 << mark, np.zeros(probabilities.size, np.int64)
    drawn = np.empty(states.size, np.float32)
    for site in range(states.size):
        drawn[site] = uniform(key, site)
    for site in range(states.size):
        site_cell = uint64(cell_of[site])
        on = np.int64(drawn[site] <= probabilities[site_cell])
        states[site] = (states[site] & ~bit) | (on << mark)
        n_present[site_cell] += on
    counts = np.zeros(others.size)
    for cell in range(n_present.size):
        for term in range(others.size):
            counts[term] += n_present[cell] * ((cells[cell, 0] & others[term]) == others[term])
    return counts
