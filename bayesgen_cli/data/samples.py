"""The one place where the rows of a table are matched to genotyped samples.

As in PLINK, a sample has an individual ID (IID) and a family ID (FID). In messages, `source` names the table, and
`measured` is what the samples have, such as "genotypes".
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_kernels.arrays import Bools, Ints


@dataclass(frozen=True)
class SampleMatch:
    """The correspondence between the genotyped samples and the rows of a table."""

    rows: Ints
    """For each genotyped sample, its row in the table, or -1."""
    unmatched: pl.Series
    """The IIDs of the table's other rows, sorted."""

    @property
    def found(self) -> Bools:
        """Whether each genotyped sample is in the table."""
        return self.rows >= 0

    def take(self, column: pl.Series) -> pl.Series:
        """Put a column of the table in the genotypes' order, with null for the samples that it lacks."""
        # A null is appended, for the samples that the table lacks to point to.
        return column.extend_constant(None, 1).gather(np.where(self.found, self.rows, column.len()))

    def dropped(self, reason: str, already: pl.DataFrame | None = None) -> pl.DataFrame:
        """Record the table's unmatched rows. A sample that a filter has `already` dropped is not counted again."""
        ids = self.unmatched
        recorded = None if already is None else already.filter(pl.col("kind") == "sample")["id"]
        if recorded is not None and recorded.len():
            ids = ids.filter(~_without_case(ids).is_in(_without_case(recorded).implode()))
        return dropped_rows("sample", ids, reason)


def without_number_format(ids: pl.Series) -> pl.Series:
    """Spell numeric IDs as a spreadsheet or R does on reading them: `007`, `7.0` and `7e+00` all become `7`."""
    number = ids.cast(pl.Float64, strict=False)
    digits = number.cast(pl.Int64, strict=False).cast(pl.String)
    rows = ((number % 1 == 0) & (digits != ids)).arg_true()
    if rows.is_empty():
        return ids
    # R writes round numbers as 1e+05. A spreadsheet's 1.23457E+11 has lost digits, and is left as it is.
    is_r_notation = ids[rows].str.contains(r"^\d(\.\d+)?e\+\d\d$")
    plain = ids[rows].str.replace(r"^0*(\d+)(?:\.0)?$", "${1}")
    return ids.clone().scatter(rows, digits[rows].fill_null(plain).zip_with(is_r_notation, plain))


def _without_case(ids: pl.Series) -> pl.Series:
    """Normalise IDs for a comparison that ignores letter case and the formatting of numbers."""
    return without_number_format(ids).str.to_lowercase()


def _as_r_names(ids: pl.Series) -> pl.Series:
    """Spell IDs as R does in a column heading, where `12-A` becomes `X12.A`."""
    return ids.str.replace_all(r"[^\w.]", ".").str.replace(r"^(\d)", "X${1}")


_RESPELLINGS: dict[str, Callable[[pl.Series], pl.Series]] = {
    "leading zeros or number format": without_number_format,
    "letter case": _without_case,
    "R's rules for names": _as_r_names,
}


def _respelled(samples: pl.DataFrame, ids: pl.DataFrame, key: str, source: str, measured: str) -> pl.DataFrame:
    """Give the table's unmatched IDs the samples' spelling, where a program has changed it and no two then collide."""
    sample_ids = samples[key].drop_nulls().unique(maintain_order=True)
    for change, respell in _RESPELLINGS.items():
        table_ids = ids[key].drop_nulls().unique(maintain_order=True)
        unmatched_samples = sample_ids.filter(~sample_ids.is_in(table_ids.implode()))
        unmatched_rows = table_ids.filter(~table_ids.is_in(sample_ids.implode()))
        if unmatched_samples.is_empty() or unmatched_rows.is_empty():
            break
        pairs = pl.DataFrame({"table": unmatched_rows, "key": respell(unmatched_rows)}).join(
            pl.DataFrame({"sample": unmatched_samples, "key": respell(unmatched_samples)}),
            on="key",
            maintain_order="left",
        )
        if pairs.is_empty():
            continue
        example = f"{pairs['table'][0]!r} and {pairs['sample'][0]!r}"
        for side in (sample_ids, table_ids):
            if (colliding := side.filter(respell(side).is_duplicated())).len():
                same = colliding.filter(respell(colliding) == respell(colliding)[0])
                raise InputError(
                    f"{source}: some IDs differ from those of the {measured} only in {change}, as {example} do. They "
                    f"cannot be joined, since {examples(same)} would then be one sample. Make the IDs agree exactly."
                )
        log.info(f"{source}: matched {pairs.height:,} IDs that differ only in {change}, as {example} do.")
        ids = ids.with_columns(pl.col(key).replace(pairs["table"], pairs["sample"]))
    return ids


def _has_families(ids: pl.DataFrame) -> bool:
    """Say whether the FIDs carry information. Files without families fill that column with 0 or the IID."""
    return bool(((ids["fid"] != "0") & (ids["fid"] != ids["iid"])).any())


def _labels(ids: pl.DataFrame, keys: list[str]) -> pl.Series:
    """Join each sample's ID columns into one label for messages."""
    return ids.select(pl.concat_str(keys, separator=" ", ignore_nulls=True)).to_series()


def _refuse_repeats(ids: pl.DataFrame, keys: list[str], source: str, cure: str) -> None:
    """Refuse duplicate sample IDs, and name the lines of the first pair if they are known."""
    repeated = ids.filter(ids.select(keys).is_duplicated())
    if repeated.height:
        labels = _labels(repeated, keys)
        place = ""
        if "line" in ids.columns:
            place = ", lines {} and {}".format(*repeated["line"].filter(labels == labels[0]))
        raise InputError(f"{source}{place}: duplicate sample ID {examples(labels.unique(maintain_order=True))}. {cure}")


def _hint(samples: pl.DataFrame, ids: pl.DataFrame, measured: str) -> str:
    """Explain a failure to match, if one side has joined FID and IID into a single ID."""
    iid = pl.col("iid")
    joined = pl.concat_str(pl.col("fid").fill_null(iid), iid, separator="_")
    for in_samples, in_table, hint in (
        (iid, joined, f"The {measured} join FID and IID with `_`. "),
        (joined, iid, "The table joins FID and IID with `_`. "),
    ):
        if set(samples.select(in_samples).to_series()) & set(ids.select(in_table).to_series()):
            return hint
    return ""


def match_samples(
    samples: pl.DataFrame, ids: pl.DataFrame, source: str, is_list: bool = False, measured: str = "genotypes"
) -> SampleMatch:
    """Join on IID if that is unique on both sides, else on FID and IID.

    `ids` has `iid`, `fid` (null if the table has none) and, for messages, perhaps `line`. A list (`is_list`)
    carries no values, so it may name a sample twice, or by IID alone name several. `measured` is what
    the `samples` have, for messages.
    """
    ids = _respelled(samples, ids, "iid", source, measured)
    if is_list:
        ids = ids.unique(["fid", "iid"], keep="first", maintain_order=True)
    unique = not (samples["iid"].is_duplicated().any() or ids["iid"].is_duplicated().any())
    families = _has_families(samples) and _has_families(ids)
    if families and not unique:
        ids = _respelled(samples, ids, "fid", source, measured)
    keys = ["fid", "iid"] if families and not unique else ["iid"]
    if is_list:
        ids = ids.unique(keys, keep="first", maintain_order=True)
    else:
        _refuse_repeats(ids, keys, source, "Give each sample one row, or name the IDs' column with --id.")
        _refuse_repeats(samples, keys, f"{source} cannot be matched to the genotypes", "Give it their FID column too.")

    numbered = ids.select("fid", "iid").with_row_index("row")
    joined = samples.select("fid", "iid").join(numbered, on=keys, how="left", maintain_order="left")
    rows = joined["row"].cast(pl.Int64).fill_null(-1).to_numpy()
    if (rows < 0).all():
        hint = _hint(samples, ids, measured) if keys == ["iid"] else "IIDs repeat, so FIDs must match too. "
        raise InputError(
            f"{source}: no sample ID is shared with the {measured}. The table has {examples(_labels(ids, keys))}; "
            f"the {measured} have {examples(_labels(samples, keys))}. "
            f"{hint}Make them agree, or name the IDs' column with --id."
        )
    conflicts = joined.filter(pl.col("fid") != pl.col("fid_right")) if families and unique else joined.clear()
    if conflicts.height:
        log.warning(
            f"{source}: matched by IID, though the genotypes give another FID to {conflicts.height:,} of the samples "
            f"({examples(conflicts['iid'])})."
        )
    used = np.zeros(ids.height, bool)
    used[rows[rows >= 0]] = True
    return SampleMatch(rows, ids["iid"].filter(~used).sort())
