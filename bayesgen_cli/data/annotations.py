"""Functional annotations of variants."""

from dataclasses import dataclass, replace

import polars as pl

from bayesgen_kernels.arrays import Floats, Ints


@dataclass(frozen=True)
class Annotations:
    """Annotations with a row for each of `variants`: either one class per variant, or columns of numbers."""

    variants: pl.Series
    names: tuple[str, ...]
    """These name the classes, or else the columns of `values`."""
    classes: Ints | None
    """Each variant's class, as an index into `names`, or None if there are `values`."""
    values: Floats | None
    """Variants by annotations, or None if there are `classes`."""
    dropped: pl.DataFrame

    def take(self, index: Ints) -> "Annotations":
        """Keep the variants in `index`."""
        classes = None if self.classes is None else self.classes[index]
        values = None if self.values is None else self.values[index]
        return replace(self, variants=self.variants.gather(index), classes=classes, values=values)
