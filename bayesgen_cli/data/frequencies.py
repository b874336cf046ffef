"""Comparing two sources' allele frequencies, to detect mislabelled alleles and differences in ancestry.

A variant is mirrored if its frequency is about f in one source and 1 - f in the other, as when the two count opposite
alleles.
"""

from dataclasses import replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.sumstats import SumStats
from bayesgen_kernels.arrays import Floats

_LARGE_DIFFERENCE = 0.2
"""Two allele frequencies that differ by more than this count as discrepant."""
_MIN_SHARED_VARIANTS = 50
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
_MIN_IMPROVEMENT = 4
"""Frequencies are taken to be the other allele's, or MAFs, if that cuts the discrepant share by this chosen factor."""
_UNCOMMON = 0.2
"""`mirrored_share` looks at the alleles that have at most this frequency in one source."""
_INTERMEDIATE = 0.4
"""From here up to `_MAJOR` in the other source, such an allele is put down to drift."""
_MAJOR = 0.7
"""At this frequency or more in the other source, it counts as mirrored."""
_MIN_MIRRORED_COUNT = 10
"""Fewer mirrored variants than this could be chance."""
_MAX_MIRRORED_SHARE = 0.05
"""Up to this share of the uncommon alleles may be mirrored."""


def mirrored_share(first: Floats, second: Floats) -> float | None:
    """Return the share of variants at which two sources count opposite alleles, if that is too many to accept.

    Take the variants whose minor allele is uncommon in one source. Drift and sampling carry fewer of them to the far
    end of the scale in the other source than into its middle, whereas mislabelled alleles skip the middle. That must
    hold from both sides, since a few inbred lines have no intermediate frequencies of their own.
    """
    known, shares = np.isfinite(first + second), []
    for one, other in ((first[known], second[known]), (second[known], first[known])):
        minor_freq_in_other = np.where(one < 0.5, other, 1 - other)[np.minimum(one, 1 - one) <= _UNCOMMON]
        n_mirrored = np.count_nonzero(minor_freq_in_other >= _MAJOR)
        n_intermediate = np.count_nonzero(minor_freq_in_other > _INTERMEDIATE) - n_mirrored
        if (
            n_mirrored < _MIN_MIRRORED_COUNT
            or n_mirrored <= 2 * n_intermediate
            or n_mirrored <= _MAX_MIRRORED_SHARE * minor_freq_in_other.size
        ):
            return None
        shares.append(n_mirrored / minor_freq_in_other.size)
    return float(np.mean(shares))


def could_be_mafs(file_freq: Floats) -> bool:
    """Tell whether a column of frequencies may be the minor allele's, and so say nothing of the effect allele."""
    return not (file_freq > 0.5 + 1e-9).any()


def recoded_to_minor_share(freq: Floats, recoded: Floats) -> float | None:
    """Return the share of variants that changed allele, if `recoded` is never over a half where `freq` often is.

    Unlike `mirrored_share`, this holds for a few samples, and for another population.
    """
    clearly_major = np.count_nonzero(freq[np.isfinite(recoded)] >= _MAJOR)
    return float(np.mean(freq > 0.5)) if could_be_mafs(recoded) and clearly_major >= _MIN_MIRRORED_COUNT else None


def mirrored_error(source: str, other: str, share: float) -> InputError:
    """Describe a study whose frequencies are mirrored in `other` for this `share` of the variants."""
    if share < 1 - _MAX_MIRRORED_SHARE:
        return InputError(
            f"{source}: for {share:.0%} of the variants, the frequency in {other} is that of the other allele, so "
            "the alleles of one are mislabelled there, and those signs are wrong. Check --column effect_allele=; if "
            "only the frequencies are at fault, give --column freq=none."
        )
    return InputError(
        f"{source}: judging by {other}, the frequencies are those of the other allele. If the allele columns are "
        "swapped, as when MungeSumstats' A1 is taken for the effect allele, every sign is wrong: give --column "
        "effect_allele=NAME. If only the frequencies are at fault, give --column other_freq=NAME or --column freq=none."
    )


def _other_ancestry(source: str, other: str, share: float, what: str) -> InputError:
    """Make the error for a study whose allele frequencies suggest another ancestry than the reference's."""
    return InputError(
        f"{source}: {share:.0%} of {what} from those of {other}, as between ancestries, whose LD differs "
        "too. Use a reference of the study's ancestry, or ignore the frequencies with --column freq=none."
    )


def compare_mafs(study_maf: Floats, reference_maf: Floats, source: str, other: str) -> None:
    """Stop if minor allele frequencies, which need no allele labels, show two ancestries."""
    distances = np.abs(study_maf - reference_maf)
    distances = distances[np.isfinite(distances)]
    if distances.size < _MIN_SHARED_VARIANTS:
        return
    share = float(np.mean(distances > _LARGE_MAF_DIFFERENCE))
    if share > _ANOTHER_ANCESTRY_BY_MAF:
        raise _other_ancestry(source, other, share, f"MAFs are over {_LARGE_MAF_DIFFERENCE}")


def compare_frequencies(
    stats: SumStats, reference_freq: Floats, swapped: np.ndarray, source: str, one_ancestry: bool = True
) -> tuple[SumStats, list[str]]:
    """Check a study's allele frequencies against a reference's, and return the study with any warnings.

    `stats` is already on the reference's alleles, and `swapped` marks the rows whose alleles were swapped for that. It
    raises `InputError` if the frequencies are the other allele's or, when `one_ancestry` is expected, those of another
    ancestry. Frequencies that prove to be MAFs move to the column `maf`.
    """
    study_freq = stats.table["freq"].to_numpy()
    n_shared = np.count_nonzero(np.isfinite(study_freq + reference_freq))
    mirrored = mirrored_share(study_freq, reference_freq)
    if n_shared < _MIN_SHARED_VARIANTS and mirrored is None:
        return stats, []

    def discrepant_share(first: Floats, second: Floats) -> float:
        return np.count_nonzero(np.abs(first - second) > _LARGE_DIFFERENCE) / n_shared

    if (share := discrepant_share(study_freq, reference_freq)) <= _TOLERATED_SHARE:
        return stats, []
    if discrepant_share(1 - study_freq, reference_freq) < share / _MIN_IMPROVEMENT:
        raise mirrored_error(stats.source, source, 1)
    # Undo the swaps, to get the column as the file has it, and see whether it fits the reference's MAFs better.
    file_freq = np.where(swapped, 1 - study_freq, study_freq)
    reference_maf = np.minimum(reference_freq, 1 - reference_freq)
    improvement = 1 if mirrored else _MIN_IMPROVEMENT
    if could_be_mafs(file_freq) and discrepant_share(file_freq, reference_maf) < share / improvement:
        table = stats.table.with_columns(maf=pl.Series(file_freq).fill_nan(None), freq=pl.lit(None, pl.Float64))
        warning = f"{stats.source}: its frequencies are MAFs, judging by {source}, and are treated as MAFs."
        return replace(stats, table=table), [warning]
    # An earlier study's frequencies, unlike a panel's, may be MAFs too.
    if mirrored and (one_ancestry or not could_be_mafs(reference_freq)):
        raise mirrored_error(stats.source, source, mirrored)
    if share > _ANOTHER_ANCESTRY and one_ancestry:
        raise _other_ancestry(stats.source, source, share, f"allele frequencies are over {_LARGE_DIFFERENCE}")
    problem = f"{stats.source}: {share:.0%} of allele frequencies are over {_LARGE_DIFFERENCE} from those of {source}"
    return stats, [f"{problem}. Check that the two are of one ancestry."] if one_ancestry else []
