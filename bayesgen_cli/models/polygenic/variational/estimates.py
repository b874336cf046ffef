"""The estimates that `polygenic --inference variational` reports from genotypes.

They are the posterior means of the effects, and what follows from those. The approximation's h2, SDs and inclusion
probabilities are not calibrated, so they are missing.
"""

import math

import numpy as np
import polars as pl
from scipy.special import ndtr

from bayesgen_cli.base.progress import log
from bayesgen_cli.data.result import SUMMARY_SCHEMA, Methods
from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.models.polygenic.catalogue import ModelEntry
from bayesgen_cli.models.polygenic.gibbs.training import Training
from bayesgen_cli.models.polygenic.predictions import genetic_values
from bayesgen_cli.models.polygenic.priors.base import Markers
from bayesgen_cli.models.polygenic.problem import Fit, RegressionProblem
from bayesgen_cli.models.polygenic.settings import DEFAULT_PRIOR_H2, Settings
from bayesgen_cli.models.polygenic.variational.chain_start import Start
from bayesgen_cli.models.polygenic.variational.fit import Approximation, Schedule, describe
from bayesgen_cli.models.polygenic.variational.genotype_means import GenotypeMeans
from bayesgen_cli.models.polygenic.variational.genotypes import SCHEDULE, THOROUGH, fit_traits
from bayesgen_cli.models.polygenic.variational.liability_means import LiabilityMeans, nearly_normal_scores

_LIABILITY = Methods(
    "The trait was modelled by a normal liability with a threshold, through generalised approximate message passing.",
    ("rangan2011",),
)


def fit_problem(
    model: ModelEntry,
    problem: RegressionProblem,
    training: Training,
    settings: Settings,
    threads: int,
    label: str,
    schedule: Schedule = THOROUGH,
) -> tuple[GenotypeMeans, Approximation]:
    """Fit one prior to the problem's trait. `label` names the fit in progress lines."""
    scale, h2 = problem.marker_scale.astype(np.float32), settings.prior_h2 or DEFAULT_PRIOR_H2
    markers = Markers(problem.variance, problem.mean / 2, scale, h2, problem.annotations)
    randomness = SampleRandomness.of(problem.genotypes.samples[problem.training], 0)
    arguments = training, [problem.y], problem.binary, model, markers, settings, threads, label
    return fit_traits(*arguments, schedule=schedule, randomness=randomness)[0]


def fit_start(
    model: ModelEntry, problem: RegressionProblem, training: Training, settings: Settings, threads: int, label: str
) -> Start:
    """Fit one prior well enough to start its Gibbs chains."""
    state, approximation = fit_problem(model, problem, training, settings, threads, label, SCHEDULE)
    return Start(approximation, state.means, state.residual_variance, state.coefficients)


def fit_on_genotypes(
    model: ModelEntry, problem: RegressionProblem, training: Training, settings: Settings, threads: int, label: str
) -> Fit:
    """Fit one prior, and give the effects and predictions on the trait's scale."""
    state, approximation = fit_problem(model, problem, training, settings, threads, label)
    beta = state.scale * state.means.astype(float)
    genetic = genetic_values(problem, training.genotypes, training.others, beta)
    fixed = training.fixed_offset + training.fixed_map @ state.coefficients
    predicted, methods = problem.design @ fixed + genetic, describe(model, approximation.sweeps)
    if isinstance(state, LiabilityMeans):
        # A risk allows for the error of the genetic value, which is larger for a sample without an outcome.
        predicted = ndtr(predicted / math.sqrt(1 + state.cavity_variance))
        predicted[problem.training] = state.fitted_risks()
        methods += _LIABILITY
        if too_rare := np.count_nonzero(~nearly_normal_scores(problem.y, problem.mean / 2)):
            log.info(f"{too_rare:,} variant(s) are too rare for so few cases, and get no effect.")
    rows: dict[str, float | None] = dict.fromkeys(["h2", "genetic_variance", "residual_variance"])
    rows |= {f"fixed:{name}": value for name, value in zip(problem.design_names, fixed.tolist(), strict=True)}
    return Fit(
        beta=beta,
        beta_sd=np.full(beta.size, np.nan),
        pip=np.full(beta.size, np.nan),
        genetic_value=genetic,
        genetic_sd=np.full(genetic.size, np.nan),
        predicted=predicted,
        summary=pl.DataFrame([(*row, *[None] * 5) for row in rows.items()], SUMMARY_SCHEMA, orient="row"),
        methods=methods,
        failures=approximation.failures,
        record=approximation.record,
    )
