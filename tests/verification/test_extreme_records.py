"""Long tails, few cases and estimates at a bound do not give `polygenic` a confident wrong answer."""

import numpy as np
import pytest

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.polygenic.api import polygenic
from bayesgen_cli.models.polygenic.settings import Settings
from tests.gwas_support import centred, estimates, make_trait
from tests.support import make_genotypes

SHORT = Sampling(iterations=400, chains=1)


@pytest.fixture
def rare(rng):
    return rng.binomial(2, np.geomspace(0.003, 0.5, 1500), (600, 1500)).astype(float)


@pytest.mark.parametrize(("model", "inference"), [("bayescpi", None), ("bslmm", "variational")])
def test_a_long_tail_is_not_given_to_rare_alleles(rng, rare, model, inference):
    y = np.append(20, rng.normal(size=599))
    rare[:, 0] = np.arange(600) < 3
    result = polygenic(make_genotypes(rare), make_trait(y), model, settings=Settings(inference), sampling=SHORT)
    assert abs(result.tables["effects"]["beta"][0]) < 0.01
    assert result.tables["summary"]["lower"][0] < 0.03


def test_a_real_rare_effect_on_a_skewed_trait_stays(rng, rare):
    rare[:, 0] = np.arange(600) < 10
    result = polygenic(make_genotypes(rare), make_trait(rng.lognormal(size=600) + 12 * rare[:, 0]), sampling=SHORT)
    assert result.tables["effects"]["beta"][0] == pytest.approx(12, abs=2)


def test_one_record_with_most_of_the_variance_stops_the_fit(rng, rare):
    with pytest.raises(InputError, match=r"the value 50 of 'y', in sample 's599', makes \d+% "):
        polygenic(make_genotypes(rare), make_trait(np.append(rng.normal(size=599), 50)), "blup")


def test_few_cases_for_the_covariates_do_not_inflate_h2(rng):
    """The same data without the covariates, which have no effect, are the yardstick. Wide priors add 0.25."""
    counts, gaps = rng.binomial(2, 0.3, (400, 100)).astype(float), []
    for _ in range(6):
        liability = centred(counts) @ rng.normal(0, 0.12, 100) + rng.normal(size=400)
        y = 1.0 * (liability > np.quantile(liability, 0.95))
        fits = (
            polygenic(make_genotypes(counts), make_trait(y, own), "blup", sampling=SHORT)
            for own in (None, rng.normal(size=(400, 7)))
        )
        gaps.append(np.diff([estimates(fit)["h2"] for fit in fits]))
    assert abs(np.mean(gaps)) < 0.08


def test_genetic_values_keep_an_honest_sd_when_h2_is_at_a_bound(rng):
    counts, errors = rng.binomial(2, 0.3, (60, 600)).astype(float), {0: [], 1: []}
    for _ in range(80):
        genetic = centred(counts) @ rng.normal(0, (600 * 0.42) ** -0.5, 600)
        result = polygenic(make_genotypes(counts), make_trait(genetic + rng.normal(size=60)), "blup")
        if result.warnings:
            found = result.tables["predictions"]
            errors[round(estimates(result)["h2"])].extend((found["genetic_value"] - genetic) / found["sd"])
    for own in errors.values():
        assert len(own) >= 300 and np.mean(np.abs(own) < 1.96) > 0.85
