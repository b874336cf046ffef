"""TEMPORARY."""

from bayesgen_cli.lmm.reml.random_slopes import RandomSlopes as Children  # noqa: F401  # TEMPORARY
from bayesgen_cli.lmm.reml.random_slopes import fit_random_slopes as fit_mixed  # noqa: F401  # TEMPORARY
from bayesgen_cli.lmm.reml.random_slopes import sandwich, standard_errors  # noqa: F401  # TEMPORARY
