"""Meta-analysis of the summary statistics of several studies."""
