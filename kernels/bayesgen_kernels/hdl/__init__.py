"""Variance components of one or two traits, from sums of squares in cells."""
