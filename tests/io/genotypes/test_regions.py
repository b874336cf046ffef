"""`--region` through an index gives what the whole file gives, and leaves the rest of the file alone."""

import os
from pathlib import Path

import numpy as np
import pysam
import pysam.bcftools
import pytest
from bgen import BgenReader, BgenWriter

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.filters import Filters, filter_genotypes
from bayesgen_cli.io.genotypes import read_genotypes
from tests.io.genotypes.files import vcf_line, vcf_text

N_SAMPLES, PER_CHROMOSOME = 150, 500
FILES = "tbi.vcf.gz", "csi.vcf.gz", "x.bcf", "x.bgen", "plain.bgen"


@pytest.fixture(scope="module")
def indexed(tmp_path_factory):
    """The same dosages in each format. A quarter of the variants span the edge of an index's smallest bin."""
    folder, rng = tmp_path_factory.mktemp("indexed"), np.random.default_rng(1)
    sites = [(chrom, 4096 * (k + 1)) for chrom in ("1", "2", "X") for k in range(PER_CHROMOSOME)]
    dosages = rng.integers(0, 255, (len(sites), N_SAMPLES)) / 127
    lines = [
        vcf_line([f"{value:.4f}" for value in row.tolist()], "DS", name=f"v{j}", pos=pos, chrom=chrom).replace(
            "\tG\t", "\tGT\t"
        )
        for j, ((chrom, pos), row) in enumerate(zip(sites, dosages, strict=True))
    ]
    (text := folder / "x.vcf").write_text(vcf_text(lines))
    for kind in ("tbi", "csi"):
        pysam.tabix_compress(str(text), str(folder / f"{kind}.vcf.gz"))
        pysam.tabix_index(str(folder / f"{kind}.vcf.gz"), preset="vcf", csi=kind == "csi")
    pysam.bcftools.view("-Ob", "-o", str(folder / "x.bcf"), str(text), catch_stdout=False)
    pysam.bcftools.index(str(folder / "x.bcf"))
    with BgenWriter(
        str(folder / "x.bgen"), N_SAMPLES, samples=[f"s{i}" for i in range(N_SAMPLES)], compression="zlib"
    ) as file:
        for j, ((chrom, pos), row) in enumerate(zip(sites, dosages, strict=True)):
            chances = np.c_[1 - row / 2, 0 * row, row / 2]
            file.add_variant(f"v{j}", f"v{j}", chrom, pos, ["GT", "A"], chances, bit_depth=16)
    (folder / "plain.bgen").write_bytes((folder / "x.bgen").read_bytes())
    return folder, read_genotypes(text)


def copied(folder, name, to):
    for path in sorted(folder.glob(f"{name}*")):
        (to / path.name).write_bytes(path.read_bytes())
    return to / name


def in_regions(path, regions):
    return filter_genotypes(read_genotypes(path, regions=regions), Filters(regions=regions))


@pytest.mark.parametrize("name", FILES)
def test_regions_are_as_in_the_whole_file(indexed, name):
    folder, whole = indexed
    cases = (
        ["chr2:819200-1228800"],
        ["1:4096", "2:2048000"],
        ["2:500000-900000", "1:16385-32768", "2:800000-1000000"],
        ["23:1-100000", "1"],
        ["1:5-6", "2:16384"],
    )
    for regions in cases:
        part, expected = in_regions(folder / name, regions), filter_genotypes(whole, Filters(regions=regions))
        assert part.variants.equals(expected.variants)
        np.testing.assert_array_equal(part.to_array(), expected.to_array())
    with pytest.raises(InputError, match="The chromosomes are '1', '2', 'X'"):
        in_regions(folder / name, ["7"])
    with pytest.raises(InputError, match="outside every --region"):
        in_regions(folder / name, ["1:5-6"])


@pytest.mark.parametrize("name", FILES)
def test_the_rest_of_the_file_is_not_decoded(indexed, tmp_path, monkeypatch, name):
    monkeypatch.setattr("bayesgen_cli.io.stream._BLOCKS_PER_TASK", 1)
    path = copied(indexed[0], name, tmp_path)
    stamp, data = path.stat().st_mtime, bytearray(path.read_bytes())
    at = len(data) * 9 // 10
    if name.endswith("bgen"):
        with BgenReader(str(indexed[0] / "plain.bgen")) as file:
            at = file[1400].fileoffset + 100
    data[at : at + 50] = bytes(50)
    path.write_bytes(data)
    os.utime(path, (stamp, stamp))
    assert in_regions(path, ["2:1-40960"]).n_variants == 10
    with pytest.raises(InputError, match="damaged"):
        read_genotypes(path)


@pytest.mark.parametrize("name, index", [("tbi.vcf.gz", ".tbi"), ("x.bgen", ".bgi")])
def test_an_outdated_index_is_not_used(indexed, tmp_path, caplog, name, index):
    path = copied(indexed[0], name, tmp_path)
    Path(f"{path}{index}").write_bytes(b"")
    os.utime(f"{path}{index}", (0, 0))
    assert in_regions(path, ["2"]).n_variants == PER_CHROMOSOME and index in caplog.text


def test_the_index_of_another_file_stops(indexed, tmp_path):
    path = copied(indexed[0], "csi.vcf.gz", tmp_path)
    Path(f"{path}.csi").write_bytes((indexed[0] / "x.bcf.csi").read_bytes())
    with pytest.raises(InputError, match="not an index of csi"):
        in_regions(path, ["2"])
