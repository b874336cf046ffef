"""Genotype files for tests, written without the product."""

import numpy as np
import pysam

from tests.support import random_counts

HEADER = """##fileformat=VCFv4.3
##contig=<ID=1>
##contig=<ID=2>
##contig=<ID=X>
##INFO=<ID=AF,Number=A,Type=Float,Description="Frequency, with ID=GT in its text">
##INFO=<ID=END,Number=1,Type=Integer,Description="Last base">
##FORMAT=<ID=DP,Number=1,Type=Integer,Description="Depth">
##FORMAT=<ID=XX,Number=1,Type=String,Description="Anything">
##FORMAT=<ID=GT,Number=1,Type=String,Description="Call">
##FORMAT=<ID=DS,Number=A,Type=Float,Description="Dosage">
##FORMAT=<ID=GP,Number=G,Type=Float,Description="Probabilities">
#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT"""


def vcf_line(cells, keys="GT", alt="A", name=".", pos=1, chrom="1", info="."):
    cells = cells.split() if isinstance(cells, str) else cells
    return "\t".join([chrom, str(pos), name, "G", alt, ".", ".", info, keys, *cells])


def vcf_text(lines, ids=None):
    ids = ids or [f"s{i}" for i in range(lines[0].count("\t") - 8)]
    return "\n".join(["\t".join([HEADER, *ids]), *lines, ""])


def counts_as_vcf(counts, ids=None, chrom="1", first=0, dosages=False):
    """Variants `v<j>` and samples `s<i>`, as in `support.write_plink`."""

    def cell(count):
        return (
            ("." if np.isnan(count) else f"{count:.4f}")
            if dosages
            else {0: "0/0", 1: "0|1", 2: "1/1"}.get(count, "./.")
        )

    lines = [
        vcf_line(map(cell, column), "DS" if dosages else "GT", name=f"v{j}", pos=100 * (j + 1), chrom=chrom)
        for j, column in enumerate(counts.T, first)
    ]
    return vcf_text(lines, ids)


def write_vcf(path, text):
    """As plain text, bgzipped or as BCF, by the suffix."""
    plain = path if path.suffix == ".vcf" else path.with_suffix(".plain")
    plain.write_text(text)
    if path.suffix == ".gz":
        pysam.tabix_compress(str(plain), str(path), force=True)
    elif path.suffix == ".bcf":
        with pysam.VariantFile(plain) as source, pysam.VariantFile(path, "wb", header=source.header) as target:
            for record in source:
                target.write(record)
    if plain != path:
        plain.unlink()
    return path


def random_dosages(rng, n, m):
    """On the grid that a byte holds."""
    return np.where(np.isnan(random_counts(rng, n, m, 0.1)), np.nan, rng.integers(0, 255, (n, m)) / 127)


def assert_counts(genotypes, expected):
    np.testing.assert_allclose(genotypes.to_array(), np.array(expected, float), atol=0.501 / 127)
