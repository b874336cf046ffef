"""Variational fits to genotypes. Traits that share a `Training` are swept in shared passes over its genotypes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.progress import progress
from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.models.polygenic.catalogue import ModelEntry
from bayesgen_cli.models.polygenic.gibbs.training import Training
from bayesgen_cli.models.polygenic.priors.base import Markers
from bayesgen_cli.models.polygenic.settings import Settings
from bayesgen_cli.models.polygenic.variational.fit import Approximation, Ascent, Schedule, make_prior
from bayesgen_cli.models.polygenic.variational.genotype_cavity import Correlations, GenotypeCavity
from bayesgen_cli.models.polygenic.variational.genotype_means import GenotypeMeans, QuantitativeMeans
from bayesgen_cli.models.polygenic.variational.liability_means import LiabilityMeans, nearly_normal_scores
from bayesgen_cli.models.polygenic.variational.passes import Column, sweep_together
from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.regression.variational import Factors

SCHEDULE = Schedule(cavity_sweeps=range(1, 31), tolerance=3e-4, quiet_sweeps=2, usual_sweeps=15)
"""This is enough for LOCO predictions and for starting chains."""
THOROUGH = replace(SCHEDULE, tolerance=2e-5, usual_sweeps=25)
"""This takes half as many sweeps again, and adds about 0.001 to the accuracy of predictions."""
_STARTING_H2 = 0.3
_MIN_UNEXPLAINED = 1e-4
"""A marker gets no effect if the covariates leave less than this share of its variance, which is rounding error."""
_ROUGH_CHANGE = 2e-3
"""Sweeps are rough until they change the fit by less than this share, which is about the noise that they add."""


def sweep_states(
    states: Sequence[GenotypeMeans], factors: Sequence[Factors], threads: int, rough: Sequence[bool] = ()
) -> list[tuple[float, float]]:
    """Sweep each state with its `factors`, in one pass. The states must share a `Training`.

    For each state, the result has the sums of squares of its genetic values and of their change, less the covariates.
    `rough` marks the states whose sweep may be rough, as `Column` explains.
    """
    columns = [
        Column(own, state.means, state.begin_sweep(own), is_rough)
        for state, own, is_rough in zip(states, factors, rough or [False] * len(states), strict=True)
    ]
    sweep_together(states[0].training, columns, threads)
    return [state.end_sweep(column.residual) for state, column in zip(states, columns, strict=True)]


def fit_traits(
    training: Training,
    ys: Sequence[Floats],
    binary: bool | Sequence[bool],
    model: ModelEntry,
    markers: Markers,
    settings: Settings,
    threads: int,
    label: str,
    *,
    schedule: Schedule = SCHEDULE,
    randomness: SampleRandomness | None = None,
) -> list[tuple[GenotypeMeans, Approximation]]:
    """Fit one prior to each trait in `ys`, which are over the training samples and in their own units. NaN is missing.

    A `binary` trait is 0 or 1. The priors of `markers` are for a trait of variance 1, and are converted for a
    liability. `randomness` ties the probes of the GRM to the samples' IDs, and `label` names the fit in progress lines.
    """
    kinds = [binary] * len(ys) if isinstance(binary, bool) else binary
    h2 = markers.genetic_variance
    with threadpool_limits(1), progress(f"{label}, variational sweeps") as update:
        states = [
            LiabilityMeans(training, y) if is_binary else QuantitativeMeans(training, y)
            for y, is_binary in zip(ys, kinds, strict=True)
        ]
        on_liability = replace(markers, genetic_variance=h2 / (1 - h2))
        priors = [make_prior(model, on_liability if is_binary else markers, settings) for is_binary in kinds]
        randomness = randomness or SampleRandomness(0, np.arange(training.slots.size))
        correlations = Correlations(training, markers.marker_scale, randomness)
        for prior in priors:
            prior.rescale(
                float(np.sqrt(_STARTING_H2 / (markers.variance @ prior.marker_scale) / prior.mean_variance()))
            )
        informative = training.design.squares > _MIN_UNEXPLAINED * training.slots.size * markers.variance
        included = [
            informative & nearly_normal_scores(y, markers.frequency) if is_binary else informative
            for y, is_binary in zip(ys, kinds, strict=True)
        ]
        cavities = [GenotypeCavity(correlations, threads, state.present) for state in states]
        ascents = [
            Ascent(state, prior, cavity, schedule, threads, markers_of_trait)
            for state, prior, cavity, markers_of_trait in zip(states, priors, cavities, included, strict=True)
        ]
        rough = [True] * len(states)
        while active := [k for k, ascent in enumerate(ascents) if not ascent.finished]:
            factors = [ascents[k].factors for k in active]
            sums = sweep_states([states[k] for k in active], factors, threads, [rough[k] for k in active])
            for k, (fitted, change) in zip(active, sums, strict=True):
                # When h2 is high, a change that is small beside the genetic values can be large beside the residual.
                size = min(fitted, states[k].residual_squares())
                ascents[k].advance(size, change, hold_prior=states[k].overshot)
                rough[k] &= change > _ROUGH_CHANGE * size and ascents[k].sweeps < schedule.usual_sweeps
            update(*ascents[active[0]].progress)
    return [(state, ascent.approximation) for state, ascent in zip(states, ascents, strict=True)]
