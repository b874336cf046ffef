"""The variants on which studies are compared with each other: an even sample, and the lead of each associated locus.

A *lead* is the variant of a locus with the largest sum of the studies' chi-squares. `GatheredStudies` holds the union
of the studies' `variants`, whose results are read one *chunk* of consecutive variants at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import chdtri

from bayesgen_cli.data.chromosomes import genome_order
from bayesgen_cli.inference.meta_analysis import Effects
from bayesgen_cli.models.meta.gather import GatheredStudies
from bayesgen_kernels.arrays import Floats, Ints

_MAX_SAMPLED = 100_000
"""The even sample has at most this many variants."""
_MAX_SAMPLED_CELLS = 5_000_000
"""With many studies it has fewer, so that it holds at most this many results."""
_MAX_LEAD_P = 1e-5
"""A lead variant's sum of chi-squares has at most this p."""
_CHANCE_LEADS = 0.1
"""Its p is also small enough that only this many leads are expected by chance."""
_MAX_LEADS = 500
"""At most this many leads are kept in all."""
_LEADS_PER_CHUNK = 100
_LOCUS_RADIUS = 500_000
"""Leads are at least this many bases apart."""


@dataclass(frozen=True)
class VariantExcerpt:
    """The studies' results at some variants, as `GatheredStudies.read` gives them."""

    index: Ints
    """The variants' rows in the union."""
    numbers: dict[str, Floats]
    """The `effect`, `variance`, `n` and `freq`, as studies by variants, with NaN where absent."""

    @property
    def effects(self) -> Effects:
        return Effects(self.numbers["effect"], self.numbers["variance"])

    def take(self, columns: Ints) -> "VariantExcerpt":
        """Keep the variants in these columns."""
        return VariantExcerpt(self.index[columns], {name: values[:, columns] for name, values in self.numbers.items()})


def _joined(parts: Sequence[VariantExcerpt]) -> VariantExcerpt:
    """Concatenate excerpts of different variants."""
    numbers = {name: np.hstack([part.numbers[name] for part in parts]) for name in parts[0].numbers}
    return VariantExcerpt(np.concatenate([part.index for part in parts]), numbers)


def _sum_of_chi_squares(effects: Effects) -> Floats:
    """Return the sum of the studies' chi-squares, which no study's sign or unit can change."""
    return np.nansum(effects.z**2, axis=0)


def _one_per_locus(candidates: VariantExcerpt, variants: pl.DataFrame, max_leads: int) -> VariantExcerpt:
    """Clump the candidates by distance, into at most `max_leads`. One with no position is a locus of its own."""
    positions = variants[candidates.index].select(pl.col("chrom").rank("dense"), "pos").cast(pl.Float64)
    chrom, pos = positions.to_numpy().T
    remaining = np.argsort(-_sum_of_chi_squares(candidates.effects), kind="stable")
    leads = list[int]()
    while remaining.size and len(leads) < max_leads:
        lead, remaining = remaining[0], remaining[1:]
        leads.append(lead)
        same_locus = (chrom[remaining] == chrom[lead]) & (np.abs(pos[remaining] - pos[lead]) < _LOCUS_RADIUS)
        remaining = remaining[~same_locus]
    return candidates.take(np.array(leads, np.int64))


@dataclass(frozen=True)
class CheckEvidence:
    """The studies' results at an even sample of the variants, and at the lead variants."""

    sample: VariantExcerpt
    leads: VariantExcerpt

    @classmethod
    def of_chunk(cls, gathered: GatheredStudies, chunk: int, results: dict[str, Floats]) -> "CheckEvidence":
        """Pick the sample and the leads from one chunk of variants, given its `results` from `gathered.read`."""
        n_variants, n_studies = gathered.variants.height, gathered.studies.height
        numbers = {name: results[name] for name in ("effect", "variance", "n", "freq")}
        excerpt = VariantExcerpt(gathered.variants_in(chunk), numbers)
        stride = -(-n_variants // min(_MAX_SAMPLED, _MAX_SAMPLED_CELLS // n_studies))
        counts = excerpt.effects.n_studies
        # Entry k is the threshold for a variant in k studies, whose sum is chi-square on k degrees of freedom.
        limits = chdtri(np.arange(n_studies + 1), min(_MAX_LEAD_P, _CHANCE_LEADS / n_variants))
        strong = excerpt.take(np.flatnonzero((counts > 1) & (_sum_of_chi_squares(excerpt.effects) > limits[counts])))
        # Take the variants whose row in the whole union is a multiple of the stride.
        sample = excerpt.take(np.arange(-excerpt.index[0] % stride, excerpt.index.size, stride))
        return cls(sample, _one_per_locus(strong, gathered.variants, _LEADS_PER_CHUNK))

    @classmethod
    def of_genome(cls, chunks: Sequence["CheckEvidence"], variants: pl.DataFrame) -> "CheckEvidence":
        """Join those of all the chunks. The sample is put in genome order, so that variants in LD lie together."""
        sample = _joined([chunk.sample for chunk in chunks])
        leads = _joined([chunk.leads for chunk in chunks])
        return cls(sample.take(genome_order(variants[sample.index])), _one_per_locus(leads, variants, _MAX_LEADS))
