"""Putting a run's `Result` together from its cohorts: the tables, what was dropped, the warnings and the record."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from bayesgen_cli.base.progress import log
from bayesgen_cli.data.result import Result, StreamedTable, Tables
from bayesgen_cli.models.gwas.assoc import SpooledAssoc, assoc_table
from bayesgen_cli.models.gwas.cohort import ScanData, TraitFailures
from bayesgen_cli.models.gwas.describe import describe_methods, scan_failures, scan_notes, scan_warnings
from bayesgen_cli.models.gwas.passes import CohortResult
from bayesgen_cli.models.gwas.tables import TraitTables, components_table, null_model_rows, summary_table

TABLES = ("assoc", "summary", "qq", "fragments", "components")


def merge_dropped(by_trait: Iterable[tuple[str, pl.DataFrame]]) -> pl.DataFrame:
    """List each record that some traits dropped once. Its reason names the trait if it was not dropped from all."""
    rows = pl.DataFrame()  # Each distinct record, with the first trait that lost it and the number that did.
    n_traits = 0
    for name, dropped in by_trait:
        of_trait = dropped.unique(maintain_order=True).with_columns(trait=pl.lit(name), count=1)
        groups = pl.concat([rows, of_trait], how="diagonal").group_by("kind", "id", "reason", maintain_order=True)
        rows, n_traits = groups.agg(pl.col("trait").first(), pl.col("count").sum()), n_traits + 1
    whose = pl.when(pl.col("count") == 1).then("trait").otherwise(pl.lit("several of the traits"))
    reason = pl.when(pl.col("count") < n_traits).then(pl.format("{}, for {}", "reason", whose)).otherwise("reason")
    return rows.select("kind", "id", reason=reason)


@dataclass(frozen=True)
class ResultMaker:
    """Makes the `Result` of a run."""

    data: ScanData
    failures: TraitFailures
    samples: pl.DataFrame
    """The samples of the whole-genome fit."""
    dropped: pl.DataFrame
    """What was dropped from the genotypes, for all the traits."""
    dropped_by_trait: Mapping[str, pl.DataFrame]
    """What each trait dropped before its scan. The tables have the traits in this order."""

    def of_scans(self, results: Sequence[CohortResult]) -> Result:
        """Tabulate each trait's scan."""
        data, failures = self.data, self.failures
        assoc: dict[str, SpooledAssoc] = {}
        tables: dict[str, dict[str, pl.DataFrame]] = {}
        warnings: list[str] = []
        for result in results:
            for trait in result.scans:
                name = result.cohort.names[trait]
                with failures.tolerated([name]):
                    builder = TraitTables(result, trait, data.settings)
                    assoc[name], tables[name] = builder.build()
                    inflation = tables[name]["summary"]["estimate"][0]
                    log.info(f"Tested {assoc[name].n_tests:,} variants against {name}: lambda_gc {inflation:.3f}.")
                    tables[name] |= self._components_and_notes(result, trait)
                    warnings += scan_warnings(data, result, trait, inflation, assoc[name].n_tests)
                    failures.messages += scan_failures(data, result, trait, builder.loses_every_hit)
        return self._joined(results, tables, assoc, warnings)

    def of_fits(self, results: Sequence[CohortResult]) -> Result:
        """Tabulate the null fits of a run that tests nothing."""
        tables: dict[str, dict[str, pl.DataFrame]] = {}
        warnings: list[str] = []
        for result in results:
            for trait in result.fitted.traits:
                summary = summary_table(null_model_rows(result, trait))
                tables[result.cohort.names[trait]] = {"summary": summary, **self._components_and_notes(result, trait)}
                warnings += scan_warnings(self.data, result, trait, 1.0, 0)
                self.failures.messages += scan_failures(self.data, result, trait, lambda: False)
        return self._joined(results, tables, {}, warnings)

    def _components_and_notes(self, result: CohortResult, trait: int) -> dict[str, pl.DataFrame]:
        """Log the remarks on a trait, and give its table of PCs by name, if it has one."""
        for note in scan_notes(result, trait):
            log.info(note)
        return components_table(result, self.samples)

    def _joined(
        self,
        results: Sequence[CohortResult],
        tables: Mapping[str, Mapping[str, pl.DataFrame]],
        assoc: Mapping[str, SpooledAssoc],
        warnings: Sequence[str],
    ) -> Result:
        """Join the traits' tables, and add the methods and the run record."""
        data, failures = self.data, self.failures
        failures.require_any(tables)
        names = [name for name in self.dropped_by_trait if name in tables]

        def labelled(name: str, kind: str) -> pl.DataFrame:
            return tables[name][kind].with_columns(trait=pl.lit(name)) if failures.several else tables[name][kind]

        def dropped(name: str) -> pl.DataFrame:
            untested = [assoc[name].dropped(data.tested.variants["variant"])] if assoc else []
            return pl.concat([self.dropped_by_trait[name], *untested])

        joined: dict[str, pl.DataFrame | StreamedTable] = {}
        if assoc:
            joined["assoc"] = assoc_table(data.tested.variants, {name: assoc[name] for name in names}, failures.several)
        for kind in TABLES:
            if pieces := [labelled(name, kind) for name in names if kind in tables[name]]:
                joined[kind] = pl.concat(pieces, how="diagonal_relaxed")
        record = {
            "model": data.settings.method,
            "traits": names,
            "saddlepoint": [
                result.cohort.names[k] for result in results for k, scan in result.scans.items() if scan.saddlepoint
            ],
            "n_samples": max(result.cohort.samples.size for result in results),
            "n_variants": max((of_trait.n_tests for of_trait in assoc.values()), default=0),
            "cohorts": [
                {"traits": each.cohort.names, "n": each.cohort.samples.size, "pcs": each.fitted.n_pcs, **each.record}
                for each in results
            ],
        }
        return Result(
            Tables(joined),
            dropped=pl.concat([self.dropped, merge_dropped((name, dropped(name)) for name in names)]),
            methods=describe_methods(data, results),
            failures=tuple(failures.messages),
            warnings=tuple(dict.fromkeys(warnings)),
            record=record,
        )
