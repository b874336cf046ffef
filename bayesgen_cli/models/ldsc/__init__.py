"""Heritability and genetic correlation from summary statistics: LDSC, HDL, LDAK, MESC and FMR."""
