"""The run record, messages and methods paragraph that every ABC fit ends with.

In approximate Bayesian computation (ABC), a draw is accepted if its simulated summaries are within a tolerance of the
observed ones. The `Criterion` holds that tolerance, and the summaries' `names`, `observed` values and `weights`, which
are 1 over their scales. `used` lists the summaries that are matched. `findings` holds the tables, messages and record
that the fit has made so far, and a prior's `drawn` lists the parameters that have a distribution.
"""

import polars as pl

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.models.abc.distance import Criterion
from bayesgen_cli.models.abc.engine import FailedSimulations
from bayesgen_cli.models.abc.likelihood import MAX_PARAMETERS
from bayesgen_cli.models.abc.posterior import FitReport, Priors
from bayesgen_cli.models.abc.problem import Problem
from bayesgen_cli.models.abc.settings import AbcSettings

TABLES = (
    "summary",
    "draws",
    "observed",
    "rounds",
    "chains",
    "likelihood",
    "predictive",
    "coverage",
    "ranks",
    "confusion",
)
_SAMPLERS = {"rejection": "rejection", "mcmc": "MCMC without likelihoods", "smc": "sequential Monte Carlo"}


def check_method(settings: AbcSettings, priors: Priors) -> None:
    """Stop if the method cannot be used with this number of models or parameters."""
    if len(priors) > 1 and settings.method in ("mcmc", "ml"):
        raise SettingError(f"--method {settings.method} fits one model. Compare models by rejection or smc.")
    sizes = [len(prior.drawn) for prior in priors.values()]
    if sizes == [0]:
        raise SettingError("Every parameter is fixed. Give one a --prior, as in theta=uniform(0,10).")
    if settings.method == "ml" and sizes[0] > MAX_PARAMETERS:
        raise SettingError(f"--method ml takes at most {MAX_PARAMETERS} parameters. Fix some, or use smc.")


def note_failures(failures: FailedSimulations, simulations: int, settings: AbcSettings, findings: FitReport) -> None:
    """Record failed simulations, as a failure of the fit unless `allow_failures` makes that a warning."""
    findings.record["failed_simulations"] = failures.count
    if failures.count:
        text = f"{failures.count:,} of {simulations:,} simulations failed, and count as rejected. {failures.first()}"
        if settings.allow_failures:
            findings.warnings.append(text)
        else:
            findings.failures.append(f"{text} Correct that, or give --allow-failures if the data rule them out.")


def conclude(problem: Problem, criterion: Criterion, settings: AbcSettings, findings: FitReport) -> Result:
    """Assemble the `Result`, adding the observed summaries, the run record and the methods paragraph."""
    scales = {criterion.names[k]: float(1 / criterion.weights[k]) for k in criterion.used}
    observed = {
        "summary": criterion.names,
        "value": criterion.observed,
        "scale": [scales.get(name) for name in criterion.names],
    }
    findings.tables["observed"] = pl.DataFrame(observed)
    record = {"tolerance": criterion.tolerance, "scaling": settings.scaling, "scales": scales, "adjusted": False}
    record |= {
        "priors": {model.name: model.prior.texts for model in problem.models},
        **problem.record,
        **findings.record,
    }
    sampler = str(record["sampler"])
    where = "under the prior" if sampler == "rejection" or settings.tolerance is not None else "near the data"
    units = "unscaled" if settings.scaling == "none" else f"scaled by their {settings.scaling.upper()} {where}"
    text = (
        f"{_SAMPLERS[sampler]} kept {record['accepted']:,} draws from {record['simulations']:,} simulations, at a "
        f"tolerance of {criterion.tolerance:.4g} ({settings.distance} distance on {', '.join(list(scales)[:12])}, "
        f"{units})."
    )
    used = set(findings.record.get("adjustment", {}).values())
    adjustments = " and ".join(method for method in ("regression", "reweighting") if method in used)
    log.info(text[0].upper() + text[1:] + f" They were adjusted by {adjustments}." * bool(adjustments))
    methods = problem.methods + Methods(f"In approximate Bayesian computation, {text}", ("marjoram2003",))
    methods += Methods("", ("beaumont2009",) * (sampler == "smc"))
    if "regression" in used:
        methods += Methods("The draws were adjusted by regression on the summaries.", ("beaumont2002", "blum2010"))
    if "reweighting" in used:
        methods += Methods(
            "The draws were reweighted to the observed summaries by a conditional logistic regression, which predicted "
            "the parameters of held-out simulations better than a regression adjustment did."
        )
    if settings.method == "ml":
        methods += Methods("The likelihood was estimated as the draws' density over the prior's, and maximised.")
    tables = {name: findings.tables[name] for name in TABLES if name in findings.tables}
    warnings = (*problem.warnings, *findings.warnings)
    return Result(tables, findings.draws, problem.dropped, methods, tuple(findings.failures), warnings, record)
