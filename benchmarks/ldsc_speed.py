"""`ldsc h2` and `ldsc rg` against ldsc, one thread each, on a million variants."""

import re
from pathlib import Path

import numpy as np
import polars as pl
from isal import igzip

from benchmarks.harness import BAYESGEN, Timing, markdown_table, need_program, run_once, side_by_side

_VARIANTS, _PANEL_VARIANTS, _ANNOTATIONS, _TRAITS, _N = 1_000_000, 2_000_000, 50, 20, 100_000
_PLAIN = ("--ref-ld-chr", "plain.", "--w-ld-chr", "plain.")
_PARTITIONED = ("--ref-ld-chr", "model.", "--w-ld-chr", "plain.", "--overlap-annot", "--frqfile-chr", "panel.")
_OURS = ("--threads", 1, "--out", "ours")


def _write(table: pl.DataFrame, path: Path) -> None:
    path.write_bytes(igzip.compress(table.write_csv(separator="\t", float_precision=3).encode(), 3))


def _write_chromosome(folder: Path, number: int, rng: np.random.Generator) -> pl.DataFrame:
    """The scores have the right sizes and form, but come from no genotypes."""
    count = _PANEL_VARIANTS // 22 + 1
    places = pl.DataFrame({"BP": 1000 * np.arange(1, count + 1)}).select(
        CHR=number, BP="BP", SNP="rs" + (pl.int_range(count) * 23 + number).cast(pl.String), CM=0
    )
    shares = np.append(1, np.geomspace(0.01, 0.5, _ANNOTATIONS - 1))
    flags, maf = rng.random((count, _ANNOTATIONS)) < shares, rng.uniform(0.01, 0.5, count).round(4)
    names = ["base", *(f"a{i}" for i in range(1, _ANNOTATIONS))]
    _write(places.hstack(pl.DataFrame(flags.astype(np.uint8), names)), folder / f"model.{number}.annot.gz")
    rows = (f"{number:4} {name:>12}    A    G {f:12} {978:8}\n" for name, f in zip(places["SNP"], maf, strict=True))
    (folder / f"panel.{number}.frq").write_text(f" CHR          SNP   A1   A2          MAF  NCHROBS\n{''.join(rows)}")
    kept = places.gather_every(_PANEL_VARIANTS // _VARIANTS).select("CHR", "SNP", "BP")
    total = 1 + rng.gamma(2, 20, kept.height)
    scores = total[:, None] * shares * rng.gamma(2, 0.5, (kept.height, _ANNOTATIONS))
    scores[:, 0] = total
    _write(kept.hstack(pl.DataFrame(scores, [f"{name}L2" for name in names])), folder / f"model.{number}.l2.ldscore.gz")
    _write(kept.with_columns(L2=total), folder / f"plain.{number}.l2.ldscore.gz")
    counts = flags[maf > 0.05].sum(axis=0)
    (folder / f"model.{number}.l2.M_5_50").write_text("\t".join(map(str, counts)) + "\n")
    (folder / f"plain.{number}.l2.M_5_50").write_text(f"{counts[0]}\n")
    return kept.with_columns(L2=total)


def make_inputs(folder: Path) -> None:
    rng = np.random.default_rng(1)
    variants = pl.concat(_write_chromosome(folder, number, rng) for number in range(1, 23))
    m, signal = variants.height, np.sqrt(0.3 * _N * variants["L2"].to_numpy() / _PANEL_VARIANTS)
    shared, second = rng.normal(size=m), pl.Series(["G", "C"]).gather(rng.integers(2, size=m))
    for trait in range(_TRAITS):
        z = signal * (shared + rng.normal(size=m)) / 2**0.5 + rng.normal(size=m)
        swap = pl.Series(rng.random(m) < 0.5)
        table = variants.select(
            "SNP",
            "CHR",
            "BP",
            A1=pl.when(swap).then(second).otherwise(pl.lit("A")),
            A2=pl.when(swap).then(pl.lit("A")).otherwise(second),
            Z=pl.Series(np.where(swap, -z, z)),
            N=pl.Series(_N - rng.integers(5000, size=m)),
        ).filter(rng.random(m) < 0.98)
        _write(table.drop("CHR", "BP"), folder / f"t{trait}.sumstats.gz")
        if trait < 2:
            from scipy.special import ndtr

            numbers = {
                "BETA": pl.col("Z") * 0.005,
                "SE": pl.lit(0.005),
                "P": pl.Series(2 * ndtr(-table["Z"].abs().to_numpy())),
            }
            raw = table.with_columns(FRQ=rng.uniform(0.05, 0.95, table.height).round(4), **numbers).drop("Z")
            # The Python 3 release of ldsc cannot munge a gzipped file.
            raw.with_columns(pl.col("BETA", "P").round_sig_figs(6)).write_csv(
                folder / f"raw{trait}.tsv", separator="\t"
            )


def _agree(folder: Path, label: str, table: str, column: str) -> None:
    theirs = float(re.search(rf"{label}: (\S+)", (folder / "peer.log").read_text())[1])
    ours = pl.read_csv(folder / f"ours.{table}.tsv", separator="\t", null_values="NA")[column][0]
    np.testing.assert_allclose(ours, theirs, atol=2e-4)


def run(folder: Path) -> str:
    ldsc, munge = need_program("ldsc.py"), need_program("munge_sumstats.py")
    make_inputs(folder)
    rows = []

    def peer(*arguments: object) -> Timing:
        return run_once([ldsc, *arguments, "--out", "peer"], folder)

    def add(task: str, seconds: float, peak_mb: float, *arguments: object) -> None:
        command = [BAYESGEN, "ldsc", *arguments, *_OURS]
        ours = run_once(command, folder) if seconds > 100 else side_by_side([command], folder, repeats=1)[0]
        figures = f"{seconds:.1f}", f"{ours.seconds:.2f}", f"{seconds / ours.seconds:.1f}x"
        rows.append([task, *figures, f"{peak_mb:.0f}", f"{ours.peak_mb:.0f}"])

    munged = run_once([munge, "--sumstats", "raw0.tsv", "--out", "munged"], folder)
    fit = peer("--h2", "munged.sumstats.gz", *_PLAIN)
    add(
        "h² from a raw file", munged.seconds + fit.seconds, fit.peak_mb, "h2", "--h2", "raw0.tsv", *_PLAIN, "--two-step"
    )
    _agree(folder, "scale h2", "summary", "estimate")

    one = peer("--rg", "munged.sumstats.gz,t1.sumstats.gz", *_PLAIN)
    files = "raw0.tsv,raw1.tsv"
    add("rg from two raw files", 2 * munged.seconds + one.seconds, one.peak_mb, "rg", "--rg", files, *_PLAIN)
    _agree(folder, "Genetic Correlation", "pairs", "rg")

    fit = peer("--h2", "t0.sumstats.gz", *_PARTITIONED)
    add("50 annotations, with overlap", fit.seconds, fit.peak_mb, "h2", "--h2", "t0.sumstats.gz", *_PARTITIONED)
    _agree(folder, "scale h2", "summary", "estimate")

    # ldsc pairs the first trait with the rest, so all pairs take it 19 runs. Their time is worked out from two.
    files = [f"t{trait}.sumstats.gz" for trait in range(_TRAITS)]
    three = peer("--rg", ",".join(files[:4]), *_PLAIN)
    per_pair = (three.seconds - one.seconds) / 2
    seconds = (_TRAITS - 1) * (one.seconds - per_pair + per_pair * _TRAITS / 2)
    add(
        "All 190 pairs of 20 traits (ldsc's time projected)",
        seconds,
        three.peak_mb,
        "rg",
        "--rg",
        ",".join(files),
        *_PLAIN,
    )
    _agree(folder, "Genetic Correlation", "pairs", "rg")
    return markdown_table(["Task", "ldsc (s)", "bayesgen (s)", "Speed-up", "ldsc (MB)", "bayesgen (MB)"], rows)
