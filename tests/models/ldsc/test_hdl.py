from dataclasses import replace

import numpy as np
import pytest
from polars.testing import assert_frame_equal
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.liability import Prevalence
from bayesgen_cli.models.ld.build import ld_from_genotypes
from bayesgen_cli.models.ld.window import Window
from bayesgen_cli.models.ldsc import hdl_bands
from bayesgen_cli.models.ldsc.hdl import hdl_h2, hdl_rg
from bayesgen_cli.models.ldsc.hdl_settings import HdlSettings
from bayesgen_cli.models.ldsc.hdl_study import group_pairs, line_up
from bayesgen_kernels.hdl import newton
from tests.hdl_support import Blocks, N, decaying, disguised, estimate
from tests.ld_support import linked_counts
from tests.support import make_genotypes


@pytest.fixture(scope="module")
def genome():
    return Blocks.varied(24)


def dense_log_density(r, z, theta):
    components = [np.array([[a, b], [b, c]]) for a, b, c in np.reshape(theta, (3, 3))]
    covariance = sum(map(np.kron, components, (r @ r, r, np.eye(len(r)))))
    return multivariate_normal.logpdf(z.T.ravel(), cov=covariance)


def test_the_likelihood_is_the_dense_normal_density(rng):
    r, z, theta = decaying(30, 0.8), rng.normal(size=(30, 2)), np.array([0.5, 0.2, 0.3, 1.1, 0.3, 0.9, 0.1, -0.02, 0.2])
    values, vectors = np.linalg.eigh(r)
    (u, v), ones = (vectors.T @ z).T, np.ones(30)
    cells = np.column_stack([ones, values**2, values, ones, u * u, u * v, v * v])
    assert newton.log_likelihood(cells, theta) - 30 * np.log(2 * np.pi) == pytest.approx(dense_log_density(r, z, theta))


def test_the_fit_from_bands_is_near_the_dense_maximum(rng):
    genome = Blocks.varied(8, 40)
    z = rng.normal(genome.z(rng, h2=(0.03, 0.02)), 0.4)

    def loss(x):
        theta = [x[0] ** 2, x[0] * x[1] * np.tanh(x[2]), x[1] ** 2, x[3] ** 2, x[3] * x[4] * np.tanh(x[5]), x[4] ** 2]
        theta += [x[6] ** 2, x[6] * x[7] * np.tanh(x[8]), x[7] ** 2]
        return -sum(map(dense_log_density, genome.matrices, np.split(z, 8), [theta] * 8))

    best = minimize(loss, [1.3, 1.1, 0.5, 1, 1, 0.2, 0.4, 0.4, 0], tol=1e-2).x
    settings = HdlSettings("same", 0.005, common_only=False)
    found = hdl_rg([genome.stats(z[:, k], str(k)) for k in (0, 1)], genome.panel, settings=settings).tables["pairs"]
    assert found["h2_1"][0] == pytest.approx(best[0] ** 2 * genome.m / N, rel=0.02)
    assert found["h2_2"][0] == pytest.approx(best[1] ** 2 * genome.m / N, rel=0.02)
    assert found["rg"][0] == pytest.approx(np.tanh(best[2]), abs=0.015)


def expected_products(panel, block, index, factor, edges):
    """Of z scores whose covariance is `factor @ factor.T`."""
    pairs = np.repeat(np.arange(factor.shape[1])[:, None], 2, axis=1)
    bands = hdl_bands.block_bands(panel, block, index, factor, pairs, edges)
    return bands.loadings, bands.products.sum(axis=1)


def test_loadings_count_absent_variants_and_those_across_the_blocks_edges(rng):
    whole = Blocks([decaying(150, 0.93)])
    panel, index = replace(whole.panel, block_bounds=np.array([0, 50, 100, 150])), np.arange(50, 100)
    index = index[rng.random(50) < 0.7]
    loadings, products = expected_products(panel, 1, index, whole.r[index], hdl_bands.band_edges(0.1))
    np.testing.assert_allclose(loadings[:, hdl_bands.IN_SAMPLE_SIGNAL], products, rtol=1e-4)


def test_the_correction_recovers_the_populations_variances_from_a_small_panel(rng):
    r, index, edges = decaying(200, 0.85), np.arange(200), hdl_bands.band_edges(0.1)
    root, totals = np.linalg.cholesky(r), 0
    for _ in range(10):
        panel = Blocks([np.corrcoef(root @ rng.normal(size=(200, 300)))], 300).panel
        (loadings, signal), (_, noise) = (expected_products(panel, 0, index, factor, edges) for factor in (r, root))
        totals += np.column_stack([loadings[:, :4], signal, noise])[:11]
    np.testing.assert_allclose(totals[:, 2:4], totals[:, 4:], rtol=0.08)
    assert totals[0, 0] < 0.3 * totals[0, 4]


def test_chance_correlations_across_an_edge_add_no_signal(rng):
    root, index, edges = np.linalg.cholesky(decaying(100, 0.8)), np.arange(100), hdl_bands.band_edges(0.1)
    whole = Blocks([np.corrcoef(np.vstack([root @ rng.normal(size=(100, 300)) for _ in range(3)]))], 300).panel
    windowed = replace(whole, block_bounds=np.array([0, 100, 300]))
    apart = replace(windowed, window_ends=np.repeat([100, 300], [100, 200]))
    found = [
        expected_products(panel, 0, index, root, edges)[0][:, hdl_bands.IN_SAMPLE_SIGNAL] for panel in (windowed, apart)
    ]
    assert found[0].sum() == pytest.approx(found[1].sum(), rel=0.01)


def test_each_variants_own_sample_size_is_used(genome, rng):
    z, n = genome.z(rng)[:, 0], np.where(rng.random(genome.m) < 0.3, N / 2, N)
    # The people that a variant lacks take their share of the signal away, and leave noise of its own.
    result = hdl_h2(
        genome.stats(z * np.sqrt(n / N) + rng.normal(size=genome.m) * np.sqrt(1 - n / N), n=n), genome.panel
    )
    assert estimate(result, "h2") == pytest.approx(estimate(hdl_h2(genome.stats(z), genome.panel), "h2"), rel=0.08)
    assert estimate(result, "nugget") == pytest.approx(0.3, abs=0.08)


def test_results_ignore_alleles_order_and_threads(genome, rng):
    z = genome.z(rng)
    studies = [genome.stats(z[:, k], str(k), rng.random(genome.m).argsort()[100:]) for k in (0, 1)]
    plain = hdl_rg(studies, genome.panel)
    other = hdl_rg([disguised(stats, rng) for stats in studies], genome.panel, threads=2)
    for name, table in plain.tables.items():
        assert_frame_equal(table, other.tables[name], check_exact=True)
    assert plain.dropped.height == genome.m - plain.tables["pairs"]["n_variants"][0] - np.sum(
        ~genome.panel.variants["variant"].is_in([v for s in studies for v in s.table["variant"]]).to_numpy()
    )


def test_h2_follows_the_sample_size_and_the_prevalence(genome, rng):
    z = genome.z(rng)[:, 0]
    plain = hdl_h2(genome.stats(z), genome.panel, prevalence=Prevalence(0.01, 0.5))
    whole = estimate(hdl_h2(genome.stats(z), genome.panel, settings=HdlSettings(common_only=False)), "h2")
    assert whole == pytest.approx(0.3, abs=0.04)
    assert estimate(plain, "h2") == pytest.approx(whole * (genome.panel.variants["freq"] > 0.05).mean())
    assert estimate(plain, "h2_liability") == pytest.approx(0.5519 * estimate(plain, "h2"), rel=1e-3)
    assert estimate(hdl_h2(genome.stats(z, n=2 * N), genome.panel), "h2") == pytest.approx(estimate(plain, "h2") / 2)
    assert "well above 1" in hdl_h2(genome.stats(z, n=N / 10), genome.panel).failures[0]


def test_a_panel_of_one_block_is_cut_for_the_jackknife(rng):
    genome = Blocks.varied(12)
    stats, whole = genome.stats(genome.z(rng, h2=(0.05, 0.05))[:, 0]), Blocks([genome.r]).panel
    cut, in_sample = (hdl_h2(stats, panel) for panel in (whole, genome.panel))
    assert estimate(cut, "h2") == pytest.approx(estimate(in_sample, "h2"), rel=0.02)
    assert estimate(cut, "h2", "sd") > 0


def test_a_trait_with_itself_has_rg_1(genome, rng):
    z = genome.z(rng)[:, 0]
    result = hdl_rg([genome.stats(z, "a"), genome.stats(-z, "b")], genome.panel)
    assert result.tables["pairs"]["rg"][0] == pytest.approx(-1, abs=1e-4)


def test_an_rg_with_no_heritability_is_missing_with_its_reason(genome):
    z = np.concatenate([np.linalg.cholesky(r) @ np.random.default_rng(2).normal(size=80) for r in genome.matrices])
    z -= 0.01 * genome.r @ z
    other = genome.z(np.random.default_rng(3))[:, 0]
    result = hdl_rg([genome.stats(z, "flat"), genome.stats(other, "other")], genome.panel)
    assert result.tables["pairs"]["rg"][0] is None
    assert "h2 of flat is not positive" in result.tables["pairs"]["note"][0]
    assert not result.failures


def test_z_that_do_not_follow_the_ld_fail(genome, rng):
    z = genome.z(rng, h2=(0.05, 0.05))[:, 0]
    with pytest.raises(InputError, match="signs of z contradict the LD"):
        hdl_h2(genome.stats(z * rng.choice([-1, 1], genome.m, p=[0.15, 0.85])), genome.panel)
    noisy = genome.stats(z + 0.8 * rng.normal(size=genome.m))
    assert "do not follow the LD" in hdl_h2(noisy, genome.panel).failures[0]


def test_a_panel_without_ld_fails(rng):
    genome = Blocks([np.eye(50)] * 10)
    assert "no clear maximum" in hdl_h2(genome.stats(genome.z(rng)[:, 0]), genome.panel).failures[0]


def test_traits_share_a_decomposition_unless_one_is_sparse(genome, rng):
    z, order = genome.z(rng)[:, 0], rng.permutation(genome.m)
    studies = [genome.stats(z, rows=rows) for rows in (order[50:], order[:-50], order, order[::2])]
    groups = group_pairs(line_up(studies, genome.panel), [(a, b) for b in range(4) for a in range(b)])
    assert [sorted(group.pairs) for group in groups] == [[(0, 1), (0, 2), (1, 2)], [(0, 3), (1, 3), (2, 3)]]
    assert groups[0].index.size == genome.m - 100


def test_what_hdl_cannot_do_is_refused(genome, rng):
    z = genome.z(rng)[:, 0]
    with pytest.raises(InputError, match=r"lie in 4 of the blocks.*ldsc local"):
        hdl_h2(genome.stats(z, rows=slice(320)), genome.panel)
    with pytest.raises(InputError, match="every z is 0"):
        hdl_h2(genome.stats(0 * z), genome.panel)
    small = ld_from_genotypes(make_genotypes(linked_counts(rng, 100, 50)), Window(variants=10))
    with pytest.raises(InputError, match="at least 300 people"):
        hdl_h2(genome.stats(z), small)
