"""The logistic mixed model without the tested variant, by penalised quasi-likelihood (PQL).

PQL (Breslow and Clayton 1993) linearises the model at the fitted log odds, and solves the weighted linear mixed model
of the working response, until the log odds stop changing. GMMAT (Chen et al. 2016) fits its null model in this way.

The model is logit(p) = design b + u, where u has covariance `variance` K for a GRM K. With weights W = p (1 - p), the
*working response* is z = log odds + (y - p) / W. A linearised *fit* is a `NullModel`: it holds sqrt(W) as
`root_weights`, an orthonormal `basis` of the weighted design, the `residuals` of sqrt(W) z from that basis, and the
`log_odds`.

Py stands for (I + variance sqrt(W) K sqrt(W))⁻¹ times those residuals, with the design projected out. The BLUP of u is
variance K sqrt(W) Py. A LOCO group is a set of variants, usually a chromosome, that K may leave out.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.linalg.logistic import expit
from bayesgen_cli.lmm.glm import NullModel, residualise, weighted_basis
from bayesgen_cli.lmm.grm import Grm
from bayesgen_cli.lmm.iterative import ProjectedGrms
from bayesgen_cli.lmm.loco import NO_GROUP
from bayesgen_cli.lmm.reml.one_component import Interval
from bayesgen_cli.lmm.reml.spectrum import Spectrum
from bayesgen_kernels.arrays import Floats

MAX_LOG_ODDS = 18.0
"""A sample that the covariates predict perfectly stops here, where its weight of 1.5e-8 is negligible but not 0."""
_MAX_STEP = 3.0
"""No step changes a sample's log odds by more than this, since the linearisation holds only nearby."""
_MAX_STEPS = 100
_MAX_VARIANCE = 30.0
"""The cap on the random effects' variance. Where relatives separate cases from controls, it would grow without end."""
_VARIANCE_TOLERANCE = 0.005
"""The variance has converged when it changes by this share of itself, which is far below its standard error."""


def to_liability_scale(h2: Interval, log_odds: Floats) -> Interval:
    """Convert h2 from the 0/1 scale, given each sample's risk from the covariates (after Dempster and Lerner 1950).

    The factor is mean(p (1 - p)) / mean(phi(threshold))², for the risks p and the normal density phi.
    PQL's own estimate of the variance is several times too small to serve.
    """
    from scipy.special import ndtri

    risk = expit(log_odds)
    factor = np.mean(risk * (1 - risk)) * 2 * np.pi / np.mean(np.exp(-(ndtri(risk) ** 2) / 2)) ** 2
    estimate, lower, upper = np.minimum(factor * np.array([h2.estimate, h2.lower, h2.upper]), 1)
    return Interval(estimate, factor * h2.sd, lower, upper)


@dataclass(frozen=True)
class LogisticMixedModel:
    """logit P(y = 1) = design b + u for the trait called `name`, where u has covariance `variance` times a GRM."""

    name: str
    y: Floats
    design: Floats

    def linearise(self, log_odds: Floats) -> NullModel:
        """Give the weighted least-squares fit of the working response at these log odds."""
        risk = expit(log_odds)
        root = np.sqrt(risk * (1 - risk))
        basis = weighted_basis(self.design, root)
        return NullModel(root, basis, residualise(basis, root * log_odds + (self.y - risk) / root), log_odds)

    def _step(
        self, grms: ProjectedGrms, variance: float, tolerance: float, start: Floats | None
    ) -> tuple[Floats, list[NullModel], float]:
        """Take a Newton step from each fit. Give Py at the old fits, the new fits, and the largest weighted change."""
        fits = grms.fits
        if start is not None:
            start = np.column_stack([residualise(fit.basis, column) for fit, column in zip(fits, start.T, strict=True)])
        solved = grms.solve(variance, np.column_stack([fit.residuals for fit in fits]), tolerance, start)
        roots = np.column_stack([fit.root_weights for fit in fits])
        random_effects = variance * grms.grm.times(roots * solved, grms.left_out)
        change, new_fits = 0.0, []
        for fit, effects in zip(fits, random_effects.T, strict=True):
            assert fit.log_odds is not None
            root = fit.root_weights
            # The new log odds are u plus the weighted least-squares fit of the design to z - u.
            response_less_effects = root * (fit.log_odds - effects) + (self.y - expit(fit.log_odds)) / root
            target = np.clip(
                effects + fit.basis @ (fit.basis.T @ response_less_effects) / root, -MAX_LOG_ODDS, MAX_LOG_ODDS
            )
            step = target - fit.log_odds
            new_fits.append(self.linearise(fit.log_odds + step * min(1, _MAX_STEP / max(np.abs(step).max(), 1))))
            change = max(change, np.abs(step * root).max())
        return solved, new_fits, change

    def _not_converged(self) -> InputError:
        return InputError(
            f"the logistic mixed model of {self.name!r} did not converge. Give --method logistic with --pcs, "
            "or --trait-type quantitative."
        )

    def estimate(
        self, grm: Grm, log_odds: Floats, spectrum_of: Callable[[NullModel], Spectrum], mean_diagonal: float
    ) -> tuple[NullModel, float]:
        """Estimate the variance by REML on the working response, and give the linearised fit and that variance.

        The search starts from the `log_odds` of the fixed effects alone. `spectrum_of` gives a fit's likelihood.
        """
        fit = self.linearise(np.clip(log_odds, -MAX_LOG_ODDS, MAX_LOG_ODDS))
        variance = change = 0.0
        damping = 1.0
        for _ in range(_MAX_STEPS):
            previous_change = change
            change = min(spectrum_of(fit).best_ratio, _MAX_VARIANCE / mean_diagonal) - variance
            # The estimate can oscillate about its fixed point.
            if previous_change * change < 0 and abs(change) > abs(previous_change) / 2:
                damping /= 2
            variance += damping * change
            if abs(damping * change) < _VARIANCE_TOLERANCE * variance + 1e-4 / mean_diagonal:
                return fit, variance
            [fit], _solved = self.refit(grm, fit, variance, [NO_GROUP], 0.03)
        raise self._not_converged()

    def refit(
        self, grm: Grm, start: NullModel, variance: float, left_out: Sequence[int], tolerance: float
    ) -> tuple[Sequence[NullModel], Floats]:
        """Fit the model at a fixed variance with each LOCO group left out. Give the fits, and their Py as columns.

        The fits are final once no sample's log odds, times its root weight, would change by `tolerance`.
        """
        fits, solved = [start] * len(left_out), None
        for _ in range(_MAX_STEPS):
            grms = ProjectedGrms(grm, fits, np.array(left_out))
            solved, new_fits, change = self._step(grms, variance, tolerance / 100, solved)
            if change < tolerance:
                return fits, solved
            fits = new_fits
        raise self._not_converged()
