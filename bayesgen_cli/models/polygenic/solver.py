"""Choosing between the exact and the iterative solver, for the two models that have both.

BLUP and variational BSLMM are *exact* through a dense matrix, which also gives the SDs of effects and genetic values.
The *iterative* solvers need only passes over the genotypes, and give no such SDs.
"""

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.base.memory import allocated_bytes
from bayesgen_cli.models.polygenic.catalogue import ModelEntry
from bayesgen_cli.models.polygenic.problem import RegressionProblem
from bayesgen_cli.models.polygenic.settings import Settings

_MAX_EXACT_SECONDS = 600.0
"""The exact solver's SDs are taken to be worth this much time on one thread."""


def exact_cost(inference: str, problem: RegressionProblem) -> tuple[float, float]:
    """Give the exact solver's expected seconds on one thread, and its peak bytes."""
    from bayesgen_cli.models.polygenic.mixed import blup, variational

    estimate_cost = variational.estimate_cost if inference == "variational" else blup.estimate_cost
    return estimate_cost(problem.training.size, problem.genotypes.n_samples, problem.genotypes.n_variants)


def is_exact(model: ModelEntry, inference: str, problem: RegressionProblem, settings: Settings) -> bool:
    """Tell whether a fit without sampling goes through a dense matrix."""
    if inference not in model.exact_inference or settings.solver == "iterative":
        return False
    if problem.binary:
        if settings.solver == "exact":
            raise SettingError("--solver exact cannot fit a liability model. Leave it out.")
        return False
    if settings.solver == "exact":
        return True
    from bayesgen_cli.models.polygenic.mixed.model import MAX_SIDE

    seconds, peak_bytes = exact_cost(inference, problem)
    side = min(problem.training.size, problem.genotypes.n_variants)
    return side <= MAX_SIDE and seconds <= _MAX_EXACT_SECONDS and peak_bytes <= allocated_bytes()
