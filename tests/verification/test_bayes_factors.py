"""Each one-variant prior against quadrature."""

import numpy as np
import polars as pl
import pytest
from scipy import integrate, stats

from bayesgen_cli.models.finemap.fab import Fab, estimate_bins
from bayesgen_cli.models.finemap.laplace import Laplace, estimate_rate, log_selection_probability
from bayesgen_cli.models.finemap.single import Wakefield
from bayesgen_cli.models.finemap.student import Student

SD = 0.2
EDGES = np.array([-3, -0.5, -0.1, 0.02, 0.3, 1, 12])
CHANCES = np.array([0.02, 0.2, 0.4, 0.25, 0.1, 0.03])


def log_histogram(b):
    inside = EDGES[0] < b < EDGES[-1]
    return np.log(CHANCES / np.diff(EDGES))[np.searchsorted(EDGES, b) - 1] if inside else -np.inf


def log_t(df, scale):
    top = stats.t.logpdf(0, df, scale=scale)
    return lambda b: top - (df + 1) / 2 * np.log1p((b / scale) ** 2 / df)


PRIORS = {
    "normal": (Wakefield(), lambda b: -((b / SD) ** 2) / 2 - np.log(SD * np.sqrt(2 * np.pi))),
    "laplace": (Laplace(), lambda b: -abs(b) * np.sqrt(2) / SD - np.log(SD * np.sqrt(2))),
    "t3": (Student(), log_t(3, SD / np.sqrt(3))),
    "cauchy": (Student(1), log_t(1, SD)),
    "t200": (Student(200), log_t(200, SD * np.sqrt(0.99))),
    "fab": (Fab(pl.DataFrame({"lower": EDGES[:-1], "upper": EDGES[1:], "probability": CHANCES})), log_histogram),
}


@pytest.mark.parametrize("se", [0.002, 0.1, 1.5])
@pytest.mark.parametrize("z", [0.0, -1.3, 5.0, -30.0, 100.0])
@pytest.mark.parametrize("prior", PRIORS)
def test_the_bayes_factor_and_the_posterior_are_the_integrals(prior, z, se):
    method, log_prior = PRIORS[prior]
    grid = np.linspace(min(z, 0) - 12, max(z, 0) + 12, 1501)
    grid = np.union1d(grid, [x + side for x in (0, *EDGES / se) if grid[0] < x < grid[-1] for side in (-1e-9, 1e-9)])
    heights = np.array([log_prior(x * se) - (x - z) ** 2 / 2 for x in grid])
    top, peak = heights.max(), grid[heights.argmax()]
    matters = np.flatnonzero(heights > top - 50)
    low, high = grid[max(matters[0] - 1, 0)], grid[min(matters[-1] + 1, grid.size - 1)]

    def integral(power, end=high):
        points = [x for x in (0, peak, *EDGES / se) if low < x < end]
        return integrate.quad(
            lambda x: (x - peak) ** power * np.exp(log_prior(x * se) - (x - z) ** 2 / 2 - top),
            *(low, end),
            points=points,
            epsabs=1e-12,
            epsrel=1e-10,
            limit=400,
        )[0]

    mass, arguments = integral(0), (np.array([z]), np.array([se]), SD)
    assert method.log_bf(*arguments)[0] == pytest.approx(np.log(mass * se) + top + z**2 / 2, abs=1e-8)
    mean, sd, lower, upper = method.posterior(*arguments)[:, 0]
    assert mean == pytest.approx(peak + integral(1) / mass, abs=1e-7)
    assert sd == pytest.approx(
        np.sqrt(integral(2) / mass - (integral(1) / mass) ** 2), rel=1e-3 if prior == "fab" else 1e-6
    )
    assert [integral(0, end) / mass for end in (lower, upper)] == pytest.approx([0.025, 0.975], abs=1e-6)


@pytest.mark.parametrize("se", [1e2, 1e4, 1e9])
def test_without_information_the_laplace_posterior_is_the_prior(se):
    z, se, prior = np.array([0.0]), np.array([se]), stats.laplace(scale=SD / np.sqrt(2))
    assert Laplace().posterior(z, se, SD)[:, 0] * se == pytest.approx([0, SD, *prior.interval(0.95)], rel=1e-4)


def test_bins_that_are_points_give_a_discrete_posterior():
    effects, chances, z, se = np.array([-0.2, 0, 0.1, 0.4]), np.array([0.1, 0.6, 0.2, 0.1]), 1.7, 0.1
    method = Fab(pl.DataFrame({"lower": effects, "upper": effects, "probability": chances}))
    terms = chances * stats.norm.pdf(z - effects / se) / stats.norm.pdf(z)
    assert method.log_bf(np.array([z]), np.array([se]), 0)[0] == pytest.approx(np.log((terms.sum() - 0.6) / 0.4))
    mean = terms @ effects / terms.sum()
    sd = np.sqrt(terms @ (effects - mean) ** 2 / terms.sum())
    assert method.posterior(np.array([z]), np.array([se]), 0)[:, 0] * se == pytest.approx([mean, sd, 0, 0.1], abs=1e-9)


@pytest.mark.parametrize("a", [0.01, 1.0, 30.0])
def test_the_chance_of_selection_is_the_integral(a):
    def integrand(x):
        return a * np.exp(-a * x) * (stats.norm.sf(5.45 - x) + stats.norm.cdf(-5.45 - x))

    expected = integrate.quad(integrand, 0, 20, epsabs=0)[0] + np.exp(-20 * a)
    assert log_selection_probability(np.array([a]), 5.45)[0] == pytest.approx(np.log(expected), abs=1e-7)


def test_the_rate_allows_for_the_selection_of_top_hits(rng):
    se = rng.uniform(0.008, 0.02, 40_000)
    z = rng.laplace(0, 1 / 60, se.size) / se + rng.normal(size=se.size)
    hit = np.abs(z) > 5.45
    rate, error = estimate_rate(z[hit], se[hit], 5.45, None)
    assert rate == pytest.approx(60, rel=3 * error)
    assert 0.5 < error * np.sqrt(hit.sum()) < 1.2
    assert 1 / np.abs(z * se)[hit].mean() < 20


def test_the_rate_beside_undiscovered_effects(rng):
    sizes = rng.exponential(1 / 60, 20_000)
    hits = sizes[sizes > 0.05]
    rate, error = estimate_rate(hits / 1e-4, np.full(hits.size, 1e-4), 5.45, sizes.size - hits.size)
    assert rate == pytest.approx(60, rel=3 * error)


def test_estimated_bins_recover_the_share_of_large_effects(rng):
    effects = np.where(rng.random(60_000) < 0.05, rng.normal(0, 0.1, 60_000), 0)
    bins = estimate_bins(pl.DataFrame({"z": effects / 0.01 + rng.normal(size=effects.size), "se": 0.01}))
    large = bins.filter(pl.col("lower") > 0.05)
    assert bins["probability"].sum() == pytest.approx(1)
    assert 2 * large["probability"].sum() == pytest.approx(np.mean(np.abs(effects) > large["lower"][0]), rel=0.05)
