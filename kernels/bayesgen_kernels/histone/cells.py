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
    cells = np.empty((states.size, 4), np.int64)
    count = 0
    slot_mask = uint64(slots.size - 1)
    for site in range(states.size):
        pattern, code = states[site] & neighbours, codes[site]
        # The odd multipliers only scatter the bits. A collision moves on by an odd stride, which reaches every slot.
        hashed = uint64(pattern) * uint64(0x9E3779B97F4A7C15)
        hashed = (hashed ^ (hashed >> uint64(32))) * uint64(0xBF58476D1CE4E5B9)
        slot = ((hashed >> uint64(32)) + uint64(code)) & slot_mask
        cell = slots[slot]
        while cell >= 0 and (cells[uint64(cell), 0] != pattern or cells[uint64(cell), 1] != code):
            slot = (slot + uint64(7919)) & slot_mask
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
    digamma = trigamma = 0.0
    while x < 8:
        digamma, trigamma, x = digamma - 1 / x, trigamma + 1 / (x * x), x + 1
    r = 1 / (x * x)
    digamma += math.log(x) - 0.5 / x - r * (1 / 12 - r * (1 / 120 - r / 252))
    return digamma, trigamma + r / 2 + (1 + r * (1 / 6 - r * (1 / 30 - r / 42))) / x


@jit
def count_table(counts: Floats, exposures: Floats, emission: Floats) -> Floats:
    """Tabulate the negative binomial log-likelihood and its derivatives, as codes by 2 states by 6 values.

    The values are the log mass without its constant term -log(count!), its derivatives in log mean and log size, and
    its second derivatives (mean, both, size). `emission` is the two log means and the two log sizes, and each code's
    exposure multiplies the mean. A negative count is missing.
    """
    table = np.zeros((counts.size, 2, 6))
    for state in range(2):
        state_mean, size = math.exp(emission[state]), math.exp(emission[2 + state])
        lgamma_size = math.lgamma(size)
        digamma, trigamma = _digamma_trigamma(size)
        previous_count = log_rising_factorial = count_digamma = count_trigamma = -1.0
        for code in range(counts.size):
            count = counts[code]
            mean = state_mean * exposures[code]
            row = table[code, state]
            if count < 0:
                continue
            if count != previous_count:
                previous_count = count
                log_rising_factorial = math.lgamma(count + size) - lgamma_size
                count_digamma, count_trigamma = _digamma_trigamma(count + size)
            p, log_1_minus_p = mean / (mean + size), -math.log1p(mean / size)
            row[0] = log_rising_factorial + size * log_1_minus_p - count * math.log1p(size / mean)
            row[1] = (count - mean) * (1 - p)
            row[2] = size * (count_digamma - digamma + log_1_minus_p) - row[1]
            row[3] = -(count + size) * p * (1 - p)
            row[4] = row[1] * p
            row[5] = row[2] + size * (size * (count_trigamma - trigamma) + p) + row[1] * (1 - p)
    return table


@jit_reordered
def score_cells(cells: Ints, table: Floats, others: Ints, theta: Floats) -> tuple[float, Floats, Floats, Floats]:
    """Sum one mark's states out of the likelihood.

    `theta` holds the coefficients of the terms that contain the mark, and `others` their other marks. This returns the
    log-likelihood without the field's normalising constant; each cell's probability that the mark is present; and the
    gradient and negative Hessian, in the four emission parameters and then theta.

    A row of `cells` is as `group_sites` gives it, and `table` is from `count_table`. A site adds log(f0 + f1 exp(log
    odds)), where f0 and f1 are its count's likelihoods with the mark absent and present. `contrast` is the score if
    present less the score if absent, at the parameters that `nonzero` lists.
    """
    size = 4 + theta.size
    total, probabilities = 0.0, np.empty(cells.shape[0])
    gradient, information = np.zeros(size), np.zeros((size, size))
    contrast, nonzero = np.ones(size), np.arange(size + 1)
    for cell in range(cells.shape[0]):
        pattern, code, weight = cells[cell, 0], cells[cell, 1], cells[cell, 2]
        log_odds, n_nonzero = 0.0, 4
        for term in range(theta.size):
            holds = (pattern & others[term]) == others[term]
            log_odds += theta[term] * holds
            nonzero[n_nonzero] = 4 + term
            n_nonzero += holds
        off, on = table[code, 0, 0], table[code, 1, 0] + log_odds
        smaller_odds = math.exp(-abs(on - off))
        total += weight * (max(off, on) + math.log(1 + smaller_odds))
        probabilities[cell] = probability = (1.0 if on > off else smaller_odds) / (1 + smaller_odds)
        for state in range(2):
            expected_sites = weight * (probability if state else 1 - probability)
            for kind in range(2):
                contrast[2 * kind + state] = (2 * state - 1) * table[code, state, 1 + kind]
                gradient[2 * kind + state] += expected_sites * table[code, state, 1 + kind]
            information[state, state] -= expected_sites * table[code, state, 3]
            information[2 + state, state] -= expected_sites * table[code, state, 4]
            information[2 + state, 2 + state] -= expected_sites * table[code, state, 5]
        for i in range(4, n_nonzero):
            gradient[uint64(nonzero[i])] += weight * probability
        # Subtract the information that is missing because the state is unobserved (Louis's identity).
        for i in range(n_nonzero):
            row = uint64(nonzero[i])
            missing_information = weight * probability * (1 - probability) * contrast[i]
            for j in range(i + 1):
                information[row, uint64(nonzero[j])] -= missing_information * contrast[j]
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
