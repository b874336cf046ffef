"""Polygenic scores from packed genotypes."""
