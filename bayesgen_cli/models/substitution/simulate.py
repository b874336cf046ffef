"""Sequences evolved along a tree, under HKY with a CpG effect."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError, check_ranges
from bayesgen_cli.data.alignment import BASES, UNKNOWN, Alignment
from bayesgen_cli.data.result import Methods, Result
from bayesgen_cli.data.tree import Tree
from bayesgen_cli.models.substitution.rates import RateModel
from bayesgen_cli.models.substitution.settings import SubstitutionSettings
from bayesgen_cli.models.substitution.study import MAX_LETTERS
from bayesgen_kernels.arrays import Bytes, Floats
from bayesgen_kernels.substitution.forward import evolve
from bayesgen_kernels.substitution.layout import ABSENT, TRIPLETS
from bayesgen_kernels.variates import new_key

_MAX_BRANCH_LENGTH = 10
_ROOT_BURN_IN = 3
"""Substitutions per site before the root, to bring it near equilibrium."""


@dataclass(frozen=True)
class AlignmentDesign:
    """The length, true parameters and fraction of missing bases of a simulated alignment.

    `cpg_ratio` multiplies the rates of the CpG changes that `cpg` names, `kappa` is the ratio of transition to
    transversion rates, and `gc` is the GC content. The root's bases are drawn independently, and are then evolved for a
    while if `root` is "equilibrium".
    """

    length: int = 20_000
    cpg_ratio: float = 10.0
    cpg: str = "transitions"
    kappa: float = 4.0
    gc: float = 0.45
    root: str = "equilibrium"
    missing: float = 0.0

    def __post_init__(self) -> None:
        check_ranges(self, length=(3, MAX_LETTERS), missing=(0, 0.9))
        check_ranges(self, cpg_ratio=(0.01, 100), kappa=(0.1, 100), gc=(0.05, 0.95))


@dataclass(frozen=True)
class SimulatedAlignment:
    """The simulated sequences at the tips and at the ancestors, and the truth."""

    alignment: Alignment
    ancestors: Alignment
    result: Result
    """The table `truth`, and the tree in the record."""


def _evolved(sequence: Bytes, table: Floats, length: float, rng: np.random.Generator) -> tuple[Bytes, int]:
    """Evolve a sequence for `length` substitutions per site at its starting rate. Give it, and the changes made.

    `sequence` holds bases 0 to 3, with an `ABSENT` site at each end. `table` holds the rates, by 25 left + 5 base +
    right and by new base. By uniformisation, changes are proposed at the highest rate of any site, for a time of length
    / (mean rate per site), and `evolve` accepts each in proportion to its true rate.
    """
    exit_rates, sequence = table.sum(axis=1), sequence.copy()
    total_rate = np.bincount(25 * sequence[:-2] + 5 * sequence[1:-1] + sequence[2:], minlength=TRIPLETS) @ exit_rates
    events = rng.poisson(length * (sequence.size - 2) ** 2 * exit_rates.max() / total_rate)
    return sequence, evolve(sequence, table, exit_rates.max(), events, new_key(rng))


def simulate_alignment(tree: Tree, design: AlignmentDesign, seed: int) -> SimulatedAlignment:
    """Draw a root sequence and evolve it along every branch, whose length is in substitutions per site."""
    tree, rng = tree.pruned_to(set(tree.tips)), np.random.default_rng(seed)
    lengths = tree.lengths[:-1]
    if not (lengths.size and ((lengths >= 0) & (lengths <= _MAX_BRANCH_LENGTH)).all()):
        raise InputError(
            f"{tree.source}: give two or more tips, and each branch a length of 0 to {_MAX_BRANCH_LENGTH}."
        )
    if design.length * len(tree.tips) > MAX_LETTERS:
        raise SettingError(f"--length times the number of tips is over the limit of {MAX_LETTERS:,}. Lower it.")
    frequencies = np.array([1 - design.gc, design.gc, design.gc, 1 - design.gc]) / 2
    model = RateModel.of(SubstitutionSettings(cpg=design.cpg), frequencies, False)
    table = model.table(np.log([design.kappa, design.cpg_ratio]))
    sequences = np.full((len(tree.names), design.length + 2), ABSENT, np.uint8)
    sequences[-1, 1:-1] = rng.choice(4, design.length, p=frequencies)
    for _ in range(_ROOT_BURN_IN * (design.root == "equilibrium")):
        sequences[-1] = _evolved(sequences[-1], table, 1, rng)[0]
    truth = {"cpg_ratio": design.cpg_ratio, "kappa": design.kappa, "tree_length": lengths.sum()}
    truth |= {f"freq_{base.lower()}": value for base, value in zip(BASES, frequencies, strict=True)}
    for node in range(lengths.size - 1, -1, -1):
        sequences[node], changes = _evolved(sequences[tree.parents[node]], table, lengths[node], rng)
        truth |= {f"length:{tree.names[node]}": lengths[node], f"substitutions:{tree.names[node]}": changes}
    # An alignment stores base b as the code 1 << b.
    codes, tips = np.uint8(1) << sequences[:, 1:-1], tree.is_tip
    for tip in np.flatnonzero(tips & (design.missing > 0)):
        codes[tip, rng.random(design.length) < design.missing] = UNKNOWN
    ancestors = tuple(name for name, tip in zip(tree.names, tips, strict=True) if not tip)
    result = Result(
        {"truth": pl.DataFrame({"parameter": list(truth), "value": np.array(list(truth.values()), float)})},
        methods=Methods("Sequences were evolved one substitution at a time, under HKY with a CpG effect."),
        record={"tree": tree.newick(lengths)},
    )
    return SimulatedAlignment(Alignment(tuple(tree.tips), codes[tips]), Alignment(ancestors, codes[~tips]), result)
