"""Methylation files of every format. The entry point is `read.read_methylation`."""
