"""Residuals and genotypes as a few values with counts, so that a variant's saddlepoint costs the same at any n."""

import numpy as np

from bayesgen_kernels.arrays import DOSAGE_UNIT, MISSING_DOSAGE, Bytes, Floats, Ints
from bayesgen_kernels.association.double_saddlepoint import count_dosages
from bayesgen_kernels.genotypes.rows import tally

_ALL_MISSING = 0b01010101


def gauss_quadrature(values: Floats, counts: Floats, n_nodes: int) -> tuple[Floats, Floats]:
    """Replace the distribution along the last axis by ascending nodes and counts with the same first moments.

    This is Golub and Welsch's method: the nodes are the eigenvalues of the Lanczos matrix, and match 2 n_nodes - 1
    moments. An isolated value gets a node of its own. If there are too few distinct values, spare nodes have count 0.
    """
    total = counts.sum(axis=-1, keepdims=True)
    basis, scale = [np.sqrt(counts / total)], np.abs(values).max()
    matrix = np.zeros((*counts.shape[:-1], n_nodes, n_nodes))
    for k in range(n_nodes):
        ahead = values * basis[k]
        matrix[..., k, k] = np.vecdot(ahead, basis[k])
        if k + 1 == n_nodes:
            break
        for earlier in basis[::-1]:
            ahead -= np.vecdot(ahead, earlier)[..., None] * earlier
        length = np.linalg.norm(ahead, axis=-1)
        matrix[..., k + 1, k] = np.where(length > 1e-6 * scale, length, 0)
        basis.append(ahead / np.where(length > 1e-6 * scale, length, np.inf)[..., None])
    nodes, vectors = np.linalg.eigh(matrix)
    node_counts = vectors[..., 0, :] ** 2 * total
    return nodes, np.where(node_counts > 1e-6, node_counts, 0)


class GenotypeClasses:
    """Counts the genotypes in each of some strata of samples."""

    def __init__(self, strata: Ints) -> None:
        self.strata, self.sizes = strata, np.bincount(strata)
        member = strata == np.arange(self.sizes.size)[:, None]
        self._masks = np.packbits(member.repeat(2, axis=1), axis=1, bitorder="little")

    def _of_calls(self, rows: Bytes, mean: Floats) -> tuple[Floats, Floats]:
        sums = [tally(rows & mask | ~mask & _ALL_MISSING, self.strata.size, False) for mask in self._masks]
        called, copies, squares = (np.array(sums) / [1, DOSAGE_UNIT, DOSAGE_UNIT**2]).T
        twos = (squares - copies) / 2
        counts = np.stack([called - copies + twos, copies - 2 * twos, twos], axis=-1)
        counts[np.arange(len(rows)), :, np.rint(mean).astype(np.int64)] += self.sizes - called
        return np.broadcast_to(np.arange(3.0), counts.shape), counts

    def _of_dosages(self, rows: Bytes, mean: Floats) -> tuple[Floats, Floats]:
        counts = np.zeros((len(rows), self.sizes.size, 256))
        count_dosages(np.array(rows), self.strata, counts)
        counts[np.arange(len(rows)), :, np.rint(mean * DOSAGE_UNIT).astype(np.int64)] += counts[..., MISSING_DOSAGE]
        return gauss_quadrature(np.arange(MISSING_DOSAGE) / DOSAGE_UNIT, counts[..., :MISSING_DOSAGE], 3)

    def __call__(self, rows: Bytes, dosages: bool, mean: Floats) -> tuple[Floats, Floats]:
        """Return three ascending genotypes and their counts, each as variants by strata by 3.

        A missing call adds nothing to a score, so it joins the class nearest the variant's `mean`.
        """
        return self._of_dosages(rows, mean) if dosages else self._of_calls(rows, mean)
