"""The prior of a histone mark's emission parameters, which give the distribution of its read count at a site.

The count is negative binomial, with one mean and size where the mark is absent (0) and another where it is present (1).
`emission` holds four numbers: log mean0, log mean1, log size0 and log size1.
"""

import math

from bayesgen_kernels.arrays import Floats
from bayesgen_kernels.jit import jit


@jit
def separations(emission: Floats) -> tuple[float, float]:
    """Give two measures of how far the two negative binomials differ. The prior requires both to be positive.

    The first is the rise in the log odds of presence from no reads to one. The second is log(mean1 / size1) -
    log(mean0 / size0), which has the same sign as the rise from one more read at a very high count.
    """
    mean0, mean1, size0, size1 = emission[0], emission[1], emission[2], emission[3]
    first = math.log((math.exp(-mean0) + math.exp(-size0)) / (math.exp(-mean1) + math.exp(-size1)))
    return first, mean1 - size1 - mean0 + size0


@jit
def add_prior(emission: Floats, mean: Floats, sd: Floats, power: float, gradient: Floats, information: Floats) -> float:
    """Give the log prior density of `emission`, up to a constant, and add its derivatives in place.

    The gradient is added to `gradient` (4), and minus the Hessian to `information` (4 by 4). The density is that of
    independent normals with `mean` and `sd`, times a barrier (s / (s + 1))^power for each of the two `separations` s.
    """
    total = 0.0
    for i in range(4):
        z = (emission[i] - mean[i]) / sd[i]
        total -= z * z / 2
        gradient[i] -= z / sd[i]
        information[i, i] += 1 / (sd[i] * sd[i])
    # These are size / (size + mean) for each state.
    p0, p1 = 1 / (1 + math.exp(emission[0] - emission[2])), 1 / (1 + math.exp(emission[1] - emission[3]))
    # Each row of `slopes` is the gradient of one separation with respect to `emission`.
    slopes = ((-p0, p1, p0 - 1, 1 - p1), (-1.0, 1.0, 1.0, -1.0))
    values = separations(emission)
    for k in range(2):
        separation, slope = values[k], slopes[k]
        barrier_slope = power / (separation * (separation + 1))
        total += power * math.log(separation / (separation + 1))
        for i in range(4):
            gradient[i] += barrier_slope * slope[i]
            for j in range(4):
                information[i, j] += barrier_slope * (1 / separation + 1 / (separation + 1)) * slope[i] * slope[j]
                if k == 0 and i % 2 == j % 2:  # Only the first separation has second derivatives.
                    information[i, j] += (
                        barrier_slope * (p1 * (1 - p1) if i % 2 else -p0 * (1 - p0)) * (1 if i == j else -1)
                    )
    return total
