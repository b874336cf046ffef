"""The data of `finemap`: summary statistics with any of several sources of LD, or genotypes and a trait."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bayesgen.inputs.genotypes import GenotypeOptions, load_genotypes
from bayesgen.inputs.ld import LdOptions, OutlierOptions, load_ld
from bayesgen.inputs.sumstats import StudyFiles, SumstatsOptions, UnfilteredSumstatsOptions
from bayesgen.inputs.traits import TraitOptions, load_trait
from bayesgen.options import File, Files, Loaded, Options, Plain, Switch, Texts, file, integer, switch
from bayesgen.run import Run
from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.models.finemap.settings import ASSUMED_PANEL_SIZE

if TYPE_CHECKING:
    from bayesgen_cli.data.genotypes import Genotypes
    from bayesgen_cli.data.ld import LDPanel
    from bayesgen_cli.data.ld_matrix import LDMatrix
    from bayesgen_cli.models.finemap.genes import Genes
    from bayesgen_cli.models.finemap.study import FinemapStudy


class _MatrixOptions(Options):
    ld_variants: File = file(
        "A matrix's variants, in its order: a .bim, or a table of variant, effect_allele and other_allele.",
        shown_default="NAME.variants.tsv, NAME.bim or the like, beside the matrix",
    )
    ld_samples: Plain[int | None] = integer(
        "The number of samples from which the matrix was computed.",
        low=3,
        metavar="N",
        shown_default=f"{ASSUMED_PANEL_SIZE}, unless z fits it exactly",
    )
    ld_study_alleles: Switch = switch("The matrix counts the study's effect alleles.")
    ld_signed: Switch = switch("The matrix holds r and not r2, although it has no negative entry.")


class _LocusLdOptions(LdOptions, _MatrixOptions):
    ld: Files = LdOptions.ld.but(
        help="A store from `bayesgen ld` or `import` (repeat it for one per chromosome), or one locus's square matrix "
        "of signed r: text, .npy or plink's .bin.",
        metavar="FILE",
        accepted="path, list of paths, the panel from read_ld, or a square array",
    )
    in_sample: Switch = switch(
        "The LD is of the study's own samples, so take it as exact. By default each locus's z decides."
    )


class DataOptions(UnfilteredSumstatsOptions, _LocusLdOptions, OutlierOptions, GenotypeOptions, TraitOptions):
    region: Texts = GenotypeOptions.region.but(
        help="A locus to fine-map. Repeatable.", shown_default="every significant locus"
    )

    @property
    def has_ld(self) -> bool:
        return bool(self.ld or self.geno)


def _refuse_matrix_options(options: DataOptions) -> None:
    """Refuse the options that describe a plain LD matrix, since none was given."""
    options.refuse(True, "describes a plain matrix in --ld, and there is none", *_MatrixOptions.declared())


def check_data_options(options: DataOptions) -> None:
    """Stop unless the options describe one study and at most one source of LD."""
    if not options.sumstats:
        if not options.geno:
            raise SettingError("there is nothing to fine-map. Give --sumstats, or --geno and --pheno.")
        if options.changed(SumstatsOptions) or options.changed(_LocusLdOptions):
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
        _refuse_matrix_options(options)


def _load_store_or_matrix(options: DataOptions, run: Run) -> LDPanel | LDMatrix:
    """Open `--ld`, which is either an LD panel or a plain correlation matrix with a list of its variants."""
    from bayesgen_cli.io.ld_matrix import is_plain_matrix, read_ld_matrix

    if isinstance(options.ld[0], Loaded) or not is_plain_matrix(options.ld):
        panel = load_ld(options, run)
        _refuse_matrix_options(options)
        return panel
    matrix = read_ld_matrix(
        options.ld[0],
        options.ld_variants,
        n_samples=options.ld_samples,
        study_alleles=options.ld_study_alleles,
        signed=options.ld_signed,
    )
    run.add_inputs(matrix.sources)
    return matrix


def load_study(options: DataOptions, run: Run) -> FinemapStudy | Genes:
    """Read the study with its LD. A file of several genes gives a study for each."""
    from bayesgen_cli.models.finemap.study import study_of_genotypes, study_of_sumstats

    if not options.sumstats:
        genotypes = load_genotypes(options, run)
        return study_of_genotypes(genotypes, load_trait(options, run, genotypes), run.threads)
    # A rare or poorly imputed variant may be the causal one, so nothing is filtered unless asked.
    traits = StudyFiles(options, run).traits_of_one(filtered=False, need_n=False)
    ld: Genotypes | LDPanel | LDMatrix | None = None
    if options.geno:
        ld = load_genotypes(options, run)
    elif options.ld:
        ld = _load_store_or_matrix(options, run)
    if len(traits) == 1:
        return study_of_sumstats(traits[0], ld, options.in_sample, run.threads)
    from bayesgen_cli.models.finemap.genes import genes_of_sumstats

    return genes_of_sumstats(traits, ld, options.in_sample, run.threads)
