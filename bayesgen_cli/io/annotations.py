"""Tables of variant annotations, lined up with genotypes or a panel."""

from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.annotations import Annotations
from bayesgen_cli.data.design import indicators, level_codes, sorted_levels
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.io import codings
from bayesgen_cli.io.id_tables import VARIANT_NAMES, KnownIds, variant_column
from bayesgen_cli.io.table import Table, open_table
from bayesgen_cli.io.table_layout import plain_name
from bayesgen_kernels.arrays import Floats, Ints

UNANNOTATED = "unannotated"
MAX_ANNOTATIONS = 1000
# A column with more whole numbers than this is a count or a distance.
_MAX_CLASS_CODES = 50
_POSITION_NAMES = ("chr", "chrom", "chromosome", "bp", "pos", "position", "cm")
_ALLELES = ("a1", "a2", "ref", "alt", "allele1", "allele2", "effect_allele", "other_allele")
_NOT_ANNOTATIONS = {plain_name(name) for name in (*VARIANT_NAMES, *_POSITION_NAMES)}
_MAYBE_ALLELES = set(map(plain_name, _ALLELES))


def _read_genotyped_rows(path: str | Path, genotypes: Genotypes | LDPanel) -> tuple[Table, str, pl.Series]:
    """Return the rows of genotyped variants, the name of their ID column, and the other rows' IDs."""
    variants = genotypes.variants["variant"]
    known = KnownIds(variants)
    kept, absent = [], []
    id_column = ""
    with open_table(path, VARIANT_NAMES, known) as file:
        for block in file.blocks():
            id_column = id_column or variant_column(block, variants)
            block.refuse(
                id_column, block.cells[id_column].is_null(), "is an empty variant ID. Fill it in, or remove the row."
            )
            genotyped = known.holds(block.cells[id_column])
            kept.append(block.filter(genotyped))
            absent.append(block.cells[id_column].filter(~genotyped))
    table = Table.concat(kept)
    if table.cells.is_empty():
        raise InputError(
            f"{table.source}: no variant ID is shared with the genotypes. Column {id_column!r} has "
            f"{examples(pl.concat(absent))}; the genotypes have {examples(variants)}. "
            "Give the table a column `variant` with the genotypes' IDs."
        )
    if table.cells[id_column].is_duplicated().any():
        table = table.filter(table.cells.select(pl.struct(pl.all()).is_first_distinct()).to_series())
        table.refuse(
            id_column,
            ~table.cells[id_column].is_first_distinct(),
            "is listed before with other annotations. Give each variant one row, with a 0/1 column per annotation.",
        )
    return table, id_column, pl.concat(absent).unique().sort()


def _parse_annotation(table: Table, column: str) -> pl.Series:
    """Read a column as numbers or as labels.

    Labels such as RegulomeDB's `1a`, `2b` and `4` mix the two, and are commoner than a typing error among numbers.
    """
    if table.cells[column].cast(pl.Float64, strict=False).null_count() == table.cells[column].null_count():
        return table.numbers(column)
    cells = codings.labels(table, column, ())
    lower = cells.str.to_lowercase()
    if lower.is_in(["true", "false"]).all():
        return (lower == "true").cast(pl.Float64)
    is_number = table.is_number(column)
    codes, words = cells.filter(is_number).unique(), cells.filter(~is_number).drop_nulls().unique()
    like_codes = codes.len() <= _MAX_CLASS_CODES and codes.str.contains(r"^\d+$").all()
    if words.len() < min(2, codes.len()) or not like_codes or codings.has_malformed_numbers(words):
        return table.numbers(column)
    codings.check_spelling(table, cells)
    return cells


def _holds_alleles(cells: pl.Series) -> bool:
    """Tell a column of alleles, which are letters or the codes 1 to 4, from an annotation with a name such as A1."""
    if plain_name(cells.name) not in _MAYBE_ALLELES:
        return False
    numbers = cells.cast(pl.Float64, strict=False)
    like_codes = numbers.drop_nulls().is_in([0.0, 1.0, 2.0, 3.0, 4.0]).all() and not _is_indicator(numbers)
    # The letter N is left out, since it starts NA and NaN.
    return cells.str.contains("(?i)^[a-mo-z]").any() or like_codes


def _is_indicator(column: pl.Series) -> bool:
    """Tell whether a column holds only 0 and 1."""
    return column.dtype == pl.Float64 and column.is_in([0.0, 1.0]).all()


def _class_labels(columns: list[pl.Series]) -> pl.Series | None:
    """Return a label for each variant if the columns put it in at most one class, and otherwise None."""
    if all(map(_is_indicator, columns)):
        flags = pl.DataFrame(columns)
        if (flags.sum_horizontal() > 1).any():
            return None
        return flags.select(pl.coalesce(pl.when(flag == 1).then(pl.lit(flag.name)) for flag in flags)).to_series()
    column, *others = columns
    if others:
        return None
    if column.dtype == pl.String:
        return column
    if (column == column.round()).all() and column.drop_nulls().n_unique() <= _MAX_CLASS_CODES:
        return f"{column.name}=" + column.cast(pl.String).str.strip_suffix(".0")
    return None


def _check_count(count: int, source: str) -> None:
    """Refuse more annotations than the limit."""
    if count > MAX_ANNOTATIONS:
        raise InputError(
            f"{source}: {count:,} classes or annotations, and the limit is {MAX_ANNOTATIONS:,}. "
            "Remove columns of names, or merge classes."
        )


def _as_classes(labels: pl.Series, source: str) -> tuple[tuple[str, ...], Ints]:
    """Return the names of the classes, with the unannotated last, and each variant's class."""
    labels = labels.fill_null(UNANNOTATED)
    _check_count(labels.n_unique(), source)
    names = sorted(sorted_levels(labels), key=lambda name: name == UNANNOTATED)
    return tuple(names), level_codes(labels, names).astype(np.int64)


def _as_values(columns: list[pl.Series], source: str) -> tuple[tuple[str, ...], Floats]:
    """Return the names and a matrix of variants by annotations, with an indicator for each label but the first.

    A missing value becomes 0 in an indicator column, and the mean in any other numeric column.
    """
    _check_count(sum(column.n_unique() - 1 if column.dtype == pl.String else 1 for column in columns), source)
    names, blocks = [], []
    for column in columns:
        if column.dtype == pl.String:
            labels = column.fill_null(UNANNOTATED)
            levels = sorted(sorted_levels(labels), key=lambda name: name != UNANNOTATED)
            names += [f"{column.name}={level}" for level in levels[1:]]
            blocks.append(indicators(labels, levels))
        else:
            names.append(column.name)
            blocks.append(column.fill_null(0.0 if _is_indicator(column) else column.mean()).to_numpy()[:, None])
    return tuple(names), np.hstack(blocks)


def read_annotations(path: str | Path, genotypes: Genotypes | LDPanel) -> Annotations:
    """Read a table of annotations for the variants of genotypes or a panel.

    The result has classes if the table gives each variant at most one. Otherwise it has values, which never include an
    intercept.
    """
    variants = genotypes.variants["variant"]
    table, id_column, absent = _read_genotyped_rows(path, genotypes)
    rows = variants.to_frame("id").join(
        table.cells.select(id=id_column).with_row_index("row"), on="id", how="left", maintain_order="left"
    )["row"]
    not_annotations = {id_column, *table.placeholder_columns}
    names = [name for name in table.columns if name not in not_annotations and plain_name(name) not in _NOT_ANNOTATIONS]
    names = [name for name in names if not _holds_alleles(table.cells[name])]
    parsed = [_parse_annotation(table, name) for name in names]
    # A constant column is the intercept, unless all that the table says is which variants it lists.
    varying = [column for column in parsed if column.n_unique() > 1] or parsed[:1]
    columns = [column.gather(rows) for column in varying]
    dropped = dropped_rows("annotated variant", absent, "not in the genotypes")
    return annotations_of(variants, columns, table.source, dropped, rows.null_count())


def annotations_of(
    variants: pl.Series, columns: list[pl.Series], source: str, dropped: pl.DataFrame, n_unlisted: int = 0
) -> Annotations:
    """Make annotations from columns of floats or text that have a row for each variant."""
    if not (columns := [column for column in columns if column.n_unique() > 1]):
        raise InputError(
            f"{source}: no annotation differs between the genotyped variants. "
            "Add a column of classes, of 0 and 1, or of numbers."
        )
    unlisted = f"; {n_unlisted:,} variants are not listed" if n_unlisted else ""
    if (labels := _class_labels(columns)) is not None:
        class_names, classes = _as_classes(labels, source)
        note = f"{unlisted}, and are {UNANNOTATED}" if n_unlisted else ""
        log.info(f"Annotations: {len(class_names)} classes{note}.")
        return Annotations(variants, class_names, classes, None, dropped)
    value_names, values = _as_values(columns, source)
    note = f"{unlisted}, and get 0 or the mean" if n_unlisted else ""
    log.info(f"Annotations: {len(value_names)} columns{note}.")
    return Annotations(variants, value_names, None, values, dropped)
