"""The tables of a fit.

`fit.estimates` has a row for each main quantity, then for each branch's length, and then for the rate of each *type* of
change, which is an old base, a new base and a set of contexts. The *null* model has independent sites. `gain` is the
fit's log-likelihood less the null's, and `error` is its Monte Carlo standard error.
"""

import math

import numpy as np
import polars as pl

from bayesgen_cli.data.alignment import BASES
from bayesgen_cli.data.p_values import Z_95, p_of
from bayesgen_cli.data.result import SUMMARY_SCHEMA
from bayesgen_cli.models.substitution.fits import SubstitutionFit
from bayesgen_cli.models.substitution.problem import SubstitutionProblem
from bayesgen_cli.models.substitution.quantities import main_names
from bayesgen_kernels.arrays import Floats

_ESTIMATE_COLUMNS = ("estimate", "sd", "lower", "upper")


def summary_table(problem: SubstitutionProblem, fit: SubstitutionFit, gain: float, error: float) -> pl.DataFrame:
    """Tabulate the main estimates and the log-likelihoods.

    Fixed values have no SD. The SD of the log-likelihood, which is `gain` above the null's, is its Monte Carlo `error`.
    """
    rates, null = problem.model.rates, problem.null.log_likelihood
    fixed = {"cpg_ratio": 1.0} if problem.settings.independent else {}
    if not rates.weights:
        fixed |= {f"freq_{base.lower()}": value for base, value in zip(BASES, rates.frequencies, strict=True)}
    value = null + gain
    rows = [
        *((name, fixed_value, *[None] * 5) for name, fixed_value in fixed.items()),
        ("log_likelihood", value, error, value - Z_95 * error, value + Z_95 * error, None, None),
        ("log_likelihood_independent", null, *[None] * 5),
    ]
    estimated = fit.estimates.head(len(main_names(problem.model)))
    return pl.concat([estimated, pl.DataFrame(rows, SUMMARY_SCHEMA, orient="row")])


def history_tables(
    problem: SubstitutionProblem, fit: SubstitutionFit, jumps: Floats, times: Floats
) -> dict[str, pl.DataFrame]:
    """Make the tables `branches`, `rates` and `counts`, from the expected substitutions and triplet times.

    `jumps` is branches by types. `times` is branches by triplets (a base with its neighbours), and holds the mean
    number of sites in each. `rates.eligible` says which triplets can make each type of change.
    """
    tree, rates = problem.study.tree, problem.model.rates
    names, bases = pl.Series(tree.names), pl.Series(list(BASES))
    estimates = fit.estimates.select(_ESTIMATE_COLUMNS).slice(len(main_names(problem.model)))
    branches = pl.DataFrame({"branch": names[:-1], "parent": names.gather(tree.parents[:-1])})
    branches = branches.hstack(estimates.head(len(jumps)).rename({"estimate": "length"}))
    changes = pl.DataFrame(
        {"from": bases.gather(rates.old), "to": bases.gather(rates.new), "context": rates.context_labels}
    )
    counts = branches.select("branch").join(changes, how="cross", maintain_order="left_right")
    return {
        "branches": branches.with_columns(substitutions=jumps.sum(axis=1), sites=times.sum(axis=1).round().astype(int)),
        "rates": changes.hstack(estimates.tail(changes.height).rename({"estimate": "rate"})),
        "counts": counts.with_columns(substitutions=jumps.ravel(), sites=(times @ rates.eligible).ravel()),
    }


def neg_log10_tail(statistic: float, df: int) -> float:
    """Give -log10 of a chi-square's upper tail. It is a finite sum, which stays exact on the log scale.

    With h = statistic / 2, the tail is the sum of h^k exp(-h) / Gamma(k + 1) over k = df/2 - 1, df/2 - 2, ... down to 0
    or 1/2, plus erfc(sqrt(h)) if df is odd. For large h, erfc would underflow, and its asymptotic series is used.
    """
    half = max(statistic, 1e-300) / 2
    powers = np.arange(df // 2) + df % 2 / 2
    terms = [power * math.log(half) - half - math.lgamma(power + 1) for power in powers]
    if df % 2 and half < 500:
        terms.append(math.log(math.erfc(math.sqrt(half))))
    elif df % 2:
        terms.append(-half - math.log(math.pi * half) / 2 + math.log1p(-0.5 / half))
    return abs(float(np.logaddexp.reduce(terms))) / math.log(10)


def tests_table(
    problem: SubstitutionProblem, theta: Floats, covariance: Floats, gain: float, error: float
) -> pl.DataFrame:
    """Test the context ratios by a Wald test, and independent sites by a likelihood-ratio test.

    `theta` holds the log parameters, and `covariance` is theirs. The Wald test's null is that every log ratio is 0.
    """
    model = problem.model
    logs = theta[model.ratios]
    log_covariance = covariance[model.ratios, model.ratios]
    # The null model takes its frequencies from the data, and those count as parameters.
    n_frequencies = 1 if problem.settings.strands == "symmetric" else 3
    if problem.settings.model == "jc":
        n_frequencies = 0
    rows = [
        ("no_context_effect", "wald", float(logs @ np.linalg.solve(log_covariance, logs)), None, logs.size),
        (
            "independent_sites",
            "likelihood_ratio",
            2 * gain,
            2 * error,
            model.size - problem.null.theta.size - n_frequencies,
        ),
    ]
    table = pl.DataFrame(rows, ["null", "test", "statistic", "mc_error", "df"], orient="row")
    tails = pl.Series("neg_log10_p", [neg_log10_tail(row[2], row[4]) for row in rows])
    return table.with_columns(p_of(tails), tails)
