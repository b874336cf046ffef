"""`simulate growth` and `profiles`: the tables of epidemiological cohorts."""

from bayesgen.analyses.simulate.options import TableSimulationOptions
from bayesgen.analysis import Work, analysis
from bayesgen.options import Plain, choice, integer, number
from bayesgen.run import Run


class GrowthSimulationOptions(TableSimulationOptions):
    children: Plain[int] = integer("Number of children in all.", 8000)
    cohorts: Plain[int] = integer("Number of cohorts, which differ in BMI and allele frequency.", 8)
    visits: Plain[int] = integer("Visits planned from 2 weeks to 13 years. About 85% take place.", 14)
    frequency: Plain[float] = number("The frequency of the counted allele.", 0.4)
    shift: Plain[float] = number("Percent by which an allele advances developmental age.", 2.37)
    interaction: Plain[float] = number("What an allele adds to log BMI with each year.", 0.0018)
    at_birth: Plain[float] = number("What an allele adds to log BMI at birth.", -0.008)


@analysis(
    "simulate growth", GrowthSimulationOptions, "bayesgen simulate growth --children 20000 --shift 2.37 --out cohorts"
)
def simulate_growth(options: GrowthSimulationOptions, run: Run) -> Work:
    """Children's BMI at repeated visits, with an allele that shifts their development, for `bayesgen growth`."""
    from bayesgen_cli.models.growth import simulate

    cohorts = options.settings(simulate.GrowthCohorts)
    run.check_out(simulate.TABLES)
    return simulate.simulate_growth(cohorts, options.seed)


class ProfileSimulationOptions(TableSimulationOptions):
    subjects: Plain[int] = integer("Number of subjects.", 1000)
    clusters: Plain[int] = integer("Number of clusters, whose effects run from -1.5 to 1.5.", 4)
    covariates: Plain[int] = integer("Number of covariates.", 15)
    irrelevant: Plain[int] = integer(
        "How many of the covariates, the last ones, have the same distribution in all clusters.", 0
    )
    levels: Plain[int] = integer("Levels of each covariate.", 3)
    separation: Plain[float] = number(
        "The probability that an answer is its cluster's typical one, and not random.", 0.75
    )
    trait_type: Plain[str] = choice("The type of the outcome.", ["binary", "quantitative", "count"], "binary")
    missing_rate: Plain[float] = number("Fraction of answers that are missing, at random.", 0.02)


@analysis(
    "simulate profiles",
    ProfileSimulationOptions,
    "bayesgen simulate profiles --subjects 5000 --irrelevant 5 --out survey",
)
def simulate_profiles(options: ProfileSimulationOptions, run: Run) -> Work:
    """Survey answers in known clusters, with an age and an outcome, for `bayesgen profile`."""
    from bayesgen_cli.models.profile import simulate

    planted = options.settings(simulate.Planted)
    run.check_out(simulate.TABLES)
    return simulate.simulate_profiles(planted, options.seed)
