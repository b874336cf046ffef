"""What two sources' allele frequencies say about their allele labels and their ancestry."""

from dataclasses import replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_kernels.arrays import Floats

_LARGE_DIFFERENCE = 0.2
"""Two allele frequencies that differ by more than this count as discrepant."""
_FEWEST_TO_JUDGE = 50
"""With fewer shared variants, the share that is discrepant is too noisy to act on."""
_TOLERATED_SHARE = 0.02
"""Up to this share of discrepant variants passes without a warning."""
_ANOTHER_ANCESTRY = 0.1
"""A larger share of discrepant variants means another ancestry.

In 1000 Genomes, it is under 2% of common SNPs between Europe and the Americas, and about 20% between continents.
"""
_LARGE_MAF_DIFFERENCE = 0.1
"""Folding at a half shrinks the differences, so MAFs count as discrepant at a shorter distance."""
_ANOTHER_ANCESTRY_BY_MAF = 0.2
"""A larger share of discrepant MAFs means another ancestry."""
_UNCOMMON = 0.2
"""`mirrored_share` looks at the alleles that have at most this frequency in one source."""
_MIDDLING = 0.4
"""From here up to `_MAJOR` in the other source, such an allele is put down to drift."""
_MAJOR = 0.7
"""At this frequency or more in the other source, it counts as mirrored."""
_FEWEST_MIRRORED = 10
"""Fewer mirrored variants than this could be chance."""
_MOST_MIRRORED = 0.05
"""Up to this share of the uncommon alleles may be mirrored."""


def mirrored_share(first: Floats, second: Floats) -> float | None:
    """Return the share of variants at which two sources count opposite alleles, if that is too many to accept.

    Take the variants whose minor allele is uncommon in one source. Drift and sampling carry fewer of them to the far
    end of the scale in the other source than into its middle, whereas mislabelled alleles skip the middle. That must
    hold from both sides, since a few inbred lines have no middling frequencies of their own.
    """
    known, shares = np.isfinite(first + second), []
    for one, other in ((first[known], second[known]), (second[known], first[known])):
        of_minor = np.where(one < 0.5, other, 1 - other)[np.minimum(one, 1 - one) <= _UNCOMMON]
        far = np.count_nonzero(of_minor >= _MAJOR)
        middle = np.count_nonzero(of_minor > _MIDDLING) - far
        if far < _FEWEST_MIRRORED or far <= 2 * middle or far <= _MOST_MIRRORED * of_minor.size:
            return None
        shares.append(far / of_minor.size)
    return float(np.mean(shares))


def could_be_mafs(as_written: Floats) -> bool:
    """Tell whether a column of frequencies may be the minor allele's, and so say nothing of the effect allele."""
    return not (as_written > 0.5 + 1e-9).any()


def recoded_to_minor_share(freq: Floats, recoded: Floats) -> float | None:
    """Return the share of variants that changed allele, if `recoded` is never over a half where `freq` often is.

    Unlike `mirrored_share`, this holds for a few samples, and for another population.
    """
    clearly_major = np.count_nonzero(freq[np.isfinite(recoded)] >= _MAJOR)
    return float(np.mean(freq > 0.5)) if could_be_mafs(recoded) and clearly_major >= _FEWEST_MIRRORED else None


def mirrored_error(source: str, other: str, share: float) -> InputError:
    """Describe a study whose frequencies are mirrored in `other` for this `share` of the variants."""
    if share < 1 - _MOST_MIRRORED:
        return InputError(
            f"{source}: for {share:.0%} of the variants, the frequency in {other} is that of the other allele, so "
            "the alleles of one are mislabelled there, and those signs are wrong. Check --column effect_allele=; if "
            "only the frequencies are at fault, give --column freq=none."
        )
    return InputError(
        f"{source}: by {other}, the frequencies are those of the other allele. Either they are, or the "
        "allele columns are the wrong way round and so is every sign, as when MungeSumstats' A1 is taken for the "
        "effect allele. Give --column effect_allele=NAME if so; if not, --column other_freq=NAME or --column freq=none."
    )


def _other_ancestry(source: str, other: str, far: float, what: str) -> InputError:
    """Make the error for a study whose allele frequencies suggest another ancestry than the reference's."""
    return InputError(
        f"{source}: {far:.0%} of {what} from those of {other}, as between ancestries, whose LD differs "
        "too. Use a reference of the study's ancestry, or ignore the frequencies with --column freq=none."
    )


def compare_mafs(ours: Floats, theirs: Floats, source: str, other: str) -> None:
    """Stop if minor allele frequencies, which need no allele labels, show two ancestries."""
    distances = np.abs(ours - theirs)
    distances = distances[np.isfinite(distances)]
    if (
        distances.size >= _FEWEST_TO_JUDGE
        and (far := float(np.mean(distances > _LARGE_MAF_DIFFERENCE))) > _ANOTHER_ANCESTRY_BY_MAF
    ):
        raise _other_ancestry(source, other, far, f"MAFs are over {_LARGE_MAF_DIFFERENCE}")


def compare_frequencies(
    stats: SumStats, theirs: Floats, swapped: np.ndarray, source: str, one_ancestry: bool = True
) -> tuple[SumStats, list[str]]:
    """Check a study's allele frequencies against a reference's, and return the study with any warnings.

    `stats` is already on the reference's alleles, whose frequencies are `theirs`, and `swapped` marks the rows whose
    alleles were swapped for that. It raises `InputError` if the frequencies are the other allele's or, when
    `one_ancestry` is expected, those of another ancestry. Frequencies that prove to be MAFs move to the column `maf`.
    """
    ours = stats.table["freq"].to_numpy()
    count, mirrored = np.count_nonzero(np.isfinite(ours + theirs)), mirrored_share(ours, theirs)
    if count < _FEWEST_TO_JUDGE and mirrored is None:
        return stats, []

    def share_far(first: Floats, second: Floats) -> float:
        return np.count_nonzero(np.abs(first - second) > _LARGE_DIFFERENCE) / count

    if (far := share_far(ours, theirs)) <= _TOLERATED_SHARE:
        return stats, []
    if share_far(1 - ours, theirs) < far / 4:
        raise mirrored_error(stats.source, source, 1)
    as_written = np.where(swapped, 1 - ours, ours)
    if could_be_mafs(as_written) and share_far(as_written, np.minimum(theirs, 1 - theirs)) < far / (
        1 if mirrored else 4
    ):
        table = stats.table.with_columns(maf=pl.Series(as_written).fill_nan(None), freq=pl.lit(None, pl.Float64))
        return replace(stats, table=table), [
            f"{stats.source}: by {source}, its frequencies are MAFs, and are so taken."
        ]
    # An earlier study's frequencies, unlike a panel's, may be MAFs too.
    if mirrored and (one_ancestry or not could_be_mafs(theirs)):
        raise mirrored_error(stats.source, source, mirrored)
    if far > _ANOTHER_ANCESTRY and one_ancestry:
        raise _other_ancestry(stats.source, source, far, f"allele frequencies are over {_LARGE_DIFFERENCE}")
    problem = f"{stats.source}: {far:.0%} of allele frequencies are over {_LARGE_DIFFERENCE} from those of {source}"
    return stats, [f"{problem}. Check that the two are of one ancestry."] * one_ancestry
