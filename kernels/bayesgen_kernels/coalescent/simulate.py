"""Coalescent data sets: many independent ones, or a Markov chain that changes one a little at a time.

A data set is a fixed function of its parameters and its *keys*, which are the seeds of each waiting time, each split
and each set of mutations. `bits(key, i)` is the i-th 64 random bits that follow from a key.

`keys` is loci by three roles by numbers of lineages. `design` gives each locus's number of `samples`, its length (0 for
infinite sites) and its mutation rate per unit of theta. Its `columns` pick the outputs from the summaries' means over
loci, followed by their SDs. `work` holds reusable arrays, such as the folded site frequency `spectrum`.
"""

import math

import numpy as np
from numpy import int64, uint64

from bayesgen_kernels.arrays import Floats, Ints
from bayesgen_kernels.coalescent.genealogy import count_events, count_haplotypes, grow_tree, to_integer, to_uniform
from bayesgen_kernels.coalescent.layout import (
    DIVERSITY,
    FIRST_CLASS,
    HAPLOTYPES,
    SITES,
    TAJIMAS_D,
    THETA,
    TMRCA,
    WAIT,
    LociDesign,
    Workspace,
)
from bayesgen_kernels.coalescent.mutations import finite_sites, infinite_sites
from bayesgen_kernels.jit import jit, jit_borrowing
from bayesgen_kernels.variates import bits, gamma_in_place


@jit_borrowing
def _summarise(n: int, differences: int, tajima: Floats, classes: Ints, work: Workspace) -> None:
    """Fill `work.locus` with a locus's summaries, from its spectrum and its sum of pairwise differences.

    With S segregating sites, the mean pairwise difference pi, and `tajima` holding a1, e1 and e2, Tajima's D is (pi - S
    / a1) / sqrt(e1 S + e2 S (S - 1)). Each row of `classes` is a range of minor allele counts.
    """
    locus, sites = work.locus, 0
    for count in range(1, n):
        sites += work.spectrum[count]
    locus[SITES], locus[HAPLOTYPES] = sites, count_haplotypes(n, work)
    locus[DIVERSITY] = differences / (n * (n - 1) / 2)
    variance = tajima[1] * sites + tajima[2] * sites * (sites - 1)
    locus[TAJIMAS_D] = (locus[DIVERSITY] - sites / tajima[0]) / math.sqrt(variance) if variance > 0 else 0.0
    for row in range(len(classes)):
        sites = 0
        for count in range(classes[row, 0], min(classes[row, 1], n) + 1):
            sites += work.spectrum[count]
        locus[FIRST_CLASS + row] = sites


@jit_borrowing
def _data_set(
    design: LociDesign, parameters: Floats, keys: Ints, min_sites: float, max_sites: float, work: Workspace, out: Floats
) -> None:
    """Simulate every locus from its keys, and write the chosen summaries to `out`.

    They are NaN if a locus has too many mutations. To save time, they are made infinite as soon as the mean number of
    segregating sites is sure to fall outside `min_sites` to `max_sites`. With finite sites the number of mutations only
    bounds that mean, so finite summaries do not show that it is within the range.
    """
    loci, width, sums = design.samples.size, work.locus.size, work.sums
    sums[:] = 0
    for locus in range(loci):
        n = design.samples[locus]
        length = design.lengths[locus]
        locus_keys = keys[locus]
        rate = parameters[THETA] * design.rates[locus]
        shape = length * design.gamma_shape
        if shape > 0:
            # The locus's mean rate is gamma with this shape, drawn as Gamma(shape + 1) times U^(1 / shape).
            work.waits[0] = shape + 1
            gamma_in_place(locus_keys[WAIT, 0], work.waits[:1])
            rate *= work.waits[0] * to_uniform(uint64(locus_keys[WAIT, 1])) ** (1 / shape) / shape
        total, height = count_events(n, rate, parameters, locus_keys, work)
        if total < 0:
            out[:] = np.nan
            return
        # The events bound the segregating sites from above, and equal them with infinite sites.
        too_few = locus == loci - 1 and sums[SITES] + total < min_sites * loci
        if too_few or sums[SITES] + (0 if length else total) > max_sites * loci:
            out[:] = np.inf
            return
        grow_tree(n, locus_keys, work)
        work.spectrum[:] = 0
        differences = finite_sites(n, total, length, design, work) if length else infinite_sites(n, total, work)
        _summarise(n, differences, design.tajima[locus], design.classes, work)
        work.locus[TMRCA] = height
        for k in range(width):
            sums[k] += work.locus[k]
            sums[width + k] += np.square(work.locus[k])
    for k, column in enumerate(design.columns):
        if column < width:
            out[k] = sums[column] / loci
        else:
            out[k] = math.sqrt(max(sums[column] * loci - np.square(sums[column - width]), 0.0)) / loci


@jit_borrowing
def simulate(
    design: LociDesign,
    parameters: Floats,
    seeds: Ints,
    min_sites: float,
    max_sites: float,
    keys: Ints,
    work: Workspace,
    out: Floats,
) -> None:
    """Simulate a data set for each row of `parameters` and its seed, and write its summaries to that row of `out`.

    The row is NaN if a locus had too many mutations, and infinite if the data set was abandoned because its mean number
    of segregating sites would fall outside `min_sites` to `max_sites`. `keys` is left holding the last data set's keys.
    """
    for row in range(len(parameters)):
        seed, index = seeds[row], 0
        for locus in range(keys.shape[0]):
            for role in range(keys.shape[1]):
                role_keys = keys[locus, role]
                for k in range(role_keys.size):
                    role_keys[k] = int64(bits(seed, index + k))
                index += role_keys.size
        _data_set(design, parameters[row], keys, min_sites, max_sites, work, out[row])


@jit_borrowing
def walk(
    design: LociDesign,
    ellipse: Floats,
    seed: int,
    steps: int,
    criterion: tuple[Floats, Floats, float, bool],
    sites_range: tuple[float, float],
    keys: Ints,
    undo: Ints,
    work: Workspace,
    outputs: Floats,
) -> tuple[int, int]:
    """Take ABC-MCMC steps that redraw a few `keys`, move around an `ellipse` of parameter values, or both.

    Each row of `ellipse` is a vector of parameters. The rows are evenly spaced around a closed curve through the
    current parameters, as in elliptical slice sampling, so the prior cancels from the acceptance ratio. Proposals are
    symmetric, so a step is accepted if its data set is within the tolerance. `criterion` holds the observed summaries,
    their weights, the tolerance, and whether the distance is the maximum norm. `sites_range` is `min_sites` and
    `max_sites`.

    The chain starts at `ellipse[0]` and `keys`, whose summaries must be in `outputs[0]`. `keys` and `outputs[0]` are
    updated in place, and `outputs[1]` is scratch. `undo` records the locus, role, index and old value of each redrawn
    key, to restore them after a rejection. Its length limits how many keys one step redraws.

    This returns the final row of `ellipse` and the number of steps accepted.
    """
    observed, weights, tolerance, max_norm = criterion
    position = accepted = 0
    for step in range(steps):
        key = bits(seed, step)
        # A move of kind 0 changes only the parameters, 1 changes those and the keys, and 2 and 3 change only keys.
        kind = to_integer(bits(key, 0), 4)
        proposed, changes = position, 0
        # The distance around the ellipse, like the number of keys changed, is uniform on the log scale.
        if kind < 2:
            jump = int((len(ellipse) / 2) ** to_uniform(bits(key, 1)))
            proposed = (position + (jump if bits(key, 2) & uint64(1) else len(ellipse) - jump)) % len(ellipse)
        if kind > 0:
            changes = int(len(undo) ** to_uniform(bits(key, 3)))
        for change in range(changes):
            first, second = bits(key, 4 + 3 * change), bits(key, 5 + 3 * change)
            locus, role = to_integer(first, len(keys)), to_integer(first << uint64(32), 3)
            # The few oldest stages hold much of a tree's length, so they are picked more often.
            k = int((design.samples[locus] + 1) * np.square(to_uniform(second)))
            undo[change, 0], undo[change, 1], undo[change, 2], undo[change, 3] = locus, role, k, keys[locus, role, k]
            keys[locus, role, k] = int64(bits(key, 6 + 3 * change))
        _data_set(design, ellipse[proposed], keys, sites_range[0], sites_range[1], work, outputs[1])
        squared = 0.0
        for k in range(observed.size):
            squared_deviation = np.square((outputs[1, k] - observed[k]) * weights[k])
            squared = max(squared, squared_deviation) if max_norm else squared + squared_deviation
        if math.isfinite(outputs[1, 0]) and squared <= np.square(tolerance):
            position, accepted = proposed, accepted + 1
            for k in range(outputs.shape[1]):
                outputs[0, k] = outputs[1, k]
        else:
            for change in range(changes - 1, -1, -1):
                keys[undo[change, 0], undo[change, 1], undo[change, 2]] = undo[change, 3]
    return position, accepted


@jit
def seed_numba(seed: int) -> None:
    """Seed `np.random` within a user's compiled function, which only compiled code can do."""
    np.random.seed(seed)  # noqa: NPY002
