"""Meta-analysis and meta-regression of many variants."""
