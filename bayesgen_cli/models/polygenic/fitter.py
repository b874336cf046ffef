"""Fitting models to a problem, each by its own kind of inference."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

from bayesgen_cli.inference.checkpoint import Checkpoint
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.polygenic.catalogue import choose_inference, find_model
from bayesgen_cli.models.polygenic.extreme_records import without_overstated_markers
from bayesgen_cli.models.polygenic.problem import Fit, Problem
from bayesgen_cli.models.polygenic.settings import Settings


@dataclass(frozen=True)
class Fitter:
    """What stays the same over the fits of one run."""

    settings: Settings
    sampling: Sampling
    threads: int
    checkpoint: Checkpoint

    def for_problem(self, problem: Problem, stream: tuple[int, ...] = ()) -> Callable[[str, str], Fit]:
        """Gives `fit(model, unit)`. The samplers share one working copy of the genotypes."""
        training, guarded = None, cache(partial(without_overstated_markers, problem, self.threads))

        # Each kind of inference imports libraries that the others do without.
        def fit(name: str, unit: str) -> Fit:
            nonlocal training
            model = find_model(name)
            inference = choose_inference(model, self.settings, problem.binary)
            own = problem if model is find_model("blup") else guarded()
            if inference == "variational":
                from bayesgen_cli.models.polygenic.mixed.variational import fit_variational

                return fit_variational(own, self.threads)
            if inference != "gibbs":
                from bayesgen_cli.models.polygenic.mixed.blup import fit_blup

                return fit_blup(problem, "em" if inference == "em" else "reml", self.threads)
            from bayesgen_cli.inference.chains import run_chains
            from bayesgen_cli.models.polygenic.gibbs.chain import average_chains, chain_maker
            from bayesgen_cli.models.polygenic.gibbs.training import prepare_training

            training = training or prepare_training(problem, self.threads)
            make_chain = chain_maker(model, own, training, self.settings)
            posterior = run_chains(make_chain, self.sampling, self.threads, self.checkpoint, unit, stream)
            return average_chains(model, posterior)

        return fit
