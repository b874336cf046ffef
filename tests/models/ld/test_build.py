from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.io.genotypes import read_genotypes
from bayesgen_cli.models.ld import build
from bayesgen_cli.models.ld.blocks import best_cuts, cut_costs
from bayesgen_cli.models.ld.build import ld_from_genotypes
from bayesgen_cli.models.ld.decay import edge_r2, narrow_window
from bayesgen_cli.models.ld.sums import ld_scores
from bayesgen_cli.models.ld.window import Window
from tests.ld_support import labelled, linked_counts, plain_r


def within(m, reach):
    return np.abs(np.subtract.outer(np.arange(m), np.arange(m))) <= reach


@pytest.mark.parametrize("n", [3, 16, 17, 511, 1100])
@pytest.mark.parametrize("missing", [0, 0.03, 0.4])
def test_r_is_that_of_mean_imputed_counts(rng, n, missing):
    counts = linked_counts(rng, n, 300, missing)
    counts[0], counts[1] = 0, 2
    panel = ld_from_genotypes(labelled(counts), Window(variants=70))
    np.testing.assert_allclose(panel.matrix(np.arange(300)), plain_r(counts) * within(300, 70), atol=3e-6)


def test_sums_do_not_overflow_where_nearly_everyone_has_two_copies(rng):
    counts = np.where(rng.random((70_000, 5)) < 0.001, 1.0, 2.0)
    counts[::2, 3] = counts[::2, 2]
    panel = ld_from_genotypes(labelled(counts), Window(variants=5))
    np.testing.assert_allclose(panel.matrix(np.arange(5)), plain_r(counts), atol=1e-6)


def test_dosages(rng):
    counts = np.rint(np.clip(linked_counts(rng, 200, 300, 0.02) + rng.normal(0, 0.2, (200, 300)), 0, 2) * 127) / 127
    panel = ld_from_genotypes(labelled(counts, dosages=True), Window(variants=70))
    np.testing.assert_allclose(panel.matrix(np.arange(300)), plain_r(counts) * within(300, 70), atol=2e-6)


def test_a_part_of_a_matrix(rng):
    counts, index = linked_counts(rng, 50, 900), np.array([3, 40, 41, 600, 601, 870])
    panel = ld_from_genotypes(labelled(counts), Window(variants=600))
    np.testing.assert_allclose(
        panel.matrix(index), (plain_r(counts) * within(900, 600))[np.ix_(index, index)], atol=1e-6
    )


def test_scores_over_windows_of_uneven_size(rng):
    n, m = 80, 700
    counts, weights = linked_counts(rng, n, m, 0.01), rng.normal(size=(m, 3))
    chrom, pos = np.repeat([1, 2], [300, 400]), np.cumsum(rng.integers(1, 300, m))
    panel = ld_from_genotypes(labelled(counts, chrom=chrom, pos=pos), Window(kb=9), "auto")
    near = (np.abs(np.subtract.outer(pos, pos)) <= 9000) & np.equal.outer(chrom, chrom)
    r2 = plain_r(counts) ** 2
    np.testing.assert_allclose(ld_scores(panel, weights), (r2 - (1 - r2) / (n - 2)) * near @ weights, atol=2e-5)


def test_order_and_alleles_change_nothing_but_signs(rng):
    counts = linked_counts(rng, 3300, 500, 0.01)
    genotypes = labelled(counts, chrom=np.repeat([10, 2], 250), pos=np.arange(500) // 2 * 100 + 1)
    order, samples, signs = rng.permutation(500), rng.permutation(3300), rng.choice([-1, 1], 500)
    turned = replace(labelled(np.where(signs < 0, 2 - counts, counts)), variants=genotypes.variants)
    first = ld_from_genotypes(genotypes, Window(kb=2), "auto", largest_block=100)
    second = ld_from_genotypes(
        turned.take_variants(order).take_samples(samples), Window(kb=2), "auto", largest_block=100
    )
    assert first.variants["chrom"][0] == "2" and first.variants["variant"].equals(second.variants["variant"])
    np.testing.assert_array_equal(first.block_bounds, second.block_bounds)
    signs = signs[first.variants["variant"].str.slice(1).cast(int)]
    np.testing.assert_allclose(
        first.matrix(np.arange(500)) * np.outer(signs, signs), second.matrix(np.arange(500)), atol=1e-6
    )


def test_blocks_are_found_where_ld_breaks(rng):
    breaks = [130, 370, 500, 810]
    counts = linked_counts(rng, 600, 1000, breaks=breaks, stickiness=0.97)
    panel = ld_from_genotypes(labelled(counts), Window(variants=100), "auto", largest_block=400)
    assert panel.block_bounds.tolist() == [0, *breaks, 1000]
    index = np.arange(500, 810)
    np.testing.assert_allclose(panel.matrix(index), plain_r(counts[:, index]), atol=1e-6)
    r2 = plain_r(counts) ** 2 * within(1000, 100)
    assert cut_costs(panel, 1)[600] == pytest.approx((r2 * (r2 > 16 / 600))[:600, 600:].sum(), abs=0.01)


@pytest.mark.parametrize("size", [1, 2, 9, 11, 49, 1000, 20_001])
@pytest.mark.parametrize(("typical", "largest"), [(5, 10), (200, 400), (2000, 4000)])
def test_found_blocks_cover_a_chromosome_within_their_limit(rng, size, typical, largest):
    cuts = best_cuts(rng.exponential(100, size + 1), typical, largest)
    assert (cuts[0], cuts[-1]) == (0, size) and 0 < np.diff(cuts).min() <= np.diff(cuts).max() <= largest


def test_given_blocks_gaps_and_a_chromosome_without_any(rng):
    genotypes = labelled(linked_counts(rng, 50, 40), chrom=np.repeat(["1", "X"], 20))
    intervals = pl.DataFrame({"chrom": ["chr1", "chr1", "chr5"], "start": [1200, 200, 0], "stop": [1500, 1000, 9]})
    panel = ld_from_genotypes(genotypes, Window(kb=0.1), intervals, blocks_only=True)
    assert panel.block_bounds.tolist() == [0, 2, 10, 12, 15, 20, 40]
    assert panel.window_ends[[0, 2, 9, 10]].tolist() == [2, 10, 10, 12]
    with pytest.raises(InputError, match=r"'chr5'.*has '1', 'X'"):
        ld_from_genotypes(genotypes, Window(), intervals.tail(1))


@pytest.mark.parametrize(
    ("cm_per_mb", "chosen"),
    [(1.3, Window(cm=1)), (0, Window(kb=1000)), (0.013, Window(kb=1000)), (1e6, Window(kb=1000))],
)
def test_the_default_window_uses_only_a_believable_map(rng, cm_per_mb, chosen):
    pos = np.arange(1, 21) * 100_000
    variants = labelled(linked_counts(rng, 9, 20), pos=pos, cm=pos * cm_per_mb / 1e6).variants
    assert build.choose_window(Window(), variants, "g") == chosen


def test_the_default_window_grows_until_ld_has_died_away(rng):
    genotypes = labelled(linked_counts(rng, 500, 1000, stickiness=0.97), pos=np.arange(1, 1001) * 100_000)
    panel, narrow = ld_from_genotypes(genotypes), ld_from_genotypes(genotypes, Window(kb=1000))
    assert panel.window_ends[0] == 81 and not narrow_window(panel)
    assert edge_r2(narrow) == pytest.approx(0.97**20, rel=0.1) and "wider window" in narrow_window(narrow)[0]


def test_what_cannot_give_ld_is_named(rng, monkeypatch):
    counts = linked_counts(rng, 20, 30)
    with pytest.raises(InputError, match=r"no genetic map.*--window-kb"):
        ld_from_genotypes(labelled(counts), Window(cm=1))
    with pytest.raises(InputError, match=r"no positions.*--window-variants"):
        ld_from_genotypes(labelled(counts, pos=[0] * 30))
    with pytest.raises(InputError, match="no variant varies"):
        ld_from_genotypes(labelled(counts * 0))
    with pytest.raises(InputError, match="at least 3 samples"):
        ld_from_genotypes(labelled(counts[:2]))
    with pytest.raises(SettingError, match="Give one"):
        Window(kb=1, cm=1)
    monkeypatch.setattr(build, "MAX_IN_REACH", 10)
    with pytest.raises(InputError, match=r"limit is 10. Narrow the window"):
        ld_from_genotypes(labelled(counts))


def test_constant_variants_are_dropped_and_listed(rng):
    counts = linked_counts(rng, 20, 5)
    counts[:, 1], counts[:, 3] = 2, np.nan
    panel = ld_from_genotypes(labelled(counts))
    assert panel.dropped["id"].to_list() == ["v1", "v3"]
    np.testing.assert_allclose(panel.matrix(np.arange(3)), plain_r(counts[:, ::2]), atol=1e-6)


def test_the_lactase_haplotype(shared):
    panel = ld_from_genotypes(read_genotypes(shared / "1000g-dense" / "eur_lct.vcf.gz"))
    pair = panel.variants["variant"].is_in(["rs4988235", "rs182549"]).arg_true().to_numpy()
    assert panel.matrix(pair)[0, 1] ** 2 == pytest.approx(0.996, abs=0.001)
