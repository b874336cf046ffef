"""What the methods need of LD: building a panel, its blocks, LD scores and their regression, and LD mismatch."""
