"""What a fine-mapping method is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import polars as pl
import xxhash

from bayesgen_cli.data.result import Methods
from bayesgen_cli.execution.stages import Stages
from bayesgen_cli.inference.checkpoint import Checkpoint
from bayesgen_cli.inference.sampling import Sampling
from bayesgen_cli.models.finemap.locus import Locus
from bayesgen_cli.models.finemap.settings import Settings
from bayesgen_kernels.arrays import Floats, Ints

if TYPE_CHECKING:
    from bayesgen_cli.inference.chains import ChainType, Posterior
    from bayesgen_cli.models.finemap.study import Study


@dataclass(frozen=True)
class CredibleSet:
    members: Ints
    """Rows of the locus, the likeliest first."""
    probabilities: Floats
    """That each member is the one behind this signal."""
    log10_bf: float


@dataclass(frozen=True)
class LocusFit:
    columns: Mapping[str, np.ndarray]
    """For the table `variants`: `beta sd lower upper`, perhaps `log10_bf` and `pip`, and any of the method's own."""
    sets: Sequence[CredibleSet] = ()
    tables: Mapping[str, pl.DataFrame] = field(default_factory=dict)
    """Each is stacked over the loci, after a column `locus`. So is `summary`, where that column comes last."""
    draws: Mapping[str, Floats] = field(default_factory=dict)
    facts: Mapping[str, float | int] = field(default_factory=dict)
    """Columns for the table `loci`."""
    failures: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    """The locus's name is put before these and the failures."""


@dataclass(frozen=True)
class Job:
    """What a method has to work with, at every locus."""

    settings: Settings
    prior_sd: float
    """`settings.prior_sd`, or else the default for this trait, in the unit of `Locus.se`."""
    sampling: Sampling = field(default_factory=Sampling)
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    threads: int = 1
    checking: bool = False
    """Loci go through their checks, and are not fitted."""

    def plan_chains(
        self, locus_name: str, make_chain: "Callable[[np.random.Generator], ChainType]"
    ) -> "Stages[Posterior[ChainType]]":
        """Start a locus's chains. Their random numbers depend on the seed and its name, and not on the other loci."""
        from bayesgen_cli.inference.chains import plan_chains

        stream = (xxhash.xxh32_intdigest(locus_name.encode()),)
        return plan_chains(make_chain, self.sampling, self.threads, self.checkpoint, unit_name(locus_name), stream)


def unit_name(locus: str) -> str:
    """HDF5 would read a slash as a path."""
    return f"locus {locus}".replace("/", "_")


class Method(ABC):
    """A frozen dataclass whose fields are the method's own options. Its `repr` ties a checkpoint to them."""

    name: ClassVar[str]
    needs_ld: ClassVar[bool] = False
    samples: ClassVar[bool] = False
    """If so, loci go in turn with chains on the threads, and finished loci are kept in the checkpoint."""

    def prepare(self, study: "Study", job: Job) -> "Method":
        """The method with whatever it learns from the whole study. Runs once, before any locus."""
        return self

    @abstractmethod
    def fit(self, locus: Locus, job: Job) -> LocusFit:
        """An `InputError` fails this locus alone."""

    def plan_sampler(self, locus: Locus, job: Job) -> Stages[Any]:
        """Start the chains of a locus, so that they can be timed. Only a method that `samples` has any."""
        raise NotImplementedError

    @abstractmethod
    def describe(self, job: Job) -> Methods: ...

    def tables(self, job: Job) -> Mapping[str, pl.DataFrame]:
        """Those of the whole study."""
        return {}
