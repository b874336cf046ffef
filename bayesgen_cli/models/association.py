"""TEMPORARY."""

from bayesgen_cli.lmm.glm import fit_logistic, fit_null  # noqa: F401  # TEMPORARY
from bayesgen_cli.lmm.marginal import adjusted_correlations, marginal_effects  # noqa: F401  # TEMPORARY
