"""ldsc and `bayesgen ldsc` on simulated genotypes and traits, with the LD scores that we write."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import BAYESGEN, markdown_table, need_program, run_once

_CHROMOSOMES = range(1, 23)
_FITS = {
    "h², two steps": "",
    "h², `--no-intercept --not-M-5-50`": "--no-intercept --not-M-5-50",
    "h², `--two-step 10 --chisq-max 25 --M 9000`": "--two-step 10 --chisq-max 25 --M 9000",
}
_CORRELATIONS = {
    "rg": "",
    "rg, `--two-step 12`": "--two-step 12",
    "rg, fixed intercepts and `--chisq-max`": "--intercept-h2 1,1.1 --intercept-gencov 0,N0.02 --chisq-max 20",
}


def _ours(folder: Path, line: str) -> None:
    from click.testing import CliRunner

    from bayesgen_cli.commands.main import cli

    arguments = [word.replace("./", f"{folder}/") for word in line.split()]
    outcome = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert outcome.exit_code == 0, outcome.output


def _table(path: Path) -> pl.DataFrame:
    return pl.read_csv(path, separator="\t", null_values="NA")


def _make_inputs(folder: Path) -> None:
    """Our scores for all chromosomes, and two munged studies whose N varies."""
    rng = np.random.default_rng(1)
    _ours(folder, "simulate genotypes --samples 409 --variants 8800 --chromosomes 22 --missing-rate 0.002 --out ./g")
    _ours(folder, "ld --geno ./g --out ./g.h5")
    _ours(folder, "simulate sumstats --ld ./g.h5 --n 4000 --traits 2 --out ./gwas")
    for trait in (1, 2):
        raw = _table(folder / f"gwas.trait{trait}.tsv")
        sizes = rng.integers(3000, 4000, raw.height)
        munged = raw.select(
            SNP="variant", A1="effect_allele", A2="other_allele", Z=pl.col("beta") / pl.col("se"), N=sizes
        )
        clear = ~(pl.col("A1") + pl.col("A2")).is_in(["AT", "TA", "CG", "GC"]) & (rng.random(raw.height) < 0.9)
        munged.filter(clear).write_csv(folder / f"t{trait}.sumstats", separator="\t", float_precision=3)
    bim = pl.read_csv(
        folder / "g.bim", separator="\t", has_header=False, new_columns=["CHR", "SNP", "CM", "BP", "A1", "A2"]
    )
    bim.select("SNP").gather_every(2).write_csv(folder / "half.txt", include_header=False)
    flags = {
        name: (rng.random(bim.height) < share) * 1
        for name, share in (("small", 0.1), ("wide", 0.4), ("x", 0.2), ("y", 0.3))
    }
    annot = bim.select("CHR", "BP", "SNP", "CM", base=1, **flags, level=rng.normal(0.5, 1, bim.height).round(3))
    annot.select("base", "small", "wide", "level").write_csv(folder / "thin.annot", separator="\t")
    sets = {"model": ["base", "small", "wide"], "more": ["level"], "x": ["x"], "y": ["y"]}
    for name, columns in sets.items():
        annot.select("CHR", "BP", "SNP", "CM", *columns).write_csv(folder / f"{name}.annot", separator="\t")
    for number in _CHROMOSOMES:
        scores = f"ldsc scores --bfile ./g --region {number} --ld-wind-kb 300 --threads 1"
        _ours(folder, f"{scores} --out ./plain.{number}")
        for name in sets:
            _ours(folder, f"{scores} --annot ./{name}.annot --out ./{name}.{number}")
    (folder / "types.ldcts").write_text(f"X\t{folder}/x.,{folder}/more.\nY\t{folder}/y.,{folder}/more.\n")


def _relative(ours: object, theirs: object) -> float:
    ours, theirs = np.asarray(ours, float).ravel(), np.asarray(theirs, float).ravel()
    assert ours.size == theirs.size > 0
    return float(np.max(np.abs(ours - theirs) / np.abs(theirs).clip(1e-12)))


def run(folder: Path) -> str:
    ldsc, rows = need_program("ldsc.py"), []
    _make_inputs(folder)

    def both(command: str, line: str, peer_only: str = "") -> None:
        run_once([ldsc, *f"{line} {peer_only}".split(), "--out", "peer"], folder)
        as_ldsc = ["--two-step"] * (command != "scores" and "--two-step" not in line)
        run_once([BAYESGEN, "ldsc", command, *line.split(), *as_ldsc, "--out", "ours"], folder)

    def add(name: str, compared: str, difference: float, limit: float) -> None:
        assert difference < limit, (name, difference)
        rows.append([name, compared, f"{difference:.0e}"])

    def same_table(name: str, ending: str, first_row: int = 0) -> None:
        ours, theirs = (_table(folder / f"{side}{ending}") for side in ("ours", "peer"))
        assert ours.columns == theirs.columns and ours[:, 0].equals(theirs[:, 0])
        add(name, f"`{ending}`, relative", _relative(ours[first_row:, 1:], theirs[first_row:, 1:]), 5e-5)

    # ldsc's windows ignore chromosomes, so it gets one. The limits avoid ties, which rounding decides.
    bim = pl.read_csv(
        folder / "g.bim", separator="\t", has_header=False, new_columns=["CHR", "SNP", "CM", "BP", "A1", "A2"]
    )
    steps = np.random.default_rng(2).integers(1, 9000, bim.height).cumsum()
    bim.with_columns(CHR=1, BP=steps, CM=steps / 1e6).write_csv(
        folder / "one.bim", separator="\t", include_header=False
    )
    for ending in ("bed", "fam"):
        (folder / f"one.{ending}").symlink_to(folder / f"g.{ending}")
    for options in (
        "--ld-wind-snps 30 --per-allele",
        "--ld-wind-kb 200 --maf 0.1013",
        "--ld-wind-cm 0.2000005 --annot thin.annot --thin-annot --print-snps half.txt",
    ):
        both("scores", f"--l2 --bfile one {options}", "--chunk-size 1")
        ours, theirs = (_table(folder / f"{side}.l2.ldscore.gz") for side in ("ours", "peer"))
        assert ours[:, :3].equals(theirs[:, :3])
        for ending in (".l2.M", ".l2.M_5_50"):
            assert _relative(*(np.loadtxt(folder / f"{side}{ending}") for side in ("ours", "peer"))) < 1e-3
        exact = _table(folder / "ours.scores.tsv")[:, 3 - ours.width :]
        add(f"`{options}`", "scores, absolute", np.abs(exact.to_numpy() - theirs[:, 3:].to_numpy()).max(), 6e-4)

    # Delete values are the only full-precision output of these fits, and they fix the standard errors.
    plain = "--ref-ld-chr plain. --w-ld-chr plain.@ --n-blocks 60 --print-delete-vals"
    for name, options in _FITS.items():
        both("h2", f"--h2 t1.sumstats {plain} {options}")
        printed = re.search(r"scale h2: (\S+) \((\S+)\)", (folder / "peer.log").read_text()).groups()
        np.testing.assert_allclose(_table(folder / "ours.summary.tsv").row(0)[1:3], np.array(printed, float), atol=6e-5)
        deleted = (np.loadtxt(folder / f"{side}.delete") for side in ("ours", "peer"))
        add(name, "delete values, relative", _relative(*deleted), 5e-5)
    for name, options in _CORRELATIONS.items():
        both("rg", f"--rg t1.sumstats,t2.sumstats {plain} {options}")
        printed = re.search(r"Correlation: (\S+) \((\S+)\)", (folder / "peer.log").read_text()).groups()
        np.testing.assert_allclose(_table(folder / "ours.pairs.tsv").row(0)[2:4], np.array(printed, float), atol=6e-5)
        deleted = (
            [np.loadtxt(path) for path in sorted(folder.glob(f"{side}*t2*.delete"))] for side in ("ours", "peer")
        )
        add(name, "delete values, relative", _relative(*deleted), 5e-5)

    weights = "--w-ld-chr plain. --n-blocks 60"
    overlap = f"--h2 t1.sumstats --ref-ld-chr model.,more.@ {weights} --overlap-annot --print-coefficients"
    both("h2", f"{overlap} --frqfile-chr model.")
    same_table("`--overlap-annot`", ".results", first_row=1)
    both("h2", f"{overlap} --not-M-5-50 --intercept-h2 1")
    same_table("the same, `--not-M-5-50 --intercept-h2 1`", ".results", first_row=1)
    both("h2", f"--h2-cts t1.sumstats --ref-ld-chr model. {weights} --ref-ld-chr-cts types.ldcts --print-all-cts")
    same_table("`--h2-cts`", ".cell_type_results.txt")
    return markdown_table(["Run", "Compared", "Largest difference"], rows)
