"""`coloc` for many loci, and for the genes of one locus with LD."""

from pathlib import Path

from benchmarks.coloc_studies import write_studies
from benchmarks.survey import Job, Suite, survey

_STUDIES = "coloc --sumstats gwas.vcf --sumstats eqtl.tsv --out o"
_SCRIPT = "import bayesgen as bg; bg.coloc(sumstats=['gwas.vcf', 'eqtl.tsv'], out='o', threads=1)"

SUITES = [
    Suite(
        "A GWAS and eQTLs at 1, 10 and 100 loci, each with 30 genes and 1,000 variants.",
        (1, 10, 100),
        lambda folder, loci: write_studies(folder, loci, 30, 1000),
        [Job("`coloc`", _STUDIES, _SCRIPT, report="o")],
    ),
    Suite(
        "One locus of 1,000 variants with 1, 10 and 100 genes.",
        (1, 10, 100),
        lambda folder, genes: write_studies(folder, 1, genes, 1000),
        [Job("`coloc`, a text matrix", f"{_STUDIES} --ld ld.tsv --in-sample", report="o")],
    ),
]


def run(folder: Path) -> str:
    return survey(folder, SUITES)
