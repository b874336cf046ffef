"""Independent sites: the exact likelihood, by Felsenstein's pruning."""

import math

from bayesgen_kernels.arrays import Bytes, Floats, Ints
from bayesgen_kernels.jit import jit_borrowing
from bayesgen_kernels.substitution.pieces import from_mask, matrix_times, product, put, row, scaled, total


@jit_borrowing
def prune(
    patterns: Bytes, counts: Floats, parents: Ints, transitions: Floats, root: Floats, work: Floats, derivatives: Floats
) -> float:
    """Give the log-likelihood of site patterns, and add its derivatives by each transition probability to
    `derivatives`.

    `patterns` is patterns by nodes, and `transitions` and `derivatives` are branches by 4 by 4. Partial likelihoods
    pass up the tree, and posterior probabilities down it. `work` is scratch space of 3 by nodes by 4.
    """
    partials, messages, posterior = work[0], work[1], work[2]
    top, log_likelihood = parents.size - 1, 0.0
    for p in range(counts.size):
        for k in range(top + 1):
            put(partials, k, from_mask(patterns[p, k]))
        log_scale = 0.0
        for k in range(top):
            put(messages, k, matrix_times(transitions[k], row(partials, k)))
            joined = product(row(partials, parents[k]), row(messages, k))
            size = total(joined)
            if size < 1e-50:
                joined, log_scale = scaled(joined, 1 / size), log_scale + math.log(size)
            put(partials, parents[k], joined)
        joint = product(row(partials, top), (root[0], root[1], root[2], root[3]))
        log_likelihood += counts[p] * (math.log(total(joint)) + log_scale)
        put(posterior, top, scaled(joint, counts[p] / total(joint)))
        for k in range(top - 1, -1, -1):
            put(posterior, k, (0.0, 0.0, 0.0, 0.0))
            for a in range(4):
                outside = posterior[parents[k], a] / max(messages[k, a], 1e-300)
                for b in range(4):
                    derivatives[k, a, b] += outside * partials[k, b]
                    posterior[k, b] += outside * partials[k, b] * transitions[k, a, b]
    return log_likelihood
