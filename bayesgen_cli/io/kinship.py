"""Kinship matrices as GCTA, PLINK and GEMMA write them, or as a table with named rows and columns."""

import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples, source_name
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.kinship import MAX_KINSHIP_SAMPLES, Kinship
from bayesgen_cli.data.samples import match_samples
from bayesgen_cli.io.id_columns import holds_row_numbers
from bayesgen_cli.io.id_tables import read_sample_list
from bayesgen_cli.io.table import Table, read_table
from bayesgen_cli.io.text import open_text
from bayesgen_kernels.arrays import Floats

_ENDINGS = (".grm.bin", ".grm.gz", ".grm", ".rel.bin", ".rel", ".rel.gz", ".rel.zst")
_WITH_IDS = re.compile(r"(.*\.(?:grm|rel))(?:\.(?:bin|gz|zst|id|N\.bin))?")
_GEMMA = re.compile(r".*\.[cs]XX\.txt(?:\.gz)?")
_CHARACTERS_AT_ONCE = 1 << 22
_ROWS_SAMPLED_FOR_LABELS = 200
_NOT_GENOTYPED = "in the kinship, and not among the genotypes used"


def _locate(path: str) -> Path:
    """Find the file of a kinship matrix from its prefix, or from the name of any file of its set."""
    if path == "-" or Path(path).is_fifo() or (Path(path).is_file() and not path.endswith((".id", ".N.bin"))):
        return Path(path)
    stem = re.sub(r"\.(grm|rel)(\.id|\.N\.bin)?$", "", path)
    kind = path[len(stem) : len(stem) + 4]
    files = [file for ending in _ENDINGS if ending.startswith(kind) and (file := Path(stem + ending)).is_file()]
    if not files:
        raise InputError(f"{path}: there is no such file, nor one that adds {', '.join(_ENDINGS)}. Check --kinship.")
    if len(files) > 1:
        raise InputError(f"{path}: this could be any of {examples(files)}. Give --kinship the whole name.")
    return files[0]


def _refuse_large(n: int, source: object) -> None:
    """Refuse a kinship matrix of more samples than the limit."""
    if n > MAX_KINSHIP_SAMPLES:
        raise InputError(
            f"{source}: {n:,} samples, and the limit for a matrix is {MAX_KINSHIP_SAMPLES:,}. Leave out --kinship."
        )


def _numbers(path: Path) -> Iterator[Floats]:
    """Yield the numbers of a text file in order, a block at a time. Lines may differ in length, as a triangle's do."""
    with open_text(path) as stream:
        first = 1
        while lines := stream.readlines(_CHARACTERS_AT_ONCE):
            text = pl.DataFrame({"value": lines}).with_row_index("line", first)
            # A comma separates values, unless the lines have no decimal point and show another separator.
            commas = "," if "." in lines[-1] + lines[0] or not re.search(r"\d[;\t ]+-?\d", lines[-1]) else ""
            cells = (
                text.with_columns(pl.col("value").str.extract_all(rf'[^\s;"{commas}]+')).explode("value").drop_nulls()
            )
            table = Table(source_name(path), cells.select("value"), cells["line"], frozenset(), ";")
            yield table.numbers("value", cure="Give the matrix as it was written.", finite=False).to_numpy()
            first += len(lines)


def _as_square(values: Floats, n: int, path: Path, sample_origin: str) -> Floats:
    """Make a symmetric `n` by `n` matrix from values that list either a square or its lower triangle, row by row."""
    if values.size == n * n:
        matrix = values.reshape(n, n)
        # PLINK's `square0` has zeros above the diagonal.
        return matrix if np.triu(matrix, 1).any() else matrix + np.tril(matrix, -1).T
    if values.size != n * (n + 1) // 2:
        raise InputError(
            f"{path}: {values.size:,} values, where the {n:,} samples {sample_origin} need {n * (n + 1) // 2:,} for a "
            f"triangle or {n * n:,} for a square. The file is cut short or belongs to other samples; make it again."
        )
    matrix = np.empty((n, n), values.dtype)
    for row in range(n):
        matrix[row, : row + 1] = matrix[: row + 1, row] = values[row * (row + 1) // 2 :][: row + 1]
    return matrix


def _from_pairs(values: Floats, n: int, path: Path) -> Floats:
    """Build the matrix from GCTA's text format, whose rows are two sample numbers, a variant count and a kinship."""
    pairs = values[: values.size // 4 * 4].reshape(-1, 4)
    if values.size != 2 * n * (n + 1) or not np.isin(pairs[:, :2], np.arange(1, n + 1)).all():
        raise InputError(
            f"{path}: this should have 4 numbers for each of the {n * (n + 1) // 2:,} pairs of the {n:,} samples in "
            "its .id file. It is cut short or belongs to other samples; make it again."
        )
    first, second = pairs[:, :2].T.astype(np.int64) - 1
    matrix = np.full((n, n), np.nan)
    matrix[first, second] = matrix[second, first] = pairs[:, 3]
    return matrix


def _read_values(path: Path, n: int, sample_origin: str) -> Floats:
    """Read the `n` by `n` kinship matrix from a binary or text file, as a square, a triangle or a list of pairs.

    `sample_origin` says in an error message where the samples are listed.
    """
    _refuse_large(n, path)
    if path.suffix == ".bin":
        doubles = path.name.endswith(".rel.bin") and path.stat().st_size in (8 * n * n, 4 * n * (n + 1))
        return _as_square(np.fromfile(path, "<f8" if doubles else "<f4"), n, path, sample_origin)
    values = np.concatenate(list(chain([np.empty(0)], _numbers(path))))
    is_pairs = path.name.endswith((".grm", ".grm.gz"))
    return _from_pairs(values, n, path) if is_pairs else _as_square(values, n, path, sample_origin)


def _from_table(path: Path, samples: pl.DataFrame, filtered: pl.DataFrame) -> Kinship:
    """Read a square kinship matrix with sample IDs in its header and in one column, and match it to `samples`."""
    table = read_table(path, set(samples["iid"]))
    _refuse_large(table.cells.height, table.source)
    known, headings = set(samples["iid"]), set(table.columns)

    def label_rank(column: pl.Series) -> tuple[int, bool, int]:
        """Score a column as the one that labels the rows.

        A column of row numbers ranks lower, since it also matches the header wherever samples are numbered.
        """
        first = set(column.head(_ROWS_SAMPLED_FOR_LABELS))
        return len(first & headings), not holds_row_numbers(table, column.name), len(first & known)

    labels = max(table.cells, key=label_rank)
    table.refuse(labels.name, labels.is_null(), "names no sample. Fill it in, or remove the row.")
    if absent := list(islice((label for label in labels if not table.find(label)), 4)):
        raise InputError(
            f"{table.source}: no column is named after the rows {examples(absent)}. Give a square matrix with sample "
            "IDs in its first row and column, or name the file as PLINK, GCTA or GEMMA did."
        )
    match = match_samples(samples, pl.select(fid=pl.lit(None, pl.String), iid=labels, line=table.lines), table.source)
    matrix = np.column_stack([table.numbers(table.require(label, "--kinship")).to_numpy() for label in labels])
    return Kinship(matrix, match.rows, table.source, (path,), match.dropped(_NOT_GENOTYPED, filtered))


def read_kinship(path: str | Path, samples: pl.DataFrame, unfiltered: pl.DataFrame | None = None) -> Kinship:
    """Read a kinship matrix written by PLINK, GCTA or GEMMA, or a labelled table, and match its rows to `samples`.

    GEMMA's matrix has no IDs, and follows the `unfiltered` samples of the genotype file.
    """
    file = _locate(str(path))
    all_samples = samples if unfiltered is None else unfiltered
    # A sample that a filter took out has been counted already.
    filtered = dropped_rows("sample", all_samples["iid"], "")
    if _GEMMA.fullmatch(file.name):
        ids = all_samples.select("fid", "iid")
        matrix = _read_values(file, ids.height, "of the genotypes")
        log.info(f"{file}: GEMMA's matrix has no IDs, so its rows are taken to be in the order of the genotypes.")
        return Kinship(matrix, match_samples(samples, ids, str(file)).rows, str(file), (file,))
    if not (named := _WITH_IDS.fullmatch(str(file))):
        return _from_table(file, samples, filtered)
    if not (id_file := Path(f"{named[1]}.id")).is_file():
        raise InputError(f"{id_file}: this file names the samples of {file.name}, and is missing. Put it beside it.")
    match = read_sample_list(id_file, samples)
    # A repeated ID leaves too few for the matrix, which is then refused.
    count = np.unique(match.rows[match.found]).size + match.unmatched.len()
    matrix = _read_values(file, count, f"in {id_file.name}")
    return Kinship(matrix, match.rows, str(file), (file, id_file), match.dropped(_NOT_GENOTYPED, filtered))
