"""Leaving a chromosome of few variants out of the GRM (LOCO), without decomposing the GRM again.

The trait y has a covariance proportional to V = I + ratio K, for a GRM K, and P is V⁻¹ with the covariates projected
out. A variant x has the effect beta = x'Py / x'Px, and its test needs only that, x'Px, y'Py and log|V|. `eigenbasis`
has the full GRM's `eigenvalues`, and rotates genotypes onto its eigenvectors. Its `responses` are the rotated traits.

In that basis, V without the left-out variants is D - w Z Z'. D is diagonal, the columns of Z are those same variants,
and w is the ratio over the number of variants that remain. So all that their tests need comes from the inverse of one
matrix of variants by variants. `shrinkage` holds the diagonal of D⁻¹, and the sums called `full` are those under D.

That is one inverse for each variance ratio, or *node*, of the grid `RATIOS`. But leaving them out changes each sum by a
small and smooth amount, so that change is computed at the few nodes around the maxima, and interpolated.
"""

import numpy as np
from scipy.linalg import get_lapack_funcs

from bayesgen_cli.linalg.genotype_operator import GenotypeOperator
from bayesgen_cli.lmm.eigenbasis import Eigenbasis
from bayesgen_cli.lmm.reml.per_variant import (
    NODES_PER_SIDE,
    RATIOS,
    nodes_around_maxima,
    variant_log_likelihoods,
    wald_tests,
)
from bayesgen_kernels.arrays import Floats, Ints

QUICKER_FROM_SAMPLES = 400
"""With fewer samples, a caller decomposes the GRM again instead."""
_STENCIL = 5
"""The interpolating polynomial passes through this many nodes."""


def _interpolation(known: Ints) -> tuple[Ints, Floats]:
    """Return the grid nodes near the `known` ones, and their Lagrange weights on the nearest known nodes."""
    nodes = np.unique(np.clip(known[:, None] + np.arange(1 - NODES_PER_SIDE, NODES_PER_SIDE), 0, RATIOS.size - 1))
    weights = np.zeros((known.size, nodes.size))
    for node_weights, node in zip(weights.T, nodes, strict=True):
        nearest = np.argsort(np.abs(known - node), kind="stable")[:_STENCIL]
        node_weights[nearest] = np.linalg.inv(np.vander(known[nearest] - node, increasing=True))[0]
    return nodes, weights


class Downdate:
    """Exact mixed-model tests of the variants `left_out`, under the GRM of the other variants.

    `eigenbasis` is that of the full GRM, of all `n_markers`. The variants are centred and not scaled.
    """

    def __init__(self, eigenbasis: Eigenbasis, left_out: GenotypeOperator, n_markers: int) -> None:
        self.eigenbasis, self.n_remaining = eigenbasis, n_markers - left_out.n_variants
        self.shrinkage = 1 / (1 + np.outer(RATIOS, eigenbasis.eigenvalues * n_markers / self.n_remaining))
        self.rotated, self.usable = eigenbasis.rotate(left_out.unpacked(slice(0, left_out.n_variants)))
        self.changes: dict[int, tuple[Floats, ...]] = {}
        """For each node, these are the changes in log|V|, in log x'Px, and for each trait in log y'Py and beta."""

    def _changes_at(self, node: int) -> tuple[Floats, ...]:
        """Compute what leaving out the variants changes at the variance ratio `RATIOS[node]`.

        Let A = D^(-1/2) Z, let y be a trait whitened in the same way, and let B = I - w A'A. By Woodbury's identity,
        log|V| grows by log|B|, and y'Py by w y'A B⁻¹ A'y. The variants' x'Py become B⁻¹ A'y, and their x'Px become the
        diagonal of (B⁻¹ - I) / w. All these come from the Cholesky factor of B, `upper`, and its inverse.
        """
        shrinkage, usable = self.shrinkage[node], self.usable
        weight = RATIOS[node] / self.n_remaining
        # At high ratios the subtraction below cancels most digits.
        precision = self.rotated.dtype if shrinkage.mean() > 0.1 else np.float64
        whitened = self.rotated * np.sqrt(shrinkage).astype(precision)
        responses = self.eigenbasis.responses * np.sqrt(shrinkage)
        inner, xy = (whitened @ whitened.T).T, whitened @ responses.T.astype(precision)
        xx = inner.diagonal().astype(np.float64)
        inner *= -weight
        inner[np.diag_indices_from(inner)] += 1
        factorise, invert = get_lapack_funcs(("potrf", "trtri"), (inner,))
        upper, failed = factorise(inner, overwrite_a=1, clean=1)
        if failed:
            raise np.linalg.LinAlgError
        # At low ratios each pivot is nearly 1, so its shortfall from 1 is summed from the small terms themselves.
        shortfall = weight * xx + _squares_off_diagonal(upper)
        inverse = invert(upper, overwrite_c=1)[0]
        whitened_xy = inverse.T @ xy
        downdated_xx = ((_squares_off_diagonal(inverse.T) + shortfall / (1 - shortfall)) / weight)[usable]
        return (
            np.log1p(-shortfall).sum(),
            np.log(downdated_xx / xx[usable]),
            np.log1p(weight * np.sum(whitened_xy**2, axis=0, dtype=np.float64) / np.vecdot(responses, responses)),
            (inverse @ whitened_xy)[usable].T / downdated_xx - xy[usable].T / xx[usable],
        )

    def tests(self) -> Floats:
        """Give Wald tests as traits by (beta, se, t) by variants, each at its own REML estimate of the ratio.

        A variant that the covariates explain is not `usable`, and gets NaN.
        """
        eigenbasis = self.eigenbasis
        df = eigenbasis.eigenvalues.size - 1
        tests = np.full((len(eigenbasis.responses), 3, self.usable.size), np.nan)
        rows = self.rotated[self.usable]
        shrinkage = self.shrinkage.T.astype(rows.dtype)
        full_xx = (rows * rows) @ shrinkage
        full_log_det = -np.log(self.shrinkage).sum(axis=1)
        for trait, response in enumerate(eigenbasis.responses) if rows.size else ():
            full_beta = rows @ (shrinkage * response[:, None].astype(rows.dtype)) / full_xx
            full_yy = self.shrinkage @ response**2
            log_det, xx, yy, beta = full_log_det, full_xx, full_yy, full_beta
            # Start at the maximum under the full GRM, and add nodes until every variant's maximum is among them.
            log_likelihoods = -(log_det + df * np.log(yy))[None]
            visited: set[int] = set()
            while wanted := {*nodes_around_maxima(log_likelihoods).tolist()} - visited:
                self.changes |= {node: self._changes_at(node) for node in wanted - self.changes.keys()}
                visited |= wanted
                known = sorted(visited)
                nodes, weights = _interpolation(np.array(known))
                to_grid = np.zeros((len(known), RATIOS.size))
                to_grid[:, nodes] = weights
                by_node = [self.changes[node] for node in known]
                of_trait = [(*change[:2], change[2][trait], change[3][trait]) for change in by_node]
                d_log_det, d_log_xx, d_log_yy, d_beta = (
                    np.array(values).T @ to_grid for values in zip(*of_trait, strict=True)
                )
                # A node that is too far from the known ones to interpolate gets a likelihood of 0.
                log_det = np.where(to_grid.any(axis=0), full_log_det + d_log_det, np.inf)
                xx = full_xx * np.exp(d_log_xx)
                yy = full_yy * np.exp(d_log_yy)
                beta = full_beta + d_beta
                log_likelihoods = variant_log_likelihoods(log_det, xx, beta * xx, yy, df)[0]
            tests[trait][:, self.usable] = wald_tests(log_det, xx, beta * xx, yy, df)
        return eigenbasis.to_trait_units(tests)


def _squares_off_diagonal(triangle: np.ndarray) -> Floats:
    """Sum each column's squares, without the diagonal."""
    diagonal = triangle.diagonal().copy()
    np.fill_diagonal(triangle, 0)
    squares = np.einsum("jk,jk->k", triangle, triangle)
    np.fill_diagonal(triangle, diagonal)
    return squares.astype(np.float64)
