"""What a scan needs of a model, and the models that have no kinship."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bayesgen_cli.models.association import permutation_null
from bayesgen_cli.models.gwas import plain
from bayesgen_cli.models.gwas.cohort import Cohort
from bayesgen_cli.models.gwas.nulls import Null
from bayesgen_cli.models.gwas.rows import Rows
from bayesgen_cli.models.gwas.settings import Settings
from bayesgen_cli.models.nonnormal.permutation_null import PermutationNull
from bayesgen_kernels.arrays import Floats


@dataclass(frozen=True)
class Stage:
    """What is needed to test some traits against the variants of one part of the genome."""

    test: plain.Test
    null: Callable[[int], Null]
    """Of one of those traits."""


@dataclass(frozen=True)
class Fit:
    """Some of a cohort's traits, fitted as far as all parts of the genome agree."""

    traits: Sequence[int]
    stage: Callable[[int], Stage]
    """Of a part."""
    most_at_once: int | None = None
    """Stages, if memory limits them."""
    repaid_by: int | None = None
    """Variants whose tests cost far more than a stage. None keeps each part together."""
    packed: bool = False
    """The tests take large blocks without unpacking them."""
    tails: Mapping[int, PermutationNull | None] = field(default_factory=dict)
    """By trait, the distribution that corrects its linear tests, if they need one."""


def plain_fit(cohort: Cohort, settings: Settings) -> Fit:
    """In place of a mixed model, the test that it would be with no genetic variance."""
    fits = cohort.fits()
    nulls = [Null(fit, fit.residuals) for fit in fits]
    if settings.method == "logistic":
        test = plain.logistic_test(cohort.values, fits, cohort.design.matrix, settings.firth)
    elif settings.method == "rank":
        test = plain.rank_test(fits, cohort.values)
    elif cohort.binary:

        def test(rows: Rows) -> Floats:
            pieces = [[null.test(counts) for null in nulls] for _, counts in rows.pieces(rows.mean, 0.0)]
            return np.pad(np.concatenate(pieces, axis=2), ((0, 0), (0, 1), (0, 0)))
    else:
        test = plain.linear_test(fits)
    tails = {trait: permutation_null(fit, cohort.saddlepoint) for trait, fit in enumerate(fits)}
    return Fit(range(len(fits)), lambda _: Stage(test, nulls.__getitem__), packed=not cohort.binary, tails=tails)
