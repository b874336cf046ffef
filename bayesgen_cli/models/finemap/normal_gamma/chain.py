"""The sampler, for any of the likelihoods. Effects are in units of the prior SD."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesgen_cli.inference.chains import Chain
from bayesgen_cli.models.finemap.normal_gamma.draws import Draws, EffectLog
from bayesgen_cli.models.finemap.normal_gamma.groups import Groups
from bayesgen_cli.models.finemap.normal_gamma.likelihoods import Linear, Normal
from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.normal_gamma.effects import forms
from bayesgen_kernels.normal_gamma.prior import add_memberships

ROUNDS = 3
"""To an iteration. The effects are kept from each."""
_UNSEEN = 0.01
_ROUNDS_TO_START = 20
_CREDIT = 1000.0
"""Iterations' worth of noise that a chain may call for beyond what is allowed, before it is stopped."""


@dataclass(frozen=True)
class Model:
    likelihood: Normal
    groups: Groups
    signals: float
    prior_sd: float
    names: Sequence[str]
    """Of the variants."""

    @cached_property
    def floor(self) -> float:
        """An effect whose SD is under a tenth of the least standard error, and of the prior's, is not drawn."""
        return _UNSEEN / max(float(self.likelihood.gram.diagonal().max()), 1.0)


class NormalGammaChain(Chain):
    STATE = ("rng", "variances", "effects", "hyper", "precision", "nuisance", "log", "memberships", "credit")

    def __init__(self, model: Model, rng: np.random.Generator) -> None:
        self.model, self.rng, groups, likelihood = model, rng, model.groups, model.likelihood
        m, mean_shapes = groups.kinds.size, groups.mean_shapes(model.signals)
        self.variances, self.effects, self.nuisance = np.zeros(m), np.zeros(m), np.zeros(likelihood.n_nuisance)
        self.hyper, self.precision = np.append(mean_shapes, 1) * rng.lognormal(0, 0.5, mean_shapes.size + 1), 1.0
        self.prior = self.hyper, groups.kinds, groups.shares, model.floor
        self.hyperprior = groups.sizes, mean_shapes
        self._chances: Floats | None = groups.shares[-1] if groups.unscored.any() else None
        self.credit = _CREDIT
        self.forget()
        shapes = [f"shape:{number}" for number in groups.numbers] if groups.cuts else ["shape"]
        self._own = isinstance(likelihood, Linear)
        self.monitored = ("chi_square", *shapes, "effect_scale", *["residual_share"] * self._own)
        self.parameters = self.monitored
        # Far from the mode, a correction would refuse nearly every move.
        normal = Normal(likelihood.gram, likelihood.products)
        for _ in range(_ROUNDS_TO_START):
            normal.advance(self)

    def step(self, keep: bool) -> Sequence[float]:
        likelihood = self.model.likelihood
        for _ in range(ROUNDS):
            likelihood.advance(self)
            if keep:
                self.log.add(self.effects)
        if keep and self._chances is not None:
            add_memberships(self.hyper, self.variances, self._chances, self.model.floor, self.memberships)
        self.credit += 1 - likelihood.noise_called_for(self.effects)
        if self.overdrawn:
            return [np.nan] * len(self.parameters)
        explained = forms(self.effects, self.variances, likelihood.gram, likelihood.products)[1]
        *shapes, scale = self.hyper.tolist()
        return explained, *shapes, self.model.prior_sd * scale**0.5, *[1 / self.precision] * self._own

    @property
    def overdrawn(self) -> bool:
        return self.credit < 0

    def forget(self) -> None:
        self.log, self.memberships = EffectLog(), np.zeros((self.hyper.size - 1, self.effects.size))

    @classmethod
    def other_rhats(cls, chains: Sequence[Any]) -> Mapping[str, float]:
        rhats = draws_of(chains).rhats()
        return {f"the effect of {chains[0].model.names[int(rhats.argmax())]}": float(rhats.max())}


def draws_of(chains: Sequence[NormalGammaChain]) -> Draws:
    return Draws.of([chain.log for chain in chains], chains[0].effects.size)
