"""Working out what a study's sample sizes are: total or effective, and with how many cases.

The *counts* are the numbers of cases and controls. The effective size, 4 / (1/cases + 1/controls), is the size of a
study with equal power in which half of the samples are cases. `source` names the file in messages, and `column` is the
file's own name for the column in question.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.sumstats import SIZE_COLUMNS, effective_size
from bayesgen_cli.io.sumstats import plausible
from bayesgen_cli.io.sumstats.formats import BAYESGEN
from bayesgen_cli.io.sumstats.header import SumStatsHeader
from bayesgen_cli.io.sumstats.metadata import Metadata
from bayesgen_cli.io.sumstats.settings import SumStatsSettings

_FILE_COLUMNS = ("n_eff", "n_cases", "n_controls", "case_share")
# Sizes that differ by less than this share are the same but for rounding.
_ROUNDING = 0.01
# A few more samples than the stated counts is common. This many more means that the counts are of something else.
_MAX_RATIO_TO_COUNTS = 1.25
# Counts are often those of the whole study, which only the best-covered variants reach.
_BEST_COVERED_QUANTILE = 0.99

_N, _CASES, _CONTROLS = pl.col("n"), pl.col("n_cases"), pl.col("n_controls")


@dataclass(frozen=True)
class SampleSizes:
    """A table whose `n` is settled, with the fields of `SumStats` that say what it means."""

    table: pl.DataFrame
    case_share: float | None = None
    n_is_effective: bool = False


def _has_values(table: pl.DataFrame, column: str) -> bool:
    """Tell whether `column` exists and has any value that is not missing."""
    return column in table.columns and table[column].count() > 0


def _with_counts(table: pl.DataFrame, cases: float | None, controls: float | None) -> pl.DataFrame:
    """Give every variant the same numbers of cases and controls."""
    return table.with_columns(n_cases=pl.lit(cases, pl.Float64), n_controls=pl.lit(controls, pl.Float64))


def _share_of_cases(table: pl.DataFrame) -> float | None:
    """Return the median share of cases, or None if it is not known."""
    if _has_values(table, "n_cases"):
        share = table.select((_CASES / (_CASES + _CONTROLS)).median()).item()
    else:
        share = table["case_share"].median() if "case_share" in table.columns else None
    return share if isinstance(share, float) and 0 < share < 1 else None


def _complete_counts(table: pl.DataFrame) -> pl.DataFrame:
    """Fill in missing controls as N less the cases. Drop both columns unless they then give a share of cases."""
    if _has_values(table, "n_cases") and not _has_values(table, "n_controls"):
        table = table.with_columns(n_controls=pl.when(_N > _CASES).then(_N - _CASES))
    if _has_values(table, "n_cases") and _has_values(table, "n_controls") and _share_of_cases(table):
        return table
    return table.drop("n_cases", "n_controls", strict=False)


def _ratio(table: pl.DataFrame, size: pl.Expr, other: pl.Expr) -> float:
    """Return the ratio of two sizes at the best-covered variants, or 1 if it is not known."""
    ratio = table.select((size / other).fill_nan(None).quantile(_BEST_COVERED_QUANTILE)).item()
    return 1.0 if ratio is None else ratio


def _n_is_total(table: pl.DataFrame, column: str, source: str) -> bool:
    """Judge a column `n` by the counts of cases and controls.

    An effective size that is summed over cohorts is at most that of the pooled counts, so any larger N is a total.
    """
    ratio_to_total = _ratio(table, _N, _CASES + _CONTROLS)
    if ratio_to_total > _MAX_RATIO_TO_COUNTS:
        raise InputError(
            f"{source}: {column!r} is {ratio_to_total:.3g} times the sum of the cases and controls, so one of them is "
            "not what its name says. Give the right sizes with --n-cases and --n-controls, or with --n."
        )
    return ratio_to_total > 1 - _ROUNDING or _ratio(table, _N, effective_size(_CASES, _CONTROLS)) > 1 + _ROUNDING


def _is_half(table: pl.DataFrame, column: str, columns: Mapping[str, str], source: str) -> bool:
    """Tell whether the effective size in `n` is 2 / (1/cases + 1/controls), which some consortia report."""
    has_counts = _has_values(table, "n_cases")
    if has_counts:
        ratio_to_effective = _ratio(table, _N, effective_size(_CASES, _CONTROLS))
        if round(ratio_to_effective, 3) == 0.5:
            return True
        if ratio_to_effective > 0.5 + _ROUNDING:
            return False
    if not plausible.effective_n_is_halved(table):
        return False
    if not (has_counts or "odds_ratio" in columns):
        raise InputError(
            f"{source}: by the standard errors, {column!r} is half the effective sample size, if the effects are log "
            f"odds ratios. If they are, give --column n_eff_half={column}; if not, --column n={column}."
        )
    return True


def _as_effective(
    table: pl.DataFrame, column: str, header: SumStatsHeader, as_stated: bool, source: str
) -> SampleSizes:
    """Take `n` as an effective size, and double it if it proves to be a half, unless it is to be taken `as_stated`."""
    if not as_stated and _is_half(table, column, header.columns, source):
        log.warning(
            f"{source}: {column!r} is half the effective sample size, so it was doubled. "
            f"--column n_eff={column} takes it as it is."
        )
        table = table.with_columns(_N * 2)
    return SampleSizes(table, case_share=0.5, n_is_effective=True)


def _as_total(table: pl.DataFrame, equalise_power: bool) -> SampleSizes:
    """Take `n` as a total size.

    With `equalise_power`, each variant's n becomes n v(1 - v) / (s(1 - s)), for its own share of cases v and the median
    share s. That is the total which would have the same power at the median share.
    """
    share = _share_of_cases(table)
    if share and equalise_power and _has_values(table, "n_cases"):
        # In a meta-analysis, a variant that lacks a cohort rich in cases has lost more power than its total shows.
        variant_share = _CASES / (_CASES + _CONTROLS)
        relative_power = (variant_share * (1 - variant_share) / (share * (1 - share))).fill_nan(None).fill_null(1)
        table = table.with_columns(n=pl.when(relative_power > 0).then(_N * relative_power))
    return SampleSizes(table, share)


def _from_file(
    table: pl.DataFrame, header: SumStatsHeader, metadata: Metadata, settings: SumStatsSettings, source: str
) -> SampleSizes:
    """Settle the sizes from the file's columns and metadata.

    A column of effective sizes comes first. A column `n` is a total, unless the counts show it to be effective. With
    neither, N is the sum of the counts, or else the metadata's.
    """
    table, columns = _complete_counts(table), header.columns
    if not _has_values(table, "n_cases") and metadata.cases is not None:
        table = _with_counts(table, metadata.cases, metadata.controls)
    has_counts = _has_values(table, "n_cases")

    if _has_values(table, "n_eff"):
        if not has_counts and table.select((pl.col("n_eff") < _N).any()).item():
            table = table.with_columns(n_total=_N)
        # Only a foreign file's own column, which the user did not name, is suspected of being a half.
        as_stated = "n_eff" not in columns or "n_eff" in settings.columns or header.file_format == BAYESGEN
        return _as_effective(table.with_columns(n="n_eff"), columns.get("n_eff", ""), header, as_stated, source)
    if not _has_values(table, "n"):
        table = table.with_columns(n=_CASES + _CONTROLS if has_counts else pl.lit(metadata.n, pl.Float64))
    elif has_counts and not _n_is_total(table, columns["n"], source):
        log.info(f"{source}: {columns['n']!r} is not the sum of the cases and controls, so it is an effective size.")
        return _as_effective(table, columns["n"], header, as_stated=False, source=source)
    elif has_counts:
        # Where the counts are those of the whole study, a variant with fewer samples has fewer of each.
        table = table.with_columns(_N.fill_null(_CASES + _CONTROLS))
        constant_counts = table["n_cases"].min() == table["n_cases"].max()
        if constant_counts and table["n"].min() != table["n"].max():
            cases = (_CASES * _N / (_CASES + _CONTROLS)).round()
            scaled = table.with_columns(n_cases=cases, n_controls=_N - cases)
            return SampleSizes(scaled, _share_of_cases(table))
    return _as_total(table, settings.need_n)


def settle_sample_sizes(
    table: pl.DataFrame, header: SumStatsHeader, metadata: Metadata, settings: SumStatsSettings, source: str
) -> SampleSizes:
    """Fill `n` from the user's sizes, or else the file's columns, or else its metadata, and say what it is."""
    if settings.n is None and settings.n_cases is None:
        sizes = _from_file(table, header, metadata, settings, source)
    else:
        if any(_has_values(table, column) for column in ("n", *_FILE_COLUMNS)):
            log.info(f"{source}: the sample size that was given replaces the file's own.")
        table = _with_counts(table.drop(_FILE_COLUMNS, strict=False), settings.n_cases, settings.n_controls)
        table = table.with_columns(n=pl.lit(settings.n, pl.Float64).fill_null(_CASES + _CONTROLS))
        sizes = SampleSizes(table, _share_of_cases(table))
    if settings.need_n and not _has_values(sizes.table, "n"):
        raise InputError(
            f"{source}: there is no sample size. Give --n, or --n-cases and --n-controls, or --column n=NAME."
        )
    unused = ["n_eff", "case_share", *(name for name in SIZE_COLUMNS if not _has_values(sizes.table, name))]
    return SampleSizes(sizes.table.drop(unused, strict=False), sizes.case_share, sizes.n_is_effective)
