"""The kinship of the analysed samples, whole or less a chromosome: as a matrix, or only as products with it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.chromosomes import chromosome_key, genome_order
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.models.draws import Draws, evenly
from bayesgen_cli.models.eigenvectors import LEADING_AXES, Product, krylov_components
from bayesgen_cli.models.gwas.rows import Rows
from bayesgen_cli.models.polygenic.mixed.kinship import Markers
from bayesgen_cli.models.polygenic.mixed.model import MAX_DOUBLE_WORK
from bayesgen_cli.models.polygenic.mixed.tiles import Matrix, spans
from bayesgen_kernels.arrays import Floats, Ints

WHOLE = -1
"""In place of a part's number: nothing is left out."""

_MOST_PARTS, _STRETCHES = 40, 16
_FEWEST_LEFT, _LEAST_SHARE_LEFT = 50, 0.1
_RAREST_STANDARDISED = 0.01
_HELD_TOGETHER = 4096

Times = Callable[[Floats, Ints], Floats]
"""K V, where each column of V names the part that its K leaves out."""


def precision_for(n_samples: int, n_variants: int) -> type[np.floating]:
    return np.float64 if n_samples**2 * n_variants <= MAX_DOUBLE_WORK else np.float32


def choose_markers(genotypes: Genotypes, standardised: bool, most: int | None, threads: int) -> tuple[Markers, float]:
    """The variants that make the kinship, and its mean diagonal."""
    if most is not None:
        genotypes = genotypes.take_variants(evenly(genotypes.variants, most))
    stats = genotypes.variant_stats(threads)
    usable = stats.variance > 0
    if standardised:
        usable &= np.minimum(stats.mean, 2 - stats.mean) >= 2 * _RAREST_STANDARDISED - 1e-12
    if not usable.any():
        raise InputError(
            f"{genotypes.name}: no variant varies enough in the {genotypes.n_samples:,} analysed samples to give a "
            "kinship. Check the filters, or give --method linear."
        )
    variance, chosen = stats.variance[usable], genotypes.take_variants(np.flatnonzero(usable))
    scale = 1 / variance if standardised else np.ones(variance.size)
    precision = precision_for(chosen.n_samples, chosen.n_variants)
    return Markers(chosen, stats.mean[usable], scale, precision), float(np.mean(variance * scale))


def _keys(variants: pl.DataFrame) -> pl.Series:
    return variants.select(chromosome_key("chrom").fill_null("0")).to_series()


def number_parts(markers: pl.DataFrame, tested: pl.DataFrame) -> tuple[Ints, Ints]:
    """Each marker's part and each tested variant's: its chromosome, or `WHOLE` if too few markers lie elsewhere.

    Scaffolds are pooled, since each part costs a decomposition.
    """
    keys = _keys(markers)
    counts = keys.alias("key").value_counts().sort(pl.col("key").cast(pl.Int64, strict=False), "key", nulls_last=True)
    sizes, parts = counts["count"].to_numpy().astype(np.int64), np.arange(counts.height)
    if counts.height > _MOST_PARTS:
        parts = (np.cumsum(sizes) - sizes // 2 - 1) * _MOST_PARTS // keys.len()
    left = keys.len() - np.bincount(parts, sizes)[parts]
    parts = np.where(left >= max(_FEWEST_LEFT, _LEAST_SHARE_LEFT * keys.len()), parts, WHOLE)
    own, others = (
        labels.replace_strict(counts["key"], parts, default=WHOLE, return_dtype=pl.Int64).to_numpy()
        for labels in (keys, _keys(tested))
    )
    return own, others


def by_stretches(parts: Ints, own: pl.DataFrame, every: pl.DataFrame) -> Ints:
    """Where no chromosome can be left out, a stretch of one is. `own` are the variants that `parts` belong to.

    The iterative solver needs it: x'Px is far from proportional to x'x for a variant that is in the kinship.
    """
    if every.height * (1 - 1 / _STRETCHES) < _FEWEST_LEFT or (parts != WHOLE).all():
        return parts
    numbers = _MOST_PARTS + np.arange(every.height) * _STRETCHES // every.height
    ordered = every["variant"].gather(genome_order(every))
    stretches = own["variant"].replace_strict(ordered, numbers, default=WHOLE, return_dtype=pl.Int64)
    return np.where(parts == WHOLE, stretches.to_numpy(), parts)


def whole_product(times: Times) -> Product:
    return lambda vectors: times(vectors, np.full(vectors.shape[1], WHOLE))


@dataclass(frozen=True)
class Dense:
    matrix: Matrix
    markers: Markers | None = None
    """None for a matrix that was read."""
    parts: Ints | None = None

    @classmethod
    def of(cls, markers: Markers, parts: Ints, threads: int) -> "Dense":
        return cls(markers.kinship(threads).astype(np.float64) / parts.size, markers, parts)

    def markers_of(self, part: int) -> Markers | None:
        if part == WHOLE or self.markers is None:
            return None
        index, markers = np.flatnonzero(self.parts == part), self.markers
        genotypes = markers.genotypes.take_variants(index)
        return replace(markers, genotypes=genotypes, mean=markers.mean[index], scale=markers.scale[index])

    def without(self, part: int) -> "Dense":
        if (own := self.markers_of(part)) is None or self.parts is None:
            return self
        return Dense((self.matrix * self.parts.size - own.kinship(1)) / (self.parts.size - own.mean.size))

    def times(self, vectors: Floats, _parts: Ints) -> Floats:
        return self.matrix @ vectors

    def diagonal(self) -> Floats:
        return self.matrix.diagonal().astype(np.float64)

    def components(self, count: int, _draws: Draws) -> tuple[Floats, Floats]:
        from scipy.linalg import eigh

        n = len(self.matrix)
        values, vectors = eigh(self.matrix, subset_by_index=(n - count, n - 1), check_finite=False)
        return values[::-1], vectors[:, ::-1]


class Implicit:
    """Holds the markers as they are stored, and never an n by n matrix."""

    def __init__(self, markers: Markers, parts: Ints, threads: int) -> None:
        self.markers, self.parts, self.threads = markers, parts, threads
        self._leading: tuple[Floats, Floats] | None = None
        size, self.blocks = _HELD_TOGETHER, []
        for part in np.unique(parts):
            members = np.flatnonzero(parts == part)
            for span in spans(members.size, -(-members.size // -(-members.size // size))):
                self.blocks.append((part, Rows(markers.genotypes, members[span]), markers.scale[members[span], None]))

    def _sum(self, vectors: Floats, weights: Callable[[int], Floats]) -> Floats:
        """Of each part's Z Z' V, with the columns weighted."""

        def product(block: tuple[int, Rows, Floats]) -> Floats:
            return block[1].spread(vectors, block[2] * weights(block[0]))

        wanted = [block for block in self.blocks if weights(block[0]).any()]
        return sum(map_in_order(product, wanted, self.threads), np.zeros(vectors.shape))

    def _count_without(self, part: int) -> int:
        return max(1, self.parts.size - (part != WHOLE) * int(np.count_nonzero(self.parts == part)))

    def times(self, vectors: Floats, parts: Ints) -> Floats:
        counts = np.array([self._count_without(part) for part in parts])
        return self._sum(vectors, lambda own: ((parts != own) | (parts == WHOLE)) / counts)

    def diagonal(self) -> Floats:
        return self.markers.diagonal(self.threads) / self.parts.size

    def times_less(self, vectors: Floats, product: Floats, part: int) -> Floats:
        """K V without a part, from the whole `product` and that part's markers alone."""
        own = self._sum(vectors, lambda own: np.full(1, float(own == part != WHOLE)))
        return (product * self.parts.size - own) / self._count_without(part)

    def components(self, count: int, draws: Draws) -> tuple[Floats, Floats]:
        return krylov_components(whole_product(self.times), count, draws)

    def leading(self, draws: Draws) -> tuple[Floats, Floats]:
        """The first `LEADING_AXES` components, which are found once."""
        self._leading = self._leading or self.components(LEADING_AXES, draws)
        return self._leading
