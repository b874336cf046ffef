"""Haplotypes of short fragments as markers, for inbred lines, whose calls need no phasing."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.data.chromosomes import chromosome_bounds, genome_order
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.genotypes import VARIANT_SCHEMA, Genotypes
from bayesgen_cli.data.p_values import SMALLEST_P, p_of
from bayesgen_cli.linalg.genotype_block import GenotypeBlock, StoredVariants
from bayesgen_cli.linalg.reproducible import evenly_spaced
from bayesgen_cli.linalg.tiles import Matrix
from bayesgen_cli.lmm.nonnormal.permutation_null import CORRECTED_BEYOND_Z, PermutationNull
from bayesgen_cli.lmm.score_test import ScoreModel
from bayesgen_kernels.arrays import DOSAGE_UNIT, MISSING_DOSAGE, Bytes, Floats, Ints

INBRED_UP_TO = 0.1
"""Heterozygosity, as a share of what random mating would give."""
LONGEST_FRAGMENT = 1000

_RAREST = 0.05
_VARIANTS_TO_JUDGE = 500
_TESTED_TOGETHER = 32


@dataclass(frozen=True)
class Haplotypes:
    """The common haplotypes of each fragment, coded as markers."""

    markers: Genotypes
    """One for each common haplotype: 2 in the lines that have it, and 0 in the others."""
    fragments: pl.Series
    """Each marker's."""


def relative_heterozygosity(genotypes: Genotypes) -> float:
    """Give the observed over the expected heterozygosity of evenly spaced variants. Inbred lines have near 0."""
    rows = GenotypeBlock(genotypes, evenly_spaced(genotypes.variants, _VARIANTS_TO_JUDGE))
    seen = sum(np.count_nonzero(np.abs(counts) < 0.5) for _, counts in rows.chunks(np.ones(len(rows)), np.nan))
    return seen / max(float(rows.called @ (rows.mean * (1 - rows.mean / 2))), 1e-9)


def windows(variants: pl.DataFrame, size: int) -> pl.Series:
    """Assign each variant to a fragment of `size` consecutive variants, which is named after its first variant."""
    if not 2 <= size <= LONGEST_FRAGMENT:
        raise SettingError(f"--haplotype-window must be from 2 to {LONGEST_FRAGMENT:,} variants, not {size:,}.")
    order = genome_order(variants)
    bounds, place = chromosome_bounds(variants[order]), np.arange(order.size)
    first = np.empty_like(order)
    first[order] = order[place - (place - np.repeat(bounds[:-1], np.diff(bounds))) % size]
    return variants["variant"].gather(first)


def _classes(alleles: Floats, letters: Floats) -> list[Bytes]:
    """Sort the lines into haplotype classes, and give a marker for each common class.

    `alleles` is sites by lines: 1, -1, or 0 if unknown. `letters` signs them so that order follows the letters.

    A line with missing calls joins the commonest haplotype that it fits. Rare haplotypes are pooled, with no marker.
    """
    alleles = (alleles * letters[:, None])[np.minimum((alleles > 0).sum(axis=1), (alleles < 0).sum(axis=1)) > 1]
    known = np.abs(alleles).sum(axis=0)
    typed = (2 * known >= len(alleles)) & (known > 0)
    if not typed.any():
        return []
    # As strings, which sort ten times as fast as rows do.
    words = np.ascontiguousarray(alleles.T[typed] + 2, np.uint8).view(f"S{len(alleles)}").ravel()
    _, firsts, kind_of, counts = np.unique(words, return_index=True, return_inverse=True, return_counts=True)
    kinds = alleles.T[typed][firsts]
    founders, classes = np.zeros(kinds.shape), np.zeros(len(kinds), np.int64)
    found = 0
    for kind in np.lexsort((-counts, -np.abs(kinds).sum(axis=1))):
        fits = (founders[:found] * kinds[kind]).min(axis=1) >= 0
        classes[kind] = fits.argmax() if fits.any() else found
        if not fits.any():
            founders[found], found = kinds[kind], found + 1
    of_line = classes[kind_of]
    sizes, markers = np.bincount(of_line), []
    for label in np.argsort(-sizes, kind="stable"):
        if max(2, _RAREST * of_line.size) <= sizes[label] < of_line.size:
            markers.append(np.full(typed.size, MISSING_DOSAGE, np.uint8))
            markers[-1][typed] = (of_line == label) * 2 * DOSAGE_UNIT
    return markers


def build_haplotypes(genotypes: Genotypes, fragments: pl.Series) -> Haplotypes:
    """Turn each fragment's common haplotypes into markers, for inbred lines.

    `fragments` names each variant's fragment, and is null for a variant in none. Singletons are ignored, and
    heterozygous calls count as missing.
    """
    if (share := relative_heterozygosity(genotypes)) > INBRED_UP_TO:
        raise InputError(
            f"{genotypes.name}: these are not inbred lines (heterozygosity is {share:.0%} of that under random "
            "mating), so the calls do not give haplotypes. Leave out --haplotypes and --haplotype-window."
        )
    variants = genotypes.variants.with_row_index().with_columns(fragment=fragments)[genome_order(genotypes.variants)]
    letters = np.where(
        (genotypes.variants["effect_allele"] < genotypes.variants["other_allele"]).fill_null(True), 1, -1
    )
    groups = variants.drop_nulls("fragment").group_by("fragment", maintain_order=True)
    labels, rows, empty = [], [], []
    for name, index, chroms, pos in groups.agg("index", pl.col("chrom").unique(), pl.col("pos").first()).iter_rows():
        if len(chroms) > 1 or len(index) > LONGEST_FRAGMENT:
            raise InputError(
                f"the fragment {name!r} has {len(index):,} variants on {len(chroms)} chromosome(s), and may have "
                f"{LONGEST_FRAGMENT:,} on one. Split it in the --haplotypes table."
            )
        counts = GenotypeBlock(genotypes, np.array(index)).unpack(np.ones(len(index)), 0.0)
        markers = _classes(np.rint(counts), letters[index])
        labels += [(f"{name}:h{k + 1}", chroms[0], pos, f"h{k + 1}", "other", 0.0, name) for k in range(len(markers))]
        rows += markers
        empty += [name] * (not markers)
    if not rows:
        raise InputError(f"{genotypes.name}: no fragment has two haplotypes, one of them common. Use shorter ones.")
    table, data = pl.DataFrame(labels, {**VARIANT_SCHEMA, "fragment": pl.String}, orient="row"), np.array(rows)
    lost = [
        genotypes.dropped,
        dropped_rows("variant", genotypes.variants["variant"].filter(fragments.is_null()), "in no fragment"),
        dropped_rows("fragment", empty, "no common haplotype that varies"),
    ]
    changes = {"variants": table.drop("fragment"), "dosages": True, "read_rows": data.__getitem__}
    return Haplotypes(replace(genotypes, **changes, dropped=pl.concat(lost)), table["fragment"])  # type: ignore[arg-type]


def _joint_test(
    model: ScoreModel, counts: Matrix, rows: Floats, whitened: Matrix, ranks: bool, null: PermutationNull | None
) -> tuple[int, float, float]:
    """Test all of a fragment's haplotypes at once, and return the degrees of freedom, statistic and p-value.

    `rows` and `whitened` are the `counts` after `model.adjust` and `model.whiten`. The chi-square is the squared score
    of the strongest contrast. For a trait that is binary or not normal, the saddlepoint corrects that score.
    """
    from scipy.special import chdtrc, fdtrc

    values, rotation = np.linalg.eigh(whitened @ whitened.T)
    real = values > 1e-6 * values.max(initial=0)
    df, left = int(real.sum()), model.fixed.degrees_of_freedom - int(real.sum())
    if not (df and left):
        return 0, np.nan, np.nan
    along = rows @ model.solved @ rotation[:, real]
    explained, contrast = float(np.sum(along**2 / values[real])), rotation[:, real] @ (along / values[real]) @ counts
    contrast = contrast[None] * (2 / max(np.ptp(contrast), 1e-300))
    if model.fixed.log_odds is not None:
        return df, (chi2 := float(np.nan_to_num(model.test(contrast)[2, 0])) ** 2), chdtrc(df, chi2)
    share = min(explained / float(model.fixed.residuals @ model.solved), 1 - 1e-14)
    chi2, f = share * (df + left), share / df / ((1 - share) / left)
    statistic, p = (chi2, chdtrc(df, chi2)) if ranks else (f, fdtrc(df, left, f))
    if null is not None and chi2 > CORRECTED_BEYOND_Z**2:
        dosage, score = contrast - contrast.min(), np.array([chi2**0.5])
        variant = StoredVariants(np.rint(dosage * DOSAGE_UNIT).astype(np.uint8), True, dosage.mean(axis=1))
        if (corrected := null.corrected_z(variant, score, score)[0]) < score[0]:
            p = max(p, chdtrc(df, corrected**2))
    return df, statistic, p


def fragment_tests(
    model: ScoreModel, markers: Genotypes, fragments: pl.Series, index: Ints, ranks: bool, null: PermutationNull | None
) -> pl.DataFrame:
    """Tabulate the joint test of each fragment among the markers in `index`. `first` is its first marker's row."""
    members = pl.DataFrame({"fragment": fragments.gather(index), "row": index}).group_by("fragment").agg("row")
    rows = []
    for batch in members.sort("fragment").iter_slices(_TESTED_TOGETHER):
        counts = GenotypeBlock(markers, np.concatenate(batch["row"].to_list())).centred()
        adjusted, squares = model.adjust(counts)
        whitened, stop = model.whiten(adjusted), 0
        for name, own in batch.iter_rows():
            start, stop = stop, stop + len(own)
            kept = start + np.flatnonzero(np.isfinite(squares[start:stop]))
            test = _joint_test(model, counts[kept], adjusted[kept], whitened[kept], ranks, null)
            rows.append((own[0], name, len(own), *test))
    table = pl.DataFrame(rows, ["first", "fragment", "haplotypes", "df", "statistic", "p"], orient="row").fill_nan(None)
    size = table["p"].cast(pl.Float64).clip(SMALLEST_P).log10().abs().alias("neg_log10_p")
    place = markers.variants.select("chrom", "pos")[table["first"]]
    return table.hstack(place).select(
        "first", "fragment", *place.columns, "haplotypes", "df", "statistic", p_of(size), size
    )
