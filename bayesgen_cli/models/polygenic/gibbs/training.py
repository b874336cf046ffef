"""The training data in the form that the Gibbs sweep reads, built once and shared by every chain and model.

*Tiles* are genotypes rearranged for the sweep's integer products. Those products also reorder and pad the samples, and
a sample's position in that order is its *slot*.

The sweep draws the marker effects b of y = Q'c + X b + e, a *block* of consecutive markers at a time. X are the centred
genotypes, and the rows of Q are a basis of the covariates. `SweepData` holds X as tiles, the record weights W, Q, the
`loadings` Q W X, and for each block the Gram matrix X'WX with the covariates projected out.
"""

from dataclasses import dataclass

import numpy as np

from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.linalg.tiled_genotypes import TiledGenotypes
from bayesgen_cli.models.polygenic.gibbs import fixed_effects
from bayesgen_cli.models.polygenic.problem import RegressionProblem
from bayesgen_kernels.arrays import Floats, Ints, Singles, aligned_zeros
from bayesgen_kernels.regression.products import digit_rows, make_scratch
from bayesgen_kernels.regression.sweep import SweepData, fill_gram
from bayesgen_kernels.regression.tiles import Tiles


@dataclass(frozen=True)
class Training:
    """The training samples' genotypes, trait and covariates, scaled and laid out for the sweep."""

    genotypes: TiledGenotypes
    design: SweepData
    others: Tiles | None
    """These are the genotypes of the samples that are only predicted."""
    slots: Ints
    """This is each training sample's slot."""
    other_samples: Ints
    response: Singles
    """By slot, this is the trait less its least-squares fit, over `trait_scale`. A binary trait is +1 or -1."""
    binary: bool
    trait_scale: float
    """This is the trait's SD after the covariates, or 1 for a binary trait."""
    residual_variance_scale: float
    """This factor turns the sampler's residual variance into that of a record of weight 1."""
    fixed_offset: Floats
    fixed_map: Floats
    """Fixed effects are fixed_offset + fixed_map @ (coefficients on the basis)."""
    fixed_precision: Floats
    """This is the prior precision of those coefficients."""


def _build_design(genotypes: TiledGenotypes, weights: Singles, basis: Singles, threads: int) -> SweepData:
    """Compute each block's Gram matrix with the covariates projected out."""
    block, tiles = genotypes.block, genotypes.tiles
    padded = tiles.centre.size
    loadings = aligned_zeros((padded // block, len(basis), block))
    gram = aligned_zeros((padded, block))
    design = SweepData(tiles, weights, basis, loadings, gram, aligned_zeros((genotypes.n_variants,)))
    rows = digit_rows(weights)

    def fill(index: Ints) -> None:
        workspaces = aligned_zeros(weights.shape), aligned_zeros((block,)), make_scratch(weights.size, rows)
        fill_gram(design, index[0], index[-1] + 1, *workspaces)

    list(map_in_order(fill, genotypes.chunks, threads))
    return design


def prepare_training(problem: RegressionProblem, threads: int, max_bytes: int | None = None) -> Training:
    """Orthonormalise the covariates, scale the trait to unit variance, and load the genotypes for the sweep.

    With R from the QR decomposition of the weighted, standardised covariates C, the basis is C R⁻¹. Under the weights
    its cross-product is I. For a binary trait it is I less the prior precision, so that in both cases the coefficients
    on the basis are independent given everything else, and each has the residual variance.
    """
    n = problem.training.size
    weights = np.ones(n) if problem.weights is None else problem.weights
    mean_weight, weights = weights.mean(), weights / weights.mean()

    standardiser = fixed_effects.standardiser(problem.design[problem.training])
    covariates = problem.design[problem.training] @ standardiser
    # A binary trait's prior on the fixed effects enters the QR decomposition as extra rows.
    prior_rows = np.zeros((0, len(standardiser)))
    if problem.binary:
        precision = fixed_effects.liability_precision(covariates, problem.design_names, 2 * problem.y - 1)
        prior_rows = np.asarray(np.linalg.cholesky(precision, upper=True))
    r_factor = np.linalg.qr(np.vstack([covariates * np.sqrt(weights)[:, None], prior_rows]), mode="r")
    to_covariates = np.linalg.inv(r_factor)
    basis = covariates @ to_covariates
    if problem.binary:
        response, fitted, trait_scale = 2 * problem.y - 1, np.zeros(len(r_factor)), 1.0
    else:
        fitted = basis.T @ (weights * problem.y)
        residual = problem.y - basis @ fitted
        trait_scale = float(np.sqrt(weights @ residual**2 / (n - len(r_factor))))
        response = residual / trait_scale

    def tiled(samples: Ints) -> TiledGenotypes:
        return TiledGenotypes(problem.genotypes.take_samples(samples), problem.mean, threads, max_bytes)

    genotypes = tiled(problem.training)
    design = _build_design(genotypes, genotypes.in_slots(weights), genotypes.in_slots(basis.T), threads)
    others = np.setdiff1d(np.arange(problem.genotypes.n_samples), problem.training)
    to_fixed, whitened = standardiser @ to_covariates, prior_rows @ to_covariates
    return Training(
        genotypes=genotypes,
        design=design,
        others=tiled(others).tiles if others.size else None,
        slots=genotypes.slots,
        other_samples=others,
        response=genotypes.in_slots(response),
        binary=problem.binary,
        trait_scale=trait_scale,
        residual_variance_scale=trait_scale**2 * float(mean_weight),
        fixed_offset=to_fixed @ fitted,
        fixed_map=to_fixed * trait_scale,
        fixed_precision=whitened.T @ whitened,
    )
