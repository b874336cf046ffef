"""LD weights, from a sparse matrix of r2."""
