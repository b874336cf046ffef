"""From a scan's arrays to a trait's tables.

`VariantTests` is a piece of a scan. It has each variant's number of calls, mean allele count and carriers, and its
`tests` in four rows: `BETA`, `SE`, the statistic `Z`, and `EXTRA`. In a linear model `Z` is a t, and `EXTRA` its
degrees of freedom. In logistic regression `EXTRA` is the kind of fit. A cohort's `result` has its `scans` by trait, and
`simpler` scans of some of the variants with less correction for population structure, which the QQ plot compares.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.p_values import MEDIAN_CHI_SQUARE, neg_log10_p_of, normal_scores, p_of
from bayesgen_cli.data.result import SUMMARY_SCHEMA
from bayesgen_cli.lmm.nonnormal.permutation_null import score_of_t
from bayesgen_cli.models.gwas import permutation
from bayesgen_cli.models.gwas.assoc import AssocPiece, SpooledAssoc
from bayesgen_cli.models.gwas.passes import CohortResult
from bayesgen_cli.models.gwas.scan import TraitScan
from bayesgen_cli.models.gwas.settings import Settings
from bayesgen_cli.models.gwas.spooled_tests import BETA, EXTRA, SE, VariantTests, Z
from bayesgen_kernels.arrays import Bools, Floats
from bayesgen_kernels.association import logistic

FAMILY_WISE_ERROR = 0.05
"""The error rate of the Bonferroni and permutation thresholds."""
_QQ_POINTS = 250
_GENOME_WIDE_Z = 5.4513
"""The z-score of a two-sided p-value of 5e-8."""


def _lambda_gc(abs_z: Floats) -> float:
    """Give the genomic inflation factor: the median chi-square over its expectation (Devlin and Roeder 1999)."""
    return float(np.median(abs_z) ** 2 / MEDIAN_CHI_SQUARE) if abs_z.size else np.nan


def _qq_points(abs_z: Floats, correction: str) -> pl.DataFrame:
    """Give expected and observed -log10 p for every one of the smallest p-values, and for ever fewer of the rest."""
    ranks = np.unique(np.geomspace(1, abs_z.size, _QQ_POINTS).round().astype(np.int64))
    observed = neg_log10_p_of(pl.Series(np.sort(abs_z)[-ranks])).alias("observed")
    expected = pl.Series("expected", -np.log10((ranks - 0.5) / abs_z.size))
    return pl.select(pl.lit(correction).alias("correction"), expected, observed)


def summary_table(rows: Iterable[tuple[object, ...]]) -> pl.DataFrame:
    """Make a `summary` from rows that may lack their last columns."""
    padded = [(*row, *[None] * (len(SUMMARY_SCHEMA) - len(row))) for row in rows]
    return pl.DataFrame(padded, SUMMARY_SCHEMA, orient="row").fill_nan(None)


def null_model_rows(result: CohortResult, trait: int) -> list[tuple[object, ...]]:
    """Give the rows of `summary` that come from a trait's null fit."""
    estimates, liabilities = result.estimates.get(trait), result.fitted.h2_liability
    rows: list[tuple[object, ...]] = [("h2", *estimates.h2)] if estimates else []
    rows += [("h2_liability", *liabilities[trait])] if trait in liabilities else []
    if estimates and result.cohort.binary and np.isfinite(estimates.ratio):
        rows.append(("kinship_variance", estimates.ratio))
    return rows


def components_table(result: CohortResult, samples: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """Give the table `components` by its name, if PCs were fitted. `samples` are those of the whole-genome fit."""
    if result.fitted.pcs is None:
        return {}
    pcs = {f"pc{k + 1}": column for k, column in enumerate(result.fitted.pcs.T)}
    return {"components": samples[result.fitted.cohort.samples].select("fid", "iid", **pcs)}


@dataclass(frozen=True)
class TraitTables:
    """Builds the tables of one of a cohort's traits. Of all its tests, it holds only each one's |z|."""

    result: CohortResult
    trait: int
    settings: Settings

    @property
    def _scan(self) -> TraitScan:
        return self.result.scans[self.trait]

    @property
    def _is_t(self) -> bool:
        """Whether the statistics follow Student's t and not the normal distribution."""
        return not self.result.cohort.binary and self.settings.method != "rank"

    def _abs_z(self, variants: VariantTests) -> tuple[Bools, Floats]:
        """Mark the variants that have a test, and give their |z| on the normal scale."""
        tested = (variants.carriers >= self._scan.scan.min_carriers) & np.isfinite(variants.tests[Z])
        z = variants.tests[Z][tested]
        return tested, normal_scores(z, variants.tests[EXTRA][tested]) if self._is_t else np.abs(z)

    def _all_abs_z(self, scan: TraitScan) -> Floats:
        """Give the |z| of every test of a scan."""
        return np.concatenate([self._abs_z(piece)[1] for piece in scan.pieces()])

    def _untested(self, variants: VariantTests, tested: Bools) -> dict[str, Bools]:
        """Mark the variants without a test, by reason."""
        carriers, scan = variants.carriers, self._scan.scan
        failed = (variants.tests[EXTRA] == logistic.FAILED) & (self.settings.method == "logistic")
        enough = carriers >= scan.min_carriers
        return {
            **{reason: carriers == -k for k, reason in enumerate(scan.limit_reasons, 1)},
            "constant in the analysed samples": carriers == 0,
            f"under --min-carriers {scan.min_carriers}": ~enough & (carriers > 0),
            "no finite logistic estimate": enough & failed,
            "explained by the covariates, or too few calls": enough & ~tested & ~failed,
        }

    def _nothing_tested(self) -> InputError:
        """Make the error for a scan in which no variant has a test."""
        counts = Counter[str]()
        for piece in self._scan.pieces():
            counts += {why: int(mask.sum()) for why, mask in self._untested(piece, self._abs_z(piece)[0]).items()}
        reasons = "; ".join(f"{reason}: {count:,}" for reason, count in counts.items())
        return InputError(
            f"{self._scan.scan.source.name}: no variant can be tested against {self.result.cohort.names[self.trait]!r} "
            f"({reasons}). Check the filters, --min-carriers and --covar."
        )

    def loses_every_hit(self) -> bool:
        """Tell whether the unadjusted scan has a genome-wide significant variant, and the adjusted scan has none."""
        if (unadjusted := self.result.simpler.get("unadjusted")) is None:
            return False
        before = self._all_abs_z(unadjusted[self.trait]).max(initial=0)
        after = self._all_abs_z(self._scan).max(initial=0)
        return bool(after < _GENOME_WIDE_Z < before)

    @cached_property
    def _permuted_maxima(self) -> Floats:
        """Give each permutation's largest -log10 p."""
        cohort, maxima = self.result.cohort, self._scan.maxima
        df = cohort.samples.size - len(cohort.design.names) - 1.0
        if not cohort.binary:
            maxima = normal_scores(maxima, np.full(maxima.size, df)) if self._is_t else score_of_t(maxima, int(df))
        return neg_log10_p_of(pl.Series(maxima)).to_numpy()

    def _assoc_piece(self, variants: VariantTests, deflation: float) -> AssocPiece:
        """Move a piece of `assoc` to the spool. Genomic control divides z by `deflation`, and widens se by as much."""
        (tested, abs_z), cohort = self._abs_z(variants), self.result.cohort
        chosen = slice(None) if tested.all() else tested
        tests = [row[chosen] for row in variants.tests]
        neg_log10_p = neg_log10_p_of(pl.Series(abs_z / deflation))
        se, z = (tests[SE], tests[Z]) if deflation == 1 else (tests[SE] * deflation, tests[Z] / deflation)
        # Seven digits are plenty, and halve the memory and much of the time that millions of rows take to write.
        precision = np.float32 if np.all((se > 1e-25) & (se < 1e25)) else np.float64
        rounded = {"freq": variants.mean[chosen] / 2, "beta": tests[BETA], "se": se, "z": z}
        columns: dict[str, np.ndarray] = {name: values.astype(precision) for name, values in rounded.items()}
        columns["p"] = p_of(neg_log10_p).to_numpy()
        columns["n"] = variants.called[chosen].astype(np.int64)
        columns["neg_log10_p"] = neg_log10_p.cast(pl.Float32).to_numpy()
        if cohort.binary:
            columns["case_share"] = np.full(abs_z.size, cohort.values[self.trait].mean(), np.float64)
        if self.settings.method == "logistic":
            columns["firth"] = (tests[EXTRA] == logistic.FIRTH).astype(np.int64)
        if self.settings.permutations:
            columns["p_genome"] = permutation.genome_wide_p(self._permuted_maxima, columns["neg_log10_p"])
        return AssocPiece.save(self._scan.scan.spool, variants.span, tested, columns, self._untested(variants, tested))

    def build(self) -> tuple[SpooledAssoc, dict[str, pl.DataFrame]]:
        """Give the trait's `assoc` table, which waits in the spool, and its other tables by name."""
        result, settings, trait = self.result, self.settings, self.trait
        if not (abs_z := self._all_abs_z(self._scan)).size:
            raise self._nothing_tested()
        # The |z| of each QQ curve, by the name of its correction for population structure.
        curves = {name: self._all_abs_z(scans[trait]) for name, scans in result.simpler.items()}
        curves["mixed" if settings.method == "lmm" else "pcs" if settings.pcs else "unadjusted"] = abs_z
        deflation = 1.0
        if settings.genomic_control:
            deflation = max(1.0, _lambda_gc(abs_z)) ** 0.5
            curves["genomic_control"] = abs_z = abs_z / deflation
        inflations = {f"lambda_gc_{name}": _lambda_gc(curve) for name, curve in curves.items()}
        rows = [("lambda_gc", [*inflations.values()][-1]), *null_model_rows(result, trait)]
        rows += [*inflations.items(), ("p_bonferroni", FAMILY_WISE_ERROR / abs_z.size)]
        if settings.permutations:
            rows.append(("p_permutation", 10 ** -permutation.threshold(self._permuted_maxima, FAMILY_WISE_ERROR)))
        tables = {
            "summary": summary_table(rows),
            "qq": pl.concat(_qq_points(curve, name) for name, curve in curves.items() if curve.size),
        }
        if self._scan.fragments:
            tables["fragments"] = pl.concat(self._scan.fragments).sort("first").drop("first")
        return SpooledAssoc([self._assoc_piece(piece, deflation) for piece in self._scan.pieces()]), tables
