"""Simulation of samples under the coalescent, with known parameters.

Whole sequences are simulated without the compiled kernel, so they are also an independent check of it.

Time runs backwards, in units in which a pair of lineages coalesces at rate 1 at the present population size. A lineage
mutates at theta / 2 over the whole locus. `NEUTRAL` has the parameter values of a constant population.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.data.loci import SUMMARIES, Loci, summarise_alleles
from bayesgen_cli.data.result import Result
from bayesgen_cli.models.abc.ancestry import mutation_model_for, simulator_for
from bayesgen_cli.models.abc.coalescent import NEUTRAL, MutationModel
from bayesgen_cli.models.abc.distance import unscaled_criterion
from bayesgen_cli.models.abc.engine import Engine
from bayesgen_cli.models.abc.priors import Prior
from bayesgen_cli.models.abc.problem import Model
from bayesgen_cli.models.abc.settings import CoalescentSettings
from bayesgen_kernels.arrays import Bytes

_MAX_BASES = 500_000_000
_MAX_FILES = 1000


@dataclass(frozen=True)
class Population:
    """The true parameters, and the sample and locus sizes, of a coalescent simulation."""

    samples: int = 50
    length: int = 1000
    loci: int = 1
    theta: float = 10.0
    growth: float = 0.0
    bottleneck: tuple[float, ...] = ()
    """How long ago it ended and how long it lasted, in coalescent units, and the relative size."""

    def __post_init__(self) -> None:
        parts = self.bottleneck
        if parts and (self.growth or len(parts) != 3 or not all(0 <= part < 1e9 for part in parts) or not parts[2]):
            raise SettingError("--bottleneck takes TIME,LENGTH,SIZE, with SIZE above 0, and no --growth.")

    @property
    def truth(self) -> dict[str, float]:
        return dict(zip(NEUTRAL, (self.theta, self.growth, *self.bottleneck), strict=False))


def _next_time(time: float, wait: float, truth: Mapping[str, float]) -> float:
    """Give the time of the next coalescence, which would come after `wait` at the present population size.

    At a relative size N, the wait is used up at the rate 1 / N. Under growth N is exp(-growth x t), so the new time is
    log(exp(growth x time) + growth x wait) / growth.
    """
    if growth := truth["growth"]:
        return float(np.logaddexp(growth * time, np.log(growth * wait)) / growth)
    start = truth["bottleneck_time"]
    for end, size in ((start, 1.0), (start + truth["bottleneck_length"], truth["bottleneck_size"])):
        if time < end:
            if time + wait * size <= end:
                return time + wait * size
            time, wait = end, wait - (end - time) / size
    return time + wait


def simulate_locus(
    samples: int, length: int, truth: Mapping[str, float], substitution: MutationModel, rng: np.random.Generator
) -> tuple[Bytes, float]:
    """Simulate a genealogy and its mutations. Give sequences by sites, coded 0 to 3, and the TMRCA."""
    truth = NEUTRAL | dict(truth)
    times = [0.0] * samples
    parents = {}
    lineages = list(range(samples))
    while (k := len(lineages)) > 1:
        for _ in range(2):
            parents[lineages.pop(rng.integers(len(lineages)))] = len(times)
        lineages.append(len(times))
        times.append(_next_time(times[-1], rng.exponential(2 / (k * (k - 1))), truth))
    # These are the cumulative probabilities of the base after an event, by the base before it and last for the root,
    # and the events for each real substitution. Some events leave the base as it is.
    probabilities, events = substitution.uniformised()
    shape = substitution.gamma_shape
    finite = substitution.model != "infinite"
    rates = np.cumsum(rng.gamma(shape, 1 / shape, length) if shape else np.ones(length))
    unused = rng.permutation(length).tolist()
    sequences = np.empty((len(times), length), np.uint8)
    sequences[-1] = np.searchsorted(probabilities[-1, :3], rng.random(length))
    for node in range(len(times) - 2, -1, -1):
        sequence = sequences[node]
        sequence[:] = sequences[parents[node]]
        mean = truth["theta"] / 2 * (times[parents[node]] - times[node]) * rates[-1] / length
        for _ in range(rng.poisson(mean * (events if finite else 1))):
            if finite:
                site = np.searchsorted(rates, rng.random() * rates[-1])
                sequence[site] = np.searchsorted(probabilities[sequence[site], :3], rng.random())
            elif unused:
                sequence[unused.pop()] ^= 2  # A transition: A and G, or C and T, differ in this bit.
            else:
                raise SettingError("Infinite sites need a new site for each mutation. Raise --length.")
    return sequences[:samples], times[-1]


def simulate_sample(
    population: Population, settings: CoalescentSettings, seed: int, sequences: bool = True, threads: int = 1
) -> tuple[Result, list[Bytes]]:
    """Simulate loci. Give the tables `observed` and `truth`, a row a locus, and any sequences asked for."""
    n, length, loci, truth = population.samples, population.length, population.loci, population.truth
    design = pl.DataFrame({"samples": [n], "length": [length]})
    substitution, simulated = mutation_model_for(Loci(design), settings), []
    if sequences:
        if n * length * loci > _MAX_BASES or loci > _MAX_FILES:
            raise SettingError(f"That is over {_MAX_BASES:,} bases or {_MAX_FILES:,} files. Give --summaries-only.")
        streams = map(np.random.default_rng, np.random.SeedSequence(seed).spawn(loci))
        simulated = [simulate_locus(n, length, truth, substitution, rng) for rng in streams]
        rows = [(summarise_alleles(bases), tmrca) for bases, tmrca in simulated]
        outputs = np.array([[*(row[name] for name in SUMMARIES), tmrca] for row, tmrca in rows])
    else:
        model = Model(Prior(truth), simulator_for(design, substitution))
        engine = Engine([model], unscaled_criterion(dict.fromkeys(SUMMARIES, 0.0), (), "max"), loci, seed, threads)
        with model.simulator.started(model.prior, SUMMARIES, threads):
            outputs = engine.gather(loci, engine.from_prior, "Loci").outputs
        if engine.failures.count:
            raise SettingError(f"{engine.failures.first()} Lower --theta.")
    observed = pl.DataFrame(outputs[:, :-1], SUMMARIES, orient="row").cast(dict.fromkeys(SUMMARIES[:2], pl.Int64))
    tmrcas = pl.DataFrame({"tmrca": outputs[:, -1]}).with_row_index("locus", 1)
    tables = {"observed": design.join(observed, how="cross", maintain_order="left_right"), "truth": tmrcas}
    return Result(tables, record={"truth": truth, "mutation": vars(substitution)}), [bases for bases, _ in simulated]
