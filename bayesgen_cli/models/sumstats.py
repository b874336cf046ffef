"""A study as one clean table, on a reference's alleles if one is given."""

from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.data.genotypes import VARIANT_COLUMNS
from bayesgen_cli.data.harmonise import TOOK_POSITIONS, Harmonised, harmonise
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.p_values import neg_log10_p_of, p_of
from bayesgen_cli.data.proxy_signs import require_consistent_signs
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.data.sumstats import SIZE_COLUMNS, SumStats

_MATCHED = (
    "Variants were matched to {} by ID or position and by alleles, allowing for swapped alleles and the other strand."
)
_CHECKED = "Variants whose z-score contradicted that predicted from their neighbours in LD were removed."


@dataclass(frozen=True)
class Cleaned:
    """A study after matching and checks, with what the `sumstats` command reports about them."""

    stats: SumStats
    matching: dict[str, Any] = field(default_factory=dict)
    """These counts go in the run record."""
    outliers: pl.DataFrame | None = None
    warnings: tuple[str, ...] = ()
    methods: Methods = field(default_factory=Methods)
    study_positions: pl.DataFrame | None = None
    """If the reference is on another genome build, this has the study's own `variant` and `pos`."""

    def result(self, tables: dict[str, pl.DataFrame]) -> Result:
        """Make a result of these tables, and add the table `outliers` if z was checked against LD."""
        stats = self.stats
        study = {"format": stats.file_format, "variants": stats.table.height, "case_share": stats.case_share}
        record = {
            "study": study | {"n_is_effective": stats.n_is_effective, "build": stats.build},
            "matching": self.matching,
        }
        tables = tables | ({} if self.outliers is None else {"outliers": self.outliers})
        return Result(tables, dropped=stats.dropped, methods=self.methods, warnings=self.warnings, record=record)


def _cleaned(study: Harmonised, source: str) -> Cleaned:
    """Report a study that was matched to a reference by allele alone, with no check against LD."""
    counts = {"matched": study.index.size, "swapped": study.swapped, "on_other_strand": study.flipped}
    return Cleaned(study.stats, counts, None, study.warnings, Methods(_MATCHED.format(source)), study.study_positions)


def match_to_list(stats: SumStats, variants: pl.DataFrame, source: str) -> Cleaned:
    """Put a study on the variants and alleles of a list, which `source` names in messages."""
    return _cleaned(harmonise(stats, variants, source), "a list")


def match_to_panel(stats: SumStats, panel: LDPanel, max_outliers: float | None = None, threads: int = 1) -> Cleaned:
    """Put a study on a panel's alleles, and drop the variants whose z contradicts its LD.

    It stops if those are over the share `max_outliers`.
    """
    from bayesgen_cli.models.ld.z_check import check_z_in_panel, without_outliers

    study = harmonise(stats, panel.variants, panel.name)
    require_consistent_signs(study, panel, max_outliers)
    z_check = check_z_in_panel(study, panel, threads)
    outliers = study.stats.table.select(
        *VARIANT_COLUMNS, "z", expected_z=pl.Series(z_check.expected), score=pl.Series(z_check.score)
    ).filter(z_check.outlier)
    kept = without_outliers(study, z_check, panel.name, max_outliers).stats
    cleaned = _cleaned(study, f"an LD panel of {panel.n_samples:,} samples")
    return replace(
        cleaned,
        stats=kept,
        matching=cleaned.matching | {"testable_by_ld": int(z_check.testable.sum()), "ld_outliers": outliers.height},
        outliers=outliers,
        methods=cleaned.methods + Methods(_CHECKED),
    )


def on_build(cleaned: Cleaned, study_build: str | None, wanted: str | None) -> Cleaned:
    """Choose between the study's positions and the reference's, and label them with their genome build.

    `study_build` is the build that the study's file declares, and `wanted` is --build. Positions are never lifted. If
    the study and the reference are on one build, only the label is set. Otherwise matching gave the study the
    reference's positions. It keeps those if `wanted` differs from `study_build`, and else gets its own back.
    """
    stats, study_positions = cleaned.stats, cleaned.study_positions
    if study_positions is None and wanted and stats.build not in (None, wanted):
        raise SettingError(
            f"--build {wanted}: {stats.source} is on {stats.build}, and positions are not lifted. Leave --build out. "
            "If you lifted them yourself, correct the file's metadata, or name their column with --column pos=NAME."
        )
    if study_positions is None or (study_build and wanted not in (None, study_build)):
        return replace(cleaned, stats=replace(stats, build=wanted or stats.build))
    if study_build is None:
        raise SettingError(
            f"{stats.source} and the reference are on different genome builds, and neither says which, so the "
            "positions cannot be labelled. For the study's own, leave the reference out. For the reference's, give "
            "--column pos=none and its --build."
        )
    table = (
        stats.table.drop("pos")
        .join(study_positions, "variant", "left", maintain_order="left")
        .select(stats.table.columns)
    )
    warnings = [warning.replace(TOOK_POSITIONS, "keep their own positions") for warning in cleaned.warnings]
    return replace(cleaned, stats=replace(stats, table=table, build=study_build), warnings=tuple(warnings))


def _integers_if_possible(sizes: pl.Series) -> pl.Series:
    """Convert sample sizes to integers if all of them are whole numbers."""
    integers = sizes.cast(pl.Int64, strict=False)
    return integers if integers.eq_missing(sizes).all() else sizes


def sumstats_table(stats: SumStats) -> pl.DataFrame:
    """Make the output table. Its p is the file's own where that was kept and is above 0, and otherwise that of z."""
    table = stats.table
    neg_log10_p = table.get_column("neg_log10_p", default=None)
    if neg_log10_p is None:
        neg_log10_p = neg_log10_p_of(table["z"])
    else:
        unknown = ~neg_log10_p.is_finite().fill_null(False)
        if unknown.any():
            neg_log10_p = neg_log10_p.clone().scatter(unknown.arg_true(), neg_log10_p_of(table["z"].filter(unknown)))
    n = _integers_if_possible(table["n"])
    optional_columns = [
        name for name in ("info", "maf", "low_confidence") if name in table.columns and table[name].count()
    ]
    columns = [*table.select(*VARIANT_COLUMNS, "freq", "beta", "se", "z"), p_of(neg_log10_p), n, neg_log10_p]
    output = pl.DataFrame([*columns, *table.select(optional_columns)])
    if stats.case_share is not None:
        output = output.with_columns(case_share=stats.case_share)
    sizes = [_integers_if_possible(table[name]) for name in SIZE_COLUMNS if name in table.columns]
    if stats.n_is_effective:
        sizes.append(n.alias("n_effective"))
    return output.with_columns(sizes)
