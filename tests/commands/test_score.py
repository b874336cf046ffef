import json
import shutil
import subprocess

import pytest
from numpy.testing import assert_allclose

from tests.support import random_counts, read_tsv, write_plink

WEIGHTS = "SNP A1 mine\nv2 G -0.5\nv0 A 2\nv9 A 0.1\n"
MINE = ["--column", "weight=mine"]


@pytest.fixture
def counts(rng, tmp_path):
    counts = random_counts(rng, 9, 3)
    write_plink(tmp_path / "g", counts)
    (tmp_path / "w.txt").write_text(WEIGHTS)
    return counts


def test_weights_from_a_pipe(bayesgen, counts, tmp_path):
    scores = read_tsv(bayesgen("score", "--geno", tmp_path / "g", "--weights", "-", *MINE, stdin=WEIGHTS).stdout)
    assert scores.columns == ["fid", "iid", "score"]
    assert_allclose(scores["score"], 2 * counts[:, 0] - 0.5 * (2 - counts[:, 2]))


@pytest.mark.usefixtures("counts")
def test_out_records_what_was_matched(bayesgen, tmp_path):
    bayesgen("score", "--geno", tmp_path / "g", "--weights", tmp_path / "w.txt", *MINE, "--out", tmp_path / "o")
    assert read_tsv(tmp_path / "o.dropped.tsv").rows() == [("weight", "v9", "not in the genotypes")]
    assert json.loads((tmp_path / "o.json").read_text())["matching"]["share"] == pytest.approx(2.5 / 2.6)


@pytest.mark.usefixtures("counts")
@pytest.mark.parametrize(
    ("options", "status"),
    [([], 1), ([*MINE, "--min-matched", "1"], 1), (["--column", "mine"], 2), ([*MINE, "--min-matched", "nan"], 2)],
)
def test_a_stop_writes_nothing(bayesgen, tmp_path, options, status):
    inputs = ["--geno", tmp_path / "g", "--weights", tmp_path / "w.txt"]
    bayesgen("score", *inputs, "--out", tmp_path / "o", *options, status=status)
    assert not list(tmp_path.glob("*o.*"))


def test_a_genome_wide_catalog_score_on_one_chromosome(bayesgen, shared):
    panel, catalog = shared / "height-chr22" / "1000G_eur_chr22", shared / "pgs-catalog"
    outcome = bayesgen("score", "--geno", panel, "--weights", catalog / "PGS000957.txt.gz")
    scores, expected = read_tsv(outcome.stdout), read_tsv(catalog / "PGS000957.expected-chr22.sscore")
    assert scores["iid"].to_list() == expected["IID"].to_list()
    assert_allclose(scores["score"], expected["SCORE1_SUM"], rtol=1e-5, atol=1e-9)
    assert "Matched 94 of 11,276" in outcome.stderr
    assert "partial" in outcome.stderr


@pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")
def test_missing_calls_count_as_in_plink2(bayesgen, rng, tmp_path):
    write_plink(tmp_path / "g", random_counts(rng, 80, 50, missing=0.1))
    (tmp_path / "w").write_text("".join(f"v{j} {rng.choice(['A', 'G'])} {rng.normal()}\n" for j in range(50)))
    peer = ["plink2", "--bfile", "g", "--score", "w", "cols=scoresums", "--memory", "1000", "--out", "peer"]
    subprocess.run(peer, cwd=tmp_path, capture_output=True, check=True)
    scores = read_tsv(bayesgen("score", "--geno", tmp_path / "g", "--weights", tmp_path / "w").stdout)
    assert_allclose(scores["score"], read_tsv(tmp_path / "peer.sscore")["SCORE1_SUM"], rtol=1e-5, atol=1e-6)
