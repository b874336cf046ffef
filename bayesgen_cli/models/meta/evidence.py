"""The variants on which studies are compared with each other: an even sample, and the lead of each associated locus."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import chdtri

from bayesgen_cli.data.chromosomes import genome_order
from bayesgen_cli.inference.meta_analysis import Effects
from bayesgen_cli.models.meta.gather import Gathered
from bayesgen_kernels.arrays import Floats, Ints

_MOST_SAMPLED, _MOST_SAMPLED_CELLS = 100_000, 5_000_000
_LARGEST_LEAD_P, _CHANCE_LEADS = 1e-5, 0.1
_MOST_LEADS, _LEADS_PER_CHUNK, _LOCUS_RADIUS = 500, 100, 500_000


@dataclass(frozen=True)
class Excerpt:
    """Some variants' numbers, as `Gathered.read` gives them."""

    index: Ints
    numbers: dict[str, Floats]

    @property
    def effects(self) -> Effects:
        return Effects(self.numbers["effect"], self.numbers["variance"])

    def take(self, columns: Ints) -> "Excerpt":
        return Excerpt(self.index[columns], {name: values[:, columns] for name, values in self.numbers.items()})


def _joined(parts: Sequence[Excerpt]) -> Excerpt:
    numbers = {name: np.hstack([part.numbers[name] for part in parts]) for name in parts[0].numbers}
    return Excerpt(np.concatenate([part.index for part in parts]), numbers)


def _strength(effects: Effects) -> Floats:
    """The sum of the studies' chi-squares, which no study's sign or unit can change."""
    return np.nansum(effects.z**2, axis=0)


def _one_per_locus(candidates: Excerpt, variants: pl.DataFrame, most: int) -> Excerpt:
    """A variant with no position counts as a locus of its own."""
    places = variants[candidates.index].select(pl.col("chrom").rank("dense"), "pos").cast(pl.Float64)
    chrom, pos = places.to_numpy().T
    left, leads = np.argsort(-_strength(candidates.effects), kind="stable"), list[int]()
    while left.size and len(leads) < most:
        leads.append(lead := left[0])
        left = left[1:]
        left = left[~((chrom[left] == chrom[lead]) & (np.abs(pos[left] - pos[lead]) < _LOCUS_RADIUS))]
    return candidates.take(np.array(leads, np.int64))


@dataclass(frozen=True)
class Evidence:
    sample: Excerpt
    leads: Excerpt

    @classmethod
    def of_chunk(cls, gathered: Gathered, chunk: int, found: dict[str, Floats]) -> "Evidence":
        n_variants, n_studies = gathered.variants.height, gathered.studies.height
        numbers = {name: found[name] for name in ("effect", "variance", "n", "freq")}
        whole = Excerpt(gathered.variants_in(chunk), numbers)
        stride, counts = -(-n_variants // min(_MOST_SAMPLED, _MOST_SAMPLED_CELLS // n_studies)), whole.effects.n_studies
        limits = chdtri(np.arange(n_studies + 1), min(_LARGEST_LEAD_P, _CHANCE_LEADS / n_variants))
        strong = whole.take(np.flatnonzero((counts > 1) & (_strength(whole.effects) > limits[counts])))
        sample = whole.take(np.arange(-whole.index[0] % stride, whole.index.size, stride))
        return cls(sample, _one_per_locus(strong, gathered.variants, _LEADS_PER_CHUNK))

    @classmethod
    def of_genome(cls, chunks: Sequence["Evidence"], variants: pl.DataFrame) -> "Evidence":
        """Its sample is in genome order, so that variants in LD lie together."""
        sample, leads = _joined([chunk.sample for chunk in chunks]), _joined([chunk.leads for chunk in chunks])
        return cls(sample.take(genome_order(variants[sample.index])), _one_per_locus(leads, variants, _MOST_LEADS))
