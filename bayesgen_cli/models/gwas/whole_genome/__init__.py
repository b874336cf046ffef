"""The null fits of a large sample, from a whole-genome regression with a mixture prior on the effects."""
