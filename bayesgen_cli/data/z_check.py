"""Finding variants whose z contradicts their neighbours in LD, as after an allele flip or a mix-up of variants.

Each z is predicted from a few neighbours by the conditional normal distribution, as in summary-statistic imputation.
The allowances and thresholds are this package's own. docs/sumstats.md gives their error rates in simulations.
"""

from dataclasses import dataclass

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.harmonise import Harmonised
from bayesgen_cli.data.ld import LDPanel
from bayesgen_kernels.arrays import Floats, Ints

CONTRADICTS_LD = "z contradicts its neighbours in LD"

MAX_OUTLIER_SHARE = 0.05
"""By default, at most this share of the testable variants may be dropped. More mean that the rest are doubtful too."""
_N_CLOSEST = 6
"""A z is predicted from this many neighbours with the largest |r|."""
_N_HIGHEST_SIGNAL = 2
"""This many more neighbours are chosen by the largest |r z|, so that a nearby causal variant is among them."""
_OUTLIER_SCORE = 5.45
"""An outlier lies this many SDs from its prediction, which is a two-sided p of 5e-8."""
_RIDGE = 0.01
"""This is added to the diagonal of R, as variance that a z shares with no neighbour."""
_UNSEEN_HAPLOTYPES = 1.0
"""A panel may miss about this many rare haplotypes, which adds this over 2f(1 - f) n to the ridge."""
_DEFAULT_HETEROZYGOSITY = 0.2
"""This chosen value stands for 2f(1 - f) where the frequency is unknown."""
_SIGNAL_ALLOWED = 0.25
"""A residual's SD grows by this share of the largest nearby |z|, times its unexplained variance.

That keeps causal variants, which have signal that their neighbours lack.
"""
_MIN_EXPLAINED = 0.5
"""A variant is testable if its neighbours explain this share of its variance."""
_FLIP_RESIDUAL = 1 / 3
"""A z looks allele-flipped if its other sign would leave under this share of its residual."""
_TIGHT_LD = 0.1
"""With less unexplained variance than this, any large residual counts, whether or not it looks like a flip."""
_TIE_RATIO = 0.9
"""A neighbour whose outlier score is at least this share of the worst one's is dropped with it."""
_MAX_PIECE_VARIANTS = 512
"""A block is checked in pieces of at most this many variants, which bounds the size of their matrix."""
_MIN_OUTLIERS_TO_STOP = 10
"""This many outliers are needed before their share can stop a run."""
_MIN_TESTABLE = 8
"""This many testable variants are needed before their mean discordance can stop a run."""
_GROSS_SHARE = 0.25
"""A share of outliers above this is gross, and stops a run from `_MIN_GROSS_OUTLIERS` outliers."""
_MIN_GROSS_OUTLIERS = 4
_MAX_DISCORDANCE = 0.3
"""This limits the mean of (z - prediction)² / (1 + z² + prediction²).

That is under 0.2 with a small external panel, and about 0.5 with LD in another order.
"""


@dataclass(frozen=True)
class ZCheck:
    """How each variant's z compares with its neighbours'. Every array has an entry per variant."""

    expected: Floats
    """This is z as its neighbours predict it."""
    score: Floats
    """This is z less that prediction, in SDs."""
    testable: np.ndarray
    """It marks the variants whose neighbours explain at least half of their variance."""
    outlier: np.ndarray

    def too_many(self, z: Floats, max_share: float | None) -> str:
        """Describe the outliers if they are over `max_share` of the testable variants, and otherwise return ""."""
        max_share = MAX_OUTLIER_SHARE if max_share is None else max_share
        count, tested = self.outlier.sum(), self.testable.sum()
        many = count >= _MIN_OUTLIERS_TO_STOP and count > max_share * tested
        gross = count >= _MIN_GROSS_OUTLIERS and count > max(_GROSS_SHARE, max_share) * tested
        if not (many or gross or count == z.size):
            if tested < _MIN_TESTABLE or max_share > MAX_OUTLIER_SHARE:
                return ""
            # Where z is small or LD is loose, no one variant stands out, even if the LD is of other variants.
            discordance = ((z - self.expected) ** 2 / (1 + z**2 + self.expected**2))[self.testable]
            if discordance.mean() < _MAX_DISCORDANCE:
                return ""
            count = np.count_nonzero(discordance >= _MAX_DISCORDANCE)
        return f"for {count:,} of the {max(count, tested):,} variants that can be tested, z contradicts the LD"


def _largest(values: Floats, count: int) -> Ints:
    """Return the columns of the `count` largest values in each row."""
    return np.argpartition(values, -count, axis=1)[:, -count:]


class _ZPredictor:
    """Predicts each z of a locus from its neighbours. `ridge` is what each variant adds to the diagonal of R."""

    def __init__(self, z: Floats, r: Floats, ridge: Floats, panel_size: float) -> None:
        self.z, self.r, self.ridge, self.panel_size = z, r, ridge, panel_size

    def neighbours(self, rows: Ints, excluded: np.ndarray) -> tuple[Ints, np.ndarray]:
        """Choose the neighbours of each of `rows`, apart from the `excluded` variants.

        It returns their numbers, as rows by slots, and a mask of the slots that are filled.
        """
        # The priority is |r| and then |r z|. It is negative for a variant that cannot be chosen.
        priority = np.abs(self.r[rows])
        row_numbers = np.arange(rows.size)[:, None]
        priority[:, excluded] = priority[row_numbers, rows[:, None]] = -1
        closest = _largest(priority, min(_N_CLOSEST, self.z.size))
        filled = priority[row_numbers, closest] > 0
        priority[row_numbers, closest] = -1
        priority *= np.abs(self.z)
        strongest = _largest(priority, min(_N_HIGHEST_SIGNAL, self.z.size))
        return np.hstack([closest, strongest]), np.hstack([filled, priority[row_numbers, strongest] > 0])

    def predict(self, rows: Ints, neighbours: Ints, filled: np.ndarray) -> tuple[Floats, Floats, Floats]:
        """Return each row's expected z, its standardised residual, and the share of its variance left unexplained.

        With r a variant's correlations with its neighbours and R their own plus the ridge, the prediction is r'R⁻¹z and
        it leaves the variance 1 - r'R⁻¹r.
        """
        neighbour_ld = self.r[neighbours[:, :, None], neighbours[:, None, :]] * (
            filled[:, :, None] & filled[:, None, :]
        )
        neighbour_ld[:, *np.diag_indices(neighbours.shape[1])] = 1 + self.ridge[neighbours]
        r, z = self.r[rows[:, None], neighbours] * filled, self.z[neighbours] * filled
        solved = np.linalg.solve(neighbour_ld, np.stack([r, z], axis=2))
        weights, joint_effects = solved[..., 0], solved[..., 1]
        expected = (weights * z).sum(axis=1)
        unexplained = np.maximum(1 - (weights * r).sum(axis=1), 0) + self.ridge[rows]
        # The panel's sampling error grows with the signal, and so does what a causal variant keeps to itself.
        panel_error = np.abs((joint_effects * z).sum(axis=1)) / self.panel_size
        signal = _SIGNAL_ALLOWED * np.maximum(np.abs(z).max(axis=1), np.abs(self.z[rows]))
        residual_sd = np.sqrt(unexplained * (1 + panel_error + unexplained * signal**2))
        return expected, (self.z[rows] - expected) / residual_sd, unexplained


def in_overlapping_samples(r: Floats, n: Floats) -> Floats:
    """Return the correlations of z for variants with sample sizes `n`, each smaller sample lying within the larger."""
    if n.min() == n.max():
        return r
    ratio = np.sqrt(n)[:, None] / np.sqrt(n)
    return r * np.minimum(ratio, ratio.T)


def check_z(z: Floats, r: Floats, panel_size: float, freq: Floats | None = None, n: Floats | None = None) -> ZCheck:
    """Find the variants of one locus whose z contradicts `r`, the LD in a panel of `panel_size` samples.

    `freq` is the panel's allele frequency, and `n` is the study's sample size. One bad variant spoils its neighbours'
    predictions, so the worst is removed first and the rest are judged again without it.
    """
    heterozygosity = np.full(z.size, np.nan) if freq is None else 2 * freq * (1 - freq)
    heterozygosity = np.nan_to_num(heterozygosity, nan=_DEFAULT_HETEROZYGOSITY)
    ridge = _RIDGE + _UNSEEN_HAPLOTYPES / np.maximum(panel_size * heterozygosity, 1)
    r = r if n is None else in_overlapping_samples(r, n)
    locus = _ZPredictor(z, r, ridge, panel_size)
    rows = np.arange(z.size)
    outlier = np.zeros(z.size, bool)
    neighbours, filled = locus.neighbours(rows, outlier)
    expected, score, unexplained = locus.predict(rows, neighbours, filled)
    testable = unexplained < 1 - _MIN_EXPLAINED

    def outlier_scores() -> Floats:
        # In looser LD, causal variants that offset each other can explain anything but a clear allele flip.
        allele_flipped = np.abs(z + expected) < _FLIP_RESIDUAL * np.abs(z - expected)
        return np.abs(score) * (~outlier & (allele_flipped | (unexplained < _TIGHT_LD)))

    while (abs_score := outlier_scores()).max() > _OUTLIER_SCORE:
        worst = abs_score.argmax()
        # Of two that only contradict each other, either could be the wrong one.
        tied = neighbours[worst][filled[worst]]
        tied = tied[(abs_score[tied] >= _TIE_RATIO * abs_score[worst]) & (neighbours[tied] == worst).any(axis=1)]
        outlier[[worst, *tied]] = True
        rows = np.flatnonzero((outlier[neighbours] & filled).any(axis=1) & ~outlier)
        neighbours[rows], filled[rows] = locus.neighbours(rows, outlier)
        expected[rows], score[rows], unexplained[rows] = locus.predict(rows, neighbours[rows], filled[rows])
    return ZCheck(expected, score, testable | outlier, outlier)


def check_z_in_panel(study: Harmonised, panel: LDPanel, threads: int = 1) -> ZCheck:
    """Apply `check_z` to a whole study, within the panel's blocks and in pieces of a few hundred variants."""
    z, n = (study.stats.table[column].to_numpy() for column in ("z", "n"))
    freq = panel.variants["freq"].to_numpy()
    has_n = bool(np.isfinite(n).all())

    def check(rows: Ints) -> ZCheck:
        index = study.index[rows]
        return check_z(z[rows], panel.matrix(index), panel.n_samples, freq[index], n[rows] if has_n else None)

    blocks = (np.arange(part.start, part.stop) for _, part in panel.by_block(study.index))
    pieces = (piece for rows in blocks for piece in np.array_split(rows, -(-rows.size // _MAX_PIECE_VARIANTS)))
    parts = [vars(part).values() for part in map_in_order(check, pieces, threads)]
    return ZCheck(*map(np.concatenate, zip(*parts, strict=True)))


def without_outliers(study: Harmonised, check: ZCheck, panel_name: str, max_share: float | None = None) -> Harmonised:
    """Drop the outliers. Stop if they are over `max_share`, since the rest cannot then be trusted either."""
    stats = study.stats
    if problem := check.too_many(stats.table["z"].to_numpy(), max_share):
        raise InputError(
            f"{stats.source}: {problem} in {panel_name}. Either the effects do not belong to the effect allele, or the "
            "panel is of another ancestry. Check --column effect_allele= and the panel, or drop the worst variants "
            "with --max-outliers 1."
        )
    return study.without(check.outlier, CONTRADICTS_LD)
