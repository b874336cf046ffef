"""The coalescent as an ABC problem: its observed summaries, mutation model and default priors.

Approximate Bayesian computation (ABC) compares simulated summaries with observed ones. theta is the population-scaled
mutation rate of a locus. `Loci.table` has a row for each locus, with its number of sequences (`samples`), and perhaps
its `length`, the `share` of that which was observed, its folded site frequency spectrum (`sfs_1` ...) and the
`SUMMARIES`: segregating sites, haplotypes, diversity (mean pairwise differences) and Tajima's D.
`tajima_constants(n)[0]` is Watterson's 1 + 1/2 + ... + 1 / (n - 1).
"""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.data.loci import SUMMARIES, Loci, tajima_constants
from bayesgen_cli.data.result import Methods
from bayesgen_cli.models.abc.coalescent import Coalescent, MutationModel, spectrum_class
from bayesgen_cli.models.abc.priors import Prior
from bayesgen_cli.models.abc.problem import Model, Problem
from bayesgen_cli.models.abc.settings import CoalescentSettings

# These limits bound the time and memory of one simulation.
MAX_SAMPLES = 20_000
MAX_LOCI = 10_000
MAX_LOCUS_LENGTH = 10_000_000
MAX_THETA = 20_000
PRIORS: dict[str, dict[str, str]] = {
    "constant": {},
    "growth": {"growth": "log_uniform(0.1, 100)"},
    "bottleneck": {
        "bottleneck_time": "uniform(0, 0.5)",
        "bottleneck_length": "uniform(0, 0.5)",
        "bottleneck_size": "log_uniform(0.01, 1)",
    },
}
"""The default priors of each demography's parameters. Times are in coalescent units."""
_SATURATED = 0.5
"""Above this diversity per site, repeated mutations hide most of the information on theta."""


def mutation_model_for(loci: Loci, settings: CoalescentSettings) -> MutationModel:
    """Choose the mutation model. Base frequencies and kappa that are not given are moment estimates."""
    model, has_length = settings.mutation, "length" in loci.table.columns
    if model == "auto":
        model = "hky" if has_length else "infinite"
    if model == "infinite":
        if settings.kappa is not None or settings.base_frequencies or settings.gamma_shape:
            raise SettingError("--kappa, --base-frequencies and --gamma-shape need a length, and finite sites.")
        return MutationModel()
    if not has_length:
        raise SettingError(f"--mutation {model} needs each locus's length. Give a `length` column, or --regions.")
    pi = np.array(settings.base_frequencies or np.add(loci.bases or [0] * 4, 1.0))
    a, c, g, t = pi = pi / pi.sum()
    # `changes` counts transitions and transversions. One more of each keeps a ratio of small counts finite.
    odds = (loci.changes[0] + 1) / (loci.changes[1] + 1) * (a + g) * (c + t)
    # Solve for kappa: transitions over transversions are expected to be T / ((a + g)(c + t)), where T is kappa (a g + c
    # t) under HKY, and a g + c t + kappa (a g / (a + g) + c t / (c + t)) under F84.
    kappa = odds / (a * g + c * t) if model == "hky" else (odds - a * g - c * t) / (a * g / (a + g) + c * t / (c + t))
    kappa = max(round(float(kappa), 3), 0.0) if settings.kappa is None else settings.kappa
    return MutationModel(model, kappa, tuple(pi.round(6).tolist()), settings.gamma_shape)


def simulator_for(table: pl.DataFrame, substitution: MutationModel) -> Coalescent:
    """Make a simulator of the loci in `table`, whose column `share` is the fraction of each that was observed."""
    samples = table["samples"].to_numpy().astype(np.int64)
    lengths, observed_fractions = (
        table[name].to_numpy() if name in table else np.ones(len(table)) for name in ("length", "share")
    )
    too_long = substitution.model != "infinite" and lengths.max() > MAX_LOCUS_LENGTH
    if samples.max() > MAX_SAMPLES or len(table) > MAX_LOCI or too_long:
        raise InputError(
            f"The limits are {MAX_SAMPLES:,} sequences, {MAX_LOCI:,} loci and {MAX_LOCUS_LENGTH:,} finite sites a "
            "locus. Give part of the data."
        )
    observed_lengths = np.maximum(np.rint(lengths * observed_fractions), 1).astype(np.int64)
    return Coalescent(samples, observed_lengths, lengths * observed_fractions / lengths.mean(), substitution)


def _observe(table: pl.DataFrame, matched: Sequence[str]) -> tuple[dict[str, float], list[str]]:
    """Give every summary that the table allows, and the spectrum's default classes (1, 2, 3-4, 5-8 ...).

    A summary is the mean over loci, or their SD if its name ends in `_sd`. `sfs_3_4` counts the sites with a minor
    allele count of 3 to 4, and needs all of those columns.
    """
    max_minor_count = int(table["samples"].to_numpy().max()) // 2
    names = ["sfs_1", "sfs_2", *(f"sfs_{2**k + 1}_{2 ** (k + 1)}" for k in range(1, 15) if 2**k < max_minor_count)]
    observed = {}
    counts = {int(name[4:]): table[name].to_numpy() for name in table.columns if name.startswith("sfs_")}
    sd_names = [f"{name}_sd" for name in SUMMARIES] * (len(table) > 1)
    for name in dict.fromkeys([*SUMMARIES, *names, *sd_names, *matched]):
        span, base_name = spectrum_class(name), name.removesuffix("_sd")
        if (
            span
            and span[0] <= min(span[1], max_minor_count)
            and all(k in counts for k in range(span[0], min(span[1], max_minor_count) + 1))
        ):
            values = np.sum([column for k, column in counts.items() if span[0] <= k <= span[1]], axis=0)
        elif base_name in SUMMARIES and base_name in table:
            values = table[base_name].to_numpy()
        else:
            continue
        observed[name] = float(values.mean() if base_name == name else values.std())
    return observed, [name for name in names if name in observed]


def _check_data(loci: Loci, finite: bool, matched: Sequence[str]) -> None:
    """Stop if a locus is impossible under the mutation model, saturated, or too large to simulate."""
    for number, row in enumerate(loci.table.iter_rows(named=True), 1):
        where = loci.source + f", locus {number}" * (len(loci.table) > 1)
        sites, haplotypes = row.get("segregating_sites"), row.get("haplotypes", 1)
        length = row.get("length", np.inf) * row.get("share", 1)
        if haplotypes > row["samples"] or (sites or 0) > length + 0.5:
            raise InputError(f"{where}: there are more haplotypes than samples, or more sites than the length.")
        if (sites or 0) > MAX_THETA / 2 * tajima_constants(int(row["samples"]))[0]:
            raise InputError(
                f"{where}: {sites:,.0f} segregating sites are too many for one locus with no recombination. "
                "Give short loci, as with --regions."
            )
        if row.get("diversity", 0) > _SATURATED * length:
            raise InputError(
                f"{where}: the sequences are saturated: pairs differ at {row['diversity'] / length:.0%} of sites, "
                "which no longer measures theta. Check that they are aligned and of one population."
            )
        if not finite and "haplotypes" in matched and sites is not None and haplotypes > sites + 1:
            raise InputError(
                f"{where}: {haplotypes:.0f} haplotypes from {sites:.0f} segregating sites are impossible with infinite "
                "sites and no recombination. Give --mutation hky and a length, or leave haplotypes out of --summaries."
            )


def _default_theta(table: pl.DataFrame, simulator: Coalescent, constant: bool) -> str:
    """Give a uniform prior up to 10 times Watterson's estimate, or 20 times if the population size changes.

    The estimate is the segregating sites over the sum of each locus's harmonic number times its relative length, or
    else the diversity per relative length. A small count is added, so that identical sequences still give a prior.
    """
    harmonic = np.array([tajima_constants(int(n))[0] for n in simulator.samples])
    if "segregating_sites" in table:
        estimate = (table["segregating_sites"].to_numpy().sum() + 2) / (harmonic @ simulator.shares)
    elif "diversity" in table:
        estimate = (table["diversity"].to_numpy().sum() + 1) / simulator.shares.sum()
    else:
        raise SettingError("With no segregating_sites or diversity, give a prior, as in --prior 'theta=uniform(0,50)'.")
    upper = min(estimate * (10 if constant else 20), MAX_THETA)
    return f"uniform(0, {float(f'{upper:.2g}'):g})"


def coalescent_problem(
    loci: Loci,
    settings: CoalescentSettings | None = None,
    priors: Mapping[str, str] | None = None,
    summaries: Sequence[str] = (),
) -> Problem:
    """Set up inference of theta, and of any demography, from these loci.

    `theta` is the scaled mutation rate of a whole locus of the mean length. `priors` replaces default priors by name.
    `summaries` chooses those to match, where `spectrum` stands for all classes of the folded spectrum.
    """
    settings = settings or CoalescentSettings()
    priors = dict(priors or {})
    table = loci.table
    demographies = tuple(dict.fromkeys(settings.demography))
    substitution = mutation_model_for(loci, settings)
    constant = demographies == ("constant",)
    finite = substitution.model != "infinite"
    simulator = simulator_for(table, substitution)
    observed, classes = _observe(table, summaries)
    matched = [name for given in summaries for name in (classes or [given] if given == "spectrum" else [given])]
    default_summaries = [*SUMMARIES[:3]] if constant else [*SUMMARIES, "sfs_1"]
    if loci.recombining:
        default_summaries.remove("haplotypes")
    matched = matched or [name for name in default_summaries if name in observed] or list(observed)
    if not observed:
        raise InputError(f"{loci.source}: there is no summary to match. Give one of {', '.join(SUMMARIES)}.")
    _check_data(loci, finite, matched)
    parameter_names = ["theta", *(name for demography in demographies for name in PRIORS[demography])]
    if unknown := [name for name in priors if name not in parameter_names]:
        raise SettingError(
            f"--prior: {examples(unknown)} is not one of {', '.join(parameter_names)}. Check --demography."
        )
    # These default priors have an arbitrary upper limit, so a posterior that reaches it is a failure.
    capped = {"theta", "growth"} - set(priors)
    priors["theta"] = priors.get("theta") or _default_theta(table, simulator, constant)
    models = []
    for demography in demographies:
        texts = {name: priors.get(name, text) for name, text in ({"theta": ""} | PRIORS[demography]).items()}
        prior = Prior(texts, capped=capped)
        values = prior.transform(np.random.default_rng(0).standard_normal((1000, len(prior.drawn))))
        if values.min() < 0 or values[:, 0].max() > MAX_THETA:
            raise SettingError(f"--prior: no parameter may be negative, nor theta over {MAX_THETA:,}. Narrow it.")
        models.append(Model(prior, simulator_for(table, substitution), demography))
    warnings = list(loci.warnings)
    if observed.get("segregating_sites") == 0:
        warnings.append("The sequences are identical, so the data give theta only an upper bound.")
    sites = f"finite sites ({substitution.model.upper()}, kappa {substitution.kappa:g})" if finite else "infinite sites"
    text = f"Data were simulated from the coalescent without recombination, with {sites}."
    record = {"n_samples": int(simulator.samples.max()), "n_loci": len(table), "mutation": vars(substitution)}
    # A small sample is quick to simulate, so it gets a larger default budget.
    effort = 5 if simulator.samples.sum() <= 200 else 1
    return Problem(models, observed, tuple(matched), effort, loci.dropped, tuple(warnings), Methods(text), record)
