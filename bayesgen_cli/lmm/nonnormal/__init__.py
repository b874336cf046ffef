"""Association tests for residuals that are skewed, heavy-tailed or of unequal variance, in `gwas` and `finemap`."""
