"""The restricted log-likelihood of a linear mixed model (Patterson and Thompson 1971)."""

from typing import Any

import numpy as np


def reml_log_likelihood(log_det: Any, log_squares: Any, df: float) -> Any:
    """Evaluate the restricted log-likelihood with the residual variance at its maximum, y'Py / df.

        -2 log L = log|V| + log|X'V⁻¹X| + df (log(2π y'Py / df) + 1),   P = V⁻¹ - V⁻¹X (X'V⁻¹X)⁻¹ X'V⁻¹

    `log_det` is the sum of the two log determinants, `log_squares` is log y'Py, and `df` is the number of records
    less the number of fixed effects. The first two may be arrays that broadcast together.
    """
    return -0.5 * (log_det + df * (log_squares + np.log(2 * np.pi / df) + 1))
