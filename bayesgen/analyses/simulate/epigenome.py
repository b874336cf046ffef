"""`simulate methylation` and `histones`."""

from bayesgen.analyses.simulate.options import TableSimulationOptions
from bayesgen.analysis import Work, analysis
from bayesgen.options import Plain, integer, number
from bayesgen.run import Run


class MixtureOptions(TableSimulationOptions):
    samples: Plain[int] = integer("Number of samples, half of them cases.", 200)
    probes: Plain[int] = integer("Number of probes.", 5000)
    cell_types: Plain[int] = integer("Number of cell types in the mixture.", 4)
    cell_probes: Plain[float] = number("Fraction of probes that differ between cell types.", 0.2)
    causal: Plain[float] = number("Fraction of probes on which the trait acts directly.", 0.02)
    effect: Plain[float] = number("A case's shift in methylation at the causal probes, on the logit scale.", 0.12)
    confounding: Plain[float] = number("A case's shift in log cell proportions, in SDs.", 1.0)
    missing_rate: Plain[float] = number("Fraction of values that are missing, at random.", 0.0)


@analysis("simulate methylation", MixtureOptions, "bayesgen simulate methylation --confounding 2 --out blood")
def simulate_methylation(options: MixtureOptions, run: Run) -> Work:
    """Mixed cells and a confounded trait: every input of `bayesgen refree-ewas`."""
    from bayesgen_cli.models.simulate import methylation

    mixtures = options.settings(methylation.Mixtures)
    run.check_out(methylation.TABLES)
    return methylation.simulate_methylation(mixtures, options.seed)


class HistoneSimulationOptions(TableSimulationOptions):
    marks: Plain[int] = integer("Number of marks.", 8)
    sites: Plain[int] = integer("Number of sites.", 5000)
    degree: Plain[float] = number("Mean number of edges at a mark.", 2.5)
    strength: Plain[float] = number("Edges' log odds ratios are 0.5 to 1.5 times this in size.", 1.0)
    enrichment: Plain[float] = number("The fold enrichment of the mean count where a mark is present.", 8.0)


@analysis(
    "simulate histones", HistoneSimulationOptions, "bayesgen simulate histones --marks 39 --sites 50000 --out chip"
)
def simulate_histones(options: HistoneSimulationOptions, run: Run) -> Work:
    """Counts and presence calls from a known network, for `bayesgen histone-net`."""
    from bayesgen_cli.models.histone.simulate import TABLES, NetworkDesign, simulate_marks

    design = options.settings(NetworkDesign)
    run.check_out(TABLES)
    return simulate_marks(design, options.seed)
