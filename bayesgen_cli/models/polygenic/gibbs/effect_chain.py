"""A Gibbs chain of marker effects under any prior and any likelihood, and the averages that it keeps.

`data` holds the current effects, residual and residual variance, and makes the moves that need the likelihood. `prior`
is a mixture of normals, which draws its own parameters. A *sweep* draws every effect in turn from its full conditional,
and leaves the parameters of those conditionals in the working arrays `conditionals`. `keep` is true after burn-in.

A *shift* is a Metropolis-Hastings move of the prior's parameters, such as pi, that is proposed together with a sweep.
The prior offers `n_directions` of them, each along one coordinate such as a log odds.
"""

import math
import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from bayesgen_cli.data.result import Methods
from bayesgen_cli.inference.chains import Chain
from bayesgen_cli.models.polygenic.catalogue import ModelEntry
from bayesgen_cli.models.polygenic.gibbs.effects import EffectState, Shift
from bayesgen_cli.models.polygenic.priors.base import EffectPrior
from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.regression.mixture import Conditionals, add_expectations, make_conditionals

Data = TypeVar("Data", bound=EffectState)

_SWEEPS_PER_SHIFT = 2
_TARGET_ACCEPTANCE = 0.55
"""During burn-in, the size of each shift of the prior is tuned for this acceptance rate."""
_MAX_SHIFT = 1.5
"""A shift is at most this many units of the logarithm or log odds that it moves."""


class Sweep(NamedTuple):
    """A sweep that is ready to be made, and the shift of the prior that it is part of, if any."""

    conditionals: Conditionals
    backwards: bool
    shift: Shift | None


class EffectChain(Chain, Generic[Data]):
    """A chain that alternates a sweep over the effects with updates of the prior and of the variances.

    The rows of `effect_sums` add up each effect's conditional mean, mean square and inclusion probability. Those
    Rao-Blackwellised averages are less noisy than averages of the draws. `averaged` counts the sweeps in them, and
    `kept` the iterations since burn-in.
    """

    STATE: ClassVar[tuple[str, ...]] = ("rng", "prior", "data", "leap_sizes", "kept", "averaged", "effect_sums")

    def __init__(self, data: Data, prior: EffectPrior, rng: Generator, workspaces: list[Conditionals]) -> None:
        """Start one chain of the Gibbs sampler of marker effects.

        The chains share `workspaces`, so that there is working memory only for those that are sweeping.
        """
        self.data, self.prior, self.rng, self.workspaces = data, prior, rng, workspaces
        self.leap_sizes = np.full(prior.n_directions, 0.3)
        """The typical size of a shift in each direction. Checkpoints store it under this name."""
        self.kept = self.averaged = 0
        self.effect_sums = np.zeros((3, data.effects.size))

    def tune_shifts(self, conditional_sds: Mapping[int, float]) -> None:
        """Set the sizes of the shifts in some directions, from the SD of that coordinate given the others."""
        for direction, sd in conditional_sds.items():
            self.leap_sizes[direction] = min(sd, _MAX_SHIFT)

    def _goes_backwards(self) -> bool:
        """Choose at random the order of a sweep that is part of a shift."""
        return self.rng.random() < 0.5

    def begin_move(self) -> Sweep:
        """Prepare an iteration's sweep. In every other iteration, a shift of the prior is proposed with it."""
        data, rng = self.data, self.rng
        try:
            conditionals = self.workspaces.pop()
        except IndexError:
            conditionals = make_conditionals(self.prior.ratios.size, data.effects.size)
        shift, backwards = None, False
        if self.leap_sizes.size and data.sweeps % _SWEEPS_PER_SHIFT == 1:
            direction = int(rng.random() * self.leap_sizes.size)
            distance = float(self.leap_sizes[direction]) * rng.uniform(0.5, 1.5) * (1 if rng.random() < 0.5 else -1)
            shift, backwards = data.propose_shift(self.prior, direction, distance), self._goes_backwards()
        data.prepare_sweep(self.prior.mixture(), conditionals, rng)
        return Sweep(conditionals, backwards, shift)

    def _add_to_averages(self, conditionals: Conditionals) -> None:
        """Add a sweep's conditional expectations to `effect_sums`."""
        add_expectations(conditionals, self.data.residual_variance, self.effect_sums)
        self.averaged += 1

    def end_move(self, sweep: Sweep, keep: bool) -> None:
        """Once the effects are drawn, judge any shift, and draw the prior's parameters and the residual variance."""
        if sweep.shift is not None:
            acceptance = self.data.judge_shift(sweep.shift, self.prior, sweep.conditionals, self.rng)
            if not keep:
                # In burn-in, lengthen the shifts if they are accepted more often than the target, and else shorten
                # them.
                direction = sweep.shift.direction
                tuned = self.leap_sizes[direction] * math.exp(0.3 * (acceptance - _TARGET_ACCEPTANCE))
                self.leap_sizes[direction] = min(tuned, _MAX_SHIFT)
        elif keep:
            self._add_to_averages(sweep.conditionals)
        self.workspaces.append(sweep.conditionals)
        self.prior.update(self.data, self.rng)
        self.data.finish(self.prior, self.rng)

    def move(self, keep: bool) -> None:
        """Make one iteration's draws: the effects, then the prior's parameters, then the residual variance."""
        sweep = self.begin_move()
        self.data.draw_effects(sweep.conditionals, sweep.backwards)
        self.end_move(sweep, keep)

    def forget(self) -> None:
        self.kept = self.averaged = 0
        self.effect_sums.fill(0)


def average(chains: Sequence[Chain], sums: str, count: str) -> Floats:
    """Pool the attribute `sums` over the chains, and divide by their total `count`.

    The first chain's array is overwritten, which spares a copy.
    """
    total = reduce(operator.iadd, (getattr(chain, sums) for chain in chains))
    total /= max(1, sum(getattr(chain, count) for chain in chains))
    return total


def sd_of(mean: Floats, mean_square: Floats) -> Floats:
    """Give the standard deviation from the mean and the mean square."""
    return np.sqrt(np.maximum(mean_square - mean**2, 0))


def average_effects(chains: Sequence[EffectChain]) -> tuple[Floats, Floats, Floats]:
    """Give each effect's posterior mean, SD and inclusion probability over all the chains."""
    chains[0].workspaces.clear()
    mean, square, pip = average(chains, "effect_sums", "averaged")
    return mean, sd_of(mean, square), np.minimum(pip, 1)


def describe(model: ModelEntry, binary: bool, record: Mapping[str, int]) -> Methods:
    """Write the methods sentences on the prior and the sampler."""
    methods = Methods(f"Marker effects had {model.description} ({model.title}).", model.citations)
    if binary:
        methods += Methods("The trait was modelled by a normal liability with a threshold.", ("albert1993",))
    chains = f"{record['chains']} chain{'s' * (record['chains'] > 1)}"
    return methods + Methods(
        f"The posterior was sampled by Gibbs sampling, in {chains} of {record['iterations']:,} iterations, of which "
        f"the first {record['burn_in']:,} were discarded. Convergence was judged by rank-normalised split R-hat and "
        "effective sample size.",
        ("vehtari2021",),
    )
