"""One pass over genotypes, beside the time to read them from memory."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from bayesgen_cli.data.trait import Trait
from bayesgen_cli.io.genotypes import read_genotypes
from bayesgen_cli.models.polygenic.catalogue import MODELS
from bayesgen_cli.models.polygenic.gibbs.chain import PolygenicChain, chain_maker
from bayesgen_cli.models.polygenic.gibbs.training import Training, prepare_training
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.polygenic.study import PolygenicData
from bayesgen_cli.models.polygenic.variational.chain_start import started_near
from bayesgen_cli.models.polygenic.variational.estimates import fit_start
from bayesgen_cli.models.polygenic.variational.passes import Column, sweep_together
from benchmarks.fits import simulate
from benchmarks.harness import markdown_table

_SAMPLES, _VARIANTS, _REPEATS = 45_000, 30_000, 5


def _seconds(work: Callable[[], object]) -> float:
    """Give the least CPU time of a few runs."""
    times = []
    for _ in range(_REPEATS):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def run(folder: Path) -> str:
    genotypes = read_genotypes(str(simulate(folder, _SAMPLES, _VARIANTS, "--missing-rate", 0.01)))
    y = genotypes.samples["phenotype"].cast(float).to_numpy()
    trait = Trait("y", y, False, np.ones((_SAMPLES, 1)), ("intercept",))
    problem, model = PolygenicData(genotypes, trait).make_problem(np.arange(_SAMPLES), False, 1), MODELS["bayescpi"]
    held, streamed = prepare_training(problem, 1), prepare_training(problem, 1, max_bytes=0)
    start = fit_start(model, problem, held, Settings(), 1, "Start")
    make_chain = started_near(chain_maker(model, problem, held, Settings()), lambda: start, 1)
    chains = [make_chain(np.random.default_rng(seed)) for seed in np.random.SeedSequence(1).spawn(5)]

    def sweep(training: Training, count: int, rough: bool = False) -> None:
        factors, means = start.approximation.factors, np.zeros_like(start.means)
        own = (factors._replace(cavity_rhs=means.copy()) for _ in range(count))
        sweep_together(training, [Column(each, means.copy(), held.response.copy(), rough) for each in own], 1)

    def iterate(group: list[PolygenicChain]) -> None:
        PolygenicChain.step_together(group, True, 1)

    vectors = held.genotypes.in_slots(np.random.default_rng(1).normal(size=(16, _SAMPLES)))
    passes: list[tuple[str, int, Callable[[], object]]] = [
        ("X'v", 1, partial(held.genotypes.transposed_times, vectors[:1])),
        ("X'v", 16, partial(held.genotypes.transposed_times, vectors)),
        ("The GRM times v", 16, partial(held.genotypes.gram_times, vectors, problem.marker_scale)),
        ("A variational sweep", 1, partial(sweep, held, 1)),
        ("A variational sweep, streamed", 1, partial(sweep, streamed, 1)),
        ("A variational sweep", 10, partial(sweep, held, 10)),
        ("A variational sweep, with one digit", 10, partial(sweep, held, 10, True)),
        ("A Gibbs iteration", 1, partial(iterate, chains[:1])),
        ("A Gibbs iteration", 4, partial(iterate, chains[1:])),
    ]
    data = held.genotypes.window(0, held.genotypes.n_padded).data.reshape(-1).view(np.uint64)
    reading = _seconds(data.max)
    rows = [[f"Reading memory, at {data.nbytes / reading / 1e9:.0f} GB/s", "", f"{1e3 * reading:.0f}", "", ""]]
    for name, count, work in passes:
        seconds = _seconds(work)
        figures = f"{1e3 * seconds:.0f}", f"{seconds / reading:.1f}", f"{seconds / reading / count:.1f}"
        rows.append([name, str(count), *figures])
    return markdown_table(["Pass", "Vectors", "CPU ms", "Over reading", "Over reading, for each vector"], rows)
