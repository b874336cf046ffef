"""A number for each variant of a set of genotypes or a panel."""

from dataclasses import dataclass, field

import polars as pl

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.data.dropped import nothing_dropped
from bayesgen_kernels.arrays import Floats


@dataclass(frozen=True)
class VariantValues:
    """One number for each variant, such as an LD weight or an imputation score."""

    variants: pl.Series
    values: Floats
    """They are finite, and not negative."""
    dropped: pl.DataFrame = field(default_factory=nothing_dropped)

    def of(self, variants: pl.DataFrame) -> Floats:
        """Return the values, after checking that they were read for exactly these variants."""
        if not self.variants.equals(variants["variant"]):
            raise InputError("the weights were read for other variants. Read them after any filtering.")
        return self.values
