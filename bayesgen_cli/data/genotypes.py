"""Labelled genotypes that stay on disk until a block of them is asked for.

A *row* holds one variant's genotypes, as either 2-bit calls in PLINK's `.bed` coding, or *dosage bytes*, which are
`DOSAGE_UNIT` (127) times the effect allele's count, or 255 if missing.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import source_name
from bayesgen_cli.base.progress import counting_calls
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.dropped import dropped_rows, nothing_dropped
from bayesgen_kernels.arrays import DOSAGE_UNIT, Bools, Bytes, Floats, Ints, row_bytes

SAMPLE_SCHEMA = pl.Schema(dict.fromkeys(("fid", "iid", "sex", "phenotype"), pl.String()))
VARIANT_SCHEMA = pl.Schema(
    {
        "variant": pl.String(),
        "chrom": pl.String(),
        "pos": pl.Int64(),
        "effect_allele": pl.String(),
        "other_allele": pl.String(),
        "cm": pl.Float64(),
    }
)
VARIANT_COLUMNS = ["variant", "chrom", "pos", "effect_allele", "other_allele"]
SYMBOLIC_ALLELE = r"^\*$|[<\[\]]|^\..|.\.$"
"""A pattern for `<DEL>`, `*` and breakends, which name no sequence."""
ANY_OTHER_ALLELE = "<*>"
"""The ALT of a gVCF's line that has no variant. If the line covers a run of bases, its ID is `chrom:first-last`."""
COUNTED, UNCOUNTED = "COUNTED", "UNCOUNTED"
"""The alleles of a marker table that does not name them."""

_BLOCK_BYTES = 4 << 20
_BLOCKS_WORTH_SHOWING = 100
"""A pass over fewer blocks takes under a second, and shows no progress."""


@dataclass(frozen=True)
class VariantStats:
    """For each variant, the number of samples called, and the mean and variance of the effect allele's count."""

    called: Ints
    mean: Floats
    """The mean over the called samples, which is twice the allele frequency, or 0 where none is called."""
    variance: Floats
    """The variance over all samples, with missing calls at the mean. It is exactly 0 if monomorphic."""


@dataclass(frozen=True)
class Genotypes:
    """Tables of samples and variants, and a function that reads the genotypes of any variants on demand.

    Selecting or dropping samples and variants gives a new object and reads nothing.
    """

    samples: pl.DataFrame
    """`SAMPLE_SCHEMA`. `fid` is "0" where the format has none; `sex` and `phenotype` are as typed, or null.
    A `.fam` with more phenotypes adds `phenotype2`, `phenotype3` and so on."""
    variants: pl.DataFrame
    """`VARIANT_SCHEMA`. `variant` is unique."""
    dosages: bool
    """Whether rows are dosage bytes, as opposed to 2-bit calls. `bayesgen_kernels.arrays` describes both."""
    read_rows: Callable[[Ints], Bytes]
    """Reads the C-contiguous rows of the given variants. It is thread-safe; the result may be read-only."""
    sources: tuple[Path, ...] = ()
    """The files that were read, the main one first."""
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)
    multiallelic: tuple["Genotypes", ...] = ()
    """For each file that has any, the variants that share a position, under their IDs in the file. Those that are
    filtered out or symbolic stay here, since the copies of REF depend on every ALT."""

    @staticmethod
    def from_array(
        counts: Any,
        samples: Iterable[Any] | None = None,
        variants: Iterable[Any] | None = None,
        *,
        chrom: Iterable[Any] | str | None = None,
        pos: Iterable[int] | None = None,
        effect_allele: Iterable[str] | None = None,
        other_allele: Iterable[str] | None = None,
    ) -> "Genotypes":
        """Label a matrix of allele counts, so that any analysis takes it as `geno`.

        Parameters
        ----------
        counts : array, samples by variants
            Copies of the effect allele, from 0 to 2, with NaN for a missing call. Fractions are kept to 1/127.
        samples, variants : sequence, optional
            Unique IDs of the rows and of the columns. By default they are `sample1` ... and `variant1` ...
        chrom, pos : sequence, optional
            Each variant's chromosome and position in base pairs. LOCO, regions and LD windows need them.
        effect_allele, other_allele : sequence of str, optional
            The allele that is counted, and the other. Matching with other sources of variants needs them.
        """
        from bayesgen_cli.data.genotype_arrays import genotypes_from_array

        columns = {"chrom": chrom, "pos": pos, "effect_allele": effect_allele, "other_allele": other_allele}
        return genotypes_from_array(counts, samples, variants, columns)

    @property
    def name(self) -> str:
        return source_name(self.sources[0]) if self.sources else "the genotypes"

    @property
    def n_samples(self) -> int:
        return self.samples.height

    @property
    def n_variants(self) -> int:
        return self.variants.height

    def block_indices(self, size: int | None = None) -> Iterator[Ints]:
        """Divide the variants into consecutive blocks of `size`, by default of a few megabytes each."""
        size = size or max(1, _BLOCK_BYTES // max(1, row_bytes(self.n_samples, self.dosages)))
        for start in range(0, self.n_variants, size):
            yield np.arange(start, min(start + size, self.n_variants))

    def read_dosages(self, index: Ints) -> Bytes:
        """Read rows as dosage bytes, whichever encoding they have."""
        from bayesgen_kernels.genotypes.encode import calls_to_dosages

        return self.read_rows(index) if self.dosages else calls_to_dosages(self.read_rows(index), self.n_samples)

    def take_variants(self, index: Ints) -> "Genotypes":
        """Select variants by row number, in the order given."""
        read_rows = self.read_rows
        return replace(self, variants=self.variants[index], read_rows=lambda rows: read_rows(index[rows]))

    def take_samples(self, index: Ints) -> "Genotypes":
        """Select samples by row number, in the order given."""
        if np.array_equal(index, np.arange(self.n_samples)):
            return self
        from bayesgen_kernels.genotypes.rows import select_samples

        def read_rows(variants: Ints) -> Bytes:
            return select_samples(self.read_rows(variants), self.dosages, index)

        multiallelic = tuple(part.take_samples(index) for part in self.multiallelic)
        return replace(self, samples=self.samples[index], read_rows=read_rows, multiallelic=multiallelic)

    def drop_variants(self, unwanted: Bools, reason: str, ids: pl.Series | None = None) -> "Genotypes":
        """Remove variants and list them in `dropped`, under `ids` if those are given."""
        if not unwanted.any():
            return self
        dropped = dropped_rows("variant", (self.variants["variant"] if ids is None else ids).filter(unwanted), reason)
        return replace(self.take_variants(np.flatnonzero(~unwanted)), dropped=pl.concat([self.dropped, dropped]))

    def drop_samples(self, unwanted: Bools, reason: str) -> "Genotypes":
        """Remove samples and list them in `dropped`."""
        dropped = dropped_rows("sample", self.samples["iid"].filter(unwanted), reason)
        return replace(self.take_samples(np.flatnonzero(~unwanted)), dropped=pl.concat([self.dropped, dropped]))

    def variant_stats(self, threads: int = 1) -> VariantStats:
        """Compute every variant's call count, mean and variance in one pass, from exact integer sums."""
        from bayesgen_kernels.genotypes.rows import tally

        def tally_block(index: Ints) -> Ints:
            return tally(self.read_rows(index), self.n_samples, self.dosages)

        indices = list(self.block_indices())
        counting = counting_calls(tally_block, "Allele frequencies, blocks of variants", len(indices))
        with counting if len(indices) >= _BLOCKS_WORTH_SHOWING else nullcontext(tally_block) as counted:
            blocks = list(map_in_order(counted, indices, threads))
        called, total, squares = np.concatenate([np.empty((0, 3), np.int64), *blocks]).T
        # The sums are in dosage bytes, with `DOSAGE_UNIT` to one copy of the allele.
        divisor = np.maximum(called, 1) * float(DOSAGE_UNIT)
        # This is the number called times their sum of squares about the mean, which is still an exact integer.
        scaled_variance = called * squares - total * total
        return VariantStats(called, total / divisor, scaled_variance / (divisor * DOSAGE_UNIT * self.n_samples))

    def to_array(self) -> Floats:
        """Give allele counts as samples by variants, with NaN for missing. This is 32 times the packed size."""
        from bayesgen_kernels.genotypes.rows import unpack_centred

        counts = np.empty((self.n_variants, self.n_samples))
        rows = self.read_rows(np.arange(self.n_variants))
        unpack_centred(rows, self.dosages, np.zeros(self.n_variants), np.nan, counts)
        return counts.T
