"""The per-variant weights of the LDAK model, which `polygenic` and `ldsc h2` both take."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bayesgen.options import File, Options, file
from bayesgen.run import Run
from bayesgen_cli.models.ld.ldak_settings import COMPUTED_WEIGHTS

if TYPE_CHECKING:
    import polars as pl

    from bayesgen_cli.data.variant_values import VariantValues


class LdakWeightOptions(Options):
    ld_weights: File = file(
        "LDAK: down-weight variants that are in LD with many others. A file has IDs and weights.",
        "none|thin|classic|FILE",
        shown_default="none",
    )
    info_scores: File = file("LDAK: scale prior variances by this table's imputation scores.")


def load_ld_weights(options: LdakWeightOptions, run: Run, variants: pl.Series) -> str | VariantValues:
    """Give the kind of LD weights to compute, or the weights in the file that `--ld-weights` names."""
    from bayesgen_cli.io.variant_values import read_ld_weights

    if (kind := (options.ld_weights or "none").lower()) in ("none", *COMPUTED_WEIGHTS):
        return kind
    run.add_inputs([options.ld_weights])
    return read_ld_weights(str(options.ld_weights), variants)


def load_info_scores(options: LdakWeightOptions, run: Run, variants: pl.Series) -> VariantValues | None:
    """Read the table of imputation scores, if there is one."""
    from bayesgen_cli.io.variant_values import read_info_scores

    run.add_inputs([options.info_scores])
    return None if options.info_scores is None else read_info_scores(options.info_scores, variants)
