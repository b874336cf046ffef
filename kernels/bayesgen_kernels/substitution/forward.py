"""Forward simulation of sequences, which shares no logic with the sampler and so can check it."""

import numpy as np

from bayesgen_kernels.arrays import Bytes, Floats
from bayesgen_kernels.jit import jit_borrowing
from bayesgen_kernels.substitution.pieces import to_uniform
from bayesgen_kernels.variates import bits


@jit_borrowing
def evolve(sequence: Bytes, rates: Floats, max_rate: float, events: int, key: int) -> int:
    """Propose `events` changes at random sites, accept each with its rate over `max_rate`, and count those accepted.

    This is uniformisation. `sequence` is changed in place, and its first and last sites must be `ABSENT`. `rates` is
    indexed by 25 left + 5 base + right, and by new base. `key` seeds the random numbers.
    """
    n_accepted = 0
    for event in range(events):
        j = 1 + np.int64(to_uniform(bits(key, 2 * event)) * (sequence.size - 2))
        triplet = 25 * sequence[j - 1] + 5 * sequence[j] + sequence[j + 1]
        remaining = to_uniform(bits(key, 2 * event + 1)) * max_rate
        for b in range(4):
            remaining -= rates[triplet, b]
            if remaining < 0:
                sequence[j], n_accepted = b, n_accepted + 1
                break
    return n_accepted
