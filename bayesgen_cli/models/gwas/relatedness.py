"""A cohort's GRM and LOCO groups, and the keeping of what is computed from them.

Whatever all shards need goes through `Preparation.once`, so that one process computes it and the others read it.
Matrices of samples by samples are fetched only when they are used, so a merge never holds one.

A *cohort* is a set of traits with the same samples. A *LOCO group* is a set of variants, usually a chromosome, that is
left out of the GRM when they are tested. *Shards* are processes that share one run, and a *merge* joins their results.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from threading import RLock
from typing import Any, TypeVar

import numpy as np

from bayesgen_cli.base.memory import allocated_bytes
from bayesgen_cli.base.progress import log
from bayesgen_cli.execution.stages import Preparation
from bayesgen_cli.linalg.genotype_operator import GenotypeOperator
from bayesgen_cli.lmm.grm import DenseGrm, Grm, ImplicitGrm, choose_grm_variants
from bayesgen_cli.lmm.loco import NO_GROUP, LocoMap
from bayesgen_cli.lmm.supplied_grm import usable_matrix
from bayesgen_cli.models.gwas.cohort import Cohort, GwasData
from bayesgen_cli.models.gwas.model_variants import short_span
from bayesgen_cli.models.gwas.settings import ITERATIVE_VARIANTS, VARIATIONAL_VARIANTS
from bayesgen_kernels.arrays import Floats, row_bytes

Value = TypeVar("Value")

_MAX_CACHED_BYTES = 2e9
_DEFAULT_VARIANTS = {"exact": None, "iterative": ITERATIVE_VARIANTS, "variational": VARIATIONAL_VARIANTS}


class MatrixCache:
    """Holds the cohorts' large values from their null fits to their scans, as far as a share of the memory allows.

    A value that had to make room is fetched again, which changes no result.
    """

    def __init__(self) -> None:
        self._cached: dict[tuple[str, str], tuple[Any, float]] = {}
        self._lock = RLock()

    def get(self, cohort: str, name: str, n_bytes: float, fetch: Callable[[], Value]) -> Value:
        """Give a cohort's value, whose size is about `n_bytes`."""
        with self._lock:
            if (cohort, name) not in self._cached:
                room = min(_MAX_CACHED_BYTES, allocated_bytes() / 4) - n_bytes
                # The cohorts are scanned in the order in which they were fitted, so the latest make room.
                for key in [key for key in reversed(self._cached) if key[0] != cohort]:
                    if sum(size for _, size in self._cached.values()) > room:
                        del self._cached[key]
                self._cached[cohort, name] = fetch(), n_bytes
            return self._cached[cohort, name][0]


class Relatedness:
    """The GRM of one cohort's samples. `name` sets the cohort's prepared values apart from those of others."""

    def __init__(
        self, data: GwasData, cohort: Cohort, solver: str, name: str, preparation: Preparation, cache: MatrixCache
    ) -> None:
        settings, genotypes = data.settings, data.genotypes.take_samples(cohort.samples)
        self.solver, self.dense = solver, solver == "exact"
        self.n_samples = cohort.samples.size
        self._name, self._preparation, self._cache = f"{name}.{self.solver}", preparation, cache
        self._threads, self._variants = data.threads, genotypes.variants
        self.markers: GenotypeOperator | None = None
        """The variants of a computed GRM."""
        self.loco = LocoMap()
        self.groups = np.array([NO_GROUP])
        """The LOCO groups that need a fit: those of the tested variants, or all if the fit is to be saved."""
        if data.kinship is not None:
            self._matrix: Callable[[], Floats] = partial(
                usable_matrix, data.kinship, cohort.samples, genotypes.samples["iid"]
            )
            self.mean_diagonal = self.once("mean_diagonal", lambda: float(self.grm.diagonal().mean()))
            return
        max_variants = settings.kinship_variants or _DEFAULT_VARIANTS[solver]
        standardised = settings.kinship_scale == "standardised"
        chosen = self.once(
            "variants", partial(choose_grm_variants, genotypes, standardised, max_variants, data.threads)
        )
        markers, groups = chosen.operator(genotypes), np.full(chosen.index.size, NO_GROUP)
        if settings.loco and settings.method == "lmm":
            self.loco = LocoMap.of(markers.genotypes.variants, genotypes.variants, segments=solver == "iterative")
            groups = self.loco.groups_of(markers.genotypes.variants)
            kept = markers.genotypes.variants["chrom"].filter(groups == NO_GROUP)
            if kept.len() and len(self.loco.chromosomes) > 1 and self.dense:
                log.info(f"Too few variants lie outside chromosome {kept[0]}, so it is not left out of the GRM.")
            self.groups = self.loco.groups if data.saves else np.unique(self.loco.groups_of(data.tested.variants))
        self.markers, self.mean_diagonal = replace(markers, groups=groups), chosen.mean_diagonal
        self.marker_variances = chosen.variance
        self._matrix = lambda: markers.gram(data.threads).astype(np.float64) / markers.n_variants

    @property
    def record(self) -> dict[str, Any]:
        """What the run record says of the whole-genome fit."""
        return {
            "solver": self.solver,
            "kinship_variants": None if self.markers is None else self.markers.n_variants,
            "kinship_region_bp": None if self.markers is None else short_span(self._variants),
            "parts_left_out": np.setdiff1d(self.groups, NO_GROUP).size,
        }

    def once(self, name: str, compute: Callable[[], Value]) -> Value:
        """Give plain data that is computed once for all the shards of a run."""
        return self._preparation.once(f"{self._name}.{name}", compute)

    def cached(self, name: str, n_matrices: int, fetch: Callable[[], Value]) -> Value:
        """Give a value as large as some samples-by-samples matrices, which is kept only while there is room."""
        return self._cache.get(self._name, name, 8 * n_matrices * self.n_samples**2, fetch)

    @property
    def dense_grm(self) -> DenseGrm:
        """The GRM as a matrix, for the exact solver."""
        return self.cached("grm", 1, lambda: DenseGrm(self.once("grm", self._matrix), self.markers))

    @property
    def implicit_grm(self) -> ImplicitGrm:
        """The GRM as its variants, which stay in memory once read, for the iterative solver."""
        markers = self.markers
        assert markers is not None
        n_bytes = markers.n_variants * row_bytes(self.n_samples, markers.genotypes.dosages)
        return self._cache.get(
            self._name, "grm", n_bytes, lambda: ImplicitGrm(replace(markers, in_memory=True), self._threads)
        )

    @property
    def grm(self) -> Grm:
        """The GRM in the form that the solver takes."""
        return self.dense_grm if self.dense else self.implicit_grm
