"""Sums and maxima over consecutive groups of rows, by which all the genes of a locus are analysed at once."""

from dataclasses import dataclass

import numpy as np

from bayesgen_kernels.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Groups:
    """A division of an array into consecutive groups, none of which is empty."""

    starts: Ints
    sizes: Ints

    @classmethod
    def of_sizes(cls, sizes: Ints) -> "Groups":
        """Make groups with these numbers of rows."""
        return cls(np.cumsum(sizes) - sizes, sizes)

    @classmethod
    def of_labels(cls, labels: np.ndarray) -> "Groups":
        """Make a group of each run of equal labels."""
        starts = np.append(0, np.flatnonzero(labels[1:] != labels[:-1]) + 1)
        return cls(starts, np.diff(starts, append=labels.size))

    def repeat(self, values: np.ndarray) -> np.ndarray:
        """Give each row its group's value."""
        return np.repeat(values, self.sizes)

    def sum(self, values: Floats | Bools) -> np.ndarray:
        """Add up each group's values."""
        return np.add.reduceat(values, self.starts)

    def argmax(self, values: Floats) -> Ints:
        """Return the first row of each group that has its largest value."""
        at_maximum = np.flatnonzero(values == self.repeat(np.maximum.reduceat(values, self.starts)))
        return at_maximum[np.searchsorted(at_maximum, self.starts)]

    def log_sum_exp(self, log_values: Floats) -> Floats:
        """Return the log of each group's sum of exp(`log_values`), without overflow."""
        largest = np.maximum.reduceat(log_values, self.starts)
        return largest + np.log(self.sum(np.exp(log_values - self.repeat(largest))))

    def softmax(self, log_values: Floats) -> Floats:
        """Normalise exp(`log_values`) to a sum of 1 within each group."""
        return np.exp(log_values - self.repeat(self.log_sum_exp(log_values)))
