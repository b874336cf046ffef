"""The likelihood of summary statistics, made safe for a prior with long tails.

Such a prior can explain a slight mismatch of z and LD by huge effects that cancel. Those would magnify the error in the
correlations far beyond the noise that the likelihood allows each z, so they call for more noise, which removes them.
"""

from dataclasses import dataclass

import numpy as np

from bayesgen_cli.models.finemap.locus import Locus
from bayesgen_cli.models.finemap.normal_gamma.likelihoods import Normal, rescaled
from bayesgen_cli.models.finemap.settings import ASSUMED_PANEL_SIZE
from bayesgen_cli.models.ld.mismatch import allow_for_mismatch
from bayesgen_kernels.arrays import Floats

_ROUNDING_OF_R, _ROUNDING_NOISE = 1e-4, 1e-4
_PANEL_NOISE = 0.01
"""What `Locus.likelihood` allows already, at the least."""


@dataclass(frozen=True)
class SummaryData(Normal):
    to_z: Floats
    """Turns an effect to the scale of z."""
    top_chi_square: float
    r_error: float
    noise: float
    """The variance allowed to each z by itself."""

    @property
    def allowed_noise(self) -> float:
        return self.noise

    def noise_called_for(self, effects: Floats) -> float:
        """The part of an effect that exceeds the largest z must be cancelling."""
        excess = np.square(effects * self.to_z) - self.top_chi_square
        return float(np.maximum(excess, 0).sum() * self.r_error**2 / self.noise)


def summary_likelihood(locus: Locus, units: Floats, tolerance: float = 1.0) -> SummaryData:
    """For the effects per allele divided by `units`, with `tolerance` times the usual noise."""
    found = locus.likelihood()
    gram, products, to_z = found.gram, found.products, units / found.scale
    noise = tolerance * (_ROUNDING_NOISE if locus.panel_size is None else _PANEL_NOISE)
    if locus.panel_size is None or tolerance > 1:
        bounded = allow_for_mismatch(gram, products, np.ones(products.size), 10**9, noise)
        gram, products, noise = bounded.gram, bounded.products, bounded.noise
    # One haplotype changes a panel's r by this much. LD that is said to be the study's own is judged by its misfit.
    r_error = _ROUNDING_OF_R + (2 / locus.panel_size if locus.panel_size else min(noise / 10, 2 / ASSUMED_PANEL_SIZE))
    return SummaryData(*rescaled(gram, products, to_z), to_z, float(np.square(products).max()), r_error, noise)
