"""Checks of a locus's LD: whether it is a valid matrix, whether z contradicts it, and whether it is in-sample.

The thresholds are this package's own. docs/finemap.md gives the coverage that they reach in simulations.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.proxy_signs import wrong_signs
from bayesgen_cli.data.z_check import ZCheck, check_z
from bayesgen_cli.models.finemap.settings import ASSUMED_PANEL_SIZE
from bayesgen_cli.models.finemap.study import LdSource
from bayesgen_cli.models.ld.completion import is_definite
from bayesgen_kernels.arrays import Floats

_ROUNDING = 2e-3
"""A negative eigenvalue of up to this size is put down to rounding, and left alone."""
_COARSE_ROUNDING = 0.05
"""With a more negative eigenvalue, weak pairs were set to 0, and the LD is never taken as in-sample."""
_MIN_VARIANTS_FOR_FLIPS = 10
"""The search for allele flips needs this many variants."""
_CHUNK_SIZE = 600
"""z is checked in chunks of at most this many variants, since each needs the inverse of its matrix."""
_RIDGE = 0.03
"""This is added to the diagonal of R before it is inverted, as variance that a z shares with no neighbour."""
_MIN_FLIPPED_Z = 2.0
"""Only a variant with a larger |z| can be called an allele flip."""
_FLIP_SCORE = 7.0
"""Its z must lie this many SDs from the prediction."""
_FLIP_FIT = 2.0
"""With its sign reversed, it must lie within this many SDs."""
_MAX_SWAP_CANDIDATES = 20
"""Exchanged rows are sought among this many variants with the largest residuals."""
_SWAP_CANDIDATE_SCORE = 2.5
"""Both variants of an exchanged pair lie more than this many SDs from their predictions."""
_SWAP_SCORE = 5.45
"""One of them lies this many SDs away, which is a two-sided p of 5e-8."""
_SWAP_MAX_R = 0.3
"""Their |r| is at most this, since two causal variants in LD that offset each other predict each other's z too."""
_SWAP_RESIDUAL = 1 / 3
"""Exchanging the two must leave under this share of their residuals."""
_VARIANTS_NEAR_LEAD = 300
"""Whether LD is in-sample is judged on this many variants around the lead."""
_SMALL_EIGENVALUE = 0.03
"""Along eigenvectors with smaller eigenvalues, z has next to no variance if the LD is in-sample."""
_MIN_SMALL_EIGENVALUES = 5
"""This many such eigenvectors are needed to conclude that it is."""
_ROUNDING_OF_Z = 1e-4
"""This variance is allowed along each of them, for the rounding of z in files."""
_SIZE_TOLERANCE = 0.05
"""An in-sample panel's size is within this share of the study's."""
_FREQ_TOLERANCE = 0.004
"""Its allele frequencies differ from the study's by at most this on average."""


@dataclass(frozen=True)
class RepairedLD:
    """An LD matrix that is positive semi-definite."""

    r: Floats
    min_eigenvalue: float | None = None
    """This is the least eigenvalue before the repair, or None if no repair was needed."""


def repair_ld(r: Floats, name: str) -> RepairedLD:
    """Set the negative eigenvalues of `r` to 0, and rescale it to a diagonal of 1.

    Rounding and missing calls give small ones. Large ones mean that r is wrong, and raise `InputError`.
    """
    if is_definite(r, _ROUNDING):
        return RepairedLD(r)
    eigenvalues, eigenvectors = np.linalg.eigh(r)
    # This limit is a choice. Like the effect of independent errors in r, it grows as the root of the matrix's size.
    if eigenvalues[0] < -max(0.1, 0.007 * np.sqrt(len(r))):
        raise InputError(
            f"{name}: the LD matrix is far from positive semi-definite (its least eigenvalue is {eigenvalues[0]:.3g}), "
            f"as when weak pairs are set to 0, signs are lost, or pairs are from different samples. Give the complete, "
            "signed r, or give the panel's genotypes with --geno."
        )
    negative = eigenvectors[:, eigenvalues < 0] * np.sqrt(-eigenvalues[eigenvalues < 0])
    r = r + negative @ negative.T
    scale = 1 / np.sqrt(r.diagonal())
    return RepairedLD(r * scale * scale[:, None], float(eigenvalues[0]))


def _add_allele_flips(check: ZCheck, z: Floats, r: Floats, panel_size: float) -> ZCheck:
    """Add to the outliers each variant whose z, with its sign reversed, is what all the other variants predict.

    `check_z` predicts z from a few neighbours, which is enough for a polygenic score. In fine-mapping, one allele flip
    that only a whole haplotype shows would become a credible set. With P the inverse of R, the leave-one-out residual
    of z_j is (Pz)_j / P_jj, with variance 1 / P_jj.
    """
    kept = np.flatnonzero(~check.outlier)
    if kept.size < _MIN_VARIANTS_FOR_FLIPS or np.abs(z[kept]).max() < _MIN_FLIPPED_Z:
        return check
    z, precision = z[kept], np.linalg.inv(r[kept][:, kept] + _RIDGE * np.eye(kept.size))
    outlier = check.outlier.copy()
    expected = check.expected.copy()
    remaining = np.ones(kept.size, bool)
    while (diagonal := np.where(remaining, precision.diagonal(), 1)).min() > 0:
        residual, sd = precision @ z / diagonal, diagonal**-0.5
        # For a standard normal variable, the 90th percentile of the absolute value is 1.645.
        robust_scale = np.quantile(np.abs(residual / sd), 0.9) / 1.645
        # Widen the SD to the residuals' own spread, or to the error in r that a panel of this size leaves.
        sd *= max(robust_scale, np.sqrt(1 + np.abs(z).max() ** 2 / panel_size))
        allele_flipped = remaining & (np.abs(z) > _MIN_FLIPPED_Z) & (np.abs(2 * z - residual) < _FLIP_FIT * sd)
        scores = np.abs(residual / sd) * allele_flipped
        worst = int(scores.argmax())
        if scores[worst] < _FLIP_SCORE:
            break
        outlier[kept[worst]] = True
        expected[kept[worst]] = z[worst] - residual[worst]
        remaining[worst] = False
        # Remove that variant from the inverse.
        precision -= np.outer(precision[worst], precision[worst] / diagonal[worst])
    return ZCheck(expected, check.score, check.testable | outlier, outlier)


def _add_swapped_pair(check: ZCheck, z: Floats, r: Floats) -> ZCheck:
    """Add to the outliers a pair of which each has the z that is predicted for the other.

    That happens when two rows of a matrix change places. A signal's z would then stand among unrelated variants, and
    become a credible set of its own.
    """
    abs_score = np.abs(check.score)
    n_candidates = min(_MAX_SWAP_CANDIDATES, np.count_nonzero(abs_score > _SWAP_CANDIDATE_SCORE))
    rows = np.argsort(-abs_score, kind="stable")[:n_candidates]
    distances = np.abs(z[rows, None] - check.expected[rows])
    after_exchange = (distances + distances.T) / (distances.diagonal() + distances.diagonal()[:, None])
    in_ld = np.abs(r[np.ix_(rows, rows)]) > _SWAP_MAX_R
    both_unremarkable = np.maximum.outer(abs_score[rows], abs_score[rows]) < _SWAP_SCORE
    after_exchange[in_ld | both_unremarkable] = np.inf
    if not (after_exchange < _SWAP_RESIDUAL).any():
        return check
    outlier = check.outlier.copy()
    outlier[rows[list(divmod(int(after_exchange.argmin()), rows.size))]] = True
    return ZCheck(check.expected, check.score, check.testable | outlier, outlier)


def _frequencies(table: pl.DataFrame) -> Floats:
    """Return the allele frequencies, which show the rare variants whose LD a panel knows poorly.

    A missing one is replaced by the minor allele frequency p that its standard error implies, since 1 / (n se²) is
    proportional to p (1 - p) and its largest value is taken for p = 0.5. It stays NaN if the standard errors hardly
    vary.
    """
    information = 1 / table["se"].to_numpy() ** 2 / np.nan_to_num(table["n"].to_numpy(), posinf=1)
    given = table.get_column("panel_freq", default=table["freq"]).to_numpy()
    # Effects per SD have the same standard error whatever the frequency.
    if np.ptp(information) < 0.5 * information.max():
        return given
    return np.where(np.isnan(given), (1 - np.sqrt(1 - information / information.max())) / 2, given)


def check_locus(table: pl.DataFrame, r: Floats, ld: LdSource, source: str, max_outliers: float | None) -> ZCheck:
    """Find the variants of a locus whose z contradicts `r`.

    Stop if they are over the fraction `max_outliers`, or a default if that is None, since the rest cannot then be
    trusted either. A matrix from another program has no variant labels, so it is also checked for swapped rows.
    """
    z, n = table["z"].to_numpy(), table["n"].to_numpy()
    freq = _frequencies(table)
    panel_size = ld.n_samples or ASSUMED_PANEL_SIZE
    parts = []
    for rows in np.array_split(np.arange(z.size), -(-z.size // _CHUNK_SIZE)):
        chunk = slice(rows[0], rows[-1] + 1)
        sample_sizes = n[chunk] if np.isfinite(n).all() else None
        check = check_z(z[chunk], r[chunk, chunk], panel_size, freq[chunk], sample_sizes)
        parts.append(vars(_add_allele_flips(check, z[chunk], r[chunk, chunk], panel_size)))
    check = ZCheck(**{name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
    check = _add_swapped_pair(check, z, r) if ld.is_matrix else check
    problem = check.too_many(z, max_outliers) or wrong_signs(table, lambda rows: r[np.ix_(rows, rows)], max_outliers)
    if problem:
        causes = "the effects may not belong to the effect allele, or the panel may be of another ancestry"
        if ld.is_matrix:
            squared = "it has no negative entry, so it may be r2 and not r; " * bool(r.min() >= 0)
            causes = (
                f"{squared}its rows may be in another order than the variant list; it may count other alleles than "
                f"the list's (plink needs --keep-allele-order, and plink2 ref-based); {causes}"
            )
        raise InputError(
            f"{source}: {problem} in {ld.name}: {causes}. Check these, or drop the worst with --max-outliers 1."
        )
    return check


def _z_fits_ld(z: Floats, r: Floats) -> bool | None:
    """Test whether z has next to no part along the small eigenvectors of `r`, as when the LD is in-sample.

    Return None if there are too few of those to tell.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(r)
    small = eigenvalues < _SMALL_EIGENVALUE
    null_variance = np.maximum(eigenvalues[small], 0) + _ROUNDING_OF_Z + max(0, -eigenvalues[0])
    chi_square = float(np.sum((z @ eigenvectors[:, small]) ** 2 / null_variance))
    df = int(small.sum())
    # The limit is a little over 5 SDs above the mean of a chi-square variable.
    if chi_square > df + 5 * np.sqrt(2 * df) + 5:
        return False
    return True if df >= _MIN_SMALL_EIGENVALUES else None


def external_panel_size(table: pl.DataFrame, r: Floats, ld: LdSource, complete: bool) -> int | None:
    """Return the size of the external panel that `r` is from, or None if it can be taken as in-sample LD.

    `complete` says that no r had to be inferred. A matrix that is far from positive semi-definite is always external.
    Otherwise the LD is in-sample in three cases: it is declared so and complete; its size is unknown and z fits it
    exactly; or it is complete, its size and frequencies match the study's, and z does not contradict it. An external
    panel of unknown size is taken to have `ASSUMED_PANEL_SIZE` samples.
    """
    z, n = table["z"].to_numpy(), float(table["n"].to_numpy().max())
    start = max(0, min(int(np.abs(z).argmax()) - _VARIANTS_NEAR_LEAD // 2, z.size - _VARIANTS_NEAR_LEAD))
    near = slice(start, start + _VARIANTS_NEAR_LEAD)
    r = r[near, near]
    # LD whose weak pairs were set to 0 is not exact even for the samples that it came from.
    if not is_definite(r, _COARSE_ROUNDING):
        return ld.n_samples or ASSUMED_PANEL_SIZE
    if ld.in_sample and complete:
        return None
    # Put z on the scale of correlations with the trait, which, unlike t statistics, are linear in the allele counts.
    z = (z / np.sqrt(1 + z**2 / table["n"].to_numpy()))[near]
    if ld.n_samples is None:
        return None if _z_fits_ld(z, r) else ASSUMED_PANEL_SIZE
    panel_freq = table.get_column("panel_freq", default=table["freq"])
    freq_differences = (table["freq"] - panel_freq).abs().drop_nulls().to_numpy()
    if not complete or (freq_differences.size and freq_differences.mean() > _FREQ_TOLERANCE):
        return ld.n_samples
    if np.isfinite(n):
        in_sample = abs(ld.n_samples - n) <= _SIZE_TOLERANCE * n and _z_fits_ld(z, r) is not False
    else:
        in_sample = bool(_z_fits_ld(z, r))
    return None if in_sample else ld.n_samples
