"""Sums over variants of what each sample's genotype is worth."""
