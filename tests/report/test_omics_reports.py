"""Users' names stay text, in the page and in its figures, where `$` would start a formula."""

from pathlib import Path

import pytest

from tests.support import status_of

NAME = r"<script>alert(1)</script>$\x{$"
SHORT = "--chains 2 --iterations 60"


@pytest.mark.parametrize(
    ("simulate", "renamed", "fit"),
    [
        (
            "histones --marks 6 --sites 1000",
            {"s.binary.tsv": "mark1"},
            f"histone-net --binary s.binary.tsv --graph-prior blocks --triples {SHORT}",
        ),
        (
            "profiles --subjects 300 --covariates 10",
            {"s.data.tsv": "outcome"},
            f"profile --data s.data.tsv --outcome {NAME} --confounders age --select-variables {SHORT}",
        ),
        (
            "profiles --subjects 300 --trait-type count",
            {"s.data.tsv": "q2"},
            f"profile --data s.data.tsv --outcome outcome --ignore age --select-variables {SHORT}",
        ),
        (
            "methylation --samples 60 --probes 2000 --effect 0.4",
            {"s.pheno.tsv": "case", "s.reference.tsv": "cell2", "s.annotation.tsv": "gene1"},
            f"refree-ewas --methylation s.betas.tsv --pheno s.pheno.tsv --trait {NAME} --reference s.reference.tsv "
            "--annotation s.annotation.tsv",
        ),
        (
            "alignment --length 3000",
            {"s.fa": "human"},
            f"subst-em --alignment s.fa --tolerance 1 --context {NAME}=T[C>T]",
        ),
        (
            "coalescent --loci 3000 --summaries-only",
            {"s.observed.tsv": "diversity"},
            "abc --table s.observed.tsv --observed x.tsv --coverage 50",
        ),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_names_stay_text(bayesgen, tmp_path, monkeypatch, simulate, renamed, fit):
    monkeypatch.chdir(tmp_path)
    bayesgen("simulate", *simulate.split(), "--out", "s")
    Path("x.tsv").write_text("segregating_sites\thaplotypes\n40\t18\n")
    for path, old in renamed.items():
        Path(path).write_text(Path(path).read_text().replace(old, NAME))
    bayesgen(*fit.split(), "--out", "fit", status=status_of(fit))
    bayesgen("report", "fit")
    page = Path("fit.html").read_text()
    assert "&lt;script&gt;alert" in page and "<script>alert" not in page and "data:image/png" in page
