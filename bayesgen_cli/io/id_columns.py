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


def _counts_rows(cells: pl.Series) -> bool:
    """Say whether the cells run 1, 2, 3 ... as R numbers rows, or 0, 1, 2 ... as pandas does."""
    numbers = cells.cast(pl.Int64, strict=False)
    return not numbers.has_nulls() and numbers[0] in (0, 1) and bool((numbers.diff().drop_nulls() == 1).all())


def _counted_rows_before_sorting(cells: pl.Series) -> bool:
    """Tell whether the cells are row numbers in a shuffled order."""
    return _counts_rows(cells.cast(pl.Int64, strict=False).sort())


def holds_row_numbers(table: Table, column: str) -> bool:
    """Say whether a column is integers under an export's heading. A subset of rows keeps their old numbers."""
    is_export = (column in table.filler or _ROW_NAME_HEADING.fullmatch(column)) and table.has_header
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
    """The columns of one table, and how well each matches the samples' IDs."""

    def __init__(self, table: Table, iids: pl.Series, fid: str | None, is_list: bool) -> None:
        self.table, self.is_list, self._fid = table, is_list, fid
        self.known = without_number_format(iids)
        self.named = list(dict.fromkeys(column for name in IID_NAMES if (column := table.find(name))))

    def cells(self, column: str) -> pl.Series:
        """Give a column's cells as IDs, without any formatting as numbers."""
        return without_number_format(self.table.cells[column])

    def shared(self, column: str) -> int:
        """Count the column's distinct cells that are sample IDs."""
        return count_shared(self.cells(column), self.known)

    def could_be_ids(self, column: str) -> bool:
        """Say whether a column names each row once, and matches half of the rows or of the samples."""
        cells = self.table.cells[column]
        is_key = not cells.has_nulls() and (self.is_list or cells.n_unique() == cells.len())
        return is_key and 2 * self.shared(column) >= min(cells.n_unique(), self.known.len())

    def labels_each_row(self, column: str) -> bool:
        """Say whether a column is called an ID or is text, and names each row once, matched or not."""
        cells = self.table.cells[column]
        is_label = column in self.named or not self.table.is_number(column).any()
        return is_label and not cells.has_nulls() and cells.n_unique() == cells.len()

    def besides(self, chosen: str) -> list[str]:
        """List the other columns that would match rows to samples differently."""
        others = dict.fromkeys([*self.named, *self.table.columns[:COLUMNS_SEARCHED]])
        return [
            column
            for column in others
            if column not in (chosen, self._fid) and not _PARENT.match(column)
            if not (holds_row_numbers(self.table, column) or self.cells(column).equals(self.cells(chosen)))
        ]

    def ambiguous(self, chosen: str, alternatives: Sequence[str]) -> InputError:
        """Make the error for a table in which the IDs could be in several columns, or in none."""
        table, cure = self.table, "Name the column of sample IDs with --id, or call it IID."
        shown = [f"{column!r} ({examples(table.cells[column])})" for column in (chosen, *alternatives[:2])]
        if alternatives:
            return InputError(f"{table.source}: the sample IDs could be in {' or in '.join(shown)}. {cure}")
        return InputError(
            f"{table.source}: {shown[0]} looks like row numbers, and no other column holds sample IDs. "
            f"Add the IDs; or, if these are the IDs, give --id {chosen}."
        )


def _instead_of_row_numbers(found: _Candidates, chosen: str) -> str:
    """Settle a table whose best match is a column of row numbers, which in a matrix from R can be the IDs."""
    others, counts_rows = found.besides(chosen), _counts_rows(found.table.cells[chosen])
    if named := [column for column in others if column in found.named and found.shared(column)]:
        return _unless_ambiguous(found, max(named, key=found.shared))
    alternatives = [column for column in others if found.could_be_ids(column)]
    if found.is_list and len(others) == 1 and (alternatives or counts_rows):
        return others[0]
    alternatives += [
        column
        for column in others
        if column not in alternatives and found.labels_each_row(column) and (counts_rows or column in found.named)
    ]
    if alternatives or (counts_rows and found.shared(chosen) < found.known.n_unique()):
        raise found.ambiguous(chosen, alternatives)
    return chosen


def _unless_ambiguous(found: _Candidates, chosen: str) -> str:
    """Stop if another column has as good a claim, as `animal` has beside an `id` that only numbers the records."""
    counts_rows, is_named = _counted_rows_before_sorting(found.table.cells[chosen]), chosen in found.named
    alternatives = [
        column
        for column in found.besides(chosen)
        if (counts_rows or column in found.named) and found.could_be_ids(column)
    ]
    if not is_named and (named := [column for column in alternatives if column in found.named]):
        return _unless_ambiguous(found, named[0])
    if alternatives and found.table.cells.height > 1:
        raise found.ambiguous(chosen, alternatives)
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
    found = _Candidates(table, iids, fid, is_list)
    first, *rest = table.columns
    # PLINK's own order is FID, IID, values.
    second = rest[:1] if len(rest) > (not is_list) or not found.shared(first) else []
    iid = max([*found.named, *second, first], key=found.shared)
    if not found.shared(iid):
        iid = first if not found.named and rest and table.is_number(rest[0]).all() else iid
    elif not table.has_header:
        iid = second[0] if second and _counts_rows(table.cells[first]) and found.could_be_ids(second[0]) else iid
    elif holds_row_numbers(table, iid):
        iid = _instead_of_row_numbers(found, iid)
    else:
        iid = _unless_ambiguous(found, iid)
    if fid is None and [iid] == second and not table.has_header:
        fid = first
    return None if fid == iid else fid, iid
