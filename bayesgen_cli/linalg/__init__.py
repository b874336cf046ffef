"""Numerical linear algebra and optimisation that know nothing of any one method."""
