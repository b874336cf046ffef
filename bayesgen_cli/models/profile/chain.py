"""One chain over the partition, with the mixture's weights and the clusters' probabilities integrated out.

Subjects fall into clusters by a Dirichlet process with the concentration alpha, and `labels` gives each one's cluster.
Within a cluster, each categorical covariate has its own level probabilities or, under variable selection, may keep the
overall ones. The outcome's linear predictor is an offset + theta[cluster] + beta . confounders.

Arrays by cluster have `SLOTS` rows, of which the clusters fill the first. `problem.answers` holds the covariates. The
sampler's effects are in units of `problem.unit` of the outcome, per SD (`problem.sds`) of a confounder. `regression`
holds beta and `spread`, the residual variance or the negative binomial's size.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from bayesgen_cli.inference.chains import Chain
from bayesgen_cli.inference.diagnostics import pooled_rhat
from bayesgen_cli.inference.state import Stateful
from bayesgen_cli.models.profile import selection
from bayesgen_cli.models.profile.problem import ProfileProblem
from bayesgen_cli.models.profile.regression import ConfounderModel
from bayesgen_cli.models.profile.settings import ProfileSettings
from bayesgen_kernels.arrays import Bytes, Floats
from bayesgen_kernels.profile.clusters import SLOTS, Clusters, compact, count_levels, log_bayes_factors
from bayesgen_kernels.profile.outcome import update_theta
from bayesgen_kernels.profile.split_merge import split_or_merge
from bayesgen_kernels.profile.sweep import sweep, workspace
from bayesgen_kernels.variates import new_key

ALPHA_PRIOR = (2.0, 1.0)
"""The shape and rate of the Gamma prior on the Dirichlet process's concentration."""
_SPLITS_AND_MERGES = 3
"""The split-merge proposals after each Gibbs sweep."""
_START_STEPS = 10
"""The Newton steps that bring the effects near their mode before sampling starts."""
_MAX_SAVED = 256
"""The most partitions that a chain keeps for the tables."""
_FEW_SUBJECTS = 500
"""Below this the partition gets two updates an iteration, as it mixes worse than the effects and costs less."""
_DISPERSION_NAMES = {"quantitative": "residual_sd", "count": "count_size"}


class PartitionDraw(NamedTuple):
    """One posterior draw of the partition and its parameters."""

    labels: Bytes
    """Each subject's cluster."""
    theta: Floats
    """Each cluster's effect on the outcome."""
    relevance: Floats
    """For each covariate, the probability that a cluster has level probabilities of its own, and not the overall
    ones."""
    beta: Floats
    """The effects of the standardised confounders."""


class SavedDraws(Stateful):
    """A thinned store of evenly spaced draws. When it is full, every other one is discarded.

    A row of `values` holds a draw's theta, relevance and beta, which end at the columns `ends`.
    """

    STATE = ("labels", "values", "count", "spacing")

    def __init__(self, problem: ProfileProblem) -> None:
        self.labels = np.zeros((_MAX_SAVED, problem.n_subjects), np.uint8)
        self.count = 0
        self.spacing = 1
        self.ends = np.cumsum([SLOTS, problem.n_covariates, len(problem.names)])
        self.values = np.zeros((_MAX_SAVED, self.ends[-1]))

    def offer(self, iteration: int, labels: Bytes, *values: Floats) -> None:
        """Keep this iteration's draw if it falls on the present spacing."""
        if iteration % self.spacing:
            return
        if self.count == _MAX_SAVED:
            self.count, self.spacing = _MAX_SAVED // 2, 2 * self.spacing
            self.labels[: self.count], self.values[: self.count] = self.labels[::2], self.values[::2]
        self.labels[self.count], self.values[self.count] = labels, np.concatenate(values)
        self.count += 1

    def draws(self) -> list[PartitionDraw]:
        """List the draws that are kept."""
        parts = zip(self.labels[: self.count], *np.split(self.values, self.ends[:-1], axis=1), strict=False)
        return [PartitionDraw(labels, theta[: int(labels.max()) + 1], *rest) for labels, theta, *rest in parts]


class ProfileChain(Chain):
    """A chain whose iteration updates the partition, any variable selection, alpha and the outcome's model.

    `labels`, `theta` and `relevance` are as in `PartitionDraw`, and `own` says, as clusters by covariates, which have
    probabilities of their own. `sums` adds up each subject's cluster effect and its square over the `kept` iterations,
    for R-hat.
    """

    STATE = ("rng", "labels", "theta", "own", "relevance", "alpha", "regression", "saved", "kept", "sums")

    def __init__(self, problem: ProfileProblem, settings: ProfileSettings, rng: np.random.Generator) -> None:
        self.problem, self.settings, self.rng, n = problem, settings, rng, problem.n_subjects
        self.labels = (rng.permutation(n) % settings.start_clusters).astype(np.uint8)
        self.theta = np.zeros(SLOTS)
        self.own = np.ones((SLOTS, problem.n_covariates), bool)
        self.relevance = np.ones(problem.n_covariates)
        self.alpha = settings.alpha or 1.0
        self.regression = ConfounderModel(problem, rng)
        self.saved = SavedDraws(problem)
        self.kept, self.sums = 0, np.zeros((2, n))
        self._workspace = workspace(problem.answers.starts[-1])
        self.recount()
        for _ in range(_START_STEPS):
            self._update_effects(climbing=True)
        shared = [*(f"beta:{name}" for name in problem.names), *filter(None, [_DISPERSION_NAMES.get(problem.kind)])]
        self.monitored = ("mean_effect", *shared)
        self.parameters = (
            "n_clusters",
            *["alpha"] * (settings.alpha is None),
            "log_bayes_factor",
            "effect_sd",
            *self.monitored,
        )

    def recount(self) -> None:
        """Rebuild the clusters' sizes and counts from the labels."""
        sizes = np.bincount(self.labels, minlength=SLOTS)
        counts = count_levels(self.problem.answers, self.labels, SLOTS)
        self.clusters = Clusters(self.labels, sizes, counts, self.own, self.theta)
        self.n_clusters = compact(self.clusters)
        self._log_prior_predictive = selection.log_prior_predictive(self.problem.answers, self.relevance)

    def restore(self, saved: Mapping, prefix: str = "") -> None:
        super().restore(saved, prefix)
        self.recount()

    def forget(self) -> None:
        self.kept, self.sums[:], self.saved.count, self.saved.spacing = 0, 0, 0, 1

    def _update_effects(self, climbing: bool = False) -> None:
        """Update each cluster's effect on the outcome, and then the confounders' coefficients."""
        update_theta(new_key(self.rng), self.clusters, self.n_clusters, self.regression.outcome())
        self.regression.update(self.labels, self.theta[: self.n_clusters], climbing)

    def _update_alpha(self) -> None:
        """Draw the concentration by Escobar and West's (1995) auxiliary variable.

        With k clusters and the prior Gamma(a, b), draw e from Beta(alpha + 1, n), and let r = b - log e. Then alpha is
        Gamma(a + k, r) with the odds (a + k - 1) / (n r), and otherwise Gamma(a + k - 1, r).
        """
        shape, rate = ALPHA_PRIOR
        n = self.labels.size
        shape, rate = shape + self.n_clusters - 1, rate - math.log(self.rng.beta(self.alpha + 1, n))
        self.alpha = self.rng.standard_gamma(shape + (self.rng.random() < shape / (shape + n * rate))) / rate

    def _update_partition(self) -> Floats:
        """Make a Gibbs sweep and split-merge moves, and return the log Bayes factors that `update` describes."""
        answers = self.problem.answers
        clusters = self.clusters
        rng = self.rng
        outcome = self.regression.outcome()
        given = outcome, self.alpha, self.relevance
        sweep(new_key(rng), answers, clusters, self.n_clusters, *given, self._log_prior_predictive, self._workspace)
        self.n_clusters = compact(clusters)
        for _ in range(_SPLITS_AND_MERGES):
            self.n_clusters = split_or_merge(new_key(rng), answers, clusters, self.n_clusters, *given)
        log_factors = log_bayes_factors(answers, clusters.counts[: self.n_clusters])
        if self.settings.select_variables:
            self.relevance = selection.draw_relevance(log_factors, rng)
            self.own[: self.n_clusters] = selection.draw_cluster_specific(log_factors, self.relevance, rng)
            self._log_prior_predictive = selection.log_prior_predictive(answers, self.relevance)
        if self.settings.alpha is None:
            self._update_alpha()
        return log_factors

    def update(self) -> Floats:
        """Do one iteration. Give each cluster's log Bayes factor for its own probabilities, by covariate."""
        for _ in range(1 + (self.labels.size < _FEW_SUBJECTS)):
            log_factors = self._update_partition()
        self._update_effects()
        return log_factors

    def step(self, keep: bool) -> Sequence[float]:
        """Run one iteration, add it to the saved draws if `keep` is set, and return the values of `parameters`."""
        log_factors = self.update()
        problem = self.problem
        regression = self.regression
        if keep:
            self.saved.offer(self.kept, self.labels, self.theta, self.relevance, regression.beta)
            effects = self.theta.take(self.labels)
            self.sums[0] += effects
            self.sums[1] += effects**2
            self.kept += 1
        values = [self.n_clusters, *[self.alpha] * (self.settings.alpha is None)]
        occupied = slice(self.n_clusters)
        proportions = self.clusters.sizes[occupied] / self.labels.size
        thetas = self.theta[occupied] * problem.unit
        mean = float(proportions @ thetas)
        # These are the summed log Bayes factors of the cluster-specific probabilities, and the SD and mean of theta
        # over subjects.
        values += [float(np.vdot(log_factors, self.own[occupied])), math.sqrt(proportions @ (thetas - mean) ** 2), mean]
        values += (regression.beta * problem.unit / problem.sds).tolist()
        if problem.kind != "binary":
            values.append(regression.spread if problem.kind == "count" else math.sqrt(regression.spread) * problem.unit)
        return values

    @classmethod
    def other_rhats(cls, chains: Sequence["ProfileChain"]) -> Mapping[str, float]:
        return pooled_rhat([chain.sums for chain in chains], chains[0].kept, "the subjects' risk")
