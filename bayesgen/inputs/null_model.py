"""The options that separate `gwas`'s whole-genome fit from its tests, and the reading of that fit's genotypes."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from bayesgen.inputs.genotypes import GenotypeOptions, chosen_filters, read_settings
from bayesgen.options import File, FilePath, Files, Option, already_loaded, file, files, text
from bayesgen.run import Run

if TYPE_CHECKING:
    from bayesgen_cli.data.genotypes import Genotypes


class NullModelOptions(GenotypeOptions):
    model_geno: Files = files(
        "Genotypes for the whole-genome fit, such as an array's. --geno is then only tested.",
        accepted="path, list of paths, or Genotypes",
    )
    model_variants: Files = files("Fit the whole genome from these variant IDs only, and test all the variants.")
    save_null: Option[FilePath | None, str | None] = text(
        "Save the whole-genome fit. With --model-geno and no --geno, nothing is tested.", "FILE.h5", accepted="path"
    )
    null: File = file("Test against a saved fit, with no need of its genotypes or traits.", "FILE.h5", accepted="path")


def open_model_genotypes(options: NullModelOptions, run: Run, formats: set[str]) -> Genotypes:
    """Open `--model-geno` with no filter applied, and add its format to `formats`."""
    from bayesgen_cli.io.genotypes import read_genotypes

    genotypes = already_loaded(options.model_geno) or read_genotypes(
        options.model_geno, threads=run.threads, settings=read_settings(options), formats=formats
    )
    run.add_inputs(genotypes.sources)
    return genotypes


def filter_model_genotypes(options: NullModelOptions, run: Run, genotypes: Genotypes) -> Genotypes:
    """Apply the filters to the genotypes of the fit, where `--model-variants` takes the place of `--extract`."""
    import polars as pl

    from bayesgen_cli.base.errors import InputError, examples
    from bayesgen_cli.base.progress import log
    from bayesgen_cli.data.filters import filter_genotypes
    from bayesgen_cli.io.id_tables import read_variant_list

    if options.model_variants:
        run.add_inputs(options.model_variants)
        known = genotypes.variants["variant"]
        ids = read_variant_list(options.model_variants, known)
        if not (listed := known.is_in(ids.implode())).any():
            raise InputError(
                f"--model-variants: no ID is in {genotypes.name}. The list has {examples(ids)}; the genotypes have "
                f"{examples(known)}. Give the genotypes' IDs."
            )
        log.info(f"--model-variants: {listed.sum():,} of the {ids.len():,} IDs are in {genotypes.name}.")
        genotypes = genotypes.take_variants(listed.arg_true().cast(pl.Int64).to_numpy())
    filters = replace(chosen_filters(options, genotypes, extracts=False), regions=())
    return filter_genotypes(genotypes, filters, run.threads)
