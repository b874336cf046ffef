"""Quality control and selection of samples and variants. Nothing is filtered unless asked for, and all is recorded.

A `SampleMatch` is a list of IDs matched to the genotypes, whose mask `found` marks the genotyped samples in it.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, examples, flag
from bayesgen_cli.base.progress import log
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.chromosomes import check_sex_chromosome_is_known, chromosome_key, chromosome_keys, human_alias
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.samples import SampleMatch, match_samples
from bayesgen_kernels.arrays import Bools, Floats, Ints

NOT_KEPT, REMOVED = "not in the --keep list", "in the --remove list"
OUTSIDE_REGIONS = "outside every --region"
ANY_POSITION = -(2**62), 2**62
# A frequency that equals its threshold must pass, however the division rounds.
_ROUNDING = 1e-12
_CHROMOSOME_RANGE = re.compile(r"(?:chr)?(\d{1,4})-(?:chr)?(\d{1,4})", re.IGNORECASE)
_SPAN = re.compile(r"(.+):(\d[\d,]{0,17})(?:-(\d[\d,]{0,17}))?")


@dataclass(frozen=True)
class Filters:
    """The filters on genotypes. They apply in this order, so frequencies and missing rates are of what is left."""

    keep: Collection[str] | SampleMatch | None = None
    """IIDs, or a list that was matched to these genotypes' samples."""
    remove: Collection[str] | SampleMatch | None = None
    extract: Collection[str] | pl.Series | None = None
    exclude: Collection[str] | pl.Series | None = None
    regions: Collection[str] = ()
    """Each is `chr`, a range such as `1-22`, or `chr:from-to` with both ends included. Any match is kept."""
    exclude_chr: Collection[str] = ()
    max_sample_missing: float | None = None
    max_variant_missing: float | None = None
    maf: float | None = None

    def __post_init__(self) -> None:
        for name, highest in (("max_sample_missing", 1), ("max_variant_missing", 1), ("maf", 0.5)):
            if (value := getattr(self, name)) is not None and not 0 <= value <= highest:
                raise SettingError(f"{flag(name)} is a share from 0 to {highest}, not {value:g}.")
        for name, value in vars(self).items():
            if isinstance(value, str):
                raise SettingError(f"{name} takes a list, such as [{value!r}].")


NO_FILTERS = Filters()


def _match_sample_list(genotypes: Genotypes, ids: Collection[str] | SampleMatch, option: str) -> SampleMatch:
    """Match a list of sample IDs to the genotypes, unless that was done already."""
    if isinstance(ids, SampleMatch):
        return ids
    table = pl.DataFrame({"iid": list(ids)}, {"iid": pl.String}).with_columns(fid=pl.lit(None, pl.String))
    return match_samples(genotypes.samples, table, option, is_list=True)


def _drop_samples(genotypes: Genotypes, unwanted: Bools, reason: str) -> Genotypes:
    """Drop the `unwanted` samples, or raise an error if that would leave none."""
    if unwanted.all():
        raise InputError(f"{genotypes.name}: no sample is left, as all others are {reason}. Loosen that filter.")
    return genotypes.drop_samples(unwanted, reason)


def _drop_variants(genotypes: Genotypes, unwanted: Bools, reason: str, hint: str = "") -> Genotypes:
    """Drop the `unwanted` variants, or raise an error if that would leave none."""
    if unwanted.all():
        raise InputError(f"{genotypes.name}: no variant is left; all are dropped ({reason}). {hint}Change that filter.")
    return genotypes.drop_variants(unwanted, reason)


def _filter_by_sample_lists(genotypes: Genotypes, filters: Filters) -> Genotypes:
    """Apply --keep and --remove."""
    kept = None if filters.keep is None else _match_sample_list(genotypes, filters.keep, "--keep")
    removed = None if filters.remove is None else _match_sample_list(genotypes, filters.remove, "--remove")
    if kept:
        genotypes = _drop_samples(genotypes, ~kept.found, NOT_KEPT)
        absent = kept.dropped("in the --keep list but not genotyped")
        genotypes = replace(genotypes, dropped=pl.concat([genotypes.dropped, absent]))
    if removed:
        # Both lists were matched before --keep dropped anyone, so the mask is cut down to the kept samples.
        unwanted = removed.found[kept.found] if kept else removed.found
        genotypes = _drop_samples(genotypes, unwanted, REMOVED)
    return genotypes


def _id_styles(ids: pl.Series) -> set[str]:
    """Tell rsIDs, IDs made of a position, and all others apart."""
    is_rsid, is_position = ids.str.contains(r"^rs\d+$"), ids.str.contains(r"^\w+[:_]\d+([:_]|$)")
    styles = {"rsID": is_rsid, "position": is_position, "other": ~(is_rsid | is_position)}
    return {style for style, matches in styles.items() if matches.any()}


def _filter_by_variant_lists(genotypes: Genotypes, filters: Filters) -> Genotypes:
    """Apply --extract and --exclude, and report the listed IDs that the genotypes lack."""
    all_ids = genotypes.variants["variant"]
    for option, given in (("--extract", filters.extract), ("--exclude", filters.exclude)):
        if given is None:
            continue
        ids = given if isinstance(given, pl.Series) else pl.Series(list(given), dtype=pl.String)
        listed = genotypes.variants["variant"].is_in(ids.implode()).to_numpy()
        hint = f"The list has {examples(ids)}; the genotypes have {examples(all_ids)}. "
        if option == "--extract":
            genotypes = _drop_variants(genotypes, ~listed, "not in the --extract list", hint)
        else:
            genotypes = _drop_variants(genotypes, listed, "in the --exclude list")
        absent = ids.filter(~ids.is_in(all_ids.implode()))
        # A list for the whole genome may well miss one chromosome's file, but not by being in another style.
        if absent.len() == ids.len() > 0 and not _id_styles(ids) & _id_styles(all_ids):
            raise InputError(f"{option}: no ID matches, and they are of another kind. {hint}Give the genotypes' IDs.")
        if absent.len():
            report = log.warning if absent.len() == ids.len() else log.info
            report(f"{option}: {absent.len():,} of {ids.len():,} IDs are not in the genotypes ({examples(absent)}).")
    return genotypes


def _labels_of_chromosome(label: str, labels: pl.Series) -> pl.Series:
    """Pick the data's chromosome `labels` that name the same chromosome as `label`, as `chr1` and `1` do."""
    return labels.filter(
        labels.to_frame("chrom").select(chromosome_key("chrom") == chromosome_key(pl.lit(label)))[:, 0]
    )


def _labels_of_chromosomes(text: str, labels: pl.Series) -> pl.Series:
    """Pick the data's chromosome `labels` that `text` names.

    `text` is one label, a range such as `1-22`, or several of those joined by commas. A human chromosome that is not
    found is tried by its other name, such as 23 for X.
    """
    if (matching := _labels_of_chromosome(text, labels)).len():
        return matching
    if "," in text:
        return pl.concat(_labels_of_chromosomes(part, labels) for part in text.split(",") if part.strip())
    if ends := _CHROMOSOME_RANGE.fullmatch(text.strip()):
        numbers = chromosome_keys(labels).cast(pl.Int64, strict=False)
        return labels.filter(numbers.is_between(int(ends[1]), int(ends[2])))
    other_name = human_alias(text, labels)
    return matching if other_name is None else _labels_of_chromosome(other_name, labels)


def _region_ends(text: str, labels: pl.Series) -> tuple[pl.Series, tuple[int, int]]:
    """Parse a region into those of the data's chromosome `labels` that it covers, and its first and last positions.

    The whole text is tried as a label first, since a label may itself hold a colon.
    """
    if _labels_of_chromosome(text, labels).len() or ":" not in text:
        return _labels_of_chromosomes(text, labels), ANY_POSITION
    if span := _SPAN.fullmatch(text.replace(" ", "")):
        start, end = (int(number.replace(",", "")) for number in (span[2], span[3] or span[2]))
        matching = _labels_of_chromosomes(span[1], labels)
        if start <= end and matching.len() < 2:
            return matching, (start, end)
    raise SettingError(f"--region {text!r}: write CHR or CHR:FROM-TO, with FROM no greater than TO, as in 7:1000-2000.")


def parse_region(text: str, labels: pl.Series) -> tuple[pl.Series, pl.Expr]:
    """Parse a region into those of the data's chromosome `labels` that it covers, and a test of the column `pos`."""
    matching, ends = _region_ends(text, labels)
    return matching, pl.lit(True) if ends == ANY_POSITION else pl.col("pos").is_between(*ends)


def region_spans(regions: Collection[str], labels: pl.Series) -> list[tuple[str, int, int]]:
    """List the label and the first and last positions of each part of a chromosome that the `regions` name."""
    parsed = (_region_ends(text, labels) for text in regions)
    return [(label, *ends) for matching, ends in parsed for label in matching]


def _filter_by_region(genotypes: Genotypes, filters: Filters) -> Genotypes:
    """Apply --region and --exclude-chr."""
    if not (filters.regions or filters.exclude_chr):
        return genotypes
    labels = genotypes.variants["chrom"].unique(maintain_order=True)
    hint = f"The chromosomes are {examples(labels, 40)}. "
    for text in (*filters.regions, *filters.exclude_chr):
        check_sex_chromosome_is_known(text.partition(":")[0], genotypes.variants, genotypes.name)
    if filters.regions:
        inside = np.zeros(genotypes.n_variants, bool)
        for text in filters.regions:
            matching, span = parse_region(text, labels)
            in_region = genotypes.variants.select(pl.col("chrom").is_in(matching.implode()) & span)[:, 0].to_numpy()
            if not matching.len():
                raise InputError(f"{genotypes.name}: no chromosome matches --region {text}. {hint}Name one of them.")
            inside |= in_region
        genotypes = _drop_variants(genotypes, ~inside, OUTSIDE_REGIONS)
    for label in filters.exclude_chr:
        if not (matching := _labels_of_chromosomes(label, labels)).len():
            log.warning(f"--exclude-chr {label} matches nothing. {hint}".strip())
        unwanted = genotypes.variants["chrom"].is_in(matching.implode()).to_numpy()
        genotypes = _drop_variants(genotypes, unwanted, "on a chromosome in --exclude-chr")
    return genotypes


def _missing_per_sample(genotypes: Genotypes, threads: int) -> Ints:
    """Count each sample's missing calls over all variants."""
    from bayesgen_kernels.genotypes.rows import count_missing

    def count(index: Ints) -> Ints:
        return count_missing(genotypes.read_rows(index), genotypes.n_samples, genotypes.dosages)

    return sum(map_in_order(count, genotypes.block_indices(), threads), np.zeros(genotypes.n_samples, np.int64))


def failing_variants(call_rate: Floats, mean: Floats, filters: Filters) -> dict[str, Bools]:
    """Mark the variants that fail each limit on missing calls or frequency, given their `mean` allele counts."""
    failing = {}
    if (limit := filters.max_variant_missing) is not None:
        failing[f"over --max-variant-missing {limit:g}"] = 1 - call_rate > limit + _ROUNDING
    if filters.maf is not None:
        failing[f"under --maf {filters.maf:g}"] = np.minimum(mean, 2 - mean) / 2 < filters.maf - _ROUNDING
    return failing


def _filter_by_missingness_and_maf(genotypes: Genotypes, filters: Filters, threads: int) -> Genotypes:
    """Apply the limits on missing rates, first of samples and then of variants, and on minor allele frequency."""
    if (limit := filters.max_sample_missing) is not None:
        missing_rate = _missing_per_sample(genotypes, threads) / genotypes.n_variants
        genotypes = _drop_samples(genotypes, missing_rate > limit + _ROUNDING, f"over --max-sample-missing {limit:g}")
    if filters.max_variant_missing is None and filters.maf is None:
        return genotypes
    stats = genotypes.variant_stats(threads)
    kept = np.ones(genotypes.n_variants, bool)
    for reason, failing in failing_variants(stats.called / genotypes.n_samples, stats.mean, filters).items():
        genotypes = _drop_variants(genotypes, failing[kept], reason)
        kept &= ~failing
    return genotypes


def filter_genotypes(genotypes: Genotypes, filters: Filters, threads: int = 1) -> Genotypes:
    """Give the genotypes that pass `filters`, in their own order, with all others listed in `dropped`.

    It is an error if no sample or no variant is left.
    """
    genotypes = _filter_by_variant_lists(_filter_by_sample_lists(genotypes, filters), filters)
    return _filter_by_missingness_and_maf(_filter_by_region(genotypes, filters), filters, threads)
