"""HDL's likelihood: variance components of one or two traits, from sums of squares over bands of eigenvalues."""
