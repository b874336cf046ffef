"""`simulate sumstats` and `studies`: summary statistics, with LD or without."""

from pathlib import Path

from bayesgen.analyses.simulate.options import TableSimulationOptions
from bayesgen.analysis import Work, analysis
from bayesgen.inputs.ld import RequiredLdOptions, load_ld
from bayesgen.options import Plain, integer, number
from bayesgen.run import Run


class SumstatsSimulationOptions(RequiredLdOptions, TableSimulationOptions):
    n: Plain[int] = integer("Each study's sample size.", 50_000)
    h2: Plain[float] = number("Each trait's heritability.", 0.3)
    polygenicity: Plain[float] = number("Fraction of variants that are causal.", 0.1)
    s: Plain[float] = number("An effect's variance is proportional to (2f(1-f))^S.", -1.0)
    traits: Plain[int] = integer("Number of traits, written to PREFIX.trait1.tsv and so on.", 1)
    rg: Plain[float] = number("Genetic correlation of each pair of traits.", 0.5)
    overlap: Plain[float] = number("Correlation of two studies' errors, from shared samples.", 0.0)


@analysis(
    "simulate sumstats",
    SumstatsSimulationOptions,
    "bayesgen simulate sumstats --ld ld.h5 --traits 2 --rg 0.5 --out gwas",
)
def simulate_sumstats(options: SumstatsSimulationOptions, run: Run) -> Work:
    """Summary statistics for the variants of an LD store."""
    from bayesgen_cli.models.simulate import sumstats

    studies = options.settings(sumstats.Studies)
    panel = load_ld(options, run)
    run.check_out(studies.tables)
    return sumstats.simulate_sumstats(panel, studies, options.seed, run.threads)


class StudiesOptions(TableSimulationOptions):
    studies: Plain[int] = integer("Number of studies, written to PREFIX.study1.tsv and so on.", 4)
    variants: Plain[int] = integer("Number of unlinked variants, 1% of them with an effect.", 10_000)
    n: Plain[int] = integer("The studies' mean sample size.", 10_000)
    tau: Plain[float] = number("SD of an effect between studies.", 0.0)
    slope: Plain[float] = number("Change in an effect per year of a study's mean age.", 0.0)


@analysis("simulate studies", StudiesOptions, "bayesgen simulate studies --studies 8 --tau 0.02 --out sim")
def simulate_studies(options: StudiesOptions, run: Run) -> Work:
    """Several studies of one trait, for `bayesgen meta`."""
    from bayesgen_cli.models.meta import simulate

    cohorts = options.settings(simulate.SimulatedStudies)
    run.check_out(cohorts.tables)
    return simulate.simulate_studies(cohorts, Path(options.out or "sim").name, options.seed)
