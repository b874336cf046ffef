"""The loci of the first study, at which it is compared with the second."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, examples
from bayesgen_cli.data.chromosomes import chromosome_keys, chromosomes_in, genome_order
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.ld import LDPanel
from bayesgen_cli.data.ld_matrix import LDMatrix
from bayesgen_cli.data.sumstats import SumStats, require_signal
from bayesgen_cli.models.finemap.api import StudyLoci, find_loci
from bayesgen_cli.models.finemap.method import FinemapJob, Method
from bayesgen_cli.models.finemap.regions import Region, genome_coordinates, lead_variants
from bayesgen_cli.models.finemap.study import FinemapStudy, study_of_sumstats
from bayesgen_kernels.arrays import Bools, Ints

_X_ALIASES = {"X": "23", "23": "X"}


@cache
def _key_of(label: str) -> str:
    """Normalise one chromosome label. The same few come in every block of a long file."""
    return chromosome_keys(pl.Series([label]))[0]


@dataclass(frozen=True)
class ColocLocus:
    """A locus, as the range of rows that it covers in `Loci.stats`."""

    region: Region
    start: int
    stop: int


@dataclass(frozen=True)
class Loci:
    """The part of the first study that lies in its loci."""

    stats: SumStats
    """It is in genome order, and has the variants and alleles of the LD if there is any."""
    loci: Sequence[ColocLocus]
    finemap: StudyLoci
    """This has the whole study, with the method that finds its signals."""

    @cached_property
    def _bounds(self) -> dict[str, tuple[Ints, Ints]]:
        """Give, by chromosome key, the loci's first positions in order, and the furthest last position up to each.

        Chromosome X is listed as 23 too, and 23 as X.
        """
        keys, positions = chromosome_keys(self.stats.table["chrom"]), self.stats.table["pos"].fill_null(0).to_numpy()
        is_placed = (keys != "0").fill_null(False).to_numpy() & (positions > 0)
        ends: dict[str, list[Ints]] = {}
        for locus in self.loci:
            if (rows := locus.start + np.flatnonzero(is_placed[locus.start : locus.stop])).size:
                ends.setdefault(keys[int(rows[0])], []).append(positions[rows[[0, -1]]])
        bounds = {}
        for key, pairs in ends.items():
            first, last = np.array(sorted(pairs, key=lambda pair: pair[0])).T
            bounds[key] = first, np.maximum.accumulate(last)
        return {_X_ALIASES[key]: bounds[key] for key in bounds.keys() & _X_ALIASES.keys()} | bounds

    @cached_property
    def _id_hashes(self) -> np.ndarray:
        """Hash the variants' IDs and sort them, so that the blocks of a long file can be searched cheaply."""
        return np.sort(self.stats.table["variant"].drop_nulls().hash().to_numpy())

    def spans(self, variants: pl.DataFrame) -> Bools:
        """Mark the variants whose position is within a locus."""
        inside, positions = np.zeros(variants.height, bool), variants["pos"].fill_null(0).to_numpy()
        for label in variants["chrom"].unique().drop_nulls():
            if bounds := self._bounds.get(_key_of(label)):
                on_chromosome = variants["chrom"].eq_missing(label).to_numpy()
                first, furthest_last = bounds
                latest = np.searchsorted(first, positions[on_chromosome], "right") - 1
                inside[on_chromosome] = (latest >= 0) & (positions[on_chromosome] <= furthest_last[latest])
        return inside

    def may_hold(self, variants: pl.DataFrame) -> pl.Series:
        """Mark the rows of another study that may be in a locus: by position or, as between genome builds, by ID."""
        if not self._bounds:
            return pl.repeat(True, variants.height, eager=True)
        wanted = self.spans(variants)
        if self._id_hashes.size and not wanted.all():
            hashes = variants["variant"].hash().to_numpy()
            wanted |= self._id_hashes.take(np.searchsorted(self._id_hashes, hashes), mode="clip") == hashes
        return pl.Series(wanted)

    def nearest_rows(self, variants: pl.DataFrame) -> Ints:
        """Place variants that the study lacks among its rows, or give -1 for those that are not within a locus."""
        own = self.stats.table.select("chrom", "pos")
        if not self._bounds:
            return np.zeros(variants.height, np.int64)  # A study without positions is one locus.
        coordinates = genome_coordinates(pl.concat([own, variants.select("chrom", "pos")]))
        rows = np.searchsorted(np.maximum.accumulate(coordinates[: own.height]), coordinates[own.height :])
        return np.where(self.spans(variants), np.minimum(rows, own.height - 1), -1)

    def warnings(self) -> list[str]:
        """Give the warnings of matching the LD and of finding the loci, and name top variants that the LD lacks."""
        study = self.finemap.study
        warnings = [*study.warnings, *self.finemap.warnings]
        if study.ld is None:
            return warnings
        leads = lead_variants(study.unfiltered, self.finemap.job.settings)
        lost = leads.filter(pl.col("variant").is_in(study.dropped["id"].implode()))
        if self.finemap.requested_regions or study.ld.is_matrix:
            lost = lost.filter(self.may_hold(lost))
        if lost.height:
            warnings.append(
                f"{study.source}: {study.ld.name} lacks {lost.height:,} of its top variants "
                f"({examples(lost['variant'])}), so their signals are missed or credited to proxies. "
                "Use LD that has them."
            )
        return warnings


def _require_one_trait(stats: SumStats) -> None:
    """Stop if the first file holds several genes or traits."""
    if "trait" in stats.table.columns and (names := stats.table["trait"].unique(maintain_order=True)).len() > 1:
        raise InputError(
            f"{stats.source}: it holds several {stats.name_column}s ({examples(names)}), and only the second file may. "
            f"Give the GWAS first, or choose one with --study {names[0]},NA."
        )


def _require_usable_regions(found: StudyLoci) -> None:
    """Stop unless each region that was asked for has variants of one chromosome."""
    study = found.study
    for region in found.regions if found.requested_regions else ():
        if not region.rows.size:
            chromosomes = examples(study.table["chrom"].unique(maintain_order=True).drop_nulls(), 30)
            raise InputError(
                f"{study.source}: --region {region.name} holds no variant{' with LD' * bool(study.ld)}. The "
                f"chromosomes are {chromosomes}. Check the region and the genome build."
            )
        if len(chromosomes_in(study.table["chrom"].gather(region.rows))) > 1:
            raise SettingError(f"--region {region.name} covers several chromosomes. Give --region for each locus.")


def loci_of(
    stats: SumStats,
    ld: LDPanel | LDMatrix | Genotypes | None,
    method: Method,
    regions: Sequence[str],
    job: FinemapJob,
    in_sample: bool = False,
) -> Loci:
    """Find the first study's loci as `finemap` does: `regions`, or else those around its significant variants."""
    _require_one_trait(stats)
    require_signal(stats)
    if ld is None:
        study = FinemapStudy(stats.source, stats.table, np.nan, stats.table, dropped=stats.dropped)
    else:
        study = study_of_sumstats(stats, ld, in_sample, job.threads)
    found = find_loci(study, method, regions, job)
    _require_usable_regions(found)
    if not found.regions:
        return Loci(replace(stats, table=study.table.clear(), dropped=study.dropped), [], found)

    rows = np.flatnonzero(np.bincount(np.concatenate([region.rows for region in found.regions])))
    if ld is None:
        rows = rows[genome_order(study.table.select("variant", "chrom", "pos")[rows])]
    table = study.table[rows]
    if stats.table["se"].count() == 0:
        table = table.with_columns(se=pl.lit(None, pl.Float64))  # Those that were filled in may be per SD.
    new_rows = np.empty(study.table.height, np.int64)
    new_rows[rows] = np.arange(rows.size)
    starts = (int(new_rows[region.rows].min()) for region in found.regions)
    loci = [
        ColocLocus(region, start, start + region.rows.size) for region, start in zip(found.regions, starts, strict=True)
    ]
    return Loci(replace(stats, table=table, dropped=study.dropped), loci, found)
