"""Leaving out a chromosome of few variants, without decomposing the kinship again.

In the whole kinship's eigenbasis, the covariance without them is diagonal less A A', where the columns of A are those
same variants. So all that their tests need comes from the inverse of one matrix of variants by variants.

That is one inverse for each variance ratio. But what leaving out changes is a small and smooth part of each sum, so
it is found at the few ratios around the maxima, and interpolated.
"""

import numpy as np
from scipy.linalg import get_lapack_funcs

from bayesgen_cli.linalg.genotype_operator import GenotypeOperator
from bayesgen_cli.lmm.eigenbasis import Eigenbasis
from bayesgen_cli.lmm.reml.per_variant import RATIOS, REACH, nodes_around_maxima, variant_log_likelihoods, wald_tests
from bayesgen_kernels.arrays import Floats, Ints

QUICKER_FROM_SAMPLES = 400
_STENCIL = 5


def _interpolation(known: Ints) -> tuple[Ints, Floats]:
    """Return the grid nodes within reach of the `known` ones, and their Lagrange weights on the nearest known nodes."""
    nodes = np.unique(np.clip(known[:, None] + np.arange(1 - REACH, REACH), 0, RATIOS.size - 1))
    weights = np.zeros((known.size, nodes.size))
    for own, node in zip(weights.T, nodes, strict=True):
        near = np.argsort(np.abs(known - node), kind="stable")[:_STENCIL]
        own[near] = np.linalg.inv(np.vander(known[near] - node, increasing=True))[0]
    return nodes, weights


class Downdate:
    """`own` are the variants left out, which are centred and not scaled."""

    def __init__(self, whole: Eigenbasis, left_out: GenotypeOperator, n_markers: int) -> None:
        self.whole, self.n_remaining = whole, n_markers - left_out.n_variants
        self.shrinkage = 1 / (1 + np.outer(RATIOS, whole.eigenvalues * n_markers / self.n_remaining))
        self.rotated, self.usable = whole.rotate(left_out.unpacked(slice(0, left_out.n_variants)))
        self.changes: dict[int, tuple[Floats, ...]] = {}
        """By node: in the log determinant and in log x'Px, and by trait in log y'Py and in beta."""

    def _changes_at(self, node: int) -> tuple[Floats, ...]:
        """Compute what leaving out the variants changes at the variance ratio `RATIOS[node]`.

        With A the left-out variants, whitened under the whole GRM, and w the ratio per remaining variant, the four
        changes described at `changes` follow from the Cholesky factor of I - w A'A, by the Woodbury identity.
        """
        shrinkage, weight, usable = self.shrinkage[node], RATIOS[node] / self.n_remaining, self.usable
        # At high ratios the subtraction below cancels most digits.
        precision = self.rotated.dtype if shrinkage.mean() > 0.1 else np.float64
        scaled, responses = (
            self.rotated * np.sqrt(shrinkage).astype(precision),
            self.whole.responses * np.sqrt(shrinkage),
        )
        inner, xy = (scaled @ scaled.T).T, scaled @ responses.T.astype(precision)
        xx = inner.diagonal().astype(np.float64)
        inner *= -weight
        inner[np.diag_indices_from(inner)] += 1
        factorise, invert = get_lapack_funcs(("potrf", "trtri"), (inner,))
        upper, failed = factorise(inner, overwrite_a=1, clean=1)
        if failed:
            raise np.linalg.LinAlgError
        # At low ratios each pivot is nearly 1, so its shortfall is summed from the small terms themselves.
        shortfall = weight * xx + _squares_off_diagonal(upper)
        inverse = invert(upper, overwrite_c=1)[0]
        along = inverse.T @ xy
        own_xx = ((_squares_off_diagonal(inverse.T) + shortfall / (1 - shortfall)) / weight)[usable]
        return (
            np.log1p(-shortfall).sum(),
            np.log(own_xx / xx[usable]),
            np.log1p(weight * np.sum(along**2, axis=0, dtype=np.float64) / np.vecdot(responses, responses)),
            (inverse @ along)[usable].T / own_xx - xy[usable].T / xx[usable],
        )

    def tests(self) -> Floats:
        """Test each variant as `Eigenbasis.test` does, under the downdated GRM."""
        whole, df = self.whole, self.whole.eigenvalues.size - 1
        tests, rows = np.full((len(whole.responses), 3, self.usable.size), np.nan), self.rotated[self.usable]
        shrinkage = self.shrinkage.T.astype(rows.dtype)
        whole_xx, whole_log_det = (rows * rows) @ shrinkage, -np.log(self.shrinkage).sum(axis=1)
        for trait, response in enumerate(whole.responses) if rows.size else ():
            whole_beta = rows @ (shrinkage * response[:, None].astype(rows.dtype)) / whole_xx
            log_det, xx, yy, beta = whole_log_det, whole_xx, self.shrinkage @ response**2, whole_beta
            log_likelihoods, visited = -(log_det + df * np.log(yy))[None], set[int]()
            while wanted := {*nodes_around_maxima(log_likelihoods).tolist()} - visited:
                self.changes |= {node: self._changes_at(node) for node in wanted - self.changes.keys()}
                known = sorted(visited := visited | wanted)
                nodes, weights = _interpolation(np.array(known))
                found = [(*own[:2], own[2][trait], own[3][trait]) for own in map(self.changes.__getitem__, known)]
                spread = np.zeros((len(known), RATIOS.size))
                spread[:, nodes] = weights
                in_log_det, in_xx, in_yy, in_beta = (np.array(own).T @ spread for own in zip(*found, strict=True))
                log_det = np.where(spread.any(axis=0), whole_log_det + in_log_det, np.inf)
                xx, yy, beta = (
                    whole_xx * np.exp(in_xx),
                    self.shrinkage @ response**2 * np.exp(in_yy),
                    whole_beta + in_beta,
                )
                log_likelihoods = variant_log_likelihoods(log_det, xx, beta * xx, yy, df)[0]
            tests[trait][:, self.usable] = wald_tests(log_det, xx, beta * xx, yy, df)
        return whole.to_trait_units(tests)


def _squares_off_diagonal(triangle: np.ndarray) -> Floats:
    """Sum each column's squares, without the diagonal."""
    diagonal = triangle.diagonal().copy()
    np.fill_diagonal(triangle, 0)
    squares = np.einsum("jk,jk->k", triangle, triangle)
    np.fill_diagonal(triangle, diagonal)
    return squares.astype(np.float64)
