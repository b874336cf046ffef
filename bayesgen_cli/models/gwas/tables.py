"""From a scan's arrays to a trait's tables.

`VariantTests` has each variant's number of calls, mean allele count and carriers, and its `tests` in four rows: `BETA`,
`SE`, the statistic `Z`, and `EXTRA`. In a linear model `Z` is a t, and `EXTRA` its degrees of freedom. In logistic
regression `EXTRA` is the kind of fit. A cohort's `result` has its `scans` by trait, and `simpler` scans of some of the
variants with less correction for population structure, which the QQ plot compares.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.p_values import MEDIAN_CHI_SQUARE, neg_log10_p_of, normal_scores, p_of
from bayesgen_cli.data.result import SUMMARY_SCHEMA
from bayesgen_cli.lmm.nonnormal.permutation_null import score_of_t
from bayesgen_cli.models.gwas import permutation
from bayesgen_cli.models.gwas.analysis import CohortResult
from bayesgen_cli.models.gwas.assoc import SpooledAssoc
from bayesgen_cli.models.gwas.scan import BETA, EXTRA, SE, TraitScan, VariantTests, Z
from bayesgen_cli.models.gwas.settings import Settings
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


@dataclass(frozen=True)
class TraitTables:
    """Builds the tables of one of a cohort's traits. It holds the trait's tests, so only one is kept at a time."""

    result: CohortResult
    trait: int
    settings: Settings

    @property
    def _scan(self) -> TraitScan:
        return self.result.scans[self.trait]

    @cached_property
    def _variants(self) -> VariantTests:
        return self._scan.read()

    @property
    def _is_t(self) -> bool:
        """Whether the statistics follow Student's t and not the normal distribution."""
        return not self.result.cohort.binary and self.settings.method != "rank"

    def _abs_z(self, variants: VariantTests) -> tuple[Bools, Floats]:
        """Mark the variants that have a test, and give their |z| on the normal scale."""
        tested = (variants.carriers >= self._scan.scan.min_carriers) & np.isfinite(variants.tests[Z])
        z = variants.tests[Z][tested]
        return tested, normal_scores(z, variants.tests[EXTRA][tested]) if self._is_t else np.abs(z)

    def _untested(self, tested: Bools) -> dict[str, Bools]:
        """Mark the variants without a test, by reason. It is an error if none has a test."""
        carriers, scan = self._variants.carriers, self._scan.scan
        failed = (self._variants.tests[EXTRA] == logistic.FAILED) & (self.settings.method == "logistic")
        enough = carriers >= scan.min_carriers
        by_reason = {
            "constant in the analysed samples": carriers == 0,
            f"under --min-carriers {scan.min_carriers}": ~enough & (carriers > 0),
            "no finite logistic estimate": enough & failed,
            "explained by the covariates, or too few calls": enough & ~tested & ~failed,
        }
        if not tested.any():
            counts = "; ".join(f"{reason}: {mask.sum():,}" for reason, mask in by_reason.items() if mask.any())
            raise InputError(
                f"{scan.genotypes.name}: no variant can be tested against {self.result.cohort.names[self.trait]!r} "
                f"({counts}). Check the filters, --min-carriers and --covar."
            )
        return by_reason

    def loses_every_hit(self) -> bool:
        """Tell whether the unadjusted scan has a genome-wide significant variant, and the adjusted scan has none."""
        if (unadjusted := self.result.simpler.get("unadjusted")) is None:
            return False
        before = self._abs_z(unadjusted[self.trait].read())[1].max(initial=0)
        after = self._abs_z(self._variants)[1].max(initial=0)
        return bool(after < _GENOME_WIDE_Z < before)

    def _permuted_maxima(self) -> Floats:
        """Give each permutation's largest -log10 p."""
        cohort, maxima = self.result.cohort, self._scan.maxima
        df = cohort.samples.size - len(cohort.design.names) - self.result.n_pcs - 1.0
        if not cohort.binary:
            maxima = normal_scores(maxima, np.full(maxima.size, df)) if self._is_t else score_of_t(maxima, int(df))
        return neg_log10_p_of(pl.Series(maxima)).to_numpy()

    def _assoc_columns(self, tested: Bools, abs_z: Floats, deflation: float) -> dict[str, np.ndarray]:
        """Give the numbers of `assoc`. Genomic control has divided `abs_z` by `deflation`, and widens se by as much."""
        variants, cohort = self._variants, self.result.cohort
        chosen = slice(None) if tested.all() else tested
        tests = [row[chosen] for row in variants.tests]
        neg_log10_p = neg_log10_p_of(pl.Series(abs_z))
        se, z = (tests[SE], tests[Z]) if deflation == 1 else (tests[SE] * deflation, tests[Z] / deflation)
        # Seven digits are plenty, and halve the memory and much of the time that millions of rows take to write.
        precision = np.float32 if 1e-25 < se.min() <= se.max() < 1e25 else np.float64
        rounded = {"freq": variants.mean[chosen] / 2, "beta": tests[BETA], "se": se, "z": z}
        columns: dict[str, np.ndarray] = {name: values.astype(precision) for name, values in rounded.items()}
        columns["p"] = p_of(neg_log10_p).to_numpy()
        columns["n"] = variants.called[chosen].astype(np.int64)
        columns["neg_log10_p"] = neg_log10_p.cast(pl.Float32).to_numpy()
        if cohort.binary:
            columns["case_share"] = np.full(abs_z.size, cohort.values[self.trait].mean(), np.float64)
        if self.settings.method == "logistic":
            columns["firth"] = (tests[EXTRA] == logistic.FIRTH).astype(np.int64)
        return columns

    def build(self) -> tuple[SpooledAssoc, dict[str, pl.DataFrame]]:
        """Give the trait's `assoc` table, which waits in the spool, and its other tables by name."""
        result, settings, trait = self.result, self.settings, self.trait
        tested, abs_z = self._abs_z(self._variants)
        untested = self._untested(tested)
        # The |z| of each QQ curve, by the name of its correction for population structure.
        curves = {name: self._abs_z(scans[trait].read())[1] for name, scans in result.simpler.items()}
        curves["mixed" if settings.method == "lmm" else "pcs" if settings.pcs else "unadjusted"] = abs_z
        deflation = 1.0
        if settings.genomic_control:
            deflation = max(1.0, _lambda_gc(abs_z)) ** 0.5
            curves["genomic_control"] = abs_z = abs_z / deflation
        inflations = {f"lambda_gc_{name}": _lambda_gc(curve) for name, curve in curves.items()}
        estimates = result.estimates.get(trait)
        rows: list[tuple[object, ...]] = [("lambda_gc", [*inflations.values()][-1])]
        rows += [("h2", *estimates.h2)] if estimates else []
        rows += [("h2_liability", *result.h2_liability[trait])] if trait in result.h2_liability else []
        rows += [("kinship_variance", estimates.ratio)] if estimates and result.cohort.binary else []
        rows += [*inflations.items(), ("p_bonferroni", FAMILY_WISE_ERROR / abs_z.size)]
        columns = self._assoc_columns(tested, abs_z, deflation)
        if settings.permutations:
            maxima = self._permuted_maxima()
            rows.append(("p_permutation", 10 ** -permutation.threshold(maxima, FAMILY_WISE_ERROR)))
            columns["p_genome"] = permutation.genome_wide_p(maxima, columns["neg_log10_p"])
        padded = [(*row, *[None] * (len(SUMMARY_SCHEMA) - len(row))) for row in rows]
        tables = {
            "summary": pl.DataFrame(padded, SUMMARY_SCHEMA, orient="row").fill_nan(None),
            "qq": pl.concat(_qq_points(curve, name) for name, curve in curves.items() if curve.size),
        }
        if self._scan.fragments:
            tables["fragments"] = pl.concat(self._scan.fragments).sort("first").drop("first")
        if result.pcs is not None:
            pcs = {f"pc{k + 1}": column for k, column in enumerate(result.pcs.T)}
            tables["components"] = self._scan.scan.genotypes.samples.select("fid", "iid", **pcs)
        return SpooledAssoc.save(self._scan.scan.spool, tested, columns, untested), tables
