"""Designs in which a careless prior, or rounding, would bias h2."""

import numpy as np
import pytest

from bayesgen_cli.data.trait import Trait
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.polygenic.api import polygenic
from bayesgen_cli.models.polygenic.settings import Settings
from tests.support import make_genotypes, random_counts

N = 1500
GIBBS = {"settings": Settings(inference="gibbs"), "sampling": Sampling(chains=2, iterations=2000)}


def simulate(rng, variance):
    counts = random_counts(rng, N, 200)
    genetic = counts @ rng.normal(size=200)
    return make_genotypes(counts), (genetic - genetic.mean()) / genetic.std() * np.sqrt(variance)


def estimate(result, parameter):
    return result.tables["summary"].filter(parameter=parameter)["estimate"].item()


@pytest.mark.parametrize("kind", ["skewed", "one heavy"])
def test_very_uneven_weights_give_what_reml_gives(rng, kind):
    genotypes, genetic = simulate(rng, 0.3)
    weights = np.exp(rng.normal(3, 2, N)) if kind == "skewed" else np.append(1e4, np.ones(N - 1))
    design = np.column_stack([np.ones(N), rng.normal(size=N)])
    trait = Trait(
        "y", genetic + rng.normal(size=N) * np.sqrt(0.7 / weights), False, design, ("intercept", "x"), weights
    )
    sampled, exact = polygenic(genotypes, trait, "blup", **GIBBS), polygenic(genotypes, trait, "blup")
    assert estimate(sampled, "residual_variance") == pytest.approx(estimate(exact, "residual_variance"), rel=0.01)
    assert np.corrcoef(sampled.tables["effects"]["beta"], exact.tables["effects"]["beta"])[0, 1] > 0.999


@pytest.mark.parametrize("herd_sd", [0, 0.7])
def test_many_small_herds_do_not_inflate_a_binary_traits_h2(rng, herd_sd):
    genotypes, genetic = simulate(rng, 0.43)
    herd = np.arange(N) % 250
    y = (genetic + rng.normal(0, herd_sd, 250)[herd] + rng.normal(size=N) > 1).astype(float)
    design = np.column_stack([np.ones(N), herd[:, None] == np.arange(1, 250)])
    trait = Trait("y", y, True, design, ("intercept", *(f"herd={level}" for level in range(1, 250))))
    assert estimate(polygenic(genotypes, trait, "blup", **GIBBS), "h2") == pytest.approx(0.3, abs=0.1)


def test_an_interval_can_hold_an_h2_of_exactly_0(rng):
    genotypes = make_genotypes(random_counts(rng, 200, 20))
    trait = Trait("y", rng.normal(size=200), False, np.ones((200, 1)), ("intercept",))
    assert polygenic(genotypes, trait, "bayesc").tables["summary"]["lower"][0] == 0


def test_two_t_components_reach_the_mode_in_which_every_effect_is_large(rng):
    """Equal-variance effects fit as well with pi near 0, where chains start, but most of the mass is near 1."""
    counts = rng.binomial(2, 0.3, (600, 150)).astype(float)
    y = counts @ rng.standard_t(5, 150) + rng.normal(0, 5, 600)
    sampling = Sampling(chains=4, iterations=1000)
    result = polygenic(
        make_genotypes(counts),
        Trait("y", y, False, np.ones((600, 1)), ("intercept",)),
        "bayesc-t",
        settings=Settings(pi=0.002),
        sampling=sampling,
    )
    assert (result.draws["pi"].mean(axis=1) > 0.5).all()
