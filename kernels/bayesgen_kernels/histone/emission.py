"""The prior of a mark's emission parameters: the log means and log sizes of its two negative binomials."""

import math

from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.jit import jit


@jit
def separations(emission: Floats) -> tuple[float, float]:
    """Give how much one more read raises the log odds of presence, at no reads and at very many.

    Both must be positive.
    """
    mean0, mean1, size0, size1 = emission[0], emission[1], emission[2], emission[3]
    first = math.log((math.exp(-mean0) + math.exp(-size0)) / (math.exp(-mean1) + math.exp(-size1)))
    return first, mean1 - size1 - mean0 + size0


@jit
def add_prior(emission: Floats, mean: Floats, sd: Floats, power: float, gradient: Floats, information: Floats) -> float:
    """Give the log prior density, and add its derivatives to `gradient` and `information`.

    It is a normal density times (s / (s + 1))^power for each of the two `separations` s.
    """
    total = 0.0
    for i in range(4):
        z = (emission[i] - mean[i]) / sd[i]
        total -= z * z / 2
        gradient[i] -= z / sd[i]
        information[i, i] += 1 / (sd[i] * sd[i])
    off, on = 1 / (1 + math.exp(emission[0] - emission[2])), 1 / (1 + math.exp(emission[1] - emission[3]))
    slopes, both = ((-off, on, off - 1, 1 - on), (-1.0, 1.0, 1.0, -1.0)), separations(emission)
    for k in range(2):
        separation, slope = both[k], slopes[k]
        barrier_slope = power / (separation * (separation + 1))
        total += power * math.log(separation / (separation + 1))
        for i in range(4):
            gradient[i] += barrier_slope * slope[i]
            for j in range(4):
                information[i, j] += barrier_slope * (1 / separation + 1 / (separation + 1)) * slope[i] * slope[j]
                if k == 0 and i % 2 == j % 2:  # The first separation is itself curved.
                    information[i, j] += (
                        barrier_slope * (on * (1 - on) if i % 2 else -off * (1 - off)) * (1 if i == j else -1)
                    )
    return total
