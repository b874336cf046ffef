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
"""Lines count as inbred if their heterozygosity is at most this share of what random mating would give."""
LONGEST_FRAGMENT = 1000
"""A fragment may have this many variants."""

_MIN_HAPLOTYPE_FREQUENCY = 0.05
"""Rarer haplotypes get no marker of their own."""
_VARIANTS_FOR_HETEROZYGOSITY = 500
_TESTED_TOGETHER = 32


@dataclass(frozen=True)
class Haplotypes:
    """The common haplotypes of each fragment, coded as markers."""

    markers: Genotypes
    """There is one for each common haplotype, with 2 in the lines that have it, and 0 in the others."""
    fragments: pl.Series
    """The name of each marker's fragment."""


def relative_heterozygosity(genotypes: Genotypes) -> float:
    """Give the observed over the expected heterozygosity of evenly spaced variants. Inbred lines have near 0."""
    block = GenotypeBlock(genotypes, evenly_spaced(genotypes.variants, _VARIANTS_FOR_HETEROZYGOSITY))
    heterozygotes = sum(
        np.count_nonzero(np.abs(counts) < 0.5) for _, counts in block.chunks(np.ones(len(block)), np.nan)
    )
    return heterozygotes / max(float(block.called @ (block.mean * (1 - block.mean / 2))), 1e-9)


def windows(variants: pl.DataFrame, size: int) -> pl.Series:
    """Assign each variant to a fragment of `size` consecutive variants, which is named after its first variant."""
    if not 2 <= size <= LONGEST_FRAGMENT:
        raise SettingError(f"--haplotype-window must be from 2 to {LONGEST_FRAGMENT:,} variants, not {size:,}.")
    order = genome_order(variants)
    bounds, place = chromosome_bounds(variants[order]), np.arange(order.size)
    first = np.empty_like(order)
    # In genome order, step back by the variant's place in its chromosome, modulo `size`.
    first[order] = order[place - (place - np.repeat(bounds[:-1], np.diff(bounds))) % size]
    return variants["variant"].gather(first)


def _classes(alleles: Floats, signs: Floats) -> list[Bytes]:
    """Sort the lines into haplotype classes, and give a marker for each common class.

    `alleles` is sites by lines: 1, -1, or 0 if unknown. `signs` turns each site so that 1 is the allele that comes
    first in the alphabet, and so the classes do not depend on which allele a file counts.

    A line with missing calls joins the commonest haplotype that it fits. Rare haplotypes are pooled, with no marker.
    """
    # Keep only the sites at which each allele is in two lines or more.
    alleles = (alleles * signs[:, None])[np.minimum((alleles > 0).sum(axis=1), (alleles < 0).sum(axis=1)) > 1]
    n_called = np.abs(alleles).sum(axis=0)
    typed = (2 * n_called >= len(alleles)) & (n_called > 0)
    if not typed.any():
        return []
    # As strings, which sort ten times as fast as rows do.
    strings = np.ascontiguousarray(alleles.T[typed] + 2, np.uint8).view(f"S{len(alleles)}").ravel()
    _, firsts, pattern_of_line, counts = np.unique(strings, return_index=True, return_inverse=True, return_counts=True)
    patterns = alleles.T[typed][firsts]
    founders, classes = np.zeros(patterns.shape), np.zeros(len(patterns), np.int64)
    n_classes = 0
    # Take the most complete patterns first, and among those the commonest. Each joins the first class whose founder it
    # contradicts at no site, or else founds a class.
    for pattern in np.lexsort((-counts, -np.abs(patterns).sum(axis=1))):
        compatible = (founders[:n_classes] * patterns[pattern]).min(axis=1) >= 0
        classes[pattern] = compatible.argmax() if compatible.any() else n_classes
        if not compatible.any():
            founders[n_classes], n_classes = patterns[pattern], n_classes + 1
    of_line = classes[pattern_of_line]
    sizes, markers = np.bincount(of_line), []
    for label in np.argsort(-sizes, kind="stable"):
        if max(2, _MIN_HAPLOTYPE_FREQUENCY * of_line.size) <= sizes[label] < of_line.size:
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
    signs = np.where((genotypes.variants["effect_allele"] < genotypes.variants["other_allele"]).fill_null(True), 1, -1)
    groups = variants.drop_nulls("fragment").group_by("fragment", maintain_order=True)
    labels, rows, empty = [], [], []
    for name, index, chroms, pos in groups.agg("index", pl.col("chrom").unique(), pl.col("pos").first()).iter_rows():
        if len(chroms) > 1 or len(index) > LONGEST_FRAGMENT:
            raise InputError(
                f"the fragment {name!r} has {len(index):,} variants on {len(chroms)} chromosome(s), and may have "
                f"{LONGEST_FRAGMENT:,} on one. Split it in the --haplotypes table."
            )
        counts = GenotypeBlock(genotypes, np.array(index)).unpack(np.ones(len(index)), 0.0)
        markers = _classes(np.rint(counts), signs[index])
        labels += [(f"{name}:h{k + 1}", chroms[0], pos, f"h{k + 1}", "other", 0.0, name) for k in range(len(markers))]
        rows += markers
        empty += [name] * (not markers)
    if not rows:
        raise InputError(f"{genotypes.name}: no fragment has two haplotypes, one of them common. Use shorter ones.")
    table, data = pl.DataFrame(labels, {**VARIANT_SCHEMA, "fragment": pl.String}, orient="row"), np.array(rows)
    dropped = [
        genotypes.dropped,
        dropped_rows("variant", genotypes.variants["variant"].filter(fragments.is_null()), "in no fragment"),
        dropped_rows("fragment", empty, "no common haplotype that varies"),
    ]
    changes = {"variants": table.drop("fragment"), "dosages": True, "read_rows": data.__getitem__}
    return Haplotypes(replace(genotypes, **changes, dropped=pl.concat(dropped)), table["fragment"])  # type: ignore[arg-type]


def _joint_test(
    model: ScoreModel, counts: Matrix, rows: Floats, whitened: Matrix, ranks: bool, null: PermutationNull | None
) -> tuple[int, float, float]:
    """Test all of a fragment's haplotypes at once, and return the degrees of freedom, statistic and p-value.

    `counts` are their centred markers, as haplotypes by samples, and `rows` are those weighted and without the
    covariates. With P the null model's inverse covariance, `model.solved` is Py, so the scores are U = rows Py. Their
    covariance is proportional to C = `whitened` whitened'. The haplotypes explain U'C⁻¹U of y'Py, which gives an F
    test, or a chi-square for `ranks`.

    That chi-square is the squared score of the strongest `contrast` between haplotypes, whose weights are C⁻¹U. A
    logistic model tests that contrast as one marker. For residuals that are not normal, `null` corrects its score by
    the saddlepoint approximation.
    """
    from scipy.special import chdtrc, fdtrc

    eigenvalues, rotation = np.linalg.eigh(whitened @ whitened.T)
    nonzero = eigenvalues > 1e-6 * eigenvalues.max(initial=0)
    df, residual_df = int(nonzero.sum()), model.fixed.degrees_of_freedom - int(nonzero.sum())
    if not (df and residual_df):
        return 0, np.nan, np.nan
    rotated_scores = rows @ model.solved @ rotation[:, nonzero]
    explained, contrast = (
        float(np.sum(rotated_scores**2 / eigenvalues[nonzero])),
        rotation[:, nonzero] @ (rotated_scores / eigenvalues[nonzero]) @ counts,
    )
    # Give the contrast the range of an allele count.
    contrast = contrast[None] * (2 / max(np.ptp(contrast), 1e-300))
    if model.fixed.log_odds is not None:
        return df, (chi2 := float(np.nan_to_num(model.test(contrast)[2, 0])) ** 2), chdtrc(df, chi2)
    r2 = min(explained / float(model.fixed.residuals @ model.solved), 1 - 1e-14)
    chi2, f = r2 * (df + residual_df), r2 / df / ((1 - r2) / residual_df)
    statistic, p = (chi2, chdtrc(df, chi2)) if ranks else (f, fdtrc(df, residual_df, f))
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
        for name, member_rows in batch.iter_rows():
            start, stop = stop, stop + len(member_rows)
            kept = start + np.flatnonzero(np.isfinite(squares[start:stop]))
            test = _joint_test(model, counts[kept], adjusted[kept], whitened[kept], ranks, null)
            rows.append((member_rows[0], name, len(member_rows), *test))
    table = pl.DataFrame(rows, ["first", "fragment", "haplotypes", "df", "statistic", "p"], orient="row").fill_nan(None)
    neg_log10_p = table["p"].cast(pl.Float64).clip(SMALLEST_P).log10().abs().alias("neg_log10_p")
    place = markers.variants.select("chrom", "pos")[table["first"]]
    return table.hstack(place).select(
        "first", "fragment", *place.columns, "haplotypes", "df", "statistic", p_of(neg_log10_p), neg_log10_p
    )
