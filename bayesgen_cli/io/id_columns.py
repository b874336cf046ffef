"""Which column of a table holds the sample IDs.

Row numbers are the danger: where samples are numbered too, they match the genotypes at least as well as the IDs do.
"""

import re
from collections.abc import Sequence

import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.data.samples import without_number_format
from bayesgen_cli.io.table import Table

# In order of preference. Letter case, `#` and word breaks do not count.
FID_NAMES = ("fid", "id_1", "family_id", "fam_id")
IID_NAMES = (
    *("iid", "id_2", "id", "sample_id", "sample", "individual_id", "individual", "animal_id", "animal", "eid"),
    *("gid", "genotype", "line", "taxa", "accession", "variety", "cultivar"),
)
COLUMNS_SEARCHED = 10
"""A column of IDs under any other name is looked for among so many, from the left."""
_ROW_NAME_HEADING = re.compile(
    r"X(\.\d+)?|V1|Unnamed: \d+|\.\.\.\d+|index|level_0|row[\W_]?(names?|id|num|number|n[or])?|rn|obs|_n_?"
    r"|#|((s[lr]?|serial)[\W_]*)?(n[or°º]\.?|number)|s/n|serial",
    re.IGNORECASE,
)
"""What R, pandas, SAS and Stata call the row numbers that an earlier export left in a table, and what people do."""
_PARENT = re.compile(r"(pat|mat|sire|dam|father|mother|parent)(\W|_|id|\d|$)", re.IGNORECASE)


def count_shared(cells: pl.Series, known: pl.Series) -> int:
    """Count the distinct cells that are among the `known` IDs."""
    return int(cells.unique().is_in(known.implode()).sum())


def _is_row_sequence(cells: pl.Series) -> bool:
    """Say whether the cells run 1, 2, 3 ... as R numbers rows, or 0, 1, 2 ... as pandas does."""
    numbers = cells.cast(pl.Int64, strict=False)
    return not numbers.has_nulls() and numbers[0] in (0, 1) and bool((numbers.diff().drop_nulls() == 1).all())


def _is_shuffled_row_sequence(cells: pl.Series) -> bool:
    """Tell whether the cells are row numbers in a shuffled order."""
    return _is_row_sequence(cells.cast(pl.Int64, strict=False).sort())


def holds_row_numbers(table: Table, column: str) -> bool:
    """Say whether a column is integers under an export's heading. A subset of rows keeps their old numbers."""
    is_export = (column in table.placeholder_columns or _ROW_NAME_HEADING.fullmatch(column)) and table.has_header
    return bool(is_export) and not table.cells[column].cast(pl.Int64, strict=False).has_nulls()


def numbered_rows(table: Table, has_genotypes: bool) -> pl.Series:
    """Give IDs to a table that has none, in which each row is a different individual. They sort in the rows' order."""
    if has_genotypes:
        raise InputError(
            f"{table.source}: without IDs its rows cannot be joined to --geno. Name their column with --id."
        )
    count = table.cells.height
    return "row" + pl.int_range(1, count + 1, eager=True).cast(pl.String).str.zfill(len(str(count)))


class _Candidates:
    """The columns of one table, and how well each matches the samples' IDs.

    `known` holds those IDs, and `named` lists the columns whose heading is one of `IID_NAMES`.
    """

    def __init__(self, table: Table, iids: pl.Series, fid: str | None, is_list: bool) -> None:
        self.table, self.is_list, self._fid = table, is_list, fid
        self.known = without_number_format(iids)
        self.named = list(dict.fromkeys(column for name in IID_NAMES if (column := table.find(name))))

    def cells(self, column: str) -> pl.Series:
        """Give a column's cells as IDs, without any formatting as numbers."""
        return without_number_format(self.table.cells[column])

    def n_shared(self, column: str) -> int:
        """Count the column's distinct cells that are sample IDs."""
        return count_shared(self.cells(column), self.known)

    def could_be_ids(self, column: str) -> bool:
        """Say whether a column names each row once, and matches half of the rows or of the samples."""
        cells = self.table.cells[column]
        is_key = not cells.has_nulls() and (self.is_list or cells.n_unique() == cells.len())
        return is_key and 2 * self.n_shared(column) >= min(cells.n_unique(), self.known.len())

    def labels_each_row(self, column: str) -> bool:
        """Say whether a column is called an ID or is text, and names each row once, matched or not."""
        cells = self.table.cells[column]
        is_label = column in self.named or not self.table.is_number(column).any()
        return is_label and not cells.has_nulls() and cells.n_unique() == cells.len()

    def other_id_candidates(self, chosen: str) -> list[str]:
        """List the other columns that would match rows to samples differently."""
        others = dict.fromkeys([*self.named, *self.table.columns[:COLUMNS_SEARCHED]])
        return [
            column
            for column in others
            if column not in (chosen, self._fid) and not _PARENT.match(column)
            if not (holds_row_numbers(self.table, column) or self.cells(column).equals(self.cells(chosen)))
        ]

    def ambiguity_error(self, chosen: str, alternatives: Sequence[str]) -> InputError:
        """Make the error for a table in which the IDs could be in several columns, or in none."""
        table, cure = self.table, "Name the column of sample IDs with --id, or call it IID."
        shown = [f"{column!r} ({examples(table.cells[column])})" for column in (chosen, *alternatives[:2])]
        if alternatives:
            return InputError(f"{table.source}: the sample IDs could be in {' or in '.join(shown)}. {cure}")
        return InputError(
            f"{table.source}: {shown[0]} looks like row numbers, and no other column holds sample IDs. "
            f"Add the IDs; or, if these are the IDs, give --id {chosen}."
        )


def _resolve_row_numbers(candidates: _Candidates, chosen: str) -> str:
    """Choose the ID column of a table whose best match, `chosen`, is a column of row numbers.

    Another column with an ID's heading is preferred. The row numbers are accepted only if nothing else could be the
    IDs, as in a matrix from R whose samples are numbered.
    """
    others = candidates.other_id_candidates(chosen)
    is_sequence = _is_row_sequence(candidates.table.cells[chosen])
    if named := [column for column in others if column in candidates.named and candidates.n_shared(column)]:
        return _require_unambiguous(candidates, max(named, key=candidates.n_shared))
    alternatives = [column for column in others if candidates.could_be_ids(column)]
    if candidates.is_list and len(others) == 1 and (alternatives or is_sequence):
        return others[0]
    alternatives += [
        column
        for column in others
        if column not in alternatives
        and candidates.labels_each_row(column)
        and (is_sequence or column in candidates.named)
    ]
    if alternatives or (is_sequence and candidates.n_shared(chosen) < candidates.known.n_unique()):
        raise candidates.ambiguity_error(chosen, alternatives)
    return chosen


def _require_unambiguous(candidates: _Candidates, chosen: str) -> str:
    """Return the ID column, and stop if another could equally hold the IDs.

    An example is a column `animal` beside an `id` that only numbers the records.
    """
    is_sequence = _is_shuffled_row_sequence(candidates.table.cells[chosen])
    alternatives = [
        column
        for column in candidates.other_id_candidates(chosen)
        if (is_sequence or column in candidates.named) and candidates.could_be_ids(column)
    ]
    named = [column for column in alternatives if column in candidates.named]
    if named and chosen not in candidates.named:
        return _require_unambiguous(candidates, named[0])
    if alternatives and candidates.table.cells.height > 1:
        raise candidates.ambiguity_error(chosen, alternatives)
    return chosen


def find_id_columns(
    table: Table, iids: pl.Series, is_list: bool = False, id_column: str | None = None
) -> tuple[str | None, str]:
    """Find the FID column, if there is one, and the IID column: by name, or else by which holds the samples' `iids`.

    `id_column` is the user's choice, and applies if the table has it. A list needs no column of values.
    """
    fid = table.find(*FID_NAMES)
    if iid := table.find(*filter(None, [id_column]), "iid"):
        return None if fid == iid else fid, iid
    candidates = _Candidates(table, iids, fid, is_list)
    first, *rest = table.columns
    # PLINK's own order is FID, IID, values.
    n_value_columns = 0 if is_list else 1
    second = rest[:1] if len(rest) > n_value_columns or not candidates.n_shared(first) else []
    iid = max([*candidates.named, *second, first], key=candidates.n_shared)
    if not candidates.n_shared(iid):
        # Nothing matches, so this only chooses the column that an error will quote.
        if not candidates.named and rest and table.is_number(rest[0]).all():
            iid = first
    elif not table.has_header:
        if second and _is_row_sequence(table.cells[first]) and candidates.could_be_ids(second[0]):
            iid = second[0]
    elif holds_row_numbers(table, iid):
        iid = _resolve_row_numbers(candidates, iid)
    else:
        iid = _require_unambiguous(candidates, iid)
    if fid is None and [iid] == second and not table.has_header:
        fid = first
    return None if fid == iid else fid, iid
