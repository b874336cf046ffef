"""`subst_em`: an alignment in, rates that depend on the neighbours out.

Each site of an alignment evolves along a tree as a continuous-time Markov chain. In a *context*, such as a C before a
G, the rate of a change is multiplied by that context's *ratio*. Sites then depend on each other, so the likelihood
cannot be found by pruning, and the unobserved *history* of substitutions is sampled instead.

A `SubstitutionProblem` holds the alignment with its tree (`study`), the model on that tree (`model`), the exact fit
with independent sites (`null`) and the sampler's arrays (`layout`). `theta` is the vector of log parameters.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from threadpoolctl import threadpool_limits

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.alignment import BASES, Alignment
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.data.tree import Tree
from bayesgen_cli.execution.contexts import within
from bayesgen_cli.execution.stages import Cost, Stages, run_whole, single_unit
from bayesgen_cli.inference.checkpoint import Checkpoint, chosen_fields, fingerprint
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.findings import Finding, findings_result
from bayesgen_cli.models.substitution import tables
from bayesgen_cli.models.substitution.averages import ancestor_tables, mean_of
from bayesgen_cli.models.substitution.fits import SubstitutionFit, fit_by_em, plan_sampling
from bayesgen_cli.models.substitution.independent import branch_lengths
from bayesgen_cli.models.substitution.likelihood import log_likelihood_gain
from bayesgen_cli.models.substitution.problem import SubstitutionProblem, prepare
from bayesgen_cli.models.substitution.sampler import DivergedError
from bayesgen_cli.models.substitution.settings import SubstitutionSettings
from bayesgen_cli.models.substitution.trial import estimate_cost
from bayesgen_kernels.arrays import Floats

TABLES = ("summary", "branches", "rates", "counts", "tests", "iterations", "ancestors")
_MIN_SUBSTITUTIONS = 5
"""A context with fewer expected substitutions than this gets a warning."""


def _methods(problem: SubstitutionProblem) -> Methods:
    """Write the methods paragraph."""
    settings, study = problem.settings, problem.study
    text = f"Substitutions among {len(study.rows)} sequences were modelled by {settings.model.upper()}"
    built = Methods("The tree was built by neighbour joining." * (study.tree.source == "neighbour joining"))
    if settings.independent:
        text += " with independent sites."
    else:
        contexts = ", ".join(problem.model.rates.contexts)
        text += (
            f", with rates that depend on the neighbouring bases (contexts: {contexts}) and a first-order Markov chain "
            "at the root. Each site's history was drawn exactly, given its neighbours' (after Hobolth 2008)."
        )
    if settings.method == "bayes":
        fitted = Methods("Parameters had weak Gamma and Dirichlet priors, and were drawn by Gibbs sampling.")
    else:
        how = "with the likelihood found by pruning" if settings.independent else "by Monte Carlo EM"
        fitted = Methods(
            f"The likelihood was maximised {how}, under a weak penalty. Standard errors are from the observed "
            "information (Louis 1982).",
            ("louis1982",),
        )
    return Methods(text, () if settings.independent else ("hobolth2008",)) + built + fitted


def _sparse_data_warnings(problem: SubstitutionProblem, substitutions: Floats) -> tuple[str, ...]:
    """Warn if there are too few substitutions for the estimates to be reliable.

    `substitutions` are expected counts, as branches by types of change. `rates.design` is types by rate factors, with 1
    where a factor applies, so their product counts the substitutions that inform each factor.
    """
    rates = problem.model.rates
    changes = dict(zip(rates.factors, substitutions.sum(axis=0) @ rates.design, strict=True))
    sparse_contexts = [name for name in rates.contexts if changes[name] < _MIN_SUBSTITUTIONS]
    if substitutions.sum() < 4 * _MIN_SUBSTITUTIONS:
        return (
            f"There are under {4 * _MIN_SUBSTITUTIONS} substitutions in all, so estimates and intervals are "
            "unreliable.",
        )
    return (
        f"Under {_MIN_SUBSTITUTIONS} substitutions are in {examples(sparse_contexts)}, so such a ratio is unreliable.",
    ) * bool(sparse_contexts)


@contextmanager
def _fitting(source: str) -> Iterator[None]:
    """Hold BLAS to one thread, and report a rate that diverges as a problem with the alignment."""
    try:
        with threadpool_limits(1):
            yield
    except DivergedError:
        raise InputError(
            f"{source}: some kind of change is saturated, and its rate grew without bound. "
            "Leave out the most distant sequences, or give a simpler --model or --cpg none."
        ) from None


def plan_subst_em(
    alignment: Alignment,
    tree: Tree | None = None,
    settings: SubstitutionSettings | None = None,
    sampling: Sampling = Sampling(),
    *,
    threads: int = 1,
    checkpoint: Checkpoint | None = None,
) -> Stages[Result]:
    """Estimate substitution rates that depend on the neighbouring bases, with branch lengths and ancestral states.

    Without a `tree`, one is built by neighbour joining. EM uses only the seed of `sampling`, and a Bayesian fit uses
    all of it. The result's table `sequences` holds each ancestor's most probable bases.

    Shards may divide the chains of a Bayesian fit, but not EM.
    """
    settings = settings or SubstitutionSettings()
    checkpoint = checkpoint or Checkpoint()
    with threadpool_limits(1):
        problem = prepare(alignment, tree, settings)
    checkpoint.begin(
        lambda: {
            "data": fingerprint([*problem.layout.sites, problem.study.tree.names, problem.model.fractions.round(6)]),
            "settings": fingerprint([chosen_fields(settings), chosen_fields(sampling)]),
        }
    )

    def run_em() -> Result:
        """Fit by EM, estimate the log-likelihood, and make the result."""
        with nullcontext() if settings.independent else checkpoint.guarding():
            fit = fit_by_em(problem, sampling.seed, threads, checkpoint)
            gain = log_likelihood_gain(problem, fit.sampler, fit.theta)
        return _summarise(problem, fit, *gain)

    if settings.method == "bayes":
        with _fitting(alignment.source):
            chains = plan_sampling(problem, sampling, threads, checkpoint)
        stages = chains.then(
            lambda fit: _summarise(problem, fit, *log_likelihood_gain(problem, fit.sampler, fit.theta))
        )
    else:
        stages = single_unit("whole fits", run_em)

    def estimator(budget_seconds: float) -> Cost:
        """Estimate the run's cost, from trials that may take `budget_seconds`."""
        sweeps = estimate_cost(problem, sampling.seed, threads, budget_seconds)
        return sweeps + stages.estimator(budget_seconds) if stages.estimator else sweeps

    return within(replace(stages, estimator=estimator), lambda: _fitting(alignment.source))


subst_em = run_whole(plan_subst_em)


def _summarise(problem: SubstitutionProblem, fit: SubstitutionFit, gain: float, error: float) -> Result:
    """Tabulate a fit whose log-likelihood is `gain` above that of independent sites, with Monte Carlo `error`."""
    settings = problem.settings
    # These are the posterior mean counts of substitutions, and times spent in each three-base context, by branch.
    jumps, times = mean_of(fit.averages, "jumps"), mean_of(fit.averages, "times")
    result_tables = {"summary": tables.summary_table(problem, fit, gain, error)}
    result_tables |= tables.history_tables(problem, fit, jumps, times)
    if fit.covariance is not None and not settings.independent:
        result_tables["tests"] = tables.tests_table(problem, fit.theta, fit.covariance, gain, error)
    result_tables |= fit.tables
    if settings.ancestors != "none":
        result_tables |= ancestor_tables(problem.study, problem.layout, fit.averages, settings.ancestors == "all")
    record = {
        **fit.record,
        **{item: value for _, item, value in _sizes(problem)},
        "tree": problem.study.tree.newick(result_tables["branches"]["length"].to_numpy()),
    }
    warnings = fit.warnings + _sparse_data_warnings(problem, jumps)
    return Result(result_tables, fit.draws, problem.study.dropped, _methods(problem), fit.failures, warnings, record)


def _sizes(problem: SubstitutionProblem) -> list[Finding]:
    """Report the alignment's numbers of sequences, columns and blocks."""
    study = problem.study
    sizes = {
        "sequences": len(study.rows),
        "columns": study.alignment.length,
        "blocks": study.alignment.block_starts.size,
        "compared_columns": study.compared_columns,
        "varying_columns": study.varying_columns,
    }
    return [("alignment", item, value) for item, value in sizes.items()]


def check_alignment(alignment: Alignment, tree: Tree | None, settings: SubstitutionSettings) -> Result:
    """Report what a fit would start from, and stop where it would."""
    problem = prepare(alignment, tree, settings)
    study = problem.study
    findings = [
        *_sizes(problem),
        *(("frequency", base, f"{value:.4f}") for base, value in zip(BASES, study.frequencies, strict=True)),
        *(("context", f"bases_in_{name}", count) for name, count in problem.context_sites.items()),
        ("tree", "source", study.tree.source),
        ("tree", "with_independent_sites", study.tree.newick(branch_lengths(problem.null))),
        ("model", "parameters", problem.model.size),
    ]
    return findings_result(findings, study.dropped)
