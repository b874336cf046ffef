"""Independent sites, fitted exactly. It is the null model, and the start of every other fit.

Each site evolves along the tree under the same reversible 4 x 4 rate matrix Q (JC, HKY or GTR), with stationary
frequencies pi. `theta` holds the log branch lengths and log exchangeabilities, and `TreeModel` supplies their
complete-data score, information, M step and weak prior. `study.patterns` are the alignment's distinct columns,
`study.counts` their numbers, and `study.rows` the letters of each tip. Nodes are numbered children first, so the root
is last, and branch k leads to node k.
"""

from dataclasses import dataclass

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.alignment import encode
from bayesgen_cli.linalg.newton import maximise
from bayesgen_cli.models.substitution.complete import TreeModel
from bayesgen_cli.models.substitution.rates import RateModel
from bayesgen_cli.models.substitution.study import AlignedTree, is_known
from bayesgen_kernels.arrays import Bytes, Floats
from bayesgen_kernels.substitution.layout import ABSENT, PAIRS, TRIPLETS
from bayesgen_kernels.substitution.pruning import prune
from bayesgen_kernels.substitution.tally import SufficientStatistics

SATURATED = 2.0
"""A branch with more substitutions per site than this has ends that look unrelated."""
_ISOLATED_TRIPLETS = 25 * ABSENT + 5 * np.arange(4) + ABSENT
"""The triplets of the four bases with no neighbours."""
_MIN_ROOT_FRACTION = 0.1
"""A root placed by a molecular clock is at least this fraction of the way from either of its children."""
_MIN_NET_LOSS = 30
"""A floor on the net loss of CpGs, which divides the difference between the two sequences."""
_ASYMMETRY_Z = 2, 3
"""The root moves from the midpoint only as the z-score of that difference rises between these values."""
_C, _G = encode("CG")
_MAX_ITERATIONS = 1000
_TOLERANCE = 1e-6
"""BFGS has converged when a step would raise the log-likelihood by less than this."""


@dataclass(frozen=True)
class NullFit:
    """The maximum-likelihood fit with independent sites."""

    model: TreeModel
    theta: Floats
    log_likelihood: float

    def within(self, model: TreeModel) -> Floats:
        """Express the same process as parameters of a model with contexts."""
        theta = np.pad(self.theta, (0, model.size - self.theta.size))
        return model.with_root_chain(theta, self.model.root(self.theta)[:4])


def expectations(study: AlignedTree, model: TreeModel, theta: Floats) -> tuple[float, SufficientStatistics]:
    """Give the exact log-likelihood and the expected sufficient statistics, for independent sites.

    The rate matrix is reversible, so it has a real eigendecomposition, which gives the expected counts and times in
    closed form.

    With Q = R diag(d) L, a branch of length t has the transition matrix P = R diag(exp(t d)) L. Let G be the gradient
    of the log-likelihood in P, and J[a, b] the integral of exp(t d_a s + t d_b (1 - s)) over s from 0 to 1. Then V = L'
    ((R' G L') * J) R', where * is by element. V[a, a] is the expected fraction of the branch spent in base a, and t
    Q[a, b] V[a, b] the expected number of changes from a to b, both summed over sites.
    """
    rates = model.rates
    lengths = model.lengths(theta)
    scale = np.sqrt(model.rates.frequencies)
    q = rates.table(theta[model.factors])[_ISOLATED_TRIPLETS]
    # Scaling by sqrt(pi) makes Q symmetric.
    eigenvalues, eigenvectors = np.linalg.eigh((q - np.diag(q.sum(axis=1))) * scale[:, None] / scale)
    right = eigenvectors / scale[:, None]
    left = eigenvectors.T * scale
    exponents = lengths[:, None] * eigenvalues
    transitions = np.eye(4) + (right * np.expm1(exponents)[:, None]) @ left
    derivatives = np.zeros_like(transitions)
    work = np.empty((3, len(lengths) + 1, 4))
    log_likelihood = prune(
        study.patterns, study.counts, study.tree.parents, transitions, rates.frequencies, work, derivatives
    )
    # For each pair of exponents a and b, this is the integral of exp(a t + b (1 - t)) over t from 0 to 1.
    gaps = np.abs(exponents[:, :, None] - exponents[:, None]).clip(1e-30)
    integrals = np.exp(np.maximum(exponents[:, :, None], exponents[:, None])) * -np.expm1(-gaps) / gaps
    visits = left.T @ (right.T @ derivatives @ left.T * integrals) @ right.T
    times = np.zeros((len(lengths), TRIPLETS))
    times[:, _ISOLATED_TRIPLETS] = np.diagonal(visits, axis1=1, axis2=2)
    return log_likelihood, SufficientStatistics(
        (lengths[:, None, None] * q * visits)[:, rates.old, rates.new], times, np.zeros(PAIRS)
    )


def _maximise_likelihood(study: AlignedTree, model: TreeModel, theta: Floats) -> NullFit:
    """Maximise the penalised likelihood by two EM steps, and then BFGS from the complete-data information."""
    for _ in range(2):
        theta = model.maximise(theta, expectations(study, model, theta)[1])

    def evaluate(theta: Floats) -> tuple[float, SufficientStatistics]:
        value, sums = expectations(study, model, theta)
        return value + model.log_prior(theta), sums

    previous: tuple[Floats, Floats, Floats] | None = None

    def propose(theta: Floats, sums: SufficientStatistics) -> tuple[Floats, Floats]:
        """Give the gradient and the quasi-Newton step. `previous` is the last theta, gradient and inverse Hessian."""
        nonlocal previous
        gradient = model.score(theta, sums) + model.prior_score(theta)
        if previous is None:
            inverse = np.asarray(np.linalg.inv(model.information(theta, sums)))
        else:
            last_theta, last_gradient, inverse = previous
            step = theta - last_theta
            change = last_gradient - gradient
            if (curvature := step @ change) > 0:
                # This is the BFGS update of the inverse Hessian, written as a matrix plus its transpose.
                inverse_times_change = inverse @ change
                update = (
                    np.outer(step, step * (1 + change @ inverse_times_change / curvature) / 2 - inverse_times_change)
                    / curvature
                )
                inverse += update + update.T
        previous = theta, gradient, inverse
        return gradient, inverse @ gradient

    best = maximise(
        evaluate, propose, theta, tolerance=_TOLERANCE, max_steps=_MAX_ITERATIONS, step_size=lambda s: np.abs(s).max()
    )
    return NullFit(model, best.parameters, best.value - model.log_prior(best.parameters))


def branch_lengths(fit: NullFit) -> Floats:
    """Give each branch's length in expected substitutions per site."""
    rates = fit.model.rates
    return fit.model.lengths(fit.theta) * (rates.frequencies[rates.old] @ rates.rates(fit.theta[fit.model.factors]))


def _fraction_by_lost_cpgs(first: Bytes, second: Bytes) -> float:
    """Estimate the first sequence's fraction of the divergence time, from the net loss of CpGs in each.

    Gains of CpG are taken to be as many as those of GpC.

    The estimate is 1/2 + weight x (CpGs only in the second - CpGs only in the first) / (2 x net loss), where the weight
    rises from 0 to 1 as that difference becomes significant.
    """
    known = is_known(first) & is_known(second)

    def only_in_each(left: int, right: int) -> tuple[int, int]:
        """Count the places that have this dinucleotide only in the first sequence, and only in the second."""
        one, other = ((row[:-1] == left) & (row[1:] == right) & known[:-1] & known[1:] for row in (first, second))
        return int((one & ~other).sum()), int((other & ~one).sum())

    only_in_first, only_in_second = only_in_each(_C, _G)
    # Near equilibrium the net loss is mere noise, so it has a floor.
    net_loss = max(
        only_in_first + only_in_second - sum(only_in_each(_G, _C)), (only_in_first + only_in_second) / 2, _MIN_NET_LOSS
    )
    # A root that followed chance differences would make them look like decay, and so inflate the ratio.
    weight = np.interp(
        abs(only_in_second - only_in_first) / max(only_in_first + only_in_second, 1) ** 0.5, _ASYMMETRY_Z, (0, 1)
    )
    return float(np.clip(0.5 + weight * (only_in_second - only_in_first) / (2 * net_loss), 0.01, 0.99))


def _root_fraction(study: AlignedTree, rates: RateModel, first: int, second: int, lengths: Floats) -> float:
    """Place the root between its two children, as the first's fraction: as given, or else by a molecular clock.

    A pair has no clock. The root's place matters only if CpGs are still decaying, and then their loss shows it.
    """
    tree = study.tree
    given = tree.lengths[[first, second]]
    if (given >= 0).all() and 0 < given.sum() < np.inf:
        return float(given[0] / given.sum())
    if len(study.rows) == 2 and rates.contexts:
        return _fraction_by_lost_cpgs(study.rows[first], study.rows[second])
    # For each node, sum the distances to the tips below it. A clock makes the mean the same on both sides of the root.
    depths, tips = np.zeros(len(tree.names)), tree.is_tip.astype(float)
    for node, parent in enumerate(tree.parents[:-1]):
        depths[parent] += depths[node] + tips[node] * lengths[node]
        tips[parent] += tips[node]
    depth_difference = depths[second] / tips[second] - depths[first] / tips[first]
    return float(
        np.clip(
            0.5 + depth_difference / (2 * lengths[[first, second]].sum()), _MIN_ROOT_FRACTION, 1 - _MIN_ROOT_FRACTION
        )
    )


def fit_independent(study: AlignedTree, rates: RateModel) -> NullFit:
    """Fit branch lengths and exchangeabilities with independent sites, and place the root."""
    tree, branches = study.tree, len(study.tree.names) - 1
    groups = np.arange(branches)
    fractions = np.ones(branches)
    root_children = tree.children(branches)
    if len(root_children) == 2:
        # Only the sum of the two branches at the root is identified, so they share one length parameter.
        groups[root_children], fractions[root_children] = root_children[0], 0.5
    model = TreeModel(rates.without_contexts(), groups, fractions)
    start = np.zeros(model.size)
    start[model.branches] = np.log(study.varying_columns / study.compared_columns / model.branches.stop)
    fit = _maximise_likelihood(study, model, start)
    lengths = branch_lengths(fit)
    unrooted_lengths = lengths / fractions
    if unrooted_lengths.max() > SATURATED:
        raise InputError(
            f"{study.alignment.source}: the sequences are saturated. The branch to "
            f"{tree.names[unrooted_lengths.argmax()]!r} has over {SATURATED:g} substitutions per site, so its ends "
            "look unrelated. Check that they are aligned, or leave out the most distant."
        )
    if len(root_children) == 2:
        # A reversible model's likelihood does not depend on this.
        fraction = _root_fraction(study, rates, root_children[0], root_children[1], lengths)
        fractions = fractions.copy()
        fractions[root_children] = fraction, 1 - fraction
    return NullFit(TreeModel(model.rates, groups, fractions), fit.theta, fit.log_likelihood)
