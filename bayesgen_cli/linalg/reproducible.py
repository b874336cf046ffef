"""Random numbers and even samples that do not depend on the order of any input's rows."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.data.chromosomes import genome_order
from bayesgen_kernels.arrays import Floats, Ints

PCA_STREAM, PROBE_STREAM, PERMUTATION_STREAM, RELATIVES_STREAM = range(4)
"""Each use of random numbers has its own stream, so that one never shifts another's."""


@dataclass(frozen=True)
class SampleRandomness:
    """Random numbers tied to samples' IDs, so that results do not depend on the order of the samples."""

    seed: int
    by_id: Ints
    """The samples, in the order of their IDs."""

    @classmethod
    def of(cls, samples: pl.DataFrame, seed: int) -> "SampleRandomness":
        """Order the samples by ID, so that their random numbers do not depend on the order of the file."""
        return cls(seed, samples.select(pl.arg_sort_by("iid", "fid")).to_series().to_numpy().astype(np.int64))

    def generator(self, *key: int) -> np.random.Generator:
        """Make a random number generator that is determined by the seed and `key` alone."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))

    def placed(self, drawn: np.ndarray) -> np.ndarray:
        """Reorder drawn rows so that row k goes to the sample with the kth ID."""
        values = np.empty_like(drawn)
        values[self.by_id] = drawn
        return values

    def signs(self, stream: int, columns: int) -> Floats:
        """Draw a matrix of random signs, as samples by `columns`."""
        return self.placed(self.generator(stream).choice([-1.0, 1.0], (self.by_id.size, columns)))


def evenly_spaced(variants: pl.DataFrame, max_variants: int) -> Ints:
    """Choose the rows of at most `max_variants` variants, spread evenly through the genome, in ascending order."""
    if variants.height <= max_variants:
        return np.arange(variants.height)
    return np.sort(
        genome_order(variants)[((np.arange(max_variants) + 0.5) * variants.height / max_variants).astype(np.int64)]
    )
