"""Calibration: simulate from a model, fit it as a user would, and test its intervals, ranks and p-values."""
