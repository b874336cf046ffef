"""The options that name a trait and its covariates."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from bayesgen.inputs.common import CaseOptions, IdOptions, MissingCodeOptions
from bayesgen.options import File, Files, Options, Plain, Switch, Text, Texts, choice, file, files, names, switch, text
from bayesgen.run import Run

if TYPE_CHECKING:
    from bayesgen_cli.data.genotypes import Genotypes
    from bayesgen_cli.data.trait import Trait


class _PhenotypeFile(Options):
    pheno: File = file(
        "A table of traits, keyed by IID, with or without FID.",
        shown_default="the phenotype in the .fam or .psam",
        accepted="path, frame, series or array",
    )


class OneTraitOptions(Options):
    trait: Text = text("The trait's column, if there are several.")


class _SeveralTraits(Options):
    trait: Texts = names("The traits' columns, if there are several.")
    all_traits: Switch = switch("Take every column of --pheno that is not a covariate.")


class CodingOptions(IdOptions, CaseOptions, MissingCodeOptions):
    trait_type: Plain[str] = choice(
        "With auto, a trait coded 0/1, 1/2, no/yes or control/case is binary.",
        ["auto", "quantitative", "binary"],
        "auto",
    )
    covar: Files = files("A table of covariates. Columns of text are factors. Repeatable.")
    covar_names: Texts = names(
        "The covariates: columns of --covar or, without it, of --pheno.", shown_default="every column of --covar"
    )
    categorical: Texts = names("Covariates whose numbers are labels, such as herd.")


class _RecordWeights(Options):
    record_weights: Text = text(
        "A column of --pheno or --covar. A record's residual variance is divided by its weight."
    )


class TraitOptions(_PhenotypeFile, OneTraitOptions, CodingOptions, _RecordWeights):
    """One trait of genotyped samples."""


class TraitsOptions(_PhenotypeFile, _SeveralTraits, CodingOptions, _RecordWeights):
    """Any number of traits of genotyped samples."""


def coding_arguments(options: CodingOptions) -> dict[str, Any]:
    """Give the keywords of `read_trait` that say how a trait and its covariates are coded."""
    arguments = {name: getattr(options, name) for name in ("trait_type", "case", "covar", "covar_names", "categorical")}
    return arguments | {"missing": options.missing or None, "id_column": options.id}


def load_trait(options: TraitOptions, run: Run, genotypes: Genotypes) -> Trait:
    """Read the trait and its covariates, joined to the genotyped samples by ID."""
    from bayesgen_cli.io.traits import read_trait

    coding = coding_arguments(options)
    trait = read_trait(genotypes, options.pheno, trait=options.trait, record_weights=options.record_weights, **coding)
    run.add_inputs(trait.sources)
    return trait


def load_traits(options: TraitsOptions, run: Run, genotypes: Genotypes) -> tuple[list[Trait], list[str]]:
    """Read the traits that were asked for, and say why any of them could not be read."""
    from bayesgen_cli.io.traits import read_traits

    options.refuse(options.all_traits, "contradicts --all-traits", "trait")
    run.add_inputs([options.pheno, *options.covar])
    return read_traits(
        genotypes,
        pheno=options.pheno,
        names=None if options.all_traits else options.trait,
        record_weights=options.record_weights,
        **coding_arguments(options),
    )
