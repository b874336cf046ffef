"""Null models with fixed effects only: the linear or logistic regression of a trait on its covariates."""

from dataclasses import dataclass

import numpy as np

from bayesgen_cli.base.errors import InputError
from bayesgen_cli.linalg.logistic import expit, logistic_regression
from bayesgen_cli.linalg.tiles import Matrix
from bayesgen_kernels.arrays import Floats

_SEPARATED_DEVIANCE = 1.0
"""Below this deviance every sample is on the right side of the fit, since one that is not adds at least 2 log 2."""


@dataclass(frozen=True)
class NullModel:
    """The fit of the covariates alone, as weighted least squares. Each array has a row for each sample."""

    root_weights: Floats
    """The square roots of the record weights, or in a logistic model of p(1 - p)."""
    basis: Floats
    """Orthonormal columns that span the covariates times `root_weights`."""
    residuals: Floats
    """The residuals times `root_weights`, which in a logistic model are Pearson's."""
    log_odds: Floats | None = None
    """The fitted log odds, in a logistic model."""
    values: Floats | None = None
    """The trait itself, in a linear model."""

    @property
    def degrees_of_freedom(self) -> int:
        """The number of samples less the number of fixed effects."""
        return self.basis.shape[0] - self.basis.shape[1]


def weighted_basis(design: Floats, root_weights: Floats) -> Floats:
    """Give orthonormal columns that span the weighted `design`, whose first column must be the intercept."""
    centred = design - np.append(0, design[:, 1:].mean(axis=0))
    return np.linalg.qr(centred * root_weights[:, None])[0]


def residualise(basis: Floats, columns: Floats) -> Floats:
    """Remove from `columns` their projection on the orthonormal `basis`."""
    return columns - basis @ (basis.T @ columns)


def projection_factors(basis: Floats, product: Floats, eigenvalue: float = 0.0) -> tuple[Floats, Floats]:
    """Give thin matrices L and R for which K - L R' is a symmetric K with the covariates projected out of both sides.

    `product` is K Q, for Q the orthonormal `basis`. With M = I - Q Q' and B = K Q - Q Q'K Q / 2, M K M is
    K - Q B' - B Q'. The columns of Q become eigenvectors of the result, with the given `eigenvalue`.
    """
    half = product - basis @ (basis.T @ product + eigenvalue * np.eye(basis.shape[1])) / 2
    return np.hstack([basis, half]), np.hstack([half, basis])


def projected_grm(grm: Matrix, fit: NullModel, eigenvalue: float = 0.0) -> Floats:
    """Weight a GRM as in `fit`, and project the covariates out of it. They become eigenvectors with `eigenvalue`."""
    matrix = grm * fit.root_weights
    matrix *= fit.root_weights[:, None]
    left, right = projection_factors(fit.basis, matrix @ fit.basis, eigenvalue)
    matrix -= left @ right.T
    return matrix


def fit_logistic(y: Floats, design: Floats) -> tuple[NullModel, float]:
    """Fit a logistic regression of the 0/1 trait `y` by maximum likelihood, and give the fit and its deviance."""
    orthonormal = weighted_basis(design, np.ones(y.size))
    fit = logistic_regression(y, orthonormal, start=orthonormal.sum(axis=0) * np.log(y.mean() / (1 - y.mean())))
    risk = expit(fit.log_odds)
    root = np.sqrt(risk * (1 - risk))
    return NullModel(root, weighted_basis(design, root), (y - risk) / root, fit.log_odds), fit.deviance


def fit_null(y: Floats, design: Floats, binary: bool, weights: Floats | None, name: str) -> NullModel:
    """Regress the trait called `name` on `design`, which starts with the intercept.

    The regression is logistic if `binary`. Otherwise it is linear, and `weights` are inverse residual variances.
    """
    if not binary:
        if not 1e-100 < np.ptp(y) < 1e100:
            raise InputError(f"the trait {name!r} spans too much or too little to be squared. Change its unit.")
        root = np.ones(y.size) if weights is None else np.sqrt(weights / weights.mean())
        basis = weighted_basis(design, root)
        return NullModel(root, basis, residualise(basis, (y - y.mean()) * root), values=y)
    if weights is not None:
        raise InputError(f"the trait {name!r} is binary, so its records have no variance. Leave out --record-weights.")
    null, deviance = fit_logistic(y, design)
    if deviance < _SEPARATED_DEVIANCE:
        raise InputError(
            f"the covariates separate the cases of {name!r} from its controls, which leaves nothing for the "
            "genotypes. Choose the covariates with --covar-names."
        )
    return null
