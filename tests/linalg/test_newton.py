import numpy as np
import pytest
from scipy.optimize import minimize

from bayesgen_cli.linalg.logistic import logistic_regression
from bayesgen_cli.linalg.newton import halve_step, maximise


def hyperbola(x):
    return -float(np.sqrt(1 + x @ x)), None


def hyperbola_step(x, _):
    """An undamped step from beyond 1 diverges."""
    return -x / np.sqrt(1 + x @ x), -x * (1 + x @ x)


def test_halving_rescues_steps_that_overshoot():
    found = maximise(hyperbola, hyperbola_step, np.array([5.0]))
    assert found.converged
    assert found.parameters == pytest.approx(0, abs=1e-4)


def test_steps_are_capped_and_counted():
    found = maximise(hyperbola, hyperbola_step, np.array([5.0]), max_steps=3, step_size=lambda step: abs(step[0]))
    assert not found.converged
    assert found.parameters == pytest.approx(2)


def test_a_point_outside_the_domain_is_never_accepted():
    assert halve_step(lambda _: (np.nan, None), np.zeros(1), 0.0, np.ones(1)) is None


def test_logistic_regression_finds_the_mode_that_scipy_does():
    rng = np.random.default_rng(0)
    x, offset, weights = rng.normal(size=(200, 3)), rng.normal(size=200), rng.integers(1, 4, 200)
    y = (rng.logistic(size=200) < offset + x[:, 0]).astype(float)

    def loss(beta):
        log_odds = offset + x @ beta
        return weights @ (np.logaddexp(0, log_odds) - y * log_odds) + beta @ beta

    fit = logistic_regression(y, x, offset=offset, weights=weights, prior_precision=2.0)
    assert fit.coefficients == pytest.approx(minimize(loss, np.zeros(3)).x, abs=1e-4)


def test_a_group_with_no_cases_drops_out_of_a_logistic_regression():
    rng = np.random.default_rng(1)
    x, group = np.column_stack([np.ones(300), rng.normal(size=300)]), np.arange(300) < 40
    y = (rng.logistic(size=300) < x[:, 1]) * ~group * 1.0
    whole, rest = logistic_regression(y, np.column_stack([x, group])), logistic_regression(y[~group], x[~group])
    assert whole.coefficients[:2] == pytest.approx(rest.coefficients, abs=1e-5)
