"""The three files that `vcftools --012` writes: counts of the non-reference allele, samples and sites."""

from pathlib import Path

import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.genotypes import COUNTED, UNCOUNTED, Genotypes
from bayesgen_cli.io.genotypes.columns import numbers, read_lines, split_columns
from bayesgen_cli.io.genotypes.labels import sample_table, variant_table
from bayesgen_cli.io.genotypes.marker_cells import Codes
from bayesgen_cli.io.genotypes.marker_layout import MarkerLayout
from bayesgen_cli.io.genotypes.markers import read_counts
from bayesgen_cli.io.genotypes.reading import Reading
from bayesgen_cli.io.text import open_text


def read(path: Path, reading: Reading) -> Genotypes:
    """Read the three files. Each row is a sample's number, from 0, and then its counts, with -1 for a missing call."""
    site_file, sample_file = Path(f"{path}.pos"), Path(f"{path}.indv")
    sites = split_columns(read_lines(site_file), ["chrom", "pos"], site_file)
    sites = sites.with_columns(numbers(sites, "pos", site_file, whole=True))
    sites = sites.with_columns(
        variant=pl.format("{}:{}", "chrom", "pos"), effect_allele=pl.lit(COUNTED), other_allele=pl.lit(UNCOUNTED)
    )
    iids = read_lines(sample_file)["text"]
    layout = MarkerLayout(
        "\t", header_line=-1, samples_in_rows=True, labels={"iid": 0}, n_labels=1, names=sites["variant"].to_list()
    )
    with open_text(path) as text:
        labels, read_rows, dosages = read_counts(text, layout, Codes(None, ["-1"]), str(path), reading)
    if labels["iid"].to_list() != [str(number) for number in range(iids.len())]:
        raise InputError(
            f"{path}: its {labels.height:,} rows are not the {iids.len():,} samples of {sample_file.name}, numbered "
            "from 0. One file is cut short or belongs to another set; export the three again."
        )
    return Genotypes(sample_table(iids), variant_table(sites), dosages, read_rows, (path, site_file, sample_file))
