"""The loci's outcomes as the tables and draws of one run."""

import numpy as np
import polars as pl

from bayesgen_cli.data.genotypes import VARIANT_COLUMNS, VARIANT_SCHEMA
from bayesgen_cli.data.result import SUMMARY_SCHEMA
from bayesgen_cli.models.finemap.method import FinemapJob, Method
from bayesgen_cli.models.finemap.outcome import FIT_COLUMNS, SETS_SCHEMA, LocusOutcome
from bayesgen_cli.models.finemap.regions import Region
from bayesgen_cli.models.finemap.single import EFFECT_COLUMNS
from bayesgen_cli.models.finemap.study import FinemapStudy
from bayesgen_kernels.arrays import Floats

_LOCUS = {"locus": pl.String()}
_SCHEMAS = {
    "variants": {name: VARIANT_SCHEMA[name] for name in VARIANT_COLUMNS}
    | dict.fromkeys(FIT_COLUMNS, pl.Float64())
    | {"credible_set": pl.Int64()}
    | _LOCUS,
    "sets": _LOCUS | SETS_SCHEMA,
    "loci": _LOCUS
    | {"chrom": pl.String()}
    | dict.fromkeys(("start", "end", "n_variants"), pl.Int64())
    | {"lead": pl.String(), "neg_log10_p": pl.Float64(), "n_sets": pl.Int64(), "status": pl.String()},
    "summary": dict(SUMMARY_SCHEMA),
}


def _position_and_status(study: FinemapStudy, region: Region, outcome: LocusOutcome) -> pl.DataFrame:
    """Make the columns of `loci` that give a locus's position, status and notes."""
    variants = study.table.select("chrom", "pos")[region.rows]
    notes = " ".join(filter(None, (outcome.refusal, *outcome.failures, *outcome.warnings)))
    return variants.select(
        pl.col("chrom").first(),
        start=pl.col("pos").min(),
        end=pl.col("pos").max(),
        status=pl.lit("failed" if outcome.refusal or outcome.failures else "done"),
        note=pl.lit(notes or None, pl.String),
    )


def _per_sd(table: pl.DataFrame) -> pl.DataFrame:
    """Move effects that are per SD of the allele count to the columns `std_*`, and leave NA in their place."""
    if "beta" not in table.columns:
        return table
    effects = [name for name in EFFECT_COLUMNS if name in table.columns]
    return table.with_columns(
        *(pl.lit(None, pl.Float64).alias(name) for name in effects), pl.col(effects).name.prefix("std_")
    )


def gather_tables(
    study: FinemapStudy, regions: list[Region], outcomes: list[LocusOutcome], method: Method, job: FinemapJob
) -> dict[str, pl.DataFrame]:
    """Stack the loci's rows into the tables of the run, and add the counts of loci and sets to `summary`."""
    parts = {name: [pl.DataFrame(schema=schema)] for name, schema in _SCHEMAS.items()}
    for name, table in method.tables(job).items():
        parts.setdefault(name, []).append(table)
    for region, outcome in zip(regions, outcomes, strict=True):
        for name, table in outcome.tables.items():
            table = table.hstack(_position_and_status(study, region, outcome)) if name == "loci" else table
            named = table.with_columns(pl.repeat(region.name, table.height, dtype=pl.String, eager=True).alias("locus"))
            parts.setdefault(name, []).append(named.select("locus", *table.columns))
    tables = {name: pl.concat(each, how="diagonal_relaxed").fill_nan(None) for name, each in parts.items()}
    tables["loci"] = tables["loci"].select(
        pl.exclude("note"), tables["loci"].get_column("note", default=pl.Series("note", [], pl.String))
    )
    counts = {"n_loci": len(regions)} | ({} if method.samples else {"n_sets": tables["sets"].height})
    totals = pl.DataFrame({"parameter": list(counts), "estimate": [float(count) for count in counts.values()]})
    tables["summary"] = pl.concat([tables["summary"], totals], how="diagonal")
    return tables if study.per_allele else {name: _per_sd(table) for name, table in tables.items()}


def gather_draws(regions: list[Region], outcomes: list[LocusOutcome]) -> dict[str, Floats]:
    """Gather the loci's draws. They are stored as one array, so longer runs are thinned evenly to the shortest."""
    draws = {
        name if len(regions) == 1 else f"{region.name} {name}": values
        for region, outcome in zip(regions, outcomes, strict=True)
        for name, values in outcome.draws.items()
    }
    n_draws = min((values.shape[1] for values in draws.values()), default=0)
    return {name: values[:, np.arange(n_draws) * values.shape[1] // n_draws] for name, values in draws.items()}
