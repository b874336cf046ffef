"""Chains that start around a variational fit, against chains that start from the prior."""

import numpy as np
import pytest

from bayesgen_cli.data.trait import Trait
from bayesgen_cli.inference.checkpoint import Checkpoint
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.polygenic import fitter
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.polygenic.study import PolygenicData
from bayesgen_cli.models.polygenic.variational import fit as variational
from tests.support import make_genotypes, random_counts


def make_problem(rng, binary):
    counts = random_counts(rng, 1500, 2000)
    y = counts[:, ::50] @ rng.normal(0, 0.25, 40) + rng.normal(size=1500)
    trait = Trait("y", 1.0 * (y > np.quantile(y, 0.7)) if binary else y, binary, np.ones((1500, 1)), ("intercept",))
    return PolygenicData(make_genotypes(counts), trait).make_problem(np.arange(1500), False, 1)


def fit(problem, threads=1, **sampling):
    options = fitter.RunOptions(Settings(), Sampling(**sampling), threads, Checkpoint())
    return fitter.Fitter(problem, options).plan("bayescpi", "fit").run()


@pytest.mark.parametrize("binary", [False, True])
def test_the_starts_surround_the_posterior_and_are_wider_than_it(rng, monkeypatch, binary):
    problem = make_problem(rng, binary)
    posterior = fit(problem, iterations=600, burn_in=100, chains=2).draws
    monkeypatch.setattr(fitter, "_MIN_GENOTYPES_FOR_START", 0)
    starts = fit(problem, iterations=4, burn_in=0, chains=40).draws
    for name in ("pi", "h2"):
        first, settled = np.log(starts[name][:, 0]), np.log(posterior[name])
        assert abs(first.mean() - settled.mean()) < 2.5 * settled.std()
    assert np.log(starts["pi"][:, 0]).std() > np.log(posterior["pi"]).std()


def test_burn_in_is_short_only_after_a_variational_fit_that_converged(rng, monkeypatch):
    monkeypatch.setattr(fitter, "_MIN_GENOTYPES_FOR_START", 0)
    problem = make_problem(rng, False)
    one, two = (fit(problem, threads, max_iterations=120, chains=2) for threads in (1, 2))
    assert one.record["burn_in"] == 50
    np.testing.assert_array_equal(one.beta, two.beta)
    monkeypatch.setattr(variational, "MAX_SWEEPS", 2)
    assert fit(problem, max_iterations=120, chains=2).record["burn_in"] == 60
