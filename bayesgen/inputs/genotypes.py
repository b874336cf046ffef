"""The options that name genotypes and filter them, and the functions that apply those options."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from bayesgen.options import (
    File,
    Files,
    Options,
    Plain,
    Text,
    Texts,
    already_loaded,
    choice,
    file,
    files,
    number,
    texts,
)
from bayesgen.run import Run
from bayesgen_cli.io.patterns import matching_files, split_sheet

if TYPE_CHECKING:
    from bayesgen_cli.data.filters import Filters
    from bayesgen_cli.data.genotypes import Genotypes
    from bayesgen_cli.io.genotypes import ReadSettings

_FILE_FORMAT_OPTIONS = ("vcf_field", "marker_rows", "marker_coding", "marker_missing", "bgen_sample")


class GenotypeOptions(Options):
    geno: Files = files(
        "A PLINK prefix, .bed, .pgen, .bgen, VCF, BCF, 0/1/2 marker table or .h5 store. "
        "For a file per chromosome, repeat it or quote a pattern: 'chr{1..22}', 'chr*.vcf.gz'.",
        aliases=("--bfile", "--vcf"),
        accepted="path, list of paths, Genotypes, or array of samples by variants",
    )
    keep: Files = files("Keep only the samples (IID, or FID and IID) that are in any such list.")
    remove: Files = files("Drop these samples. Repeatable.")
    extract: Files = files("Keep only the variant IDs that are in any such list.")
    exclude: Files = files("Drop these variant IDs. Repeatable.")
    region: Texts = texts("Keep only variants here, or on chromosomes such as 1-22. Repeatable.", "CHR[:FROM-TO]")
    exclude_chr: Texts = texts("Drop these chromosomes.", "CHR,...")
    max_sample_missing: Plain[float | None] = number(
        "Drop samples with a higher missing call rate.", None, 0, 1, metavar="SHARE"
    )
    max_variant_missing: Plain[float | None] = number(
        "Drop variants with a higher missing call rate.", None, 0, 1, metavar="SHARE"
    )
    maf: Plain[float | None] = number(
        "Drop variants with a lower minor allele frequency.", None, 0, 0.5, metavar="SHARE"
    )
    vcf_field: Text = choice(
        "The FORMAT field to read.", ["GT", "DS", "GP"], metavar="GT|DS|GP", shown_default="DS, else GP, else GT"
    )
    marker_rows: Text = choice(
        "What a marker table has in its rows.", ["samples", "markers"], shown_default="inferred from its names"
    )
    marker_coding: Text = choice(
        "A marker table's codes for none, one and two copies.", ["012", "-101"], shown_default="012"
    )
    marker_missing: Texts = texts(
        "A marker table's code for a missing call, beside NA, -9 and an empty cell. Repeatable.", "CODE"
    )
    bgen_sample: File = file("A BGEN's sample IDs.", shown_default="the .sample beside each")


class RequiredGenotypeOptions(GenotypeOptions):
    geno: Files = GenotypeOptions.geno.but(required=True)


def id_lists(options: GenotypeOptions) -> list[str]:
    """List the files of sample and variant IDs that the filters name."""
    names = (*options.keep, *options.remove, *options.extract, *options.exclude)
    return [path for name in names for path in matching_files(name)]


def filters_without_genotypes(options: GenotypeOptions) -> bool:
    """Tell whether an option that needs genotypes came without them. `--keep` and `--remove` also apply to a table."""
    return not options.geno and bool(options.changed(GenotypeOptions, but=("keep", "remove")))


def read_settings(options: GenotypeOptions) -> ReadSettings:
    """Give the options that say how to read a genotype file."""
    from bayesgen_cli.io.genotypes import ReadSettings

    options.refuse(
        already_loaded(options.geno), "is for reading a file, and --geno is in memory", *_FILE_FORMAT_OPTIONS
    )
    for path in id_lists(options):
        if path != "-":
            os.stat(split_sheet(path)[0])  # A mistyped list is found before the genotypes are read.
    return options.settings(ReadSettings)


def open_genotypes(options: GenotypeOptions, run: Run, **how: Any) -> Genotypes:
    """Open the genotypes, with no filter applied. `how` has further keywords of `read_genotypes`."""
    from bayesgen_cli.io.genotypes import read_genotypes

    settings = read_settings(options)
    genotypes = already_loaded(options.geno) or read_genotypes(
        options.geno, threads=run.threads, settings=settings, **how
    )
    run.add_inputs([*genotypes.sources, *id_lists(options)])
    if how.get("regions"):
        run.read_in_part.update(genotypes.sources)
    return genotypes


def chosen_filters(options: GenotypeOptions, genotypes: Genotypes, extracts: bool = True) -> Filters:
    """Read the filters that the options name, with `--extract` only if `extracts`."""
    from bayesgen_cli.data.filters import Filters
    from bayesgen_cli.io.id_tables import read_sample_list, read_variant_list

    samples, variants = genotypes.samples, genotypes.variants["variant"]
    id_column = getattr(options, "id", None)
    return Filters(
        keep=read_sample_list(options.keep, samples, id_column=id_column) if options.keep else None,
        remove=read_sample_list(options.remove, samples, id_column=id_column) if options.remove else None,
        extract=read_variant_list(options.extract, variants) if options.extract and extracts else None,
        exclude=read_variant_list(options.exclude, variants) if options.exclude else None,
        regions=options.region,
        exclude_chr=[label for labels in options.exclude_chr for label in labels.replace(",", " ").split()],
        max_sample_missing=options.max_sample_missing,
        max_variant_missing=options.max_variant_missing,
        maf=options.maf,
    )


def apply_filters(
    options: GenotypeOptions, run: Run, genotypes: Genotypes, regions: Sequence[str] | None = None
) -> Genotypes:
    """Keep the samples and variants that the options choose. `regions`, if given, replaces `--region`."""
    from bayesgen_cli.data.filters import filter_genotypes

    filters = chosen_filters(options, genotypes)
    return filter_genotypes(genotypes, filters if regions is None else replace(filters, regions=regions), run.threads)


def load_genotypes(options: GenotypeOptions, run: Run) -> Genotypes:
    """Open the genotypes and apply the filters."""
    return apply_filters(options, run, open_genotypes(options, run, regions=options.region))
