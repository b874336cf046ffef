"""`profile_regression` and `check_profiles`: from profiles and an outcome to clusters and their risks.

A subject's *profile* is its levels of many categorical covariates, which are the columns of `Profiles.answers`. A
Dirichlet-process mixture puts the subjects into clusters. Each cluster has its own probabilities for every covariate's
levels, and its own effect on the outcome (`Response`), beside the effects of the confounders. A cluster's *risk* is its
expected outcome. Each posterior draw is a partition, and one *representative* partition summarises them.

`ProfileProblem` is the coded data. Its `names` and `means` are the confounders', and `known` marks the subjects that
have an outcome.
"""

from itertools import combinations

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.profiles import Profiles, Response, levels_of
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.execution.stages import Stages, run_whole
from bayesgen_cli.inference.chains import Posterior, plan_chains
from bayesgen_cli.inference.checkpoint import Checkpoint, chosen_fields, fingerprint
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.findings import Finding, findings_result
from bayesgen_cli.models.profile import tables
from bayesgen_cli.models.profile.chain import ProfileChain
from bayesgen_cli.models.profile.partition import adjusted_rand, representative
from bayesgen_cli.models.profile.problem import ProfileProblem
from bayesgen_cli.models.profile.settings import MAX_SUBJECTS_FOR_PAIRS, ProfileSettings
from bayesgen_kernels.profile.clusters import MAX_CLUSTERS

_MODELS = {"binary": "logistic", "quantitative": "normal", "count": "negative binomial"}
_TABLES_STREAM = 1 << 20
"""The spawn key of the tables' random stream, which keeps it separate from the chains'."""
_MIN_AGREEMENT = 0.8
"""Chains whose representative partitions have a lower adjusted Rand index get a warning."""


def _prepare(profiles: Profiles, response: Response, settings: ProfileSettings) -> ProfileProblem:
    """Check the limits and code the data."""
    if settings.similarity and profiles.ids.len() > MAX_SUBJECTS_FOR_PAIRS:
        raise InputError(
            f"{profiles.source}: --similarity lists the pairs of up to {MAX_SUBJECTS_FOR_PAIRS:,} subjects, and there "
            f"are {profiles.ids.len():,}. Leave it out: the similarity table gives it by cluster."
        )
    return ProfileProblem(profiles, response)


def _methods(problem: ProfileProblem, response: Response, settings: ProfileSettings) -> Methods:
    """Write the methods paragraph."""
    return Methods(
        f"The profiles of {problem.n_subjects:,} subjects on {problem.n_covariates:,} categorical covariates were "
        f"clustered by a Dirichlet-process mixture, jointly with a {_MODELS[problem.kind]} model of {response.name}"
        f"{f' adjusted for {len(problem.names)} columns of confounders' * bool(problem.names)} (Molitor et al. 2010). "
        + "Each cluster could take the overall probabilities for any covariate. "
        * settings.select_variables
        + "The partition was sampled by collapsed Gibbs and split-merge moves. The risks and profiles of a "
        "representative partition were averaged over all draws.",
        ("molitor2010",),
    )


def plan_profile_regression(
    profiles: Profiles,
    response: Response,
    settings: ProfileSettings | None = None,
    sampling: Sampling = Sampling(),
    *,
    predict: Profiles | None = None,
    threads: int = 1,
    checkpoint: Checkpoint | None = None,
) -> Stages[Result]:
    """Cluster subjects by their categorical covariates, jointly with an outcome (Molitor et al. 2010).

    The result describes one representative partition, with each cluster's risk and profile averaged over all draws.
    `predict` holds the profiles of new subjects, whose outcomes are then predicted.

    Shards may divide the chains.
    """
    settings = settings or ProfileSettings()
    checkpoint = checkpoint or Checkpoint()
    problem = _prepare(profiles, response, settings)
    checkpoint.begin(
        lambda: {
            "data": fingerprint(
                [problem.answers.levels, problem.values, problem.present, problem.columns, problem.base]
            ),
            "settings": fingerprint([chosen_fields(settings), chosen_fields(sampling), problem.kind]),
        }
    )
    chains = plan_chains(lambda rng: ProfileChain(problem, settings, rng), sampling, threads, checkpoint, "profile")
    return chains.then(
        lambda posterior: _summarise(posterior, problem, profiles, response, settings, predict, sampling.seed)
    )


profile_regression = run_whole(plan_profile_regression)


def _summarise(
    posterior: Posterior[ProfileChain],
    problem: ProfileProblem,
    profiles: Profiles,
    response: Response,
    settings: ProfileSettings,
    predict: Profiles | None,
    seed: int,
) -> Result:
    """Choose the representative partition, tabulate its clusters, and check that the chains agree on it."""
    by_chain = [chain.saved.draws() for chain in posterior.chains]
    draws = [draw for chain_draws in by_chain for draw in chain_draws]
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_TABLES_STREAM,)))
    with threadpool_limits(1):
        groups, probability = representative(draws)
        clusters, similarity = tables.cluster_tables(problem, response, groups, draws)
        result_tables = {
            "clusters": clusters,
            "members": pl.DataFrame(
                {"id": profiles.ids, "cluster": groups.astype(int) + 1, "probability": probability}
            ),
            "profiles": tables.profile_table(problem, profiles, groups, draws, rng),
            "summary": posterior.summary,
            "similarity": similarity,
        }
        if settings.select_variables:
            result_tables["selection"] = tables.selection_table(profiles, draws)
        if settings.similarity:
            result_tables["pair_similarity"] = tables.pair_table(profiles.ids, draws)
        if predict is not None:
            result_tables["predictions"] = tables.prediction_table(problem, predict, groups, draws, rng)
    chain_groups = [representative(chain_draws)[0] for chain_draws in by_chain]
    agreement = min((adjusted_rand(*pair) for pair in combinations(chain_groups, 2)), default=None)
    failures, warnings = list(posterior.failures), list(posterior.warnings)
    if posterior.draws["n_clusters"].max() >= MAX_CLUSTERS:
        failures.append(f"the clusters reached their limit of {MAX_CLUSTERS}. Give fewer covariates, or a low --alpha.")
    if agreement is not None and agreement < _MIN_AGREEMENT:
        warnings.append(
            f"The chains' own partitions differ (adjusted Rand index {agreement:.2f}), so this one is one of many that "
            "fit. Its intervals span all chains. Read the clusters with high cohesion, or give fewer covariates."
        )
    if clusters.height == 1 and not settings.select_variables:
        warnings.append(
            "All subjects form one cluster. Many irrelevant covariates can cause that: try --select-variables."
        )
    record = {**posterior.record, "n_samples": problem.n_subjects, "outcome": response.name, "kind": problem.kind}
    return Result(
        result_tables,
        posterior.draws,
        profiles.dropped,
        _methods(problem, response, settings),
        tuple(failures),
        tuple(warnings),
        record | {"chain_agreement": agreement},
    )


def check_profiles(profiles: Profiles, response: Response, settings: ProfileSettings) -> Result:
    """Report the outcome, the confounders and each covariate's levels, and stop where a fit would."""
    problem = _prepare(profiles, response, settings)
    findings: list[Finding] = [
        ("data", "subjects", problem.n_subjects),
        ("outcome", "type", problem.kind),
        ("outcome", "subjects", problem.known.sum()),
        ("outcome", "mean", f"{np.nanmean(response.values):.6g}"),
        *(("confounder", name, f"mean {mean:.6g}") for name, mean in zip(problem.names, problem.means, strict=True)),
    ]
    for column in profiles.answers:
        findings.append(("covariate", column.name, f"{len(levels_of(column))} levels, {column.null_count()} missing"))
    return findings_result(findings, profiles.dropped)
