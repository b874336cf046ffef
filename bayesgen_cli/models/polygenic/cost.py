"""What a fit would cost in time and memory."""

import time
from dataclasses import dataclass, replace

import numpy as np

from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.polygenic.catalogue import ModelEntry, choose_inference
from bayesgen_cli.models.polygenic.gibbs.chain import chain_maker
from bayesgen_cli.models.polygenic.gibbs.effect_chain import EffectChain
from bayesgen_cli.models.polygenic.gibbs.training import block_size, prepare_training
from bayesgen_cli.models.polygenic.problem import RegressionProblem
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_kernels.arrays import row_bytes
from bayesgen_kernels.regression.tiles import slot_count

_START_SECONDS, _START_BYTES = 1.0, 2.6e8
_TRIAL_GENOTYPES, _TRIAL_ITERATIONS = 2e8, 24


@dataclass(frozen=True)
class FitCost:
    """The expected wall time and peak memory of one fit."""

    seconds: float
    peak_bytes: float


def _first_variants(problem: RegressionProblem, count: int) -> RegressionProblem:
    """Give the same problem with only its first `count` variants."""
    annotated = problem.annotations
    return replace(
        problem,
        genotypes=problem.genotypes.take_variants(np.arange(count)),
        mean=problem.mean[:count],
        variance=problem.variance[:count],
        marker_scale=problem.marker_scale[:count],
        annotations=annotated and annotated.take(np.arange(count)),
    )


def chains_cost(chain: EffectChain, tried: int, m: int, sampling: Sampling, threads: int) -> FitCost:
    """Estimate the cost of sampling `m` markers, from a short trial of a chain that has `tried` of them."""
    steps = []
    for _ in range(_TRIAL_ITERATIONS):
        began = time.perf_counter()
        chain.step(keep=True)
        steps.append(time.perf_counter() - began)
    iterations, at_once = sampling.assumed * sampling.chains, min(threads, sampling.chains)
    per_marker = 37 * sampling.chains + 12 * (1 + chain.prior.ratios.size) * at_once
    seconds = float(np.median(steps)) * iterations / at_once * m / tried
    return FitCost(_START_SECONDS + seconds, _START_BYTES + m * per_marker + 24 * iterations * len(chain.parameters))


def _sampler_cost(
    model: ModelEntry, problem: RegressionProblem, settings: Settings, sampling: Sampling, threads: int
) -> FitCost:
    """Estimate a Gibbs fit's cost by timing it on some of the markers, since CPUs differ severalfold."""
    genotypes, n, m = problem.genotypes, problem.training.size, problem.genotypes.n_variants
    trial = _first_variants(problem, min(m, max(256, int(_TRIAL_GENOTYPES / genotypes.n_samples))))
    prepare_training(_first_variants(problem, 1), 1)  # Compiling is not to be timed.
    began = time.perf_counter()
    training = prepare_training(trial, 1)
    preparing = time.perf_counter() - began
    chain = chain_maker(model, trial, training, settings)(np.random.default_rng(sampling.seed))
    sampled = chains_cost(chain, trial.genotypes.n_variants, m, sampling, threads)
    seconds = preparing / threads * m / trial.genotypes.n_variants

    stored = row_bytes(slot_count(n) + slot_count(genotypes.n_samples - n), genotypes.dosages)
    per_marker = stored + 4 * (block_size(n, m) + problem.design.shape[1]) + 200
    per_sample = 200 + 60 * sampling.chains + 40 * problem.design.shape[1]
    return FitCost(sampled.seconds + seconds, sampled.peak_bytes + m * per_marker + genotypes.n_samples * per_sample)


def estimate(
    model: ModelEntry, problem: RegressionProblem, settings: Settings, sampling: Sampling, threads: int
) -> FitCost:
    """Estimate the time and memory of fitting one model by the inference that applies to it."""
    inference = choose_inference(model, settings, problem.binary)
    if inference == "gibbs":
        return _sampler_cost(model, problem, settings, sampling, threads)
    from bayesgen_cli.models.polygenic.mixed import blup, variational

    estimate_cost = variational.estimate_cost if inference == "variational" else blup.estimate_cost
    return FitCost(*estimate_cost(problem.training.size, problem.genotypes.n_samples, problem.genotypes.n_variants))
