"""The options that name genotypes and filter them, declared once."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from bayesgen_cli.commands.options import files_option, take_fields, together
from bayesgen_cli.io.patterns import matching_files, split_sheet

if TYPE_CHECKING:
    from bayesgen_cli.commands.run import Run
    from bayesgen_cli.data.genotypes import Genotypes
    from bayesgen_cli.io.genotypes import ReadSettings


@dataclass(frozen=True)
class GenotypeInput:
    """The options as they were typed."""

    geno: tuple[str, ...]
    keep: tuple[str, ...] = ()
    remove: tuple[str, ...] = ()
    extract: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    region: tuple[str, ...] = ()
    exclude_chr: tuple[str, ...] = ()
    max_sample_missing: float | None = None
    max_variant_missing: float | None = None
    maf: float | None = None
    vcf_field: str | None = None
    marker_rows: str | None = None
    marker_coding: str | None = None
    marker_missing: tuple[str, ...] = ()
    bgen_sample: str | None = None

    @property
    def lists(self) -> list[str]:
        names = (*self.keep, *self.remove, *self.extract, *self.exclude)
        return [file for name in names for file in matching_files(name)]

    @property
    def filters_genotypes(self) -> bool:
        """Whether an option was given that needs genotypes. `--keep` and `--remove` also apply to a table."""
        return self != GenotypeInput((), self.keep, self.remove)

    def settings(self) -> "ReadSettings":
        from bayesgen_cli.io.genotypes import ReadSettings

        for path in self.lists:
            if path != "-":
                os.stat(split_sheet(path)[0])  # A mistyped list is found before the genotypes are read.
        return ReadSettings(self.vcf_field, self.marker_rows, self.marker_coding, self.marker_missing, self.bgen_sample)

    def select(self, genotypes: "Genotypes", threads: int) -> "Genotypes":
        from bayesgen_cli.data.filters import Filters, filter_genotypes
        from bayesgen_cli.io.id_tables import read_sample_list, read_variant_list

        samples, variants = genotypes.samples, genotypes.variants["variant"]
        context = click.get_current_context()
        read_list = functools.partial(read_sample_list, samples=samples, id_column=context.params.get("id_column"))
        filters = Filters(
            keep=read_list(self.keep) if self.keep else None,
            remove=read_list(self.remove) if self.remove else None,
            extract=read_variant_list(self.extract, variants) if self.extract else None,
            exclude=read_variant_list(self.exclude, variants) if self.exclude else None,
            regions=self.region,
            exclude_chr=[label for labels in self.exclude_chr for label in labels.replace(",", " ").split()],
            max_sample_missing=self.max_sample_missing,
            max_variant_missing=self.max_variant_missing,
            maf=self.maf,
        )
        return filter_genotypes(genotypes, filters, threads)

    def load(self, run: "Run", threads: int) -> "Genotypes":
        from bayesgen_cli.io.genotypes import read_genotypes

        genotypes = read_genotypes(self.geno, threads=threads, settings=self.settings())
        run.add_inputs([*genotypes.sources, *self.lists])
        return self.select(genotypes, threads)


def _share(name: str, highest: float, text: str) -> Callable[..., Any]:
    return click.option(name, type=click.FloatRange(0, highest), metavar="SHARE", help=text)


def geno_option(required: bool) -> Callable[..., Any]:
    return click.option(
        "--geno",
        "--bfile",
        "--vcf",
        "geno",
        metavar="FILE",
        multiple=True,
        required=required,
        help="A PLINK prefix, .bed, .pgen, .bgen, VCF, BCF, 0/1/2 marker table or .h5 store. "
        "For a file per chromosome, repeat it or quote a pattern: 'chr{1..22}', 'chr*.vcf.gz'.",
    )


_filters_and_formats = together(
    files_option("--keep", help="Keep only the samples (IID, or FID and IID) that are in any such list."),
    files_option("--remove", help="Drop these samples. Repeatable."),
    files_option("--extract", help="Keep only the variant IDs that are in any such list."),
    files_option("--exclude", help="Drop these variant IDs. Repeatable."),
    click.option(
        "--region",
        metavar="CHR[:FROM-TO]",
        multiple=True,
        help="Keep only variants here, or on chromosomes such as 1-22. Repeatable.",
    ),
    click.option("--exclude-chr", metavar="CHR,...", multiple=True, help="Drop these chromosomes."),
    _share("--max-sample-missing", 1, "Drop samples that lack more of their calls than this."),
    _share("--max-variant-missing", 1, "Drop variants that lack more of their calls than this."),
    _share("--maf", 0.5, "Drop variants with a lower minor allele frequency."),
    click.option(
        "--vcf-field",
        type=click.Choice(["GT", "DS", "GP"], case_sensitive=False),
        metavar="GT|DS|GP",
        show_default="DS, else GP, else GT",
        help="The FORMAT field to read.",
    ),
    click.option(
        "--marker-rows",
        type=click.Choice(["samples", "markers"], case_sensitive=False),
        show_default="told from its names",
        help="What a marker table has in its rows.",
    ),
    click.option(
        "--marker-coding",
        type=click.Choice(["012", "-101"]),
        show_default="012",
        help="A marker table's codes for none, one and two copies.",
    ),
    click.option(
        "--marker-missing",
        metavar="CODE",
        multiple=True,
        help="A marker table's code for a missing call, beside NA, -9 and an empty cell. Repeatable.",
    ),
    click.option("--bgen-sample", metavar="FILE", show_default="the .sample beside each", help="A BGEN's sample IDs."),
)


def filter_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """All but `--geno`, which the command declares itself. Passes `genotype_input` to the command."""

    @_filters_and_formats
    @functools.wraps(command)
    def gather(**options: Any) -> Any:
        given = take_fields(GenotypeInput, options)
        return command(genotype_input=GenotypeInput(**given), **options)

    return gather


genotype_options = together(geno_option(required=True), filter_options)
"""Passes `genotype_input` to the command."""
