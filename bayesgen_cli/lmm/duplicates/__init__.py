"""Samples with the same genotypes: finding them, and deciding which of their records to analyse."""
