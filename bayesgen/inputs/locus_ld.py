"""The options that give the LD of a locus, which may be a store or one plain matrix."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bayesgen.inputs.ld import LdOptions, load_ld
from bayesgen.options import File, Files, Loaded, Options, Plain, Switch, file, integer, switch
from bayesgen.run import Run
from bayesgen_cli.models.finemap.settings import ASSUMED_PANEL_SIZE

if TYPE_CHECKING:
    from bayesgen_cli.data.ld import LDPanel
    from bayesgen_cli.data.ld_matrix import LDMatrix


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


class LocusLdOptions(LdOptions, _MatrixOptions):
    ld: Files = LdOptions.ld.but(
        help="A store from `bayesgen ld` or `import` (repeat it for one per chromosome), or one locus's square matrix "
        "of signed r: text, .npy or plink's .bin.",
        metavar="FILE",
        accepted="path, list of paths, the panel from read_ld, or a square array",
    )
    in_sample: Switch = switch(
        "The LD is of the study's own samples, so take it as exact. By default each locus's z decides."
    )


def refuse_matrix_options(options: LocusLdOptions) -> None:
    """Refuse the options that describe a plain LD matrix, since none was given."""
    options.refuse(True, "describes a plain matrix in --ld, and there is none", *_MatrixOptions.declared())


def load_store_or_matrix(options: LocusLdOptions, run: Run) -> LDPanel | LDMatrix:
    """Open `--ld`, which is either an LD panel or a plain correlation matrix with a list of its variants."""
    from bayesgen_cli.io.ld_matrix import is_plain_matrix

    if isinstance(options.ld[0], Loaded) or not is_plain_matrix(options.ld):
        panel = load_ld(options, run)
        refuse_matrix_options(options)
        return panel
    return load_matrix(options.ld[0], options, run)


def load_matrix(path: str, options: LocusLdOptions, run: Run) -> LDMatrix:
    """Read a plain correlation matrix, as the options describe it."""
    from bayesgen_cli.io.ld_matrix import read_ld_matrix

    matrix = read_ld_matrix(
        path,
        options.ld_variants,
        n_samples=options.ld_samples,
        study_alleles=options.ld_study_alleles,
        signed=options.ld_signed,
    )
    run.add_inputs(matrix.sources)
    return matrix
