"""The sampler of the normal-gamma prior."""
