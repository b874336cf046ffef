"""`--keep` and `--remove` for the commands that analyse a table of subjects, who need not all be genotyped."""

from collections.abc import Sequence

import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.dropped import dropped_rows, nothing_dropped
from bayesgen_cli.data.filters import NOT_KEPT, REMOVED
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.samples import without_number_format
from bayesgen_cli.io.id_tables import read_sample_list


def listed_subjects(
    ids: pl.Series, keep: Sequence[str], remove: Sequence[str], genotypes: Genotypes | None, source: str
) -> tuple[pl.Series, pl.DataFrame]:
    """Mark which of a table's `ids` the lists leave in, and record the others that the genotypes have not recorded."""
    wanted, dropped = pl.repeat(True, ids.len(), eager=True), [nothing_dropped()]
    if not (keep or remove):
        return wanted, dropped[0]
    keys = without_number_format(ids)
    counted, known = pl.Series(dtype=pl.String), [ids]
    if genotypes is not None:
        # A list may name only genotyped samples that the table lacks.
        counted = without_number_format(genotypes.dropped.filter(pl.col("reason").is_in([NOT_KEPT, REMOVED]))["id"])
        known += [genotypes.samples["iid"], counted]
    everyone = without_number_format(pl.concat(known)).unique(maintain_order=True)
    samples = everyone.to_frame("iid").with_columns(fid=pl.lit("0"))
    for lists, stay, reason in ((keep, True, NOT_KEPT), (remove, False, REMOVED)):
        if lists:
            listed = everyone.filter(read_sample_list(lists, samples, "subjects").found)
            leaving = wanted & (keys.is_in(listed.implode()) != stay)
            uncounted = ids.filter(leaving & ~keys.is_in(counted.implode())).unique(maintain_order=True)
            dropped.append(dropped_rows("sample", uncounted, reason))
            wanted &= ~leaving
    if not wanted.any():
        raise InputError(f"{source}: --keep and --remove leave no subject. Check the lists.")
    return wanted, pl.concat(dropped)
