"""`ldsc scores`, `h2` and `rg`, on three simulated chromosomes."""

import gzip
import json
import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import t as student

from tests.ld_support import linked_counts, plain_r
from tests.support import read_tsv, write_plink
from tests.test_docs import ROOT, run_all

pytestmark = pytest.mark.filterwarnings("error")

M, N = 1800, 3000
PLAIN = "--ref-ld-chr plain. --w-ld-chr plain.@ --n-blocks 20"
MODEL = "--ref-ld-chr model. --w-ld-chr plain. --n-blocks 20"
STORE = "--ld g.h5 --n-blocks 20"


def save(table, name, **options):
    text = table.write_csv(separator="\t", **options).encode()
    Path(name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)


def load(name):
    return pl.read_csv(name, separator="\t", null_values="NA", infer_schema_length=None)


def rewrite(name, change):
    packed = name.endswith(".gz")
    text = change((gzip.decompress if packed else bytes)(Path(name).read_bytes()).decode()).encode()
    Path(name).write_bytes(gzip.compress(text) if packed else text)


@pytest.fixture(scope="module")
def made(bayesgen, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("ldsc"), np.random.default_rng(3)
    rates = np.tile([0.3, 0.7, 0.9], 12)
    counts = np.hstack([linked_counts(rng, 300, 50, stickiness=rate) for rate in rates])
    counts[:, 5::40] = rng.random((300, 45)) < 0.05
    counts[0, 5::40], counts[:, 7] = 1, 2
    j, ids = np.arange(M), [f"v{j}" for j in range(M)]
    annot = pl.DataFrame({"CHR": 1 + j // 600, "BP": 100 * (j + 1), "SNP": ids, "CM": 0, "base": 1})
    annot = annot.with_columns(hot=(j % 70 < 14) * 1, wide=(j % 9 < 4) * 1, level=rng.normal(size=M).round(2))
    r = np.eye(M)
    r[np.ix_(j != 7, j != 7)] = plain_r(counts[:, j != 7])
    r *= j[:, None] // 50 == j // 50
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_plink(folder / "g", counts)
        save(annot.select("CHR", "SNP", "CM", "BP", a=pl.lit("A"), b=pl.lit("G")), "g.bim", include_header=False)
        save(annot, "all.annot")
        shared, root = rng.normal(size=M), np.linalg.cholesky(r + 1e-6 * np.eye(M))
        for name in "abc":
            effects = (shared + rng.normal(size=M)) * np.sqrt((1 + 9 * annot["hot"].to_numpy()) / M / 14)
            z = np.sqrt(N) * r @ effects + root @ rng.normal(size=M)
            study = annot.select("SNP", A1=pl.lit("A"), A2=pl.lit("G"), Z=z.round(3), N=N - j % 7 * 50)
            save(study.filter(rng.random(M) < 0.95), f"{name}.sumstats")
        bayesgen(*["ld", "--geno", "g", "--window-kb", "5", "--bits", "32", "--out", "g.h5"])
        for number in (1, 2, 3):
            line = f"ldsc scores --geno g --region {number} --window-kb 5"
            bayesgen(*f"{line} --out plain.{number}".split())
            bayesgen(*f"{line} --annot all.annot --out model.{number}".split())
    return folder, counts, annot


@pytest.fixture
def ldsc(bayesgen, made, tmp_path, monkeypatch):
    """Runs a command line in a copy of the files, and gives its main table, or its message if it fails."""
    shutil.copytree(made[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        outcome = bayesgen("ldsc", *line.split(), status=status)
        run.messages = outcome.stderr
        if status in (1, 2):
            assert not list(tmp_path.glob("o.*")) and not outcome.stdout
            return outcome.stderr
        return read_tsv(outcome.stdout) if outcome.stdout else None

    return run


def close(first, second, rtol):
    numbers = pl.selectors.numeric()
    np.testing.assert_allclose(first.select(numbers), second.select(numbers), rtol=rtol, atol=1e-12)


def test_scores_and_counts_are_the_plain_sums(ldsc, made):
    _, counts, annot = made
    Path("list.txt").write_text("v3\nv7\nv700\nv1799\n")
    ldsc("scores --bfile g --ld-wind-kb 2 --annot all.annot --print-snps list.txt --out o")
    j = np.delete(np.arange(M), 7)
    r2, columns = plain_r(counts[:, j]) ** 2, annot[j, 4:].to_numpy()
    near = (np.abs(j[:, None] - j) <= 20) & (j[:, None] // 600 == j // 600)
    expected = (((r2 - (1 - r2) / 298) * near) @ columns)[[3, 699, 1798]]
    np.testing.assert_allclose(load("o.scores.tsv")[:, 3:], expected[:, [0, 0, 1, 2, 3]], atol=1e-4)
    written = load("o.l2.ldscore.gz")
    assert written.columns == ["CHR", "SNP", "BP", "baseL2", "hotL2", "wideL2", "levelL2"]
    np.testing.assert_allclose(written[:, 3:], expected, atol=6e-4)
    common = np.abs(counts[:, j].sum(axis=0) - 300) < 270
    np.testing.assert_allclose(np.loadtxt("o.l2.M"), columns.sum(axis=0), atol=1e-4)
    np.testing.assert_allclose(np.loadtxt("o.l2.M_5_50"), columns[common].sum(axis=0), atol=1e-4)


def test_every_form_of_annotation_gives_the_same_scores(ldsc, made):
    annot = made[2].select("CHR", "BP", "SNP", "hot")
    # Each interval starts on the variant before, which it does not hold.
    save(
        annot.filter(hot=1).select("chr" + pl.col("CHR").cast(pl.String), a=pl.col("BP") - 100, b="BP"),
        "hot.bed",
        include_header=False,
    )
    save(annot.select("hot"), "thin.annot.gz")
    save(annot.select("hot"), "thin.txt")
    save(annot.reverse(), "reversed.annot")
    save(annot.filter(hot=1).select("SNP", "hot"), "table.tsv")
    for (number,), part in annot.group_by("CHR"):
        save(part.select("hot"), f"by.{number}.annot")
    line = "scores --geno g --window-kb 5 --maf 0.1 --annot"
    expected = ldsc(f"{line} all.annot")["l2_hot"]
    for form in ("thin.annot.gz", "thin.txt --thin-annot", "reversed.annot", "table.tsv", "by.@.annot", "hot.bed"):
        np.testing.assert_allclose((found := ldsc(f"{line} {form}"))["l2_hot"], expected, atol=1e-5)
    assert found.columns[3:] == ["l2", "l2_base", "l2_hot"]


def test_a_list_with_alleles_and_an_annotation_that_one_chromosome_lacks(ldsc, made):
    save(made[2].select("SNP", A1=pl.lit("A"), A2=pl.lit("G"))[::2], "w_hm3.snplist")
    save(made[2].select("SNP", "base", hot=pl.col("hot") * (pl.col("CHR") != 2)), "some.annot")
    for number in (1, 2, 3):
        options = f"--region {number} --window-kb 5 --annot some.annot --print-snps w_hm3.snplist"
        ldsc(f"scores --geno g {options} --out some.{number}")
    assert load("some.2.l2.ldscore.gz")["hotL2"].to_list() == [0] * 300
    ldsc("h2 --h2 a.sumstats --ref-ld-chr some. --w-ld-chr plain. --n-blocks 20 --overlap-annot --out o")
    assert load("o.enrichment.tsv")["enrichment"][1] > 1


def test_scores_named_after_their_annotations_leave_them_alone(ldsc, made):
    save(made[2][:, 4:7], "own.annot.gz")
    before = Path("own.annot.gz").read_bytes()
    ldsc("scores --geno g --window-kb 5 --annot own.annot.gz --out own")
    assert Path("own.annot.gz").read_bytes() == before
    ldsc("h2 --h2 a.sumstats --ref-ld own --w-ld-chr plain. --n-blocks 20 --overlap-annot --out o")
    assert load("o.enrichment.tsv")["enrichment"][1] > 2


def test_a_store_gives_what_its_scores_in_files_give(ldsc):
    load("a.sumstats").select("SNP").write_csv("list.txt")
    ldsc("scores --geno g --window-kb 5 --extract list.txt --out w")
    ldsc("h2 --h2 a.sumstats --ref-ld-chr model. --w-ld w --n-blocks 20 --out files")
    ldsc(f"h2 --h2 a.sumstats {STORE} --annot all.annot --out store")
    for table in ("summary", "enrichment"):
        close(load(f"files.{table}.tsv")[1:], load(f"store.{table}.tsv")[1:], 2e-2)
    close(
        ldsc("h2 --h2 a.sumstats --ref-ld-chr plain. --w-ld w --n-blocks 20")[:2],
        ldsc(f"h2 --h2 a.sumstats {STORE}")[:2],
        1e-3,
    )
    assert load("files.results")["Category"].to_list() == ["baseL2_0", "hotL2_0", "wideL2_0", "levelL2_0"]
    assert load("files.enrichment.tsv")["binary"].to_list() == [True, True, True, False]


@pytest.mark.parametrize("source", [PLAIN, STORE])
def test_alleles_strands_row_order_and_threads_change_nothing(ldsc, source, rng):
    lines = [f"rg --rg a.sumstats,b.sumstats,c.sumstats {source}", f"h2 --h2 b.sumstats {source}"]
    before = [ldsc(f"{line} --threads 1") for line in lines]
    assert (before[0]["rg"] > 0.2).all()
    for name in "abc":
        study = load(f"{name}.sumstats")
        swap, flip = rng.random((2, study.height)) < 0.5
        first, second = np.where(flip, [["T"], ["C"]], [["A"], ["G"]])
        study = study.with_columns(
            A1=np.where(swap, second, first), A2=np.where(swap, first, second), Z=pl.col("Z") * (1 - 2 * swap)
        )
        save(study.sample(fraction=1, shuffle=True, seed=1), f"{name}.sumstats")
    save(load("plain.2.l2.ldscore.gz").reverse(), "plain.2.l2.ldscore.gz")
    assert all(ldsc(f"{line} --threads 3").equals(table) for line, table in zip(lines, before, strict=True))


@pytest.mark.parametrize("source", [PLAIN, STORE])
def test_a_pair_among_many_is_the_pair_alone(ldsc, source):
    shutil.copy("b.sumstats", "twin.sumstats")
    many = ldsc(f"rg --rg a.sumstats,b.sumstats,c.sumstats,twin.sumstats {source}")
    close(many[3], ldsc(f"rg --sumstats b.sumstats --sumstats c.sumstats {source}"), 1e-4)
    assert many["rg"][4] == pytest.approx(1, abs=0.01) and many["h2_1"][4] == pytest.approx(many["h2_2"][4])
    # From a store, each study adds a column to one single-precision product, whose rounding depends on its width.
    fewer = ldsc(f"rg --rg a.sumstats,b.sumstats,c.sumstats --pairs first {source}")
    assert_frame_equal(fewer, many[:2], check_exact=source == PLAIN, rel_tol=1e-4, abs_tol=1e-12)


FORMS = {
    "spaces": lambda text: text.replace("\t", "  "),
    "crlf and bom": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "no last newline": str.rstrip,
    "empty rows": lambda text: text.replace("\n", "\n\n", 3),
    "a title": lambda text: "made today\n" + text,
    "a comment": lambda text: text.replace("\n", "\n#" + text.split("\n")[1] + "\n", 1),
    "reversed": lambda text: "\n".join([text.splitlines()[0], *text.splitlines()[:0:-1], ""]),
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them(ldsc, form):
    ldsc(f"h2 --h2 a.sumstats {MODEL} --out before")
    for ending in ("l2.ldscore.gz", "annot.gz", "frq")[: 2 + (form != "reversed")]:
        rewrite(f"model.2.{ending}", FORMS[form])
    ldsc(f"h2 --h2 a.sumstats {MODEL} --out after")
    close(load("before.enrichment.tsv")[1:], load("after.enrichment.tsv")[1:], 1e-6)


def test_a_gzip_file_of_several_members_is_read_to_its_end(ldsc):
    before, path = ldsc(f"h2 --h2 a.sumstats {PLAIN}"), Path("plain.1.l2.ldscore.gz")
    lines = gzip.decompress(path.read_bytes()).splitlines(keepends=True)
    path.write_bytes(gzip.compress(b"".join(lines[:100])) + gzip.compress(b"".join(lines[100:])))
    assert ldsc(f"h2 --h2 a.sumstats {PLAIN}").equals(before)


def test_overlapping_annotations_are_never_taken_for_disjoint(ldsc):
    for pattern in ("model.*.frq", "model.*.annot.gz"):
        for path in Path().glob(pattern):
            path.unlink()
        ldsc(f"h2 --h2 a.sumstats {MODEL} --out o")
        table = load("o.enrichment.tsv")
        assert "--overlap-annot" in ldsc.messages
        assert table["enrichment"].is_null().all() and table["coefficient_z"][1] > 2


def test_an_empty_annotation_and_a_second_base_are_left_out(ldsc):
    Path("none.bed").write_text("1\t1\t2\n")
    for number in (1, 2, 3):
        ldsc(f"scores --geno g --region {number} --window-kb 5 --annot none.bed --out none.{number}")
    assert ldsc(f"h2 --h2 a.sumstats {MODEL.replace('model.', 'model.,none.')}").equals(
        ldsc(f"h2 --h2 a.sumstats {MODEL}")
    )
    ldsc(f"h2 --h2 a.sumstats {STORE} --annot none.bed")
    assert "'none' is empty" in ldsc.messages


def test_a_scan_of_cell_types_goes_on_past_a_bad_one(ldsc, made):
    for name in ("hot", "wide"):
        save(made[2].select(name), f"{name}.annot")
        for number in (1, 2, 3):
            ldsc(f"scores --geno g --region {number} --window-kb 5 --annot {name}.annot --out {name}.{number}")
    Path("types.ldcts").write_text("Cell types\nLiver cell\twide.\nBrain hot.,wide.\n\nLost\tabsent.\n")
    ldsc(f"h2 --h2-cts a.sumstats {PLAIN} --ref-ld-chr-cts types.ldcts --out o", status=3)
    assert "Lost has no result" in ldsc.messages
    table = load("o.cell_type_results.txt")
    assert table["Name"].to_list() == ["Brain", "Liver cell", "Lost"] and table["Coefficient_P_value"][0] < 0.05
    ratio = table["Coefficient"][0] / table["Coefficient_std_error"][0]
    assert table["Coefficient_P_value"][0] == pytest.approx(student.sf(ratio, 19))
    ldsc("h2 --h2 a.sumstats --ref-ld-chr hot.,wide.,plain. --w-ld-chr plain. --n-blocks 20 --out joint")
    assert load("joint.enrichment.tsv")["coefficient"][0] == pytest.approx(table["Coefficient"][0])


def test_liability_and_fixed_values(ldsc):
    rows = dict(ldsc(f"h2 --h2 a.sumstats {PLAIN} --pop-prev 0.5 --samp-prev 0.5 --intercept-h2 1.1")[:, :2].rows())
    assert rows["h2_liability"] == pytest.approx(rows["h2"] * np.pi / 2) and rows["intercept"] == 1.1
    line = f"rg --rg a.sumstats,b.sumstats {PLAIN} --pop-prev nan,0.5 --samp-prev nan,0.5 --intercept-gencov 0,N0.1"
    row = ldsc(line).row(0, named=True)
    assert row["gencov_intercept"] == -0.1 and "h2_liability_1" not in row
    assert row["gencov_liability"] == pytest.approx(row["gencov"] * np.sqrt(np.pi / 2))


def test_one_bad_trait_of_many_and_a_null_one(ldsc, bayesgen):
    study = load("a.sumstats")
    save(study.with_columns(Z=0.0), "zero.sumstats")
    save(study.with_columns(Z=np.random.default_rng(1).normal(size=study.height) * 0.8), "null.sumstats")
    ldsc(f"rg --rg a.sumstats,zero.sumstats,b.sumstats {PLAIN} --out o", status=3)
    assert "zero is left out" in ldsc.messages
    assert load("o.pairs.tsv")["rg"].is_null().to_list() == [True, False, True]
    bayesgen("report", "o")
    assert "Genetic correlations" in Path("o.html").read_text()
    row = ldsc(f"rg --rg a.sumstats,null.sumstats {PLAIN} --no-intercept").row(0, named=True)
    assert row["rg"] is None and "h2 of null is not positive" in row["note"]


def test_a_huge_chi_square_is_dropped_only_for_ldscs_partitioned_figures(ldsc):
    study = load("a.sumstats")
    save(study[1:], "without.sumstats")
    save(study.with_columns(study["Z"].scatter(0, 9.0)), "a.sumstats")
    without = ldsc(f"h2 --h2 without.sumstats {MODEL} --two-step")
    assert without.equals(ldsc(f"h2 --h2 a.sumstats --two-step {MODEL}"))
    assert "chi-square of 80 or more" in ldsc.messages
    for options in (MODEL, PLAIN, f"{PLAIN} --two-step"):
        ldsc(f"h2 --h2 a.sumstats {options}")
        assert not re.search("Dropped.*chi-square", ldsc.messages)


def test_two_step_takes_a_number_or_none(ldsc):
    save(load("a.sumstats").with_columns(pl.col("Z") * 2, pl.col("N") * 4), "a.sumstats")
    default, bare, thirty, never = (
        ldsc(f"h2 --h2 a.sumstats {PLAIN} {option}") for option in ("", "--two-step", "--two-step 30", "--two-step inf")
    )
    assert bare.equals(thirty) and default.equals(never) and not default.equals(bare)


def test_score_files_get_long_blocks_unless_ldscs_figures_are_asked_for(ldsc):
    for option, n_blocks in (("", 20), ("--two-step", 200)):
        ldsc(f"h2 --h2 a.sumstats --ref-ld-chr plain. --w-ld-chr plain. --print-delete-vals --out o {option}")
        assert np.loadtxt("o.delete").size == n_blocks


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("h2", 0, "hold a major locus"),
        ("h2 --two-step inf", 0, "most of the signal"),
        ("h2 --method hdl", 3, "most of the signal"),
        ("h2 --method ldak", 3, "most of the signal"),
        ("effect-sizes", 3, "most of the signal"),
    ],
)
def test_one_variant_with_most_of_the_signal_is_named(ldsc, line, status, message):
    line += " --sumstats a.sumstats --ld g.h5"
    ldsc(line)
    assert message not in ldsc.messages
    study = load("a.sumstats")
    save(study.with_columns(study["Z"].scatter(9, 400.0)), "a.sumstats")
    ldsc(line, status=status)
    assert re.search(f"{message}.*led by {study['SNP'][9]}[,.]", ldsc.messages)


@pytest.mark.parametrize("line", ["h2", "rg --rg b.sumstats", "effect-sizes"])
def test_an_h2_far_above_1_is_a_failure(ldsc, line):
    save(load("a.sumstats").with_columns(N=30), "a.sumstats")
    ldsc(f"{line} --sumstats a.sumstats --ld g.h5", status=3)
    assert re.search("a: h2 is .* well above 1", ldsc.messages)


def test_a_rare_disease_may_have_an_observed_h2_above_1(ldsc):
    save(load("a.sumstats").with_columns(pl.col("N") // 8), "a.sumstats")
    line = f"h2 --sumstats a.sumstats {STORE} --no-intercept"
    ldsc(line, status=3)
    assert ldsc(f"{line} --pop-prev 0.0001 --samp-prev 0.5")["lower"][0] > 1


def test_a_small_store_gets_long_blocks_and_students_tails(ldsc):
    table = ldsc("h2 --h2 a.sumstats --ld g.h5")
    assert table.equals(ldsc(f"h2 --h2 a.sumstats {STORE}")) and "--n-blocks" not in ldsc.messages
    assert (table["upper"][0] - table["estimate"][0]) / table["sd"][0] == pytest.approx(student.ppf(0.975, 19))
    pair = ldsc("rg --rg a.sumstats,b.sumstats --ld g.h5").row(0, named=True)
    assert pair["p"] == pytest.approx(2 * student.sf(pair["z"], 19), rel=1e-6)
    ldsc("h2 --h2 a.sumstats --ref-ld-chr plain. --w-ld-chr plain. --two-step")
    assert "Give --n-blocks 20" in ldsc.messages
    ldsc("h2 --h2 a.sumstats --ld g.h5 --method ldak --n-blocks 200")
    assert "Give --n-blocks 20" in ldsc.messages


def test_a_chr_prefix_may_name_one_file(ldsc):
    ldsc("scores --geno g --window-kb 5 --out whole")
    ldsc("scores --geno g --window-kb 5 --annot all.annot --out both")
    for scores, weights, same in (("whole", "whole", PLAIN), ("plain.", "whole", PLAIN), ("both", "plain.", MODEL)):
        found = ldsc(f"h2 --h2 a.sumstats --ref-ld-chr {scores} --w-ld-chr {weights} --n-blocks 20")
        close(found, ldsc(f"h2 --h2 a.sumstats {same}"), 1e-3)
    assert "--chromosomes" in ldsc("h2 --h2 a.sumstats --ref-ld-chr whole --w-ld-chr whole --chromosomes 1", status=2)


@pytest.mark.parametrize("line", ["rg --method hdl", "local"])
def test_hdl_goes_on_without_a_study_that_does_not_match(ldsc, line):
    save(load("c.sumstats").with_columns(SNP="x" + pl.col("SNP")), "c.sumstats")
    table = ldsc(f"{line} --sumstats a.sumstats,c.sumstats,b.sumstats --ld g.h5", status=3)
    assert "c is left out" in ldsc.messages
    close(table.filter(trait1="a", trait2="b"), ldsc(f"{line} --sumstats a.sumstats,b.sumstats --ld g.h5"), 1e-9)


def test_a_chromosome_that_the_ld_lacks_is_named(ldsc, bayesgen, made):
    save(load("a.sumstats").join(made[2].select("SNP", "CHR", "BP"), "SNP"), "a.tsv")
    for number in (1, 3):
        bayesgen(*f"ld --geno g --region {number} --window-kb 5 --out part{number}.h5".split())
    assert "numbered 2 is missing" in ldsc("h2 --h2 a.tsv --ld part*.h5", status=1)
    for method in ("ldsc", "hdl", "ldak"):
        ldsc(f"h2 --h2 a.tsv --ld part{{1,3}}.h5 --method {method}")
        assert "lacks chromosome(s) 2 of a," in ldsc.messages


def test_a_study_may_be_a_file_per_chromosome(ldsc):
    study, line = load("a.sumstats"), f"rg {STORE} --rg b.sumstats,"
    for number, part in enumerate(study.iter_slices(600), 1):
        save(part, f"a.chr{number}.txt.gz")
    for pattern in ("a.chr{1..3}.txt.gz", "a.chr{3,1,2}.txt.gz", "a.chr*.txt.gz"):
        assert ldsc(line + pattern).equals(ldsc(line + "a.sumstats"))
    assert "different studies" in ldsc(line + "?.sumstats", status=1)
    save(study[600:1200].rename({"N": "NEFF"}), "a.chr2.txt.gz")
    assert "a.chr2.txt.gz: its columns" in ldsc(line + "a.chr*.txt.gz", status=1)
    Path("a.chr2.txt.gz").unlink()
    assert "numbered 2 is missing" in ldsc(line + "a.chr*.txt.gz", status=1)
    assert "a.chr2.txt.gz" in ldsc(line + "a.chr{1..3}.txt.gz", status=1)


def test_ldak_says_when_a_study_lacks_chromosomes(ldsc):
    save(load("a.sumstats").head(500), "a.sumstats")
    ldsc("h2 --h2 a.sumstats --ld g.h5 --method ldak")
    assert "covers only chromosome 1" in ldsc.messages


def test_the_other_methods_are_reached(ldsc):
    assert ldsc(f"h2 --h2 a.sumstats {STORE} --method hdl")["parameter"][0] == "h2"
    assert ldsc(f"rg --rg a.sumstats,b.sumstats {STORE} --method hdl")["rg"][0] > 0.2
    ldsc(f"h2 --h2 a.sumstats {STORE} --method ldak --annot all.annot --out o")
    assert load("o.enrichment.tsv").filter(annotation="hot")["enrichment"].item() > 2


def test_studies_that_disagree_on_alleles_lose_only_those_variants(ldsc):
    study = load("b.sumstats")
    alleles = pl.Series(["C", "T", *"G" * 8]).gather(np.arange(study.height) % 10)
    save(study.with_columns(A2=alleles), "odd.sumstats")
    save(study.filter(alleles == "G"), "fewer.sumstats")
    ldsc(f"rg --rg a.sumstats,odd.sumstats {PLAIN} --out odd")
    assert "alleles differ from those of a" in ldsc.messages and "A/T" in ldsc.messages
    close(load("odd.pairs.tsv"), ldsc(f"rg --rg a.sumstats,fewer.sumstats {PLAIN}"), 1e-12)
    save(study.drop("A1", "A2"), "bare.sumstats")
    assert "signs of z mean nothing" in ldsc(f"rg --rg a.sumstats,bare.sumstats {PLAIN}", status=1)


@pytest.mark.parametrize(
    ("line", "caption"),
    [
        (f"h2 --h2 a.sumstats {STORE} --annot named.tsv", "enrichment"),
        (f"rg --rg a.sumstats,<b>$x^$.sumstats {STORE}", "Bonferroni"),
        ("scores --geno g --annot named.tsv", "sum of r²"),
    ],
)
def test_reports_keep_names_as_text(ldsc, bayesgen, made, line, caption):
    save(made[2].select("SNP", pl.col("hot").alias("<b>$x^$")), "named.tsv")
    shutil.copy("b.sumstats", "<b>$x^$.sumstats")
    ldsc(f"{line} --out o")
    bayesgen("report", "o")
    assert caption in (page := Path("o.html").read_text()) and "data:image/png" in page
    assert "&lt;b&gt;$x^$" in page and "<b>$" not in page


def change_study(change):
    return lambda: save(change(load("a.sumstats")), "a.sumstats")


def remove(*patterns):
    return lambda: [path.unlink() for pattern in patterns for path in Path().glob(pattern)]


def cut_short(name):
    return lambda: Path(name).write_bytes(Path(name).read_bytes()[:-400])


def thin_annot():
    save(load("model.2.annot.gz")[1:, 4:], "model.2.annot.gz")


def annotate_twice():
    annot = load("all.annot")
    save(pl.concat([annot, annot.head(1).with_columns(hot=1 - pl.col("hot"))]), "t.annot")


FAULTS = {
    "no N": (change_study(lambda s: s.drop("N")), PLAIN, "--n"),
    "no overlap": (change_study(lambda s: s.with_columns(SNP="x" + pl.col("SNP"))), PLAIN, "no variant matches"),
    "another build": (
        change_study(lambda s: s.with_columns(CHR=1, BP=pl.int_range(s.height) * 100 + 37).drop("SNP")),
        PLAIN,
        "genome builds",
    ),
    "all zero": (change_study(lambda s: s.with_columns(Z=0.0)), PLAIN, "a.sumstats.* 0"),
    "top hits": (change_study(lambda s: s.filter(pl.col("Z").abs() > 1.5)), PLAIN, "top hits"),
    "few variants": (change_study(lambda s: s.head(15)), PLAIN, "too few for 20 jackknife blocks"),
    "truncated": (cut_short("plain.2.l2.ldscore.gz"), PLAIN, "plain.2.l2.ldscore.gz: .*truncated"),
    "a middle chromosome": (remove("plain.2.*"), PLAIN, "chromosome 2's file is missing.*--chromosomes"),
    "the last chromosome": (remove("plain.3.l2.ldscore.gz"), PLAIN, "chromosome 3's file is missing"),
    "the last, but for weights": (remove("model.3.*"), MODEL, "chromosome 3's file is missing"),
    "no counts": (remove("plain.1.l2.M_5_50"), PLAIN, "M_5_50.*missing.*--M"),
    "bad counts": (lambda: Path("model.1.l2.M_5_50").write_text("5 6"), MODEL, "should hold 4 numbers"),
    "a gap": (lambda: rewrite("plain.1.l2.ldscore.gz", lambda t: t + "1\tx\t9\tNA\n"), PLAIN, "line 601.*is missing"),
    "thin and short": (thin_annot, MODEL, "thin annotation file has 599 rows.*600 variants"),
    "thin for a store": (lambda: save(load("all.annot")[:, 4:], "t.annot"), f"{STORE} --annot t.annot", "1,800 rows"),
    "twice": (annotate_twice, f"{STORE} --annot t.annot", "'v0' is listed twice"),
    "other frequencies": (lambda: save(load("model.1.frq").with_columns(MAF=0.01), "model.1.frq"), MODEL, "M_5_50"),
    "collinear": (lambda: None, f"{STORE} --annot all.annot --annot all.annot", "collinear, in 'hot'"),
    "annotated weights": (lambda: None, "--ref-ld-chr plain. --w-ld-chr model.", "one column"),
    "a wrong prefix": (lambda: None, "--ref-ld-chr plain --w-ld-chr plain.", "no such file"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_bad_input_is_named(ldsc, fault):
    spoil, source, message = FAULTS[fault]
    spoil()
    assert re.search(f"Error: .*{message}", ldsc(f"h2 --h2 a.sumstats {source} --out o", status=1))


def test_chosen_chromosomes_may_have_a_gap(ldsc):
    remove("plain.2.*")()
    assert ldsc(f"h2 --h2 a.sumstats {PLAIN} --chromosomes 1,3")["estimate"][0] > 0


@pytest.mark.parametrize(
    "line, message",
    [
        ("h2 --h2 a.sumstats", "--ld LD.h5"),
        (f"h2 --h2 a.sumstats {PLAIN} --ld g.h5", "one kind"),
        (f"h2 --h2 a.sumstats {PLAIN} --annot all.annot", "--annot needs --ld"),
        (f"h2 --h2 a.sumstats {PLAIN} --method hdl", "--ld LD.h5"),
        (f"h2 --h2 a.sumstats {PLAIN} --no-intercept --two-step 30", "--two-step"),
        (f"h2 --h2 a.sumstats {PLAIN} --two-step nan", "--two-step"),
        (f"h2 --h2 a.sumstats {PLAIN} --M 5,6", "--M needs one number"),
        (f"h2 --h2 a.sumstats {PLAIN} --pop-prev 0.1", "--samp-prev"),
        (f"h2 --h2-cts a.sumstats {PLAIN}", "--ref-ld-chr-cts"),
        (f"rg --rg a.sumstats {PLAIN}", "two traits"),
        (f"rg --rg a.sumstats,b.sumstats {PLAIN} --intercept-h2 1", "one value for each trait"),
        (f"rg --rg a.sumstats,b.sumstats,c.sumstats {PLAIN} --intercept-gencov 0,0,0", "--pairs first"),
    ],
)
def test_bad_usage(ldsc, line, message):
    assert message in ldsc(line, status=2)


def test_the_config_runs(bayesgen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_all(bayesgen, (ROOT / "configs/ldsc.toml").read_text(), prefix="# ")
    truth = json.loads(Path("gwas.json").read_text())["h2_common"][0]
    assert load("heritability.summary.tsv")["estimate"][0] == pytest.approx(truth, abs=0.06)
    assert load("correlation.pairs.tsv")["rg"][0] == pytest.approx(0.5, abs=0.2)
