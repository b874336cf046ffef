"""A GRM that is applied through the integer products of `TiledGenotypes`, and never formed."""

from dataclasses import dataclass

import numpy as np

from bayesgen_cli.linalg.tiled_genotypes import TiledGenotypes
from bayesgen_cli.lmm.loco import NO_GROUP
from bayesgen_kernels.arrays import Floats, Ints, Singles


@dataclass(frozen=True)
class TiledGrm:
    """K = X diag(scale) X' / m, for the m centred variants X. Its products are good to about four digits."""

    genotypes: TiledGenotypes
    scale: Floats | Singles

    def times(self, vectors: Floats, left_out: Ints | None = None) -> Floats:
        """Multiply K by the columns of `vectors`, in one pass. This GRM has no LOCO groups to leave out."""
        assert left_out is None or (left_out == NO_GROUP).all()
        genotypes = self.genotypes
        products = genotypes.gram_times(genotypes.in_slots(vectors.T), self.scale)
        return products[:, genotypes.slots].T.astype(np.float64) / genotypes.n_variants
