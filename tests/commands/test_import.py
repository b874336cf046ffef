import json
import resource
import subprocess
import sys

import h5py
import numpy as np
import pytest
from xxhash import xxh3_64_intdigest

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data import genotypes as genotypes_module
from bayesgen_cli.io.genotypes import read_genotypes
from tests.io.genotypes.files import assert_counts, counts_as_vcf, random_dosages, write_vcf
from tests.support import pack_calls, random_counts, read_tsv, write_plink


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def counts(tmp_path, rng):
    counts = random_counts(rng, 21, 30, 0.1)
    write_plink(tmp_path / "x", counts, phenotype=range(21))
    write_vcf(tmp_path / "x.vcf", counts_as_vcf(counts))
    return counts


@pytest.mark.parametrize("source", [["x"], ["x.vcf"], ["--bfile", "x"]])
def test_the_store_holds_what_its_source_did(bayesgen, counts, source):
    bayesgen("import", *source, "--out", "x.h5")
    stored, direct = read_genotypes("x.h5"), read_genotypes(source[-1])
    assert_counts(stored, counts)
    assert stored.samples.equals(direct.samples)
    assert stored.variants.equals(direct.variants)


def test_the_layout_is_as_documented(bayesgen, counts):
    bayesgen("import", "x", "--region", "1:1-2900", "--out", "x.h5")
    with h5py.File("x.h5") as file:
        rows = file["genotypes"]
        assert (file.attrs["format"], file.attrs["format_version"]) == (b"bayesgen genotypes", 2)
        assert dict(rows.attrs) == {"encoding": b"calls", "n_samples": 21, "checksums": xxh3_64_intdigest(rows[:])}
        assert rows.id.get_offset() % 4096 == 0
        np.testing.assert_array_equal(np.memmap("x.h5", "u1", "r", rows.id.get_offset(), rows.shape), rows[:])
        np.testing.assert_array_equal(rows[:], pack_calls(counts[:, :29]))
        assert file["samples/iid"][:].tobytes().startswith(b"s0\ns1\n")
        assert file["dropped/id"][:].tobytes() == b"v29\n"
        provenance = json.loads(file["provenance"][:].tobytes())
    with open("x.h5", "rb") as stream:
        assert b"GCOL" not in stream.read()  # The signature of HDF5's heap of variable-length text.
    assert provenance["inputs"][0] == {"path": "x.bed", "bytes": 183}
    assert provenance["settings"]["region"] == ["1:1-2900"]


def write_version_1(encoding, rows):
    """From the layout in docs/genotypes.md. Never change this: files like it exist."""
    text = {
        "samples": {"fid": "0\nf\n", "iid": "a\né\n", "sex": "\n2\n", "phenotype": "\n\n"},
        "variants": {"variant": "rs1\n", "chrom": "2A\n", "effect_allele": "AT\n", "other_allele": "A\n"},
        "dropped": {"kind": "", "id": "", "reason": ""},
    }
    with h5py.File("old.h5", "w") as file:
        file.attrs.update(format=np.bytes_("bayesgen genotypes"), format_version=1, written_by=np.bytes_("0.1.0"))
        file["genotypes"] = np.array([rows], np.uint8)
        file["genotypes"].attrs.update(encoding=np.bytes_(encoding), n_samples=2)
        for group, columns in text.items():
            for name, lines in columns.items():
                file[f"{group}/{name}"] = np.frombuffer(lines.encode(), np.uint8)
        file["variants/pos"], file["variants/cm"] = [3_000_000_000], [0.5]
        file["provenance"] = np.frombuffer(b"{}", np.uint8)


@pytest.mark.parametrize(("encoding", "rows", "expected"), [("calls", [4], 2), ("dosages", [100, 255], 100 / 127)])
def test_a_version_1_store_opens(encoding, rows, expected):
    write_version_1(encoding, rows)
    genotypes = read_genotypes("old.h5")
    assert_counts(genotypes, [[expected], [np.nan]])
    assert genotypes.samples.rows() == [("0", "a", None, None), ("f", "é", "2", None)]
    assert genotypes.variants.rows() == [("rs1", "2A", 3_000_000_000, "AT", "A", 0.5)]


def test_a_newer_or_damaged_store_stops(bayesgen, counts, tmp_path):
    write_version_1("calls", [4, 4])
    with pytest.raises(InputError, match="damaged"):
        read_genotypes("old.h5")
    with h5py.File("old.h5", "a") as file:
        file.attrs["format_version"] = 3
    with pytest.raises(InputError, match="Upgrade"):
        read_genotypes("old.h5")
    bayesgen("import", "x", "--out", "x.h5")
    (tmp_path / "x.h5").write_bytes((tmp_path / "x.h5").read_bytes()[:-1])
    with pytest.raises(InputError, match="damaged or cut short"):
        read_genotypes("x.h5")


@pytest.mark.parametrize("dosages", [False, True])
def test_filters_close_the_gaps_in_place_whatever_the_threads(bayesgen, rng, tmp_path, monkeypatch, dosages):
    monkeypatch.setattr(genotypes_module, "_BLOCK_BYTES", 40)
    counts = (random_dosages if dosages else random_counts)(rng, 37, 200)
    (tmp_path / "samples").write_text("s3\ns20\n")
    (tmp_path / "variants").write_text("v0\nv77\n")
    stores = []
    for threads in (1, 3):
        arguments = "-", "--remove", "samples", "--exclude", "variants", "--threads", threads, "--out", "x.h5"
        outcome = bayesgen("import", *arguments, stdin=counts_as_vcf(counts, dosages=dosages))
        stores.append((tmp_path / "x.h5").read_bytes())
    assert stores[0] == stores[1]
    assert_counts(read_genotypes("x.h5"), np.delete(np.delete(counts, [3, 20], 0), [0, 77], 1))
    assert "Dropped 2 samples: in the --remove list." in outcome.stderr
    assert read_tsv(tmp_path / "x.h5.dropped.tsv")["id"].to_list() == ["s3", "s20", "v0", "v77"]
    bayesgen("import", "-", "--out", "x.h5", stdin=counts_as_vcf(counts, dosages=dosages))
    assert not (tmp_path / "x.h5.dropped.tsv").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("x.vcf --out x.vcf", 1, "overwrite an input"),
        ("x.h5 --maf 0.1 --out x.h5", 1, "overwrite an input"),
        ("x --out x.bim", 1, "holds other data"),
        ("x --out absent/x.h5", 1, "does not exist"),
        ("x.vcf --region 1:1-5 --out x.h5", 1, "no variant is left"),
        ("x.vcf --keep absent --out x.h5", 1, "absent: No such file"),
        ("x --vcf-field GT --out x.h5", 2, "applies only to a VCF"),
        ("- --keep - --out x.h5", 2, "only one input"),
        ("--out x.h5", 2, "give the input, as FILE"),
    ],
)
def test_a_refusal_changes_no_file(bayesgen, counts, tmp_path, arguments, status, message):
    bayesgen("import", "x", "--out", "x.h5")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in bayesgen("import", *arguments.split(), status=status, stdin=counts_as_vcf(counts)).stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(("source", "limit"), [("x", 4100), ("x", 20_000), ("x.vcf", 4100)])
def test_a_full_disk_gives_one_line_and_leaves_nothing(bayesgen, counts, tmp_path, source, limit):
    bayesgen("import", source, "--out", "warm.h5")
    before = set(tmp_path.iterdir())
    outcome = subprocess.run(
        [sys.executable, "-B", "-m", "bayesgen_cli", "import", source, "--out", "x.h5"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
    )
    assert outcome.returncode == 1
    assert outcome.stderr == "Error: x.h5: cannot write (File too large). Free some space, or change --out.\n"
    assert set(tmp_path.iterdir()) == before
