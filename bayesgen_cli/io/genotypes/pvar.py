"""The files that label a PLINK 2 set: `.pvar` and `.psam`."""

import re
from itertools import chain
from pathlib import Path

import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.io.genotypes.columns import read_lines, read_pieces, split_columns
from bayesgen_cli.io.genotypes.labels import sample_table
from bayesgen_cli.io.genotypes.plink import BIM_COLUMNS, read_fam, read_variants

_NOT_TRAITS = ("FID", "IID", "SID", "PAT", "MAT", "SEX")
_REQUIRED = {"#CHROM": "chrom", "POS": "pos", "ID": "variant", "REF": "other_allele", "ALT": "effect_allele"}
_HEADER = re.compile(r'^[ \t]*"?#CHROM.*\n?', re.MULTILINE | re.IGNORECASE)
_VARIANT = re.compile(r"^[ \t]*[^#\s].*", re.MULTILINE)


def read_psam(path: Path) -> pl.DataFrame:
    """Read the samples of a `.psam`, or of a `.fam` if there is no header."""
    lines = read_lines(path)
    headers = lines["text"].str.contains(r"^#[FI]ID\b").arg_true()
    if not headers.len():
        return read_fam(path)
    names = lines["text"][headers[0]].lstrip("#").split()
    if "IID" not in names or len(set(names)) < len(names):
        raise InputError(f"{path}: the header needs an IID column, and no name twice. Correct it.")
    table = split_columns(lines[headers[0] + 1 :], names, path)
    traits = [name for name in names if name not in _NOT_TRAITS]
    # Of several traits, none is the obvious one.
    optional_columns = {"fid": "FID", "sex": "SEX", "phenotype": traits[0] if len(traits) == 1 else ""}
    return sample_table(table["IID"], **{key: table[name] for key, name in optional_columns.items() if name in names})


def _column_names(header: list[str], path: Path) -> list[str]:
    """Check the header of a .pvar file, and translate its column names into ours."""
    if not _REQUIRED.keys() <= set(header) or len(set(header)) < len(header):
        raise InputError(
            f"{path}: the header needs the columns {' '.join(_REQUIRED)}, separated by tabs or spaces, and no name "
            "twice. Correct it."
        )
    return [(_REQUIRED | {"CM": "cm"}).get(name, name) for name in header]


def read_pvar(path: Path) -> pl.DataFrame:
    """Read a row for each site, with its ALTs still joined by commas. With no header, it is read as a `.bim`."""
    pieces = read_pieces(path)
    for text, number in pieces:
        if line := _HEADER.search(text):
            names = _column_names(line[0].upper().replace('"', "").split(), path)
            start = line.end()
        elif line := _VARIANT.search(text):
            # A .bim with five columns lacks the genetic position.
            names = [name for name in BIM_COLUMNS if name != "cm" or len(line[0].split()) != 5]
            start = line.start()
        else:
            continue
        return read_variants(chain([(text[start:], number + text.count("\n", 0, start))], pieces), names, path)
    raise InputError(f"{path}: it lists no variants. Export the set again.")
