"""The compiled coalescent as a simulator.

It serves approximate Bayesian computation, in which a `Criterion` accepts a simulation if the distance of its summaries
from the `observed` ones, each scaled by its entry of `weights`, is within `limit`. theta is the population-scaled
mutation rate, and time is in units in which a pair of lineages coalesces at rate 1.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from bayesgen_cli.data.loci import SUMMARIES, tajima_constants
from bayesgen_cli.models.abc.distance import Criterion
from bayesgen_cli.models.abc.priors import Prior
from bayesgen_cli.models.abc.problem import Outcome, Simulator
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.coalescent.layout import FIRST_CLASS, TMRCA, LociDesign, new_keys, new_workspace

NEUTRAL = {"theta": 0.0, "growth": 0.0, "bottleneck_time": 0.0, "bottleneck_length": 0.0, "bottleneck_size": 1.0}
"""The kernel's parameters, with the values that stand for their absence."""
_LINEAGES_PER_BATCH = 500_000
"""A batch of simulations has about this many sampled sequences in all."""
_MAX_KEYS_CHANGED = 32
"""An MCMC step redraws at most this many random keys (see `Coalescent.walker`) for each locus."""


def spectrum_class(name: str) -> tuple[int, int] | None:
    """Give the range of minor allele counts in a summary's name, such as (3, 4) for `sfs_3_4`, or None."""
    match = re.fullmatch(r"sfs_([1-9]\d{0,5})(?:_(\d{1,6}))?", name.removesuffix("_sd"))
    return (int(match[1]), int(match[2] or match[1])) if match else None


@dataclass(frozen=True)
class MutationModel:
    """The mutation model: "infinite" sites, or "hky" or "f84" on finite sites, with optional gamma rates."""

    model: str = "infinite"
    kappa: float = 2.0
    frequencies: tuple[float, ...] = (0.25, 0.25, 0.25, 0.25)
    gamma_shape: float | None = None

    def uniformised(self) -> tuple[Floats, float]:
        """Uniformise the rate matrix, so that mutation events form one Poisson process at every base.

        This gives the cumulative probabilities of the base after an event (a row for each base before it, and a fifth
        for the root), and the expected number of events for each real substitution.

        Bases are in the order A, C, G, T. A change to base b has the rate pi_b, times a factor for a transition: kappa
        under HKY, or 1 + kappa / (the frequency of b's class, purine or pyrimidine) under F84. Events come at the
        highest total rate of any base, and the surplus ones leave the base as it is.
        """
        pi = np.array(self.frequencies) / sum(self.frequencies)
        index = np.arange(4)
        transition = (index[:, None] - index) % 4 == 2
        transition_factor = self.kappa if self.model == "hky" else 1 + self.kappa / (pi + np.roll(pi, 2))
        rates = pi * np.where(transition, transition_factor, 1 - np.eye(4))
        exit_rates = rates.sum(axis=1)
        jump_probabilities = rates / exit_rates.max() + np.diag(1 - exit_rates / exit_rates.max())
        return np.vstack([jump_probabilities, pi]).cumsum(axis=1), float(exit_rates.max() / (pi @ exit_rates))


class Coalescent(Simulator):
    """Simulates the summaries of independent loci. Each locus mutates at theta times its entry in `shares`.

    Summaries are means over loci, or SDs where the name ends in `_sd`.

    `samples` and `lengths` are each locus's numbers of sequences and sites. The derived quantity `tmrca` is the time to
    the most recent common ancestor, averaged over loci.
    """

    derived = ("tmrca",)

    def __init__(self, samples: Ints, lengths: Ints, shares: Floats, substitution: MutationModel) -> None:
        self.samples, self.lengths, self.shares, self.substitution = samples, lengths, shares, substitution
        self.batch = max(1, min(10_000, _LINEAGES_PER_BATCH // int(samples.sum())))

    @contextmanager
    def started(self, prior: Prior, summaries: Sequence[str], threads: int) -> Iterator[None]:
        """Build the kernel's description of the loci and of the wanted summaries, for use within this context.

        In coalescent time a lineage mutates at theta / 2, times the locus's share. A length of 0 tells the kernel to
        use the infinite-sites model.
        """
        self.prior, self.summaries = prior, tuple(summaries)
        classes = list(dict.fromkeys(filter(None, map(spectrum_class, summaries))))

        def column(name: str) -> int:
            """Locate a summary in the kernel's output, which has the means over loci and then their SDs.

            Each half lists the fixed summaries first, and the classes of the frequency spectrum from `FIRST_CLASS` on.
            """
            span = spectrum_class(name)
            index = FIRST_CLASS + classes.index(span) if span else SUMMARIES.index(name.removesuffix("_sd"))
            return index + name.endswith("_sd") * (FIRST_CLASS + len(classes))

        finite = self.substitution.model != "infinite"
        bases, events = self.substitution.uniformised()
        self.design = LociDesign(
            np.array(self.samples, np.int64),
            np.array(self.lengths, np.int64) * finite,
            self.shares / 2 * (events if finite else 1),
            np.array([tajima_constants(int(n)) for n in self.samples]),
            bases,
            float(self.substitution.gamma_shape or 0),
            np.array(classes, np.int64).reshape(-1, 2),
            np.array([*map(column, summaries), TMRCA]),
        )
        yield

    def _parameters(self, values: Floats) -> Floats:
        """Expand the prior's parameters to the kernel's five, with `NEUTRAL` values for any that it lacks."""
        full = np.empty((len(values), len(NEUTRAL)))
        for k, (name, neutral_value) in enumerate(NEUTRAL.items()):
            full[:, k] = values[:, self.prior.names.index(name)] if name in self.prior.names else neutral_value
        return full

    @staticmethod
    def _sites_range(criterion: Criterion | None) -> tuple[float, float]:
        """Give the range of segregating sites within the tolerance, outside which a simulation can stop early."""
        if criterion is None or SUMMARIES[0] not in criterion.names:
            return -np.inf, np.inf
        k = criterion.names.index(SUMMARIES[0])
        if not criterion.weights[k]:
            return -np.inf, np.inf
        margin = criterion.limit / criterion.weights[k] + 1e-6
        return float(criterion.observed[k] - margin), float(criterion.observed[k] + margin)

    def run(self, parameters: Floats, seeds: Ints, criterion: Criterion | None = None) -> Outcome:
        """Simulate a data set for each row of `parameters`. Return the summaries, and the cause of each failure.

        The last column is the TMRCA. With a `criterion`, a simulation stops early once its number of segregating sites
        is certain to be outside the tolerance.
        """
        from bayesgen_kernels.coalescent.simulate import simulate

        design, full = self.design, self._parameters(parameters)
        outputs = np.empty((len(full), design.columns.size))
        impossible = (full < 0).any(axis=1) | (full[:, -1] == 0)
        full[impossible] = np.nan
        simulate(
            design,
            full,
            np.array(seeds),
            *self._sites_range(criterion),
            new_keys(design),
            new_workspace(design),
            outputs,
        )
        reasons = "a locus had over a million mutations", "a parameter was negative, or the bottleneck size was 0"
        return outputs, {row: reasons[int(impossible[row])] for row in np.flatnonzero(np.isnan(outputs[:, 0])).tolist()}

    def walker(
        self, seed: int, criterion: Criterion
    ) -> tuple[Ints, Callable[[Floats, int, int, Floats], tuple[int, int]]]:
        """Prepare MCMC over genealogies, starting from the simulation that had this seed.

        A simulation is a fixed function of its *keys*, which are the seeds of each waiting time, split and set of
        mutations. So the keys are the chain's state, and redrawing a few changes the genealogy a little. This gives the
        keys, and a function that takes Metropolis steps on them in place.
        """
        from bayesgen_kernels.coalescent.simulate import simulate, walk

        design = self.design
        keys = new_keys(design)
        work = new_workspace(design)
        rows = np.empty((2, design.columns.size))
        # This only fills `keys`, which depend on the seed and not on the parameters.
        simulate(design, np.array([list(NEUTRAL.values())]), np.array([seed]), -np.inf, np.inf, keys, work, rows)
        undo = np.empty((_MAX_KEYS_CHANGED * len(keys), 4), np.int64)
        target = (criterion.observed, criterion.weights, criterion.limit, criterion.max_norm)
        sites_range = self._sites_range(criterion)

        def step(candidates: Floats, seed: int, steps: int, outputs: Floats) -> tuple[int, int]:
            """Take `steps` steps among the `candidates`, which are parameter values of equal prior density.

            The chain starts at the first row, and `outputs` is updated to its current summaries. This returns the row
            at which it ends and the number of steps accepted.
            """
            rows[0] = outputs
            moved = walk(design, self._parameters(candidates), seed, steps, target, sites_range, keys, undo, work, rows)
            outputs[:] = rows[0]
            return moved

        return keys, step

    def identity(self) -> object:
        """Give the design of the loci, by which a checkpoint is matched to this simulator."""
        return self.samples.tolist(), self.lengths.tolist(), self.shares.tolist(), self.substitution
