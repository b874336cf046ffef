"""Correlations between variants."""
