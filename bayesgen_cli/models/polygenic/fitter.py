"""Choosing between Gibbs sampling, REML and variational inference, and planning a fit by the one that applies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from time import perf_counter
from typing import Any

from threadpoolctl import threadpool_limits

from bayesgen_cli.base.progress import log
from bayesgen_cli.execution.stages import Cost, Stages, single_unit
from bayesgen_cli.inference.checkpoint import Checkpoint
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.polygenic.catalogue import ModelEntry, choose_inference, find_model
from bayesgen_cli.models.polygenic.extreme_records import without_overstated_markers
from bayesgen_cli.models.polygenic.problem import Fit, RegressionProblem
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.polygenic.solver import is_exact

_MIN_GENOTYPES_FOR_START = 10_000_000
"""With fewer genotypes, a whole burn-in takes no longer than a variational fit that would shorten it."""


@dataclass(frozen=True)
class RunOptions:
    """The options that all the fits of one run share."""

    settings: Settings
    sampling: Sampling
    threads: int
    checkpoint: Checkpoint


@dataclass
class Fitter:
    """Fits any number of models to one training set. The sweeps share one working copy of its genotypes."""

    problem: RegressionProblem
    options: RunOptions
    stream: tuple[int, ...] = ()
    """This key gives these fits other random numbers than those of other folds."""

    @cached_property
    def _without_overstated_markers(self) -> RegressionProblem:
        return without_overstated_markers(self.problem, self.options.threads)

    @cached_property
    def _training(self) -> Any:
        """Prepare the data in the form that the sweeps read."""
        from bayesgen_cli.models.polygenic.gibbs.training import prepare_training

        return prepare_training(self.problem, self.options.threads)

    def plan(self, model_name: str, label: str) -> Stages[Fit]:
        """Plan the fit of one model. `label` names it in progress lines and checkpoints.

        Each chain is a unit of work that can run alone. A fit without MCMC is a single unit.
        """
        model, options = find_model(model_name), self.options
        inference = choose_inference(model, options.settings, self.problem.binary)
        if inference != "gibbs":
            return single_unit("chains", partial(self._optimise, model, inference, label))
        # Each kind of inference imports libraries that the others do without.
        from bayesgen_cli.inference.chains import Posterior, plan_chains
        from bayesgen_cli.models.polygenic.gibbs.chain import average_chains, chain_maker

        def average(posterior: Posterior[Any]) -> Fit:
            with threadpool_limits(1):
                return average_chains(model, posterior)

        with threadpool_limits(1):
            make_chain = chain_maker(model, self._problem_for(model), self._training, options.settings)
        if self.problem.training.size * self.problem.mean.size >= _MIN_GENOTYPES_FOR_START:
            from bayesgen_cli.models.polygenic.variational.chain_start import started_near

            make_chain = started_near(make_chain, partial(self._start, model, label), options.threads)
        chains = plan_chains(make_chain, options.sampling, options.threads, options.checkpoint, label, self.stream)
        return chains.then(average)

    def _start(self, model: ModelEntry, label: str) -> Any:
        """Make the variational fit around which the chains start."""
        from bayesgen_cli.models.polygenic.variational.estimates import fit_start

        options = self.options
        return fit_start(model, self._problem_for(model), self._training, options.settings, options.threads, label)

    def _problem_for(self, model: ModelEntry) -> RegressionProblem:
        """Give the problem that a model is fitted to. Only a normal prior is safe from a skewed trait's long tail."""
        return self.problem if model is find_model("blup") else self._without_overstated_markers

    def _optimise(self, model: ModelEntry, inference: str, label: str) -> Fit:
        """Fit the model without sampling: by variational inference, or as BLUP with variances from EM or REML."""
        settings, threads = self.options.settings, self.options.threads
        exact = is_exact(model, inference, self.problem, settings)
        if not exact and inference in model.exact_inference and settings.solver == "auto" and not self.problem.binary:
            log.info("The exact solver would need too much time or memory. The iterative one gives no SDs of effects.")
        if inference != "variational":
            from bayesgen_cli.models.polygenic.mixed.blup import fit_blup
            from bayesgen_cli.models.polygenic.mixed.iterative import fit_blup_iteratively

            fit = fit_blup if exact else fit_blup_iteratively
            return fit(self.problem, "em" if inference == "em" else "reml", threads)
        with threadpool_limits(1):
            if exact:
                from bayesgen_cli.models.polygenic.mixed.variational import fit_variational

                return fit_variational(self._problem_for(model), threads)
            from bayesgen_cli.models.polygenic.variational.estimates import fit_on_genotypes

            return fit_on_genotypes(model, self._problem_for(model), self._training, settings, threads, label)


def estimate_folds(
    plan_one_fold: Callable[[], Sequence[Stages[Any]]], n_folds: int, threads: int, budget_seconds: float
) -> Cost:
    """Estimate the cost of cross-validation by preparing one fold and briefly timing each model's fit to it."""
    began = perf_counter()
    plans = plan_one_fold()
    preparing = Cost(perf_counter() - began)
    fold = sum((plan.estimate(budget_seconds / len(plans), threads) for plan in plans), preparing)
    return Cost(n_folds * fold.seconds, fold.megabytes, fold.assumed)
