import h5py
import numpy as np
import pytest

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.ld import read_ld, write_ld
from bayesgen_cli.models.ld.build import ld_from_genotypes
from bayesgen_cli.models.ld.sums import ld_scores
from bayesgen_cli.models.ld.window import Window
from tests.ld_support import labelled, linked_counts, plain_r
from tests.support import read_tsv, write_plink

M = 700
EVERY = np.arange(M)


@pytest.fixture
def genotypes(rng):
    return labelled(linked_counts(rng, 90, M, 0.01), chrom=np.repeat(["1", "2", "10"], [300, 30, 370]))


@pytest.fixture
def panel(genotypes):
    return ld_from_genotypes(genotypes, Window(variants=40), "auto", largest_block=150)


@pytest.mark.parametrize(("bits", "step"), [(8, 1 / 127), (16, 1 / 32767), (32, 0)])
def test_a_store_holds_the_panel_to_half_a_step(panel, tmp_path, bits, step):
    write_ld(panel, tmp_path / "ld.h5", bits=bits)
    stored = read_ld(tmp_path / "ld.h5")
    assert stored.variants.equals(panel.variants) and stored.n_samples == 90
    np.testing.assert_array_equal(stored.block_bounds, panel.block_bounds)
    np.testing.assert_allclose(stored.matrix(EVERY), panel.matrix(EVERY), atol=step / 2 + 2e-7)
    np.testing.assert_allclose(
        ld_scores(stored, np.ones((M, 1))), ld_scores(panel, np.ones((M, 1))), atol=9 * step + 1e-5
    )


def test_stores_of_single_chromosomes_join_in_any_order(genotypes, panel, tmp_path):
    for chrom in ("10", "1", "2"):
        part = genotypes.drop_variants((genotypes.variants["chrom"] != chrom).to_numpy(), "elsewhere")
        part = ld_from_genotypes(part, Window(variants=40), "auto", largest_block=150)
        write_ld(part, tmp_path / f"ld{chrom}.h5", bits=32, eigen=True)
    for pattern in ("ld{10,1,2}.h5", "ld{?,10}.h5"):
        joined = read_ld(f"{tmp_path}/{pattern}")
        assert joined.variants.equals(panel.variants)
        np.testing.assert_array_equal(joined.block_bounds, panel.block_bounds)
        np.testing.assert_allclose(joined.matrix(EVERY), panel.matrix(EVERY), atol=2e-7)
    last, index = panel.n_blocks - 1, EVERY[panel.block_bounds[-2] :]
    np.testing.assert_allclose(joined.stored_eigen(last)[0], panel.eigen(last, index, 0.995)[0], atol=1e-5)
    with pytest.raises(InputError, match=r"ld3.h5: no such LD store. It is part of"):
        read_ld(f"{tmp_path}/ld{{1..3}}.h5")
    with pytest.raises(InputError, match="chromosome 1 is in"):
        read_ld([tmp_path / "ld1.h5"] * 2)
    write_ld(ld_from_genotypes(genotypes.take_samples(np.arange(50)).take_variants(EVERY[:300])), tmp_path / "ld1.h5")
    with pytest.raises(InputError, match="same samples"):
        read_ld(f"{tmp_path}/ld{{?,10}}.h5")


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("step", [1, 3])
def test_eigenpairs_make_up_their_share_of_a_block(panel, tmp_path, stored, step):
    write_ld(panel, tmp_path / "ld.h5", eigen=stored)
    index = EVERY[: panel.block_bounds[1] : step]
    values, vectors = read_ld(tmp_path / "ld.h5").eigen(0, index, 0.9)
    assert values[:-1].sum() < 0.9 * index.size <= values.sum()
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(values.size), atol=1e-5)
    np.testing.assert_allclose(
        panel.matrix(index) @ vectors, vectors * values, atol=0.02 if stored and step > 1 else 1e-3
    )


def test_the_command_gives_the_same_bytes_on_any_threads(bayesgen, rng, tmp_path):
    counts = linked_counts(rng, 60, M, 0.02)
    counts[:, -1] = 1
    write_plink(tmp_path / "g", counts)
    (tmp_path / "blocks.bed").write_text("chr \t start \t stop\nchr1 \t 0 \t 30000\nchr1 \t 30000 \t 90000\n")
    for threads in (1, 3):
        options = "--blocks", tmp_path / "blocks.bed", "--window-kb", 2, "--eigen", "--threads", threads
        assert (
            "Dropped 1 variant"
            in bayesgen("ld", "--geno", tmp_path / "g", *options, "--out", tmp_path / f"{threads}.h5").stderr
        )
    assert (tmp_path / "1.h5").read_bytes() == (tmp_path / "3.h5").read_bytes()
    with h5py.File(tmp_path / "1.h5") as file:
        assert file.visititems(lambda name, item: name if h5py.h5g.get_objinfo(item.id).mtime else None) is None
    assert read_tsv(tmp_path / "1.h5.dropped.tsv")["id"].to_list() == ["v699"]
    known = (np.abs(np.subtract.outer(EVERY, EVERY)) <= 20) | np.equal.outer(EVERY < 300, EVERY < 300)
    np.testing.assert_allclose(
        read_ld(tmp_path / "1.h5").matrix(EVERY[:-1]), plain_r(counts[:, :-1]) * known[:-1, :-1], atol=2e-5
    )


def test_other_files_are_never_replaced(bayesgen, rng, tmp_path):
    write_plink(tmp_path / "g", linked_counts(rng, 20, 10))
    bayesgen("import", tmp_path / "g", "--out", tmp_path / "g.h5")
    for target in ("g.h5", "g.bed"):
        before = (tmp_path / target).read_bytes()
        assert "overwrite" in bayesgen("ld", "--geno", tmp_path / "g", "--out", tmp_path / target, status=1).stderr
        assert (tmp_path / target).read_bytes() == before
    with pytest.raises(InputError, match="holds bayesgen genotypes, not bayesgen LD"):
        read_ld(tmp_path / "g.h5")


def test_damage_is_named(panel, tmp_path):
    write_ld(panel, path := tmp_path / "ld.h5")
    whole = path.read_bytes()
    with h5py.File(path, "r+") as file:
        file["window_ends"][5] = 10 * M
    with pytest.raises(InputError, match="damaged"):
        read_ld(path)
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match="cut short"):
        read_ld(path)
