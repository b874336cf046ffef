import numpy as np
import pytest
from polars.testing import assert_frame_equal
from scipy.optimize import minimize

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.models.ldsc import local as module
from bayesgen_cli.models.ldsc.local import local, profile_region
from tests.hdl_support import Blocks, decaying, disguised


@pytest.fixture(scope="module")
def genome():
    return Blocks.varied(6, 120)


@pytest.fixture(scope="module")
def studies(genome):
    z = genome.z(np.random.default_rng(1), h2=(0.1, 0.1))
    return [genome.stats(z[:, k], name) for k, name in enumerate("ab")]


def test_intervals_end_where_the_profiled_deviance_is_3_84(rng):
    genome = Blocks([decaying(200, 0.85)])
    d, vectors = np.linalg.eigh(genome.r)
    u, v = (vectors.T @ genome.z(rng, h2=(0.01, 0.01)) + rng.normal(0, 0.6, (200, 2))).T
    cells = np.column_stack([d * 0 + 1, d * d, d, d * 0 + 1, u * u, u * v, v * v])

    def pair_deviance(rg):
        def loss(x):
            first = x[0] ** 2 * d * d + x[2] ** 2 * d + x[5] ** 2
            second = x[1] ** 2 * d * d + x[3] ** 2 * d + x[6] ** 2
            noise = np.tanh(x[4]) * x[2] * x[3] * d + np.tanh(x[7]) * x[5] * x[6]
            slope = (rg * abs(x[0] * x[1]) * d * d + noise) / first
            rest = second - slope**2 * first
            return np.sum(np.log(first * rest) + u * u / first + (v - slope * u) ** 2 / rest)

        return minimize(loss, [1, 1, 1, 1, 0, 0.5, 0.5, 0]).fun

    def own_deviance(signal):
        return minimize(lambda x: np.sum(np.log(s := signal * d * d + x[0] ** 2 * d + x[1]) + u * u / s), [1, 0.3]).fun

    alone = np.column_stack([cells[:, :5], 0 * d, d])
    for pair, table, deviance, factor in (((0, 1), cells, pair_deviance, 1.1), ((0, 0), alone, own_deviance, 1)):
        best, lower, upper, z, *_ = profile_region(table, pair, 0.1)
        rises = np.array([deviance(value) for value in (lower, upper, 0)]) - deviance(best)
        np.testing.assert_allclose(rises / factor, [3.841, 3.841, z * z], atol=0.02)


def test_one_trait_gives_h2_and_two_give_rg(genome, studies):
    alone, both = local(studies[:1], genome.panel).tables, local(studies, genome.panel).tables
    assert alone["regions"]["region"][1] == "1:121000-240000"
    assert alone["regions"]["h2"].sum() == pytest.approx(0.1, rel=0.2)
    assert_frame_equal(alone["regions"], both["heritability"].filter(trait="a"))
    assert both["regions"]["rg"].mean() == pytest.approx(0.5, abs=0.15)
    assert ((both["regions"]["lower"] > 0) == (both["regions"]["p"] < 0.05)).all()


def test_results_ignore_alleles_order_threads_and_the_other_regions(genome, studies, rng):
    whole = local(studies, genome.panel).tables["regions"]
    picked = local([disguised(s, rng) for s in studies], genome.panel, regions=["chr1:200,000-250,000"], threads=2)
    assert_frame_equal(picked.tables["regions"], whole[1:3], check_exact=True)


def test_an_rg_with_no_local_h2_is_missing_with_its_reason(genome, studies):
    z = studies[0].table["z"].to_numpy().copy()
    z[:120] = np.random.default_rng(1).normal(size=120) @ np.linalg.cholesky(genome.matrices[0]).T
    z[:120] -= 0.15 * genome.matrices[0] @ z[:120]
    result = local([genome.stats(z, "flat"), studies[1]], genome.panel)
    first = result.tables["regions"].row(0, named=True)
    assert (first["rg"], first["lower"], first["note"]) == (None, None, "rg is undefined: the local h2 of flat is 0")
    assert result.tables["heritability"].select("h2", "lower", "p").row(0) == (0, 0, 1)
    assert not result.failures


def test_a_failed_region_leaves_the_rest(monkeypatch, rng):
    genome = Blocks([decaying(size, 0.8) for size in (60, 90, 60, 5)])
    monkeypatch.setattr(module, "MAX_BLOCK_VARIANTS", 80)
    result = local([genome.stats(genome.z(rng)[:, 0])], genome.panel)
    assert result.tables["regions"]["h2"].is_null().to_list() == [False, True, False]
    assert "1:61000-150000" in result.failures[0]
    assert result.dropped["id"].to_list() == ["1:211000-215000"] and "fewer than 20" in result.dropped["reason"][0]


def test_wrong_signs_and_a_wrong_sample_size_fail(genome, studies, rng):
    z = studies[0].table["z"].to_numpy()
    assert not local(studies, genome.panel).failures
    turned = genome.stats(z * rng.choice([-1, 1], genome.m, p=[0.2, 0.8]), "turned")
    with pytest.raises(InputError, match=r"turned: .* signs of z contradict the LD"):
        local([studies[1], turned], genome.panel)
    noisy = genome.stats(z + rng.normal(size=genome.m), "noisy")
    assert "noisy: the z scores do not follow the LD" in local([studies[1], noisy], genome.panel).failures[0]
    assert "well above 1" in local([genome.stats(z, n=200)], genome.panel).failures[0]


@pytest.mark.parametrize("region", ["2", "1:900000-990000"])
def test_a_region_outside_the_panel_is_refused(genome, studies, region):
    with pytest.raises(InputError, match="holds no variant"):
        local(studies, genome.panel, regions=[region])
