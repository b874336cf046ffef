"""Solving several positive definite systems at once, from products with their matrices alone."""

from collections.abc import Callable

import numpy as np

from bayesgen_kernels.arrays import Floats, Ints


def conjugate_gradients(
    times: Callable[[Floats, Ints], Floats],
    targets: Floats,
    tolerance: float | Floats,
    start: Floats | None = None,
    max_steps: int = 2000,
) -> Floats:
    """Solve A_j x_j = targets[:, j] for every column j by conjugate gradients (Hestenes and Stiefel 1952).

    `times(vectors, columns)` multiplies `vectors[:, k]` by the matrix of system `columns[k]`. The systems advance
    together, so that one pass over the genotypes serves them all. A system drops out once the length of its residual
    is `tolerance` times that of its target. `LinAlgError` is raised if some are left after `max_steps`.
    """
    active = np.arange(targets.shape[1])
    goal = tolerance**2 * (targets**2).sum(axis=0)
    solution = np.zeros(targets.shape) if start is None else start.copy()
    residual = targets.copy() if start is None else targets - times(start, active)
    directions, squares = residual.copy(), (residual**2).sum(axis=0)
    for _ in range(max_steps):
        active = active[squares[active] > goal[active]]
        if not active.size:
            return solution
        direction = directions[:, active]
        product = times(direction, active)
        length = squares[active] / (direction * product).sum(axis=0)
        solution[:, active] += length * direction
        residual[:, active] -= length * product
        before, squares[active] = squares[active], (residual[:, active] ** 2).sum(axis=0)
        directions[:, active] = residual[:, active] + squares[active] / before * direction
    raise np.linalg.LinAlgError(f"conjugate gradients did not converge in {max_steps} steps")
