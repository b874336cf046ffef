from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.weights import weights_from_effects
from bayesgen_cli.models.score import score, sums
from tests.support import make_genotypes, random_counts


def effects_for(genotypes, beta):
    return genotypes.variants.with_columns(freq=pl.lit(None, pl.Float64), beta=pl.Series(beta, dtype=pl.Float64))


def scores_of(genotypes, weights, **options):
    return score(genotypes, weights, **options).tables["scores"]["score"].to_numpy()


def imputed(values):
    return np.where(np.isnan(values), np.nanmean(values, axis=0), values)


def relabelled(genotypes, **columns):
    return replace(genotypes, variants=genotypes.variants.with_columns(**columns))


@pytest.mark.parametrize("dosages", [False, True])
@pytest.mark.parametrize(("n", "m"), [(2, 1), (3, 17), (129, 35), (4099, 16)])
def test_the_score_is_the_plain_sum(rng, n, m, dosages):
    counts = random_counts(rng, n, m, missing=0.1)
    if dosages:
        counts = np.rint(np.clip(counts + rng.normal(0, 0.2, counts.shape), 0, 2) * 127) / 127
    genotypes, beta = make_genotypes(counts, dosages), rng.normal(size=m) * 10.0 ** rng.integers(-6, 2, m)
    assert_allclose(scores_of(genotypes, effects_for(genotypes, beta)), imputed(counts) @ beta, rtol=0, atol=1e-12)


def test_threads_and_blocks(rng, monkeypatch):
    monkeypatch.setattr(sums, "_BLOCK_BYTES", 1)
    counts = random_counts(rng, 30, 700, missing=0.05)
    genotypes, beta = make_genotypes(counts), rng.normal(size=700) * (rng.random(700) < 0.8)
    one, three = (scores_of(genotypes, effects_for(genotypes, beta), threads=threads) for threads in (1, 3))
    assert_array_equal(one, three)
    assert_allclose(one, imputed(counts) @ beta)


def test_swaps_flips_and_shuffles_change_nothing(rng):
    n, m = 200, 60
    counts = rng.binomial(2, rng.choice([0.15, 0.85], m), (n, m)).astype(float)
    counts[rng.random((n, m)) < 0.05] = np.nan
    pairs = rng.choice(["AG", "CA", "AT", "GC"], m)

    def spelled(genotypes, pairs):
        first, second = zip(*pairs, strict=True)
        return relabelled(genotypes, effect_allele=pl.Series(first), other_allele=pl.Series(second))

    def flipped(pairs):
        return [pair.translate(str.maketrans("ACGT", "TGCA")) if rng.random() < 0.5 else pair for pair in pairs]

    beta, swap = rng.normal(size=m), rng.random(m) < 0.5
    effects = effects_for(spelled(make_genotypes(counts), flipped(pairs)), beta)
    effects = effects.with_columns(freq=np.nanmean(counts, axis=0) / 2)[rng.permutation(m)]
    swapped_pairs = [pair[::-1] if turn else pair for pair, turn in zip(pairs, swap, strict=True)]
    genotypes = spelled(make_genotypes(np.where(swap, 2 - counts, counts)), flipped(swapped_pairs))
    result = score(genotypes.take_variants(rng.permutation(m)), effects)
    assert result.dropped.is_empty()
    assert_allclose(result.tables["scores"]["score"], imputed(counts) @ beta, atol=1e-12)


def test_dominant_and_recessive_terms_on_one_variant_add_up(rng):
    counts = random_counts(rng, 40, 1, missing=0.2)
    weights = weights_from_effects(effects_for(make_genotypes(counts), [1.0]))
    table = pl.concat([weights.table] * 2).with_columns(
        effect_allele=pl.lit("G"),
        other_allele=pl.lit("A"),
        weight_1=pl.Series([3.0, 0.0]),
        weight_2=pl.Series([3.0, 5.0]),
        term=pl.Series([1, 2]),
    )
    worth = np.where(np.isnan(counts), np.nan, 3.0 * (counts < 2) + 5.0 * (counts == 0))
    assert_allclose(scores_of(make_genotypes(counts), replace(weights, table=table)), imputed(worth)[:, 0])
    with pytest.raises(InputError, match="need calls"):
        score(make_genotypes(counts, dosages=True), replace(weights, table=table))


def test_the_share_of_weight_decides_not_the_count(rng):
    genotypes = make_genotypes(counts := random_counts(rng, 10, 4))
    effects, three = effects_for(genotypes, [1, -1, 1, -7]), genotypes.take_variants(np.arange(3))
    with pytest.raises(InputError, match=r"only 30\.0% .*1 not in the genotypes.*--min-matched"):
        score(three, effects)
    result = score(three, effects, min_matched=0.3)
    assert_allclose(result.tables["scores"]["score"], counts[:, :3] @ [1, -1, 1])
    assert result.dropped.rows() == [("weight", "v3", "not in the genotypes")]
    assert "partial" in result.warnings[0]


def test_chromosomes_scored_apart_add_up(rng):
    genotypes = relabelled(make_genotypes(random_counts(rng, 10, 6)), chrom=pl.Series(list("112233")))
    effects = effects_for(genotypes, rng.normal(size=6)).with_columns(chrom="chr" + pl.col("chrom"))
    parts = [score(genotypes.take_variants(np.arange(first, first + 2)), effects) for first in (0, 2, 4)]
    assert all("partial" in part.warnings[0] and part.record["matching"]["share"] == 1 for part in parts)
    assert_allclose(sum(part.tables["scores"]["score"].to_numpy() for part in parts), scores_of(genotypes, effects))


def test_plinks_code_for_x_is_translated_only_for_human_weights(rng):
    genotypes = relabelled(make_genotypes(counts := random_counts(rng, 10, 1)), chrom=pl.lit("23"))
    weights = weights_from_effects(effects_for(genotypes, [1]).with_columns(variant=pl.lit("x"), chrom=pl.lit("X")))
    assert_array_equal(scores_of(genotypes, replace(weights, human=True)), counts[:, 0])
    with pytest.raises(InputError, match="no variant can be scored"):
        score(genotypes, weights, min_matched=0)


def test_a_variant_without_calls_is_dropped(rng):
    counts = random_counts(rng, 10, 3)
    counts[:, 1] = np.nan
    result = score(genotypes := make_genotypes(counts), effects_for(genotypes, [1, 1, 1]))
    assert_array_equal(result.tables["scores"]["score"], np.nansum(counts, axis=1))
    assert result.dropped.rows() == [("weight", "v1", "no sample is called")]


def test_weights_of_zero_give_scores_of_zero(rng):
    genotypes = make_genotypes(random_counts(rng, 5, 2))
    assert_array_equal(scores_of(genotypes, effects_for(genotypes, [0, 0])), np.zeros(5))


def test_bits_past_the_last_sample_do_not_move_the_mean(rng):
    counts, beta = random_counts(rng, 8, 20, missing=0.2), rng.normal(size=20)
    genotypes = make_genotypes(counts)
    genotypes = replace(genotypes, samples=genotypes.samples[:5])
    assert_allclose(scores_of(genotypes, effects_for(genotypes, beta)), imputed(counts[:5]) @ beta)
