"""The kept draws of the effects, stored sparsely, and their summaries by variant and by cluster of variants in LD."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from bayesgen_cli.inference.state import State, Stateful
from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.normal_gamma.effects import record

NEGLIGIBLE = 1e-40
"""This stands for an interval's end that falls among the effects too small to be drawn."""


class EffectLog(Stateful):
    """One chain's `count` draws, as rows (draw number, variant, effect) in the first `used` rows of `entries`."""

    def __init__(self) -> None:
        self.entries, self.used, self.count = np.empty((1024, 3)), 0, 0

    def add(self, effects: Floats) -> None:
        """Record one draw's effects that are not zero."""
        if len(self.entries) < self.used + effects.size:
            self.entries = np.resize(self.entries, (2 * (self.used + effects.size), 3))
        self.used = record(effects, self.count, self.entries, self.used)
        self.count += 1

    def state(self, prefix: str = "") -> State:
        return {f"{prefix}entries": self.entries[: self.used], f"{prefix}count": self.count}

    def restore(self, saved: Mapping[str, Any], prefix: str = "") -> None:
        self.entries = np.array(saved[f"{prefix}entries"])
        self.count = int(saved[f"{prefix}count"])
        self.used = len(self.entries)


@dataclass(frozen=True)
class SparseDraws:
    """Draws of some quantities over all chains, with an entry only where a value is not negligible."""

    numbers: Ints
    """This is each entry's draw. The draws of a chain are numbered after those of the one before."""
    quantities: Ints
    """This is each entry's quantity, such as a variant or a cluster."""
    values: Floats
    n_quantities: int
    n_chains: int
    length: int
    """This is the number of draws in each chain."""

    @classmethod
    def of(cls, logs: Sequence[EffectLog], n_variants: int) -> "SparseDraws":
        """Join the chains' logs."""
        length = max(1, *(log.count for log in logs))
        entries = np.vstack([log.entries[: log.used] + np.array([k * length, 0, 0]) for k, log in enumerate(logs)])
        numbers, variants = entries[:, :2].T.astype(np.int64)
        return cls(numbers, variants, entries[:, 2].copy(), n_variants, len(logs), length)

    def sums(self, targets: Ints, factors: Floats) -> "SparseDraws":
        """Return draws of sums, in which each quantity times its factor is added to its target."""
        size = int(targets.max()) + 1
        cells, cell_of_entry = np.unique(self.numbers * size + targets[self.quantities], return_inverse=True)
        values = np.bincount(cell_of_entry, self.values * factors[self.quantities]).astype(float)
        return SparseDraws(cells // size, cells % size, values, size, self.n_chains, self.length)

    def trace(self, quantity: int) -> Floats:
        """Return one quantity's values, as chains by draws."""
        selected = self.quantities == quantity
        trace = np.zeros(self.n_chains * self.length)
        trace[self.numbers[selected]] = self.values[selected]
        return trace.reshape(self.n_chains, -1)

    def _means(self, values: np.ndarray) -> Floats:
        """Average a value of each entry over all draws, for each quantity."""
        return np.bincount(self.quantities, values, self.n_quantities) / (self.n_chains * self.length)

    def rhats(self) -> Floats:
        """Return each quantity's split R-hat, from means and variances. It is 1 for one that was always negligible."""
        half = max(self.length // 2, 1)
        chains, iterations = np.divmod(self.numbers, self.length)
        # There is a cell for each quantity in each half of each chain.
        cells = (2 * chains + (iterations >= half)) * self.n_quantities + self.quantities
        means, squares = (
            np.bincount(cells, values * (iterations < 2 * half) / half, 2 * self.n_chains * self.n_quantities).reshape(
                -1, self.n_quantities
            )
            for values in (self.values, self.values**2)
        )
        within = (squares - means**2).mean(axis=0)
        return np.sqrt(1 + means.var(axis=0, ddof=1) / np.maximum(within, 1e-300))

    def summary(self, level: float) -> dict[str, np.ndarray]:
        """Return the columns `beta sd lower upper p_sign selected rank`, with intervals of this `level`.

        A negligible value counts as positive half of the time.
        """
        mean, n_draws = self._means(self.values), self.n_chains * self.length
        sd = np.sqrt(np.maximum(self._means(self.values**2) - mean**2, 0))
        # Sort the entries by quantity and value. A 0 is appended so that quantities without entries have something to
        # index.
        ordered = np.append(self.values[np.lexsort((self.values, self.quantities))], 0)
        counts = np.bincount(self.quantities, minlength=self.n_quantities)
        n_negative = np.bincount(self.quantities[self.values < 0], minlength=self.n_quantities)
        starts, n_negligible = np.cumsum(counts) - counts, n_draws - counts

        def order_statistic(position: int) -> Floats:
            """Return each quantity's draw at this position in sorted order, with negligible draws in the middle."""
            is_negligible = (position >= n_negative) & (position < n_negative + n_negligible)
            among_stored = np.where(position < n_negative, position, position - n_negligible)
            index = np.where(is_negligible, -1, starts + among_stored)
            stand_in = np.copysign(NEGLIGIBLE, position + 0.5 - n_negative - n_negligible / 2)
            return np.where(is_negligible, stand_in, ordered[index])

        tail = int(n_draws * (1 - level) / 2)
        lower, upper = order_statistic(tail), order_statistic(n_draws - 1 - tail)
        p_sign = 0.5 + np.abs(counts - 2 * n_negative) / (2 * n_draws)
        rank = np.lexsort((-np.abs(mean) / np.maximum(sd, 1e-300), -p_sign)).argsort() + 1
        selected = (lower > 0) | (upper < 0)
        estimates = {"beta": mean, "sd": sd, "lower": lower, "upper": upper}
        return estimates | {"p_sign": p_sign, "selected": selected, "rank": rank}


def cluster_table(
    effects: SparseDraws, ranks: Ints, r: Floats, names: pl.Series, min_r2: float, level: float
) -> tuple[pl.DataFrame, Ints]:
    """Cluster the variants by LD, and summarise each cluster's signed sum of effects.

    Variants in tight LD share a signal, so their sum may be far from zero when none of them surely is. The best-ranked
    variant that is left leads the next cluster, of those with r² of at least `min_r2` to it. With the table comes
    each variant's cluster, counting from 1.
    """
    order = ranks.argsort()
    cluster_of = np.full(ranks.size, -1)
    signs = np.ones(ranks.size)
    leads: list[int] = []
    for lead in order.tolist():
        if cluster_of[lead] < 0:
            members = (cluster_of < 0) & (r[lead] ** 2 >= min_r2)
            members[lead] = True
            cluster_of[members], signs[members] = len(leads), np.sign(r[lead, members])
            leads.append(lead)
    summary = effects.sums(cluster_of, signs).summary(level)
    numbers = summary.pop("rank")
    listed = pl.DataFrame({"cluster": numbers[cluster_of], "variants": names})[order]
    listed = listed.group_by("cluster").agg(pl.col("variants").str.join(","))
    table = pl.DataFrame({"cluster": numbers, "lead": names.gather(leads), "size": np.bincount(cluster_of), **summary})
    return table.join(listed, "cluster").sort("cluster"), numbers[cluster_of]
