"""LDAK's LD weights, from a sparse matrix of r²."""
