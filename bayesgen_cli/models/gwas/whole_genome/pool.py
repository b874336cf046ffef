"""Cohorts that share one whole-genome regression, although their traits are missing in different samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesgen_cli.models.gwas.cohort import Cohort
from bayesgen_kernels.arrays import Floats, Ints

MIN_SHARE = 0.7
"""Each cohort of a pool has at least this share of the pool's samples, so that their x'x and relatives suit it."""


@dataclass(frozen=True)
class Pool:
    """Some cohorts with the same covariates, and the cohort of all their samples and traits."""

    cohorts: tuple[Cohort, ...]
    joined: Cohort
    """Its traits are those of each cohort in turn, with NaN where they are missing."""

    @classmethod
    def of(cls, cohort: Cohort) -> "Pool":
        return cls((cohort,), cohort)

    def rows(self, cohort: Cohort) -> Ints:
        """Give the places of a cohort's samples in the pool."""
        return np.searchsorted(self.joined.samples, cohort.samples)

    def with_pcs(self, pcs: Floats) -> "Pool":
        """Add PCs, which have a row for each of the pool's samples, to every cohort's covariates."""
        cohorts = tuple(cohort.with_pcs(pcs[self.rows(cohort)]) for cohort in self.cohorts)
        design = replace(cohorts[0].design, matrix=np.hstack([self.joined.design.matrix, pcs]))
        return Pool(cohorts, replace(self.joined, design=design))

    def with_cohort(self, cohort: Cohort) -> "Pool | None":
        """Add a cohort, or give None if it has other covariates, has weights, or overlaps too little."""
        old, cohorts = self.joined, (*self.cohorts, cohort)
        samples = np.union1d(old.samples, cohort.samples)
        weighted = old.weights is not None or cohort.weights is not None
        too_small = min(each.samples.size for each in cohorts) < MIN_SHARE * samples.size
        if weighted or too_small or old.design.names != cohort.design.names:
            return None

        def spread(own: Cohort, values: Floats) -> Floats:
            placed = np.full((samples.size, *values.shape[1:]), np.nan)
            placed[np.searchsorted(samples, own.samples)] = values
            return placed

        old_design, new_design = (spread(each, each.design.matrix) for each in (old, cohort))
        if (np.abs(old_design - new_design) > 0).any():
            return None
        design = replace(old.design, matrix=np.fmax(old_design, new_design))
        values = tuple(spread(each, y) for each in (old, cohort) for y in each.values)
        return Pool(cohorts, Cohort(samples, old.names + cohort.names, values, False, design, None))


def form_pools(cohorts: Sequence[Cohort]) -> list[Pool]:
    """Put each cohort, from the largest down, into the first pool that can take it."""
    pools: list[Pool] = []
    for cohort in sorted(cohorts, key=lambda each: (-each.samples.size, each.names)):
        for place, pool in enumerate(pools):
            if (larger := pool.with_cohort(cohort)) is not None:
                pools[place] = larger
                break
        else:
            pools.append(Pool.of(cohort))
    return pools
