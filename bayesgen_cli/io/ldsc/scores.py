"""Reading `.l2.ldscore.gz` files, their counts, and the lists of them for cell types.

A set is the files under one prefix. Several sets cover the same variants, and their annotations are joined.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.chromosomes import chromosome_key, genome_order
from bayesgen_cli.data.dropped import dropped_rows, nothing_dropped
from bayesgen_cli.data.ld_scores import Categories, LDScores, distinct_names
from bayesgen_cli.data.lookup import rows_of
from bayesgen_cli.io.ldsc.numbers import FILES_AT_ONCE, NumericTable, read_numbers
from bayesgen_cli.io.ldsc.prefixes import COMMON_COUNTS, SCORES, LdscPrefix, prefixes
from bayesgen_cli.io.text import open_text
from bayesgen_kernels.arrays import Floats

_LABELS = ("variant", "chrom", "pos")
_MISSING_CHROMOSOME = "Add it, or name the chromosomes to use with --chromosomes."


def _read_file(path: Path) -> NumericTable:
    """Read one file of LD scores, and put it in genome order."""
    numbers = read_numbers(path, (*_LABELS, "maf"))
    if not set(_LABELS) <= set(numbers.labels.columns):
        raise InputError(f"{path}: LD scores need the columns CHR, SNP and BP. Give a file from `ldsc scores`.")
    labels = numbers.labels.select(*_LABELS, pl.exclude(_LABELS))
    values = numbers.values
    # Some files have 1.000 for 1.
    keys = labels.select(pl.col("chrom").unique()).with_columns(
        key=chromosome_key(pl.col("chrom").str.replace(r"\.0+$", ""))
    )
    if not keys["chrom"].equals(keys["key"]):
        labels = labels.with_columns(pl.col("chrom").replace_strict(keys["chrom"], keys["key"]))
    if keys.height > 1 or not (labels["pos"].diff() > 0).all():
        order = genome_order(labels)
        labels, values = labels[order], values.take(order, axis=1)
    return NumericTable(labels, numbers.names, values)


def _read_counts(path: Path, expected: int) -> Floats:
    """Read a `.M` file, which must have the `expected` number of counts."""
    with open_text(path) as stream:
        words = stream.read(1 << 20).split()
    counts = pl.Series(words, dtype=pl.String).cast(pl.Float64, strict=False).to_numpy()
    if counts.size != expected or not np.isfinite(counts).all():
        raise InputError(
            f"{path}: it should hold {expected} number{'s' * (expected != 1)}, one for each column of LD scores, "
            f"and has {examples(words) or 'none'}. Make the scores again, or give --M."
        )
    return counts


def _read_chromosome(sets: Sequence[LdscPrefix], chromosome: int | None) -> tuple[list[Path], list[NumericTable]]:
    """Read one chromosome of every set, in the order of the first set's variants."""
    paths = [prefix.file(chromosome, SCORES, _MISSING_CHROMOSOME if chromosome else "") for prefix in sets]
    first, *others = (_read_file(path) for path in paths)
    for number, (path, other) in enumerate(zip(paths[1:], others, strict=True)):
        rows = rows_of(first.labels["variant"], other.labels["variant"])
        absent = rows < 0
        if absent.any():
            raise InputError(
                f"{path}: it lacks {np.count_nonzero(absent):,} variants of {paths[0]} "
                f"({examples(first.labels['variant'].filter(absent))}). Make both with the same --print-snps."
            )
        others[number] = NumericTable(first.labels, other.names, other.values.take(rows, axis=1))
    return paths, [first, *others]


def _without_repeats(variants: pl.DataFrame, values: np.ndarray) -> tuple[pl.DataFrame, np.ndarray, pl.DataFrame]:
    """Keep only the first row of each ID, and list the others as dropped."""
    hashes = np.sort(variants["variant"].hash().to_numpy())
    if not (hashes[1:] == hashes[:-1]).any():
        return variants, values, nothing_dropped()
    first = variants["variant"].is_first_distinct()
    dropped = dropped_rows("LD score", variants["variant"].filter(~first), "its ID is at an earlier position too")
    return variants.filter(first), values.compress(first.to_numpy(), axis=1), dropped


def read_scores(
    sets: Sequence[LdscPrefix],
    chromosomes: Sequence[int | None],
    counts: str | Sequence[float] | None = COMMON_COUNTS,
    threads: int = 1,
) -> LDScores:
    """Read LD scores, joining the annotations of all `sets` over these chromosomes.

    `counts` gives M. It is the ending of the files that hold it, or the numbers themselves, or None if none are needed.
    """
    labels, sources = [], []
    values, n_filled = np.empty((0, 0), np.float32), 0
    headers: list[list[str]] = []
    for paths, tables in map_in_order(
        lambda number: _read_chromosome(sets, number), chromosomes, min(threads, FILES_AT_ONCE)
    ):
        headers = headers or [numbers.names for numbers in tables]
        labels.append(tables[0].labels)
        sources += paths
        for path, numbers, header, first_path in zip(paths, tables, headers, sources, strict=False):
            if numbers.names != header:
                raise InputError(
                    f"{path}: its columns are not those of {first_path}. Make both from one annotation set."
                )
        stop = n_filled + labels[-1].height
        if stop > values.shape[1]:
            # Allow each later chromosome 9/8 of this one's size. Pages that are never written take no memory, and so
            # no chromosome need be held twice.
            earlier = values
            capacity = stop + (1 + labels[-1].height * 9 // 8) * (len(chromosomes) - len(labels))
            values = np.empty((sum(map(len, headers)), capacity), np.float32)
            values[: len(earlier), :n_filled] = earlier[:, :n_filled]
        np.concatenate([numbers.values for numbers in tables], out=values[:, n_filled:stop])
        n_filled = stop
    columns = [(name, number) for number, header in enumerate(headers) for name in header]
    totals = np.ones(len(columns)) if counts is None or isinstance(counts, str) else np.array(counts, float)
    if isinstance(counts, str):
        cure = "Give --M, or " + ("add --not-M-5-50." if counts == COMMON_COUNTS else "leave --not-M-5-50 out.")
        files = [[prefix.file(number, counts, cure) for number in chromosomes] for prefix in sets]
        by_set = zip(files, headers, strict=True)
        totals = np.hstack([sum(_read_counts(path, len(header)) for path in paths) for paths, header in by_set])
        sources += [path for paths in files for path in paths]
    elif totals.size != len(columns):
        raise SettingError(f"--M needs one number for each column of LD scores, {len(columns)} in all.")

    variants, values, dropped = _without_repeats(pl.concat(labels, how="diagonal", rechunk=True), values[:, :n_filled])
    # A file of one annotation does not name it.
    names = [
        name.removesuffix("L2").strip() or Path(sets[number].text.replace("@", "")).name.strip("._") or name
        for name, number in columns
    ]
    categories = Categories(distinct_names(names), totals, None, tuple(f"{name}_{number}" for name, number in columns))
    source = ",".join(prefix.text for prefix in sets)
    return LDScores(variants, values, categories, None, source, tuple(sources), dropped)


@dataclass(frozen=True)
class CellType:
    """One line of an `.ldcts` file."""

    name: str
    sets: list[LdscPrefix]
    """The first set is tested, and any others are controls."""


def _resolve_prefixes(path: str, text: str, number: int) -> list[LdscPrefix]:
    """Resolve a line's prefixes against the working folder, or else against the folder of the file at `path`."""
    sets = prefixes(text, True, f"line {number} of {path}")
    relative_sets = (LdscPrefix(f"{Path(path).parent}/{prefix.text}", True, prefix.option) for prefix in sets)
    return [
        relative if relative.present() and not given.present() else given
        for given, relative in zip(sets, relative_sets, strict=True)
    ]


def read_cell_types(path: str) -> list[CellType]:
    """Read an `.ldcts` file, in which each line has a cell type's name and the prefixes of its LD scores."""
    with open_text(path) as stream:
        lines = stream.read().splitlines()
    cell_types: dict[str, CellType] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        line = line.strip()
        if "\t" in line:
            cells = line.split("\t")
        else:
            cells = line.split() if " " in line else re.split("[;,]", line, maxsplit=1)
        words = [cell.strip(' "') for cell in cells]
        sets = _resolve_prefixes(path, words[1], number) if len(words) == 2 else []
        # A title or a header is above all cell types, and names no files. A mistyped prefix has a dot or a slash.
        if not (cell_types or any(prefix.present() for prefix in sets) or re.search("[./@]", line)):
            log.info(f"{path}, line {number} names no files, so it was taken as a title.")
            continue
        if len(words) != 2 or words[0] in cell_types:
            problem = "this name is on an earlier line" if len(words) == 2 else "this is not a name and its prefixes"
            raise InputError(f"{path}, line {number}: {problem}. Give each cell type a line NAME<tab>PREFIX[,CONTROL].")
        cell_types[words[0]] = CellType(words[0], sets)
    if not cell_types:
        raise InputError(f"{path}: no line names any files. Give each cell type a line NAME<tab>PREFIX[,CONTROL].")
    return list(cell_types.values())
