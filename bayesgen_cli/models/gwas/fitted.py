"""What the first step of a scan leaves for the second: all that is needed to test any variants."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bayesgen_cli.lmm.loco import LocoMap
from bayesgen_cli.lmm.relatives import Relatives
from bayesgen_cli.lmm.reml.one_component import Interval
from bayesgen_cli.models.gwas.cohort import Cohort
from bayesgen_cli.models.gwas.exact import ExactGrms
from bayesgen_cli.models.gwas.null_fit import GrmAxes, NullFit
from bayesgen_kernels.arrays import Floats


@dataclass(frozen=True)
class FittedCohort:
    """A cohort's null models. Traits are known by their numbers in it."""

    cohort: Cohort
    """The traits and their own covariates, to which the `pcs` are added."""
    pcs: Floats | None = None
    fits: Mapping[int, NullFit] | None = None
    """The mixed model's fits, if that is the method. A trait whose fit failed has none."""
    loco: LocoMap = field(default_factory=LocoMap)
    axes: GrmAxes | None = None
    grms: ExactGrms | None = None
    """The exact solver's matrices. Its `fits` are with the whole GRM, and each group's is made when it is tested."""
    h2_liability: Mapping[int, Interval] = field(default_factory=dict)
    record: Mapping[str, Any] = field(default_factory=dict)
    """What the run record says of the GRM and the solver."""
    relatives: Relatives | None = None
    """The pairs of close relatives, if the solver needed them."""

    @property
    def traits(self) -> list[int]:
        """The traits that can be tested."""
        return list(range(len(self.cohort.names)) if self.fits is None else self.fits)

    @property
    def n_pcs(self) -> int:
        """The number of PCs among the covariates."""
        return 0 if self.pcs is None else self.pcs.shape[1]

    @property
    def adjusted(self) -> Cohort:
        """The cohort with the PCs among its covariates."""
        return self.cohort if self.pcs is None else self.cohort.with_pcs(self.pcs)
