"""The logistic likelihood, as a normal one near its mode and an exact correction."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.linalg.newton import maximise
from bayesgen_cli.models.finemap.locus import Individuals
from bayesgen_cli.models.finemap.normal_gamma.likelihoods import NormalLikelihood
from bayesgen_cli.models.finemap.normal_gamma.settings import MAX_CELLS
from bayesgen_kernels.arrays import Floats, Singles
from bayesgen_kernels.normal_gamma.logistic import correct, elliptical_slice, move_singly, rescale_all
from bayesgen_kernels.normal_gamma.prior import SCALE_RATE, SCALE_SHAPE, update_hyper
from bayesgen_kernels.normal_gamma.variances import relocate, sweep

if TYPE_CHECKING:
    from bayesgen_cli.models.finemap.normal_gamma.chain import NormalGammaChain

COVARIATE_SD = 10.0
"""This is the prior SD of the intercept, and of the effect of one SD of a covariate. It keeps separation finite."""
_CELLS_AT_ONCE = 1 << 23
_MAX_LEADS = 30
"""The search for the mode adds at most this many variants."""
_LEAD_CHI_SQUARE = 14.0
"""It stops when no variant's score test reaches this, which is p = 2e-4."""


@dataclass(frozen=True)
class LogisticLikelihood(NormalLikelihood):
    """A logistic likelihood, whose normal approximation proposes moves that the exact likelihood then judges."""

    columns: Singles
    expansion: Singles
    max_abs: Floats
    origin: Floats
    """`columns` has a row of samples for each variant and covariate, and `max_abs` the largest size in each row.

    `expansion` describes the point of expansion, and `origin` has the covariates' coordinates at log odds of 0.
    `bayesgen_kernels.normal_gamma.logistic` defines them in full.
    """

    @property
    def n_nuisance(self) -> int:
        return len(self.columns) - self.products.size

    def advance(self, chain: "NormalGammaChain") -> None:
        """Move the variances by corrected proposals, and then the effects, covariates and prior parameters."""
        for propose in (sweep, relocate):
            before = chain.variances.copy()
            propose(chain.rng, chain.variances, self.gram, self.products, chain.precision, *chain.prior)
            correct(chain.rng, chain.effects, chain.variances, before, chain.nuisance, *self._arrays)
        arguments = chain.rng, chain.effects, chain.variances, chain.nuisance, *self._arrays
        elliptical_slice(*arguments)
        move_singly(*arguments, self.max_abs, *chain.prior)
        rescale_all(*arguments, self.origin, *chain.prior)
        update_hyper(chain.rng, chain.hyper, chain.variances, *chain.prior[1:], *chain.hyperprior)

    @property
    def _arrays(self) -> tuple[Floats, Floats, Singles, Singles]:
        return self.gram, self.products, self.columns, self.expansion


def _chunks(length: int, width: int) -> list[slice]:
    """Split `length` rows of `width` cells into runs that bound the size of temporary arrays."""
    step = max(1, _CELLS_AT_ONCE // width)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def _posterior_mode(predictors: Floats, y: Floats, n_covariates: int, start: Floats) -> tuple[Floats, Floats]:
    """Return rough coefficients for the rows of `predictors`, covariates first, and each sample's weight p(1 - p).

    A variant's prior is the t distribution that a lone large effect has under the normal-gamma prior.
    """

    def evaluate(coefficients: Floats) -> tuple[float, Floats]:
        log_odds = coefficients @ predictors
        fixed, effects = coefficients[:n_covariates], coefficients[n_covariates:]
        penalty = (
            fixed @ fixed / (2 * COVARIATE_SD**2) + (SCALE_SHAPE + 0.5) * np.log(SCALE_RATE + effects**2 / 2).sum()
        )
        return float(y @ log_odds - np.logaddexp(0, log_odds).sum() - penalty), expit(log_odds)

    def propose(coefficients: Floats, fitted: Floats) -> tuple[Floats, Floats]:
        precisions = (SCALE_SHAPE + 0.5) / (SCALE_RATE + coefficients**2 / 2)
        precisions[:n_covariates] = COVARIATE_SD**-2
        gradient = predictors @ (y - fitted) - precisions * coefficients
        information = (predictors * (fitted * (1 - fitted))) @ predictors.T + np.diag(precisions)
        return gradient, np.linalg.solve(information, gradient).astype(float)

    def step_size(step: Floats) -> float:
        """Measure a step against the limit that it may move no sample's log odds by more than 2."""
        return float(np.abs(step @ predictors).max() / 2)

    mode = maximise(evaluate, propose, start, tolerance=1e-3, max_steps=49, step_size=step_size)
    last_step = propose(mode.parameters, mode.state)[1]
    return mode.parameters + last_step / max(1, step_size(last_step)), mode.state * (1 - mode.state)


def _log_odds_near_mode(counts: Singles, y: Floats, design: Floats) -> Floats:
    """Fit each sample's log odds by forward selection. A poor fit slows the sampler but does not bias it."""
    predictors, coefficients = design.T, np.zeros(design.shape[1])
    for _ in range(_MAX_LEADS):
        coefficients, weights = _posterior_mode(predictors, y, design.shape[1], coefficients)
        log_odds = coefficients @ predictors
        scores = counts @ (y - expit(log_odds)).astype(np.float32)
        chi_squares = scores**2 / (np.einsum("ji,ji,i->j", counts, counts, weights.astype(np.float32)) + 1)
        lead = chi_squares.argmax()
        if chi_squares[lead] < _LEAD_CHI_SQUARE:
            break
        predictors = np.vstack([predictors, counts[lead]])
        coefficients = np.append(coefficients, 0)
    return log_odds


def expand(
    columns: Singles, y: Floats, design: Floats, log_odds: Floats, design_sd: float = COVARIATE_SD
) -> LogisticLikelihood:
    """Expand the logistic log-likelihood to second order about the samples' `log_odds`.

    `columns` has a row of samples for each variant, and an empty row for each column of `design`. It is overwritten,
    and becomes part of the result.
    """
    m, fitted = len(columns) - design.shape[1], expit(log_odds)
    expansion = np.array([log_odds, fitted, fitted * (1 - fitted), log_odds], np.float32)
    log_odds, fitted, weights, _ = expansion.astype(float)
    working, weighted = y - fitted + weights * log_odds, design * weights[:, None]
    covariance = np.linalg.inv(design.T @ weighted + np.eye(design.shape[1]) / design_sd**2)
    # Regress the covariates out of each variant, so that the two sets of effects are independent in the approximation.
    on_covariates, products = np.empty((m, design.shape[1])), np.empty(m)
    for rows in _chunks(m, y.size):
        on_covariates[rows] = columns[rows] @ weighted @ covariance
        columns[rows] -= on_covariates[rows] @ design.T
        products[rows] = columns[rows] @ working
    gram = on_covariates @ on_covariates.T / design_sd**2
    for samples in _chunks(y.size, m):
        part = columns[:m, samples] * np.sqrt(weights[samples])
        gram += part @ part.T
    whitened = design @ np.linalg.cholesky(covariance)
    columns[m:] = whitened.T
    origin = -working @ whitened
    expansion[3] = -whitened @ origin - log_odds
    max_abs = np.maximum(columns.max(axis=1), -columns.min(axis=1)).astype(float)
    return LogisticLikelihood(gram, products, columns, expansion, max_abs, origin)


def logistic_likelihood(individuals: Individuals, units: Floats) -> LogisticLikelihood:
    """Return a binary trait's likelihood for the log odds ratios per allele divided by `units`."""
    m, y, covariates = units.size, individuals.y, individuals.design[:, 1:]
    if m * y.size > MAX_CELLS:
        raise InputError(
            f"{individuals.genotypes.name}: the locus has {m:,} variants in {y.size:,} samples, and the limit for the "
            f"logistic likelihood is {MAX_CELLS:,} genotypes. Narrow --region, or give summary statistics."
        )
    design = np.column_stack([np.ones(y.size), (covariates - covariates.mean(axis=0)) / covariates.std(axis=0)])
    columns = np.empty((m + design.shape[1], y.size), np.float32)
    for rows in _chunks(m, y.size):
        counts = individuals.take(np.arange(rows.start, rows.stop)).counts()
        columns[rows] = ((counts - counts.mean(axis=0)) * units[rows]).T
    return expand(columns, y, design, _log_odds_near_mode(columns[:m], y, design))
