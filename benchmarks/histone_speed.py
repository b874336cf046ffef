"""`histone-net` against a plain numpy sampler of the same model, in both forms, in effective samples per second."""

import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from bayesgen_cli.data.marks import Marks
from bayesgen_cli.inference.diagnostics import effective_size
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.io.chip.tables import read_marks
from bayesgen_cli.models.histone.api import histone_net
from bayesgen_cli.models.histone.latent import EMISSION
from bayesgen_cli.models.histone.settings import NetworkSettings
from bayesgen_cli.models.histone.simulate import NetworkDesign, simulate_marks
from benchmarks import histone_plain
from benchmarks.harness import markdown_table, need_data


def _fit(marks: Marks, form: str, iterations: int) -> tuple[np.ndarray, np.ndarray, float]:
    """Draws of the coefficients, the mean log parameters of the counts, and the seconds taken."""
    began, sampling = time.process_time(), Sampling(chains=1, iterations=iterations, burn_in=iterations // 5)
    draws = histone_net(marks, NetworkSettings(form=form), sampling).draws
    field = np.array([own[0] for name, own in draws.items() if name.startswith(("intercept:", "beta["))])
    emission = [[np.log(draws.get(f"{kind}:{name}", 1)).mean() for kind in EMISSION] for name in marks.names]
    return field, np.array(emission), time.process_time() - began


def _rows(label: str, marks: Marks, iterations: int) -> list[list[str]]:
    marks = marks.keep(np.argsort(marks.names).tolist())
    fits = {form: _fit(marks, form, iterations) for form in ("centred", "uncentred")}
    start = np.median(fits["uncentred"][0], axis=1), fits["uncentred"][1]
    return [_row(label, marks, form, iterations, ours, taken, start) for form, (ours, _, taken) in fits.items()]


def _row(
    label: str, marks: Marks, form: str, iterations: int, ours: np.ndarray, taken: float, start: tuple
) -> list[str]:
    began, burn_in = time.process_time(), iterations // 5
    plain = histone_plain.sample(marks.values.T, marks.binary, form == "centred", iterations, burn_in, start).T
    seconds = taken, time.process_time() - began
    sure = (ours != 0).all(axis=1) & (plain != 0).any(axis=1)
    sizes = [min(effective_size(row[None]) for row in draws[sure]) for draws in (ours, plain)]
    gap = (np.abs(ours.mean(axis=1) - plain.mean(axis=1))[sure] / ours[sure].std(axis=1))[len(marks.names) :].max()
    if gap > (1 if sizes[1] > 20 else 4):
        raise RuntimeError(f"{label}, {form}: the samplers' edges differ by {gap:.2f} SDs")
    rates = [size / time for size, time in zip(sizes, seconds, strict=True)]
    mixing = [f"{size / (iterations - burn_in):.3f}" for size in sizes]
    return [label, form, *mixing, f"{rates[0]:.1f}", f"{rates[1]:.2f}", f"{rates[0] / rates[1]:.0f}x", f"{gap:.2f}"]


def run(folder: Path) -> str:
    table = simulate_marks(NetworkDesign(12, 20_000)).tables["counts"]
    simulated = Marks("simulated", tuple(table.columns), table.to_numpy().T)
    cases = [
        (
            "GM12878 calls, 10 x 672,261",
            read_marks(list(need_data("histone-binarized-gm12878").glob("*.gz")), True),
            4000,
        ),
        ("H1 counts, 5 x 120,000", read_marks([need_data("histone-counts-h1") / "counts.tsv.gz"], False), 800),
        ("Simulated counts, 12 x 20,000", simulated, 800),
    ]
    with threadpool_limits(1):
        histone_net(simulated.keep([0, 1, 2]), sampling=Sampling(chains=1, iterations=8))  # Loads the kernels.
        rows = [row for case in cases for row in _rows(*case)]
    header = [
        "Data",
        "Form",
        "ESS per draw",
        "Plain",
        "ESS per second",
        "Plain",
        "Ratio",
        "Largest gap in an edge, SDs",
    ]
    return markdown_table(header, rows)
