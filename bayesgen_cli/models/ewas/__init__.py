"""Epigenome-wide association, adjusted for cell mixture. The entry point is `api.refree_ewas`."""
