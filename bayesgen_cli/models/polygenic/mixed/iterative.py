"""REML and BLUP from passes over the genotypes, with no dense matrix.

The notation is that of `model.py`, and G = M A A' M. Stochastic Lanczos quadrature gives the restricted likelihood, and
conjugate gradients then solve (I + ratio G) x = M D y. The effects are ratio A' x. The SDs of single effects and
genetic values would each need a solution of their own, so they are missing.
"""

from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.progress import counting_calls
from bayesgen_cli.data.result import Methods
from bayesgen_cli.linalg.conjugate_gradients import conjugate_gradients
from bayesgen_cli.linalg.reproducible import SampleRandomness
from bayesgen_cli.lmm.glm import NullModel, residualise
from bayesgen_cli.lmm.iterative import USUAL_STEPS, estimate_spectra
from bayesgen_cli.lmm.reml.spectrum import Spectrum
from bayesgen_cli.lmm.tiled_grm import TiledGrm
from bayesgen_cli.models.polygenic.gibbs.training import load_genotypes
from bayesgen_cli.models.polygenic.mixed.blup import finish_blup, maximise
from bayesgen_cli.models.polygenic.mixed.model import MixedModel, PosteriorMoments
from bayesgen_cli.models.polygenic.predictions import genetic_values
from bayesgen_cli.models.polygenic.problem import Fit, RegressionProblem
from bayesgen_kernels.arrays import Floats

PROBES = 7
"""The probes' own error is then about a quarter of the standard error of h2."""
_TOLERANCE = 1e-3
"""Conjugate gradients stop at this relative residual."""
_FIXED_TOLERANCE = 0.03
"""The fixed effects' SDs need less, since their error goes as the square of the residual."""
_METHODS = Methods(
    "The likelihood was evaluated by stochastic Lanczos quadrature, and the mixed model's equations were solved by "
    "conjugate gradients.",
    ("ubaru2017",),
)


class _Equations:
    """Products with A and G, through tiled genotypes."""

    def __init__(self, model: MixedModel) -> None:
        problem = model.problem
        self.model, self.roots = model, model.root_weights[:, None]
        self.genotypes, _, self.others = load_genotypes(problem, model.threads)
        self.grm = TiledGrm(self.genotypes, problem.marker_scale * problem.mean.size)
        """This is Z Z'."""

    def transposed_times(self, vectors: Floats) -> Floats:
        """Give A' v for each column v, as rows."""
        products = self.genotypes.transposed_times(self.genotypes.in_slots((vectors * self.roots).T))
        return np.sqrt(self.model.problem.marker_scale) * products

    def gram_times(self, vectors: Floats) -> Floats:
        """Give A A' v for each column v."""
        return self.grm.times(vectors * self.roots) * self.roots

    def solve(self, ratio: float, targets: Floats, tolerances: Floats) -> Floats:
        """Solve (I + ratio G) x = t for each column t, which must be free of the covariates."""

        def times(vectors: Floats, _: object) -> Floats:
            return vectors + ratio * residualise(self.model.basis, self.gram_times(vectors))

        with counting_calls(times, "BLUP, conjugate gradient steps", USUAL_STEPS) as counted:
            return conjugate_gradients(counted, targets, tolerances)


def _likelihood(equations: _Equations, raw_trace: float, trace: float) -> Spectrum:
    """Estimate the restricted likelihood, as a function of the ratio of the effects' variance to the residual one."""
    model = equations.model
    problem, unit = model.problem, raw_trace / model.root_weights.size
    # The solver's grid of ratios suits a GRM whose diagonal is about 1.
    grm = replace(equations.grm, scale=equations.grm.scale / unit)
    null = NullModel(model.root_weights, model.basis, model.response)
    randomness = SampleRandomness.of(problem.genotypes.samples[problem.training], 0)
    [spectrum] = estimate_spectra(grm, [null], 1.0, randomness, n_probes=PROBES, trace=trace / unit)
    return spectrum.scaled(unit)


def fit_blup_iteratively(problem: RegressionProblem, method: Literal["reml", "em"] = "reml", threads: int = 1) -> Fit:
    """Estimate the two variances by REML, and give the BLUPs of effects and genetic values."""
    with threadpool_limits(1, "blas"):
        model = MixedModel(problem, threads)
        equations, n = _Equations(model), problem.training.size
        raw_trace = n * model.genetic_scale
        if problem.weights is not None:
            raw_trace = float(model.markers.gram_diagonal(threads) @ model.root_weights**2)
        # The columns of A A' Q give the part of the trace that the covariates remove, and their effects' SDs.
        times_basis = equations.gram_times(model.basis)
        trace = raw_trace - float(np.vdot(model.basis, times_basis))
        model.check_trace(trace, raw_trace)
        likelihood = _likelihood(equations, raw_trace, trace)
        ratio, steps = maximise(likelihood, method)
        estimates = likelihood.variances(ratio)

        # The markers shift a fixed effect by z'u, for z = A' dual. `blup.py` has the formula of its variance.
        times_dual = np.linalg.solve(model.r_factor, times_basis.T).T
        targets = np.column_stack([model.response, residualise(model.basis, times_dual)])
        solved = equations.solve(ratio, targets, np.r_[_TOLERANCE, np.full(times_dual.shape[1], _FIXED_TOLERANCE)])
        shift_variances = (model.dual * times_dual).sum(0) - ratio * (targets * solved)[:, 1:].sum(0)

        effects = ratio * equations.transposed_times(solved[:, :1])[0]
        genetic = genetic_values(
            problem, equations.genotypes, equations.others, effects * np.sqrt(problem.marker_scale)
        )
        shifts = model.dual.T @ (genetic[problem.training] * model.root_weights)
        posterior = PosteriorMoments(
            np.array([effects, np.full(effects.size, np.nan)]),
            np.array([genetic, np.full(genetic.size, np.nan)]),
            np.array([shifts, ratio * estimates.residual_variance.estimate * shift_variances]),
        )
        fit = finish_blup(model, likelihood, estimates, posterior, steps)
    # The probes' error in the log-likelihood is several units, so fits could not be compared by it.
    summary = fit.summary.with_columns(pl.when(pl.col("parameter") != "log_likelihood").then("estimate"))
    return replace(fit, summary=summary, methods=fit.methods + _METHODS, record={**fit.record, "solver": "iterative"})
