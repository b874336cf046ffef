"""Lanczos tridiagonalisation, and the Gauss quadrature that it gives (Golub and Welsch 1969).

After k steps from a unit vector v, the eigenvalues of the k by k tridiagonal matrix are nodes, and the squared first
elements of its eigenvectors are weights, for which sum(weights f(nodes)) approximates v' f(A) v for any smooth f.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bayesgen_kernels.arrays import Floats


class Quadrature(NamedTuple):
    """The quadrature after some Lanczos steps. Each array has a row for each starting vector, and a column a step."""

    nodes: Floats
    """The Ritz values, which are never negative."""
    first: Floats
    """The first element of each node's eigenvector, whose square is the node's weight."""
    remainder: Floats
    """The last element of that eigenvector times the next off-diagonal element, which measures the node's error."""


def lanczos_quadratures(
    times: Callable[[Floats], Floats], start: Floats, constrain: Callable[[Floats], Floats], every: int, max_steps: int
) -> Iterator[Quadrature]:
    """Run Lanczos's recurrence from each column of `start`, and yield the quadrature after `every` few steps.

    `times` multiplies by a positive semi-definite matrix. `constrain` projects onto the subspace in which the
    vectors belong, out of which rounding would otherwise carry them.
    """
    vectors = start / np.sqrt(np.maximum((start**2).sum(axis=0), 1e-300))
    previous = np.zeros(start.shape)
    diagonal, off_diagonal = [], [np.zeros(start.shape[1])]
    for step in range(1, max_steps + 1):
        following = times(vectors) - off_diagonal[-1] * previous
        diagonal.append((following * vectors).sum(axis=0))
        following = constrain(following - diagonal[-1] * vectors)
        lengths = np.linalg.norm(following, axis=0)
        # A Krylov space that is exhausted adds only nodes of no weight.
        off_diagonal.append(np.where(lengths > 1e-9 * np.abs(diagonal[0]), lengths, 0))
        previous, vectors = vectors, following / np.where(off_diagonal[-1] > 0, lengths, np.inf)
        if step % every == 0:
            k, matrices = np.arange(step), np.zeros((start.shape[1], step, step))
            matrices[:, k, k], matrices[:, k[1:], k[:-1]] = np.transpose(diagonal), np.array(off_diagonal)[1:-1].T
            nodes, eigenvectors = np.linalg.eigh(matrices)
            yield Quadrature(np.maximum(nodes, 0), eigenvectors[:, 0], eigenvectors[:, -1] * off_diagonal[-1][:, None])


def gauss_quadrature(values: Floats, counts: Floats, n_nodes: int) -> tuple[Floats, Floats]:
    """Replace the distribution along the last axis by ascending nodes and counts with the same first moments.

    This is Golub and Welsch's method: the nodes are the eigenvalues of the Lanczos matrix, and match 2 n_nodes - 1
    moments. An isolated value gets a node of its own. If there are too few distinct values, extra nodes have count 0.
    """
    total = counts.sum(axis=-1, keepdims=True)
    basis, scale = [np.sqrt(counts / total)], np.abs(values).max()
    matrix = np.zeros((*counts.shape[:-1], n_nodes, n_nodes))
    for k in range(n_nodes):
        following = values * basis[k]
        matrix[..., k, k] = np.vecdot(following, basis[k])
        if k + 1 == n_nodes:
            break
        for earlier in basis[::-1]:
            following -= np.vecdot(following, earlier)[..., None] * earlier
        length = np.linalg.norm(following, axis=-1)
        matrix[..., k + 1, k] = np.where(length > 1e-6 * scale, length, 0)
        basis.append(following / np.where(length > 1e-6 * scale, length, np.inf)[..., None])
    nodes, vectors = np.linalg.eigh(matrix)
    node_counts = vectors[..., 0, :] ** 2 * total
    return nodes, np.where(node_counts > 1e-6, node_counts, 0)
