"""The meta-analysis of GWAS: gathering the studies, pooling each variant, and the tables.

A variant's effects are pooled with the weights 1 / (variance + tau2), where tau2 is the variance between studies, or 0
for fixed effects. *Moderators* are properties of the studies on which the effects are regressed.

`GatheredStudies` holds the union of the studies' variants, with alleles aligned. Its `read` gives one *chunk* of
variants as arrays of studies by variants, with NaN where absent: `effect`, `variance`, `freq`, `n` and, for
case-control studies, the `SIZES`. `row_types` lists the fields that each study has.
"""

import tempfile
from collections.abc import Iterable
from functools import partial
from typing import BinaryIO, cast

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.alleles import variant_labels
from bayesgen_cli.data.chromosomes import genome_order
from bayesgen_cli.data.design import Design
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.p_values import MEDIAN_CHI_SQUARE
from bayesgen_cli.data.result import SUMMARY_SCHEMA, Methods, Result
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_cli.inference.meta_analysis import Effects, meta_regression, pooled
from bayesgen_cli.models.findings import findings_result
from bayesgen_cli.models.meta.checks import StudyChecks
from bayesgen_cli.models.meta.evidence import CheckEvidence
from bayesgen_cli.models.meta.gather import CHUNK, SIZES, GatheredStudies, gather
from bayesgen_cli.models.meta.settings import METHODS, MetaSettings
from bayesgen_kernels.arrays import Bools, Floats

_SIGNS = np.frombuffer(b"?-0+", np.uint8)
"""The column `direction` shows each study's effect as absent, negative, zero or positive."""
_LEADS = 6
"""The table `forest` has this many loci."""
_LEAD_SPACING = 1_000_000
"""Their lead variants are at least this many bases apart."""
_LEAD_CANDIDATES = 5000
"""They are chosen from this many top variants."""


def _sizes(gathered: GatheredStudies, results: dict[str, Floats], present: Bools) -> list[pl.Series]:
    """Sum each kind of sample size that every study gives. A total is never added to an effective size.

    The column `n` sums the total sizes. If all studies are case-control and one lacks a total, it sums effective sizes.
    """

    def summed(name: str, values: Floats) -> pl.Series:
        return pl.Series(name, values.sum(axis=0, where=present), nan_to_null=True)

    common = [name for name in SIZES[1:] if all(name in row_type.names for row_type in gathered.row_types)]
    is_case_control = np.array([["n_effective" in row_type.names] for row_type in gathered.row_types])
    totals = np.where(is_case_control, results.get("n_total", np.nan), results["n"])
    if is_case_control.all() and not all("n_total" in row_type.names for row_type in gathered.row_types):
        totals = results["n_effective"]
    return [summed("n", totals), *(summed(name, results[name]) for name in common)]


def _pool_chunk(
    gathered: GatheredStudies, settings: MetaSettings, moderators: Design | None, chunk: int
) -> tuple[pl.DataFrame, CheckEvidence]:
    """Pool one chunk of variants. Return its rows of the table `meta`, and its evidence for the checks of studies."""
    results = gathered.read(chunk)
    effects = Effects(results["effect"], results["variance"])
    present = ~np.isnan(effects.estimates)
    table = pooled(effects, settings.method, settings.wald)
    if settings.by_size:
        table = table.with_columns(pl.lit(None, pl.Float64).alias(name) for name in ("beta", "se", "tau2"))
    # The pooled frequency is the inverse-variance weighted mean over the studies that give one.
    weights = np.divide(1, effects.variances, out=np.zeros(present.shape), where=~np.isnan(results["freq"]))
    with np.errstate(invalid="ignore"):
        freq = (weights * np.nan_to_num(results["freq"])).sum(axis=0) / weights.sum(axis=0)
    directions = np.sign(np.where(present, effects.estimates, 0)).astype(np.int8)
    # Each study gives one byte, and a variant's bytes are read as one string, such as "+-?".
    signs = _SIGNS.take((directions + 2) * present).T.copy().view(f"S{len(present)}").ravel()
    n, *counts = _sizes(gathered, results, present)
    # `pooled` gives five columns for the effect and its test, four for heterogeneity, and then any others.
    table = table.select(
        pl.Series("freq", freq, nan_to_null=True),
        *table.columns[:5],
        n,
        *table.columns[5:9],
        pl.Series("n_studies", effects.n_studies, dtype=pl.UInt16),
        pl.Series("direction", signs).cast(pl.String),
        *counts,
        *table.columns[9:],
    )
    if moderators is not None:
        table = table.hstack(meta_regression(effects, moderators, settings.method, settings.wald))
    return table, CheckEvidence.of_chunk(gathered, chunk, results)


def _forest(gathered: GatheredStudies, table: pl.DataFrame, settings: MetaSettings) -> pl.DataFrame:
    """Tabulate each study's own result at the lead variants of the best loci."""
    best = table.with_row_index().top_k(_LEAD_CANDIDATES, by=["neg_log10_p", "variant"])
    best = best.sort("neg_log10_p", "variant", descending=True)
    parts: list[pl.DataFrame] = []
    while best.height and len(parts) < _LEADS:
        lead = best.row(0, named=True)
        results, column = gathered.read(lead["index"] // CHUNK), lead["index"] % CHUNK
        beta, se = results["effect"][:, column], np.sqrt(results["variance"][:, column])
        effect_scale = np.nan if settings.by_size else 1  # Pooling by sample size has no effect sizes to show.
        by_study = {
            "variant": lead["variant"],
            "study": gathered.studies["study"],
            "beta": effect_scale * beta,
            "se": effect_scale * se,
        }
        by_study["z"] = beta / se
        parts.append(pl.DataFrame(by_study).fill_nan(None).drop_nulls("z"))
        near = (pl.col("chrom") == pl.lit(lead["chrom"])) & (
            (pl.col("pos") - pl.lit(lead["pos"])).abs() < _LEAD_SPACING
        )
        best = best.slice(1).filter(~near.fill_null(False))
    return pl.concat(parts)


def _describe(n_studies: int, settings: MetaSettings, moderators: Design | None) -> Methods:
    """Write the methods paragraph."""
    text = f"{n_studies} studies were matched by variant and allele, and combined with {METHODS[settings.method]}"
    methods = Methods(f"{text} (Willer et al. 2010).", ("willer2010",))
    if settings.method == "random" and not settings.wald:
        methods += Methods(
            "Tests were Knapp and Hartung's (2003), at the least favourable of the plausible variances.", ("knapp2003",)
        )
    if settings.genomic_control:
        methods += Methods(
            "Each study was first corrected by genomic control (Devlin and Roeder 1999).", ("devlin1999",)
        )
    return methods + Methods(
        "" if moderators is None else f"Effects were regressed on {', '.join(moderators.names[1:])}."
    )


def meta_analyse(
    studies: Iterable[SumStats],
    settings: MetaSettings | None = None,
    moderators: Design | None = None,
    threads: int = 1,
) -> Result:
    """Meta-analyse studies of one trait. The tables are `meta`, `summary`, `studies` and `forest`.

    `studies` may be a generator, since only one is in memory at a time. `moderators`, for a meta-regression, has a row
    for each study.
    """
    settings = settings or MetaSettings()
    if settings.by_size and moderators is not None:
        raise SettingError("--moderators explains effect sizes, and --method sample-size has none. Change --method.")
    with tempfile.TemporaryFile() as spool, threadpool_limits(1):
        gathered = gather(studies, settings, cast(BinaryIO, spool))
        pool_chunk = partial(_pool_chunk, gathered, settings, moderators)
        parts, evidence = zip(*map_in_order(pool_chunk, gathered.chunks, threads), strict=True)
        StudyChecks(gathered, CheckEvidence.of_genome(evidence, gathered.variants), settings, moderators).run()
        variants = gathered.variants.drop("freq").with_columns(variant=variant_labels(gathered.variants))
        table = variants.hstack(pl.concat(parts))
        del parts, evidence
        enough = table["n_studies"] >= settings.required_studies
        if not enough.any():
            raise InputError(
                f"no variant is in {settings.required_studies} studies. Check the files and --min-studies."
            )
        # With few studies, random effects give no locus a small p.
        strength = -pl.col("p_fixed").log10() if "p_fixed" in table.columns else pl.col("neg_log10_p")
        forest = _forest(gathered, table.with_columns(neg_log10_p=pl.when(enough).then(strength)), settings)
    too_few_studies = dropped_rows(
        "variant", table["variant"].filter(~enough), f"in fewer than {settings.required_studies} studies"
    )
    order = genome_order(variants)
    order = order[enough.to_numpy()[order]]
    if not np.array_equal(order, np.arange(table.height)):
        table = pl.DataFrame([table.drop_in_place(name).gather(order) for name in table.columns])
    inflation = table.select((pl.col("z") ** 2).median()).item() / MEDIAN_CHI_SQUARE
    estimates = {"n_studies": gathered.studies.height, "n_variants": table.height, "lambda_gc": inflation}
    summary = pl.from_dicts(
        [{"parameter": name, "estimate": value} for name, value in estimates.items()], SUMMARY_SCHEMA
    )
    return Result(
        {"meta": table, "summary": summary, "studies": gathered.studies, "forest": forest},
        dropped=pl.concat([gathered.dropped, too_few_studies]),
        methods=_describe(gathered.studies.height, settings, moderators),
        warnings=tuple(gathered.warnings),
        record={"model": settings.method, "n_variants": table.height},
    )


def check_meta(
    studies: Iterable[SumStats], settings: MetaSettings, moderators: Design | None = None, threads: int = 1
) -> Result:
    """Match and check the studies as `meta_analyse` does, and report on each without pooling them."""
    with tempfile.TemporaryFile() as spool:
        gathered = gather(studies, settings, cast(BinaryIO, spool))
        chunks = map_in_order(lambda k: CheckEvidence.of_chunk(gathered, k, gathered.read(k)), gathered.chunks, threads)
        StudyChecks(gathered, CheckEvidence.of_genome(list(chunks), gathered.variants), settings, moderators).run()
    rows = gathered.studies.with_columns(pl.selectors.float().round_sig_figs(6)).rows(named=True)
    findings = [(row["study"], item, value) for row in rows for item, value in row.items() if item != "study"]
    return findings_result(
        [*findings, ("all", "variants", gathered.variants.height)], gathered.dropped, gathered.warnings
    )
