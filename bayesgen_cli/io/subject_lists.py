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
    """Mark which of a table's `ids` pass the `keep` and `remove` lists, and make a record of those that do not.

    Samples that the genotypes' filters have already recorded as dropped are not recorded again.
    """
    wanted, dropped = pl.repeat(True, ids.len(), eager=True), [nothing_dropped()]
    if not (keep or remove):
        return wanted, dropped[0]
    normalised_ids = without_number_format(ids)
    already_dropped, known = pl.Series(dtype=pl.String), [ids]
    if genotypes is not None:
        # A list may name only genotyped samples that the table lacks.
        already_dropped = without_number_format(
            genotypes.dropped.filter(pl.col("reason").is_in([NOT_KEPT, REMOVED]))["id"]
        )
        known += [genotypes.samples["iid"], already_dropped]
    all_ids = without_number_format(pl.concat(known)).unique(maintain_order=True)
    samples = all_ids.to_frame("iid").with_columns(fid=pl.lit("0"))
    for lists, is_keep_list, reason in ((keep, True, NOT_KEPT), (remove, False, REMOVED)):
        if lists:
            listed = all_ids.filter(read_sample_list(lists, samples, "subjects").found)
            removed = wanted & (normalised_ids.is_in(listed.implode()) != is_keep_list)
            newly_dropped = ids.filter(removed & ~normalised_ids.is_in(already_dropped.implode())).unique(
                maintain_order=True
            )
            dropped.append(dropped_rows("sample", newly_dropped, reason))
            wanted &= ~removed
    if not wanted.any():
        raise InputError(f"{source}: --keep and --remove leave no subject. Check the lists.")
    return wanted, pl.concat(dropped)
