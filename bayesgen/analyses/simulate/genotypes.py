"""`simulate genotypes`, `trait`, `polygenic` and `structured`: genotypes and the traits that they cause."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from bayesgen.analyses.simulate.options import FileSimulationOptions, TableSimulationOptions
from bayesgen.analysis import Work, analysis
from bayesgen.inputs.genotypes import RequiredGenotypeOptions, load_genotypes
from bayesgen.options import Options, Plain, Switch, integer, number, switch
from bayesgen.run import Run
from bayesgen_cli.base.progress import log

if TYPE_CHECKING:
    from bayesgen_cli.data.genotypes import Genotypes
    from bayesgen_cli.data.result import Methods, Result

_DEFAULT_CHROMOSOMES = 5
_PLINK_ENDINGS = (".bed", ".bim", ".fam")


class PanelOptions(FileSimulationOptions):
    samples: Plain[int] = integer("Number of samples.", 2000)
    variants: Plain[int] = integer("Number of variants, about 5 kb apart.", 10_000)
    chromosomes: Plain[int | None] = integer(
        "Number of autosomes, which share the variants equally.", None, 1, 22, shown_default=str(_DEFAULT_CHROMOSOMES)
    )
    missing_rate: Plain[float] = number("Fraction of calls that are missing, at random.", 0.0)


class ArchitectureOptions(Options):
    h2: Plain[float] = number("Heritability; of the liability, for a binary trait.", 0.5)
    causal: Plain[int | None] = integer("Number of causal variants.", shown_default="100, or all if fewer vary")
    s: Plain[float] = number(
        "An effect's variance is proportional to (2f(1-f))^S. Below 0, rare variants have larger effects.", 0.0
    )
    enrichment: Plain[float] = number(
        "How many times likelier a `coding` variant is to be drawn as causal than an `other`.", 20.0
    )
    covariate_variance: Plain[float] = number(
        "Variance due to the covariates, where the genetic and residual variances sum to 1.", 0.05
    )
    prevalence: Plain[float | None] = number("Make the trait binary, with this expected prevalence.")
    unphenotyped: Plain[float] = number("Fraction of samples whose trait is NA.", 0.0)


class TraitSimulationOptions(RequiredGenotypeOptions, ArchitectureOptions, TableSimulationOptions):
    """A trait for the user's own genotypes."""


class PolygenicSimulationOptions(PanelOptions, ArchitectureOptions):
    """Genotypes and a trait together."""


class StructureOptions(PanelOptions):
    populations: Plain[int] = integer("Number of populations, of equal size.", 4)
    fst: Plain[float] = number("Each population's Fst from the ancestral allele frequencies.", 0.1)
    family_size: Plain[int] = integer("Full sibs in each family. 1 gives unrelated samples.", 2)
    inbred: Switch = switch("Make every call homozygous.")
    traits: Plain[int] = integer("Number of traits.", 1)
    h2: Plain[float] = number("Heritability, without the populations' environments.", 0.3)
    causal: Plain[int] = integer("Causal variants of each trait. The last chromosome has none.", 20)
    stratification: Plain[float] = number("Variance of the populations' environments.", 0.3)
    prevalence: Plain[float | None] = number("Make the traits binary, with this prevalence.")


def _make_panel(options: PanelOptions) -> Genotypes:
    """Simulate genotypes of the size that the options ask for."""
    from bayesgen_cli.models.simulate import simulate_genotypes

    chromosomes = options.chromosomes or min(_DEFAULT_CHROMOSOMES, options.variants)
    return simulate_genotypes(options.samples, options.variants, chromosomes, options.missing_rate, options.seed)


def _with_plink_files(run: Run, panel: Genotypes, result: Result, genotype_methods: Methods | None = None) -> Result:
    """Arrange for `panel` to be written as PLINK 1 files when the run writes its tables.

    The result is returned with `genotype_methods`, or by default the usual sentences on simulated genotypes, at the
    start of its methods paragraph.
    """
    from bayesgen_cli.io.genotypes import write_plink
    from bayesgen_cli.models.simulate.genotypes import METHODS

    message = f"Wrote {panel.n_samples:,} samples and {panel.n_variants:,} variants to {run.out}.bed, .bim and .fam"
    run.also_stage(lambda stage: write_plink(panel, str(run.out), stage))
    run.after_writing(lambda: log.info(message))
    return replace(result, methods=(genotype_methods or METHODS) + result.methods)


@analysis(
    "simulate genotypes", PanelOptions, "bayesgen simulate genotypes --samples 10000 --variants 500000 --out panel"
)
def simulate_genotypes(options: PanelOptions, run: Run) -> Work:
    """PLINK 1 genotypes with linkage disequilibrium."""
    from bayesgen_cli.data.result import Result

    run.check_out([], others=_PLINK_ENDINGS)
    record = {"n_samples": options.samples, "n_variants": options.variants}
    return _with_plink_files(run, _make_panel(options), Result({}, record=record))


@analysis(
    "simulate trait", TraitSimulationOptions, "bayesgen simulate trait --geno panel --h2 0.3 --causal 50 --out sim"
)
def simulate_trait(options: TraitSimulationOptions, run: Run) -> Work:
    """A trait, covariates and annotations for your genotypes."""
    from bayesgen_cli.models.simulate import trait

    architecture = options.settings(trait.Architecture)
    run.check_out(trait.TABLES)
    return trait.simulate_trait(load_genotypes(options, run), architecture, options.seed, run.threads)


@analysis(
    "simulate polygenic",
    PolygenicSimulationOptions,
    "bayesgen simulate polygenic --h2 0.3 --unphenotyped 0.2 --out sim",
)
def simulate_polygenic(options: PolygenicSimulationOptions, run: Run) -> Work:
    """Genotypes and a trait: every input of `bayesgen polygenic`."""
    from bayesgen_cli.models.simulate import trait

    architecture = options.settings(trait.Architecture)
    run.check_out(trait.TABLES, others=_PLINK_ENDINGS)
    panel = _make_panel(options)
    result = trait.simulate_trait(panel, architecture, options.seed, run.threads)
    return _with_plink_files(run, trait.with_phenotype(panel, result), result)


@analysis("simulate structured", StructureOptions, "bayesgen simulate structured --prevalence 0.05 --out cohort")
def simulate_structured(options: StructureOptions, run: Run) -> Work:
    """Populations, families and confounded traits: every input of `bayesgen gwas`."""
    from bayesgen_cli.models.gwas import simulate

    structure = options.settings(simulate.Structure)
    run.check_out(simulate.TABLES, others=_PLINK_ENDINGS)
    panel = simulate.structured_genotypes(_make_panel(options), structure, options.missing_rate, options.seed)
    result = simulate.structured_traits(panel, structure, options.seed, run.threads)
    return _with_plink_files(run, panel, result, simulate.GENOTYPE_METHODS)
