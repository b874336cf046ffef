"""Dirichlet-process mixtures of categorical covariates, with an outcome."""
