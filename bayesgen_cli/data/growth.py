"""Children's measurements by age, and published LMS references."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from bayesgen_cli.data.dropped import dropped_rows, nothing_dropped
from bayesgen_kernels.arrays import Bools, Floats, Ints

MAX_VISITS, MAX_COHORTS = 2_000_000, 50
ALL = "all"
"""The label for the cohort, sex or genotype of a group that is not divided by it."""


def visit_labels(rows: pl.DataFrame) -> pl.Series:
    """Name each visit as "ID at AGE", for the table of what was dropped."""
    return rows.select(pl.format("{} at {}", "id", pl.col("age").round(4).cast(pl.String).fill_null("NA"))).to_series()


@dataclass(frozen=True)
class Visits:
    """Longitudinal measurements of one quantity, such as BMI, with a row for each visit of each child."""

    source: str
    measure: str
    """The name of the quantity, such as "bmi"."""
    rows: pl.DataFrame
    """Columns `id cohort sex genotype age value`, sorted by cohort, ID and age (years). Only genotype may be null."""
    logged: bool = True
    """Whether regressions are of the value's logarithm."""
    allele: str | None = None
    """The allele that `genotype` counts, or None if no child is genotyped."""
    covariates: Sequence[pl.Series] = ()
    """Further columns to adjust for, each with an entry for each visit."""
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)

    @cached_property
    def child(self) -> Ints:
        """The number of each visit's child, from 0. Children of different cohorts may have the same ID."""
        return self.rows.select(pl.struct("cohort", "id").rle_id()).to_series().cast(pl.Int64).to_numpy()

    @cached_property
    def starts(self) -> Ints:
        """The first row of each child."""
        return np.flatnonzero(np.diff(self.child, prepend=-1))

    @cached_property
    def children(self) -> pl.DataFrame:
        """A row for each child, with its ID, cohort, sex and genotype."""
        return self.rows[self.starts].select("id", "cohort", "sex", "genotype")

    @property
    def age(self) -> Floats:
        return self.rows["age"].to_numpy()

    @property
    def genotype(self) -> Floats:
        return self.rows["genotype"].to_numpy()

    @property
    def response(self) -> Floats:
        """The values that regressions are fitted to, which are logarithms if `logged`."""
        return (self.rows["value"].log() if self.logged else self.rows["value"]).to_numpy()

    @property
    def response_name(self) -> str:
        return f"log {self.measure}" if self.logged else self.measure

    def take(self, wanted: Bools) -> "Visits":
        """Select visits by a mask."""
        covariates = [covariate.filter(wanted) for covariate in self.covariates]
        return replace(self, rows=self.rows.filter(wanted), covariates=covariates)

    def drop(self, unwanted: Bools, reason: str) -> "Visits":
        """Remove visits and list them in `dropped`."""
        dropped = dropped_rows("visit", visit_labels(self.rows.filter(unwanted)), reason)
        return replace(self.take(~unwanted), dropped=pl.concat([self.dropped, dropped]))

    def genotyped(self) -> "Visits":
        """Remove the children who have no genotype, and list them in `dropped`."""
        dropped = dropped_rows("sample", self.children.filter(pl.col("genotype").is_null())["id"], "no genotype")
        return replace(self.take(~np.isnan(self.genotype)), dropped=pl.concat([self.dropped, dropped]))


@dataclass(frozen=True)
class LmsReference:
    """A published table of LMS parameters, such as the WHO's or CDC's."""

    source: str
    rows: pl.DataFrame
    """Columns `sex age L M S`, sorted by age. Two rows for one age mark a jump in the curves."""
