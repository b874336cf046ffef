"""TEMPORARY."""

from bayesgen_cli.lmm.pcgc import sample_scale_note  # noqa: F401  # TEMPORARY
