"""The training data in the form that the Gibbs sweep reads, built once and shared by every chain and model.

*Tiles* are genotypes rearranged for the sweep's integer products. Those products also reorder and pad the samples, and
a sample's position in that order is its *slot*.

The sweep draws the marker effects b of y = Q'c + X b + e, a *block* of consecutive markers at a time. X are the centred
genotypes, and the rows of Q are a basis of the covariates. `SweepData` holds X as tiles, the record weights W, Q, the
`loadings` Q W X, and for each block the Gram matrix X'WX with the covariates projected out.
"""

from dataclasses import dataclass

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.models.polygenic.gibbs import fixed_effects
from bayesgen_cli.models.polygenic.problem import RegressionProblem
from bayesgen_kernels.arrays import Floats, Ints, Singles, aligned_zeros, row_bytes
from bayesgen_kernels.regression.products import digit_rows, make_scratch
from bayesgen_kernels.regression.sweep import SweepData, fill_gram
from bayesgen_kernels.regression.tiles import MAX_SAMPLES, Tiles, empty_tiles, fill_tiles, slot_count, slots_of

_CHUNK_BYTES = 2 << 20


@dataclass(frozen=True)
class Training:
    """The training samples' genotypes, trait and covariates, scaled and laid out for the sweep."""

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


def block_size(n_samples: int, n_variants: int) -> int:
    """Choose how many markers a block of the sweep has.

    Longer blocks pass over the residual less often, but their Gram matrices must stay small beside the genotypes.
    """
    return 64 if n_samples >= 6000 or n_variants <= 200_000 else 32


def _in_slots(values: Floats, slots: Ints) -> Singles:
    """Move values whose last axis is the samples into the order that the integer products use."""
    placed = aligned_zeros((*values.shape[:-1], slot_count(slots.size)))
    placed[..., slots] = values
    return placed


def _chunks(genotypes: Genotypes, block: int) -> list[Ints]:
    """Divide the variants into runs of whole blocks, of about two megabytes each."""
    per_block = block * row_bytes(genotypes.n_samples, genotypes.dosages)
    return list(genotypes.block_indices(block * max(1, _CHUNK_BYTES // per_block)))


def _load_tiles(problem: RegressionProblem, samples: Ints, block: int, threads: int) -> Tiles:
    """Read these samples' genotypes into the layout of the integer products."""
    genotypes = problem.genotypes.take_samples(samples)
    tiles = empty_tiles(samples.size, problem.mean, genotypes.dosages, block)

    def fill(index: Ints) -> None:
        fill_tiles(tiles, index[0], genotypes.read_rows(index))

    list(map_in_order(fill, _chunks(problem.genotypes, block), threads))
    return tiles


def _build_design(problem: RegressionProblem, weights: Singles, basis: Singles, threads: int) -> SweepData:
    """Load the training genotypes, and compute each block's Gram matrix with the covariates projected out."""
    block = block_size(problem.training.size, problem.mean.size)
    tiles = _load_tiles(problem, problem.training, block, threads)
    padded = tiles.centre.size
    loadings = aligned_zeros((padded // block, len(basis), block))
    gram = aligned_zeros((padded, block))
    design = SweepData(tiles, weights, basis, loadings, gram, aligned_zeros(problem.mean.shape))
    rows = digit_rows(weights)

    def fill(index: Ints) -> None:
        workspaces = aligned_zeros(weights.shape), aligned_zeros((block,)), make_scratch(weights.size, rows)
        fill_gram(design, index[0], index[-1] + 1, *workspaces)

    list(map_in_order(fill, _chunks(problem.genotypes, block), threads))
    return design


def prepare_training(problem: RegressionProblem, threads: int) -> Training:
    """Orthonormalise the covariates, scale the trait to unit variance, and load the genotypes for the sweep.

    With R from the QR decomposition of the weighted, standardised covariates C, the basis is C R⁻¹. Under the weights
    its cross-product is I. For a binary trait it is I less the prior precision, so that in both cases the coefficients
    on the basis are independent given everything else, and each has the residual variance.
    """
    n = problem.training.size
    if problem.genotypes.n_samples > MAX_SAMPLES:
        raise InputError(f"{problem.genotypes.name}: the samplers take up to {MAX_SAMPLES:,} samples. Use --keep.")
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

    slots = slots_of(n)
    design = _build_design(problem, _in_slots(weights, slots), _in_slots(basis.T, slots), threads)
    others = np.setdiff1d(np.arange(problem.genotypes.n_samples), problem.training)
    to_fixed, whitened = standardiser @ to_covariates, prior_rows @ to_covariates
    return Training(
        design=design,
        others=_load_tiles(problem, others, design.gram.shape[1], threads) if others.size else None,
        slots=slots,
        other_samples=others,
        response=_in_slots(response, slots),
        binary=problem.binary,
        trait_scale=trait_scale,
        residual_variance_scale=trait_scale**2 * float(mean_weight),
        fixed_offset=to_fixed @ fitted,
        fixed_map=to_fixed * trait_scale,
        fixed_precision=whitened.T @ whitened,
    )
