"""The chain on genotypes, and the predictions that it keeps.

The model is y = fixed effects + X b + e, where X are the centred genotypes and the marker effects b have a mixture
prior. For a binary trait y is a latent liability, and a sample's *risk* is Phi(fixed effects + X b).

A chain's `data` holds its current b (`effects`), the training samples' X b (`genetic`), both variances, and the fixed
effects as `coefficients` on a basis of the covariates. Its `training` holds what all chains share: the genotypes of the
training samples (`genotypes`) and of the rest (`others`), and the factors that turn the sampler's values back into
the trait's units. Those are `trait_scale` for effects and genetic values, `residual_variance_scale` for the residual
variance, and `fixed_offset` and `fixed_map` for the fixed effects.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import xxhash
from numpy.random import Generator

from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.inference.chains import Posterior
from bayesgen_cli.inference.diagnostics import pooled_rhat
from bayesgen_cli.models.polygenic.catalogue import ModelEntry
from bayesgen_cli.models.polygenic.gibbs.effect_chain import (
    EffectChain,
    average,
    average_effects,
    describe,
    sd_of,
)
from bayesgen_cli.models.polygenic.gibbs.liability import Liability
from bayesgen_cli.models.polygenic.gibbs.regression import Regression, draw_effects_together
from bayesgen_cli.models.polygenic.gibbs.training import Training
from bayesgen_cli.models.polygenic.priors.base import EffectPrior, Markers
from bayesgen_cli.models.polygenic.problem import Fit, RegressionProblem
from bayesgen_cli.models.polygenic.settings import DEFAULT_PRIOR_H2, Settings
from bayesgen_kernels.arrays import Floats, aligned_zeros
from bayesgen_kernels.regression.mixture import Conditionals
from bayesgen_kernels.regression.probit import add_risks
from bayesgen_kernels.regression.residuals import add_powers
from bayesgen_kernels.regression.tiles import slot_count, slots_of

_MAX_CHAINS_PER_PASS = 8
"""Each chain in a pass needs working memory of its own."""


class PolygenicChain(EffectChain[Regression]):
    """A Gibbs chain on genotypes, which also accumulates every sample's genetic value and risk.

    The *other* samples are those that are predicted but not trained on. `training_sums` and `other_sums` add up genetic
    values (row 0) and their squares (row 1), in the kernels' order of samples (`slots`). `kept` counts the draws in the
    first, and `predictions` those in the second and in `risk_sums`.
    """

    STATE = (*EffectChain.STATE, "predictions", "training_sums", "other_sums", "risk_sums")

    def __init__(
        self,
        problem: RegressionProblem,
        data: Regression,
        prior: EffectPrior,
        rng: Generator,
        workspaces: list[Conditionals],
    ) -> None:
        super().__init__(data, prior, rng, workspaces)
        self.problem, self.training = problem, data.training
        n_others = self.training.other_samples.size
        self.other_slots = slots_of(n_others)
        self._shared_seed = xxhash.xxh3_64_intdigest(repr(getattr(rng.bit_generator.seed_seq, "entropy", 0)).encode())
        """This comes from the run's seed, from which every chain's generator was spawned."""
        self.other_values = aligned_zeros((slot_count(n_others),))
        # Predicting costs a product of its own, so many new samples are predicted less often.
        self.prediction_interval = min(10, 1 + 8 * n_others // problem.training.size)

        self.predictions = 0
        self.training_sums = np.zeros((2, data.genetic.size))
        self.other_sums = np.zeros((2, self.other_values.size))
        self.risk_sums = np.zeros(problem.genotypes.n_samples if problem.binary else 0)

        self.monitored = ("h2",) if problem.binary else ("h2", "residual_variance")
        fixed = [f"fixed:{name}" for name in problem.design_names]
        self.parameters = ("h2", "genetic_variance", "residual_variance", *prior.parameters(0.5), *fixed)

    def _goes_backwards(self) -> bool:
        """Choose at random the order of a shift's sweep, which is the same in all chains so that they share a pass."""
        return xxhash.xxh3_64_intdigest(self.data.sweeps.to_bytes(8, "little"), self._shared_seed) >> 63 == 1

    def n_groups(self, n_chains: int, threads: int) -> int:
        """Give each thread a group of chains. If the genotypes are streamed, all threads share each read of them."""
        fewest = -(-n_chains // _MAX_CHAINS_PER_PASS)
        return fewest if self.training.genotypes.streamed else max(fewest, min(n_chains, threads))

    @classmethod
    def step_together(cls, chains: Sequence["PolygenicChain"], keep: bool, threads: int) -> list[Sequence[float]]:
        """Do one iteration of each chain, in one pass over the genotypes."""
        chain_threads = min(threads, len(chains))
        sweeps = list(map_in_order(cls.begin_move, chains, chain_threads))
        for backwards in {sweep.backwards for sweep in sweeps}:
            alike = [k for k, sweep in enumerate(sweeps) if sweep.backwards == backwards]
            states, conditionals = [chains[k].data for k in alike], [sweeps[k].conditionals for k in alike]
            draw_effects_together(states, conditionals, backwards, threads)

        list(map_in_order(lambda k: chains[k].end_move(sweeps[k], keep), range(len(chains)), chain_threads))
        others, predicting = chains[0].training.others, [chain for chain in chains if keep and chain._predicts_now()]
        if others is not None and predicting:
            values = others.times(np.stack([chain.data.effects for chain in predicting]), threads=threads)
            for chain, own in zip(predicting, values, strict=True):
                chain.other_values = own
        return [chain._record(keep) for chain in chains]

    def step(self, keep: bool) -> Sequence[float]:
        """Do one iteration."""
        return self.step_together([self], keep, 1)[0]

    def _predicts_now(self) -> bool:
        """Tell whether the next kept draw goes into the predictions. Early ones all do, for the sake of short runs."""
        return self.kept < 50 or self.kept % self.prediction_interval == 0

    def _record(self, keep: bool) -> Sequence[float]:
        """Give this draw's h2, two variances, prior parameters and fixed effects. If `keep`, add it to the sums."""
        data, prior, training = self.data, self.prior, self.training
        fixed = training.fixed_offset + training.fixed_map @ data.coefficients
        if keep:
            add_powers(data.genetic, self.training_sums)
            if self._predicts_now():
                self._predict(fixed)
            self.kept += 1
        genetic = data.genetic_variance * training.trait_scale**2
        residual = data.residual_variance * training.residual_variance_scale
        h2 = genetic / (genetic + residual)
        return [h2, genetic, residual, *prior.parameters(h2).values(), *fixed.tolist()]

    def _predict(self, fixed: Floats) -> None:
        """Add this draw's genetic values of the samples without records, and all risks, to the sums."""
        self.predictions += 1
        training = self.training
        if training.others is not None:
            add_powers(self.other_values, self.other_sums)
        if training.binary:
            add_risks(
                self.problem.design @ fixed + self.by_sample(self.data.genetic, self.other_values), self.risk_sums
            )

    def genetic_values(self, effects: Floats) -> Floats:
        """Multiply every sample's centred genotypes by these effects, in two passes for accuracy."""
        (on_training,) = self.training.genotypes.times(effects[None], passes=2)
        if self.training.others is not None:
            (self.other_values,) = self.training.others.times(effects[None], passes=2)
        return self.by_sample(on_training, self.other_values)

    def by_sample(self, training_values: np.ndarray, other_values: np.ndarray) -> Floats:
        """Merge values of the training and the other samples, both in slot order, into sample order."""
        values = np.empty(self.problem.genotypes.n_samples)
        values[self.problem.training] = training_values[self.training.slots]
        values[self.training.other_samples] = other_values[self.other_slots]
        return values

    def forget(self) -> None:
        super().forget()
        self.predictions = 0
        for sums in (self.training_sums, self.other_sums, self.risk_sums):
            sums.fill(0)

    @classmethod
    def other_rhats(cls, chains: Sequence["PolygenicChain"]) -> Mapping[str, float]:
        """Give the R-hat of the training samples' genetic values, pooled over samples."""
        return pooled_rhat([chain.training_sums[:, chain.training.slots] for chain in chains], chains[0].kept)


def chain_maker(
    model: ModelEntry, problem: RegressionProblem, training: Training, settings: Settings
) -> Callable[[Generator], PolygenicChain]:
    """Give a function that starts a chain from a random generator. The chains share `training`."""
    h2 = settings.prior_h2 or DEFAULT_PRIOR_H2
    # This is the prior median. A liability has a residual variance of 1, and a quantitative trait a total one of 1.
    genetic_variance = h2 / (1 - h2) if problem.binary else h2
    scale = problem.marker_scale.astype(np.float32)
    markers = Markers(problem.variance, problem.mean / 2, scale, genetic_variance, problem.annotations)
    make_prior = model.load_prior()
    make_data = Liability if problem.binary else Regression
    workspaces: list[Conditionals] = []

    def make_chain(rng: Generator) -> PolygenicChain:
        data, prior = make_data(training, h2, rng), make_prior(markers, settings, rng)
        return PolygenicChain(problem, data, prior, rng, workspaces)

    return make_chain


def average_chains(model: ModelEntry, posterior: Posterior[PolygenicChain]) -> Fit:
    """Average the chains' effects and predictions, and put them on the trait's scale."""
    chains = posterior.chains
    problem, training = chains[0].problem, chains[0].training
    mean, sd, pip = average_effects(chains)
    on_training = average(chains, "training_sums", "kept")
    on_others = average(chains, "other_sums", "predictions")

    genetic = chains[0].genetic_values(mean) * training.trait_scale
    fixed = np.array([posterior.draws[f"fixed:{name}"].mean() for name in problem.design_names])
    return Fit(
        beta=mean * training.trait_scale,
        beta_sd=sd * training.trait_scale,
        pip=pip,
        genetic_value=genetic,
        genetic_sd=chains[0].by_sample(sd_of(*on_training), sd_of(*on_others)) * training.trait_scale,
        predicted=average(chains, "risk_sums", "predictions") if problem.binary else problem.design @ fixed + genetic,
        summary=posterior.summary,
        methods=describe(model, problem.binary, posterior.record),
        draws=posterior.draws,
        failures=posterior.failures,
        warnings=posterior.warnings,
        record=posterior.record,
    )
