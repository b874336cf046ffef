"""The defaults and limits of the normal-gamma methods. Light enough for commands to read."""

DEFAULT_SIGNALS = 1.0
DEFAULT_CLUSTER_R2 = 0.5
MAX_SIGNALS = 100
MAX_GROUPS = 10
MAX_CELLS = 2_000_000_000
"""The logistic likelihood holds 4 bytes for each genotype of a locus, and takes at most this many."""
