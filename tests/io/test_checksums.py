"""A damaged store stops the run, wherever the damage is and however little of the store is read."""

import h5py
import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from xxhash import xxh3_64_intdigest

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.checksums import BLOCK_BYTES, BlockHasher
from bayesgen_cli.io.genotypes import read_genotypes
from bayesgen_cli.io.ld import read_ld
from bayesgen_cli.io.methylation.read import read_methylation

DATA = np.random.default_rng(1).integers(0, 256, 3 * BLOCK_BYTES, np.uint8)


@pytest.fixture(scope="module")
def stores(bayesgen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    sim = folder / "sim"
    bayesgen("simulate", "genotypes", "--samples", 1000, "--variants", 2000, "--out", sim)
    bayesgen("import", sim, "--out", folder / "genotypes.h5")
    bayesgen("ld", "--geno", sim, "--eigen", "--max-block", 500, "--out", folder / "ld.h5")
    bayesgen("simulate", "sumstats", "--ld", folder / "ld.h5", "--n", 20000, "--out", folder / "gwas")
    bayesgen("simulate", "methylation", "--samples", 40, "--probes", 1500, "--out", folder / "blood")
    bayesgen("import", folder / "blood.betas.tsv", "--out", folder / "methylation.h5")
    return folder


def read_all_ld(path):
    panel = read_ld(path)
    for block, part in panel.by_block(np.arange(panel.n_variants)):
        panel.matrix(np.arange(panel.n_variants)[part])
        panel.stored_eigen(block)


READERS = {
    "genotypes": lambda path: read_genotypes(path).to_array(),
    "ld": read_all_ld,
    "methylation": lambda path: read_methylation(path).to_array(),
}


def with_a_bit_flipped(store, dataset, share, target):
    with h5py.File(store) as file:
        place = file[dataset].id.get_offset() + int(share * (file[dataset].nbytes - 1))
    data = bytearray(store.read_bytes())
    data[place] ^= 1
    target.write_bytes(data)
    return target


@given(st.lists(st.sampled_from([0, 1, BLOCK_BYTES - 1, BLOCK_BYTES, 2 * BLOCK_BYTES, 300_001, DATA.size]), min_size=1))
def test_checksums_do_not_depend_on_the_pieces_written(cuts):
    hasher, data = BlockHasher(), DATA[: max(cuts)]
    for piece in np.split(data, sorted(cuts)):
        hasher.update(piece)
    blocks = (data[start : start + BLOCK_BYTES].tobytes() for start in range(0, data.size, BLOCK_BYTES))
    assert hasher.digests().tolist() == list(map(xxh3_64_intdigest, blocks))


@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("kind", "dataset"),
    [
        ("genotypes", "genotypes"),
        ("genotypes", "variants/pos"),
        ("genotypes", "samples/iid"),
        ("ld", "r"),
        ("ld", "variants/effect_allele"),
        ("ld", "window_ends"),
        ("ld", "eigen/1/vectors"),
        ("methylation", "values"),
        ("methylation", "probes/probe"),
    ],
)
def test_one_wrong_bit_stops_the_reading(stores, tmp_path, kind, dataset, share):
    READERS[kind](stores / f"{kind}.h5")
    with pytest.raises(InputError, match=f"bad.h5: the store is damaged in /{dataset}"):
        READERS[kind](with_a_bit_flipped(stores / f"{kind}.h5", dataset, share, tmp_path / "bad.h5"))


def test_only_the_blocks_that_are_read_are_verified(stores, tmp_path):
    genotypes = read_genotypes(with_a_bit_flipped(stores / "genotypes.h5", "genotypes", 1, tmp_path / "bad.h5"))
    assert genotypes.read_rows(np.array([0, 700])).shape == (2, 250)
    with pytest.raises(InputError, match="damaged"):
        genotypes.read_rows(np.array([1990]))


@pytest.mark.parametrize("version", [1, 2])
def test_a_zeroed_stretch_of_ld_gives_no_heritability(bayesgen, stores, tmp_path, version):
    data = bytearray((stores / "ld.h5").read_bytes())
    with h5py.File(stores / "ld.h5") as file:
        start, size = file["r"].id.get_offset() + file["r"].nbytes // 2, file["r"].nbytes // 8
    data[start : start + size] = bytes(size)
    (bad := tmp_path / "bad.h5").write_bytes(data)
    with h5py.File(bad, "r+") as file:
        file.attrs["format_version"] = version
    outcome = bayesgen("ldsc", "h2", "--sumstats", stores / "gwas.trait1.tsv", "--ld", bad, status=1)
    assert "bad.h5: the store is damaged in /r" in outcome.stderr


def test_damaged_draws_are_not_reported(bayesgen, stores, tmp_path):
    pl.DataFrame({"IID": read_genotypes(stores / "sim").samples["iid"], "y": DATA[:1000] / 7}).write_csv(
        tmp_path / "y.csv"
    )
    fit = "--geno", stores / "sim", "--pheno", tmp_path / "y.csv", "--region", 1, "--iterations", 20
    bayesgen("polygenic", *fit, "--out", tmp_path / "fit", status=3)
    with_a_bit_flipped(tmp_path / "fit.h5", "draws", 0.5, tmp_path / "fit.h5")
    assert "the draws are damaged" in bayesgen("report", tmp_path / "fit", status=1).stderr
