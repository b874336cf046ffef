"""`growth by-age`, `lms`, `shift` and `mixed`."""

from bayesgen.analyses.growth.visits import AdjustedVisitOptions, VisitOptions, load_visits
from bayesgen.analysis import Work, analysis
from bayesgen.inputs.common import SeedOptions, ShardOption, shard_option
from bayesgen.options import DefaultNumbers, File, Numbers, Plain, choice, file, integer, listed, number, numbers
from bayesgen.run import Run
from bayesgen_cli.models.growth.settings import BANDS, POOLING, BandSettings, LmsSettings, MixedSettings

_BY_AGE_EXAMPLES = """
    bayesgen growth by-age --data visits.tsv --out bands
    bayesgen growth by-age --data visits.tsv --geno children --variant rs9939609 --bands 0,2.5,5.5,13
"""
_LMS_EXAMPLES = """
    bayesgen growth lms --data visits.tsv --out centiles
    bayesgen growth lms --data visits.tsv --reference who_bmi.tsv > scores.tsv
"""
_SHIFT_EXAMPLES = """
    bayesgen growth shift --data visits.tsv
    bayesgen growth shift --data visits.tsv --geno children --variant rs9939609 --covar-names pc1,pc2 --out fto
"""
_MIXED_EXAMPLES = """
    bayesgen growth mixed --data visits.tsv --out landmarks
    bayesgen growth mixed --data visits.tsv --measure bmi_z --window 0,18 --degree 1 --out lines
"""


class BandOptions(AdjustedVisitOptions):
    bands: Numbers = numbers("The edges of the age bands, in years.", "AGE,...", shown_default=listed(BANDS))
    pooling: Plain[str] = choice(
        "How cohorts are pooled: fixed effects, or random effects by REML or DerSimonian-Laird.",
        POOLING,
        BandSettings.pooling,
    )


@analysis("growth by-age", BandOptions, _BY_AGE_EXAMPLES, checks=True, quick=True)
def growth_by_age(options: BandOptions, run: Run) -> Work:
    """The per-allele effect in each age band and cohort, meta-analysed."""
    from bayesgen_cli.models.growth.by_age import by_age, check_by_age

    settings = options.settings(BandSettings)
    visits = load_visits(options, run, ("bands", "cohorts", "summary"))
    return (check_by_age if run.checking else by_age)(visits, settings)


class LmsOptions(SeedOptions, VisitOptions):
    reference: File = file("A table of sex, age, L, M and S. Gives z-scores, and fits nothing.")
    centiles: DefaultNumbers = numbers("The centiles to report, in percent.", "P,...", LmsSettings.centiles)
    ages: Numbers = numbers(
        "The ages at which to report the curves.", "AGE,...", shown_default="steps of 0.05, then 0.25"
    )
    edf: Numbers = numbers(
        "The effective degrees of freedom of the L, M and S curves.", "L,M,S", shown_default="estimated"
    )
    age_power: Plain[float] = number(
        "The splines are in age to this power.", LmsSettings.age_power, shown_default="1/3"
    )
    bootstraps: Plain[int] = integer(
        "Bootstrap resamples of the children, which give every centile a standard error.", LmsSettings.bootstraps
    )
    shard: ShardOption = shard_option("bootstraps")


@analysis("growth lms", LmsOptions, _LMS_EXAMPLES, checks=True)
def growth_lms(options: LmsOptions, run: Run) -> Work:
    """Centile curves by sex and genotype, and z-scores from them or from a reference."""
    from bayesgen_cli.io.growth.reference import read_reference
    from bayesgen_cli.models.growth.lms import check_lms, plan_lms, reference_scores

    settings = options.settings(LmsSettings)
    options.refuse(options.reference, "is for a fit, and --reference has none", "edf", "age_power", "bootstraps")
    options.refuse(not settings.bootstraps, "splits --bootstraps, and there are none", "shard")
    run.add_inputs([options.reference])
    visits = load_visits(options, run, ("curves", "zscores", "summary"), scale="log")
    published = read_reference(options.reference) if options.reference else None
    if run.checking:
        return check_lms(visits, settings, published)
    if published:
        return reference_scores(visits, published, settings)
    return plan_lms(visits, settings, options.seed, run.threads)


@analysis("growth shift", AdjustedVisitOptions, _SHIFT_EXAMPLES, checks=True, quick=True)
def growth_shift(options: AdjustedVisitOptions, run: Run) -> Work:
    """The per-allele shift in developmental age, in percent, with the age by genotype interaction."""
    from bayesgen_cli.models.growth.shift import check_shift, shift

    visits = load_visits(options, run, ("summary", "age_effects", "curves"))
    return (check_shift if run.checking else shift)(visits)


class MixedOptions(AdjustedVisitOptions):
    peak_window: DefaultNumbers = numbers(
        "The ages of the curve that is fitted for the adiposity peak.", "FROM,TO", MixedSettings.peak_window
    )
    rebound_window: DefaultNumbers = numbers(
        "The ages of the curve that is fitted for the adiposity rebound.", "FROM,TO", MixedSettings.rebound_window
    )
    window: Numbers = numbers("Fit one curve over these ages, in place of those two.", "FROM,TO")
    degree: Plain[int | None] = integer(
        "The degree of the polynomial in age, 1 to 4.", shown_default="4, or 3 with --window"
    )
    centre: Plain[float | None] = number(
        "The age at which the polynomial of --window is centred.", shown_default="the middle"
    )


@analysis("growth mixed", MixedOptions, _MIXED_EXAMPLES, checks=True, quick=True)
def growth_mixed(options: MixedOptions, run: Run) -> Work:
    """Mixed-effects curves, each child's adiposity peak and rebound, and their association with genotype."""
    from bayesgen_cli.models.growth.mixed import check_mixed, mixed

    settings = options.settings(MixedSettings)
    options.refuse(settings.window, "is replaced by --window", "peak_window", "rebound_window")
    visits = load_visits(options, run, ("landmarks", "summary", "curves"))
    return (check_mixed if run.checking else mixed)(visits, settings)
