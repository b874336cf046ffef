"""A long genome for simulations that must be quick: copies of one simulated chromosome, in independent blocks.

With R the LD matrix and b the standardised effects, a study's z-scores are sqrt(n) R b plus normal noise of covariance
R. A `Scored` is a study matched with its variants' LD scores.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from bayesgen_cli.data.filters import Filters, filter_genotypes
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.ld import panel_of_blocks
from bayesgen_cli.models.ld.build import ld_from_genotypes
from bayesgen_cli.models.ld.window import Window
from bayesgen_cli.models.ldsc.scored import Scored, match_study, with_panel
from bayesgen_cli.models.simulate import simulate_genotypes
from bayesgen_cli.models.verify.cases.ldsc.cohort import as_sumstats
from bayesgen_kernels.arrays import Floats

_POPULATION = 4000
"""The number of simulated samples, whose LD is taken as the population's."""


class TiledGenome:
    """A genome whose LD is known exactly, for studies of `n` samples. Values per variant are copies by variants."""

    def __init__(self, n_variants: int, copies: int, n: int) -> None:
        self.population = filter_genotypes(simulate_genotypes(_POPULATION, n_variants), Filters(maf=0.051))
        chromosome = ld_from_genotypes(self.population, Window(kb=500), "auto", largest_block=300)
        self.blocks = [slice(start, stop) for start, stop in pairwise(chromosome.block_bounds.tolist())]
        self.r = [chromosome.matrix(np.arange(block.start, block.stop)) for block in self.blocks]
        self.cholesky_factors = [np.linalg.cholesky(r + 1e-5 * np.eye(len(r))).T for r in self.r]
        self.shape, self.n = (copies, chromosome.n_variants), n
        self.variants = pl.concat(
            chromosome.variants.with_columns(pl.col("variant") + f"_{copy}", chrom=pl.lit(str(copy + 1)))
            for copy in range(copies)
        )
        sizes = np.tile(np.diff(chromosome.block_bounds), copies)
        self.panel = panel_of_blocks(self.variants, 10**9, sizes, lambda block: self.r[block % len(self.r)])
        self._null_study = self.with_scores()

    def with_scores(self, annotations: pl.DataFrame | None = None) -> Scored:
        """Make a study with no signal and its LD scores. `scored` then replaces its z."""
        z = self.z(np.zeros(self.shape), np.random.default_rng(0))
        study = match_study(as_sumstats(self.panel, z.ravel(), self.n), self.variants, "the panel")
        return with_panel([study], self.panel, annotations)[0]

    def _times(self, values: Floats, matrices: Sequence[np.ndarray]) -> Floats:
        """Multiply `values`, whose last axis is variants, by the block-diagonal matrix made of `matrices`."""
        return np.concatenate([values[..., block] @ r for block, r in zip(self.blocks, matrices, strict=True)], axis=-1)

    def marginal(self, effects: Floats) -> Floats:
        """Return the marginal effects Rb of the joint effects b."""
        return self._times(effects, self.r)

    def noise(self, shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Draw null z scores, whose covariance is the LD."""
        return self._times(rng.standard_normal(shape), self.cholesky_factors)

    def z(self, effects: Floats, rng: np.random.Generator) -> Floats:
        """Draw the z scores of a study of these standardised effects."""
        return np.sqrt(self.n) * self.marginal(effects) + self.noise(effects.shape, rng)

    def scored(self, z: Floats, template: Scored | None = None, name: str = "trait") -> Scored:
        """Give the study `template`, or one with unpartitioned LD scores, with these z scores."""
        template = template or self._null_study
        study = template.study
        stats = replace(study.stats, table=study.stats.table.with_columns(z=z.ravel()), name=name)
        return replace(template, study=replace(study, stats=stats))

    def donors(self, count: int, rng: np.random.Generator) -> Genotypes:
        """Draw the genotypes of `count` samples, which are the same in every copy of the chromosome."""
        sampled = self.population.take_samples(np.sort(rng.choice(_POPULATION, count, replace=False)))
        tiled = sampled.take_variants(np.tile(np.arange(self.shape[1]), self.shape[0]))
        return replace(tiled, variants=self.variants.drop("freq"))
