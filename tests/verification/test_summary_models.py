"""Fits to summary statistics: against their genotype twins, closed forms, and the truth under a poor panel."""

from dataclasses import replace

import msprime
import numpy as np
import polars as pl
import pytest

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.annotations import Annotations, AnnotationValues
from bayesgen_cli.data.dropped import nothing_dropped
from bayesgen_cli.data.ld import panel_of_blocks
from bayesgen_cli.data.sumstats import SUMSTATS_SCHEMA, SumStats
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.data.variant_values import VariantValues
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.ld.build import ld_from_genotypes
from bayesgen_cli.models.ld.mismatch import BlockLikelihood
from bayesgen_cli.models.ld.window import Window
from bayesgen_cli.models.polygenic.api import polygenic
from bayesgen_cli.models.polygenic.catalogue import MODELS
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.polygenic.summary.api import polygenic_from_sumstats
from bayesgen_cli.models.polygenic.summary.packing import block_equations, join_equations
from bayesgen_cli.models.polygenic.summary.settings import LdSettings
from bayesgen_cli.models.polygenic.summary.splitting import split
from bayesgen_cli.models.polygenic.summary.study import make_problem, usable_study
from tests.ld_support import block_matrix, labelled, linked_counts, plain_r
from tests.support import quick_only

SHORT = Sampling(chains=2, iterations=600, burn_in=200)


def study_of(variants, **columns):
    table = variants.with_columns(**dict.fromkeys(("freq", "beta", "se", "info"))).with_columns(**columns)
    return SumStats(table.select(SUMSTATS_SCHEMA.names()).cast(SUMSTATS_SCHEMA))


def least_squares(genotypes, counts, y):
    n, r = y.size, np.corrcoef(y, counts.T)[0, 1:]
    beta, z = r * y.std() / counts.std(axis=0), r * np.sqrt((n - 2) / (1 - r**2))
    return study_of(genotypes.variants, freq=counts.mean(axis=0) / 2, beta=beta, se=beta / z, z=z, n=n)


@pytest.mark.parametrize("model", quick_only(MODELS, "bayesa", "bayescpi", "bayesr", "bayesrc", "bslmm"))
def test_each_model_gives_its_genotype_twins_posterior(rng, model):
    n, m = 300, 60
    counts = linked_counts(rng, n, m)
    y = 3 * (counts[:, [5, 30, 31, 50]] @ [0.5, -0.4, 0.3, 0.25] + rng.normal(size=n))
    # BayesS's pi mixes slowly here, and every inclusion probability moves with it.
    genotypes, sampling = (
        labelled(counts),
        Sampling(chains=2, iterations=24_000 if model in ("bayess", "bayesrs") else 6000),
    )
    notes = Annotations(genotypes.variants["variant"], ("a", "b"), np.arange(m) // 30, None, nothing_dropped())
    common = {"sampling": sampling, "annotations": notes if model == "bayesrc" else None}
    trait = Trait("y", y, False, np.ones((n, 1)), ("intercept",))
    twin = polygenic(genotypes, trait, model, settings=Settings(inference="gibbs"), **common)
    r = plain_r(counts)
    panel = panel_of_blocks(genotypes.variants.with_columns(freq=counts.mean(axis=0) / 2), n, [m], lambda _: r)
    ours = polygenic_from_sumstats(
        least_squares(genotypes, counts, y), panel, model, ld=LdSettings(in_sample=True), **common
    )

    found, expected = ours.tables["effects"], twin.tables["effects"]
    # With pi fixed, a rarely visited mode makes the SDs noisy.
    for column, tolerance in {"beta": 0.08, "sd": 0.35 if model in ("bayesb", "bayesc") else 0.12, "pip": 0.2}.items():
        assert np.linalg.norm(found[column] - expected[column]) < tolerance * np.linalg.norm(expected[column])
    (_, h2, sd, *_), (_, their_h2, their_sd, *_) = (result.tables["summary"].row(0) for result in (ours, twin))
    assert h2 == pytest.approx(their_h2, abs=0.08 * sd) and sd == pytest.approx(their_sd, rel=0.05)


def test_rounding_leaves_no_negative_eigenvalue(rng):
    r = plain_r(linked_counts(rng, 20, 700))
    equations = block_equations(BlockLikelihood(r, np.zeros(700), 1.0, 0.0), np.ones(700), rounded=True)
    assert np.linalg.eigvalsh(block_matrix(equations, 0))[0] > 0
    np.testing.assert_allclose(block_matrix(equations, 0), r, atol=2e-3)


def test_the_folds_are_independent_and_of_their_own_size(rng):
    r, count = plain_r(linked_counts(rng, 100, 3)), 4000
    equations = join_equations(
        block_equations(BlockLikelihood(r, noise / 10, 100.0, 0.0), np.ones(3))
        for noise in rng.multivariate_normal(np.zeros(3), r, count)
    )
    folds = list(split(equations, 4, seed=1, threads=1))
    np.testing.assert_allclose(sum(fold.held_out for fold in folds) / 4, equations.products, atol=1e-4)
    parts = [folds[0].training.products / 75**0.5, folds[0].held_out / 20]
    both = np.hstack([part[: 3 * count].reshape(count, 3) for part in parts])
    np.testing.assert_allclose(np.cov(both.T), np.kron(np.eye(2), r), atol=0.07)
    np.testing.assert_allclose(block_matrix(folds[0].training, 0), 75 * r, rtol=1e-5)


class Population:
    """A large study of it, and a panel of 150 others."""

    def __init__(self, m=1500, n=40_000):
        rng = np.random.default_rng(3)
        counts = linked_counts(rng, 4150, m, breaks=range(150, m, 150), stickiness=0.96)
        self.n, self.sd = n, counts[150:].std(axis=0)
        self.r = plain_r(counts[150:]) * np.equal.outer(np.arange(m) // 150, np.arange(m) // 150)
        self.root = np.linalg.cholesky(self.r + 1e-8 * np.eye(m))
        self.panel = ld_from_genotypes(labelled(counts[:150]), Window(variants=100), "auto", largest_block=300)
        self.variants, self.freq = self.panel.variants, counts[150:].mean(axis=0) / 2

    def study(self, rng, chances=0.02, h2=0.1, flips=0.0, least_n=1.0):
        effects = rng.normal(size=self.sd.size) * (rng.random(self.sd.size) < chances)
        effects *= np.sqrt(h2 / (effects @ self.r @ effects))
        n = self.n * rng.uniform(least_n, 1, effects.size)
        marginal = self.r @ effects + self.root @ rng.normal(size=n.size) / self.n**0.5
        marginal += rng.normal(size=n.size) * np.sqrt(1 / n - 1 / self.n)
        z = marginal * np.sqrt(n) * np.where(rng.random(n.size) < flips, -1, 1)
        return effects, study_of(self.variants, freq=self.freq, z=z, n=n)

    def accuracy(self, result, effects):
        weights = self.variants.join(result.tables["effects"], "variant", "left", maintain_order="left")["beta"]
        found = weights.fill_null(0).to_numpy() * self.sd
        return (found @ self.r @ effects) / np.sqrt(found @ self.r @ found)


@pytest.fixture(scope="module")
def population():
    return Population()


def test_a_small_panel_flips_and_uneven_n_do_little_harm_unless_the_ld_is_taken_as_exact(population, rng):
    effects, stats = population.study(rng, flips=0.01, least_n=0.7)
    result = polygenic_from_sumstats(stats, population.panel, sampling=SHORT)
    assert population.accuracy(result, effects) ** 2 > 0.085
    assert result.tables["summary"]["estimate"][0] == pytest.approx(0.1, rel=0.15)
    assert not any("diverged" in failure or "does not fit" in failure for failure in result.failures)
    trusting = polygenic_from_sumstats(stats, population.panel, sampling=SHORT, ld=LdSettings(in_sample=True))
    assert "Leave --in-sample out" in trusting.failures[0]


def test_tags_lose_little_of_the_accuracy_or_h2(population, rng):
    effects, stats = population.study(rng, least_n=0.7)
    whole, tagged = (
        polygenic_from_sumstats(stats, population.panel, sampling=SHORT, ld=LdSettings(tag_r2=r2)) for r2 in (1, 0.95)
    )
    assert "n_tags" not in whole.record and tagged.record["n_tags"] < 0.7 * effects.size
    assert tagged.tables["effects"].height == whole.tables["effects"].height
    assert population.accuracy(tagged, effects) > 0.98 * population.accuracy(whole, effects)
    assert tagged.tables["summary"]["estimate"][0] == pytest.approx(whole.tables["summary"]["estimate"][0], rel=0.05)


def test_inflation_that_ld_does_not_explain_is_not_taken_for_heritability(rng):
    counts = linked_counts(rng, 2000, 6000, breaks=rng.choice(6000, 500), stickiness=0.97)
    panel = ld_from_genotypes(labelled(counts), Window(variants=40), "auto")
    z = np.sqrt(2) * rng.normal(size=2000) @ ((counts - counts.mean(axis=0)) / counts.std(axis=0)) / np.sqrt(2000)
    result = polygenic_from_sumstats(study_of(panel.variants, z=z, n=50_000), panel, sampling=SHORT)
    assert "relatives or population structure" in result.failures[0]
    assert result.tables["summary"]["estimate"][0] < 0.003


def test_a_panel_of_another_ancestry_fails_and_names_that_cause(rng):
    def two_populations():
        history = msprime.Demography.isolated_model([4000] * 3)
        history.add_population_split(900, derived=[0, 1], ancestral=2)
        trees = msprime.sim_ancestry(
            {0: 1300, 1: 300}, demography=history, sequence_length=4e6, recombination_rate=2e-8, random_seed=1
        )
        haplotypes = msprime.sim_mutations(trees, 3e-8, model="binary", random_seed=1).genotype_matrix().T
        samples = np.split(haplotypes[::2] + haplotypes[1::2], [1000, 1300])
        common = np.all([np.abs(counts.mean(axis=0) - 1) < 0.94 for counts in samples], axis=0)
        return (counts[:, common].astype(float) for counts in samples)

    studied, same, other = two_populations()
    z = rng.normal(size=1000) @ ((studied - studied.mean(axis=0)) / studied.std(axis=0)) / np.sqrt(1000)
    panels = [ld_from_genotypes(labelled(counts), Window(variants=200), "auto") for counts in (same, other)]
    stats, tolerant = study_of(panels[0].variants, z=z, n=50_000), LdSettings(max_outliers=1)
    assert not posed(stats, panels[0], ld=tolerant).failures
    assert "another ancestry" in posed(stats, panels[1], ld=tolerant).failures[0]


def test_a_small_panel_in_blocks_far_larger_than_its_ld_is_nearly_as_good_as_in_sample_ld(rng):
    n, m, h2 = 6000, 2000, 0.25
    counts = linked_counts(rng, n + 350, m, breaks=range(50, m, 50), stickiness=0.95)
    studied, genotypes = counts[350:], labelled(counts[:350])
    genetic = studied[:, rng.choice(m, 30, replace=False)] @ rng.normal(size=30)
    y = genetic * h2**0.5 / genetic.std() + rng.normal(0, (1 - h2) ** 0.5, n)
    stats, variants = (
        least_squares(genotypes, studied, y),
        genotypes.variants.with_columns(freq=studied.mean(axis=0) / 2),
    )
    panel = panel_of_blocks(
        variants, 350, [1000] * 2, [plain_r(half) for half in np.hsplit(counts[:350], 2)].__getitem__
    )
    exact = panel_of_blocks(variants, n, [50] * 40, [plain_r(part) for part in np.hsplit(studied, 40)].__getitem__)
    fits = (
        polygenic_from_sumstats(stats, panel, sampling=SHORT),
        polygenic_from_sumstats(stats, exact, sampling=SHORT, ld=LdSettings(in_sample=True)),
    )
    r, best_r = (np.corrcoef(studied @ fit.tables["effects"]["beta"].to_numpy(), genetic)[0, 1] for fit in fits)
    estimate, best_estimate = (fit.tables["summary"]["estimate"][0] for fit in fits)
    assert r > best_r - 0.02 and estimate == pytest.approx(best_estimate, rel=0.05)


def test_an_n_that_is_far_too_small_fails(population, rng):
    stats = population.study(rng)[1]
    result = polygenic_from_sumstats(
        replace(stats, table=stats.table.with_columns(n=1500.0)), population.panel, sampling=SHORT
    )
    assert "LD or N does not fit" in result.failures[0]


def test_low_rank_at_a_cut_of_one_is_the_whole_block(population, rng):
    effects, stats = population.study(rng)
    whole, full, cut = (
        polygenic_from_sumstats(stats, population.panel, "blup", sampling=SHORT, ld=LdSettings(ld_cut=share))
        for share in (None, 1.0, 0.95)
    )
    assert np.corrcoef(whole.tables["effects"]["beta"], full.tables["effects"]["beta"])[0, 1] > 0.99
    assert population.accuracy(cut, effects) == pytest.approx(population.accuracy(whole, effects), rel=0.03)


def test_splitting_estimates_the_accuracy_and_picks_the_sparse_model(population, rng):
    effects, stats = population.study(rng, h2=0.02, chances=0.01)
    result = polygenic_from_sumstats(stats, population.panel, ["blup", "sbayesr"], cv=5, sampling=SHORT)
    assert result.record["model"] == "sbayesr" and result.tables["cv"].height == 10
    assert result.tables["accuracy"]["r"][1] == pytest.approx(population.accuracy(result, effects), abs=0.02)


@pytest.mark.parametrize("as_classes", [True, False])
def test_annotations_that_carry_signal_show_as_enrichment(population, rng, as_classes):
    member = rng.random(population.sd.size) < 0.1
    effects, stats = population.study(rng, chances=np.where(member, 0.3, 0.002), h2=0.05)
    parts = (1 - member, None) if as_classes else (None, AnnotationValues.of([member, rng.normal(size=member.size)]))
    notes = Annotations(population.variants["variant"], ("near", "other"), *parts, nothing_dropped())
    result = polygenic_from_sumstats(stats, population.panel, "sbayesrc", annotations=notes, sampling=SHORT)
    found = result.tables["summary"].filter(pl.col("parameter") == "enrichment:near")["estimate"].item()
    assert found == pytest.approx((effects[member] ** 2).sum() / (effects**2).sum() / member.mean(), rel=0.25)
    plain = polygenic_from_sumstats(stats, population.panel, "sbayesr", sampling=SHORT)
    assert population.accuracy(result, effects) > population.accuracy(plain, effects)


def test_a_hopeless_run_ends_at_once_with_no_weights(population, rng):
    stats = population.study(rng, flips=0.05)[1]
    with pytest.raises(InputError, match="signs of z contradict the LD"):
        polygenic_from_sumstats(stats, population.panel, ld=LdSettings(in_sample=True))
    result = polygenic_from_sumstats(stats, population.panel, ld=LdSettings(in_sample=True, max_outliers=1))
    assert "diverged" in result.failures[0] and result.record["iterations"] < 5000
    assert result.tables["effects"]["beta"].count() == 0


def test_blocks_that_cut_through_ld_are_redrawn_or_else_warned_of(population, rng):
    stats, cut = population.study(rng)[1], replace(population.panel, block_bounds=np.arange(0, 1501, 10))
    redrawn, whole = (polygenic_from_sumstats(stats, panel, sampling=SHORT) for panel in (cut, population.panel))
    assert redrawn.tables["summary"]["estimate"][0] == pytest.approx(whole.tables["summary"]["estimate"][0], rel=0.03)
    assert "between blocks" not in " ".join(redrawn.warnings)
    assert "between blocks" in " ".join(posed(stats, cut, ld=LdSettings(in_sample=True)).warnings)


def posed(stats, panel, settings=Settings(), ld=LdSettings(), weights=None):
    return make_problem(usable_study(stats, panel, ld, weights, 1), panel, settings, ld, marker_weights=weights)


def test_a_huge_effect_gets_its_correlation_and_each_variant_its_own_n_and_prior_scale(rng):
    counts = np.column_stack([rng.binomial(2, freq, 1000) for freq in (0.1, 0.3, 0.5)]).astype(float)
    y, genotypes = 3 * counts[:, 0] + rng.normal(size=1000), labelled(counts)
    variants = genotypes.variants.with_columns(freq=counts.mean(axis=0) / 2)
    panel, stats = panel_of_blocks(variants, 10**6, [3], lambda _: np.eye(3)), least_squares(genotypes, counts, y)
    weights = VariantValues(variants["variant"], np.array([1, 0.5, 0.25]), nothing_dropped())
    problem = posed(stats, panel, Settings(alpha=-0.5), weights=weights)
    np.testing.assert_allclose(problem.marginal, np.corrcoef(y, counts.T)[0, 1:])
    np.testing.assert_allclose(
        problem.markers.marker_scale, weights.values / np.sqrt(problem.markers.variance), rtol=1e-6
    )
    uneven = posed(study_of(variants, z=1.0, n=pl.Series([1000, 4000, 2000])), panel, ld=LdSettings(ld_noise=1e-4))
    np.testing.assert_allclose(uneven.equations.blocks.squares / uneven.markers.variance, [1000, 4000, 2000], rtol=0.01)


def test_a_loud_wrong_sign_is_dropped_before_the_fit(population, rng):
    table = population.study(rng, h2=0.3)[1].table
    loud = int((np.abs(table["z"].to_numpy()) * (np.sort(population.r**2)[:, -3] > 0.9)).argmax())
    turned = table.with_columns(pl.col("z") * np.where(np.arange(table.height) == loud, -1, 1))
    assert table["variant"][loud] in posed(SumStats(turned), population.panel).dropped["id"]


def test_a_cut_leaves_out_the_part_of_z_that_the_kept_eigenvectors_lack(population, rng):
    problem = posed(population.study(rng)[1], population.panel, ld=LdSettings(in_sample=True, ld_cut=0.8))
    values, vectors = np.linalg.eigh(block_matrix(problem.equations, 0))
    products = problem.equations.products[: values.size]
    assert np.linalg.norm(products @ vectors[:, values < 1e-3 * values[-1]]) < 0.01 * np.linalg.norm(products)


def test_one_ruined_block_fails_though_h2_is_sane(rng):
    r = np.array([[1, 0.999], [0.999, 1]])
    variants = labelled(linked_counts(rng, 50, 2)).variants.with_columns(freq=0.3)
    stats, panel = (
        study_of(variants, z=pl.Series([8.0, 5.0]), n=10**6),
        panel_of_blocks(variants, 500, [2], lambda _: r),
    )
    result = polygenic_from_sumstats(stats, panel, "blup", sampling=SHORT, ld=LdSettings(in_sample=True))
    assert result.tables["summary"]["estimate"][0] < 0.1 and "diverged in 1 block" in result.failures[0]
