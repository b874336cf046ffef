"""The options that say where `finemap` gets its LD, and the study that all its inputs make."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import click

from bayesgen_cli.base.errors import SettingError, flag
from bayesgen_cli.commands.genotype_options import GenotypeInput
from bayesgen_cli.commands.ld_options import load_ld
from bayesgen_cli.commands.options import gathered, together
from bayesgen_cli.commands.sumstats_options import SumStatsInput
from bayesgen_cli.commands.trait_options import TraitInput
from bayesgen_cli.models.finemap.settings import ASSUMED_PANEL_SIZE

if TYPE_CHECKING:
    from bayesgen_cli.commands.run import Run
    from bayesgen_cli.data.ld import LDPanel
    from bayesgen_cli.data.ld_matrix import LDMatrix
    from bayesgen_cli.models.finemap.genes import Genes
    from bayesgen_cli.models.finemap.study import Study

_OF_A_MATRIX = ("ld_variants", "ld_samples", "ld_study_alleles", "ld_signed")


@dataclass(frozen=True)
class LdInput:
    ld: tuple[str, ...] = ()
    ld_variants: str | None = None
    ld_samples: int | None = None
    ld_study_alleles: bool = False
    ld_signed: bool = False
    in_sample: bool = False

    def refuse_matrix_options(self) -> None:
        for name in _OF_A_MATRIX:
            if getattr(self, name):
                raise SettingError(f"{flag(name)} describes a plain matrix in --ld, and there is none. Leave it out.")

    def load(self, run: "Run") -> "LDPanel | LDMatrix":
        from bayesgen_cli.io.ld_matrix import is_plain_matrix, read_ld_matrix

        if not is_plain_matrix(self.ld):
            panel = load_ld(run, self.ld)
            self.refuse_matrix_options()
            return panel
        matrix = read_ld_matrix(
            self.ld[0],
            self.ld_variants,
            n_samples=self.ld_samples,
            study_alleles=self.ld_study_alleles,
            signed=self.ld_signed,
        )
        run.add_inputs(matrix.sources)
        return matrix


_OPTIONS = together(
    click.option(
        "--ld",
        metavar="FILE",
        multiple=True,
        help="A store from `bayesgen ld` or `import` (repeat it for one per chromosome), or one locus's square matrix "
        "of signed r: text, .npy or plink's .bin.",
    ),
    click.option(
        "--ld-variants",
        metavar="FILE",
        show_default="NAME.variants.tsv, NAME.bim or the like, beside the matrix",
        help="A matrix's variants, in its order: a .bim, or a table of variant, effect_allele and other_allele.",
    ),
    click.option(
        "--ld-samples",
        type=click.IntRange(3),
        metavar="N",
        show_default=f"{ASSUMED_PANEL_SIZE}, unless z fits it exactly",
        help="How many people a matrix is from.",
    ),
    click.option("--ld-study-alleles", is_flag=True, help="The matrix counts the study's effect alleles."),
    click.option("--ld-signed", is_flag=True, help="The matrix is r, though it has no negative entry."),
    click.option(
        "--in-sample",
        is_flag=True,
        help="The LD is of the study's own samples, so take it as exact. By default each locus's z decides.",
    ),
)
ld_input_options = gathered("ld_input", LdInput, _OPTIONS)


@dataclass(frozen=True)
class Inputs:
    genotypes: GenotypeInput
    trait: TraitInput
    sumstats: SumStatsInput
    ld: LdInput

    def __post_init__(self) -> None:
        if not self.sumstats.sumstats:
            if not self.genotypes.geno:
                raise SettingError("there is nothing to fine-map. Give --sumstats, or --geno and --pheno.")
            if self.sumstats != SumStatsInput() or self.ld != LdInput():
                raise SettingError("options for LD and summary statistics need --sumstats. Give it, or leave them out.")
        elif self.trait != TraitInput():
            raise SettingError("--sumstats takes no trait or covariates. Leave out one or the other.")
        elif self.ld.ld and self.genotypes.geno:
            raise SettingError("--ld and --geno would each give the LD. Give one.")
        elif not self.genotypes.geno and replace(self.genotypes, region=()) != GenotypeInput(()):
            raise SettingError("filters on genotypes need --geno. For summary statistics, use --maf-min or --info-min.")
        elif self.ld.in_sample and not self.has_ld:
            raise SettingError("--in-sample describes the LD, and there is none. Give --ld or --geno.")
        if not self.ld.ld:
            self.ld.refuse_matrix_options()

    @property
    def has_ld(self) -> bool:
        return bool(self.ld.ld or self.genotypes.geno)

    def load(self, run: "Run", threads: int) -> "Study | Genes":
        from bayesgen_cli.models.finemap.study import study_of_genotypes, study_of_sumstats

        if not self.sumstats.sumstats:
            genotypes = self.genotypes.load(run, threads)
            return study_of_genotypes(genotypes, self.trait.load(run, genotypes), threads)
        # A rare or poorly imputed variant may be the causal one, so nothing is filtered unless asked.
        traits = self.sumstats.load_traits(run, threads, filtered=False, need_n=False)
        ld = self.genotypes.load(run, threads) if self.genotypes.geno else self.ld.load(run) if self.ld.ld else None
        if len(traits) == 1:
            return study_of_sumstats(traits[0], ld, self.ld.in_sample, threads)
        from bayesgen_cli.models.finemap.genes import genes_of_sumstats

        return genes_of_sumstats(traits, ld, self.ld.in_sample, threads)
