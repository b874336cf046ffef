"""LDAK's LD weights, which lower the share of heritability expected of a variant that many others tag."""

from itertools import pairwise

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.chromosomes import chromosome_bounds
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.ld import STRIP_ROWS, LDPanel
from bayesgen_cli.data.lookup import rows_of
from bayesgen_cli.data.variant_values import VariantValues
from bayesgen_cli.models.ld.build import ld_from_genotypes
from bayesgen_cli.models.ld.ldak_settings import COMPUTED_WEIGHTS, WEIGHTS_KB
from bayesgen_cli.models.ld.window import Window
from bayesgen_kernels.arrays import Floats, Ints, Singles
from bayesgen_kernels.ldak.weights import classic_weights, thin

THIN_R2 = 0.98
"""LDAK-Thin removes a variant whose r² with one that is kept is above this."""
_MIN_R2 = 0.01
"""For the classic weights, a smaller r² is taken as 0, which keeps the matrix sparse."""
_TOLERANCE = 1e-4
"""Coordinate descent stops when no weight moves by this much, or after `_MAX_SWEEPS` sweeps."""
_MAX_SWEEPS = 1000


def _check_positions(source: Genotypes | LDPanel) -> None:
    """Stop if a chromosome's variants all have the same position."""
    positions = source.variants.group_by("chrom").agg("pos")["pos"].list
    if ((positions.len() > 1) & (positions.n_unique() == 1)).any():
        raise InputError(
            f"{source.name}: a chromosome's variants have no positions, and LD weights are worked out within "
            f"{WEIGHTS_KB} kb. Give --ld-weights a file, or leave it out."
        )


def _of_chromosome(panel: LDPanel, first: int, end: int, kind: str, threads: int) -> Floats:
    """Compute the weights of the panel's variants from `first` up to `end`, which make up one chromosome."""
    positions = panel.variants["pos"][first:end].to_numpy()
    distance_ends = first + np.searchsorted(positions, positions + 1000 * WEIGHTS_KB, "right")
    # A variant's neighbours end at that distance, or sooner if the panel holds no more of its LD.
    ends = np.minimum(distance_ends, panel.reach[first:end])
    min_r2 = THIN_R2 if kind == "thin" else _MIN_R2

    def neighbours(strip_start: int) -> tuple[Ints, Ints, Singles]:
        """For a run of variants, return each one's number of later neighbours, and their indices and r²."""
        strip_ends = ends[strip_start : strip_start + STRIP_ROWS]
        r2 = np.square(panel.read_strip(first + strip_start, first + strip_start + strip_ends.size, strip_ends))
        np.fill_diagonal(r2, 0)
        rows, columns = np.nonzero(r2 > min_r2)
        return np.bincount(rows, minlength=strip_ends.size), strip_start + columns, r2[rows, columns]

    strips = map_in_order(neighbours, range(0, end - first, STRIP_ROWS), threads)
    counts, neighbour_index, r2 = map(np.concatenate, zip(*strips, strict=True))
    starts = np.append(0, np.cumsum(counts))
    kept = thin(starts, neighbour_index, r2, THIN_R2)
    return kept if kind == "thin" else classic_weights(starts, neighbour_index, r2, kept, _TOLERANCE, _MAX_SWEEPS)


def ld_weights(panel: LDPanel, kind: str, threads: int = 1) -> Floats:
    """Compute the LD weight of each of the panel's variants.

    With "thin", it is 0 for a near copy of an earlier variant, and otherwise 1. With "classic", the variants that are
    left get weights w that make the sum of r² w around each one equal to 1.
    """
    if kind not in COMPUTED_WEIGHTS:
        raise SettingError(f"--ld-weights {kind!r} is unknown. Choose from {', '.join(COMPUTED_WEIGHTS)}.")
    _check_positions(panel)
    spans = pairwise(chromosome_bounds(panel.variants).tolist())
    return np.concatenate([_of_chromosome(panel, first, end, kind, threads) for first, end in spans])


def _of_genotypes(genotypes: Genotypes, kind: str, threads: int) -> VariantValues:
    """Compute LD weights from genotypes, in their own order, with 0 for a constant variant."""
    _check_positions(genotypes)
    panel = ld_from_genotypes(genotypes, Window(kb=WEIGHTS_KB), None, threads)
    rows = rows_of(genotypes.variants["variant"], panel.variants["variant"])
    return VariantValues(genotypes.variants["variant"], np.where(rows < 0, 0, ld_weights(panel, kind, threads)[rows]))


def marker_weights(
    genotypes: Genotypes | LDPanel,
    weights: str | VariantValues = "none",
    info: VariantValues | None = None,
    threads: int = 1,
) -> VariantValues | None:
    """Return LD weights times information scores, which scale the prior variances in `polygenic`.

    Computed weights take their LD from every genotyped sample. The result is None if there are neither weights nor
    scores.
    """
    if isinstance(weights, str):
        if weights == "none":
            return info
        if isinstance(genotypes, LDPanel):
            weights = VariantValues(genotypes.variants["variant"], ld_weights(genotypes, weights, threads))
        else:
            weights = _of_genotypes(genotypes, weights, threads)
    if info is None:
        return weights
    values = weights.of(genotypes.variants) * info.of(genotypes.variants)
    return VariantValues(weights.variants, values, pl.concat([weights.dropped, info.dropped]))
