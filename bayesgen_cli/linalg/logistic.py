"""Logistic regression by Newton's method, with optional offsets, frequency weights and normal priors."""

from dataclasses import dataclass

import numpy as np

from bayesgen_cli.linalg.newton import maximise
from bayesgen_kernels.arrays import Floats

# Beyond this a probability is within 1e-13 of 0 or 1, and the weight p(1 - p) would soon round to 0.
_MAX_LOG_ODDS = 30.0


def expit(log_odds: Floats) -> Floats:
    """Turn log odds into probabilities that are never exactly 0 or 1. Unlike scipy's, this is quick to import."""
    return 1 / (1 + np.exp(-np.clip(log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)))


@dataclass(frozen=True)
class LogisticFit:
    """The mode of a logistic regression."""

    coefficients: Floats
    log_odds: Floats
    """The fitted log odds of each row, with the offset."""
    information: Floats
    """X'WX plus the prior precision. Its inverse is the coefficients' asymptotic covariance."""
    deviance: float
    """Minus twice the log-likelihood, without the prior."""


def logistic_regression(
    y: Floats,
    design: Floats,
    *,
    offset: Floats | float = 0.0,
    weights: Floats | float = 1.0,
    prior_precision: Floats | float = 0.0,
    start: Floats | None = None,
    tolerance: float = 1e-9,
) -> LogisticFit:
    """Fit logit P(y = 1) = offset + design @ coefficients, where `y` holds a 0 or 1 for each row of `design`.

    `weights` says how many times each row was observed. Each coefficient has a normal prior with mean 0 and
    precision `prior_precision`, where 0 gives maximum likelihood. If a column separates the outcomes, its coefficient
    grows until the rows that it predicts have next to no weight, which is the right limit for the other columns.
    """
    precision = np.broadcast_to(prior_precision, design.shape[1])

    def deviance(log_odds: Floats) -> float:
        return 2 * float(np.sum(weights * np.logaddexp(0, (1 - 2 * y) * log_odds)))

    def information(probability: Floats) -> Floats:
        scaled = design * np.sqrt(weights * probability * (1 - probability))[:, None]
        return scaled.T @ scaled + np.diag(precision)

    def evaluate(coefficients: Floats) -> tuple[float, Floats]:
        log_odds = offset + design @ coefficients
        return -(deviance(log_odds) + float(precision @ coefficients**2)) / 2, log_odds

    def propose(coefficients: Floats, log_odds: Floats) -> tuple[Floats, Floats]:
        probability = expit(log_odds)
        gradient = design.T @ (weights * (y - probability)) - precision * coefficients
        # Least squares, since separation makes the information nearly singular.
        return gradient, np.linalg.lstsq(information(probability), gradient, rcond=1e-15)[0]

    mode = maximise(evaluate, propose, np.zeros(design.shape[1]) if start is None else start, tolerance=tolerance)
    return LogisticFit(mode.parameters, mode.state, information(expit(mode.state)), deviance(mode.state))
