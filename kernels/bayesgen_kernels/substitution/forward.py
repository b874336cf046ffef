"""Forward simulation of sequences, which shares no logic with the sampler and so can check it."""

import numpy as np

from bayesgen_kernels.arrays import Bytes, Floats
from bayesgen_kernels.jit import jit_borrowing
from bayesgen_kernels.substitution.pieces import fraction
from bayesgen_kernels.variates import bits


@jit_borrowing
def evolve(sequence: Bytes, rates: Floats, ceiling: float, events: int, key: int) -> int:
    """Propose `events` changes at random sites, accept each with its rate over `ceiling`, and count those accepted.

    This is uniformisation. `sequence` is changed in place, and its first and last sites must be absent.
    """
    taken = 0
    for event in range(events):
        j = 1 + np.int64(fraction(bits(key, 2 * event)) * (sequence.size - 2))
        triplet = 25 * sequence[j - 1] + 5 * sequence[j] + sequence[j + 1]
        rest = fraction(bits(key, 2 * event + 1)) * ceiling
        for b in range(4):
            rest -= rates[triplet, b]
            if rest < 0:
                sequence[j], taken = b, taken + 1
                break
    return taken
