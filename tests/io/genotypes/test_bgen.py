import numpy as np
import pytest
from bgen import BgenReader, BgenWriter

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.genotypes import ReadSettings, read_genotypes
from tests.io.genotypes.files import assert_counts

NA = np.nan
CHANCES = np.array([[1, 0, 0], [0.2, 0.2, 0.6], [NA, NA, NA]])


def write_bgen(path, variants=((["G", "A"], CHANCES, {}),), samples=("a", "b", "c"), **options):
    with BgenWriter(str(path), 3, samples=list(samples), **options) as file:
        for j, (alleles, chances, more) in enumerate(variants):
            file.add_variant(f"id{j}", f"rs{j}" if j else ".", "01", j + 1, alleles, np.array(chances, float), **more)
    path.with_suffix(".bgen.bgi").unlink(missing_ok=True)
    return path


def write_samples(path, ids):
    path.write_text("ID_1 ID_2 missing sex\n0 0 0 D\n" + "".join(f"f {name} 0 2\n" for name in ids))
    return path


@pytest.mark.parametrize(("layout", "compression"), [(1, "zlib"), (2, "zlib"), (2, "zstd"), (2, None)])
def test_the_second_allele_is_counted_and_labelled(tmp_path, layout, compression):
    genotypes = read_genotypes(write_bgen(tmp_path / "x.bgen", layout=layout, compression=compression))
    assert_counts(genotypes, [[0], [1.4], [NA]])
    assert genotypes.variants.row(0) == ("id0", "01", 1, "A", "G", 0)
    assert genotypes.samples["iid"].to_list() == ["a", "b", "c"]


def test_phased_haploid_and_multi_allelic(tmp_path):
    mixed = {"ploidy": np.array([1, 2, 1], np.uint8)}
    variants = [
        (["G", "A"], [[1, 0, 0.2, 0.8], [0, 1, 0, 1], [NA] * 4], {"phased": True}),
        (["G", "A"], [[0.2, 0.8, NA], [0, 1, 0], [1, 0, NA]], mixed),
        (["G", "A"], [[0, 1, NA, NA], [1, 0, 0, 1], [1, 0, NA, NA]], mixed | {"phased": True}),
        (["G", "A"], [[0, 1], [1, 0], [NA, NA]], {"ploidy": 1}),
        (["G", "A", "T"], np.eye(6)[[2, 3, 4]], {}),
        (["G", "<DEL>"], CHANCES, {}),
    ]
    genotypes = read_genotypes(write_bgen(tmp_path / "x.bgen", variants))
    assert_counts(genotypes, np.c_[[0.8, 2, NA], [1.6, 1, 0], [2, 1, 0], [2, 0, NA], [2, 0, 1], [0, 1, 1]])
    assert genotypes.dropped.rows() == [("variant", "rs5", "symbolic allele")]


def test_polyploids_stop(tmp_path):
    with pytest.raises(InputError, match="polyploid"):
        read_genotypes(write_bgen(tmp_path / "x.bgen", [(["G", "A"], np.eye(4)[:3], {"ploidy": 3})]))


@pytest.mark.parametrize("own", [(), ("1", "2", "3")])
def test_the_sample_file_names_the_samples(tmp_path, own):
    path = write_bgen(tmp_path / "x.bgen", samples=own)
    settings = ReadSettings(bgen_sample=write_samples(tmp_path / "all.sample", "uvw"))
    assert read_genotypes(path, settings=settings).samples.row(1) == ("f", "v", "2", None)
    write_samples(tmp_path / "x.sample", "pqr")
    assert read_genotypes(path).samples["iid"].to_list() == ["p", "q", "r"]


@pytest.mark.parametrize(
    ("own", "listed", "message"),
    [("", None, "--bgen-sample"), ("abc", "ab", "2 samples where x.bgen has 3"), ("abc", "cab", "another order")],
)
def test_unknown_samples_stop(tmp_path, own, listed, message):
    if listed:
        write_samples(tmp_path / "x.sample", listed)
    with pytest.raises(InputError, match=message):
        read_genotypes(write_bgen(tmp_path / "x.bgen", samples=own))


def test_truncation_anywhere_stops_quietly(tmp_path, capfd):
    path = write_bgen(tmp_path / "x.bgen", [(["G", "A"], CHANCES, {})] * 2)
    data = path.read_bytes()
    for size in range(len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(InputError, match="truncated or damaged"):
            read_genotypes(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("phased", [False, True])
@pytest.mark.parametrize("bits", [5, 8, 16])
def test_dosages_are_the_librarys_in_any_order_and_in_place(rng, tmp_path, bits, phased):
    n, ids = 77, [f"s{i}" for i in range(77)]
    with BgenWriter(str(path := tmp_path / "x.bgen"), n, samples=ids) as file:
        for j in range(6):
            chances = rng.dirichlet([0.3] * 2, (n, 2)).reshape(n, 4) if phased else rng.dirichlet([0.3] * 3, n)
            chances[rng.random(n) < 0.1] = NA
            file.add_variant("id", f"rs{j}", "1", j + 1, ["G", "A"], chances, phased=phased, bit_depth=bits)
    with BgenReader(str(path)) as file:
        expected = np.array([variant.alt_dosage for variant in file]).T
    for in_place in (False, True):
        counts = read_genotypes(path, in_place=in_place).take_variants(np.array([4, 0, 4, 5])).to_array()
        np.testing.assert_allclose(counts, expected[:, [4, 0, 4, 5]], atol=0.501 / 127)
