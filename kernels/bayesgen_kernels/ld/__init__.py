"""Linkage disequilibrium: correlations between variants, their storage, and sums over them."""
