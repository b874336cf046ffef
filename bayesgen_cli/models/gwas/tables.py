"""From a scan's arrays to a trait's tables."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.p_values import MEDIAN_CHI_SQUARE, neg_log10_p_of, normal_scores, p_of
from bayesgen_cli.data.result import SUMMARY_SCHEMA
from bayesgen_cli.models.gwas import permutation
from bayesgen_cli.models.gwas.plain import BETA, EXTRA, SE, Z
from bayesgen_cli.models.gwas.scan import Scan
from bayesgen_cli.models.gwas.settings import Settings
from bayesgen_cli.models.gwas.study import Analysis
from bayesgen_cli.models.nonnormal.permutation_null import score_of_t
from bayesgen_kernels.arrays import Bools, Floats
from bayesgen_kernels.association import logistic

LEVEL = 0.05
_QQ_POINTS = 250
_GENOME_WIDE_Z = 5.4513
"""The z-score of a two-sided p-value of 5e-8."""


def _inflation(sizes: Floats) -> float:
    return float(np.median(sizes) ** 2 / MEDIAN_CHI_SQUARE) if sizes.size else np.nan


def _quantiles(sizes: Floats, correction: str) -> pl.DataFrame:
    """Every one of the smallest p-values, and ever fewer of the rest."""
    ranks = np.unique(np.geomspace(1, sizes.size, _QQ_POINTS).round().astype(np.int64))
    observed = neg_log10_p_of(pl.Series(np.sort(sizes)[-ranks])).alias("observed")
    expected = pl.Series("expected", -np.log10((ranks - 0.5) / sizes.size))
    return pl.select(pl.lit(correction).alias("correction"), expected, observed)


@dataclass(frozen=True)
class TraitTables:
    analysis: Analysis
    trait: int
    settings: Settings

    @property
    def _is_t(self) -> bool:
        return not self.analysis.cohort.binary and self.settings.method != "rank"

    def _sizes(self, scan: Scan) -> tuple[Bools, Floats]:
        """Which variants have a test, and their |z| on the normal scale."""
        tests = scan.tests[self.trait]
        tested = (scan.carriers >= scan.fewest_carriers) & np.isfinite(tests[Z])
        z = tests[Z][tested]
        return tested, normal_scores(z, tests[EXTRA][tested]) if self._is_t else np.abs(z)

    def _dropped(self, tested: Bools) -> pl.DataFrame:
        scan = self.analysis.scan
        failed = (scan.tests[self.trait, EXTRA] == logistic.FAILED) & (self.settings.method == "logistic")
        enough = scan.carriers >= scan.fewest_carriers
        reasons = {
            "constant in the analysed samples": scan.carriers == 0,
            f"under --min-carriers {scan.fewest_carriers}": ~enough & (scan.carriers > 0),
            "no finite logistic estimate": enough & failed,
            "explained by the covariates, or too few calls": enough & ~tested & ~failed,
        }
        ids = scan.genotypes.variants["variant"]
        if not tested.any():
            counts = "; ".join(f"{reason}: {lost.sum():,}" for reason, lost in reasons.items() if lost.any())
            raise InputError(
                f"{scan.genotypes.name}: no variant can be tested against {self.analysis.cohort.names[self.trait]!r} "
                f"({counts}). Check the filters, --min-carriers and --covar."
            )
        return pl.concat(
            dropped_rows("variant", ids.gather(np.flatnonzero(lost)), reason) for reason, lost in reasons.items()
        )

    def loses_every_hit(self) -> bool:
        """Tell whether the unadjusted scan has a genome-wide significant variant, and the adjusted scan has none."""
        if (unadjusted := self.analysis.simpler.get("unadjusted")) is None:
            return False
        before, after = (self._sizes(scan)[1].max(initial=0) for scan in (unadjusted, self.analysis.scan))
        return bool(after < _GENOME_WIDE_Z < before)

    def _permuted(self) -> Floats:
        """Each permutation's largest -log10 p."""
        analysis = self.analysis
        sizes = analysis.scan.maxima[self.trait]
        df = analysis.cohort.samples.size - len(analysis.cohort.design.names) - analysis.n_components - 1.0
        if not analysis.cohort.binary:
            sizes = normal_scores(sizes, np.full(sizes.size, df)) if self._is_t else score_of_t(sizes, int(df))
        return neg_log10_p_of(pl.Series(sizes)).to_numpy()

    def _assoc(self, tested: Bools, sizes: Floats, deflation: float) -> pl.DataFrame:
        scan, cohort = self.analysis.scan, self.analysis.cohort
        chosen = slice(None) if tested.all() else tested
        tests = [row[chosen] for row in scan.tests[self.trait]]
        size = neg_log10_p_of(pl.Series(sizes))
        se, z = (tests[SE], tests[Z]) if deflation == 1 else (tests[SE] * deflation, tests[Z] / deflation)
        # Seven digits are plenty, and halve the memory and much of the time that millions of rows take to write.
        kind = np.float32 if 1e-25 < se.min() <= se.max() < 1e25 else np.float64
        short = {"freq": scan.mean[chosen] / 2, "beta": tests[BETA], "se": se, "z": z}
        numbers = {name: values.astype(kind) for name, values in short.items()} | {"p": p_of(size)}
        table = scan.labels(tested).hstack(
            pl.DataFrame(numbers | {"n": scan.called[chosen], "neg_log10_p": size.cast(pl.Float32)})
        )
        if cohort.binary:
            table = table.with_columns(case_share=float(cohort.values[self.trait].mean()))
        if self.settings.method == "logistic":
            table = table.with_columns(firth=pl.Series(tests[EXTRA] == logistic.FIRTH).cast(pl.Int64))
        return table

    def build(self) -> tuple[dict[str, pl.DataFrame], pl.DataFrame]:
        """The tables, and what was dropped."""
        analysis, settings = self.analysis, self.settings
        tested, sizes = self._sizes(analysis.scan)
        dropped = self._dropped(tested)
        curves = {name: self._sizes(scan)[1] for name, scan in analysis.simpler.items()}
        curves["mixed" if settings.method == "lmm" else "pcs" if settings.pcs else "unadjusted"] = sizes
        deflation = 1.0
        if settings.genomic_control:
            deflation = max(1.0, _inflation(sizes)) ** 0.5
            curves["genomic_control"] = sizes = sizes / deflation
        inflations = {f"lambda_gc_{name}": _inflation(curve) for name, curve in curves.items()}
        rows: list[tuple[object, ...]] = [("lambda_gc", [*inflations.values()][-1])]
        rows += [("h2", *analysis.h2[self.trait])] if analysis.h2 else []
        rows += [analysis.h2_liability[self.trait]] if self.trait in analysis.h2_liability else []
        rows += [("kinship_variance", analysis.variances[self.trait])] if analysis.variances else []
        rows += [*inflations.items(), ("p_bonferroni", LEVEL / sizes.size)]
        assoc = self._assoc(tested, sizes, deflation)
        if settings.permutations:
            maxima = self._permuted()
            rows.append(("p_permutation", 10 ** -permutation.threshold(maxima, LEVEL)))
            assoc = assoc.with_columns(p_genome=permutation.genome_wide_p(maxima, assoc["neg_log10_p"].to_numpy()))
        padded = [(*row, *[None] * (len(SUMMARY_SCHEMA) - len(row))) for row in rows]
        tables = {
            "assoc": assoc,
            "summary": pl.DataFrame(padded, SUMMARY_SCHEMA, orient="row").fill_nan(None),
            "qq": pl.concat(_quantiles(curve, name) for name, curve in curves.items() if curve.size),
        }
        if analysis.scan.joint:
            tables["fragments"] = pl.concat(analysis.scan.joint[self.trait]).sort("first").drop("first")
        if analysis.components is not None:
            columns = {f"pc{k + 1}": column for k, column in enumerate(analysis.components.T)}
            tables["components"] = analysis.scan.genotypes.samples.select("fid", "iid", **columns)
        return tables, dropped
