"""x'Px without an n by n matrix: exact along the kinship's leading axes, and one calibrated factor for the rest."""

import numpy as np

from bayesgen_cli.models.association import NullModel
from bayesgen_cli.models.draws import Draws, evenly
from bayesgen_cli.models.gwas.kinship import WHOLE, Implicit
from bayesgen_cli.models.gwas.krylov import Operator
from bayesgen_cli.models.gwas.nulls import LowRank, Null, project
from bayesgen_cli.models.gwas.rows import Rows
from bayesgen_kernels.arrays import Floats

_CALIBRATORS = 32
_FEWEST_COPIES = 20


class Sketch:
    """The leading axes, which all traits of a cohort share."""

    def __init__(self, kinship: Implicit, draws: Draws) -> None:
        self.kinship, self.vectors = kinship, kinship.leading(draws)[1]
        self.product = kinship.times(self.vectors, np.full(self.vectors.shape[1], WHOLE))

    def _axes(self, fit: NullModel, ratio: float, part: int) -> tuple[Floats, Floats]:
        """Nyström's approximation to the kinship without a part, which owes nothing to the part's own LD."""
        product = self.kinship.times_less(self.vectors, self.product, part)
        values, turns = np.linalg.eigh(self.vectors.T @ product)
        real = values > 1e-9 * values[-1]
        factor = project(fit.basis, fit.root_weights[:, None] * (product @ (turns[:, real] / values[real] ** 0.5)))
        squares, turns = np.linalg.eigh(factor.T @ factor)
        real = squares > 1e-9 * values[-1] * np.mean(fit.root_weights**2)
        return factor @ (turns[:, real] / squares[real] ** 0.5), 1 / (1 + ratio * squares[real])

    def calibrate(self, fit: NullModel, ratio: float) -> tuple[float, float]:
        """The factor, from variants solved exactly, and the relative SD of the error that it leaves in x'Px."""
        markers = self.kinship.markers
        copies = np.minimum(markers.mean, 2 - markers.mean) * markers.genotypes.n_samples
        common = np.flatnonzero(copies >= min(_FEWEST_COPIES, np.median(copies)))
        chosen = common[evenly(markers.genotypes.variants[common], _CALIBRATORS)]
        rows, full = Null(fit, fit.residuals).adjust(Rows(markers.genotypes, chosen).centred())
        usable = np.isfinite(full)
        if not usable.any():
            return 1.0, 0.0
        rows, full, parts = rows[usable], full[usable], self.kinship.parts[chosen[usable]]
        exact = np.vecdot(rows, Operator(self.kinship.times, [fit] * len(rows), parts).solve(ratio, rows.T, 1e-2).T)
        leading, rest = np.zeros(len(rows)), full.copy()
        for part in np.unique(parts).tolist():
            axes, keep = self._axes(fit, ratio, part)
            along = (rows[parts == part] @ axes) ** 2
            leading[parts == part] = along @ keep
            rest[parts == part] -= along.sum(axis=1)
        factor = float(np.clip(np.sum(1 - leading / exact) / max(np.sum(rest / exact), 1e-9), 1e-6, 1))
        return factor, float(np.std((leading + factor * rest) / exact))

    def null(self, fit: NullModel, solved: Floats, ratio: float, part: int, rest: float) -> Null:
        """`rest` is the calibrated factor."""
        return Null(fit, solved, LowRank(*self._axes(fit, ratio, part), rest))
