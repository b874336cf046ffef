"""What a fit would cost in time and memory."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from bayesgen_cli.base.memory import bytes_for_genotypes
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.linalg.tiled_genotypes import WINDOW_BYTES, block_size
from bayesgen_cli.lmm.iterative import USUAL_STEPS
from bayesgen_cli.models.polygenic.catalogue import ModelEntry, choose_inference
from bayesgen_cli.models.polygenic.gibbs.chain import chain_maker
from bayesgen_cli.models.polygenic.gibbs.effect_chain import EffectChain
from bayesgen_cli.models.polygenic.gibbs.training import Training, prepare_training
from bayesgen_cli.models.polygenic.mixed.iterative import PROBES
from bayesgen_cli.models.polygenic.problem import RegressionProblem
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.polygenic.solver import exact_cost, is_exact
from bayesgen_kernels.arrays import row_bytes
from bayesgen_kernels.regression.tiles import slot_count

_START_SECONDS = 1.0
_START_BYTES = 2.6e8
"""These are the time and memory that a fit takes before it touches any data."""
_TRIAL_GENOTYPES = 2e8
"""The timed trial uses as many markers as hold this many genotypes."""
_TRIAL_ITERATIONS = 24
_VARIATIONAL_BYTES_PER_MARKER = 80
_VARIATIONAL_PASSES = 50
"""A variational fit to genotypes takes about as long as so many products with their GRM."""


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


def chains_cost(
    make_chain: Callable[[Generator], EffectChain],
    n_trial_markers: int,
    n_markers: int,
    sampling: Sampling,
    threads: int,
) -> FitCost:
    """Estimate the cost of sampling `n_markers`, by timing a few iterations of chains that have `n_trial_markers`."""
    rng = np.random.default_rng(sampling.seed)
    chain = make_chain(rng)
    n_groups = chain.n_groups(sampling.chains, threads)
    group = [chain, *(make_chain(own) for own in rng.spawn(-(-sampling.chains // n_groups) - 1))]
    step_seconds = []
    for _ in range(_TRIAL_ITERATIONS):
        began = time.perf_counter()
        chain.step_together(group, True, max(1, threads // n_groups))
        step_seconds.append(time.perf_counter() - began)
    parallel_groups = min(threads, n_groups)
    # Each chain has its effects and their running sums, and each running chain has the sweep's working arrays.
    bytes_per_marker = 37 * sampling.chains + 12 * (1 + chain.prior.ratios.size) * parallel_groups * len(group)
    # Weights that follow numeric annotations differ from marker to marker.
    bytes_per_marker += sampling.chains * (chain.prior.weights.log.nbytes // n_trial_markers)
    n_steps = sampling.assumed * n_groups / parallel_groups
    trace_bytes = 24 * sampling.assumed * sampling.chains * len(chain.parameters)
    return FitCost(
        _START_SECONDS + float(np.median(step_seconds)) * n_steps * n_markers / n_trial_markers,
        _START_BYTES + n_markers * bytes_per_marker + trace_bytes,
    )


def variational_cost(fit_trial: Callable[[], object], n_trial_markers: int, n_markers: int, threads: int) -> FitCost:
    """Estimate the cost of a variational fit to `n_markers`, by timing one that has `n_trial_markers`."""
    fit_trial()  # Loading the kernels is not to be timed.
    began = time.perf_counter()
    fit_trial()
    seconds = (time.perf_counter() - began) * n_markers / n_trial_markers / threads
    return FitCost(_START_SECONDS + seconds, _START_BYTES + n_markers * _VARIATIONAL_BYTES_PER_MARKER)


def _prepare_trial(problem: RegressionProblem, threads: int) -> tuple[RegressionProblem, Training, FitCost]:
    """Prepare some of the markers for a timed trial, since CPUs differ severalfold. Give the cost of preparing all."""
    genotypes, n, m = problem.genotypes, problem.training.size, problem.genotypes.n_variants
    trial = _first_variants(problem, min(m, max(256, int(_TRIAL_GENOTYPES / genotypes.n_samples))))
    prepare_training(_first_variants(problem, 1), 1)  # Compiling is not to be timed.
    began = time.perf_counter()
    training = prepare_training(trial, 1)
    seconds = (time.perf_counter() - began) / threads * m / trial.genotypes.n_variants

    # The training samples' genotypes, and then the others', are held in memory if they fit, and are otherwise streamed.
    genotype_bytes, room = 0, bytes_for_genotypes(m)
    for samples in (n, genotypes.n_samples - n):
        size = m * row_bytes(slot_count(samples), genotypes.dosages)
        genotype_bytes += size if size <= room else min(size, 2 * WINDOW_BYTES)
        room -= size if size <= room else 0
    bytes_per_marker = 4 * (block_size(n, m) + problem.design.shape[1]) + 200
    bytes_per_sample = 200 + 40 * problem.design.shape[1]
    n_bytes = genotype_bytes + m * bytes_per_marker + genotypes.n_samples * bytes_per_sample
    return trial, training, FitCost(seconds, n_bytes)


def _sampler_cost(
    model: ModelEntry, problem: RegressionProblem, settings: Settings, sampling: Sampling, threads: int
) -> FitCost:
    """Estimate a Gibbs fit's cost by timing it on some of the markers."""
    genotypes = problem.genotypes
    trial, training, preparing = _prepare_trial(problem, threads)
    make_chain = chain_maker(model, trial, training, settings)
    sampled = chains_cost(make_chain, trial.genotypes.n_variants, genotypes.n_variants, sampling, threads)
    chain_bytes = 60 * sampling.chains * genotypes.n_samples
    return FitCost(sampled.seconds + preparing.seconds, sampled.peak_bytes + preparing.peak_bytes + chain_bytes)


def _iterative_cost(inference: str, problem: RegressionProblem, threads: int) -> FitCost:
    """Estimate the cost of a variational fit or of iterative REML, by timing products with some of the markers."""
    trial, training, preparing = _prepare_trial(problem, threads)
    m, n_fixed = problem.genotypes.n_variants, problem.design.shape[1]
    # Each pair is a number of passes, and of vectors in them.
    passes = [(_VARIATIONAL_PASSES, 1)]
    if inference != "variational":
        passes = [(USUAL_STEPS, 1 + PROBES), (USUAL_STEPS // 2, 1), (USUAL_STEPS // 2, 1 + n_fixed)]
    training.genotypes.gram_times(training.response[None], trial.marker_scale)  # Compiling is not to be timed.
    seconds = 0.0
    for count, n_vectors in passes:
        vectors = np.tile(training.response, (n_vectors, 1))
        began = time.perf_counter()
        training.genotypes.gram_times(vectors, trial.marker_scale)
        seconds += count * (time.perf_counter() - began) * m / trial.genotypes.n_variants / threads
    return FitCost(
        _START_SECONDS + preparing.seconds + seconds,
        _START_BYTES + preparing.peak_bytes + m * _VARIATIONAL_BYTES_PER_MARKER,
    )


def estimate(
    model: ModelEntry, problem: RegressionProblem, settings: Settings, sampling: Sampling, threads: int
) -> FitCost:
    """Estimate the time and memory of fitting one model by the inference that applies to it."""
    inference = choose_inference(model, settings, problem.binary)
    if inference == "gibbs":
        return _sampler_cost(model, problem, settings, sampling, threads)
    if is_exact(model, inference, problem, settings):
        return FitCost(*exact_cost(inference, problem))
    return _iterative_cost(inference, problem, threads)
