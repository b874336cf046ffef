"""Calibration of `histone-net`.

The centred form's prior depends on the marks' frequencies, so only the uncentred form is checked as exact. A *term* is
a pair or triple of marks with a coefficient.

A site's 0/1 marks x have a probability in proportion to exp(intercepts . x + the sum over terms of the coefficient
times the product of its marks' x). The centred form has x less the marks' frequencies. Read counts are negative
binomial given x, with four *emission* parameters: the log means and the log sizes when absent and present.

Each `Case` simulates and fits one replicate, and yields `Observation`s that are judged over many replicates. An
observation holds the truth's rank in the posterior (or a null p-value), which should be uniform, or whether a 95%
interval covered the truth, or both. Its `Claim` says whether that should hold exactly, approximately, or with at least
95% coverage. `trusted` sets aside a fit that reports a failure. `Sampling` takes a seed and the numbers of chains,
iterations and burn-in iterations. A case's number is the replicates that it starts with.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np
import polars as pl
from numpy.random import Generator

from bayesgen_cli.data.marks import MISSING, Marks
from bayesgen_cli.data.result import Result
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.histone.api import histone_net
from bayesgen_cli.models.histone.latent import BARRIER, EMISSION, EMISSION_MEAN, EMISSION_SD
from bayesgen_cli.models.histone.settings import NetworkSettings
from bayesgen_cli.models.verify.case import (
    Case,
    Claim,
    Observation,
    interval,
    posterior,
    probability,
    rank_among_draws,
    seed_from,
    trusted,
)
from bayesgen_kernels.arrays import Bools, Floats, Ints

_NAMES = tuple("abcdefghijklmnop")
_KNOWN = (("a", "b"), ("a", "c"), ("a", "d"))
"""The pairs that are given as known edges, which are the first three."""


@dataclass(frozen=True)
class _Network:
    """The true parameters of a Markov random field."""

    intercepts: Floats
    terms: dict[tuple[int, ...], float]
    """Each term's coefficient, by its marks, with 0 for a term that is absent."""

    def states(self, sites: int, rng: Generator, centres: Floats | float = 0.0) -> Ints:
        """Draw marks by sites exactly, by listing all joint states."""
        all_states = np.arange(1 << self.intercepts.size) >> np.arange(self.intercepts.size)[:, None] & 1
        centred = (all_states.T - centres).T
        log_weights = self.intercepts @ centred + sum(
            b * centred[list(marks)].prod(0) for marks, b in self.terms.items() if b
        )
        weights = np.exp(log_weights - log_weights.max())
        return all_states[:, rng.choice(weights.size, sites, p=weights / weights.sum())]


def _graph(m: int, prior: str, rng: Generator) -> Bools:
    """Draw the edges from one of the graph priors."""
    first, second = np.triu_indices(m, 1)
    rates = np.full(first.size, rng.random())
    if prior == "known":
        rates[: len(_KNOWN)] = rng.beta(4, 1)
    elif prior != "uniform":
        if prior == "blocks":
            roles = np.repeat(rng.random((m, 1)) < rng.random(), m, axis=1)
        else:
            roles = rng.random((m, m)) < rng.beta(0.3, 0.3, (m, 1))
        # `roles[i, j]` is the block, of two, that mark i takes towards mark j. Each pair of blocks has its own rate.
        rates = rng.random(3)[roles[first, second].astype(int) + roles[second, first]]
    return rng.random(first.size) < rates


def _network(m: int, rng: Generator, prior: str = "uniform", triples: bool = False) -> _Network:
    """Draw a graph and its coefficients from the prior."""
    terms: dict[tuple[int, ...], float] = {
        pair: edge * rng.normal() for pair, edge in zip(combinations(range(m), 2), _graph(m, prior, rng), strict=True)
    }
    for triple in combinations(range(m), 3) if triples else ():
        terms[triple] = (all(terms[pair] for pair in combinations(triple, 2)) and rng.random() < 0.2) * rng.normal()
    return _Network(rng.normal(0, 3, m), terms)


def _terms(result: Result, truth: _Network, claim: Claim, rng: Generator) -> Iterator[Observation]:
    """Observe the edges and triples. A coefficient may be exactly 0, so its interval covers at least 95%."""
    draws = {name.partition(":")[2]: values for name, values in result.draws.items() if name.startswith("beta[")}
    for table, kind in (("edges", "edge"), ("triples", "triple")):
        for row in result.tables.get(table, pl.DataFrame()).iter_rows(named=True):
            names = [name for column, name in row.items() if column.startswith("mark")]
            beta = truth.terms[tuple(map(_NAMES.index, names))]
            yield probability(kind, beta != 0, row["probability"], rng, claim)
            yield Observation("beta", rank_among_draws(beta, draws[" ~ ".join(names)], rng), None, claim)
            if kind == "edge":
                yield interval("beta_interval", beta, row["lower"], row["upper"], Claim.AT_LEAST)


def _all_parameters(result: Result, truth: _Network, rng: Generator) -> Iterator[Observation]:
    """Observe the terms, the number of edges and the intercepts, for data drawn from the exact prior."""
    yield from _terms(result, truth, Claim.EXACT, rng)
    edges = sum(beta != 0 for marks, beta in truth.terms.items() if len(marks) == 2)
    yield Observation("n_edges", rank_among_draws(edges, result.draws["n_edges"], rng), None, Claim.EXACT)
    yield from _by_mark(result, "intercept", truth.intercepts, rng)


def _by_mark(result: Result, kind: str, truths: Floats, rng: Generator) -> Iterator[Observation]:
    """Observe one parameter of each mark, except those whose counts a warning calls uninformative."""
    for name, truth in zip(_NAMES, truths, strict=False):
        if not any(repr(name) in warning for warning in result.warnings):
            yield replace(posterior(result, f"{kind}:{name}", truth, rng), parameter=kind)


def _calls(prior: str, triples: bool, missing_rate: float, rng: Generator) -> Iterator[Observation]:
    """Check a fit to presence calls, of which the fraction `missing_rate` is missing."""
    while True:
        truth = _network(5, rng, prior, triples)
        values = truth.states(300, rng)
        values[rng.random(values.shape) < missing_rate] = MISSING
        if ((values == 0).any(axis=1) & (values == 1).any(axis=1)).all():
            break
    settings = NetworkSettings("uncentred", triples=triples, graph_prior=prior.replace("known", "uniform"), blocks=2)
    marks = Marks("calls", _NAMES[:5], values, binary=True)
    sampling = Sampling(seed_from(rng), 1, 330, 30)
    return _all_parameters(
        histone_net(marks, settings, sampling, known_edges=_KNOWN if prior == "known" else ()), truth, rng
    )


def prior_emissions(rng: Generator, count: int) -> Floats:
    """Draw marks' log emission parameters from their prior, by rejection.

    The prior is normal, times (s / (s + 1))^BARRIER for each of two separations s, which must be positive. They are the
    rises from absent to present in log(mean size / (mean + size)) and in log(mean / size).
    """
    draws = rng.normal(EMISSION_MEAN, EMISSION_SD, (200 * count, 4))
    mean, size = np.exp(draws[:, :2]), np.exp(draws[:, 2:])
    separations = np.diff(np.log([mean * size / (mean + size), mean / size]))[:, :, 0].clip(0)
    return draws[rng.random(len(draws)) < ((separations / (separations + 1)) ** BARRIER).prod(axis=0)][:count]


def _reads(states: Ints, emissions: Floats, rng: Generator) -> Ints:
    """Draw negative binomial read counts given the states."""
    mean, size = (np.exp(np.take_along_axis(emissions, states + k, axis=1)) for k in (0, 2))
    return rng.negative_binomial(size, size / (size + mean))


def _counts(rng: Generator) -> Iterator[Observation]:
    """Check a fit to read counts."""
    while True:
        truth, emissions = _network(3, rng), prior_emissions(rng, 3)
        values = _reads(truth.states(200, rng), emissions, rng)
        counts = np.sort(values)
        # Data that are refused, or that lose a pile-up, are left out.
        if ((counts[:, -1] > 1) & (counts[:, -1] <= 20 * counts[:, -3].clip(5))).all():
            break
    # Latent states mix slowly, so these chains are longer than those on calls.
    result = histone_net(
        Marks("counts", _NAMES[:3], values), NetworkSettings("uncentred"), Sampling(seed_from(rng), 2, 1200, 400)
    )
    yield from _all_parameters(result, truth, rng)
    for kind, truths in zip(EMISSION, np.exp(emissions).T, strict=True):
        yield from _by_mark(result, kind, truths, rng)


def _typical_marks(m: int, sites: int, binary: bool, rng: Generator) -> tuple[Marks, _Network]:
    """Simulate edges from their prior, among marks that are present at about a quarter of the sites."""
    centres = rng.uniform(0.15, 0.4, m)
    truth = _Network(np.log(centres / (1 - centres)), _network(m, rng).terms)
    values = truth.states(sites, rng, centres)
    values = values if binary else _reads(values, np.tile(np.log([2, 16, 8, 4]), (m, 1)), rng)
    return Marks("marks", _NAMES[:m], values, binary), truth


def _monte_carlo(m: int, binary: bool, rng: Generator) -> Iterator[Observation]:
    """Check the Monte Carlo constant."""
    marks, truth = _typical_marks(m, 1000, binary, rng)
    result = histone_net(marks, NetworkSettings(constant="monte-carlo"), Sampling(seed_from(rng), 1, 330, 30))
    return _terms(trusted(result) if binary else result, truth, Claim.APPROXIMATE, rng)


def _tiled(binary: bool, rng: Generator) -> Iterator[Observation]:
    """Check autocorrelated sites. Each mark is redrawn given the others only now and then, so it forms domains."""
    m, sites = 4, 20_000
    centres = rng.uniform(0.15, 0.4, m)
    truth = _Network(np.log(centres / (1 - centres)), _network(m, rng).terms)
    pairs = np.zeros((m, m))
    pairs[np.triu_indices(m, 1)] = list(truth.terms.values())
    state = truth.states(1, rng, centres)[:, 0]
    values = np.empty((m, sites), np.int64)
    change_sites, redrawn = np.nonzero(rng.random((sites, m)) < rng.uniform(0.03, 0.3, m))
    values[:] = state[:, None]
    for start, stop, mark, noise in zip(
        change_sites, [*change_sites[1:], sites], redrawn, rng.logistic(size=change_sites.size), strict=True
    ):
        # Comparing the conditional log odds with logistic noise is a Gibbs update of this mark.
        state[mark] = truth.intercepts[mark] + (pairs[mark] + pairs[:, mark]) @ (state - centres) > noise
        values[:, start:stop] = state[:, None]
    values = values if binary else _reads(values, np.tile(np.log([2, 16, 8, 4]), (m, 1)), rng)
    result = histone_net(Marks("bins", _NAMES[:m], values, binary), sampling=Sampling(seed_from(rng), 1, 330, 30))
    return _terms(result, truth, Claim.APPROXIMATE, rng)


def _versus(rng: Generator) -> Iterator[Observation]:
    """Check the differences between two conditions, and the posterior predictive test."""
    (marks, truth), (versus, other) = (_typical_marks(4, 1000, True, rng) for _ in range(2))
    result = trusted(histone_net(marks, sampling=Sampling(seed_from(rng), 1, 330, 30), versus=versus))
    yield from _terms(result, truth, Claim.APPROXIMATE, rng)
    for row in result.tables["differences"].iter_rows(named=True):
        pair = _NAMES.index(row["mark1"]), _NAMES.index(row["mark2"])
        yield interval("difference", other.terms[pair] - truth.terms[pair], row["lower"], row["upper"], Claim.AT_LEAST)
    yield Observation("predictive", None, (result.tables["predictive"]["p_adjusted"] > 0.05).all(), Claim.AT_LEAST)


CASES = {
    "binary": Case(partial(_calls, "known", True, 0.0), 100),
    "blocks": Case(partial(_calls, "blocks", False, 0.1), 60),
    "mixed-blocks": Case(partial(_calls, "mixed-blocks", False, 0.0), 100),
    "counts": Case(_counts, 100),
    "monte-carlo": Case(partial(_monte_carlo, 7, True), 100),
    "monte-carlo-counts": Case(partial(_monte_carlo, 5, False), 30),
    "tiled": Case(partial(_tiled, True), 100),
    "tiled-counts": Case(partial(_tiled, False), 30),
    "versus": Case(_versus, 100),
}
