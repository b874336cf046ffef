"""How annotations overlap, from the `.annot` and `.frq` files that go with LD scores."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import Path

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, examples
from bayesgen_cli.base.progress import log
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.ld_scores import BASE, AnnotationOverlap, LDScores, is_common
from bayesgen_cli.data.lookup import rows_of
from bayesgen_cli.io.ldsc.annot import in_order_of
from bayesgen_cli.io.ldsc.numbers import FILES_AT_ONCE, read_numbers
from bayesgen_cli.io.ldsc.prefixes import ANNOT, FRQ, LdscPrefix
from bayesgen_kernels.arrays import Bools

_ALLOWED_SHARE = 0.03
_ALLOWED_COUNT = 5
"""The counts from `.annot` and `.frq` files may differ from `.M_5_50` by this share plus this number."""


def _read_common(path: Path) -> tuple[pl.Series, Bools]:
    """Read a `.frq` file, and return its IDs and a mask of the common variants."""
    frq = read_numbers(path, ["variant"], ignored=["a1", "a2", "nchrobs"], fill_missing=0)
    columns = [number for number, name in enumerate(frq.names) if name.lower() in ("maf", "frq")]
    if not (columns and frq.labels.width):
        raise InputError(f"{path}: the columns SNP and MAF are needed. Make the file with `plink --freq`.")
    # Back from single precision, so that 0.05 is not above 0.05.
    ids, freq = frq.labels["variant"], frq.values[columns[0]].astype(float).round(7)
    if (bad := (freq < 0) | (freq > 1)).any():
        raise InputError(f"{path}: the frequency of {examples(ids.filter(bad))} is not between 0 and 1. Correct it.")
    return ids, is_common(freq)


def _chromosome_overlap(
    sets: Sequence[LdscPrefix], frq: LdscPrefix | None, chromosome: int | None
) -> tuple[AnnotationOverlap, list[Path]]:
    """Sum one chromosome's overlap, and list the files that were read."""
    paths = [prefix.file(chromosome, ANNOT, "--overlap-annot needs it beside the LD scores.") for prefix in sets]
    annots = [read_numbers(path, ["variant"]) for path in paths]
    named = [(annot.labels["variant"], path) for annot, path in zip(annots, paths, strict=True) if annot.labels.width]
    if frq is not None:
        frq_path = frq.file(chromosome, FRQ)
        frq_ids, common = _read_common(frq_path)
        named.append((frq_ids, frq_path))
    ids, source = named[0] if named else (pl.int_range(annots[0].values.shape[1], eager=True), paths[0])
    columns = [in_order_of(ids, annot, path, str(source)) for annot, path in zip(annots, paths, strict=True)]
    values = columns[0] if len(columns) == 1 else np.vstack(columns)
    if frq is None:
        return AnnotationOverlap.of(values, np.ones(ids.len(), bool)), paths
    rows = rows_of(ids, frq_ids)
    absent = rows < 0
    if absent.mean() > _ALLOWED_SHARE:
        raise InputError(
            f"{frq_path}: it lacks {np.count_nonzero(absent):,} variants of {source} ({examples(ids.filter(absent))}). "
            f"Give {frq.option} the frequencies of the panel that the LD scores came from."
        )
    return AnnotationOverlap.of(values, common[rows] & ~absent), [*paths, frq_path]


def with_overlap(
    scores: LDScores,
    sets: Sequence[LdscPrefix],
    frq: LdscPrefix | None,
    chromosomes: Sequence[int | None],
    *,
    check_counts: bool = True,
    threads: int = 1,
) -> LDScores:
    """Add the annotations' overlap to `scores`, over the common variants, or over all if there are no frequencies."""
    parts = list(
        map_in_order(lambda number: _chromosome_overlap(sets, frq, number), chromosomes, min(threads, FILES_AT_ONCE))
    )
    names, counts = scores.categories.names, scores.categories.counts
    for part, paths in parts:
        if part.sums.size != len(names):
            raise InputError(
                f"{paths[0]}: there are {part.sums.size} annotations, but {len(names)} columns of LD scores. "
                "Put the .annot files that the scores were made from beside them."
            )
    overlap = reduce(add, (part for part, _ in parts))
    # Rounded frequencies, and variants that do not vary, move a few in or out.
    allowed = _ALLOWED_SHARE * overlap.sums + _ALLOWED_COUNT
    differs = overlap.binary & (np.abs(overlap.sums - counts) > allowed)
    if check_counts and frq is not None and differs.any():
        first = int(differs.argmax())
        raise InputError(
            f"{parts[0][1][0]}: {names[first]!r} has {overlap.sums[first]:,.0f} common variants by the .annot and .frq "
            f"files, but {counts[first]:,.0f} by .M_5_50. Give {frq.option} the frequencies of the panel that the LD "
            "scores came from, in the order of its .bim files."
        )
    sources = (*scores.sources, *(path for _, paths in parts for path in paths))
    return replace(scores, categories=replace(scores.categories, overlap=overlap), sources=sources)


def with_overlap_if_plain(scores: LDScores, sets: Sequence[LdscPrefix], chromosome: int | None) -> LDScores:
    """Add a diagonal overlap if the annotations are disjoint, which needs no frequencies.

    That is judged from one chromosome's `.annot` files, or else from the scores themselves.
    """
    counts = scores.categories.counts
    if all(prefix.find(chromosome, ANNOT) for prefix in sets):
        observed, _ = _chromosome_overlap(sets, None, chromosome)
        disjoint = observed.binary.all() and np.count_nonzero(np.triu(observed.products, 1)) == 0
    else:
        # An annotation that holds all the others has the largest score nearly everywhere.
        sample = scores.values[:, :: 1 + scores.values.shape[1] // 20_000]
        has_base = BASE in scores.categories.names or np.mean(sample[counts.argmax()] >= sample.max(axis=0)) > 0.9
        # Negative counts, or many clearly negative scores, show a continuous annotation.
        disjoint = not has_base and (counts >= 0).all() and np.mean(sample < -1) < 0.01
        if disjoint:
            log.info("There are no .annot files, so no variant is taken to be in two annotations.")
    overlap = AnnotationOverlap(np.diag(counts), counts, counts.sum(), np.ones(counts.size, bool)) if disjoint else None
    return replace(scores, categories=replace(scores.categories, overlap=overlap))
