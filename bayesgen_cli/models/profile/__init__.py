"""Bayesian profile regression (Molitor et al. 2010): a Dirichlet-process mixture of categorical profiles and an
outcome.
"""
