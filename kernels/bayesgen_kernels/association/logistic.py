"""Logistic regression of a trait on one variant and the covariates, by maximum likelihood or Firth's penalty.

The model is logit(p) = offset + X b, where X has k columns: the covariates, and last the variant. The offset is the log
odds of the fit without the variant, so the coefficients b are departures from that fit. Newton's step is I⁻¹ U, with
the score U = X'(y - p), the information I = X'WX, and weights W = p (1 - p). Firth's penalty adds log|I| / 2 to the
log-likelihood.

Samples come in *chunks* that fill eight SIMD registers in single precision, and each chunk holds its part of every
column. `load` and `store` move one register at a flat index, and `origin` is a chunk's flat index in `columns`.
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from bayesgen_kernels import elementary
from bayesgen_kernels.arrays import Floats, Singles, aligned_zeros
from bayesgen_kernels.association.triangles import backward, factorise, forward
from bayesgen_kernels.jit import jit_borrowing, jit_inline
from bayesgen_kernels.simd import VECTOR_BYTES, Vector, load, splat, store

NEVER, WHERE_NEEDED, ALWAYS = 0, 1, 2
"""When Firth's penalty is used."""
FAILED, WALD, FIRTH, COLLINEAR = 0, 1, 2, 3
"""The kind of test that a variant got, or why it got none."""

_LANES = VECTOR_BYTES // 4
_CHUNK = 8 * _LANES
_ROUGH_STEPS = 2
"""The first Newton steps reuse the null model's information for the covariates, which is much cheaper."""
_MAX_STEPS = 30
_MAX_FIRTH_STEPS = 200
_MAX_STEP = 2.0
"""A step is cut to this change in log odds between no copy and the most copies, so that it cannot overshoot."""
_CONVERGED = 4e-5
"""A step that changes those log odds by less than this is within the rounding of single precision."""
_SEPARATED = 11.0
"""Log odds beyond this, a ratio of 60,000, mean that the variant separates cases from controls."""
_ROUNDING = 2e-5
"""A Cholesky pivot below this share of its diagonal element is rounding error, and its column is collinear."""
_OUTCOME, _OFFSET, _PRESENT, _CALLED = range(4)
_LOG_ODDS, _WEIGHT, _RESIDUAL, _LEVERAGE = range(4)
# Not plain literals, for each of which numba would compile a function again.
_EVERY_ROW, _YES, _NO = np.int64(0), np.bool_(True), np.bool_(False)

Eight = tuple[Vector, ...]


class Work(NamedTuple):
    """One thread's copy of the data, and its working memory."""

    columns: Singles
    """The covariates and the variant, as chunks by columns by samples."""
    samples: Singles
    """Each sample's outcome and offset, whether it is used at all, and whether it is used for this variant."""
    chunk: Singles
    """The log odds, weight, residual and leverage of each sample of the current chunk."""
    lanes: Singles
    """Unsummed registers of the information, and in a last row of the score."""
    sums: Floats
    """The information matrix, and in a last row the score."""
    start: Floats
    """The covariates' information without the variant."""
    lower: Floats
    """The information's Cholesky factor, with the reciprocals of its pivots on the diagonal."""
    inverse: Floats
    """Its row k is a column of the inverse of `lower`."""
    vectors: Floats
    """The coefficients, a step, and the floors of the pivots."""


def make_work(y: Floats, log_odds: Floats, covariates: Floats, present: Floats) -> Work:
    """Lay out the outcome, the null model's log odds and the covariates in chunks, with one thread's memory."""
    n, k = len(y), covariates.shape[1] + 1
    n_chunks = -(-n // _CHUNK)
    columns, samples = aligned_zeros((n_chunks, k, _CHUNK)), aligned_zeros((4, n_chunks * _CHUNK))
    columns[:, :-1] = np.pad(covariates, ((0, -n % _CHUNK), (0, 0))).reshape(n_chunks, _CHUNK, -1).swapaxes(1, 2)
    samples[:_CALLED, :n] = y, log_odds, present
    # The weight p (1 - p) equals 1 / (2 + 2 cosh(log odds)).
    start = covariates.T @ (covariates * (present / (2 + 2 * np.cosh(log_odds)))[:, None])
    registers = aligned_zeros((4, _CHUNK)), aligned_zeros((k + 1, k, _LANES))
    lower, inverse = np.zeros((2, k, k))
    return Work(columns, samples, *registers, np.zeros((k + 1, k)), start, lower, inverse, np.zeros((3, k)))


@jit_inline
def _load(array: Singles, at: int) -> Eight:
    """Load eight consecutive SIMD vectors, starting at element `at`."""
    a, b, c, d = load(array, at), load(array, at + _LANES), load(array, at + 2 * _LANES), load(array, at + 3 * _LANES)
    at += 4 * _LANES
    e, f, g, h = load(array, at), load(array, at + _LANES), load(array, at + 2 * _LANES), load(array, at + 3 * _LANES)
    return a, b, c, d, e, f, g, h


@jit_inline
def _times(x: Eight, y: Eight) -> Eight:
    """Multiply two sets of eight SIMD vectors, element by element."""
    return x[0] * y[0], x[1] * y[1], x[2] * y[2], x[3] * y[3], x[4] * y[4], x[5] * y[5], x[6] * y[6], x[7] * y[7]


@jit_inline
def _add_scaled(total: Eight, x: Eight, factor: float) -> Eight:
    """Return `total` + `factor` * `x`, for sets of eight SIMD vectors."""
    (a, b, c, d, e, f, g, h), by = total, splat(factor, float32)
    a, b, c, d = a + x[0] * by, b + x[1] * by, c + x[2] * by, d + x[3] * by
    return a, b, c, d, e + x[4] * by, f + x[5] * by, g + x[6] * by, h + x[7] * by


@jit_inline
def _add_products(work: Work, row: int, count: int, factors: Eight, origin: int) -> None:
    """Add to a row of `lanes` the products of `factors` with the first `count` columns."""
    for b in range(count):
        p, at = _times(factors, _load(work.columns, origin + b * _CHUNK)), (row * len(work.lower) + b) * _LANES
        store(work.lanes, at, load(work.lanes, at) + ((p[0] + p[1] + p[2] + p[3]) + (p[4] + p[5] + p[6] + p[7])))


@jit_inline
def _find_leverages(work: Work, origin: int) -> None:
    """Set each sample's x' I⁻¹ x, which times its weight is its leverage. It is |L⁻¹ x|², where I = L L'."""
    zero = splat(0, float32)
    for at in range(0, _CHUNK, _LANES):
        store(work.chunk, _LEVERAGE * _CHUNK + at, zero)
    for a in range(len(work.lower)):
        whitened = zero, zero, zero, zero, zero, zero, zero, zero
        for b in range(a + 1):
            whitened = _add_scaled(whitened, _load(work.columns, origin + b * _CHUNK), work.inverse[b, a])
        at = _LEVERAGE * _CHUNK
        for part in whitened:
            store(work.chunk, at, load(work.chunk, at) + part * part)
            at += _LANES


@jit_borrowing
def _sweep(work: Work, first_row: int | np.int64, penalised: np.bool_, with_likelihood: np.bool_) -> float:
    """Fill `sums` with the score and the information at the current coefficients, and factorise that into `lower`.

    The information's rows before `first_row` are copied from the null model's. With `with_likelihood`, the result is
    the log-likelihood. If `penalised`, each sample counts 1 + h times for its leverage h, and h of them as half a case,
    which is Firth's (1993) penalty.
    """
    columns, samples, chunk, lanes, sums = work.columns, work.samples, work.chunk, work.lanes, work.sums
    k, one, log_likelihood = columns.shape[1], float32(1), 0.0
    lanes[:], chunk[_LEVERAGE] = 0, 0
    for index in range(len(columns)):
        origin, first = index * k * _CHUNK, index * _CHUNK
        log_odds = _load(samples, _OFFSET * samples.shape[1] + first)
        for b in range(k):
            log_odds = _add_scaled(log_odds, _load(columns, origin + b * _CHUNK), work.vectors[0, b])
        at = 0
        for part in log_odds:
            store(chunk, at, part)
            at += _LANES
        if penalised:
            _find_leverages(work, origin)
        y, called = samples[_OUTCOME, first:], samples[_CALLED, first:]
        flat = chunk[_LOG_ODDS]  # The later rows follow it.
        for i in range(_CHUNK):
            # This form cannot overflow. The probabilities of the two outcomes are `large` and `small * large`.
            small = elementary.exp(-abs(flat[i]))
            large = one / (one + small)
            probability, weight = large if flat[i] > 0 else small * large, small * large * large * called[i]
            leverage = flat[_LEVERAGE * _CHUNK + i] * weight
            flat[_WEIGHT * _CHUNK + i] = weight + weight * leverage
            flat[_RESIDUAL * _CHUNK + i] = (y[i] - probability) * called[i] + leverage * (float32(0.5) - probability)
        if with_likelihood:
            for i in range(_CHUNK):
                wrong_log_odds = flat[i] * (one - y[i] - y[i])
                loss = max(wrong_log_odds, float32(0)) + elementary.log(one + elementary.exp(-abs(wrong_log_odds)))
                log_likelihood -= loss * called[i]
        _add_products(work, k, k, _load(chunk, _RESIDUAL * _CHUNK), origin)
        for a in range(first_row, k):
            weighted = _times(_load(chunk, _WEIGHT * _CHUNK), _load(columns, origin + a * _CHUNK))
            _add_products(work, a, a + 1, weighted, origin)
    for a in range(k + 1):
        for b in range(min(a + 1, k)):
            total = work.start[a, b] if a < first_row else 0.0
            for lane in range(_LANES):
                total += lanes[a, b, lane]
            sums[a, b] = total
    for a in range(k):
        work.vectors[2, a] = _ROUNDING * (sums[a, a] if a == k - 1 else max(sums[a, a], work.start[a, a]))
    factorise(sums, k, work.vectors[2], work.lower)
    return log_likelihood


@jit_borrowing
def _step(work: Work, free: int, max_count: float) -> float:
    """Take a Newton step in the first `free` coefficients. Give its size in log odds, before it was shortened.

    `max_count` is the variant's largest allele count, which turns its coefficient into a change in log odds.
    """
    coefficients, step, k = work.vectors[0], work.vectors[1], len(work.lower)
    for a in range(k):
        step[a] = work.sums[k, a] if a < free else 0.0
    forward(work.lower, free, step)
    backward(work.lower, free, step)
    # The covariates have unit variance and are uncorrelated.
    squares = 0.0
    for a in range(k - 1):
        squares += np.square(step[a])
    size = max(abs(step[k - 1]) * max_count, np.sqrt(squares))
    for a in range(free):
        coefficients[a] += step[a] * min(1.0, _MAX_STEP / size)
    return size


@jit_borrowing
def _maximise(work: Work, max_count: float) -> bool:
    """Maximise the likelihood, and tell whether the estimate converged and is finite."""
    k = len(work.lower)
    for steps in range(_MAX_STEPS):
        rough = steps < _ROUGH_STEPS
        _sweep(work, (k - 1) * rough, _NO, _NO)
        if work.lower[k - 1, k - 1] == 0 and not rough:
            return False
        if _step(work, k, max_count) < _CONVERGED and not rough:
            return True
        if not abs(work.vectors[0, k - 1]) * max_count < _SEPARATED:
            return False
    return False


@jit_borrowing
def _maximise_penalised(work: Work, free: int, max_count: float) -> float:
    """Give the maximum of Firth's penalised log-likelihood over the first `free` coefficients, or NaN."""
    k = len(work.lower)
    for _ in range(_MAX_FIRTH_STEPS):
        log_likelihood = _sweep(work, _EVERY_ROW, _NO, _YES)
        work.inverse[:] = 0
        for a in range(k):
            # Add the penalty log|I| / 2, from the inverse pivots, and invert the factor for the leverages.
            log_likelihood -= np.log(work.lower[a, a]) if work.lower[a, a] > 0 else 0.0
            work.inverse[a, a] = 1
            forward(work.lower, k, work.inverse[a])
        _sweep(work, _EVERY_ROW, _YES, _NO)
        if _step(work, free, max_count) < _CONVERGED:
            return log_likelihood
    return np.nan


@jit_borrowing
def _load_variant(work: Work, counts: Singles) -> tuple[float, bool]:
    """Copy a variant into the last column.

    Give its largest count, and whether cases and controls both have carriers.
    """
    columns, samples, k = work.columns, work.samples, len(work.lower)
    in_cases = in_controls = float32(0)
    largest_bits = np.int32(0)
    for index in range(len(columns)):
        first = index * _CHUNK
        given, column, y = counts[first:], columns[index, k - 1], samples[_OUTCOME, first:]
        present, called = samples[_PRESENT, first:], samples[_CALLED, first:]
        for i in range(min(_CHUNK, given.size)):
            # Only NaN, a missing call, differs from itself.
            called[i] = present[i] if given[i] == given[i] else float32(0)
            copies = abs(given[i]) if called[i] > 0 else float32(0)
            column[i] = copies
            in_cases += copies * y[i]
            in_controls += copies * (float32(1) - y[i])
            # Floats that are not negative have the same order as their bits do, read as integers.
            largest_bits = max(largest_bits, float32(copies).view(np.int32))
    return float(np.int32(largest_bits).view(float32)), bool(in_cases > 0 and in_controls > 0)


@jit_borrowing
def fit_variants(work: Work, counts: Singles, firth: int, out: Floats) -> None:
    """Fit each variant, and set its row of `out` to beta, se, z and the kind of test.

    `counts` is variants by samples, and holds copies of the rarer allele, of either sign, or NaN.

    A Wald test's z is beta / se. With Firth's penalty, z is the signed root of the penalised likelihood-ratio
    statistic. In both, se is the inverse of the information's last Cholesky pivot. `firth` says when the penalty is
    used.
    """
    k, coefficients = len(work.lower), work.vectors[0]
    for j in range(len(counts)):
        max_count, in_both_classes = _load_variant(work, counts[j])
        coefficients[:], out[j], out[j, 3] = 0, np.nan, FAILED
        if firth != ALWAYS and in_both_classes and _maximise(work, max_count):
            out[j, 0], out[j, 1], out[j, 3] = coefficients[k - 1], work.lower[k - 1, k - 1], WALD
            out[j, 2] = out[j, 0] / out[j, 1]
            continue
        coefficients[:] = 0
        _sweep(work, _EVERY_ROW, _NO, _NO)
        if work.lower[k - 1, k - 1] == 0:
            out[j, 3] = COLLINEAR
        elif firth != NEVER:
            without = _maximise_penalised(work, k - 1, max_count)
            gain = _maximise_penalised(work, k, max_count) - without
            _sweep(work, _EVERY_ROW, _NO, _NO)  # The standard error is from the plain information.
            if gain == gain and work.lower[k - 1, k - 1] > 0:
                out[j, 0], out[j, 1], out[j, 3] = coefficients[k - 1], work.lower[k - 1, k - 1], FIRTH
                out[j, 2] = np.copysign(np.sqrt(2 * max(gain, 0.0)), out[j, 0])
