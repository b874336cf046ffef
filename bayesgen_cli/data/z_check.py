"""Finding variants whose z contradicts their neighbours in LD: a wrong allele, or another variant's result."""

from dataclasses import dataclass

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.harmonise import Harmonised
from bayesgen_cli.data.ld import LDPanel
from bayesgen_kernels.arrays import Floats, Ints

CONTRADICTS_LD = "z contradicts its neighbours in LD"

MOST_OUTLIERS = 0.05
_CLOSEST, _LOUDEST = 6, 2
_THRESHOLD = 5.45
"""A two-sided p of 5e-8."""
_NOISE = 0.01
_UNSEEN_HAPLOTYPES = 1.0
_SIGNAL_ALLOWED = 0.25
_LEAST_EXPLAINED = 0.5
_TURNED = 1 / 3
_TIGHT = 0.1
_AS_GUILTY = 0.9
_PIECE = 512
_FEWEST_TO_STOP, _FEWEST_TO_JUDGE = 10, 8
_GROSS_SHARE, _FEWEST_GROSS = 0.25, 4
_MOST_DISCORD = 0.3
"""It is under 0.2 with a small outside panel, and about 0.5 with LD in another order."""


@dataclass(frozen=True)
class ZCheck:
    """An entry for each variant."""

    expected: Floats
    """z, as its neighbours predict it."""
    score: Floats
    """The difference from that, in SDs."""
    testable: np.ndarray
    """Its neighbours explain at least half of it."""
    outlier: np.ndarray

    def too_many(self, z: Floats, most: float | None) -> str:
        """How many contradict the LD, if they are more than can be dropped. `most` is the share that may be."""
        count, tested, most = self.outlier.sum(), self.testable.sum(), MOST_OUTLIERS if most is None else most
        many = count >= _FEWEST_TO_STOP and count > most * tested
        if not (many or count == z.size or (count >= _FEWEST_GROSS and count > max(_GROSS_SHARE, most) * tested)):
            if tested < _FEWEST_TO_JUDGE or most > MOST_OUTLIERS:
                return ""
            # Where z is small or LD is loose, no one variant stands out, even if the LD is of other variants.
            discord = ((z - self.expected) ** 2 / (1 + z**2 + self.expected**2))[self.testable]
            if discord.mean() < _MOST_DISCORD:
                return ""
            count = np.count_nonzero(discord >= _MOST_DISCORD)
        return f"for {count:,} of the {max(count, tested):,} variants that can be tested, z contradicts the LD"


def _largest(values: Floats, count: int) -> Ints:
    return np.argpartition(values, -count, axis=1)[:, -count:]


class _Locus:
    def __init__(self, z: Floats, r: Floats, noise: Floats, panel_size: float) -> None:
        self.z, self.r, self.noise, self.panel_size = z, r, noise, panel_size

    def neighbours(self, rows: Ints, excluded: np.ndarray) -> tuple[Ints, np.ndarray]:
        """Those in closest LD and those that pass on the most signal, and which of these places are filled."""
        closeness, each = np.abs(self.r[rows]), np.arange(rows.size)[:, None]
        closeness[:, excluded] = closeness[each, rows[:, None]] = -1
        chosen = _largest(closeness, min(_CLOSEST, self.z.size))
        filled = closeness[each, chosen] > 0
        closeness[each, chosen] = -1
        closeness *= np.abs(self.z)
        loud = _largest(closeness, min(_LOUDEST, self.z.size))
        return np.hstack([chosen, loud]), np.hstack([filled, closeness[each, loud] > 0])

    def predict(self, rows: Ints, near: Ints, filled: np.ndarray) -> tuple[Floats, Floats, Floats]:
        """Each row's expected z, its score, and the share of its variance that is left unexplained."""
        among = self.r[near[:, :, None], near[:, None, :]] * (filled[:, :, None] & filled[:, None, :])
        among[:, *np.diag_indices(near.shape[1])] = 1 + self.noise[near]
        r, z = self.r[rows[:, None], near] * filled, self.z[near] * filled
        solved = np.linalg.solve(among, np.stack([r, z], axis=2))
        expected = (solved[..., 0] * z).sum(axis=1)
        left = np.maximum(1 - (solved[..., 0] * r).sum(axis=1), 0) + self.noise[rows]
        # The panel's sampling error grows with the signal, and so does what a causal variant keeps to itself.
        sampling = np.abs((solved[..., 1] * z).sum(axis=1)) / self.panel_size
        signal = _SIGNAL_ALLOWED * np.maximum(np.abs(z).max(axis=1), np.abs(self.z[rows]))
        return expected, (self.z[rows] - expected) / np.sqrt(left * (1 + sampling + left * signal**2)), left


def in_overlapping_samples(r: Floats, n: Floats) -> Floats:
    """Return the correlations of z for variants with sample sizes `n`, each smaller sample lying within the larger."""
    if n.min() == n.max():
        return r
    ratio = np.sqrt(n)[:, None] / np.sqrt(n)
    return r * np.minimum(ratio, ratio.T)


def check_z(z: Floats, r: Floats, panel_size: float, freq: Floats | None = None, n: Floats | None = None) -> ZCheck:
    """For one locus, whose correlations `r` come from `panel_size` people. `freq` is the panel's and `n` the study's.

    One bad variant taints its neighbours, so the worst goes first and the rest are judged again without it.
    """
    heterozygosity = np.full(z.size, 0.2) if freq is None else np.nan_to_num(2 * freq * (1 - freq), nan=0.2)
    noise = _NOISE + _UNSEEN_HAPLOTYPES / np.maximum(panel_size * heterozygosity, 1)
    r = r if n is None else in_overlapping_samples(r, n)
    locus, rows, outlier = _Locus(z, r, noise, panel_size), np.arange(z.size), np.zeros(z.size, bool)
    near, filled = locus.neighbours(rows, outlier)
    expected, score, left = locus.predict(rows, near, filled)
    testable = left < 1 - _LEAST_EXPLAINED

    def suspicion() -> Floats:
        # In looser LD, causal variants that offset each other can explain anything but a neatly turned sign.
        turned = np.abs(z + expected) < _TURNED * np.abs(z - expected)
        return np.abs(score) * (~outlier & (turned | (left < _TIGHT)))

    while (size := suspicion()).max() > _THRESHOLD:
        worst = size.argmax()
        # Of two that only contradict each other, either could be the wrong one.
        rivals = near[worst][filled[worst]]
        rivals = rivals[(size[rivals] >= _AS_GUILTY * size[worst]) & (near[rivals] == worst).any(axis=1)]
        outlier[[worst, *rivals]] = True
        rows = np.flatnonzero((outlier[near] & filled).any(axis=1) & ~outlier)
        near[rows], filled[rows] = locus.neighbours(rows, outlier)
        expected[rows], score[rows], left[rows] = locus.predict(rows, near[rows], filled[rows])
    return ZCheck(expected, score, testable | outlier, outlier)


def check_z_in_panel(study: Harmonised, panel: LDPanel, threads: int = 1) -> ZCheck:
    """Within the panel's blocks, in pieces of a few hundred variants."""
    z, n = (study.stats.table[column].to_numpy() for column in ("z", "n"))
    freq, sized = panel.variants["freq"].to_numpy(), bool(np.isfinite(n).all())

    def check(rows: Ints) -> ZCheck:
        index = study.index[rows]
        return check_z(z[rows], panel.matrix(index), panel.n_samples, freq[index], n[rows] if sized else None)

    blocks = (np.arange(part.start, part.stop) for _, part in panel.by_block(study.index))
    pieces = (piece for rows in blocks for piece in np.array_split(rows, -(-rows.size // _PIECE)))
    parts = [vars(part).values() for part in map_in_order(check, pieces, threads)]
    return ZCheck(*map(np.concatenate, zip(*parts, strict=True)))


def without_outliers(study: Harmonised, found: ZCheck, panel_name: str, most: float | None = None) -> Harmonised:
    """A few are dropped. Many mean that the rest cannot be trusted either."""
    stats = study.stats
    if problem := found.too_many(stats.table["z"].to_numpy(), most):
        raise InputError(
            f"{stats.source}: {problem} in {panel_name}. Either the effects do not belong to the effect allele, or the "
            "panel is of another ancestry. Check --column effect_allele= and the panel, or drop the worst variants "
            "with --max-outliers 1."
        )
    return study.without(found.outlier, CONTRADICTS_LD)
