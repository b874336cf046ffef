"""Matrix products in fixed tiles. With BLAS on one thread, they are the same on any number of ours."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesgen_cli.base.threads import map_in_order
from bayesgen_kernels.arrays import Floats

Matrix = NDArray[np.floating[Any]]

_TILE = 512
_TRIANGLE_ROWS = 256


def spans(size: int, step: int = _TILE) -> list[slice]:
    """Cut `size` items into consecutive slices of at most `step`."""
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def for_each_span(work: Callable[[slice], None], size: int, threads: int) -> None:
    """Call `work` on each slice of a triangular matrix's rows, on threads."""
    # In a triangle the last rows are the longest, so they start first.
    for _ in map_in_order(work, reversed(spans(size)), threads):
        pass


def add_product(total: Matrix, left: Matrix, right: Matrix, threads: int) -> None:
    """Add left' right to `total`, in place and on several threads."""

    def add_rows(rows: slice) -> None:
        total[rows] += left[:, rows].T @ right

    for_each_span(add_rows, len(total), threads)


def add_gram(total: Matrix, block: Matrix, threads: int) -> None:
    """Add block' block to `total` in place, leaving out the tiles above the diagonal for `mirror` to fill."""

    def add_rows(rows: slice) -> None:
        columns = block[:, rows]
        total[rows, rows] += columns.T @ columns
        total[rows, : rows.start] += columns.T @ block[:, : rows.start]

    for_each_span(add_rows, len(total), threads)


def mirror(total: Matrix) -> Matrix:
    """Copy a square matrix's lower triangle into its upper one, in place."""
    for rows in spans(len(total)):
        for columns in spans(rows.start):
            total[columns, rows] = total[rows, columns].T
    return total


def squared_norms(vectors: Matrix, lower: Matrix) -> Floats:
    """Compute |lower @ v|² for each row v of `vectors`, skipping the zeros of the triangular matrix.

    Unlike scipy's `trmm`, this releases the GIL.
    """
    norms = np.zeros(len(vectors))
    for rows in spans(len(lower), _TRIANGLE_ROWS):
        part = vectors[:, : rows.stop] @ lower[rows, : rows.stop].T
        norms += np.vecdot(part, part)
    return norms
