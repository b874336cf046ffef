"""The training data in the form that the Gibbs sweep reads, built once and shared by every chain and model.

*Tiles* are genotypes rearranged for the sweep's integer products. Those products also reorder and pad the samples, and
a sample's position in that order is its *slot*.

The sweep draws the marker effects b of y = Q'c + X b + e, a *block* of consecutive markers at a time. X are the centred
genotypes, and the rows of Q are a basis of the covariates. `SweepData` holds the record weights W, Q, the
`loadings` Q W X, and for each block the Gram matrix X'WX with the covariates projected out.
"""

from dataclasses import dataclass

import numpy as np

from bayesgen_cli.base.memory import bytes_for_genotypes
from bayesgen_cli.linalg.tiled_genotypes import TiledGenotypes, digits_for
from bayesgen_cli.linalg.tiles import spans
from bayesgen_cli.models.polygenic.gibbs import fixed_effects
from bayesgen_cli.models.polygenic.problem import RegressionProblem
from bayesgen_kernels.arrays import Floats, Ints, Singles, aligned_zeros
from bayesgen_kernels.regression.sweep import SweepData


@dataclass(frozen=True)
class Training:
    """The training samples' genotypes, trait and covariates, scaled and laid out for the sweep."""

    genotypes: TiledGenotypes
    design: SweepData
    digits: int
    """A weighted residual is rounded to so many digits for the integer products."""
    others: TiledGenotypes | None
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


def _build_design(genotypes: TiledGenotypes, weights: Singles, basis: Singles) -> SweepData:
    """Compute each block's Gram matrix with the covariates projected out."""
    block, n_variants = genotypes.block, genotypes.n_variants
    products = aligned_zeros((1 + len(basis), genotypes.n_padded))
    # The loadings are subtracted from the Gram matrices, and may cancel most of them, so they get every digit.
    products[:, :n_variants] = genotypes.transposed_times(np.vstack([weights, basis * weights]), digits=3)
    loadings = aligned_zeros((genotypes.n_padded // block, len(basis), block))
    loadings[:] = products[1:].reshape(len(basis), -1, block).swapaxes(0, 1)
    gram = genotypes.block_grams(weights, products[0])
    for blocks in spans(len(gram), 64):
        gram[blocks] -= loadings[blocks].swapaxes(1, 2) @ loadings[blocks]
    squares = aligned_zeros((n_variants,))
    np.maximum(gram.diagonal(axis1=1, axis2=2).ravel()[:n_variants], 0, out=squares)
    return SweepData(weights, basis, loadings, gram.reshape(-1, block), squares)


def load_genotypes(
    problem: RegressionProblem, threads: int, max_bytes: int | None = None
) -> tuple[TiledGenotypes, Ints, TiledGenotypes | None]:
    """Give the training samples' tiles, and then the samples that are only predicted and their tiles."""
    genotypes = TiledGenotypes(problem.genotypes.take_samples(problem.training), problem.mean, threads, max_bytes)
    others, other_genotypes = np.setdiff1d(np.arange(problem.genotypes.n_samples), problem.training), None
    if others.size:
        allowed = bytes_for_genotypes(problem.mean.size)
        room = (allowed if max_bytes is None else min(allowed, max_bytes)) - genotypes.bytes_in_memory
        other_genotypes = TiledGenotypes(problem.genotypes.take_samples(others), problem.mean, threads, room)
    return genotypes, others, other_genotypes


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

    genotypes, others, other_genotypes = load_genotypes(problem, threads, max_bytes)
    design = _build_design(genotypes, genotypes.in_slots(weights), genotypes.in_slots(basis.T))
    to_fixed, whitened = standardiser @ to_covariates, prior_rows @ to_covariates
    return Training(
        genotypes=genotypes,
        design=design,
        digits=digits_for(design.weights),
        others=other_genotypes,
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
