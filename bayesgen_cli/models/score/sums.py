"""One pass over the genotypes, which adds up each sample's weighted calls.

`tally` gives each variant's number of called samples, and the sum and sum of squares of their allele counts, in units
of 1 / `DOSAGE_UNIT` of a copy.
"""

from collections.abc import Iterator

import numpy as np

from bayesgen_cli.base.progress import progress
from bayesgen_cli.base.threads import map_in_order
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.execution.stages import Stages, over_items
from bayesgen_kernels.arrays import DOSAGE_UNIT, Bools, Floats, Ints, row_bytes

_BLOCK_BYTES = 1 << 20
# A block's totals take 32 times the space of one row of calls.
_MIN_ROWS = 128


def _blocks(genotypes: Genotypes, index: Ints) -> list[Ints]:
    """Split the variants in `index` into blocks whose packed genotypes stay in the cache."""
    size = max(_MIN_ROWS, _BLOCK_BYTES // row_bytes(genotypes.n_samples, genotypes.dosages) // 16 * 16)
    return [index[start : start + size] for start in range(0, index.size, size)]


def frequencies(genotypes: Genotypes, index: Ints, threads: int, min_calls: int = 10) -> Floats:
    """Return the effect allele frequencies of the variants in `index`, or NaN where too few samples are called."""
    from bayesgen_kernels.genotypes.rows import tally

    def tally_block(block: Ints) -> Ints:
        return tally(genotypes.read_rows(block), genotypes.n_samples, genotypes.dosages)

    called, total, _ = np.concatenate(list(map_in_order(tally_block, _blocks(genotypes, index), threads))).T
    return total / (2 * DOSAGE_UNIT * np.where(called >= min_calls, called, np.nan))


def plan_weighted_sums(genotypes: Genotypes, genotype_weights: Floats, threads: int) -> Stages[tuple[Floats, Bools]]:
    """Plan each sample's sum of weights. With it comes a mask of the variants that have no calls, and so add nothing.

    Row j of `genotype_weights` has variant j's weights for 0, 1 and 2 copies of the genotypes' effect allele. They must
    be linear in the copies if the genotypes are dosages. A missing call gets the mean weight of the called samples.
    """
    blocks = _blocks(genotypes, np.arange(genotypes.n_variants))

    def sum_block(block: Ints) -> tuple[Floats, Bools]:
        """Give a block's part of each sample's score, and a mask of its variants with no calls.

        In copies, the sum is n_het + 2 n_hom and the sum of squares is n_het + 4 n_hom, which give the two counts.
        """
        from bayesgen_kernels.genotypes.rows import tally
        from bayesgen_kernels.score.sums import sum_rows

        packed = genotypes.read_rows(block), genotypes.n_samples, genotypes.dosages
        called, total, squares = tally(*packed).T
        # With dosages these are not counts, but they give linear weights their exact mean.
        n_hom = (squares - DOSAGE_UNIT * total) / (2 * DOSAGE_UNIT**2)
        n_het = total / DOSAGE_UNIT - 2 * n_hom
        weight0, weight1, weight2 = genotype_weights[block].T
        mean = (((called - n_het - n_hom) * weight0 + n_hom * weight2) + n_het * weight1) / np.maximum(called, 1)
        # The kernel takes the weights in the order of PLINK's 2-bit codes.
        return sum_rows(*packed, np.column_stack([weight2, mean, weight1, weight0])), called == 0

    def add_up(outcomes: Iterator[tuple[Floats, Bools]]) -> tuple[Floats, Bools]:
        """Sum the blocks' parts of the scores in order, and join their masks."""
        totals, uncalled = np.zeros(genotypes.n_samples), np.zeros(genotypes.n_variants, bool)
        with progress("Scoring") as update:
            for block, (sums, without_calls) in zip(blocks, outcomes, strict=True):
                totals += sums
                uncalled[block] = without_calls
                update(block[-1] + 1, genotypes.n_variants)
        return totals, uncalled

    return over_items("variants", sum_block, blocks, threads, add_up)
