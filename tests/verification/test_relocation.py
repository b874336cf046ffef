"""The move among linked markers, alone: in a chain, the next sweep would hide a fault in it."""

import numpy as np
from scipy import special, stats

from bayesgen_cli.data.trait import Trait
from bayesgen_cli.models.polygenic.gibbs.regression import Regression
from bayesgen_cli.models.polygenic.gibbs.training import prepare_training
from bayesgen_cli.models.polygenic.study import PolygenicData
from bayesgen_kernels.regression.mixture import Mixture
from tests.support import make_genotypes, random_counts


def test_one_effect_visits_each_place_and_sign_as_often_as_it_should(rng):
    n, m, size, visits = 30, 150, 0.3, 20_000
    counts, design = random_counts(rng, n, m), np.column_stack([np.ones(n), rng.normal(size=n)])
    trait = Trait("y", rng.normal(size=n), False, design, ("intercept", "x"))
    training = prepare_training(PolygenicData(make_genotypes(counts), trait).make_problem(np.arange(n), False, 1), 1)
    data = Regression(training, 0.5, rng)
    data.effects[0], data.components[0], data.residual_variance = size, 1, 2.0
    data.rebuild()
    classes, scale = rng.integers(2, size=m).astype(np.int32), rng.uniform(0.2, 3, m).astype(np.float32)
    shares, local = np.array([[0.9, 0.75], [0.1, 0.25]]), np.ones(m, np.float32)
    local[0] = 2
    mixture = Mixture(np.array([0, 0.05]), np.log(shares).astype(np.float32), classes, scale, local)

    seen = np.zeros((2, m))
    for _ in range(visits):
        for _ in range(5):
            data.relocate(data.effects, mixture, rng)
        (place,) = np.flatnonzero(data.effects)
        seen[int(data.effects[place] < 0), place] += 1
    assert local[place] == 2 and data.components.sum() == data.components[place] == 1

    contrasts = np.linalg.qr(design, mode="complete").Q[:, 2:].T
    y, x = contrasts @ training.response[training.slots], contrasts @ counts
    misfit = np.array([((y[:, None] - sign * size * x) ** 2).sum(axis=0) for sign in (1, -1)])
    log_prior = np.log(shares[1] / shares[0])[classes] + stats.norm.logpdf(size, scale=np.sqrt(0.05 * 2 * scale))
    expected = visits * special.softmax(log_prior - misfit / 4)
    assert stats.chisquare(seen.ravel(), expected.ravel() * visits / expected.sum()).pvalue > 1e-4
