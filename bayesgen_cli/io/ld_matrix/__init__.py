"""One locus's matrix of correlations: text, .npy or plink's binary square, with a list of its variants."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, source_name
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.ld_matrix import LDMatrix
from bayesgen_cli.io.ld_matrix.text import LabelledMatrix, read_text_matrix, refuse_large
from bayesgen_cli.io.ld_matrix.variants import list_beside, read_matrix_variants

_HDF5, _NPY, _ZIP = b"\x89HDF", b"\x93NUM", b"PK\x03\x04"
_ROUNDING = 0.011
"""A matrix printed to two decimals may be this far from symmetric, or from a diagonal of 1."""
_NEAR_ZERO = 0.02
"""A matrix whose least entry is between 0 and this may hold r² or |r|."""
_TILE = 256
_SIGNED = "Give signed r (plink --r square, not --r2)"


def _magic(path: str | Path) -> bytes:
    """Read the first four bytes of a file, or none if it is not a regular file."""
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(4)


def is_plain_matrix(names: Sequence[str]) -> bool:
    """Tell whether `--ld` names one locus's matrix.

    Otherwise it names stores, or files that their reader will refuse.
    """
    is_one_file = len(names) == 1 and (names[0] == "-" or (os.path.exists(names[0]) and not os.path.isdir(names[0])))
    return is_one_file and not names[0].endswith(".h5") and _magic(names[0]) != _HDF5


def _read_values(path: Path, n_listed: int | None) -> LabelledMatrix:
    """Read the numbers in whichever format the file has. `n_listed` is the length of its list of variants, if known."""
    if (magic := _magic(path)) == _ZIP:
        raise InputError(f"{path}: this is a zip or .npz archive. Save the matrix with numpy.save, or as text.")
    if magic == _NPY:
        try:
            values = np.load(path, mmap_mode="r")
        except (ValueError, EOFError) as error:
            raise InputError(f"{path}: this .npy is cut short, or does not hold numbers. Save it again.") from error
        if values.ndim != 2 or values.dtype.kind not in "fiu":
            raise InputError(f"{path}: this holds {values.dtype} of shape {values.shape}. Give a square matrix of r.")
    elif path.suffix == ".bin":
        if n_listed is None:
            raise InputError(f"{path}: a binary matrix does not name its variants. List them with --ld-variants.")
        size = path.stat().st_size
        kind = {4 * n_listed**2: "<f4", 8 * n_listed**2: "<f8"}.get(size)
        if kind is None:
            raise InputError(
                f"{path}: {size:,} bytes, where a square matrix of the {n_listed:,} listed variants has "
                f"{4 * n_listed**2:,} or twice that. Give its own list with --ld-variants, and use plink --r square."
            )
        values = np.memmap(path, kind, "r", shape=(n_listed, n_listed))
    else:
        return read_text_matrix(path, n_listed)
    refuse_large(max(values.shape), str(path))
    with np.errstate(over="ignore"):
        return LabelledMatrix(np.array(values, np.float32, order="C"))


def _align_with_variants(
    matrix: LabelledMatrix, variants: pl.DataFrame | None, source: str
) -> tuple[np.ndarray, pl.DataFrame]:
    """Return the matrix and its variants in one order. The matrix's own row names outrank the order of the list."""
    r, rows, columns = matrix.values, matrix.rows, matrix.columns
    if rows and columns and rows != columns and sorted(rows) == sorted(columns):
        r = r.take(np.argsort(columns)[np.argsort(np.argsort(rows))], 1)
    named = [pl.Series("variant", names) for names in (rows, columns) if names and len(names) == len(r)]
    if variants is None:
        if not named:
            raise InputError(f"{source}: nothing names the matrix's variants or alleles. List them with --ld-variants.")
        return r, named[0].to_frame()
    for names in named:
        if variants["variant"].is_unique().all() and names.is_in(variants["variant"].implode()).all():
            return r, names.to_frame().join(variants, "variant", maintain_order="left")
    if variants.height != len(r):
        raise InputError(
            f"{source}: the matrix has {len(r):,} rows, and its list {variants.height:,} variants. Give the list that "
            "it was made from with --ld-variants."
        )
    return r, variants


def _complete_rows(r: np.ndarray, source: str) -> np.ndarray:
    """Mark the variants to keep so that no r is missing. Those with the most missing entries are dropped first."""
    unknown = np.isnan(r)
    unknown = unknown | unknown.T
    counts = unknown.sum(axis=1)
    kept = np.ones(len(r), bool)
    while counts.max() > 0:
        worst = int(counts.argmax())
        counts -= unknown[worst]
        kept[worst], counts[worst] = False, -1
    if (kept.sum() <= len(r) / 2 and np.isfinite(r.diagonal()).sum() > kept.sum()) or not kept.any():
        raise InputError(f"{source}: most of the matrix is NA. Give the r of every pair (plink --r square).")
    return kept


def _checked_symmetric(r: np.ndarray, ids: pl.Series, source: str) -> np.ndarray:
    """Check that `r` is a correlation matrix up to rounding, and remove that rounding in place."""
    bad_diagonal = np.flatnonzero(np.abs(r.diagonal() - 1) > _ROUNDING)
    if bad_diagonal.size:
        row = int(bad_diagonal[0])
        raise InputError(
            f"{source}: the diagonal has {r[row, row]:g} for {ids[row]}, so this is not a matrix of "
            f"correlations, or its rows and columns are in different orders. {_SIGNED}."
        )
    if max(r.max(), -r.min()) > 1 + _ROUNDING:
        row, column = divmod(int(np.abs(r).argmax()), len(r))
        raise InputError(f"{source}: r is {r[row, column]:g} for {ids[row]} and {ids[column]}. {_SIGNED}.")
    for start in range(0, len(r), _TILE):
        upper, lower = r[start : start + _TILE, start:], r[start:, start : start + _TILE].T
        if (asymmetry := np.abs(upper - lower)).max() > _ROUNDING:
            row, column = (start + k for k in divmod(int(asymmetry.argmax()), asymmetry.shape[1]))
            raise InputError(
                f"{source}: the matrix is not symmetric: r is {r[row, column]:g} and {r[column, row]:g} for "
                f"{ids[row]} and {ids[column]}. Give rows and columns in one order."
            )
        upper[:] = lower[:] = np.clip((upper + lower) / 2, -1, 1)
    np.fill_diagonal(r, 1)
    return r


def _from_triangle(r: np.ndarray) -> np.ndarray:
    """Mirror one triangle into the other if that is all 0 or NA, as from plink's square0."""
    for half in (r, r.T):
        if not np.nan_to_num(half[0, 1:]).any() and not np.triu(np.nan_to_num(half), 1).any():
            return np.tril(half) + np.tril(half, -1).T
    return r


def _looks_squared(r: np.ndarray) -> bool:
    """Tell whether the matrix seems to hold r² or |r|.

    A sample's weakest correlations fall on both sides of 0, so a minimum just above 0 is suspect. A matrix that was
    made by formula passes, and is known by its few distinct values or by its constant diagonals.
    """
    if not 0 <= r.min() < _NEAR_ZERO:
        return False
    sample = r[:: 1 + len(r) // _TILE, :: 1 + len(r) // _TILE]
    return np.unique(sample).size > min(2 * len(sample), 80) and not np.allclose(sample[1:, 1:], sample[:-1, :-1])


def read_ld_matrix(
    path: str | Path,
    variants: str | Path | None = None,
    *,
    n_samples: int | None = None,
    study_alleles: bool = False,
    signed: bool = False,
) -> LDMatrix:
    """Read one locus's matrix of signed r. `variants` is the list of its rows, which by default is found beside it.

    `study_alleles` says that r is between the study's effect alleles, so that the list needs none. `signed` accepts a
    matrix with no negative entry.
    """
    path, source = Path(path), source_name(path)
    list_path = list_beside(path) if variants is None and str(path) != "-" else variants
    table = None if list_path is None else read_matrix_variants(list_path)
    matrix = _read_values(path, None if table is None else table.height)
    rows, columns = matrix.values.shape
    if rows != columns or not rows:
        raise InputError(f"{source}: {rows:,} rows and {columns:,} columns. Give the whole square matrix of signed r.")
    r, table = _align_with_variants(matrix, table, source)
    if "effect_allele" not in table.columns and not study_alleles:
        raise InputError(
            f"{source_name(list_path or path)}: there are no alleles, so the signs of r mean nothing. Give "
            "--ld-variants a .bim or a table of variant, effect_allele and other_allele; or, if the matrix counts the "
            "study's effect alleles, give --ld-study-alleles."
        )
    if study_alleles:
        table = table.drop("effect_allele", "other_allele", "freq", strict=False)
    r = _from_triangle(r)
    dropped_ids = table["variant"].clear()
    if np.isnan(r).any():
        kept = _complete_rows(r, source)
        dropped_ids = table["variant"].filter(~kept)
        r, table = r[kept][:, kept], table.filter(kept)
    r = _checked_symmetric(r, table["variant"], source)
    if not signed and _looks_squared(r):
        raise InputError(
            f"{source}: no entry is negative, so this looks like r2 or |r|. {_SIGNED}, or --ld-signed if it is that."
        )
    sources = (path, *([] if list_path is None else [Path(list_path)]))
    return LDMatrix(
        table, r, n_samples, source, sources, dropped_rows("variant", dropped_ids, "r is NA in the LD matrix")
    )
