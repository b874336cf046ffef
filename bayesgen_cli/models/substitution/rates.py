"""The rate model: each rate is the new base's frequency times the factors that apply to that change.

A *triplet* is a base with its two neighbours, numbered 25 left + 5 base + right.

Bases are numbered 0 to 3 for A, C, G and T, and 4 is an absent neighbour. A *mask* is a boolean array of `SHAPE`, over
left neighbour, old base, right neighbour and new base. `OLD` and `NEW` give each cell's old and new base, and `CHANGES`
marks the cells that are real substitutions.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from bayesgen_cli.base.errors import SettingError
from bayesgen_cli.data.alignment import BASES
from bayesgen_cli.models.substitution.contexts import CHANGES, NEW, OLD, SHAPE, context_masks, other_strand
from bayesgen_cli.models.substitution.settings import SubstitutionSettings
from bayesgen_kernels.arrays import Bools, Floats, Ints

TRANSITIONS = CHANGES & (OLD % 2 == NEW % 2)


def _between(a: int, b: int) -> Bools:
    """Give the mask of changes between two bases, in either direction."""
    return ((a == OLD) & (b == NEW)) | ((b == OLD) & (a == NEW))


def _exchanges(model: str) -> dict[str, Bools]:
    """Give the mask of each exchangeability parameter of JC, HKY or GTR, by name."""
    if model == "gtr":
        return {f"rate_{BASES[a]}{BASES[b]}".lower(): _between(a, b) for a, b in combinations(range(4), 2)}
    return {"kappa": TRANSITIONS} if model == "hky" else {}


def _free(masks: dict[str, Bools], symmetric: bool, reference: Bools) -> dict[str, Bools]:
    """Keep the masks that are free parameters: the distinct ones, less the `reference`, whose factor is fixed at 1."""
    free: dict[str, Bools] = {}
    for name, mask in masks.items():
        mask = mask | other_strand(mask) if symmetric else mask
        if not (mask & reference).any() and not any((mask == other).all() for other in free.values()):
            free[name] = mask
    return free


@dataclass(frozen=True)
class RateModel:
    """A log-linear model of rates. Changes with the same old base, new base and factors are of one *type*.

    Each factor is a mask over left neighbour, old base, right neighbour and new base.
    """

    exchanges: dict[str, Bools]
    """Exchangeabilities, such as HKY's transition to transversion ratio kappa."""
    weights: dict[str, Bools]
    """Factors on the new base, which move the frequencies away from `frequencies`."""
    contexts: dict[str, Bools]
    """Factors that may depend on the neighbours, such as that of CpG transitions."""
    frequencies: Floats

    @classmethod
    def of(cls, settings: SubstitutionSettings, observed: Floats, estimate_frequencies: bool) -> "RateModel":
        """Build the model that the settings ask for, and stop if a context is collinear with the other factors.

        `observed` are the alignment's base frequencies. The exchangeability of G and T, and the weight of A, are fixed
        at 1.
        """
        symmetric = settings.strands == "symmetric"
        frequencies = (observed + observed[::-1]) / 2 if symmetric else observed
        targets = {f"weight_{base}".lower(): CHANGES & (b == NEW) for b, base in enumerate(BASES)}
        model = cls(
            _free(_exchanges(settings.model), symmetric, _between(2, 3)),
            _free(targets, symmetric, NEW == 0) if estimate_frequencies and settings.model != "jc" else {},
            context_masks(settings),
            np.full(4, 0.25) if settings.model == "jc" else frequencies,
        )
        columns = np.column_stack([np.ones(len(model.design)), model.design])
        # A zero on the diagonal of R marks a column that the earlier ones span. Rows of zeros keep R square.
        independent = np.abs(np.linalg.qr(np.pad(columns, ((0, columns.shape[1]), (0, 0)))).R.diagonal()) > 1e-8
        if not independent.all():
            raise SettingError(
                f"--context {model.factors[independent.argmin() - 1]!r} adds nothing to the model and the contexts "
                "before it, so its rate cannot be told from theirs. Leave it out."
            )
        return model

    def without_contexts(self) -> "RateModel":
        """Give the independent-sites model with the same exchangeabilities."""
        return RateModel(self.exchanges, {}, {}, self.frequencies)

    @cached_property
    def factors(self) -> list[str]:
        """The names of the factors, in the order of their parameters."""
        return [*self.exchanges, *self.weights, *self.contexts]

    @cached_property
    def _distinct(self) -> tuple[Ints, Ints]:
        """Group the possible substitutions that share a rate. Return the distinct classes, and the class of each.

        A class is a type of change. Its row holds the old base, the new base, and a 0 or 1 for each factor.
        """
        masks = [*self.exchanges.values(), *self.weights.values(), *self.contexts.values()]
        return np.unique(np.stack([OLD, NEW, *masks], -1)[CHANGES], axis=0, return_inverse=True)

    @cached_property
    def types(self) -> Ints:
        """The type of each change, as triplets by new base, or -1 where there is no change."""
        types = np.full(SHAPE, -1)
        types[CHANGES] = self._distinct[1].ravel()
        return types.reshape(-1, 4)

    @property
    def old(self) -> Ints:
        """The base before each type of change."""
        return self._distinct[0][:, 0]

    @property
    def new(self) -> Ints:
        """The base after each type of change."""
        return self._distinct[0][:, 1]

    @cached_property
    def design(self) -> Floats:
        """Types by factors: 1 where the factor applies."""
        return self._distinct[0][:, 2:].astype(float)

    @cached_property
    def eligible(self) -> Floats:
        """Triplets by types: 1 where the triplet can make that change."""
        return (self.types[:, :, None] == np.arange(len(self.design))).any(axis=1).astype(float)

    @cached_property
    def context_labels(self) -> list[str]:
        """The contexts of each type of change, joined by "+", or "other"."""
        inside = self.design[:, len(self.factors) - len(self.contexts) :]
        return ["+".join(name for name, x in zip(self.contexts, row, strict=True) if x) or "other" for row in inside]

    @cached_property
    def reach(self) -> int:
        """How many sites away a history matters: 2 if some base's rates depend on both neighbours, else 1."""
        types = self.types.reshape(SHAPE)
        left = (types != types[:1]).any(axis=(0, 2, 3))
        right = (types != types[:, :, :1]).any(axis=(0, 2, 3))
        return 2 if (left & right).any() else 1

    def rates(self, log_factors: Floats) -> Floats:
        """Give the rate of each type of change."""
        return self.frequencies[self.new] * np.exp(self.design @ log_factors)

    def table(self, log_factors: Floats) -> Floats:
        """Give the rates as triplets by new base."""
        # The type -1, which is no change, picks the appended rate of 0.
        return np.append(self.rates(log_factors), 0)[self.types]
