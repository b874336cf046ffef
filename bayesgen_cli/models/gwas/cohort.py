"""Traits that share their samples and covariates, and so one pass over the genotypes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from bayesgen_cli.base.errors import InputError, SettingError
from bayesgen_cli.base.memory import allocated_bytes
from bayesgen_cli.base.progress import log
from bayesgen_cli.data.design import Design, check_design, check_enough_samples, independent_columns
from bayesgen_cli.data.dropped import dropped_rows
from bayesgen_cli.data.filters import NO_FILTERS, Filters
from bayesgen_cli.data.genotypes import Genotypes
from bayesgen_cli.data.kinship import MAX_KINSHIP_SAMPLES, Kinship
from bayesgen_cli.data.trait import Trait
from bayesgen_cli.execution.spool import Spool
from bayesgen_cli.lmm.duplicates.records import without_samples
from bayesgen_cli.lmm.duplicates.search import Duplicates
from bayesgen_cli.lmm.glm import NullModel, fit_null
from bayesgen_cli.lmm.nonnormal.diagnosis import midranks
from bayesgen_cli.models.gwas.haplotypes import INBRED_UP_TO, relative_heterozygosity
from bayesgen_cli.models.gwas.settings import EXACT_UP_TO, LINEAR_FROM_SHARE, Settings
from bayesgen_kernels.arrays import Floats, Ints

_MATRICES_HELD = 8
"""At its peak the exact solver holds about this many samples-by-samples matrices of doubles."""


@dataclass
class TraitFailures:
    """Why traits were not tested. If there are `several`, one may fail while the rest go on."""

    several: bool
    messages: list[str]

    @contextmanager
    def tolerated(self, names: Sequence[str], kind: type[InputError] = InputError) -> Iterator[None]:
        """Record an error of this `kind` as the failure of the named traits, unless it must end the run."""
        try:
            yield
        except kind as error:
            if not self.several or isinstance(error, SettingError):
                raise
            self.messages += [f"the trait {name!r} was not tested: {error}" for name in names]

    def require_any(self, survivors: object) -> None:
        """Raise an error if no trait is left."""
        if not survivors:
            raise InputError(f"no trait could be tested. For one, {self.messages[0]}")


@dataclass(frozen=True, kw_only=True)
class ScanData:
    """What all the tests of a run share."""

    tested: Genotypes
    """The variants or haplotypes that are tested."""
    settings: Settings
    fragments: pl.Series | None = None
    """Each tested haplotype's fragment."""
    limits: Filters = NO_FILTERS
    """Limits on the tested variants' frequencies and missing calls, which apply as the variants are read."""
    threads: int = 1
    spool: Spool = field(default_factory=Spool)
    """Holds the finished tests until they are written, so that memory does not grow with their number."""


@dataclass(frozen=True, kw_only=True)
class GwasData(ScanData):
    """What all the cohorts of a run share, if it also fits their null models."""

    genotypes: Genotypes
    """The variants of the whole-genome fit, whose samples the traits follow."""
    duplicates: Duplicates
    kinship: Kinship | None = None
    """A GRM that the user supplied."""
    tests_its_own_variants: bool = True
    """Whether every tested variant is among `genotypes`."""
    saves: bool = False
    """Whether the null fits must serve any variant, and not only the tested ones."""


@dataclass(frozen=True)
class Cohort:
    """Traits that have the same samples, covariates and kind of test, and so can share one pass over the genotypes."""

    samples: Ints
    """The analysed samples' indices among the genotyped ones. Every array has a row for each of these."""
    names: tuple[str, ...]
    values: tuple[Floats, ...]
    """Each trait's values as they are tested, which are ranks if the method or `rank_normal` says so."""
    binary: bool
    """Whether the traits are fitted by a logistic model."""
    design: Design
    weights: Floats | None
    inbred_binary: bool = False
    """Whether these are binary traits of inbred lines, which the default fits by a linear mixed model."""
    saddlepoint: str = "never"
    """When a linear model's tests are corrected for the residuals' distribution."""

    def fits(self) -> list[NullModel]:
        """Fit each trait on the covariates alone."""
        pairs = zip(self.values, self.names, strict=True)
        return [fit_null(y, self.design.matrix, self.binary, self.weights, name) for y, name in pairs]

    def with_pcs(self, vectors: Floats) -> "Cohort":
        """Add the principal components in `vectors` to the covariates, and check the design again."""
        names, old = tuple(f"--pcs {k + 1}" for k in range(vectors.shape[1])), self.design
        design = Design(np.hstack([old.matrix, vectors]), old.names + names, old.covariates + names)
        for name, y in zip(self.names, self.values, strict=True):
            check_design(design, name, y, "with --pcs")
        return replace(self, design=design)

    def among(self, present: Ints, source: str) -> "Cohort":
        """Keep the samples at these rows, which the file `source` has, and the covariates that vary among them."""
        check_enough_samples(present.size, len(self.design.names), source)
        values = tuple(y[present] for y in self.values)
        for name, y in zip(self.names, values, strict=True):
            if not np.ptp(y):
                raise InputError(f"{source}: {name!r} does not vary among its {y.size:,} samples. Check the IDs.")
        design = independent_columns(replace(self.design, matrix=self.design.matrix[present]))
        weights = None if self.weights is None else self.weights[present]
        return replace(self, samples=self.samples[present], values=values, design=design, weights=weights)

    def only(self, traits: Sequence[int]) -> "Cohort":
        """Keep only the numbered traits."""
        return replace(self, names=tuple(self.names[k] for k in traits), values=tuple(self.values[k] for k in traits))


def restrict_to_kinship(trait: Trait, genotypes: Genotypes, kinship: Kinship) -> Trait:
    """Drop the records of samples that a supplied GRM lacks."""
    absent = (kinship.rows < 0) & ~np.isnan(trait.values)
    if not absent.any():
        return trait
    kept = trait.values[~absent & ~np.isnan(trait.values)]
    if not kept.size or np.ptp(kept) == 0:
        raise InputError(
            f"{kinship.name}: {trait.name!r} does not vary among its {kept.size:,} samples. Check the IDs."
        )
    dropped = dropped_rows("sample", genotypes.samples["iid"].filter(absent), "not in the kinship")
    return without_samples(trait, np.flatnonzero(absent), dropped, kinship.name)


def _as_tested(trait: Trait, settings: Settings) -> Floats:
    """Return the analysed samples' trait values on the scale that is tested: as given, as ranks, or rank-normalised."""
    y = trait.values[trait.analysed]
    if settings.method == "logistic" and not trait.binary:
        raise InputError(f"the trait {trait.name!r} is not binary, so it has no log odds. Give --method linear or lmm.")
    if settings.method == "rank":
        if trait.weights is not None:
            raise SettingError("ranks have no weights. Leave out --record-weights, or change --method.")
        return midranks(y)
    if settings.rank_normal and not trait.binary:
        from scipy.special import ndtri

        return ndtri(midranks(y))
    return y


def _is_logistic(trait: Trait, settings: Settings, genotypes: Genotypes) -> bool:
    """Decide whether a trait is tested in a logistic model.

    A trait of inbred lines is often wholly heritable, which quasi-likelihood cannot fit and a linear model can.
    """
    if not trait.binary or settings.method != "lmm":
        return settings.method == "logistic"
    if settings.binary_model != "auto":
        return settings.binary_model == "logistic"
    share = np.nanmean(trait.values)
    if min(share, 1 - share) < LINEAR_FROM_SHARE or relative_heterozygosity(genotypes) > INBRED_UP_TO:
        return True
    log.info(f"The lines are inbred and neither class of {trait.name} is rare, so its effects are on the 0/1 scale.")
    return False


def _when_to_correct(trait: Trait, settings: Settings) -> str:
    """Decide when a linear model's p-values get the saddlepoint correction: never, always or as the residuals need.

    A binary trait is known not to be normal, but `--binary-model linear` asks for GEMMA's test.
    """
    if settings.saddlepoint == "auto" and trait.binary:
        return "never" if settings.binary_model == "linear" else "always"
    return settings.saddlepoint


def add_to_cohorts(cohorts: list[Cohort], trait: Trait, settings: Settings, genotypes: Genotypes) -> None:
    """Add a trait to the cohort that it can share a scan with, or start a new cohort."""
    samples, y = trait.analysed, _as_tested(trait, settings)
    design = Design(trait.design[samples], trait.design_names, trait.design_names)
    binary = _is_logistic(trait, settings, genotypes)
    inbred_binary = trait.binary and not binary and (settings.method, settings.binary_model) == ("lmm", "auto")
    saddlepoint = "never" if binary else _when_to_correct(trait, settings)
    weights = None if trait.weights is None else trait.weights[samples]
    new = Cohort(samples, (trait.name,), (y,), binary, design, weights, inbred_binary, saddlepoint)
    new.fits()  # A trait that cannot be fitted is refused before any long work.
    for place, other in enumerate(cohorts):
        if (other.binary, other.inbred_binary, other.saddlepoint) == (binary, inbred_binary, saddlepoint) and all(
            np.array_equal(*pair)
            for pair in ((other.samples, samples), (other.design.matrix, design.matrix), (other.weights, new.weights))
        ):
            cohorts[place] = replace(other, names=(*other.names, trait.name), values=(*other.values, y))
            return
    cohorts.append(new)


def matrix_fits(n_samples: int) -> bool:
    """Tell whether the exact solver's matrices are within the limit of size and the job's memory."""
    return n_samples <= MAX_KINSHIP_SAMPLES and 8 * _MATRICES_HELD * n_samples**2 <= allocated_bytes()


def first_solver(n_samples: int, data: GwasData) -> str:
    """Choose the solver to try first. The samples' relatedness may then call for another."""
    settings = data.settings
    if _uses_matrix(n_samples, settings, data.kinship):
        return "exact"
    suited = settings.method == "lmm" and settings.loco and settings.pcs != 0 and data.fragments is None
    if settings.solver == "variational" and not suited:
        raise SettingError(
            "--solver variational tests single variants by --method lmm, with LOCO and ancestry PCs. Leave it out."
        )
    return "variational" if suited and settings.solver != "iterative" else "iterative"


def _uses_matrix(n_samples: int, settings: Settings, kinship: Kinship | None) -> bool:
    """Choose whether to form the GRM as a matrix, or stop if the solver that was asked for cannot run."""
    if kinship is not None and settings.solver not in ("auto", "exact"):
        raise SettingError(
            f"--solver {settings.solver} works from the genotypes, with no matrix. Leave it or --kinship out."
        )
    if kinship is None and settings.solver != "exact":
        return settings.solver == "auto" and n_samples <= EXACT_UP_TO
    if not matrix_fits(n_samples):
        raise InputError(
            f"a kinship matrix of {n_samples:,} samples needs {8 * _MATRICES_HELD * n_samples**2 / 1e9:.0f} GB, which "
            f"is past this machine or the limit of {MAX_KINSHIP_SAMPLES:,} samples. Leave out --kinship and --solver."
        )
    return True
