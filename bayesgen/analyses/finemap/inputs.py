"""The data of `finemap`: summary statistics with any of several sources of LD, or genotypes and a trait."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bayesgen.inputs.cohorts import CohortOptions, Pairs, load_target
from bayesgen.inputs.genotypes import GenotypeOptions, load_genotypes
from bayesgen.inputs.ld import OutlierOptions
from bayesgen.inputs.locus_ld import LocusLdOptions, load_store_or_matrix, refuse_matrix_options
from bayesgen.inputs.sumstats import StudyFiles, SumstatsOptions, UnfilteredSumstatsOptions
from bayesgen.inputs.traits import TraitOptions, load_trait
from bayesgen.options import Files, Texts
from bayesgen.run import Run
from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.models.finemap.settings import FinemapSettings

if TYPE_CHECKING:
    from bayesgen_cli.data.genotypes import Genotypes
    from bayesgen_cli.data.ld import LDPanel
    from bayesgen_cli.data.ld_matrix import LDMatrix
    from bayesgen_cli.models.finemap.genes import Genes
    from bayesgen_cli.models.finemap.study import FinemapStudy


class DataOptions(
    UnfilteredSumstatsOptions, CohortOptions, LocusLdOptions, OutlierOptions, GenotypeOptions, TraitOptions
):
    cohort: Pairs = CohortOptions.cohort.but(
        help="One ancestry's summary statistics, and its LD as a store, a matrix or genotypes. Repeat it, in place of "
        "--sumstats and --ld. --n and --study then take a value for each, and --column 2:ROLE=NAME is for the second "
        "alone."
    )
    target: Files = CohortOptions.target.but(help="Fit only the variants that these genotypes have.")
    region: Texts = GenotypeOptions.region.but(
        help="A locus to fine-map. Repeatable.", shown_default="every significant locus"
    )

    @property
    def has_ld(self) -> bool:
        return bool(self.ld or self.geno or self.cohort)


def check_data_options(options: DataOptions) -> None:
    """Stop unless the options describe several cohorts, or one study and at most one source of LD."""
    if options.cohort:
        genotype_options = [name for name in GenotypeOptions.declared() if name != "region"]
        for_one_study = ("sumstats", "ld", *genotype_options, *TraitOptions.declared())
        options.refuse(True, "is for one study, and not for --cohort", *for_one_study)
        options.refuse(True, "is for one matrix. With --cohort, each list must lie beside its matrix", "ld_variants")
        return
    options.refuse(not options.sumstats, "needs --sumstats or --cohort", "target")
    if not options.sumstats:
        if not options.geno:
            raise SettingError("there is nothing to fine-map. Give --sumstats, or --geno and --pheno, or --cohort.")
        if options.changed(SumstatsOptions) or options.changed(LocusLdOptions):
            raise SettingError("options for LD and summary statistics need --sumstats. Give it, or leave them out.")
    elif options.changed(TraitOptions):
        raise SettingError("--sumstats takes no trait or covariates. Leave out one or the other.")
    elif options.ld and options.geno:
        raise SettingError("--ld and --geno would each give the LD. Give one.")
    elif not options.geno and options.changed(GenotypeOptions, but=["region"]):
        raise SettingError("filters on genotypes need --geno. For summary statistics, use --maf-min or --info-min.")
    elif options.in_sample and not options.has_ld:
        raise SettingError("--in-sample describes the LD, and there is none. Give --ld or --geno.")
    if not options.ld:
        refuse_matrix_options(options)


def load_study(options: DataOptions, run: Run) -> FinemapStudy | Genes:
    """Read the study with its LD. A file of several genes gives a study for each."""
    from bayesgen_cli.models.finemap.study import study_of_genotypes
    from bayesgen_cli.models.finemap.target import study_within_target

    if not options.sumstats:
        genotypes = load_genotypes(options, run)
        return study_of_genotypes(genotypes, load_trait(options, run, genotypes), run.threads)
    # A rare or poorly imputed variant may be the causal one, so nothing is filtered unless asked.
    traits = StudyFiles(options, run).traits_of_one(filtered=False, need_n=False)
    ld: Genotypes | LDPanel | LDMatrix | None = None
    if options.geno:
        ld = load_genotypes(options, run)
    elif options.ld:
        ld = load_store_or_matrix(options, run)
    if len(traits) == 1:
        target, settings = load_target(options, run), options.settings(FinemapSettings)
        return study_within_target(traits[0], ld, target, settings, options.in_sample, run.threads)
    options.refuse(True, "is for one trait, which --study can choose, and this file has several", "target")
    from bayesgen_cli.models.finemap.genes import genes_of_sumstats

    return genes_of_sumstats(traits, ld, options.in_sample, run.threads)
