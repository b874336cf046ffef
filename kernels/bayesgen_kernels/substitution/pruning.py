"""Independent sites: the exact likelihood, by Felsenstein's pruning."""

import math

from bayesgen_kernels.arrays import Bytes, Floats, Ints
from bayesgen_kernels.jit import jit_borrowing
from bayesgen_kernels.substitution.pieces import from_mask, matrix_times, product, row, scaled, set_row, total


@jit_borrowing
def prune(
    patterns: Bytes, counts: Floats, parents: Ints, transitions: Floats, root: Floats, work: Floats, derivatives: Floats
) -> float:
    """Give the log-likelihood of site patterns, and add its gradient in the transition probabilities to `derivatives`.

    `patterns` is patterns by nodes, and `transitions` and `derivatives` are branches by 4 by 4. Partial likelihoods
    pass up the tree, and posterior probabilities down it. `work` is scratch space of 3 by nodes by 4.

    A pattern is a distinct column of the alignment, which occurs `counts` times, and has a bit set for each base that a
    node may have. Nodes are numbered children first, and branch k joins node k to `parents[k]`. `root` holds the root's
    base frequencies. `partials[k, b]` is P(data below k | k has b), and `messages[k, a]` is the same given that k's
    parent has a.
    """
    partials, messages, posterior = work[0], work[1], work[2]
    root_node, log_likelihood = parents.size - 1, 0.0
    for p in range(counts.size):
        for k in range(root_node + 1):
            set_row(partials, k, from_mask(patterns[p, k]))
        log_scale = 0.0
        for k in range(root_node):
            set_row(messages, k, matrix_times(transitions[k], row(partials, k)))
            joined = product(row(partials, parents[k]), row(messages, k))
            size = total(joined)
            if size < 1e-50:
                joined, log_scale = scaled(joined, 1 / size), log_scale + math.log(size)
            set_row(partials, parents[k], joined)
        joint = product(row(partials, root_node), (root[0], root[1], root[2], root[3]))
        log_likelihood += counts[p] * (math.log(total(joint)) + log_scale)
        set_row(posterior, root_node, scaled(joint, counts[p] / total(joint)))
        for k in range(root_node - 1, -1, -1):
            set_row(posterior, k, (0.0, 0.0, 0.0, 0.0))
            for a in range(4):
                # Dividing out this branch's message leaves the weight of the data that are not below k.
                outside = posterior[parents[k], a] / max(messages[k, a], 1e-300)
                for b in range(4):
                    derivatives[k, a, b] += outside * partials[k, b]
                    posterior[k, b] += outside * partials[k, b] * transitions[k, a, b]
    return log_likelihood
