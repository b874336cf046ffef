"""`histone_net` and `check_network`: from marks at sites to the tables of their network.

Each of m histone marks is present or absent at each genomic site. The states x of a site follow a Markov random field,

    P(x) = exp(sum_i theta_i x_i + sum_(i<j) theta_ij x_i x_j) / Z(theta),

and marks i and j share an *edge* of the graph if theta_ij is not 0. A *term* is a mark, a pair or (with --triples) a
triple that has a coefficient. `Marks.values` is marks by sites. It holds presence calls if `binary`, and otherwise read
counts, which are negative binomial given a latent state.

The *constant* Z is summed over all 2^m states, or estimated by Monte Carlo. A *pilot* fit finds the posterior's centre,
the *anchor*, about which log Z is expanded to second order. A *condition* is one data set, and its `number` is 0 for
the main one and 1 for --versus.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import comb

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.marks import MISSING, Marks
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.execution.stages import Stages, joined, run_whole
from bayesgen_cli.inference.chains import Posterior, plan_chains
from bayesgen_cli.inference.checkpoint import Checkpoint, chosen_fields, fingerprint
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.findings import Finding, findings_result
from bayesgen_cli.models.histone import autocorrelation, tables
from bayesgen_cli.models.histone.chain import NetworkChain
from bayesgen_cli.models.histone.constant import MonteCarloConstant
from bayesgen_cli.models.histone.graph_priors import BetaBernoulli, BlockModel, GraphPrior, MixedMembership
from bayesgen_cli.models.histone.latent import binarised
from bayesgen_cli.models.histone.observed import check_marks, observe, pack, without_pile_ups
from bayesgen_cli.models.histone.pilot import find_start
from bayesgen_cli.models.histone.settings import MAX_EXACT_MARKS, MAX_TRIPLES, NetworkSettings
from bayesgen_kernels.arrays import Floats

Edges = Sequence[tuple[str, str]]
_MAX_EXPANSION_ERROR = 1.0
"""A fit fails if the Monte Carlo constant's error is over this many sampling SDs."""
_MIN_CELL_COUNT = 5
"""A pair's 2 x 2 table with a smaller cell makes the second-order expansion poor for that edge."""
_UNINFORMATIVE_SD = 0.75
"""A mark's counts are uninformative if its intercept's posterior SD, with sites independent, is over this."""
_PILOT_STREAM = 1 << 20
_SCREEN_STREAM = 1 << 21
_CHECK_STREAM = 1 << 22
_NEIGHBOURS_STREAM = 1 << 23
"""This and the three above are spawn keys, which keep these steps' random streams separate from the chains'."""


@dataclass(frozen=True)
class _NetworkJob:
    """The settings that all conditions share. `known` is a mask over the pairs of marks."""

    settings: NetworkSettings
    sampling: Sampling
    known: np.ndarray
    threads: int
    checkpoint: Checkpoint

    def rng(self, *stream: int) -> np.random.Generator:
        """Make a random number generator that is determined by the seed and `stream` alone."""
        return np.random.default_rng(np.random.SeedSequence(self.sampling.seed, spawn_key=stream))

    def prior(self, n_marks: int, rng: np.random.Generator) -> GraphPrior:
        """Build the prior over graphs that the settings name."""
        if self.settings.graph_prior == "uniform":
            return BetaBernoulli(self.known)
        model = BlockModel if self.settings.graph_prior == "blocks" else MixedMembership
        return model(n_marks, self.settings.blocks, rng)


def _prepare(
    marks: Marks, versus: Marks | None, known_edges: Edges, settings: NetworkSettings
) -> tuple[list[Marks], np.ndarray, pl.DataFrame]:
    """Check the data. Give the conditions with their marks sorted by name, the known pairs, and what was dropped."""
    conditions = [marks.keep(sorted(range(len(marks.names)), key=marks.names.__getitem__))]
    names = conditions[0].names
    if versus is not None:
        if unshared := {name.lower() for name in names} ^ {name.lower() for name in versus.names}:
            given = [name for name in (*names, *versus.names) if name.lower() in unshared]
            raise InputError(
                f"{versus.source}: only one of the two conditions has {examples(given)}. Name the marks alike, "
                "or choose those in both with --marks."
            )
        conditions.append(replace(versus.keep(versus.rows(names, "--marks")), names=names))
    for condition in conditions:
        check_marks(condition, settings.binarise)
    conditions = [without_pile_ups(condition) for condition in conditions]
    if settings.binarise:
        if marks.binary:
            raise SettingError("--binarise has no use with presence calls. Leave it out.")
        conditions = [binarised(condition) for condition in conditions]
        for condition in conditions:
            check_marks(condition)
    settings.is_exact(len(names))  # This refuses --constant exact for too many marks.
    if settings.triples and len(names) < 3:
        raise SettingError("--triples needs three marks or more. Leave it out.")
    if known_edges and settings.graph_prior != "uniform":
        raise SettingError("--known-edges and --graph-prior are two priors on the graph. Give one of them.")
    pairs = [frozenset(pair) for pair in combinations(map(str.lower, names), 2)]
    listed = {frozenset(map(str.lower, edge)): " ~ ".join(edge) for edge in known_edges}
    unused = [label for pair, label in listed.items() if pair not in pairs]
    if listed and len(unused) == len(listed):
        raise InputError(f"--known-edges: no row joins two of the marks {examples(names)}. Name them as the data do.")
    dropped_edges = dropped_rows("known edge", unused, "not a pair of the marks")
    dropped = pl.concat([*(condition.dropped for condition in conditions), dropped_edges])
    return conditions, np.array([pair in listed for pair in pairs]), dropped


def _constant_advice(binary: bool) -> str:
    """Suggest the options with which the normalising constant can be computed."""
    return f"Give {'--binarise, or ' * (not binary)}--constant exact with up to {MAX_EXACT_MARKS} --marks."


def _plan_condition(marks: Marks, job: _NetworkJob, number: int) -> Stages[Posterior[NetworkChain]]:
    """Run one condition's pilot, first screening the triples if they are too many, and plan its chains."""
    observed, m = observe(marks), len(marks.names)
    triples: list[tuple[int, ...]] = list(combinations(range(m), 3)) if job.settings.triples else []
    with threadpool_limits(1):
        if len(triples) > MAX_TRIPLES:
            # Keep only the triples whose three pairs all have a nonzero coefficient in a pilot fit without triples.
            pairwise_fit = find_start(observed, job.settings, [], job.rng(_SCREEN_STREAM, number))
            edges = {
                pair
                for pair, b in zip(pairwise_fit.constant.terms.sets, pairwise_fit.expansion.anchor, strict=True)
                if b
            }
            triples = [triple for triple in triples if edges.issuperset(combinations(triple, 2))]
        if len(triples) > MAX_TRIPLES:
            raise InputError(
                f"{marks.source}: the graph has {len(triples):,} triangles, and --triples takes {MAX_TRIPLES:,}. "
                "Choose fewer marks with --marks."
            )
        start = find_start(observed, job.settings, triples, job.rng(_PILOT_STREAM, number))
        # `n_states` is 0 for a Monte Carlo constant, which is right only near an anchor that has converged.
        if not (start.converged or start.constant.n_states):
            cause = "the posterior is too wide for the Monte Carlo constant, as when marks are rare or tightly linked"
            if m > MAX_EXACT_MARKS or job.settings.constant != "auto":
                raise InputError(f"{marks.source}: {cause}. {_constant_advice(marks.binary)}")
            log.info(f"Summing the constant, which is slower, since {cause}. --binarise is quick.")
            start = find_start(
                observed, replace(job.settings, constant="exact"), triples, job.rng(_PILOT_STREAM, number)
            )
    return plan_chains(
        lambda rng: NetworkChain(marks.names, start, job.prior(m, rng), rng),
        job.sampling,
        job.threads,
        job.checkpoint,
        ("network", "versus")[number],
        (number,),
    )


def _check_expansion(
    chains: Sequence[NetworkChain], job: _NetworkJob, number: int
) -> tuple[float, list[str], list[str]]:
    """Give the error of the Monte Carlo constant at the posterior mean, with any failures and warnings."""
    start, terms = chains[0].start, chains[0].terms
    assert isinstance(start.constant, MonteCarloConstant)
    # `sums[0]` is a chain's sum of theta over its kept iterations.
    theta = np.mean([chain.sums[0] / chain.kept for chain in chains], axis=0)
    error = start.constant.error(start.expansion, theta, job.rng(_CHECK_STREAM, number))
    advice = _constant_advice(start.observed.binary)
    failure = (
        f"the Monte Carlo estimate of the constant is off by {error:.2g} SDs, over {_MAX_EXPANSION_ERROR:g}. {advice}"
    )
    # Count the sites that have all of each term's marks, and from those find the smallest cell of each pair's 2 x 2
    # table.
    counts = start.fixed_counts + start.latent.count(terms.members)
    both = counts[terms.pairs]
    one, other, _ = counts[terms.members[terms.pairs].T]
    cells = np.min([both, one - both, other - both, start.observed.n_sites - one - other + both], axis=0)
    warnings = ["The normalising constant was estimated by Monte Carlo, so the posterior is approximate."]
    if n_sparse := int((cells < _MIN_CELL_COUNT).sum()):
        warnings.append(
            f"{n_sparse} pairs of marks have a combination seen at under {_MIN_CELL_COUNT} sites, which makes their "
            "edges' estimates unreliable. Give more sites, or --constant exact."
        )
    return error, [] if error <= _MAX_EXPANSION_ERROR else [failure], warnings


def _allow_for_neighbours(
    marks: Marks, posterior: Posterior[NetworkChain], job: _NetworkJob, number: int
) -> tuple[Posterior[NetworkChain], Floats | None]:
    """Give the posterior, widened if neighbouring sites are correlated, and then also the factors on its variances."""
    with threadpool_limits(1):
        inflation = autocorrelation.variance_inflation(marks)
    if inflation is None or not np.isfinite(posterior.draws["n_edges"]).all():
        return posterior, None
    of_pairs = inflation[np.triu_indices(len(inflation), 1)]
    log.info(
        f"{marks.source}: neighbouring sites are correlated, so the edges' variances are multiplied by "
        f"{of_pairs.min():.1f} to {of_pairs.max():.1f}. If the rows are sorted by their values, and not by position, "
        "shuffle them."
    )
    rng = job.rng(_NEIGHBOURS_STREAM, number)
    return autocorrelation.tempered_posterior(
        marks.names, posterior, inflation, job.prior(len(inflation), rng), rng
    ), inflation


def _describe(
    names: Sequence[str], posterior: Posterior[NetworkChain], inflation: Floats | None, job: _NetworkJob, number: int
) -> Result:
    """Make one condition's tables, warnings and record.

    `inflation` is marks by marks, or None if sites are independent. It holds the factors by which correlation between
    neighbouring sites multiplied the variances of edges and, on its diagonal, of intercepts.
    """
    chains, terms, fdr = posterior.chains, posterior.chains[0].terms, job.settings.fdr
    failures = list(posterior.failures)
    warnings = list(posterior.warnings)
    exact = chains[0].field.exact
    edges = tables.term_table(names, posterior, terms.pairs, fdr)
    result_tables = {"edges": edges, "summary": posterior.summary.filter(~pl.col("parameter").str.starts_with("beta["))}
    record = {
        **posterior.record,
        "n_sites": chains[0].start.observed.n_sites,
        "constant": "exact" if exact else "monte-carlo",
        "expected_fdr": edges.filter("selected").select((1 - pl.col("probability")).mean()).item(),
        "largest_variance_inflation": 1.0 if inflation is None else float(np.triu(inflation, 1).max()),
    }
    factors = np.ones(len(names)) if inflation is None else inflation.diagonal()
    sds = np.array([posterior.draws[f"intercept:{name}"].std() for name in names]) / np.sqrt(factors)
    uninformative = [name for name, sd in zip(names, sds, strict=True) if sd > _UNINFORMATIVE_SD]
    if uninformative and not chains[0].start.observed.binary:
        warnings.append(
            f"The counts of {examples(uninformative)} hardly tell enriched sites "
            "from the rest, so little is known of their edges, and their intercepts and means are unreliable. "
            "Use wider bins, or leave them out with --exclude."
        )
    if terms.size > terms.pairs.stop:
        result_tables["triples"] = tables.term_table(names, posterior, terms.triples, fdr)
    if len(names) > 2:
        result_tables["predictive"] = tables.predictive_table(names, chains, inflation)
        n_misfits = int((result_tables["predictive"]["p_adjusted"] < 0.01).sum())
        if n_misfits and not job.settings.triples:
            warnings.append(
                f"Pairs do not explain how often {n_misfits} sets of three marks occur together: see the predictive "
                "table. --triples adds three-way terms."
            )
    if job.settings.graph_prior != "uniform":
        result_tables |= tables.block_tables(names, chains)
    if not exact:
        record["expansion_error"], failed, expansion_warnings = _check_expansion(chains, job, number)
        failures, warnings = failures + failed, warnings + expansion_warnings
    return Result(result_tables, posterior.draws, failures=tuple(failures), warnings=tuple(warnings), record=record)


def _methods(marks: Marks, job: _NetworkJob, exact: bool, compared: bool, widened: bool) -> Methods:
    """Write the methods paragraph.

    `exact` says that Z was summed, `compared` that there were two conditions, and `widened` that the posterior allowed
    for correlated sites.
    """
    settings = job.settings
    priors = {
        "uniform": "a beta-Bernoulli prior" + ", with its own rate for known edges" * bool(job.known.any()),
        "blocks": f"a stochastic block model prior with {settings.blocks} blocks",
        "mixed-blocks": f"a mixed-membership block model prior with {settings.blocks} blocks",
    }
    sentences = [
        f"The presence of {len(marks.names)} marks at {marks.n_sites:,} sites was modelled by an autologistic Markov "
        f"random field ({settings.form}) on an unknown graph with {priors[settings.graph_prior]}.",
        "Triangles could carry three-way terms." * settings.triples,
        "Presence was called first, from a mixture of two negative binomials for each mark." * settings.binarise,
        "Presence was latent, with a negative binomial count in each state."
        * (not (marks.binary or settings.binarise)),
        "The normalising constant was summed over all states."
        if exact
        else "The log normalising constant was approximated to second order from Monte Carlo draws.",
        "Since neighbouring sites were correlated, each edge's likelihood was tempered by its variance inflation, "
        "estimated by batch means." * widened,
        f"Edges were selected at a Bayesian false discovery rate of {settings.fdr:g}.",
        "A second condition was fitted independently, and the edges' strengths compared." * compared,
    ]
    return Methods(" ".join(filter(None, sentences)), ("mitra2013",))


def plan_histone_net(
    marks: Marks,
    settings: NetworkSettings | None = None,
    sampling: Sampling = Sampling(),
    *,
    versus: Marks | None = None,
    known_edges: Edges = (),
    threads: int = 1,
    checkpoint: Checkpoint | None = None,
) -> Stages[Result]:
    """Infer which histone marks are conditionally dependent, by the graphical model of Mitra et al. (2013).

    `versus` is a second condition, or set of regions, which is fitted separately and compared edge by edge.
    `known_edges` lists pairs of marks that get a prior inclusion rate of their own.

    Each condition's pilot fit is run at once. The chains are left to run, and shards may divide them.
    """
    settings = settings or NetworkSettings()
    conditions, known, dropped = _prepare(marks, versus, known_edges, settings)
    job = _NetworkJob(settings, sampling, known, threads, checkpoint or Checkpoint())
    job.checkpoint.begin(
        lambda: {
            "data": fingerprint(part for c in conditions for part in (c.names, c.values, c.widths, c.control)),
            "settings": fingerprint([chosen_fields(settings), chosen_fields(sampling), known, marks.binary]),
        }
    )
    chains = joined([_plan_condition(condition, job, number) for number, condition in enumerate(conditions)])
    return chains.then(lambda posteriors: _summarise(marks, conditions, posteriors, dropped, job))


histone_net = run_whole(plan_histone_net)


def _summarise(
    marks: Marks,
    conditions: Sequence[Marks],
    posteriors: Sequence[Posterior[NetworkChain]],
    dropped: pl.DataFrame,
    job: _NetworkJob,
) -> Result:
    """Tabulate each condition's posterior, and the differences between the two if there are two."""
    names, settings = conditions[0].names, job.settings
    fits = [_allow_for_neighbours(conditions[number], fit, job, number) for number, fit in enumerate(posteriors)]
    result, *others = (_describe(names, *fit, job, number) for number, fit in enumerate(fits))
    for other in others:
        first, second = (tables.term_draws(names, fit, fit.chains[0].terms.pairs) for fit, _ in fits)
        differences = {"differences": tables.difference_table(names, first, second, settings.fdr)}
        result = replace(
            result,
            tables={
                **result.tables,
                **differences,
                **{f"versus_{name}": table for name, table in other.tables.items()},
            },
            failures=(*result.failures, *(f"with --versus, {text}" for text in other.failures)),
            warnings=(*result.warnings, *(f"With --versus: {text}" for text in other.warnings)),
            record={**result.record, "versus": other.record},
        )
    record = {**result.record, "marks": names, "fdr": settings.fdr}
    exact = all(fit.chains[0].field.exact for fit in posteriors)
    widened = any(inflation is not None for _, inflation in fits)
    methods = _methods(marks, job, exact, bool(others), widened)
    return replace(result, dropped=dropped, methods=methods, record=record)


def check_network(marks: Marks, settings: NetworkSettings, versus: Marks | None, known_edges: Edges) -> Result:
    """Report the data's sizes and totals and the model's form, and stop where a fit would."""
    conditions, known, dropped = _prepare(marks, versus, known_edges, settings)
    m = len(marks.names)
    findings: list[Finding] = [
        ("model", "marks", m),
        ("model", "pairs", comb(m, 2)),
        ("model", "known edges", known.sum()),
        ("model", "constant", "exact" if settings.is_exact(m) else "monte-carlo (approximate)"),
    ]
    for topic, condition in zip(("data", "versus"), conditions, strict=False):
        findings += [(topic, "sites", condition.n_sites), (topic, "missing", (condition.values == MISSING).sum())]
        if condition.binary:
            findings.append((topic, "distinct patterns", np.unique(pack(condition.values == 1)).size))
        what = "sites with" if condition.binary else "reads of"
        totals = condition.values.clip(0).sum(axis=1)
        findings += [(topic, f"{what} {name}", total) for name, total in zip(condition.names, totals, strict=True)]
    return findings_result(findings, dropped)
