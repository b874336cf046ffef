"""The loci's outcomes as the tables of one run."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from bayesgen_cli.data.result import SUMMARY_SCHEMA
from bayesgen_cli.models.coloc.comparisons import LocusOutcome
from bayesgen_cli.models.coloc.hypotheses import HYPOTHESES
from bayesgen_cli.models.coloc.matching import MatchedStudies
from bayesgen_cli.models.coloc.settings import ColocSettings

MIN_OVERLAP = 0.5
"""A comparison is doubtful if the shared variants hold less of either trait's posterior probability than this."""
COLOCALISED = 0.8
"""The summary counts the comparisons whose H4 reaches this customary limit."""

_OPTIONAL_COLUMNS = pl.Schema(
    {"signal1": pl.Int64(), "signal2": pl.Int64(), "sd_y1": pl.Float64(), "sd_y2": pl.Float64(), "note": pl.String()}
)


def _at_rows(studies: MatchedStudies, rows: pl.Series) -> pl.DataFrame:
    """Return the variant columns and both traits' z, for rows of the second study."""
    second_rows = rows.to_numpy()
    first_rows = studies.variant[second_rows]
    return studies.variants[first_rows].with_columns(z1=studies.first.z[first_rows], z2=studies.second.z[second_rows])


def _note() -> pl.Expr:
    """Add to the column `note` a remark on any trait whose signal lies mostly at variants that the other lacks."""
    remarks = (
        pl.when(pl.col(f"overlap{trait}") < MIN_OVERLAP).then(pl.lit(f"The shared variants miss trait {trait}'s peak."))
        for trait in (1, 2)
    )
    return pl.concat_str("note", *remarks, separator=" ", ignore_nulls=True).replace("", None).alias("note")


def _main_table(studies: MatchedStudies, comparisons: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Make the table `coloc`, which names each comparison's lead variants and gives the direction of its effects."""
    shared = _at_rows(studies, comparisons["row"])
    same_sign = pl.col("z1") * pl.col("z2")
    direction = pl.when(same_sign > 0).then(pl.lit("same")).when(same_sign < 0).then(pl.lit("opposite"))
    table = comparisons.with_columns(
        _note(),
        *shared.select("effect_allele", "z1", "z2"),
        **{name: _at_rows(studies, comparisons[name])["variant"] for name in ("lead1", "lead2")},
        shared_variant=shared["variant"],
    )
    return table.select(
        *keys,
        *HYPOTHESES,
        *("n_variants", "lead1", "lead2", "shared_variant", "pp_shared", "effect_allele", "z1", "z2"),
        pl.when(studies.has_alleles).then(direction).alias("direction"),
        *("overlap1", "overlap2", "sd_y1", "sd_y2", "note"),
    ).fill_nan(None)


def _variants_table(studies: MatchedStudies, variants: pl.DataFrame, keys: pl.DataFrame) -> pl.DataFrame:
    """Make the table `variants`. `keys` has the columns that name each comparison."""
    values = variants.select(
        pl.col("log_bf1").alias("log10_bf1") / np.log(10),
        pl.col("log_bf2").alias("log10_bf2") / np.log(10),
        pl.selectors.by_name("pp_shared", "r2_shared", require_all=False),
    )
    return keys[variants["comparison"]].hstack(_at_rows(studies, variants["row"])).hstack(values)


def _summary(table: pl.DataFrame, settings: ColocSettings) -> pl.DataFrame:
    """Make the table `summary`, of the priors and the counts."""
    values = {name: getattr(settings, name) for name in ("p1", "p2", "p12")} | {
        "n_loci": table["locus"].n_unique(),
        "n_comparisons": table.height,
        "n_colocalised": (table["pp_h4"] >= COLOCALISED).sum(),
    }
    estimates = pl.DataFrame({"parameter": list(values), "estimate": [float(value) for value in values.values()]})
    return pl.concat([pl.DataFrame(schema=SUMMARY_SCHEMA), estimates], how="diagonal")


def gather_tables(
    studies: MatchedStudies, outcomes: Sequence[tuple[str, LocusOutcome]], settings: ColocSettings, has_signals: bool
) -> dict[str, pl.DataFrame]:
    """Stack the outcomes, each of which comes with its locus's name, into `coloc`, `variants` and `summary`."""
    of_comparisons, of_variants, n_before = [pl.DataFrame(schema=_OPTIONAL_COLUMNS)], [], 0
    for name, outcome in outcomes:
        if outcome.comparisons is not None and outcome.variants is not None:
            of_comparisons.append(outcome.comparisons.with_columns(locus=pl.lit(name)))
            of_variants.append(outcome.variants.with_columns(pl.col("comparison") + n_before))
            n_before += outcome.comparisons.height
    comparisons, keys = pl.concat(of_comparisons, how="diagonal", rechunk=True), ["locus"]
    if studies.name_column:
        comparisons = comparisons.with_columns(studies.gene_names[comparisons["gene"]].alias(studies.name_column))
        keys.append(studies.name_column)
    if has_signals:
        keys += ["signal1", "signal2"]
    table = _main_table(studies, comparisons, keys)
    variants = _variants_table(studies, pl.concat(of_variants), table.select(keys))
    return {"coloc": table, "variants": variants, "summary": _summary(table, settings)}
